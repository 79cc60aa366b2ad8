"""The reductions and the maths functions of the language."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce as fold

from cinn_dialects.dialects import narrow
from cinn_dialects.dialects.dtypes import BOOL, I64
from cinn_dialects.dialects.operations import BINARY_MATHS, UNARY_MATHS
from cinn_dialects.errors import ShapeError, TypingError
from cinn_dialects.lang.expr import Expr, apply, as_condition, as_expr, counted, select, typed
from cinn_dialects.lang.tensor import AxisVar
from cinn_dialects.locations import here

Axes = AxisVar | Sequence[AxisVar]


def reduce(kind: str, term: object, axis: Axes | None, where: object = None) -> Expr:
    """A reduction over one or more axes, of the terms for which `where` holds."""
    given = tuple(axis) if isinstance(axis, tuple | list) else (axis,)
    axes = tuple(each for each in given if isinstance(each, AxisVar))
    keys = {each.key for each in axes}
    if not axes or len(keys) != len(given):
        raise TypingError(
            f"{kind} needs distinct axes to reduce over",
            here(),
            help=f"make one with k = cinn.reduce_axis(extent), and write {kind}(..., axis=k).",
        )
    for place, each in enumerate(axes):
        if not each.extent.free & keys:
            continue
        if kind.startswith("arg"):
            raise ShapeError(
                f"{kind} has no positions: the extent of {each.name} uses another of its axes",
                here(),
                help="give it the largest extent, and a filter.",
            )
        if any(later.key in each.extent.free for later in axes[place:]):
            message = f"the extent of {each.name} uses a later axis of this {kind}"
            raise ShapeError(message, here(), help="list the outer axes first.")
        if each.extent.kind != "index":
            # This extent can only be loaded inside the loops of the earlier axes.
            return reduce(kind, reduce(kind, term, axes[place:], where), axes[:place])
    if kind in ("sum", "prod", "max", "min") and as_expr(term).tentative:
        return as_expr(term)  # only its type is wanted, which is the term's
    value = as_condition(term) if kind in ("all", "any") else typed(as_expr(term))
    if value.dtype is BOOL and kind in ("max", "min"):
        kind = "any" if kind == "max" else "all"
    elif value.dtype is BOOL and kind in ("sum", "prod"):
        raise TypingError(f"{kind} is not defined for bool", here(), help="cast it, as in i32(x).")
    elif value.dtype is BOOL and kind.startswith("arg"):
        value = value.astype("i8")
    extents = [each.extent for each in axes]
    filters = [] if where is None else [as_condition(where)]
    dtype = I64 if kind.startswith("arg") else value.dtype
    # The extents are arguments so that they are found with the rest of the formula.
    reduction = Expr("reduce", dtype, (kind, axes), (value, *filters, *extents))
    reduction.free -= keys
    return reduction


def _reduction(kind: str, summary: str) -> Callable[..., Expr]:
    def function(term: object, axis: Axes | None = None, where: object = None) -> Expr:
        return reduce(kind, term, axis, where)

    function.__name__, function.__doc__ = kind, f"{summary} over `axis`, where `where` holds."
    return function


def _extreme(kind: str) -> Callable[..., Expr]:
    def function(*values: object, axis: Axes | None = None, where: object = None) -> Expr:
        if len(values) == 1:
            return reduce(kind, values[0], axis, where)
        if not values or axis is not None or where is not None:
            raise TypingError(f"{kind} takes several values, or one term and an axis", here())
        return fold(lambda a, b: apply(kind, a, b), map(as_expr, values))

    function.__name__ = kind
    function.__doc__ = f"The {kind} of several values, or of one term over `axis`. NaN passes."
    return function


def _elementwise(
    name: str, arity: int, formula: Callable[..., Expr] | None = None
) -> Callable[..., Expr]:
    """An operation, or a formula made of some, that checks the number of its arguments."""

    def function(*values: object) -> Expr:
        if len(values) != arity:
            message = f"{name} takes {counted(arity, 'argument')}, not {len(values)}"
            raise TypingError(message, here())
        return formula(*values) if formula else apply(name, *values)

    function.__name__ = name
    function.__doc__ = formula.__doc__ if formula else f"`{name}` of each element, as in NumPy."
    return function


def _narrow(name: str) -> Callable[..., Expr]:
    op = narrow.OPS[name]

    def formula(*values: object) -> Expr:
        return apply(name, *(typed(as_expr(value), op.WORD) for value in values))

    formula.__doc__ = op.__doc__
    return _elementwise(name, op.ARITY, formula)


def relu(x: object) -> Expr:
    """`max(x, 0)`."""
    return apply("max", x, 0)


def sigmoid(x: object) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + apply("exp", -as_expr(x)))


def clip(x: object, low: object, high: object) -> Expr:
    """`min(max(x, low), high)`."""
    return apply("min", apply("max", x, low), high)


def sign(x: object) -> Expr:
    """-1, 0 or 1; NaN stays NaN."""
    if as_expr(x).tentative:
        return as_expr(x)
    value = typed(as_expr(x))
    negative = value if value.dtype and value.dtype.kind == "uint" else select(value < 0, -1, value)
    return select(value > 0, 1, negative)


def isnan(x: object) -> Expr:
    """Whether a value is NaN."""
    return apply("ne", x, x)


def isinf(x: object) -> Expr:
    """Whether a float is infinite."""
    return apply("eq", apply("abs", x), math.inf)


def isfinite(x: object) -> Expr:
    """Whether a float is neither infinite nor NaN."""
    return apply("lt", apply("abs", x), math.inf)


REDUCTIONS: dict[str, Callable[..., Expr]] = {
    "sum": _reduction("sum", "The sum of a term"),
    "prod": _reduction("prod", "The product of a term"),
    "all": _reduction("all", "Whether a condition always holds"),
    "any": _reduction("any", "Whether a condition ever holds"),
    "argmax": _reduction("argmax", "The position of the first greatest term"),
    "argmin": _reduction("argmin", "The position of the first least term"),
    "max": _extreme("max"),
    "min": _extreme("min"),
}
ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    **{name: _elementwise(name, 1) for name in ("abs", *UNARY_MATHS)},
    **{name: _elementwise(name, 2) for name in BINARY_MATHS},
    **{name: _narrow(name) for name in narrow.OPS},
    **{
        f.__name__: _elementwise(f.__name__, f.__code__.co_argcount, f)
        for f in (relu, sigmoid, clip, sign, isnan, isinf, isfinite)
    },
    **{name: REDUCTIONS[name] for name in ("max", "min")},
}
