"""From tensors to a function: `create_stages`, and the module that `lower` hands on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.dialects.schedule import SequenceOp
from cinn_dialects.errors import ArgumentError
from cinn_dialects.lang.emit import emit_function, reachable, unique_names
from cinn_dialects.lang.tensor import Tensor, checked_name
from cinn_dialects.locations import here
from cinn_dialects.passes.schedule.handles import Schedule


def _tensors(given: object, what: str) -> list[Tensor]:
    tensors: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise ArgumentError(
                f"{what} takes a list of tensors, not {type(tensor).__name__}", here()
            )
    if len({id(tensor) for tensor in tensors}) < len(tensors):
        raise ArgumentError(f"{what} was given one tensor twice", here())
    if all(tensor.formula is None for tensor in tensors):
        raise ArgumentError(
            f"{what} needs a computed tensor", here(), help="make one with cinn.compute."
        )
    return tensors


class Stages(Schedule):
    """The schedule of some tensors and all that they read. `stages[tensor]` has the primitives."""

    def __init__(self, tensors: Sequence[Tensor] | Tensor) -> None:
        self.roots = _tensors(tensors, "create_stages")
        self.tensors = reachable(self.roots)
        outputs = [tensor for tensor in self.roots if tensor.formula is not None]
        func = emit_function("stages", self.tensors, outputs, here())
        super().__init__(func, unique_names(self.tensors))

    def module(self, name: str, arguments: Sequence[Tensor]) -> ModuleOp:
        """The function whose parameters are the listed placeholders, and its results the rest."""
        listed = _tensors(arguments, "lower")
        known = {id(tensor) for tensor in self.tensors}
        outputs = [tensor for tensor in listed if tensor.formula is not None]
        for output in (output for output in outputs if id(output) not in known):
            raise ArgumentError(
                f"{output.name} is not one of these stages",
                here(),
                help="give it to create_stages.",
            )
        given = {id(tensor) for tensor in listed}
        inputs = [t for t in self.tensors if t.formula is None and id(t) not in given]
        inputs += [tensor for tensor in listed if tensor.formula is None]
        stages = [tensor for tensor in self.tensors if tensor.formula is not None]
        func = emit_function(checked_name(name, "function"), inputs + stages, outputs, here())
        module = ModuleOp([func])
        if self.ops:
            module.body.block.add_op(sequence := SequenceOp(name))
            sequence.body.block.add_ops(op.clone() for op in self.ops)
        return module


def create_stages(tensors: Sequence[Tensor] | Tensor) -> Stages:
    """An empty schedule for these tensors and all that they read."""
    return Stages(tensors)
