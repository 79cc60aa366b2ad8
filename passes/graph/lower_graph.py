"""Turns a graph into a function for each distinct group, and an entry point that calls them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops, mir
from cinn_dialects.dialects.attributes import NamesAttr, location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.places import PLAIN
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ArgumentError
from cinn_dialects.lang.expr import as_dtype
from cinn_dialects.ops.instructs import Editor
from cinn_dialects.passes.graph.editing import callees_of, drop_uncalled, is_view
from cinn_dialects.passes.graph.kernels import schedule_of
from cinn_dialects.passes.graph.outlining import Outliner
from cinn_dialects.passes.loops.estimates import TYPICAL_SIZES, guesses_in
from cinn_dialects.passes.rewriting import Pattern, PatternPass


def _groups(graph: mir.GraphOp) -> list[list[mir.InstructOp]]:
    """In the order of their last members, which must be one in which they can run."""
    found: dict[object, list[mir.InstructOp]] = {}
    for op in graph.instructs:
        key = op if op.group is None or schedule_of(op) else op.group.data
        found[key] = [*found.pop(key, []), op]
    done: set[object] = {*graph.inputs, *graph.weights}
    for members in found.values():
        done.update(members)
        for op in (op for op in members if not done.issuperset(v.owner for v in op.operands)):
            message = f"{op.names.data[0]} needs a value from a group that ends after its own"
            raise ArgumentError(message, location_of(op), help="leave the groups to cinn-fuse.")
    return list(found.values())


def _is_alias(members: Sequence[mir.InstructOp]) -> bool:
    values = (*members[0].operands, *members[0].results)
    return (
        len(members) == 1
        and is_view(members[0])
        and all(mir.type_of(v).layout == PLAIN for v in values)
    )


def _source_of(value: SSAValue, aliases: dict[SSAValue, SSAValue]) -> SSAValue:
    return aliases.get(value, value)


def _separate_outputs(graph: mir.GraphOp) -> dict[SSAValue, SSAValue]:
    """Gives each output a kernel that writes it, and returns whose memory each view shares."""
    aliases: dict[SSAValue, SSAValue] = {}
    for op, *_ in filter(_is_alias, _groups(graph)):
        aliases[op.results[0]] = _source_of(op.operands[0], aliases)
    end, written = graph.body.block.last_op, set()
    assert end is not None
    for number, value in enumerate(graph.returned):
        source, type = _source_of(value, aliases), mir.type_of(value)
        if (
            source in written
            or not isinstance(source.owner, mir.InstructOp)
            or type.layout != PLAIN
        ):
            end.operands[number] = source = Editor(graph).at(end).one("layout", [value])
        written.add(source)
    return aliases


def _entry(graph: mir.GraphOp) -> loops.FuncOp:
    aliases, outliner = _separate_outputs(graph), Outliner(graph)
    namer, buffers = Namer(), dict[SSAValue, str]()
    func = loops.FuncOp(graph.sym_name.data, graph.sizes.data, ())
    build = Builder(func.body.block)

    def declare(space: loops.Space, name: str, value: SSAValue) -> loops.BufferOp:
        type, buffers[_source_of(value, aliases)] = mir.type_of(value), (name := namer.fresh(name))
        return build.insert(loops.BufferOp(space, name, type.layout.shape(type.shape), type.dtype))

    for each in graph.inputs:
        declare("input", each.tensor.data, each.result)
    outputs = [declare("output", *pair) for pair in zip(graph.outputs.data, graph.returned)]
    func.outputs = NamesAttr(tuple(each.buffer.data for each in outputs))
    tables: dict[int, str] = {}
    for members in (members for members in _groups(graph) if members[0].results[0] not in aliases):
        inside, build.location = set(members), members[-1].location
        # A function with a schedule keeps its own parameters.
        inputs = [value for op in members for value in op.operands if value.owner not in inside]
        inputs = inputs if schedule_of(members[0]) else list(dict.fromkeys(inputs))
        results: list[SSAValue] = [
            result
            for op in members
            for result in op.results
            if op is members[-1] or any(use.operation not in inside for use in result.uses)
        ]
        for result in (result for result in results if result not in buffers):
            declare("shared", mir.name_of(result), result)
        call = outliner.call_for(members, inputs, results)
        sources = [_source_of(value, aliases) for value in call.inputs]
        for value in sources:
            if value not in buffers and isinstance(weight := value.owner, mir.WeightOp):
                declare("constant", mir.name_of(value), value).contents = weight.contents
        for array in (array for array in call.tables if id(array) not in tables):
            tables[id(array)], shape = namer.fresh("table"), [*map(Index.of, array.shape)]
            build.insert(
                loops.BufferOp("constant", tables[id(array)], shape, as_dtype(array.dtype)).hold(
                    array
                )
            )
        given = [*map(buffers.__getitem__, sources), *(tables[id(array)] for array in call.tables)]
        build.insert(loops.CallOp(call.function, given, map(buffers.__getitem__, results)))
    return func


class LowerGraph(Pattern[mir.GraphOp]):
    matches = mir.GraphOp

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        module, called = op.parent_op(), callees_of(op)
        assert isinstance(module, ModuleOp)
        if guesses := {name: IntegerAttr(size, 64) for name, size in guesses_in(module).items()}:
            module.attributes[TYPICAL_SIZES] = DictionaryAttr(guesses)
        rewriter.replace(op, _entry(op))
        drop_uncalled(module, called)


@dataclass(frozen=True)
class LowerGraphPass(PatternPass):
    """Makes a function of each distinct group of instructs, and an entry point that calls them."""

    name = "cinn-lower-graph"

    def patterns(self) -> list[RewritePattern]:
        return [LowerGraph()]
