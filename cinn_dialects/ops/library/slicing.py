"""Operators that take, or replace, evenly spaced parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from cinn_dialects.dialects.index import ZERO, Facts, Index, maximum, minimum
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import Expr, select
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    Size,
    axes_in,
    axis_in,
    of_one_type,
    read_as,
    replaced,
    require,
    same,
    shown,
    stage,
)

Bounds = Sequence[Size | None]
# Model files say "to the end" with the largest i32 or i64.
_BEYOND_ANY_SIZE = 2**31 - 1


class _Run(NamedTuple):
    """The elements that a slice takes along one axis."""

    start: Index
    step: int
    length: Index


def _position(bound: Size, extent: Index, lowest: Index, highest: Index) -> Index:
    """A bound that may count from the end, clamped as in Python."""
    bound, facts = Index.of(bound), Facts()
    if extent.terms and abs(bound.value or 0) >= _BEYOND_ANY_SIZE:
        return highest if bound.const > 0 else lowest
    is_negative = facts.simplify(minimum(maximum(-bound, 0), 1))
    return facts.simplify(minimum(maximum(bound + is_negative * extent, lowest), highest))


def _run(extent: Index, start: Size | None, end: Size | None, step: int) -> _Run:
    if step == 0:
        raise ShapeError("the step of a slice cannot be 0")
    limits = (ZERO, extent) if step > 0 else (ZERO - 1, extent - 1)
    first, stop = (
        default if bound is None else _position(bound, extent, *limits)
        for bound, default in zip((start, end), limits if step > 0 else limits[::-1])
    )
    distance = stop - first if step > 0 else first - stop
    length = Facts().simplify(maximum(distance.ceildiv(min(abs(step), 1 << 40)), 0))
    # A step that is never taken may be too large for a subscript.
    return _Run(first, 1 if length in (0, 1) else step, length)


def _runs(
    x: Tensor, axes: Sequence[int], starts: Bounds, ends: Bounds, steps: Sequence[int] | None
) -> list[_Run]:
    steps = [1] * len(axes) if steps is None else steps
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise ShapeError(f"a start, an end and a step are needed for each of the axes {list(axes)}")
    given = dict(zip(axes_in(axes, x.ndim), zip(starts, ends, steps)))
    return [_run(e, *given.get(axis, (None, None, 1))) for axis, e in enumerate(x.extents)]


@operator(name="slice")
def sliced(
    x: Tensor,
    *,
    axes: Sequence[int],
    starts: Bounds,
    ends: Bounds,
    steps: Sequence[int] | None = None,
) -> Tensor:
    """`x[start:end:step]` along some axes, as in Python."""
    runs = _runs(x, axes, starts, ends, steps)
    shape = [run.length for run in runs]
    return stage(shape, lambda *at: x[tuple(run.start + i * run.step for run, i in zip(runs, at))])


@operator
def slice_assign(
    x: Tensor,
    update: Tensor,
    *,
    axes: Sequence[int],
    starts: Bounds,
    ends: Bounds,
    steps: Sequence[int] | None = None,
) -> Tensor:
    """A copy of `x` with `update`, which broadcasts, in the place of a slice."""
    of_one_type(x, update)
    runs = _runs(x, axes, starts, ends, steps)

    def element(*at: Any) -> Expr:
        places = [(i - run.start) // run.step for run, i in zip(runs, at)]
        value = read_as(update, [run.length for run in runs], places)
        for run, i, place, extent in zip(runs, at, places, x.extents):
            if run != (0, 1, extent):
                is_taken = (place >= 0) & (place < run.length) & ((i - run.start) % run.step == 0)
                value = select(is_taken, value, x[at])
        return value

    return stage(x.extents, element)


def _lengths(extent: Index, sections: int | Sequence[Size]) -> list[Index]:
    if isinstance(sections, int):
        if sections < 1 or (extent % sections).value:
            raise ShapeError(f"an extent of {extent} has no {sections} equal parts")
        return [extent // sections] * sections
    known = [Index.of(each) for each in sections if each != -1]
    if not sections or len(sections) - len(known) > 1:
        raise ShapeError(
            f"the sections {shown(sections)} need one length or more, and at most one -1"
        )
    return [extent - sum(known, ZERO) if each == -1 else Index.of(each) for each in sections]


@operator
def split(x: Tensor, *, sections: int | Sequence[Size], axis: int = 0) -> tuple[Tensor, ...]:
    """Cuts an axis into equal parts, or into parts of these lengths, of which one may be -1."""
    axis = axis_in(axis, x.ndim)
    lengths = _lengths(x.extents[axis], sections)
    *starts, total = accumulate(lengths, initial=ZERO)
    same(total, x.extents[axis], "the sum of the sections and the extent")

    def part(start: Index, length: Index) -> Tensor:
        require(length, f"a section cannot have the length {length}")
        shape = replaced(x.extents, axis, length)
        return stage(shape, lambda *at: x[replaced(at, axis, at[axis] + start)], "part")

    return tuple(map(part, starts, lengths))
