"""Uses of every operator, by family, each with what NumPy makes of it."""

import math
from functools import partial
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
import operator_references as ref


class Case(NamedTuple):
    """The reference takes the same arguments as the operator, with floats as float64."""

    operator: str
    reference: Any
    inputs: tuple
    attrs: dict

    def __str__(self):
        types = ", ".join(f"{each.dtype}{list(each.shape)}" for each in self.inputs)
        return f"{self.operator}({types}) {self.attrs}"

    def expected(self):
        exact = (x.astype(np.float64) if x.dtype.kind == "f" else x for x in self.inputs)
        with np.errstate(all="ignore"):
            results = self.reference(*exact, **self.attrs)
        return list(map(np.asarray, results if isinstance(results, list | tuple) else [results]))


def case(operator, reference, *inputs, **attrs):
    return Case(operator, reference, inputs, attrs)


def given(expected):
    return lambda *_, **__: np.asarray(expected)


_seeds = count()


def floats(*shape):
    return np.asarray(np.random.default_rng(next(_seeds)).standard_normal(shape), np.float32)


def ints(low, high, *shape, dtype=np.int32):
    return np.asarray(np.random.default_rng(next(_seeds)).integers(low, high, shape), dtype)


def f32(*values):
    return np.array(values, np.float32)


REALS = f32(0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3.25, 7, np.nan, np.inf, -np.inf, *floats(8))
FINITE = f32(*REALS[np.isfinite(REALS)], np.nan)
erf, sigmoid = np.vectorize(math.erf), lambda x: 1 / (1 + np.exp(-x))


def extremes(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, info.max, -7, -2, -1, 0, 1, 2, 3, 6, 7, 100]
    return np.array([*values, info.bits - 2, info.bits - 1, info.bits], np.int64).astype(dtype)


def _unsigned(x):
    return x.view(f"u{x.itemsize}")


def _counting(function):
    return lambda x: np.array([function(v, 8 * x.itemsize) for v in _unsigned(x).tolist()], x.dtype)


def _gelu(x, approximate=False):
    tanh = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return x / 2 * (1 + (tanh if approximate else erf(x / math.sqrt(2))))


def unary():
    names = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p floor ceil round trunc sin cos tan sinh"
    names += " cosh tanh asin acos atan asinh acosh atanh abs sign negative reciprocal logical_not"
    others = {
        **{f"is_{name}": getattr(np, f"is{name}") for name in ("nan", "inf", "finite")},
        **{"rsqrt": lambda x: 1 / np.sqrt(x), "erf": erf, "sigmoid": sigmoid},
        **{"relu": lambda x: np.maximum(x, 0), "relu6": lambda x: np.clip(x, 0, 6)},
        **{"mish": lambda x: x * np.tanh(np.logaddexp(x, 0)), "gelu": _gelu},
    }
    for name, function in ({name: getattr(np, name) for name in names.split()} | others).items():
        yield case(name, function, REALS)
    yield case("softplus", lambda x: np.logaddexp(x, 0), f32(*REALS, 100))
    yield case("gelu", _gelu, FINITE, approximate=True)
    yield case("swish", lambda x, beta: x * sigmoid(beta * x), FINITE, beta=1.5)
    yield case("hard_sigmoid", lambda x: np.clip(x / 5 + 0.5, 0, 1), REALS)
    yield case("hard_swish", lambda x: x * np.clip(x + 3, 0, 6) / 6, FINITE)
    yield case("leaky_relu", lambda x, slope: np.where(x < 0, x * slope, x), REALS, slope=2)
    yield case("elu", lambda x, alpha: np.where(x < 0, np.expm1(x) * alpha, x), REALS, alpha=0.5)
    yield case("clip", lambda x, low, high: np.clip(x, low, high), REALS, low=-1, high=0.75)
    yield case("clip", lambda x, **_: np.maximum(x, 1), extremes(np.int8), low=1, high=np.inf)
    yield case("scale", lambda x, **_: x * 3 + 0.5, REALS, scale=3, bias=0.5)
    after = {"scale": 3.0, "bias": 2, "bias_after_scale": False}
    yield case("scale", lambda x, **_: (x + 2) * 3, extremes(np.int32), **after)
    yield case("dropout_infer", lambda x, **_: x * 0.75, REALS, probability=0.25)
    yield case("dropout_infer", given(REALS), REALS, implementation="upscale_in_train")
    yield case("floor", lambda x: x, extremes(np.int64))
    yield case("is_finite", np.isfinite, extremes(np.int32))
    yield case("bitwise_not", np.invert, extremes(np.int16))
    yield case("cast", given(np.int8([0, 127, -128, -1])), f32(np.nan, 300, -300, -1.5), dtype="i8")
    for dtype in (np.uint8, np.int64):
        yield case("popc", _counting(lambda v, _: v.bit_count()), extremes(dtype))
        yield case("clz", _counting(lambda v, bits: bits - v.bit_length()), extremes(dtype))


