"""Every operator against float64 NumPy: on both back ends, in other layouts, and symbolically."""

from contextlib import contextmanager
from itertools import product

import numpy as np
import operator_references as ref
import pytest
from conftest import assert_close, run_python
from operator_cases import FAMILIES, case, floats, ints

import cinn_dialects as cinn
from cinn_dialects.ops import registry

CASES = [each for family in FAMILIES.values() for each in family]
ELEMENTWISE = {each.operator for name in ("unary", "binary") for each in FAMILIES[name]}


@contextmanager
def naming(each):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {each}")
        raise


def check_cases(cases, backend, **options):
    """The cases are one graph, which is built once."""
    net, arrays, outputs = cinn.NetBuilder(), [], []
    for each in cases:
        with naming(each):
            inputs = [net.create_input(x.dtype, x.shape) for x in each.inputs]
            outputs += net.custom_instr(each.operator, inputs, each.attrs)
            arrays += each.inputs
    results = cinn.build(net.build(outputs), backend, **options)(*arrays)
    results = iter(results if isinstance(results, tuple) else [results])
    for each in cases:
        with naming(each):
            for expected in each.expected():
                check_result(each, next(results), expected)


def check_result(each, actual, expected):
    if actual.dtype.kind != "f":
        assert actual.dtype == expected.dtype or each.operator in ("max_pool", "resize")
    else:
        assert actual.dtype == np.float32
    assert_close(actual, expected)
    if each.operator in ELEMENTWISE and actual.dtype.kind == "f":
        # A large element must not excuse an error in a small one.
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=2e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_operators_agree_with_numpy(family, backend):
    check_cases(FAMILIES[family], backend)


def test_every_operator_has_a_case():
    ours = {each.name for each in registry.operators().values() if not each.is_foreign}
    assert ours - {each.operator for each in CASES} == set()


@pytest.mark.parametrize("layout", ["NHWC", "NCHW8c"])
def test_images_may_lie_in_another_layout(layout):
    images = [each for each in CASES if each.inputs and each.inputs[0].shape[1:2] in [(8,), (16,)]]
    cases = [each for each in images if each.inputs[0].ndim == 4]
    check_cases(cases, "numpy", valid_places=[cinn.Place(layout=layout)])


# The axes of each operand that an operator needs to know.
FIXED_AXES = {
    **dict.fromkeys(
        ("conv2d", "conv2d_u8_i8", "depthwise_conv2d", "conv2d_transpose"), ([1], [0, 1])
    ),
    **dict.fromkeys(("gather_nd", "scatter_nd"), ([], [-1])),
    **dict.fromkeys(("fft", "ifft", "irfft", "magnitude"), ([-2, -1],)),
    "rfft": ([-1],),
}


def test_shapes_are_inferred_with_symbolic_extents():
    for each in CASES:
        net, inputs = cinn.NetBuilder(), []
        for x, fixed in zip(each.inputs, [*FIXED_AXES.get(each.operator, ()), *[[]] * 9]):
            kept = {axis % x.ndim for axis in fixed}
            shape = [n if n < 2 or axis in kept else f"n{n}" for axis, n in enumerate(x.shape)]
            inputs.append(net.create_input(x.dtype, shape))
        sizes = {f"n{n}": n for x in each.inputs for n in x.shape}
        with naming(each):
            results = net.custom_instr(each.operator, inputs, each.attrs)
            shapes = [tuple(e.evaluate(sizes) for e in y.type.shape) for y in results]
            assert shapes == [expected.shape for expected in each.expected()]


def test_reshape_splits_and_merges_in_every_way():
    shapes = [(12,), (3, 4), (4, 3), (2, 1, 6), (1, 2, 3, 2, 1)]
    pairs = [*product(shapes, shapes), ((), (1, 1)), ((1, 1), ()), ((0, 3), (3, 0)), ((2, 0), (0,))]
    # A reshape alone is a view, so its subscripts are used only inside another formula.
    formula = registry.find("reshape").formulas[registry.DIRECT]
    inputs = [cinn.placeholder(f"x{n}", old) for n, (old, _) in enumerate(pairs)]
    outputs = [formula(x, shape=new) for x, (_, new) in zip(inputs, pairs)]
    kernel = cinn.build(cinn.lower("f", cinn.create_stages(outputs), inputs + outputs), "numpy")
    arrays = [floats(*old) for old, _ in pairs]
    for x, y, (_, new) in zip(arrays, kernel(*arrays), pairs, strict=True):
        np.testing.assert_array_equal(y, x.reshape(new), strict=True)


