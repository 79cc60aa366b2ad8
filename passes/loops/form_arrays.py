"""Finds the loops that NumPy can run as one whole-array call, and moves them innermost.

    for b: for t: S[b, t] = S[b, t - 1] + X[b, t]  =>  for t: array for b: S[b, t] = ...

The iterations of an array loop do not depend on each other, except as terms of a reduction.
Borders get nests of their own, so that the bulk of a padded tensor needs no masks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import IndexAttr, NameAttr, indices_in
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.dtypes import dtype_of
from cinn_dialects.dialects.index import Facts, Index, maximum, minimum, solve
from cinn_dialects.dialects.operations import constant_of
from cinn_dialects.dialects.reductions import STEPS, identity
from cinn_dialects.passes.loops.estimates import (
    code_size,
    enclosing_loops,
    middle,
    middle_of_nest,
)
from cinn_dialects.passes.loops.partition import MAX_CODE_SIZE, conjuncts, steady_conditions
from cinn_dialects.passes.loops.simplify import simplify
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase, move_ops

Statement = loops.StoreOp | loops.UpdateOp

# Some of NumPy's functions take only 32 axes.
_MAX_ARRAY_LOOPS = 24
# A stencil's window is at most this long on a side, and has at most this many terms.
_WINDOW_SIDE = 11
_WINDOW_TERMS = 128
# NumPy is slow to reduce an axis this short, window or not.
_SHORT_AXIS = 4


def statements_in(op: Operation) -> list[Statement]:
    return [inner for inner in op.walk() if isinstance(inner, Statement)]


def _lets_in(op: Operation) -> set[str]:
    return {inner.variable.data for inner in op.walk() if isinstance(inner, compute.LetOp)}


def _loads_in(op: Operation) -> list[loops.LoadOp]:
    return [inner for inner in op.walk() if isinstance(inner, loops.LoadOp)]


def is_scatter(statement: Statement, loop: loops.ForOp) -> bool:
    """Whether data that is read in a loop says which element a statement writes."""
    lets = _lets_in(loop)
    return any(subscript.vars & lets for subscript in statement.subscripts.data)


def is_plain(loop: loops.ForOp) -> bool:
    """Whether a body has no loops and at most one statement. Stores of a state's parts are one."""
    structure = loops.ForOp | loops.BufferOp | loops.ThreadsOp | compute.RefuseOp
    if any(isinstance(op, structure) for op in loop.body.walk()):
        return False
    statements = statements_in(loop)
    if len(statements) <= 1:
        return True
    written = {op.buffer.data for op in statements if isinstance(op, loops.StoreOp)}
    alike = all(op.subscripts == statements[0].subscripts for op in statements)
    read = {load.buffer.data for load in _loads_in(loop)}
    return alike and len(written) == len(statements) and not written & read


def array_nest(outermost: loops.ForOp) -> list[loops.ForOp]:
    """An array loop and those that are directly inside it."""
    nest = [outermost]
    while isinstance(inner := nest[-1].body.block.first_op, loops.ForOp):
        if inner.next_op or inner.kind.data != "array":
            break
        nest.append(inner)
    return nest


def facts_inside(nest: Sequence[loops.ForOp]) -> Facts:
    """What holds in the body of some nested loops, whatever the conditions in it."""
    facts = surroundings(nest[0]).facts().assuming(loop.extent - 1 for loop in nest)
    for loop in nest:
        facts = facts.declaring(loop.variable.data, loop.start.data, loop.stop.data)
    return facts


def _perfect_nest(innermost: loops.ForOp) -> list[loops.ForOp]:
    nest = [innermost]
    while isinstance(outer := nest[0].parent_op(), loops.ForOp):
        if nest[0].prev_op or nest[0].next_op:
            break
        nest.insert(0, outer)
    return nest


def _differ(a: Index, b: Index, facts: Facts) -> bool:
    x, y = a.atom, b.atom
    if x and y and x.kind == y.kind == "mod" and x.args[1] == y.args[1] and x.args[1].value:
        return bool(((x.args[0] - y.args[0]) % x.args[1]).value)
    return facts.proves(a - b - 1) or facts.proves(b - a - 1)