def _integer_power(x, y):
    def power(a, b):
        return pow(a, b, 1 << 64) if b >= 0 else pow(a, -b, 1 << 64) * (abs(a) == 1)

    return np.vectorize(power, [np.uint64])(x.astype(object), y.astype(object)).astype(x.dtype)


def binary():
    names = "add subtract multiply divide mod pow atan2 equal not_equal greater_equal less_equal"
    others = {"remainder": np.fmod, "max": np.maximum, "min": np.minimum}
    others |= {"greater_than": np.greater, "less_than": np.less, "is_close": np.isclose}
    for name, function in ({name: getattr(np, name) for name in names.split()} | others).items():
        yield case(name, function, REALS[:, None], REALS)
    of_integers = {
        **{name: getattr(np, name) for name in ("left_shift", "right_shift")},
        "logical_right_shift": lambda x, y: (_unsigned(x) >> _unsigned(y)).view(x.dtype),
        "trunc_divide": lambda x, y: (x - np.fmod(x, y)) // y,
        "pow": _integer_power,
    }
    for (name, function), dtype in product(of_integers.items(), (np.uint8, np.int64)):
        yield case(name, function, extremes(dtype)[:, None], extremes(dtype))
    bits = (f"{kind}_{word}" for kind in ("logical", "bitwise") for word in ("and", "or", "xor"))
    for name in ("floor_divide", "mod", "fmod", *bits):
        x = extremes(np.int32)
        yield case(name.replace("fmod", "remainder"), getattr(np, name), x[:, None], x)
    yield case("add", lambda x, y, axis: x + y[:, None], floats(2, 3, 4), floats(3), axis=1)
    yield case("subtract", lambda x, y, axis: x[:, None] - y, floats(2), floats(2, 3), axis=0)
    yield case("multiply", np.multiply, floats(), floats(0, 3))
    yield case("prelu", lambda x, a: np.where(x < 0, x * a, x), floats(2, 3, 4), floats(3, 1))
    yield case("select", np.where, floats(3, 1) > 0, floats(3, 4), floats())
    yield case("sum", lambda *xs: sum(xs), floats(3, 1), floats(4), floats(2, 1, 1))
    yield case("is_close", np.isclose, REALS[:, None], REALS, rtol=0.25, atol=0.5, equal_nan=True)


def _reducing(function):
    return lambda x, axes=None, keepdims=False: function(
        x, None if axes is None else tuple(axes), keepdims=keepdims
    )


def _cumsum(x, axis=-1, exclusive=False, reverse=False):
    turn = partial(np.flip, axis=axis if reverse else ())
    return turn(np.cumsum(turn(x), axis, x.dtype)) - x * exclusive


