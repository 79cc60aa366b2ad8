"""Builds maths functions on vectors from arithmetic, to within 4 ULP over the whole range.

The constants keep that accuracy whether or not a multiply and an add are fused. Functions that are
not here call the C library lane by lane.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32, F64, SIGNED_OF_BYTES, DType, dtype_of, lanes_of
from cinn_dialects.dialects.operations import constant_of, op_for, operation_of
from cinn_dialects.passes.rewriting import Pattern, PatternPass


def _operator(name: str, reflected: bool = False) -> Callable[[Vector, Vector | float], Vector]:
    def method(self: Vector, other: Vector | float) -> Vector:
        return self.like(other).apply(name, self) if reflected else self.apply(name, other)

    return method


@dataclass(frozen=True, eq=False)
class Vector:
    """A vector value with Python's operators, so that the functions below read as formulas."""

    build: Builder
    value: SSAValue

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __rsub__, __rtruediv__ = _operator("sub", True), _operator("div", True)
    __lt__, __gt__, __and__ = map(_operator, ("lt", "gt", "and"))

    @property
    def format(self) -> Format:
        return _FORMATS[dtype_of(self.value)]

    def like(self, other: Vector | float) -> Vector:
        if isinstance(other, Vector):
            return other
        return Vector(self.build, self.build.like(other, self.value))

    def apply(self, name: str, *others: Vector | float) -> Vector:
        operands = (self.like(other).value for other in others)
        return Vector(self.build, self.build.apply(name, self.value, *operands))

    def intrinsic(self, name: str, other: Vector | float) -> Vector:
        return Vector(self.build, self.build.intrinsic(name, self.value, self.like(other).value))

    def bitcast(self, dtype: DType) -> Vector:
        return Vector(self.build, self.build.bitcast(self.value, dtype))

    def unless(self, condition: Vector, other: Vector | float) -> Vector:
        return condition.apply("select", self.like(other), self)

    def at_least(self, low: float) -> Vector:
        """NaN stays NaN, here and in `at_most`."""
        return self.like(low).intrinsic("max_or_second", self)

    def at_most(self, high: float) -> Vector:
        return self.like(high).intrinsic("min_or_second", self)

    def polynomial(self, coefficients: Sequence[float]) -> Vector:
        """The constant term comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total * self + coefficient
        return total


@dataclass(frozen=True)
class Format:
    fraction_bits: int
    bias: int
    # ln 2 in two parts; the first has so few bits that its products with exponents are exact.
    ln2: tuple[float, float]
    # (exp(r) - 1) / r, and (exp(r) - 1 - r) / r**2, for |r| <= ln(2) / 2.
    exp: Sequence[float]
    expm1: Sequence[float]
    # How many terms of the series for atanh the logarithm needs.
    log_terms: int


_TAYLOR = [1 / math.factorial(n) for n in range(14)]
# The float32 polynomials are minimax fits in relative error.
_FORMATS = {
    F32: Format(
        23,
        127,
        (0.693145751953125, 1.42860682e-06),
        (0.999999707, 0.499991495, 0.166676362, 0.0418979303, 0.00829031464),
        (0.499999982, 0.166665437, 0.0416671997, 0.00836651408, 0.00138825227),
        4,
    ),
    F64: Format(
        52, 1023, (0.6931471803691238, 1.9082149292705877e-10), _TAYLOR[1:13], _TAYLOR[2:], 10
    ),
}
# erf(x) / x - 1 in x**2 up to the switch, and log2(erfc(x)) from there to 4.
_ERF_SWITCH = 0.92
_ERF_NEAR = (0.128379149, -0.376124934, 0.112818261, -0.0267671923, 0.00499421443, -0.000599678471)
_ERF_FAR = (-0.00291552138, -1.61535722, -0.939866831, -0.130746469, 0.0222454377, -0.00177593173)


def _nearest(x: Vector) -> Vector:
    shift = 1.5 * 2.0**x.format.fraction_bits
    return x + shift - shift


def _reduced(x: Vector) -> tuple[Vector, Vector]:
    """(n, r) with x = n * ln(2) + r."""
    n = _nearest(x * math.log2(math.e))
    return n, x - n * x.format.ln2[0] - n * x.format.ln2[1]


def exp(x: Vector) -> Vector:
    limit = (x.format.bias + x.format.fraction_bits + 2) * math.log(2)
    n, r = _reduced(x.at_least(-limit).at_most(limit))
    return r.polynomial((1, *x.format.exp)).intrinsic("scale", n)


def _exp2_in_range(x: Vector) -> Vector:
    n = _nearest(x)
    scaled = (c * math.log(2) ** power for power, c in enumerate((1, *x.format.exp)))
    return (x - n).polynomial(list(scaled)).intrinsic("scale", n)


def exp2(x: Vector) -> Vector:
    limit = x.format.bias + x.format.fraction_bits + 2
    return _exp2_in_range(x.at_least(-limit).at_most(limit))


def tanh(x: Vector) -> Vector:
    """t / (t + 2), with t = exp(2 |x|) - 1 computed without cancellation."""
    magnitude = x.apply("abs").at_most(x.format.fraction_bits * 0.4)
    n, r = _reduced(magnitude + magnitude)
    power = x.like(1).intrinsic("scale", n)
    t = (r * r * r.polynomial(x.format.expm1) + r) * power + (power - 1)
    return (t / (t + 2)).apply("copysign", x)


def erf(x: Vector) -> Vector:
    magnitude = x.apply("abs").at_most(4)
    near = (x * x).polynomial(_ERF_NEAR) * x + x
    far = (1 - _exp2_in_range(magnitude.polynomial(_ERF_FAR))).apply("copysign", x)
    return near.unless(magnitude > _ERF_SWITCH, far)


def _logarithm(x: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """`combine(e, ln(m))`, with x = m * 2**e and m between 1 / sqrt(2) and sqrt(2)."""
    dtype, bits, bias = dtype_of(x.value), x.format.fraction_bits, x.format.bias
    subnormal = x < 2.0 ** (1 - bias)
    pattern = x.unless(subnormal, x * 2.0**bits).bitcast(SIGNED_OF_BYTES[dtype.bytes])
    lowest = ((bias - 1) << bits) + int((math.sqrt(2) - 1) * 2**bits)
    exponent = (pattern - lowest).intrinsic("shift_right", bits)
    f = (pattern - exponent.intrinsic("shift_left", bits)).bitcast(dtype) - 1
    e = Vector(x.build, x.build.cast(exponent.value, dtype))
    # ln(1 + f) = 2 atanh(s), arranged so that its leading term is f, which is exact.
    s = f / (f + 2)
    rest = (s * s).polynomial([2 / (2 * n + 3) for n in range(x.format.log_terms)]) * (s * s)
    result = combine(e.unless(subnormal, e - bits), f - s * (f - rest))
    special = x.unless(x < 0, math.nan).unless(x.apply("eq", 0), -math.inf)
    return special.unless((x > 0) & (x < math.inf), result)


def log(x: Vector) -> Vector:
    return _logarithm(x, lambda e, rest: e * x.format.ln2[0] + (e * x.format.ln2[1] + rest))


def log2(x: Vector) -> Vector:
    return _logarithm(x, lambda e, rest: rest * math.log2(math.e) + e)


_EXPANSIONS: dict[str, Callable[[Vector], Vector]] = {
    function.__name__: function for function in (exp, exp2, tanh, erf, log, log2)
}


class ExpandMaths(Pattern[Operation]):
    matches = tuple(filter(None, (op_for(name, F32) for name in (*_EXPANSIONS, "max", "min"))))

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        name = operation_of(op)
        if not name or not lanes_of(op.results[0]):
            return
        x = Vector(Builder(op), op.operands[0])
        if name in _EXPANSIONS and (name != "erf" or dtype_of(x.value) is F32):
            rewriter.replace(op, [], [_EXPANSIONS[name](x).value])
        elif name in ("max", "min"):
            # Beside a number, NaN needs no test of its own.
            for limit, other in (op.operands, op.operands[::-1]):
                if (number := constant_of(limit)) is not None and not math.isnan(number):
                    return rewriter.replace(op, [], [x.build.intrinsic(f"{name}_or_second", limit, other)])


@dataclass(frozen=True)
class ExpandMathsPass(PatternPass):
    """Builds exp, log, tanh, erf and their kin on vectors from arithmetic."""

    name = "cinn-expand-maths"

    def patterns(self) -> list[RewritePattern]:
        return [ExpandMaths()]
