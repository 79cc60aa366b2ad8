"""The table of converters, each from one ONNX operator to those of our library.

A converter's positional parameters are a node's inputs, and its keywords are the attributes that
it honours, with `Literal` for their choices. So a node is checked without being converted. It may
return `NotImplemented` to leave a rare case to the operator's function body.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.importing import Attributes, UnsupportedError
from cinn_dialects.frontend.values import FoldingBuilder, NotKnownError, Value

Ints = Sequence[int]
_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])


class Subgraph(NamedTuple):
    """A graph that is an attribute. `inline` adds a copy of its nodes, from inputs to outputs."""

    inline: Callable[[Sequence[Value]], list[Value]]
    outputs: int


class Node(NamedTuple):
    """What a converter may need to know beyond inputs and attributes."""

    op_type: str
    opset: int
    outputs: int


class Builder(FoldingBuilder):
    """Knows the node that is being converted, and names it in what it reports."""

    node = Node("", 0, 0)

    def ints(self, given: Any, what: str) -> list[Any]:
        """Sizes from an input, or from the attribute that older opsets have in its place."""
        if given is None:
            raise ParseError(f"{self.node.op_type} lacks its {what}")
        return self.sizes(given, self._named(what)) if isinstance(given, Value) else list(given)

    def constants(self, given: Any, what: str) -> list[Any]:
        """Like `ints`, for numbers of any type, none symbolic. What is absent gives none."""
        return (
            self.numbers(given, self._named(what))
            if isinstance(given, Value)
            else list(given or ())
        )

    def one(self, given: Any, what: str) -> Any:
        return self.scalar(given, self._named(what)) if isinstance(given, Value) else given

    def fixed(self, size: Any, what: str) -> Any:
        """A number that may not depend on open dimensions."""
        if getattr(size, "terms", None):
            raise NotKnownError(self._named(what), [])
        return getattr(size, "const", size)

    def _named(self, what: str) -> str:
        return f"the {what} of {self.node.op_type}"


class Converter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def _choices(self) -> dict[str, tuple[Any, ...]]:
        """For each attribute. No choices mean that any value will do."""
        hints = get_type_hints(self.function)
        return {
            name: get_args(hints[name]) if get_origin(hints[name]) is Literal else ()
            for name, parameter in inspect.signature(self.function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }

    def keywords(self, attributes: Attributes) -> dict[str, Any]:
        """The attributes for a call. All that it could not honour are refused together."""
        found, causes = {}, []
        for name, choices in self._choices.items():
            try:
                if name in attributes:
                    found[name] = attributes.choice(name, choices) if choices else attributes[name]
            except UnsupportedError as error:
                causes += error.causes
        try:
            attributes.refuse_unread()
        except UnsupportedError as error:
            causes += error.causes
        if causes:
            raise UnsupportedError(", ".join(causes), causes)
        return found


CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[_FunctionT], _FunctionT]:
    def register(function: _FunctionT) -> _FunctionT:
        CONVERTERS.update(dict.fromkeys(op_types, Converter(function)))
        return function

    return register


def is_float(x: Value) -> bool:
    return x.dtype.startswith("float")


def along(g: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped so that it broadcasts along one axis of a tensor of this rank."""
    return g.reshape(vector, shape=[-1] + [1] * (rank - 1 - axis % rank))


def positions(g: Builder, x: Value, axis: int) -> Value:
    """The subscripts of one axis, shaped so that they broadcast with the tensor."""
    shape = [x.shape[axis]] + [1] * (x.ndim - 1 - axis % x.ndim)
    return g.reshape(g.arange(start=0, stop=shape[0], step=1, dtype="i64"), shape=shape)