def reductions():
    x, ties = floats(3, 4, 5), ints(0, 3, 4, 7)
    for name in ("sum", "prod", "max", "min", "mean"):
        yield case(f"reduce_{name}", _reducing(getattr(np, name)), x, axes=[-1, 0], keepdims=True)
    yield case("reduce_sum", _reducing(np.sum), x)
    yield case("reduce_sum", _reducing(np.sum), x, axes=[])
    yield case("reduce_prod", _reducing(np.prod), floats(3, 0), axes=[1])
    yield case("reduce_mean", given(np.int8(-126)), np.int8([-128, -127, -124]))
    yield case("reduce_all", _reducing(np.all), ties, axes=[0])
    yield case("reduce_any", _reducing(np.any), ties > 1, axes=[0])
    yield case("argmax", np.argmax, ties, axis=0, keepdims=True)
    yield case("argmin", np.argmin, REALS)
    yield case("argmax", lambda x, last: 6 - x[:, ::-1].argmax(1), ties, last=True)
    yield case("cumsum", _cumsum, x, axis=1)
    yield case("cumsum", _cumsum, x, axis=0, exclusive=True, reverse=True)
    yield case("cumsum", _cumsum, ties, exclusive=True)
    yield case("cumsum", _cumsum, np.full(100_000, 0.1, np.float32))
    yield case("cumprod", np.cumprod, x, axis=1)
    yield case("cumprod", given([12, 4, 1]), f32(2, 3, 4), exclusive=True, reverse=True)
    yield case("softmax", ref.softmax, x * 100, axis=1)
    yield case("softmax", given([0.5, 0, 0.5]), f32(0, -np.inf, 0))
    yield case("softmax", ref.softmax, floats(2, 0))
    yield case("log_softmax", lambda x: np.log(ref.softmax(x)), x * 100)


def _batch_norm(x, *parameters, epsilon):
    scale, bias, mean, variance = (ref.per_channel(each, x) for each in parameters)
    return (x - mean) / np.sqrt(variance + epsilon) * scale + bias


def norms():
    x, scale, bias = floats(2, 16, 3, 5), floats(16), floats(16)
    yield case("batch_norm", _batch_norm, x, scale, bias, floats(16), abs(floats(16)), epsilon=0.1)
    yield case("layer_norm", ref.layer_norm, x, floats(3, 5), floats(5), axis=2, epsilon=0.1)
    yield case("layer_norm", ref.layer_norm, f32(40000, 40001, 40002, 40003))
    yield case("rms_norm", lambda x, s: x * s / np.sqrt((x * x).mean() + 1e-5), scale, bias)
    yield case("group_norm", ref.group_norm, x, scale, bias, groups=4)
    yield case("group_norm", ref.group_norm, floats(3, 16), scale, bias, groups=2)
    yield case("instance_norm", ref.group_norm, x, scale, bias, epsilon=0.1)


def pooling():
    x, ceil = floats(2, 16, 6, 7), {"stride": 2, "padding": 1, "ceil_mode": True}
    most, mean = partial(ref.pool, "max"), partial(ref.pool, "avg")
    yield case("max_pool", most, -abs(x), size=3, stride=2, padding=1)
    yield case("max_pool", most, x, size=2, **ceil)
    yield case("max_pool", most, ints(-9, 0, 1, 2, 9), size=3, dilation=2, padding=[[2, 1]])
    row = f32(-np.inf, -np.inf, 3, 3, np.nan, 9).reshape(1, 1, 6)
    yield case("max_pool_indices", given([[[0, 2, 4]]]), row, size=3, stride=2, padding=1)
    yield case("avg_pool", mean, x, size=[2, 3], stride=2)
    yield case("avg_pool", mean, x, size=2, drop_empty=True, **ceil)
    yield case("avg_pool", mean, x, size=3, count_padding=True, **ceil)
    yield case("avg_pool", mean, floats(1, 2, 4, 5, 6), size=2, dilation=[1, 2, 3], padding=1)
    yield case("adaptive_avg_pool", partial(ref.adaptive_pool, np.mean), x, size=[3, 5])
    yield case("adaptive_max_pool", partial(ref.adaptive_pool, np.max), x, size=[8, 3])
    whole = x.mean((2, 3), np.float64, keepdims=True)
    yield case("pool2d", given(whole), x, pooling_type="avg", ksize=2, global_pooling=True)
    yield case("pool2d", given(whole), x, pooling_type="avg", ksize=[8, 7], strides=3)
    yield case(
        "pool2d",
        lambda x, **_: most(x, size=2, padding=1),
        x,
        pooling_type="max",
        ksize=2,
        paddings=1,
    )


