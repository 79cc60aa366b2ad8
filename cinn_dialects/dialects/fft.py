"""The `fft` dialect: a plan is a tree of schemes, whose leaves each make one trip through memory.

Every node is a forward transform of contiguous, row-major items, with complex numbers as pairs of
floats. A plan conjugates and scales at its two ends, by factors that each call gives.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum, auto
from math import prod
from typing import Any, Literal, Self, get_args

from xdsl.ir import Block, Dialect, Region
from xdsl.irdl import IRDLOperation, irdl_op_definition, prop_def, region_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator

from cinn_dialects.dialects.attributes import IndicesAttr, NameAttr
from cinn_dialects.dialects.compute import FunctionOp, parse_body
from cinn_dialects.dialects.dtypes import DTYPES, F32, F64, DType, dtype_of
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.mir_attributes import SettingsAttr, as_value
from cinn_dialects.dialects.scoping import invalid

# Complex to complex; real to the first half of its spectrum; and from such a half to real.
Kind = Literal["c2c", "r2c", "c2r"]
# The sizes that a call gives: how many items, and the columns of an open stride.
BATCH, COLUMNS = "batch", "columns"
MAX_LENGTH = 1 << 32


class Scheme(StrEnum):
    """rocFFT's names. A `KERNEL_` is a leaf; R is a row FFT, C a column FFT, T a transposition."""

    @staticmethod
    def _generate_next_value_(name: str, *_: Any) -> str:
        return name.removeprefix("CS_")

    CS_NONE = auto()
    CS_KERNEL_STOCKHAM = auto()
    CS_KERNEL_STOCKHAM_BLOCK_CC = auto()
    CS_KERNEL_STOCKHAM_BLOCK_RC = auto()
    CS_KERNEL_STOCKHAM_BLOCK_CR = auto()
    CS_KERNEL_TRANSPOSE = auto()
    CS_KERNEL_TWIDDLE = auto()
    CS_KERNEL_R_TO_CMPLX = auto()
    CS_KERNEL_CMPLX_TO_R = auto()
    CS_KERNEL_COPY_R_TO_CMPLX = auto()
    CS_KERNEL_COPY_CMPLX_TO_HERM = auto()
    CS_KERNEL_COPY_HERM_TO_CMPLX = auto()
    CS_KERNEL_COPY_CMPLX_TO_R = auto()
    CS_KERNEL_PAD_MUL = auto()
    CS_KERNEL_FFT_MUL = auto()
    CS_KERNEL_RES_MUL = auto()
    CS_KERNEL_RADER_PERMUTE = auto()
    CS_KERNEL_RADER_MUL = auto()
    CS_KERNEL_RADER_UNPERMUTE = auto()
    CS_L1D_CC = auto()
    CS_L1D_CRT = auto()
    CS_L1D_TRTRT = auto()
    CS_L1D_TRT = auto()
    CS_BLUESTEIN = auto()
    CS_RADER = auto()
    CS_REAL_TRANSFORM_EVEN = auto()
    CS_REAL_TRANSFORM_USING_CMPLX = auto()
    CS_REAL_2D_EVEN = auto()
    CS_REAL_3D_EVEN = auto()
    CS_2D_SINGLE = auto()
    CS_2D_RC = auto()
    CS_2D_RTRT = auto()
    CS_3D_RC = auto()
    CS_3D_BLOCK_RC = auto()
    CS_3D_RTRT = auto()
    CS_3D_TRTRTR = auto()

    @property
    def is_leaf(self) -> bool:
        return self.startswith("KERNEL_")


# Each setting of a node, and its default.
SETTINGS: dict[str, Any] = {
    "kind": "c2c",
    # How many items of this node lie in one of its parent's.
    "count": 1,
    # How many transforms lie side by side in an item, as the columns of a matrix.
    "stride": 1,
    # The length of a large transform's columns, or of a convolution.
    "factor": 0,
    "radices": (),
    # Whether point k of column c ends up multiplied by exp(-2 pi i k c / (length * stride)).
    "twiddled": False,
    # Whether its result, or its input, stays in the tiles that its neighbour's butterflies use.
    "gives_tiles": False,
    "takes_tiles": False,
    # Its parent's "in" or "out", or one of its parent's temporaries.
    "source": "",
    "sink": "",
}


