"""Checks each instruct against its operator, which matters once symbolic sizes are fixed.

While sizes were open, two extents that had to agree were taken to be equal.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.attributes import NameAttr, location_of
from cinn_dialects.dialects.mir_attributes import SettingsAttr
from cinn_dialects.errors import CinnError, ShapeError, located
from cinn_dialects.ops.instructs import checked_type, infer
from cinn_dialects.passes.rewriting import Pattern, PatternPass


class InferShapes(Pattern[mir.GraphOp]):
    matches = mir.GraphOp

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        for each in op.body.ops:
            with located(location_of(each)):
                if isinstance(each, mir.InstructOp):
                    _check(each, op)
                for result in each.results:
                    checked_type(mir.type_of(result))


def _check(op: mir.InstructOp, graph: mir.GraphOp) -> None:
    try:
        name, attrs, types = infer(graph, op.op_type, [*map(mir.type_of, op.operands)], op.attrs)
        declared = [mir.type_of(result)._replace(place=None) for result in op.results]
        if types != declared:
            gives, expected = (", ".join(map(str, each)) for each in (types, declared))
            raise ShapeError(f"{name} gives {gives}, but the graph expects {expected}")
    except CinnError as error:
        error.message = f"in {op.names.data[0]}, {error.message}"
        raise
    op.operator, op.settings = NameAttr(name), SettingsAttr.of(attrs)


@dataclass(frozen=True)
class InferShapesPass(PatternPass):
    """Checks each instruct's attributes and types against its operator."""

    name = "cinn-infer-shapes"

    def patterns(self) -> list[RewritePattern]:
        return [InferShapes()]
