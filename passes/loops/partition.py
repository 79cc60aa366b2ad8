"""Gives the ordinary iterations of a loop a copy of its body with no tails, borders or clamps.

Each of those is an inequality that holds in the middle of the loop. Where it holds for a whole
iteration, the simplifier can drop it. A serial loop that is small, or only has a tail, becomes
several loops; any other tests once in each iteration.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import indices_in
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.index import Facts, Index, Span, bound, maximum, minimum, solve, var
from cinn_dialects.passes.loops.estimates import (
    code_size,
    enclosing_loops,
    lanes_in_square,
    middle,
    middle_of_nest,
    nominal_extent,
    typical,
    weighted,
)
from cinn_dialects.passes.loops.simplify import simplify
from cinn_dialects.passes.rewriting import Pattern, PatternPass, copy_ops, erase, move_ops, sweep

# A body is copied only if it is at most this large, because the C compiler's time grows with it.
MAX_CODE_SIZE = 700
# A serial loop this short, such as a window of a stencil, is partitioned with the loop around it.
_WINDOW = 7
# An innermost loop this small gets a copy for each of its ends, and so needs no test inside.
_SMALL_BODY = 80
# Ops that run this much less often than the hottest are not worth a copy.
_COLD = 12


def _is_tile(loop: loops.ForOp) -> bool:
    """Whether a loop is only fast with its full, constant extent."""
    return loop.kind.data in ("vector", "unroll") or lanes_in_square(loop) is not None


def _is_window(loop: loops.ForOp) -> bool:
    nested = (op for op in loop.walk() if isinstance(op, loops.ForOp))
    return all(_is_tile(op) or (nominal_extent(op) or _WINDOW + 1) <= _WINDOW for op in nested)


def _winning_sides(index: Index, values: dict[str, int]) -> Iterator[Index]:
    """What makes each min and max in an index pick the argument that it picks at these values."""
    for atom, _ in index.terms:
        for arg in atom.args:
            yield from _winning_sides(arg, values)
        if atom.kind in ("min", "max"):
            sign = 1 if atom.kind == "min" else -1
            winner = min(atom.args, key=lambda arg: sign * typical(arg, values))
            yield from ((arg - winner) * sign for arg in atom.args if arg is not winner)


def steady_conditions(op: Operation, values: dict[str, int]) -> Sequence[Index]:
    """What makes an op's tests and clamps go the way that they go at these values."""
    if isinstance(op, compute.TestOp):
        failing = [each for each in op.condition.data if typical(each, values) < 0]
        return [-failing[0] - 1] if failing else op.condition.data
    return [side for index in indices_in(op) for side in _winning_sides(index, values)]


def _full_extent(loop: loops.ForOp) -> Iterator[Index]:
    for limit, kind, sign in ((loop.stop.data, "min", 1), (loop.start.data, "max", -1)):
        if limit.atom and limit.atom.kind == kind and not limit.atom.args[0].terms:
            yield from ((arg - limit.atom.args[0]) * sign for arg in limit.atom.args[1:])


def _at_worst(wish: Index, around: Sequence[loops.ForOp], windows: bool) -> Index | None:
    """A wish for all iterations of some inner loops, or None if one of them should handle it."""
    for loop in reversed(around):
        if loop.variable.data in wish.vars:
            span = {loop.variable.data: Span(loop.start.data, loop.stop.data - 1)}
            if (extent := nominal_extent(loop)) and not loop.start.data.terms:
                span = {loop.variable.data: Span(loop.start.data, loop.start.data + extent - 1)}
            small = _is_tile(loop) or (windows and _is_window(loop))
            if not small or (worst := bound(wish, span, False, Facts())) is None:
                return None
            wish = worst
    return wish


def conjuncts(wish: Index) -> Iterator[Index]:
    """An inequality as simpler ones that must all hold: min(a, b) >= 0 as a >= 0 and b >= 0."""
    for atom, c in wish.terms:
        if atom.kind == ("min" if c > 0 else "max"):
            for arg in atom.args:
                yield from conjuncts(wish.without(atom) + arg * c)
            return
    yield wish


def _wishes(loop: loops.ForOp, every_tail: bool) -> list[Index]:
    """Inequalities that would simplify the hot part of a loop's body, for a whole iteration."""
    ops = list(weighted(loop.body.block, middle(loop, middle_of_nest(loop))))
    hottest = max((runs for _, runs, _, _ in ops), default=0)
    inner_names = {op.variable.data for op, *_ in ops if isinstance(op, compute.LetOp)}
    borders = not every_tail and not (
        _is_window(loop) and isinstance(loop.parent_op(), loops.ForOp)
    )
    wishes: dict[Index, None] = {}
    for op, runs, around, values in ops:
        found: list[Index] = []
        if runs * _COLD < hottest and not every_tail:
            continue
        if isinstance(op, loops.ForOp):
            found += _full_extent(op) if every_tail or _is_tile(op) else ()
        elif borders and not isinstance(op, loops.BufferOp):
            found += steady_conditions(op, values)
        for wish in found:
            worst = _at_worst(wish, around, windows=not isinstance(op, loops.ForOp))
            for part in conjuncts(worst) if worst is not None else ():
                # A tile's tail is worth a test even where it is not a limit on this variable.
                usable = isinstance(op, loops.ForOp) or any(solve(part, loop.variable.data))
                if usable and not part.vars & inner_names:
                    wishes[part] = None
    return list(wishes)


