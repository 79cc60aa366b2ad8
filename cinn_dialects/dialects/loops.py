"""The `loops` dialect: loop nests over buffers. Both back ends print it.

Scalar arithmetic, conditions and checked subscripts are the ops of `arith`, `math` and `compute`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Dialect, Operation, Region, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, MemoryReadEffect, MemoryWriteEffect, NoTerminator

from cinn_dialects.dialects import compute, vectors
from cinn_dialects.dialects.attributes import (
    MLIR,
    ConditionAttr,
    IndexAttr,
    IndicesAttr,
    NameAttr,
    NamesAttr,
    parse_index,
    parse_name,
)
from cinn_dialects.dialects.compute import REDUCTIONS, FunctionOp, parse_body
from cinn_dialects.dialects.dtypes import DType, dtype_of, lanes_of
from cinn_dialects.dialects.index import ONE, ZERO, Index, product
from cinn_dialects.dialects.index.facts import recombined
from cinn_dialects.dialects.machine import TargetAttr
from cinn_dialects.dialects.machine import target_of as target_of
from cinn_dialects.dialects.scoping import Scoped, invalid
from cinn_dialects.dialects.weights import HoldsWeight

LoopKind = Literal["serial", "parallel", "vector", "unroll", "array"]
Space = Literal["input", "output", "constant", "shared", "thread", "register"]


@irdl_op_definition
class FuncOp(FunctionOp):
    """A kernel. It takes its input and output buffers, its sizes, a workspace and a thread count.

    It returns 0, or the number of the check that failed. `outputs` names one buffer for each
    result, and may repeat one.
    """

    name = "loops.func"

    def buffers(self, *spaces: Space) -> list[BufferOp]:
        """The top-level buffers in these spaces."""
        return [op for op in self.body.ops if isinstance(op, BufferOp) and op.space.data in spaces]

    @property
    def calls(self) -> list[CallOp]:
        return [op for op in self.body.ops if isinstance(op, CallOp)]

    def callees(self) -> dict[str, FunctionOp]:
        """The functions that it calls, in the order of the module."""
        names = {op.callee.data for op in self.walk() if isinstance(op, AnyCallOp)}
        found, op = [], self.prev_op
        while names and op is not None:
            found += [op] if isinstance(op, FunctionOp) and op.sym_name.data in names else []
            op = op.prev_op
        return {op.sym_name.data: op for op in reversed(found)}

    def _verify_calls(self) -> None:
        callees, declared = self.callees(), {}
        for op in (op for op in self.walk() if isinstance(op, CallAtOp)) if callees else ():
            callee = callees.get(op.callee.data)
            if not isinstance(callee, FuncOp) or (len(op.offsets.data), len(op.sizes.data)) != (
                len(callee.buffers("input", "output")),
                len(callee.sizes.data),
            ):
                invalid(op, f"gives {op.callee.data} other buffers or sizes than it takes")
        for op in self.body.ops if self.calls else ():
            if isinstance(op, BufferOp):
                declared[op.buffer.data] = op
            elif isinstance(op, CallOp):
                if op.callee.data not in callees or not declared.keys() >= {*buffers_of(op)}:
                    invalid(op, "needs a function and buffers that are defined before it")
                if any(
                    declared[name].space.data in ("input", "constant") for name in op.outputs.data
                ):
                    invalid(op, "writes an input or a weight")
                if not _suits(callees[op.callee.data], op, declared, self.sizes.data):
                    invalid(op, f"gives {op.callee.data} other buffers or sizes than it takes")

    def verify_(self) -> None:
        super().verify_()
        self._verify_calls()
        if set(self.outputs.data) != {op.buffer.data for op in self.buffers("output")}:
            invalid(self, "must list exactly its output buffers as outputs")


@irdl_op_definition
class BufferOp(HoldsWeight, Scoped):
    """Row-major storage for the rest of the block, with no initial value unless it is `zeroed`.

    A `shared` buffer lies in the workspace; each thread has its own part of it for a `thread`
    buffer; a `register` buffer is a small local; a `constant` is a weight. Elements of a `padded`
    buffer that a masked store skips are never read, so the store may write them.
    """

    name = "loops.buffer"
    space = prop_def(NameAttr)
    buffer = prop_def(NameAttr)
    extents = prop_def(IndicesAttr)
    element = prop_def(TypeAttribute)
    padded = opt_prop_def(UnitAttr)
    zeroed = opt_prop_def(UnitAttr)
    # Where the buffer starts in the shared part of the workspace, or in a thread's, in bytes.
    placement = opt_prop_def(IndicesAttr)

    assembly_format = (
        "$space $buffer `` $extents (`padded` $padded^)? (`zeroed` $zeroed^)? attr-dict"
        " `:` $element"
    )
    irdl_options = (ParsePropInAttrDict(),)

    def __init__(self, space: Space, buffer: str, shape: Sequence[Index], dtype: DType) -> None:
        properties = {
            "space": NameAttr(space),
            "buffer": NameAttr(buffer),
            "extents": IndicesAttr(tuple(shape)),
            "element": dtype.type,
        }
        super().__init__(properties=properties)

    @property
    def shape(self) -> tuple[Index, ...]:
        return self.extents.data

    @property
    def dtype(self) -> DType:
        return dtype_of(self.element)

    def offset(self, subscripts: Sequence[Index]) -> Index:
        """How many elements lie before the one with these subscripts."""
        offset, stride = ZERO, ONE
        for subscript, extent in zip(reversed(subscripts), reversed(self.shape)):
            offset, stride = offset + subscript * stride, stride * extent
        return recombined(offset, by_sizes=True)

    def declared_tensor(self) -> tuple[str, int, Attribute]:
        return self.buffer.data, len(self.shape), self.element

    def declared_weight(self) -> tuple[str, DType, tuple[Index, ...]] | None:
        return (self.buffer.data, self.dtype, self.shape) if self.space.data == "constant" else None

    def verify_(self) -> None:
        if self.space.data not in get_args(Space):
            invalid(self, f"has the unknown space {self.space.data}")
        if self.space.data in ("input", "output") and not isinstance(self.parent_op(), FuncOp):
            invalid(self, f"must declare an {self.space.data} at the top of its function")
        if self.zeroed and self.space.data != "register":
            invalid(self, "can be zeroed only in registers")
        if self.space.data == "register" and any(extent.terms for extent in self.shape):
            invalid(self, "needs a constant shape to be in registers")
        self.verify_contents()


@irdl_op_definition
class ForOp(IRDLOperation, Scoped):
    """Runs its body for each value of `variable` from `start` up to, but not including, `stop`.

    The iterations of a `parallel` or `vector` loop are independent. Nested `array` loops around
    one statement run as a single whole-array call.
    """

    name = "loops.for"
    kind = prop_def(NameAttr)
    variable = prop_def(NameAttr)
    start = prop_def(IndexAttr)
    stop = prop_def(IndexAttr)
    body = region_def("single_block")

    traits = traits_def(NoTerminator())

    def __init__(
        self, kind: str, variable: str, start: Index, stop: Index, body: Region | None = None
    ) -> None:
        properties = {
            "kind": NameAttr(kind),
            "variable": NameAttr(variable),
            "start": IndexAttr(start),
            "stop": IndexAttr(stop),
        }
        super().__init__(properties=properties, regions=[body or Region(Block())])

    @property
    def extent(self) -> Index:
        return self.stop.data - self.start.data

    def inner_variables(self) -> tuple[str, ...]:
        return (self.variable.data,)

    @classmethod
    def parse(cls, parser: Parser) -> ForOp:
        kind, variable = parser.parse_keyword_in(get_args(LoopKind)), parse_name(parser)
        parser.parse_punctuation("=")
        start = parse_index(parser)
        parser.parse_keyword("to")
        op = cls(kind, variable, start, parse_index(parser), parse_body(parser))
        op.attributes.update(parser.parse_optional_attr_dict())
        return op

    def print(self, printer: Printer) -> None:
        bounds = f"{MLIR.index(self.start.data)} to {MLIR.index(self.stop.data)}"
        printer.print_string(f" {self.kind.data} {MLIR.name(self.variable.data)} = {bounds} ")
        printer.print_region(self.body, print_empty_block=False)
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        if self.kind.data not in get_args(LoopKind):
            invalid(self, f"has the unknown kind {self.kind.data}")
        if self.variable.data in self.start.data.vars | self.stop.data.vars:
            invalid(self, "has a bound that depends on its own variable")


class AccessOp(IRDLOperation, Scoped):
    """An op that touches one buffer at some subscripts."""

    buffer = prop_def(NameAttr)
    subscripts = prop_def(IndicesAttr)

    def used_tensors(self) -> Iterable[tuple[str, int, Attribute | None]]:
        values = [*self.results, *self.operands]
        return [(self.buffer.data, len(self.subscripts.data), values[0].type if values else None)]


@irdl_op_definition
class LoadOp(AccessOp):
    """Reads an element, or a vector of it and the next ones in memory. Masked-off lanes are 0."""

    name = "loops.load"
    mask = opt_operand_def()
    result = result_def()

    traits = traits_def(MemoryReadEffect())
    assembly_format = (
        "$buffer `` $subscripts (`mask` $mask^ `:` type($mask))? attr-dict `:` type($result)"
    )

    def verify_(self) -> None:
        vectors.verify_mask(self, self.mask, self.result)


@irdl_op_definition
class StoreOp(AccessOp):
    """Writes an element, or a vector to it and the next ones in memory, where the mask is true."""

    name = "loops.store"
    value = operand_def()
    mask = opt_operand_def()

    traits = traits_def(MemoryWriteEffect())
    assembly_format = (
        "$value `,` $buffer `` $subscripts (`mask` $mask^ `:` type($mask))? attr-dict"
        " `:` type($value)"
    )

    def verify_(self) -> None:
        vectors.verify_mask(self, self.mask, self.value)


@irdl_op_definition
class GatherOp(AccessOp):
    """Reads the elements that lie `offsets` after the subscripted one. Masked-off lanes are 0."""

    name = "loops.gather"
    offsets = operand_def()
    mask = opt_operand_def()
    result = result_def()

    traits = traits_def(MemoryReadEffect())
    assembly_format = (
        "$buffer `` $subscripts `+` $offsets (`mask` $mask^ `:` type($mask))? attr-dict"
        " `:` type($offsets) `->` type($result)"
    )

    def verify_(self) -> None:
        vectors.verify_mask(self, self.mask, self.result)


@irdl_op_definition
class ScatterOp(AccessOp):
    """Writes lanes to the elements that lie `offsets` after the subscripted one."""

    name = "loops.scatter"
    value = operand_def()
    offsets = operand_def()
    mask = opt_operand_def()

    traits = traits_def(MemoryWriteEffect())
    assembly_format = (
        "$value `,` $buffer `` $subscripts `+` $offsets (`mask` $mask^ `:` type($mask))? attr-dict"
        " `:` type($value) `,` type($offsets)"
    )

    def verify_(self) -> None:
        vectors.verify_mask(self, self.mask, self.value)


@irdl_op_definition
class PrefetchOp(AccessOp):
    """Asks for an element's cache line. The subscripts may lie outside the buffer."""

    name = "loops.prefetch"
    assembly_format = "$buffer `` $subscripts attr-dict"