def products():
    shapes = (
        ([5], [5]),
        ([5], [2, 5, 3]),
        ([2, 4, 5], [5]),
        ([2, 1, 4, 5], [3, 5, 6]),
        ([4, 0], [0, 4]),
    )
    for left, right in shapes:
        yield case("matmul", np.matmul, floats(*left), floats(*right))
    both = {"trans_x": True, "trans_y": True}
    yield case("matmul", lambda x, y, **_: x.mT @ y.mT, floats(2, 5, 4), floats(3, 5), **both)
    yield case("matmul", lambda x, y, **_: y @ x, floats(5), floats(3, 5), **both)
    columns = {"x_num_col_dims": 2, "y_num_col_dims": 2}
    yield case(
        "mul", lambda x, y, **_: np.tensordot(x, y), floats(2, 3, 4, 5), floats(4, 5, 2), **columns
    )
    equations = {
        "bij, bjk -> bik": [(2, 3, 4), (1, 4, 5)],
        "...ii->...i": [(2, 3, 3)],
        "d...a,...Ba": [(2, 6, 1, 3), (4, 5, 3)],
        "ij,jk,kl,l->": [(2, 3), (3, 4), (4, 5), (5,)],
    }
    for text, shapes in equations.items():
        operands = (floats(*shape) for shape in shapes)
        yield case(
            "einsum", lambda *xs, equation: np.einsum(equation, *xs), *operands, equation=text
        )


def convolutions():
    x, conv, transposed = floats(2, 16, 6, 7), ref.conv, ref.conv_transpose
    pixels, filters = (
        ints(0, 256, 2, 7, 6, 5, dtype=np.uint8),
        ints(-128, 128, 16, 7, 3, 3, dtype=np.int8),
    )
    yield case(
        "conv2d_u8_i8",
        lambda x, w, **a: conv(x * 1.0, w, **a).astype(np.int32),
        pixels,
        filters,
        padding=1,
    )
    yield case("matmul_u8_i8", lambda x, y: x.astype(np.int32) @ y, pixels[..., :3], filters[0])
    yield case("conv2d", conv, floats(2, 3, 9), floats(4, 3, 4), stride=2, padding="same_lower")
    yield case("conv2d", conv, x, floats(8, 16, 2, 3), stride=[1, 2], dilation=2, padding="same")
    yield case(
        "conv2d", conv, x, floats(32, 4, 3, 3), floats(32), groups=4, padding=[[0, 2], [1, 0]]
    )
    yield case("conv2d", conv, floats(1, 2, 4, 5, 6), floats(3, 2, 2, 3, 1), padding=[1, 0, 1])
    yield case("depthwise_conv2d", partial(conv, groups=16), x, floats(32, 1, 3, 3), stride=2)
    yield case("conv2d_transpose", transposed, x, floats(16, 16, 2, 2), floats(16), stride=2)
    steps = {"stride": [3, 4], "dilation": [2, 6], "output_padding": [2, 1], "groups": 2}
    yield case(
        "conv2d_transpose", transposed, x, floats(16, 4, 4, 3), padding=[[1, 0], [2, 3]], **steps
    )
    yield case(
        "conv2d_transpose", transposed, floats(1, 2, 2, 3, 2), floats(2, 3, 2, 1, 3), stride=2
    )


def _reshaped(x, shape):
    return x.reshape(shape)


def _slices(x, axes, starts, ends, steps=None):
    parts = dict(zip(axes, map(slice, starts, ends, steps or [1] * len(axes))))
    return tuple(parts.get(axis, slice(None)) for axis in range(x.ndim))


def _assigned(x, update, **bounds):
    x[_slices(x, **bounds)] = update
    return x


def _pad(x, pads, mode="constant", value=0):
    cut = x[tuple(slice(max(-b, 0), n + min(a, 0)) for n, (b, a) in zip(x.shape, pads))]
    return np.pad(cut, np.maximum(pads, 0), mode, **({"constant_values": value} if value else {}))


