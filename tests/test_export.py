"""Bundles are built with `make` alone, with warnings as errors, and give NumPy's values."""

import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from conftest import assert_close, randn

import cinn_dialects as cinn
from cinn_dialects import fft
from cinn_dialects.cli.main import main

ROOT = Path(__file__).parent.parent
CLASSIFIER = ROOT / "tests/fixtures/paddle/classifier"
STRICT = "-Wall -Wextra -Werror"
PRODUCT = """func product(A: f32[M, K], B: f32[K, N]) -> C {
  C[i: M, j: N] = sum(A[i, k] * B[k, j] for k: K)
}"""
IS_X86 = platform.machine() == "x86_64"


class Machine(NamedTuple):
    target: str
    compiler: str = ""
    emulator: tuple[str, ...] = ()

    def make(self, folder, *words):
        settings = [f"CFLAGS={STRICT}", *[f"CC={self.compiler}"] * bool(self.compiler), *words]
        variables = {name: value for name, value in os.environ.items() if name != "CC"}
        done = subprocess.run(
            ["make", "-C", folder, *settings], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[:4000]

    def example(self, folder, *words):
        command = [*self.emulator, folder / "example", *words]
        return subprocess.run(command, capture_output=True, text=True)

    def results(self, folder, inputs, like, **sizes):
        """Builds a bundle, and gives the first output of its example."""
        self.make(folder)
        files = [folder / f"{number}.raw" for number in range(len(inputs) + 1)]
        for array, file in zip(inputs, files):
            array.tofile(file)
        done = self.example(folder, *(f"{name}={n}" for name, n in sizes.items()), *files)
        assert done.returncode == 0, done.stderr
        return np.fromfile(files[-1], like.dtype).reshape(like.shape)


def _needing(machine, *tools):
    mark = pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {tools}")
    return pytest.param(machine, marks=mark, id=f"{machine.target}-{machine.compiler}")


HERE = Machine("native")
ARM = Machine("aarch64", "", ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"))
ARM_TOOLS = "aarch64-linux-gnu-gcc", "qemu-aarch64"
MACHINES = [
    _needing(Machine("native", "gcc"), "gcc"),
    _needing(Machine("native", "clang"), "clang"),
    _needing(ARM, *ARM_TOOLS),
    _needing(ARM._replace(compiler="clang --target=aarch64-linux-gnu"), "clang", *ARM_TOOLS),
]
pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.mark.parametrize(
    "machine", [*MACHINES, *[Machine("x86-64"), Machine("x86-64-v3")] * IS_X86]
)
def test_a_product(machine, tmp_path):
    cinn.export(cinn.parse(PRODUCT), tmp_path, machine.target)
    a, b = randn(131, 70), randn(70, 93)
    c = machine.results(tmp_path, [a, b], a @ b, M=131, K=70, N=93)
    assert_close(c, a.astype(float) @ b)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_transform(machine, tmp_path):
    fft.Plan(360, np.complex64).export(tmp_path, machine.target)
    x = randn(5, 360, 2).view(np.complex64)[..., 0]
    y = machine.results(tmp_path, [x], x, batch=5)
    np.testing.assert_allclose(y, np.fft.fft(x.astype(complex)), atol=3e-5)


@pytest.mark.parametrize(
    "plan, shape, sizes",
    [
        ({"lengths": 100, "kind": "c2r", "norm": "ortho"}, (3, 51), {"batch": 3}),
        ({"lengths": (6, 10), "inverse": True}, (2, 6, 10), {"batch": 2}),
        ({"lengths": 12, "axes": -2}, (2, 12, 5), {"batch": 2, "columns": 5}),
    ],
)
def test_a_plan_keeps_its_direction_scale_and_axes(plan, shape, sizes, tmp_path):
    (made := fft.Plan(**plan)).export(tmp_path)
    x = randn(*shape, 2, dtype=np.float64).view(complex)[..., 0]
    np.testing.assert_allclose(HERE.results(tmp_path, [x], made(x), **sizes), made(x), atol=1e-13)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_model(machine, tmp_path):
    saved = np.load(CLASSIFIER / "io.npz")
    x, y = (saved[name] for name in saved.files[:2])
    shape = ",".join(map(str, x.shape))
    words = [str(CLASSIFIER), "-o", str(tmp_path), "--target", machine.target, "--shape", shape]
    assert main(["export", *words]) == 0
    assert_close(machine.results(tmp_path, [x], y), y, 1e-5)


@pytest.mark.skipif("CINN_TEST_MODELS" not in os.environ, reason="needs the trained models")
@pytest.mark.parametrize("machine", MACHINES)
def test_the_ocr_classifier(machine, tmp_path):
    program = cinn.load(
        Path(os.environ["CINN_TEST_MODELS"], "ch_ppocr_mobile_v2_cls_infer/model.onnx")
    )
    x = randn(1, 3, 48, 192)
    sizes = {
        e.atom.name: n for e, n in zip(program.function.inputs[0].type.shape, x.shape) if e.terms
    }
    (model := cinn.build(program, "numpy", sizes=sizes)).export(tmp_path, machine.target)
    assert_close(machine.results(tmp_path, [x], y := model(x)), y, 1e-5)


def _dense(w):
    net = cinn.NetBuilder("dense")
    x, shift = (
        net.create_input("float32", shape, n) for shape, n in ((["N", 20], "x"), (["M", 6], "b"))
    )
    return net.build([net.softmax(net.add(net.matmul(x, net.constant(w)), shift))])


TOGETHER = r"""
#include "a/first.h"
#include "b/second.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
static float x[40], b[12];
static void *weights[2];
static void *work(void *result) {
  float *y = result;
  void *workspace = malloc(first_workspace_bytes(2, 2, 1) + second_workspace_bytes(2, 2, 1));
  for (int n = 0; n < 1000; ++n)
    if (first_run(weights[0], x, b, y, 2, 2, workspace, 1) |
        second_run(weights[1], x, b, y + 12, 2, 2, workspace, 1)) abort();
  return 0;
}
int main(void) {
  float y[4][24];
  pthread_t threads[4];
  for (int n = 0; n < 40; ++n) x[n] = n / 64.0f;
  for (int n = 0; n < 2; ++n) {
    FILE *file = fopen(n ? "b/second.weights" : "a/first.weights", "rb");
    const size_t size = CINN_FIRST_WEIGHT_BYTES;
    if (!fread(weights[n] = malloc(size), size, 1, file)) abort();
  }
  for (int n = 0; n < 4; ++n) pthread_create(threads + n, 0, work, y[n]);
  for (int n = 0; n < 4; ++n) pthread_join(threads[n], 0);
  fwrite(y, sizeof y, 1, stdout);
  fprintf(stderr, "%s\n", first_error(first_run(weights[1], x, b, y[0], 2, 2, y[1], 1)));
  fprintf(stderr, "%s\n", first_error(first_run(weights[0], x, b, y[0], 2, 3, y[1], 1)));
  fprintf(stderr, "%s\n", first_error(first_run(weights[0], x, b, y[0], 2, 2, 0, 1)));
}
"""


def test_two_bundles_link_into_one_program_and_serve_several_threads(tmp_path):
    weights = {"first": randn(20, 6), "second": randn(6, 20).T.copy()}
    for folder, (name, w) in zip("ab", weights.items()):
        cinn.export(_dense(w), tmp_path / folder, name=name)
        HERE.make(tmp_path / folder, "OPENMP=")
        symbols = subprocess.check_output(["nm", tmp_path / folder / f"lib{name}.a"], text=True)
        assert not {"malloc", "calloc", "b", "B", "d", "D"} & set(symbols.split())
    (tmp_path / "both.c").write_text(TOGETHER)
    libraries = ["a/libfirst.a", "b/libsecond.a", "-lm", "-pthread"]
    subprocess.run(["cc", *STRICT.split(), "both.c", *libraries], cwd=tmp_path, check=True)
    done = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, check=True)
    powers = np.exp([np.arange(40).reshape(2, 20) / 64 @ w for w in weights.values()])
    expected = np.broadcast_to(powers / powers.sum(2, keepdims=True), (4, 2, 2, 6))
    assert_close(np.frombuffer(done.stdout, np.float32).reshape(expected.shape), expected)
    assert done.stderr.decode().splitlines() == [
        "the weights are not those of this export's first.weights",
        "first cannot take these sizes",
        "first needs a workspace",
    ]


@pytest.mark.skipif(not (IS_X86 and shutil.which("qemu-x86_64")), reason="needs qemu-x86_64")
def test_a_cpu_that_lacks_the_instructions_is_told_so(tmp_path):
    old = Machine("x86-64-v4", "", ("qemu-x86_64", "-cpu", "Nehalem"))
    cinn.export(cinn.parse(PRODUCT), tmp_path, old.target)
    old.make(tmp_path)
    done = old.example(tmp_path)
    assert done.returncode == 1
    assert "this CPU cannot run product, which needs a CPU with avx512bw" in done.stderr


def test_names_stay_text_and_a_failed_check_has_its_message(tmp_path):
    text = """func `é */ "f"`(`*/ #x ??/`: f32[4], class: i32[3]) -> `"%s\\\\` {
      `"%s\\\\`[i: 3] = `*/ #x ??/`[class[i]]
    }"""
    folder = tmp_path / "a b"
    cinn.build(cinn.parse(text)).export(folder)
    x, at = randn(4), np.int32([3, 0, 2])
    assert (HERE.results(folder, [x, at], x[at]) == x[at]).all()
    (at + 1).tofile(folder / "1.raw")
    done = HERE.example(folder, folder / "0.raw", folder / "1.raw")
    assert done.returncode == 1 and "a subscript of */ #x ??/ lies outside" in done.stderr


@pytest.mark.parametrize("name", ["f", "Makefile"])
def test_no_name_clashes_with_the_interface_or_the_system(name, tmp_path):
    text = """func f(CINN_F_OK: f32[f_supported], compl: i32[f_supported]) -> f_run {
      f_run[i: f_supported] = CINN_F_OK[i] if compl[i] == compl[i] else 0.0
    }"""
    cinn.export(cinn.parse(text), tmp_path, name=name)
    x = randn(5)
    assert (HERE.results(tmp_path, [x, np.int32(x)], x, f_supported=5) == x).all()
    assert (tmp_path / "Makefile").exists()
    reader = f'#include <unistd.h>\n#include "{name}.h"'
    for language in ("c", *["c++"] * bool(shutil.which("c++"))):
        command = ["cc", "-fsyntax-only", "-Werror", "-I.", "-x", language, "-"]
        subprocess.run(command, input=reader, text=True, cwd=tmp_path, check=True)


def test_sizes_whose_offsets_would_overflow_are_refused(tmp_path):
    cinn.export(cinn.parse(PRODUCT), tmp_path)
    HERE.make(tmp_path)
    for words in ([f"M={2**64 // 64}"], [f"M={2**32}", f"K={2**32}", "N=0"]):
        assert "product cannot take these sizes" in HERE.example(tmp_path, *words).stderr
    assert "Q=1: is neither a size nor a file" in HERE.example(tmp_path, "Q=1").stderr


@pytest.mark.skipif(not IS_X86, reason="needs a compiler for x86-64")
def test_a_compiler_for_another_architecture_is_refused(tmp_path):
    cinn.export(cinn.parse(PRODUCT), tmp_path, "aarch64")
    with pytest.raises(AssertionError, match="set CC to a compiler for aarch64"):
        Machine("aarch64", "cc").make(tmp_path)


def test_a_saved_plan_is_exported_by_the_command(tmp_path):
    (file := tmp_path / "p.mlir").write_text("fft.plan @p : f64 { fft.node NONE [48] }")
    assert main(["export", str(file), "-o", str(tmp_path / "p")]) == 0
    x = randn(1, 48, 2, dtype=np.float64).view(complex)[..., 0]
    np.testing.assert_allclose(HERE.results(tmp_path / "p", [x], x), np.fft.fft(x), atol=1e-13)


def test_only_an_earlier_export_is_replaced(tmp_path):
    program = cinn.parse(PRODUCT)
    assert cinn.export(program, tmp_path) == cinn.export(program, tmp_path, sizes={"K": 3})
    with pytest.raises(cinn.ArgumentError, match=r"exporting would replace .*main\.c"):
        cinn.export(program, tmp_path, name="other")
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(cinn.ArgumentError, match=r"exporting would replace .*Makefile"):
        cinn.export(program, tmp_path)
    assert (tmp_path / "Makefile").read_text() == "mine"


@pytest.mark.parametrize(
    "export, message",
    [
        (lambda p, to: cinn.export(p, to, "x86-64-v5"), "unknown target 'x86-64-v5'"),
        (lambda p, to: cinn.export(p, to, name="../a"), r"a bundle cannot be called '\.\./a'"),
        (lambda p, to: cinn.export(p, to, ["a"]), r"unknown target \['a'\]"),
        (lambda p, to: cinn.export(p, ""), "a folder cannot be called ''"),
        (lambda p, to: cinn.export(p, 3), "export takes a folder's path, not int"),
        (lambda p, to: cinn.export(p, __file__), "cannot write into .*: File exists"),
        (lambda p, to: fft.Plan((2, 3), axes=(-3, -1)).export(to), "only a plan of one step"),
    ],
)
def test_a_wrong_export_is_refused(export, message, tmp_path):
    with pytest.raises(cinn.CinnError, match=message):
        export(cinn.parse(PRODUCT), tmp_path)
    assert not list(tmp_path.iterdir())
