"""Copies of operands in the layout in which a stage's lanes read them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cinn_dialects.passes.loops.shuffles import MOST_SHUFFLED_VECTORS
from cinn_dialects.passes.schedule.auto.nests import Draft, Loop
from cinn_dialects.passes.schedule.auto.work import Read, Work
from cinn_dialects.passes.schedule.handles import Stage

_GATHER_PER_LANE = 2.5


class Copy(NamedTuple):
    """A packed operand. If it has a place, `extents` has the dimensions that it holds a part of."""

    stage: Stage
    read: Read
    extents: Mapping[int, int] | None


def load_cost(stride: int | None, lanes: int) -> float:
    """The instructions that load one vector: whole, from shuffles, or lane by lane."""
    if stride in (0, 1):
        return 1
    return (
        2 * abs(stride)
        if stride is not None and -1 <= stride <= MOST_SHUFFLED_VECTORS
        else _GATHER_PER_LANE * lanes
    )


def can_pack(work: Work, read: Read, axis: str) -> bool:
    """Whether a copy of the box that a read touches holds just its elements."""
    twins = [each for each in work.reads if each.tensor == read.tensor and axis in each.axes]
    plain = all(not r.through_data and None not in map(r.dimension, r.axes) for r in (read, *twins))
    alike = all(each.dimension(axis) == read.dimension(axis) for each in twins)
    return plain and alike and read.tensor != work.name and axis not in work.fused_lanes


def pack_share(work: Work, read: Read) -> float:
    """The part of a copy's cost that falls on one run of a stage that runs block by block."""
    return 1 if work.row_axis is None or work.row_axis in read.axes else work.block_share


def reuse(work: Work, read: Read) -> float:
    """How often each element that a read touches is read."""
    return work.count(set(work.extents) - read.axes) / pack_share(work, read)


def one_for_each_tensor(reads: Iterable[Read]) -> list[Read]:
    return list({read.tensor: read for read in reads}.values())


def pack(
    draft: Draft,
    read: Read,
    along: str,
    width: int | None = None,
    at: Loop | None = None,
    extents: Mapping[str, int] | None = None,
) -> Copy:
    """Copies an operand with `along` innermost, in panels of `width`, at a loop or else whole.

    `extents` has the axes of which one iteration of that loop covers only a part.
    """
    work, last = draft.work, read.dimension(along)
    assert last is not None
    others = [d for d in range(len(read.subscripts)) if d != last]
    deep = [d for d in others if read.subscripts[d].vars.intersection(work.reducing)]
    covered = (extents or {}).get(along, work.extents[along])
    panels = [(last, width)] if width and (width < covered or along in work.symbolic) else []
    layout = [*(d for d in others if d not in deep), *panels, *deep, last]
    several = any(each.tensor == read.tensor and along not in each.axes for each in work.reads)
    copy = draft.stage.schedule[read.tensor].cache_read(
        draft.stage,
        () if layout == list(range(len(layout))) else layout,
        along if several else None,
    )
    if at is None:
        return Copy(copy, read, None)
    copy.compute_at(draft.stage, at.name)
    parts = ((read.dimension(axis), extent) for axis, extent in (extents or {}).items())
    return Copy(copy, read, {d: extent for d, extent in parts if d is not None})