def shapes():
    x, image = floats(2, 3, 4), floats(1, 16, 3, 4)
    yield case("full", given(np.full((2, 3), -1, np.int8)), shape=[2, 3], value=-1, dtype="i8")
    yield case("arange", given([10, 7, 4, 1]), start=10, stop=0, step=-3)
    yield case("arange", given([0.5, 0.75, 1]), start=0.5, stop=1.1, step=0.25, dtype="f32")
    for name in ("identity", "layout"):
        yield case(name, lambda x: x, x)
    yield case("transpose", np.transpose, image, axes=[2, 0, 3, 1])
    yield case("reshape", _reshaped, image, shape=[2, 8, -1, 6])
    yield case("flatten", lambda x, start: x.reshape(2, 12), x, start=1)
    yield case("squeeze", np.squeeze, image)
    yield case("expand_dims", lambda x, axes: np.expand_dims(x, axes), x, axes=[-1, 1])
    yield case("broadcast_to", np.broadcast_to, floats(3, 1), shape=[2, 3, 4])
    joined = [image, floats(1, 0, 3, 4), floats(1, 8, 3, 4), image]
    yield case("concat", lambda *xs, axis: np.concatenate(xs, axis), *joined, axis=1)
    yield case("stack", lambda *xs, axis: np.stack(xs, axis), x, floats(2, 3, 4), axis=-1)
    yield case("split", lambda x, **_: np.split(x, 2, 1), image, sections=2, axis=1)
    yield case("split", lambda x, **_: np.split(x, [1, 1], 2), x, sections=[1, 0, -1], axis=-1)
    backward = {"axes": [2, 1], "starts": [-1, 1], "ends": [-(2**63), 2**63 - 1], "steps": [-2, 1]}
    for bounds in (backward, {"axes": [0], "starts": [5], "ends": [1]}):
        yield case("slice", lambda x, **bounds: x[_slices(x, **bounds)], x, **bounds)
    yield case("slice_assign", _assigned, x, floats(2, 2), **backward)
    yield case("flip", lambda x, axes: np.flip(x, axes), x, axes=[0, -1])
    yield case("repeat", np.repeat, image, repeats=3, axis=1)
    yield case("tile", lambda x, repeats: np.tile(x, repeats), x, repeats=[2, 1, 1, 3])
    yield case(
        "roll", lambda x, shifts, axes: np.roll(x, shifts, axes), x, shifts=[-5, 1], axes=[1, 2]
    )
    yield case("pad", _pad, x, pads=[[1, 0], [-1, 2], [0, -1]], value=1.5)
    for mode in ("edge", "reflect", "wrap"):
        yield case("pad", _pad, image, pads=[[1, 0], [0, 0], [2, 1], [-1, 9]], mode=mode)
    yield case("triu", np.triu, x, k=1)
    yield case("tril", np.tril, x > 0, k=-1)


def indexing():
    x, rows = floats(4, 5, 3), ints(-4, 4, 2, 3, 2)
    yield case("gather", np.take, x, ints(-5, 5, 2, 3, dtype=np.int8), axis=1)
    yield case("gather", partial(np.take, axis=0), x, np.array(-1))
    yield case("gather_elements", np.take_along_axis, x, ints(-5, 5, 4, 7, 3), axis=1)
    yield case("gather_nd", lambda x, i: x[i[..., 0], i[..., 1]], x, rows)
    yield case(
        "gather_nd", lambda x, i, **_: x[range(4), i[:, 0]], x, ints(0, 5, 4, 1), batch_dims=1
    )
    ids = np.array([[0, 2], [3, 2]])
    yield case(
        "lookup_table", lambda t, i, **_: t[i] * (i != 2)[..., None], x[0], ids, padding_idx=2
    )
    yield case("lookup_table", lambda table, i: table[i], x[0], ids)
    hot = np.int32([[7, 7, 7], [5, 7, 7], [7, 5, 7]])
    yield case(
        "one_hot", given(hot), np.array([1, -1, 3]), depth=3, on=5, off=7, axis=0, dtype="i32"
    )
    for reduction in ("none", "add", "mul", "max", "min"):
        operands = x, ints(-5, 5, 3, 6, 3), floats(3, 6, 3)
        yield case("scatter_elements", ref.scatter_elements, *operands, axis=1, reduction=reduction)
    for reduction in ("none", "add"):
        yield case("scatter_nd", ref.scatter_nd, x, rows, floats(2, 3, 3), reduction=reduction)
    yield case("scatter_nd", ref.scatter_nd, x, ints(0, 1, 0, 1), floats(0, 5, 3))
    for name, reduction in ("scatter_assign", "none"), ("scatter_add", "add"):
        operands = floats(1, 16, 2, 3), floats(1, 20, 2, 3), ints(-16, 16, 20)
        yield case(name, partial(ref.scatter_slices, reduction), *operands, axis=1)


