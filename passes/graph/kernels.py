"""What a kernel is: an operator's formula in a place, and the layouts that it wants there.

Every operator has a kernel in every layout, by `relayout`. Images get the place's layout, and a
weight that a reduction reads is packed in the order of that reduction.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from cinn_dialects.dialects import compute, mir
from cinn_dialects.dialects.dtypes import DTYPES, DType
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.dialects.mir_attributes import Kernel, Type
from cinn_dialects.dialects.places import BF16, BLOCKED, MAX_RANK, PLAIN, Layout
from cinn_dialects.dialects.schedule import SequenceOp, sequence_of
from cinn_dialects.errors import ArgumentError, suggest
from cinn_dialects.ops import registry
from cinn_dialects.ops.instructs import callee_of, function_of
from cinn_dialects.passes.graph.editing import is_view, operator_of
from cinn_dialects.passes.graph.narrowing import round_products
from cinn_dialects.passes.graph.relayout import is_recurrence, relayout
from cinn_dialects.target import Target

# With fewer channels than this, lanes are better filled along a row.
_FEWEST_CHANNELS = 8


class Interface(NamedTuple):
    """The places of a kernel's operands and results."""

    operands: tuple[Type, ...]
    results: tuple[Type, ...]


def schedule_of(op: mir.InstructOp) -> SequenceOp | None:
    callee = callee_of(op.op_type, op.parent_op())
    return sequence_of(callee) if callee else None


def formulas_of(op: mir.InstructOp) -> list[str]:
    return list(registry.find(op.op_type).formulas) if operator_of(op) else [registry.DIRECT]


def is_weight(value: SSAValue) -> bool:
    while operator_of(value.owner) in ("layout", "cast"):
        value = value.owner.operands[0]  # type: ignore[union-attr]
    return isinstance(value.owner, mir.WeightOp)


