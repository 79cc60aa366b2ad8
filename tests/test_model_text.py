"""`graph` blocks: what they mean, their errors, and that printed or saved text loses nothing."""

from io import StringIO

import numpy as np
import pytest
from conftest import assert_close, randn
from safetensors.numpy import load_file, save_file
from test_language_errors import refused
from xdsl.printer import Printer

import cinn_dialects as cinn
from cinn_dialects import weight_files
from cinn_dialects.dialects.index import var
from cinn_dialects.lowering import Lowering
from cinn_dialects.parser.mlir import parse_mlir
from cinn_dialects.parser.printer import print_cinn
from cinn_dialects.passes.pipelines import (
    ARENA_PASS,
    GRAPH_PIPELINE,
    LowerPass,
    make_pass,
    run_passes,
)


def graph(body, inputs="x: f32[N, 4]", outputs="y"):
    return f"graph g({inputs}) -> {outputs} {{\n{body}\n}}\n"


def generic(module):
    Printer(text := StringIO(), print_generic_format=True).print_op(module)
    return text.getvalue()


def assert_parses_back(module):
    again = cinn.parse(print_cinn(module)).module
    assert generic(again) == generic(module)


def test_calls_numbers_lists_and_outputs(backend):
    program = cinn.parse("""
      graph g(x: f32[N, 4], n: i32) -> (y, first = a, x, twice, count) {
        weight s: f32[2] = [1, -2.5]
        weight grid: f32[2, 2] = [[1, 2], [3, 4]]
        weight ones: f32[17] = 1
        a, b = split(x, sections=2, axis=-1)
        relu = scaled(3, multiply(a, s))
        y = concat([relu(relu), matmul(add(b, [10, 20]), grid)], 1)
        twice = y; half = 0.5
        count = add(select(greater_than(n, 0), N, multiply(reduce_sum(ones), half)), 1 / 4)
      }
      func scaled(a: f32, X: f32[M, K]) -> Y { Y[i: M, j: K] = a * X[i, j] }
    """)
    x, model = randn(3, 4), cinn.build(program, backend)
    y, first, same, twice, count = model(x, 1)
    exact = x.astype(np.float64)
    right = (exact[:, 2:] + [10, 20]) @ [[1, 2], [3, 4]]
    assert_close(y, np.hstack([np.maximum(3 * exact[:, :2] * [1, -2.5], 0), right]))
    assert (first == x[:, :2]).all() and (same == x).all() and (twice == y).all()
    assert (count, model(x, 0)[-1]) == (3.25, 8.75)


def test_text_and_python_build_the_same_ir():
    net = cinn.NetBuilder("g")
    x = net.create_input("f32", ["N", 4], "x")
    y = net.reshape(net.add(net.cast(x, "f64"), 0.1), [2 * x.shape[0], 2], name="y")
    text = graph("y = reshape(add(cast(x, f64), 0.1), [2 * N, 2])")
    assert str(cinn.parse(text)) == str(net.build(y))


def test_a_nested_call_leaves_later_names_free():
    program = cinn.parse(graph("a = add(relu(x), 1); constant = abs(a); relu = abs(a); y = a"))
    names = [op.names.data[0] for op in program.function.instructs]
    assert names[2:] == ["a", "constant", "relu"] and len(set(names)) == 5


@cinn.operator
def _with_any_setting(x, *, setting=0):
    return x


