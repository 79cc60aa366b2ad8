"""Reusable recipes for programs, whose inputs and attributes are given when they are built."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

from cinn_dialects.dialects import loops
from cinn_dialects.errors import ArgumentError, NamingError, ShapeError, TypingError, suggest
from cinn_dialects.frontend.net_builder import NetBuilder, Variable
from cinn_dialects.frontend.paddle.files import read_model
from cinn_dialects.frontend.paddle.importer import import_model
from cinn_dialects.frontend.paddle.weights import read_weights
from cinn_dialects.lang.expr import as_dtype
from cinn_dialects.locations import here
from cinn_dialects.ops import registry
from cinn_dialects.program import Program
from cinn_dialects.target import Target

Attributes = Mapping[str, Any] | None


@dataclass(frozen=True)
class VariableInfo:
    """An input. An extent is a number, the name of a size, or -1 for an open one."""

    id: str
    shape: Sequence[Any]
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        if not isinstance(self.shape, list | tuple):
            raise ArgumentError(
                f"the shape of {self.id} must be a list, not {self.shape!r}", here()
            )
        as_dtype(self.dtype)


class ProgramBuilder(ABC):
    """A subclass adds operators to `self.builder` in `build`, and calls `append_output`.

    Each call of `build` starts with a new `builder` and with no `outputs`.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.builder = NetBuilder(name)
        self.outputs: list[Variable] = []
        self._is_building = False
        self._is_used = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "build" in vars(cls):
            cls.build = _starting_anew(cls.build)  # type: ignore[method-assign]

    @abstractmethod
    def build(self, inputs: Sequence[VariableInfo], attrs: Attributes = None) -> Program:
        """The program for these inputs and attributes."""

    def append_output(self, variable: Variable) -> None:
        self.outputs.append(variable)


def _starting_anew(build: Callable[..., Program]) -> Callable[..., Program]:
    @wraps(build)
    def wrapper(self: ProgramBuilder, *args: Any, **named: Any) -> Program:
        if self._is_building:  # a subclass calls its parent's
            return build(self, *args, **named)
        if self._is_used:
            self.builder, self.outputs = NetBuilder(self.name), []
        self._is_building = self._is_used = True
        try:
            return build(self, *args, **named)
        finally:
            self._is_building = False

    return wrapper


def _checked(inputs: Sequence[VariableInfo], attrs: Attributes) -> dict[str, VariableInfo]:
    if attrs is not None and not isinstance(attrs, Mapping):
        raise ArgumentError(f"the attributes must be a dict, not {type(attrs).__name__}", here())
    if not isinstance(inputs, list | tuple) or not all(isinstance(e, VariableInfo) for e in inputs):
        raise ArgumentError("the inputs must be a list of VariableInfo", here())
    by_name: dict[str, VariableInfo] = {}
    for each in inputs:
        if each.id in by_name:
            raise NamingError(f"the input {each.id} is given twice", here())
        by_name[each.id] = each
    return by_name


class OpBuilder(ProgramBuilder):
    """A program of one operator. The inputs are its operands, in their order."""

    def __init__(self, op_name: str) -> None:
        super().__init__(registry.find(op_name).name)
        self.op_name = op_name

    def build(self, inputs: Sequence[VariableInfo] = (), attrs: Attributes = None) -> Program:
        operands = [
            self.builder.create_input(e.dtype, e.shape, e.id)
            for e in _checked(inputs, attrs).values()
        ]
        for result in self.builder.custom_instr(self.op_name, operands, attrs):
            self.append_output(result)
        return self.builder.build(self.outputs)


class PaddleModelBuilder(ProgramBuilder):
    """A Paddle model, whose files are read once. Its programs are compiled for `target`."""

    def __init__(self, path: str | os.PathLike[str], target: Target | None = None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"a model needs a path, not {type(path).__name__}", here())
        if target is not None and not isinstance(target, Target):
            raise ArgumentError(f"target must be a cinn.Target or None, not {target!r}", here())
        self._model = read_model(Path(path))
        self.weights = read_weights(self._model)
        self.target = target
        super().__init__(self._model.name)

    def build(self, inputs: Sequence[VariableInfo] = (), attrs: Attributes = None) -> Program:
        """The inputs that are named get these shapes, and the others stay as the file has them."""
        if attrs:
            raise ArgumentError(f"a Paddle model takes no attributes, such as {min(attrs)}", here())
        shapes = {name: self._shape(each) for name, each in _checked(inputs, attrs).items()}
        outputs = import_model(self.builder, self._model, self.weights, shapes)
        for each in outputs.values():
            self.append_output(each)
        program = self.builder.build(outputs)
        if self.target:
            program.module.attributes[loops.TargetAttr.name] = loops.TargetAttr(self.target)
        return program

    def _shape(self, given: VariableInfo) -> Sequence[Any]:
        declared = {each.name: each for each in self._model.inputs.values()}
        if given.id not in declared:
            way_out = suggest(str(given.id), declared, "inputs")
            raise NamingError(f"{self.name} has no input {given.id}", here(), help=way_out)
        own, dtype = declared[given.id], as_dtype(given.dtype).numpy
        if dtype != own.dtype:
            raise TypingError(f"the input {own.name} is {own.dtype}, not {dtype}", here())
        if len(given.shape) != len(own.shape):
            message = f"the input {own.name} is {own}, so its shape cannot be {list(given.shape)}"
            raise ShapeError(message, here())
        return given.shape
