"""Picks the rule that shapes a stage's own loops, and shapes the copies that the rule makes."""

from __future__ import annotations

from cinn_dialects.passes.schedule.auto.maps import schedule_map
from cinn_dialects.passes.schedule.auto.nests import Draft
from cinn_dialects.passes.schedule.auto.packing import Copy
from cinn_dialects.passes.schedule.auto.reductions import schedule_reduction
from cinn_dialects.passes.schedule.auto.work import Work
from cinn_dialects.target import Target


def shape(draft: Draft) -> list[Copy]:
    return (
        schedule_reduction(draft)
        if draft.work.reducing
        else schedule_map(draft, draft.work.spatial)
    )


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
