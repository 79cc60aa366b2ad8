"""`cinn run`, `cinn show` and `cinn-opt` on models, run in this process."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import assert_close, randn
from safetensors.numpy import save_file

import cinn_dialects as cinn
from cinn_dialects.cli import main, opt
from cinn_dialects.cli.run_model import profile_lines
from cinn_dialects.runtime.entry import Timing

ROOT = Path(__file__).parents[1]
DENSE = """graph dense(x: f32[N, 6]) -> y {
  weight w: f32[6, 6]
  y = relu(matmul(relu(matmul(x, w)), w))
}
"""
IMAGES = "graph images(x: f32[N, 16, H, W]) -> y { y = max_pool(relu(x), size=2, stride=2) }\n"
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def dense(x, w):
    return np.maximum(np.maximum(x.astype(np.float64) @ w, 0) @ w, 0)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs a command in a folder with m.cinn, its weights and images.cinn, and gives its output."""
    monkeypatch.chdir(tmp_path)
    Path("m.cinn").write_text(DENSE)
    Path("images.cinn").write_text(IMAGES)
    save_file({"w": randn(6, 6)}, "m.safetensors")

    def command(line, code=0):
        name, *words = line.split()
        once = ["--repeat", "1", "--threads", "1"] * (words[0] == "run")
        actual = (main if name == "cinn" else opt).main([*words, *once])
        out, err = capsys.readouterr()
        assert actual == code, err
        return out + err

    return command


def test_the_report_of_a_model(command):
    out = command("cinn run m.cinn")
    labels = " ".join(line.split()[0] for line in out.splitlines())
    assert labels == "model size input output build call kernels weights arena error"
    assert "N = 1 (the default;" in out and "144 B in 1 tensor" in out
    assert float(re.search(r"error +(\S+) against the NumPy back end", out)[1]) < 1e-5


@pytest.mark.parametrize(
    "options, shape",
    [
        ("", "1, 16, 224, 224"),
        ("--size H=4 --size W=6", "1, 16, 4, 6"),
        ("--shape x=2,16,4,8", "2, 16, 4, 8"),
        ("--shape 2x16x4x8", "2, 16, 4, 8"),
    ],
)
def test_open_dimensions(command, options, shape):
    assert f"x: f32[{shape}]" in command(f"cinn run images.cinn -b numpy {options}")


def test_given_inputs_and_weights_and_saved_outputs(command):
    np.save("x.npy", x := randn(5, 6))
    save_file({"w": (w := randn(6, 6).T.copy())}, "other.safetensors")
    assert "N = 5\n" in command("cinn run m.cinn x.npy --weights other.safetensors --save y.npy")
    assert_close(np.load("y.npy"), dense(x, w))


def test_random_integers_suit_a_small_table(command):
    text = "graph g(ids: i64[8, 9]) -> y { weight t: f32[1, 2] = [1, 2]; y = gather(t, ids) }"
    Path("g.cinn").write_text(text)
    assert "random in [0, 1)" in command("cinn run g.cinn")


def test_the_profile_sums_identical_kernels(command):
    out = command("cinn run m.cinn --profile --no-check --valid-places host/f32/plain")
    assert "2 calls of 1 distinct kernel" in out
    assert re.search(r"100.0% +2 +k0_matmul_relu +relu, \.\.\.", out)
    lines = profile_lines([Timing("a", "p", 2e-3), Timing("b", "q", 5e-3), Timing("a", "r", 1e-3)])
    assert [line.split() for line in lines][1:] == [
        ["5", "ms", "62.5%", "1", "b", "q"],
        ["3", "ms", "37.5%", "2", "a", "p,", "..."],
    ]


