"""Builds the ops of `compute` and `loops`. Equal pure ops in one scope are built once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    LocationAttr,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from cinn_dialects.dialects import compute, loops, vectors
from cinn_dialects.dialects.attributes import (
    ConditionAttr,
    IndexAttr,
    IndicesAttr,
    NameAttr,
    NamesAttr,
)
from cinn_dialects.dialects.dtypes import BOOL, I16, DType, Number, dtype_of, lanes_of, type_of
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.operations import comparison_for, op_for

_OpT = TypeVar("_OpT", bound=Operation)


class Builder:
    """Adds ops at the end of a block, or before an op. Each gets the builder's location."""

    def __init__(
        self,
        at: Block | Operation,
        location: LocationAttr | None = None,
        outer: Builder | None = None,
    ) -> None:
        self.at = at
        self.location = at.location if location is None and isinstance(at, Operation) else location
        self._outer = outer
        self._built: dict[Hashable, SSAValue] = {}

    def inside(self, block: Block) -> Builder:
        """A builder for a block that is nested here, and so can reuse the values built so far."""
        return Builder(block, self.location, self)

    def insert(self, op: _OpT) -> _OpT:
        if self.location is not None:
            op.location = self.location
        if isinstance(self.at, Block):
            self.at.add_op(op)
        else:
            assert self.at.parent is not None
            self.at.parent.insert_op_before(op, self.at)
        return op

    def create(
        self,
        op_type: type[_OpT],
        operands: Sequence[SSAValue] = (),
        type: Attribute | None = None,
        **properties: Attribute,
    ) -> _OpT:
        types = [] if type is None else [type]
        op = op_type.create(operands=operands, result_types=types, properties=properties)
        return self.insert(op)

    def pure(
        self,
        op_type: type[Operation],
        operands: Sequence[SSAValue],
        type: Attribute,
        properties: Mapping[str, Attribute] | None = None,
    ) -> SSAValue:
        """The result of an op without effects, which is built unless it is already in scope."""
        key = (op_type, *operands, type, *(properties or {}).values())
        scope: Builder | None = self
        while scope is not None:
            if (found := scope._built.get(key)) is not None:
                return found
            scope = scope._outer
        self._built[key] = self.create(op_type, operands, type, **properties or {}).results[0]
        return self._built[key]

    def constant(self, number: Number, dtype: DType, lanes: int = 0) -> SSAValue:
        if lanes:
            return self.broadcast(self.constant(number, dtype), lanes)
        if dtype.kind == "uint":
            return self.cast(self.constant(number, I16), dtype)
        type: Any = dtype.type
        rounded = dtype.rounded(number)
        value = FloatAttr(rounded, type) if dtype.is_float else IntegerAttr(int(rounded), type)
        return self.pure(arith.ConstantOp, (), dtype.type, {"value": value})

    def like(self, number: Number, value: SSAValue) -> SSAValue:
        """A constant with the type of `value`."""
        return self.constant(number, dtype_of(value), lanes_of(value))

    def apply(self, name: str, *operands: SSAValue) -> SSAValue:
        """An elementwise operation of `operations.py`, on scalars or on vectors."""
        dtype, lanes = dtype_of(operands[0]), lanes_of(operands[0])
        if name == "select":
            select = vectors.SelectOp if lanes else arith.SelectOp
            return self.pure(select, operands, operands[1].type)
        if name == "not":
            return self.apply("xor", operands[0], self.like(-1, operands[0]))
        if name in vectors.COMPARISONS and lanes:
            predicate = {"predicate": NameAttr(name)}
            return self.pure(vectors.CompareOp, operands, type_of(BOOL, lanes), predicate)
        if name in vectors.COMPARISONS:
            compare, number = comparison_for(name, dtype)
            return self.pure(compare, operands, i1, {"predicate": IntegerAttr(number, i64)})
        op_type = op_for(name, dtype)
        assert op_type is not None, f"{dtype} has no {name}"
        return self.pure(op_type, operands, operands[0].type)

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        if dtype_of(value) is dtype:
            return value
        return self.pure(compute.CastOp, [value], type_of(dtype, lanes_of(value)))

    def bitcast(self, value: SSAValue, dtype: DType) -> SSAValue:
        return self.pure(arith.BitcastOp, [value], type_of(dtype, lanes_of(value)))

    def index(self, index: Index) -> SSAValue:
        if not index.terms:
            return self.constant(index.const, dtype_of(i64))
        return self.pure(compute.IndexOp, (), i64, {"expr": IndexAttr(index)})

    def test(self, inequalities: Iterable[Index]) -> SSAValue:
        return self.pure(compute.TestOp, (), i1, {"condition": ConditionAttr(tuple(inequalities))})

    def read(self, tensor: str, subscripts: Iterable[Index], dtype: DType) -> SSAValue:
        access = {"tensor": NameAttr(tensor), "subscripts": IndicesAttr(tuple(subscripts))}
        return self.pure(compute.ReadOp, (), dtype.type, access)

    def checked(self, value: SSAValue, extent: Index, message: str) -> SSAValue:
        limit = {"extent": IndexAttr(extent), "message": NameAttr(message)}
        return self.create(compute.CheckedOp, [value], value.type, **limit).result

    def checked_subscript(self, value: SSAValue, tensor: str, axis: int, extent: Index) -> SSAValue:
        message = f"a subscript of {tensor} lies outside axis {axis}, whose extent is {extent}"
        return self.checked(value, extent, message)

    def let(self, variable: str, value: SSAValue) -> None:
        self.create(compute.LetOp, [value], variable=NameAttr(variable))

    def yield_(self, value: SSAValue) -> None:
        self.create(compute.YieldOp, [value])

    def when(self, condition: SSAValue) -> Builder:
        """A builder for statements that run only if the condition holds."""
        return self.inside(self.insert(compute.IfOp(condition)).then.block)

    def loop(self, kind: str, variable: str, start: Index, stop: Index) -> Builder:
        """A builder for the body of a new loop."""
        return self.inside(self.insert(loops.ForOp(kind, variable, start, stop)).body.block)

    def load(
        self,
        buffer: str,
        subscripts: Iterable[Index],
        type: Attribute,
        mask: SSAValue | None = None,
    ) -> SSAValue:
        masks = [] if mask is None else [mask]
        return self.create(loops.LoadOp, masks, type, **access(buffer, subscripts)).result

    def store(
        self,
        value: SSAValue,
        buffer: str,
        subscripts: Iterable[Index],
        mask: SSAValue | None = None,
    ) -> None:
        operands = [value] if mask is None else [value, mask]
        self.create(loops.StoreOp, operands, None, **access(buffer, subscripts))

    def update(
        self, kind: str, buffers: Iterable[str], at: Iterable[Index], term: Sequence[SSAValue]
    ) -> loops.UpdateOp:
        state, subscripts = NamesAttr(tuple(buffers)), IndicesAttr(tuple(at))
        return self.create(
            loops.UpdateOp, term, kind=NameAttr(kind), buffers=state, subscripts=subscripts
        )

    def broadcast(self, value: SSAValue, lanes: int) -> SSAValue:
        """A vector as it is, or a scalar in every lane."""
        if lanes_of(value):
            return value
        return self.pure(vectors.BroadcastOp, [value], type_of(dtype_of(value), lanes))

    def lanes(self, dtype: DType, lanes: int) -> SSAValue:
        return self.pure(vectors.LanesOp, (), type_of(dtype, lanes))

    def shuffle(self, lhs: SSAValue, rhs: SSAValue, picks: Sequence[int]) -> SSAValue:
        type = type_of(dtype_of(lhs), len(picks))
        properties = {"picks": DenseArrayBase.from_list(i32, picks)}
        return self.pure(vectors.ShuffleOp, [lhs, rhs], type, properties)

    def intrinsic(self, name: str, *args: SSAValue) -> SSAValue:
        return self.pure(vectors.IntrinsicOp, args, args[0].type, {"intrinsic": NameAttr(name)})


def access(buffer: str, subscripts: Iterable[Index]) -> dict[str, Attribute]:
    """The properties of an op that touches a buffer."""
    return {"buffer": NameAttr(buffer), "subscripts": IndicesAttr(tuple(subscripts))}
