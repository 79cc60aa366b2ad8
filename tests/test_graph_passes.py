"""The passes that improve a graph keep its results, and take time in line with its size."""

import math
import sys

import graph_reference as reference
import numpy as np
import pytest
from conftest import assert_close, randn
from graph_reference import after, operators, run_as_written
from random_graphs import check_graph

import cinn_dialects as cinn
from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.ops import registry
from cinn_dialects.passes.graph.transposes import ELEMENTWISE
from cinn_dialects.passes.pipelines import GRAPH_PIPELINE, run_passes

EARLY = GRAPH_PIPELINE[: GRAPH_PIPELINE.index("cinn-pick-kernels")]


class Written:
    """A variable with Python's operators, and each instruct as a method, to keep formulas short."""

    def __init__(self, net, variable):
        self.net, self.variable = net, variable

    def apply(self, op_type, *operands, **attrs):
        operands = (each.variable if isinstance(each, Written) else each for each in operands)
        return Written(self.net, getattr(self.net, op_type)(*operands, **attrs))

    def __getattr__(self, op_type):
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return lambda *others, **attrs: self.apply(op_type, self, *others, **attrs)

    def mean(self, axes=-1):
        return self.reduce_mean(axes, True)

    # So that an array on the left leaves the operation to us.
    __array_ufunc__ = None


_OPERATORS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "pow"}
for _word, _name in _OPERATORS.items():
    setattr(Written, f"__{_word}__", lambda a, b, name=_name: a.apply(name, a, b))
    setattr(Written, f"__r{_word}__", lambda a, b, name=_name: a.apply(name, b, a))


def improved(formula, x):
    """The operators that are left of a formula, whose results must be as they were."""
    net = cinn.NetBuilder()
    program = net.build({"y": formula(Written(net, net.create_input(x.dtype, x.shape))).variable})
    better = after(program, *EARLY)
    assert better.function.outputs.data == ("y",)
    assert_close(run_as_written(better, x), run_as_written(program, x))
    return " ".join(operators(better))


def cases(table):
    rows = [(left, formula) for left, formulas in table.items() for formula in formulas]
    return pytest.mark.parametrize("left, formula", rows, ids=[left for left, _ in rows])


GAIN, SHIFT = randn(2, 8)
ROOT, CUBIC = math.sqrt(2 / math.pi), 0.044715


def _deviation(x, axes=-1):
    return (((x - x.mean(axes)) ** 2).mean(axes) + 1e-5).sqrt()


def _normalised(x, mean, axes=-1):
    return (x - mean) * (((x - mean) ** 2).mean(axes) + 1e-5).sqrt().reciprocal()


def _as_tensorflow_writes_it(x):
    centred = x - x.mean()
    gain = ((centred * centred).mean() + 1e-3).rsqrt() * GAIN
    return x * gain + (SHIFT - x.mean() * gain)


def _softmax(x, axis, other):
    powers = (x - x.reduce_max(axis, True)).exp()
    return powers / powers.reduce_sum(other, True)


@cases(
    {
        "gelu": [
            lambda x: x * ((x / 1.4142135381698608).erf() + 1) * 0.5,
            lambda x: (0.5 * x) * (1 + (0.70710678 * x).erf()),
            lambda x: x * x.scale(0.5**0.5).erf().scale(0.5, 0.5),
            lambda x: (x + x * (x / 2**0.5).erf()) / 2,
            lambda x: 0.5 * x * (1 + (ROOT * (x + CUBIC * x**3)).tanh()),
            lambda x: x * (((x * x * x * CUBIC + x) * 0.7978845608).tanh() + 1) * 0.5,
            lambda x: 0.5 * x * (1 + (x * ROOT * (1 + CUBIC * x * x)).tanh()),
        ],
        "swish": [
            lambda x: x.sigmoid() * x,
            lambda x: x * (1.702 * x).sigmoid(),
            lambda x: x / (1 + x.negative().exp()),
            lambda x: x * (1 / ((x * -1).exp() + 1)),
        ],
        "hard_swish": [
            lambda x: x * (x + 3).clip(0, 6) / 6,
            lambda x: (3 + x).relu6() * (1 / 6) * x,
            lambda x: x.hard_sigmoid(0.1666667, 0.5) * x,
            lambda x: x * (x / 6 + 0.5).max(0).min(1),
        ],
        "hard_sigmoid": [
            lambda x: (x + 3).relu6() / 6,
            lambda x: (0.5 + 0.2 * x).clip(0, 1),
            lambda x: x.scale(0.2, 2.5, False).min(1).max(0),
        ],
        "relu": [lambda x: x.max(0), lambda x: x.apply("max", 0, x), lambda x: x.clip(0)],
        "relu6": [lambda x: x.clip(0, 6), lambda x: x.max(0).min(6), lambda x: x.min(6).max(0)],
        "softmax": [lambda x: _softmax(x, -1, 2), lambda x: _softmax(x, 1, 1)],
        "layer_norm": [
            lambda x: (x - x.mean()) / _deviation(x) * GAIN + SHIFT,
            lambda x: SHIFT + GAIN * (x - x.mean()) / _deviation(x),
            lambda x: _normalised(x, x.mean([1, 2]), [-1, -2]) + SHIFT,
            lambda x: _normalised(x, x.reduce_sum(2, True) / 8),
            lambda x: _normalised(x, x.reduce_mean(2).expand_dims(2)),
            lambda x: (x - x.mean()) * ((x * x).mean() - x.mean() ** 2 + 1e-5).rsqrt(),
            _as_tensorflow_writes_it,
        ],
        "rms_norm": [
            lambda x: x * ((x**2).mean() + 1e-6).rsqrt() * GAIN,
            lambda x: GAIN * (x * (1 / (1e-6 + (x * x).mean()).sqrt())),
            lambda x: (GAIN * x) * ((x * x).mean() + 1e-6) ** -0.5,
        ],
    }
)
def test_a_written_out_operator_is_recognised(left, formula):
    assert improved(formula, randn(2, 8, 8) * 3) == left


