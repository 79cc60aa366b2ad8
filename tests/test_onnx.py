"""What the ONNX importer makes of a model, beyond the onnx package's cases of the newest opsets."""

import numpy as np
import onnx
import pytest
from conftest import assert_close, randn
from onnx_models import f32, loaded, model_of
from onnx_sweep import documented
from operator_references import softmax

import cinn_dialects as cinn
from cinn_dialects import onnx_backend
from cinn_dialects.frontend.onnx.operators import CONVERTERS
from cinn_dialects.frontend.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, schema_of

X = randn(2, 3, 4)
x = X.astype(np.float64)


def run(folder, graph, *inputs, opset=21):
    return cinn.build(loaded(folder, graph, opset), "numpy")(*inputs)


@pytest.mark.parametrize(
    ("opset", "nodes", "expected"),
    [
        (11, "y = Softmax<axis = 1>(x)", softmax(x.reshape(2, 12), axis=1).reshape(x.shape)),
        (13, "y = Softmax<axis = 1>(x)", softmax(x, axis=1)),
        (11, "y = LogSoftmax(x)", np.log(softmax(x.reshape(2, 12), axis=1)).reshape(x.shape)),
        (13, "y = LogSoftmax(x)", np.log(softmax(x, axis=2))),
        (11, "y = Hardmax(x)", x == x.max((1, 2), keepdims=True)),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)", x[..., 1:-1]),
        (9, "y = Clip<min = 0.0>(x)", x.clip(0)),
        (9, "y = Pad<pads = [0, 1, 0, 0, 0, 0], value = 2.0>(x)", np.insert(x, 0, 2, axis=1)),
        (9, "y, i = TopK<k = 2>(x)", np.sort(x)[..., :-3:-1]),
        (9, "z, y = Dropout<ratio = 0.3>(x)", np.ones_like(x)),
        (9, "y = Shrink<lambd = 0.5>(x)", x * (abs(x) > 0.5)),
        (11, "a, y = Split<axis = 2, split = [1, 3]>(x)", x[..., 1:]),
        (11, "a = Unsqueeze<axes = [0, -1]>(x) y = Squeeze<axes = [0]>(a)", x[..., None]),
        (11, "y = ReduceSum<axes = [1]>(x)", x.sum(1, keepdims=True)),
        (17, "y = ReduceL2<axes = [0], keepdims = 0>(x)", np.hypot(*x)),
        (18, "y = ReduceL1<noop_with_empty_axes = 1>(x)", abs(x)),
        (9, "s = Constant<value = float[3] {1, 1, 2}>() y = Upsample(x, s)", x.repeat(2, 2)),
        (10, "s = Constant<value = float[3] {1, 1, 0.6}>() y = Resize(x, s)", x[..., ::2]),
        (
            13,
            "a = Constant<value_ints = [-9]>() b = Constant<value_ints = [-1]>()"
            "y = Slice(x, a, a, b, b)",
            x[..., :1],
        ),
    ],
)
def test_each_opset_has_its_own_meaning(tmp_path, opset, nodes, expected):
    y = run(tmp_path, f"(float[2, 3, 4] x) => (float[] y) {{ {nodes} }}", X, opset=opset)
    assert_close(y, expected.astype(np.float64))


def test_a_scale_stands_for_its_simple_fraction(tmp_path):
    """As an `f32`, 0.6 is a little more than 3/5, and 3 / 0.6 would round down to 4."""
    graph = """(float[10] x) => (float[] y) <float[1] s = {0.6}> {
      y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , s)
    }"""
    assert_close(run(tmp_path, graph, f32(*range(10))), f32(0, 1, 3, 5, 6, 8))


def test_the_overhang_of_ceil_mode_is_not_counted(tmp_path):
    graph = """(float[1, 1, 4] x) => (float[] y) {
      y = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1,
                      count_include_pad = 1>(x)
    }"""
    assert_close(run(tmp_path, graph, f32([[3, 6, 9, 12]])), f32([[3, 9, 6]]))


def test_shape_arithmetic_is_folded_over_open_dimensions(tmp_path, backend):
    program = loaded(
        tmp_path,
        """(float[N, T, 4] x) => (float[] y, int64[] count)
        <int64[1] first = {0}, int64[1] rest = {-1}, int64 one = {1}, float share = {0.6}> {
          shape = Shape(x)
          batch = Gather(shape, first)
          length = Gather(shape, one)
          real = Cast<to = 1>(length)
          scaled = Mul(real, share)
          rounded = Ceil(scaled)
          count = Cast<to = 7>(rounded)
          end = Unsqueeze(count, first)
          axis = Unsqueeze(one, first)
          part = Slice(x, first, end, axis)
          flat = Concat<axis = 0>(batch, rest)
          y = Reshape(part, flat)
        }""",
    )
    model = cinn.build(program, backend)
    assert model.signature.sizes == ("N", "T")
    for shape, kept in ((2, 4, 4), 3), ((1, 7, 4), 5):
        y, count = model(data := randn(*shape))
        assert_close(y, data[:, :kept].reshape(shape[0], -1))
        assert count == kept


