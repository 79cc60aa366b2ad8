"""Moves what is the same in every lane out of a vector loop, so that it is done once.

The C compiler cannot: it must assume that a store may change what a load reads, and a checked
subscript has an effect.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import indices_in
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.passes.loops.estimates import lanes_in_square
from cinn_dialects.passes.rewriting import Pattern, PatternPass


def skip_if_empty(loop: loops.ForOp, always: bool = False) -> None:
    """Puts a loop inside a test that it has iterations, unless that is known."""
    if always or not surroundings(loop).facts().proves(loop.extent - 1):
        build = Builder(loop)
        inside = build.when(build.test([loop.extent - 1]))
        loop.detach()
        inside.insert(loop)


def _invariant_ops(loop: loops.ForOp) -> list[Operation]:
    written = {name for op in loop.walk() if not op.results for name in loops.buffers_of(op)}
    moving, found = {loop.variable.data}, dict[object, None]()
    for op in loop.body.ops:
        steady = (
            (op.results or isinstance(op, compute.LetOp))
            and not op.regions
            and all(
                value.owner in found or value.owner.parent is not op.parent for value in op.operands
            )
            and all(moving.isdisjoint(index.vars) for index in indices_in(op))
            and written.isdisjoint(loops.buffers_of(op))
        )
        if steady:
            found[op] = None
        elif isinstance(op, compute.LetOp):
            moving.add(op.variable.data)
    return [op for op in loop.body.ops if op in found]


class Hoist(Pattern[loops.ForOp]):
    matches = loops.ForOp

    def rewrite(self, op: loops.ForOp, rewriter: PatternRewriter) -> None:
        outer = op.parent_op()
        if op.kind.data != "vector" or (isinstance(outer, loops.ForOp) and lanes_in_square(outer)):
            return
        steady = _invariant_ops(op)
        # A bare load costs no more than the register that would hold it.
        if all(isinstance(each, arith.ConstantOp | loops.LoadOp) for each in steady):
            return
        # An empty loop reads nothing, and a let needs a block of its own.
        skip_if_empty(op, always=any(isinstance(each, compute.LetOp) for each in steady))
        for each in steady:
            each.detach()
            rewriter.insert(each, InsertPoint.before(op))


@dataclass(frozen=True)
class HoistPass(PatternPass):
    """Moves the loads, checks and arithmetic that all lanes share out of vector loops."""

    name = "cinn-hoist"

    def patterns(self) -> list[RewritePattern]:
        return [Hoist()]
