"""The discrete Fourier transform as stages: one small matrix product for each radix.

A pass turns the leading digit of the points' index into a digit of the frequency, which keeps an
axis of its own. Tables are stages of their indices alone, which a graph computes when it is built.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from cinn_dialects.dialects.dtypes import F64, DType
from cinn_dialects.dialects.index import Index
from cinn_dialects.lang.expr import Expr, apply, as_expr, cast, select, typed
from cinn_dialects.lang.functions import ELEMENTWISE, reduce
from cinn_dialects.lang.tensor import Tensor, reduce_axis
from cinn_dialects.ops.shapes import Size, stage

# From the subscripts of a batch and some of its own, such as a part (0 is real) and a point.
Signal = Callable[..., Expr]

_LARGEST_RADIX = 64
# What a pass costs beside its products, in terms of a sum.
_PASS_COST = 12
# Up to this many floats, a pass has a matrix for each frequency so far, with its twiddles in it.
_MOST_FOLDED = 1 << 15
_FEWEST_LANES, _BLOCK = 16, 64
_min = ELEMENTWISE["min"]


class Batch:
    """The transforms that run together. Their last axis, if long, is the one for vectors.

    A very long one is cut into blocks, each of which goes through all passes while it is in cache.
    Stages name a transform by its `slot`, and the tensors at the two ends by its `place`.
    """

    def __init__(self, extents: Sequence[Index], element: DType) -> None:
        self.element, self.extents = element, list(extents)
        self.is_blocked = bool(extents) and (extents[-1].value or 0) >= 4 * _BLOCK
        is_long = bool(extents) and (extents[-1].value or _FEWEST_LANES) >= _FEWEST_LANES
        if self.is_blocked:
            self.last = extents[-1] - 1
            self.extents[-1:] = extents[-1].ceildiv(_BLOCK), Index.of(_BLOCK)
        self.outer = len(self.extents) - is_long

    def slot(self, place: Sequence[Any]) -> Sequence[Any]:
        return (*place[:-1], place[-1] // _BLOCK, place[-1] % _BLOCK) if self.is_blocked else place

    def entered(self, own: Sequence[Size], formula: Signal, name: str) -> Signal:
        """Stores a formula of places. The last block repeats the last transform, to be full."""

        def by_slot(at: Any, *mine: Any) -> Expr:
            return formula((*at[:-2], _min(at[-2] * _BLOCK + at[-1], self.last)), *mine)

        return self.stored(own, by_slot if self.is_blocked else formula, name)

    def stored(self, own: Sequence[Size], formula: Signal, name: str) -> Signal:
        first, last = self.outer, self.outer + len(own)
        tensor = stage(
            [*self.extents[:first], *own, *self.extents[first:]],
            lambda *at: formula((*at[:first], *at[last:]), *at[first:last]),
            name,
        )
        return lambda at, *mine: tensor[*at[:first], *mine, *at[first:]]

    def table(self, shape: Sequence[int], formula: Callable[..., Expr], name: str) -> Tensor:
        return stage(shape, lambda *at: cast(formula(*at), self.element), name)

    def times(self, x: Signal, own: Sequence[int], weight: Callable[..., Expr]) -> Signal:
        """A complex product. `weight(quarters, ...)` is the real part after such turns by -i."""
        weights = self.table([3, *own], lambda turns, *i: weight(turns - 1, *i), "twiddles")
        return self.stored(
            [2, *own],
            lambda at, part, *i: (
                x(at, 0, *i) * weights[part + 1, *i] + x(at, 1, *i) * weights[part, *i]
            ),
            "turned",
        )


def cosine(numerator: Any, denominator: Size, quarters: Any = 0) -> Expr:
    """Of a fraction of a turn, and some quarters. Whole numbers bring the angle near 0 first."""
    steps = (4 * numerator + (quarters + 2) * denominator) % (4 * denominator)
    quarter = cast(denominator, F64)
    return apply("sin", (quarter - abs(cast(steps, F64) - 2 * quarter)) / quarter * (math.pi / 2))


@cache
def _radices(n: int, first_share: float = 1.0) -> tuple[float, tuple[int, ...]]:
    """The cheapest passes after their cost, which is infinite with a large prime factor."""
    if n == 1:
        return 0.0, ()
    rests = ((r, _radices(n // r)) for r in range(2, _LARGEST_RADIX + 1) if n % r == 0)
    options = ((_PASS_COST + r * first_share + cost, (r, *rest)) for r, (cost, rest) in rests)
    return min(options, default=(math.inf, ()))


def _joined(digits: Sequence[Any], radices: Sequence[int]) -> Any:
    return sum(digit * math.prod(radices[:at]) for at, digit in enumerate(digits))


def _pass(
    batch: Batch,
    x: Signal,
    radices: Sequence[int],
    digits: Sequence[int],
    parts: tuple[int, int],
    sign: int,
) -> Signal:
    """From `x(at, part, *digits[:-1], point)` to the same with one digit more.

    `digits` are their extents, and `parts` how many the input and the result have.
    """
    *known, _ = digits
    radix, done = radices[len(known)], math.prod(radices[: len(known)])
    left, folded = math.prod(radices[len(digits) :]), 4 * math.prod(digits) * radix <= _MOST_FOLDED
    own = known if folded else []

    def split(at: Any, part: Any, *rest: Any) -> Expr:
        return x(at, part, *rest[:-2], rest[-2] * left + rest[-1])

    def twiddle(quarters: Any, *rest: Any) -> Expr:
        return cosine(sign * _joined(rest[:-2], radices) * rest[-2], done * radix, quarters)

    def entry(*at: Any) -> Expr:
        *k, to, q, of, s = at
        return cosine(sign * (_joined(k, radices) + q * done) * s, done * radix, to - of)

    terms = batch.times(split, [*known, radix, left], twiddle) if known and not folded else split
    matrix = batch.table([*own, parts[1], digits[-1], parts[0], radix], entry, "matrix")

    def element(at: Any, *rest: Any) -> Expr:
        *k, to, q, j = rest if left > 1 else (*rest, 0)
        of, s = reduce_axis(parts[0], "part"), reduce_axis(radix, "s")
        return reduce(
            "sum", matrix[*k[: len(own)], to, q, of, s] * terms(at, of, *k, s, j), [of, s]
        )

    sums = batch.stored([*known, parts[1], digits[-1], *[left][: left > 1]], element, "sums")
    return lambda at, part, *rest: sums(at, *rest[:-2], part, rest[-2], *rest[-1:][: left > 1])


def dft(
    batch: Batch,
    x: Signal,
    n: Size,
    inverse: bool = False,
    real_input: bool = False,
    real_output: bool = False,
) -> Signal:
    """From `x(at, part, point)` to the same for a frequency, unscaled. Real means part 0 alone."""
    sign, length = -1 if inverse else 1, Index.of(n)
    if length.terms:
        return _by_definition(batch, x, length, sign, real_input)
    cost, radices = _radices(n := length.const, 0.5 if real_input else 1.0)
    if cost == math.inf:
        return _bluestein(batch, x, n, sign, real_input)
    first, *others = radices = radices or (1,)
    # Real points have a mirrored spectrum, so half of the first digit's values are enough.
    digits = [first // 2 + 1 if real_input else first, *others]
    for count in range(1, len(radices) + 1):
        takes = 1 if real_input and count == 1 else 2
        gives = 1 if real_output and count == len(radices) else 2
        x = _pass(batch, x, radices, digits[:count], (takes, gives), sign)

    def frequency(at: Any, part: Any, k: Any) -> Expr:
        low, high = k % first, [k // math.prod(radices[:d]) % r for d, r in enumerate(others, 1)]
        value = x(at, part, low, *high, 0)
        if digits[0] == first or not others:
            return value
        image = x(at, part, first - low, *(r - 1 - d for r, d in zip(others, high)), 0)
        return select(low < digits[0], value, image * cast(1 - 2 * part, batch.element))

    return frequency


def _by_definition(batch: Batch, x: Signal, n: Index, sign: int, real_input: bool) -> Signal:
    """An open length has no radices. A model is built for each length, so this only gives types."""

    def element(at: Any, to: Any, k: Any) -> Expr:
        of, j = reduce_axis(1 if real_input else 2, "part"), reduce_axis(n, "j")
        weight = cast(cosine(sign * j * k, n, to - of), batch.element)
        return reduce("sum", weight * x(at, of, j), [of, j])

    return batch.stored([2, n], element, "sums")


def _bluestein(batch: Batch, x: Signal, n: int, sign: int, real_input: bool) -> Signal:
    """jk = (j**2 + k**2 - (k - j)**2) / 2 makes a transform a convolution, of any longer length."""
    least, zero = 2 * n - 1, typed(as_expr(0.0), batch.element)
    padded = min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))

    def chirp(quarters: Any, j: Any) -> Expr:
        return cosine(sign * j * j, 2 * n, quarters)

    def tap(_: Any, part: Any, j: Any) -> Expr:
        return select(j < n, chirp(-part, j), chirp(-part, padded - j))

    def response(quarters: Any, k: Any) -> Expr:
        imaginary = taps((), 1, k) * cast(quarters, F64)
        return select(quarters == 0, taps((), 0, k), imaginary) / padded

    def complex_x(at: Any, part: int, j: Any) -> Expr:
        return zero if real_input and part else x(at, part, j)

    wide = Batch([], F64)
    taps = dft(wide, wide.stored([2, padded], tap, "taps"), padded)
    chirped = batch.times(complex_x, [n], chirp)
    longer = batch.stored(
        [2, padded], lambda at, part, j: select(j < n, chirped(at, part, j), zero), "padded"
    )
    product = batch.times(dft(batch, longer, padded), [padded], response)
    return batch.times(dft(batch, product, padded, inverse=True), [n], chirp)
