"""Walks an ONNX graph, and converts or expands each node.

After a refusal the walk goes on, so that one error lists them all. What a refused node would have
given is `_LOST`, and the nodes that use it are checked but not converted.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import CinnError, ParseError, TypingError
from cinn_dialects.frontend.importing import Attributes, Refusals, UnsupportedError
from cinn_dialects.frontend.net_builder import NetBuilder
from cinn_dialects.frontend.onnx.files import ModelFile, read_model
from cinn_dialects.frontend.onnx.operators import CONVERTERS
from cinn_dialects.frontend.onnx.schemas import body_of, defaults_of, schema_of
from cinn_dialects.frontend.onnx.table import Builder, Node, Subgraph
from cinn_dialects.frontend.onnx.tensors import TensorReader, dtype_of
from cinn_dialects.frontend.values import Known, NotKnownError, Value
from cinn_dialects.program import Program

_LOST: Any = object()
_DEEPEST_CALL = 40
# Exporters write these for a dimension that they have no name for.
_NO_NAMES = ("", "?", "-1", "None", "unknown")


class _LostError(Exception):
    """A subgraph holds something that was refused."""


@dataclass(frozen=True)
class _Scope:
    """The names in a graph or a function body, and the attributes of the call that it serves."""

    opsets: Mapping[str, int]
    values: MutableMapping[str, Any] = field(default_factory=dict)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    # The node of the main graph that this scope is a part of, by its place and its result.
    caller: tuple[str, str] | None = None
    depth: int = 0

    def __getitem__(self, name: str) -> Any:
        if name and name not in self.values:
            raise ParseError(f"{name} is used before it is defined")
        return self.values[name] if name else None


def load_onnx(file: str) -> Program:
    return Importer(read_model(file), file, Path(file).parent).program()


def inputs_of(graph: GraphProto) -> list[onnx.ValueInfoProto]:
    """Those that a call gives. An input that has an initializer is a weight."""
    weights = {tensor.name for tensor in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


class Importer:
    """One import. `constants` stand for some inputs, and `shapes` fixes those of others.

    After a refusal, `wanted` has the inputs that it could use as constants, with "" for the
    shapes, and `is_curable` tells whether they are all that stood in the way.
    """

    def __init__(
        self,
        source: ModelFile,
        file: str,
        folder: Path | None,
        constants: Mapping[str, np.ndarray] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        (self.model, self.data), self.file = source, file
        self.constants, self.shapes = constants or {}, shapes or {}
        self.reader = TensorReader(folder)
        self.refusals = Refusals(file)
        self.functions = {(f.domain, f.name, f.overload): f for f in self.model.functions}
        stem = Path(file).stem
        self.builder = Builder(NetBuilder(stem if stem.isidentifier() else "model"))
        self.wanted: set[str] = set()
        self._curable: set[str] = set()

    @property
    def is_curable(self) -> bool:
        return bool(self.refusals) and self._curable >= set(self.refusals.places)

    def program(self) -> Program:
        graph, scope = self.model.graph, _Scope(_opsets(self.model.opset_import))
        if not graph.output or not scope.opsets:
            lacking = "opset" if graph.output else "graph with outputs"
            raise ParseError(f"{self.file} has no {lacking}: it is cut off, or is no ONNX model")
        self._declare_inputs(graph, scope)
        self._walk(graph, scope, self.data)
        outputs, namer = {}, Namer()
        for output in graph.output:
            with self.refusals.at(f"the output {output.name}"):
                outputs[namer.fresh(output.name)] = _as_declared(scope[output.name], output.type)
        way_out = "cinn_dialects.onnx_backend builds such a model for the values that it is run on."
        self.refusals.raise_if_any(way_out if self.is_curable else "")
        variables = {name: self.builder.variable(value) for name, value in outputs.items()}
        return self.builder.net.build(variables)

    def _declare_inputs(self, graph: GraphProto, scope: _Scope) -> None:
        namer, sizes = Namer(each.name for each in graph.input), {}

        def extent(dim: Any, name: str) -> int | str:
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                return dim.dim_value
            if dim.dim_param in _NO_NAMES:
                return namer.fresh(name)
            if dim.dim_param not in sizes:
                sizes[dim.dim_param] = namer.fresh(dim.dim_param)
            return sizes[dim.dim_param]

        for each in inputs_of(graph):
            name, tensor = each.name, each.type.tensor_type
            scope.values[name] = _LOST
            with self.refusals.at(f"the input {name}"):
                dtype = _element_type(each.type)
                if name in self.constants:
                    scope.values[name] = Known.of(self.constants[name], dtype, name)
                    continue
                if name not in self.shapes and not tensor.HasField("shape"):
                    self._note(error := UnsupportedError("an input of unknown rank"), [])
                    raise error
                declared = [extent(dim, f"{name}_{n}") for n, dim in enumerate(tensor.shape.dim)]
                shape = self.shapes.get(name, declared)
                scope.values[name] = self.builder.net.create_input(dtype, shape, name)

    def _note(self, error: UnsupportedError, inputs: Sequence[str]) -> None:
        self.wanted.update(inputs or [""])
        self._curable.update(error.causes)

    def _walk(
        self,
        graph: GraphProto | FunctionProto,
        scope: _Scope,
        data: Mapping[int, bytes] | None = None,
    ) -> None:
        if isinstance(graph, GraphProto):
            for number, tensor in enumerate(graph.initializer):
                raw = data.get(number) if data else None
                scope.values[tensor.name] = _LOST
                with self.refusals.at(f"the initializer {tensor.name}"):
                    scope.values[tensor.name] = self.reader.read(tensor, tensor.name, raw)
            for sparse in graph.sparse_initializer:
                scope.values[sparse.values.name] = _LOST
                self.refusals.add("a sparse initializer", sparse.values.name)
        for node in graph.node:
            result = next(filter(None, node.output), node.op_type)
            caller = scope.caller or (f"the {node.op_type} node {node.name or result}", result)
            results: Sequence[Any] = [_LOST] * len(node.output)
            try:
                if scope.caller:
                    results = self._results(node, scope)
                else:
                    with self.refusals.at(caller[0]):
                        results = self._results(node, replace(scope, caller=caller))
            except UnsupportedError as error:
                for cause in error.causes:
                    self.refusals.add(cause, caller[0])
            except _LostError:
                pass
            scope.values.update(zip(node.output, results))

    def _results(self, node: NodeProto, scope: _Scope) -> Sequence[Any]:
        domain, op_type = _domain(node.domain), node.op_type
        inputs = [scope[name] for name in node.input]
        attributes = {
            each.name: scope.arguments[each.ref_attr_name] if each.ref_attr_name else each
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in scope.arguments
        }
        if local := self.functions.get((node.domain, op_type, node.overload)):
            defaults = {each.name: each for each in local.attribute_proto}
            _refuse_others(op_type, attributes, [*local.attribute, *defaults])
            return self._expand(local, node, inputs, defaults | attributes, scope)
        if domain not in scope.opsets:
            raise UnsupportedError(f"the operator {op_type} of {domain!r}, which has no opset")
        schema = schema_of(domain, op_type, opset := scope.opsets[domain])
        converter = None if domain else CONVERTERS.get(op_type)
        if not converter and not schema.has_body:
            raise UnsupportedError(f"the operator {f'{domain}.' * bool(domain)}{op_type}")
        schema.check(node, attributes)
        if converter:
            values = {name: self._value_of(each, scope) for name, each in attributes.items()}
            keywords = converter.keywords(Attributes(op_type, values))
        _refuse_others(op_type, attributes, schema.attribute_types)
        if any(each is _LOST for each in inputs):
            raise _LostError
        for number, each in enumerate(inputs):
            if each is None and number not in schema.optional_inputs:
                raise ParseError(f"{op_type} lacks its input number {number + 1}")
        if converter:
            wanted = max((n + 1 for n, name in enumerate(node.output) if name), default=0)
            convert = partial(converter.function, self.builder, *inputs, **keywords)
            if (made := self._convert(convert, Node(op_type, opset, wanted), scope)) is not None:
                return made
        whole = onnx.defs.get_schema(op_type, opset, domain)
        body = body_of(whole, opset, node, attributes, inputs)
        return self._expand(body, node, inputs, defaults_of(whole) | attributes, scope)

    def _convert(self, convert: partial[Any], node: Node, scope: _Scope) -> Sequence[Value] | None:
        assert scope.caller is not None
        outer, self.builder.node, self.builder.name = self.builder.node, node, scope.caller[1]
        try:
            made = convert()
        except NotKnownError as error:
            self._note(error, error.inputs)
            raise
        except CinnError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            message = f"{node.op_type} cannot take these inputs and attributes: {error}"
            raise ParseError(message) from error
        finally:
            self.builder.node = outer
        if made is NotImplemented:
            return None
        results = made if isinstance(made, list | tuple) else [made]
        if len(results) < node.outputs:
            raise UnsupportedError(f"{node.op_type} with {node.outputs} outputs")
        return results

    def _expand(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Any],
        arguments: Mapping[str, AttributeProto],
        scope: _Scope,
    ) -> list[Any]:
        if scope.depth > _DEEPEST_CALL:
            raise ParseError(f"the function {function.name} calls itself, or is nested too deeply")
        if len(inputs) > len(function.input) or any(node.output[len(function.output) :]):
            raise ParseError(f"the function {function.name} has fewer inputs or outputs than that")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        opsets = {**scope.opsets, **_opsets(function.opset_import)}
        inner = _Scope(opsets, values, arguments, scope.caller, scope.depth + 1)
        self._walk(function, inner)
        return [inner[own] if name else None for own, name in zip(function.output, node.output)]

    def _inline(self, graph: GraphProto, scope: _Scope, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.input):
            raise ParseError(f"the graph {graph.name} must have {len(inputs)} inputs")
        values = ChainMap({each.name: x for each, x in zip(graph.input, inputs)}, scope.values)
        self._walk(graph, inner := replace(scope, values=values))
        results = [inner[each.name] for each in graph.output]
        if any(each is _LOST for each in results):
            raise _LostError
        return results

    def _value_of(self, attribute: AttributeProto, scope: _Scope) -> Any:
        assert scope.caller is not None
        if attribute.type == AttributeProto.TENSOR:
            return self.reader.read(attribute.t, scope.caller[1])
        if attribute.type == AttributeProto.GRAPH:
            return Subgraph(partial(self._inline, attribute.g, scope), len(attribute.g.output))
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.type == AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _refuse_others(op_type: str, given: Mapping[str, Any], declared: Iterable[str]) -> None:
    attributes = Attributes(op_type, given)
    attributes.ignore(*declared)
    attributes.refuse_unread()


def _element_type(declared: onnx.TypeProto) -> str:
    if (kind := declared.WhichOneof("value")) != "tensor_type":
        raise UnsupportedError(f"the type {(kind or 'undefined').removesuffix('_type')}")
    return dtype_of(declared.tensor_type.elem_type)


def _as_declared(value: Any, declared: onnx.TypeProto) -> Value:
    """Shapes are not compared: exporters leave stale ones, and ours are inferred."""
    if value is None:
        raise ParseError("no node gives it")
    is_typed = declared.WhichOneof("value") and (
        declared.tensor_type.elem_type or not declared.HasField("tensor_type")
    )
    if (
        is_typed
        and (dtype := _element_type(declared))
        and value is not _LOST
        and dtype != value.dtype
    ):
        raise TypingError(f"{dtype} is declared, but {value.dtype} is computed")
    return value
