"""Finds the norms and activations that exporters write out as arithmetic.

Instructs are visited in order, so a rule may build on what an earlier one has left: a norm takes
its scale and then its bias, and `clip(x + 3, 0, 6) / 6 * x` becomes a hard swish in three steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.index import product
from cinn_dialects.passes.graph.editing import InstructPattern, succeed
from cinn_dialects.passes.graph.matching import (
    ARITHMETIC,
    Found,
    Matcher,
    Sum,
    call,
    number,
    tensor,
    whole,
)
from cinn_dialects.passes.rewriting import PatternPass

Attrs = dict[str, Any]


class Rule(NamedTuple):
    """The operands are `x` and, if the pattern has them, `scale` and `bias`."""

    op_type: str
    pattern: Sum
    # The attributes, or a function that works them out and gives None if the rule does not apply.
    attrs: Attrs | Callable[[Found], Attrs | None] | None = None


def _shape(value: SSAValue) -> Sequence[Any]:
    return mir.type_of(value).shape


def _norm(found: Found) -> Attrs | None:
    axes, rank = found["axes"], len(_shape(found["x"]))
    is_trailing = axes and axes == list(range(rank - len(axes), rank))
    return {"axis": -len(axes), "epsilon": found["epsilon"]} if is_trailing else None


def _same_norm(found: Found) -> Attrs | None:
    return found["norm"].attrs if found["norm"].results[0].has_one_use() else None


def _softmax(found: Found) -> Attrs | None:
    axes, rank = found["axes"], len(_shape(found["x"]))
    return {"axis": axes[0] - rank} if len(axes) == 1 else None


def _mean(found: Found) -> Attrs | None:
    count = product([_shape(found["x"])[axis] for axis in found["axes"]]).value
    total = found["total"].results[0]
    is_mean = count and Matcher(total).is_close(1 / count, found["factor"])
    return found["total"].attrs if is_mean and total.has_one_use() else None


def _ramp(top: float) -> Callable[[Found], Attrs]:
    return lambda found: {name: found[name] / top for name in ("slope", "offset")}


def _is_weight(value: SSAValue) -> bool:
    return isinstance(value.owner, mir.WeightOp)


def _rules() -> list[Rule]:
    x, scale, bias = tensor("x"), tensor("scale", _is_weight), tensor("bias", _is_weight)

    def over_axes(kind: str, operand: Sum) -> Sum:
        return call(f"reduce_{kind}", operand, keepdims=True)

    def inverse_root(square: Sum) -> Sum:
        return whole(square + number("epsilon")) ** -0.5

    def norm(op_type: str, *operands: Sum) -> Sum:
        return call(op_type, *operands, name="norm")

    mean = over_axes("mean", x)
    centred = whole(x - mean)
    by_deviation = inverse_root(over_axes("mean", centred**2))
    layer_norms = (
        centred * by_deviation,
        (x - mean) * inverse_root(over_axes("mean", x**2) - mean**2),
    )
    rms_norm = x * inverse_root(over_axes("mean", x**2))
    # TensorFlow works out one factor for `x` and its mean.
    gain = whole(by_deviation * scale)
    powers = call("exp", x - over_axes("max", x))
    cubic = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    line = number("slope") * x + number("offset")
    return [
        Rule("reduce_mean", number("factor") * call("reduce_sum", x, name="total"), _mean),
        *(
            Rule("layer_norm", each * factor, _norm)
            for each in layer_norms
            for factor in (1, scale)
        ),
        Rule("layer_norm", x * gain + bias - mean * gain, _norm),
        Rule("layer_norm", norm("layer_norm", x) * scale, _same_norm),
        Rule("layer_norm", norm("layer_norm", x) + bias, _same_norm),
        Rule("layer_norm", norm("layer_norm", x, scale) + bias, _same_norm),
        # After the layer norm, which is the RMS norm of a centred tensor.
        *(Rule("rms_norm", rms_norm * factor, _norm) for factor in (1, scale)),
        Rule("rms_norm", norm("rms_norm", x) * scale, _same_norm),
        Rule("softmax", powers / over_axes("sum", powers), _softmax),
        Rule("gelu", 0.5 * x * (1 + call("erf", x / math.sqrt(2)))),
        Rule("gelu", 0.5 * x * (1 + call("tanh", cubic)), {"approximate": True}),
        Rule("sigmoid", whole(1 + call("exp", -1 * x)) ** -1),
        Rule("swish", x / whole(1 + call("exp", -1 * x))),
        Rule("swish", x * call("sigmoid", x)),
        Rule("swish", x * call("sigmoid", number("beta") * x), lambda f: {"beta": f["beta"]}),
        Rule("hard_swish", x * call("relu6", x + 3) / 6),
        Rule("hard_swish", x * call("hard_sigmoid", x, slope=1 / 6, offset=0.5)),
        Rule("hard_sigmoid", call("relu6", line) / 6, _ramp(6)),
        Rule("hard_sigmoid", call("clip", line, low=0, high=1), _ramp(1)),
        Rule("hard_sigmoid", call("min", call("relu", line), 1), _ramp(1)),
        Rule("hard_sigmoid", call("max", call("min", line, 1), 0), _ramp(1)),
        Rule("relu6", call("clip", x, low=0, high=6)),
        Rule("relu6", call("min", call("relu", x), 6)),
        Rule("relu6", call("max", call("min", x, 6), 0)),
        Rule("relu", call("max", x, 0)),
        *(Rule("relu", call("clip", x, low=0, high=high)) for high in (None, math.inf)),
    ]


_RULES = _rules()
_ROOTS = (*ARITHMETIC, "clip", "max", "min")


class Recognise(InstructPattern):
    def visit(self, op: mir.InstructOp) -> None:
        result = op.results[0]
        if op.op_type not in _ROOTS or not mir.type_of(result).dtype.is_float:
            return
        matcher = Matcher(result)
        for op_type, pattern, attrs in _RULES:
            for found in matcher.matches(pattern):
                settings = attrs(found) if callable(attrs) else attrs or {}
                # Broadcasting must not have made the result larger than the operator's.
                fits = op_type == "reduce_mean" or _shape(result) == _shape(found["x"])
                if settings is not None and fits:
                    return succeed(op, self.editor.one(op_type, self._operands(found), **settings))

    def _operands(self, found: Found) -> list[SSAValue]:
        if "bias" in found and "scale" not in found:
            dtype = mir.type_of(found["x"]).dtype
            found["scale"] = self.editor.one("full", [], "one", shape=[], value=1, dtype=dtype)
        return [found[name] for name in ("x", "scale", "bias") if name in found]


@dataclass(frozen=True)
class RecognisePass(PatternPass):
    """Replaces the arithmetic of a norm, a softmax or an activation with its operator."""

    name = "cinn-recognise"

    def patterns(self) -> list[RewritePattern]:
        return [Recognise()]
