"""Second-order MAML on T5-small, in Taut and then in PyTorch: time, memory and losses.

Each task is to shift every token by an amount of its own. Both loops are plain SGD. PyTorch takes
the tasks one at a time, with a backward pass for each, which is its smallest way.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TASKS, SEQUENCES, TOKENS = 2, 4, 64
INNER_STEPS, INNER_RATE, OUTER_RATE = 3, 1e-3, 1e-3  # as in runner.c
# Training magnifies differences in rounding, so only the first steps are held to a tolerance.
STEPS_CHECKED, LOSS_TOLERANCE = 3, 1e-4

# Torch is imported only in processes of their own, since a child inherits its parent's peak memory.


def prepare(folder: Path) -> None:
    import torch
    from models import Translator, export
    from safetensors.torch import save_file

    torch.manual_seed(0)
    case = {}
    for part in ("support", "query"):
        source = torch.randint(100, 30000, (TASKS, SEQUENCES, TOKENS))
        labels = source + torch.arange(1, TASKS + 1).view(-1, 1, 1)
        case[f"{part}.inputs.source"] = source
        case[f"{part}.inputs.target"] = torch.nn.functional.pad(labels[..., :-1], (1, 0))
        case[f"{part}.labels"] = labels
    save_file(case, folder / "case.safetensors")
    inputs = {name: case[f"query.inputs.{name}"][0] for name in ("source", "target")}
    export(Translator(), inputs, folder / "model.onnx")


def train_in_pytorch(folder: Path, steps: int) -> None:
    import torch
    from models import Translator, loss_of
    from safetensors.torch import load_file

    model, case = Translator().eval(), load_file(folder / "case.safetensors")
    optimizer = torch.optim.SGD(model.parameters(), OUTER_RATE)

    def loss_on(weights: dict[str, torch.Tensor], part: str, task: int) -> torch.Tensor:
        inputs = tuple(case[f"{part}.inputs.{name}"][task] for name in ("source", "target"))
        logits = torch.func.functional_call(model, weights, inputs)
        return loss_of(logits, case[f"{part}.labels"][task])

    def learn_from(task: int) -> float:
        fast = dict(model.named_parameters())
        for _ in range(INNER_STEPS):
            slopes = torch.autograd.grad(loss_on(fast, "support", task), fast, create_graph=True)
            fast = {name: x.sub(slopes[name], alpha=INNER_RATE) for name, x in fast.items()}
            del slopes
        loss = loss_on(fast, "query", task) / TASKS
        loss.backward()
        return loss.item()

    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = sum(learn_from(task) for task in range(TASKS))
        optimizer.step()
        seconds = time.perf_counter() - start
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        print(json.dumps({"loss": loss, "step_s": seconds, "resident_bytes": resident}), flush=True)


def measure(name: str, command: list[str]) -> list[float]:
    """Runs one side, shows its figures, and returns its losses."""
    steps: list[dict[str, Any]] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or []:
            print(f"{name}: {line}", end="", file=sys.stderr)
            steps += [row for row in [json.loads(line)] if "loss" in row]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    seconds = statistics.median(step["step_s"] for step in steps)
    first, last = (steps[at]["resident_bytes"] / 1e6 for at in (0, -1))
    print(
        f"{name}: {seconds:.1f} s a step; peak {usage.ru_maxrss * 1024 / 1e6:,.0f} MB; resident "
        f"{first:,.0f} MB after the first step and {last:,.0f} MB after the last; "
        f"loss from {steps[0]['loss']:.5f} to {steps[-1]['loss']:.5f}",
        flush=True,
    )
    return [step["loss"] for step in steps]


def race(options: argparse.Namespace, folder: Path) -> int:
    steps = ["--steps", str(options.steps)]
    myself = [sys.executable, __file__, "--folder", str(folder), *steps]
    subprocess.run([*myself, "--part", "prepare"], check=True)
    files = ["--model", str(folder / "model.onnx"), "--case", str(folder / "case.safetensors")]
    budget = ["--budget", options.budget] if options.budget else []
    ours = measure("Taut", [options.runner, *files, *steps, *budget])
    theirs = measure("PyTorch", [*myself, "--part", "pytorch"])
    gaps = [abs(a - b) / b for a, b in zip(ours, theirs, strict=True)]
    early = max(gaps[:STEPS_CHECKED])
    print(f"the losses differ by {early:.1e} in the first steps, and {max(gaps):.1e} at most")
    return 0 if early <= LOSS_TOLERANCE else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runner", default="build/bench/onnx_runner")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--budget", help="the most scratch that Taut may use, such as 2GB")
    parser.add_argument("--folder", type=Path, help="where to keep the model and the case")
    parser.add_argument("--part", choices=("prepare", "pytorch"), help="do only this")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        if options.part == "prepare":
            prepare(folder)
        elif options.part == "pytorch":
            train_in_pytorch(folder, options.steps)
        else:
            return race(options, folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