@irdl_op_definition
class UpdateOp(IRDLOperation, Scoped):
    """One step of a reduction: combines a term into the state that some buffers hold.

    The state of `argmax` and `argmin` is a value and a position; the others have one part. With
    `in_order`, positions only grow, so a tie needs no test; a pass that reorders terms drops it.
    """

    name = "loops.update"
    kind = prop_def(NameAttr)
    buffers = prop_def(NamesAttr)
    subscripts = prop_def(IndicesAttr)
    term = var_operand_def()
    in_order = opt_prop_def(UnitAttr)

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    assembly_format = (
        "$kind $buffers `` $subscripts `with` $term (`in_order` $in_order^)? attr-dict"
        " `:` type($term)"
    )

    def used_tensors(self) -> Iterable[tuple[str, int, Attribute | None]]:
        rank = len(self.subscripts.data)
        return [(name, rank, part.type) for name, part in zip(self.buffers.data, self.term)]

    def verify_(self) -> None:
        if self.kind.data not in REDUCTIONS:
            invalid(self, f"has the unknown kind {self.kind.data}")
        parts = 2 if self.kind.data.startswith("arg") else 1
        if not len(self.buffers.data) == len(self.term) == parts or lanes_of(self.term[0]):
            invalid(self, f"needs a scalar term and a state of {parts} parts")


