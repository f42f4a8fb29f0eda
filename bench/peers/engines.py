"""The `Lib` of steps.py on JAX and on PyTorch, each using its own best operations.

A variant is a set of words that choose between equivalent formulations; see VARIANTS in race.py.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from steps import Result, Tensor, Tree


class Jax:
    def __init__(self, words: set[str], device: str, double: bool) -> None:
        import jax
        import jax.numpy as jnp

        jax.config.update("jax_platforms", device)
        jax.config.update("jax_enable_x64", double)
        jax.config.update("jax_default_matmul_precision", "highest")
        self.jax, self.jnp, self.words = jax, jnp, words
        self.sqrt, self.tanh, self.einsum = jnp.sqrt, jnp.tanh, jnp.einsum
        self.relu, self.leaky_relu, self.softmax = jax.nn.relu, jax.nn.leaky_relu, jax.nn.softmax
        self.vmap, self.zeros_like, self.tensor = jax.vmap, jnp.zeros_like, jnp.array
        self.scratch_bytes: int | None = None

    def compile(self, step: Callable, state: Tree, inputs: Tree) -> Callable:
        program = self.jax.jit(step, donate_argnums=0).lower(state, inputs).compile()
        self.scratch_bytes = program.memory_analysis().temp_size_in_bytes
        return lambda state, inputs: self.jax.block_until_ready(program(state, inputs))

    def numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray(x)

    def grad(self, f: Callable, w: Tree) -> Tree:
        return self.jax.grad(f)(w)

    def value_and_grad(self, f: Callable, w: Tree) -> tuple[Tensor, Tree]:
        return self.jax.value_and_grad(f)(w)

    def vjp(self, f: Callable, w: Tree) -> tuple[Tree, Callable, Any]:
        y, pull_back, extra = self.jax.vjp(f, w, has_aux=True)
        return y, lambda g: pull_back(g)[0], extra

    def partial(self, f: Callable, axis: int) -> Callable:
        if "reverse" in self.words:
            return lambda x: self.jax.grad(lambda x: f(x).sum())(x)[:, axis]
        return lambda x: self.jax.jvp(f, (x,), (self.jnp.zeros_like(x).at[:, axis].set(1),))[1]

    def fold(self, body: Callable, carry: Any, each: Tree) -> Any:
        body = self.jax.checkpoint(body) if "remat" in self.words else body
        return self.jax.lax.scan(
            lambda c, x: (body(c, x), None), carry, each, unroll="unroll" in self.words
        )[0]

    def over_tasks(self, f: Callable, *sets: Tensor) -> Tensor:
        if "loop" in self.words:
            return self.jnp.stack([f(*task) for task in zip(*sets, strict=True)])
        return self.jax.vmap(f)(*sets)

    def count_from_one(self, like: Tensor) -> Tensor:
        return self.jnp.arange(1, len(like) + 1, dtype=like.dtype)

    def embed(self, table: Tensor, ids: Tensor) -> Tensor:
        return table[ids]

    def cross_entropy(self, logits: Tensor, y: Tensor) -> Tensor:
        return -self.jnp.take_along_axis(self.jax.nn.log_softmax(logits), y[..., None], -1).mean()

    def lstm(self, x: Tensor, wx: Tensor, wh: Tensor, b: Tensor) -> Tensor:
        def cell(carry: tuple, gates: Tensor) -> tuple:
            i, f, g, o = self.jnp.split(gates + carry[0] @ wh, 4, -1)
            c = self.jax.nn.sigmoid(f) * carry[1] + self.jax.nn.sigmoid(i) * self.tanh(g)
            h = self.jax.nn.sigmoid(o) * self.tanh(c)
            return (h, c), h

        zero = self.jnp.zeros((x.shape[1], len(wh)), x.dtype)
        return self.jax.lax.scan(cell, (zero, zero), x @ wx + b, unroll="unroll" in self.words)[1]

    def images(self, x: Tensor) -> Tensor:
        return x.transpose(0, 2, 3, 1)

    def flatten_images(self, x: Tensor) -> Tensor:
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def conv3x3(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return b + self.jax.lax.conv_general_dilated(
            x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "OIHW", "NHWC")
        )

    def max_pool2(self, x: Tensor) -> Tensor:
        window = (1, 2, 2, 1)
        return self.jax.lax.reduce_window(x, -np.inf, self.jax.lax.max, window, window, "VALID")

    def batch_norm(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        axes = tuple(range(x.ndim - 1))
        return (x - x.mean(axes)) * self.jax.lax.rsqrt(x.var(axes) + 1e-5) * scale + shift


class Torch:
    def __init__(self, words: set[str], device: str, double: bool) -> None:
        import torch
        import torch.nn.functional as nn

        torch.backends.cudnn.allow_tf32 = False
        self.torch, self.nn, self.words, self.device = torch, nn, words, device
        self.sqrt, self.tanh, self.einsum = torch.sqrt, torch.tanh, torch.einsum
        self.relu, self.leaky_relu = nn.relu, nn.leaky_relu
        self.vmap, self.zeros_like = torch.func.vmap, torch.zeros_like
        self.scratch_bytes: int | None = None

    def compile(self, step: Callable, state: Tree, inputs: Tree) -> Callable:
        if "compile" in self.words:  # torch.compile refuses double backward, so trace it first
            from torch.fx.experimental.proxy_tensor import make_fx

            traced = make_fx(lambda s, i: step(s, i), tracing_mode="fake")(state, inputs)
            step = self.torch.compile(traced, fullgraph=True)

        def run(state: Tree, inputs: Tree) -> Result:
            result = step(state, inputs)
            if self.device == "cuda":
                self.torch.cuda.synchronize()
            return result

        return run

    def tensor(self, x: np.ndarray) -> Tensor:
        dtype = self.torch.int64 if x.dtype.kind == "i" else None
        return self.torch.tensor(x, dtype=dtype, device=self.device)

    def numpy(self, x: Tensor) -> np.ndarray:
        return x.contiguous().cpu().numpy()

    def grad(self, f: Callable, w: Tree) -> Tree:
        return self.torch.func.grad(f)(w)

    def value_and_grad(self, f: Callable, w: Tree) -> tuple[Tensor, Tree]:
        """The outermost gradient, by plain autograd, which frees the graph as it goes."""
        w = {k: v.detach().requires_grad_() for k, v in w.items()}
        loss = f(w)
        g = self.torch.autograd.grad(loss, list(w.values()), materialize_grads=True)
        return loss.detach(), dict(zip(w, g, strict=True))

    def vjp(self, f: Callable, w: Tree) -> tuple[Tree, Callable, Any]:
        y, pull_back, extra = self.torch.func.vjp(f, w, has_aux=True)
        return y, lambda g: pull_back(g)[0], extra

    def partial(self, f: Callable, axis: int) -> Callable:
        return lambda x: self.torch.func.grad(lambda x: f(x).sum())(x)[:, axis]

    def fold(self, body: Callable, carry: Any, each: Tree) -> Any:
        for row in zip(*each.values(), strict=True):
            carry = body(carry, dict(zip(each, row, strict=True)))
        return carry

    def over_tasks(self, f: Callable, *sets: Tensor) -> Tensor:
        if "loop" in self.words:
            return self.torch.stack([f(*task) for task in zip(*sets, strict=True)])
        return self.vmap(f)(*sets)

    def count_from_one(self, like: Tensor) -> Tensor:
        return self.torch.arange(1, len(like) + 1, dtype=like.dtype, device=like.device)

    def embed(self, table: Tensor, ids: Tensor) -> Tensor:
        return self.nn.embedding(ids, table)

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def cross_entropy(self, logits: Tensor, y: Tensor) -> Tensor:
        return self.nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), y.reshape(-1))

    def lstm(self, x: Tensor, wx: Tensor, wh: Tensor, b: Tensor) -> Tensor:
        h = c = x.new_zeros(x.shape[1], len(wh))
        if "compile" not in self.words:
            weights = [wx.T.contiguous(), wh.T.contiguous(), b, self.zeros_like(b)]
            return self.torch.lstm(
                x, (h[None], c[None]), weights, True, 1, 0.0, True, False, False
            )[0]
        out = []
        for gates in x @ wx + b:
            i, f, g, o = (gates + h @ wh).chunk(4, -1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            out.append(h)
        return self.torch.stack(out)

    def images(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2) if "nhwc" in self.words else x

    def flatten_images(self, x: Tensor) -> Tensor:
        return x.flatten(1)

    def conv3x3(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return self.nn.conv2d(x, w, b, padding=1)

    def max_pool2(self, x: Tensor) -> Tensor:
        return self.nn.max_pool2d(x, 2)

    def batch_norm(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return self.nn.batch_norm(x, None, None, scale, shift, training=True)
