"""Puts parallel loops in thread regions, so that neighbours meet at a barrier and share one."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Region
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import ConditionAttr, NameAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.index import Index, maximum
from cinn_dialects.passes.loops.estimates import (
    code_size,
    middle,
    middle_of_nest,
    typical,
    weighted,
)
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase, move_ops

# In ops of the hottest loop.
_WORTH_THREADS = 12_000


def _is_uneven(loop: loops.ForOp) -> bool:
    """Whether the work grows from one iteration to the next, as in a triangle."""
    around = middle_of_nest(loop)
    first = around | {loop.variable.data: typical(loop.start.data, around)}
    early, usual = (
        max((runs for _, runs, _, _ in weighted(loop.body.block, values)), default=1)
        for values in (first, middle(loop, around))
    )
    return usual > 1.4 * early


def _new_region(before: loops.ForOp) -> loops.ThreadsOp:
    return Builder(before).insert(loops.ThreadsOp(regions=[Region(Block())]))


class FormThreads(Pattern[loops.ForOp]):
    matches = loops.ForOp

    def rewrite(self, op: loops.ForOp, rewriter: PatternRewriter) -> None:
        if op.kind.data != "parallel":
            return
        outer = op.parent_op()
        while outer is not None and not isinstance(outer, loops.ThreadsOp):
            outer = outer.parent_op()
        if outer is not None:
            return
        for inner in op.body.walk():
            if isinstance(inner, loops.ForOp) and inner.kind.data == "parallel":
                inner.kind = NameAttr("serial")
        if loops.target_of(op).threads == 1:
            op.kind = NameAttr("serial")
            return
        if _is_uneven(op):
            op.attributes["uneven"] = UnitAttr()
        region = op.prev_op
        if isinstance(region, loops.ThreadsOp):
            Builder(region.body.block, op.location).create(loops.BarrierOp)
        else:
            region = _new_region(op)
        op.detach()
        region.body.block.add_op(op)


class HoistThreads(Pattern[loops.ForOp]):
    """Every thread runs a serial loop that holds nothing but a region, such as one over time."""

    matches = loops.ForOp

    def rewrite(self, op: loops.ForOp, rewriter: PatternRewriter) -> None:
        inner = op.body.block.first_op
        if op.kind.data == "serial" and isinstance(inner, loops.ThreadsOp) and not inner.next_op:
            move_ops(inner.body.block, inner)
            erase(inner)
            Builder(op.body.block, op.location).create(loops.BarrierOp)
            region = _new_region(op)
            op.detach()
            region.body.block.add_op(op)


class SpareSmallCalls(Pattern[loops.ThreadsOp]):
    """With symbolic sizes, only the call can tell whether there is enough work to share."""

    matches = loops.ThreadsOp

    def rewrite(self, op: loops.ThreadsOp, rewriter: PatternRewriter) -> None:
        if op.worth:
            return
        ops = weighted(op.body.block, middle_of_nest(op))
        statements = [each for each in ops if loops.buffers_of(each[0])]
        _, _, nest, _ = max(statements, key=lambda each: each[1], default=(op, 0, (), {}))
        if not nest or any("uneven" in loop.attributes for loop in nest):
            return
        work, firsts = Index.of(code_size(nest[-1].body.block)), dict[str, Index]()
        for loop in nest:
            # One atom for each loop, so that the product is not multiplied out.
            work *= maximum(loop.extent.substitute(firsts), 1)
            firsts[loop.variable.data] = loop.start.data.substitute(firsts)
        named = {each.variable.data for each in op.walk() if isinstance(each, compute.LetOp)}
        if work.terms and not work.vars & named:
            op.worth = ConditionAttr((work - _WORTH_THREADS,))


@dataclass(frozen=True)
class FormThreadsPass(PatternPass):
    """Wraps parallel loops in thread regions, with barriers between them."""

    name = "cinn-form-threads"

    def patterns(self) -> list[RewritePattern]:
        return [FormThreads(), HoistThreads(), SpareSmallCalls()]
