"""The `compute` dialect says what each tensor is: a formula over indices, with reductions.

Formulas are made of `arith` and `math` ops and of the scalar ops here, which `loops` shares.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import StringAttr, SymbolNameConstraint, i1, i64
from xdsl.ir import Attribute, Block, Dialect, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    HasParent,
    IsolatedFromAbove,
    IsTerminator,
    NoTerminator,
    Pure,
    RecursiveMemoryEffect,
    SymbolOpInterface,
)

from cinn_dialects.dialects import narrow
from cinn_dialects.dialects.attributes import (
    AxesAttr,
    ConditionAttr,
    IndexAttr,
    IndicesAttr,
    NameAttr,
    NamesAttr,
)
from cinn_dialects.dialects.dtypes import DType, dtype_of, lanes_of
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.scoping import Scoped, ScopeVerifier, invalid
from cinn_dialects.dialects.weights import ContentsAttr

REDUCTIONS = ("sum", "prod", "max", "min", "all", "any", "argmax", "argmin")


class FunctionOp(IRDLOperation):
    """What a function has at every level: a name, symbolic sizes and named outputs."""

    sym_name = prop_def(SymbolNameConstraint())
    sizes = prop_def(NamesAttr)
    outputs = prop_def(NamesAttr)
    body = region_def()

    traits = traits_def(SymbolOpInterface(), IsolatedFromAbove(), NoTerminator())
    assembly_format = "$sym_name `sizes` `` $sizes `->` $outputs attr-dict-with-keyword $body"

    def __init__(self, name: str, sizes: Iterable[str], outputs: Iterable[str]) -> None:
        properties = {
            "sym_name": StringAttr(name),
            "sizes": NamesAttr(tuple(sizes)),
            "outputs": NamesAttr(tuple(outputs)),
        }
        super().__init__(properties=properties, regions=[Region(Block())])

    def verify_(self) -> None:
        if len(self.body.blocks) != 1 or not self.outputs.data:
            invalid(self, "needs one block and at least one output")
        ScopeVerifier(self.sizes.data).verify(self.body.block)


@irdl_op_definition
class FuncOp(FunctionOp):
    """A function: its inputs in the order of a call, then its stages, producers first."""

    name = "compute.func"

    @property
    def inputs(self) -> list[InputOp]:
        return [op for op in self.body.ops if isinstance(op, InputOp)]

    @property
    def tensors(self) -> dict[str, InputOp | StageOp]:
        return {op.tensor.data: op for op in self.body.ops if isinstance(op, InputOp | StageOp)}

    @property
    def stages(self) -> list[StageOp]:
        return [op for op in self.body.ops if isinstance(op, StageOp)]

    def verify_(self) -> None:
        super().verify_()
        for op in self.body.ops:
            if not isinstance(op, InputOp | StageOp | RefuseOp):
                invalid(op, "must be inside a compute.stage")
        for name in sorted(set(self.outputs.data) - {stage.tensor.data for stage in self.stages}):
            invalid(self, f"has no stage for its output {name}")


@irdl_op_definition
class InputOp(IRDLOperation, Scoped):
    """A tensor that the caller gives."""

    name = "compute.input"
    tensor = prop_def(NameAttr)
    extents = prop_def(IndicesAttr)
    element = prop_def(TypeAttribute)

    traits = traits_def(HasParent(FuncOp))
    assembly_format = "$tensor `` $extents attr-dict `:` $element"

    def __init__(self, tensor: str, shape: Sequence[Index], dtype: DType) -> None:
        extents = IndicesAttr(tuple(shape))
        super().__init__(
            properties={"tensor": NameAttr(tensor), "extents": extents, "element": dtype.type}
        )

    @property
    def shape(self) -> tuple[Index, ...]:
        return self.extents.data

    @property
    def dtype(self) -> DType:
        return dtype_of(self.element)

    def declared_tensor(self) -> tuple[str, int, Attribute]:
        return self.tensor.data, len(self.shape), self.element


@irdl_op_definition
class StageOp(IRDLOperation, Scoped):
    """A tensor given by a formula for each element. It may read its own earlier elements.

    Stages that are bound `in` one buffer share their storage, even if they are outputs.
    """

    name = "compute.stage"
    tensor = prop_def(NameAttr)
    axes = prop_def(AxesAttr)
    element = prop_def(TypeAttribute)
    buffer = opt_prop_def(StringAttr)
    body = region_def("single_block")

    traits = traits_def(HasParent(FuncOp))
    assembly_format = "$tensor `` $axes (`in` $buffer^)? attr-dict `:` $element $body"

    def __init__(self, tensor: str, axes: AxesAttr, dtype: DType, buffer: str | None = None):
        properties = {
            "tensor": NameAttr(tensor),
            "axes": axes,
            "element": dtype.type,
            "buffer": None if buffer is None else StringAttr(buffer),
        }
        super().__init__(properties=properties, regions=[Region(Block())])

    @property
    def shape(self) -> tuple[Index, ...]:
        return self.axes.indices()

    @property
    def dtype(self) -> DType:
        return dtype_of(self.element)

    @property
    def reads(self) -> list[ReadOp]:
        return [op for op in self.body.walk() if isinstance(op, ReadOp)]

    def inner_variables(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes.data)

    def declared_tensor(self) -> tuple[str, int, Attribute]:
        return self.tensor.data, len(self.shape), self.element

    def verify_(self) -> None:
        _verify_yields(self, self.body, [self.element])
        if any(extent.vars.intersection(self.inner_variables()) for extent in self.shape):
            invalid(self, "has an extent that depends on one of its own axes")


@irdl_op_definition
class ReadOp(IRDLOperation, Scoped):
    """One element of a tensor."""

    name = "compute.read"
    tensor = prop_def(NameAttr)
    subscripts = prop_def(IndicesAttr)
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$tensor `` $subscripts attr-dict `:` type($result)"

    def used_tensors(self) -> Iterable[tuple[str, int, Attribute | None]]:
        return [(self.tensor.data, len(self.subscripts.data), self.result.type)]


@irdl_op_definition
class ReduceOp(IRDLOperation, Scoped):
    """Combines the terms that `body` yields over some axes, where `filter`, if any, yields true.

    With no terms it gives the identity; `argmax` and `argmin` give the row-major position of the
    first best term, or -1.
    """

    name = "compute.reduce"
    kind = prop_def(StringAttr)
    axes = prop_def(AxesAttr)
    filter = region_def()
    body = region_def("single_block")
    result = result_def()

    traits = traits_def(RecursiveMemoryEffect())

    def inner_variables(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes.data)

    @classmethod
    def parse(cls, parser: Parser) -> ReduceOp:
        kind = StringAttr(parser.parse_keyword_in(REDUCTIONS))
        axes = AxesAttr(AxesAttr.parse_parameter(parser))
        parser.parse_punctuation(":")
        type = parser.parse_type()
        filter = parser.parse_region() if parser.parse_optional_keyword("where") else Region()
        return cls.create(
            result_types=[type],
            properties={"kind": kind, "axes": axes},
            regions=[filter, parser.parse_region()],
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.kind.data} ")
        self.axes.print_parameter(printer)
        printer.print_string(f" : {self.result.type} ")
        if self.filter.blocks:
            printer.print_string("where ")
            printer.print_region(self.filter)
            printer.print_string(" ")
        printer.print_region(self.body)

    def verify_(self) -> None:
        if self.kind.data not in REDUCTIONS:
            invalid(self, f"has the unknown kind {self.kind.data}")
        if self.filter.blocks:
            _verify_yields(self, self.filter, [i1])
        last = self.body.block.last_op
        if not self.kind.data.startswith("arg"):
            _verify_yields(self, self.body, [self.result.type])
        elif self.result.type != i64 or not isinstance(last, YieldOp) or len(last.operands) != 1:
            invalid(self, "must yield one term and give an i64 position")


@irdl_op_definition
class YieldOp(IRDLOperation):
    """Ends a region with its values."""

    name = "compute.yield"
    values = var_operand_def()

    traits = traits_def(IsTerminator(), Pure())
    assembly_format = "attr-dict ($values^ `:` type($values))?"


@irdl_op_definition
class IfOp(IRDLOperation):
    """Runs only the side that the condition picks. Without results, the sides yield nothing."""

    name = "compute.if"
    condition = operand_def(i1)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    values = var_result_def()

    traits = traits_def(RecursiveMemoryEffect(), NoTerminator())

    def __init__(self, condition: SSAValue, types: Sequence[Attribute] = ()) -> None:
        regions = [Region(Block()), Region(Block())]
        super().__init__(operands=[condition], result_types=[types], regions=regions)

    @classmethod
    def parse(cls, parser: Parser) -> IfOp:
        condition = parser.parse_operand(i1)
        types = [parser.parse_type()] if parser.parse_optional_punctuation(":") else []
        then = parse_body(parser)
        otherwise = parse_body(parser) if parser.parse_optional_keyword("else") else Region(Block())
        return cls.create(operands=[condition], result_types=types, regions=[then, otherwise])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.condition)
        printer.print_string("".join(f" : {type}" for type in self.result_types) + " ")
        printer.print_region(self.then, print_empty_block=False)
        if self.otherwise.block.ops:
            printer.print_string(" else ")
            printer.print_region(self.otherwise)

    def verify_(self) -> None:
        if len(self.results) > 1:
            invalid(self, "has more than one result")
        for region in self.regions if self.results else ():
            _verify_yields(self, region, self.result_types)


@irdl_op_definition
class IndexOp(IRDLOperation, Scoped):
    """An index expression as a value."""

    name = "compute.index"
    expr = prop_def(IndexAttr)
    result = result_def(i64)

    traits = traits_def(Pure())
    assembly_format = "`(` $expr `)` attr-dict"


@irdl_op_definition
class TestOp(IRDLOperation, Scoped):
    """Whether some inequalities between indices all hold."""

    name = "compute.test"
    condition = prop_def(ConditionAttr)
    result = result_def(i1)

    traits = traits_def(Pure())
    assembly_format = "`` $condition attr-dict"


@irdl_op_definition
class LetOp(IRDLOperation, Scoped):
    """Names a value, so that the index expressions in the rest of the block can use it."""

    name = "compute.let"
    variable = prop_def(NameAttr)
    value = operand_def(i64)

    assembly_format = "$variable `=` $value attr-dict"

    def later_variables(self) -> tuple[str, ...]:
        return (self.variable.data,)


@irdl_op_definition
class CheckedOp(IRDLOperation, Scoped):
    """A subscript that is checked as the kernel runs.

    Outside `[0, extent)` it gives 0, and the call fails with the message.
    """

    name = "compute.checked"
    value = operand_def()
    extent = prop_def(IndexAttr)
    message = prop_def(NameAttr)
    result = result_def()

    assembly_format = (
        "$value `below` $extent `else` $message attr-dict `:` type($value) `->` type($result)"
    )

    def verify_(self) -> None:
        if self.value.type != self.result.type or dtype_of(self.value).type != i64:
            invalid(self, "takes and gives i64")


@irdl_op_definition
class RefuseOp(IRDLOperation, Scoped):
    """Fails the call with the message, before anything runs, if the sizes meet the condition."""

    name = "compute.refuse"
    condition = prop_def(ConditionAttr)
    message = prop_def(NameAttr)

    assembly_format = "`` $condition $message attr-dict"


@irdl_op_definition
class CastOp(IRDLOperation):
    """Converts between types. Integers wrap; a float saturates to an integer, and NaN gives 0."""

    name = "compute.cast"
    value = operand_def()
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($value) `to` type($result)"

    def verify_(self) -> None:
        if lanes_of(self.value) != lanes_of(self.result):
            invalid(self, "must keep the number of lanes")


class _DivisionOp(IRDLOperation):
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        if not self.lhs.type == self.rhs.type == self.result.type:
            invalid(self, "needs operands and a result of one type")


@irdl_op_definition
class FloorDivOp(_DivisionOp):
    """NumPy's `//`: it rounds toward minus infinity, and an integer divided by 0 is 0."""

    name = "compute.floordiv"


