"""What a pass author needs, in one place. `docs/writing-a-pass.md` shows how to use it.

The names here are the supported surface. The modules behind them may change.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from cinn_dialects.dialects import compute, loops, mir, vectors
from cinn_dialects.dialects.attributes import IndexAttr, IndicesAttr, NameAttr, location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.dtypes import DTYPES, dtype_of, lanes_of
from cinn_dialects.dialects.index import Index, const, maximum, minimum, var
from cinn_dialects.dialects.loops import target_of
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.dialects.schedule import SequenceOp, sequence_of
from cinn_dialects.errors import CinnError, ScheduleError
from cinn_dialects.ops.instructs import Editor
from cinn_dialects.passes.pipelines import run_passes
from cinn_dialects.passes.rewriting import Pattern, PatternPass, substitute
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.poly.loop_queries import (
    Access,
    Verdict,
    Witness,
    accesses,
    can_parallelize,
    can_swap,
    perfect_nest,
)

__all__ = [
    "DTYPES",
    "Access",
    "Builder",
    "CinnError",
    "Editor",
    "Index",
    "IndexAttr",
    "IndicesAttr",
    "NameAttr",
    "Pattern",
    "PatternPass",
    "Verdict",
    "Witness",
    "accesses",
    "can_parallelize",
    "can_swap",
    "compute",
    "const",
    "constant_of",
    "dtype_of",
    "lanes_of",
    "location_of",
    "loops",
    "maximum",
    "minimum",
    "mir",
    "operation_of",
    "parallelize",
    "perfect_nest",
    "run_passes",
    "scheduling",
    "substitute",
    "surroundings",
    "swap",
    "target_of",
    "var",
    "vectors",
]


@contextmanager
def scheduling(func: compute.FuncOp) -> Iterator[Schedule]:
    """Adds primitives to the end of a function's schedule, unless the block raises.

        with scheduling(func) as stages:
            stages["C"].split("i", 8)

    `cinn-apply-schedule` proves them later, like those that a person wrote.
    """
    yield (schedule := Schedule(func))
    if schedule.ops:
        if (sequence := sequence_of(func)) is None:
            assert func.parent is not None
            func.parent.insert_op_after(sequence := SequenceOp(func.sym_name.data), func)
        sequence.body.block.add_ops(schedule.ops)


def swap(outer: loops.ForOp, inner: loops.ForOp) -> None:
    """Interchanges two loops, or raises a `ScheduleError` where `can_swap` says no.

    The ops stay where they are and exchange their variables, bounds, kinds and attributes.
    """
    names = f"{outer.variable.data} and {inner.variable.data}"
    _require(can_swap(outer, inner), f"cannot swap the loops {names}", outer)
    outer.properties, inner.properties = inner.properties, outer.properties
    outer.attributes, inner.attributes = inner.attributes, outer.attributes
    for op in outer.walk():
        if isinstance(op, loops.UpdateOp):
            op.in_order = None


def parallelize(loop: loops.ForOp) -> None:
    """Makes a loop parallel, or raises a `ScheduleError` where `can_parallelize` says no."""
    _require(can_parallelize(loop), f"cannot run the loop {loop.variable.data} in parallel", loop)
    loop.kind = NameAttr("parallel")


def _require(verdict: Verdict, refusal: str, loop: loops.ForOp) -> None:
    if not verdict:
        raise ScheduleError(refusal, location_of(loop), witness=verdict.reason)
