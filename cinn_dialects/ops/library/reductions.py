"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cinn_dialects.dialects.dtypes import F32, F64
from cinn_dialects.dialects.index import ONE, product
from cinn_dialects.lang.expr import Expr, apply, as_dtype, cast, select
from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import Tensor, default_axis_names, define, reduce_axis
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import Ints, axes_in, axis_in, floating, replaced, require, stage


def without(at: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    """Subscripts or extents, less those of some axes."""
    return tuple(each for axis, each in enumerate(at) if axis not in axes)


def reduced(
    kind: str,
    x: Tensor,
    axes: Sequence[int],
    term: Callable[..., Expr] | None = None,
    *,
    finish: Callable[[Expr], Expr] = lambda value: value,
    keepdims: bool = False,
    name: str = "result",
) -> Tensor:
    """A reduction over some axes of `x`: of its elements, or of a term of their subscripts."""
    for axis in axes if kind.endswith(("max", "min")) else ():
        require(x.extents[axis] - 1, f"axis {axis} is empty, so it has no {kind}")
    over = {axis: reduce_axis(x.extents[axis]) for axis in sorted(axes)}

    def element(*at: Any) -> Expr:
        kept = iter(without(at, axes) if keepdims else at)
        subscripts = tuple(over[axis] if axis in over else next(kept) for axis in range(x.ndim))
        value = term(*subscripts) if term else x[subscripts]
        return finish(reduce(kind, value, list(over.values())) if over else value)

    shape = [ONE if axis in over else extent for axis, extent in enumerate(x.extents)]
    return stage(shape if keepdims else without(shape, axes), element, name)


def _register_reduction(kind: str, summary: str) -> None:
    def formula(x: Tensor, *, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
        dtype = "bool" if kind in ("all", "any") else x.dtype
        over = axes_in(axes, x.ndim)
        return reduced(kind, x, over, lambda *at: x[at].astype(dtype), keepdims=keepdims)

    formula.__name__, formula.__doc__ = f"reduce_{kind}", f"{summary} along some axes, or all."
    operator(formula)


for _kind, _summary in {
    "sum": "The sum",
    "prod": "The product",
    "max": "The greatest element",
    "min": "The least element",
    "all": "Whether no element is 0",
    "any": "Whether some element is not 0",
}.items():
    _register_reduction(_kind, _summary)


@operator
def reduce_mean(x: Tensor, *, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The mean along some axes, or all. That of integers is rounded toward 0."""
    over, dtype = axes_in(axes, x.ndim), x.dtype if as_dtype(x.dtype).is_float else F64
    count = cast(product(x.extents[axis] for axis in over), dtype)
    return reduced(
        "sum",
        x,
        over,
        lambda *at: x[at].astype(dtype),
        finish=lambda total: (total / count).astype(x.dtype),
        keepdims=keepdims,
    )


def _register_position(kind: str, best: str) -> None:
    def formula(x: Tensor, *, axis: int = -1, keepdims: bool = False, last: bool = False) -> Tensor:
        axis = axis_in(axis, x.ndim)

        def turned(position: Any) -> Any:
            return x.extents[axis] - 1 - position if last else position

        def term(*at: Any) -> Expr:
            return x[replaced(at, axis, turned(at[axis]))]

        return reduced(kind, x, [axis], term, finish=turned, keepdims=keepdims)

    formula.__name__ = kind
    formula.__doc__ = f"The `i64` position of the first, or the last, {best} element or NaN."
    operator(formula)


_register_position("argmax", "greatest")
_register_position("argmin", "least")


@operator
def cumsum(x: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums, which leave out the element itself if `exclusive`."""
    return _running(x, axis, exclusive, reverse, lambda a, b: a + b, 0)


@operator
def cumprod(x: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running products, which leave out the element itself if `exclusive`."""
    return _running(x, axis, exclusive, reverse, lambda a, b: a * b, 1)


def _running(
    x: Tensor, axis: int, exclusive: bool, reverse: bool, combine: Callable[..., Expr], start: int
) -> Tensor:
    axis = axis_in(axis, x.ndim)
    # A running sum has no blocks that would keep it accurate, so it is wider instead.
    dtype = F64 if x.element is F32 else x.element

    def turned(at: Sequence[Any]) -> tuple[Any, ...]:
        return replaced(at, axis, x.extents[axis] - 1 - at[axis] if reverse else at[axis])

    def running(sums: Tensor, *at: Any) -> Expr:
        before = replaced(at, axis, at[axis] - 1)
        term = x[turned(before if exclusive else at)].astype(dtype)
        return select(at[axis] > 0, combine(sums[before], term), start if exclusive else term)

    sums = define("running", default_axis_names(x.ndim), x.extents, running, recursive=True)
    if dtype is x.element and not reverse:
        return sums
    return stage(x.extents, lambda *at: sums[turned(at)].astype(x.dtype))


def _below_top(x: Tensor, axis: int) -> Callable[..., Expr]:
    """An element less the greatest along an axis, whose `exp` cannot overflow."""
    if x.extents[axis] == 0:
        return lambda *at: x[at]
    top = reduced("max", x, [axis], name="top")
    return lambda *at: x[at] - top[without(at, [axis])]


@operator
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """`exp(x)` over its sum along an axis, without overflow."""
    axis = axis_in(axis, floating(x).ndim)
    shifted = _below_top(x, axis)
    powers = stage(x.extents, lambda *at: apply("exp", shifted(*at)), "powers")
    share = reduced("sum", powers, [axis], finish=lambda total: 1 / total, name="share")
    return stage(x.extents, lambda *at: powers[at] * share[without(at, [axis])])


@operator
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    axis = axis_in(axis, floating(x).ndim)
    shifted = _below_top(x, axis)

    def total(term: Callable[[Expr], Expr], name: str) -> Tensor:
        return reduced("sum", x, [axis], lambda *at: term(shifted(*at)), name=name)

    # The 1 of a greatest element is kept out of the sum, where it would swallow the small terms.
    tops = total(lambda value: (value == 0).astype(x.dtype), "tops")
    rest = total(lambda value: select(value == 0, 0, apply("exp", value)), "rest")
    log_total = stage(
        rest.extents, lambda *at: apply("log1p", tops[at] - 1 + rest[at]), "log_total"
    )
    return stage(x.extents, lambda *at: shifted(*at) - log_total[without(at, [axis])])
