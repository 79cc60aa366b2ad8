"""The one form that both of Paddle's formats are read into. It uses PIR's vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from cinn_dialects.errors import ParseError

# Paddle's code for each element type, with its name and its size in bytes.
ELEMENTS = {
    0: ("bool", 1),
    1: ("int16", 2),
    2: ("int32", 4),
    3: ("int64", 8),
    4: ("float16", 2),
    5: ("float32", 4),
    6: ("float64", 8),
    20: ("uint8", 1),
    21: ("int8", 1),
    22: ("bfloat16", 2),
    23: ("complex64", 8),
    24: ("complex128", 16),
}


def element_name(code: int) -> str:
    return ELEMENTS[code][0] if code in ELEMENTS else f"type{code}"


class Declared(NamedTuple):
    """An input or a weight as the graph file has it. An open dimension is -1."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Operand(NamedTuple):
    """The names of the tensors in one slot of an operation."""

    names: tuple[str, ...]


@dataclass
class Operation:
    """`type` is PIR's name for what the file calls `written`.

    `operands` bind by position, and None is an absent one. `named` holds attributes, and operands
    that the file names. There is one entry in `results` for each tensor that is given.
    """

    type: str
    written: str
    operands: list[Operand | None]
    named: dict[str, Any]
    results: list[str]
    # The operand that an in-place operation overwrites with its first result.
    overwritten: str | None = None
    has_blocks: bool = False
    # The results that the file marks as being for training.
    unused: Sequence[str] = ()


@dataclass
class Model:
    """Inputs and weights are found by the names that operations use; outputs give such names."""

    file: Path
    inputs: dict[str, Declared] = field(default_factory=dict)
    weights: dict[str, Declared] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    # Results of shape [1], which is what Paddle before 2.5 gives for a tensor with no axes.
    singletons: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.file.stem.strip("_") or "model"


def garbled(file: Path, reason: object) -> ParseError:
    return ParseError(
        f"{file} is not a Paddle graph, or is damaged: {reason}",
        help="export it with paddle.jit.save or paddle.static.save_inference_model.",
    )
