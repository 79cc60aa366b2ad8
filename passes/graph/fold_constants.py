"""Computes at build time what depends only on weights, by the operator's own formula."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.pattern_rewriter import RewritePattern

from cinn_dialects.dialects import mir
from cinn_dialects.ops.instructs import function_of
from cinn_dialects.passes.graph.editing import InstructPattern, is_view, known, meaning_of, replace
from cinn_dialects.passes.graph.hoisting import Evaluate, evaluator
from cinn_dialects.passes.rewriting import PatternPass

# A result may be this much larger than its operands, or else it is cheaper to compute than to load.
_MOST_GROWTH, _ALWAYS_SMALL = 4, 1 << 16


class FoldConstants(InstructPattern):
    def __init__(self) -> None:
        self.functions: dict[Hashable, Evaluate] = {}

    def visit(self, op: mir.InstructOp) -> None:
        arrays = [array for operand in op.operands if (array := known(operand)) is not None]
        types = [mir.type_of(result) for result in op.results]
        sizes = [type.elements.value for type in types]
        if op.op_type == "full" or len(arrays) < len(op.operands) or op.settings.indices():
            return
        given = sum(array.size if any(array.strides) else 1 for array in arrays)
        is_small = sum(size or 0 for size in sizes) <= max(_MOST_GROWTH * given, _ALWAYS_SMALL)
        results = []
        if is_view(op) and any(arrays[0].strides):
            results = [arrays[0].reshape([extent.const for extent in types[0].shape])]
        elif is_small:
            results = self.evaluate(op, arrays, types)
        if results:
            replace(op, [self.editor.constant(*pair) for pair in zip(op.names.data, results)])

    def evaluate(
        self, op: mir.InstructOp, arrays: Sequence[np.ndarray], types: Sequence[mir.Type]
    ) -> list[np.ndarray]:
        """Nothing, if a check fails. The model then reports that when it runs."""
        if (key := meaning_of(op)) not in self.functions:
            self.functions[key] = evaluator(function_of(op))
        return self.functions[key](arrays)


@dataclass(frozen=True)
class FoldConstantsPass(PatternPass):
    """Replaces each instruct whose operands are all known with a weight."""

    name = "cinn-fold-constants"

    def patterns(self) -> list[RewritePattern]:
        return [FoldConstants()]
