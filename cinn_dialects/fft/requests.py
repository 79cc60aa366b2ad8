"""What a call asks for, and NumPy's rules for reading it from the arguments."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cinn_dialects.dialects.fft import Kind
from cinn_dialects.errors import ArgumentError, CinnError, ShapeError, TypingError
from cinn_dialects.passes.pipelines import check_choice

NORMS = ("backward", "ortho", "forward")
Sizes = tuple[int | None, ...]


class AxisError(CinnError, np.exceptions.AxisError):
    """An axis that the array does not have. Like NumPy's, a ValueError and an IndexError."""


class PrecisionError(TypingError):
    """Long double, which no vector unit has."""


class Request(NamedTuple):
    """The last of the `axes` is the real one, if any is. `lengths` are those of the real side."""

    kind: Kind
    inverse: bool
    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    norm: str | None = None

    @property
    def scale(self) -> float:
        points = math.prod(self.lengths)
        if self.norm == "ortho":
            return 1 / math.sqrt(points)
        return 1 / points if (self.norm == "forward") != self.inverse else 1.0

    def checked(self) -> Request:
        check_choice("norm", "backward" if self.norm is None else self.norm, NORMS)
        if len(self.lengths) != len(self.axes):
            raise ShapeError(
                f"the shape {self.lengths} and the axes {self.axes} have different lengths"
            )
        if not self.axes and self.kind != "c2c":
            raise AxisError("a real transform needs at least 1 axis")
        for length in (length for length in self.lengths if length < 1):
            raise ShapeError(f"invalid number of data points ({length}) specified")
        return self


def whole(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {value!r}") from None


def wholes(values: Iterable[Any], name: str) -> tuple[Any, ...]:
    """A None stays, since NumPy takes it for the default length."""
    try:
        return tuple([each if each is None else operator.index(each) for each in values])
    except TypeError:
        raise ArgumentError(f"{name} must be a sequence of integers, not {values!r}") from None


def axis_in(axis: int | None, rank: int) -> int:
    if not -rank <= (axis := whole(axis, "an axis")) < rank:
        raise AxisError(f"axis {axis} is out of bounds for array of dimension {rank}")
    return axis % rank


def is_double(dtype: np.dtype, kind: Kind) -> bool:
    """Whether the transform of such an input is in double precision."""
    if dtype.kind not in "biufc":
        raise TypingError(f"a transform needs numbers, not {dtype}")
    if dtype.kind == "c" and kind == "r2c":
        raise TypingError(f"the input must be a real sequence, not {dtype}", help="use fft.")
    if dtype.char in "gG":
        raise PrecisionError("long double is not supported", help="cast to float64 or complex128.")
    return dtype.char not in "efF"


def default_length(kind: Kind, extent: int) -> int:
    return 2 * (extent - 1) if kind == "c2r" else extent


def numpy_request(
    kind: Kind,
    inverse: bool,
    shape: Sequence[int],
    sizes: Sizes | None,
    axes: Sizes | None,
    norm: str | None,
) -> Request:
    """A size of None is the default of the 1-D function, and -1 is the extent of the input."""
    given = range(-len(shape if sizes is None else sizes), 0) if axes is None else axes
    found = tuple(axis_in(axis, len(shape)) for axis in given)
    sizes = (None,) * len(found) if sizes is None else sizes
    if len(sizes) != len(found):
        raise ShapeError(f"the shape {sizes} and the axes {axes} have different lengths")
    lengths = [shape[axis] if n is None or n == -1 else n for n, axis in zip(sizes, found)]
    if sizes and sizes[-1] is None:
        lengths[-1] = default_length(kind, lengths[-1])
    return Request(kind, inverse, found, tuple(lengths), norm).checked()
