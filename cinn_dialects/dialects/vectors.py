"""The ops of the `loops` dialect that work on vector values.

Arithmetic on vectors is `arith` and `math`; xDSL's comparisons and select take only scalars.
"""

from __future__ import annotations

from xdsl.dialects.builtin import DenseArrayBase, VectorType, f32, i1, i32
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from cinn_dialects.dialects.attributes import NameAttr
from cinn_dialects.dialects.dtypes import dtype_of, lanes_of
from cinn_dialects.dialects.scoping import invalid

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
INTRINSICS = {
    "max_or_second": "the first operand where it is greater, and otherwise the second",
    "min_or_second": "the first operand where it is less, and otherwise the second",
    "scale": "x * 2**n, for a whole number n given as a float, with |n| at most twice the bias",
    "shift_left": "an integer shifted left",
    "shift_right": "an integer shifted right, keeping its sign",
    "add_dot_bf16": "the first operand plus `compute.dot_bf16` of the others",
    "add_dot_u8_i8": "the first operand plus `compute.dot_u8_i8` of the others",
}


def verify_mask(op: Operation, mask: SSAValue | None, value: SSAValue) -> None:
    if mask is not None and (not lanes_of(value) or mask.type != VectorType(i1, [lanes_of(value)])):
        invalid(op, "needs a mask of i1 with one lane for each lane of its value")


# Two numbers of this size together are loaded into every pair of lanes by one instruction.
PAIR_BYTES = 8


class _VectorOp(IRDLOperation):
    result = result_def(VectorType)

    traits = traits_def(Pure())


@irdl_op_definition
class BroadcastOp(_VectorOp):
    """A scalar in every lane."""

    name = "loops.broadcast"
    value = operand_def()
    assembly_format = "$value attr-dict `:` type($value) `to` type($result)"

    def verify_(self) -> None:
        if self.value.type != self.result.type.element_type:
            invalid(self, "needs a scalar of its element type")


@irdl_op_definition
class LanesOp(_VectorOp):
    """The integers 0, 1, 2 and so on."""

    name = "loops.lanes"
    assembly_format = "attr-dict `:` type($result)"


@irdl_op_definition
class CompareOp(_VectorOp):
    """Compares lane by lane. Only `ne` is true for NaN."""

    name = "loops.compare"
    predicate = prop_def(NameAttr)
    lhs = operand_def(VectorType)
    rhs = operand_def(VectorType)
    assembly_format = (
        "$predicate `,` $lhs `,` $rhs attr-dict `:` functional-type(operands, results)"
    )

    def verify_(self) -> None:
        if self.predicate.data not in COMPARISONS or self.lhs.type != self.rhs.type:
            invalid(self, f"needs one of {', '.join(COMPARISONS)} and operands of one type")
        verify_mask(self, self.result, self.lhs)


@irdl_op_definition
class SelectOp(_VectorOp):
    """Each lane from `lhs` where the mask is true, and otherwise from `rhs`."""

    name = "loops.select"
    mask = operand_def(VectorType)
    lhs = operand_def(VectorType)
    rhs = operand_def(VectorType)
    assembly_format = "$mask `,` $lhs `,` $rhs attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        if not self.lhs.type == self.rhs.type == self.result.type:
            invalid(self, "needs values and a result of one type")
        verify_mask(self, self.mask, self.result)


@irdl_op_definition
class ShuffleOp(_VectorOp):
    """Picks lanes from two vectors, numbered through `lhs` and then `rhs`."""

    name = "loops.shuffle"
    lhs = operand_def(VectorType)
    rhs = operand_def(VectorType)
    picks = prop_def(DenseArrayBase.constr(i32))
    assembly_format = "$lhs `,` $rhs $picks attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        picks = self.picks.get_values()
        if len(picks) != lanes_of(self.result) or not all(
            0 <= pick < 2 * lanes_of(self.lhs) for pick in picks
        ):
            invalid(self, "must pick one lane of its operands for each lane of its result")


@irdl_op_definition
class LookupOp(_VectorOp):
    """In each lane, the entry of a table as long as the vector that the index's low bits pick."""

    name = "loops.lookup"
    index = operand_def(VectorType)
    table = prop_def(DenseArrayBase.constr(f32))
    assembly_format = "$table `[` $index `]` attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        lanes = len(self.table.get_values())
        if (self.index.type, self.result.type) != (
            VectorType(i32, [lanes]),
            VectorType(f32, [lanes]),
        ):
            invalid(self, "needs an i32 index and an f32 result with one lane for each entry")


@irdl_op_definition
class ExtractOp(IRDLOperation):
    """The first lane."""

    name = "loops.extract"
    value = operand_def(VectorType)
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($value) `to` type($result)"

    def verify_(self) -> None:
        if self.result.type != dtype_of(self.value).type:
            invalid(self, "must give its element type")


@irdl_op_definition
class IntrinsicOp(_VectorOp):
    """An operation that some instruction sets have, and that has a portable form in the others."""

    name = "loops.intrinsic"
    intrinsic = prop_def(NameAttr)
    args = var_operand_def(VectorType)
    assembly_format = "$intrinsic `(` $args `)` attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        if self.intrinsic.data not in INTRINSICS:
            invalid(self, f"must name one of {', '.join(INTRINSICS)}")


OPS = (BroadcastOp, LanesOp, CompareOp, SelectOp, ShuffleOp, LookupOp, ExtractOp, IntrinsicOp)
