"""Maths functions on vectors as formulas of arithmetic, to within 4 ULP over the whole range.

The constants keep that accuracy whether or not a multiply and an add are fused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects.builtin import DenseArrayBase, f32
from xdsl.ir import SSAValue

from cinn_dialects.dialects import loops, vectors
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import (
    BOOL,
    F32,
    F64,
    SIGNED_OF_BYTES,
    DType,
    dtype_of,
    lanes_of,
    type_of,
)
from cinn_dialects.passes.loops.pieces import fit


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
    __lt__, __gt__, __and__, __xor__ = map(_operator, ("lt", "gt", "and", "xor"))

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value)

    @property
    def has_avx512(self) -> bool:
        """Whether the target scales by a power of two in one step."""
        return loops.target_of(self.value.owner).isa == "avx512"

    @property
    def has_tables(self) -> bool:
        """Whether one instruction looks up, in each lane, one of at least eight floats."""
        isa = loops.target_of(self.value.owner).isa
        return isa in ("avx2", "avx512") and self.dtype is F32 and lanes_of(self.value) in (8, 16)

    @property
    def format(self) -> Format:
        return _FORMATS[self.dtype]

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

    def bits(self) -> Vector:
        return self.bitcast(SIGNED_OF_BYTES[self.dtype.bytes])

    def cast(self, dtype: DType) -> Vector:
        return Vector(self.build, self.build.cast(self.value, dtype))

    def everywhere(self) -> SSAValue:
        """Whether a mask is true in all its lanes."""
        mask, lanes = self.value, lanes_of(self.value)
        for step in (1 << level for level in reversed(range(lanes.bit_length() - 1))):
            swapped = self.build.shuffle(mask, mask, [lane ^ step for lane in range(lanes)])
            mask = self.build.apply("and", mask, swapped)
        return self.build.pure(vectors.ExtractOp, [mask], BOOL.type)

    def unless(self, condition: Vector, other: Vector | float) -> Vector:
        return condition.apply("select", self.like(other), self)

    def at_least(self, low: float) -> Vector:
        """NaN stays NaN, here and in `at_most`."""
        return self.like(low).intrinsic("max_or_second", self)

    def at_most(self, high: float) -> Vector:
        return self.like(high).intrinsic("min_or_second", self)

    def look_up(self, table: Sequence[float]) -> Vector:
        """The entries that the low bits of each integer pick."""
        entries = {"table": DenseArrayBase.from_list(f32, table)}
        floats = type_of(F32, lanes_of(self.value))
        return Vector(self.build, self.build.pure(vectors.LookupOp, [self.value], floats, entries))

    def polynomial(self, coefficients: Sequence[float]) -> Vector:
        """The constant term comes first."""
        return self._horner(map(self.like, reversed(coefficients)))

    def polynomial_on(self, piece: Vector, tables: Sequence[Sequence[float]]) -> Vector:
        """Each coefficient is looked up only when it is needed, which spares registers."""
        return self._horner(map(piece.look_up, reversed(tables)))

    def _horner(self, coefficients: Iterable[Vector]) -> Vector:
        return reduce(lambda total, coefficient: total * self + coefficient, coefficients)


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
    # How many terms of their series the sine and the cosine need, for |r| <= pi / 4.
    sine_terms: int
    # pi / 2 in float64 parts. All but the last have 33 bits, so products with quadrants are exact.
    half_pi: Sequence[float]

    @property
    def shift(self) -> float:
        """Adding this rounds to a whole number, and leaves that in the low bits."""
        return 1.5 * 2.0**self.fraction_bits


_TAYLOR = [1 / math.factorial(n) for n in range(18)]
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
_LARGEST_ANGLE = 2.0**18
# The float32 polynomials are minimax fits in relative error.
_FORMATS = {
    F32: Format(
        23,
        127,
        (0.693145751953125, 1.42860682e-06),
        (0.999999707, 0.499991495, 0.166676362, 0.0418979303, 0.00829031464),
        (0.499999982, 0.166665437, 0.0416671997, 0.00836651408, 0.00138825227),
        4,
        5,
        (_HALF_PI[0], sum(_HALF_PI[1:])),
    ),
    F64: Format(
        52,
        1023,
        (0.6931471803691238, 1.9082149292705877e-10),
        _TAYLOR[1:13],
        _TAYLOR[2:14],
        10,
        9,
        _HALF_PI,
    ),
}
# erf(x) / x - 1 in x**2 up to the switch, and log2(erfc(x)) from there to 4.
_ERF_SWITCH = 0.92
# By lanes: the width of a piece and the degree. At the centre of the last piece, erf rounds to 1.
_ERF_PIECES = {16: (17 / 64, 5), 8: (9 / 16, 6)}
# By lanes: the offset, the leading bits and the degree.
_TANH_PIECES = {16: (0.625, 2, 5), 8: (0.75, 1, 7)}
_TANH_IS_ONE = 9.25
_ERF_NEAR = (0.128379149, -0.376124934, 0.112818261, -0.0267671923, 0.00499421443, -0.000599678471)
_ERF_FAR = (-0.00291552138, -1.61535722, -0.939866831, -0.130746469, 0.0222454377, -0.00177593173)


def _nearest(x: Vector) -> Vector:
    return x + x.format.shift - x.format.shift


class _Power:
    """2**n, for the whole number n nearest to a value."""

    def __init__(self, x: Vector) -> None:
        # The sum leaves n and twice the bias in its low bits.
        shift = x.format.shift + 2 * x.format.bias
        self.biased = x + shift
        self.n = self.biased - shift

    def _with_exponent(self, field: Vector) -> Vector:
        return field.intrinsic("shift_left", self.n.format.fraction_bits).bitcast(self.n.dtype)

    def normal(self, offset: int = 0) -> Vector:
        """2**(n + offset), where that is a normal number."""
        return self._with_exponent(self.biased.bits() + (offset - self.n.format.bias))

    def times(self, x: Vector) -> Vector:
        """Two factors, each a normal number, reach the subnormals with one rounding."""
        if x.has_avx512:
            return x.intrinsic("scale", self.n)
        half = self.biased.bits().intrinsic("shift_right", 1)
        return x * self._with_exponent(half) * self._with_exponent(self.biased.bits() - half)


def _reduced(x: Vector) -> tuple[_Power, Vector]:
    """(2**n, r) with x = n * ln(2) + r."""
    power = _Power(x * math.log2(math.e))
    return power, x - power.n * x.format.ln2[0] - power.n * x.format.ln2[1]


def exp(x: Vector) -> Vector:
    limit = (x.format.bias + x.format.fraction_bits + 2) * math.log(2)
    power, r = _reduced(x.at_least(-limit).at_most(limit))
    return power.times(r.polynomial((1, *x.format.exp)))


def _exp2_parts(x: Vector) -> tuple[_Power, Vector]:
    power = _Power(x)
    scaled = (c * math.log(2) ** degree for degree, c in enumerate((1, *x.format.exp)))
    return power, (x - power.n).polynomial(list(scaled))


def exp2(x: Vector) -> Vector:
    limit = x.format.bias + x.format.fraction_bits + 2
    power, rest = _exp2_parts(x.at_least(-limit).at_most(limit))
    return power.times(rest)


def _expm1_parts(x: Vector) -> tuple[_Power, Vector]:
    """(2**n, exp(r) - 1) with x = n * ln(2) + r."""
    power, r = _reduced(x)
    return power, r * r * r.polynomial(x.format.expm1) + r


def expm1(x: Vector) -> Vector:
    """Works on half of the result, because 2**n can overflow where the result does not."""
    bits = x.format.fraction_bits
    power, rest = _expm1_parts(x.at_least(-bits).at_most((x.format.bias + 1.25) * math.log(2)))
    half = power.normal(-1)
    result = (rest * half + (half - 0.5)) * 2
    return result.unless(x.apply("abs") < 2.0 ** -(bits + 1), x)


def _tanh_by_pieces(x: Vector, offset: float, bits: int, degree: int) -> Vector:
    """The exponent and the leading bits of |x| + offset pick a piece, so pieces widen outwards."""
    count, parts = lanes_of(x.value), 1 << bits
    starts = [2.0**e * (1 + n / parts) for e in range(-1, 4) for n in range(parts)]
    first = starts.index(offset)
    edges = (*(start - offset for start in starts[first : first + count]), _TANH_IS_ONE)
    centres, coefficients = fit(math.tanh, edges, degree)
    magnitude = x.apply("abs").at_most(_TANH_IS_ONE)
    piece = (magnitude + offset).bits().intrinsic("shift_right", x.format.fraction_bits - bits)
    turn = -(((x.format.bias - 1) << bits) + first) % count
    centres, *tables = (each[turn:] + each[:turn] for each in (centres, *coefficients))
    return _flipped((magnitude - piece.look_up(centres)).polynomial_on(piece, tables), x.bits())


def tanh(x: Vector) -> Vector:
    """t / (t + 2), with t = exp(2 |x|) - 1 computed without cancellation."""
    if x.has_tables:
        return _tanh_by_pieces(x, *_TANH_PIECES[lanes_of(x.value)])
    magnitude = x.apply("abs").at_most(x.format.fraction_bits * 0.4)
    power, rest = _expm1_parts(magnitude + magnitude)
    t = rest * power.normal() + (power.normal() - 1)
    return (t / (t + 2)).apply("copysign", x)


def _erf_by_pieces(x: Vector, width: float, degree: int) -> Vector:
    last = lanes_of(x.value) - 1
    edges = (0, *((piece + 0.5) * width for piece in range(last)), last * width)
    magnitude = x.apply("abs").at_most(edges[-1])
    shifted = magnitude * (1 / width) + x.format.shift
    r = magnitude - (shifted - x.format.shift) * width
    tables = fit(math.erf, edges, degree).coefficients
    return _flipped(r.polynomial_on(shifted.bits(), tables), x.bits())


def erf(x: Vector) -> Vector:
    if x.has_tables:
        return _erf_by_pieces(x, *_ERF_PIECES[lanes_of(x.value)])
    magnitude = x.apply("abs").at_most(4)
    near = (x * x).polynomial(_ERF_NEAR) * x + x
    power, rest = _exp2_parts(magnitude.polynomial(_ERF_FAR))
    far = (1 - rest * power.normal()).apply("copysign", x)
    return near.unless(magnitude > _ERF_SWITCH, far)


def _split(x: Vector) -> tuple[Vector, Vector]:
    """(e, f) with x = (1 + f) * 2**e and 1 + f between 1 / sqrt(2) and sqrt(2), for a normal x."""
    bits, bias = x.format.fraction_bits, x.format.bias
    lowest = ((bias - 1) << bits) + int((math.sqrt(2) - 1) * 2**bits)
    exponent = (x.bits() - lowest).intrinsic("shift_right", bits)
    f = (x.bits() - exponent.intrinsic("shift_left", bits)).bitcast(x.dtype) - 1
    return exponent.cast(x.dtype), f


def _log_near_one(f: Vector, terms: int) -> Vector:
    """ln(1 + f) = 2 atanh(s), arranged so that its leading term is f, which is exact."""
    s = f / (f + 2)
    rest = (s * s).polynomial([2 / (2 * n + 3) for n in range(terms)]) * (s * s)
    return f - s * (f - rest)


def _logarithm(x: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """`combine(e, ln(m))`, with x = m * 2**e and m near 1."""
    bits = x.format.fraction_bits
    subnormal = x < 2.0 ** (1 - x.format.bias)
    e, f = _split(x.unless(subnormal, x * 2.0**bits))
    result = combine(e.unless(subnormal, e - bits), _log_near_one(f, x.format.log_terms))
    special = x.unless(x < 0, math.nan).unless(x.apply("eq", 0), -math.inf)
    return special.unless((x > 0) & (x < math.inf), result)


def _natural(e: Vector, rest: Vector) -> Vector:
    return e * e.format.ln2[0] + (e * e.format.ln2[1] + rest)


def log(x: Vector) -> Vector:
    return _logarithm(x, _natural)


def log1p(x: Vector) -> Vector:
    """Adds back, to first order, what rounding 1 + x lost."""
    u = x + 1
    result = _logarithm(u, lambda e, rest: _natural(e, rest + (x - (u - 1)) / u))
    return result.apply("copysign", x)


def log2(x: Vector) -> Vector:
    return _logarithm(x, lambda e, rest: rest * math.log2(math.e) + e)


def log10(x: Vector) -> Vector:
    """The large part of log10(2) is exact in its products, so that powers of ten come out whole."""
    high, low = 1233 / 4096, 4.605038981195214e-06
    return _logarithm(x, lambda e, rest: e * high + (e * low + rest * math.log10(math.e)))


def _sine(x: Vector, quarter_turns: int) -> Vector:
    """sin(x + quarter_turns * pi / 2), for 0 <= x <= _LARGEST_ANGLE."""
    shifted = x * (2 / math.pi) + x.format.shift
    n, r = (shifted - x.format.shift).cast(F64), x.cast(F64)
    for part in x.format.half_pi:
        r = r - n * part
    r, quadrant = r.cast(x.dtype), shifted.bits() + quarter_turns
    series = [
        c * (-1) ** (power // 2) for power, c in enumerate(_TAYLOR[: 2 * x.format.sine_terms])
    ]
    sine = (r * r).polynomial(series[3::2]) * (r * r) * r + r
    result = sine.unless((quadrant & 1) > 0, (r * r).polynomial(series[::2]))
    return _flipped(result, quadrant.intrinsic("shift_left", 8 * x.dtype.bytes - 2))


def _flipped(x: Vector, bits: Vector) -> Vector:
    """x, negated where the highest of some bits is set."""
    return (x.bits() ^ (bits & bits.dtype.limits[0])).bitcast(x.dtype)


def sin(x: Vector) -> Vector:
    return _flipped(_sine(x.apply("abs"), 0), x.bits())


def cos(x: Vector) -> Vector:
    return _sine(x.apply("abs"), 1)


def is_small_angle(x: Vector) -> Vector:
    return x.apply("abs") < _LARGEST_ANGLE


def power(x: Vector, y: Vector) -> Vector:
    """exp2(y * log2(x)) for float32. The exponent is in float64, to keep its low bits."""
    e, f = (part.cast(F64) for part in _split(x))
    exponent = (_log_near_one(f, 6) * math.log2(math.e) + e) * y.cast(F64)
    n = _nearest(exponent)
    r = ((exponent - n) * math.log(2)).cast(F32)
    limit = x.format.bias + x.format.fraction_bits + 2
    near_one = r * r * r.polynomial(x.format.expm1) + r + 1
    result = near_one.intrinsic("scale", n.cast(F32).at_least(-limit).at_most(limit))
    return result.unless(x.apply("eq", 0), 0)


def is_plain_power(x: Vector, y: Vector) -> Vector:
    """A normal, positive base, or +0 to a positive power, which images are full of."""
    normal = (x > 2.0 ** (1 - x.format.bias)) & (x < math.inf)
    zero = x.bits().apply("eq", 0) & (y > 0)
    return (normal ^ zero) & (y.apply("abs") < 2.0**40)