def _block_for(extent: Index, dtype: DType, target: Target) -> int:
    """The width of a register tile that divides an axis, or 0 if the axis is best left whole."""
    lanes = target.vector_bytes // max(dtype.bytes, 4)  # narrower numbers are summed in 32 bits
    widths = (vectors * lanes for vectors in ((4, 3, 5, 2) if target.registers > 16 else (2, 3)))
    fitting = [width for width in widths if extent % width == 0]
    # Where the rows are few, threads share the blocks out.
    even = (
        w for w in fitting if extent == w or (extent // w % target.threads == 0 and w > 2 * lanes)
    )
    block = next(even, fitting[0] if fitting else 0)
    return 0 if extent == block else block


def layout_in(family: str, shape: Sequence[Index], dtype: DType, target: Target) -> Layout:
    """The layout that a place gives a tensor. Only images with enough channels have another."""
    if family in ("plain", "any") or not 4 <= len(shape) <= MAX_RANK:
        return PLAIN
    channels = shape[1].value or 0
    if channels < _FEWEST_CHANNELS or all(extent == 1 for extent in shape[2:]):
        return PLAIN
    last = Layout.of([0, *range(2, len(shape)), 1])
    if family == BLOCKED:
        block = _block_for(shape[1], dtype, target)
        return Layout.of(range(len(shape)), 1, block) if block else last
    wanted = Layout.parse(family)
    return last if family == "NHWC" else wanted if wanted.fits(shape) else PLAIN


def _packing(
    func: compute.FuncOp, name: str, layouts: dict[str, Layout], target: Target
) -> Layout | None:
    """For a weight along the lanes of a reduction: a panel for each tile, in the terms' order."""
    uses = [
        (stage, read) for stage in func.stages for read in stage.reads if read.tensor.data == name
    ]
    if len(uses) != 1 or not isinstance(reduction := uses[0][1].parent_op(), compute.ReduceOp):
        return None
    (stage, read), weight = uses[0], func.tensors[name]
    own = layouts.get(stage.tensor.data, PLAIN)
    axes = [stage.axes.data[axis] for axis in _innermost_last(own, len(stage.shape))]
    lanes = [var(axis.name) for axis in axes if axis.extent != 1][-1:]
    subscripts = read.subscripts.data
    if not lanes or lanes[0] not in subscripts or not 2 <= len(subscripts) <= MAX_RANK:
        return None
    # The terms come in the order in which the other operand lies.
    terms = dict.fromkeys(reduction.inner_variables(), 0)
    for other in (each for each in stage.reads if each is not read and reduction.is_ancestor(each)):
        order = _innermost_last(layouts.get(other.tensor.data, PLAIN), len(other.subscripts.data))
        for depth, axis in enumerate(order, 1):
            terms |= dict.fromkeys(other.subscripts.data[axis].vars & terms.keys(), depth)
    along = subscripts.index(lanes[0])
    block = own.block or _block_for(weight.shape[along], weight.dtype, target)
    block = block if _is_shared(lanes[0], stage, read) or own.block else 0
    block = block if weight.shape[along] % (block or 1) == 0 else 0

    def depth_of(axis: int) -> float:
        if axis == along:
            return -0.5 if block else MAX_RANK + 1
        return max((terms[each] for each in subscripts[axis].vars & terms.keys()), default=-1)

    return Layout.of(sorted(range(len(subscripts)), key=depth_of), along, block)


def _is_shared(lane: Index, stage: compute.StageOp, weight: compute.ReadOp) -> bool:
    """Whether the other operand is the same in all lanes. A depthwise product needs no panels."""
    others = (read for read in stage.reads if read is not weight and read.parent is weight.parent)
    return not any(lane.vars & each.vars for read in others for each in read.subscripts.data)


def _innermost_last(layout: Layout, rank: int) -> list[int]:
    order = layout.order or range(rank)
    return sorted(order, key=lambda axis: bool(layout.block) and axis == layout.axis)


def _in_precision(type: Type, precision: str) -> Type:
    converts = type.dtype.is_float and precision != "any"
    return Type(
        DTYPES["f32" if precision == BF16 else precision] if converts else type.dtype, type.shape
    )


def _image_layouts(func: compute.FuncOp, family: str, target: Target) -> dict[str, Layout]:
    """A stage in between is an image if it has the rank and the channels of an argument."""
    tensors, ordered = func.tensors, any(is_recurrence(s) or s.buffer for s in func.stages)
    arguments = [*func.inputs, *(tensors[name] for name in func.outputs.data)]
    images = {(len(each.shape), each.shape[:2]) for each in arguments if not ordered}
    return {
        name: layout_in(
            family if (len(t.shape), t.shape[:2]) in images else "plain", t.shape, t.dtype, target
        )
        for name, t in tensors.items()
    }


def interface_of(op: mir.InstructOp, kernel: Kernel, target: Target) -> Interface:
    if operator_of(op) == "layout":
        given = [mir.type_of(each) for each in (*op.operands, *op.results)]
        return Interface(*((each if each.place else each.placed(),) for each in given))
    if kernel.name not in formulas_of(op):
        way_out = suggest(kernel.name, formulas_of(op), "kernels")
        raise ArgumentError(f"{op.op_type} has no kernel {kernel.name}", help=way_out)
    types = [_in_precision(mir.type_of(each), kernel.place.precision) for each in op.operands]
    func, layouts = function_of(op, types, kernel.name), dict[str, Layout]()
    if not is_view(op) and not schedule_of(op):
        layouts = _image_layouts(func, kernel.place.layout, target)
        for operand, name in zip(op.operands, (each.tensor.data for each in func.inputs)):
            if is_weight(operand) and (packing := _packing(func, name, layouts, target)):
                layouts[name] = packing
            elif is_weight(operand) and kernel.place.layout != "plain" and _is_reduced(func, name):
                layouts[name] = PLAIN
    placed = {
        name: Type(tensor.dtype, tensor.shape).placed(layouts.get(name, PLAIN))
        for name, tensor in func.tensors.items()
    }
    operands = tuple(placed[each.tensor.data] for each in func.inputs)
    # A function may name an extent otherwise than its operand does.
    operands = tuple(each._replace(shape=type.shape) for each, type in zip(operands, types))
    return Interface(operands, tuple(placed[name] for name in func.outputs.data))


def _is_reduced(func: compute.FuncOp, name: str) -> bool:
    reads = (read for stage in func.stages for read in stage.reads if read.tensor.data == name)
    return any(isinstance(read.parent_op(), compute.ReduceOp) for read in reads)


def kernel_function(
    op: mir.InstructOp, kernel: Kernel | None, interface: Interface, target: Target
) -> compute.FuncOp:
    """An instruct's function on tensors as they lie in memory."""
    func = function_of(op, interface.operands, kernel.name if kernel else registry.DIRECT)
    family = kernel.place.layout if kernel and not schedule_of(op) else "plain"
    layouts = _image_layouts(func, family, target)
    names = [*(each.tensor.data for each in func.inputs), *func.outputs.data]
    layouts |= {n: type.layout for n, type in zip(names, (*interface.operands, *interface.results))}
    for stage in func.stages:
        if layouts[stage.tensor.data] != PLAIN and (is_recurrence(stage) or schedule_of(op)):
            raise ArgumentError(f"{op.op_type} can give only a plain result")
    relayout(func, layouts)
    if kernel and kernel.place.precision == BF16:
        round_products(func)
    return func


def present_function(op: mir.InstructOp, target: Target) -> compute.FuncOp:
    """In the places that an instruct's arguments have now."""
    interface = Interface(*(tuple(map(mir.type_of, side)) for side in (op.operands, op.results)))
    return kernel_function(op, op.picked_kernel, interface, target)