@irdl_op_definition
class NodeOp(IRDLOperation):
    """One scheme over some `lengths`. Its children run in order, each on the result of the last."""

    name = "fft.node"
    scheme_name = prop_def(NameAttr)
    extents = prop_def(IndicesAttr)
    settings = prop_def(SettingsAttr)
    body = region_def("single_block")

    traits = traits_def(NoTerminator())

    def __init__(self, scheme: Scheme, lengths: Sequence[Index | int], **settings: Any) -> None:
        properties = {
            "scheme_name": NameAttr(scheme.value),
            "extents": IndicesAttr(tuple(map(Index.of, lengths))),
            "settings": SettingsAttr(()),
        }
        super().__init__(properties=properties, regions=[Region(Block())])
        self.set(**settings)

    @property
    def scheme(self) -> Scheme:
        return Scheme(self.scheme_name.data)

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(extent.const for extent in self.extents.data)

    @property
    def children(self) -> list[NodeOp]:
        return [op for op in self.body.ops if isinstance(op, NodeOp)]

    def __getitem__(self, setting: str) -> Any:
        return dict(self.settings.data).get(setting, SETTINGS[setting])

    def set(self, **changes: Any) -> Self:
        values = dict(self.settings.data) | {name: as_value(v) for name, v in changes.items()}
        changed = (
            name for name, default in SETTINGS.items() if values.get(name, default) != default
        )
        self.settings = SettingsAttr.of({name: values[name] for name in changed})
        return self

    @property
    def spectrum(self) -> tuple[int, ...]:
        """The lengths on the complex side."""
        *outer, last = self.lengths
        return (*outer, last if self["kind"] == "c2c" else last // 2 + 1)

    def floats(self, side: Literal["source", "sink"]) -> Index:
        """In one item of a transform."""
        is_real = self["kind"] == ("r2c" if side == "source" else "c2r")
        return Index.of(self["stride"]) * (
            prod(self.lengths) if is_real else 2 * prod(self.spectrum)
        )

    @classmethod
    def parse(cls, parser: Parser) -> NodeOp:
        name = parser.parse_identifier_or_str_literal()
        if name not in tuple(Scheme):
            parser.raise_error(f"unknown scheme {name}")
        op = cls(Scheme(name), IndicesAttr.parse_parameter(parser))
        op.settings = SettingsAttr(SettingsAttr.parse_parameter(parser))
        if parser.parse_optional_keyword("of"):
            op.body.erase_block(0)
            parse_body(parser).move_blocks(op.body)
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.scheme_name.print_parameter(printer)
        printer.print_string(" ")
        self.extents.print_parameter(printer)
        printer.print_string(f" {self.settings.text}" if self.settings.data else "")
        if self.body.block.ops:
            printer.print_string(" of ")
            printer.print_region(self.body)

    def verify_(self) -> None:
        if self.scheme_name.data not in tuple(Scheme):
            invalid(self, f"has the unknown scheme {self.scheme_name.data}")
        if not isinstance(self.parent_op(), NodeOp | PlanOp) or len(self.children) != len(
            self.body.ops
        ):
            invalid(self, "must stand in a plan or a node, and hold only nodes")
        for name, value in self.settings.data:
            is_size = name in ("count", "stride") and isinstance(value, Index)
            if name not in SETTINGS or not (is_size or type(value) is type(SETTINGS[name])):
                invalid(self, f"cannot have {value} as its {name}")
        is_open = self.scheme == Scheme.CS_KERNEL_TRANSPOSE
        extents = [*self.extents.data, *map(Index.of, (self["count"], self["stride"]))]
        if not 1 <= len(self.lengths) <= 3 or any(
            e.terms and not is_open for e in self.extents.data
        ):
            invalid(self, "needs one to three constant lengths")
        if any(not (e.vars == {COLUMNS} or 0 < (e.value or 0) < MAX_LENGTH) for e in extents):
            invalid(self, f"needs extents from 1 to 2**32 - 1, or ({COLUMNS})")
        if self["kind"] not in get_args(Kind):
            invalid(self, f"has the unknown kind {self['kind']}")


@irdl_op_definition
class PlanOp(FunctionOp):
    """A transform of any number of items, in `f32` or `f64`. It holds the root of its tree."""

    name = "fft.plan"
    element = prop_def()
    assembly_format = None  # type: ignore[assignment]

    def __init__(self, name: str, dtype: DType, root: NodeOp) -> None:
        super().__init__(name, [BATCH, *Index.of(root["stride"]).vars], ["y"])
        self.element = dtype.type
        self.body.block.add_op(root)

    @classmethod
    def parse(cls, parser: Parser) -> PlanOp:
        name = parser.parse_symbol_name().data
        parser.parse_punctuation(":")
        dtype = DTYPES[parser.parse_keyword_in([F32.name, F64.name])]
        ops = list((body := parse_body(parser)).ops)
        if len(ops) != 1 or not isinstance(root := body.block.detach_op(ops[0]), NodeOp):
            parser.raise_error("a plan holds one fft.node")
        return cls(name, dtype, root)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.sym_name.data)
        printer.print_string(f" : {self.dtype} ")
        printer.print_region(self.body)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.element)

    @property
    def root(self) -> NodeOp:
        assert isinstance(self.body.block.first_op, NodeOp)
        return self.body.block.first_op

    def verify_(self) -> None:
        if self.element not in (F32.type, F64.type):
            invalid(self, "must be in f32 or f64")
        if len(self.body.ops) != 1 or not isinstance(self.body.block.first_op, NodeOp):
            invalid(self, "must hold one fft.node")
        if self.root["count"] != 1:
            invalid(self, "takes its count from the call")


Fft = Dialect("fft", [PlanOp, NodeOp], [])
