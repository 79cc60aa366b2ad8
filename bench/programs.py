"""The plain formulas of `formulas/`, scheduled automatically, against the fastest of NumPy,
PyTorch, torch.compile and JAX. Halide's autoschedulers are shown beside the image pipelines.
"""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any

import harness
import images
from engines import Array, Case, Integers, formula_file

ENGINES = ["cinn", "numpy", "torch", "torch.compile", "jax"]
ENGINES += ["halide.adams2019", "halide.mullapudi2016"]


def program(name: str, outer: int, inputs: list[Any], formula: Any, **others: Any) -> Case:
    return Case(name, formula_file(name), {"N": outer}, inputs, formula, **others)


def nn(xp: Any) -> Any:
    """The fused library calls of PyTorch or JAX."""
    return xp.nn.functional if xp.__name__ == "torch" else import_module("jax.nn")


def softmax(xp: Any, x: Array) -> Array:
    e = x - x.max(-1, keepdims=True)
    xp.exp(e, out=e)
    e /= e.sum(-1, keepdims=True)
    return e


def cross_entropy(xp: Any, x: Array, labels: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return xp.log(xp.exp(shifted).sum(-1)) - shifted[xp.arange(len(x)), labels]


def layer_norm(xp: Any, x: Array, residual: Array, gain: Array, bias: Array) -> Array:
    s = x + residual
    s -= s.mean(-1, keepdims=True)
    s *= (xp.vecdot(s, s)[:, None] / s.shape[-1] + 1e-5) ** -0.5
    s *= gain
    s += bias
    return s


def rms_norm(xp: Any, x: Array, residual: Array, gain: Array) -> Array:
    s = x + residual
    s *= (xp.vecdot(s, s)[:, None] / s.shape[-1] + 1e-5) ** -0.5
    s *= gain
    return s


def bias_gelu(xp: Any, x: Array, bias: Array) -> Array:
    s = x + bias
    return s * import_module("scipy.special").ndtr(s)


def gelu_tanh(xp: Any, x: Array, bias: Array) -> Array:
    s = x + bias
    return 0.5 * s * (1 + xp.tanh(0.7978845608028654 * (s + 0.044715 * s * s * s)))


def silu(xp: Any, x: Array) -> Array:
    return x / (1 + xp.exp(-x)) if xp.__name__ == "numpy" else nn(xp).silu(x)


def attention(xp: Any, q: Array, k: Array, v: Array, causal: bool) -> Array:
    if xp.__name__ == "torch":  # its fused kernel needs a batch axis
        return nn(xp).scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]
    scores = (q * 0.125) @ k.mT
    if causal:
        scores += xp.triu(xp.full(scores.shape[1:], -xp.inf, scores.dtype), 1)
    return (softmax(xp, scores) if xp.__name__ == "numpy" else nn(xp).softmax(scores)) @ v


def stencil_3d(xp: Any, u: Array) -> Array:
    mid = slice(1, -1)
    around = u[:-2, mid, mid] + u[2:, mid, mid] + u[mid, :-2, mid] + u[mid, 2:, mid]
    return 0.4 * u[mid, mid, mid] + 0.1 * (around + u[mid, mid, :-2] + u[mid, mid, 2:])


def distances(xp: Any, a: Array, b: Array) -> Array:
    """By a matrix product, which is faster than the differences and less accurate."""
    return xp.sqrt(xp.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - (2 * a) @ b.T, 0))


def nearest_l1(xp: Any, a: Array, b: Array) -> Array:
    return xp.amin(abs(a[:, None] - b).sum(-1), 1)


def nearest_l1_scipy(xp: Any, a: Array, b: Array) -> Array:
    return import_module("scipy.spatial.distance").cdist(a, b, "cityblock").min(1).astype(a.dtype)


def n_body(xp: Any, positions: Array, mass: Array) -> Array:
    """One plane of differences for each coordinate, so that the inner axis is long."""
    planes = [positions[:, c] - positions[:, c, None] for c in range(3)]
    square = planes[0] ** 2 + planes[1] ** 2 + planes[2] ** 2 + 0.01
    pull = mass / (square * xp.sqrt(square))
    return xp.stack([(pull * plane).sum(1) for plane in planes], 1)


def standardise(xp: Any, x: Array) -> Array:
    centred = x - x.mean(0)
    return centred / xp.sqrt((centred * centred).mean(0))


def squared_error(xp: Any, x: Array, y: Array) -> Array:
    difference = (x - y).ravel()
    return difference @ difference / difference.size


def permuted(xp: Any, x: Array, axes: tuple[int, ...]) -> Array:
    return x.permute(axes).contiguous() if xp.__name__ == "torch" else x.transpose(axes).copy()


