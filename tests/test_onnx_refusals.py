"""Models that are unsupported, malformed or damaged, and what is said of each."""

import re

import onnx
import pytest
from conftest import run_python
from onnx_models import f32, loaded, model_of

import cinn_dialects as cinn
from cinn_dialects import onnx_backend


def refusing(message):
    return pytest.raises(cinn.CinnError, match=re.escape(message))


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    graph = """(float[2, 2] x, float16[2] half, int64[1] shape) => (float[] y) {
      a = Det(x)
      b = Det(a)
      c = Pad<mode = "mirror", colour = 1>(b, shape)
      d = local.Outer(c)
      e = Reshape(x, shape)
      y = com.example.Fused(e)
    }
    <domain: "local", opset_import: ["": 21]> Outer (x) => (y) { y = NonZero(x) }"""
    with pytest.raises(cinn.CinnError) as caught:
        loaded(tmp_path, graph)
    assert str(caught.value).splitlines()[1:] == [
        "  the type float16 (at the input half)",
        "  the operator Det (at the Det node a and 1 more)",
        "  Pad with mode='mirror' (at the Pad node c)",
        "  the attribute colour of Pad (at the Pad node c)",
        "  the operator NonZero (at the Outer node d)",
        "  the shape of Reshape from the input shape, which is not known at import"
        " (at the Reshape node e)",
        "  the operator Fused of 'com.example', which has no opset (at the Fused node y)",
    ]


@pytest.mark.parametrize(
    ("opset", "nodes", "message"),
    [
        (6, "y = Add(x, x)", "the operator Add in opset 6, before 9"),
        (99, "y = Add(x, x)", "opset 99, which is newer"),
        (13, "y = Gelu(x)", "the operator Gelu in opset 13"),
        (18, "y = ReduceMax<axes = [0]>(x)", "the attribute axes of ReduceMax"),
        (21, "y = Celu<beta = 1.0>(x)", "the attribute beta of Celu"),
        (21, "y = Cast<to = 16>(x)", "the type bfloat16"),
        (21, "y = Cast<to = 7>(x)", "float32 is declared, but int64 is computed"),
        (21, "y = Cast(x)", "Cast lacks its attribute to"),
        (21, "y = Elu<alpha = 1>(x)", "the attribute alpha of Elu must be of type FLOAT"),
        (21, "y = Add(x)", "Add cannot have 1 inputs"),
        (21, "y, z = Add(x, x)", "Add cannot have 2 outputs"),
        (21, "y = Where(x, , x)", "Where lacks its input number 2"),
        (21, "y = Add(x, z)", "z is used before it is defined"),
        (21, "z = Neg(x)", "y is used before it is defined"),
        (21, "y = Constant()", "Constant needs one value, not 0"),
        (21, "y = Reshape(x, x)", "the shape of Reshape must be whole numbers, not float32"),
        (21, "y = CumSum(x, pair)", "the axis of CumSum must be one number, not 2"),
        (21, "y = Tile(x, pair)", "Tile needs 3 repeats, not 2"),
        (21, "y = Pad(x, pair)", "Pad needs 6 pads, not 2"),
        (21, "y, z = Split<num_outputs = 1>(x)", "Split cannot have num_outputs=1"),
        (21, "y = Resize(x)", "Resize needs either scales or sizes"),
        (21, "y = Conv<kernel_shape = [2]>(x, x)", "kernel_shape is [2], but the filters"),
        (21, "y = MaxPool<kernel_shape = [1], pads = [1]>(x)", "the pads cannot be [1]"),
        (21, "y = DepthToSpace<blocksize = 1>(x)", "DepthToSpace cannot take these inputs"),
        (21, "y = Softmax<axis = 3>(x)", "in the Softmax node y of"),
        (21, "y = Squeeze(x)", "the axes of Squeeze from arithmetic on open dimensions"),
        (21, "y = Dropout(x, , yes)", "Dropout in training mode"),
        (13, "y, m, v, a, b = BatchNormalization(x, w, w, w, w)", "with 5 outputs"),
        (21, "y = RNN<hidden_size = 2>(x, x, x)", "hidden_size and direction do not fit"),
        (21, "s = Mul(pair, large)  y = ConstantOfShape(s)", "is too large"),
        (21, "s = Gather(pair, large)  y = Reshape(x, s)", "gather reads out of range"),
        (
            21,
            "y = Loop(, yes, x) <body = b (int64 i, bool c, float[] v) => (bool c, float[] v) {}>",
            "Loop with no steps, or with more than 2048",
        ),
    ],
)
def test_a_node_is_refused(tmp_path, opset, nodes, message):
    graph = f"""(float[N, 2, 3] x) => (float[] y)
    <int64[2] pair = {{1, 2}}, int64[1] large = {{9999999}}, bool yes = {{1}},
     float[2] w = {{1, 1}}>
    {{ {nodes} }}"""
    with refusing(message):
        loaded(tmp_path, graph, opset)


