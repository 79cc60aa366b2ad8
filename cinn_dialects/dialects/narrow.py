"""The ops of the `compute` dialect on narrow numbers that lie in 32-bit words."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import IRDLOperation, irdl_op_definition, result_def, traits_def, var_operand_def
from xdsl.traits import Pure

from cinn_dialects.dialects.dtypes import F32, I32, DType, dtype_of
from cinn_dialects.dialects.scoping import invalid


class NarrowOp(IRDLOperation):
    WORD: ClassVar[DType] = F32
    ARITY: ClassVar[int] = 2

    args = var_operand_def()
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$args attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        types = (self.result.type,) * self.ARITY
        if tuple(self.operand_types) != types or dtype_of(self.result) is not self.WORD:
            invalid(self, f"needs {self.ARITY} operands and a result of one type, {self.WORD}")


@irdl_op_definition
class RoundBf16Op(NarrowOp):
    """The nearest bfloat16 number, still as an f32."""

    name = "compute.round_bf16"
    ARITY: ClassVar[int] = 1


@irdl_op_definition
class PackBf16Op(NarrowOp):
    """Two numbers as bfloat16, in the lower and the upper half of an f32."""

    name = "compute.pack_bf16"


@irdl_op_definition
class DotBf16Op(NarrowOp):
    """The sum of the two products of the halves of two words. It may flush subnormals to zero."""

    name = "compute.dot_bf16"


@irdl_op_definition
class DotU8I8Op(NarrowOp):
    """The sum of the four products of one i32's bytes, unsigned, and another's, signed."""

    name = "compute.dot_u8_i8"
    WORD: ClassVar[DType] = I32


OPS: dict[str, type[NarrowOp]] = {
    op.name.removeprefix("compute."): op for op in (RoundBf16Op, PackBf16Op, DotBf16Op, DotU8I8Op)
}
