"""Exports real models, and compares outputs, gradients and Hessian-vector products with PyTorch.

The reference is PyTorch in f64. An error is a norm over all the tensors of a kind, relative to the
reference's. In f32, ReLUs that flip make it far larger than rounding, so PyTorch's own f32 error is
shown beside Taut's, which may be up to MARGIN times that.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from models import EXPORTERS, MODELS, Inputs, export, loss_of
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

KINDS = ("outputs", "gradient", "hvp")
DTYPES = {"f32": torch.float32, "f64": torch.float64}
# A file keeps attributes such as epsilon in f32, and T5 casts to f32 in its norms.
ALLOWED = {"f32": 1e-4, "f64": 1e-6}
MARGIN = 4

Results = dict[str, dict[str, Tensor]]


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


def compare(name: str, batch_statistics: bool, options: argparse.Namespace, folder: Path) -> bool:
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    with torch.no_grad():
        shape = model.eval()(*inputs.values()).shape
    labels = torch.randint(shape[-1], shape[:-1])
    vector = {key: torch.randn_like(x) for key, x in model.named_parameters()}
    model.train(batch_statistics)
    reference = in_pytorch(model, inputs, labels, vector, torch.float64)
    own = errors(in_pytorch(model, inputs, labels, vector, torch.float32), reference)
    title = name + ", batch statistics" * batch_statistics
    print(f"{title:28}{'PyTorch f32':18}" + "".join(f"{x:10.1e}" for x in own), flush=True)

    passed = True
    for precision, exporter in options.variants:
        dtype, path = DTYPES[precision], folder / "model.onnx"
        export(model.to(dtype), cast(inputs, dtype), path, exporter)
        names = exported_names(model, path)
        case = {f"inputs.{key}": x for key, x in inputs.items()} | {"labels": labels}
        case |= {f"vector.{names[key]}": x for key, x in vector.items()}
        found = errors(
            in_taut(options.runner, path, cast(case, dtype), names, batch_statistics), reference
        )
        margin = MARGIN if precision == "f32" else 0
        good = all(
            x <= max(ALLOWED[precision], margin * y) for x, y in zip(found, own, strict=True)
        )
        row = f"{'':28}{f'Taut {precision}, {exporter}':18}" + "".join(f"{x:10.1e}" for x in found)
        print(row + ("" if good else "  WRONG"), flush=True)
        passed &= good
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; by default all")
    parser.add_argument("--runner", default="build/bench/onnx_runner")
    options = parser.parse_args()
    torch.backends.mkldnn.enabled = False  # whose LSTM has no second derivative
    options.variants = [("f32", exporter) for exporter in EXPORTERS] + [("f64", "dynamo")]
    print(f"{'relative error in':46}" + "".join(f"{kind:>10}" for kind in KINDS))
    with tempfile.TemporaryDirectory() as folder:
        passed = [
            compare(name, batch_statistics, options, Path(folder))
            for name in options.models or MODELS
            for batch_statistics in ((False, True) if name == "resnet18" else (False,))
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
