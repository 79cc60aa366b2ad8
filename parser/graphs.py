"""Reads a `graph` block into a `mir.graph`, through the editor that `NetBuilder` uses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from lark import Token
from xdsl.dialects.builtin import IntAttr, ModuleOp, StringAttr
from xdsl.ir import SSAValue

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.attributes import NamesAttr, location_attr
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.mir_attributes import Kernel, KernelsAttr, Type
from cinn_dialects.dialects.places import Place
from cinn_dialects.errors import (
    ArgumentError,
    NamingError,
    ParseError,
    ShapeError,
    located,
    suggest,
)
from cinn_dialects.lang.expr import as_dtype, counted
from cinn_dialects.locations import writing_at
from cinn_dialects.ops import calls, registry
from cinn_dialects.ops.instructs import Editor, callee_of
from cinn_dialects.parser.formulas import names_in
from cinn_dialects.parser.graph_terms import TermReader, is_size, string_of
from cinn_dialects.parser.mlir import verify
from cinn_dialects.parser.syntax import Node, at, number_of
from cinn_dialects.passes.pipelines import (
    GRAPH_LOWERED_TO,
    GRAPH_PIPELINE,
    VALID_PLACES,
    check_choice,
)


def read_graphs(blocks: Sequence[Node], module: ModuleOp, file: str) -> None:
    """Adds the graphs to a module that has the functions that they call."""
    stages = set()
    for block in blocks:
        try:
            stages.add(_GraphReader(module, file, *block.children[:2]).read(*block.children[2:]))
        except RecursionError:
            location, way_out = at(file, block.children[0]), "name some of the inner values."
            raise ParseError("this graph's terms nest too deep", location, help=way_out) from None
    # A module records one stage, so graphs that are at different ones all start again.
    if len(stages) == 1 and (stage := stages.pop()):
        module.attributes[GRAPH_LOWERED_TO] = StringAttr(stage)


def _parts(nodes: Sequence[Node]) -> dict[str, Node]:
    """The optional clauses of a declaration or a statement, by their kind."""
    return {node.data: node for node in nodes}


class _GraphReader:
    def __init__(self, module: ModuleOp, file: str, name: Token, inputs: Node) -> None:
        self.module, self.file, self.inputs = module, file, inputs.children
        sizes = {each.children[0] for each in self.inputs if each.children[1] == "size"}
        sizes.update(names_in(inputs, "name"))
        self.graph = mir.GraphOp(name.value, sorted(each.value for each in sizes), ())
        self.graph.location = location_attr(at(file, name)) or self.graph.location
        module.body.block.add_op(self.graph)
        self.editor = Editor(self.graph)
        self.terms = TermReader(self.editor, file)
        self.stage = ""
        self.inline: list[tuple[Token, mir.WeightOp, Any]] = []

    def read(self, outputs: Node, *body: Node) -> str:
        """Fills the graph, and gives the pass that it was saved after, if it says."""
        inputs = [each for each in self.inputs if each.children[1] != "size" or each.children[2:]]
        self._reserve(inputs, body)
        for each in inputs:
            self._argument(self.editor.input, *each.children)
        for statement in body:
            getattr(self, f"_{statement.data}")(*statement.children)
        with writing_at(at(self.file, outputs.children[0].children[0])):
            self.editor.finish(self._outputs(outputs.children))
        verify(self.graph)
        # Only now is each layout known to fit its shape.
        for name, op, elements in self.inline:
            with writing_at(at(self.file, name)):
                op.hold(_elements(name, op, elements))
        return self.stage

    def _reserve(self, inputs: Sequence[Node], body: Sequence[Node]) -> None:
        """The results of nested calls must not take a name that a later line defines."""
        declared = list(inputs)
        for statement in body:
            if statement.data == "weight":
                declared.append(statement.children[0])
            elif statement.data == "instruct":
                declared += statement.children[0].children
        for name in (each.children[0] for each in declared):
            if (first := self.terms.definitions.setdefault(name.value, name)) is not name:
                way_out = f"the first is on line {first.line}; give this one a new name."
                raise NamingError(f"{name} is defined twice", at(self.file, name), help=way_out)
        self.editor.namer.taken.update(self.terms.definitions)

    def _define(self, add: Any, name: Token, *arguments: Any) -> SSAValue:
        self.editor.namer.taken.remove(name)
        with writing_at(at(self.file, name)):
            self.terms.tensors[name.value] = add(name.value, *arguments)
        return self.terms.tensors[name]

    def _place(self, node: Node | None) -> Place | None:
        if node is None:
            return None
        with located(at(self.file, node.children[0])):
            return Place(*(word.value for word in node.children))

    def _argument(self, add: Any, name: Token, type: Token, *rest: Node) -> SSAValue:
        parts = _parts(rest)
        if type == "size":
            way_out = f"write `{name}: size` among the inputs, or use i64 for a tensor."
            raise ShapeError("a size is no tensor", at(self.file, type), help=way_out)
        with writing_at(at(self.file, type)):
            dtype = as_dtype(type.value)
        shape = self.terms.value(parts["terms"], is_operand=False) if "terms" in parts else []
        if not all(map(is_size, shape)):
            message = f"the shape of {name} must be made of sizes and whole numbers"
            raise ShapeError(message, at(self.file, name))
        if -1 in shape:
            way_out = "name an open dimension, as in f32[N, 3]."
            raise ShapeError(f"{name} has the extent -1", at(self.file, name), help=way_out)
        place = self._place(parts.get("place"))
        return self._define(add, name, Type(dtype, tuple(map(Index.of, shape)), place))

    def _weight(self, declaration: Node, elements: Node | None = None) -> None:
        op = self._argument(self.editor.weight, *declaration.children).owner
        assert isinstance(op, mir.WeightOp)
        if elements is not None:
            self.inline.append((declaration.children[0], op, self.terms.value(elements)))

    def _instruct(self, results: Node, term: Node, *clauses: Node) -> None:
        names = [each.children[0] for each in results.children]
        places = [self._place(_parts(each.children[1:]).get("place")) for each in results.children]
        if term.data != "apply":
            if len(names) > 1 or places[0] or clauses:
                message = "only a call has several results, a place, kernels or a group"
                raise ParseError(message, at(self.file, names[0]), help="write y = identity(x).")
            return self._alias(names[0], self.terms.value(term))
        op = self.terms.instruct(term, [name.value for name in names])
        if len(op.results) != len(names):
            raise ArgumentError(
                f"{op.op_type} gives {counted(len(op.results), 'tensor')},"
                f" but is assigned to {counted(len(names), 'name')}",
                at(self.file, names[0]),
                help="name each result.",
            )
        op.names = NamesAttr(tuple(name.value for name in names))
        for name, place, result in zip(op.names.data, places, op.results):
            mir.retype(result, mir.type_of(result)._replace(place=place))
            self.terms.tensors[name] = result
        for clause in clauses:
            getattr(self, f"_{clause.data}")(op, *clause.children)

    def _alias(self, name: Token, value: Any) -> None:
        if isinstance(value, SSAValue):
            self.terms.tensors[name.value] = value
        else:
            self._define(lambda own: calls.constant(self.editor, value, own), name)

    def _kernels(self, op: mir.InstructOp, *given: Node) -> None:
        is_func = callee_of(op.op_type, self.graph)
        known = [registry.DIRECT] if is_func else list(registry.find(op.op_type).formulas)
        kernels = []
        for name, place in (each.children for each in given):
            if name not in known:
                message, way_out = (
                    f"{op.op_type} has no kernel {name}",
                    suggest(name, known, "kernels"),
                )
                raise NamingError(message, at(self.file, name), help=way_out)
            kernels.append(Kernel(name.value, self._place(place) or Place()))
        op.kernels = KernelsAttr(tuple(kernels))

    def _group(self, op: mir.InstructOp, number: Token) -> None:
        if not isinstance(group := number_of(self.file, number), int):
            raise ParseError("a group is a whole number", at(self.file, number))
        op.group = IntAttr(group)

    def _places(self, *places: Node) -> None:
        self.graph.attributes[VALID_PLACES] = NamesAttr(tuple(str(self._place(p)) for p in places))

    def _after(self, name: Token) -> None:
        self.stage = string_of(self.file, name)
        with located(at(self.file, name)):
            check_choice("graph pass", self.stage, GRAPH_PIPELINE[:-1])

    def _outputs(self, given: Sequence[Node]) -> dict[str, SSAValue]:
        outputs: dict[str, SSAValue] = {}
        for name, source in ((each.children[0], each.children[-1]) for each in given):
            if name in outputs:
                way_out = f"give the second another name, as in ({name}, copy = {source})."
                raise NamingError(f"{name} is an output twice", at(self.file, name), help=way_out)
            if source not in self.terms.tensors:
                raise NamingError(
                    f"the output {source} is never defined",
                    at(self.file, source),
                    help=suggest(source, reversed(self.terms.tensors), "tensors"),
                )
            outputs[name.value] = self.terms.tensors[source]
        return outputs


def _elements(name: str, op: mir.WeightOp, given: Any) -> np.ndarray:
    """One number for all the elements, or each of them: in a flat list, or in rows."""
    _, dtype, extents = op.declared_weight()
    array, shape = calls.array_of(given, name, dtype), tuple(each.const for each in extents)
    if array.shape not in ((), shape, (math.prod(shape),)):
        raise ShapeError(
            f"{name} is {op.type}, but its elements have the shape {list(array.shape)}",
            help=f"give {math.prod(shape)} numbers, or one for all.",
        )
    try:
        return array.reshape(shape) if array.ndim else np.full(shape, array)
    except MemoryError:
        raise ShapeError(f"{name} is {op.type}, which does not fit in memory") from None
