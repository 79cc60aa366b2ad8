"""What each way to transform a length costs, in vector instructions for each vector of points."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from math import ceil, inf, isqrt, log2, prod

from cinn_dialects.dialects.dtypes import DType
from cinn_dialects.target import Target

# These have straight-line butterflies. A larger prime has a loop over its terms, up to a limit.
RADICES = (*range(2, 17), 20, 25, 32)
LARGEST_PRIME_RADIX = 127
_LOAD_AND_STORE, _TWIDDLE, _CALL = 4.0, 4.0, 30.0
_UNEVEN = 1.0
_PRIMES = {2: 2.0, 3: 4.0, 5: 6.4}


@cache
def prime_factors(n: int) -> tuple[int, ...]:
    least = next((p for p in range(2, isqrt(n) + 1) if n % p == 0), n)
    return (least, *prime_factors(n // least)) if n > 1 else ()


@cache
def divisors(n: int) -> list[int]:
    powers = ([p**e for e in range(count + 1)] for p, count in Counter(prime_factors(n)).items())
    return sorted(map(prod, product(*powers)))


def smooth_numbers(least: int, primes: tuple[int, ...], most: int) -> list[int]:
    numbers = [1]
    for prime in primes:
        numbers = [
            n * prime**e
            for n in numbers
            for e in range(int(log2(most) / log2(prime)) + 1)
            if n * prime**e <= most
        ]
    return sorted(n for n in numbers if n >= least)


def _butterfly(radix: int) -> float:
    factors = prime_factors(radix)
    inner_twiddles = sum(0.8 if p == 2 else 2.2 for p, q in pairwise(factors) if p == q)
    return sum(_PRIMES.get(p, p + 2.0) for p in factors) + inner_twiddles - 0.8 * (radix % 4 == 0)


@dataclass(frozen=True)
class Costs:
    target: Target
    dtype: DType

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.dtype.bytes

    @property
    def longest_tile(self) -> int:
        """The two buffers of a tile, each with a vector pair for a point, fill the second cache."""
        return max(self.target.l2 // (4 * self.target.vector_bytes), LARGEST_PRIME_RADIX)

    def _pass(self, radix: int, first: bool) -> float:
        spilled = max(1 - self.target.registers / (2 * radix + 2), 0) if radix in RADICES else 0.5
        twiddles = 0 if first else _TWIDDLE * (radix - 1) / radix
        return _butterfly(radix) + twiddles + _LOAD_AND_STORE * (1 + 1.6 * spilled)

    @cache  # noqa: B019 - there are few targets
    def butterflies(self, n: int, first: bool = True) -> tuple[float, tuple[int, ...]]:
        """The cheapest passes over a tile, and their radices."""
        if n == 1:
            return 0.0, ()
        usable = (
            r
            for r in divisors(n)
            if r in RADICES or (prime_factors(r) == (r,) and r <= LARGEST_PRIME_RADIX)
        )
        options = [(self._pass(r, first), r, *self.butterflies(n // r, False)) for r in usable]
        return min(
            ((own + rest, (r, *radices)) for own, r, rest, radices in options), default=(inf, ())
        )

    def good_radices(self, n: int) -> list[tuple[int, ...]]:
        """The cheapest passes with each radix first, and with each last."""
        rests = ((r, self.butterflies(n // r, False)) for r in divisors(n) if r in RADICES)
        ranked = sorted((self._pass(r, True) + cost, r, rest) for r, (cost, rest) in rests)
        return [
            each for cost, r, rest in ranked[:6] if cost < inf for each in ((r, *rest), (*rest, r))
        ]

    def tile(self, n: int) -> float:
        if n > self.longest_tile:
            return inf
        cost, radices = self.butterflies(n)
        in_first_cache = 4 * n * self.target.vector_bytes <= self.target.l1
        return cost + (len(radices) + 1) * (_CALL / n + (0 if in_first_cache else 4))

    def _waste(self, count: int) -> float:
        return ceil(count / self.lanes) * self.lanes / count

    @property
    def _transposition(self) -> float:
        return 2 * log2(self.lanes) + _LOAD_AND_STORE

    def rows(self, n: int) -> float:
        """With a transform in each lane. A lone long one would waste much on the others."""
        return (self.tile(n) + 2 * self._transposition) * (1.25 if n >= self.lanes**2 else 1)

    @cache  # noqa: B019
    def columns_twice(self, n: int) -> tuple[float, int]:
        """With the lanes inside one transform, and the length of its first columns."""

        def cost(d: int) -> float:
            first, second = self._waste(n // d), self._waste(d)
            ends = 2 + (_LOAD_AND_STORE if max(first, second) > 1 else 0)
            turn = (self._transposition + _TWIDDLE) * first * second
            both = (self.tile(d) + ends) * first + turn + (self.tile(n // d) + ends) * second
            # Where neither tile fits the first cache, even ones at least spare the second.
            return both + _UNEVEN * abs(log2(d * d / n)) * (n > self.target.l1 // 2)

        return min(((cost(d), d) for d in divisors(n)[1:-1]), default=(inf, 0))

    @cache  # noqa: B019
    def columns_then_rows(self, n: int) -> tuple[float, int]:
        usable = [d for d in divisors(n)[1:-1] if self.tile(d) < inf]
        costs = (
            (self.tile(d) + self.best(n // d) * 1.01 + 8 * self._transposition, d)
            for d in usable[::-1][:12]
        )
        return min(costs, default=(inf, 0))

    def direct(self, n: int) -> float:
        return min(self.rows(n), self.columns_twice(n)[0])

    def bluestein(self, n: int) -> tuple[float, int]:
        return self.paddings(n)[0]

    @cache  # noqa: B019
    def paddings(self, n: int) -> list[tuple[float, int]]:
        """The lengths for Bluestein's convolution after their costs, the cheapest first."""
        least = max(2 * n - 1, 2)
        lengths = smooth_numbers(least, (2, 3, 5, 7), max(least * 4 // 3, 8))
        lengths = [m for m in lengths if m < 2048 or m % (4 * self.lanes) == 0][:40]
        lengths.append(1 << (least - 1).bit_length())

        def cost(m: int) -> float:
            one = self.direct(m)
            return (2 * (one if one < inf else self.columns_then_rows(m)[0]) + 30) * m / n

        return sorted((cost(m), m) for m in lengths)

    def rader(self, n: int) -> float:
        is_prime = n > 2 and prime_factors(n) == (n,)
        # Its two permutations move one point at a time.
        return 2 * self.direct(n - 1) + 15 + 7 * self.lanes if is_prime else inf

    def best(self, n: int) -> float:
        direct = self.direct(n)
        if direct < inf and max(prime_factors(n), default=1) in (1, *RADICES):
            return direct
        return min(direct, self.columns_then_rows(n)[0], self.rader(n), self.bluestein(n)[0])
