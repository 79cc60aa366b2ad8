"""Calling a built graph, its weights and its cache, and going on from printed IR."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import assert_close, check, randn
from graph_reference import after, batch_norm, conv2d, conv2d_transpose, operators, softmax
from safetensors.numpy import save_file

import cinn_dialects as cinn
from cinn_dialects.cli import opt
from cinn_dialects.passes.pipelines import ARENA_PASS, GRAPH_PIPELINE, PIPELINES
from cinn_dialects.runtime.toolchain import Compiler
from cinn_dialects.weight_files import file_contents

DENSE = """
graph dense(x: f32[N, 20], shift: f32[N, 1]) -> (y, top) {
  weight w: f32[20, 6]
  h = add(matmul(x, w), shift)
  y = softmax(h)
  top = reduce_max(h, axes=1)
}
"""
W = randn(20, 6)


def dense(x, shift, w=W):
    h = x @ w + shift
    return softmax(h), h.max(1)


def build_dense(backend="c", w=W, **options):
    return cinn.build(cinn.parse(DENSE), backend, weights={"w": w}, **options)


def test_open_dimensions_come_from_the_call(backend):
    model = build_dense(backend)
    assert (
        repr(model)
        == "<model dense(x: f32[N, 20], shift: f32[N, 1]) -> (y: f32[N, 6], top: f32[N])>"
    )
    with pytest.raises(cinn.ArgumentError, match="has open dimensions, and no build yet"):
        _ = model.source
    check(model, dense, randn(3, 20), randn(3, 1))
    first = model.latest
    y, top = model(np.empty((0, 20), np.float32), np.empty((0, 1), np.float32))
    assert (y.shape, top.shape) == ((0, 6), (0,))
    assert model.specialize(N=3) is first


@pytest.mark.parametrize("sizes", [None, {"N": 3}], ids=["open", "fixed"])
def test_inputs_go_by_name_and_results_to_out(sizes, backend):
    model, x, shift = build_dense(backend, sizes=sizes), randn(3, 20), randn(3, 1)
    out = np.full((3, 6), np.nan, np.float32), np.full(3, np.nan, np.float32)
    results = model(shift=shift, x=np.asfortranarray(x), out=out)
    for result, given, expected in zip(results, out, dense(x.astype(float), shift), strict=True):
        assert result is given
        assert_close(result, expected)
    assert [timing.result for timing in model.profile(x, shift=shift)][-1] in ("y", "top")


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda model: model(randn(3, 20)), "shift"),
        (lambda model: model(randn(3, 20), randn(3, 1), shfit=1), "shfit"),
        (lambda model: model(randn(3, 21), randn(3, 1)), r"x.*\(3, 21\)"),
        (lambda model: model(randn(3, 20), randn(4, 1)), r"shift.*\(4, 1\)"),
        (lambda model: model(randn(3, 20, dtype=float), randn(3, 1)), "float64"),
        (lambda model: model(randn(3, 20), randn(3, 1), out=(randn(3, 6), randn(4))), "top"),
        (lambda model: model.specialize(M=3), "dense needs the sizes N"),
    ],
)
def test_a_wrong_call_names_its_cause(call, message):
    with pytest.raises(cinn.CinnError, match=message):
        call(build_dense("numpy"))


def test_sizes_that_an_operator_cannot_take_are_named():
    text = "graph g(a: f32[N], b: f32[M]) -> y { y = add(a, b) }"
    model = cinn.build(cinn.parse(text), "numpy")
    check(model, np.add, randn(3), randn(3))
    with pytest.raises(cinn.ShapeError, match=r"in y, add\(f32\[3\], f32\[4\]\).*M = 4"):
        model(randn(3), randn(4))


def test_eight_threads_share_a_model(backend):
    model = build_dense(backend)
    inputs = [(randn(3 + n % 2, 20) * n, randn(3 + n % 2, 1)) for n in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda pair: model(*pair), inputs))
    for pair, result in zip(inputs, results):
        np.testing.assert_equal(result, model(*pair))


def test_a_bad_subscript_in_an_inner_kernel_fails_that_call_only(backend):
    net, table = cinn.NetBuilder(), randn(10, 20)
    ids = net.create_input("i64", [4], "ids")
    rows = net.reshape(net.gather(table, net.reshape(net.add(ids, 1), [2, 2])), [4, 20])
    model = cinn.build(net.build(net.matmul(rows, W)), backend)
    with pytest.raises(cinn.BoundsError):
        model(np.array([0, 1, 9, 2]))
    check(model, lambda ids: table[ids + 1].astype(float) @ W, np.array([0, 1, 8, -3]))


def test_outputs_that_no_kernel_would_write_are_copies(backend):
    net = cinn.NetBuilder()
    x, w = net.create_input("f32", [2, 3], "x"), net.constant(W)
    y = net.exp(x)
    outputs = [x, w, net.flatten(x), y, y, net.flatten(y), net.constant(2.5), net.transpose(w)]
    model, given = cinn.build(net.build(outputs), backend), randn(2, 3)

    def reference(x):
        return x, W, x.ravel(), np.exp(x), np.exp(x), np.exp(x).ravel(), 2.5, W.T

    for number, result in enumerate(results := model(given)):
        assert not any(np.shares_memory(result, other) for other in (given, *results[:number]))
        result[...] = np.nan
    check(model, reference, given)


def test_weights_come_from_arrays_or_a_file(tmp_path):
    save_file({"w": W}, tmp_path / "dense.safetensors")
    (tmp_path / "dense.cinn").write_text(DENSE)
    changing = W.copy()
    models = [
        cinn.build(cinn.load(tmp_path / "dense.cinn"), "numpy"),
        cinn.build(cinn.parse(DENSE), "numpy", weights=tmp_path / "dense.safetensors"),
        build_dense("numpy", changing),
    ]
    changing[:] = np.nan
    for model in models:
        check(model, dense, randn(3, 20), randn(3, 1))


@pytest.mark.parametrize(
    "weights, message",
    [
        (None, "these weights have no values: w"),
        ({"w": W, "ww": W}, "the model has no weight ww"),
        (
            {"w": W.T},
            "must be float32 of shape (20, 6), but in weights= it is float32 of shape (6,",
        ),
        ({"w": W.astype(float)}, "but in weights= it is float64"),
        ([W], "weights must be a dict or a file's name, not list"),
        ("missing.safetensors", "missing.safetensors"),
    ],
)
def test_wrong_weights_are_refused(weights, message):
    with pytest.raises(cinn.CinnError, match=re.escape(message)):
        cinn.build(cinn.parse(DENSE), weights=weights)


def test_a_function_takes_no_weights():
    with pytest.raises(
        cinn.ArgumentError, match="weights, valid_places and dynamic are for graphs"
    ):
        cinn.build(cinn.parse("func f(X: f32[4]) -> Y { Y[i: 4] = X[i] }"), weights={})


def test_the_cache_holds_a_model_with_its_own_weights(monkeypatch):
    inputs, other = (randn(3, 20), randn(3, 1)), W.copy()
    other[-1, -1] += 1
    for w in (W, other):
        check(build_dense(w=w), lambda x, shift, w=w: dense(x, shift, w), *inputs)
    monkeypatch.delattr(Compiler, "compile")
    monkeypatch.delattr(Compiler, "link")
    check(build_dense(), dense, *inputs)


def test_a_changed_plugin_operator_is_compiled_again():
    for step in (1.0, 2.0):

        @cinn.operator
        def stepped(x):
            return cinn.compute(x.shape, lambda i: x[i] + step)  # noqa: B023 - traced at once

        # On a weight the operator leaves no code, only a folded constant.
        text = "graph g(x: f32[4]) -> (y, z) {\n y = stepped(x)\n z = stepped([1.0, 2.0])\n}"
        y, z = cinn.build(cinn.parse(text))(np.zeros(4, np.float32))
        assert (y.tolist(), z.tolist()) == ([step] * 4, [1 + step, 2 + step])


def _statistics(channels):
    return [randn(4, channels)[n] ** (1 + (n == 3)) + 0.5 for n in range(4)]


def _block():
    net = cinn.NetBuilder("block")
    x = net.create_input("f32", [1, 16, 6, 6], "x")
    y = net.batch_norm(net.conv2d(x, randn(16, 16, 3, 3), padding=1), *_statistics(16))
    y = net.flatten(net.multiply(y, net.sigmoid(y)), 1)
    return net.build({"scores": net.matmul(y, net.transpose(randn(5, 576)))})


def test_printed_ir_goes_on_to_the_same_c(tmp_path, capsys):
    def cinn_opt(*arguments):
        assert opt.main(list(map(str, arguments))) == 0, capsys.readouterr().err
        return capsys.readouterr().out.strip()

    program, saved = _block(), [tmp_path / "start.mlir"]
    saved[0].write_text(str(program))
    (tmp_path / "start.mlir.safetensors").write_bytes(file_contents(program.module))
    # Each pass starts from the text that the one before has printed.
    for name in (*GRAPH_PIPELINE, *PIPELINES["c"][1:], ARENA_PASS):
        saved.append(tmp_path / f"{name}.mlir")
        cinn_opt(saved[-2], "-p", f"cinn-lower{{stop_after={name}}}", "-o", saved[-1])
    model, x = cinn.build(program), randn(1, 16, 6, 6)
    assert cinn_opt(saved[0], "-t", "c") == cinn_opt(saved[-1], "-t", "c") == model.source.strip()
    for name in ("cinn-insert-casts", ARENA_PASS):
        resumed = cinn.build(cinn.load(tmp_path / f"{name}.mlir"))
        assert resumed.source == model.source
        np.testing.assert_array_equal(resumed(x), model(x))


def test_a_graph_with_kernels_goes_through_the_early_passes_unchanged():
    early = GRAPH_PIPELINE[: GRAPH_PIPELINE.index("cinn-pick-kernels")]
    picked = after(_block(), "cinn-set-target", "cinn-pick-kernels")
    assert str(after(picked, *early).function) == str(picked.function)


def test_the_arena_is_close_to_the_peak_of_live_tensors():
    net, sizes = cinn.NetBuilder(), [64, 256, 32, 512, 128, 64, 384, 48, 256, 16]
    values = [net.create_input("f32", [64, 16])]
    for number, size in enumerate(sizes):
        x = net.concat([values[-1], values[number // 2]], axis=1)
        values.append(net.relu(net.matmul(x, randn(x.shape[1], size))))
    model = cinn.build(net.build(values[-1]), "numpy")
    assert 64 * 512 * 4 < model.peak_bytes <= model.arena_bytes <= 1.2 * model.peak_bytes
    assert model.arena_bytes < 64 * sum(sizes) * 4


def test_a_batch_norm_folds_into_a_shared_or_a_transposed_weight(backend):
    net, w, statistics = cinn.NetBuilder(), randn(8, 4, 3, 3), _statistics(8)
    x, shared = net.create_input("f32", [1, 8, 5, 5]), net.constant(w)
    outputs = [
        net.batch_norm(net.conv2d(x, shared, groups=2), *statistics),
        net.conv2d(x, shared, groups=2, padding=1),
        net.batch_norm(net.conv2d_transpose(x, shared, groups=2, stride=2), *statistics),
    ]
    program = net.build(outputs)
    assert operators(after(program, "cinn-fold-scales")) == ["conv2d", "conv2d", "conv2d_transpose"]

    def reference(x):
        return (
            batch_norm(conv2d(x, w, groups=2), *statistics),
            conv2d(x, w, groups=2, padding=1),
            batch_norm(conv2d_transpose(x, w, groups=2, stride=2), *statistics),
        )

    check(cinn.build(program, backend), reference, randn(1, 8, 5, 5))


def test_the_overhang_of_a_ceil_mode_average_is_not_counted(backend):
    net = cinn.NetBuilder()
    x = net.create_input("f32", [1, 1, 4])
    y = net.avg_pool(x, size=3, stride=2, padding=1, ceil_mode=True, count_padding=True)
    result = cinn.build(net.build(y), backend)(np.array([[[1, 2, 3, 4]]], np.float32))
    assert result.ravel().tolist() == [(0 + 1 + 2) / 3, (2 + 3 + 4) / 3, (4 + 0) / 2]


def test_memory_is_not_reused_under_a_view_or_an_earlier_result(backend):
    net, w = cinn.NetBuilder(), randn(16, 16) / 4
    h = net.matmul(net.create_input("f32", [16, 16]), w)
    view = net.reshape(h, [4, 64])
    for _ in range(4):
        h = net.matmul(h, w)
    model = cinn.build(net.build(net.add(net.reshape(h, [4, 64]), view)), backend)
    x, y = randn(2, 16, 16)
    first, second, third = model(x), model(y), model(x)
    exact = w.astype(float) + np.linalg.matrix_power(w.astype(float), 5)
    assert_close(first, (x @ exact).reshape(4, 64))
    assert_close(second, (y @ exact).reshape(4, 64))
    np.testing.assert_array_equal(first, third)
