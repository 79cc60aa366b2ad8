"""The routines that leaves are made of. Their extents are symbolic, so all lengths share them.

Each reads `x`, some tables and `factors`, and writes `y`. Its parameters after the writer are its
sizes, and its keywords make variants, which are compiled apart.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import I32, DType
from cinn_dialects.dialects.index import ZERO, Index, minimum, var
from cinn_dialects.dialects.mir_attributes import SettingsAttr
from cinn_dialects.passes.fft.butterflies import Complex, dft, mirrored
from cinn_dialects.passes.fft.costs import LARGEST_PRIME_RADIX
from cinn_dialects.passes.fft.writer import FACTORS, Writer
from cinn_dialects.passes.rewriting import Pattern, PatternPass

# The attribute of a function whose body is still to be written.
UNWRITTEN = "fft.routine"
# How many pairs of frequencies a large prime's loop over its terms works on at once.
PRIME_BLOCK = 3
_WriteT = TypeVar("_WriteT", bound=Callable[..., None])


class _Routine(NamedTuple):
    write: Callable[..., None]
    tables: tuple[str, ...]
    sizes: tuple[str, ...]


ROUTINES: dict[str, _Routine] = {}


def _routine(*tables: str) -> Callable[[_WriteT], _WriteT]:
    def register(write: _WriteT) -> _WriteT:
        parameters = list(inspect.signature(write).parameters.values())[1:]
        sizes = tuple(each.name for each in parameters if each.kind is not each.KEYWORD_ONLY)
        ROUTINES[write.__name__] = _Routine(write, tables, sizes)
        return write

    return register


@_routine("twiddles")
def stockham(
    w: Writer,
    done: Index,
    left: Index,
    x_step: Index,
    y_step: Index,
    *,
    radix: int,
    first: bool = False,
    loads: bool = False,
    stores: bool = False,
) -> None:
    """One pass over a tile, from transforms of length `done` to those of `done * radix`.

    Point `(k * radix + q) * left + j` is term q of butterfly (k, j), whose result p is point
    `(k + done * p) * left + j`. It may load or store whole columns of an array in place of a tile.
    """
    w, k = (w, ZERO) if first else w.loop("k", done)
    w, j = (w, ZERO) if stores else w.loop("j", left)
    done, left = (Index.of(1) if first else done), (Index.of(1) if stores else left)

    def term(q: int) -> Complex:
        point = (k * radix + q) * left + j
        value = (
            w.entering(w.load_pairs("x", point * x_step))
            if loads
            else w.load_point("x", point * w.point)
        )
        return (
            value
            if first or not q
            else value * w.splat_pair("twiddles", 2 * (k * (radix - 1) + q - 1))
        )

    for p, value in dft(radix, term):
        point = (k + done * p) * left + j
        if stores:
            w.store_pairs(w.leaving(value), "y", point * y_step)
        else:
            w.store_point(value, "y", point * w.point)


@_routine("twiddles", "roots")
def prime(w: Writer, done: Index, left: Index, radix: Index) -> None:
    """The same pass for any odd radix, as a product with the matrix of its `roots`."""
    half = radix // 2
    w, k = w.loop("k", done)
    w, j = w.loop("j", left)
    pairs, total = w.local("pairs", LARGEST_PRIME_RADIX * w.point), w.local("total", w.point)

    def term(w: Writer, q: Index) -> Complex:
        value = w.load_point("x", ((k * radix + q) * left + j) * w.point)
        return value if q == 0 else value * w.splat_pair("twiddles", 2 * (k * (radix - 1) + q - 1))

    def give(w: Writer, p: Index, value: Complex) -> None:
        w.store_point(value, "y", ((k + done * p) * left + j) * w.point)

    w.store_point(term(w, ZERO), total, 0)
    inner, q = w.loop("q", half)
    a, b = term(inner, q + 1), term(inner, radix - q - 1)
    inner.store_point(a + b, pairs, 2 * q * w.point)
    inner.store_point(a - b, pairs, (2 * q + 1) * w.point)
    inner.store_point(inner.load_point(total, 0) + (a + b), total, 0)
    give(w, ZERO, w.load_point(total, 0))

    w, block = w.loop("block", half.ceildiv(PRIME_BLOCK))
    sums, parts = w.local("sums", 2 * PRIME_BLOCK * w.point), range(2 * PRIME_BLOCK)
    for n in parts:
        w.store_point(Complex(w.zero(), w.zero()) if n % 2 else term(w, ZERO), sums, n * w.point)
    inner, q = w.loop("q", half)
    terms = [inner.load_point(pairs, (2 * q + side) * w.point) for side in (0, 1)]
    for n in parts:
        root = inner.splat("roots", (block * half + q) * len(parts) + n)
        inner.store_point(
            inner.load_point(sums, n * w.point) + terms[n % 2].scaled(root), sums, n * w.point
        )
    for n in range(PRIME_BLOCK):
        inner = w.when(half - (p := block * PRIME_BLOCK + n + 1))
        even, odd = (inner.load_point(sums, (2 * n + side) * w.point) for side in (0, 1))
        give(inner, p, even + odd.times_minus_i())
        give(inner, radix - p, even - odd.times_minus_i())


@_routine()
def columns(w: Writer, length: Index, step: Index, width: Index, *, stores: bool) -> None:
    """Between a tile and `width` columns of an array, whose rows are `step` apart."""
    for side, count in zip(w.either(width - w.lanes), (None, width)):
        side, j = side.loop("j", length)
        if stores:
            side.store_pairs(side.leaving(side.load_point("x", j * w.point)), "y", j * step, count)
        else:
            side.store_point(side.entering(side.load_pairs("x", j * step, count)), "y", j * w.point)


@_routine()
def rows(w: Writer, length: Index, step: Index, width: Index, *, stores: bool) -> None:
    """Between a tile and `width` rows of an array. Spare lanes repeat the last row."""
    starts = [minimum(lane, width - 1) * step for lane in range(w.lanes)]
    for part, first, count in w.sweep("j", 2 * length, w.lanes):
        points = [(first // 2 + n) * w.point for n in range(w.lanes // 2)]
        if not stores:
            turned = part.transposed([part.load("x", start + first, count) for start in starts])
            for at, re, im in zip(points, turned[::2], turned[1::2]):
                part.store_point(part.entering(Complex(re, im)), "y", at)
            continue
        last = (length - 1) * w.point
        values = [
            part.leaving(part.load_point("x", minimum(at, last) if count else at)) for at in points
        ]
        turned = part.transposed([each for value in values for each in (value.re, value.im)])
        # The true last row is written after the spare lanes that fall on it.
        for start, row in reversed(list(zip(starts, turned))):
            part.store(row, "y", start + first, count)


def _spun(w: Writer, k: Index, factored: bool) -> Complex:
    value = w.load_point("x", k * w.point) * w.load_point("twiddles", k * w.point)
    return value * w.splat_pair("offsets", 2 * k) if factored else value


@_routine("twiddles", "offsets")
def spin(w: Writer, length: Index, *, factored: bool) -> None:
    """The twiddles between the two halves of a large transform.

    Where a table of them all would not stay in cache, each is `factored` as the product of the
    first tile's and one for the tile's offset.
    """
    w, k = w.loop("k", length)
    w.store_point(_spun(w, k, factored), "y", k * w.point)


@_routine("twiddles", "offsets")
def turn(w: Writer, length: Index, step: Index, *, factored: bool, ragged: bool) -> None:
    """The same twiddles, and then each square of the tile transposed into a tile `step` further."""
    w, square = w.loop("square", length.ceildiv(w.lanes))
    points = (square * w.lanes + lane for lane in range(w.lanes))
    values = [_spun(w, minimum(k, length - 1) if ragged else k, factored) for k in points]
    for start, part in enumerate(([each.re for each in values], [each.im for each in values])):
        for lane, row in enumerate(w.transposed(part)):
            w.store(row, "y", square * step + lane * w.point + start * w.lanes)


@_routine("twiddles")
def mirror(
    w: Writer,
    count: Index,
    x_step: Index,
    y_step: Index,
    half: Index,
    start: Index,
    stop: Index,
    *,
    to_real: bool,
    within: str,
) -> None:
    """Between the spectrum of `2 * half` reals and the transform of their pairs.

    It works `within` a tile, or `count` rows by vectors or scalars, from step `start` to `stop`.
    """
    in_tile = within == "tile"
    w, row = (w, ZERO) if in_tile else w.loop("row", count)
    w = w.scalar() if within == "scalars" else w
    size, span = (w.point, 1) if in_tile else (2, w.lanes or 1)

    def read(w: Writer, k: Index, order: int = 1) -> Complex:
        at = row * x_step + k * size
        return w.load_point("x", at) if in_tile else w.entering(w.load_pairs("x", at, None, order))

    def write(w: Writer, k: Index, value: Complex, order: int = 1) -> None:
        at = row * y_step + k * size
        w.store_point(value, "y", at) if in_tile else w.store_pairs(
            w.leaving(value), "y", at, None, order
        )

    ends = (w if in_tile else w.scalar()).when(-start)
    first = read(ends, ZERO)
    other = read(ends, half).re if to_real else first.im
    write(ends, ZERO, Complex(first.re + other, first.re - other if to_real else ends.zero()))
    if not to_real:
        write(ends, half, Complex(first.re - other, ends.zero()))
    w, step = w.loop("step", stop, start)
    k, across = step * span + 1, half - step * span - span
    twiddle = (
        w.splat_pair("twiddles", 2 * step) if in_tile else w.load_point("twiddles", 2 * span * step)
    )
    low, high = mirrored(read(w, k), read(w, across, -1), twiddle, 1 if to_real else 0.5)
    write(w, k, low)
    write(w, across, high, -1)


@_routine("weights")
def multiply(
    w: Writer,
    count: Index,
    x_step: Index,
    y_step: Index,
    length: Index,
    zeros: Index,
    *,
    weighted: bool = True,
    conjugates: bool = False,
    real: str = "",
) -> None:
    """Copies `length` points of `count` rows, times their weights, and adds some `zeros`.

    The side that is named `real` has no imaginary parts.
    """
    w, row = w.loop("row", count)
    x, y = row * x_step, row * y_step
    for part, k, tail in w.sweep("k", length, w.lanes):
        value = (
            Complex(part.load("x", x + k, tail), part.zero())
            if real == "x"
            else part.load_pairs("x", x + 2 * k, tail)
        )
        value = part.entering(value.conjugate() if conjugates else value)
        value = part.leaving(value * part.load_point("weights", 2 * k) if weighted else value)
        if real == "y":
            part.store(value.re, "y", y + k, tail)
        else:
            part.store_pairs(value, "y", y + 2 * k, tail)
    for part, k, tail in w.sweep("z", 2 * zeros, w.lanes):
        part.store(part.zero(), "y", y + 2 * length + k, tail)


@_routine("order")
def permute(
    w: Writer, count: Index, x_step: Index, y_step: Index, length: Index, *, conjugates: bool
) -> None:
    w, row = w.scalar().loop("row", count)
    w, k = w.loop("k", length)
    value = w.load_point("x", row * x_step + 2 * w.named("at", "order", k))
    value = w.leaving(value.conjugate()) if conjugates else w.entering(value)
    w.store_point(value, "y", row * y_step + 2 * k)


@_routine("spectrum")
def rader_ends(w: Writer, count: Index, length: Index, *, gives_total: bool) -> None:
    """Point 0 of the input stands outside Rader's convolution.

    With the first point of the others' `spectrum` it gives the total. And it joins every other
    frequency by being added to the first point of the product, which is conjugated.
    """
    w, row = w.scalar().loop("row", count)
    first, inner = w.entering(w.load_point("x", 2 * row * length)), 2 * row * (length - 1)
    if gives_total:
        w.store_point(w.leaving(first + w.load_point("spectrum", inner)), "y", 2 * row * length)
    else:
        w.store_point(w.load_point("y", inner) + first.conjugate(), "y", inner)


def declare(routine: str, dtype: DType, variant: dict[str, Any]) -> loops.FuncOp:
    """A function with no body yet. Its arrays have no extent of their own: a call gives a start."""
    flags = (key if value is True else f"{value}" for key, value in variant.items() if value)
    func = loops.FuncOp("_".join([routine, *flags, dtype.name]), ROUTINES[routine].sizes, ["y"])
    build = Builder(func.body.block)
    for name in ("x", *ROUTINES[routine].tables, FACTORS):
        build.insert(loops.BufferOp("input", name, [ZERO], I32 if name == "order" else dtype))
    build.insert(loops.BufferOp("output", "y", [ZERO], dtype))
    func.attributes[UNWRITTEN] = SettingsAttr.of({"routine": routine, **variant})
    return func


class WriteRoutines(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        if isinstance(settings := op.attributes.pop(UNWRITTEN, None), SettingsAttr):
            variant, dtype = dict(settings.data), op.buffers("output")[0].dtype
            writer = Writer(
                Builder(op.body.block), dtype, loops.target_of(op).vector_bytes // dtype.bytes
            )
            ROUTINES[variant.pop("routine")].write(writer, *map(var, op.sizes.data), **variant)


@dataclass(frozen=True)
class WriteRoutinesPass(PatternPass):
    """Writes the butterflies and the other routines that the lowered plans call, on vectors."""

    name = "cinn-fft-write-routines"

    def patterns(self) -> list[RewritePattern]:
        return [WriteRoutines()]