@pytest.mark.parametrize(
    "new", [["N", -1], [-1, 3, 2], [6, "M", "N"], [-1, "M", 2], ["N", 2, -1, 3]]
)
def test_reshape_with_symbolic_extents(new):
    x, array = cinn.placeholder("x", ("N", "M", 6)), floats(4, 5, 6)
    shape = [cinn.size(e).payload if isinstance(e, str) else e for e in new]
    y = registry.find("reshape").formulas[registry.DIRECT](x, shape=shape)
    kernel = cinn.build(cinn.lower("f", cinn.create_stages([y]), [x, y]), "numpy")
    expected = array.reshape([{"N": 4, "M": 5}.get(e, e) for e in new])
    np.testing.assert_array_equal(kernel(array), expected, strict=True)


def test_transposed_convolutions_with_every_kind_of_step():
    cases = [
        case(
            "conv2d_transpose",
            ref.conv_transpose,
            floats(1, 2, 4),
            floats(2, 2, size),
            **{"stride": stride, "dilation": dilation, "groups": groups},
            **{"padding": [padding], "output_padding": extra * (stride - 1)},
        )
        for stride, dilation in product((1, 2, 3, 4), (1, 2, 3))
        for size, padding, extra, groups in [(1, 0, 1, 1), (3, [2, 1], 0, 2), (4, [0, 3], 1, 1)]
    ]
    check_cases(cases, "numpy")


def test_slices_clamp_as_in_python():
    x, bounds = np.arange(5), (None, -7, -2, 0, 3, 7)
    net = cinn.NetBuilder()
    known, unknown = net.create_input("i64", [5]), net.create_input("i64", ["N"])
    parts = list(product(bounds, bounds, (-3, -1, 1, 2)))
    for (start, end, step), source in product(parts, (known, unknown)):
        [length] = net.slice(source, [0], [start], [end], [step]).type.shape
        assert length.evaluate({"N": 5}) == len(x[start:end:step])
    cases = [
        case(
            "slice",
            lambda x, at=slice(*p), **_: x[at],
            x,
            axes=[0],
            starts=p[:1],
            ends=p[1:2],
            steps=p[2:],
        )
        for p in parts[::5]
    ]
    check_cases(cases, "numpy")


def test_hundreds_of_tensors_can_be_joined():
    parts = [floats(n % 3) for n in range(300)]
    check_cases([case("concat", lambda *xs: np.concatenate(xs), *parts)], "numpy")


def test_long_axes_are_sorted_and_scattered_in_less_than_quadratic_time():
    """A quadratic formula would need 10**11 steps or more for each of these."""
    n = 300_000
    x, index = ints(0, n // 2, n), np.random.default_rng(0).permutation(n)
    cases = [
        case("argsort", lambda x: np.argsort(x, stable=True), x),
        case("scatter_assign", lambda x, u, i: u[np.argsort(i)], x, x, index),
        case(
            "scatter_elements",
            lambda x, i, u, **_: x + u[np.argsort(i)],
            x,
            index,
            x,
            reduction="add",
        ),
    ]
    check_cases(cases, "c")


@pytest.mark.parametrize("index", [4, -5])
@pytest.mark.parametrize(
    "use",
    [
        lambda net, x, i: net.gather(x, i),
        lambda net, x, i: net.scatter_assign(x, np.ones(1, np.float32), i),
        lambda net, x, i: net.scatter_elements(x, i, np.ones(1, np.float32), reduction="add"),
    ],
    ids=["gather", "assign", "add"],
)
def test_an_index_outside_its_axis_fails_the_call(use, index, backend):
    net = cinn.NetBuilder()
    y = use(net, net.create_input("f32", [4]), net.create_input("i64", [1]))
    with pytest.raises(cinn.BoundsError, match="axis 0"):
        cinn.build(net.build(y), backend)(floats(4), np.array([index]))


PLUGIN = """
import cinn_dialects as cinn

@cinn.operator
def doubled(x):
    return cinn.compute(x.shape, lambda i: 2 * x[i])
"""
USING_THE_PLUGIN = """
import sys
sys.path.insert(0, {folder!r})
net = cinn.NetBuilder()
y = net.doubled(net.create_input("i64", [3]))
print(cinn.build(net.build(y), "numpy")(np.arange(3)))
"""


def test_an_entry_point_adds_operators(tmp_path):
    (tmp_path / "doubling.py").write_text(PLUGIN)
    (info := tmp_path / "doubling-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: doubling\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cinn_dialects.operators]\ndoubling = doubling\n")
    assert run_python(USING_THE_PLUGIN.format(folder=str(tmp_path))) == "[0 2 4]"
