"""Seeded random graphs must agree with float64 NumPy, whichever passes, places and back end run.

    python tests/random_graphs.py FIRST COUNT [--all-in-c]

Every variant of a seed runs on the NumPy back end. Three of them run in C, or all with the flag.
"""

import math
import random
import sys
import traceback
from typing import NamedTuple

import graph_reference as reference
import numpy as np

import cinn_dialects as cinn

OPTIONAL = [
    f"cinn-{name}"
    for name in (
        *("drop-dead", "fold-constants", "clean-up", "merge-common", "recognise", "fold-scales"),
        *("pick-kernels", "fuse"),
    )
]
LAYOUTS = ("plain", "NHWC", "NCHWc", "NCHW8c")
VARIANTS = [
    {},
    {"without": OPTIONAL},
    *({"without": [name]} for name in OPTIONAL),
    *({"places": [f"host/any/{layout}"]} for layout in LAYOUTS),
    {"places": ["host/f64/NHWC"]},
]
CHANNELS = (1, 3, 8, 8, 16, 24, 24, 32, 96, 128)
TOLERANCE, MOST_ELEMENTS = 1e-4, 40_000

UNARY = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "tanh": np.tanh,
    "abs": np.abs,
    "negative": np.negative,
    "sigmoid": reference.sigmoid,
    "gelu": reference.gelu,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "identity": lambda x: x,
    "dropout_infer": lambda x: x / 2,
}
BINARY = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "max": np.maximum}


class Value(NamedTuple):
    variable: object
    exact: np.ndarray

    @property
    def shape(self):
        return self.exact.shape

    @property
    def ndim(self):
        return self.exact.ndim


