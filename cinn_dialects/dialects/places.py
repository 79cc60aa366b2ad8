"""Where a tensor of a graph lives: on which target, in which precision, and in which layout."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.dialects.index import Index, const
from cinn_dialects.errors import ArgumentError, suggest

TARGETS = ("host",)
# The axes of a tensor are named by their number and position, whatever they stand for.
_LETTERS = ("", "N", "NC", "NCW", "NCHW", "NCDHW")
MAX_RANK = len(_LETTERS) - 1
_LAYOUT = re.compile(r"([A-Z]+)(?:([1-9][0-9]{0,5})([a-z]))?")
# Channels in blocks whose size follows from the target and from the tensor.
BLOCKED = "NCHWc"
# A precision of kernels alone: their tensors are f32, and their products are of bfloat16 numbers.
BF16 = "bf16"


@dataclass(frozen=True)
class Layout:
    """The axes from the outermost in. One may be cut in blocks, whose elements lie innermost."""

    order: tuple[int, ...] = ()
    axis: int = 0
    block: int = 0

    @staticmethod
    def of(order: Sequence[int], axis: int = 0, block: int = 0) -> Layout:
        if block:
            return Layout(tuple(order), axis, block)
        return PLAIN if list(order) == sorted(order) else Layout(tuple(order))

    @staticmethod
    def parse(text: str) -> Layout:
        """`plain`, an order such as `NHWC`, or one with a block such as `NCHW16c`."""
        if text == "plain":
            return PLAIN
        found = _LAYOUT.fullmatch(text)
        order, block, cut = found.groups("") if found else ("?", "", "")
        letters = _LETTERS[min(len(order), MAX_RANK)]
        if sorted(order) != sorted(letters) or cut.upper() not in letters:
            way_out = f"write plain, NHWC, {BLOCKED}, or a block's size as in NCHW16c."
            raise ArgumentError(f"unknown layout {text}", help=way_out)
        return Layout.of([*map(letters.index, order)], letters.index(cut.upper()), int(block or 0))

    def __str__(self) -> str:
        letters = _LETTERS[len(self.order)]
        block = f"{self.block}{letters[self.axis].lower()}" if self.block else ""
        return "".join(letters[axis] for axis in self.order) + block or "plain"

    def fits(self, shape: Sequence[Index]) -> bool:
        """Blocks are never padded, so they must divide their axis."""
        if self.order and len(self.order) != len(shape):
            return False
        return not self.block or shape[self.axis] % self.block == 0

    def subscripts(self, logical: Sequence[Index]) -> tuple[Index, ...]:
        inner = [logical[self.axis] % self.block] if self.block else []
        return (*self._outer(logical), *inner)

    def shape(self, logical: Sequence[Index]) -> tuple[Index, ...]:
        return (*self._outer(logical), *([const(self.block)] if self.block else []))

    def _outer(self, logical: Sequence[Index]) -> list[Index]:
        order = self.order or range(len(logical))
        return [logical[a] // (self.block or 1) if a == self.axis else logical[a] for a in order]


PLAIN = Layout()


@dataclass(frozen=True)
class Place:
    """A target, a precision and a layout. `any` leaves the choice to the compiler.

    In a kernel's place the precision is that of its floats, and the layout that of its images.
    """

    target: str = "host"
    precision: str = "any"
    layout: str = "any"

    def __post_init__(self) -> None:
        precisions = {name: d.name for d in DTYPES.values() for name in (d.name, d.numpy)}
        precisions |= {"any": "any", BF16: BF16, "bfloat16": BF16}
        given = getattr(self.precision, "__name__", None) or str(self.precision)
        for kind, value, choices in (
            ("target", self.target, TARGETS),
            ("precision", given, precisions),
        ):
            if value not in choices:
                way_out = suggest(str(value), choices, f"{kind}s")
                raise ArgumentError(f"unknown {kind} {value}", help=way_out)
        object.__setattr__(self, "precision", precisions[given])
        if self.layout not in ("any", BLOCKED):
            object.__setattr__(self, "layout", str(Layout.parse(str(self.layout))))

    def __str__(self) -> str:
        return f"{self.target}/{self.precision}/{self.layout}"

    @staticmethod
    def parse(text: str) -> Place:
        if len(parts := text.split("/")) != 3:
            raise ArgumentError(f"{text} is not a place", help="write it as in host/f32/NHWC.")
        return Place(*parts)
