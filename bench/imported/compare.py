"""Exports real models, and compares outputs, gradients and Hessian-vector products with PyTorch.

The reference is PyTorch in f64. An error is a norm over all the tensors of a kind, relative to the
reference's. In f32, Taut's may be up to MARGIN times PyTorch's own, which is shown beside it.

One ReLU whose input is within rounding of zero can move a gradient by a thousandth, and either side
of it is right. So if an f32 result misses, the reference may take the other side of such ReLUs.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from models import EXPORTERS, MODELS, Inputs, export, loss_of
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

KINDS = ("outputs", "gradient", "hvp")
DTYPES = {"f32": torch.float32, "f64": torch.float64}
VARIANTS = [("f32", exporter) for exporter in EXPORTERS] + [("f64", "dynamo")]
# A file keeps attributes such as epsilon in f32, and T5 casts to f32 in its norms.
ALLOWED = {"f32": 1e-4, "f64": 1e-6}
MARGIN = 4
KINK_WIDTH = 1e-6  # of the spread of a ReLU's inputs

Results = dict[str, dict[str, Tensor]]


class Kinks(torch.overrides.TorchFunctionMode):
    """Notes the ReLU inputs that are next to zero, as (call, element), and flips some of them."""

    def __init__(self, flipped: list[tuple[int, int]]) -> None:
        super().__init__()
        self.flipped, self.calls = flipped, 0
        self.distances: dict[tuple[int, int], float] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (Tensor.relu, nn.functional.relu):
            return func(*args, **kwargs or {})
        self.calls += 1
        x = args[0].detach().flatten()
        distance, passes = x.abs() / x.std(), x > 0
        for at in (distance < KINK_WIDTH).nonzero().flatten().tolist():
            self.distances[self.calls, at] = float(distance[at])
            passes[at] ^= (self.calls, at) in self.flipped
        return args[0] * passes.view(args[0].shape)


def cast(tensors: Inputs, dtype: torch.dtype) -> Inputs:
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in tensors.items()}


def in_pytorch(
    model: nn.Module, inputs: Inputs, labels: Tensor, vector: Inputs, dtype: torch.dtype
) -> Results:
    weights = dict(model.to(dtype).named_parameters())
    # Copies, so that the running statistics stay as they were exported.
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    logits = torch.func.functional_call(model, buffers, tuple(cast(inputs, dtype).values()))
    gradient = torch.autograd.grad(loss_of(logits, labels), weights.values(), create_graph=True)
    product = torch.autograd.grad(gradient, weights.values(), tuple(cast(vector, dtype).values()))
    return {
        "outputs": {"logits": logits.detach()},
        "gradient": {name: x.detach() for name, x in zip(weights, gradient, strict=True)},
        "hvp": dict(zip(weights, product, strict=True)),
    }


def exported_names(model: nn.Module, path: Path) -> dict[str, str]:
    """A tied weight is exported under just one of its names."""
    import onnx

    stored = {x.name for x in onnx.load(path, load_external_data=False).graph.initializer}
    chosen = {
        x: name for name, x in model.named_parameters(remove_duplicate=False) if name in stored
    }
    return {name: chosen[x] for name, x in model.named_parameters()}


def in_taut(
    runner: str, path: Path, case: Inputs, names: dict[str, str], batch_statistics: bool
) -> Results:
    given, out = path.with_name("case.safetensors"), path.with_name("out.safetensors")
    save_file(case, given)
    flags = ["--model", str(path), "--case", str(given), "--out", str(out)]
    flags += ["--batch-statistics", str(int(batch_statistics))]
    subprocess.run([runner, *flags], check=True, stdout=subprocess.DEVNULL)
    found = load_file(out)
    results = {kind: {name: found[f"{kind}.{names[name]}"] for name in names} for kind in KINDS[1:]}
    return results | {"outputs": {"logits": found["outputs.logits"]}}


def errors(found: Results, reference: Results) -> list[float]:
    def square(x: Tensor) -> float:
        return float(x.square().sum())

    return [
        math.sqrt(
            sum(square(found[kind][name] - x) for name, x in reference[kind].items())
            / sum(map(square, reference[kind].values()))
        )
        for kind in KINDS
    ]


def is_within(found: list[float], limits: list[float]) -> bool:
    return all(x <= limit for x, limit in zip(found, limits, strict=True))


def errors_past_kinks(
    found: Results, reference: Callable[[], Results], limits: list[float]
) -> tuple[list[float], int]:
    """Flips the nearest kinks first, and keeps those that help. Also returns how many it kept."""
    with Kinks([]) as kinks:
        best = errors(found, reference())
    flipped: list[tuple[int, int]] = []
    for kink in sorted(kinks.distances, key=kinks.distances.__getitem__):
        if is_within(best, limits):
            break
        with Kinks([*flipped, kink]):
            trial = errors(found, reference())
        if sum(trial) < sum(best):
            best, flipped = trial, [*flipped, kink]
    return best, len(flipped)


def show(title: str, who: str, found: list[float], remark: str) -> None:
    print(f"{title:28}{who:18}" + "".join(f"{x:10.1e}" for x in found) + remark, flush=True)


def compare(name: str, batch_statistics: bool, runner: str, folder: Path) -> bool:
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    with torch.no_grad():
        shape = model.eval()(*inputs.values()).shape
    labels = torch.randint(shape[-1], shape[:-1])
    vector = {key: torch.randn_like(x) for key, x in model.named_parameters()}

    def pytorch(dtype: torch.dtype = torch.float64) -> Results:
        return in_pytorch(model.train(batch_statistics), inputs, labels, vector, dtype)

    reference = pytorch()
    own = errors(pytorch(torch.float32), reference)
    show(name + ", batch statistics" * batch_statistics, "PyTorch f32", own, "")

    passed = True
    for precision, exporter in VARIANTS:
        dtype, path = DTYPES[precision], folder / "model.onnx"
        export(model.to(dtype), cast(inputs, dtype), path, exporter)
        names = exported_names(model, path)
        case = {f"inputs.{key}": x for key, x in inputs.items()} | {"labels": labels}
        case |= {f"vector.{names[key]}": x for key, x in vector.items()}
        results = in_taut(runner, path, cast(case, dtype), names, batch_statistics)
        limits = [max(ALLOWED[precision], MARGIN * x * (precision == "f32")) for x in own]
        found, remark = errors(results, reference), ""
        if precision == "f32" and not is_within(found, limits):
            found, count = errors_past_kinks(results, pytorch, limits)
            remark = f"  with {count} ReLU flipped"
        show(
            "",
            f"Taut {precision}, {exporter}",
            found,
            remark + "  WRONG" * (not is_within(found, limits)),
        )
        passed &= is_within(found, limits)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; by default all")
    parser.add_argument("--runner", default="build/bench/onnx_runner")
    options = parser.parse_args()
    torch.backends.mkldnn.enabled = False  # whose LSTM has no second derivative
    print(f"{'relative error in':46}" + "".join(f"{kind:>10}" for kind in KINDS))
    with tempfile.TemporaryDirectory() as folder:
        passed = [
            compare(name, batch_statistics, options.runner, Path(folder))
            for name in options.models or MODELS
            for batch_statistics in ((False, True) if name == "resnet18" else (False,))
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
