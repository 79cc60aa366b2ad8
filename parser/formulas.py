"""From the tree of a formula to an `Expr`, through the builder that Python formulas use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lark import Token, Tree

from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.errors import NamingError, TypingError, suggest
from cinn_dialects.lang.expr import SYMBOLS, Expr, apply, as_condition, as_expr, cast, select
from cinn_dialects.lang.functions import ELEMENTWISE, REDUCTIONS, reduce
from cinn_dialects.lang.tensor import AxisVar, Tensor, reduce_axis
from cinn_dialects.lang.walking import Numbering, Step, run_steps
from cinn_dialects.locations import writing_at
from cinn_dialects.parser.syntax import Node, at, number_of

LITERALS = {"inf": math.inf, "nan": math.nan, "true": True, "false": False}
_BINARY = {symbol: name for name, symbol in SYMBOLS.items() if name not in ("neg", "not")}
_BINARY["**"] = "pow"
_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "+": lambda value: value,
    "-": lambda value: apply("neg", value),
    "~": lambda value: apply("not", value),
    "not": lambda value: apply("not", as_condition(value)),
}
_MEANT = {
    **dict.fromkeys(("select", "where"), "a conditional is written `a if c else b`."),
    "mean": "divide a sum, as in sum(X[k] for k: N) / f32(N).",
    "range": "an index runs from 0 up to its extent, as in `for k: N`.",
    "float": "a cast is named after its type, as in f32(x).",
    "int": "a cast is named after its type, as in i32(x).",
}


def names_in(root: Node, kind: str) -> Iterator[Token]:
    """The names of a tree's `name` or `read` nodes."""
    stack = [root]
    while stack:
        node = stack.pop()
        if node.data == kind:
            yield node.children[0]
        stack += [child for child in reversed(node.children) if isinstance(child, Tree)]


