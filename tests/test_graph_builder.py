"""`NetBuilder`, the view of a graph as nodes, and operators that users add."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from conftest import check, randn
from graph_reference import after, conv2d, operators
from xdsl.passes import ModulePass

import cinn_dialects as cinn
from cinn_dialects.dialects import mir

BLEND = """
func blend(A: f32[N, M], B: f32[M]) -> (Y, total) {
  Y[i: N, j: M] = A[i, j] * B[j]
  total[i: N] = sum(Y[i, k] for k: M)
}
"""
SCHEDULE = "schedule blend {\n  jo, ji = Y.split(j, 4)\n  Y.vectorize(ji)\n}\n"


def test_shapes_are_inferred_as_the_graph_grows():
    net = cinn.NetBuilder("tiny")
    x = net.create_input("float32", [-1, 3, "H", 10], "x")
    y = net.conv2d(x, randn(8, 3, 3, 3), padding=[1, 0], name="y")
    assert (y.name, y.dtype, y.ndim, repr(y)) == ("y", "float32", 4, "<y: f32[x_0, 8, H, 8]>")
    assert net.reshape(y, [y.shape[0], -1]).shape == (x.shape[0], x.shape[2] * 64)
    assert net.argmax(y, 1).dtype == "int64"
    assert [part.shape[1] for part in net.split(y, [3, -1], 1)] == [3, 5]
    assert "conv2d" in dir(net)
    assert not hasattr(net, "conv9d")


def test_numbers_and_arrays_stand_for_tensors(backend):
    net = cinn.NetBuilder()
    x, row = net.create_input("f64", [2, 3]), np.array([1.0, 2.0, 3.0])
    y = net.concat([net.add(x, 0.1), net.multiply(row, x)], axis=1)
    model = cinn.build(net.build(y), backend)
    row[:] = np.nan  # the builder has its own copy
    check(model, lambda x: np.hstack([x + 0.1, x * [1, 2, 3]]), randn(2, 3, dtype=float))


def test_outputs_are_named_listed_or_found():
    net = cinn.NetBuilder()
    x = net.create_input("f32", [4], "x")
    a, b = net.exp(net.relu(x), name="a"), net.sin(x, name="a")
    assert net.build().function.outputs.data == ("a", "a_1")
    assert net.build([b, b]).function.outputs.data == ("a_1", "a_1_1")
    first = net.build({"first": a})
    net.cos(a)
    assert first.function.outputs.data == ("first",)
    assert operators(first) == ["relu", "exp", "sin"]


def _foreign():
    return cinn.NetBuilder().create_input("f32", [2, 3], "other")


def _twice(net):
    for _ in range(2):
        net.add_function(cinn.parse(BLEND))


def _blend(net, *operands, **sizes):
    net.add_function(cinn.parse(BLEND))
    net.blend(*operands, **sizes)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda net, x: net.rellu(x), "unknown operator rellu"),
        (lambda net, x: net.relu(x, x), "relu takes 1 tensor, not 2"),
        (lambda net, x: net.relu(x, 3), "relu was given too many arguments"),
        (lambda net, x: net.softmax(x, 0, axis=1), "softmax was given too many arguments"),
        (lambda net, x: net.softmax(x, axes=1), "softmax has no attribute axes"),
        (lambda net, x: net.softmax(x, axis="last"), 'axis of softmax cannot be "last"'),
        (lambda net, x: net.softmax(x, axis=x), "axis of softmax cannot be a tensor"),
        (lambda net, x: net.softmax(x, axis={}), "an attribute cannot be a dict"),
        (lambda net, x: net.reshape(x), "reshape needs its attribute shape"),
        (lambda net, x: net.matmul(x, x), "the extents that are multiplied differ: 3 and 2"),
        (lambda net, x: net.add(x, _foreign()), "is not a variable of this builder"),
        (lambda net, x: net.build(_foreign()), "is not a variable of this builder"),
        (lambda net, x: net.build("x"), "'x' is not a variable of this builder"),
        (lambda net, x: net.build(), "net has no outputs"),
        (lambda net, x: net.create_input("f32", [2], "x"), "x is defined twice"),
        (lambda net, x: net.create_input("f32", [1 << 30, 1 << 30]), "is too large"),
        (lambda net, x: net.create_weight("f32", ["N"], "w"), "w needs a constant shape"),
        (lambda net, x: net.constant([0.5], dtype="i32"), "holds floats"),
        (lambda net, x: net.constant([[1], [2, 3]]), "the rows of constant differ in length"),
        (lambda net, x: net.add_function(BLEND), "add_function takes a program of formulas"),
        (lambda net, x: _twice(net), "blend is defined twice"),
        (lambda net, x: _blend(net, x), "it takes 2 tensors"),
        (lambda net, x: _blend(net, x, x), "B must be f32[M], not f32[2, 3]"),
        (lambda net, x: _blend(net, x, randn(4)), "the declared and the given extent differ"),
        (lambda net, x: _blend(net, x, randn(3), K=1), "K is not one of its sizes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_mistake_is_refused_at_its_line(mistake, message):
    net = cinn.NetBuilder()
    with pytest.raises(cinn.CinnError, match=re.escape(message)) as caught:
        mistake(net, net.create_input("f32", [2, 3], "x"))
    assert "test_graph_builder.py" in str(caught.value)


def _residual():
    net = cinn.NetBuilder()
    x = net.create_input("f32", [1, 16, 6, 6], "x")
    c = net.conv2d(x, net.constant(randn(16, 16, 1, 1), "w"), name="c")
    return net.build(net.add(c, x, name="y"))


def test_a_graph_is_arguments_and_instructs_that_link_to_each_other():
    nodes = list(_residual().function.nodes)
    x, w, convolution, c, add, y = nodes
    assert [node.is_instruct for node in nodes] == [False, False, True, False, True, False]
    assert all(node.is_argument != node.is_instruct for node in nodes)
    assert [(each.name, each.is_weight) for each in convolution.inlinks] == [
        ("x", False),
        ("w", True),
    ]
    assert (x.inlinks, set(x.outlinks), w.outlinks) == ([], {convolution, add}, [convolution])
    assert (convolution.outlinks, c.inlinks, c.outlinks) == ([c], [convolution], [add])
    assert (y.inlinks, y.outlinks, str(y.type)) == ([add], [], "f32[1, 16, 6, 6]")
    assert (convolution.valid_kernels, convolution.picked_kernel, c.place) == ((), None, None)


def test_a_pass_in_a_build_sees_the_picked_kernels_and_the_places(backend):
    seen = {}

    @dataclass(frozen=True)
    class Survey(ModulePass):
        name = "survey"

        def apply(self, ctx, op):
            (graph,) = (each for each in op.ops if isinstance(each, mir.GraphOp))
            for node in (node for node in graph.nodes if node.is_instruct):
                assert node.picked_kernel == node.valid_kernels[0]
                seen[node.op_type] = (str(node.picked_kernel), str(node.outlinks[0].place))

    places = [cinn.Place("host", "float32", "NCHW8c")]
    model = cinn.build(_residual(), backend, valid_places=places, passes={"after-places": Survey()})
    assert seen["conv2d"] == ("direct host/f32/NCHW8c", "host/f32/NCHW8c")
    check(model, lambda x: conv2d(x, randn(16, 16, 1, 1)) + x, randn(1, 16, 6, 6))


@pytest.mark.parametrize(
    "places, message",
    [
        (lambda: [], "at least one Place"),
        (lambda: ["NHWC"], "at least one Place"),
        (lambda: [cinn.Place(precision="i8")], "no kernel runs in host/i8/any"),
        (lambda: [cinn.Place("cuda")], "unknown target cuda"),
        (lambda: [cinn.Place(layout="NHW")], "unknown layout NHW"),
    ],
)
def test_wrong_places_are_refused(places, message):
    with pytest.raises(cinn.ArgumentError, match=message):
        cinn.build(_residual(), valid_places=places())


@pytest.mark.parametrize("schedule", ["", SCHEDULE], ids=["automatic", "scheduled"])
def test_a_function_is_an_operator(schedule, backend):
    net = cinn.NetBuilder()
    net.add_function(cinn.parse(BLEND + schedule))
    x = net.create_input("f32", ["rows", 10], "x")
    y, total = net.blend(net.relu(x), randn(10))
    _, again = net.blend(net.transpose(y), total)
    model = cinn.build(net.build([y, again]), backend)

    def reference(x):
        y = np.maximum(x, 0) * randn(10)
        return y, y.T @ y.sum(1)

    check(model, reference, randn(7, 10))
    # A function with a schedule runs just that, and one without fuses with its neighbours.
    assert ("Y.split(j, 4)" if schedule else "relu_blend") in model.schedule


def test_a_function_that_no_output_needs_is_left_out():
    net = cinn.NetBuilder()
    net.add_function(cinn.parse(BLEND + SCHEDULE))
    y = net.relu(x := net.create_input("f32", [2, 3]))
    never_called = net.build(y)
    net.blend(x, randn(3))
    for program in (never_called, net.build(y)):
        check(cinn.build(program, "numpy"), lambda x: np.maximum(x, 0), randn(2, 3))


def test_a_function_hides_the_operator_of_its_name_from_the_passes():
    program = cinn.parse(
        "func identity(X: f32[N]) -> Y { Y[i: N] = X[i] + 1.0 }\n"
        "graph g(x: f32[4]) -> y { y = identity(identity(x)) }"
    )
    assert operators(after(program, "cinn-clean-up")) == ["identity", "identity"]
    check(cinn.build(program, "numpy"), lambda x: x + 2, randn(4))


def test_a_plugin_operator_is_fused_and_laid_out_like_ours(backend):
    @cinn.operator
    def channel_gate(x, gate, *, power: float = 1.0):
        return cinn.compute(x.shape, lambda n, c, h, w: x[n, c, h, w] * gate[c] ** power)

    net, w, gate = cinn.NetBuilder(), randn(16, 16, 1, 1), randn(16)
    y = net.channel_gate(net.conv2d(net.create_input("f32", [1, 16, 6, 6]), w), gate, power=2)
    model = cinn.build(net.build(y), backend, valid_places=[cinn.Place(layout="NHWC")])
    check(model, lambda x: conv2d(x, w) * gate[:, None, None] ** 2, randn(1, 16, 6, 6))
    assert "conv2d_channel_gate" in model.schedule


def test_a_plugin_cannot_replace_an_operator_of_ours():
    with pytest.raises(cinn.NamingError, match="the operator relu exists already"):
        cinn.operator(name="relu")(lambda x: x)
