"""Attributes for names and index expressions, with their syntax.

Tensors, loops and sizes are referred to by name. A name is any text, in quotes unless it is an
identifier, and no name may hide another that is in scope.
"""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, Self, TypeVar

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.ir import Data, Operation, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from cinn_dialects.dialects.index import Atom, Index, Spelling, const, maximum, minimum, var
from cinn_dialects.errors import Location

_T = TypeVar("_T")
_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_KEYWORDS = {"floordiv", "mod", "min", "max", "to", "none", "loc"}


class Axis(NamedTuple):
    """A variable that runs from 0 up to, but not including, `extent`."""

    name: str
    extent: Index


class MLIRSpelling(Spelling):
    def name(self, name: str) -> str:
        if _BARE.fullmatch(name) and name not in _KEYWORDS:
            return name
        plain = (32 <= byte < 127 and byte not in b'"\\' for byte in name.encode())
        escaped = (chr(b) if ok else f"\\{b:02X}" for b, ok in zip(name.encode(), plain))
        return f'"{"".join(escaped)}"'

    def divide(self, atom: Atom) -> str:
        operator = "floordiv" if atom.kind == "div" else "mod"
        return f"{self.operand(atom.args[0])} {operator} {self.operand(atom.args[1])}"


MLIR = MLIRSpelling()


def parse_name(parser: AttrParser) -> str:
    if (quoted := parser.parse_optional_bytes_literal()) is not None:
        return quoted.decode(errors="replace")
    return parser.parse_identifier_or_str_literal()


def parse_index(parser: AttrParser) -> Index:
    total = _parse_term(parser)
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        total += _parse_term(parser) * (1 if sign == "+" else -1)
    return total


def _parse_term(parser: AttrParser) -> Index:
    term = _parse_factor(parser)
    while True:
        if parser.parse_optional_punctuation("*"):
            term *= _parse_factor(parser)
        elif parser.parse_optional_keyword("floordiv"):
            term //= _parse_factor(parser)
        elif parser.parse_optional_keyword("mod"):
            term %= _parse_factor(parser)
        else:
            return term


def _parse_factor(parser: AttrParser) -> Index:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    if parser.parse_optional_punctuation("("):
        inner = parse_index(parser)
        parser.parse_punctuation(")")
        return inner
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        return const(number)
    if extreme := parser.parse_optional_keyword_in(("min", "max")):
        args = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_index(parser)
        )
        if not args:
            parser.raise_error(f"{extreme} needs arguments")
        return minimum(*args) if extreme == "min" else maximum(*args)
    return var(parse_name(parser))


@irdl_attr_definition
class NameAttr(Data[str], SpacedOpaqueSyntaxAttribute):
    """A name: `X` or `"a.b"`."""

    name = "compute.name"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parse_name(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(MLIR.name(self.data))


@irdl_attr_definition
class NamesAttr(Data[tuple[str, ...]], SpacedOpaqueSyntaxAttribute):
    """Several names: `(Y, energy)`."""

    name = "compute.names"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, ...]:
        parens = parser.Delimiter.PAREN
        return tuple(parser.parse_comma_separated_list(parens, lambda: parse_name(parser)))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"({', '.join(map(MLIR.name, self.data))})")


class HoldsIndices(Data[_T], SpacedOpaqueSyntaxAttribute, Generic[_T]):
    """An attribute with index expressions in it, which rewrites can reach without knowing it."""

    @abstractmethod
    def indices(self) -> tuple[Index, ...]: ...

    @abstractmethod
    def mapped(self, change: Callable[[Index], Index]) -> Self: ...


@irdl_attr_definition
class IndexAttr(HoldsIndices[Index]):
    """An index expression: `min(16, N - 16 * j)`."""

    name = "compute.expr"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Index:
        return parse_index(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(MLIR.index(self.data))

    def indices(self) -> tuple[Index, ...]:
        return (self.data,)

    def mapped(self, change: Callable[[Index], Index]) -> Self:
        return self.new(change(self.data))


class _IndexTuple(HoldsIndices[tuple[Index, ...]]):
    def indices(self) -> tuple[Index, ...]:
        return self.data

    def mapped(self, change: Callable[[Index], Index]) -> Self:
        return self.new(tuple(map(change, self.data)))


@irdl_attr_definition
class IndicesAttr(_IndexTuple):
    """The subscripts of an element, or a shape: `[i, j + 1]`."""

    name = "compute.exprs"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Index, ...]:
        square = parser.Delimiter.SQUARE
        return tuple(parser.parse_comma_separated_list(square, lambda: parse_index(parser)))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"[{MLIR.indices(self.data)}]")


@irdl_attr_definition
class ConditionAttr(_IndexTuple):
    """Inequalities that all hold: `(i >= 1, i < N)`. Each is kept as an `e` with `e >= 0`."""

    name = "compute.condition"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Index, ...]:
        def inequality() -> Index:
            left = parse_index(parser)
            less = parser.parse_optional_punctuation("<")
            if not less:
                parser.parse_punctuation(">", " or '<'")
            strict = not parser.parse_optional_punctuation("=")
            return (parse_index(parser) - left) * (1 if less else -1) - int(strict)

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.PAREN, inequality))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"({', '.join(map(MLIR.inequality, self.data))})")


@irdl_attr_definition
class AxesAttr(HoldsIndices[tuple[Axis, ...]]):
    """Variables and their extents: `[i: N, j: 1000]`."""

    name = "compute.axes"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Axis, ...]:
        def axis() -> Axis:
            name = parse_name(parser)
            parser.parse_punctuation(":")
            return Axis(name, parse_index(parser))

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, axis))

    def print_parameter(self, printer: Printer) -> None:
        axes = (f"{MLIR.name(name)}: {MLIR.index(extent)}" for name, extent in self.data)
        printer.print_string(f"[{', '.join(axes)}]")

    def indices(self) -> tuple[Index, ...]:
        return tuple(axis.extent for axis in self.data)

    def mapped(self, change: Callable[[Index], Index]) -> Self:
        return self.new(tuple(Axis(name, change(extent)) for name, extent in self.data))


def indices_in(op: Operation) -> Iterator[Index]:
    """The index expressions of an op, not counting the ops inside it."""
    for attribute in op.properties.values():
        if isinstance(attribute, HoldsIndices):
            yield from attribute.indices()


def map_indices(op: Operation, change: Callable[[Index], Index]) -> None:
    """Changes the index expressions of an op, not counting the ops inside it."""
    for key, attribute in op.properties.items():
        if isinstance(attribute, HoldsIndices):
            op.properties[key] = attribute.mapped(change)


def location_of(op: Operation | None) -> Location | None:
    """Where an op, or else the nearest op around it, was written."""
    while op is not None and not isinstance(op.location, FileLineColLoc):
        op = op.parent_op()
    if op is None or not isinstance(at := op.location, FileLineColLoc):
        return None
    return Location(at.filename.data, at.line.data, at.column.data)


def location_attr(location: Location | None) -> FileLineColLoc | None:
    if location is None:
        return None
    file, line, column = location
    return FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))
