"""Decides which stages are recomputed where they are read, and which fold into a reduction."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.ir import Operation

from cinn_dialects.dialects import compute
from cinn_dialects.passes.choices import whether
from cinn_dialects.passes.loops.shuffles import MOST_SHUFFLED_VECTORS
from cinn_dialects.passes.schedule.auto.work import Work, cost_of
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.target import Target

# Storing a value and loading it again costs about this many instructions.
_COST_OF_STORING = 4
# A reduction this short is unrolled into its reader, and an epilogue this cheap into a tile.
_SHORT_REDUCTION, _SHORT_CONTRACTION = 9, 4
_CHEAP_EPILOGUE = 10
# A register tile holds the whole of an axis this short, and computes once what its rows share.
_SHORT_AXIS = 4
# A window of this many terms is unrolled, so that its masks are computed once for a row.
_LARGEST_WINDOW = 9
# Beyond this many ops a formula is left whole, to bound the C compiler's time.
_LARGEST_FORMULA = 400


def inline_stages(
    schedule: Schedule, free: Collection[Nest], stored: Collection[Nest], target: Target
) -> None:
    plan = schedule.plan
    for nest in reversed(plan.live_nests()):
        consumers = plan.consumers(nest.name)
        movable = nest in free and nest.name not in plan.outputs and not plan.is_recurrence(nest)
        if movable and nest not in stored and all(each in free for each in consumers):
            work, *readers = (Work(plan, each, target) for each in (nest, *consumers))
            fits = all(_fits(work, reader, plan) for reader in readers)
            pays = fits and (_is_cheaper(work, readers) or _is_free_border(work, readers, plan))
            if whether(nest.name, "inline", pays, fits):
                schedule[nest.name].compute_inline()
    for nest in plan.live_nests():
        producer = plan.elementwise_producer(nest) if nest in free else None
        if not producer or producer not in free or not producer.reduction:
            continue
        epilogue, reduction = Work(plan, nest, target), Work(plan, producer, target)
        cheap = epilogue.result_cost + reduction.result_cost <= _CHEAP_EPILOGUE
        pays = cheap or not reduction.is_contraction
        if whether(nest.name, "epilogue", pays, not plan.is_recurrence(producer)):
            schedule[nest.name].reverse_compute_inline()


def _fits(work: Work, reader: Work, plan: Plan) -> bool:
    longest = (
        _SHORT_CONTRACTION if work.is_contraction and not reader.reducing else _SHORT_REDUCTION
    )
    if work.symbolic.intersection(work.reducing) or work.count(work.reducing) > longest:
        return False
    # A contraction shares its loads in a tile of its own, which a short reader's cannot replace.
    nested = any(read.repeats > 1 for read in reader.reads if read.tensor == work.name)
    is_short = reader.reducing and reader.count(reader.reducing) <= _SHORT_REDUCTION
    if work.is_contraction and (nested or is_short):
        return False
    if sum(1 for each in (work, reader) for _ in each.nest.stage.walk()) > _LARGEST_FORMULA:
        return False
    # A stage that brings the rows of some reductions together stays, so that they can run by rows.
    joins_rows = any(r.tensor in plan.nests and plan.nests[r.tensor].reduction for r in work.reads)
    rows = (
        read.subscripts[0] for read in reader.reads if read.tensor == work.name and read.subscripts
    )
    return not joins_rows or not any(row.vars.intersection(reader.reducing) for row in rows)


def _widens_strides(work: Work, reader: Work) -> bool:
    """Whether reads that need shuffles would need many more, because the reader skips elements."""
    if not work.spatial or not reader.spatial:
        return False
    own = [step for read in work.reads if (step := read.stride(work.spatial[-1]) or 0) > 1]
    skips = (r.stride(reader.spatial[-1]) or 0 for r in reader.reads if r.tensor == work.name)
    return len(own) > 1 and any(1 < skip <= MOST_SHUFFLED_VECTORS for skip in skips)


def _spoils_squares(work: Work, reader: Work) -> bool:
    """Whether a transposition would lose the one long axis along which it loads whole vectors."""
    turned = [
        r for r in work.reads if work.spatial and (r.stride(work.spatial[-1]) or 0) > work.lanes
    ]
    rows = [at for at, axis in enumerate(work.spatial) if any(r.stride(axis) == 1 for r in turned)]
    reads = (read for read in reader.reads if read.tensor == work.name)
    spatial = set(reader.spatial)
    return any(
        len(read.subscripts[at].vars & spatial) > 1 or not read.subscripts[at].is_linear
        for read in reads
        for at in rows
    )


def _is_free_border(work: Work, readers: list[Work], plan: Plan) -> bool:
    """Whether a stage only adds a border, which each reader can test for whole vectors at once."""
    branch = work.formula.result.owner
    test = branch.condition.owner if isinstance(branch, compute.IfOp) else None
    if not isinstance(test, compute.TestOp) or len(work.reads) != 1 or work.result_cost >= 1:
        return False
    [source], last = work.reads, work.spatial[-1]
    # With unknown extents a large window keeps all its tests, even far from the edges.
    is_open = any(each.vars - set(work.spatial) for each in test.condition.data)
    if is_open and any(each.count(each.reducing) >= _LARGEST_WINDOW for each in readers):
        return False
    # A test that differs between the lanes takes a masked load, which a tile cannot share.
    is_masked = any(last in each.vars for each in test.condition.data)
    can_mask = (
        work.target.has_masks
        and work.has_short_rows
        and all(
            reader.count(set(reader.spatial) - read.axes) == 1
            and reader.count(reader.reducing) <= _LARGEST_WINDOW
            and not reader.symbolic.intersection(reader.reducing)
            for reader in readers
            for read in reader.reads
            if read.tensor == work.name
        )
    )
    if source.stride(last) != 1 or (is_masked and not can_mask):
        return False
    # A map that has to be stored anyway is best stored with its border.
    producer = plan.nests.get(source.tensor)
    while producer and not producer.reduction:
        if (producer := plan.elementwise_producer(producer)) is None:
            return False
    # A contraction would test for each of its terms, and broadcast just one number.
    return all(each.is_linear for each in source.subscripts) and all(
        read in reader.term_reads and reader.spatial and read.stride(reader.spatial[-1]) == 1
        for reader in readers
        for read in reader.reads
        if read.tensor == work.name
    )


def _is_cheaper(work: Work, readers: list[Work]) -> bool:
    if any(_widens_strides(work, each) or _spoils_squares(work, each) for each in readers):
        return False
    evaluations = 0
    for reader in readers:
        short = {a for a in reader.spatial if reader.extents[a] <= _SHORT_AXIS} - reader.symbolic
        for read in (read for read in reader.term_reads if read.tensor == work.name):
            evaluations += reader.count(set(reader.extents) - (short - read.axes)) * read.repeats
        for read in (read for read in reader.result_reads if read.tensor == work.name):
            evaluations += reader.count(reader.spatial) * read.repeats
    uses, stage = evaluations / work.count(work.spatial), work.nest.stage
    subscripts = (each for read in work.reads for each in read.subscripts)
    irregular = not all(each.is_linear for each in subscripts)
    irregular |= any(map(_is_border_or_gather, stage.walk()))
    cost = cost_of(stage.body.ops) + len(work.reads) - 1 + _COST_OF_STORING * irregular
    return uses <= 1.1 or cost * (uses - 1) <= _COST_OF_STORING


def _is_border_or_gather(op: Operation) -> bool:
    reading = isinstance(op, compute.IfOp) and any(isinstance(e, compute.ReadOp) for e in op.walk())
    return reading or isinstance(op, compute.CheckedOp)
