"""The backend interface, and a slice of the cases that `onnx_sweep.py` runs in full."""

import unittest
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import assert_close, randn
from onnx_models import f32, model_of
from onnx_sweep import is_promised, node_cases, outcome

import cinn_dialects as cinn
from cinn_dialects import onnx_backend

RESHAPE = model_of("(float[6] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }")


def size_of(case):
    return case.model.ByteSize() + sum(np.size(x) for x in case.data_sets[0][0])


def test_the_smallest_case_of_each_operator_passes():
    promised = sorted(filter(is_promised, node_cases().values()), key=size_of, reverse=True)
    cases = {case.model.graph.node[0].op_type: case for case in promised}.values()
    assert len(cases) > 150
    outcomes = {case.name: outcome(case, backend="numpy") for case in cases}
    assert {name: found for name, found in outcomes.items() if found[0] != "passed"} == {}


@pytest.mark.parametrize(
    "name",
    [
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        "convtranspose_output_shape",
        "if",
        "logsoftmax_small_log_probability_float32_axis_1",
        "loop11",
        "maxpool_with_argmax_2d_precomputed_strides",
        "reduce_max_empty_set",
        "resize_downsample_scales_linear_align_corners",
        "scan9_sum",
        "scatternd_mean_integer",
    ],
)
def test_a_case_passes_in_c(name):
    assert outcome(node_cases()[f"test_{name}"]) == ("passed", "")


def test_the_onnx_runner_takes_the_module():
    node_cases()
    runner = onnx.backend.test.BackendTest(onnx_backend).include("^test_(relu|tile)_cpu")
    runner.test_suite.run(result := unittest.TestResult())
    assert (result.errors, result.failures) == ([], [])
    assert result.testsRun - len(result.skipped) == 2


@pytest.mark.parametrize("name", ["bvlc_alexnet", "inception_v1", "shufflenet"])
def test_a_light_model_imports(name):
    folder = Path(onnx.backend.test.__file__).parent / "data" / "light"
    graph = cinn.load(folder / f"light_{name}.onnx").function
    assert [str(each.type.data) for each in graph.returned] == ["f32[1, 1000]"]


def test_only_the_inputs_that_decide_a_shape_are_constants(monkeypatch):
    programs = []

    def build(program, **options):
        programs.append(program)
        return cinn.build(program, **options)

    monkeypatch.setattr(onnx_backend, "build", build)
    prepared, shape = onnx_backend.prepare(RESHAPE, backend="numpy"), np.zeros(2, np.int64)
    for step, shape[:] in enumerate([(2, 3), (3, 2), (2, 3)]):
        x = randn(6) + step
        assert_close(prepared.run([x, shape])["y"], x.reshape(shape))
    assert prepared.constant_inputs == ["shape"]
    assert [[op.tensor.data for op in each.function.inputs] for each in programs] == [["x"], ["x"]]


def test_shapes_are_fixed_where_they_must_be_numbers():
    model = model_of("(float[] x) => (float[] y) { y = Squeeze(x) }")
    prepared = onnx_backend.prepare(model.SerializeToString(), backend="numpy")
    assert prepared.run(randn(1, 3)).y.shape == (3,)
    assert prepared.run(randn(2, 1, 3)).y.shape == (2, 3)


def test_one_node_runs_in_the_opset_given():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert_close(onnx_backend.run_node(node, [x], backend="numpy")[0], x + 0.5)
    assert_close(onnx_backend.run_node(node, [x], opset_version=11, backend="numpy")[0], x + 0.25)
    with pytest.raises(cinn.CinnError, match="the node takes 1 inputs, not 2"):
        onnx_backend.run_node(node, [x, x])


def test_devices_and_compatibility():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:0")
    assert onnx_backend.is_compatible(RESHAPE) and not onnx_backend.is_compatible(RESHAPE, "CUDA")
    assert not onnx_backend.is_compatible(model_of("(float[2, 2] x) => (float y) { y = Det(x) }"))
    with pytest.raises(cinn.CinnError, match="the device CUDA is not supported"):
        onnx_backend.prepare(RESHAPE, "CUDA")
    with pytest.raises(cinn.CinnError, match="a model or its path is needed, not int"):
        onnx_backend.prepare(3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([randn(6)], r"takes the inputs \(x, shape\), not 1"),
        ({"x": randn(6)}, "needs its input shape"),
        ({"x": randn(6), "shapes": 1}, "no input shapes\nhelp: did you mean shape"),
        ([randn(6), f32(2, 3)], "shape must be int64, not float32"),
        ([randn(6), np.array([6])], r"shape must have the shape \[2\], not \[1\]"),
        ([randn(6), np.array([2, 2])], r"cannot reshape to \[2, 2\]"),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(cinn.CinnError, match=message):
        onnx_backend.run_model(RESHAPE, inputs, backend="numpy")
