"""Replaces maths functions on vectors with the formulas of `vector_maths.py`.

Functions that have none there call the C library lane by lane.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32, F64, DType, dtype_of, lanes_of
from cinn_dialects.dialects.operations import constant_of, op_for, operation_of
from cinn_dialects.passes.loops import vector_maths as maths
from cinn_dialects.passes.loops.vector_maths import Vector
from cinn_dialects.passes.rewriting import Pattern, PatternPass, sweep


class Expansion(NamedTuple):
    formula: Callable[..., Vector]
    dtypes: tuple[DType, ...] = (F32, F64)
    # The lanes for which the formula holds, if not all.
    holds: Callable[..., Vector] | None = None


_EXPANSIONS = {
    **{
        f.__name__: Expansion(f)
        for f in (
            maths.exp,
            maths.exp2,
            maths.expm1,
            maths.tanh,
            maths.log,
            maths.log1p,
            maths.log2,
            maths.log10,
        )
    },
    "erf": Expansion(maths.erf, (F32,)),
    "sin": Expansion(maths.sin, holds=maths.is_small_angle),
    "cos": Expansion(maths.cos, holds=maths.is_small_angle),
    "pow": Expansion(maths.power, (F32,), maths.is_plain_power),
}
# Marks the op that is left for the other lanes, so that running the pass again changes nothing.
_BY_LANE = "by_lane"
# Each expansion is dozens of ops. Thousands would take minutes to compile, and outgrow the caches.
_MOST_IN_A_FUNCTION = 512


class ExpandMaths(Pattern[Operation]):
    matches = tuple(filter(None, (op_for(name, F32) for name in _EXPANSIONS)))

    room = _MOST_IN_A_FUNCTION

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        result, build = op.results[0], Builder(op)
        formula, dtypes, holds = _EXPANSIONS[operation_of(op) or ""]
        if not lanes_of(result) or dtype_of(result) not in dtypes or _BY_LANE in op.attributes:
            return
        self.room -= 1
        if self.room < 0:
            op.attributes[_BY_LANE] = UnitAttr()
            return

        def built(function: Callable[..., Vector], where: Builder) -> Vector:
            return function(*(Vector(where, operand) for operand in op.operands))

        if holds is None:
            return rewriter.replace(op, [], [built(formula, build).value])
        branch = build.insert(compute.IfOp(built(holds, build).everywhere(), [result.type]))
        usual, other = build.inside(branch.then.block), build.inside(branch.otherwise.block)
        usual.yield_(built(formula, usual).value)
        (by_lane := other.insert(op.clone())).attributes[_BY_LANE] = UnitAttr()
        other.yield_(by_lane.results[0])
        rewriter.replace(op, [], branch.results)


class ExpandEachFunction(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        sweep(op, ExpandMaths())


class CompareWithNumber(Pattern[Operation]):
    """max(x, c) needs no test for NaN if c is a number: one instruction passes x's through."""

    matches = tuple(filter(None, (op_for(name, F32) for name in ("max", "min"))))

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for limit, other in (op.operands, op.operands[::-1]):
            number = constant_of(limit) if lanes_of(limit) else None
            if number is not None and not math.isnan(number):
                value = Builder(op).intrinsic(f"{operation_of(op)}_or_second", limit, other)
                return rewriter.replace(op, [], [value])


@dataclass(frozen=True)
class ExpandMathsPass(PatternPass):
    """Builds exp, log, tanh, erf, sin and their kin on vectors from arithmetic."""

    name = "cinn-expand-maths"

    def patterns(self) -> list[RewritePattern]:
        return [ExpandEachFunction(), CompareWithNumber()]
