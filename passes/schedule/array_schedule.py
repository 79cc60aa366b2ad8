"""The automatic schedule for the NumPy back end, which blocks only to save memory.

A stage's reduction loops go outermost, so that its init, update and finish are each a perfect
nest, and so a whole-array call. A large temporary that is only reduced further is computed a
strip at a time.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.index import product, var
from cinn_dialects.dialects.schedule import SequenceOp, sequence_of
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase
from cinn_dialects.passes.schedule.apply import LoopTree
from cinn_dialects.passes.schedule.handles import LoopHandle, Schedule
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.passes.schedule.regions import carried_axes

# The elements of a temporary that one strip holds.
STRIP_ELEMENTS = 1 << 18
# The rows of a strip whose width is known only at the call.
STRIP_ROWS = 128


def _overwrites(plan: Plan, nest: Nest) -> bool:
    """Whether the order of a stage's loops can matter."""
    return plan.is_recurrence(nest) or nest.stage.buffer is not None


def _stepping_axes(nest: Nest) -> list[str]:
    """The axes that must stay outside a reduction: its extents, or its own reads, need them."""
    assert nest.reduction is not None
    names, depth = nest.stage.inner_variables(), 0
    for read in (read for read in nest.stage.reads if read.tensor.data == nest.name):
        facts = surroundings(read).facts()
        earlier = [facts.proves(var(n) - s - 1) for n, s in zip(names, read.subscripts.data)]
        depth = max(depth, earlier.index(True) + 1 if any(earlier) else len(names))
    needed = carried_axes(nest.stage).intersection(names[:depth]) if depth else set()
    needed = needed.union(*(extent.vars for extent in nest.reduction.axes.indices()))
    return [name for name in names if name in needed]


def _strip(plan: Plan, producer: Nest) -> tuple[Nest, str, int] | None:
    """The consumer, its loop and the rows, if a reduction's result is best made strip by strip."""
    consumers, shape = plan.consumers(producer.name), producer.stage.shape
    if producer.reduction is None or producer.reduction.filter.blocks or len(consumers) != 1:
        return None
    consumer, reads = consumers[0], plan.reads_of(producer.name)
    if consumer.reduction is None or not all(map(consumer.reduction.is_ancestor, reads)):
        return None
    if producer.name in plan.outputs or _overwrites(plan, producer) or _overwrites(plan, consumer):
        return None
    elements = product(shape).value
    large = len(shape) > 1 and (elements is None or elements > STRIP_ELEMENTS)
    if not large or len(shape) <= len(consumer.stage.shape) or _stepping_axes(consumer):
        return None
    for loop in consumer.roots:
        for axis in range(len(shape)):
            if all(read.subscripts.data[axis] == var(loop.name) for read in reads):
                width = product(shape[:axis] + shape[axis + 1 :]).value
                rows = max(STRIP_ELEMENTS // width, 1) if width else STRIP_ROWS
                if shape[axis].terms or rows < shape[axis].const:
                    return consumer, loop.name, rows
    return None


def array_schedule(func: compute.FuncOp, cautious: bool) -> Schedule:
    """With `cautious`, the stages whose order can matter keep their plain loops."""
    schedule = Schedule(func)
    plan, nests = schedule.plan, schedule.plan.live_nests()
    for nest in nests:
        if nest.reduction and not (cautious and _overwrites(plan, nest)):
            outer = _stepping_axes(nest)
            ordered = sorted(
                nest.roots, key=lambda loop: (loop.name not in outer, not loop.reduces)
            )
            if ordered != nest.loops:
                schedule[nest.name].reorder(*(loop.name for loop in ordered))
    strips: dict[Nest, tuple[str, LoopHandle]] = {}
    for producer in nests:
        if (strip := _strip(plan, producer)) is None or strip[0] not in nests:
            continue
        consumer, axis, rows = strip
        stage = schedule[consumer.name]
        if consumer not in strips:
            strips[consumer] = axis, (outer_loop := stage.split(axis, rows)[0])
            stage.reorder(outer_loop, *(loop for loop in stage.loops if loop != outer_loop))
        if strips[consumer][0] == axis:
            schedule[producer.name].compute_at(stage, strips[consumer][1])
    return schedule


class ArraySchedule(Pattern[compute.FuncOp]):
    matches = compute.FuncOp

    def rewrite(self, op: compute.FuncOp, rewriter: PatternRewriter) -> None:
        for cautious in (False, True) if sequence_of(op) is None else ():
            schedule, sequence = array_schedule(op, cautious), SequenceOp(op.sym_name.data)
            sequence.body.block.add_ops(schedule.ops)
            assert op.parent is not None
            op.parent.insert_op_after(sequence, op)
            if cautious or _is_proved(op, schedule.plan):
                return
            erase(sequence)


def _is_proved(func: compute.FuncOp, plan: Plan) -> bool:
    """Only a reordered stage that overwrites what it reads needs a proof, and isl may find none."""
    if any(nest.history and _overwrites(plan, nest) for nest in plan.nests.values()):
        try:
            LoopTree(func, verify=True)
        except ScheduleError:
            return False
    return True


@dataclass(frozen=True)
class ArraySchedulePass(PatternPass):
    """Schedules each function that has no schedule for whole-array calls."""

    name = "cinn-array-schedule"

    def patterns(self) -> list[RewritePattern]:
        return [ArraySchedule()]