@pytest.mark.parametrize(
    "options",
    [
        "-o out.cinn",
        "-o out.cinn -p cinn-lower{stop-after=cinn-fuse} --valid-places host/f64/any",
        "-o out.mlir --print-op-generic",
        "-o out.mlir -p cinn-lower{stop-after=cinn-lower-graph}",
        "-o out.mlir -p cinn-lower --size N=3",
        "-o m.cinn -p cinn-lower{stop-after=cinn-insert-casts} --valid-places host/f64/any",
    ],
)
def test_saved_ir_has_its_weights_beside_it(command, options):
    command(f"cinn-opt m.cinn {options}")
    file, x = options.split()[1], randn(3, 6)
    assert Path(f"{file}.safetensors").exists()
    assert_close(cinn.build(cinn.load(file))(x), dense(x, randn(6, 6)))
    assert "y: f32[3, 6]" in command(f"cinn run {file} --shape 3,6")
    command(f"cinn-opt {file} -o again.mlir")
    assert Path("again.mlir.safetensors").read_bytes() == Path(f"{file}.safetensors").read_bytes()


def test_only_ir_gets_a_weights_file(command):
    command("cinn-opt m.cinn -t c -o out.c")
    command("cinn-opt m.cinn -o /dev/null")
    assert list(Path().glob("*.safetensors")) == [Path("m.safetensors")]


def test_the_output_never_replaces_the_weights_of_the_input(command):
    before = Path(shutil.copy("m.safetensors", "out.mlir.safetensors")).read_bytes()
    Path("link.cinn").symlink_to("m.cinn")
    for options in (
        "--weights out.mlir.safetensors -o out.mlir",
        "-o m.safetensors",
        "-o link.cinn",
    ):
        assert "would leave m.cinn without its weights" in command(f"cinn-opt m.cinn {options}", 1)
    assert {path.read_bytes() for path in Path().glob("*.safetensors")} == {before}


def test_weights_of_other_lowered_ir_are_refused(command):
    command("cinn-opt m.cinn -p cinn-lower{stop-after=cinn-lower-graph} -o out.mlir")
    [(name, array)] = cinn.weight_files.read_file("out.mlir.safetensors").items()
    save_file({name: array + 1}, "out.mlir.safetensors")
    assert "is not the one that this IR was saved with" in command("cinn run out.mlir", 1)


@pytest.mark.parametrize("target, backend", [("c", "c"), ("numpy", "numpy")])
def test_a_target_prints_the_code_of_the_build(command, target, backend):
    source = cinn.build(cinn.load("m.cinn"), backend, sizes={"N": 2}).source
    assert command(f"cinn-opt m.cinn --size N=2 -t {target}") == source


def test_sizes_and_shapes_fix_a_function_too(command):
    shutil.copy(ROOT / "examples/softmax.cinn", "f.cinn")
    assert "X: f32[7, 1000]" in command("cinn-opt f.cinn --shape X=7,1000 -t cinn")
    assert "X: f32[7, 1000]" in command("cinn run f.cinn --shape X=7,1000 -b numpy")
    assert "--profile is for models" in command("cinn run f.cinn --profile", 2)
    assert "there is no graph to draw" in command("cinn-opt f.cinn -t dot", 1)
    assert "softmax is not a graph" in command("cinn show f.cinn dot", 2)


def test_show_draws_picked_kernels_unless_told_otherwise(command):
    places = "--valid-places host/f32/NHWC"
    drawing = command(f"cinn show images.cinn {places}")
    assert drawing == command(f"cinn-opt images.cinn -t dot {places}")
    assert r"direct host/f32/NHWC" in drawing and "subgraph cluster_" in drawing
    bare = command("cinn show images.cinn --stop-after none")
    assert bare == command("cinn-opt images.cinn -t dot{stop-after=none}") and "host/" not in bare
    assert "kernels [direct host/f32/NHWC]" in command(f"cinn show images.cinn graph {places}")
    assert "function dense" in command("cinn show m.cinn loops")


@needs_dot
@pytest.mark.parametrize("line", ["cinn show g.cinn --stop-after none", "cinn-opt g.cinn"])
def test_names_stay_text_in_a_picture(command, line):
    names = ["<b>bold</b>", r"\N\l\"", "a&amp;b", "p:0", '"] -> z [', "é\\"]
    inputs = ", ".join(f"`{name}`" for name in names)
    declared = ", ".join(f"`{name}`: f32" for name in names)
    Path("g.cinn").write_text(f"graph `<i>g</i>`({declared}) -> y {{ y = sum({inputs}) }}", "utf-8")
    command(f"{line} -o g.svg")
    texts = {each.text for each in ElementTree.parse("g.svg").iterfind(".//{*}text")}
    assert texts >= {*names, "<i>g</i>"}


