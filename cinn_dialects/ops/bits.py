"""Shifts, bit counts and powers of integers, in the arithmetic that formulas have.

`// 2**n` is a shift that keeps the sign, and products wrap. Nothing here branches on a single bit,
so that each formula is one straight run of vector instructions.
"""

from __future__ import annotations

from cinn_dialects.lang.expr import Expr, apply, as_dtype, as_expr, select


def _width(value: Expr) -> int:
    return 8 * as_dtype(value.dtype).bytes


def _magnitude_bits(value: Expr) -> int:
    return int(as_dtype(value.dtype).limits[1]).bit_length()


def _doublings(limit: int) -> list[int]:
    """1, 2, 4 and so on, below the limit."""
    return [1 << n for n in range((limit - 1).bit_length())]


def _raised(base: Expr, exponent: Expr, bits: int) -> Expr:
    """By repeated squaring, for the lowest bits of the exponent."""
    result = as_expr(1)
    for _ in range(bits):
        result = result * (1 + (exponent & 1) * (base - 1))
        base, exponent = base * base, exponent // 2
    return result


def _power_of_two(count: Expr) -> Expr:
    return _raised(as_expr(2).astype(count.dtype), count, len(_doublings(_width(count))))


def power(base: Expr, exponent: Expr) -> Expr:
    # Only 1 and -1 have negative powers that do not round to 0, and the lowest bit decides those.
    whole = (exponent >= 0).astype(base.dtype) | (abs(base) == 1).astype(base.dtype)
    return whole * _raised(base, exponent, _magnitude_bits(base))


def _is_below(count: Expr, limit: int) -> Expr:
    return apply("min", apply("max", count, 0), limit - 1) == count


def left_shift(value: Expr, count: Expr) -> Expr:
    return select(_is_below(count, _width(value)), value * _power_of_two(count), 0)


def right_shift(value: Expr, count: Expr) -> Expr:
    sign = -(value < 0).astype(value.dtype)
    return select(_is_below(count, _magnitude_bits(value)), value // _power_of_two(count), sign)


def logical_right_shift(value: Expr, count: Expr) -> Expr:
    # The first step clears the sign, so the others bring in zeros.
    halved = value // 2 & as_dtype(value.dtype).limits[1]
    return select(count == 0, value, right_shift(halved, count - 1))


def ones(value: Expr) -> Expr:
    """Adds neighbouring fields of 1, 2, 4 and more bits, until one field is left."""
    width = _width(value)
    for field in _doublings(width):
        every_other = ((1 << width) - 1) // ((1 << field) + 1)
        value = (value & every_other) + (value // (1 << field) & every_other)
    return value


def leading_zeros(value: Expr) -> Expr:
    for distance in _doublings(_width(value)):
        value = value | value // (1 << distance)
    return ones(~value)
