"""The element types, and their counterparts in xDSL and NumPy."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from functools import cache
from typing import Literal

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

Number = bool | int | float


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    numpy: str
    kind: Literal["float", "int", "uint", "bool"]
    bytes: int
    type: Attribute

    def __repr__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def limits(self) -> tuple[Number, Number]:
        """The lowest and the highest value."""
        count = 1 << 8 * self.bytes
        return {
            "float": (-math.inf, math.inf),
            "int": (-count // 2, count // 2 - 1),
            "uint": (0, count - 1),
            "bool": (False, True),
        }[self.kind]

    def rounded(self, value: Number) -> Number:
        """The value of this type that stands for `value`: floats round and integers wrap."""
        if self.kind == "bool":
            return bool(value)
        if self.is_integer:
            low = int(self.limits[0])
            return (int(value) - low) % (1 << 8 * self.bytes) + low
        try:
            return struct.unpack("<f", struct.pack("<f", value))[0] if self is F32 else float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf

    def spell(self, value: Number) -> str:
        """The shortest literal in Python's syntax that gives back the same bits."""
        if self is F32 and math.isfinite(value):
            candidates = (float(f"{value:.{digits}g}") for digits in range(1, 10))
            return repr(next(short for short in candidates if self.rounded(short) == value))
        return repr(value)


F32 = DType("f32", "float32", "float", 4, builtin.f32)
F64 = DType("f64", "float64", "float", 8, builtin.f64)
I8 = DType("i8", "int8", "int", 1, builtin.i8)
U8 = DType("u8", "uint8", "uint", 1, builtin.IntegerType(8, builtin.Signedness.UNSIGNED))
I16 = DType("i16", "int16", "int", 2, builtin.i16)
I32 = DType("i32", "int32", "int", 4, builtin.i32)
I64 = DType("i64", "int64", "int", 8, builtin.i64)
BOOL = DType("bool", "bool", "bool", 1, builtin.i1)

DTYPES = {dtype.name: dtype for dtype in (F32, F64, I8, U8, I16, I32, I64, BOOL)}
SIGNED_OF_BYTES = {dtype.bytes: dtype for dtype in (I8, I16, I32, I64)}
_OF_TYPE = {dtype.type: dtype for dtype in DTYPES.values()}
# Hashing an xDSL type walks it, so the types that we make ourselves are found by identity.
_OF_IDENTITY = {id(dtype.type): dtype for dtype in DTYPES.values()}


def _element(type: Attribute) -> Attribute:
    return type.element_type if isinstance(type, builtin.VectorType) else type


def is_supported(type: Attribute) -> bool:
    return _element(type) in _OF_TYPE


def dtype_of(typed: SSAValue | Attribute) -> DType:
    """The element type of a scalar or a vector."""
    type = typed.type if isinstance(typed, SSAValue) else typed
    return _OF_IDENTITY.get(id(type)) or _OF_TYPE[_element(type)]


def lanes_of(value: SSAValue) -> int:
    """The length of a vector, or 0 for a scalar."""
    return value.type.shape.data[0].data if isinstance(value.type, builtin.VectorType) else 0


@cache
def type_of(dtype: DType, lanes: int = 0) -> Attribute:
    type = builtin.VectorType(dtype.type, [lanes]) if lanes else dtype.type
    _OF_IDENTITY[id(type)] = dtype
    return type
