"""The `mir` dialect: a model as arguments, which are tensors, and instructs, which make them.

Use-def chains are the links between the two. `Argument` and `InstructOp` show them as nodes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import Dialect, Operation, OpResult, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsTerminator, Pure

from cinn_dialects.dialects.attributes import (
    MLIR,
    NameAttr,
    NamesAttr,
    indices_in,
    map_indices,
    parse_name,
)
from cinn_dialects.dialects.compute import FunctionOp
from cinn_dialects.dialects.dtypes import DTYPES, DType
from cinn_dialects.dialects.index import Index, const
from cinn_dialects.dialects.mir_attributes import (
    Kernel,
    KernelsAttr,
    SettingsAttr,
    TensorType,
    Type,
    Value,
    as_value,
    parse_value,
    value_text,
)
from cinn_dialects.dialects.places import BF16, BLOCKED, Place
from cinn_dialects.dialects.scoping import invalid
from cinn_dialects.dialects.weights import HoldsWeight


def type_of(value: SSAValue) -> Type:
    assert isinstance(value.type, TensorType)
    return value.type.data


def retype(value: SSAValue, type: Type) -> None:
    """In place, because xDSL's own way makes a new value, which tables of values would lose."""
    value._type = TensorType(type)


def name_of(value: SSAValue) -> str:
    if isinstance(value, OpResult) and isinstance(value.op, InstructOp):
        return value.op.names.data[value.index]
    assert isinstance(value.owner, _SourceOp)
    return value.owner.tensor.data


@dataclass(frozen=True)
class Argument:
    """A value as a node of the graph."""

    value: SSAValue
    is_argument = True
    is_instruct = False

    @property
    def name(self) -> str:
        return name_of(self.value)

    @property
    def type(self) -> Type:
        return type_of(self.value)

    @property
    def place(self) -> Place | None:
        return self.type.place

    @property
    def is_weight(self) -> bool:
        return isinstance(self.value.owner, WeightOp)

    @property
    def inlinks(self) -> list[InstructOp]:
        return [self.value.owner] if isinstance(self.value.owner, InstructOp) else []

    @property
    def outlinks(self) -> list[InstructOp]:
        users = dict.fromkeys(use.operation for use in self.value.uses)
        return [op for op in users if isinstance(op, InstructOp)]


@irdl_op_definition
class GraphOp(FunctionOp):
    """A model: its inputs in the order of a call, its weights and instructs, and a `mir.return`."""

    name = "mir.graph"

    @property
    def inputs(self) -> list[InputOp]:
        return [op for op in self.body.ops if isinstance(op, InputOp)]

    @property
    def weights(self) -> list[WeightOp]:
        return [op for op in self.body.ops if isinstance(op, WeightOp)]

    @property
    def instructs(self) -> list[InstructOp]:
        return [op for op in self.body.ops if isinstance(op, InstructOp)]

    @property
    def values(self) -> list[SSAValue]:
        return [result for op in self.body.ops for result in op.results]

    @property
    def returned(self) -> Sequence[SSAValue]:
        assert self.body.block.last_op is not None
        return self.body.block.last_op.operands

    @property
    def nodes(self) -> Iterator[Argument | InstructOp]:
        """Every argument and instruct, each after its inlinks."""
        for op in self.body.ops:
            yield from [op] if isinstance(op, InstructOp) else []
            yield from map(Argument, op.results)

    def usual_sizes(self, side: int, other: int) -> dict[str, int]:
        """By where each stands in an input: a batch of 1, 3 channels, an image's side, or other."""
        found: dict[str, int] = {}
        for shape in (op.type.shape for op in self.inputs):
            usual = (1, 3, side, side) if len(shape) == 4 else (1,) * (len(shape) > 1)
            for extent, value in zip(shape, (*usual, *[other] * len(shape))):
                found = dict.fromkeys(extent.vars, value) | found
        return {name: found.get(name, other) for name in self.sizes.data}

    def fix_sizes(self, sizes: Mapping[str, int]) -> None:
        """`cinn-infer-shapes` then checks that the instructs can take these sizes."""
        values = {name: const(size) for name, size in sizes.items()}
        for op in self.body.ops:
            map_indices(op, lambda index: index.substitute(values))
            for result, type in ((result, type_of(result)) for result in op.results):
                retype(result, type._replace(shape=tuple(e.substitute(values) for e in type.shape)))
        self.sizes = NamesAttr(tuple(name for name in self.sizes.data if name not in sizes))

    def verify_(self) -> None:
        last = self.body.block.last_op if len(self.body.blocks) == 1 else None
        if not isinstance(last, ReturnOp) or not 0 < len(last.operands) == len(self.outputs.data):
            invalid(self, "must end with a mir.return of one value for each of its outputs")
        if len(set(self.outputs.data)) < len(self.outputs.data):
            invalid(self, "names an output twice")
        defined: dict[str, SSAValue] = {}
        for op in self.body.ops:
            if not isinstance(op, _SourceOp | InstructOp | ReturnOp):
                invalid(op, "cannot stand in a graph")
            if any(
                v.owner.parent is not op.parent or name_of(v) not in defined for v in op.operands
            ):
                invalid(op, "uses a value before its definition")
            for result in op.results:
                if defined.setdefault(name_of(result), result) is not result:
                    invalid(op, f"defines {name_of(result)} again")
                _verify_type(op, type_of(result))
            indices = [*indices_in(op), *(e for each in op.results for e in type_of(each).shape)]
            for name in sorted({name for index in indices for name in index.vars}):
                if name not in self.sizes.data:
                    invalid(op, f"uses the unknown size {name}")


