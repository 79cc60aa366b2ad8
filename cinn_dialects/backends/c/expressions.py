"""C expressions for the ops that give a value.

A vector of booleans is a vector of integers that are all ones for true. Their width is that of
the values that were compared, and changes only where a user of the mask needs another.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from cinn_dialects.backends.c.helpers import Helpers, literal
from cinn_dialects.backends.c.names import Identifiers
from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects import compute, loops, vectors
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.dtypes import (
    BOOL,
    I8,
    I32,
    I64,
    SIGNED_OF_BYTES,
    U8,
    DType,
    dtype_of,
    lanes_of,
)
from cinn_dialects.dialects.index import Atom, Index, Spelling
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.errors import CinnError

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_FLOAT_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


class Code(NamedTuple):
    """An expression that needs no parentheses around it, and the type that it has in C."""

    text: str
    dtype: DType


class _Indices(Spelling):
    def __init__(self, names: Identifiers, helpers: Helpers) -> None:
        self.names = names
        self.helpers = helpers

    def name(self, name: str) -> str:
        return self.names.of("variable", name)

    def divide(self, atom: Atom) -> str:
        x, divisor = atom.args
        if (d := divisor.value) and d & (d - 1) == 0:
            operation = f">> {d.bit_length() - 1}" if atom.kind == "div" else f"& {d - 1}"
            return f"({self.operand(x)} {operation})"
        name = "floordiv" if atom.kind == "div" else "mod"
        return self.helpers.call(name, I64, 0, self.index(x), self.index(divisor))

    def extreme(self, atom: Atom) -> str:
        text = self.index(atom.args[0])
        for arg in atom.args[1:]:
            text = self.helpers.call(atom.kind, I64, 0, text, self.index(arg))
        return text

    def operand(self, index: Index) -> str:
        return (
            self.index(index) if index.atom and index.atom.kind != "mul" else super().operand(index)
        )


class Expressions:
    def __init__(self, func: loops.FuncOp) -> None:
        self.signature = Signature.of(func)
        self.helpers = Helpers(loops.target_of(func).isa)
        self.names = Identifiers()
        self.indices = _Indices(self.names, self.helpers)
        self.buffers: dict[str, loops.BufferOp] = {}

    def condition(self, inequalities: Sequence[Index]) -> str:
        return f"({' && '.join(map(self.indices.inequality, inequalities)) or '1'})"

    def element(self, op: loops.AccessOp) -> str:
        return f"{self.names.of('tensor', op.buffer.data)}[{self._offset(op)}]"

    def _offset(self, op: loops.AccessOp) -> str:
        """With symbolic extents it is nested: multiplied out, it has many terms to optimise."""
        buffer, subscripts = self.buffers[op.buffer.data], op.subscripts.data
        if not any(extent.terms for extent in buffer.shape[1:]) or all(
            s == 0 for s in subscripts[:-1]
        ):
            return self.indices.index(buffer.offset(subscripts))
        text = self.indices.operand(subscripts[0])
        for subscript, extent in zip(subscripts[1:], map(self.indices.operand, buffer.shape[1:])):
            text = f"({text} * {extent} + {self.indices.index(subscript)})"
        return text[1:-1]

    def address(self, op: loops.AccessOp) -> str:
        """Computed as an integer, since the first lane of a masked access may be out of bounds."""
        buffer = self.buffers[op.buffer.data]
        offset = f"(int64_t){buffer.dtype.bytes} * ({self._offset(op)})"
        return f"(void *)((uintptr_t){self.names.of('tensor', op.buffer.data)} + {offset})"

    def type_for(self, value: SSAValue) -> DType:
        """The C type of a variable for a value, whatever it is given."""
        return I32 if lanes_of(value) and dtype_of(value) is BOOL else dtype_of(value)

    def mask(self, code: Code, like: DType, lanes: int) -> str:
        """A mask as wide as a type."""
        wanted = SIGNED_OF_BYTES[like.bytes]
        return (
            code.text
            if code.dtype is wanted
            else self.helpers.cast(code.text, code.dtype, wanted, lanes)
        )

    def masked_access(
        self, op: loops.AccessOp, value: SSAValue, operands: list[Code], *stored: str
    ) -> str:
        """A call of the helper for an access whose operands are its offsets, its mask or both."""
        dtype, lanes = U8 if dtype_of(value) is BOOL else dtype_of(value), lanes_of(value)
        indexed = isinstance(op, loops.GatherOp | loops.ScatterOp)
        if len(operands) > indexed:
            mask = self.mask(operands[-1], dtype, lanes)
        else:
            mask = self.helpers.call("splat", SIGNED_OF_BYTES[dtype.bytes], lanes, "-1")
        arguments = [self.address(op), *([operands[0].text] if indexed else []), mask]
        return self.helpers.call(op.name.removeprefix("loops."), dtype, lanes, *arguments, *stored)

    def in_memory(self, code: Code, value: SSAValue) -> str:
        """A value as a buffer holds it: a boolean is a byte that is 0 or 1."""
        lanes = lanes_of(value)
        if not lanes or dtype_of(value) is not BOOL:
            return code.text
        return f"({self.helpers.type(U8, lanes)})({self.mask(code, I8, lanes)} & 1)"

    def expression(self, op: Operation, operands: list[Code]) -> Code:
        result = op.results[0]
        dtype, lanes, name = dtype_of(result), lanes_of(result), operation_of(op)
        texts = [operand.text for operand in operands]
        if not lanes and (number := constant_of(result)) is not None:
            return Code(literal(number, dtype), dtype)
        if isinstance(op, compute.IndexOp):
            return Code(self.indices.operand(op.expr.data), I64)
        if isinstance(op, compute.TestOp):
            return Code(self.condition(op.condition.data), BOOL)
        if isinstance(op, loops.LoadOp | loops.GatherOp):
            return self._load(op, operands)
        if isinstance(op, compute.CheckedOp):
            failure = (
                self.indices.index(op.extent.data),
                "&status",
                str(self.signature.status_of(op)),
            )
            return Code(self.helpers.call("checked", I64, lanes, *texts, *failure), I64)
        if name is not None:
            return self._elementwise(name, op, operands)
        return self._on_lanes(op, operands)

    def _load(self, op: loops.LoadOp | loops.GatherOp, operands: list[Code]) -> Code:
        dtype, lanes = dtype_of(op.result), lanes_of(op.result)
        text = self.element(op)
        if operands:
            text = self.masked_access(op, op.result, operands)
        elif lanes:
            text = f"(*(const {self.helpers.type(dtype, lanes)} *)&{text})"
        if dtype is BOOL:
            return self._compared(f"{text} != 0", U8, lanes)
        return Code(text, dtype)

    def _compared(self, comparison: str, dtype: DType, lanes: int) -> Code:
        if not lanes:
            return Code(f"({comparison})", BOOL)
        return Code(
            f"(({self.helpers.mask_type(dtype, lanes)})({comparison}))",
            SIGNED_OF_BYTES[dtype.bytes],
        )

    def _elementwise(self, name: str, op: Operation, operands: list[Code]) -> Code:
        dtype, lanes = dtype_of(op.results[0]), lanes_of(op.results[0])
        if name == "cast":
            return self._cast(operands[0], dtype_of(op.operands[0]), dtype, lanes)
        of_masks = lanes and dtype_of(op.operands[-1]) is BOOL
        source = operands[-1].dtype
        texts = [self.mask(each, source, lanes) if of_masks else each.text for each in operands]
        if name in _COMPARISONS:
            # True is -1 in a mask, so masks are ordered the other way round.
            left, right = texts[::-1] if of_masks else texts
            return self._compared(f"{left} {_COMPARISONS[name]} {right}", source, lanes)
        if name == "select" and lanes:
            mask = self.mask(operands[0], source, lanes)
            return Code(self.helpers.call("select", source, lanes, mask, *texts[1:]), source)
        if name == "select":
            return Code("({} ? {} : {})".format(*texts), dtype)
        if name == "bitcast" and lanes:
            return Code(f"(({self.helpers.type(dtype, lanes)}){texts[0]})", dtype)
        if name == "bitcast":
            union = f"union {{ {self.helpers.type(source)} from; {self.helpers.type(dtype)} to; }}"
            return Code(f"(({union}){{{texts[0]}}}).to", dtype)
        if operator := _BITWISE.get(name) or (dtype.is_float and _FLOAT_ARITHMETIC.get(name)):
            return Code(f"({texts[0]} {operator} {texts[1]})", source)
        if name == "neg":
            return Code(f"(-{texts[0]})", dtype)
        return Code(self.helpers.call(name, dtype, lanes, *texts), dtype)

    def _cast(self, code: Code, source: DType, wanted: DType, lanes: int) -> Code:
        if wanted is BOOL:
            return code if source is BOOL else self._compared(f"{code.text} != 0", source, lanes)
        if source is BOOL and lanes:
            code = Code(f"({self.mask(code, wanted, lanes)} & 1)", SIGNED_OF_BYTES[wanted.bytes])
        return Code(self.helpers.cast(code.text, code.dtype, wanted, lanes), wanted)

    def _on_lanes(self, op: Operation, operands: list[Code]) -> Code:
        dtype, lanes = dtype_of(op.results[0]), lanes_of(op.results[0])
        texts = [operand.text for operand in operands]
        if isinstance(op, vectors.BroadcastOp):
            if dtype is BOOL:
                dtype = SIGNED_OF_BYTES[max(1, min(4, 64 // lanes))]
                texts = [f"-{texts[0]}"]
            return Code(self.helpers.call("splat", dtype, lanes, *texts), dtype)
        if isinstance(op, vectors.LanesOp):
            numbers = ", ".join(map(str, range(lanes)))
            return Code(f"(({self.helpers.type(dtype, lanes)}){{{numbers}}})", dtype)
        if isinstance(op, vectors.ExtractOp):
            return Code(f"({texts[0]}[0] != 0)" if dtype is BOOL else f"{texts[0]}[0]", dtype)
        if isinstance(op, vectors.IntrinsicOp):
            return Code(self.helpers.call(op.intrinsic.data, dtype, lanes, *texts), dtype)
        if isinstance(op, vectors.LookupOp):
            entries = ", ".join(literal(entry, dtype) for entry in op.table.get_values())
            table = f"({self.helpers.type(dtype, lanes)}){{{entries}}}"
            return Code(self.helpers.call("lookup", dtype, lanes, table, *texts), dtype)
        if isinstance(op, vectors.ShuffleOp):
            is_pair = dtype.bytes * lanes_of(op.lhs) == vectors.PAIR_BYTES and dtype is not BOOL
            if is_pair and lanes > 2 and op.picks.get_values() == (0, 1) * (lanes // 2):
                # GCC would take this shuffle through the stack.
                word = self.helpers.call("splat", I64, lanes // 2, f"(int64_t){texts[0]}")
                return Code(f"(({self.helpers.type(dtype, lanes)}){word})", dtype)
            like, picks = operands[0].dtype, ", ".join(map(str, op.picks.get_values()))
            rhs = self.mask(operands[1], like, lanes) if dtype is BOOL else texts[1]
            return Code(self.helpers.shuffle(like, lanes, texts[0], rhs, picks), like)
        raise unprintable(op)


def unprintable(op: Operation) -> CinnError:
    return CinnError(
        f"the C back end cannot print {op.name}",
        location_of(op),
        help="lower it first; `cinn-opt -t c` runs the passes that are still needed.",
    )