@irdl_op_definition
class ModOp(_DivisionOp):
    """NumPy's `%`: the result has the divisor's sign, and an integer modulo 0 is 0."""

    name = "compute.mod"


def parse_body(parser: Parser) -> Region:
    """A region that has a block even when it has no ops."""
    region = parser.parse_region()
    return region if region.blocks else Region(Block())


def yielded(region: Region) -> SSAValue:
    """The value with which a region ends."""
    last = region.block.last_op
    assert isinstance(last, YieldOp)
    return last.values[0]


def _verify_yields(op: IRDLOperation, region: Region, types: Sequence[Attribute]) -> None:
    last = region.blocks[0].last_op
    if not isinstance(last, YieldOp) or list(last.operand_types) != list(types):
        invalid(op, f"must end with a compute.yield of {', '.join(map(str, types))}")


Compute = Dialect(
    "compute",
    [
        *(FuncOp, InputOp, StageOp, ReadOp, ReduceOp, YieldOp, IfOp, IndexOp, TestOp),
        *(LetOp, CheckedOp, RefuseOp, CastOp, FloorDivOp, ModOp),
        *narrow.OPS.values(),
    ],
    [NameAttr, NamesAttr, IndexAttr, IndicesAttr, ConditionAttr, AxesAttr, ContentsAttr],
)
