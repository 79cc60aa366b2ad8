"""Finds and reads the weights: tensor records back to back in one file, or one in each file."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.importing import file_inside
from cinn_dialects.frontend.paddle.model import ELEMENTS, Declared, Model, element_name
from cinn_dialects.frontend.paddle.protos import decoded

_WAY_OUT = "the graph and the weights must come whole from one export."


def read_weights(model: Model) -> dict[str, np.ndarray]:
    """Read-only arrays by the weights' own names, which is also their order in the file."""
    declared = sorted({each.name: each for each in model.weights.values()}.values())
    graph = model.file
    combined = [graph.with_suffix(".pdiparams")]
    combined += [] if graph.suffix else [graph.with_name(n) for n in ("params", "__params__")]
    if found := next(filter(os.path.isfile, combined), None):
        return _read_file(found, declared)
    if declared and not any(os.path.lexists(graph.parent / each.name) for each in declared):
        raise ParseError(
            f"the weights of {graph} are missing",
            help=f"put {' or '.join(each.name for each in combined)} beside it, or one file for "
            f"each weight, such as {declared[0].name}.",
        )
    files = [file_inside(graph.parent, each.name, "a weight") for each in declared]
    return {each.name: _read_file(file, [each])[each.name] for each, file in zip(declared, files)}


def _read_file(file: Path, declared: Sequence[Declared]) -> dict[str, np.ndarray]:
    try:
        with file.open("rb") as stream:
            records = _Records(file, stream)
            arrays = {each.name: records.read(each) for each in declared}
    except OSError as error:
        raise ParseError(f"cannot read the weights file {file}: {error.strerror}") from None
    if records.left:
        message = f"{file} is too long: {records.left} bytes follow the last weight of the graph"
        raise ParseError(message, help=_WAY_OUT)
    return arrays


class _Records:
    """No size that a file declares is trusted before it is compared with what is left."""

    def __init__(self, file: Path, stream: BinaryIO) -> None:
        self.file = file
        self.stream = stream
        self.left = os.fstat(stream.fileno()).st_size

    def _take(self, count: int, weight: Declared) -> bytes:
        if count > self.left:
            raise ParseError(
                f"{self.file} is cut off: the weight {weight.name}, {weight}, needs {count} more "
                f"bytes, and {self.left} are left",
                help=_WAY_OUT,
            )
        self.left -= count
        return self.stream.read(count)

    def _header(self, weight: Declared) -> tuple[int, tuple[int, ...]]:
        damaged = ParseError(
            f"{self.file} holds no tensor record where the weight {weight.name} should start",
            help=_WAY_OUT,
        )
        version, levels = struct.unpack("<IQ", self._take(12, weight))
        if version or levels > 64:
            raise damaged
        for _ in range(levels):
            self._take(struct.unpack("<Q", self._take(8, weight))[0], weight)
        version, size = struct.unpack("<Ii", self._take(8, weight))
        if version or not 0 < size < 1024:
            raise damaged
        description = decoded("TensorDesc", self._take(size, weight))
        if description is None or description.data_type not in ELEMENTS:
            raise damaged
        if min(description.dims, default=0) < 0:
            raise damaged
        return description.data_type, tuple(description.dims)

    def read(self, weight: Declared) -> np.ndarray:
        code, shape = self._header(weight)
        if (found := Declared(weight.name, element_name(code), shape)) != weight:
            raise ParseError(
                f"{self.file} does not match the graph: the weight {weight.name} is declared as "
                f"{weight}, and stored as {found}",
                help=_WAY_OUT,
            )
        name, size = ELEMENTS[code]
        data = self._take(prod(shape) * size, weight)
        try:
            # NumPy has no bfloat16. Such a weight is refused, by its type, where it is used.
            return np.frombuffer(data, "uint16" if name == "bfloat16" else name).reshape(shape)
        except ValueError:
            raise ParseError(f"the weight {weight.name} cannot have the type {weight}") from None
