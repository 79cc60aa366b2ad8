"""One build for all of a model's shapes, and the kernels that a convolution may get."""

import numpy as np
import pytest
from conftest import assert_close, randn
from graph_reference import conv2d

import cinn_dialects as cinn

W, V = randn(32, 3, 3, 3), randn(16, 32, 3, 3)


def pyramid(**options):
    """Its two branches have one shape only if the sides are even."""
    net = cinn.NetBuilder("pyramid")
    x = net.create_input("f32", ["N", 3, "H", "W"], "x")
    fine, coarse = (net.conv2d(x, W, stride=stride, padding=1) for stride in (1, 2))
    coarse = net.repeat(net.repeat(coarse, repeats=2, axis=2), repeats=2, axis=3)
    return cinn.build(net.build(net.conv2d(net.add(fine, coarse), V, padding=1)), **options)


def check_pyramid(model, *shape):
    x = randn(shape[0], 3, *shape[1:])
    fine, coarse = (conv2d(x.astype(float), W, stride, 1) for stride in (1, 2))
    expected = conv2d(fine + coarse.repeat(2, 2).repeat(2, 3), V, 1, 1)
    assert_close(model(x), expected, 1e-5)
    return model.latest


def test_the_second_shape_gets_the_build_that_serves_the_rest(backend):
    model = pyramid(backend=backend)
    first = check_pyramid(model, 1, 8, 8)
    others = {id(check_pyramid(model, *shape)) for shape in [(1, 2, 2), (3, 22, 6), (1, 10, 70)]}
    assert len(others) == 1
    assert id(first) not in others
    assert check_pyramid(model, 1, 8, 8) is first
    with pytest.raises(cinn.ShapeError, match=r"H = 7"):
        model(randn(1, 3, 7, 8))
    assert id(check_pyramid(model, 2, 4, 4)) in others


@pytest.mark.parametrize("dynamic, builds", [(True, 1), (False, 3)])
def test_dynamic_chooses_outright(dynamic, builds):
    model = pyramid(backend="numpy", dynamic=dynamic)
    entries = [check_pyramid(model, 1, side, side) for side in (2, 4, 6)]
    assert len(set(map(id, entries))) == builds
    with pytest.raises(cinn.ArgumentError, match="dynamic must be True, False or None"):
        pyramid(dynamic="yes")


def test_an_open_dimension_may_still_broadcast(backend):
    program = cinn.parse("graph g(a: f32[N, 4], b: f32[M, 4]) -> y { y = add(a, b) }")
    model = cinn.build(program, backend)
    for rows, others in [(2, 2), (3, 3), (5, 1), (4, 4)]:
        a, b = randn(rows, 4), randn(others, 4)
        assert_close(model(a, b), a.astype(float) + b)


def forced(kernel, shape, w, attributes):
    text = f"""graph g(x: f32{list(shape)}) -> y {{
      weight w: f32{list(w.shape)}
      y = conv2d(x, w, {attributes}) kernels [{kernel}]
    }}"""
    return cinn.build(cinn.parse(text), weights={"w": w})


@pytest.mark.parametrize(
    "kernel, shape, filters, taps, padding",
    [
        ("winograd2 host/f32/NHWC", (2, 17, 7, 9), 24, 3, 1),
        ("winograd4 host/f32/NHWC", (1, 16, 13, 5), 128, 3, 0),
        ("winograd4 host/f32/NCHWc", (1, 128, 9, 50), 96, 3, 2),
        ("winograd2 host/f32/NHWC", (1, 16, 9, 8), 16, 5, 2),
        ("winograd4 host/f32/plain", (1, 16, 1, 1), 19, 3, 1),
    ],
)
def test_winograd_gives_the_convolution(kernel, shape, filters, taps, padding):
    x, w = randn(*shape), randn(filters, shape[1], taps, taps)
    actual = forced(kernel, shape, w, f"padding={padding}")(x)
    assert_close(actual, conv2d(x.astype(np.float64), w, 1, padding), 1e-5)


def test_a_kernel_that_does_not_suit_is_refused():
    with pytest.raises(cinn.ArgumentError, match="this kernel is not for such operands"):
        forced("winograd2 host/f32/NHWC", (1, 32, 8, 8), V, "stride=2")
