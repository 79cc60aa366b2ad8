"""What stands between the brackets in a `graph`: tensors, calls, numbers, sizes and lists."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lark import Token
from xdsl.ir import SSAValue

from cinn_dialects.dialects import compute, mir
from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.dialects.index import Index, maximum, minimum, var
from cinn_dialects.dialects.mir_attributes import as_value
from cinn_dialects.errors import ArgumentError, NamingError, ParseError, TypingError, suggest
from cinn_dialects.locations import writing_at
from cinn_dialects.ops import calls, registry
from cinn_dialects.ops.instructs import Editor
from cinn_dialects.parser.formulas import LITERALS
from cinn_dialects.parser.syntax import Node, at, number_of

# What each symbol does to numbers and sizes, and the operator that does it to tensors.
_ARITHMETIC: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "+": (operator.add, "add"),
    "-": (operator.sub, "subtract"),
    "*": (operator.mul, "multiply"),
    "/": (operator.truediv, "divide"),
    "//": (operator.floordiv, "floor_divide"),
    "%": (operator.mod, "mod"),
}
_EXTREMES = {"min": minimum, "max": maximum}


def is_size(value: object) -> bool:
    return type(value) is int or isinstance(value, Index)


def string_of(file: str, token: Token) -> str:
    if token[0] == "'":
        return token[1:-1]
    try:
        text: str = json.loads(token, strict=False)
        text.encode()
    except ValueError:
        way_out = r"they are those of JSON, such as \\, \" and \n."
        raise ParseError(
            "this string has an unknown escape", at(file, token), help=way_out
        ) from None
    return text


class TermReader:
    """The names in scope in one graph. A bare name is a tensor, or else a size, or else a type.

    In a shape, and after `name=`, no tensor can stand, so there it hides nothing.
    """

    def __init__(self, editor: Editor, file: str) -> None:
        self.editor = editor
        self.file = file
        self.tensors: dict[str, SSAValue] = {}
        # Where each tensor is defined, to explain a use that comes too early.
        self.definitions: dict[str, Token] = {}

    def value(self, node: Node, is_operand: bool = True) -> Any:
        if node.data == "terms":
            return [self.value(item, is_operand) for item in node.children]
        first = node.children[0]
        if node.data == "literal":
            return self._literal(first)
        if node.data == "name":
            return self._name(first, is_operand)
        if node.data == "apply":
            return self._nested(node, is_operand)
        symbol = first if node.data == "unary" else node.children[1]
        sides = [self.value(each, is_operand) for each in node.children if each is not symbol]
        return self._arithmetic(symbol, sides)

    def _literal(self, token: Token) -> Any:
        if token.type == "STRING":
            return string_of(self.file, token)
        return number_of(self.file, token) if token.type == "NUMBER" else LITERALS.get(token)

    def _name(self, name: Token, is_operand: bool) -> Any:
        sizes = self.editor.graph.sizes.data
        if name in self.tensors and (is_operand or name not in (*sizes, *DTYPES)):
            return self.tensors[name]
        if name in sizes:
            return var(name.value)
        if name in DTYPES:
            return name.value
        message = f"unknown name {name}"
        way_out = suggest(name, [*(self.tensors if is_operand else DTYPES), *sizes], "names here")
        if name in self.definitions:
            message = f"{name} is used before its definition"
            way_out = f"move line {self.definitions[name].line} above this one."
        elif name.lower() in (*LITERALS, "none"):
            way_out = f"did you mean {name.lower().replace('none', 'None')}?"
        elif not is_operand and not way_out.endswith("?"):
            way_out = f'a string has quotes, as in "{name}"; a size is a parameter: `{name}: size`.'
        raise NamingError(message, at(self.file, name), help=way_out)

    def _arithmetic(self, symbol: Token, sides: Sequence[Any]) -> Any:
        function, name = _ARITHMETIC[symbol]
        location = at(self.file, symbol)
        if any(isinstance(side, SSAValue) for side in sides):
            way_out = f"write {name}(a, b)." if len(sides) == 2 else "write negative(a)."
            raise TypingError(f"in a graph, {symbol} is for sizes only", location, help=way_out)
        are_numbers = all(type(side) in (int, float) for side in sides)
        if not are_numbers and (symbol == "/" or not all(map(is_size, sides))):
            way_out = "sizes are whole numbers, and take + - * // % min and max."
            raise TypingError(f"{symbol} cannot take these values", location, help=way_out)
        if len(sides) == 1:
            return -sides[0]
        if symbol in ("/", "//", "%") and sides[1] == 0:
            raise ArgumentError("this divides by zero", location)
        try:
            return as_value(function(*sides))
        except OverflowError:
            raise ArgumentError("this number is too large for any type", location) from None

    def _nested(self, node: Node, is_operand: bool) -> Any:
        name = node.children[0]
        positional, keywords = self._arguments(node, is_operand)
        if name in _EXTREMES and positional and not keywords and all(map(is_size, positional)):
            return as_value(_EXTREMES[name](*positional))
        if len(results := self._call(name, positional, keywords)) != 1:
            way_out = f"name them on a line of their own, as in a, b = {name}(...)."
            message = f"{name} gives {len(results)} tensors, and one is needed here"
            raise ArgumentError(message, at(self.file, name), help=way_out)
        return results[0]

    def instruct(self, node: Node, names: Sequence[str]) -> mir.InstructOp:
        op = self._call(node.children[0], *self._arguments(node, True), names)[0].owner
        assert isinstance(op, mir.InstructOp)
        return op

    def _arguments(self, node: Node, is_operand: bool) -> tuple[list[Any], dict[str, Any]]:
        name, *given = node.children
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for argument in given:
            if argument.data != "setting" and keywords:
                message = f"{name} has an argument without a name after one with a name"
                raise ArgumentError(message, at(self.file, name), help="put the tensors first.")
            if argument.data != "setting":
                positional.append(self.value(argument, is_operand))
                continue
            key, value = argument.children
            if key in keywords:
                raise ArgumentError(f"{name} is given its {key} twice", at(self.file, key))
            keywords[key.value] = self.value(value, is_operand=False)
        return positional, keywords

    def _call(
        self, name: Token, positional: list[Any], attrs: dict[str, Any], names: Sequence[str] = ()
    ) -> Sequence[SSAValue]:
        with writing_at(at(self.file, name)):
            try:
                return calls.call(self.editor, name.value, positional, attrs, names)
            except NamingError as error:
                error.help = self._way_out(name) or error.help
                raise

    def _way_out(self, name: Token) -> str:
        """For a name that is no operator and no func."""
        assert self.editor.graph.parent is not None
        blocks = [op for op in self.editor.graph.parent.ops if isinstance(op, compute.FunctionOp)]
        known = [op.sym_name.data for op in blocks if isinstance(op, compute.FuncOp)]
        if name in (known := [*known, *registry.operators()]):
            return ""
        if any(op.sym_name.data == name for op in blocks):
            return "a graph can call a func, but not a graph."
        if name in DTYPES:
            return f"write cast(x, dtype={name})."
        return suggest(name, known, "operators")