def test_a_shape_that_takes_a_huge_tensor_to_compute(tmp_path):
    graph = """(float[6] x) => (float[] y) <int64 a = {0}, int64 b = {2000000000}, int64 c = {1}> {
      all = Range(a, b, c)
      shape = ReduceMax(all)
      y = Reshape(x, shape)
    }"""
    with refusing("needs a tensor of 2000000000 elements"):
        loaded(tmp_path, graph)


def test_a_function_that_calls_itself(tmp_path):
    graph = """(float[2] x) => (float[2] y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }"""
    with refusing("the function F calls itself"):
        loaded(tmp_path, graph)


def with_weight(dims=(2,), **fields):
    model = model_of("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=dims, **fields)
    return model


def with_external_weight(dims=(2,), **entries):
    pairs = [{"key": key, "value": value} for key, value in entries.items()]
    return with_weight(dims, data_location=onnx.TensorProto.EXTERNAL, external_data=pairs)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (with_weight(raw_data=b"1234567"), "w of shape [2] needs 8 bytes, and has 7"),
        (with_weight([1 << 30], float_data=[1]), "w of shape [1073741824] holds 1 elements"),
        (with_weight([1 << 30, 1 << 30]), "w declares the absurd shape"),
        (with_weight([-2]), "w declares the absurd shape [-2]"),
        (with_external_weight(location="gone.bin"), "gone.bin of the tensor w is missing"),
        (with_external_weight(location="../outside.bin"), "leaves the model's folder"),
        (with_external_weight(location="link.bin"), "'link.bin' of the tensor w leaves the"),
        (
            with_external_weight(location="w.bin", offset="4"),
            "has 8 bytes, and the tensor w needs 12",
        ),
        (with_external_weight([1 << 38], location="w.bin"), "w.bin is cut off"),
        (with_external_weight([1], location="w.bin"), "has 8 bytes, but the tensor w fills only 4"),
        (with_external_weight(location="w.bin", length="4"), "needs 8 bytes, but declares 4"),
        (with_external_weight(location="w.bin", offset="-4"), "declares the absurd offset '-4'"),
        (with_external_weight(location="w.bin", checksum="00"), "does not have the checksum"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_damaged_weight_is_named(tmp_path, model, message):
    (folder := tmp_path / "model").mkdir()
    for file in folder / "w.bin", tmp_path / "outside.bin":
        file.write_bytes(f32(1, 2).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    with refusing(message):
        loaded(folder, model)


def test_external_data_needs_a_folder():
    with refusing("the tensor w lies in a file, and the model has no folder"):
        onnx_backend.prepare(with_external_weight(location="w.bin"))


def test_a_file_that_is_missing_or_cut_anywhere(tmp_path):
    file, whole = tmp_path / "m.onnx", with_weight(float_data=[1, 2]).SerializeToString()
    with refusing("m.onnx: No such file"):
        cinn.load(file)
    # The last bytes are the opset of a domain that this model does not use.
    for length in range(whole.rindex(b"local") - 4):
        file.write_bytes(whole[:length])
        with refusing("cut off"):
            cinn.load(file)


def test_a_missing_extra_gives_the_install_command():
    script = """import sys; sys.modules["onnx"] = None
try: cinn.load("model.onnx")
except cinn.CinnError as error: print(error)"""
    assert 'pip install "cinn-dialects[onnx]"' in run_python(script)
