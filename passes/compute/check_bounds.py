"""Proves that each read stays inside its tensor and that no extent is negative.

What always fails is an error now. What fails for some sizes becomes a `compute.refuse`, which a
call checks once. What is not affine and cannot be proved is checked at each read.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import ConditionAttr, IndicesAttr, NameAttr, location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.conditions import (
    Condition,
    Surroundings,
    Variable,
    inequalities_in,
    is_about_indices,
    surroundings,
)
from cinn_dialects.dialects.index import ZERO, Facts, Index, Span, Spelling, span_of, var
from cinn_dialects.dialects.scoping import Namer, variables_in
from cinn_dialects.errors import BoundsError, CinnError, ShapeError, located
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.poly.bounds import Fault, find_fault, not_earlier, outside
from cinn_dialects.poly.sets import Undecided, element

MAX_ELEMENTS = 1 << 56


class _Checker:
    def __init__(self, func: compute.FuncOp) -> None:
        self.func = func
        self.sizes = set(func.sizes.data)
        self.shapes = {name: op.shape for name, op in func.tensors.items()}
        self.refused = {
            op.condition.data for op in func.body.ops if isinstance(op, compute.RefuseOp)
        }
        self.stage: compute.StageOp

    def check(self) -> None:
        for tensor in self.func.tensors.values():
            with located(location_of(tensor)):
                self._check_shape(tensor)
        for stage in self.func.stages:
            self.stage = stage
            for op in list(self.stage.walk()):
                if isinstance(op, compute.ReadOp | compute.ReduceOp | compute.CheckedOp):
                    with located(location_of(op)):
                        self._check_op(op)

    def _check_shape(self, tensor: compute.InputOp | compute.StageOp) -> None:
        name, elements = tensor.tensor.data, 1
        for extent in tensor.shape:
            elements *= extent.value or 1
            if Facts().refutes(extent):
                raise ShapeError(f"{name} has the negative extent {extent}")
            if isinstance(tensor, compute.StageOp) and not Facts().proves(extent):
                self._refuse(tensor, [[-extent - 1]], f"{name} has the negative extent {extent}")
        if elements > MAX_ELEMENTS:
            raise ShapeError(f"{name} has {elements} elements, and the limit is 2**56")

    def _check_op(self, op: compute.ReadOp | compute.ReduceOp | compute.CheckedOp) -> None:
        place = surroundings(op)
        if isinstance(op, compute.ReadOp):
            self._check_read(op, place)
        elif isinstance(op, compute.ReduceOp):
            self._check_reduction(op, place)
        elif (extent := op.extent.data).vars <= self.sizes and not Facts().proves(extent - 1):
            # A failed check goes on with element 0, which must exist.
            message = f"data cannot pick from an axis with no elements: its extent is {extent}"
            self._forbid(op, place, -extent, BoundsError, message)

    def _check_reduction(self, op: compute.ReduceOp, place: Surroundings) -> None:
        kind = op.kind.data
        for name, extent in op.axes.data:
            if not place.facts().proves(extent):
                self._forbid(
                    op, place, -extent - 1, ShapeError, f"{name} has the negative extent {extent}"
                )
            whole = not op.filter.blocks and extent.vars <= self.sizes
            if kind.endswith(("max", "min")) and whole and not Facts().proves(extent - 1):
                self._forbid(
                    op,
                    place,
                    -extent,
                    ShapeError,
                    f"{kind} over the empty axis {name} has no value",
                )
            place = place._replace(variables=[*place.variables, Variable(name, ZERO, extent)])

    def _check_read(self, op: compute.ReadOp, place: Surroundings) -> None:
        tensor, facts = op.tensor.data, place.facts()
        access = f"{tensor}[{Spelling().indices(op.subscripts.data)}]"
        for axis, (subscript, extent) in enumerate(zip(op.subscripts.data, self.shapes[tensor])):
            if facts.proves(subscript) and facts.proves(extent - subscript - 1):
                continue
            message = f"{access} can leave axis {axis} of {tensor}, whose extent is {extent}"
            ranges = [variable.range for variable in place.variables]
            exact = all(e.is_affine for c in (place.condition, *ranges) for e in inequalities_in(c))
            exact &= subscript.is_affine and extent.is_affine
            if exact and not _guarded_by_data(op):
                self._forbid(op, place, outside(subscript, extent), BoundsError, message)
            elif exact and _never(place, outside(subscript, extent)):
                continue
            elif not self._check_corners(op, place, subscript, extent, message):
                self._check_each(op, axis)
        if tensor == self.stage.tensor.data:
            self._check_order(op, f"{access} is not an earlier element of {tensor}")

    def _check_order(self, op: compute.ReadOp, message: str) -> None:
        """Where data picks the element, its first subscript that may differ is checked."""
        place, subscripts = surroundings(op), op.subscripts.data
        axes = [var(name) for name in self.stage.inner_variables()]
        late = not_earlier(subscripts, axes)
        data = {variable.name for variable in place.variables if variable.is_data}
        differing = [at for at, axis in enumerate(axes) if subscripts[at] != axis]
        if not differing or not subscripts[at := differing[0]].vars & data or _never(place, late):
            return self._forbid(op, place, late, BoundsError, message)
        may_tie = _never(place, not_earlier(subscripts[at + 1 :], axes[at + 1 :]))
        tensor, build = op.tensor.data, Builder(op)
        message = f"{tensor} reads an element of itself that is not earlier on axis {at}"
        checked = build.checked(build.index(subscripts[at]), axes[at] + int(may_tie), message)
        self._replace_subscript(op, at, checked)

    def _check_corners(
        self, op: compute.ReadOp, place: Surroundings, subscript: Index, extent: Index, message: str
    ) -> bool:
        """X[i * W + j] over a whole box is at its extremes in the corners, so sizes decide."""
        sizes, spans = self.sizes, {}
        for name, start, stop, is_data in place.variables:
            if is_data or start is None or stop is None or not stop.vars <= sizes:
                return False
            spans[name] = Span(start, stop - 1)
        strides = [subscript.stride(name) for name in spans]
        steady = all(
            s is not None and s.vars <= sizes and (Facts().proves(s) or Facts().proves(-s))
            for s in strides
        )
        reach = span_of(subscript, spans, Facts())
        if place.condition.parts or not steady or reach is None:
            return False
        runs = [span.last - span.first for span in spans.values()]
        self._refuse(op, [[*runs, -reach.first - 1], [*runs, reach.last - extent]], message)
        return True

    def _check_each(self, op: compute.ReadOp, axis: int) -> None:
        tensor, build = op.tensor.data, Builder(op)
        subscript, extent = build.index(op.subscripts.data[axis]), self.shapes[tensor][axis]
        checked = build.checked_subscript(subscript, tensor, axis, extent)
        self._replace_subscript(op, axis, checked)
        assert isinstance(checked.owner, compute.CheckedOp)
        self._check_op(checked.owner)

    def _replace_subscript(self, op: compute.ReadOp, axis: int, value: SSAValue) -> None:
        name, subscripts = Namer(variables_in(self.stage)).fresh("at"), list(op.subscripts.data)
        Builder(op).let(name, value)
        subscripts[axis] = var(name)
        op.subscripts = IndicesAttr(tuple(subscripts))

    def _forbid(
        self,
        op: compute.ReadOp | compute.ReduceOp | compute.CheckedOp,
        place: Surroundings,
        condition: Condition,
        error: type[CinnError],
        message: str,
    ) -> None:
        """Raises an error, or refuses the sizes, for which the condition can hold at a place."""
        try:
            fault = find_fault(place, condition)
        except Undecided:
            if isinstance(condition, Index) and condition.vars <= self.sizes:
                return self._refuse(op, [[condition]], message)
            raise error(f"cannot prove that this is false: {message}") from None
        if fault is not None and fault.cases is None:
            raise error(message, witness=self._witness(op, fault), help=_way_out(op, message))
        if fault is not None and fault.cases is not None:
            self._refuse(op, fault.cases, message)

    def _witness(self, op: object, fault: Fault) -> str:
        axes = map(var, self.stage.inner_variables())
        statement = element(self.stage.tensor.data, axes, fault.point)
        if isinstance(op, compute.ReadOp):
            read = element(op.tensor.data, op.subscripts.data, fault.point)
            return f"{fault.sizes}{statement} would read {read}."
        return f"{fault.sizes}{statement} is such a case."

    def _refuse(self, source: Operation, cases: list[list[Index]], message: str) -> None:
        at = location_of(source)
        for case in cases:
            condition = tuple(each for each in case if not Facts().proves(each))
            if condition in self.refused or any(map(Facts().refutes, condition)):
                continue
            self.refused.add(condition)
            text = NameAttr(f"{message} (line {at.line})" if at else message)
            build = Builder(self.func.stages[0], source.location)
            build.create(compute.RefuseOp, condition=ConditionAttr(condition), message=text)


def _never(place: Surroundings, condition: Condition) -> bool:
    try:
        return find_fault(place, condition) is None
    except Undecided:
        return False


def _guarded_by_data(op: compute.ReadOp) -> bool:
    """Whether data decides if the read happens, so that only running can tell if it is safe."""
    outer = op.parent_op()
    while outer is not None and not isinstance(outer, compute.StageOp):
        conditions = list(outer.operands) if isinstance(outer, compute.IfOp) else []
        if isinstance(outer, compute.ReduceOp) and outer.filter.blocks:
            conditions = [compute.yielded(outer.filter)] if outer.body.is_ancestor(op) else []
        if not all(map(is_about_indices, conditions)):
            return True
        outer = outer.parent_op()
    return False


def _way_out(op: object, message: str) -> str:
    if "earlier" in message:
        return "a tensor may read only its elements that come before, in row-major order."
    if isinstance(op, compute.ReadOp):
        return "shrink the extent of the loop, or guard the read, as in X[i - 1] if i > 0 else 0."
    return "give the axis a positive extent."


class CheckBounds(Pattern[compute.FuncOp]):
    matches = compute.FuncOp

    def rewrite(self, op: compute.FuncOp, rewriter: PatternRewriter) -> None:
        _Checker(op).check()


@dataclass(frozen=True)
class CheckBoundsPass(PatternPass):
    """Proves that reads stay in bounds, or adds the checks that a call must make."""

    name = "cinn-check-bounds"

    def patterns(self) -> list[RewritePattern]:
        return [CheckBounds()]