@pytest.mark.parametrize(
    "text, value",
    [
        *((repr(number), number) for number in (-0.0, 1e-20, 5e-324, 1e22, 0.1, 2**63 - 1, -3)),
        *{"-inf": -np.inf, "nan": np.nan, "true": True, "false": False, "None": None}.items(),
        (r'"a \"#b\" \\ \n é"', 'a "#b" \\ \n é'),
        ("'edge'", "edge"),
        ("i8", "i8"),
        ('"f64"', "f64"),
        ("f64", var("f64")),
        ("[[1, 2.0], (3,), []]", ((1, 2.0), (3,), ())),
        ("(N + 1) // 2 - N % 3 * N", (var("N") + 1) // 2 - var("N") % 3 * var("N")),
        ("min(7, 2 * 3) - N + N", 6),
    ],
)
def test_attributes_keep_their_type_and_bits(text, value):
    body = f"y = _with_any_setting(x, setting={text})"
    program = cinn.parse(graph(body, "x: f32[N], f64: size"))
    assert repr(program.function.instructs[0].attrs["setting"]) == repr(value)
    assert_parses_back(program.module)


@pytest.mark.parametrize(
    "array",
    [
        np.float32([[-0.155728638, 1e-20, -0.0], [np.inf, 1e-45, np.nan]]),
        np.float64([0.1, 5e-324]),
        np.int64([-(2**63), 2**63 - 1]),
        np.uint8([0, 255]),
        np.array([True, False]),
        np.zeros((0, 3), np.int32),
    ],
    ids=lambda array: array.dtype.name,
)
def test_a_small_weight_is_in_every_printed_form(array):
    net = cinn.NetBuilder()
    module = net.build(net.constant(array)).module
    forms = [cinn.parse(print_cinn(module)).module]
    for passes in ([], ["cinn-lower-graph"]):
        run_passes(module, passes)
        forms += [parse_mlir(text, "saved.mlir") for text in (str(module), generic(module))]
    for form in forms:
        [(_, op)] = weight_files.weights_in(form)
        assert op.array.dtype == array.dtype and op.array.shape == array.shape
        assert op.array.tobytes() == array.tobytes()


ODD_NAMES = [
    *("weight", "at", "kernels", "group", "places", "after", "graph", "size", "f32", "N"),
    *("None", "if", "min", "relu", "a.b/c:0", "`", '"', "#", "*/", "é x", "1"),
]


@pytest.mark.parametrize("name", ODD_NAMES)
@pytest.mark.parametrize("role", ["input", "weight", "result", "size", "graph"])
def test_any_name_parses_back(name, role):
    names = {each: name if each == role else f"my_{each}" for each in ("input", "weight", "result")}
    net = cinn.NetBuilder(name if role == "graph" else "g")
    x = net.create_input("f32", [name if role == "size" else "N", 2], names["input"])
    total = net.add(x, net.constant([1.0, 2.0], names["weight"]), name=names["result"])
    module = net.build({name: net.reshape(total, [2, x.shape[0]]), "other": total}).module
    assert_parses_back(module)
    run_passes(module, ["cinn-pick-kernels", "cinn-infer-places", "cinn-fuse"])
    module.attributes.clear()
    assert_parses_back(module)


def network():
    net = cinn.NetBuilder("net")
    net.add_function(cinn.parse("func twice(X: f32[M, K]) -> Y { Y[i: M, j: K] = 2 * X[i, j] }"))
    x = net.create_input("f32", [1, 16, 6, 6], "x")
    scale = net.constant(randn(16, 1, 1), "scale")
    y = net.relu(net.multiply(net.conv2d(x, randn(16, 16, 3, 3), padding=1), scale))
    left, right = net.split(net.flatten(y, 1), 2, 1)
    return net.build({"y": y, "z": net.twice(net.subtract(left, right)), "x": x})


def network_reference(x):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    y = np.maximum(
        np.einsum("nchwij,ocij->nohw", windows, randn(16, 16, 3, 3)) * randn(16, 1, 1), 0
    )
    return y, 2 * np.subtract(*np.split(y.reshape(1, -1), 2, 1)), x


def assert_computes_the_network(model):
    x = randn(1, 16, 6, 6)
    for actual, expected in zip(model(x), network_reference(x), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("place", ["host/any/any", "host/f64/NHWC", "host/f32/NCHW8c"])
def test_text_after_any_graph_pass_gives_the_same_ir_and_c(place, tmp_path):
    program, file = network(), tmp_path / "saved.cinn"
    program.save(file)
    file.write_text(file.read_text().replace("x) {", f"x) {{ places [{place}]"))
    module = cinn.load(file).module
    assert place in str(module)
    expected, before = Lowering(cinn.Program(module)).source(), ""
    for name in GRAPH_PIPELINE[:-1]:
        run_passes(module, [name])
        cinn.Program(module).save(file)
        loaded = cinn.load(file)
        for each in (module, loaded.module):
            run_passes(each, [make_pass("cinn-set-target")])
        assert generic(loaded.module) == generic(module), name
        if before != (before := generic(loaded.function)):
            assert Lowering(loaded).source() == expected, name
    assert_computes_the_network(cinn.build(loaded, "numpy"))


@pytest.mark.parametrize(
    "stage",
    ["cinn-insert-casts", "cinn-lower-graph", "cinn-apply-schedule", "cinn-vectorize", ARENA_PASS],
)
def test_a_model_from_ir_saved_at_any_stage(stage, tmp_path):
    run_passes((program := network()).module, [LowerPass(stop_after=stage)])
    program.save(tmp_path / "saved.mlir")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "saved.mlir",
        "saved.mlir.safetensors",
    ]
    assert_computes_the_network(cinn.build(cinn.load(tmp_path / "saved.mlir")))


WEIGHTED = graph("weight w: f32[20]; weight s: f32[2] = [1, 2]; y = concat(w, s)", "")


def test_the_file_beside_fills_in_only_what_the_text_lacks(tmp_path):
    (file := tmp_path / "m.cinn").write_text(WEIGHTED)
    with pytest.raises(cinn.ArgumentError, match="these weights have no values: w"):
        cinn.build(cinn.load(file), "numpy")
    save_file({"w": randn(20), "s": randn(2)}, weights := tmp_path / "m.safetensors")
    assert (cinn.build(cinn.load(file), "numpy")() == [*randn(20), 1, 2]).all()
    assert (cinn.build(cinn.load(file), "numpy", weights=weights)()[20:] == randn(2)).all()


def test_saving_leaves_no_stale_weights(tmp_path):
    network().save(file := tmp_path / "m.mlir")
    assert [each.shape for each in load_file(f"{file}.safetensors").values()] == [(16, 16, 3, 3)]
    cinn.parse(WEIGHTED).save(file)
    assert [path.name for path in tmp_path.iterdir()] == ["m.mlir"]


def test_saving_never_breaks_the_source(tmp_path):
    (source := tmp_path / "m.mlir.cinn").write_text(WEIGHTED)
    save_file({"w": randn(20)}, tmp_path / "m.mlir.safetensors")
    with pytest.raises(cinn.ArgumentError, match=r"would leave \S+ without its weights"):
        cinn.load(source).save(tmp_path / "m.mlir")
    cinn.load(source).save(source)
    assert (cinn.build(cinn.load(source), "numpy")()[:20] == randn(20)).all()


def test_a_failed_save_leaves_both_files(tmp_path):
    cinn.parse(WEIGHTED).save(file := tmp_path / "m.cinn")
    (tmp_path / "m.cinn.safetensors").mkdir()
    before = file.read_text()
    with pytest.raises(cinn.CinnError, match=r"cannot write \S+m.cinn.safetensors"):
        network().save(file)
    assert file.read_text() == before and len(list(tmp_path.iterdir())) == 2
    with pytest.raises(cinn.ArgumentError, match=r"cannot save as \S+m.onnx"):
        network().save(tmp_path / "m.onnx")


def test_a_graph_in_a_notebook():
    program = cinn.parse(graph("`<b>` = relu(x)", outputs="`<b>`"))
    model = cinn.build(program, "numpy")
    assert "graph</span> " in program._repr_html_() and "calls" not in model._repr_html_()
    model(randn(2, 4))
    for page in (program._repr_html_(), model._repr_html_()):
        assert "&lt;b&gt;" in page and "<b>" not in page
    assert "k0_relu" in model._repr_html_()
    assert "function k0_relu" in program.body and "= k0_relu(x)" in program.body


@pytest.mark.parametrize(
    "body, phrases",
    [
        ("y = §rleu(x)", ["unknown operator rleu", "did you mean relu?"]),
        ("y = §g(x)", ["a graph can call a func, but not a graph"]),
        ("y = §f64(x)", ["write cast(x, dtype=f64)"]),
        ("y = relu(§xx)", ["unknown name xx", "did you mean x?"]),
        ("y = relu(§a)\na = abs(x)", ["a is used before its definition", "move line 3"]),
        ("y = relu(x); §y = abs(x)", ["y is defined twice", "the first is on line 2"]),
        ("y = x §+ x", ["+ is for sizes only", "write add(a, b)"]),
        ("y = §-x", ["write negative(a)"]),
        ("y = reshape(x, [N §/ 2])", ["/ cannot take these values"]),
        ("y = reshape(x, [N §// 0])", ["divides by zero"]),
        ("y = pad(x, mode=§edge)", ['a string has quotes, as in "edge"']),
        ("y = reduce_sum(x, keepdims=§True)", ["did you mean true?"]),
        ('y = pad(x, mode=§"edge)', ["close the string"]),
        (r'y = pad(x, mode=§"\q")', ["unknown escape"]),
        ("y = §reshape(x, shape=x)", ["shape of reshape cannot be a tensor"]),
        ("y = §softmax(x, axes=1)", ["softmax has no attribute axes", "did you mean axis?"]),
        ("y = softmax(x, axis=1, §axis=0)", ["given its axis twice"]),
        ("y = §softmax(axis=1, x)", ["an argument without a name after one with a name"]),
        ("y = §relu(x, 1)", ["relu was given too many arguments"]),
        ("y = §matmul(x, [1, 2, 3])", ["matmul(f32[N, 4], f32[3])"]),
        ('y = §add(x, "a")', ["must be a tensor, or numbers"]),
        ("y = §add(cast(x, i8), 300)", ["holds 300, which is no i8"]),
        ("§y = split(x, 2, 1)", ["split gives 2 tensors, but is assigned to 1 name"]),
        ("y = relu(§split(x, 2, 1))", ["split gives 2 tensors, and one is needed"]),
        ("§y, z = x", ["only a call has several results"]),
        ("y§[i: N] = x[i]", ["formulas go in a func"]),
        ("wieght §w: f32[2]", ["weight w: f32[3, 3]"]),
        ("weight §w: f32[N]", ["needs a constant shape"]),
        ("weight §w: f32[1.5]", ["sizes and whole numbers"]),
        ("weight w: §f23[2]", ["unknown type f23"]),
        ("weight w: §size", ["a size is no tensor"]),
        ("weight §w: f32[3] = [1, 2]; y = w", ["have the shape [2]", "give 3 numbers"]),
        ("weight §w: f32[3] = [[1], [2, 3]]; y = w", ["the rows of w differ in length"]),
        ("weight §w: i32[1] = [0.5]; y = w", ["w holds floats"]),
        ("weight §w: f32[2] at host/f32/NHWC; y = w", ["has the layout NHWC"]),
        ("y at §gpu/f32/plain = relu(x)", ["unknown target gpu"]),
        ("y at host §= relu(x)", ["as in host/f32/NHWC"]),
        ("y at host/any/any = §relu(x)", ["needs an exact place"]),
        ("y = relu(x) kernels [§fast host/f32/plain]", ["relu has no kernel fast"]),
        ("y = §relu(x) kernels [direct host/i8/plain]", ["whose precision is no float or any"]),
        (f"y = add(x, {10**200} * {10**200} §/ 3)", ["too large for any type"]),
        ("y = relu(x) group §0.5", ["a group is a whole number"]),
        ('after §"cinn-fues"', ["did you mean cinn-fuse?"]),
    ],
)
def test_errors_in_a_statement(body, phrases):
    refused(graph(body), *phrases)


@pytest.mark.parametrize(
    "text, phrase",
    [
        (graph("z = x", outputs="§y"), "the output y is never defined"),
        (graph("", outputs="(x, §x)"), "x is an output twice"),
        (graph("y = x", "§x: f32[-1, 3]"), "name an open dimension"),
        (graph("y = x", "x: f32, §x: f32"), "x is defined twice"),
        (graph("y = x", "§x: f32[2, 2] at host/f32/CN"), "must be plain"),
        ("graph g(x: f32) §{ y = x }", "a graph looks like"),
        ("graph g(x: f32) -> y { y = relu(x)§", "the { at line 1, column 22 is still open"),
        ("graph g(x: f32) -> x {}\nfunc §g(x: f32) -> y { y[] = x }", "g is defined twice"),
        ("graph g(x: f32) -> x {}\nschedule §g {}", "a graph is scheduled automatically"),
        (f"graph §g(x: f32) -> y {{ y = {'abs(' * 900}x{')' * 900} }}", "nest too deep"),
    ],
    ids=lambda each: each[:40],
)
def test_errors_in_a_block(text, phrase):
    refused(text, phrase)
