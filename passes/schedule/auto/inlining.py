"""Decides which stages are recomputed where they are read, and which fold into a reduction."""

from __future__ import annotations

from collections.abc import Collection

from cinn_dialects.dialects import compute
from cinn_dialects.passes.schedule.auto.work import Work, cost_of
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.target import Target

# Storing a value and loading it again costs about this many instructions.
_COST_OF_STORING = 4
# A reduction this short is unrolled into its reader, and an epilogue this cheap into a tile.
_SHORT_REDUCTION = 9
_CHEAP_EPILOGUE = 10
# Beyond this many ops a formula is left whole, to bound the C compiler's time.
_LARGEST_FORMULA = 400


def inline_stages(schedule: Schedule, free: Collection[Nest], target: Target) -> None:
    plan = schedule.plan
    for nest in reversed(plan.live_nests()):
        consumers = plan.consumers(nest.name)
        movable = nest in free and nest.name not in plan.outputs and not plan.is_recurrence(nest)
        if movable and all(each in free for each in consumers):
            readers = [Work(plan, each, target) for each in consumers]
            if _is_cheaper_inline(Work(plan, nest, target), readers, plan):
                schedule[nest.name].compute_inline()
    for nest in plan.live_nests():
        producer = plan.elementwise_producer(nest) if nest in free else None
        if not producer or producer not in free or not producer.reduction:
            continue
        pair = Work(plan, nest, target), Work(plan, producer, target)
        if not plan.is_recurrence(producer) and _folds_well(*pair):
            schedule[nest.name].reverse_compute_inline()


def _size(nest: Nest) -> int:
    return sum(1 for _ in nest.stage.walk())


def _is_cheaper_inline(work: Work, readers: list[Work], plan: Plan) -> bool:
    stage = work.nest.stage
    if work.reducing and (
        work.symbolic.intersection(work.reducing) or work.count(work.reducing) > _SHORT_REDUCTION
    ):
        return False
    uses, tiled = 0.0, any(map(work.shared_operands, work.spatial))
    for reader in readers:
        if _size(reader.nest) + _size(work.nest) > _LARGEST_FORMULA or (
            tiled and not reader.reducing and work.count(work.reducing) > 4
        ):
            return False
        for reads, axes in (
            (reader.term_reads, reader.extents),
            (reader.result_reads, reader.spatial),
        ):
            for read in (read for read in reads if read.tensor == work.name):
                uses += reader.count(axes) * read.repeats / work.count(work.spatial)
                # Such a stage is where the rows of the reductions that it reads come together.
                gathers_rows = any(
                    r.tensor in plan.nests and plan.nests[r.tensor].reduction for r in work.reads
                )
                if (
                    gathers_rows
                    and read.subscripts
                    and read.subscripts[0].vars.intersection(reader.reducing)
                ):
                    return False
    irregular = any(
        isinstance(op, compute.IfOp | compute.CheckedOp) and _is_structural(op)
        for op in stage.walk()
    )
    irregular |= any(
        atom.kind != "var" for read in work.reads for s in read.subscripts for atom, _ in s.terms
    )
    cost = cost_of(stage.body.ops) + len(work.reads) - 1 + _COST_OF_STORING * irregular
    return uses <= 1.1 or cost * (uses - 1) <= _COST_OF_STORING


def _is_structural(op: compute.IfOp | compute.CheckedOp) -> bool:
    """A border or a gather, as against a choice between values."""
    return isinstance(op, compute.CheckedOp) or any(
        isinstance(each, compute.ReadOp) for each in op.walk()
    )


def _folds_well(epilogue: Work, reduction: Work) -> bool:
    tiled = any(map(reduction.shared_operands, reduction.spatial))
    return not tiled or epilogue.result_cost + reduction.result_cost <= _CHEAP_EPILOGUE
