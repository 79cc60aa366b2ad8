"""The twiddles and other constants of a plan, computed in a wider type and rounded once."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count

import numpy as np

from cinn_dialects.dialects.dtypes import F32, DType
from cinn_dialects.passes.fft.costs import prime_factors
from cinn_dialects.passes.fft.routines import PRIME_BLOCK


@dataclass(frozen=True)
class Tables:
    """Each method gives one flat array, in the form that its routine reads."""

    dtype: DType
    lanes: int

    def _roots(self, numerators: np.ndarray, denominator: int) -> np.ndarray:
        """exp(-2 pi i n / d), from the nearest quarter turn, so that the angle is small."""
        wide = np.float64 if self.dtype is F32 else np.longdouble
        quarters, rest = np.divmod(4 * (numerators % denominator) + denominator // 2, denominator)
        angle = (rest - denominator // 2).astype(wide) * (np.arctan(wide(1)) * 2 / denominator)
        return (np.cos(angle) - 1j * np.sin(angle)) * np.array([1, -1j, -1, 1j])[quarters % 4]

    def _pairs(self, values: np.ndarray) -> np.ndarray:
        return np.stack([values.real, values.imag], -1).astype(self.dtype.numpy).ravel()

    def _points(self, values: np.ndarray) -> np.ndarray:
        """As a tile has them: the parts apart, a vector at a time."""
        rows = np.pad(values.ravel(), (0, -values.size % self.lanes)).reshape(-1, self.lanes)
        return np.stack([rows.real, rows.imag], 1).astype(self.dtype.numpy).ravel()

    def ones(self) -> np.ndarray:
        return np.ones(3, self.dtype.numpy)

    def twiddles(self, done: int, radix: int) -> np.ndarray:
        return self._pairs(
            self._roots(np.outer(np.arange(done), np.arange(1, radix)), done * radix)
        )

    def roots(self, radix: int) -> np.ndarray:
        """Cosines and sines by block of frequencies, by term, and by frequency."""
        half = radix // 2
        frequencies = (
            np.arange(-(-half // PRIME_BLOCK) * PRIME_BLOCK).reshape(-1, 1, PRIME_BLOCK) + 1
        )
        return self._pairs(self._roots(-frequencies * np.arange(1, half + 1)[:, None], radix))

    def spins(self, length: int, columns: int, tiles: int) -> np.ndarray:
        lanes = np.arange(tiles * self.lanes).reshape(tiles, 1, self.lanes)
        return self._points(self._roots(np.arange(length)[:, None] * lanes, length * columns))

    def offsets(self, length: int, columns: int) -> np.ndarray:
        products = np.outer(np.arange(0, columns, self.lanes), np.arange(length))
        return self._pairs(self._roots(products, length * columns))

    def mirrors(self, half: int, to_real: bool, by_vectors: bool) -> np.ndarray:
        values = self._roots(np.arange(1, half // 2 + self.lanes), 2 * half) * (
            1j if to_real else -0.5j
        )
        return self._points(values) if by_vectors else self._pairs(values)

    def doubled(self, length: int) -> np.ndarray:
        """A frequency of a half spectrum stands for its mirror image too, unless it is its own."""
        return self._points(np.where(2 * np.arange(length // 2 + 1) % length, 2.0, 1.0))

    def _chirp(self, length: int) -> np.ndarray:
        steps = np.arange(length, dtype=np.uint64)
        return self._roots((steps * steps % np.uint64(2 * length)).astype(np.int64), 2 * length)

    def chirp(self, length: int) -> np.ndarray:
        return self._points(self._chirp(length))

    def _filter(self, taps: np.ndarray) -> np.ndarray:
        """The product is conjugated, so that the way back is a forward transform too."""
        return self._points(np.fft.fft(taps).conj() / len(taps))

    def chirp_filter(self, length: int, padded: int) -> np.ndarray:
        chirp = self._chirp(length).conj()
        return self._filter(
            np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]])
        )

    def powers(self, prime: int) -> np.ndarray:
        """Those of a primitive root, which take every value from 1 up to the prime."""
        orders = [(prime - 1) // factor for factor in set(prime_factors(prime - 1))]
        root = next(g for g in count(2) if all(pow(g, order, prime) != 1 for order in orders))
        powers = np.ones(1, np.uint64)
        while len(powers) < prime - 1:
            powers = np.append(
                powers, powers * np.uint64(pow(root, len(powers), prime)) % np.uint64(prime)
            )
        return powers[: prime - 1].astype(np.int32)

    def _inverse_powers(self, prime: int) -> np.ndarray:
        return np.roll(self.powers(prime)[::-1], 1)

    def rader_filter(self, prime: int) -> np.ndarray:
        return self._filter(self._roots(self._inverse_powers(prime).astype(np.int64), prime))

    def logarithms(self, prime: int) -> np.ndarray:
        """Where each frequency from 1 up lies in Rader's convolution."""
        return np.argsort(self._inverse_powers(prime)).astype(np.int32)
