"""Folds batch norms, and scales and shifts by constants, into the weights beside them.

A chain of such instructs is one `x * scale + shift`, worked out in float64. It goes into the
contraction before it, or else into the one after it, or else becomes one multiply and one add.
Weights may be shared, so they are never changed: the contraction gets new ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from cinn_dialects.dialects import mir
from cinn_dialects.ops.windows import paddings
from cinn_dialects.passes.graph.editing import (
    InstructPattern,
    attrs_of,
    compact,
    drop_unused,
    known,
    only_user,
    producer,
    rank_of,
    replace,
    succeed,
)
from cinn_dialects.passes.rewriting import PatternPass

_CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv2d_transpose")
_CONTRACTIONS = (*_CONVOLUTIONS, "matmul")
# A larger `full` is not spelt out as a weight.
_LARGEST_FULL = 1 << 10
# `(x - mean) * scale` is exact near a large mean, where `x * scale + shift` would lose its digits.
_LARGEST_SHIFT = 1 << 10


class Affine(NamedTuple):
    """`x * scale + shift`. Both arrays have the rank of `x`."""

    x: SSAValue
    scale: np.ndarray
    shift: np.ndarray | None
    # The arithmetic operations that it stands for, and the largest shift on the way.
    steps: int
    largest: float

    @property
    def axes(self) -> set[int]:
        """Those along which it varies."""
        arrays = (each for each in (self.scale, self.shift) if each is not None)
        return {axis for each in arrays for axis, extent in enumerate(each.shape) if extent > 1}

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def is_foldable(self) -> bool:
        """It is by channel or uniform, and its numbers are ordinary ones of the tensor's type."""
        limits, sizes = np.finfo(mir.type_of(self.x).dtype.numpy), np.abs(self.scale)
        in_range = self.largest <= limits.max and (sizes <= limits.max).all()
        return bool(in_range) and len(self.axes) <= 1

    def then(self, other: Affine) -> Affine:
        shift = other.shift
        if self.shift is not None:
            shift = self.shift * other.scale + (0 if shift is None else shift)
        largest = max(_largest(shift), self.largest, other.largest)
        return Affine(self.x, self.scale * other.scale, shift, self.steps + other.steps, largest)


def _largest(shift: np.ndarray | None) -> float:
    return 0 if shift is None else float(np.abs(shift).max())


def _batch_norm(op: mir.InstructOp, rank: int) -> tuple[np.ndarray, np.ndarray] | None:
    arrays = [array for each in op.operands[1:] if (array := compact(each)) is not None]
    if len(arrays) < len(op.operands[1:]):
        return None
    scale, bias, mean, variance = (a.astype(float).reshape(-1, *[1] * (rank - 2)) for a in arrays)
    scale = scale / np.sqrt(variance + attrs_of(op)["epsilon"])
    return scale, bias - mean * scale


def _by_constant(op: mir.InstructOp, rank: int) -> tuple[SSAValue, object, object] | None:
    """The tensor, the scale and the shift of a binary operator that has one known operand."""
    is_left = compact(op.operands[1]) is None
    constant, x = op.operands if is_left else reversed(op.operands)
    array, axis = compact(constant), attrs_of(op)["axis"]
    if array is None or max(array.shape, default=1) < array.size:
        return None
    if axis != -1 and array.ndim < rank:
        array = array.reshape((*array.shape, *[1] * rank)[: rank - axis])
    array = array.astype(float)
    if op.op_type == "divide":
        return None if is_left else (x, 1 / array, None)
    if op.op_type == "subtract":
        return (x, -1, array) if is_left else (x, 1, -array)
    return (x, array, None) if op.op_type == "multiply" else (x, 1, array)


