"""Interchanges loops so that the innermost one walks memory in order.

for j: for i: Y[i, j] = X[i, j]  =>  for i: for j: Y[i, j] = X[i, j]
"""

import sys
from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.authoring import (
    Pattern,
    PatternPass,
    accesses,
    can_swap,
    location_of,
    loops,
    perfect_nest,
    swap,
)


def jumps(loop: loops.ForOp) -> int:
    """How many accesses would skip through memory if this loop were the innermost."""
    return sum(access.stride(loop) not in (-1, 0, 1) for access in accesses(loop))


@dataclass
class Interchange(Pattern[loops.ForOp]):
    matches = loops.ForOp
    explain: bool = False

    def rewrite(self, op: loops.ForOp, rewriter: PatternRewriter) -> None:
        innermost = perfect_nest(op)[-1]
        # A loop of another kind is where a schedule wanted it.
        if not op.kind.data == innermost.kind.data == "serial" or jumps(op) >= jumps(innermost):
            return
        if any(isinstance(inner, loops.ForOp) for inner in innermost.body.walk()):
            return
        if verdict := can_swap(op, innermost):
            swap(op, innermost)
        elif self.explain:
            print(f"{location_of(op)}: {op.variable.data} stays: {verdict.reason}", file=sys.stderr)


@dataclass(frozen=True)
class LoopOrderPass(PatternPass):
    """Moves innermost the loop that walks memory in order; `explain` says where it may not."""

    name = "loop-order"
    explain: bool = False

    def patterns(self) -> list[RewritePattern]:
        return [Interchange(self.explain)]
