"""Ten programs with odd sizes that were written after the rules reached 2x on `programs.py`."""

from __future__ import annotations

from functools import partial
from typing import Any

import harness
from engines import Array
from odd_sizes import program_in
from programs import ENGINES, nn

program = partial(program_in, "held_out")


def rotary(xp: Any, x: Array, cosine: Array, sine: Array) -> Array:
    other = xp.stack([-x[:, :, 1], x[:, :, 0]], 2)
    return x * cosine[:, None, None] + other * sine[:, None, None]


def column_softmax(xp: Any, x: Array) -> Array:
    if xp.__name__ != "numpy":
        return nn(xp).softmax(x, 1)
    e = xp.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def huber_loss(xp: Any, x: Array, wanted: Array) -> Array:
    d = abs(x - wanted)
    return xp.where(d < 1, 0.5 * d * d, d - 0.5).sum(1)


def box_overlap(xp: Any, a: Array, b: Array) -> Array:
    ends = [xp.minimum((a[:, c] + a[:, c + 2])[:, None], b[:, c] + b[:, c + 2]) for c in (0, 1)]
    wide, high = (xp.clip(ends[c] - xp.maximum(a[:, c, None], b[:, c]), 0, None) for c in (0, 1))
    both = wide * high
    return xp.amax(both / ((a[:, 2] * a[:, 3])[:, None] + b[:, 2] * b[:, 3] - both), 1)


def fir_bank(xp: Any, x: Array, taps: Array) -> Array:
    return sum(x[:, k : k + 29989] * taps[:, k, None] for k in range(23))


def grey_pyramid(xp: Any, x: Array) -> Array:
    grey = 0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2]
    rows = grey[:, 0] + grey[:, 1]
    return (rows[:, ::2] + rows[:, 1::2]) * 0.25


def min_max_scale(xp: Any, x: Array) -> Array:
    low, high = xp.amin(x, 1)[:, None], xp.amax(x, 1)[:, None]
    return (x - low) / (high - low)


def diffusion(xp: Any, x: Array) -> Array:
    steps = x[1:, 1:-1] - x[:-1, 1:-1], x[1:-1, 1:] - x[1:-1, :-1]
    v, h = (each * xp.exp(-each * each) for each in steps)
    return x[1:-1, 1:-1] + 0.2 * (v[1:] - v[:-1] + h[:, 1:] - h[:, :-1])


CASES = [
    program("rotary", [(1531, 11, 2, 37), (1531, 37), (1531, 37)], rotary),
    program("column_softmax", [(9, 151, 777)], column_softmax),
    program("huber_loss", [(877, 1499)] * 2, huber_loss),
    program("box_overlap", [(2203, 4), (913, 4)], box_overlap, uniform=True),
    program("min_plus", [(301, 219), (219, 347)], lambda xp, a, b: xp.amin(a[:, :, None] + b, 1)),
    program(
        "fir_bank",
        [(37, 30011), (37, 23)],
        fir_bank,
        torch=lambda xp, x, taps: nn(xp).conv1d(x, taps[:, None], groups=37),
        inductor=fir_bank,
    ),
    program("grey_pyramid", [(459, 2, 1402, 3)], grey_pyramid, uniform=True),
    program(
        "low_rank",
        [(1901, 643), (643, 13), (13, 643)],
        lambda xp, x, down, up: x + xp.clip(x @ down, 0, None) @ up,
    ),
    program("min_max_scale", [(3571, 333)], min_max_scale),
    program("diffusion", [(907, 1213)], diffusion, border=2, uniform=True),
]

if __name__ == "__main__":
    harness.run(harness.parser_for(__doc__).parse_args(), CASES, ENGINES[:5])
