"""Straight-line transforms of any small length, on complex numbers whose parts are vectors."""

from __future__ import annotations

import cmath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from math import gcd, isqrt

from cinn_dialects.passes.fft.costs import divisors
from cinn_dialects.passes.loops.vector_maths import Vector


@dataclass(frozen=True)
class Complex:
    re: Vector
    im: Vector

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        )

    def scaled(self, factor: Vector | float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def conjugate(self) -> Complex:
        return Complex(self.re, self.im.apply("neg"))

    def times_minus_i(self) -> Complex:
        """The C compiler folds the sign into the next addition."""
        return Complex(self.im, self.re.apply("neg"))

    def turned(self, turns: Fraction) -> Complex:
        """Times exp(-2 pi i turns). Quarter turns are free, and eighths cost half."""
        quarters, rest = divmod(turns % 1 * 4, 1)
        value = self
        if rest == Fraction(1, 2):
            value = (self + self.times_minus_i()).scaled(0.5**0.5)
        elif rest:
            root = cmath.exp(-0.5j * cmath.pi * rest)
            value = self * Complex(self.re.like(root.real), self.re.like(root.imag))
        for _ in range(quarters):
            value = value.times_minus_i()
        return value


def dft(length: int, read: Callable[[int], Complex]) -> Iterator[tuple[int, Complex]]:
    """Each frequency with its value. It reads late and gives early, to spare registers."""
    splits = divisors(length)[1:-1]
    if not splits:
        yield from _prime([read(j) for j in range(length)])
        return
    coprime = [d for d in splits if gcd(d, length // d) == 1]
    first = min(coprime or splits, key=lambda d: (abs(d - isqrt(length)), -d))
    second = length // first
    # Good and Thomas's indices need no twiddles, but need coprime factors.
    step = first if coprime else 1
    inner = [
        dict(dft(first, lambda j1, j2=j2: read((second * j1 + step * j2) % length)))  # type: ignore[misc]
        for j2 in range(second)
    ]
    for k1 in range(first):
        column = [
            each[k1].turned(Fraction(0 if coprime else k1 * j2, length))
            for j2, each in enumerate(inner)
        ]
        for k2, value in dft(second, column.__getitem__):
            same_remainders = (k for k in range(k1, length, first) if k % second == k2)
            yield next(same_remainders) if coprime else k1 + first * k2, value


def _prime(xs: Sequence[Complex]) -> Iterator[tuple[int, Complex]]:
    """Frequencies k and n - k share the sums over cosines and over sines."""
    n = len(xs)
    if n <= 2:
        yield from enumerate([xs[0] + xs[1], xs[0] - xs[1]] if n == 2 else xs)
        return
    pairs = [(j, xs[j] + xs[n - j], xs[j] - xs[n - j]) for j in range(1, n // 2 + 1)]
    yield 0, reduce(Complex.__add__, (total for _, total, _ in pairs), xs[0])
    for k in range(1, n // 2 + 1):
        roots = {
            j: cmath.exp(2j * cmath.pi * min(j * k % n, j * k % n - n, key=abs) / n)
            for j, _, _ in pairs
        }
        even = reduce(
            Complex.__add__, (total.scaled(roots[j].real) for j, total, _ in pairs), xs[0]
        )
        odd = reduce(Complex.__add__, (gap.scaled(roots[j].imag) for j, _, gap in pairs))
        yield k, even + odd.times_minus_i()
        yield n - k, even - odd.times_minus_i()


def mirrored(a: Complex, b: Complex, twiddle: Complex, weight: float) -> tuple[Complex, Complex]:
    """Between points k and h - k of a real transform and those of its half-length complex one."""
    even, odd = (a + b.conjugate()), (a - b.conjugate()) * twiddle
    even = even if weight == 1 else even.scaled(weight)
    return even + odd, (even - odd).conjugate()