def _affine(op: mir.InstructOp) -> Affine | None:
    dtype, shape, _ = mir.type_of(op.results[0])
    parts: tuple[SSAValue, object, object] | None = None
    if not dtype.is_float:
        return None
    if op.op_type in ("add", "subtract", "multiply", "divide"):
        parts = _by_constant(op, len(shape))
    elif op.op_type == "scale":
        attrs = attrs_of(op)
        shift = attrs["bias"] * (1 if attrs["bias_after_scale"] else attrs["scale"])
        parts = op.operands[0], attrs["scale"], shift or None
    elif op.op_type == "batch_norm" and (arrays := _batch_norm(op, len(shape))):
        parts = op.operands[0], *arrays
    if parts is None or mir.type_of(parts[0]).shape != shape:
        return None
    scale = np.array(parts[1], float, ndmin=len(shape))
    shift = None if parts[2] is None else np.array(parts[2], float, ndmin=len(shape))
    steps = 3 if op.op_type == "batch_norm" else 2 if op.op_type == "scale" and parts[2] else 1
    found = Affine(parts[0], scale, shift, steps, _largest(shift))
    return found if found.is_foldable else None


def _chain(op: mir.InstructOp, affine: Affine) -> tuple[mir.InstructOp, Affine]:
    """The last instruct that can join the first, and what they all come to."""
    tiny = np.finfo(mir.type_of(affine.x).dtype.numpy).tiny
    while (user := only_user(op.results[0])) and (step := _affine(user)):
        joined = affine.then(step)
        # Two ordinary scales may have a product that underflows.
        smaller = np.minimum(abs(affine.scale), abs(step.scale))
        vanishes = (abs(joined.scale) < tiny) & (smaller >= tiny)
        if step.x is not op.results[0] or not joined.is_foldable or vanishes.any():
            break
        op, affine = user, joined
    return op, affine


def _weights(op: mir.InstructOp, number: int) -> np.ndarray | None:
    array = known(op.operands[number])
    if array is None or not array.size or (array.size > _LARGEST_FULL and not any(array.strides)):
        return None
    return array


def _bias(op: mir.InstructOp) -> np.ndarray | None:
    if len(op.operands) > 2:
        return known(op.operands[2])
    return np.zeros(mir.type_of(op.results[0]).shape[1].const)


