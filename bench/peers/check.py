"""Checks a runner's results against a peer's in f64, on fresh random cases."""

import argparse
import shlex
import tempfile
from pathlib import Path

import numpy as np
from cases import FULL, SMALL, resized, write_case
from launch import peer, run
from safetensors.numpy import load_file
from steps import Tree

TOLERANCE = {"float64": 1e-9, "float32": 5e-3}
REFERENCE = {"maml-cnn": "torch+loop"}  # JAX's convolution gradients are very slow on a CPU


def worst_error(got: Tree, want: Tree, start: Tree, dtype: str) -> tuple[float, str]:
    """Error relative to how far each tensor moved: a small update cannot hide a wrong gradient."""
    errors = []
    for name, value in want.items():
        if not np.isfinite(value).all():
            raise SystemExit(f"the reference's {name} is not finite")
        if name not in got or (got[name].shape, got[name].dtype) != (value.shape, dtype):
            return np.inf, name
        if not np.isfinite(got[name]).all():
            return np.inf, name
        rounding = 8 * np.finfo(dtype).eps * np.linalg.norm(value)
        miss = max(np.linalg.norm(got[name] - value) - rounding, 0.0)
        moved = np.linalg.norm(value - start.get(name, 0))
        errors.append((float(miss / moved) if moved else np.inf if miss else 0.0, name))
    return max(errors)


def check(
    runner: list[str],
    workload: str,
    sizes: dict[str, int],
    seed: int,
    steps: int,
    options: list[str],
) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        cases = {dtype: Path(folder, f"{dtype}.safetensors") for dtype in TOLERANCE}
        want, got = Path(folder, "want.safetensors"), Path(folder, "got.safetensors")
        for dtype, case in cases.items():
            write_case(case, workload, sizes, dtype, seed)
        reference = peer(REFERENCE.get(workload, "jax"))
        if error := run(reference, cases["float64"], "--steps", steps, "--out", want).get("error"):
            raise SystemExit(f"{workload}: the reference failed: {error}")
        passed = True
        for dtype, case in cases.items():
            got.unlink(missing_ok=True)
            if failure := run(runner, case, "--steps", steps, "--out", got, *options).get("error"):
                print(f"{workload:17} {dtype} FAILED {failure}")
                return False
            miss, name = worst_error(load_file(got), load_file(want), load_file(case), dtype)
            right = miss <= TOLERANCE[dtype]
            print(f"{workload:17} {dtype} {'ok' if right else 'WRONG'} {miss:.1e} {name}")
            passed &= right
        return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(SMALL))
    parser.add_argument("--runner", required=True)
    parser.add_argument("--options", default="", help="for the runner: --options='--device cuda'")
    parser.add_argument("--full", action="store_true", help="the benchmark's sizes")
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()

    sizes = FULL if args.full else SMALL
    passed = [
        check(
            shlex.split(args.runner),
            w,
            resized(sizes[w], args.size),
            args.seed,
            args.steps,
            shlex.split(args.options),
        )
        for w in args.workloads
    ]
    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed")
    return int(not all(passed))


if __name__ == "__main__":
    raise SystemExit(main())
