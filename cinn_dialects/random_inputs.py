"""Random inputs that a function can take, for running it and for tuning it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cinn_dialects.backends.signature import Parameter

# Random integers that index nothing are below this, and `u8` data take every value.
INTEGER_LIMIT = 100
# Random indices that pass their axis, as in X[at[i] + 1], are drawn again below smaller limits.
SHRINKS: tuple[Callable[[int], int], ...] = (lambda n: n, lambda n: n // 2, lambda n: n // 16)


class Input(NamedTuple):
    array: np.ndarray
    # A file's name, or in words where else it came from.
    origin: str


def random_input(
    parameter: Parameter, shape: Sequence[int], limit: int | None, seed: Sequence[int]
) -> Input:
    """`limit` is what the integers of an input that indexes something must stay below."""
    generator, dtype = np.random.default_rng(seed), parameter.dtype
    kind: Any = np.dtype(dtype.numpy)
    if dtype.is_float:
        array = np.asarray(generator.random(shape, kind) * 2 - 1, kind)
        return Input(array, "random in [-1, 1)")
    if not dtype.is_integer:
        return Input(np.asarray(generator.random(shape) < 0.5), "random")
    if limit is None:
        limit = 256 if dtype.kind == "uint" else INTEGER_LIMIT
    limit = max(min(limit, int(dtype.limits[1]) + 1), 1)
    return Input(np.asarray(generator.integers(0, limit, shape, kind)), f"random in [0, {limit})")
