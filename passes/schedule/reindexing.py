"""Gives an operand, or a result, other axes. Both are copies, so no value changes."""

from __future__ import annotations

from collections.abc import Sequence

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import AxesAttr, Axis, IndicesAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.index import var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ScheduleError, suggest
from cinn_dialects.passes.rewriting import move_ops
from cinn_dialects.passes.schedule.nest import Nest

# A dimension of the tensor, by its number, or an axis of the reader.
Item = int | str


def _always_runs(read: compute.ReadOp, nest: Nest) -> bool:
    around, own = read.parent_op(), nest.reduction
    return around is nest.stage or (own is not None and around is own and not own.filter.blocks)


def problem_of(nest: Nest, tensor: str, rank: int, items: Sequence[Item]) -> str | None:
    """Why a stage's reads of a tensor cannot go to a copy with these axes."""
    reads = [read for read in nest.stage.reads if read.tensor.data == tensor]
    extents, axes = nest.axis_extents, {item for item in items if isinstance(item, str)}
    if not reads or tensor == nest.name:
        return "it is not an operand"
    if len(set(items)) < len(items) or not {*items} <= {*range(rank), *extents}:
        return f"list only its {rank} dimensions and the axes {', '.join(extents)}, each once"
    unfolded = {
        tuple(each for at, each in enumerate(read.subscripts.data) if at not in items)
        for read in reads
    }
    if len(unfolded) > 1:
        return "it is read at several places along a dimension that is not listed"
    func = nest.stage.parent_op()
    assert isinstance(func, compute.FuncOp)
    sizes, [subscripts] = set(func.sizes.data), unfolded
    for name in sorted({name for each in subscripts for name in each.vars} - axes - sizes):
        return f"a dimension that is not listed moves with {name}"
    if axes or subscripts:
        if not all(_always_runs(read, nest) for read in reads):
            return "it is read under a condition, or in an inner reduction"
        if any(extent.vars - sizes for extent in extents.values()):
            return "an extent depends on another axis"
    outside = any(read.parent_op() is nest.stage for read in reads)
    if outside and not axes <= set(nest.stage.inner_variables()):
        return "it is read outside the reduction whose axis is listed"
    return None


def reindexed(
    nest: Nest, source: compute.InputOp | compute.StageOp, items: Sequence[Item], name: str
) -> compute.StageOp:
    """The copy. The reads get its subscripts, and are still to be pointed at it."""
    tensor, extents, func = source.tensor.data, nest.axis_extents, nest.stage.parent_op()
    if problem := problem_of(nest, tensor, len(source.shape), items):
        raise ScheduleError(f"cannot reindex {tensor} for {nest.name}: {problem}")
    assert isinstance(func, compute.FuncOp)
    reads = [read for read in nest.stage.reads if read.tensor == source.tensor]
    at, listed = list(reads[0].subscripts.data), [item for item in items if isinstance(item, str)]
    namer, axes = Namer([*func.sizes.data, *listed]), []
    for item in items:
        if isinstance(item, str):
            axes.append(Axis(item, extents[item]))
        else:
            atom = at[item].atom
            own = namer.fresh(atom.name if atom and atom.name else f"i{item}")
            axes.append(Axis(own, source.shape[item]))
            at[item] = var(own)
    copy = compute.StageOp(name, AxesAttr(tuple(axes)), source.dtype)
    build = Builder(copy.body.block, nest.stage.location)
    # A stage with an empty axis reads nothing, so its subscripts may then lie anywhere.
    doubts = [e - 1 for axis, e in extents.items() if axis not in listed and (e.value or 0) < 1]
    if doubts and len(items) - len(listed) < len(at):
        branch = build.insert(compute.IfOp(build.test(doubts), [source.dtype.type]))
        then, otherwise = (build.inside(region.block) for region in branch.regions)
        then.yield_(then.read(tensor, at, source.dtype))
        otherwise.yield_(otherwise.constant(0, source.dtype))
        build.yield_(branch.results[0])
    else:
        build.yield_(build.read(tensor, at, source.dtype))
    for read in reads:
        old = read.subscripts.data
        read.subscripts = IndicesAttr(
            tuple(var(i) if isinstance(i, str) else old[i] for i in items)
        )
    return copy


def transposed(stage: compute.StageOp, order: Sequence[Item], name: str) -> compute.StageOp:
    """A stage that takes over the formula, with its axes in this order. The old one copies it."""
    own = {axis.name: axis for axis in stage.axes.data}
    names = [list(own)[i] if isinstance(i, int) and i in range(len(own)) else i for i in order]
    if sorted(map(str, names)) != sorted(own):
        raise ScheduleError(
            f"transpose needs each axis of {stage.tensor.data} once",
            help=suggest("", own, "axes"),
        )
    axes = tuple(own[str(each)] for each in names)
    inner = compute.StageOp(name, AxesAttr(axes), stage.dtype)
    inner.location = stage.location
    move_ops(stage.body.block, inner.body.block)
    build = Builder(stage.body.block, stage.location)
    build.yield_(build.read(name, [var(axis.name) for axis in axes], stage.dtype))
    return inner