def _verify_type(op: Operation, type: Type) -> None:
    place = type.place
    if place and (place.precision not in DTYPES or place.layout in ("any", BLOCKED)):
        invalid(op, f"needs an exact place for a tensor, not {place}")
    if not type.layout.fits(type.shape):
        invalid(op, f"has the layout {type.layout}, which {type} cannot have")
    if isinstance(op, InputOp) and place and place != type.placed().place:
        invalid(op, "must be plain and in its own precision, as the caller gives it")


def _parse_operands(parser: Parser, delimiter: Parser.Delimiter) -> list[SSAValue]:
    """Their types are not written, so each must be defined above."""
    values = []
    for each in parser.parse_comma_separated_list(delimiter, parser.parse_unresolved_operand):
        if not (defined := parser.ssa_values.get(each.operand_name, ())[each.index :]):
            parser.raise_error("this value is not defined above", each.span)
        values.append(defined[0])
    return values


class _SourceOp(IRDLOperation):
    tensor = prop_def(NameAttr)
    result = result_def(TensorType)

    def __init__(self, name: str, type: Type) -> None:
        super().__init__(properties={"tensor": NameAttr(name)}, result_types=[TensorType(type)])

    @property
    def type(self) -> Type:
        return type_of(self.result)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parse_name(parser)
        parser.parse_punctuation(":")
        return cls.create(properties={"tensor": NameAttr(name)}, result_types=[parser.parse_type()])

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {MLIR.name(self.tensor.data)} : {self.result.type}")


@irdl_op_definition
class InputOp(_SourceOp):
    """An argument that the caller gives."""

    name = "mir.input"
    traits = traits_def(HasParent(GraphOp))


@irdl_op_definition
class WeightOp(_SourceOp, HoldsWeight):
    """An argument that is known at build time. Only a few elements are written in the text."""

    name = "mir.weight"
    traits = traits_def(HasParent(GraphOp), Pure())

    def declared_weight(self) -> tuple[str, DType, tuple[Index, ...]]:
        return self.tensor.data, self.type.dtype, self.type.layout.shape(self.type.shape)

    @property
    def inline(self) -> tuple[Value, ...] | None:
        if self.array is None or not (self.contents and self.contents.data.is_inline):
            return None
        return tuple(map(as_value, self.array.ravel()))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        _, dtype, shape = (op := super().parse(parser)).declared_weight()
        if parser.parse_optional_punctuation("="):
            import numpy as np

            op.hold(np.array(parse_value(parser), dtype.numpy).reshape([e.const for e in shape]))
        return op

    def print(self, printer: Printer) -> None:
        super().print(printer)
        printer.print_string("" if self.inline is None else f" = {value_text(self.inline)}")

    def verify_(self) -> None:
        if any(extent.terms for extent in self.type.shape):
            invalid(self, "needs a constant shape")
        if self.type.layout.fits(self.type.shape):  # or else the graph says why
            self.verify_contents()