class AnyCallOp(IRDLOperation, Scoped):
    callee = prop_def(NameAttr)
    inputs = prop_def(NamesAttr)
    outputs = prop_def(NamesAttr)

    def __init__(
        self, callee: str, inputs: Iterable[str], outputs: Iterable[str], **others: Attribute
    ) -> None:
        buffers = {"inputs": NamesAttr(tuple(inputs)), "outputs": NamesAttr(tuple(outputs))}
        super().__init__(properties={"callee": NameAttr(callee), **buffers, **others})


@irdl_op_definition
class CallOp(AnyCallOp):
    """Runs an earlier function of the module, which sees each buffer in its own shape.

    The callee's sizes are the caller's of the same names, and `scratch` is its workspace.
    """

    name = "loops.call"
    scratch = opt_prop_def(NameAttr)

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect(), HasParent(FuncOp))
    assembly_format = "$callee `` $inputs `->` $outputs (`using` $scratch^)? attr-dict"


@irdl_op_definition
class CallAtOp(AnyCallOp):
    """Runs an earlier function that needs no workspace, on views that start at these `offsets`."""

    name = "loops.call_at"
    offsets = prop_def(IndicesAttr)
    sizes = prop_def(IndicesAttr)

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    assembly_format = "$callee `` $inputs `->` $outputs `at` $offsets `sizes` $sizes attr-dict"

    def verify_(self) -> None:
        if len(self.offsets.data) != len(buffers_of(self)):
            invalid(self, "needs an offset for each buffer")


