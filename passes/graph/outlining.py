"""Makes one function of a group of instructs, and shares it among the groups that are alike."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import StringAttr, UnknownLoc
from xdsl.ir import Operation, SSAValue

from cinn_dialects.dialects import compute, loops, mir
from cinn_dialects.dialects.attributes import NameAttr, location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import located
from cinn_dialects.ops.instructs import callee_of
from cinn_dialects.passes.graph.editing import meaning_of
from cinn_dialects.passes.graph.hoisting import Hoisted, hoist
from cinn_dialects.passes.graph.kernels import present_function, schedule_of
from cinn_dialects.passes.graph.narrowing import use_dots
from cinn_dialects.passes.graph.pairing import pair_terms
from cinn_dialects.passes.graph.relayout import fit_axes
from cinn_dialects.target import Target

_LONGEST_NAME = 40


def _in_c(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def finish(func: compute.FuncOp, constant: Sequence[bool], target: Target) -> Hoisted:
    """Fits a kernel's formulas to the machine, and takes out what is known at build time."""
    use_dots(func, target)
    pair_terms(func, [op.tensor.data for op, known in zip(func.inputs, constant) if known], target)
    hoisted = hoist(func, constant)
    fit_axes(func, target.vector_bytes // 4)
    return hoisted


class Call(NamedTuple):
    """A function takes some of its group's inputs, and then tables that were computed for it."""

    function: str
    inputs: list[SSAValue]
    tables: list[np.ndarray]


class Outliner:
    def __init__(self, graph: mir.GraphOp) -> None:
        self.graph = graph
        self.target = loops.target_of(graph)
        assert graph.parent is not None
        taken = (op.sym_name.data for op in graph.parent.ops if isinstance(op, compute.FunctionOp))
        # Names that differ only in what C cannot spell must differ there too.
        self.namer = Namer(map(_in_c, taken))
        self.functions: dict[Hashable, tuple[str, Hoisted]] = {}
        self.tables: dict[Hashable, list[np.ndarray]] = {}

    def call_for(
        self, members: Sequence[mir.InstructOp], inputs: list[SSAValue], outputs: list[SSAValue]
    ) -> Call:
        # Literals may stand anywhere in a graph, and should not make two groups differ.
        members = sorted(members, key=lambda op: bool(op.operands))
        results = (result for op in members for result in op.results)
        numbers = {value: number for number, value in enumerate([*inputs, *results])}
        wiring = [numbers[v] for v in (*(v for op in members for v in op.operands), *outputs)]
        arrays = [v.owner.array if isinstance(v.owner, mir.WeightOp) else None for v in inputs]
        constant = tuple(array is not None for array in arrays)
        if (key := (*map(meaning_of, members), *wiring, constant)) not in self.functions:
            self.functions[key] = self._new(members, inputs, outputs, constant)
        name, (kept, sources, evaluate) = self.functions[key]
        if (table := (name, *(inputs[number] for number in sources))) not in self.tables:
            self.tables[table] = evaluate([np.asarray(arrays[number]) for number in sources])
        return Call(name, [inputs[number] for number in kept], self.tables[table])

    def _new(
        self,
        members: Sequence[mir.InstructOp],
        inputs: list[SSAValue],
        outputs: list[SSAValue],
        constant: Sequence[bool],
    ) -> tuple[str, Hoisted]:
        label = "_".join(dict.fromkeys(op.op_type for op in members if op.operands)) or "full"
        # The number keeps it from hiding an operator.
        name = self.namer.fresh(_in_c(f"k{len(self.functions)}_{label}")[:_LONGEST_NAME])
        build = Builder(self.graph, UnknownLoc())
        if sequence := schedule_of(members[0]):
            build.insert(present_function(members[0], self.target)).sym_name = StringAttr(name)
            build.insert(sequence.clone()).function = StringAttr(name)
            return name, Hoisted(list(range(len(inputs))), [], lambda _: [])
        func = build.insert(self._merged(name, members, inputs, outputs))
        return name, finish(func, constant, self.target)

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