def partition(loop: loops.ForOp, every_tail: bool = False) -> None:
    name, start, stop = loop.variable.data, loop.start.data, loop.stop.data
    # Inside a vector loop, a new bound could differ from lane to lane.
    in_lanes = any(each.kind.data == "vector" for each in enclosing_loops(loop))
    if (in_lanes and not every_tail) or not (wishes := _wishes(loop, every_tail)):
        return
    facts = surroundings(loop).facts()
    inside = facts.declaring(name, start, stop)
    wishes = [wish for wish in wishes if not inside.proves(wish) and not inside.refutes(wish)]
    fixed = [wish for wish in wishes if name not in wish.vars]
    moving = [wish for wish in wishes if wish not in fixed]
    # What an outer loop is too large to settle is settled around the innermost one.
    innermost = loop.kind.data == "serial" and not every_tail and not _holds_a_serial_loop(loop)
    fixed = [wish for wish in fixed if innermost and _is_beyond_its_loop(wish, loop)]
    if not fixed:
        return _split(loop, moving, facts)
    build, edge = Builder(loop), loop.clone()
    branch = build.insert(compute.IfOp(build.test(fixed)))
    loop.detach()
    for region, copy in zip(branch.regions, (loop, edge)):
        region.block.add_op(copy)
        _split(copy, moving, facts)
    simplify(branch)


def _is_beyond_its_loop(wish: Index, inner: loops.ForOp) -> bool:
    owners = [each for each in enclosing_loops(inner) if each.variable.data in wish.vars]
    return (
        bool(owners)
        and code_size(owners[-1].body.block) + code_size(inner.body.block) > MAX_CODE_SIZE
    )


def _holds_a_serial_loop(loop: loops.ForOp) -> bool:
    return any(isinstance(op, loops.ForOp) and not _is_tile(op) for op in loop.body.walk())


def _split(loop: loops.ForOp, wishes: list[Index], facts: Facts) -> None:
    if not wishes:
        return
    name, start, stop = loop.variable.data, loop.start.data, loop.stop.data
    starts, stops = (
        [limit for limit in side if limit] for side in zip(*(solve(w, name) for w in wishes))
    )
    steady_stop = facts.simplify(minimum(stop, *stops))
    small = code_size(loop.body.block) <= _SMALL_BODY and not _holds_a_serial_loop(loop)
    others = [wish for wish in wishes if not any(solve(wish, name))]
    if loop.kind.data == "serial" and not others and (small or not starts):
        steady_start = facts.simplify(maximum(start, *starts))
        pieces = [(start, minimum(stop, maximum(*starts)))] if starts else []
        pieces += [(steady_start, steady_stop)]
        pieces += [(maximum(steady_start, steady_stop), stop)] if stops else []
        for bounds in pieces:
            piece = Builder(loop).insert(loops.ForOp("serial", name, *bounds))
            copy_ops(loop.body.block, piece.body.block)
            simplify(piece)
        return erase(loop)
    variable = var(name)
    steady = [variable - maximum(*starts)] if starts else []
    steady += [steady_stop - variable - 1] if stops else []
    steady += others
    edge = Block()
    move_ops(loop.body.block, edge)
    build = Builder(loop.body.block, loop.location)
    branch = build.insert(compute.IfOp(build.test(steady)))
    copy_ops(edge, branch.then.block)
    move_ops(edge, branch.otherwise.block)
    simplify(loop)


class _Peel(Pattern[loops.ForOp]):
    matches = loops.ForOp

    def rewrite(self, op: loops.ForOp, rewriter: PatternRewriter) -> None:
        if op.attributes.pop("peel", None) is not None:
            partition(op, every_tail=True)


def peel_marked(func: Operation) -> None:
    """Peels the tails of the loops that a `split(tail="peel")` marked."""
    sweep(func, _Peel(), inner_first=True)


class Partition(Pattern[loops.ForOp]):
    matches = loops.ForOp

    def rewrite(self, op: loops.ForOp, rewriter: PatternRewriter) -> None:
        limit = MAX_CODE_SIZE * (1 if _holds_a_serial_loop(op) else 2)
        if not _is_tile(op) and code_size(op.body.block) <= limit:
            partition(op)


@dataclass(frozen=True)
class PartitionPass(PatternPass):
    """Parts each loop's ordinary iterations from its tails and borders."""

    name = "cinn-partition-loops"
    INNER_FIRST = True

    def patterns(self) -> list[RewritePattern]:
        return [Partition()]
