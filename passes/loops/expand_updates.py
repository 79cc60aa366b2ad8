"""Spells out each step of a reduction as loads, the reduction's arithmetic and stores."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops, reductions
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.passes.rewriting import Pattern, PatternPass


class ExpandUpdate(Pattern[loops.UpdateOp]):
    matches = loops.UpdateOp

    def rewrite(self, op: loops.UpdateOp, rewriter: PatternRewriter) -> None:
        build, names, at = Builder(op), op.buffers.data, op.subscripts.data
        state = [build.load(name, at, part.type) for name, part in zip(names, op.term)]
        state = reductions.combine(build, op.kind.data, state, op.term, op.in_order is not None)
        for name, value in zip(names, state):
            build.store(value, name, at)
        rewriter.erase(op)


@dataclass(frozen=True)
class ExpandUpdatesPass(PatternPass):
    """Turns each `loops.update` into loads, arithmetic and stores."""

    name = "cinn-expand-updates"

    def patterns(self) -> list[RewritePattern]:
        return [ExpandUpdate()]
