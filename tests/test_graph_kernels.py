"""The rewrites that fit a model's kernels to the machine, each against NumPy."""

import numpy as np
import pytest
from conftest import assert_close, check, randn
from graph_reference import conv2d, softmax, windows

import cinn_dialects as cinn
from cinn_dialects.runtime import cache
from cinn_dialects.weight_files import weights_in

LANES = cinn.Target.host().vector_bytes // 4
CHANNELS_LAST = [cinn.Place(layout="NHWC")]


def model_of(build, *shapes, backend="c", **options):
    net = cinn.NetBuilder("g")
    inputs = [net.create_input("float32", shape, f"x{n}") for n, shape in enumerate(shapes)]
    return cinn.build(net.build([build(net, *inputs)]), backend, **options)


@pytest.mark.parametrize("columns", [LANES // 2, LANES, LANES * 3 // 2])
def test_a_narrow_product_pairs_its_terms(columns):
    w = randn(48, columns)
    model = model_of(lambda net, x: net.relu(net.matmul(x, net.constant(w))), [37, 48])
    assert "halves" in model.schedule and "gather" not in model.source
    x = randn(37, 48)
    x[3, 5] = np.inf
    check(model, lambda x: np.maximum(x @ w, 0), x)


@pytest.mark.parametrize("width", [11, "W"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_border_is_copied_only_at_an_unknown_width(stride, width):
    mix, w = randn(40, 40, 1, 1), randn(40, 1, 5, 5)

    def layers(net, x):
        mixed = net.conv2d(x, net.constant(mix))
        return net.conv2d(mixed, net.constant(w), padding=2, stride=stride, groups=40)

    model = model_of(layers, [1, 40, 9, width], valid_places=CHANNELS_LAST, dynamic=True)
    assert ("padded.compute_inline()" in model.schedule) == (width != "W")
    check(model, lambda x: conv2d(conv2d(x, mix), w, stride, 2, groups=40), randn(1, 40, 9, 11))


def test_a_pool_s_border_is_not_copied():
    model = model_of(
        lambda net, x: net.max_pool(x, size=3, stride=2, padding=1),
        [1, 24, 9, 11],
        valid_places=CHANNELS_LAST,
    )
    assert "padded.compute_inline()" in model.schedule
    check(model, lambda x: windows(x, 3, 2, 1, 1, -np.inf).max((-2, -1)), randn(1, 24, 9, 11))


def test_a_concatenation_along_the_lanes_tests_nothing():
    shapes = [5, 24], [5, 9], [5, 40]
    model = model_of(lambda net, *xs: net.concat(*xs, axis=1), *shapes)
    assert "select_" not in model.source
    check(model, lambda *xs: np.concatenate(xs, 1), *(randn(*shape) for shape in shapes))


def test_attention_becomes_one_kernel(backend):
    def attention(net, q, k, v):
        scores = net.divide(net.matmul(q, k, trans_y=True), net.constant(3.0))
        return net.matmul(net.softmax(scores), v)

    target = cinn.Target(cinn.Target.host().isa, 4096, 32768, 2)
    model = model_of(attention, *[[3, 50, 8]] * 3, backend=backend, target=target)
    assert len(model.latest.calls) == 1
    q, k, v = (randn(3, 50, 8) * scale for scale in (1, -0.5, 2))
    check(model, lambda q, k, v: softmax(q @ k.swapaxes(1, 2) / 3) @ v, q, k, v)


@pytest.mark.skipif("dot_bf16" not in cinn.Target.host().dots, reason="needs AVX512-BF16")
@pytest.mark.parametrize("kernel", ["direct host/bf16/NCHWc", "winograd2 host/bf16/NHWC"])
def test_bf16_convolutions_use_dot_products(kernel):
    text = f"""graph g(x: f32[1, 128, 6, 6]) -> y {{
      weight w: f32[128, 128, 3, 3]
      y = conv2d(x, w, padding=1) kernels [{kernel}]
    }}"""
    x, w = randn(1, 128, 6, 6), randn(128, 128, 3, 3)
    model = cinn.build(cinn.parse(text), weights={"w": w})
    assert "vdpbf16ps" in model.source
    assert_close(model(x), conv2d(x.astype(float), w, padding=1), 2**-7)


def test_parked_weights_serve_a_later_build_even_if_the_cache_is_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_CACHE_DIR", str(tmp_path))
    net, w = cinn.NetBuilder("g"), randn(2100, 1024)
    program = net.build([net.matmul(net.create_input("float32", ["N", 2100]), net.constant(w))])
    model = cinn.build(program)
    assert all(op.contents.data.is_parked for _, op in weights_in(program.module))
    for file in (cache.folder() / "kernels").iterdir():
        file.unlink()
    check(model, lambda x: x @ w, randn(2, 2100))
