"""The `schedule` dialect says how to run a function: one op for each primitive, in order.

It is the only form of a schedule, whether a person or the auto-scheduler wrote it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeAlias

from xdsl.dialects.builtin import StringAttr, SymbolNameConstraint
from xdsl.ir import Block, Data, Dialect, Region, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, NoTerminator

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import MLIR, NameAttr, NamesAttr, parse_name
from cinn_dialects.dialects.scoping import invalid

Argument: TypeAlias = "str | int | tuple[Argument, ...] | None"

TAILS = ("guard", "peel", "pad", "overlap")


def _is_layout_item(item: Argument) -> bool:
    """An axis, or a part of one: (axis, factor) is the outer part, and then `axis` the inner."""
    parts = item if isinstance(item, tuple) and len(item) == 2 else (item, 1)
    return all(isinstance(part, int) for part in parts)


_KINDS: dict[str, Callable[[Argument], bool]] = {
    "loop": lambda value: isinstance(value, str),
    "stage": lambda value: isinstance(value, str),
    "optional loop": lambda value: isinstance(value, str | None),
    "loops": lambda value: isinstance(value, tuple) and all(isinstance(v, str) for v in value),
    "positive number": lambda value: isinstance(value, int) and 0 < value < 1 << 31,
    "tail": lambda value: value in TAILS,
    "axes": lambda value: isinstance(value, tuple) and all(isinstance(v, str | int) for v in value),
    "layout": lambda value: isinstance(value, tuple) and all(map(_is_layout_item, value)),
}
_KINDS |= {"stages": _KINDS["loops"], "name": _KINDS["loop"], "tensor": _KINDS["stage"]}
_WORDS = {kind: f"a list of {kind}" for kind in ("loops", "stages", "axes")}
_WORDS |= {"optional loop": "a loop"}


@irdl_attr_definition
class ArgumentsAttr(Data[tuple[Argument, ...]], SpacedOpaqueSyntaxAttribute):
    """A primitive's arguments: names, numbers, `none` and lists of them."""

    name = "schedule.arguments"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Argument, ...]:
        def argument() -> Argument:
            items = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, argument)
            if items is not None:
                return tuple(items)
            if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
                return number
            return None if parser.parse_optional_keyword("none") else parse_name(parser)

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument))

    def print_parameter(self, printer: Printer) -> None:
        def spell(argument: Argument) -> str:
            if isinstance(argument, tuple):
                return f"[{', '.join(map(spell, argument))}]"
            return MLIR.name(argument) if isinstance(argument, str) else str(argument).lower()

        printer.print_string(f"({', '.join(map(spell, self.data))})")


