"""Drops what no output needs. Inputs stay, because they are the model's signature."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import mir
from cinn_dialects.passes.graph.editing import callees_of, drop_uncalled, drop_unused
from cinn_dialects.passes.rewriting import Pattern, PatternPass


class DropDead(Pattern[mir.GraphOp]):
    matches = mir.GraphOp

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        called = callees_of(op)
        for each in list(op.body.ops):
            drop_unused(each)
        drop_uncalled(op.parent_op(), called)


@dataclass(frozen=True)
class DropDeadPass(PatternPass):
    """Drops the instructs and weights that no output needs, and functions that only they call."""

    name = "cinn-drop-dead"

    def patterns(self) -> list[RewritePattern]:
        return [DropDead()]