@irdl_op_definition
class InstructOp(IRDLOperation):
    """One use of an operator, or of a `compute.func` of the module, which hides one of its name.

    The first of its `kernels` is the picked one. Instructs of one `group` become one function.
    """

    name = "mir.instruct"
    operator = prop_def(NameAttr)
    settings = prop_def(SettingsAttr)
    names = prop_def(NamesAttr)
    kernels = opt_prop_def(KernelsAttr)
    group = opt_prop_def(IntAttr)
    arguments = var_operand_def(TensorType)
    values = var_result_def(TensorType)

    traits = traits_def(HasParent(GraphOp), Pure())

    def __init__(
        self,
        op_type: str,
        operands: Sequence[SSAValue],
        attrs: Mapping[str, Value],
        names: Sequence[str],
        types: Sequence[Type],
    ) -> None:
        properties = {
            "operator": NameAttr(op_type),
            "settings": SettingsAttr.of(attrs),
            "names": NamesAttr(tuple(names)),
        }
        results = [[TensorType(type) for type in types]]
        super().__init__(operands=[operands], result_types=results, properties=properties)

    @property
    def is_argument(self) -> bool:
        return False

    @property
    def is_instruct(self) -> bool:
        return True

    @property
    def op_type(self) -> str:
        return self.operator.data

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that differ from the operator's defaults."""
        return dict(self.settings.data)

    @property
    def inlinks(self) -> list[Argument]:
        return list(map(Argument, self.operands))

    @property
    def outlinks(self) -> list[Argument]:
        return list(map(Argument, self.results))

    @property
    def valid_kernels(self) -> tuple[Kernel, ...]:
        """Empty until `cinn-pick-kernels` has run."""
        return self.kernels.data if self.kernels else ()

    @property
    def picked_kernel(self) -> Kernel | None:
        return next(iter(self.valid_kernels), None)

    @property
    def place(self) -> Place | None:
        return self.picked_kernel.place if self.picked_kernel else None

    @classmethod
    def parse(cls, parser: Parser) -> InstructOp:
        op_type = parse_name(parser)
        operands = _parse_operands(parser, parser.Delimiter.PAREN)
        attrs = dict(SettingsAttr.parse_parameter(parser))
        parser.parse_punctuation("->")

        def result() -> tuple[str, Type]:
            name = parse_name(parser)
            parser.parse_punctuation(":")
            if not isinstance(type := parser.parse_type(), TensorType):
                parser.raise_error("expected a !mir.tensor")
            return name, type.data

        results = parser.parse_comma_separated_list(parser.Delimiter.PAREN, result)
        op = cls(op_type, operands, attrs, [n for n, _ in results], [t for _, t in results])
        if parser.parse_optional_keyword("kernels"):
            op.kernels = KernelsAttr(KernelsAttr.parse_parameter(parser))
        if parser.parse_optional_keyword("group"):
            op.group = IntAttr(parser.parse_integer())
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {MLIR.name(self.op_type)}")
        printer.print_operands(self.operands)
        results = (f"{MLIR.name(n)}: {t}" for n, t in zip(self.names.data, self.result_types))
        settings = f" {self.settings.text}" if self.settings.data else ""
        printer.print_string(f"{settings} -> ({', '.join(results)})")
        if self.kernels:
            printer.print_string(" kernels ")
            self.kernels.print_parameter(printer)
        printer.print_string(f" group {self.group.data}" if self.group is not None else "")

    def verify_(self) -> None:
        if not 0 < len(self.results) == len(self.names.data):
            invalid(self, "needs a result, and a name for each")
        for name, place in self.valid_kernels:
            if place.precision not in ("any", BF16) and not DTYPES[place.precision].is_float:
                invalid(self, f"has the kernel {name} {place}, whose precision is no float or any")


@irdl_op_definition
class ReturnOp(IRDLOperation):
    """Ends a graph with the value of each output."""

    name = "mir.return"
    values = var_operand_def(TensorType)

    traits = traits_def(IsTerminator(), HasParent(GraphOp))

    def __init__(self, values: Sequence[SSAValue]) -> None:
        super().__init__(operands=[values])

    @classmethod
    def parse(cls, parser: Parser) -> ReturnOp:
        return cls(_parse_operands(parser, parser.Delimiter.NONE))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)


Mir = Dialect(
    "mir",
    [GraphOp, InputOp, WeightOp, InstructOp, ReturnOp],
    [TensorType, KernelsAttr, SettingsAttr],
)