class RandomGraph:
    """Each step takes a value, and gives another or None if that value does not suit it."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.net, self.inputs, self.shared = cinn.NetBuilder(), [], {}
        pick = self.random.choice
        shape = [pick((1, 1, 2)), pick(CHANNELS), pick((1, 4, 7, 9)), pick((1, 5, 8, 17))]
        if self.chance(0.3):
            shape = [*pick(([], [2], [2, 3])), pick((1, 5, 16)), pick(CHANNELS)]
        self.values = [self.input(shape)]
        for _ in range(self.random.randint(3, 12)):
            self.grow()
        kept = [*self.random.choices(self.values, k=pick((0, 0, 1, 2))), self.values[-1]]
        self.program = self.net.build([each.variable for each in kept])
        self.expected = [each.exact for each in kept]

    def grow(self):
        while True:
            x = self.values[-1] if self.chance(0.8) else self.random.choice(self.values)
            if made := self.random.choice(STEPS)(self, x):
                break
        if (largest := float(np.abs(made.exact).max())) > 16:
            made = self.apply("scale", made.exact * (4 / largest), made, scale=4 / largest)
        self.values += [made] * (made.exact.size <= MOST_ELEMENTS)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def input(self, shape, dtype="float32"):
        self.inputs.append((self.numbers.standard_normal(shape) * 2).astype(dtype))
        return Value(self.net.create_input(dtype, shape), self.inputs[-1].astype(float))

    def constant(self, array):
        array = np.asarray(array, np.float32)
        return Value(self.net.constant(array), array.astype(float))

    def weight(self, *shape, terms=1, is_positive=False):
        if (key := (shape, terms, is_positive)) not in self.shared or self.chance():
            array = self.numbers.standard_normal(shape) / math.sqrt(terms)
            self.shared[key] = self.constant(abs(array) + 0.5 if is_positive else array)
        return self.shared[key]

    def apply(self, op_type, exact, *operands, **attrs):
        (variable,) = self.net.custom_instr(op_type, [each.variable for each in operands], attrs)
        assert variable.shape == np.shape(exact), (op_type, variable, np.shape(exact))
        return Value(variable, np.asarray(exact))

    def combine(self, name, *pair):
        a, b = pair if self.chance() else reversed(pair)
        return self.apply(name, BINARY[name](a.exact, b.exact), a, b)

    def like(self, x):
        """An earlier value that broadcasts to the shape of another, or else a new input."""
        fitting = [
            each
            for each in self.values
            if each.ndim <= x.ndim
            and all(a in (1, b) for a, b in zip(each.shape[::-1], x.shape[::-1]))
        ]
        return self.random.choice(fitting) if fitting and self.chance(0.8) else self.input(x.shape)

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def unary(self, x):
        name = self.random.choice(list(UNARY))
        return self.apply(name, UNARY[name](x.exact), x)

    def binary(self, x):
        return self.combine(self.random.choice(list(BINARY)), x, self.like(x))

    def diamond(self, x):
        return self.combine("add", self.unary(x), self.affine(self.unary(x)))

    def affine(self, x):
        axis = self.random.choice((min(1, x.ndim - 1), x.ndim - 1, self.axis(x)))
        shape = [x.shape[axis], *[1] * (x.ndim - axis - 1)] if self.chance(0.7) else []
        kind = self.random.choice(("add", "subtract", "multiply", "divide", "scale", "axis"))
        if kind == "scale":
            scale, bias = self.random.choice((1, -0.5, 3)), self.random.choice((0, 0.25))
            x = self.apply(kind, x.exact * scale + bias, x, scale=scale, bias=bias)
        elif kind == "divide":
            by = self.weight(*shape, is_positive=True)
            x = self.apply(kind, x.exact / by.exact, x, by)
        elif kind == "axis":
            line = self.weight(x.shape[axis])
            exact = x.exact + line.exact.reshape(-1, *[1] * (x.ndim - axis - 1))
            x = self.apply("add", exact, x, line, axis=axis)
        else:
            x = self.combine(kind, x, self.weight(*shape))
        return self.affine(x) if self.chance(0.3) else x

    def batch_norm(self, x):
        if x.ndim < 2:
            return None
        given = [self.weight(x.shape[1], is_positive=n == 3) for n in range(4)]
        exact = reference.batch_norm(x.exact, *(each.exact for each in given))
        return self.apply("batch_norm", exact, x, *given)

    def convolution(self, x):
        if x.ndim != 4 or x.shape[1] > 256:
            return None
        pick, channels = self.random.choice, x.shape[1]
        groups = pick([1, 1, 1, channels, *(n for n in (2, 4) if channels % n == 0)])
        filters = pick([n for n in (*CHANNELS, channels) if n % groups == 0])
        size, attrs = pick((1, 1, 2, 3, 3)), {"stride": pick((1, 1, 2)), "groups": groups}
        terms = channels // groups * size * size
        if self.chance(0.2):
            name, w = (
                "conv2d_transpose",
                self.weight(channels, filters // groups, size, size, terms=terms),
            )
            attrs["padding"] = int(size == 3 and self.chance())
        else:
            name, w = "conv2d", self.weight(filters, channels // groups, size, size, terms=terms)
            attrs["dilation"] = pick((1, 1, 1, 2))
            reach = (size - 1) * attrs["dilation"] + 1
            attrs["padding"] = reach // 2 if reach > min(x.shape[2:]) else pick((0, reach // 2))
        exact = getattr(reference, name)(x.exact, w.exact, **attrs)
        if name == "conv2d" and groups == channels and self.chance():
            name, _ = "depthwise_conv2d", attrs.pop("groups")
        bias = [self.weight(filters)] * self.chance()
        exact = exact + sum(each.exact[:, None, None] for each in bias)
        y = self.apply(name, exact, x, w, *bias, **attrs)
        return pick((self.batch_norm, self.affine, self.unary))(y) if self.chance(0.6) else y

    def matmul(self, x):
        if x.ndim < 2:
            return None
        trans_x, trans_y = self.chance(0.2), self.chance(0.3)
        left = x.exact.mT if trans_x else x.exact
        shape = [left.shape[-1], self.random.choice(CHANNELS)][:: -1 if trans_y else 1]
        w = self.weight(*shape, terms=left.shape[-1])
        if self.chance(0.25) and x.shape[-2] <= 128:
            w, trans_y = self.transposed(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]), trans_x
        exact = left @ (w.exact.mT if trans_y else w.exact)
        y = self.apply("matmul", exact, x, w, trans_x=trans_x, trans_y=trans_y)
        return self.affine(y) if self.chance() else y

    def pool(self, x):
        if x.ndim != 4 or min(x.shape[2:]) < 2:
            return None
        size = self.random.choice((2, 3))
        attrs = {"size": size, "stride": self.random.choice((1, 2)), "padding": size - 2}
        cells = reference.windows(x.exact, **attrs, border=np.nan)
        name, over = self.random.choice((("max_pool", np.nanmax), ("avg_pool", np.nanmean)))
        return self.apply(name, over(cells, (4, 5)), x, **attrs)

    def reduction(self, x):
        axes = (2, 3) if x.ndim == 4 and self.chance(0.7) else (self.axis(x),)
        kind, keepdims = self.random.choice(("mean", "max", "sum")), x.ndim < 2 or self.chance(0.7)
        exact = getattr(x.exact, kind)(axes, keepdims=keepdims)
        y = self.apply(f"reduce_{kind}", exact, x, axes=axes, keepdims=keepdims)
        return self.combine("multiply", x, self.unary(y)) if keepdims and self.chance() else y

    def norm(self, x):
        axis = self.axis(x)
        if self.chance():
            return self.apply("softmax", reference.softmax(x.exact, axis), x, axis=axis)
        name, scale = self.random.choice(("layer_norm", "rms_norm")), self.weight(x.shape[-1])
        exact = getattr(reference, name)(x.exact, 0.1, tuple(range(axis, x.ndim))) * scale.exact
        return self.apply(name, exact, x, scale, axis=axis, epsilon=0.1)

    def written_out(self, x):
        """A layer norm or a GELU, as an exporter gives it."""
        net, v = self.net, x.variable
        if self.chance():
            gate = net.add(net.erf(net.divide(v, math.sqrt(2))), 1.0)
            return Value(net.multiply(net.multiply(v, gate), 0.5), reference.gelu(x.exact))
        axis = self.random.choice((-1, -1, self.axis(x)))
        centred = net.subtract(v, net.reduce_mean(v, [axis], True))
        variance = net.reduce_mean(net.pow(centred, 2.0), [axis], True)
        y = net.divide(centred, net.sqrt(net.add(variance, 0.1)))
        return self.affine(Value(y, reference.layer_norm(x.exact, 0.1, axis)))

    def reshape(self, x):
        axis, size = self.axis(x), x.exact.size
        shapes = [(*x.shape[:axis], -1), (-1, *x.shape[axis:]), x.shape[::-1]]
        shapes += [each.shape for each in self.values if each.exact.size == size]
        exact = x.exact.reshape(self.random.choice([each for each in shapes if len(each) <= 5]))
        return self.apply("reshape", exact, x, shape=exact.shape)

    def transposed(self, x, axes):
        return self.apply("transpose", x.exact.transpose(axes), x, axes=axes)

    def transpose(self, x):
        y = self.transposed(x, axes := self.random.sample(range(x.ndim), x.ndim))
        if self.chance():
            return y
        y = self.random.choice((self.unary, self.affine, self.diamond, self.binary))(y)
        return self.transposed(y, np.argsort(axes))

    def cast(self, x):
        if self.chance():
            wide = self.unary(self.apply("cast", x.exact, x, dtype="f64"))
            return self.apply("cast", wide.exact, wide, dtype="f32")
        y = self.input(x.shape, "int8")
        for dtype in (self.random.choice(("i16", "i64", "f64")), "f32"):
            y = self.apply("cast", y.exact, y, dtype=dtype)
        return self.combine("add", x, y)

    def concat(self, x):
        axis = 1 if x.ndim == 4 and self.chance(0.7) else self.axis(x)
        rest = np.delete(x.shape, axis).tolist()
        fitting = [
            each
            for each in (*self.values, x)
            if each.ndim == x.ndim and np.delete(each.shape, axis).tolist() == rest
        ]
        parts = [x, *self.random.choices(fitting, k=self.random.randint(0, 2))]
        return self.apply(
            "concat", np.concatenate([p.exact for p in parts], axis), *parts, axis=axis
        )

    def slice(self, x):
        axis = 1 if x.ndim == 4 and self.chance(0.7) else self.axis(x)
        n = x.shape[axis]
        spans = [(0, n, 1), (n // 2, n, 1), (n // 3, n, 2), (0, n - n // 4, 1), (n, -n - 1, -1)]
        start, end, step = self.random.choice(spans)
        exact = x.exact.take(range(n)[start:end:step], axis)
        return self.apply("slice", exact, x, axes=[axis], starts=[start], ends=[end], steps=[step])

    def pad(self, x):
        pads = [[self.random.randint(0, 2) * (a >= 2) for _ in "ab"] for a in range(x.ndim)]
        value = self.random.choice((0, 0, 1.5))
        y = self.apply(
            "pad", np.pad(x.exact, pads, constant_values=value), x, pads=pads, value=value
        )
        return self.convolution(y) or y

    def broadcast(self, x):
        shape = [self.random.choice((1, 3, 8)) if extent == 1 else extent for extent in x.shape]
        return self.apply("broadcast_to", np.broadcast_to(x.exact, shape), x, shape=shape)

    def rearranged(self, x):
        axis = self.axis(x)
        picks = self.numbers.integers(-x.shape[axis], x.shape[axis], self.random.choice((1, 8)))
        if self.chance(0.3):
            indices = Value(self.net.constant(picks), picks)
            return self.apply("gather", x.exact.take(picks, axis), x, indices, axis=axis)
        name, attrs = self.random.choice((("repeat", {"repeats": 2}), ("cumsum", {}), ("sort", {})))
        return self.apply(
            name, getattr(np, name)(x.exact, axis=axis, **attrs), x, axis=axis, **attrs
        )

    def split(self, x):
        if x.shape[axis := self.axis(x)] % 2:
            return None
        low, high = map(Value, self.net.split(x.variable, 2, axis), np.split(x.exact, 2, axis))
        self.values.append(low)
        return self.combine("multiply", low, self.unary(high)) if self.chance() else high

    def image_wide(self, x):
        if x.ndim < 4:
            return None
        if self.chance():
            exact = x.exact.repeat(2, -2).repeat(2, -1)
            return self.apply("resize", exact, x, sizes=exact.shape[-2:], mode="nearest")
        groups = self.random.choice([n for n in (1, 2, 8, x.shape[1]) if x.shape[1] % n == 0])
        scale, bias = self.weight(x.shape[1]), self.weight(x.shape[1])
        exact = reference.layer_norm(x.exact.reshape(x.shape[0], groups, -1), 0.1).reshape(x.shape)
        exact = reference.batch_norm(exact, scale.exact, bias.exact, 0, 1, 0)
        return self.apply("group_norm", exact, x, scale, bias, groups=groups, epsilon=0.1)

    def selected(self, x):
        y = self.like(x)
        condition = self.apply("less_than", x.exact < y.exact, x, y)
        return self.apply("select", np.minimum(x.exact, y.exact), condition, x, y)

    def shuffled(self, x):
        """Channels change places by way of five axes."""
        if x.ndim != 4 or x.shape[1] % 2:
            return None
        exact = x.exact.reshape(x.shape[0], -1, 2, *x.shape[2:])
        y = self.unary(self.apply("reshape", exact, x, shape=exact.shape))
        y = self.transposed(y, [0, 2, 1, 3, 4])
        return self.apply("reshape", y.exact.reshape(x.shape), y, shape=x.shape)

    def computed_weight(self, x):
        """Work for the constant folder."""
        w = self.transposed(self.unary(self.weight(*x.shape[-2:][::-1])), [1, 0][-min(x.ndim, 2) :])
        return self.combine("multiply", x, w)


_WEIGHTS = {"convolution": 8, "matmul": 2, "binary": 3, "affine": 2, "unary": 2, "pool": 2}
_WEIGHTS |= dict.fromkeys(("diamond", "batch_norm", "reduction", "norm", "written_out"), 1)
_WEIGHTS |= dict.fromkeys(("reshape", "transpose", "cast", "concat", "slice", "pad"), 1)
_WEIGHTS |= dict.fromkeys(("broadcast", "computed_weight", "rearranged", "split"), 1)
_WEIGHTS |= dict.fromkeys(("image_wide", "selected", "shuffled"), 1)
STEPS = [getattr(RandomGraph, name) for name, count in _WEIGHTS.items() for _ in range(count)]


def check_graph(seed, in_c=3):
    """The first variant runs in C too, and `in_c - 1` of the others that give different code."""
    graph, distinct = RandomGraph(seed), {}
    for variant in VARIANTS:
        program = reference.lowered(graph.program, **variant)
        distinct.setdefault(str(program), (variant, program))
    first, *others = distinct.values()
    compiled = [first, *graph.random.sample(others, len(others))][:in_c]
    for backend, variants in (("numpy", [first, *others]), ("c", compiled)):
        for variant, program in variants:
            where = f"seed {seed} on {backend} with {variant}"
            results = tuple(np.full(each.shape, np.nan, np.float32) for each in graph.expected)
            try:
                cinn.build(program, backend)(*graph.inputs, out=results)
            except Exception as error:
                raise AssertionError(f"{where} fails") from error
            for result, exact in zip(results, graph.expected, strict=True):
                atol = TOLERANCE * max(np.abs(exact).max(), 1)
                np.testing.assert_allclose(result, exact, rtol=0, atol=atol, err_msg=where)


def main(first, count, *flags):
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        try:
            check_graph(seed, len(VARIANTS) if "--all-in-c" in flags else 3)
        except Exception:
            failed.append(seed)
            print(f"seed {seed}:\n{traceback.format_exc(-3)}", flush=True)
    print(f"{count} seeds, {len(failed)} failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