@cases(
    {
        "gelu": [
            lambda x: x * ((x / 1.4142).erf() + 1) * 0.5,
            lambda x: x * ((x / 2**0.5).erf() - 1) * 0.5,
            lambda x: x.abs() * ((x / 2**0.5).erf() + 1) * 0.5,
        ],
        "hard_swish": [lambda x: x * (x + 2).clip(0, 6) / 6, lambda x: x * x.hard_sigmoid()],
        "relu": [lambda x: x.max(x.apply("full", shape=[3, 1, 1, 1], value=0)), lambda x: x.min(0)],
        "softmax": [lambda x: _softmax(x, 1, 2)],
        "layer_norm": [
            lambda x: (x - x.mean(1)) / _deviation(x, 1),
            lambda x: (x - x.mean(1)) / _deviation(x, 2),
            lambda x: (x - x.mean()) / (_deviation(x) + 0.5),
        ],
        "rms_norm": [lambda x: x / ((x**4).mean() + 1).sqrt()],
    }
)
def test_a_formula_that_differs_is_not_recognised(left, formula):
    assert left not in improved(formula, randn(2, 8, 8) * 3).split()


def test_a_constant_must_match_in_the_precision_of_its_tensor():
    x = randn(8, dtype=float)
    assert improved(lambda x: x * ((x / 2**0.5).erf() + 1) / 2, x) == "gelu"
    assert "erf" in improved(lambda x: x * ((x / 1.4142135).erf() + 1) / 2, x)


CHANNEL, FILTERS, MATRIX = randn(8, 1, 1), randn(8, 4, 3, 3), randn(8, 8)
STATISTICS = [*randn(3, 8), randn(8) ** 2 + 0.5]


@cases(
    {
        "conv2d": [
            lambda x: (x.conv2d(FILTERS, groups=2) + CHANNEL).batch_norm(*STATISTICS) * 2 - 1,
            lambda x: (CHANNEL - x.conv2d(FILTERS, x.net.constant(GAIN), groups=2)) / CHANNEL,
            lambda x: x.conv2d(FILTERS, groups=2).add(GAIN, axis=1),
            lambda x: x.batch_norm(*STATISTICS).conv2d(FILTERS, groups=2, stride=2),
            lambda x: (x * CHANNEL).conv2d(FILTERS, groups=2, padding=1),
            lambda x: x.pad([[0, 0], [0, 0], [0, 1], [2, 0]]).conv2d(FILTERS, groups=2, padding=1),
        ],
        "depthwise_conv2d": [
            lambda x: (x * CHANNEL + 1).depthwise_conv2d(randn(16, 1, 3, 3)) * randn(16, 1, 1)
        ],
        "conv2d_transpose": [lambda x: (x * CHANNEL).conv2d_transpose(FILTERS, groups=2) * CHANNEL],
        "add conv2d": [lambda x: (x + 1).conv2d(FILTERS, groups=2, padding="same")],
        "add conv2d_transpose": [lambda x: (x + 1).conv2d_transpose(FILTERS)],
        "conv2d multiply": [lambda x: x.conv2d(FILTERS, groups=2, padding=1) * GAIN],
        "conv2d divide": [lambda x: 1 / x.conv2d(FILTERS, groups=2)],
        "matmul": [
            lambda x: (x * GAIN).matmul(MATRIX) * SHIFT,
            lambda x: (x * GAIN).matmul(MATRIX, trans_y=True) * SHIFT,
            lambda x: (x * GAIN[:, None]).matmul(MATRIX, trans_x=True),
            lambda x: x.apply("matmul", MATRIX, x) * GAIN[:, None],
            lambda x: x.apply("matmul", MATRIX, x, trans_x=True) * GAIN[:, None],
        ],
        "matmul add": [lambda x: (x.matmul(MATRIX) + GAIN) * SHIFT + 1],
        "matmul multiply": [
            lambda x: x.matmul(MATRIX) * GAIN[:, None],
            lambda x: x.matmul(GAIN) * SHIFT,
        ],
        "multiply add": [lambda x: x.batch_norm(*STATISTICS), lambda x: ((x + 1) * 2 - GAIN) / 3],
        "multiply multiply": [lambda x: x * GAIN * CHANNEL],
        "": [lambda x: x * 4 / 4],
    }
)
def test_scales_fold_where_they_can(left, formula):
    assert improved(formula, randn(2, 8, 8, 8)) == left


