"""Ten more programs, with odd sizes."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import harness
from engines import Array, Case, formula_file
from programs import ENGINES, nn, silu


def program_in(
    folder: str, name: str, inputs: list[Any], formula: Any, border: int = 0, **others: Any
) -> Case:
    sizes = {"N": inputs[0][0] - border}
    return Case(name, formula_file(f"{folder}/{name}"), sizes, inputs, formula, **others)


program = partial(program_in, "odd_sizes")


def sigmoid(xp: Any, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x)) if xp.__name__ == "numpy" else nn(xp).sigmoid(x)


def group_norm(xp: Any, x: Array, gain: Array, bias: Array) -> Array:
    z = x - x.mean((2, 3), keepdims=True)
    z = z * ((z * z).mean((2, 3), keepdims=True) + 1e-5) ** -0.5
    return silu(xp, z * gain[..., None] + bias[..., None])


def group_norm_torch(xp: Any, x: Array, gain: Array, bias: Array) -> Array:
    z = nn(xp).group_norm(x.flatten(1, 2), 12, gain.flatten(), bias.flatten())
    return silu(xp, z).view(x.shape)


def cosine_top(xp: Any, q: Array, k: Array) -> Array:
    q, k = (each * (each * each).sum(1, keepdims=True) ** -0.5 for each in (q, k))
    return xp.amax(q @ k.T, 1)


def kernel_density(xp: Any, x: Array, centres: Array) -> Array:
    halves = [0.5 * (each * each).sum(1) for each in (x, centres)]
    return xp.exp(x @ centres.T - halves[0][:, None] - halves[1]).sum(1)


def kl_divergence(xp: Any, p: Array, q: Array) -> Array:
    p = p + 0.01
    return (p * xp.log(p / (q + 0.01))).sum(1)


def window(combine: Any, x: Array, step: int = 1) -> Array:
    """Over 3 x 3, one axis after the other."""
    height, width = (extent - 2 for extent in x.shape[-2:])
    x = reduce(combine, (x[..., a : a + height : step, :] for a in range(3)))
    return reduce(combine, (x[..., b : b + width : step] for b in range(3)))


def pooled_relu(xp: Any, x: Array, scale: Array, shift: Array) -> Array:
    return window(xp.maximum, xp.clip(x * scale[:, None, None] + shift[:, None, None], 0, None), 2)


def lstm_cell(xp: Any, gates: Array, cell: Array) -> Array:
    enter, forget, leave = (sigmoid(xp, gates[:, n]) for n in (0, 1, 3))
    return leave * xp.tanh(forget * cell + enter * xp.tanh(gates[:, 2]))


def covariance(xp: Any, x: Array) -> Array:
    z = x - x.mean(0)
    return z.T @ z / len(x)


CASES = [
    program(
        "group_norm", [(13, 12, 5, 1369), (12, 5), (12, 5)], group_norm, torch=group_norm_torch
    ),
    program("cosine_top", [(701, 93), (2111, 93)], cosine_top),
    program("kernel_density", [(1777, 7), (1531, 7)], kernel_density, uniform=True),
    program("kl_divergence", [(811, 1237)] * 2, kl_divergence, uniform=True),
    program(
        "morphology",
        [(1003, 1337)],
        lambda xp, x: window(xp.maximum, window(xp.minimum, x)),
        border=4,
    ),
    program("pooled_relu", [(131, 111, 111), (131,), (131,)], pooled_relu),
    program("lstm_cell", [(509, 4, 517), (509, 517)], lstm_cell),
    program("covariance", [(9001, 131)], covariance),
    program(
        "bilinear_form",
        [(5003, 77), (77, 203), (5003, 203)],
        lambda xp, x, w, y: xp.tanh(0.01 * (x @ w * y).sum(1)),
    ),
    program("symmetrise", [(17, 301, 301)], lambda xp, a: 0.5 * (a + a.mT)),
]

if __name__ == "__main__":
    harness.run(harness.parser_for(__doc__).parse_args(), CASES, ENGINES[:5])
