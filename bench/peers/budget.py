"""Times the runner under falling budgets, down to the smallest, and plots time against budget."""

import argparse
import json
import math
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cases import FULL, resized, write_case
from launch import run

WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM = 400, 280, 56, 32, 16, 44


@dataclass
class Point:
    budget: int
    scratch: int
    step_ms: float


def smallest_budget(runner: list[str], case: Path) -> int:
    command = [*runner, str(case), "--steps", "0", "--budget", "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        return int(json.loads(done.stdout.splitlines()[-1])["scratch_bytes"])
    if not (found := re.search(r"smallest\D*(\d+)", done.stderr)):
        raise SystemExit(done.stderr)
    return int(found[1])


def measure(runner: list[str], case: Path, steps: int, budget: int | None) -> Point:
    options = [] if budget is None else ["--budget", budget]
    report = run(runner, case, "--steps", steps, *options)
    if "error" in report:
        raise SystemExit(report["error"])
    scratch = report["scratch_bytes"]
    return Point(scratch if budget is None else budget, scratch, report["step_ms"])


def curve(workload: str, args: argparse.Namespace) -> list[Point]:
    """The default plan, and then each budget. Each keeps its fastest round."""
    runner = shlex.split(args.runner)
    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder, "case.safetensors")
        write_case(case, workload, resized(FULL[workload], args.size), "float32", seed=0)
        budgets: list[int | None] = [None, *(round(mb * 1e6) for mb in args.megabytes)]
        if not args.megabytes:
            most, least = measure(runner, case, 0, None).scratch, smallest_budget(runner, case)
            shares = (k / args.points for k in range(args.points - 1, -1, -1))
            budgets += [round(least * (most / max(least, 1)) ** share) for share in shares]
        rounds = [
            [measure(runner, case, args.steps, b) for b in budgets] for _ in range(args.rounds)
        ]
    return [min(tries, key=lambda point: point.step_ms) for tries in zip(*rounds, strict=True)]


def ticks(most: float) -> list[float]:
    """Round numbers from 0 to just past `most`."""
    unit = 10 ** math.floor(math.log10(most / 5))
    step = next(unit * k for k in (1, 2, 5, 10) if most / (unit * k) <= 6)
    return [step * k for k in range(math.ceil(most / step) + 1)]


def label(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{words}</text>'


def panel(workload: str, points: list[Point]) -> list[str]:
    pairs = sorted((p.budget / 1e6, p.step_ms / points[0].step_ms) for p in points)
    across, up = ticks(max(x for x, _ in pairs)), ticks(max(y for _, y in pairs))

    def place(x: float, y: float) -> tuple[float, float]:
        width, height = WIDTH - LEFT - RIGHT, HEIGHT - TOP - BOTTOM
        return LEFT + width * x / across[-1], TOP + height * (1 - y / up[-1])

    shapes = [
        label(WIDTH / 2, TOP - 14, f"{workload}: time, as a multiple of the default's"),
        label(WIDTH / 2, HEIGHT - 8, "budget, MB"),
    ]
    shapes += [label(place(x, 0)[0], HEIGHT - BOTTOM + 16, f"{x:g}") for x in across]
    for tick in up:
        y = place(0, tick)[1]
        shapes.append(f'<path d="M{LEFT} {y:.1f}H{WIDTH - RIGHT}" stroke="#ddd"/>')
        shapes.append(label(LEFT - 6, y + 4, f"{tick:g}", "end"))
    places = [place(x, y) for x, y in pairs]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    shapes.append(f'<polyline points="{line}" fill="none" stroke="#26a" stroke-width="2"/>')
    return shapes + [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="#26a"/>' for x, y in places]


def plot(curves: dict[str, list[Point]]) -> str:
    size = f'width="{WIDTH * len(curves)}" height="{HEIGHT}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
    ]
    for i, (workload, points) in enumerate(curves.items()):
        lines += [f'<g transform="translate({WIDTH * i})">', *panel(workload, points), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["meta-adam", "maml-transformer"])
    parser.add_argument("--runner", required=True, help="the command, with any options")
    parser.add_argument("--megabytes", type=float, action="append", default=[], help="a budget")
    parser.add_argument("--points", type=int, default=6, help="how many budgets, if none is given")
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    if unknown := set(args.workloads) - FULL.keys():
        parser.error(f"no workload named {', '.join(unknown)}; there are {', '.join(FULL)}")
    if min(args.points, args.rounds, args.steps - 1) < 1:
        parser.error("it takes at least 1 point, 1 round and 2 steps")

    print(f"{'workload':18} {'budget, MB':>11} {'scratch, MB':>11} {'ms':>10} {'ratio':>6}")
    curves = {}
    for workload in args.workloads:
        points = curves[workload] = curve(workload, args)
        for point in points:
            budget = "none" if point is points[0] else f"{point.budget / 1e6:.2f}"
            ratio = point.step_ms / points[0].step_ms
            print(
                f"{workload:18} {budget:>11} {point.scratch / 1e6:11.2f}"
                f" {point.step_ms:10.2f} {ratio:6.2f}",
                flush=True,
            )
    if args.plot:
        args.plot.write_text(plot(curves))


if __name__ == "__main__":
    main()
