"""The types and attributes of the `mir` dialect, with their syntax."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

from xdsl.ir import Data, SpacedOpaqueSyntaxAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from cinn_dialects.dialects.attributes import (
    MLIR,
    HoldsIndices,
    IndicesAttr,
    parse_index,
    parse_name,
)
from cinn_dialects.dialects.dtypes import DTYPES, DType
from cinn_dialects.dialects.index import Index, Spelling, product
from cinn_dialects.dialects.places import PLAIN, Layout, Place
from cinn_dialects.errors import ArgumentError

# The value of an operator's attribute. An `Index` is a symbolic size.
Value: TypeAlias = "bool | int | float | str | Index | tuple[Value, ...] | None"
_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None}


class Type(NamedTuple):
    """A tensor's elements and logical shape. It has a place once kernels are picked."""

    dtype: DType
    shape: tuple[Index, ...]
    place: Place | None = None

    @property
    def layout(self) -> Layout:
        return Layout.parse(self.place.layout) if self.place else PLAIN

    @property
    def elements(self) -> Index:
        return product(self.shape)

    def placed(self, layout: Layout = PLAIN, precision: DType | None = None) -> Type:
        return self._replace(place=Place("host", (precision or self.dtype).name, str(layout)))

    def __str__(self) -> str:
        return f"{self.dtype}[{Spelling().indices(self.shape)}]"


class Kernel(NamedTuple):
    """One way to run an operator: the name of a formula, and a place."""

    name: str
    place: Place

    def __str__(self) -> str:
        return f"{self.name} {self.place}"


def _parse_place(parser: AttrParser) -> Place:
    words = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_identifier)
    try:
        return Place.parse("/".join(words))
    except ArgumentError as error:
        parser.raise_error(error.message)


def _place_text(place: Place) -> str:
    return f"({place.target}, {place.precision}, {place.layout})"


@irdl_attr_definition
class TensorType(Data[Type], TypeAttribute):
    """`!mir.tensor<f32[N, 64, 7, 7]>`, and then `at (host, f32, NCHW16c)` if it has a place."""

    name = "mir.tensor"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Type:
        with parser.in_angle_brackets():
            dtype = DTYPES[parser.parse_keyword_in(list(DTYPES))]
            shape = IndicesAttr.parse_parameter(parser)
            place = _parse_place(parser) if parser.parse_optional_keyword("at") else None
            return Type(dtype, shape, place)

    def print_parameter(self, printer: Printer) -> None:
        dtype, shape, place = self.data
        at = f" at {_place_text(place)}" if place else ""
        printer.print_string(f"<{dtype}[{MLIR.indices(shape)}]{at}>")


@irdl_attr_definition
class KernelsAttr(Data[tuple[Kernel, ...]], SpacedOpaqueSyntaxAttribute):
    """Kernels, the picked one first: `[direct(host, f32, NHWC), direct(host, f32, plain)]`."""

    name = "mir.kernels"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Kernel, ...]:
        def kernel() -> Kernel:
            return Kernel(parse_name(parser), _parse_place(parser))

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, kernel))

    def print_parameter(self, printer: Printer) -> None:
        kernels = (MLIR.name(name) + _place_text(place) for name, place in self.data)
        printer.print_string(f"[{', '.join(kernels)}]")


def as_value(given: Any) -> Value:
    """A user's attribute in its one form: tuples for sequences, Python's numbers for NumPy's."""
    if hasattr(given, "tolist") and not isinstance(given, type):
        given = given.tolist()
    if isinstance(given, list | tuple):
        return tuple(map(as_value, given))
    if isinstance(getattr(given, "payload", None), Index):  # a size of the formula language
        given = given.payload
    if isinstance(given, Index):
        return given if given.terms else given.const
    if given is None or isinstance(given, bool | int | float | str):
        return given
    name = getattr(given, "__name__", None) or str(given)
    if dtype := next((d for d in DTYPES.values() if name in (d.name, d.numpy)), None):
        return dtype.name
    raise ArgumentError(f"an attribute cannot be a {type(given).__name__}")


def parse_value(parser: AttrParser) -> Value:
    items = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parse_value(parser)
    )
    if items is not None:
        return tuple(items)
    if parser.parse_optional_punctuation("("):
        index = parse_index(parser)
        parser.parse_punctuation(")")
        return as_value(index)
    if (text := parser.parse_optional_bytes_literal()) is not None:
        return text.decode(errors="replace")
    if (string := parser.parse_optional_str_literal()) is not None:
        return string
    if word := parser.parse_optional_keyword_in(list(_WORDS)):
        return _WORDS[word]
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    if word := parser.parse_optional_keyword_in(("inf", "nan")):
        return sign * float(word)
    return sign * parser.parse_number()


def value_text(value: Value) -> str:
    """It tells apart 1, 1.0 and true, and 0.0 from -0.0, which `==` does not."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, Index):
        return f"({MLIR.index(value)})"
    if isinstance(value, str):
        name = MLIR.name(value)
        return name if name.startswith('"') else f'"{name}"'
    if isinstance(value, float) and math.isfinite(value) and "." not in repr(value):
        return repr(value).replace("e", ".0e")
    return repr(value).lower()


def _indices(value: Value) -> Iterator[Index]:
    if isinstance(value, tuple):
        yield from (index for item in value for index in _indices(item))
    elif isinstance(value, Index):
        yield value


def _mapped(value: Value, change: Callable[[Index], Index]) -> Value:
    if isinstance(value, tuple):
        return tuple(_mapped(item, change) for item in value)
    return as_value(change(value)) if isinstance(value, Index) else value


@irdl_attr_definition
class SettingsAttr(HoldsIndices[tuple[tuple[str, Any], ...]]):
    """An operator's attributes: `{padding = [1, 1], mode = "edge", shape = [(N), 4]}`."""

    name = "mir.settings"

    @classmethod
    def of(cls, values: Mapping[str, Value]) -> Self:
        return cls(tuple(values.items()))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[tuple[str, Value], ...]:
        def entry() -> tuple[str, Value]:
            name = parse_name(parser)
            parser.parse_punctuation("=")
            return name, parse_value(parser)

        return tuple(
            parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry) or ()
        )

    @property
    def text(self) -> str:
        return "{" + ", ".join(f"{MLIR.name(k)} = {value_text(v)}" for k, v in self.data) + "}"

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.text)

    def indices(self) -> tuple[Index, ...]:
        return tuple(index for _, value in self.data for index in _indices(value))

    def mapped(self, change: Callable[[Index], Index]) -> Self:
        return self.new(tuple((name, _mapped(value, change)) for name, value in self.data))