class _Nest:
    """A perfect nest around one statement, and which of its loops can be array loops."""

    def __init__(self, innermost: loops.ForOp, statement: Statement) -> None:
        self.loops = _perfect_nest(innermost)
        self.statement = statement
        self.written = statement.subscripts.data
        self.loads = _loads_in(innermost)
        self.scatters = is_scatter(statement, innermost)
        # Each read of the written buffer, with the subscripts at which it must be elsewhere.
        self.own_reads: list[tuple[Sequence[Index], list[Index]]] = []
        for load in self.loads:
            if load.buffer.data in loops.buffers_of(statement):
                read, facts = load.subscripts.data, surroundings(load).facts()
                apart = [w for w, r in zip(self.written, read) if w != r and _differ(w, r, facts)]
                self.own_reads.append((read, apart))

    def array_loops(self) -> list[loops.ForOp]:
        found = [loop for at, loop in enumerate(self.loops) if self._is_free(at)]
        reducing = [loop for loop in found if not self._axes_of(loop)]
        spatial = [loop for loop in found if loop not in reducing]
        return (spatial if self._is_window(reducing, spatial) else found)[-_MAX_ARRAY_LOOPS:]

    def _axes_of(self, loop: loops.ForOp) -> list[int]:
        return [at for at, each in enumerate(self.written) if loop.variable.data in each.vars]

    def _is_free(self, position: int) -> bool:
        """Whether a loop can move innermost and run all at once, whatever the others do."""
        loop, inner = self.loops[position], self.loops[position + 1 :]
        name, inside = loop.variable.data, {each.variable.data for each in inner}
        if any(name in bound.vars for each in inner for bound in indices_in(each)):
            return False
        update = self.statement if isinstance(self.statement, loops.UpdateOp) else None
        if self.scatters:
            return update is not None and update.kind.data in STEPS and not self.own_reads
        axes = self._axes_of(loop)
        if axes:
            subscript = self.written[axes[0]]
            step = subscript.stride(name)
            if len(axes) > 1 or step is None or not step.value or subscript.vars & inside:
                return False
        elif update is None:
            return False
        # A read stays within its own iteration, or the loops further out keep it from the writes.
        return all(
            any(read[axis] == self.written[axis] for axis in axes)
            or any(not subscript.vars & {name, *inside} for subscript in apart)
            for read, apart in self.own_reads
        )

    def _is_window(self, reducing: Sequence[loops.ForOp], spatial: Sequence[loops.ForOp]) -> bool:
        """Whether a reduction is quickest as a few steps over whole arrays.

        It is not if each window serves many elements, because that is a matrix product.
        """
        sides = {loop.variable.data: loop.extent.value or _WINDOW_TERMS for loop in reducing}
        if self.scatters or not spatial or prod(sides.values()) > _WINDOW_TERMS:
            return False
        names = {loop.variable.data for loop in spatial}
        for load in self.loads:
            moving = {n for each in load.subscripts.data if each.vars & names for n in each.vars}
            others = prod(side for name, side in sides.items() if name not in moving)
            if names <= moving and others <= _SHORT_AXIS:
                return all(side <= _WINDOW_SIDE for side in sides.values())
        return False

    def move_innermost(self, chosen: Sequence[loops.ForOp]) -> list[loops.ForOp]:
        """Reorders the loops by exchanging their properties, and gives the array loops."""
        for loop in chosen:
            loop.kind = NameAttr("array")
        ordered = [loop.properties for loop in sorted(self.loops, key=chosen.__contains__)]
        for loop, properties in zip(self.loops, ordered):
            loop.properties = properties
        return self.loops[-len(chosen) :]


