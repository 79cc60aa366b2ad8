"""Checks, reads that may leave their array, and the elementwise functions that NumPy lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

# erf is tabulated at this many points in each unit, up to where it rounds to 1.
_ERF_DENSITY = 256
_ERF_END = 6


class _CheckFailed(Exception):
    """Carries a status out of the functions that give a reduction's terms."""


def kernel(function: Callable[..., int]) -> Callable[..., int]:
    """Runs a kernel without NumPy's warnings, and returns the status of a check that fails."""

    @wraps(function)
    def run(*arguments: Any) -> int:
        try:
            with np.errstate(all="ignore"):
                return function(*arguments)
        except _CheckFailed as failure:
            return failure.args[0]

    return run


def check(subscript: Any, extent: Any, status: int, where: Any = True) -> None:
    """Ends the kernel if a subscript lies outside `[0, extent)` where the mask is true."""
    outside = ((subscript < 0) | (subscript >= extent)) & where
    if outside.any():
        raise _CheckFailed(status)


def padded(array: np.ndarray, index: Sequence[Any], fill: Any = 0) -> Any:
    """`array[index]` for an array that goes on with `fill` on all sides, so -1 is outside it."""
    shape, source, target = [], [], []
    for part, extent in zip(index, array.shape):
        span = part if isinstance(part, slice) else slice(part, part + 1)
        wanted = range(span.start or 0, extent if span.stop is None else span.stop, span.step or 1)
        before = len(range(wanted.start, 0, wanted.step))
        inside = range(wanted.start, min(wanted.stop, extent), wanted.step)[before:]
        shape.append(len(wanted))
        source.append(slice(inside.start, inside.stop, inside.step) if inside else slice(0))
        target.append(slice(before, before + len(inside)))
    result = array[tuple(source)]
    if list(result.shape) != shape:
        found, result = result, np.full(shape, fill, array.dtype)
        result[tuple(target)] = found
    return result[tuple(slice(None) if isinstance(part, slice) else 0 for part in index)]


def windows(array: np.ndarray, axis: int, shape: Sequence[int], steps: Sequence[int]) -> Any:
    """A view with several axes in place of one. Each moves along the old one by its step."""
    first = sum((1 - count) * step for count, step in zip(shape, steps) if step < 0)
    start = array[(slice(None),) * axis + (slice(first, None),)]
    strides = [step * array.strides[axis] for step in steps]
    return as_strided(
        start,
        (*array.shape[:axis], *shape, *array.shape[axis + 1 :]),
        (*array.strides[:axis], *strides, *array.strides[axis + 1 :]),
        writeable=False,
    )


def gather(array: np.ndarray, *subscripts: Any) -> Any:
    """`array[subscripts]`, with any value for a subscript that is out of range.

    Axes that have no subscript are copied whole, and the subscripts are broadcast along them.
    """
    whole = array.shape[len(subscripts) :]
    picks = [np.reshape(s, np.shape(s)[: max(np.ndim(s) - len(whole), 0)]) for s in subscripts]
    if not array.size:
        return np.zeros(np.broadcast_shapes(*map(np.shape, picks)) + whole, array.dtype)
    return array[tuple(np.clip(pick, 0, extent - 1) for pick, extent in zip(picks, array.shape))]


def to_integer(value: Any, dtype: Any) -> Any:
    """A float as an integer: it saturates, and NaN gives 0."""
    limits = np.iinfo(dtype)
    # The float nearest to the largest integer may be past it, so that end is chosen apart.
    too_large = value >= float(limits.max + 1)
    safe = np.where(too_large | np.isnan(value), 0, np.maximum(value, float(limits.min)))
    return np.where(too_large, dtype(limits.max), safe.astype(dtype))


@cache
def _erf_series(dtype: np.dtype) -> list[np.ndarray]:
    """The Taylor coefficients of erf at each tabulated point, lowest first."""
    x = np.arange(_ERF_END * _ERF_DENSITY + 1) / _ERF_DENSITY
    series = [np.array([math.erf(point) for point in x]), np.exp(-x * x) * 2 / math.sqrt(math.pi)]
    for n in range(2 if dtype == np.float32 else 4):
        # From erf'' = -2 x erf'.
        series.append(-2 * (x * (n + 1) * series[n + 1] + n * series[n]) / ((n + 1) * (n + 2)))
    return [coefficients.astype(dtype) for coefficients in series]


def erf(x: Any) -> Any:
    """The error function, from a short series around the nearest tabulated point."""
    size = np.minimum(np.abs(x), _ERF_END)
    nearest = np.rint(size * _ERF_DENSITY)
    offset = size - nearest / _ERF_DENSITY
    # A NaN picks any row, and comes through in the offset.
    rows = nearest.astype(np.intp)
    *lower, highest = _erf_series(x.dtype)
    result = highest.take(rows, mode="clip")
    for coefficients in reversed(lower):
        result *= offset
        result += coefficients.take(rows, mode="clip")
    return np.copysign(result, x)