@irdl_op_definition
class SequenceOp(IRDLOperation):
    """The schedule of the `compute.func` with this name."""

    name = "schedule.sequence"
    function = prop_def(SymbolNameConstraint())
    body = region_def("single_block")

    traits = traits_def(NoTerminator())

    def __init__(self, function: str, body: Region | None = None) -> None:
        regions = [body or Region(Block())]
        super().__init__(properties={"function": StringAttr(function)}, regions=regions)

    @property
    def primitives(self) -> list[PrimitiveOp]:
        return [op for op in self.body.ops if isinstance(op, PrimitiveOp)]

    @classmethod
    def parse(cls, parser: Parser) -> SequenceOp:
        return cls(parser.parse_symbol_name().data, compute.parse_body(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.function)
        printer.print_string(" ")
        printer.print_region(self.body, print_empty_block=False)

    def verify_(self) -> None:
        for op in self.body.ops:
            if not isinstance(op, PrimitiveOp):
                invalid(op, "is not a schedule primitive")
        siblings = list(self.parent.ops) if self.parent else []
        if not any(
            isinstance(op, compute.FuncOp) and op.sym_name == self.function for op in siblings
        ):
            invalid(self, f"is for the unknown function {self.function.data}")
        if sum(isinstance(op, SequenceOp) and op.function == self.function for op in siblings) > 1:
            invalid(self, f"is one of several schedules for {self.function.data}")


def sequence_of(func: compute.FuncOp) -> SequenceOp | None:
    """A function's schedule, if it has one."""
    for op in func.parent.ops if func.parent else ():
        if isinstance(op, SequenceOp) and op.function == func.sym_name:
            return op
    return None


class PrimitiveOp(IRDLOperation):
    """`schedule.primitive stage(arguments) -> (names of the loops or the stage that it makes)`."""

    PARAMETERS: ClassVar[dict[str, str]] = {}
    MAKES: ClassVar[int] = 0

    stage = prop_def(NameAttr)
    arguments = prop_def(ArgumentsAttr)
    names = prop_def(NamesAttr)

    traits = traits_def(HasParent(SequenceOp))

    def __init__(self, stage: str, arguments: Sequence[Argument], names: Sequence[str] = ()):
        properties = {
            "stage": NameAttr(stage),
            "arguments": ArgumentsAttr(tuple(arguments)),
            "names": NamesAttr(tuple(names)),
        }
        super().__init__(properties=properties)

    @classmethod
    def primitive(cls) -> str:
        return cls.name.removeprefix("schedule.")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        stage, arguments = parse_name(parser), ArgumentsAttr.parse_parameter(parser)
        names = NamesAttr.parse_parameter(parser) if parser.parse_optional_punctuation("->") else ()
        return cls(stage, arguments, names)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {MLIR.name(self.stage.data)}")
        self.arguments.print_parameter(printer)
        if self.names.data:
            printer.print_string(" -> ")
            self.names.print_parameter(printer)

    def problem(self) -> str | None:
        """What is wrong with the form of the arguments, if anything."""
        if len(self.arguments.data) != len(self.PARAMETERS):
            return f"takes the arguments ({', '.join(self.PARAMETERS)})"
        for (parameter, kind), value in zip(self.PARAMETERS.items(), self.arguments.data):
            if not _KINDS[kind](value):
                wanted = (
                    f"one of {', '.join(TAILS)}"
                    if kind == "tail"
                    else _WORDS.get(kind, f"a {kind}")
                )
                wanted += " below 2**31" if isinstance(value, int) and value >> 31 > 0 else ""
                return f"needs {wanted} as its {parameter}, not {value}"
        if len(self.names.data) != self.MAKES:
            return f"makes {self.MAKES} names, not {len(self.names.data)}"
        return None

    def verify_(self) -> None:
        if problem := self.problem():
            invalid(self, problem)


PRIMITIVES: dict[str, type[PrimitiveOp]] = {}


def _primitive(name: str, summary: str, makes: int = 0, **parameters: str) -> None:
    members = {"name": f"schedule.{name}", "__doc__": summary, "__module__": __name__}
    op_type = type(f"{name.title().replace('_', '')}Op", (PrimitiveOp,), members)
    PRIMITIVES[name] = irdl_op_definition(op_type)
    PRIMITIVES[name].MAKES, PRIMITIVES[name].PARAMETERS = makes, parameters


_FACTOR = "positive number"
_primitive("split", "Cuts a loop into blocks.", 2, loop="loop", factor=_FACTOR, tail="tail")
_primitive("split_outer", "Cuts a loop into parts.", 2, loop="loop", parts=_FACTOR, tail="tail")
_primitive(
    "tile",
    "Splits two loops, and puts both outer loops first.",
    4,
    first="loop",
    second="loop",
    first_factor=_FACTOR,
    second_factor=_FACTOR,
    tail="tail",
)
_primitive("fuse", "Merges adjacent loops into one.", 1, loops="loops")
_primitive("reorder", "Permutes loops among the places that they hold.", loops="loops")
_primitive(
    "skew", "Shifts a loop by a multiple of another.", 1, outer="loop", inner="loop", factor=_FACTOR
)
_primitive("unroll", "Unrolls a loop.", loop="loop")
_primitive("vectorize", "Runs a loop in vector lanes.", loop="loop")
_primitive("parallel", "Shares a loop out among threads.", loop="loop")
_primitive("tensorize", "Sums with a dot-product intrinsic.", 2, loop="loop", intrinsic="name")
_primitive("compute_inline", "Substitutes a stage's formula at each use.")
_primitive("reverse_compute_inline", "Folds an elementwise stage into its producer.")
_primitive("compute_at", "Computes what each iteration needs.", consumer="stage", loop="loop")
_primitive(
    "reverse_compute_at", "Computes what each iteration allows.", producer="stage", loop="loop"
)
_primitive("compute_at_schedule", "Merges outer loops as they are.", other="stage", loop="loop")
_primitive("store_at", "Keeps a rolling window of a stage.", consumer="stage", loop="optional loop")
_primitive(
    "cache_read",
    "Copies a tensor for some readers.",
    1,
    readers="stages",
    layout="layout",
    along="optional loop",
)
_primitive("reindex", "Reads a copy that has other axes.", 1, tensor="tensor", axes="axes")
_primitive("transpose", "Computes a stage with its axes in another order.", 1, axes="axes")
_primitive("cache_write", "Accumulates in a local tile.", loop="optional loop")
_primitive("rfactor", "Keeps a partial result for each iteration.", loop="loop", at="optional loop")
_primitive("transform_layout", "Permutes and blocks a stage's storage.", layout="layout")
_primitive(
    "prefetch", "Fetches a later iteration's data.", tensor="tensor", loop="loop", distance=_FACTOR
)
_primitive("copy_transform", "Repeats another stage's loop primitives.", other="stage")
_primitive("share_buffer_with", "Uses another stage's storage.", other="stage")
_primitive("ctrl_depend", "Runs after another stage.", other="stage")

Schedule = Dialect("schedule", [SequenceOp, *PRIMITIVES.values()], [ArgumentsAttr])