@irdl_op_definition
class ThreadsOp(IRDLOperation):
    """Runs its body on every thread. The threads share out each `parallel` loop in it.

    They wait for each other only at a barrier and at the end. Where the sizes do not meet `worth`,
    one thread does it all.
    """

    name = "loops.threads"
    worth = opt_prop_def(ConditionAttr)
    body = region_def("single_block")

    traits = traits_def(NoTerminator())
    assembly_format = "(`if` $worth^)? attr-dict-with-keyword $body"


@irdl_op_definition
class BarrierOp(IRDLOperation):
    """Waits until every thread of the region has arrived."""

    name = "loops.barrier"
    assembly_format = "attr-dict"

    def verify_(self) -> None:
        parent = self.parent_op()
        while isinstance(parent, ForOp) and parent.kind.data == "serial":
            parent = parent.parent_op()
        if not isinstance(parent, ThreadsOp):
            invalid(self, "must be where every thread of a loops.threads reaches it")


def _suits(
    callee: FunctionOp, call: CallOp, declared: dict[str, BufferOp], sizes: Iterable[str]
) -> bool:
    taken: list[Any]
    if isinstance(callee, FuncOp):
        taken = [*callee.buffers("input"), *callee.buffers("output")]
    elif isinstance(callee, compute.FuncOp):
        taken = [*callee.inputs, *map(callee.tensors.get, callee.outputs.data)]
    else:
        return False
    given = [declared[name] for name in (*call.inputs.data, *call.outputs.data)]
    if len(given) != len(taken) or len(call.outputs.data) != len(callee.outputs.data):
        return False
    # Symbolic shapes that agree need not look alike.
    gaps = ((product(a.shape) - product(b.shape)).value for a, b in zip(given, taken))
    same_types = all(a.dtype is b.dtype for a, b in zip(given, taken))
    return same_types and not any(gaps) and set(sizes).issuperset(callee.sizes.data)


def declarations(root: Operation) -> dict[str, BufferOp]:
    """The buffers in a function by name. Copies of a loop body declare theirs alike."""
    return {op.buffer.data: op for op in root.walk() if isinstance(op, BufferOp)}


def declaration_of(access: AccessOp) -> BufferOp:
    op: Operation | None = access
    while not (isinstance(op, BufferOp) and op.buffer == access.buffer):
        assert op is not None
        op = op.prev_op or op.parent_op()
    return op


def buffers_of(op: Operation) -> tuple[str, ...]:
    """The buffers that an op itself touches."""
    if isinstance(op, UpdateOp):
        return op.buffers.data
    if isinstance(op, AnyCallOp):
        scratch = [op.scratch.data] if isinstance(op, CallOp) and op.scratch else []
        return (*op.inputs.data, *op.outputs.data, *scratch)
    return (op.buffer.data,) if isinstance(op, AccessOp) else ()


Loops = Dialect(
    "loops",
    [
        *(FuncOp, BufferOp, ForOp, LoadOp, StoreOp, UpdateOp, PrefetchOp, ThreadsOp, BarrierOp),
        *(CallOp, CallAtOp, GatherOp, ScatterOp, *vectors.OPS),
    ],
    [TargetAttr],
)
