"""Gives each dot product the target's instruction, or else its formula, and spells out bf16."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops, narrow
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import lanes_of
from cinn_dialects.dialects.operations import operation_of
from cinn_dialects.passes import dots
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase

_FEWEST_LANES = 4


@dataclass
class ExpandDot(Pattern[Operation]):
    matches = (narrow.DotU8I8Op, narrow.DotBf16Op)
    portable: bool = False

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        name, result, target = operation_of(op) or "", op.results[0], loops.target_of(op)
        fits = _FEWEST_LANES <= lanes_of(result) <= target.vector_bytes // 4
        if self.portable or name not in target.dots or not fits:
            return rewriter.replace(op, [], [dots.DOTS[name].portable(Builder(op), *op.operands)])
        # The instruction adds to a sum.
        user = result.get_user_of_unique_use()
        last = user if user is not None and operation_of(user) == "add" else op
        build = Builder(last)
        others = [each for each in last.operands if each is not result]
        start = build.like(0, result) if last is op else others[0]
        last.results[0].replace_all_uses_with(build.intrinsic(f"add_{name}", start, *op.operands))
        for each in dict.fromkeys([last, op]):
            erase(each)


class ExpandBf16(Pattern[Operation]):
    matches = (narrow.RoundBf16Op, narrow.PackBf16Op)

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        formula = getattr(dots, operation_of(op) or "")
        rewriter.replace(op, [], [formula(Builder(op), *op.operands)])


@dataclass(frozen=True)
class ExpandDotsPass(PatternPass):
    """Turns dot products into instructions or formulas, and bf16's rounding into arithmetic."""

    name = "cinn-expand-dots"

    def patterns(self) -> list[RewritePattern]:
        return [ExpandDot(), ExpandBf16()]
