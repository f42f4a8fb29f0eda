"""Writes pytorch_cases.safetensors: what PyTorch gives for each call in pytorch_test.c.

For a case y, the file holds y, the gradient g of sum(sin(y)), and the gradient of sum(sin(g)).
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

Tree = dict[str, Any]
saved: Tree = {}


def keep(name: str, value: Any) -> Any:
    for path, leaf in tree(value).items():
        saved[f"{name}.{path}".rstrip(".")] = leaf.detach().clone().contiguous()
    return value


def tree(value: Any) -> Tree:
    return value if isinstance(value, dict) else {"": value}


def real(name: str, *shape: int) -> Any:
    return keep(f"in.{name}", torch.randn(shape).requires_grad_())


def integers(name: str, values: list) -> Any:
    return keep(f"in.{name}", torch.tensor(values))


def layer(name: str, module: Any) -> tuple[Any, Tree]:
    for weight in module.parameters():
        nn.init.normal_(weight, std=0.5)
    return module, keep(f"in.{name}", dict(module.named_parameters()))


def slope(value: Any, wrt: Tree) -> Tree:
    total = sum(leaf.sin().sum() for leaf in tree(value).values())
    leaves = torch.autograd.grad(total, list(wrt.values()), create_graph=True)
    return dict(zip(wrt, leaves, strict=True))


def case(name: str, y: Any, *wrt: Any) -> None:
    keep(f"{name}.value", y)
    if wrt:
        leaves = {f"{i}.{k}": v for i, w in enumerate(wrt) for k, v in sorted(tree(w).items())}
        first = slope(y, leaves)
        for order, leaves_of in (("first", first), ("second", slope(first, leaves))):
            keep(f"{name}.{order}", torch.cat([leaf.flatten() for leaf in leaves_of.values()]))


def elementwise() -> None:
    x, y = real("x", 2, 3), real("y", 3)
    for name in ("abs", "exp", "expm1", "tanh", "sigmoid", "erf", "sin", "cos", "atan", "square"):
        case(name, getattr(torch, name)(x), x)
    for name in ("sqrt", "rsqrt", "log", "log1p"):
        case(name, getattr(torch, name)(x * x + 0.5), x)
    for name in ("sign", "floor", "ceil", "round"):
        case(name, getattr(torch, name)(x * 3))
    for name in ("div", "maximum", "minimum", "logaddexp"):
        case(name, getattr(torch, name)(x, y), x, y)
    case("pow", (x * x + 0.5) ** y, x, y)
    case("where", torch.where(x >= y, x * y, -y), x, y)
    case("clamp", x.clamp(-0.5, 0.7), x)
    case("lerp", torch.lerp(x, y, 0.3), x, y)


def activations() -> None:
    x = saved["in.x"].clone().requires_grad_()
    for name in ("relu", "selu", "gelu", "silu", "mish", "softplus"):
        case(name, getattr(F, name)(x), x)
    case("leaky_relu", F.leaky_relu(x, 0.2), x)
    case("elu", F.elu(x, 0.7), x)
    case("gelu_tanh", F.gelu(x, approximate="tanh"), x)
    case("log_sigmoid", F.logsigmoid(x), x)
    case("softmax", F.softmax(x.T, 0), x)
    case("log_softmax", F.log_softmax(x, -1), x)


def shapes() -> None:
    x = real("cube", 2, 3, 4)
    case("reshape", x.reshape(4, -1), x)
    case("broadcast_to", x.unsqueeze(1).broadcast_to(2, 2, 3, 4), x)
    case("flatten", x.permute(2, 0, 1).flatten(1), x)
    case("move_axis", x.movedim(0, -1).transpose(0, 1), x)
    case("flip", x.flip(0, 2), x)
    case("slice", x[:, -2:, 1::2], x)
    case("slice_backwards", x[:, :, [3, 1]], x)
    case("index", x[:1, -1].squeeze(0), x)
    case("pad", F.pad(x, (1, -2, -1, 2), value=0.5), x)
    case("concat", torch.cat([x, x[:, :1] * 2], 1), x)
    case("stack", torch.stack([x, x * x], -2), x)
    case("cumsum", x.cumsum(1), x)
    case("cumsum_reversed", x.flip(2).cumsum(2).flip(2), x)
    case("windows", x.unfold(2, 2, 1), x)


def reductions() -> None:
    x = saved["in.cube"].clone().requires_grad_()
    case("sum", x.sum((0, 2)), x)
    case("mean", x.mean(1, keepdim=True), x)
    case("max", x.amax((0, 2)), x)
    case("min", x.amin(-1, keepdim=True), x)
    case("prod", x.prod(1), x)
    case("norm", x.norm(dim=-1), x)
    case("variance", x.var((0, 1), correction=0), x)
    case("logsumexp", x.logsumexp((0, 2)), x)
    case("logsumexp_all", x.logsumexp((0, 1, 2)), x)
    case("argmax", x.flatten(1).argmax(1).int())
    case("argmin", x.argmin(1).int())
    case("any", (x > 1).any(2))
    case("all", (x > -1).all(1))


def products() -> None:
    a, b, v, s = real("a", 2, 1, 2, 3), real("b", 2, 3, 2), real("v", 3), real("s", 3, 3)
    case("matmul", a @ b, a, b)
    case("matmul_vector", a @ v, a, v)
    case("vector_matmul", v @ b, v, b)
    case("dot", v @ v, v)
    case("einsum_three", torch.einsum("bij,ik,k->jb", b, s, v), b, s, v)
    case("einsum_diagonal", torch.einsum("ii,...i->i...", s, a), s, a)
    case("einsum_implicit", torch.einsum("kji,j", b, v), b, v)
    case("einsum_trace", torch.einsum("ii", s), s)

    ids, along = integers("ids", [[2, 0], [2, 1]]), integers("along", [[2, 2], [0, 1], [1, 1]])
    case("take", b[:, ids], b)
    case("take_along", s.gather(1, along), s)
    case("scatter_add", s.index_add(1, ids[:, 0], b[0]), s, b)
    case("scatter_add_along", s.scatter_add(1, along, b[1]), s, b)
    case("one_hot", F.one_hot(ids, 4).double())


def convolutions() -> None:
    line, image = real("line", 2, 2, 7), real("image", 2, 2, 5, 4)
    volume = real("volume", 1, 1, 3, 3, 3)
    for name, module, x in (
        ("linear", nn.Linear(7, 3), line),
        ("conv1d", nn.Conv1d(2, 3, 3, stride=2, padding=1), line),
        ("conv2d", nn.Conv2d(2, 3, (3, 2), bias=False), image),
        ("conv2d_grouped", nn.Conv2d(2, 4, 2, stride=2, padding=2, dilation=2, groups=2), image),
        ("conv2d_uneven", nn.Conv2d(2, 1, 2, (2, 1), (0, 1), (1, 2), bias=False), image),
        ("conv3d", nn.Conv3d(1, 2, 2), volume),
        ("transposed1d", nn.ConvTranspose1d(2, 4, 3, 3, 1, 2, groups=2, dilation=2), line),
        ("transposed2d", nn.ConvTranspose2d(2, 1, 3, stride=2, padding=1), image),
    ):
        _, weights = layer(name, module)
        case(name, module(x), x, weights)
    case("max_pool1d", F.max_pool1d(line, 2), line)
    case("max_pool2d", F.max_pool2d(image, 2), image)
    case("max_pool_overlapping", F.max_pool2d(image, 3, 2, 1), image)
    case("avg_pool2d", F.avg_pool2d(image, 2), image)
    case("avg_pool_overlapping", F.avg_pool1d(line, 3, 2, 1), line)
    module, weights = layer("embedding", nn.Embedding(3, 2))
    case("embedding", module(saved["in.ids"]), weights)


def norms() -> None:
    x = real("channels", 2, 4, 3)
    for name, module in (
        ("layer_norm", nn.LayerNorm((4, 3))),
        ("rms_norm", nn.RMSNorm(3)),
        ("group_norm", nn.GroupNorm(2, 4)),
        ("batch_norm", nn.BatchNorm1d(4)),
    ):
        _, weights = layer(name, module)
        case(name, module(x), x, weights)
    running = {"running_mean": module.running_mean, "running_var": module.running_var}
    case("running_update", running)
    case("batch_norm_eval", module.eval()(x), x, weights)
    case("layer_norm_plain", F.layer_norm(x, (3,)), x)


def attention() -> None:
    q, k, v = real("query", 2, 3, 4), real("key", 2, 3, 4), real("value", 2, 3, 4)
    mask = integers("mask", [[True, False, True], [False, False, False], [False, True, True]])
    attend = F.scaled_dot_product_attention
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        case("attention", attend(q, k, v), q, k, v)
        case("attention_masked", attend(q, k, v, mask), q, k, v)
        case("attention_causal", attend(q, k, v, is_causal=True), q, k, v)
    module, weights = layer("multihead", nn.MultiheadAttention(4, 2, batch_first=True))
    case("multihead", module(q, k, v, attn_mask=mask)[0], q, k, v, weights)


def recurrent() -> None:
    x, h, c = real("sequence", 3, 2, 3), real("h", 2, 2, 2), real("c", 2, 2, 2)
    for name, module, start in (
        ("rnn", nn.RNN(3, 2), None),
        ("rnn_relu", nn.RNN(3, 2, nonlinearity="relu", bias=False), None),
        ("gru", nn.GRU(3, 2, bidirectional=True), h),
    ):
        _, weights = layer(name, module)
        case(name, dict(zip(("output", "h"), module(x, start), strict=True)), x, weights)
    module, weights = layer("lstm", nn.LSTM(3, 2, num_layers=2))
    output, (last_h, last_c) = module(x, (h, c))
    case("lstm", {"output": output, "h": last_h, "c": last_c}, x, h, c, weights)


def losses() -> None:
    x, t = real("logits", 4, 3), real("target", 4, 3)
    labels, weight = integers("labels", [2, -100, 0, 2]), real("class_weight", 3).exp().detach()
    case("mse_loss", F.mse_loss(x, t), x, t)
    case("l1_loss", F.l1_loss(x, t, reduction="sum"), x)
    case("huber_loss", F.huber_loss(x, t, delta=0.8), x)
    case("smooth_l1_loss", F.smooth_l1_loss(x, t, beta=0.8, reduction="none"), x)
    case("bce", F.binary_cross_entropy(x.sigmoid(), t.sigmoid().detach()), x)
    case("bce_with_logits", F.binary_cross_entropy_with_logits(x, t.sigmoid()), x, t)
    case("kl_div", F.kl_div(x.log_softmax(1), t.softmax(1), reduction="batchmean"), x, t)
    case("cross_entropy", F.cross_entropy(x, labels), x)
    case("cross_entropy_vector", F.cross_entropy(x[0], labels[0]), x)
    case("cross_entropy_smooth", F.cross_entropy(x, labels, weight, label_smoothing=0.1), x)
    case("cross_entropy_none", F.cross_entropy(x, labels, weight, reduction="none"), x)
    case("cross_entropy_soft", F.cross_entropy(x, t.softmax(1), weight, label_smoothing=0.2), x, t)
    pixels = labels.clamp(min=1).reshape(2, 2)
    case("cross_entropy_map", F.cross_entropy(x.reshape(2, 3, 2), pixels, ignore_index=1), x)
    case("nll_loss", F.nll_loss(x, labels), x)


def optimizers() -> None:
    start = real("start", 4)

    def train(name: str, method: Callable, **settings: Any) -> None:
        w = start.detach().clone().requires_grad_()
        optimizer = method([w], **settings)
        for step in range(4):
            w.grad = (w.detach() * (step + 1)).sin()
            optimizer.step()
        case(name, w - start)

    optim = torch.optim
    train("sgd", optim.SGD)
    train("sgd_damped", optim.SGD, lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.1)
    train("sgd_nesterov", optim.SGD, lr=0.1, momentum=0.9, nesterov=True)
    train("adam", optim.Adam)
    train("amsgrad", optim.Adam, lr=0.3, betas=(0.5, 0.6), eps=0.01, weight_decay=0.1, amsgrad=True)
    train("adamw", optim.AdamW)
    train("rmsprop", optim.RMSprop)
    train("rmsprop_centered", optim.RMSprop, alpha=0.9, momentum=0.5, centered=True)
    train("adagrad", optim.Adagrad)
    train("adagrad_decayed", optim.Adagrad, lr=0.1, lr_decay=0.2, weight_decay=0.1)
    for name, limit in (("clipped", 0.5), ("not_clipped", 50.0)):
        parts = {"a": torch.zeros(4), "b": torch.zeros(4)}
        parts["a"].grad, parts["b"].grad = start.detach().clone(), start.detach().sin()
        nn.utils.clip_grad_norm_(parts.values(), limit)
        case(name, {path: part.grad for path, part in parts.items()})


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    for group in (elementwise, activations, shapes, reductions, products, convolutions):
        group()
    for group in (norms, attention, recurrent, losses, optimizers):
        group()
    save_file(saved, Path(__file__).with_suffix(".safetensors"), {"torch": torch.__version__})
