"""Picks the rule that shapes a stage's own loops, and shapes the copies that the rule makes."""

from __future__ import annotations

from math import ceil, prod

from cinn_dialects.dialects.index import Index
from cinn_dialects.passes.choices import how_many
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.schedule.auto.maps import schedule_map
from cinn_dialects.passes.schedule.auto.nests import Draft
from cinn_dialects.passes.schedule.auto.packing import Copy
from cinn_dialects.passes.schedule.auto.reductions import schedule_reduction
from cinn_dialects.passes.schedule.auto.work import Read, Work
from cinn_dialects.passes.schedule.prefetch import gather_keys
from cinn_dialects.target import Target

# About how many gathered rows are on their way at once.
_ROWS_AHEAD = 24


def shape(draft: Draft) -> list[Copy]:
    work = draft.work
    copies = schedule_reduction(draft) if work.reducing else schedule_map(draft, work.spatial)
    for read in work.reads:
        far = prod(map(typical, read.shape)) * read.bytes > work.target.l2
        if far and read.through_data and not work.blocked:
            _prefetch_rows(draft, read)
    return copies


def _prefetch_rows(draft: Draft, read: Read) -> None:
    """No hardware can tell which row of a large table is next."""
    work, nest = draft.work, draft.work.nest
    keys = gather_keys(draft.stage.schedule.plan, work.formula, read.tensor)
    picking = [loop for loop in nest.loops if loop.axes & read.through_data]
    row_bytes = work.count(read.axes - read.through_data) * read.bytes
    others = (each for axis, each in enumerate(read.subscripts) if axis not in keys)
    plain = all(each.is_affine and each.vars <= set(work.extents) for each in others)
    if not keys or not plain or row_bytes > 4096 or any(loop.kind == "vector" for loop in picking):
        return
    extents = nest.extents({axis: Index.of(extent) for axis, extent in work.extents.items()})
    distance = how_many(work.name, "ahead", min(_ROWS_AHEAD, 8192 // row_bytes), 256)
    for loop in reversed(picking):
        if extents[loop].const > 4 * distance or loop is picking[0]:
            return draft.stage.prefetch(read.tensor, loop.name, distance)
        distance = ceil(distance / extents[loop].const)


def work_of(copy: Copy, target: Target) -> Work:
    plan = copy.stage.schedule.plan
    return Work(plan, plan.nests[copy.stage.name], target)


def shape_copy(copy: Copy, target: Target) -> None:
    """Its loops follow its own layout, so that it is written in order."""
    work = work_of(copy, target)
    for dimension, extent in (copy.extents or {}).items():
        work.block(work.spatial[dimension], extent)
    layout = work.nest.layout or range(len(work.spatial))
    axes = [work.spatial[item] for item in layout if isinstance(item, int)]
    draft = Draft.of(copy.stage, work, threaded=copy.extents is None)
    draft.reorder([draft.loops[axis] for axis in axes])
    schedule_map(draft, axes)