def _split_borders(nest: Sequence[loops.ForOp]) -> None:
    """Narrows array loops to where their tests go one way, and copies the nest for the rest."""
    innermost, names = nest[-1], {loop.variable.data for loop in nest}
    if code_size(innermost.body.block) > MAX_CODE_SIZE:
        return
    values, moving = middle(innermost, middle_of_nest(innermost)), names | _lets_in(innermost)
    wishes = [each for op in innermost.body.walk() for each in steady_conditions(op, values)]
    wishes, pieces = [part for wish in wishes for part in conjuncts(wish)], []
    for depth, loop in enumerate(nest):
        name, start, stop = loop.variable.data, loop.start.data, loop.stop.data
        limits = [solve(wish, name) for wish in wishes if wish.vars & moving == {name}]
        starts, stops = [low for low, _ in limits if low], [high for _, high in limits if high]
        first, end = maximum(start, *starts), minimum(stop, *stops)
        borders = [(start, minimum(stop, maximum(*starts)))] if starts else []
        borders += [(maximum(first, minimum(*stops)), stop)] if stops else []
        for border in borders:
            pieces.append(Builder(nest[0]).insert(nest[0].clone()))
            narrowed = array_nest(pieces[-1])[depth]
            narrowed.start, narrowed.stop = map(IndexAttr, border)
        loop.start, loop.stop = IndexAttr(first), IndexAttr(end)
    for piece in [*pieces, nest[0]] if pieces else ():
        simplify(piece)
        if piece.parent is not None and not piece.body.block.ops:
            erase(piece)


class SkipIdentities(Pattern[loops.UpdateOp]):
    """`S += (x if c else 0)  =>  if c: S += x`, so that a filter has only one form."""

    matches = loops.UpdateOp

    def rewrite(self, op: loops.UpdateOp, rewriter: PatternRewriter) -> None:
        while isinstance(choice := op.prev_op, compute.IfOp) and list(op.term) == [*choice.results]:
            [nothing] = identity(op.kind.data, [dtype_of(op.term[0])])
            ends = [compute.yielded(region) for region in choice.regions]
            numbers = list(map(constant_of, ends))
            if nothing not in numbers or not op.term[0].has_one_use():
                return
            branch = Builder(choice).insert(compute.IfOp(choice.condition))
            for old, new in zip(choice.regions, branch.regions):
                erase(list(old.ops)[-1])
                move_ops(old.block, new.block)
            side = 1 - numbers.index(nothing)
            op.detach()
            op.operands = [ends[side]]
            branch.regions[side].block.add_op(op)
            erase(choice)


class FormArrays(Pattern[loops.ForOp]):
    matches = loops.ForOp

    def rewrite(self, op: loops.ForOp, rewriter: PatternRewriter) -> None:
        if op.kind.data != "array" and is_plain(op) and (statements := statements_in(op)):
            nest = _Nest(op, statements[0])
            if chosen := nest.array_loops():
                _split_borders(nest.move_innermost(chosen))


class KeepGuardedLoops(Pattern[loops.FuncOp]):
    """A masked statement writes through a slice, so a condition cannot be what keeps it inside."""

    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        shapes: dict[str, Sequence[Index]] = {}
        for inner in op.walk():
            if isinstance(inner, loops.BufferOp):
                shapes[inner.buffer.data] = inner.shape
            elif isinstance(inner, Statement) and isinstance(inner.parent_op(), compute.IfOp):
                nest = [loop for loop in enclosing_loops(inner) if loop.kind.data == "array"]
                shape = shapes[loops.buffers_of(inner)[0]]
                if nest and not is_scatter(inner, nest[0]) and not _fits_slice(inner, shape, nest):
                    for loop in nest:
                        loop.kind = NameAttr("serial")


def _fits_slice(statement: Statement, shape: Sequence[Index], nest: Sequence[loops.ForOp]) -> bool:
    facts, written = facts_inside(nest), statement.subscripts.data
    # Under a condition that leaves a loop one iteration, the simplifier drops its variable.
    dropped = {loop.variable.data for loop in nest}.difference(*(each.vars for each in written))
    tested = (index for op in nest[-1].body.walk() for index in indices_in(op))
    if isinstance(statement, loops.StoreOp) and any(index.vars & dropped for index in tested):
        return False
    return all(facts.proves(each) and facts.proves(n - each - 1) for each, n in zip(written, shape))


@dataclass(frozen=True)
class FormArraysPass(PatternPass):
    """Marks the loops that run as whole-array NumPy calls."""

    name = "cinn-form-arrays"

    def patterns(self) -> list[RewritePattern]:
        return [SkipIdentities(), FormArrays(), KeepGuardedLoops()]