def _along_filters(op: mir.InstructOp, channels: np.ndarray, is_output: bool) -> np.ndarray:
    """One number for each of a convolution's outputs or inputs, in line with its filters."""
    first, second, *window = (extent.const for extent in mir.type_of(op.operands[1]).shape)
    # The first axis of the filters has all its channels, and the second those of one group.
    if channels.size == 1 or is_output != (op.op_type == "conv2d_transpose"):
        return channels.reshape(-1, 1, *[1] * len(window))
    groups = channels.reshape(-1, second, *[1] * len(window))
    return groups.repeat(first // len(groups), axis=0)


def _along_matrix(op: mir.InstructOp, number: int, line: np.ndarray, is_output: bool) -> np.ndarray:
    """The same for an operand of a matmul, along its own axis or along the one that is summed."""
    is_last = is_output == ((number == 1) != attrs_of(op)[("trans_x", "trans_y")[number]])
    return line.reshape(-1) if is_last else line.reshape(-1, 1)


class FoldScales(InstructPattern):
    def visit(self, op: mir.InstructOp) -> None:
        with np.errstate(all="ignore"):
            if not (first := _affine(op)):
                return
            last, affine = _chain(op, first)
            if self._fold_back(last, affine) or affine.largest > _LARGEST_SHIFT:
                return
            steps = affine.scales + (affine.shift is not None)
            # A sum's last bits are not fixed anyway, so it need not be divided exactly.
            is_cheaper = op.op_type == "divide" and producer(affine.x, *_CONTRACTIONS)
            if not self._fold_forward(last, affine) and (steps < affine.steps or is_cheaper):
                self._finish(last, affine)

    def _finish(self, last: mir.InstructOp, affine: Affine) -> None:
        """Replaces a chain with a multiply and an add, where they are needed."""
        editor, value, name = self.editor.at(last), affine.x, last.names.data[0]
        dtype, scale = mir.type_of(value).dtype.numpy, affine.scale if affine.scales else None
        for op_type, role, array in (("multiply", "scale", scale), ("add", "shift", affine.shift)):
            if array is not None:
                lead = next((axis for axis, e in enumerate(array.shape) if e > 1), array.ndim)
                array = np.asarray(array.reshape(array.shape[lead:]), dtype, order="C")
                value = editor.one(op_type, [value, editor.constant(f"{name}_{role}", array)])
        if value is affine.x:
            replace(last, [value])
        else:
            succeed(last, value)

    def _fold_back(self, last: mir.InstructOp, affine: Affine) -> bool:
        if not (op := producer(affine.x, *_CONTRACTIONS)) or not affine.x.has_one_use():
            return False
        if op.op_type == "matmul":
            rank = rank_of(affine.x)
            for number, axis in ((1, rank - 1), (0, rank - min(rank_of(op.operands[1]), 2))):
                fits = rank_of(op.operands[number]) > 1 and affine.axes <= {axis} and affine.scales
                if fits and self._update(op, number, _along_matrix(op, number, affine.scale, True)):
                    self._finish(last, affine._replace(scale=np.ones(())))
                    return True
            return False
        is_open = any(extent.terms for extent in mir.type_of(op.operands[1]).shape)
        if is_open or not affine.axes <= {1} or (bias := _bias(op)) is None:
            return False
        shift = 0 if affine.shift is None else affine.shift.ravel()
        has_bias = len(op.operands) > 2 or affine.shift is not None
        new_bias = bias * affine.scale.ravel() + shift if has_bias else None
        if done := self._update(op, 1, _along_filters(op, affine.scale, True), new_bias):
            succeed(last, affine.x)
        return done

    def _fold_forward(self, last: mir.InstructOp, affine: Affine) -> bool:
        value = last.results[0]
        if not (op := only_user(value)) or op.op_type not in _CONTRACTIONS:
            return False
        if op.operands[0] is not value or (weights := _weights(op, 1)) is None:
            return False
        bias = None
        if op.op_type == "matmul":
            summed = rank_of(value) - 1 - bool(attrs_of(op)["trans_x"] and rank_of(value) > 1)
            if affine.shift is not None or weights.ndim < 2 or not affine.axes <= {summed}:
                return False
            factors = _along_matrix(op, 1, affine.scale, False)
        elif not affine.axes <= {1}:
            return False
        else:
            factors = _along_filters(op, affine.scale, False)
        if affine.shift is not None:
            if not _sees_no_border(op) or (bias := _bias(op)) is None:
                return False
            terms = weights * _along_filters(op, affine.shift, False)
            bias = bias + terms.reshape(len(weights), -1).sum(axis=1)
        if done := self._update(op, 1, factors, bias):
            replace(last, [affine.x])
        return done

    def _update(
        self, op: mir.InstructOp, number: int, factors: np.ndarray, bias: np.ndarray | None = None
    ) -> bool:
        """Scales a contraction's weights and gives it a bias, if all the numbers stay finite."""
        new, dtype = {}, mir.type_of(op.results[0]).dtype.numpy
        if (factors != 1).any():
            if (weights := _weights(op, number)) is None:
                return False
            new[number] = np.multiply(weights, factors, out=np.empty(weights.shape, dtype))
        new |= {} if bias is None else {2: bias.astype(dtype)}
        if not all(np.isfinite(array).all() for array in new.values()):
            return False
        editor, old = self.editor.at(op), list(op.operands)
        operands = dict(enumerate(old))
        for at, array in new.items():
            name = f"{op.names.data[0]}_bias" if at == 2 else f"{mir.name_of(old[at])}_scaled"
            operands[at] = editor.constant(name, array)
        op.operands = list(operands.values())
        for value in old:
            drop_unused(value.owner)  # type: ignore[arg-type]
        return True


def _sees_no_border(op: mir.InstructOp) -> bool:
    """Whether each result sums as many inputs. A border's zeros would miss a shift."""
    padding = attrs_of(op)["padding"]
    if op.op_type == "conv2d_transpose" or isinstance(padding, str):
        return False
    return all(pair == (0, 0) for pair in paddings(padding, rank_of(op.operands[0]) - 2))


@dataclass(frozen=True)
class FoldScalesPass(PatternPass):
    """Folds batch norms and constant scales and shifts into weights, or else into each other."""

    name = "cinn-fold-scales"

    def patterns(self) -> list[RewritePattern]:
        return [FoldScales()]
