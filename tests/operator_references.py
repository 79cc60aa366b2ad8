"""What the operators with no NumPy counterpart mean, in plain loops over float64 arrays."""

import math
from itertools import product

import numpy as np


def _each(value, rank):
    return list(value) if isinstance(value, list) else [value] * rank


def _pairs(padding, rank):
    return [_each(each, 2) for each in _each(padding, rank)]


def conv(x, w, bias=None, *, stride=1, padding=0, dilation=1, groups=1):
    rank = x.ndim - 2
    stride, dilation = (np.array(_each(each, rank)) for each in (stride, dilation))
    reach = (np.array(w.shape[2:]) - 1) * dilation + 1
    if isinstance(padding, str):
        image = np.array(x.shape[2:])
        totals = np.maximum((-(-image // stride) - 1) * stride + reach - image, 0)
        padding = [[t // 2, t - t // 2][:: 1 if padding == "same" else -1] for t in totals]
    x = np.pad(x, [[0, 0], [0, 0], *_pairs(padding, rank)])
    y = np.zeros((len(x), len(w), *((x.shape[2:] - reach) // stride + 1)))
    for m, at in product(range(len(w)), np.ndindex(y.shape[2:])):
        first, start = m // (len(w) // groups) * w.shape[1], at * stride
        window = x[:, first : first + w.shape[1], *map(slice, start, start + reach, dilation)]
        y[:, m, *at] = np.tensordot(window, w[m], rank + 1) + (0 if bias is None else bias[m])
    return y


def conv_transpose(x, w, bias=None, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    rank, outputs = x.ndim - 2, w.shape[1]
    stride, dilation = (np.array(_each(each, rank)) for each in (stride, dilation))
    reach = (np.array(w.shape[2:]) - 1) * dilation + 1
    uncut = (np.array(x.shape[2:]) - 1) * stride + reach + output_padding
    y = np.zeros((len(x), outputs * groups, *uncut))
    for n, c, *at in np.ndindex(x.shape):
        first, start = c // (len(w) // groups) * outputs, at * stride
        window = map(slice, start, start + reach, dilation)
        y[n, first : first + outputs, *window] += x[n, c, *at] * w[c]
    y = y[..., *(slice(b, e - a) for e, (b, a) in zip(uncut, _pairs(padding, rank)))]
    return y if bias is None else y + per_channel(bias, y)


def _over_windows(function, x, cells):
    """`cells[axis][i]` lists the pixels of window i."""
    y = np.zeros((*x.shape[:2], *map(len, cells)))
    for at in np.ndindex(y.shape[2:]):
        window = x[..., *np.ix_(*(each[i] for each, i in zip(cells, at)))]
        y[..., *at] = function(window.reshape(*x.shape[:2], -1), -1)
    return y


def pool(kind, x, *, size, stride=1, padding=0, dilation=1, ceil_mode=False, **options):
    rank, cells = x.ndim - 2, []
    pads, counts_padding = _pairs(padding, rank), options.get("count_padding")
    steps = (_each(each, rank) for each in (size, stride, dilation))
    for extent, (before, after), k, s, d in zip(x.shape[2:], pads, *steps):
        whole = before + extent + after
        count = (math.ceil if ceil_mode else math.floor)((whole - (k - 1) * d - 1) / s) + 1
        count -= bool(options.get("drop_empty")) and (count - 1) * s >= before + extent
        counted = range(whole) if counts_padding else range(before, before + extent)
        taken = ([i * s + r * d for r in range(k)] for i in range(count))
        cells.append([np.array([c for c in each if c in counted], int) for each in taken])
    function = np.mean if kind == "avg" else lambda v, axis: v.max(axis, initial=-np.inf)
    return _over_windows(function, np.pad(x.astype(float), [[0, 0], [0, 0], *pads]), cells)


def adaptive_pool(function, x, *, size):
    cells = [
        [range(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i in range(m)]
        for n, m in zip(x.shape[2:], _each(size, x.ndim - 2))
    ]
    return _over_windows(function, x, cells)


def per_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def layer_norm(x, scale=1, bias=0, *, axis=-1, epsilon=1e-5):
    axes = tuple(range(axis % x.ndim, x.ndim))
    deviation = np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return (x - x.mean(axes, keepdims=True)) / deviation * scale + bias


def group_norm(x, scale, bias, *, groups=None, epsilon=1e-5):
    grouped = layer_norm(x.reshape(len(x), groups or len(scale), -1), epsilon=epsilon)
    return grouped.reshape(x.shape) * per_channel(scale, x) + per_channel(bias, x)


def softmax(x, *, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def argsort(x, *, axis=-1, descending=False):
    def order(row):
        keys = [(math.isnan(v), 0 if math.isnan(v) else v) for v in row.tolist()]
        return np.array(sorted(range(len(row)), key=keys.__getitem__, reverse=descending), int)

    return np.apply_along_axis(order, axis, x)


def top_k(x, *, k, axis=-1, largest=True):
    positions = argsort(x, axis=axis, descending=largest).take(range(k), axis)
    return np.take_along_axis(x, positions, axis), positions


def scatter(x, places, updates, reduction):
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    y = x.copy()
    for place, update in zip(places, updates, strict=True):
        y[place] = update if reduction == "none" else combine[reduction](y[place], update)
    return y


def scatter_elements(x, indices, updates, *, axis=0, reduction="none"):
    places = [(*at[:axis], i, *at[axis + 1 :]) for at, i in np.ndenumerate(indices)]
    return scatter(x, places, updates.flat, reduction)


def scatter_nd(x, indices, updates, *, reduction="none"):
    places = list(map(tuple, indices.reshape(-1, indices.shape[-1])))
    return scatter(
        x, places, updates.reshape(len(places), *x.shape[indices.shape[-1] :]), reduction
    )


def scatter_slices(reduction, x, updates, index, *, axis=0):
    places = [(*[slice(None)] * axis, i) for i in index]
    return scatter(x, places, np.moveaxis(updates, axis, 0), reduction)


def _kernel(mode, distance, a=-0.75):
    d = abs(distance)
    if mode == "linear":
        return max(1 - d, 0)
    if d <= 1:
        return (a + 2) * d**3 - (a + 3) * d**2 + 1
    return a * d**3 - 5 * a * d**2 + 8 * a * d - 4 * a if d < 2 else 0


def _coordinate(kind, i, old, new, scale, start, end):
    wanted = old * scale
    if kind == "tf_crop_and_resize":
        return (old - 1) * (
            start + i * (end - start) / (wanted - 1) if new > 1 else (start + end) / 2
        )
    if new == 1 and kind in ("align_corners", "pytorch_half_pixel"):
        return 0
    if kind == "align_corners":
        return i * (old - 1) / (wanted - 1)
    offset = old / 2 * (1 - new / wanted) if kind == "half_pixel_symmetric" else 0
    plain = {"asymmetric": i / scale, "tf_half_pixel_for_nn": (i + 0.5) / scale}
    return plain.get(kind, offset + (i + 0.5) / scale - 0.5)


_ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda v: math.ceil(v - 0.5),
    "round_prefer_ceil": lambda v: math.floor(v + 0.5),
}


def resize(x, *, sizes, mode="nearest", coordinates="half_pixel", scales=None, **options):
    roi, beyond = options.get("roi", [0] * 2 * len(sizes)), []
    for n, new in enumerate(sizes):
        axis = x.ndim - len(sizes) + n
        old, matrix = x.shape[axis], np.zeros((new, x.shape[axis]))
        scale = scales[n] if scales else new / old
        narrowing = min(scale, 1) if options.get("antialias") else 1
        for i in range(new):
            place = round(_coordinate(coordinates, i, old, new, scale, *roi[n :: len(sizes)]), 12)
            if coordinates == "tf_crop_and_resize" and not 0 <= place <= old - 1:
                beyond.append((*[slice(None)] * axis, i))
            if mode == "nearest":
                pixel = _ROUNDINGS[options.get("nearest", "round_prefer_floor")](place)
                matrix[i, np.clip(pixel, 0, old - 1)] = 1
                continue
            for pixel in range(old) if options.get("exclude_outside") else range(-50, old + 50):
                weight = _kernel(mode, (pixel - place) * narrowing, options.get("cubic_a", -0.75))
                matrix[i, min(max(pixel, 0), old - 1)] += weight
        matrix /= matrix.sum(1, keepdims=True)
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    for place in beyond:
        x[place] = options.get("outside", 0)
    return x


def grid_sample(x, grid, *, mode="linear", padding="zeros", align_corners=False):
    border = 24
    mirror = "reflect" if align_corners else "symmetric"
    how = {"zeros": "constant", "border": "edge", "reflection": mirror}[padding]
    wide = np.pad(x, [[0, 0], [0, 0], *[[border, border]] * (x.ndim - 2)], how)
    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for n, *at in np.ndindex(grid.shape[:-1]):
        value = wide[n]
        for point, extent in zip(grid[n, *at], x.shape[:1:-1]):
            place = (
                (point + 1) / 2 * (extent - 1) if align_corners else ((point + 1) * extent - 1) / 2
            )
            pixels = range(-border, extent + border)
            weights = [
                p == round(place) if mode == "nearest" else _kernel(mode, p - place) for p in pixels
            ]
            value = value @ np.array(weights, float)
        y[n, :, *at] = value
    return y