NETWORKS = [
    program(
        "softmax",
        1024,
        [(1024, 1000)],
        softmax,
        torch=lambda xp, x: x.softmax(-1),
        jax=lambda xp, x: nn(xp).softmax(x),
    ),
    program(
        "cross_entropy",
        128,
        [(128, 32000), Integers((128,), 32000, "int64")],
        cross_entropy,
        torch=lambda xp, x, labels: nn(xp).cross_entropy(x, labels, reduction="none"),
        jax=lambda xp, x, labels: nn(xp).logsumexp(x, -1) - x[xp.arange(len(x)), labels],
    ),
    program(
        "layer_norm",
        1024,
        [(1024, 768), (1024, 768), (768,), (768,)],
        layer_norm,
        torch=lambda xp, x, r, gain, bias: nn(xp).layer_norm(x + r, (768,), gain, bias),
        jax=lambda xp, x, r, gain, bias: nn(xp).standardize(x + r) * gain + bias,
    ),
    program(
        "rms_norm",
        256,
        [(256, 4096), (256, 4096), (4096,)],
        rms_norm,
        torch=lambda xp, x, r, gain: nn(xp).rms_norm(x + r, (4096,), gain, 1e-5),
    ),
    program(
        "bias_gelu",
        512,
        [(512, 3072), (3072,)],
        bias_gelu,
        torch=lambda xp, x, bias: nn(xp).gelu(x + bias),
        jax=lambda xp, x, bias: nn(xp).gelu(x + bias, approximate=False),
    ),
    program(
        "gelu_tanh",
        512,
        [(512, 3072), (3072,)],
        gelu_tanh,
        torch=lambda xp, x, bias: nn(xp).gelu(x + bias, approximate="tanh"),
    ),
    program("silu_gate", 256, [(256, 5632)] * 2, lambda xp, gate, up: silu(xp, gate) * up),
    program("attention", 12, [(12, 512, 64)] * 3, partial(attention, causal=False)),
    program("causal_attention", 12, [(12, 512, 64)] * 3, partial(attention, causal=True)),
    program(
        "gated_mlp",
        128,
        [(128, 576), (576, 1536), (576, 1536), (1536, 576)],
        lambda xp, x, gate, up, down: (silu(xp, x @ gate) * (x @ up)) @ down,
        scale=0.2,
    ),
    program(
        "embedding",
        8,
        [Integers((8, 512), 30522, "int64"), (30522, 384), (512, 384)],
        lambda xp, tokens, words, positions: words[tokens] + positions,
        torch=lambda xp, tokens, words, positions: nn(xp).embedding(tokens, words).add_(positions),
    ),
    program(
        "embedding_bag",
        2048,
        [Integers((2048, 32), 100000, "int64"), (100000, 64)],
        lambda xp, items, table: xp.take(table, items, 0).sum(1),
        torch=lambda xp, items, table: nn(xp).embedding_bag(items, table, mode="sum"),
    ),
]

STENCILS = [
    program("blur", 1080, [(1082, 1922)], uniform=True, **images.versions(images.blur)),
    program("sobel", 1080, [(1080, 1920)], uniform=True, **images.versions(images.sobel)),
    program("unsharp", 1080, [(3, 1084, 1924)], uniform=True, **images.versions(images.unsharp, 3)),
    program("harris", 1080, [(3, 1084, 1924)], uniform=True, **images.versions(images.harris)),
    program("stencil_3d", 128, [(130, 130, 130)], stencil_3d),
]

PAIRS = [
    program(
        "distances",
        1024,
        [(1024, 16), (1024, 16)],
        distances,
        torch=lambda xp, a, b: xp.cdist(a, b),
    ),
    program(
        "nearest_l1",
        1000,
        [(1000, 32), (1000, 32)],
        nearest_l1_scipy,
        torch=lambda xp, a, b: xp.cdist(a, b, p=1).amin(1),
        inductor=nearest_l1,
        jax=nearest_l1,
    ),
    program(
        "kmeans_assign",
        20000,
        [(20000, 32), (64, 32)],
        lambda xp, points, centres: ((centres**2).sum(1) / 2 - points @ centres.T).argmin(1),
    ),
    program("n_body", 2048, [(2048, 3), (2048,)], n_body, uniform=True),
]

REDUCTIONS_AND_COPIES = [
    program(
        "row_norms",
        4096,
        [(4096, 1024)],
        lambda xp, x: xp.linalg.vector_norm(x, axis=1),
        numpy=lambda xp, x: xp.sqrt(xp.vecdot(x, x)),
    ),
    program("row_argmax", 4096, [(4096, 1000)], lambda xp, x: x.argmax(1)),
    program("column_sums", 4096, [(4096, 1024)], lambda xp, x: x.sum(0)),
    program("standardise", 8192, [(8192, 256)], standardise),
    program(
        "squared_error",
        2048,
        [(2048, 1024)] * 2,
        squared_error,
        torch=lambda xp, x, y: nn(xp).mse_loss(x, y),
        jax=lambda xp, x, y: ((x - y) ** 2).mean(),
    ),
    program("transpose", 2048, [(2048, 1024)], partial(permuted, axes=(1, 0))),
    program("channels_last", 8, [(8, 64, 56, 56)], partial(permuted, axes=(0, 2, 3, 1))),
]

CASES = [*NETWORKS, *STENCILS, *PAIRS, *REDUCTIONS_AND_COPIES]

if __name__ == "__main__":
    harness.run(harness.parser_for(__doc__).parse_args(), CASES, ENGINES)
