"""Loads, stores and loops on vectors of complex numbers, for the routines of `routines.py`.

A caller's array interleaves the parts of each number. A tile keeps them apart: each of its points
is a vector of real parts and then one of imaginary parts, with one transform in each lane.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import SIGNED_OF_BYTES, DType, type_of
from cinn_dialects.dialects.index import Index, IndexLike, maximum, minimum, var
from cinn_dialects.passes.fft.butterflies import Complex
from cinn_dialects.passes.loops.vector_maths import Vector

# The three factors of a call: on the input's imaginary parts, and on the output's two parts.
FACTORS = "factors"


@dataclass(frozen=True)
class Writer:
    """With no `lanes` it writes scalar code. Offsets count floats."""

    build: Builder
    dtype: DType
    lanes: int

    @property
    def point(self) -> int:
        return 2 * self.lanes

    def scalar(self) -> Writer:
        return replace(self, lanes=0)

    def loop(self, name: str, stop: IndexLike, start: IndexLike = 0) -> tuple[Writer, Index]:
        body = self.build.loop("serial", name, Index.of(start), Index.of(stop))
        return replace(self, build=body), var(name)

    def when(self, *inequalities: Index) -> Writer:
        return replace(self, build=self.build.when(self.build.test(inequalities)))

    def sweep(
        self, name: str, count: Index, step: int
    ) -> Iterator[tuple[Writer, Index, Index | None]]:
        """The whole steps of a range, and then its tail: where each starts, and a tail's length."""
        body, turn = self.loop(name, count // step)
        yield body, turn * step, None
        yield self.when(count % step - 1), count // step * step, count % step

    def named(self, name: str, buffer: str, at: Index) -> Index:
        """An entry of a table of positions."""
        entry = self.build.load(buffer, [at], SIGNED_OF_BYTES[4].type)
        self.build.let(name, self.build.cast(entry, SIGNED_OF_BYTES[8]))
        return var(name)

    def zero(self) -> Vector:
        return Vector(self.build, self.build.constant(0, self.dtype, self.lanes))

    def _mask(self, count: Index | None) -> SSAValue | None:
        if count is None:
            return None
        build, counter = self.build, SIGNED_OF_BYTES[self.dtype.bytes]
        limit = build.cast(build.index(minimum(maximum(count, 0), self.lanes)), counter)
        return build.apply(
            "lt", build.lanes(counter, self.lanes), build.broadcast(limit, self.lanes)
        )

    def load(self, buffer: str, at: IndexLike, count: Index | None = None) -> Vector:
        type = type_of(self.dtype, self.lanes)
        return Vector(self.build, self.build.load(buffer, [Index.of(at)], type, self._mask(count)))

    def store(self, value: Vector, buffer: str, at: IndexLike, count: Index | None = None) -> None:
        self.build.store(value.value, buffer, [Index.of(at)], self._mask(count))

    def splat(self, buffer: str, at: IndexLike) -> Vector:
        number = self.scalar().load(buffer, at)
        return (
            Vector(self.build, self.build.broadcast(number.value, self.lanes))
            if self.lanes
            else number
        )

    def splat_pair(self, buffer: str, at: IndexLike) -> Complex:
        return Complex(self.splat(buffer, at), self.splat(buffer, at + 1))

    def load_point(self, buffer: str, at: IndexLike) -> Complex:
        return Complex(self.load(buffer, at), self.load(buffer, at + (self.lanes or 1)))

    def store_point(self, value: Complex, buffer: str, at: IndexLike) -> None:
        self.store(value.re, buffer, at)
        self.store(value.im, buffer, at + (self.lanes or 1))

    def _shuffle(self, a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
        return Vector(self.build, self.build.shuffle(a.value, b.value, picks))

    def load_pairs(
        self, buffer: str, at: IndexLike, count: Index | None = None, order: int = 1
    ) -> Complex:
        """Neighbours in an array, or the first `count` of them. An `order` of -1 reverses them."""
        if not self.lanes:
            return self.load_point(buffer, at)
        low, high = (self.load(buffer, at + n, count and 2 * count - n) for n in (0, self.lanes))
        return Complex(
            *(self._shuffle(low, high, range(p, self.point, 2)[::order]) for p in (0, 1))
        )

    def store_pairs(
        self, value: Complex, buffer: str, at: IndexLike, count: Index | None = None, order: int = 1
    ) -> None:
        if not self.lanes:
            return self.store_point(value, buffer, at)
        picks = [lane + part for lane in range(self.lanes)[::order] for part in (0, self.lanes)]
        for n in (0, self.lanes):
            half = self._shuffle(value.re, value.im, picks[n : n + self.lanes])
            self.store(half, buffer, at + n, count and 2 * count - n)

    def transposed(self, rows: Sequence[Vector]) -> list[Vector]:
        """Swaps the two off-diagonal quarters of ever larger blocks."""
        rows, lanes = list(rows), range(self.lanes)
        for step in (1 << bit for bit in range(self.lanes.bit_length() - 1)):
            upper = [n + (self.lanes - step if n & step else 0) for n in lanes]
            for n in (n for n in lanes if not n & step):
                pair = rows[n], rows[n + step]
                rows[n] = self._shuffle(*pair, upper)
                rows[n + step] = self._shuffle(*pair, [pick + step for pick in upper])
        return rows

    def entering(self, value: Complex) -> Complex:
        return Complex(value.re, value.im * self.splat(FACTORS, 0))

    def leaving(self, value: Complex) -> Complex:
        return Complex(value.re * self.splat(FACTORS, 1), value.im * self.splat(FACTORS, 2))

    def local(self, name: str, floats: int) -> str:
        self.build.insert(loops.BufferOp("register", name, [Index.of(floats)], self.dtype))
        return name

    def either(self, inequality: Index) -> tuple[Writer, Writer]:
        branch = self.build.insert(compute.IfOp(self.build.test([inequality])))
        then, otherwise = (replace(self, build=self.build.inside(r.block)) for r in branch.regions)
        return then, otherwise
