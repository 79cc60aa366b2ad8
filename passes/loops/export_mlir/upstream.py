"""Builds upstream ops by their MLIR names.

xDSL lacks some of them, and knows others only on scalars. Those are built as unregistered ops,
which print in the generic form that every MLIR tool reads.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from xdsl.dialects import arith, builtin, math, memref, scf, vector
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, VectorType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import I8, U8, DType, Number, lanes_of, type_of
from cinn_dialects.dialects.operations import comparison_for

INDEX = builtin.IndexType()

_REGISTERED = {
    op.name: op
    for dialect in (arith.Arith, math.Math, memref.MemRef, scf.Scf, vector.Vector)
    for op in dialect.operations
}
_SCALAR_ONLY = {
    f"arith.{name}"
    for name in ("cmpf", "cmpi", "select", "extf", "truncf", "extsi", "extui", "trunci")
} | {"arith.fptosi", "arith.fptoui", "arith.sitofp", "arith.uitofp"}


@cache
def op_named(name: str, on_vectors: bool = False) -> type[Operation]:
    if name in _REGISTERED and not (on_vectors and name in _SCALAR_ONLY):
        return _REGISTERED[name]
    return builtin.UnregisteredOp.with_name(name)


def signless(dtype: DType, lanes: int = 0) -> Attribute:
    """`arith` keeps signs in its ops, not in its types."""
    return type_of(I8 if dtype is U8 else dtype, lanes)


class Upstream:
    """Adds ops at the end of a block. Equal pure ops in one scope are built once."""

    def __init__(self, build: Builder) -> None:
        self.build = build

    def inside(self, block: Block) -> Upstream:
        return Upstream(self.build.inside(block))

    def value(
        self, name: str, *operands: SSAValue, type: Attribute | None = None, **properties: Attribute
    ) -> SSAValue:
        """The result of a pure op. Unless `type` is given, it has that of the last operand."""
        op_type = op_named(name, any(map(lanes_of, operands)))
        return self.build.pure(op_type, operands, type or operands[-1].type, properties)

    def effect(
        self,
        name: str,
        *operands: SSAValue,
        types: Sequence[Attribute] = (),
        blocks: Sequence[Block | None] = (),
        **properties: Attribute,
    ) -> Operation:
        """An op that touches memory or has regions. A block of None is an empty region."""
        regions = [Region(block or ()) for block in blocks]
        op = op_named(name).create(
            operands=operands, result_types=types, properties=properties, regions=regions
        )
        return self.build.insert(op)

    def constant(self, number: Number, type: Attribute) -> SSAValue:
        """A scalar, or a vector with the number in every lane."""
        if isinstance(type, VectorType):
            return self.value(
                "vector.broadcast", self.constant(number, type.element_type), type=type
            )
        if isinstance(type, builtin.IntegerType | builtin.IndexType):
            whole = IntegerAttr(int(number), type, truncate_bits=True)
            return self.value("arith.constant", type=type, value=whole)
        assert isinstance(type, builtin.AnyFloat)
        return self.value("arith.constant", type=type, value=FloatAttr(float(number), type))

    def like(self, number: Number, value: SSAValue) -> SSAValue:
        return self.constant(number, value.type)

    def lanes(self, dtype: DType, lanes: int) -> SSAValue:
        """0, 1, 2 and so on."""
        type = signless(dtype, lanes)
        numbers = DenseIntOrFPElementsAttr.from_list(type, range(lanes))  # type: ignore[call-overload]
        return self.value("arith.constant", type=type, value=numbers)

    def compare(self, name: str, dtype: DType, lhs: SSAValue, rhs: SSAValue | Number) -> SSAValue:
        """One of our comparisons, on values that stand for `dtype`."""
        op_type, predicate = comparison_for(name, dtype)
        other = rhs if isinstance(rhs, SSAValue) else self.like(rhs, lhs)
        mask = VectorType(builtin.i1, [lanes_of(lhs)]) if lanes_of(lhs) else builtin.i1
        return self.value(op_type.name, lhs, other, type=mask, predicate=IntegerAttr(predicate, 64))

    def select(self, condition: SSAValue, then: SSAValue | Number, other: SSAValue) -> SSAValue:
        picked = then if isinstance(then, SSAValue) else self.like(then, other)
        return self.value("arith.select", condition, picked, other)
