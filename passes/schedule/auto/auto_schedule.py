"""Writes a schedule for a function that has none, or for the stages that a schedule left alone.

It inlines what is cheap, groups the rest into chains that run block by block, and then shapes each
stage's own loops. Nothing is measured, and the result is proved like any other schedule.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil, lcm

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.schedule import SequenceOp, sequence_of
from cinn_dialects.locations import writing_at
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.passes.schedule.auto import maps
from cinn_dialects.passes.schedule.auto.groups import Group, Member, find_groups, follow
from cinn_dialects.passes.schedule.auto.inlining import inline_stages
from cinn_dialects.passes.schedule.auto.nests import WORTH_THREADS, Draft, Loop, is_even
from cinn_dialects.passes.schedule.auto.reductions import Copy, choose_tile, schedule_reduction
from cinn_dialects.passes.schedule.auto.work import Work
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.target import Target

# A strip of a stencil chain recomputes its first rows, so it is at least this long.
_SHORTEST_STRIP = 64
_MOST_ROWS = 96


def _untouched(plan: Plan) -> set[Nest]:
    nests = set(plan.nests.values())
    taken = {nest for nest in nests if nest.history or nest.stage.buffer}
    taken |= {site.host for nest in nests for site in (nest.site, nest.storage_site) if site}
    return nests - taken - {nest for *pair, _ in plan.orderings + plan.sharings for nest in pair}


class AutoScheduler:
    def __init__(self, func: compute.FuncOp, target: Target) -> None:
        self.schedule = Schedule(func)
        self.plan = self.schedule.plan
        self.target = target

    def run(self) -> None:
        plan, free = self.plan, _untouched(self.plan)
        inline_stages(self.schedule, free, self.target)
        works = [Work(plan, nest, self.target) for nest in plan.live_nests() if nest in free]
        plain = {w.name for w in works if not plan.is_recurrence(w.nest) and not w.formula.scatter_keys}
        for group in find_groups(plan, works, plain):
            if group.members:
                self._schedule_group(group)
            else:
                self._schedule_alone(group.root.work)

    def _draft(self, work: Work, threaded: bool) -> Draft:
        return Draft.of(self.schedule[work.name], work, threaded)

    def _schedule_alone(self, work: Work) -> None:
        draft = self._draft(work, threaded=True)
        if self.plan.is_recurrence(work.nest):
            maps.schedule_recurrence(draft)
        elif work.formula.scatter_keys:
            maps.schedule_scatter(draft)
        else:
            for copy in self._shape(draft):
                self._shape_copy(copy)

    def _shape(self, draft: Draft, pack_share: float | None = None) -> list[Copy]:
        if draft.work.reducing:
            return schedule_reduction(draft, pack_share)
        maps.schedule_map(draft, draft.work.spatial)
        return []

    def _shape_copy(self, copy: Copy) -> None:
        work = Work(self.plan, self.plan.nests[copy.stage.name], self.target)
        for dimension, axis in enumerate(work.spatial):
            if dimension in copy.extents:
                work.extents[axis] = copy.extents[dimension]
                work.blocked.add(axis)
        draft = self._draft(work, threaded=not copy.placed)
        # Its loops follow its own layout, so that it is written in order.
        layout = work.nest.layout or range(len(work.spatial))
        axes = [work.spatial[item] for item in layout if isinstance(item, int)]
        work.blocked.update(axes if work.nest.layout else ())
        draft.reorder([draft.loops[axis] for axis in axes])
        maps.schedule_map(draft, axes)

    def _schedule_group(self, group: Group) -> None:
        root, everyone = group.root, [group.root, *group.members]
        worth = sum(each.work.cycles for each in everyone) >= WORTH_THREADS
        draft = self._draft(root.work, threaded=False)
        threads = self.target.threads if worth else 1
        depth = min([group.depth, *(at + 1 for member in group.members for at in member.halos)])
        for member in everyone:
            del member.axes[depth:]
        rolling = any(member.halos for member in group.members)
        leading = [draft.loops.pop(axis) for axis in root.axes[:-1]]
        row = draft.loops[root.axes[-1]]
        tasks = root.work.count(root.axes[:-1])
        rows = self._strip(row, tasks, threads) if rolling else self._block(group, row, tasks, threads)
        [outer], draft.loops[row.axis] = draft.split(replace(row, symbolic=True), rows, "block row")
        leading.append(replace(outer, symbolic=row.symbolic))
        units = [draft.loops.pop(a) for a in root.work.spatial if a in draft.loops and root.work.extents[a] == 1]
        draft.reorder([*units, *leading, *draft.loops.values()])
        if rolling and len(root.work.spatial) - len(units) > depth:
            leading.append(draft.loops.pop(root.axes[-1]))
        else:
            rolling = False

        share = (1 if rolling else rows) / row.extent
        copies: list[tuple[Member, Copy]] = []
        for member in everyone:
            work = member.work
            for at, axis in enumerate(member.axes):
                work.extents[axis] = rows if at == depth - 1 and not rolling else 1
                work.blocked.add(axis)
            own = draft if member is root else self._draft(work, threaded=False)
            copies += [(member, copy) for copy in self._shape(own, share if len(member.axes) == depth else 1)]

        # Stages outside the deepest loop limit how many loops can be fused into the parallel one.
        placed = list(group.members)
        followers = [(self._follower(member, copy), copy) for member, copy in copies]
        depths = [len(member.axes) for member in placed]
        shared = min(depths)
        for wanted in sorted({len(f.axes) for f, _ in followers if f.axes}, reverse=True):
            if wanted < shared and is_even(root.work.count(()) * _product(leading[:wanted]), threads) and not leading[wanted - 1].symbolic:
                shared = wanted
        draft.threads = threads
        if not is_even(_product(leading[:shared]), threads) and _product(leading[:shared]) < threads:
            draft.threads = 1
        fused = draft.parallelize(leading[:shared])
        names = [loop.name for loop in leading]
        present = {loop.name for loop in draft.stage.loops}
        names = [name if name in present or fused is None else fused.name for name in names]
        for member in placed:
            stage, at = self.schedule[member.work.name], len(member.axes) - 1
            if rolling and at == depth - 1:
                stage.compute_at(draft.stage, names[depth])
                if member.halos:
                    stage.store_at(draft.stage, names[at])
            else:
                stage.compute_at(draft.stage, names[at])
        for follower, copy in followers:
            if len(follower.axes) >= shared:
                copy.stage.compute_at(draft.stage, names[len(follower.axes) - 1])
                extents = {follower.work.spatial.index(axis): 1 for axis in follower.axes}
                copy = copy._replace(extents=extents | ({} if len(follower.axes) < depth or rolling else {follower.work.spatial.index(follower.axes[-1]): rows}), placed=True)
            self._shape_copy(copy)

    def _follower(self, reader: Member, copy: Copy) -> Member:
        work = Work(self.plan, self.plan.nests[copy.stage.name], self.target)
        return follow(reader, [copy.read], work)

    def _strip(self, row: Loop, tasks: int, threads: int) -> int:
        if row.symbolic:
            return _SHORTEST_STRIP
        return ceil(row.extent / (1 if is_even(tasks, threads) else threads))

    def _block(self, group: Group, row: Loop, tasks: int, threads: int) -> int:
        """Rows at a time: few, so that they stay in cache, but whole tiles of any contraction."""
        deepest = [each for each in (group.root, *group.members) if len(each.axes) == len(group.root.axes)]
        row_bytes = sum(
            each.work.count(set(each.work.spatial) - set(each.axes)) * each.work.nest.stage.dtype.bytes
            for each in deepest
        )
        read_bytes = max(
            (w.footprint(r) // w.count(r.axes.intersection(each.axes)) for each in deepest for w in [each.work] for r in w.reads if each.axes[-1] in r.axes),
            default=0,
        )
        multiple, operands = 1, 0
        for each in deepest:
            work, axis = each.work, each.axes[-1]
            if work.reducing:
                tile = choose_tile(self._draft(work, threaded=False), 1)
                factor = dict(tile.unrolled).get(axis, tile.vectors * work.lanes if tile.axis == axis else 1)
                multiple = lcm(multiple, factor) if lcm(multiple, factor) <= 64 else max(multiple, factor)
                operands += sum(work.footprint(r) // work.count(r.axes.intersection(each.axes)) for r in work.shared_operands(axis))
        rows = self.target.l1 // 4 // max(row_bytes + read_bytes, 1)
        if operands:
            # Operands that do not stay in the first cache are read again for each block.
            rows = max(rows, 24 if operands > self.target.l2 // 2 else 12)
            rows = max(rows, min(self.target.l2 // 8 // max(row_bytes, 1), _MOST_ROWS))
        if not row.symbolic:
            rows = min(rows, ceil(row.extent / (1 if is_even(tasks, threads) else threads)))
        rows = max(ceil(rows / multiple), 1) * multiple
        return rows if row.symbolic else min(rows, row.extent)


def _product(loops: list[Loop]) -> int:
    count = 1
    for loop in loops:
        count *= loop.extent
    return count


@dataclass
class AutoSchedule(Pattern[compute.FuncOp]):
    matches = compute.FuncOp
    complete: bool = False

    def rewrite(self, op: compute.FuncOp, rewriter: PatternRewriter) -> None:
        sequence = sequence_of(op)
        if sequence is not None and not self.complete:
            return
        scheduler = AutoScheduler(op, loops.target_of(op))
        with writing_at(location_of(op)):
            scheduler.run()
        if sequence is None:
            sequence = rewriter.insert(SequenceOp(op.sym_name.data), InsertPoint.after(op))
        sequence.body.block.add_ops(scheduler.schedule.ops)


@dataclass(frozen=True)
class AutoSchedulePass(PatternPass):
    """Schedules each function that has no schedule; with `complete`, also the stages left alone."""

    name = "cinn-auto-schedule"
    complete: bool = False

    def patterns(self) -> list[RewritePattern]:
        return [AutoSchedule(self.complete)]
