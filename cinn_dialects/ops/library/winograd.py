"""Winograd's kernels for convolutions: fewer products, on tiles that are transformed first.

Each tile of the image and each filter is taken as a polynomial and evaluated at a few points. There
the convolution is one matrix product for each pair of points, and its result is interpolated back.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import Tensor, reduce_axis
from cinn_dialects.ops.library.contractions import biased
from cinn_dialects.ops.registry import UnsuitableError, kernel
from cinn_dialects.ops.shapes import Ints, stage, table
from cinn_dialects.ops.windows import Padding, counts, padded, windows

# With the point at infinity. Near 1 and its reciprocal they round less than whole numbers do.
_POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}
_FEWEST_CHANNELS = 16
_PANELS = (64, 48, 32)


def _matrices(points: Sequence[float], tile: int, taps: int) -> list[np.ndarray]:
    """For the image, the filter and the result, each by point and then by cell."""
    others = [[*points[:n], *points[n + 1 :]] for n in range(len(points))]
    products = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = [np.polyval(np.poly(roots), point) for roots, point in zip(others, points)] + [1]
    powers = [
        np.vstack([np.vander(points, n, increasing=True), np.eye(n)[-1]]) for n in (taps, tile)
    ]
    return [np.array(products), powers[0] / np.array(scales)[:, None], powers[1]]


def _sum(extent: Any, term: Any) -> Any:
    return reduce("sum", term(k := reduce_axis(extent)), k)


def _winograd(
    tile: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    (batch, depth, *image), (filters, _, *sizes) = x.extents, w.extents
    axes = windows(image, sizes, stride, dilation, padding)
    taps, span = sizes[0].const, tile + sizes[0].const - 1
    dense = all(each.stride == each.dilation == 1 and each.size == taps for each in axes)
    wide = min(depth.value or 0, filters.value or 0) >= _FEWEST_CHANNELS
    if not (
        dense and wide and len(axes) == 2 and groups == 1 and span in _POINTS and "float" in x.dtype
    ):
        raise UnsuitableError
    spread, weigh, gather = map(
        table, _matrices(_POINTS[span], tile, taps), (x.dtype, "f64", x.dtype)
    )
    shape = counts(axes)
    rows, columns = (extent.ceildiv(tile) for extent in shape)
    panel = next((width for width in _PANELS if filters % width == 0), filters.const)
    channels = filters // panel, panel

    half = stage(
        [span, taps, filters, depth, 1],
        lambda a, s, m, c, _: _sum(taps, lambda r: weigh[a, r] * w[m, c, r, s].astype("f64")),
    )
    u = stage(
        [span, span, channels[0], depth, panel],
        lambda a, b, p, c, m: _sum(
            taps, lambda s: weigh[b, s] * half[a, s, p * panel + m, c, 0]
        ).astype(x.dtype),
        "filters",
    )
    ends = (
        count * tile + taps - 1 - each.before - each.extent
        for count, each in zip((rows, columns), axes)
    )
    source = padded(x, [(each.before, end) for each, end in zip(axes, ends)])
    down = stage(
        [batch, rows, span, source.extents[3], depth],
        lambda n, y, a, j, c: _sum(span, lambda i: spread[a, i] * source[n, c, y * tile + i, j]),
        "down",
    )
    v = stage(
        [batch, rows, columns, span, span, depth],
        lambda n, y, t, a, b, c: _sum(
            span, lambda j: spread[b, j] * down[n, y, a, t * tile + j, c]
        ),
        "tiles",
    )
    products = stage(
        [batch, rows, columns, span, span, *channels],
        lambda n, y, t, a, b, p, m: _sum(depth, lambda c: v[n, y, t, a, b, c] * u[a, b, p, c, m]),
        "products",
    )
    up = stage(
        [batch, rows, columns, tile, span, *channels],
        lambda n, y, t, i, b, p, m: _sum(
            span, lambda a: gather[a, i] * products[n, y, t, a, b, p, m]
        ),
        "up",
    )
    cells = stage(
        [batch, rows, tile, columns, tile, *channels],
        lambda n, y, i, t, j, p, m: _sum(span, lambda b: gather[b, j] * up[n, y, t, i, b, p, m]),
        "cells",
    )

    def element(n: Any, m: Any, i: Any, j: Any) -> Any:
        return cells[n, i // tile, i % tile, j // tile, j % tile, m // panel, m % panel]

    return biased(stage([batch, filters, *shape], element, "sums"), bias)


for _tile in (2, 4):
    kernel("conv2d", f"winograd{_tile}", stable=_tile == 2)(partial(_winograd, _tile))
