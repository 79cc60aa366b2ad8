"""The rules of `cinn-clean-up` for transposes: composing, cancelling and absorbing them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from cinn_dialects.dialects import mir
from cinn_dialects.ops.instructs import Editor
from cinn_dialects.ops.shapes import axes_in
from cinn_dialects.passes.graph.editing import attrs_of, compact, producer, rank_of

# The operators that treat every element alike, and broadcast as NumPy does.
_ELEMENTWISE = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    cast cbrt ceil clip clz cos cosh divide elu equal erf exp expm1 floor floor_divide gelu
    greater_equal greater_than hard_sigmoid hard_swish is_close is_finite is_inf is_nan leaky_relu
    left_shift less_equal less_than log log10 log1p log2 logical_and logical_not logical_or
    logical_right_shift logical_xor max min mish mod multiply negative not_equal popc pow prelu
    reciprocal relu relu6 remainder right_shift round rsqrt scale select sigmoid sign sin sinh
    softplus sqrt subtract sum swish tan tanh trunc trunc_divide
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
# How many instructs a transpose may pass, which keeps the search linear in the graph's size.
_MOST_PASSED = 24


def _order(op: mir.InstructOp) -> list[int]:
    rank, axes = rank_of(op.results[0]), attrs_of(op)["axes"]
    return list(reversed(range(rank))) if axes is None else axes_in(axes, rank)


def _source(value: SSAValue, order: Sequence[int]) -> SSAValue | None:
    """What a value is the transpose of, if transposing it in this order gives that back."""
    op = producer(value, "transpose")
    undoes = op and rank_of(value) == len(order) and _order(op) == np.argsort(order).tolist()
    return op.operands[0] if op and undoes else None


def compose(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    """transpose(transpose(x)) = transpose(x)"""
    if not (inner := producer(op.operands[0], "transpose")):
        return None
    return editor.one("transpose", inner.operands, axes=[_order(inner)[a] for a in _order(op)])


def as_view(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    """No element moves when only axes of extent 1 do."""
    shape = mir.type_of(op.results[0]).shape
    moved = [axis for axis, extent in zip(_order(op), shape) if extent != 1]
    return editor.one("reshape", op.operands, shape=shape) if moved == sorted(moved) else None


def into_matmul(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    """matmul(transpose(x), y) = matmul(x, y, trans_x=true), if only the last two axes swap."""
    operands, attrs = list(op.operands), attrs_of(op)
    for number, flag in enumerate(("trans_x", "trans_y")):
        last = rank_of(operands[number]) - 1
        if source := _source(operands[number], [*range(last - 1), last, last - 1]):
            operands[number], attrs[flag] = source, not attrs[flag]
    return None if operands == list(op.operands) else editor.one("matmul", operands, **attrs)


def _between(op: mir.InstructOp) -> list[mir.InstructOp] | None:
    """The elementwise instructs that lead to a transpose from constants and from its inverses.

    Each comes after its operands, and nothing else uses them.
    """
    order, met, found = _order(op), set[mir.InstructOp](), list[mir.InstructOp]()

    def reach(value: SSAValue) -> bool:
        if value.owner in met or _source(value, order) or compact(value) is not None:
            return True
        each = producer(value)
        if not each or each.op_type not in ELEMENTWISE or "axis" in each.attrs:
            return False
        met.add(each)
        if len(met) > _MOST_PASSED or not all(map(reach, each.operands)):
            return False
        found.append(each)
        return True

    if not reach(op.operands[0]) or any(rank_of(each.results[0]) != len(order) for each in found):
        return None
    uses = (use for each in found for use in each.results[0].uses)
    return found if all(use.operation in met or use.operation is op for use in uses) else None


def past_elementwise(op: mir.InstructOp, editor: Editor) -> SSAValue | None:
    """transpose(f(transpose(x), w)) = f(x, transpose(w)), where the two transposes cancel."""
    if not (between := _between(op)):
        return None
    order, moved = _order(op), dict[SSAValue, SSAValue]()

    def transposed(value: SSAValue) -> SSAValue:
        if (array := compact(value, len(order))) is None:
            return _source(value, order) or value
        name, shape = mir.name_of(value), mir.type_of(value).shape
        if array.size > 1:
            return editor.constant(name, np.ascontiguousarray(array.transpose(order)))
        extents = [(1, *shape)[max(axis - len(order) + len(shape) + 1, 0)] for axis in order]
        return editor.one("full", [], name, shape=extents, value=array.item(), dtype=array.dtype)

    for each in between:
        moved |= {v: transposed(v) for v in dict.fromkeys(each.operands) if v not in moved}
        operands = [moved[value] for value in each.operands]
        moved[each.results[0]] = editor.one(each.op_type, operands, *each.names.data, **each.attrs)
    return moved[op.operands[0]]
