"""`ProgramBuilder` and its subclasses."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_close, randn

import cinn_dialects as cinn
from cinn_dialects import OpBuilder, PaddleModelBuilder, ProgramBuilder, VariableInfo

CLASSIFIER = Path(__file__).parent / "fixtures" / "paddle" / "classifier"


class BiasRelu(ProgramBuilder):
    def __init__(self):
        super().__init__("bias_relu")

    def build(self, inputs, attrs=None):
        x, bias = (self.builder.create_input(e.dtype, e.shape, e.id) for e in inputs)
        self.append_output(self.builder.relu(self.builder.add(x, bias)))
        return self.builder.build(self.outputs)


class AlsoNegated(BiasRelu):
    def build(self, inputs, attrs=None):
        super().build(inputs, attrs)
        self.append_output(self.builder.negative(self.outputs[0]))
        return self.builder.build(self.outputs)


def test_a_subclass_builds_anew_each_time():
    builder = AlsoNegated()
    programs = [builder.build([VariableInfo("x", [n, 3]), VariableInfo("b", [3])]) for n in (2, 5)]
    assert [each.shape for each in builder.outputs] == [(5, 3), (5, 3)]
    for program, n in zip(programs, (2, 5)):
        x, b = randn(n, 3), randn(3)
        assert_close(cinn.build(program, "numpy")(x=x, b=b)[1], -np.maximum(x + b, 0))


def test_the_base_class_is_abstract():
    with pytest.raises(TypeError, match="abstract"):
        ProgramBuilder("name")


def test_one_operator(backend):
    builder, x, y = OpBuilder("matmul"), randn(2, 3), randn(4, 3)
    inputs = [VariableInfo("x", [-1, 3]), VariableInfo("y", [4, 3])]
    assert_close(cinn.build(builder.build(inputs, {"trans_y": True}), backend)(x, y), x @ y.T)
    builder.build([VariableInfo("x", [3], "int32"), VariableInfo("y", [3, 5], np.int32)])
    assert [(each.shape, each.dtype) for each in builder.outputs] == [((5,), "int32")]


def test_operators_with_several_results_or_no_operands():
    (builder := OpBuilder("top_k")).build([VariableInfo("x", [2, 6])], {"k": 3})
    assert [each.dtype for each in builder.outputs] == ["float32", "int64"]
    program = OpBuilder("fill_constant").build([], {"shape": [2], "value": 1.5})
    assert cinn.build(program, "numpy")().tolist() == [1.5, 1.5]


def test_a_paddle_model_keeps_its_weights_and_builds_twice(tmp_path):
    builder = PaddleModelBuilder(shutil.copytree(CLASSIFIER, tmp_path / "model"), None)
    shutil.rmtree(tmp_path / "model")
    recorded = np.load(CLASSIFIER / "io.npz")
    for run in "01":
        x = recorded[f"{run}:in:x"]
        model = cinn.build(builder.build([VariableInfo("x", x.shape)], {}), "numpy")
        assert model.signature.sizes == ()
        assert [each.shape for each in builder.outputs] == [(len(x), 5)] * 2
        assert_close(model(x)[1], recorded[f"{run}:out:1"], 1e-5)
    assert len(cinn.build(builder.build([]), "numpy").signature.sizes) == 3


def test_a_paddle_model_is_built_for_its_target():
    builder = PaddleModelBuilder(CLASSIFIER, cinn.Target("portable", threads=3))
    assert cinn.build(builder.build([VariableInfo("x", [1, 3, 8, 8])])).threads == 3


def paddle(*inputs, attrs=None):
    return lambda: PaddleModelBuilder(CLASSIFIER).build(list(inputs), attrs)


X = VariableInfo("x", [1, 3, 8, 8])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: VariableInfo("x", 3), "the shape of x must be a list"),
        (lambda: VariableInfo("x", [3], "float33"), "float33"),
        (lambda: OpBuilder("matmull"), "did you mean matmul"),
        (lambda: OpBuilder("relu").build([X], {"slope": 1}), "relu has no attribute slope"),
        (lambda: OpBuilder("relu").build([X], ["slope"]), "the attributes must be a dict"),
        (lambda: OpBuilder("relu").build(X), "must be a list of VariableInfo"),
        (lambda: OpBuilder("add").build([X, X]), "the input x is given twice"),
        (lambda: PaddleModelBuilder(None), "a model needs a path"),
        (lambda: PaddleModelBuilder(CLASSIFIER, "x86"), "must be a cinn.Target or None"),
        (paddle(VariableInfo("image", [1])), "has no input image"),
        (paddle(VariableInfo("x", X.shape, "int64")), "x is float32, not int64"),
        (paddle(VariableInfo("x", [3, 8, 8])), r"its shape cannot be \[3, 8, 8\]"),
        (paddle(VariableInfo("x", [1, 2, 8, 8])), "conv2d .* channels"),
        (paddle(X, attrs={"fast": True}), "takes no attributes, such as fast"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(cinn.CinnError, match=message):
        mistake()
