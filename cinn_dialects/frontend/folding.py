"""The library's operators that shape arithmetic uses, on small arrays that may hold `Index` values.

Whatever is not folded here becomes an instruct, so the operator itself reports any mistake.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cinn_dialects.dialects.index import ONE, ZERO, Facts, Index, maximum, minimum
from cinn_dialects.lang.expr import as_dtype
from cinn_dialects.ops.shapes import fraction_of

# Larger results are data rather than shapes, and are left to `cinn-fold-constants`.
_MOST_ELEMENTS = 64


class _UndecidedError(ValueError):
    """The result depends on the values of the sizes in a way that an `Index` cannot say."""


@dataclass(frozen=True)
class Ratio:
    """A size times a fraction. Exporters scale extents as floats, and then round them."""

    above: Index
    below: int

    @staticmethod
    def of(number: Any) -> Ratio:
        if isinstance(number, Ratio | Index):
            return number if isinstance(number, Ratio) else Ratio(number, 1)
        fraction = fraction_of(number)
        return Ratio(Index.of(fraction.numerator), fraction.denominator)

    def __add__(self, other: Ratio) -> Ratio:
        return Ratio(self.above * other.below + other.above * self.below, self.below * other.below)

    def __sub__(self, other: Ratio) -> Ratio:
        return self + Ratio(-other.above, other.below)

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(self.above * other.above, self.below * other.below)

    def __truediv__(self, other: Ratio) -> Ratio:
        if not (divisor := other.above.value):
            raise _UndecidedError
        return Ratio(self.above * other.below, self.below * divisor)


def _holds(inequality: Index) -> bool:
    """Whether `inequality >= 0`."""
    if Facts().proves(inequality) or Facts().refutes(inequality):
        return Facts().proves(inequality)
    raise _UndecidedError


def _equal(a: Index, b: Index) -> bool:
    return not (Facts().refutes(a - b) or Facts().refutes(b - a)) and _holds(a - b) & _holds(b - a)


def _truncated(a: Index, b: Index) -> Index:
    """Each operand is split by its sign. One part of each is 0, and so is a quotient by 0."""
    (up, down), (over, under) = ([Facts().simplify(maximum(e, 0)) for e in (x, -x)] for x in (a, b))
    return up // over + down // under - up // under - down // over


def _exact_quotient(a: Index, b: Index) -> Index:
    if b == 0 or a % b != 0:
        raise _UndecidedError
    return a // b


def _whole(number: Any) -> Index:
    if isinstance(number, float) and not number.is_integer():
        raise _UndecidedError
    return number if isinstance(number, Index) else Index.of(int(number))


def _each(function: Callable[..., Any], count: int = 2) -> Callable[..., Any]:
    return np.frompyfunc(lambda *numbers: function(*map(_whole, numbers)), count, 1)


def _reduction(function: Any, start: Index) -> Callable[..., Any]:
    def reduce(x: np.ndarray, *, axes: Any = None, keepdims: bool = False) -> Any:
        whole = np.asarray(_each(operator.add)(x, 0), object)
        return function.reduce(whole, axis=_axes(axes), keepdims=keepdims, initial=start)

    return reduce


def _slice(x: np.ndarray, *, axes: Any, starts: Any, ends: Any, steps: Any = None) -> np.ndarray:
    cuts = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        cuts[axis] = slice(*bounds)
    return x[tuple(cuts)]


def _small(shape: Sequence[Any]) -> tuple[int, ...]:
    if math.prod(map(operator.index, shape)) > _MOST_ELEMENTS:
        raise _UndecidedError
    return tuple(shape)


def _axes(axes: Any) -> Any:
    return tuple(axes) if isinstance(axes, Sequence) else axes


def _reshape(x: np.ndarray, *, shape: Sequence[int]) -> np.ndarray:
    if min(shape, default=0) < -1:
        raise _UndecidedError
    return x.reshape(shape)


# These copy nothing, so they are folded at any size.
_VIEWS: dict[str, Callable[..., Any]] = {
    "identity": lambda x: x,
    "reshape": _reshape,
    "squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes)),
    "expand_dims": lambda x, axes: np.expand_dims(x, _axes(axes)),
}
_MOVES: dict[str, Callable[..., Any]] = {
    "slice": _slice,
    "transpose": lambda x, axes=None: np.transpose(x, axes),
    "concat": lambda *xs, axis=0: np.concatenate(xs, axis),
    "stack": lambda *xs, axis=0: np.stack(xs, axis),
    "gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "select": lambda condition, a, b: np.where(condition, a, b),
    "logical_not": np.logical_not,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "broadcast_to": lambda x, shape: np.broadcast_to(x, _small(shape)),
    "full": lambda shape, value, dtype="f32": np.full(_small(shape), value),
}
# Exact, so these are for integers, and for floats only where one of them is a size.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": _each(operator.add),
    "subtract": _each(operator.sub),
    "multiply": _each(operator.mul),
    "divide": _each(_exact_quotient),
    "floor_divide": _each(operator.floordiv),
    "trunc_divide": _each(_truncated),
    "mod": _each(operator.mod),
    "max": _each(lambda a, b: Facts().simplify(maximum(a, b))),
    "min": _each(lambda a, b: Facts().simplify(minimum(a, b))),
    "negative": _each(operator.neg, 1),
    "floor": _each(lambda a: a, 1),
    "ceil": _each(lambda a: a, 1),
    "cast": lambda x, dtype: _each(lambda a: a, 1)(x),
    "reduce_sum": _reduction(np.add, ZERO),
    "reduce_prod": _reduction(np.multiply, ONE),
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "equal": _each(_equal),
    "not_equal": _each(lambda a, b: not _equal(a, b)),
    "greater_than": _each(lambda a, b: _holds(a - b - 1)),
    "greater_equal": _each(lambda a, b: _holds(a - b)),
    "less_than": _each(lambda a, b: _holds(b - a - 1)),
    "less_equal": _each(lambda a, b: _holds(b - a)),
}
_RULES = _VIEWS | _MOVES | _ARITHMETIC | _COMPARISONS


def folded(
    op_type: str, operands: Sequence[tuple[np.ndarray, str]], attrs: Mapping[str, Any]
) -> tuple[np.ndarray, str] | None:
    """The elements and the type of an operator's result, from those of its operands."""
    arrays = [array for array, _ in operands]
    data = {"gather": operands[:1], "select": operands[1:]}.get(op_type, operands)
    dtypes = {dtype for _, dtype in data} or {"float32"}
    is_large = any(array.size > _MOST_ELEMENTS for array in arrays)
    if op_type not in _RULES or len(dtypes) > 1 or (is_large and op_type not in _VIEWS):
        return None
    given = dtypes.pop()
    dtype = "bool" if op_type in _COMPARISONS else as_dtype(attrs.get("dtype", given)).numpy
    if op_type in _ARITHMETIC or op_type in _COMPARISONS:
        has_sizes = any(array.dtype == object for array in arrays)
        if not (has_sizes or given in ("int32", "int64")):
            return None
        if op_type in _ARITHMETIC and (dtype == "bool" or np.dtype(dtype).itemsize < 4):
            return None
    try:
        result = np.asarray(_RULES[op_type](*arrays, **attrs))
        if result.dtype == object:
            result = np.asarray(np.frompyfunc(lambda e: _rounded(e, dtype), 1, 1)(result), object)
    except (LookupError, OverflowError, TypeError, ValueError):
        return None
    return result, dtype


_ON_RATIOS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor": lambda x: x.above // x.below,
    "ceil": lambda x: -(-x.above // x.below),
    "cast": lambda x: _truncated(x.above, Index.of(x.below)),
}


def folded_exactly(op_type: str, arrays: Sequence[np.ndarray], given: str, dtype: str) -> Any:
    """Arithmetic on floats, of type `given`, whose result may hold a `Ratio`; or else None."""
    if op_type not in _ON_RATIOS or not given.startswith("float") or dtype == "bool":
        return None
    if op_type == "cast" and dtype.startswith("float"):
        return arrays[0]
    rule = np.frompyfunc(lambda *xs: _ON_RATIOS[op_type](*map(Ratio.of, xs)), len(arrays), 1)
    try:
        return np.asarray(rule(*arrays), object)
    except (OverflowError, ValueError):
        return None


def _rounded(element: Any, dtype: str) -> Any:
    number = element.value if isinstance(element, Index) else element
    return (
        element if number is None or isinstance(number, Ratio) else as_dtype(dtype).rounded(number)
    )