def test_a_picture_needs_graphviz(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs Graphviz's program dot" in command("cinn show m.cinn -o m.svg", 1)
    command("cinn show m.cinn -o m.dot")
    assert Path("m.dot").read_text().startswith("digraph") and not Path("m.svg").exists()


@pytest.mark.parametrize(
    "line, code, phrase",
    [
        ("cinn-opt m.cinn --size M=1", 2, "dense has no size M"),
        ("cinn-opt m.cinn --shape z=1,6", 2, "dense has no input z"),
        ("cinn-opt m.cinn --shape x=1,5", 1, "x must fit x: f32[N, 6], but its shape is (1, 5)"),
        ("cinn-opt m.cinn --shape x=-1,6", 2, "'-1' is not a whole number"),
        ("cinn run m.cinn --shape x=2,6 --size N=3", 1, "N = 3"),
        ("cinn run m.cinn --valid-places NHWC", 2, "write it as in host/f32/NHWC"),
        ("cinn run m.cinn --valid-places host/i8/any", 2, "no kernel runs in host/i8/any"),
        ("cinn run m.cinn --weights m.cinn", 1, "cannot read the weights in m.cinn"),
        ("cinn run images.cinn --weights m.safetensors", 1, "holds no weight of this model"),
        ("cinn show m.cinn --stop-after cinn-hoist", 2, "unknown graph pass"),
        ("cinn show m.cinn graph -o m.svg", 2, "only dot can be drawn"),
        ("cinn-opt both.cinn -o m.svg", 1, "a picture holds one graph"),
        ("cinn-opt both.cinn --shape 1,6,1 --shape z=1", 2, "has no input z"),
        ("cinn run both.cinn", 2, "has 2 functions: dense, images"),
        ("cinn run picked.cinn --valid-places host/f32/any", 2, "kernels are not picked yet"),
    ],
)
def test_mistakes(command, line, code, phrase):
    Path("both.cinn").write_text(DENSE + IMAGES)
    Path("picked.cinn").write_text(
        IMAGES.replace(
            "max_pool(relu(x), size=2, stride=2)", "relu(x) kernels [direct host/f32/plain]"
        )
    )
    assert phrase in command(line, code)


def test_an_onnx_file(command):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        dense (float[batch, 6] x) => (float[batch, 6] y) { p = MatMul(x, w) y = Relu(p) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(randn(6, 6), "w"))
    onnx.save(model, "model.onnx")
    assert "batch = 1" in command("cinn run model.onnx")
    assert "matmul" in command("cinn show model.onnx")
    assert "would replace the model" in command("cinn-opt model.onnx -o model.onnx", 2)
    command("cinn-opt model.onnx -o out.cinn")
    x = randn(2, 6)
    assert_close(cinn.build(cinn.load("out.cinn"), "numpy")(x), np.maximum(x @ randn(6, 6), 0))


def test_a_paddle_folder(command):
    shutil.copytree(ROOT / "tests/fixtures/paddle/classifier/per_weight", "model")
    assert "conv2d(" in command("cinn-opt model -t cinn")
    assert "against the NumPy back end" in command("cinn run model")


PLUGIN = """import cinn_dialects as cinn

@cinn.operator
def plus(x, *, amount: float):
    return cinn.compute(x.shape, lambda i: x[i] + amount, "y")
"""


def test_a_plugin_of_operators_alone(command):
    Path("plugin.py").write_text(PLUGIN)
    Path("g.cinn").write_text("graph g(x: f32[3]) -> y { y = plus(x, amount=2.5) }")
    np.save("x.npy", randn(3))
    command("cinn run g.cinn x.npy --load-plugin plugin.py --save y.npy")
    assert_close(np.load("y.npy"), randn(3) + 2.5)


def test_a_function_starts_without_the_libraries_of_models():
    script = f"""import sys
from cinn_dialects.cli import opt
opt.main([{str(ROOT / "examples/softmax.cinn")!r}, "-t", "cinn"])
heavy = "numpy", "onnx", "graphviz", "safetensors", "cinn_dialects.ops"
print([name for name in heavy if name in sys.modules])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.endswith("}\n[]\n"), done
