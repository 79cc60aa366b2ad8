"""Builds what a `prefetch` primitive asks for: the cache lines that a later iteration reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.builder import Builder, access
from cinn_dialects.dialects.index import ZERO, Index, Span, var
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.schedule.formula import Formula
from cinn_dialects.passes.schedule.nest import Prefetch
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.passes.schedule.regions import CACHE_LINE, footprint
from cinn_dialects.passes.schedule.statements import Lowering, Tree, guarded


class Prefetcher:
    """A box is fetched at the primitive's loop, and a gathered row where its subscript is known."""

    def __init__(self, plan: Plan, stages: Sequence[Placed], owner: Placed, prefetch: Prefetch):
        self.plan, self.owner, self.tensor = plan, owner, prefetch.tensor
        position = owner.nest.position(prefetch.loop)
        name = owner.ranges[position].variable
        self.ahead = {name: var(name) + prefetch.distance}
        self.keys = gather_keys(plan, owner.formula, self.tensor)
        axes = {axis for key in self.keys.values() for axis in owner.formula.variables(key)}
        self.axes = sorted(axes.intersection(owner.values))
        used = {variable for axis in self.axes for variable in owner.values[axis].vars}
        position = max([position, *(at for at, r in enumerate(owner.ranges) if r.variable in used)])
        self.loop, depth = owner.ranges[position], owner.depth + position + 1
        readers = [each for each in stages if each.path[:depth] == owner.path[:depth]]
        self.spans = footprint([owner] if self.keys else readers, self.tensor, depth)

        reading = any(
            r.tensor.data == self.tensor for each in readers for r in each.nest.stage.reads
        )
        local = any(each.local and each.name == self.tensor for each in stages)
        known = all(span or axis in self.keys for axis, span in enumerate(self.spans))
        if not reading or local or not known:
            reason = "its place is not known ahead" if reading else "nothing in that loop reads it"
            where = f"loop {prefetch.loop.name} of {owner.name}"
            message = f"cannot prefetch {self.tensor} at {where}: {reason}"
            way_out = "prefetch a tensor that is stored whole, at a loop around its affine reads."
            raise ScheduleError(message, location_of(prefetch.op), help=way_out)

    def build(self, build: Builder, tree: Tree) -> None:
        owner, ahead = self.owner, self.ahead
        values = {axis: owner.values[axis].substitute(ahead) for axis in owner.values}
        spans = {axis: span for axis, span in enumerate(self.spans) if span}
        if self.keys:
            # The subscripts are really loaded, so the later iteration must be one that exists.
            extents = owner.nest.axis_extents
            exists = [extent.substitute(values) - 1 for extent in extents.values()]
            exists += [
                e
                for a in self.axes
                for e in (values[a], extents[a].substitute(values) - values[a] - 1)
            ]
            build = guarded(build, exists)
            lowering = Lowering(owner.formula, build, values, tree)
            for axis, key in self.keys.items():
                build.let(name := tree.variables.fresh("ahead"), lowering.value(key))
                spans[axis] = Span(var(name), var(name))
        self._fetch(build, tree, spans)

    def _fetch(self, build: Builder, tree: Tree, spans: Mapping[int, Span]) -> None:
        element: list[Index] = []
        line = CACHE_LINE // self.plan.tensors[self.tensor].dtype.bytes
        for axis, span in sorted(spans.items()):
            step, name = line if axis == len(spans) - 1 else 1, tree.variables.fresh("line")
            # A row that starts inside a line reaches into one more.
            count = (span.extent.substitute(self.ahead) + step - 2) // step + 1
            build = build.loop("unroll" if count.value else "serial", name, ZERO, count)
            element.append(span.first.substitute(self.ahead) + var(name) * step)
        storage = tree.storage[self.tensor]
        build.create(
            loops.PrefetchOp, (), None, **access(storage.buffer, storage.subscripts(element))
        )


def gather_keys(plan: Plan, formula: Formula, tensor: str) -> dict[int, SSAValue]:
    """The data subscripts, by axis, of a stage's one read of a tensor, if they can be loaded early.

    They can if the read always happens and they come straight from inputs.
    """
    reads = [read for read in formula.stage.reads if read.tensor.data == tensor]
    plain = (formula.stage, formula.reduction) if not formula.filters else (formula.stage,)
    if len(reads) != 1 or reads[0].parent_op() not in plain:
        return {}
    lets = {op.variable.data: op for op in formula.needs(reads[0]) if isinstance(op, compute.LetOp)}
    keys = {}
    for axis, subscript in enumerate(reads[0].subscripts.data):
        let = lets.get(subscript.atom.name) if subscript.atom else None
        if let and isinstance(checked := let.value.owner, compute.CheckedOp):
            ops = formula.slice(checked.value)
            sources = [op.tensor.data for op in ops if isinstance(op, compute.ReadOp)]
            simple = not any(op.regions or isinstance(op, compute.CheckedOp) for op in ops)
            if simple and not any(name in plan.nests for name in sources):
                keys[axis] = checked.value
    return keys
