"""Keeps in f64 the long f32 sums that no schedule can cut into blocks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from math import inf, prod

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32, F64
from cinn_dialects.passes.loops.estimates import enclosing_loops, nominal_extent
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase

# An f32 sum of this many equal terms is off by up to 4e-6.
LONGEST_NARROW_SUM = 256


def _is_long(update: loops.UpdateOp, buffer: loops.BufferOp, data: set[str]) -> bool:
    """Whether a scalar, or an element that data picks, may take many terms in a row."""
    used = {name for subscript in update.subscripts.data for name in subscript.vars}
    if buffer.shape and used.isdisjoint(data):
        return False
    around = set(enclosing_loops(buffer))
    repeats = [
        e for e in enclosing_loops(update) if e not in around and e.variable.data not in used
    ]
    return prod(nominal_extent(each) or inf for each in repeats) > LONGEST_NARROW_SUM


def _widen(buffer: loops.BufferOp, uses: list[Operation]) -> None:
    buffer.properties["element"] = F64.type
    for op in uses:
        build = Builder(op)
        if isinstance(op, loops.LoadOp):
            wide = build.load(op.buffer.data, op.subscripts.data, F64.type)
            op.result.replace_all_uses_with(build.cast(wide, F32))
            erase(op)
        elif isinstance(op, loops.StoreOp | loops.UpdateOp):
            op.operands[0] = build.cast(op.operands[0], F64)


class WidenSums(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        declared: dict[str, loops.BufferOp] = {}
        uses: dict[loops.BufferOp, list[Operation]] = defaultdict(list)
        data: set[str] = set()
        for each in op.walk():
            if isinstance(each, loops.BufferOp):
                declared[each.buffer.data] = each
                continue
            if isinstance(each, compute.LetOp):
                data.add(each.variable.data)
            for name in loops.buffers_of(each):
                uses[declared[name]].append(each)
        for buffer, ops in uses.items():
            updates = [each for each in ops if isinstance(each, loops.UpdateOp)]
            if (
                buffer.dtype is F32
                and buffer.space.data not in ("input", "output")
                and all(update.kind.data == "sum" for update in updates)
                and any(_is_long(update, buffer, data) for update in updates)
            ):
                _widen(buffer, ops)


@dataclass(frozen=True)
class WidenSumsPass(PatternPass):
    """Accumulates long f32 sums in f64 where the state is one scalar, or is picked by data."""

    name = "cinn-widen-sums"

    def patterns(self) -> list[RewritePattern]:
        return [WidenSums()]
