"""Schedules a stage that has no reduction, a recurrence, or a scatter."""

from __future__ import annotations

from math import ceil

from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.index import var
from cinn_dialects.passes.schedule.auto.nests import WORTH_THREADS, Draft, Loop, leading_for_threads
from cinn_dialects.passes.schedule.auto.tiles import vector_load_cost
from cinn_dialects.passes.schedule.regions import carried_axes

# A transposition works through blocks of this many squares a side, which stay in the first cache.
_SQUARES_IN_A_BLOCK = 4
_LONGEST_UNROLLED = 4


def schedule_map(draft: Draft, axes: list[str]) -> None:
    """Vectorises and threads the loops of some trailing axes, whose iterations are independent."""
    work, lanes = draft.work, draft.work.lanes
    if not work.reducing and all(read.tensor != work.name for read in work.reads):
        draft.fuse_contiguous(axes)
    axes = [axis for axis in axes if axis in draft.loops and (draft.loops[axis].extent > 1)]
    if not axes:
        return
    axis = min(reversed(axes), key=lambda each: _cycles_with_lanes_along(draft, each, axes))
    rows = _transposed_axis(draft, axis, axes)
    outer = [draft.loops[each] for each in axes if each not in (axis, rows)]
    if rows is not None:
        (row_blocks, row), (column_blocks, column) = (
            draft.split(draft.loops[each], lanes * _SQUARES_IN_A_BLOCK, "block rest") for each in (rows, axis)
        )
        (row_squares, row), (column_squares, column) = (
            draft.split(each, lanes, "square lane") for each in (row, column)
        )
        outer += row_blocks + column_blocks
        draft.reorder([*outer, *row_squares, *column_squares, row, column])
        draft.stage.vectorize(column.name)
        draft.parallelize(outer)
        return
    later = [draft.loops[each] for each in axes[axes.index(axis) + 1 :]]
    outer, inner = [loop for loop in outer if loop not in later], draft.loops[axis]
    enough = leading_for_threads(outer, draft.threads) and all(not loop.symbolic for loop in outer)
    if draft.threads > 1 and not (enough and outer[0].extent * outer[-1].extent >= 4 * draft.threads):
        cycles = work.cycles / work.count(work.spatial)
        chunk = ceil(WORTH_THREADS / 2 / cycles / 64) * 64
        if not inner.symbolic:
            chunk = max(ceil(inner.extent / draft.threads / 64) * 64, 64)
        chunks, inner = draft.split(inner, chunk, "chunk lane")
        outer += chunks
    for loop in later:
        if loop.extent <= _LONGEST_UNROLLED and not loop.symbolic:
            draft.stage.unroll(loop.name)
    draft.stage.vectorize(inner.name)
    draft.parallelize(outer)


def _cycles_with_lanes_along(draft: Draft, axis: str, axes: list[str]) -> float:
    work, lanes, extent = draft.work, draft.work.lanes, draft.loops[axis].extent
    squares = _transposed_axis(draft, axis, axes)
    loads = sum(
        read.repeats * (6 if squares and read.stride(squares) == 1 else vector_load_cost(read.stride(axis), lanes))
        for read in work.reads
    )
    store = 1 if axis == axes[-1] else 2.5 * lanes
    return (loads + store + work.result_cost + work.term_cost) * ceil(extent / lanes) / extent


def _transposed_axis(draft: Draft, axis: str, axes: list[str]) -> str | None:
    """An axis along which some read is contiguous that is not so along the lanes."""
    work = draft.work
    for read in work.reads if axis == axes[-1] else ():
        for rows in axes[:-1]:
            whole = min(draft.loops[each].extent for each in (rows, axis)) >= work.lanes
            if whole and read.stride(rows) == 1 and read.stride(axis) not in (0, 1):
                return rows
    return None


def schedule_recurrence(draft: Draft) -> None:
    """The axes after those that order the elements are a map, and those before may be threads."""
    work, stage = draft.work, draft.work.nest.stage
    ordered = 0
    for read in (read for read in stage.reads if read.tensor == stage.tensor):
        facts = surroundings(read).facts()
        pairs = enumerate(zip(work.spatial, read.subscripts.data), 1)
        earlier = (count for count, (axis, at) in pairs if facts.proves(var(axis) - at - 1))
        ordered = max(ordered, next(earlier, len(work.spatial)))
    carried = carried_axes(stage)
    first = next(at for at, axis in enumerate(work.spatial) if axis in carried)
    free: list[Loop] = [draft.loops[axis] for axis in work.spatial[: min(first, 1)]]
    steps = work.count(work.spatial[:ordered])
    if draft.parallelize(free) or work.cycles / steps < WORTH_THREADS:
        draft.threads = 1
    axes = work.spatial[ordered:]
    if axes and not any(draft.loops[axis].symbolic for axis in axes[:-1]):
        schedule_map(draft, axes)
    elif axes:
        # Fused loops of symbolic extents are beyond the proof.
        draft.stage.vectorize(axes[-1])
        draft.parallelize([draft.loops[axes[0]]])


def schedule_scatter(draft: Draft) -> None:
    """Each thread scatters its share of the terms into a result of its own, if that is small."""
    work = draft.work
    picked = {key.axis for key in work.formula.scatter_keys.values()}
    first = next(at for at, axis in enumerate(work.spatial) if axis in picked)
    if work.spatial[-1] not in picked:
        draft.stage.vectorize(work.spatial[-1])
    terms = work.count(work.reducing) * work.count(set(work.spatial) - picked)
    draft.threads = work.target.threads if draft.threads > 1 and terms * 2 > WORTH_THREADS else 1
    if draft.parallelize([draft.loops[axis] for axis in work.spatial[:first]]):
        return
    if draft.threads > 1 and not work.symbolic & picked and work.count(work.spatial) * 8 < terms:
        [shares], _ = draft.split_outer(draft.loops[work.reducing[0]], draft.threads)
        draft.stage.parallel(shares.name)
