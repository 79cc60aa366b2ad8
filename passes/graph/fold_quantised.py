"""Multiplies 8-bit tensors as they are, and moves their zero points and scales after the product.

With L a matrix product or a convolution, and 1 a tensor of ones:

    L(s (x - a), t (w - b)) = s t (L(x, w) - a L(1, w) - b L(x - a, 1))

The second term is a constant, and the third is not there for weights whose zero point is 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.dtypes import F32, I8, I32, U8, DType
from cinn_dialects.dialects.index import Index, product
from cinn_dialects.ops.windows import windows
from cinn_dialects.passes.graph.editing import (
    InstructPattern,
    attrs_of,
    known,
    producer,
    rank_of,
    succeed,
)
from cinn_dialects.passes.rewriting import PatternPass

# A sum of more products of bytes than this could wrap, where a sum of floats does not.
_MOST_TERMS = 1 << 15


class _Quantised(NamedTuple):
    """`scale * (data - zero)`, with a `zero` of type i32."""

    data: SSAValue
    zero: SSAValue | None
    scale: SSAValue | None


def _dtype(value: SSAValue) -> DType:
    return mir.type_of(value).dtype


def _shape(value: SSAValue) -> tuple[Index, ...]:
    return mir.type_of(value).shape


def _quantised(value: SSAValue, axis: int | None) -> _Quantised | None:
    """Its zero point and its scale may vary along one axis, counted from the end."""
    scale = zero = None
    if _dtype(value) is F32:
        if not (scaling := producer(value, "multiply")) or "axis" in scaling.attrs:
            return None
        if not (widening := producer(scaling.operands[0], "cast")):
            return None
        value, scale = widening.operands[0], scaling.operands[1]
    if (centring := producer(value, "subtract")) and "axis" not in centring.attrs:
        value, zero = centring.operands
    widening = producer(value, "cast")
    if _dtype(value) is not I32 or not widening or _dtype(widening.operands[0]) not in (U8, I8):
        return None
    data = widening.operands[0]
    for each in filter(None, (zero, scale)):
        shape = _shape(each)
        varying = [at - len(shape) for at, extent in enumerate(shape) if extent != 1]
        if len(shape) > rank_of(data) or any(
            at != axis or shape[at] != _shape(data)[at] for at in varying
        ):
            return None
    # The zero point must be one of the type's own numbers, since a border is filled with it.
    if zero and not (
        (narrow := producer(zero, "cast")) and _dtype(narrow.operands[0]) is _dtype(data)
    ):
        return None
    return _Quantised(data, zero, scale)


def _is_zero(zero: SSAValue | None, shift: int) -> bool:
    """Whether a zero point is known to be 0 once it is shifted."""
    array = known(zero.owner.operands[0]) if zero else np.zeros(1)  # type: ignore[union-attr]
    return array is not None and not (array.astype(int) + shift).any()


class FoldQuantised(InstructPattern):
    def visit(self, op: mir.InstructOp) -> None:
        if op.op_type not in ("matmul", "conv2d") or min(map(rank_of, op.operands[:2])) < 2:
            return
        attrs, (left, right, *bias) = attrs_of(op), op.operands
        is_conv = op.op_type == "conv2d"
        columns = -rank_of(right) if is_conv else -2 if attrs["trans_y"] else -1
        x, w = _quantised(left, None), _quantised(right, columns)
        deep = range(1, rank_of(right)) if is_conv else [-3 - columns]
        terms = product([_shape(right)[axis] for axis in deep]).value
        if not x or not w or attrs.pop("groups", 1) != 1 or not 0 < (terms or 0) <= _MOST_TERMS:
            return
        (data, x_zero), (weights, w_zero) = self._as(x, U8), self._as(w, I8)
        if is_conv and x_zero:
            data, attrs["padding"] = self._bordered(data, x_zero, weights, attrs), 0
        # What is one number for each column of the weights is laid along the result's columns.
        column = [-1, *[1] * (rank_of(right) - 2)] if is_conv else [-1]
        sums = self._apply(f"{op.op_type}_u8_i8", data, weights, **attrs)
        if x_zero:
            totals = self._apply("reduce_sum", self._wide(weights), axes=list(deep))
            shape = column if is_conv else [*_shape(totals)[:-1], 1, -1]
            totals = self._apply("reshape", totals, shape=shape)
            sums = self._less(sums, totals, self._apply("reshape", x_zero, shape=[]))
        if w_zero:
            one_column = list(_shape(right)[0 if is_conv else -2 :])
            one_column[columns] = Index.of(1)
            ones = self._apply("full", shape=one_column, value=1, dtype="i8")
            totals = self._apply(f"{op.op_type}_u8_i8", data, ones, **attrs)
            if x_zero:
                count = self._apply("full", shape=[], value=terms, dtype="i32")
                totals = self._less(totals, count, self._apply("reshape", x_zero, shape=[]))
            sums = self._less(sums, totals, self._apply("reshape", w_zero, shape=column))
        if x.scale and w.scale:
            scales = (
                self._apply("reshape", x.scale, shape=[]),
                self._apply("reshape", w.scale, shape=column),
            )
            sums = self._apply("cast", sums, dtype="f32")
            sums = self._apply("multiply", sums, self._apply("multiply", *scales))
        for each in bias:
            sums = self._apply("add", sums, self._apply("reshape", each, shape=column))
        succeed(op, sums)

    def _apply(self, op_type: str, *operands: SSAValue, **attrs: Any) -> SSAValue:
        return self.editor.one(op_type, operands, **attrs)

    def _wide(self, value: SSAValue) -> SSAValue:
        return self._apply("cast", value, dtype="i32")

    def _less(self, value: SSAValue, *factors: SSAValue) -> SSAValue:
        return self._apply("subtract", value, self._apply("multiply", *factors))

    def _as(self, given: _Quantised, dtype: DType) -> tuple[SSAValue, SSAValue | None]:
        """The same differences, from data of this type. A zero point of 0 is left out."""
        data, zero, _ = given
        shift = int(dtype.limits[0] - _dtype(data).limits[0])
        is_zero = _is_zero(zero, shift)
        if shift:
            offset = self._apply("full", shape=[], value=shift, dtype="i32")
            data = self._apply("cast", self._apply("add", self._wide(data), offset), dtype=dtype)
            zero = self._apply("add", zero, offset) if zero else offset
        return data, None if is_zero else zero

    def _bordered(
        self, x: SSAValue, zero: SSAValue, w: SSAValue, attrs: dict[str, Any]
    ) -> SSAValue:
        """With its zero point around it. Bytes wrap, so that is a border of zeros on `x - zero`."""
        geometry = (attrs[name] for name in ("stride", "dilation", "padding"))
        pads = [
            [each.before, each.after] for each in windows(_shape(x)[2:], _shape(w)[2:], *geometry)
        ]
        if all(pad == 0 for pair in pads for pad in pair):
            return x
        zero = self._apply("cast", zero, dtype="u8")
        padded = self._apply("pad", self._apply("subtract", x, zero), pads=[[0, 0], [0, 0], *pads])
        return self._apply("add", padded, zero)


@dataclass(frozen=True)
class FoldQuantisedPass(PatternPass):
    """Turns products of dequantised or centred 8-bit tensors into products of the bytes."""

    name = "cinn-fold-quantised"

    def patterns(self) -> list[RewritePattern]:
        return [FoldQuantised()]
