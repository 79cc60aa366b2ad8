"""The operations that mean more here than any one `arith` op does, on scalars and on vectors.

Upstream leaves division by zero and out-of-range conversions undefined, and we do not.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Attribute, SSAValue

from cinn_dialects.dialects.dtypes import BOOL, F32, SIGNED_OF_BYTES, DType, lanes_of
from cinn_dialects.passes.loops.export_mlir.upstream import Upstream, signless


def divide(out: Upstream, dtype: DType, a: SSAValue, b: SSAValue, remainder: bool) -> SSAValue:
    """NumPy's `a // b`, or its `a % b`."""
    if dtype.is_float:
        return _divide_floats(out, dtype, a, b, remainder)
    by_zero = out.compare("eq", dtype, b, 0)
    if dtype.kind == "uint":
        name = "arith.remui" if remainder else "arith.divui"
        return out.select(by_zero, 0, out.value(name, a, out.select(by_zero, 1, b)))
    # The lowest integer over -1 overflows, so that case is a product, like the one with 0.
    special = out.value("arith.ori", by_zero, out.compare("eq", dtype, b, -1))
    result = divide_safely(out, a, out.select(special, 1, b), remainder)
    return result if remainder else out.select(special, out.value("arith.muli", a, b), result)


def divide_safely(out: Upstream, a: SSAValue, b: SSAValue, remainder: bool) -> SSAValue:
    """`divide` for signed integers, where the divisor is neither 0 nor -1."""
    quotient = out.value("arith.floordivsi", a, b)
    return (
        out.value("arith.subi", a, out.value("arith.muli", quotient, b)) if remainder else quotient
    )


def _divide_floats(
    out: Upstream, dtype: DType, a: SSAValue, b: SSAValue, remainder: bool
) -> SSAValue:
    def signed_zero(source: SSAValue) -> SSAValue:
        return out.value("math.copysign", out.like(0, source), source)

    rest = out.value("arith.remf", a, b)
    exact = out.compare("eq", dtype, rest, 0)
    opposite = out.value("arith.xori", *(out.compare("lt", dtype, x, 0) for x in (rest, b)))
    if remainder:
        floored = out.select(opposite, out.value("arith.addf", rest, b), rest)
        return out.select(exact, signed_zero(b), floored)
    ratio = out.value("arith.divf", a, b)
    truncated = out.value("arith.divf", out.value("arith.subf", a, rest), b)
    lower = out.select(opposite, out.value("arith.subf", truncated, out.like(1, a)), truncated)
    quotient = out.select(exact, truncated, lower)
    whole = out.value("math.roundeven", quotient)
    result = out.select(out.compare("eq", dtype, quotient, 0), signed_zero(ratio), whole)
    return out.select(out.compare("eq", dtype, b, 0), ratio, result)


def cast(out: Upstream, value: SSAValue, source: DType, wanted: DType) -> SSAValue:
    """Integers wrap; a float saturates to an integer, and NaN gives 0."""
    type = signless(wanted, lanes_of(value))
    if type == value.type:
        return value
    if wanted is BOOL:
        return out.compare("ne", source, value, 0)
    if source.is_float and not wanted.is_float:
        return _saturate(out, value, source, wanted)
    sign = "si" if source.kind == "int" else "ui"
    if source.is_float:
        name = "extf" if wanted.bytes > source.bytes else "truncf"
    elif wanted.is_float:
        name = f"{sign}tofp"
    else:
        name = "trunci" if wanted.bytes < source.bytes else f"ext{sign}"
    return out.value(f"arith.{name}", value, type=type)


def _saturate(out: Upstream, value: SSAValue, source: DType, wanted: DType) -> SSAValue:
    low, high = wanted.limits
    name = "arith.fptosi" if wanted.kind == "int" else "arith.fptoui"
    # Out of range this is poison, which a select that does not pick it leaves behind.
    result = out.value(name, value, type=signless(wanted, lanes_of(value)))
    result = out.select(out.compare("le", source, value, low), low, result)
    result = out.select(out.compare("ge", source, value, high + 1), high, result)
    return out.select(out.compare("ne", source, value, value), 0, result)


def intrinsic(out: Upstream, name: str, dtype: DType, a: SSAValue, b: SSAValue) -> SSAValue:
    """One of `vectors.INTRINSICS`."""
    if name == "scale":
        return _scale(out, dtype, a, b)
    if name.endswith("_or_second"):
        return out.select(out.compare("gt" if name.startswith("max") else "lt", dtype, a, b), a, b)
    right = "arith.shrsi" if dtype.kind == "int" else "arith.shrui"
    return out.value({"shift_left": "arith.shli", "shift_right": right}[name], a, b)


def _scale(out: Upstream, dtype: DType, x: SSAValue, power: SSAValue) -> SSAValue:
    """Two factors, each a normal number, reach the subnormals with one rounding."""
    fraction_bits, bias = (23, 127) if dtype is F32 else (52, 1023)
    whole = cast(out, power, dtype, SIGNED_OF_BYTES[dtype.bytes])
    half = out.value("arith.shrsi", whole, out.like(1, whole))
    for part in (half, out.value("arith.subi", whole, half)):
        exponent = out.value("arith.addi", part, out.like(bias, part))
        bits = out.value("arith.shli", exponent, out.like(fraction_bits, part))
        x = out.value("arith.mulf", x, out.value("arith.bitcast", bits, type=x.type))
    return x


def lookup(out: Upstream, table: Sequence[float], index: SSAValue, type: Attribute) -> SSAValue:
    low_bits = out.value("arith.andi", index, out.like(len(table) - 1, index))
    result = zeros = out.value("arith.sitofp", out.like(0, index), type=type)
    for number, entry in enumerate(table):
        picked = out.compare("eq", SIGNED_OF_BYTES[4], low_bits, out.like(number, index))
        result = out.select(picked, out.like(entry, zeros), result)
    return result
