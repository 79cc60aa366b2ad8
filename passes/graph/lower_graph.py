"""Turns a graph into a function for each distinct group, and an entry point that calls them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr, UnknownLoc
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops, mir
from cinn_dialects.dialects.attributes import NameAttr, NamesAttr, location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.places import PLAIN
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ArgumentError, located
from cinn_dialects.ops.instructs import Editor, callee_of
from cinn_dialects.passes.graph.editing import callees_of, drop_uncalled, is_view, meaning_of
from cinn_dialects.passes.graph.kernels import present_function, schedule_of
from cinn_dialects.passes.graph.relayout import fit_axes
from cinn_dialects.passes.rewriting import Pattern, PatternPass

_LONGEST_NAME = 40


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


def _in_c(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


class _Outliner:
    def __init__(self, graph: mir.GraphOp) -> None:
        self.graph = graph
        self.target = loops.target_of(graph)
        assert graph.parent is not None
        taken = (op.sym_name.data for op in graph.parent.ops if isinstance(op, compute.FunctionOp))
        # Names that differ only in what C cannot spell must differ there too.
        self.namer = Namer(map(_in_c, taken))
        self.names: dict[Hashable, str] = {}

    def function_for(
        self, members: Sequence[mir.InstructOp], inputs: list[SSAValue], outputs: list[SSAValue]
    ) -> str:
        numbers = {
            v: n for n, v in enumerate([*inputs, *(r for op in members for r in op.results)])
        }
        wiring = [numbers[v] for v in (*(v for op in members for v in op.operands), *outputs)]
        if (key := (*map(meaning_of, members), *wiring)) not in self.names:
            label = "_".join(dict.fromkeys(op.op_type for op in members if op.operands)) or "full"
            # The number keeps it from hiding an operator.
            name = self.namer.fresh(_in_c(f"k{len(self.names)}_{label}")[:_LONGEST_NAME])
            self.names[key], build = name, Builder(self.graph, UnknownLoc())
            if sequence := schedule_of(members[0]):
                build.insert(present_function(members[0], self.target)).sym_name = StringAttr(name)
                build.insert(sequence.clone()).function = StringAttr(name)
            else:
                fit_axes(
                    build.insert(self._merged(name, members, inputs, outputs)),
                    self.target.vector_bytes // 4,
                )
        return self.names[key]

    def _merged(
        self,
        name: str,
        members: Sequence[mir.InstructOp],
        inputs: list[SSAValue],
        outputs: list[SSAValue],
    ) -> compute.FuncOp:
        namer, sizes = Namer(), set[str]()
        names = {value: namer.fresh(f"x{number}") for number, value in enumerate(inputs)}
        body: list[Operation] = []
        for value, type in ((value, mir.type_of(value)) for value in inputs):
            body.append(compute.InputOp(names[value], type.layout.shape(type.shape), type.dtype))
            sizes.update(*(extent.vars for extent in type.shape))
        for op in members:
            with located(location_of(op)):
                part = present_function(op, self.target)
            renames = {each.tensor.data: names[v] for each, v in zip(part.inputs, op.operands)}
            for old in (stage.tensor.data for stage in part.stages):
                renames[old] = namer.fresh(op.op_type if old in part.outputs.data else old)
            names |= {result: renames[old] for result, old in zip(op.results, part.outputs.data)}
            for each in part.walk():
                if isinstance(each, compute.StageOp | compute.ReadOp):
                    each.tensor = NameAttr(renames[each.tensor.data])
                # An operator's own lines mean nothing to the user of a graph.
                each.location = each.location if callee_of(op.op_type, self.graph) else UnknownLoc()
            sizes.update(part.sizes.data)
            for each in [each for each in part.body.ops if not isinstance(each, compute.InputOp)]:
                each.detach()
                body.append(each)
        func = compute.FuncOp(name, sorted(sizes), [names[value] for value in outputs])
        func.body.block.add_ops(body)
        return func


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
    aliases, outliner = _separate_outputs(graph), _Outliner(graph)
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
    for weight in (weight for weight in graph.weights if weight.result.uses):
        declare("constant", weight.tensor.data, weight.result).contents = weight.contents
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
        callee = outliner.function_for(members, inputs, results)
        arguments = ([buffers[_source_of(v, aliases)] for v in side] for side in (inputs, results))
        build.insert(loops.CallOp(callee, *arguments))
    return func


class LowerGraph(Pattern[mir.GraphOp]):
    matches = mir.GraphOp

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        module, called = op.parent_op(), callees_of(op)
        rewriter.replace(op, _entry(op))
        drop_uncalled(module, called)


@dataclass(frozen=True)
class LowerGraphPass(PatternPass):
    """Makes a function of each distinct group of instructs, and an entry point that calls them."""

    name = "cinn-lower-graph"

    def patterns(self) -> list[RewritePattern]:
        return [LowerGraph()]
