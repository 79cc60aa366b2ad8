"""Draws graphs with Graphviz: instructs with their kernels, in their fusion groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import graphviz
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.index import Index, Spelling
from cinn_dialects.dialects.mir_attributes import Value, value_text
from cinn_dialects.errors import ArgumentError, ToolchainError

_ENDPOINT = {"shape": "box", "style": "rounded,filled", "fillcolor": "#d9ead3"}
_WEIGHT = {"shape": "note", "style": "filled", "fillcolor": "#f3f3f3", "fontsize": "9"}
_INSTRUCT = {"shape": "box", "style": "filled", "fillcolor": "#dbe8f7"}
_CONVERSION = _INSTRUCT | {"fillcolor": "#fce5cd"}
_GROUP = {"style": "rounded,dashed", "color": "#808890", "labeljust": "l"}
_LONGEST_LINE = 60


def _label(lines: Iterable[str]) -> str:
    """Names stay text: Graphviz reads backslashes, entities, and labels in angle brackets."""
    cut = (s if len(s) <= _LONGEST_LINE else f"{s[: _LONGEST_LINE - 3]}..." for s in lines)
    return graphviz.nohtml(r"\n".join(graphviz.escape(s.replace("&", "&amp;")) for s in cut))


def _described(value: SSAValue, name: str = "") -> list[str]:
    type = mir.type_of(value)
    return [name or mir.name_of(value), f"{type} at {type.place}" if type.place else str(type)]


def _setting(value: Value) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_setting, value))}]"
    return Spelling().index(value) if isinstance(value, Index) else value_text(value)


def _instruct_label(op: mir.InstructOp) -> str:
    settings = [f"{name}={_setting(value)}" for name, value in op.attrs.items()]
    return _label([op.op_type, *settings, *([str(op.picked_kernel)] if op.kernels else [])])


def _draw(graph: mir.GraphOp) -> graphviz.Digraph:
    font = {"fontname": "Helvetica", "fontsize": "10"}
    drawing = graphviz.Digraph("model", node_attr=font, edge_attr=font | {"fontsize": "9"})
    drawing.attr(label=_label([graph.sym_name.data]), labelloc="t", **font)
    # Nodes are numbered, because Graphviz gives a meaning to the colons in a name.
    ids: dict[object, str] = {op: f"n{number}" for number, op in enumerate(graph.body.ops)}

    def link(user: str, values: Iterable[SSAValue]) -> None:
        for value in values:
            label = _label(_described(value)) if isinstance(value.owner, mir.InstructOp) else None
            drawing.edge(ids[value.owner], user, label)

    for source in (*graph.inputs, *graph.weights):
        style = _WEIGHT if isinstance(source, mir.WeightOp) else _ENDPOINT
        drawing.node(ids[source], _label(_described(source.result)), **style)
    members = Counter(op.group.data for op in graph.instructs if op.group is not None)
    clusters = {
        number: graphviz.Digraph(
            f"cluster_{number}", graph_attr=_GROUP | {"label": f"group {number}"}
        )
        for number, count in members.items()
        if count > 1
    }
    for op in graph.instructs:
        home = drawing if op.group is None else clusters.get(op.group.data, drawing)
        style = _CONVERSION if op.op_type in ("layout", "cast") else _INSTRUCT
        home.node(ids[op], _instruct_label(op), **style)
    for cluster in clusters.values():
        drawing.subgraph(cluster)
    for op in graph.instructs:
        link(ids[op], op.operands)
    for number, (name, value) in enumerate(zip(graph.outputs.data, graph.returned)):
        drawing.node(f"output{number}", _label(_described(value, name)), **_ENDPOINT)
        drawing.edge(ids[value.owner], f"output{number}")
    return drawing


def print_dot(module: ModuleOp) -> str:
    """One `digraph` for each graph of the module."""
    if not (graphs := [op for op in module.ops if isinstance(op, mir.GraphOp)]):
        way_out = "functions, and models after cinn-lower-graph, are shown as loops."
        raise ArgumentError("there is no graph to draw", help=way_out)
    return "".join(_draw(graph).source for graph in graphs)


def render(source: str, format: str) -> bytes:
    """The picture of one graph, from Graphviz's `dot` program."""
    if source.count("\ndigraph "):
        way_out = "pick one, as in cinn show FILE --function NAME."
        raise ArgumentError("a picture holds one graph, and there are several", help=way_out)
    try:
        picture: bytes = graphviz.pipe("dot", format, source.encode(), quiet=True)
    except graphviz.ExecutableNotFound:
        raise ToolchainError(
            f"writing .{format} needs Graphviz's program dot, which is not on the PATH",
            help="install it, as with apt install graphviz, or write a .dot file.",
        ) from None
    except graphviz.CalledProcessError as error:
        cause = (error.stderr or b"").decode(errors="replace").strip()[:400]
        raise ToolchainError(f"Graphviz's dot failed: {cause}") from None
    return picture