@cases(
    {
        # The way to round to whole numbers.
        "add subtract": [lambda x: x + 12582912.0 - 12582912.0],
        "multiply multiply": [lambda x: x * 1e-30 * 1e-30, lambda x: x * 1e30 * 1e30],
        "matmul divide": [lambda x: x.matmul(MATRIX) / np.arange(8, dtype=np.float32)],
        "batch_norm": [lambda x: x.batch_norm(GAIN, SHIFT, GAIN + 40000, GAIN**2)],
    }
)
def test_scales_stay_where_folding_would_lose_the_numbers(left, formula):
    assert improved(formula, randn(4, 8) * 1e-30) == left


def test_cleaning_up_keeps_every_bit_of_every_pair_of_casts():
    numbers = np.array(
        [0, -0.0, 1, -1, 0.1, 127, 200, -129, 4e4, 2**24 + 1, -3e9, 2**53 + 2, 1e300]
    )
    net, inputs, outputs = cinn.NetBuilder(), [], []
    for first in DTYPES.values():
        with np.errstate(all="ignore"):
            inputs.append(numbers.astype(first.numpy) + (first.name == "i64"))
        inputs[-1] = inputs[-1].astype(first.numpy)
        x = net.create_input(first.name, numbers.shape)
        outputs += [net.cast(net.cast(x, middle), last) for middle in DTYPES for last in DTYPES]
    program = net.build(outputs)
    before = after(program, "cinn-merge-common")
    cleaned = after(program, "cinn-clean-up", "cinn-merge-common")
    assert len(operators(cleaned)) < len(operators(before))
    for a, b in zip(run_as_written(before, *inputs), run_as_written(cleaned, *inputs), strict=True):
        assert a.tobytes() == b.tobytes()


def test_transposes_pass_only_operators_that_exist():
    assert set(registry.operators()) >= ELEMENTWISE


def test_the_early_passes_take_symbolic_sizes():
    net = cinn.NetBuilder()
    x = Written(net, net.create_input("f32", ["N", 8, "H", 8]))
    y = (x.conv2d(FILTERS, groups=2).batch_norm(*STATISTICS).transpose([0, 2, 3, 1]) + GAIN).relu()
    y = y.transpose([0, 3, 1, 2]).flatten(2).expand_dims(0)
    program = after(net.build((y * y.sigmoid()).variable), *EARLY)
    assert operators(program) == ["conv2d", "relu", "reshape", "swish"]
    given = randn(2, 8, 5, 8)
    exact = reference.batch_norm(reference.conv2d(given, FILTERS, groups=2), *STATISTICS)
    exact = np.maximum(exact + GAIN[:, None, None], 0).reshape(1, 2, 8, -1)
    assert_close(cinn.build(program, "numpy")(given), exact * reference.sigmoid(exact))


def test_filters_of_an_open_shape_get_no_bias():
    net = cinn.NetBuilder()
    x, w = net.create_input("f32", [1, 2, 3, 3]), net.create_input("f32", [2, "M", 1, 1])
    program = after(net.build(net.add(net.conv2d_transpose(x, w), 1.0)), *EARLY)
    assert operators(program) == ["conv2d_transpose", "add"]


def _calls_to_improve(step, count):
    """Python's calls stand for time, since a busy machine does not change them."""
    net = cinn.NetBuilder()
    x = y = Written(net, net.create_input("f32", [8, 8]))
    for _ in range(count):
        y = step(x, y)
    module, calls = net.build(y.variable).module, []
    run_passes(module.clone(), EARLY)
    sys.setprofile(lambda *_: calls.append(None))
    try:
        run_passes(module, EARLY)
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize(
    "step",
    [
        lambda x, y: y * 1.01 + 0.5,
        lambda x, y: y * x + x.exp(),
        lambda x, y: y.flatten().reshape([8, 8]),
        lambda x, y: y.transpose() + (y + x).relu(),
        lambda x, y: (y.matmul(MATRIX) * 0.5).tanh(),
    ],
)
def test_the_early_passes_are_linear(step):
    assert _calls_to_improve(step, 60) < 3.2 * _calls_to_improve(step, 20)


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_a_random_graph_is_right_with_any_passes_and_places(seed):
    check_graph(seed, in_c=1)
