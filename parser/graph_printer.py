"""Prints a `mir.graph` as a `graph` block. A comment gives the type of each result."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.attributes import NamesAttr
from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.mir_attributes import Type, Value
from cinn_dialects.parser.names import SHAPES, quoted
from cinn_dialects.passes.pipelines import GRAPH_LOWERED_TO, VALID_PLACES


def _type(type: Type) -> str:
    return f"{type.dtype}[{SHAPES.indices(type.shape)}]"


def _at(type: Type) -> str:
    return f" at {type.place}" if type.place else ""


def _name(value: SSAValue) -> str:
    return quoted(mir.name_of(value))


def _declared(value: SSAValue) -> str:
    return f"{_name(value)}: {_type(mir.type_of(value))}{_at(mir.type_of(value))}"


def spelt(value: Value, sizes: Container[str] = ()) -> str:
    """An attribute. A type is a bare name, unless one of the `sizes` has that name."""
    if isinstance(value, tuple):
        return f"[{', '.join(spelt(item, sizes) for item in value)}]"
    if isinstance(value, Index):
        return SHAPES.index(value)
    if isinstance(value, str):
        is_type = value in DTYPES and value not in sizes
        return value if is_type else json.dumps(value, ensure_ascii=False)
    return str(value).lower() if isinstance(value, bool) else repr(value)


def graph_header(graph: mir.GraphOp) -> str:
    given = {name for op in graph.inputs for extent in op.type.shape for name in extent.vars}
    inputs = [_declared(op.result) for op in graph.inputs]
    inputs += [f"{quoted(name)}: size" for name in graph.sizes.data if name not in given]
    outputs = ", ".join(
        quoted(name) + f" = {_name(value)}" * (name != mir.name_of(value))
        for name, value in zip(graph.outputs.data, graph.returned)
    )
    is_bare = graph.outputs.data == (mir.name_of(graph.returned[0]),)
    outputs = outputs if is_bare else f"({outputs})"
    return f"graph {quoted(graph.sym_name.data)}({', '.join(inputs)}) -> {outputs}"


def graph_statements(graph: mir.GraphOp) -> Iterator[str]:
    module = graph.parent_op()
    if module and isinstance(stage := module.attributes.get(GRAPH_LOWERED_TO), StringAttr):
        yield f"after {spelt(stage.data)}"
    if isinstance(places := graph.attributes.get(VALID_PLACES), NamesAttr) and places.data:
        yield f"places [{', '.join(places.data)}]"
    for op in graph.body.ops:
        if isinstance(op, mir.WeightOp):
            yield _weight(op)
        elif isinstance(op, mir.InstructOp):
            yield _instruct(op, graph.sizes.data)


def _weight(op: mir.WeightOp) -> str:
    if op.inline is None:
        return f"weight {_declared(op.result)}"
    elements = (op.type.dtype.spell(each).lower() for each in op.inline)  # type: ignore[arg-type]
    return f"weight {_declared(op.result)} = [{', '.join(elements)}]"


def _instruct(op: mir.InstructOp, sizes: Container[str]) -> str:
    results = ", ".join(_name(each) + _at(mir.type_of(each)) for each in op.results)
    if results.startswith("weight at "):  # which would declare a weight called `at`
        results = f"`weight`{results.removeprefix('weight')}"
    settings = (f"{quoted(name)}={spelt(value, sizes)}" for name, value in op.attrs.items())
    text = f"{results} = {quoted(op.op_type)}({', '.join([*map(_name, op.operands), *settings])})"
    if op.valid_kernels:
        kernels = (f"{quoted(name)} {place}" for name, place in op.valid_kernels)
        text += f" kernels [{', '.join(kernels)}]"
    text += "" if op.group is None else f" group {op.group.data}"
    return f"{text}  # {', '.join(_type(mir.type_of(each)) for each in op.results)}"
