"""Schedules a stage that has no reduction, a recurrence, or a scatter."""

from __future__ import annotations

from math import ceil

from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.index import var
from cinn_dialects.passes.choices import choose, how_many, whether
from cinn_dialects.passes.loops.shuffles import MOST_SHUFFLED_VECTORS
from cinn_dialects.passes.loops.widen_sums import LONGEST_NARROW_SUM
from cinn_dialects.passes.schedule.auto.nests import WORTH_THREADS, Draft, Loop, iterations
from cinn_dialects.passes.schedule.auto.packing import (
    Copy,
    can_pack,
    load_cost,
    one_for_each_tensor,
    pack,
    reuse,
)
from cinn_dialects.passes.schedule.auto.work import Read
from cinn_dialects.passes.schedule.regions import carried_axes

# A transposition works through blocks of this many squares a side, which stay in the first cache.
_SQUARES_IN_A_BLOCK = 4
_ALIASING_BYTES = 2048
_SHUFFLES = 6
_LONGEST_CHUNK = 1 << 30
_LONGEST_UNROLLED = 4
_REUSE_TO_PACK = 8


def schedule_map(draft: Draft, axes: list[str]) -> list[Copy]:
    """Vectorises and threads the loops of some trailing axes, whose iterations are independent."""
    work = draft.work
    if not work.reducing and all(read.tensor != work.name for read in work.reads):
        draft.fuse_contiguous(axes)
    axes = [axis for axis in axes if axis in draft.loops and draft.loops[axis].extent > 1]
    if not axes:
        return []
    axis = min(reversed(axes), key=lambda each: cycles_with_lanes_along(draft, each, axes))
    axis = choose(work.name, "lanes", axis, lambda: axes)
    copies = [pack(draft, read, axis) for read in one_for_each_tensor(_to_pack(draft, axis))]
    if (rows := _transposed_axis(draft, axis, axes)) is None:
        _schedule_lanes(draft, axis, axes)
        return copies
    others = [draft.loops[each] for each in axes if each not in (axis, rows)]
    others = draft.ordered(others, "batches")
    return copies + _schedule_transposition(draft, rows, axis, others)


def _schedule_lanes(draft: Draft, axis: str, axes: list[str]) -> None:
    work, at = draft.work, axes.index(axis)
    outer, inner = [draft.loops[each] for each in axes[:at]], draft.loops[axis]
    enough = iterations(outer) >= 4 * draft.threads and not all(loop.symbolic for loop in outer)
    if draft.threads > 1 and not enough:
        per_thread = inner.extent / draft.threads
        worth_a_thread = WORTH_THREADS / 2 * work.count(work.spatial) / work.cycles
        chunk = (
            ceil(min(worth_a_thread if inner.symbolic else per_thread, _LONGEST_CHUNK) / 64) * 64
        )
        chunks, inner = draft.split(inner, chunk, "chunk lane")
        outer += chunks
    for loop in (draft.loops[each] for each in axes[at + 1 :]):
        if loop.extent <= _LONGEST_UNROLLED and not loop.symbolic:
            draft.stage.unroll(loop.name)
    # Rows side by side share the loads that a stencil makes for both.
    together = choose(
        work.name,
        "together",
        1,
        lambda: (2, 4) if outer and _is_free(draft, outer[-1], axis) else (),
    )
    if together > 1:
        tiles, row = draft.split(outer.pop(), together, "tile row")
        steps, inner = draft.split(inner, work.lanes, "vector lane")
        draft.reorder([*tiles, *steps, row, inner])
        draft.stage.unroll(row.name)
        outer += tiles
    draft.stage.vectorize(inner.name)
    draft.parallelize(outer)


def _is_free(draft: Draft, loop: Loop, lanes: str) -> bool:
    """Whether a whole loop may move inside that of the lanes, the last of a plain map."""
    work = draft.work
    plain = lanes == work.spatial[-1] and all(read.tensor != work.name for read in work.reads)
    return plain and loop.axis != lanes and loop.extent >= 4


