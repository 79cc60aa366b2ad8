"""Computes once what a graph asks for twice."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import mir
from cinn_dialects.passes.graph.editing import compact, meaning_of, operator_of, replace
from cinn_dialects.passes.rewriting import Pattern, PatternPass

# Not `max` and `min`, where the order decides between 0.0 and -0.0.
_COMMUTATIVE = ("add", "multiply")


def _key(op: mir.InstructOp) -> Hashable:
    operator = operator_of(op)
    if operator == "full" and (element := compact(op.results[0])) is not None:
        return element.tobytes(), *op.result_types
    if operator in _COMMUTATIVE and not op.attrs:
        return operator, frozenset(op.operands), *op.result_types
    return meaning_of(op), *op.operands


class MergeCommon(Pattern[mir.GraphOp]):
    matches = mir.GraphOp

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        firsts: dict[Hashable, mir.InstructOp] = {}
        for each in (each for each in op.instructs if not each.kernels and each.group is None):
            if (first := firsts.setdefault(_key(each), each)) is not each:
                replace(each, first.results)


@dataclass(frozen=True)
class MergeCommonPass(PatternPass):
    """Keeps the first of the instructs that have the same operator, attributes and operands."""

    name = "cinn-merge-common"

    def patterns(self) -> list[RewritePattern]:
        return [MergeCommon()]
