"""Reads `.cinn` text: each `func` with its schedule after it, and then the graphs."""

from __future__ import annotations

from collections.abc import Container, Sequence

from lark import Token
from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.dialects import compute
from cinn_dialects.errors import NamingError, ParseError, ShapeError, quoting, suggest
from cinn_dialects.lang.emit import emit_function
from cinn_dialects.lang.expr import Expr, as_dtype
from cinn_dialects.lang.tensor import Buffer, Tensor, define, placeholder, size
from cinn_dialects.parser.formulas import FormulaReader, names_in
from cinn_dialects.parser.schedules import read_schedule
from cinn_dialects.parser.syntax import Node, at, parse_tree


def parse_cinn(text: str, file: str) -> ModuleOp:
    """The module of some text. Errors give `file` as its name."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    with quoting(file, text):
        blocks = parse_tree(text, file).children
        _by_name(blocks, ("func", "graph"), file)
        funcs, schedules, graphs = (
            _by_name(blocks, [kind], file) for kind in ("func", "schedule", "graph")
        )
        for name, block in schedules.items():
            if name not in funcs:
                raise NamingError(
                    f"there is no function {name} to schedule",
                    at(file, block.children[0]),
                    help="a graph is scheduled automatically; schedule a func that it calls."
                    if name in graphs
                    else suggest(name, funcs, "functions"),
                )
        module = ModuleOp([])
        for name, block in funcs.items():
            func = _FunctionReader(file).read(*block.children)
            sequence = read_schedule(schedules[name], func, file) if name in schedules else None
            module.body.block.add_ops([func] if sequence is None else [func, sequence])
        if graphs:
            from cinn_dialects.parser.graphs import read_graphs

            read_graphs(list(graphs.values()), module, file)
        return module


def _by_name(blocks: Sequence[Node], kinds: Container[str], file: str) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for block in (block for block in blocks if block.data in kinds):
        name = block.children[0]
        if name in found:
            raise NamingError(
                f"{block.data} {name} is defined twice",
                at(file, name),
                help=f"the first is on line {found[name].children[0].line}.",
            )
        found[name.value] = block
    return found


class _FunctionReader:
    def __init__(self, file: str) -> None:
        self.file = file
        self.scope = FormulaReader(file)
        self.buffers: dict[str, Buffer] = {}

    def read(self, name: Token, parameters: Node, outputs: Node, *body: Node) -> compute.FuncOp:
        scope = self.scope
        self._parameters(parameters.children)
        sizes = list(scope.indices)
        for statement in reversed(body):
            if statement.data == "stage":
                scope.definitions[statement.children[0].value] = statement.children[0]
        readers = {"stage": self._stage, "buffer": self._buffer, "method": self._bind}
        for statement in body:
            readers[statement.data](*statement.children)  # type: ignore[operator]
        results, tensors = self._outputs(outputs.children), list(scope.tensors.values())
        return scope.build(
            name, emit_function, name.value, tensors, results, at(self.file, name), sizes
        )

    def _new(self, name: Token, taken: Container[str], way_out: str) -> str:
        if name in taken:
            raise NamingError(f"{name} is defined twice", at(self.file, name), help=way_out)
        return name.value

    def _parameters(self, parameters: Sequence[Node]) -> None:
        scope = self.scope
        declared: list[str] = []
        for parameter in parameters:
            name, type, *shape = parameter.children
            if type == "size" and shape:
                way_out = f"write `{name}: size`, or use i64 for a tensor."
                raise ShapeError("a size has no shape", at(self.file, type), help=way_out)
            if type == "size":
                declared.append(self._new(name, declared, "declare it once."))
            for each in [name] if type == "size" else names_in(parameter, "name"):
                scope.indices[each.value] = size(each.value)
        inputs: dict[str, Tensor] = {}
        for name, type, *shape in (parameter.children for parameter in parameters):
            if type == "size":
                continue
            if not shape and name in scope.indices:
                raise NamingError(
                    f"{name} is both a scalar and a size",
                    at(self.file, name),
                    help=f"a name in a shape is a size: drop this one, or write `{name}: size`.",
                )
            dtype = scope.build(type, as_dtype, type.value)
            extents = [scope.value(extent) for each in shape for extent in each.children]
            key = self._new(name, inputs, "give each parameter its own name.")
            inputs[key] = scope.build(name, placeholder, key, extents, dtype)
        scope.tensors.update(inputs)

    def _stage(self, name: Token, axes: Node, formula: Node) -> None:
        scope = self.scope
        key = self._new(name, scope.tensors, "a tensor has one formula; give this one a new name.")
        axis_names = [axis.children[0].value for axis in axes.children]
        extents, sizes = scope.extents(axes.children), scope.indices

        def element(tensor: Tensor, *indices: Expr) -> Expr:
            scope.tensors[key] = tensor
            scope.indices = sizes | dict(zip(axis_names, indices))
            return scope.value(formula)

        recursive = name in names_in(formula, "read")
        if not axis_names and key not in sizes:
            recursive = recursive or name in names_in(formula, "name")
        scope.build(name, define, key, axis_names, extents, element, recursive)
        scope.indices = sizes

    def _buffer(self, name: Token, type: Token) -> None:
        taken = {*self.buffers, *self.scope.tensors, *self.scope.definitions}
        key = self._new(name, taken, "give the buffer a name that no tensor or other buffer has.")
        self.buffers[key] = self.scope.build(type, Buffer, type.value, key)

    def _bind(self, tensor: Token, method: Token, *arguments: Node | Token) -> None:
        location = at(self.file, method)
        if method != "bind":
            raise ParseError(
                f"{method} cannot stand in a func",
                location,
                help="only bind does; primitives go in a block `schedule NAME { ... }` after it.",
            )
        if len(arguments) != 1 or not isinstance(name := arguments[0], Token):
            raise ParseError("bind takes one buffer", location, help=f"write {tensor}.bind(b).")
        if name not in self.buffers:
            way_out = f"declare it first, as in `buffer {name}: f32`."
            if self.buffers:
                way_out = suggest(name, self.buffers, "buffers")
            raise NamingError(f"unknown buffer {name}", at(self.file, name), help=way_out)
        self.scope.build(tensor, self.scope.tensor(tensor).bind, self.buffers[name])

    def _outputs(self, names: Sequence[Token]) -> list[Tensor]:
        outputs: dict[str, Tensor] = {}
        for name in names:
            location, stages = at(self.file, name), self.scope.definitions
            if name in outputs:
                raise NamingError(f"{name} is an output twice", location, help="list it once.")
            if name not in self.scope.tensors:
                way_out = suggest(name, reversed(stages), "computed tensors")
                raise NamingError(f"the output {name} is never defined", location, help=way_out)
            if name not in stages:
                way_out = f"return a copy, as in Y[i: N] = {name}[i]."
                raise NamingError(f"the output {name} is an input", location, help=way_out)
            outputs[name.value] = self.scope.tensors[name]
        return list(outputs.values())