def _schedule_transposition(draft: Draft, rows: str, columns: str, outer: list[Loop]) -> list[Copy]:
    work = draft.work
    block = work.lanes * how_many(work.name, "squares", _SQUARES_IN_A_BLOCK, 16)
    reads = [r for r in work.reads if r.stride(rows) == 1 and r.stride(columns) not in (0, 1)]
    # Rows that are a large power of two apart share a few cache sets, so they are written whole,
    # from a block that is transposed apart. An unknown length is often such a power.
    inside = work.spatial[work.spatial.index(rows) + 1 :]
    row_bytes = work.count(inside) * work.nest.stage.dtype.bytes
    plain = all(draft.loops[axis].name == axis for axis in (rows, columns)) and not work.nest.layout
    aliases = row_bytes % _ALIASING_BYTES == 0 or not work.unbounded.isdisjoint(inside)
    plain &= not work.blocked and all(can_pack(work, read, columns) for read in reads)
    staged = whether(work.name, "staged", aliases, plain and work.extents[rows] > block)
    extents = dict.fromkeys(work.extents, 1) | {rows: block, columns: block * (2 if staged else 1)}
    squares: list[Loop] = []
    inner: list[Loop] = []
    for axis in (rows, columns):
        blocks, lane = list[Loop](), draft.loops[axis]
        # A part that is transposed into a copy is in cache already.
        if not work.blocked:
            blocks, lane = draft.split(lane, extents[axis], "block rest")
        square, lane = ([], lane) if staged else draft.split(lane, work.lanes, "square lane")
        outer, squares, inner = outer + blocks, squares + square, [*inner, lane]
    # Squares follow each other along the rows that are read, which are further away.
    across = whether(work.name, "across", bool(work.blocked), len(squares) > 1)
    draft.reorder([*outer, *(squares[::-1] if across else squares), *inner])
    draft.stage.vectorize(inner[-1].name)
    copies = [
        pack(draft, r, columns, None, outer[-1], extents)
        for r in one_for_each_tensor(reads)
        if staged
    ]
    draft.parallelize(outer)
    return copies


def _to_pack(draft: Draft, axis: str) -> list[Read]:
    """The strided reads that are made so often that a contiguous copy pays."""
    work = draft.work
    return [
        read
        for read in work.reads
        if read.stride(axis) not in (0, 1)
        and reuse(work, read) >= _REUSE_TO_PACK
        and draft.loops[axis].name == axis
        and can_pack(work, read, axis)
    ]


def cycles_with_lanes_along(draft: Draft, axis: str, axes: list[str]) -> float:
    work, lanes, extent = draft.work, draft.work.lanes, draft.loops[axis].extent
    rows, packed = _transposed_axis(draft, axis, axes), _to_pack(draft, axis)
    cycles = work.result_cost + work.term_cost + (1 if axis == axes[-1] else load_cost(None, lanes))
    for read in work.reads:
        cost = _SHUFFLES if rows and read.stride(rows) == 1 else load_cost(read.stride(axis), lanes)
        cycles += read.repeats * (1 if read in packed else cost)
    return cycles * ceil(extent / lanes) / extent


def _transposed_axis(draft: Draft, axis: str, axes: list[str]) -> str | None:
    """An axis along which some read is contiguous that is not so along the lanes."""
    work = draft.work
    packed = _to_pack(draft, axis)
    for read in (r for r in work.reads if axis == axes[-1] and r not in packed):
        for rows in axes[:-1]:
            whole = min(draft.loops[each].extent for each in (rows, axis)) > MOST_SHUFFLED_VECTORS
            if whole and read.stride(rows) == 1 and read.stride(axis) not in (0, 1):
                return rows
    return None


def schedule_recurrence(draft: Draft) -> list[Copy]:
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
        return schedule_map(draft, axes)
    if axes:
        # Fused loops of symbolic extents are beyond the proof.
        draft.stage.vectorize(axes[-1])
        draft.parallelize([draft.loops[axes[0]]])
    return []


def schedule_scatter(draft: Draft) -> None:
    """Each thread scatters its share of the terms into a result of its own, if that is small."""
    work = draft.work
    picked = {key.axis for key in work.formula.scatter_keys.values()}
    first = next(at for at, axis in enumerate(work.spatial) if axis in picked)
    if work.spatial[-1] not in picked:
        draft.stage.vectorize(work.spatial[-1])
    terms = work.count(work.reducing) * work.count(set(work.spatial) - picked)
    draft.threads = (
        work.target.threads
        if draft.threads > 1 and (work.unbounded or terms * 2 > WORTH_THREADS)
        else 1
    )
    loop = draft.loops[work.reducing[0]]
    threaded = draft.parallelize([draft.loops[axis] for axis in work.spatial[:first]])
    size = work.count(work.spatial)
    small = size * work.nest.stage.dtype.bytes <= work.target.l1
    small &= work.unbounded.isdisjoint(work.spatial[first:])
    if not threaded and draft.threads > 1 and (loop.unbounded or size * 8 < terms) and small:
        [shares], _ = draft.split_outer(loop, draft.threads)
        draft.stage.parallel(shares.name)
    elif work.sums_floats and (
        work.unbounded.intersection(work.reducing) or work.count(work.reducing) > LONGEST_NARROW_SUM
    ):
        # All terms may fall on one element, and only a tile can be kept in a wider type.
        draft.stage.cache_write()
