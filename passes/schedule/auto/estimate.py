"""How long a function would run under an automatic schedule, by the scheduler's own models."""

from __future__ import annotations

from cinn_dialects.dialects import compute
from cinn_dialects.passes.schedule.auto.maps import cycles_with_lanes_along
from cinn_dialects.passes.schedule.auto.nests import Draft, iterations
from cinn_dialects.passes.schedule.auto.reductions import fuse_steady_axes
from cinn_dialects.passes.schedule.auto.tiles import best_tile
from cinn_dialects.passes.schedule.auto.work import Work
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.target import Target

# A window that slides along the lanes loads across cache lines, and has borders inside vectors.
_UNALIGNED = 1.6


def cycles_of(func: compute.FuncOp, target: Target) -> float:
    """On one core, with every stage stored."""
    schedule, total = Schedule(func), 0.0
    for nest in schedule.plan.live_nests():
        work = Work(schedule.plan, nest, target)
        draft = Draft.of(schedule[work.name], work, threaded=False)
        if schedule.plan.is_recurrence(nest) or work.formula.scatter_keys:
            total += work.cycles
        elif work.reducing:
            fuse_steady_axes(draft)
            tile = best_tile(draft)
            subscripts = (each.vars for read in work.term_reads for each in read.subscripts)
            slides = any(tile.axis in each and len(each) > 1 for each in subscripts)
            total += tile.cycles * (_UNALIGNED if slides else 1)
        else:
            draft.fuse_contiguous(work.spatial)
            axes = [axis for axis, loop in draft.loops.items() if loop.extent > 1]
            each = min((cycles_with_lanes_along(draft, axis, axes) for axis in axes), default=1)
            total += each * iterations(draft.loops.values()) / 2
    return total