def test_a_quotient_of_sizes_rounds_toward_zero(tmp_path):
    graph = """(float[N] x) => (int64[] y) <int64[4] d = {2, -2, 3, -3}, int64 five = {5}> {
      n = Size(x)
      gap = Sub(n, five)
      y = Div(gap, d)
    }"""
    model = cinn.build(loaded(tmp_path, graph), "numpy")
    assert [model(randn(n)).tolist() for n in (2, 10)] == [[-1, 1, -1, 1], [2, -2, 1, -1]]


def test_unnamed_dimensions_are_apart_and_named_ones_agree(tmp_path):
    graph = "(float[?, K] a, float[?, K] b) => (float[] y) { y = Concat<axis = 0>(a, b) }"
    model = cinn.build(loaded(tmp_path, graph), "numpy")
    assert set(model.signature.sizes) == {"a_0", "b_0", "K"}
    assert model(randn(1, 2), randn(3, 2)).shape == (4, 2)
    with pytest.raises(cinn.CinnError, match="K"):
        model(randn(1, 2), randn(3, 4))


def test_an_input_with_an_initializer_is_a_weight(tmp_path):
    graph = "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {3, 4}> { y = Mul(x, w) }"
    assert_close(run(tmp_path, graph, f32(1, 2)), f32(3, 8))


def test_inputs_and_constants_may_be_outputs(tmp_path):
    graph = "(float[2] x) => (float[2] x, float[2] w) <float[2] w = {3, 4}> {}"
    assert_close(np.stack(run(tmp_path, graph, f32(1, 2))), f32([1, 2], [3, 4]))


def test_local_functions_pass_their_attributes_on(tmp_path):
    graph = """(float[2] x) => (float[2] y) { a = local.Twice<slope = 0.5>(x)  y = local.Leak(a) }
    <domain: "local", opset_import: ["": 21]>
    Leak <rate: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @rate>(x) }
    <domain: "local", opset_import: ["local": 1]>
    Twice <slope> (x) => (y) {
      a = local.Leak<rate: float = @slope>(x)
      y = local.Leak<rate: float = @slope>(a)
    }"""
    assert_close(run(tmp_path, graph, f32(-16, 2)), f32(-1, 2))


def test_only_the_branch_that_is_taken_is_imported(tmp_path):
    graph = """(float[N] x) => (float[] y) <int64[1] zero = {0}> {
      shape = Shape(x)
      is_size = GreaterOrEqual(shape, zero)
      y = If(is_size) <then_branch = a () => (float[] z) { z = Neg(x) },
                       else_branch = b () => (float[] z) { z = Det(x) }>
    }"""
    assert_close(run(tmp_path, graph, f32(1, 2)), f32(-1, -2))


def test_an_output_and_its_view_with_axes_of_one(tmp_path, backend):
    """The two leading axes are merged, while another subscript uses one of them."""
    graph = """(float[3, 1, 2] x, float[1, 4, 2] w, float[1, 4, 4] r) => (float[] y) {
      y = RNN<layout = 1>(x, w, r)
    }"""
    data, w = randn(3, 1, 2), randn(1, 4, 2)
    y = cinn.build(loaded(tmp_path, graph), backend)(data, w, randn(1, 4, 4))
    assert_close(y, np.tanh(data.astype(np.float64) @ w[0].T)[:, None])


def test_a_sequence_stops_at_its_length_in_both_directions(tmp_path):
    graph = """(float[3, 2, 1] x, int32[2] lengths) => (float[] y, float[] h)
    <float[2, 1, 1] w = {1, 1}> {
      y, h = RNN<direction = "bidirectional", activations = ["Affine", "Relu"],
                 activation_alpha = [1.0], activation_beta = [0.0]>(x, w, w, , lengths)
    }"""
    y, h = run(tmp_path, graph, f32([1, 10], [2, 20], [4, 40])[..., None], np.int32([3, 2]))
    assert_close(y[:, 0, :, 0], f32([1, 10], [3, 30], [7, 0]))
    assert_close(y[:, 1, :, 0], f32([7, 30], [6, 20], [4, 0]))
    assert_close(h[..., 0], f32([7, 30], [7, 30]))


def test_a_model_with_external_data(tmp_path):
    model = model_of("(float[3] x) => (float[3] y) { a = Mul(x, v)  y = Add(a, w) }")
    for name, values in ("v", f32(1, 2, 3)), ("w", f32(4, 5, 6)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, file := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert len(list(tmp_path.iterdir())) == 2
    assert_close(cinn.build(cinn.load(file), "numpy")(f32(2, 2, 2)), f32(6, 9, 12))
    assert_close(onnx_backend.run_model(file, f32(1, 1, 1), backend="numpy").y, f32(5, 7, 9))


def test_the_documented_operators_are_those_of_the_table():
    in_part = {"Dropout", "If", "Loop", "Scan"}
    assert documented("Converted:") == sorted(CONVERTERS.keys() - in_part)


def test_the_expanded_operators_have_a_body_in_every_opset():
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.name in documented("Expanded:") and schema.since_version <= NEWEST_OPSET:
            opset = (
                schema.since_version if schema.domain else max(schema.since_version, OLDEST_OPSET)
            )
            assert schema_of(schema.domain, schema.name, opset).has_body, (schema.name, opset)