class FormulaReader:
    """The names in scope in one function. Tensors, indices and functions are apart from each other.

    A bare name is an index or a size, or else a tensor of rank 0.
    """

    def __init__(self, file: str) -> None:
        self.file = file
        self.indices: dict[str, Expr] = {}
        self.tensors: dict[str, Tensor] = {}
        # Where each stage is defined, to explain a use that comes too early.
        self.definitions: dict[str, Token] = {}
        self._number = Numbering()
        self._axes: dict[tuple[str, int], AxisVar] = {}

    def value(self, node: Node) -> Expr:
        return run_steps(self._value(node))

    def extents(self, axes: Sequence[Node]) -> list[Expr]:
        """The extents of a stage's axes."""
        entered = run_steps(self._enter(axes))
        self._leave(entered)
        return [axis.extent for axis in entered]

    def build(self, token: Token, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the builder, which takes the token's place for its ops and its errors."""
        with writing_at(at(self.file, token)):
            return function(*arguments)

    def _value(self, node: Node) -> Step:
        first = node.children[0]
        if node.data == "literal":
            number = LITERALS[first] if first in LITERALS else number_of(self.file, first)
            return self.build(first, as_expr, number)
        if node.data == "name":
            return self._name(first)
        if node.data == "reduction":
            return (yield from self._reduction(*node.children))
        token = next(child for child in node.children if isinstance(child, Token))
        # A misspelt name is reported before any mistake in its arguments.
        function = self._operation(node, token)
        values = []
        for child in node.children:
            if isinstance(child, Tree):
                values.append((yield self._value(child)))
        if node.data == "comparison":
            return self._chain(node.children[1::2], values)
        return self.build(token, function, *values)

    def _operation(self, node: Node, token: Token) -> Callable[..., Expr]:
        if node.data == "read":
            tensor = self.tensor(token)
            return lambda *subscripts: tensor[subscripts]
        if node.data == "call":
            return self._function(token, len(node.children) - 1)
        if node.data == "select":
            return lambda if_true, condition, if_false: select(condition, if_true, if_false)
        if node.data == "unary":
            return _UNARY[token]
        if token in ("and", "or"):
            return lambda *sides: apply(token.value, *map(as_condition, sides))
        return lambda *sides: apply(_BINARY[token], *sides)

    def _chain(self, operators: Sequence[Token], values: Sequence[Expr]) -> Expr:
        """a < b < c is a < b and b < c."""
        links = [
            self.build(operator, apply, _BINARY[operator], left, right)
            for operator, left, right in zip(operators, values, values[1:])
        ]
        whole = links[0]
        for operator, link in zip(operators[1:], links[1:]):
            whole = self.build(operator, apply, "and", whole, link)
        return whole

    def _name(self, name: Token) -> Expr:
        if name in self.indices:
            return self.indices[name]
        if name in self.tensors or name in self.definitions:
            return self.build(name, self.tensor(name).as_scalar)
        scalars = [each for each, tensor in self.tensors.items() if not tensor.ndim]
        way_out = suggest(name, [*self.indices, *scalars], "names here")
        if name.lower() in LITERALS:
            way_out = f"did you mean {name.lower()}?"
        elif not way_out.endswith("?"):
            way_out += f" A size that no input's shape gives is a parameter: `{name}: size`."
        raise NamingError(f"unknown name {name}", at(self.file, name), help=way_out)

    def tensor(self, name: Token) -> Tensor:
        if name in self.tensors:
            return self.tensors[name]
        message, way_out = f"unknown tensor {name}", suggest(name, self.tensors, "tensors")
        if name in self.definitions:
            message = f"{name} is used before its definition"
            way_out = f"move line {self.definitions[name].line} above this one."
        elif name in self.indices:
            message, way_out = f"{name} is an index or a size, not a tensor", "drop the brackets."
        elif name in ELEMENTWISE or name in REDUCTIONS or name in DTYPES:
            way_out = f"the function is called with parentheses: {name}(...)."
        raise NamingError(message, at(self.file, name), help=way_out)

    def _function(self, name: Token, count: int) -> Callable[..., Expr]:
        location = at(self.file, name)
        if name in DTYPES and count == 1:
            return lambda value: cast(value, name.value)
        if name in REDUCTIONS and (name not in ELEMENTWISE or count < 2):
            pair = f", or give it two values, as in {name}(a, b)" if name in ELEMENTWISE else ""
            way_out = f"write {name}(X[k] for k: N){pair}."
            raise TypingError(f"{name} needs an index to reduce over", location, help=way_out)
        if name not in ELEMENTWISE and name not in DTYPES:
            way_out = _MEANT.get(name) or suggest(
                name, {**ELEMENTWISE, **REDUCTIONS, **DTYPES}, "functions"
            )
            if name in self.tensors:
                way_out = f"a tensor is read with square brackets: {name}[...]."
            raise NamingError(f"unknown function {name}", location, help=way_out)
        if name in DTYPES:
            raise TypingError(f"a cast to {name} takes 1 argument, not {count}", location)
        return ELEMENTWISE[name]

    def _reduction(self, kind: Token, term: Node, reduced: Node, *filter: Any) -> Step:
        if kind not in REDUCTIONS:
            way_out = _MEANT["mean"] if kind == "mean" else suggest(kind, REDUCTIONS, "reductions")
            raise NamingError(f"{kind} is not a reduction", at(self.file, kind), help=way_out)
        axes = yield from self._enter(reduced.children)
        value = yield self._value(term)
        where = None
        if filter:
            where = self.build(filter[0], as_condition, (yield self._value(filter[1])))
        self._leave(axes)
        return self.build(kind, reduce, kind.value, value, axes, where)

    def _enter(self, axes: Sequence[Node]) -> Step:
        """Brings axes into scope one by one, so that an extent may use those before it."""
        entered = []
        for name, extent in (axis.children for axis in axes):
            if name in self.indices:
                what = "an index" if isinstance(self.indices[name], AxisVar) else "a size"
                raise NamingError(
                    f"{name} is already {what} here",
                    at(self.file, name),
                    help="give this index another name.",
                )
            axis = self.build(name, reduce_axis, (yield self._value(extent)), name.value)
            # Equal text gets one axis, so that a reduction written twice is computed once.
            axis = self._axes.setdefault((axis.name, self._number(axis.extent)), axis)
            self.indices[axis.name] = axis
            entered.append(axis)
        return entered

    def _leave(self, axes: Sequence[AxisVar]) -> None:
        for axis in axes:
            del self.indices[axis.name]
