"""Dot products of bytes and of bfloat16: the intrinsics, `tensorize`, and models that use them."""

import numpy as np
import pytest
from conftest import TOOLCHAINS, assert_close, function, randn
from graph_reference import conv2d
from onnx import numpy_helper
from onnx_models import loaded, model_of

import cinn_dialects as cinn

HAS_DOTS = len(cinn.Target.host().dots) == 2
PRODUCTS = {
    "dot_u8_i8": ("A: u8[M, K], B: i8[K, N]", "i32(B[k, j]) * i32(A[i, k])"),
    "dot_bf16": ("A: f32[M, K], B: f32[K, N]", "round_bf16(A[i, k]) * round_bf16(B[k, j])"),
}


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def rounded(x):
    """To 8 significant bits, ties to even, by arithmetic alone."""
    with np.errstate(all="ignore"):
        step = np.maximum(2.0 ** (np.frexp(x.astype(float))[1] - 8), 2.0**-133)
        return (np.rint(x / step) * step).astype(np.float32).astype(float)


def builds(program):
    yield cinn.build(program, "numpy")
    yield from (toolchain.build(program) for toolchain in TOOLCHAINS)


def test_rounding_to_bf16_is_to_nearest_even():
    ties = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, 1e-40, -0.0])
    x = np.concatenate([ties, integers(np.uint32, 5000).view(np.float32)])
    x[-2:] = np.uint32([0x7F800001, 0xFFFFFFFF]).view(np.float32)  # NaNs that a carry would end
    for kernel in builds(function("X: f32[N]", {"Y[i: N]": "round_bf16(X[i])"})):
        np.testing.assert_array_equal(kernel(x), rounded(x))


def test_each_intrinsic_is_its_formula():
    stages = {
        "Y[i: N]": "dot_u8_i8(A[i], B[i])",
        "Z[i: N]": "dot_bf16(pack_bf16(X[0, i], X[1, i]), pack_bf16(X[2, i], X[3, i]))",
    }
    a, b, x = integers(np.uint8, 99, 4), integers(np.int8, 99, 4), randn(4, 99)
    a[0], b[0] = 255, -128
    for kernel in builds(function("A: i32[N], B: i32[N], X: f32[4, N]", stages)):
        y, z = kernel(a.view(np.int32)[:, 0], b.view(np.int32)[:, 0], x)
        assert_close(y, (a.astype(int) * b).sum(1))
        assert_close(z, (rounded(x[:2]) * rounded(x[2:])).sum(0))


@pytest.mark.parametrize("by_hand", [False, True], ids=["automatic", "by-hand"])
@pytest.mark.parametrize("dot", PRODUCTS)
def test_tensorize_keeps_the_answer_at_any_depth(dot, by_hand):
    inputs, term = PRODUCTS[dot]
    text = f"func f({inputs}) -> C {{ C[i: M, j: N] = sum({term} for k: K) }}\n"
    text += f"schedule f {{\n C.tensorize(k, {dot})\n C.vectorize(j)\n}}" * by_hand
    for kernel in builds(cinn.parse(text)):
        for depth in (0, 1, 2, 3, 5, 64, 101):
            if dot == "dot_bf16":
                a, b = randn(7, depth), randn(depth, 50)
                assert_close(kernel(a, b), rounded(a) @ rounded(b))
            else:
                a, b = integers(np.uint8, 7, depth), integers(np.int8, depth, 50)
                assert_close(kernel(a, b), a.astype(int) @ b)
    assert ("__asm__" in cinn.build(cinn.parse(text)).source) == (dot in cinn.Target.host().dots)


def test_a_target_names_only_intrinsics_that_it_can_run(monkeypatch):
    with pytest.raises(cinn.ArgumentError, match="unknown intrinsic dot_f8"):
        cinn.Target("avx512", dots=("dot_f8",))
    assert cinn.Target.host("avx2").dots == ()
    if HAS_DOTS:
        monkeypatch.setattr("cinn_dialects.lowering.host_dots", tuple)
        with pytest.raises(cinn.ArgumentError, match="this CPU has no instruction for dot_"):
            cinn.build(function("X: f32[N]", {"Y[i: N]": "X[i]"}))


def test_bf16_is_used_only_on_request():
    net, w, x = cinn.NetBuilder("net"), randn(64, 33, 3, 3), randn(1, 33, 20, 20)
    program = net.build(net.conv2d(net.create_input("f32", x.shape, "x"), w, stride=2, padding=1))
    exact = conv2d(x.astype(float), w, 2, 1)
    assert_close(cinn.build(program)(x), exact)
    narrow = cinn.build(program, valid_places=[cinn.Place(precision="bf16")])
    assert_close(narrow(x), conv2d(rounded(x), rounded(w), 2, 1) if HAS_DOTS else exact)


def with_weights(graph, **arrays):
    model = model_of(graph)
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    return model


TYPES = [(np.uint8, np.int8, 0), (np.int8, np.int8, 3), (np.uint8, np.uint8, 120)]


@pytest.mark.parametrize("x_type, w_type, w_zero", TYPES)
def test_a_qdq_convolution_multiplies_bytes(tmp_path, backend, x_type, w_type, w_zero):
    x, w = integers(x_type, 2, 10, 9, 9), integers(w_type, 32, 10, 3, 3)
    scales, zeros, bias = (
        abs(randn(32)),
        np.arange(32).astype(w_type) * bool(w_zero) + w_zero,
        randn(32),
    )
    graph = f"""({x.dtype}[2, 10, 9, 9] x) => (float[2, 32, 5, 5] y) {{
      a = DequantizeLinear(x, s, z)
      b = DequantizeLinear<axis = 0>(w, t, u)
      y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(a, b, bias)
    }}"""
    arrays = {"s": np.array(0.02, np.float32), "z": np.array(17, x_type), "bias": bias}
    model = cinn.build(
        loaded(tmp_path, with_weights(graph, w=w, t=scales, u=zeros, **arrays)), backend
    )
    filters = (w.T.astype(float) - zeros) * scales
    assert_close(model(x), conv2d((x - 17.0) * 0.02, filters.T, 2, 1) + bias[:, None, None])
    assert ("dot_u8_i8" in model.schedule) == (HAS_DOTS and backend == "c")


@pytest.mark.parametrize("x_type, w_type, w_zero", TYPES)
def test_an_integer_product_takes_its_zero_point_from_the_call(
    tmp_path, backend, x_type, w_type, w_zero
):
    x, w = integers(x_type, 2, 9, 37), integers(w_type, 37, 48)
    graph = f"""({x.dtype}[2, L, 37] x, {x.dtype} z) => (int32[2, L, 48] y) {{
      y = MatMulInteger(x, w, z, u)
    }}"""
    program = loaded(tmp_path, with_weights(graph, w=w, u=np.array(w_zero, w_type)))
    model = cinn.build(program, backend, dynamic=True)
    assert_close(model(x, np.array(100, x_type)), (x.astype(int) - 100) @ (w.astype(int) - w_zero))
    assert "matmul_u8_i8" in model.schedule
