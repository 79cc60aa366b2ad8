"""The leaves that work along rows, point by point: copies, products, mirrors and permutations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cinn_dialects.dialects.fft import NodeOp
from cinn_dialects.dialects.fft import Scheme as S
from cinn_dialects.dialects.index import ZERO, Index, maximum, minimum
from cinn_dialects.passes.fft.calls import Pointer, Site

# The points of a long row that one thread of a team takes at a time.
_CHUNK = 2048


def row_floats(node: NodeOp, side: str) -> int:
    [n], padded = node.lengths, 2 * node["factor"]
    half = 2 * (n // 2 + 1)
    return {
        S.CS_KERNEL_R_TO_CMPLX: (n, half),
        S.CS_KERNEL_CMPLX_TO_R: (half, n),
        S.CS_KERNEL_COPY_R_TO_CMPLX: (n, 2 * n),
        S.CS_KERNEL_COPY_CMPLX_TO_HERM: (2 * n, half),
        S.CS_KERNEL_COPY_HERM_TO_CMPLX: (half, 2 * n),
        S.CS_KERNEL_COPY_CMPLX_TO_R: (2 * n, n),
        S.CS_KERNEL_PAD_MUL: (2 * n, padded),
        S.CS_KERNEL_RADER_PERMUTE: (2 * n, padded),
        S.CS_KERNEL_RES_MUL: (padded, 2 * n),
        S.CS_KERNEL_RADER_UNPERMUTE: (padded, 2 * n),
    }.get(node.scheme, (padded, padded))[side == "sink"]


class RowLeaf:
    def __init__(
        self, site: Site, node: NodeOp, source: Pointer, sink: Pointer, items: Index
    ) -> None:
        self.site, self.node, self.source, self.sink, self.items = site, node, source, sink, items
        self.steps = row_floats(node, "source"), row_floats(node, "sink")

    def lower(self, ends: tuple[Pointer, Pointer]) -> None:
        """`ends` are the source and the sink of the leaf's parent."""
        [n], padded, table = self.node.lengths, self.node["factor"], self.site.program.table
        match self.node.scheme:
            case S.CS_KERNEL_R_TO_CMPLX | S.CS_KERNEL_CMPLX_TO_R:
                self._mirror(n // 2, self.node.scheme == S.CS_KERNEL_CMPLX_TO_R)
            case S.CS_KERNEL_COPY_R_TO_CMPLX:
                self._multiply(n, n, None, real="x")
            case S.CS_KERNEL_COPY_CMPLX_TO_HERM:
                self._multiply(n // 2 + 1, n // 2 + 1, None)
            case S.CS_KERNEL_COPY_HERM_TO_CMPLX:
                self._multiply(n // 2 + 1, n, table("doubled", n))
            case S.CS_KERNEL_COPY_CMPLX_TO_R:
                self._multiply(n, n, None, real="y")
            case S.CS_KERNEL_PAD_MUL:
                self._multiply(n, padded, table("chirp", n))
            case S.CS_KERNEL_FFT_MUL:
                self._multiply(padded, padded, table("chirp_filter", n, padded), conjugates=True)
            case S.CS_KERNEL_RES_MUL:
                self._multiply(n, n, table("chirp", n), conjugates=True)
            case S.CS_KERNEL_RADER_PERMUTE:
                self._permute(table("powers", n), conjugates=False)
            case S.CS_KERNEL_RADER_MUL:
                self._multiply(padded, padded, table("rader_filter", n), conjugates=True)
                with self.site.loop("once", 1) as (one, _):
                    one.call("rader_ends", ends[0], self.sink, [], self.items, n, gives_total=False)
                    one.call("rader_ends", *ends, [self.source], self.items, n, gives_total=True)
            case S.CS_KERNEL_RADER_UNPERMUTE:
                self._permute(table("logarithms", n), conjugates=True)

    def _parts(
        self, count: int, chunk: int
    ) -> Iterator[tuple[Site, Pointer, Pointer, Index, Index, Index]]:
        """The rows that one call takes, and its range in each. The last chunk takes the rest."""
        if not self.site.team:
            yield self.site, self.source, self.sink, self.items, ZERO, Index.of(count)
            return
        chunks = max(count // chunk, 1)
        with self.site.loop("part", self.items * chunks) as (site, task):
            row, number = task // chunks, task % chunks
            is_last = (number + 1) // chunks
            stop = (number + 1) * chunk + is_last * (count - chunks * chunk)
            x, y = self.source.at(row * self.steps[0]), self.sink.at(row * self.steps[1])
            yield site, x, y, Index.of(1), number * chunk, stop

    def _multiply(self, length: int, padded: int, weights: Pointer | None, **variant: Any) -> None:
        x_size, y_size = (1 if variant.get("real") == side else 2 for side in "xy")
        for site, x, y, rows, start, stop in self._parts(padded, _CHUNK):
            taken = maximum(minimum(stop, length) - start, 0)
            first = minimum(start, length)
            tables = [weights.at(2 * first)] if weights else []
            sizes = rows, *self.steps, taken, stop - start - taken
            site.call(
                "multiply",
                x.at(x_size * first),
                y.at(y_size * start),
                tables,
                *sizes,
                weighted=bool(weights),
                **variant,
            )

    def _mirror(self, half: int, to_real: bool) -> None:
        """A last vector may pass the middle, and then writes again what its mirror image has."""
        lanes = self.site.program.lanes
        span, within = (lanes, "vectors") if half > lanes else (1, "scalars")
        tables = [self.site.program.table("mirrors", half, to_real, span > 1)]
        for site, x, y, rows, start, stop in self._parts(-(-(half // 2) // span), _CHUNK // lanes):
            site.call(
                "mirror",
                x,
                y,
                tables,
                rows,
                *self.steps,
                half,
                start,
                stop,
                to_real=to_real,
                within=within,
            )

    def _permute(self, order: Pointer, conjugates: bool) -> None:
        for site, x, y, rows, start, stop in self._parts(self.node["factor"], _CHUNK):
            y = y.at(2 * start + 2 * conjugates)
            site.call(
                "permute",
                x,
                y,
                [order.at(start)],
                rows,
                *self.steps,
                stop - start,
                conjugates=conjugates,
            )
