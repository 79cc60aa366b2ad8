"""Gives the tensors of a function other layouts, and then the axes that suit those.

An operator is written once, on logical indices. These rewrites make its kernel for any place. None
moves an element of an input or output, so a caller's buffers may keep their own shapes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import TypeVar

from xdsl.ir import Operation

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import AxesAttr, Axis, IndicesAttr, indices_in, map_indices
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.index import ZERO, Atom, Index, const, product, var
from cinn_dialects.dialects.places import PLAIN, Layout
from cinn_dialects.dialects.scoping import Namer, variables_in
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.rewriting import substitute

_T = TypeVar("_T")
Reshape = Callable[[Sequence[Index]], Sequence[Index]]


def is_recurrence(stage: compute.StageOp) -> bool:
    return any(read.tensor == stage.tensor for read in stage.reads)


def _reads_in(func: compute.FuncOp) -> dict[str, list[compute.ReadOp]]:
    reads = defaultdict(list)
    for read in (read for stage in func.stages for read in stage.reads):
        reads[read.tensor.data].append(read)
    return reads


def _simplify(root: Operation) -> None:
    for op in root.walk():
        if not all(index.is_linear for index in indices_in(op)):
            map_indices(op, surroundings(op).facts().simplify)


def _cut(
    op: compute.StageOp | compute.ReduceOp, axis: Axis, block: int, namer: Namer
) -> list[Axis]:
    """Two axes that stand for one in an op's body."""
    outer, inner = (
        Axis(axis.name, axis.extent // block),
        Axis(namer.fresh(f"{axis.name}_in"), const(block)),
    )
    for region in (region for region in op.regions if region.blocks):
        substitute(region.block, {axis.name: var(outer.name) * block + var(inner.name)})
    return [outer, inner]


def _move(reads: Sequence[compute.ReadOp], subscripts: Reshape) -> None:
    for read in reads:
        read.subscripts = IndicesAttr(tuple(subscripts(read.subscripts.data)))


def relayout(func: compute.FuncOp, layouts: Mapping[str, Layout]) -> None:
    reads = _reads_in(func)
    for name, tensor in func.tensors.items():
        if (layout := layouts.get(name, PLAIN)) == PLAIN:
            continue
        _move(reads[name], layout.subscripts)
        if isinstance(tensor, compute.InputOp):
            tensor.extents = IndicesAttr(layout.shape(tensor.shape))
            continue
        axes, inner = list(tensor.axes.data), []
        if layout.block:
            namer = Namer(variables_in(tensor))
            axes[layout.axis], *inner = _cut(tensor, axes[layout.axis], layout.block, namer)
        tensor.axes = AxesAttr((*(axes[axis] for axis in layout.order), *inner))
    _simplify(func)


def _atoms(index: Index) -> Iterator[Atom]:
    for atom, _ in index.terms:
        yield atom
        yield from (inner for arg in atom.args for inner in _atoms(arg))


def _divisor(op: Operation, axis: Axis, least: int) -> int | None:
    """A block size by which an op's reads divide one of its axes."""
    reads = (each for each in op.walk() if isinstance(each, compute.ReadOp))
    for atom in (a for read in reads for index in read.subscripts.data for a in _atoms(index)):
        if atom.kind in ("div", "mod") and atom.args[0] == var(axis.name):
            block = atom.args[1].value or 0
            if block >= least and axis.extent % block == 0 and axis.extent != block:
                return block
    return None


def split_axes(func: compute.FuncOp, lanes: int) -> None:
    """Turns each `k // b` and `k % b` into an axis, so that reads have steady strides."""
    for stage in (stage for stage in func.stages if not is_recurrence(stage)):
        sums = [op for op in stage.walk() if isinstance(op, compute.ReduceOp)]
        owners: list[compute.StageOp | compute.ReduceOp] = [stage, *sums]
        for op in owners:
            at = 0
            while at < len(axes := op.axes.data):
                # The innermost axis must still fill a vector.
                least = lanes if op is stage and at == len(axes) - 1 else 2
                bounding = any(axes[at].name in extent.vars for extent in op.axes.indices())
                if not bounding and (block := _divisor(op, axes[at], least)):
                    parts = _cut(op, axes[at], block, Namer(variables_in(stage)))
                    op.axes = AxesAttr((*axes[:at], *parts, *axes[at + 1 :]))
                    if op is stage:
                        _move(_reads_in(func)[stage.tensor.data], _splitting(at, block))
                    _simplify(func)
                at += 1


def split_operands(func: compute.FuncOp) -> None:
    """Where a sum has two axes for one of an operand, that operand gets two as well."""
    for total in [op for op in func.walk() if isinstance(op, compute.ReduceOp)]:
        parts = {
            var(outer.name) * inner.extent + var(inner.name): (outer.extent, inner.extent.const)
            for outer, inner in permutations(total.axes.data, 2)
            if inner.extent.value
        }
        for read in [op for op in total.body.ops if isinstance(op, compute.ReadOp)]:
            tensor = func.tensors[read.tensor.data]
            for at, subscript in reversed(list(enumerate(read.subscripts.data))):
                count, block = parts.get(subscript, (ZERO, 0))
                if block and tensor.shape[at] == count * block:
                    _split_tensor(func, tensor, at, block)


def _split_tensor(
    func: compute.FuncOp, tensor: compute.InputOp | compute.StageOp, at: int, block: int
) -> None:
    if isinstance(tensor, compute.InputOp):
        shape = tensor.shape
        parts = shape[at] // block, const(block)
        tensor.extents = IndicesAttr((*shape[:at], *parts, *shape[at + 1 :]))
    elif is_recurrence(tensor) or tensor.buffer:
        return
    else:
        axes = tensor.axes.data
        cut = _cut(tensor, axes[at], block, Namer(variables_in(tensor)))
        tensor.axes = AxesAttr((*axes[:at], *cut, *axes[at + 1 :]))
    _move(_reads_in(func)[tensor.tensor.data], _splitting(at, block))
    _simplify(func)


def _splitting(at: int, block: int) -> Reshape:
    return lambda each: (*each[:at], each[at] // block, each[at] % block, *each[at + 1 :])


def merge_axes(func: compute.FuncOp) -> None:
    """Makes one axis of two that every stage steps through together, as rows of pixels."""
    root = func.stages[-1]
    for at in reversed(range(len(root.shape) - 2)):
        pairs = _pairs_that_follow(func, root.tensor.data, at)
        for name, first in pairs.items():
            tensor = func.tensors[name]
            length = tensor.shape[first + 1]
            if isinstance(tensor, compute.InputOp):
                shape = tensor.shape
                tensor.extents = IndicesAttr(
                    (*shape[:first], shape[first] * length, *shape[first + 2 :])
                )
                continue
            axes = tensor.axes.data
            outer, inner = axes[first : first + 2]
            for read in (read for read in tensor.reads if read.tensor.data in pairs):
                subscripts, place = read.subscripts.data, pairs[read.tensor.data]
                read.subscripts = IndicesAttr(
                    (*subscripts[:place], var(inner.name), *subscripts[place + 2 :])
                )
            merged = Axis(inner.name, outer.extent * length)
            tensor.axes = AxesAttr((*axes[:first], merged, *axes[first + 2 :]))


def _pairs_that_follow(func: compute.FuncOp, root: str, at: int) -> dict[str, int]:
    """For each tensor, the first of its two axes that merge with the root's, if all can."""
    pairs, tensors = {root: at}, func.tensors
    followers: set[compute.ReadOp] = set()
    for stage in reversed(func.stages):
        if (first := pairs.get(stage.tensor.data)) is None:
            continue
        axes = stage.axes.data[first : first + 2]
        names, extents = {axis.name for axis in axes}, tuple(axis.extent for axis in axes)
        for op in stage.body.walk():
            if not any(names & index.vars for index in indices_in(op)):
                continue
            if not isinstance(op, compute.ReadOp) or op.tensor == stage.tensor:
                return {}
            given, wanted = list(op.subscripts.data), [var(axis.name) for axis in axes]
            shape = tensors[op.tensor.data].shape
            places = [
                place
                for place in range(len(given) - 1)
                if given[place : place + 2] == wanted and shape[place : place + 2] == extents
                if not any(names & each.vars for each in (*given[:place], *given[place + 2 :]))
            ]
            if not places or pairs.setdefault(op.tensor.data, places[0]) != places[0]:
                return {}
            followers.add(op)
    reads = (op for op in func.walk() if isinstance(op, compute.ReadOp) and op.tensor.data in pairs)
    return pairs if followers.issuperset(reads) else {}


def order_sums(func: compute.FuncOp) -> None:
    """A sum's axes follow the operand that its lanes load, so that it is read from end to end."""
    shapes = {name: tensor.shape for name, tensor in func.tensors.items()}
    for stage in (stage for stage in func.stages if stage.shape):
        lanes = stage.inner_variables()[-1]
        for op in (op for op in stage.walk() if isinstance(op, compute.ReduceOp)):
            reads = (each for each in op.body.walk() if isinstance(each, compute.ReadOp))
            along = [read for read in reads if any(lanes in s.vars for s in read.subscripts.data)]
            independent = all(extent.vars <= set(func.sizes.data) for extent in op.axes.indices())
            if op.kind.data == "sum" and along and independent:
                shape, subscripts = shapes[along[0].tensor.data], along[0].subscripts.data
                strides = {
                    name: typical(product(shape[place + 1 :]))
                    for place, subscript in enumerate(subscripts)
                    for name in subscript.vars
                }
                order = sorted(op.axes.data, key=lambda a: -strides.get(a.name, 1 << 62))
                op.axes = AxesAttr(tuple(order))


def drop_units(func: compute.FuncOp) -> None:
    """Leaves out the axes of one element, so that tensors that differ only by such axes line up."""
    for op in [op for op in func.walk() if isinstance(op, compute.StageOp | compute.ReduceOp)]:
        units = [axis for axis in op.axes.data if axis.extent == 1]
        substitute(op, dict.fromkeys((axis.name for axis in units), ZERO))
        if isinstance(op, compute.ReduceOp):
            op.axes = AxesAttr(tuple(a for a in op.axes.data if a not in units) or op.axes.data[:1])
    _simplify(func)
    reads = _reads_in(func)
    for name, tensor in func.tensors.items():
        used = [read.subscripts.data for read in reads[name]]
        kept = [at for at, n in enumerate(tensor.shape) if n != 1 or any(s[at] != 0 for s in used)]
        _move(reads[name], partial(_picked, kept))
        if isinstance(tensor, compute.InputOp):
            tensor.extents = IndicesAttr(_picked(kept, tensor.shape))
        else:
            tensor.axes = AxesAttr(_picked(kept, tensor.axes.data))


def _picked(places: Sequence[int], items: Sequence[_T]) -> tuple[_T, ...]:
    return tuple(items[place] for place in places)


def fit_axes(func: compute.FuncOp, lanes: int) -> None:
    drop_units(func)
    split_axes(func, lanes)
    order_sums(func)
    merge_axes(func)
