"""Functions of the elements of several tensors, which broadcast as in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from cinn_dialects.dialects.index import ONE
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import Expr, apply, as_dtype, select
from cinn_dialects.lang.functions import isfinite, isnan
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.ops import bits
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    broadcast,
    elementwise,
    floating,
    integral,
    of_one_type,
    shown,
    spread,
    stage,
)

Function = Callable[[Expr, Expr], Expr]


def _is_float(value: Expr) -> bool:
    return as_dtype(value.dtype).is_float


def _rounds_down(a: Expr, b: Expr) -> Expr:
    """1 where `a // b` is below the quotient that is rounded toward 0, and 0 elsewhere."""
    return (a % b != 0).astype(a.dtype) & ((a < 0) ^ (b < 0)).astype(a.dtype)


def _remainder(a: Expr, b: Expr) -> Expr:
    if _is_float(a):
        return apply("copysign", abs(a) % abs(b), a)
    return a % b - _rounds_down(a, b) * b


def _logical(name: str) -> Function:
    return lambda a, b: apply(name, a.astype("bool"), b.astype("bool"))


_COMPARISONS = {
    "equal": ("eq", "=="),
    "not_equal": ("ne", "!="),
    "greater_than": ("gt", ">"),
    "greater_equal": ("ge", ">="),
    "less_than": ("lt", "<"),
    "less_equal": ("le", "<="),
}
_OF_FLOATS: dict[str, tuple[Function, str]] = {
    "divide": (partial(apply, "div"), "`x / y`, for floats."),
    "atan2": (partial(apply, "atan2"), "The angle whose tangent is `x / y`."),
}
_OF_INTEGERS: dict[str, tuple[Function, str]] = {
    "trunc_divide": (
        lambda a, b: a // b + _rounds_down(a, b),
        "The quotient of integers, rounded toward 0.",
    ),
    "left_shift": (bits.left_shift, "`x << y`, which is 0 for a count outside the type's width."),
    "right_shift": (bits.right_shift, "`x >> y`, with copies of the sign coming in."),
    "logical_right_shift": (bits.logical_right_shift, "`x >> y`, with zeros coming in."),
}
_OF_ANY: dict[str, tuple[Function, str]] = {
    "add": (partial(apply, "add"), "`x + y`."),
    "subtract": (partial(apply, "sub"), "`x - y`."),
    "multiply": (partial(apply, "mul"), "`x * y`."),
    "floor_divide": (partial(apply, "floordiv"), "The quotient, rounded toward minus infinity."),
    "mod": (partial(apply, "mod"), "The remainder with the sign of `y`."),
    "remainder": (_remainder, "The remainder with the sign of `x`, as C's `fmod`."),
    "max": (partial(apply, "max"), "The greater, or NaN if either is."),
    "min": (partial(apply, "min"), "The lesser, or NaN if either is."),
    "pow": (
        lambda a, b: a**b if _is_float(a) else bits.power(a, b),
        "`x ** y`, rounded toward 0 for integers.",
    ),
    **{
        name: (partial(apply, word), f"`x {symbol} y`.")
        for name, (word, symbol) in _COMPARISONS.items()
    },
    **{
        f"logical_{name}": (_logical(name), f"`x {name} y`, where all but 0 is true.")
        for name in ("and", "or", "xor")
    },
    **{
        f"bitwise_{name}": (partial(apply, name), f"`x {name} y`, bit by bit.")
        for name in ("and", "or", "xor")
    },
}
_ALIASES = {"add": ["elementwise_add"], "multiply": ["elementwise_mul"]}


def _lined_up(function: Function, x: Tensor, y: Tensor, axis: int) -> Tensor:
    """The operand of the lower rank starts at `axis` of the other, or else ends with it."""
    rank, gap = max(x.ndim, y.ndim), abs(x.ndim - y.ndim)
    if gap and not -1 <= axis <= gap:
        both = f"{shown(x.extents)} and {shown(y.extents)}"
        raise ShapeError(f"{both} cannot line up at axis {axis}")
    added = [0 if axis == -1 or each.ndim == rank else gap - axis for each in (x, y)]
    shapes = [(*each.extents, *[ONE] * count) for each, count in zip((x, y), added)]

    def element(*at: Any) -> Expr:
        a, b = (each[spread(shape, at)[: each.ndim]] for each, shape in zip((x, y), shapes))
        return function(a, b)

    return stage(broadcast(*shapes), element)


def _register(name: str, function: Function, summary: str, aliases: Sequence[str]) -> None:
    def formula(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        of_one_type(x, y)
        if name not in _OF_ANY:
            (floating if name in _OF_FLOATS else integral)(x)
        return _lined_up(function, x, y, axis)

    formula.__name__, formula.__doc__ = name, summary
    operator(aliases=aliases)(formula)


for _name, _entry in (_OF_ANY | _OF_FLOATS | _OF_INTEGERS).items():
    _register(_name, *_entry, _ALIASES.get(_name, ()))


@operator
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """`slope * x` where `x` is negative, and `x` elsewhere."""
    of_one_type(x, slope)
    return elementwise(lambda v, factor: select(v < 0, v * factor, v), x, slope)


@operator(name="select", aliases=["where"])
def selected(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where the condition holds, and `y` elsewhere."""
    of_one_type(x, y)
    return elementwise(select, condition, x, y)


@operator(name="sum")
def added(*xs: Tensor) -> Tensor:
    """The sum of one or more tensors."""
    of_one_type(*xs)
    return elementwise(lambda *values: reduce(partial(apply, "add"), values), *xs)


@operator
def is_close(
    x: Tensor, y: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`, or both are the same infinity."""
    of_one_type(floating(x), y)

    def element(a: Expr, b: Expr) -> Expr:
        close = (a == b) | ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b))
        return close | (isnan(a) & isnan(b)) if equal_nan else close

    return elementwise(element, x, y)
