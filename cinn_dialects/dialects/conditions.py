"""What a boolean value, and the place of an op, say about the index variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import indices_in
from cinn_dialects.dialects.dtypes import BOOL, dtype_of
from cinn_dialects.dialects.index import ZERO, Facts, Index, var
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.dialects.scoping import Scoped


class Junction(NamedTuple):
    """All of some conditions, or any of them."""

    every: bool
    parts: tuple[Condition, ...]


# An `Index` e stands for e >= 0.
Condition: TypeAlias = Index | Junction
TRUE, FALSE = Junction(True, ()), Junction(False, ())

_DEEPEST = 40


def all_of(*parts: Condition) -> Junction:
    return Junction(True, parts)


def any_of(*parts: Condition) -> Junction:
    return Junction(False, parts)


def equal(a: Index, b: Index) -> Junction:
    return all_of(a - b, b - a)


def mapped(condition: Condition, change: Callable[[Index], Condition]) -> Condition:
    if isinstance(condition, Index):
        return change(condition)
    return Junction(condition.every, tuple(mapped(part, change) for part in condition.parts))


def inequalities_in(condition: Condition) -> Iterator[Index]:
    if isinstance(condition, Index):
        yield condition
    else:
        for part in condition.parts:
            yield from inequalities_in(part)


def certain(condition: Condition) -> list[Index]:
    """The inequalities that hold whenever the condition does."""
    if isinstance(condition, Index):
        return [condition]
    if condition.every or len(condition.parts) == 1:
        return [each for part in condition.parts for each in certain(part)]
    return []


def negated(value: SSAValue) -> SSAValue | None:
    """The x of `not x`."""
    op = value.owner
    if isinstance(op, Operation) and operation_of(op) == "xor" and dtype_of(value) is BOOL:
        return op.operands[0] if constant_of(op.operands[1]) else None
    return None


def implied(value: SSAValue, truth: bool, depth: int = 0) -> Condition:
    """What follows for the indices when a boolean has this truth. Data implies nothing."""
    op = value.owner
    if not isinstance(op, Operation) or depth > _DEEPEST:
        return TRUE
    if (known := constant_of(value)) is not None:
        return TRUE if known == truth else FALSE
    if isinstance(op, compute.TestOp):
        return Junction(truth, tuple(e if truth else -e - 1 for e in op.condition.data))
    if (opposite := negated(value)) is not None:
        return implied(opposite, not truth, depth + 1)
    if (name := operation_of(op)) in ("and", "or"):
        parts = tuple(implied(operand, truth, depth + 1) for operand in op.operands)
        return Junction((name == "and") == truth, parts)
    if isinstance(op, compute.IfOp):
        ends = [implied(compute.yielded(region), truth, depth + 4) for region in op.regions]
        cases = [(end, side) for end, side in zip(ends, (True, False)) if end != FALSE]
        return any_of(*(all_of(implied(op.condition, s, depth + 4), end) for end, s in cases))
    return TRUE


def is_about_indices(value: SSAValue, depth: int = 0) -> bool:
    """Whether `implied` says all that there is to say of a boolean."""
    op = value.owner
    if isinstance(op, compute.TestOp) or constant_of(value) is not None:
        return True
    if not isinstance(op, Operation) or depth > _DEEPEST:
        return False
    parts = op.operands if operation_of(op) in ("and", "or") else [negated(value)]
    return all(part is not None and is_about_indices(part, depth + 1) for part in parts)


class Variable(NamedTuple):
    """An index variable with `start <= name < stop`. One that is data may have no known range."""

    name: str
    start: Index | None
    stop: Index | None
    is_data: bool = False

    @property
    def range(self) -> Junction:
        if self.start is None or self.stop is None:
            return TRUE
        return all_of(var(self.name) - self.start, self.stop - var(self.name) - 1)


def variable_of(let: compute.LetOp) -> Variable:
    source = let.value.owner
    if isinstance(source, compute.CheckedOp):
        return Variable(let.variable.data, ZERO, source.extent.data, True)
    return Variable(let.variable.data, None, None, True)


class Surroundings(NamedTuple):
    """The variables around an op, outermost first, and the condition under which it runs."""

    variables: list[Variable]
    condition: Junction

    def facts(self) -> Facts:
        facts = Facts()
        for name, start, stop, _ in self.variables:
            facts = facts.declaring(name, start, stop)
        return facts.assuming(certain(self.condition))


def surroundings(op: Operation) -> Surroundings:
    variables: list[Variable] = []
    conditions: list[Condition] = []
    # Only lets that something uses are looked for, which keeps long formulas linear.
    wanted = {name for inner in op.walk() for index in indices_in(inner) for name in index.vars}
    wanted.difference_update(
        *(inner.inner_variables() for inner in op.walk() if isinstance(inner, Scoped))
    )
    chain = [op]
    while (parent := chain[-1].parent_op()) and not isinstance(parent, compute.FunctionOp):
        chain.append(parent)
    for outer in chain[1:]:
        wanted.update(name for index in indices_in(outer) for name in index.vars)
        wanted.update(*(e.vars for v in outer.operands for e in inequalities_in(implied(v, True))))
    for outer in chain[1:]:
        wanted.difference_update(getattr(outer, "inner_variables", tuple)())
    wanted.difference_update(parent.sizes.data if isinstance(parent, compute.FunctionOp) else ())
    for inner in chain:
        outer = inner.parent_op() or inner
        earlier = inner.prev_op
        while wanted and earlier:
            if isinstance(earlier, compute.LetOp) and earlier.variable.data in wanted:
                wanted.remove(earlier.variable.data)
                variables.append(variable_of(earlier))
            earlier = earlier.prev_op
        if isinstance(outer, compute.IfOp):
            conditions.append(implied(outer.condition, inner.parent_region() is outer.then))
        elif isinstance(outer, loops.ForOp):
            variables.append(Variable(outer.variable.data, outer.start.data, outer.stop.data))
        elif isinstance(outer, compute.ReduceOp | compute.StageOp):
            variables += [Variable(name, ZERO, extent) for name, extent in outer.axes.data[::-1]]
        in_term = isinstance(outer, compute.ReduceOp) and inner.parent_region() is outer.body
        if in_term and isinstance(outer, compute.ReduceOp) and outer.filter.blocks:
            conditions.append(implied(compute.yielded(outer.filter), True))
    return Surroundings(variables[::-1], all_of(*conditions))
