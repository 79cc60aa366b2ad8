"""Simplifies indices and conditions by the ranges of the loops, and removes what never runs."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import ConditionAttr, IndexAttr, map_indices
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.conditions import certain, implied, surroundings, variable_of
from cinn_dialects.dialects.dtypes import BOOL, dtype_of, lanes_of
from cinn_dialects.dialects.index import Facts, minimum
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.passes.loops.estimates import lanes_in_square
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase, move_ops, substitute


def simplify(op: Operation) -> None:
    """Simplifies a function, or one op and all inside it. The op itself may be replaced."""
    if isinstance(op, loops.FuncOp):
        _simplify_block(op.body.block, Facts())
    else:
        _simplify_op(op, surroundings(op).facts())


def _simplify_block(block: Block, facts: Facts) -> None:
    for op in list(block.ops):
        if isinstance(op, compute.LetOp):
            facts = facts.declaring(*variable_of(op)[:3])
        else:
            _simplify_op(op, facts)
    for op in list(reversed(block.ops)):
        if _is_dead(op):
            erase(op)


def _is_dead(op: Operation) -> bool:
    if any(result.first_use for result in op.results) or isinstance(op, compute.CheckedOp):
        return False
    if op.regions:
        return all(isinstance(inner, compute.YieldOp) for r in op.regions for inner in r.ops)
    return bool(op.results)


def _simplify_op(op: Operation, facts: Facts) -> None:
    if isinstance(op, loops.ForOp):
        return _simplify_loop(op, facts)
    if not isinstance(op, loops.BufferOp):
        map_indices(op, facts.simplify)
    if isinstance(op, compute.IfOp):
        _simplify_branch(op, facts)
    elif isinstance(op, compute.TestOp):
        open_ones = tuple(each for each in op.condition.data if not facts.proves(each))
        op.condition = ConditionAttr(open_ones)
        if not open_ones or any(map(facts.refutes, open_ones)):
            _replace(op, Builder(op).constant(not open_ones, BOOL))
    elif op.regions:
        for region in op.regions:
            _simplify_block(region.block, facts)
    elif (
        op.results and op.results[0].type == BOOL.type and operation_of(op) in ("and", "or", "xor")
    ):
        _fold_logic(op)


def _fold_logic(op: Operation) -> None:
    name = operation_of(op)
    for known, other in (op.operands, op.operands[::-1]):
        truth = constant_of(known)
        if truth is not None and truth == (name == "and"):
            return _replace(op, other)
        if truth is not None and name != "xor":
            return _replace(op, known)
        if truth and constant_of(other):
            return _replace(op, Builder(op).constant(False, dtype_of(known), lanes_of(known)))


def _replace(op: Operation, value: SSAValue) -> None:
    op.results[0].replace_all_uses_with(value)
    erase(op)


def _simplify_loop(op: loops.ForOp, facts: Facts) -> None:
    limits = op.stop.data.atom.args if op.stop.data.atom and op.stop.data.atom.kind == "min" else ()
    is_tile = op.kind.data in ("vector", "unroll") or lanes_in_square(op)
    map_indices(op, facts.simplify)
    if is_tile and limits and not limits[0].terms and op.stop.data.terms:
        # Even where it decides nothing, a tile's full extent says how far to unroll.
        op.stop = IndexAttr(minimum(op.stop.data, limits[0]))
    if facts.proves(-op.extent):
        return erase(op)
    if op.extent == 1 and op.kind.data != "array":
        substitute(op.body.block, {op.variable.data: op.start.data})
        _simplify_block(op.body.block, facts)
        return _inline(op, op.body.block)
    _simplify_block(op.body.block, facts.declaring(op.variable.data, op.start.data, op.stop.data))


def _simplify_branch(op: compute.IfOp, facts: Facts) -> None:
    known = constant_of(op.condition)
    for region, truth in zip(op.regions, (True, False)):
        if known in (None, truth):
            _simplify_block(region.block, facts.assuming(certain(implied(op.condition, truth))))
    if known is not None:
        _inline(op, op.regions[not known].block)


def _inline(op: Operation, block: Block) -> None:
    """Replaces an op with one of its blocks, unless a later op would then define a name again."""
    names = {_defined(inner) for inner in block.ops if not isinstance(inner, loops.ForOp)} - {None}
    later = op.next_op
    if names and later and isinstance(op.parent_op(), loops.FuncOp):
        return  # looking through all the later stages would take quadratic time
    while names and later is not None:
        if any(_defined(inner) in names for inner in later.walk()):
            return
        later = later.next_op
    if isinstance(end := block.last_op, compute.YieldOp):
        op.results[0].replace_all_uses_with(end.values[0])
        erase(end)
    move_ops(block, op)
    erase(op)


def _defined(op: Operation) -> tuple[str, str] | None:
    if isinstance(op, loops.BufferOp):
        return "buffer", op.buffer.data
    return ("variable", op.variable.data) if isinstance(op, compute.LetOp | loops.ForOp) else None


class Simplify(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        simplify(op)


@dataclass(frozen=True)
class SimplifyPass(PatternPass):
    """Simplifies indices and conditions by the loops' ranges, and removes dead code."""

    name = "cinn-simplify"

    def patterns(self) -> list[RewritePattern]:
        return [Simplify()]
