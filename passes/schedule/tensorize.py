"""Turns a sum of products of narrow numbers into a shorter sum of a dot-product intrinsic.

Each operand is copied into words. A word holds terms that lie a whole part of the axis apart, so
that the copy reads its source in order, whatever the layout.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import AxesAttr, Axis, indices_in
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import dtype_of
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ScheduleError, suggest
from cinn_dialects.passes.dots import DOTS, Dot
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.rewriting import erase
from cinn_dialects.passes.schedule.formula import own_reduction


class Match(NamedTuple):
    """A stage's sum, the axis of it that an intrinsic can shorten, and the operands' reads."""

    stage: compute.StageOp
    reduction: compute.ReduceOp
    axis: Axis
    dot: Dot
    reads: Sequence[compute.ReadOp]

    @property
    def words(self) -> Index:
        return self.axis.extent.ceildiv(self.dot.terms)


def products_in(
    stage: compute.StageOp, names: Iterable[str]
) -> list[tuple[Dot, list[compute.ReadOp]]]:
    """The intrinsics whose product is the term of a stage's sum, each with its reads."""
    reduction = own_reduction(stage)
    if reduction is None or reduction.kind.data != "sum" or reduction.filter.blocks:
        return []
    found = ((DOTS[name], DOTS[name].reads_in(compute.yielded(reduction.body))) for name in names)
    return [(dot, reads) for dot, reads in found if reads]


def matches_in(stage: compute.StageOp, names: Collection[str]) -> list[Match]:
    """The best first. An axis must be the whole of one dimension of each operand, and no more."""
    func, reduction = stage.parent_op(), own_reduction(stage)
    assert isinstance(func, compute.FuncOp)
    found = []
    for dot, reads in products_in(stage, names):
        assert reduction is not None
        shapes = [func.tensors[read.tensor.data].shape for read in reads]
        for axis in reduction.axes.data:
            uses = [i for op in reduction.walk() for i in indices_in(op) if axis.name in i.vars]
            whole = all(
                (var(axis.name), axis.extent) in zip(read.subscripts.data, shape)
                and read.tensor != stage.tensor
                for read, shape in zip(reads, shapes)
            )
            if whole and len(uses) == len(set(reads)):
                found.append(Match(stage, reduction, axis, dot, reads))
    return sorted(found, key=lambda m: typical(m.words) / max(typical(m.axis.extent), 1))


def match_for(stage: compute.StageOp, axis: str | None, intrinsic: str) -> Match:
    """What a schedule asks for, or else an error that says what is missing."""
    name = stage.tensor.data
    if intrinsic not in DOTS:
        way_out = suggest(intrinsic, DOTS, "intrinsics")
        raise ScheduleError(f"unknown intrinsic {intrinsic}", help=way_out)
    if not products_in(stage, [intrinsic]):
        way_out = f"it needs a sum, with no filter, of {DOTS[intrinsic].spelling}."
        raise ScheduleError(f"the formula of {name} is not that of {intrinsic}", help=way_out)
    for match in (each for each in matches_in(stage, [intrinsic]) if each.axis.name == axis):
        return match
    raise ScheduleError(
        f"cannot tensorize this loop of {name}",
        help="take an axis of the sum, before it is split, that is a whole axis of both operands.",
    )


def _words(match: Match, read: compute.ReadOp, name: str) -> compute.StageOp:
    func = match.stage.parent_op()
    assert isinstance(func, compute.FuncOp)
    source, namer = func.tensors[read.tensor.data], Namer(func.sizes.data)
    along = read.subscripts.data.index(var(match.axis.name))
    axes = [
        Axis(namer.fresh(f"i{at}"), match.words if at == along else extent)
        for at, extent in enumerate(source.shape)
    ]
    word = dtype_of(match.reduction.result)
    stage = compute.StageOp(name, AxesAttr(tuple(axes)), word)
    build, elements = Builder(stage.body.block, match.stage.location), []
    for part in range(match.dot.terms):
        at = [var(axis.name) for axis in axes]
        at[along] += match.words * part
        if not part or match.words * match.dot.terms == match.axis.extent:
            elements.append(build.read(read.tensor.data, at, source.dtype))
            continue
        inside = build.test([match.axis.extent - 1 - at[along]])
        branch = build.insert(compute.IfOp(inside, [source.dtype.type]))
        then, otherwise = (build.inside(region.block) for region in branch.regions)
        then.yield_(then.read(read.tensor.data, at, source.dtype))
        otherwise.yield_(otherwise.constant(0, source.dtype))
        elements.append(branch.results[0])
    build.yield_(match.dot.pack(build, elements))
    return stage


def tensorize(match: Match, names: Sequence[str]) -> list[compute.StageOp]:
    """Rewrites the sum, and gives the two stages of words that must come before it."""
    stages = [_words(match, read, name) for read, name in zip(match.reads, names)]
    reduction, subscripts = match.reduction, [read.subscripts.data for read in match.reads]
    for op in reversed(list(reduction.body.ops)):
        if not isinstance(op, compute.LetOp) and not any(each.uses for each in op.results):
            erase(op)
    build = Builder(reduction.body.block, reduction.location)
    words = (build.read(each.tensor.data, at, each.dtype) for each, at in zip(stages, subscripts))
    build.yield_(build.apply(match.dot.name, *words))
    shorter = match.axis._replace(extent=match.words)
    reduction.axes = AxesAttr(tuple(shorter if a == match.axis else a for a in reduction.axes.data))
    return stages
