"""Drops instructs that change nothing, and merges neighbours that one can stand for.

No rule here changes a value, so `x + 0` stays: it turns -0.0 into 0.0.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.dtypes import DType
from cinn_dialects.ops.instructs import Editor
from cinn_dialects.ops.shapes import axes_in
from cinn_dialects.ops.windows import paddings
from cinn_dialects.passes.graph import transposes
from cinn_dialects.passes.graph.editing import (
    InstructPattern,
    attrs_of,
    compact,
    is_view,
    producer,
    replace,
    succeed,
)
from cinn_dialects.passes.rewriting import PatternPass

# It gives the value that stands for an instruct's result, or None if it does not apply.
Rule = Callable[[mir.InstructOp, Editor], SSAValue | None]

# When each operator gives back its only operand, given that the two have the same type.
_KEEPS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("broadcast_to", "cast", "concat", "sum", "tile"), lambda **_: True),
    "slice": lambda steps, **_: all(step == 1 for step in steps or ()),
    "pad": lambda pads, **_: all(before == after == 0 for before, after in pads),
    "scale": lambda scale, bias, **_: scale == 1 and bias == 0,
}
_REDUCTIONS = [f"reduce_{kind}" for kind in ("sum", "prod", "max", "min", "mean", "all", "any")]


def _has_result_type(op: mir.InstructOp, value: SSAValue) -> bool:
    return mir.type_of(value)[:2] == mir.type_of(op.results[0])[:2]


def _identity(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    if len(op.operands) != 1 or not _has_result_type(op, op.operands[0]):
        return None
    return op.operands[0] if is_view(op) or _KEEPS[op.op_type](**attrs_of(op)) else None


def _times_one(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    """x * 1 = 1 * x = x / 1 = x"""
    first, second = op.operands
    for x, factor in [(first, second), *[(second, first)] * (op.op_type == "multiply")]:
        if (array := compact(factor)) is None or not _has_result_type(op, x):
            continue
        if array.flat[0] == 1 and (array == 1).all():
            return x
    return None


def _dropout(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    attrs = attrs_of(op)
    if attrs["implementation"] == "upscale_in_train":
        return op.operands[0]
    return editor.one("scale", op.operands, scale=1 - attrs["probability"])


def _view_of_view(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    if not (inner := producer(op.operands[0])) or not is_view(inner):
        return None
    return editor.one("reshape", inner.operands, shape=mir.type_of(op.results[0]).shape)


def _view_of_reduction(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    """A view that puts the reduced axes back is `keepdims`."""
    if not (inner := producer(op.operands[0], *_REDUCTIONS)) or not op.operands[0].has_one_use():
        return None
    shape = mir.type_of(inner.operands[0]).shape
    axes = axes_in(attrs_of(inner)["axes"], len(shape))
    if mir.type_of(op.results[0]).shape != tuple(
        1 if a in axes else e for a, e in enumerate(shape)
    ):
        return None
    return editor.one(inner.op_type, inner.operands, **inner.attrs | {"keepdims": True})


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of one type is also a value of another."""
    if wide.is_float:
        return wide is narrow or wide.bytes > narrow.bytes
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]


def _cast_of_cast(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    if not (inner := producer(op.operands[0], "cast")):
        return None
    first, middle, last = (
        mir.type_of(v).dtype for v in (*inner.operands, *op.operands, *op.results)
    )
    # An integer that does not fit would wrap, but by way of a float it saturates.
    saturates = middle.is_float and first.is_integer and last.is_integer and not _holds(last, first)
    if saturates or not _holds(middle, first):
        return None
    return editor.one("cast", inner.operands, dtype=last)


def _pad_into_convolution(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    if not (pad := producer(op.operands[0], "pad")):
        return None
    border, own = attrs_of(pad), attrs_of(op)["padding"]
    pads = border["pads"]
    grows = all(isinstance(cells, int) and cells >= 0 for pair in pads for cells in pair)
    is_zero = border["mode"] == "constant" and border["value"] == 0
    if not grows or not is_zero or any(pads[0] + pads[1]) or isinstance(own, str):
        return None
    pairs = zip(paddings(own, len(pads) - 2), pads[2:])
    padding = [(inner[0] + outer[0], inner[1] + outer[1]) for inner, outer in pairs]
    operands = [*pad.operands, *op.operands[1:]]
    return editor.one(op.op_type, operands, **op.attrs | {"padding": padding})


_VIEW_RULES: tuple[Rule, ...] = (_identity, _view_of_view, _view_of_reduction)
_RULES: dict[str, tuple[Rule, ...]] = {
    **dict.fromkeys(_KEEPS, (_identity,)),
    "cast": (_identity, _cast_of_cast),
    "multiply": (_times_one,),
    "divide": (_times_one,),
    "dropout_infer": (_dropout,),
    "transpose": (transposes.compose, transposes.as_view, transposes.past_elementwise),
    "matmul": (transposes.into_matmul,),
    "conv2d": (_pad_into_convolution,),
    "depthwise_conv2d": (_pad_into_convolution,),
}


class CleanUp(InstructPattern):
    def visit(self, op: mir.InstructOp) -> None:
        self.editor.at(op)
        previous = op.prev_op
        for rule in _VIEW_RULES if is_view(op) else _RULES.get(op.op_type, ()):
            if (value := rule(op, self.editor)) is None:
                continue
            if op.prev_op is previous:
                return replace(op, [value])
            succeed(op, value)
            # What a rule has made may be simpler still.
            made = producer(value)
            return self.visit(made) if made else None


@dataclass(frozen=True)
class CleanUpPass(PatternPass):
    """Drops identities, and merges views, transposes, casts and zero pads with their neighbours."""

    name = "cinn-clean-up"

    def patterns(self) -> list[RewritePattern]:
        return [CleanUp()]
