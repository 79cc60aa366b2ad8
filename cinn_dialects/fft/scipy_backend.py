"""Answers the calls of `scipy.fft`, whose rules for shapes and axes are not quite NumPy's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from cinn_dialects.errors import ArgumentError, ShapeError
from cinn_dialects.fft import functions
from cinn_dialects.fft.requests import AxisError, PrecisionError, whole

DOMAIN = "numpy.scipy.fft"


def _integers(given: Any, name: str) -> tuple[int, ...]:
    try:
        return tuple(
            whole(each, name) for each in ([given] if isinstance(given, Number) else given)
        )
    except TypeError:
        raise ArgumentError(f"{name} must be a scalar or iterable of integers") from None


def _one_axis(
    function: functions.OneAxis,
    x: np.ndarray,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> np.ndarray:
    return function(x, n, axis, norm, workers=workers)


def _many_axes(
    function: functions.ManyAxes,
    x: np.ndarray,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> np.ndarray:
    if axes is not None:
        axes = _integers(axes, "axes")
        if any(not -x.ndim <= axis < x.ndim for axis in axes):
            raise AxisError("axes exceeds dimensionality of input")
        if len({axis % x.ndim for axis in axes}) < len(axes):
            raise ShapeError("all axes must be unique")
    if s is not None:
        s = _integers(s, "shape")
        if axes is None and len(s) > x.ndim:
            raise ShapeError("shape requires more axes than are present")
        if axes is not None and len(s) != len(axes):
            raise ShapeError("when given, axes and shape arguments have to be of the same length")
    return function(x, s, axes, norm, workers=workers)


def _two_axes(
    function: functions.ManyAxes,
    x: np.ndarray,
    s: Any = None,
    axes: Any = (-2, -1),
    *rest: Any,
    **named: Any,
) -> np.ndarray:
    return _many_axes(function, x, s, axes, *rest, **named)


_METHODS: dict[str, Callable[..., np.ndarray]] = {
    family + suffix: partial(rules, getattr(functions, family + suffix))
    for family in functions.FAMILIES
    for suffix, rules in (("", _one_axis), ("2", _two_axes), ("n", _many_axes))
}


def dispatch(method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """NotImplemented leaves a call to the next backend: a DCT, long double, another's plan."""
    named, ours = dict(kwargs), _METHODS.get(method.__name__)
    if ours is None or named.pop("plan", None) is not None or not (args or "x" in named):
        return NotImplemented
    x = functions.as_array(args[0] if args else named.pop("x"))
    if x.dtype.kind not in "biufc":
        return NotImplemented
    try:
        return ours(x, *args[1:], **named)
    except PrecisionError:
        return NotImplemented
