"""`cinn run` and `cinn show`, run in this process."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import cinn_dialects as cinn
from cinn_dialects import survey
from cinn_dialects.cli import main, opt
from cinn_dialects.cli.run import relative_error

PLUGIN = str(Path(__file__).parent / "filecheck/cinn-opt/Inputs/plugin.py")
AXPY = """func axpy(a: f32, X: f32[N], Y: f32[N]) -> (Z, file) {
  Z[i: N] = a * X[i] + Y[i] + 1.0
  file[] = sum(X[k] for k: N)
}
"""
SHIFT = "func shift(X: f32[N, 3]) -> Y {\n  Y[i: N, j: 3] = X[i, j] + 1.0\n}\n"


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `cinn WORDS` in a folder where p.cinn holds some text, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)

    def command(text, words, code=0):
        Path("p.cinn").write_text(text)
        once = ["--repeat", "1"] * (words.startswith("run") and "--repeat" not in words)
        actual = main.main([*words.replace("PLUGIN", PLUGIN).split(), *once])
        out, err = capsys.readouterr()
        assert actual == code and "Traceback" not in err, err
        return out + err

    return command


def test_the_report(command):
    out = command(AXPY, "run p.cinn --threads 1 --repeat 3")
    labels = [line.split()[0] for line in out.splitlines()]
    assert " ".join(dict.fromkeys(labels)) == "function size input output build call rate error"
    assert "axpy (C back end, 1 thread)" in out and "N = 256 (the default;" in out
    assert "(median of 3)" in out and re.search(r"GFLOP/s, \S+ GB/s", out)
    assert float(re.search(r"error +(\S+) against the NumPy back end", out)[1]) < 1e-5
    assert "not checked: this is the NumPy" in command(AXPY, "run p.cinn -b numpy")
    assert "error" not in command(AXPY, "run p.cinn --no-check --size N=0")


def test_inputs_from_files_and_outputs_to_files(command):
    x = np.arange(5, dtype=np.float32)
    np.save("x.npy", x), np.save("Y.npy", 10 * x), np.savez("all.npz", a=x[2], X=x, Y=10 * x)
    for inputs in ("a=2 X=x.npy Y=Y.npy", "Y.npy x.npy a=2.0", "all.npz", "a=2 X=all.npz Y.npy"):
        assert "N = 5\n" in command(AXPY, f"run p.cinn --save out.npz {inputs}")
        with np.load("out.npz") as saved:
            assert list(saved["Z"]) == list(12 * x + 1) and saved["file"] == 10
    assert "Y: f32[5]  random" in command(AXPY, "run p.cinn X=x.npy --specialize")


def test_the_seed_decides_random_inputs(command):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        command(SHIFT, f"run p.cinn --seed {seed} --size N=2 -o {name}.npy")
    a, b, c = (np.load(f"{name}.npy") for name in "abc")
    assert a.shape == (2, 3) and (a == b).all() and (a != c).any()


def test_saving_over_an_input_needs_force(command):
    np.save("x.npy", np.zeros((2, 3), np.float32))
    assert "would overwrite the input x.npy" in command(SHIFT, "run p.cinn x.npy -o ./x.npy", 2)
    assert not np.load("x.npy").any()
    command(SHIFT, "run p.cinn x.npy -o x.npy --force")
    assert np.load("x.npy").all()


@pytest.mark.parametrize(
    ("formula", "drawn"),
    [("T[at[i]]", "[0, 7)"), ("T[at[i] + 2]", "[0, 3)"), ("T[near[i]]", "[0, 7)")],
)
def test_random_indices_stay_inside(command, formula, drawn):
    text = "func f(T: f32[7], at: i32[N]) -> Y {\n near[i: N] = at[i]\n Y[i: N] = %s\n}"
    assert f"at: i32[256]  random in {drawn}" in command(text % formula, "run p.cinn")


def test_a_size_that_no_input_gives_and_a_default_that_shrinks(command):
    ramp = "func ramp(N: size) -> Y {\n  Y[i: N] = f32(i)\n}"
    assert "Y: f32[9]" in command(ramp, "run p.cinn --size N=9")
    axes = ", ".join(f"{name}: N" for name in "abcdefg")
    deep = f"func deep(X: f32[N]) -> Y {{\n Y[i: N] = sum(X[a] for {axes})\n}}"
    assert "N = 8 (the default" in command(deep, "run p.cinn --no-check")


def test_operations_are_counted_from_the_formula():
    def count(formula):
        func = cinn.parse(f"func f(X: f32[N, N]) -> Y {{\n Y[i: N, j: N] = {formula}\n}}").loops
        return survey.float_operations(func.body.block, {"N": 11})

    assert count("sum(X[i, k] * X[k, j] for k: N)") == 2 * 11**3
    assert count("sum(X[k, j] for k: i + 1)") == 11 * 66
    assert count("exp(X[i, j]) + 1.0 if i > j else -X[j, i]") == 2 * 11**2


def test_the_error_sees_nan_and_large_integers():
    odd = np.array([np.nan, np.inf, 4.0])
    assert relative_error(odd, odd) == 0 and relative_error(odd + 1, odd) == 0.25
    assert relative_error(odd[::-1], odd) == np.inf
    assert relative_error(np.array(2**62 + 1), np.array(2**62)) > 0


def test_a_pass_is_compared_with_the_plain_program(command):
    words = "run p.cinn --schedule none --load-plugin PLUGIN --pass after-loops="
    out = command(SHIFT, words + "unroll-short")
    assert "0.0e+00 against the plain program" in out and "as fast with the passes" in out
    assert "changed no code" in command(SHIFT, words + "unroll-short{most=2}")
    assert "Y differs from the plain program" in command(SHIFT, words + "scale-constants", 1)
    command(SHIFT, words + "scale-constants{by=1.01} --tolerance 0.1")
    assert "the pass crash crashed" in command(SHIFT, words + "crash", 3)


@pytest.mark.parametrize(
    ("place", "checked"),
    [("after-schedule", True), ("after-loops", True), ("cinn-plan-memory", False)],
)
def test_saved_ir_runs(command, place, checked):
    command(AXPY, "show p.cinn")
    assert opt.main(["p.cinn", "-p", f"cinn-lower{{stop-after={place}}}", "-o", "p.mlir"]) == 0
    out = command("", "run p.mlir")
    assert ("against the NumPy back end" if checked else "not checked: ") in out


def test_show_needs_no_compiler(command, monkeypatch):
    kernel = cinn.build(cinn.parse(SHIFT), sizes={"N": 8})
    monkeypatch.setenv("CC", "absent-compiler")
    assert command(SHIFT, "show p.cinn --size N=8") == f"{kernel.schedule}\n{kernel.loops}"
    assert command(SHIFT, "show p.cinn source --size N=8") == kernel.source
    assert "loops.func @shift" in command(AXPY + SHIFT, "show p.cinn mlir --isa neon")
    assert "axpy" not in command(AXPY + SHIFT, "show p.cinn -F shift")
    assert "absent-compiler" in command(SHIFT, "run p.cinn", 1)


def test_show_highlights_on_a_terminal(command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "mfunc\x1b[0m" in command(SHIFT, "show p.cinn schedule")


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("", 2, "the first word must be a command"),
        ("shwo p.cinn", 2, "did you mean show?"),
        ("show", 2, "required: FILE"),
        ("show p.cinn loop", 2, "did you mean loops?"),
        ("run absent.cinn", 1, "cannot read absent.cinn"),
        ("run p.cinn --thread 1", 2, "did you mean --threads?"),
        ("run p.cinn --threads 0", 2, "threads must be a whole number"),
        ("run p.cinn --repeat 0", 2, "at least 1"),
        ("run p.cinn -F axp", 1, "did you mean axpy?"),
        ("run p.cinn --size N", 2, "needs a name, then =, then a value"),
        ("run p.cinn --size N=-1", 2, "not a whole number"),
        ("run p.cinn --size M=1", 2, "axpy has no size M"),
        ("run p.cinn --size N=3 X=x.npy", 1, "where N = 3"),
        (f"run p.cinn --size N={2**50}", 1, "out of memory"),
        ("run p.cinn N=3", 2, "write --size N="),
        ("run p.cinn Q=x.npy", 2, "axpy has no input Q"),
        ("run p.cinn X=x.npy X=x.npy", 2, "given twice"),
        ("run p.cinn a=1 x.npy x.npy x.npy", 2, "no input left for x.npy"),
        ("run p.cinn X=two.npz", 2, "two.npz has no array X"),
        ("run p.cinn X=absent.npy", 1, "cannot read absent.npy"),
        ("run p.cinn X=wide.npy", 1, "X must be float32"),
        ("run p.cinn X=objects.npy", 1, "Pickled objects are never loaded"),
        ("run p.cinn X=p.cinn", 1, "not a whole .npy or .npz"),
        ("run p.cinn --save out.npy", 2, "cannot save 2 outputs"),
        ("run p.cinn --save absent/out.npz", 2, "there is no folder absent"),
        ("run p.cinn --pass after-loop=cse", 2, "did you mean after-loops?"),
        ("run p.cinn --pass after-loops=ces", 2, "unknown pass ces"),
    ],
)
def test_mistakes(command, words, code, message):
    np.save("x.npy", np.zeros(5, np.float32)), np.save("wide.npy", np.zeros(5))
    np.save("objects.npy", np.array([{}])), np.savez("two.npz", p=0, q=1)
    assert message in command(AXPY, words, code)


def test_a_file_must_have_one_function_or_name_it(command):
    assert "has 2 functions: axpy, shift" in command(AXPY + SHIFT, "run p.cinn", 2)
    assert "function shift" in command(AXPY + SHIFT, "run p.cinn --function shift")
    assert "has no function" in command("", "run p.cinn", 1)
    assert cinn.__version__ in command("", "--version") and "show" in command("", "--help")
