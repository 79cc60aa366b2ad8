"""What the formulas of operators share: checks of shapes, axes and types, and broadcasting.

Extents here are `Index` values, as in `tensor.extents`, so that any of them may be symbolic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from functools import reduce
from typing import Any

from cinn_dialects.dialects.dtypes import F32
from cinn_dialects.dialects.index import ONE, Facts, Index, Spelling
from cinn_dialects.errors import ShapeError, TypingError
from cinn_dialects.lang.expr import Expr, as_expr, cast, counted, select, typed
from cinn_dialects.lang.tensor import Tensor, default_axis_names, define

Size = Index | int
# One number for every axis, or one for each.
Ints = int | Sequence[int]

_assumed: ContextVar[list[tuple[Index, str]] | None] = ContextVar("assumed", default=None)


@contextmanager
def assumptions() -> Iterator[list[tuple[Index, str]]]:
    """Collects what formulas `require` of symbolic sizes."""
    found: list[tuple[Index, str]] = []
    token = _assumed.set(found)
    try:
        yield found
    finally:
        _assumed.reset(token)


def require(inequality: Size, message: str) -> None:
    """`inequality >= 0`. What depends on symbolic sizes is checked once they are known."""
    inequality = Index.of(inequality)
    if Facts().refutes(inequality):
        raise ShapeError(message)
    if (
        inequality.terms
        and not Facts().proves(inequality)
        and (found := _assumed.get()) is not None
    ):
        found.append((inequality, message))


def same(first: Size, second: Size, what: str) -> Index:
    """Two extents that must be equal, as the simpler of them."""
    first, second = Index.of(first), Index.of(second)
    for gap in (first - second, second - first) if first != second else ():
        require(gap, f"{what} differ: {first} and {second}")
    return min(first, second, key=lambda extent: (bool(extent.terms), len(extent.key)))


def constant(size: Size, what: str) -> int:
    if (value := Index.of(size).value) is None:
        raise ShapeError(
            f"{what} must be a constant, not {size}", help="fix that size with sizes=."
        )
    return value


def fraction_of(number: float) -> Fraction:
    """The simple fraction, such as 7/10, that an `f32` stands for, or else its exact value."""
    simple = Fraction(number).limit_denominator(1000)
    return simple if F32.rounded(float(simple)) == F32.rounded(number) else Fraction(number)


def shown(shape: Sequence[Size]) -> str:
    return f"[{Spelling().indices(tuple(map(Index.of, shape)))}]"


def with_rank(x: Tensor, lowest: int, highest: int | None = None) -> tuple[Index, ...]:
    """The extents of a tensor whose rank must be in a range."""
    if x.ndim < lowest or (highest is not None and x.ndim > highest):
        limit = "" if lowest == highest else "at least " if x.ndim < lowest else "at most "
        wanted = counted(lowest if x.ndim < lowest else highest or 0, "axis", "axes")
        raise ShapeError(
            f"a tensor of {limit}{wanted} is needed, not one of shape {shown(x.extents)}"
        )
    return x.extents


def floating(x: Tensor) -> Tensor:
    if not (x.element and x.element.is_float):
        raise TypingError(f"floats are needed, not {x.element}", help="cast the tensor first.")
    return x


def integral(x: Tensor) -> Tensor:
    if not (x.element and x.element.is_integer):
        raise TypingError(f"integers are needed, not {x.element}", help="cast the tensor first.")
    return x


def of_one_type(*tensors: Tensor) -> None:
    if not tensors:
        raise ShapeError("at least one tensor is needed")
    for other in (each for each in tensors if each.element is not tensors[0].element):
        message = f"the operands need one type, not {tensors[0].element} and {other.element}"
        raise TypingError(message, help="cast one of them.")


def axis_in(axis: int, rank: int) -> int:
    """An axis that may count from the end."""
    if not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis} in a tensor of {counted(rank, 'axis', 'axes')}")
    return axis % rank


def axes_in(axes: Ints | None, rank: int) -> list[int]:
    """Distinct axes in the order given. None stands for all."""
    given = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    if len(set(found := [axis_in(axis, rank) for axis in given])) < len(found):
        raise ShapeError(f"the axes {list(given)} hold one twice")
    return found


def for_each_axis(value: Ints, count: int, name: str, least: int = 0) -> list[int]:
    values = [value] * count if isinstance(value, int) else list(value)
    if len(values) != count or min(values, default=least) < least:
        raise ShapeError(
            f"{name} needs {counted(count, 'number')} of at least {least}, not {values}"
        )
    return values


def stage(shape: Sequence[Size], formula: Callable[..., Any], name: str = "result") -> Tensor:
    """Like `cinn.compute`, for any rank."""
    return define(name, default_axis_names(len(shape)), shape, lambda _, *at: formula(*at), False)


def broadcast(*shapes: Sequence[Index]) -> tuple[Index, ...]:
    """NumPy's rule. A symbolic extent is taken not to be 1."""
    result = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if extent != 1 and extent != result[axis]:
                what = f"cannot broadcast {' with '.join(map(shown, shapes))}, whose extents"
                result[axis] = extent if result[axis] == 1 else same(result[axis], extent, what)
    return tuple(result)


def spread(extents: Sequence[Index], at: Sequence[Any]) -> tuple[Any, ...]:
    """The subscripts, for a tensor that is broadcast, of the result's element `at`."""
    return tuple(
        0 if extent == 1 else i for extent, i in zip(extents, at[len(at) - len(extents) :])
    )


def read_as(x: Tensor, shape: Sequence[Index], at: Sequence[Any]) -> Expr:
    """Element `at` of a tensor that is broadcast to a shape, which does not grow for it."""
    refusal = f"cannot broadcast {shown(x.extents)} to {shown(shape)}"
    if x.ndim > len(shape):
        raise ShapeError(refusal)
    for extent, wanted in zip(reversed(x.extents), reversed(shape)):
        if extent != 1:
            same(extent, wanted, f"{refusal}, whose extents")
    return x[spread(x.extents, at)]


def elementwise(formula: Callable[..., Any], *operands: Tensor) -> Tensor:
    shape = broadcast(*(x.extents for x in operands))
    return stage(shape, lambda *at: formula(*(x[spread(x.extents, at)] for x in operands)))


def replaced(at: Sequence[Any], axis: int, *subscripts: Any) -> tuple[Any, ...]:
    """Subscripts or extents with some others, or none, in place of one."""
    return (*at[:axis], *subscripts, *at[axis + 1 :])


def all_of(conditions: Sequence[Expr]) -> Expr | None:
    """Each guards the reads of those after it. None if there are none."""
    return reduce(lambda first, second: first & second, conditions) if conditions else None


def literal(value: Any, like: Tensor) -> Expr:
    """A number in a tensor's type."""
    assert like.element is not None
    return typed(as_expr(like.element.rounded(value)), like.element)


def table(rows: Any, dtype: str) -> Tensor:
    """A small matrix of numbers. Being a stage that reads nothing, it is computed at build time."""

    def element(i: Any, j: Any) -> Expr:
        value = cast(0, dtype)
        for row, numbers in enumerate(rows):
            for column, number in ((c, n) for c, n in enumerate(numbers) if n):
                value = select((i == row) & (j == column), cast(float(number), dtype), value)
        return value

    return stage([len(rows), len(rows[0])], element, "table")
