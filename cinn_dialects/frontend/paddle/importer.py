"""From a model's operations to a graph."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import CinnError, ParseError
from cinn_dialects.frontend.importing import Refusals, UnsupportedError
from cinn_dialects.frontend.net_builder import NetBuilder, Variable
from cinn_dialects.frontend.paddle.files import read_model
from cinn_dialects.frontend.paddle.mapping import checked_element, find
from cinn_dialects.frontend.paddle.model import Model, Operand, Operation
from cinn_dialects.frontend.paddle.weights import read_weights
from cinn_dialects.frontend.values import FoldingBuilder, Known, Value
from cinn_dialects.program import Program


def load_paddle(path: str | os.PathLike[str]) -> Program:
    """Reads a graph file, or the one in a folder, with its weights. A -1 becomes a size."""
    model = read_model(Path(path))
    net = NetBuilder(model.name)
    return net.build(import_model(net, model, read_weights(model), {}))


def import_model(
    net: NetBuilder,
    model: Model,
    weights: Mapping[str, np.ndarray],
    shapes: Mapping[str, Sequence[Any]],
) -> dict[str, Variable]:
    """Adds a model to a builder, and gives its outputs. `shapes` replaces those of some inputs."""
    importer = _Importer(net, model)
    for key, (name, dtype, shape) in model.inputs.items():
        importer.values[key] = None
        with importer.refusals.at(f"the input {name}"):
            element = checked_element(dtype)
            importer.values[key] = net.create_input(element, shapes.get(name, shape), name)
    for key, (name, dtype, _) in model.weights.items():
        importer.values[key] = None
        with importer.refusals.at(f"the weight {name}"):
            importer.values[key] = Known.of(weights[name], checked_element(dtype), name)
    return importer.run()


class _Importer:
    def __init__(self, net: NetBuilder, model: Model) -> None:
        self.model = model
        self.builder = FoldingBuilder(net)
        self.refusals = Refusals(str(model.file))
        # None stands for what follows from something that was refused.
        self.values: dict[str, Value | None] = {}
        # The results that only training needs, and the operators that they come from.
        self.uncomputed: dict[str, str] = {}

    def run(self) -> dict[str, Variable]:
        namer, outputs = Namer(), {}
        names = [namer.fresh(name) for name, _ in self.model.outputs]
        self.builder.net.editor.namer.taken.update(names)
        for number, op in enumerate(self.model.operations):
            results: Sequence[Value | None] = [None] * len(op.results)
            with self.refusals.at(f"operator {number}, {op.written}"):
                results = self._results(op) or results
            self._bind(op, results)
        for name, (_, key) in zip(names, self.model.outputs):
            with self.refusals.at(f"the output {name}"):
                if value := self._value(key):
                    outputs[name] = self.builder.variable(value)
        self.refusals.raise_if_any("docs/paddle.md lists the operators that are supported.")
        return outputs

    def _value(self, name: str) -> Value | None:
        if name in self.values:
            return self.values[name]
        if name in self.uncomputed:
            raise UnsupportedError(f"a result of {self.uncomputed[name]} that serves training")
        raise ParseError(f"{name} is used, but nothing defines it")

    def _results(self, op: Operation) -> Sequence[Value] | None:
        mapping = find(op)
        arguments = mapping.arguments(op)
        used = [n for each in arguments.values() if isinstance(each, Operand) for n in each.names]
        tensors = {name: value for name in used if (value := self._value(name))}
        if not tensors.keys() >= set(used):
            return None
        try:
            return mapping.apply(self.builder, op, arguments, tensors)
        except CinnError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ParseError(f"the operands and attributes do not fit together: {error}") from error

    def _bind(self, op: Operation, results: Sequence[Value | None]) -> None:
        """A later operation may bind a name again."""
        for name, value in zip(op.results, results):
            if value and not value.ndim and name in self.model.singletons:
                value = self.builder.reshape(value, shape=[1])
            self.values[name] = value
        self.uncomputed |= dict.fromkeys([*op.results[len(results) :], *op.unused], op.written)
        if op.overwritten and results:
            self.values[op.overwritten] = results[0]