def sorting():
    x = np.random.default_rng(0).choice(REALS, (3, 37))
    yield case("sort", np.sort, x)
    yield case("argsort", ref.argsort, x, descending=True)
    yield case("argsort", ref.argsort, ints(0, 4, 2, 8, 3), axis=1)
    yield case("sort", np.sort, floats(3, 1))
    yield case("top_k", ref.top_k, x, k=5)
    yield case("top_k", ref.top_k, x, k=0)
    long = np.random.default_rng(0).choice(REALS, (2101, 2))
    yield case("argsort", ref.argsort, long, axis=0, descending=True)
    # Where nearly all keys are the worst, they meet what fills up the last group.
    sparse = np.full((2, 301), np.nan, np.float32)
    sparse[0, [7, 150, 300]], sparse[1] = [np.inf, 1, np.inf], long[:301, 0]
    yield case("top_k", ref.top_k, sparse, k=6, largest=False)
    yield case("top_k", ref.top_k, ints(0, 999, 2101, 2), k=20, axis=0)
    yield case("top_k", ref.top_k, ints(0, 2, 6, 2) > 0, k=1, axis=0, largest=False)


def sampling():
    x, resize = floats(1, 8, 5, 6), partial(case, "resize", ref.resize)
    yield resize(x, sizes=[10, 18], coordinates="asymmetric", nearest="floor")
    yield resize(ints(0, 99, 4, 6), sizes=[8, 3])
    yield resize(x, sizes=[9, 1], coordinates="align_corners", nearest="round_prefer_ceil")
    yield resize(
        x, sizes=[3, 10], coordinates="tf_half_pixel_for_nn", nearest="ceil", scales=[0.7, 1.7]
    )
    yield resize(x, sizes=[10, 12], mode="linear")
    yield resize(x, sizes=[1, 7], mode="cubic", coordinates="pytorch_half_pixel")
    yield resize(x, sizes=[3], mode="linear", coordinates="half_pixel_symmetric", scales=[0.6])
    yield resize(
        floats(2, 11), sizes=[3], mode="cubic", antialias=True, exclude_outside=True, cubic_a=-0.5
    )
    crop = {"coordinates": "tf_crop_and_resize", "roi": [0.25, 0.5, 1.5, 0.75], "outside": 9.0}
    yield resize(x, sizes=[4, 1], mode="linear", **crop)
    sample = partial(case, "grid_sample", ref.grid_sample)
    yield sample(floats(2, 8, 4, 5), floats(2, 3, 4, 2))
    yield sample(x, floats(1, 3, 4, 2), mode="cubic", padding="reflection", align_corners=True)
    yield sample(x, floats(1, 3, 4, 2), mode="nearest", padding="reflection")
    yield sample(floats(1, 2, 3, 4, 2), floats(1, 2, 1, 3, 3), padding="border")


def _parts(z):
    return np.stack([z.real, z.imag], -1)


def _frames(x, size, hop):
    return np.lib.stride_tricks.sliding_window_view(x, size, -1)[..., ::hop, :]


def fourier():
    x, z, unit = floats(2, 12), floats(2, 5, 2), np.array([1, 1j])
    yield case("fft", lambda z: _parts(np.fft.fft(z @ unit)), z)
    yield case("ifft", lambda z: _parts(np.fft.ifft(z @ unit)), z)
    yield case("rfft", lambda x: _parts(np.fft.rfft(x)), x)
    yield case("irfft", lambda z: np.fft.irfft(z @ unit), z)
    yield case("magnitude", lambda z: abs(z @ unit), z)
    yield case("frame", _frames, x, size=4, hop=3)
    yield case("stft", lambda x, **a: _parts(np.fft.rfft(_frames(x, **a)).mT), x, size=4, hop=3)


_FAMILIES = unary, binary, reductions, norms, pooling, products, convolutions, shapes, indexing
FAMILIES = {family.__name__: list(family()) for family in (*_FAMILIES, sorting, sampling, fourier)}
