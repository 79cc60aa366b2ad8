"""What the passes on graphs share: reading constants, replacing values, and sweeping instructs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from cinn_dialects.dialects import compute, mir
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.places import Layout
from cinn_dialects.dialects.schedule import sequence_of
from cinn_dialects.errors import located
from cinn_dialects.ops import registry
from cinn_dialects.ops.instructs import Editor, callee_of
from cinn_dialects.passes.rewriting import Pattern, erase


def operator_of(op: object) -> str | None:
    """An instruct's operator, unless a function of the module has taken that name."""
    if not isinstance(op, mir.InstructOp) or callee_of(op.op_type, op.parent_op()):
        return None
    return op.op_type


def is_open(op: object) -> bool:
    """Whether it is an instruct of the library that has no kernel or group yet, so may change."""
    settled = not isinstance(op, mir.InstructOp) or op.kernels or op.group is not None
    return not settled and operator_of(op) is not None


def producer(value: SSAValue, *op_types: str) -> mir.InstructOp | None:
    """The open instruct that gives a value, if it has one of these operators or none is named."""
    op = value.owner
    fits = isinstance(op, mir.InstructOp) and (not op_types or op.op_type in op_types)
    return op if fits and is_open(op) else None  # type: ignore[return-value]


def only_user(value: SSAValue) -> mir.InstructOp | None:
    """The open instruct that is a value's one use."""
    user = value.get_user_of_unique_use()
    return user if isinstance(user, mir.InstructOp) and is_open(user) else None


def rank_of(value: SSAValue) -> int:
    return len(mir.type_of(value).shape)


def attrs_of(op: mir.InstructOp) -> dict[str, Any]:
    return registry.find(op.op_type).with_defaults(op.attrs)


def is_view(op: mir.InstructOp) -> bool:
    return operator_of(op) is not None and registry.find(op.op_type).is_view


def meaning_of(op: mir.InstructOp) -> Hashable:
    """Equal for instructs that compute alike, whatever they are given."""
    return op.op_type, op.settings.text, op.picked_kernel, *op.operand_types, *op.result_types


def known(value: SSAValue) -> np.ndarray | None:
    """The elements of a weight or a `full`, in logical order. The array must not be written."""
    op, type = value.owner, mir.type_of(value)
    if any(extent.terms for extent in type.shape):
        return None
    shape = [extent.const for extent in type.shape]
    if isinstance(op, mir.WeightOp):
        return None if op.array is None else _unpacked(op.array, type.layout).reshape(shape)
    if isinstance(op, mir.InstructOp) and operator_of(op) == "full":
        if isinstance(number := op.attrs["value"], Index):
            return None
        return np.broadcast_to(np.array(type.dtype.rounded(number), type.dtype.numpy), shape)
    return None


def compact(value: SSAValue, rank: int = 0) -> np.ndarray | None:
    """A known value with at least `rank` axes, and with one element if it is a `full`."""
    if (array := known(value)) is None or not array.size:
        return None
    if not any(array.strides):
        array = array[(slice(1),) * array.ndim + (...,)]
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def _axes(layout: Layout) -> list[int]:
    """The stored order of the logical axes, once a blocked one is cut in two."""
    if not layout.block:
        return list(layout.order)
    return [*(axis + (axis > layout.axis) for axis in layout.order), layout.axis + 1]


def packed(array: np.ndarray, layout: Layout) -> np.ndarray:
    if layout.block:
        before, (extent, *after) = array.shape[: layout.axis], array.shape[layout.axis :]
        array = array.reshape(*before, extent // layout.block, layout.block, *after)
    return np.asarray(array.transpose(_axes(layout)) if layout.order else array, order="C")


def _unpacked(array: np.ndarray, layout: Layout) -> np.ndarray:
    return array.transpose(np.argsort(_axes(layout))) if layout.order else array


def replace(op: mir.InstructOp, values: Sequence[SSAValue]) -> None:
    """Gives an instruct's users other values, and drops it with all that only it needed."""
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    drop_unused(op)


def succeed(op: mir.InstructOp, value: SSAValue) -> None:
    """Replaces an instruct with one that was made for it, which takes its name."""
    assert isinstance(value.owner, mir.InstructOp)
    value.owner.names = op.names
    replace(op, [value])


def drop_unused(first: Operation) -> None:
    waiting: list[Any] = [first]
    while waiting:
        op = waiting.pop()
        is_pure = isinstance(op, mir.InstructOp | mir.WeightOp)
        if is_pure and op.parent and not any(result.uses for result in op.results):
            waiting += [operand.owner for operand in op.operands]
            erase(op)


def callees_of(graph: mir.GraphOp) -> set[compute.FuncOp]:
    return {callee for op in graph.instructs if (callee := callee_of(op.op_type, graph))}


def drop_uncalled(module: Operation | None, functions: set[compute.FuncOp]) -> None:
    """Drops those of these functions that no graph calls any more, with their schedules."""
    assert isinstance(module, ModuleOp)
    graphs = (op for op in module.ops if isinstance(op, mir.GraphOp))
    for func in functions.difference(*map(callees_of, graphs)):
        for op in filter(None, (sequence_of(func), func)):
            erase(op)


class InstructPattern(Pattern[mir.GraphOp]):
    """Visits, in order, the instructs of the library's operators that have no kernel yet.

    `editor` adds before the one that is visited, and new instructs are not visited.
    """

    matches = mir.GraphOp
    editor: Editor

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        self.editor = Editor(op)
        for each in op.instructs:
            if each.parent and is_open(each):
                self.editor.at(each)
                with located(location_of(each)):
                    self.visit(each)

    @abstractmethod
    def visit(self, op: mir.InstructOp) -> None: ...
