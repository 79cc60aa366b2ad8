"""Writes a schedule for a function that has none, or for the stages that a schedule left alone.

It inlines what is cheap, groups the rest into chains that run block by block, and then shapes each
stage's own loops. Nothing is measured, and the result is proved like any other schedule.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.schedule import SequenceOp, sequence_of
from cinn_dialects.locations import writing_at
from cinn_dialects.passes.choices import whether
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.passes.schedule.auto.blocks import GroupScheduler
from cinn_dialects.passes.schedule.auto.forms import change_form
from cinn_dialects.passes.schedule.auto.groups import find_groups
from cinn_dialects.passes.schedule.auto.inlining import inline_stages
from cinn_dialects.passes.schedule.auto.maps import schedule_recurrence, schedule_scatter
from cinn_dialects.passes.schedule.auto.nests import Draft
from cinn_dialects.passes.schedule.auto.packing import reuse
from cinn_dialects.passes.schedule.auto.stages import shape, shape_copy
from cinn_dialects.passes.schedule.auto.work import Work
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.passes.schedule.tensorize import matches_in
from cinn_dialects.target import Target

_REUSE_OF_A_WORD = 4


def _untouched(plan: Plan) -> set[Nest]:
    nests = set(plan.nests.values())
    taken = {nest for nest in nests if nest.history or nest.stage.buffer}
    taken |= {site.host for nest in nests for site in (nest.site, nest.storage_site) if site}
    return nests - taken - {nest for *pair, _ in plan.orderings + plan.sharings for nest in pair}


def _use_dots(schedule: Schedule, free: set[Nest], target: Target) -> None:
    """Packing pays if each word is used several times."""
    plan = schedule.plan
    for nest in (nest for nest in plan.live_nests() if nest in free):
        for match in matches_in(nest.stage, target.dots)[:1]:
            work = Work(plan, nest, target)
            pays = all(reuse(work, read) >= _REUSE_OF_A_WORD for read in work.term_reads)
            if whether(nest.name, "tensorize", pays):
                words = schedule[nest.name].tensorize(match.axis.name, match.dot.name)
                free.update(plan.nests[each.name] for each in words)


def complete_schedule(schedule: Schedule, target: Target) -> None:
    plan, free = schedule.plan, _untouched(schedule.plan)
    _use_dots(schedule, free, target)
    stored: dict[Nest, set[str]] = {}
    inline_stages(schedule, free, stored, target)
    for nest in [nest for nest in plan.live_nests() if nest in free and nest.reduction]:
        stored |= change_form(schedule, Work(plan, nest, target))
    if stored:
        free.update(stored)
        inline_stages(schedule, free, stored, target)
    works = [Work(plan, nest, target) for nest in plan.live_nests() if nest in free]
    for work in works:
        work.whole = stored.get(work.nest, set())
    plain = {w.name: w for w in works if not (plan.is_recurrence(w.nest) or w.formula.scatter_keys)}
    for group in find_groups(plan, works, plain):
        work = group.root.work
        if group.members:
            GroupScheduler(schedule, group).run()
            continue
        draft = Draft.of(schedule[work.name], work, threaded=True)
        if work.name in plain or plan.is_recurrence(work.nest):
            for copy in (shape if work.name in plain else schedule_recurrence)(draft):
                shape_copy(copy, target)
        else:
            schedule_scatter(draft)


@dataclass
class AutoSchedule(Pattern[compute.FuncOp]):
    matches = compute.FuncOp
    complete: bool = False

    def rewrite(self, op: compute.FuncOp, rewriter: PatternRewriter) -> None:
        sequence = sequence_of(op)
        if sequence is not None and not self.complete:
            return
        schedule = Schedule(op)
        with writing_at(location_of(op)):
            complete_schedule(schedule, loops.target_of(op))
        if sequence is None:
            sequence = rewriter.insert(SequenceOp(op.sym_name.data), InsertPoint.after(op))
        sequence.body.block.add_ops(schedule.ops)


@dataclass(frozen=True)
class AutoSchedulePass(PatternPass):
    """Schedules each function that has no schedule; with `complete`, also the stages left alone."""

    name = "cinn-auto-schedule"
    complete: bool = False

    def patterns(self) -> list[RewritePattern]:
        return [AutoSchedule(self.complete)]
