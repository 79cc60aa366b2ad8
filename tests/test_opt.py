"""`cinn-opt`, run in this process wherever that can show the behaviour."""

import io
import os
import subprocess
import sys
import sysconfig
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import pytest
from xdsl.xdsl_opt_main import xDSLOptMain

import cinn_dialects as cinn
from cinn_dialects.cli import opt, registry
from cinn_dialects.passes.pipelines import ALL_PASSES, PIPELINES

PLUGIN = str(Path(__file__).parent / "filecheck/cinn-opt/Inputs/plugin.py")
COMMAND = str(Path(sysconfig.get_path("scripts"), "cinn-opt"))
SHIFT = "func shift(X: f32[N]) -> Y {\n  Y[i: N] = X[i] + 1.0\n}\n"
OUTSIDE = "func f(X: f32[4]) -> Y {\n  Y[i: 4] = X[i + 1]\n}\n"
REFUSED = """func f(A: f32[8, 8]) -> C {
  B[i: 8, j: 8] = A[i, j] + 1.0
  C[i: 8, j: 8, k: 8] = B[i, j] * B[j, k]
}
schedule f {
  B.compute_at_schedule(C, j)
}
"""


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command on some standard input, and gives its output and its errors."""

    def run(text, *arguments, code=0):
        data = text if isinstance(text, bytes) else text.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        actual = opt.main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert actual == code, err
        assert "--traceback" in arguments or ("Traceback" not in err and '"builtin.' not in err)
        return out, err

    return run


def test_standard_input_is_either_language(run):
    mlir, _ = run(SHIFT)
    assert mlir.startswith("builtin.module")
    assert run(mlir)[0] == run(mlir, "-", "-f", "mlir")[0] == mlir
    assert run(mlir, "-t", "cinn")[0] == SHIFT
    assert "error" in run(SHIFT, "-f", "mlir", code=1)[1]
    assert "func.func" in run("func.func @f() {\n  func.return\n}")[0]


def test_byte_order_marks_and_line_ends(run):
    for text in (SHIFT, run(SHIFT)[0]):
        odd = ("\ufeff" + f"{text}// -----\n{text}").replace("\n", "\r\n")
        assert run(odd, "--split-input-file", "-t", "cinn")[0] == f"{SHIFT}// -----\n{SHIFT}"


def test_targets_give_what_the_library_gives(run):
    program = cinn.parse(SHIFT)
    assert run(SHIFT, "-t", "loops")[0] == program.body + "\n"
    for backend in PIPELINES:
        assert run(SHIFT, "-t", backend)[0] == cinn.build(program, backend).source
    plain = cinn.build(program, schedule="none").source
    assert run(SHIFT, "-p", "cinn-lower{schedule=none}", "-t", "c")[0] == plain


def test_several_functions_make_one_c_file(run, tmp_path):
    text = SHIFT + SHIFT.replace("shift", "other")
    assert "function other" in run(text, "-t", "loops")[0]
    run(text, "-t", "c", "-o", tmp_path / "both.c")
    compiler = os.environ.get("CC", "cc").split()
    flags = ["-fsyntax-only", "-march=native", "-w"]
    subprocess.run([*compiler, *flags, tmp_path / "both.c"], check=True)


def test_a_saved_module_keeps_its_target(run):
    chosen = ("--isa", "neon", "--threads", 3)
    saved, _ = run(SHIFT, *chosen, "-p", "cinn-lower{stop-after=cinn-check-bounds}")
    assert "<neon" in saved and "threads = 3" in saved and "compute.func" in saved
    assert run(saved, "-t", "c")[0] == run(SHIFT, *chosen, "-t", "c")[0]
    late, _ = run(saved, "-p", "cinn-lower{stop-after=after-vectorize}")
    assert "has vectors for neon" in run(late, "--isa", "avx2", "-t", "c", code=1)[1]


def test_a_refused_schedule_can_be_read_but_never_run(run):
    assert "<stdin>:6:" in run(REFUSED, "-t", "loops", code=1)[1]
    assert (
        "C[i, j, k] = (B[i, j] * B[j, k])" in run(REFUSED, "--no-verify-schedule", "-t", "loops")[0]
    )
    saved, _ = run(REFUSED, "--no-verify-schedule", "-p", "cinn-lower{stop-after=after-loops}")
    for target in PIPELINES:
        assert "was not proved" in run(saved, "-t", target, code=1)[1]
        assert "cannot make code" in run(REFUSED, "--no-verify-schedule", "-t", target, code=2)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-p cinn-vectorise", "unknown pass cinn-vectorise\nhelp: did you mean cinn-vectorize?"),
        ("-p lower", "did you mean cinn-lower?"),
        ("-p qqq", "see cinn-opt --list-passes"),
        ("-p cinn-lower{stop-afte=x}", "no option stop-afte\nhelp: did you mean stop-after?"),
        ("-p cinn-lower{stop-after=after-loop}", "did you mean after-loops?"),
        ("-p cinn-lower{backend=nump}", "takes c|numpy, not nump\nhelp: did you mean numpy?"),
        ("-p cinn-lower{threads=two}", "the option threads of cinn-lower takes int, not two"),
        ("-p cinn-lower{", "cannot read 'cinn-lower{': expected argument name"),
        ("-p apply-individual-rewrite", "requires argument"),
        ("-t loop", "unknown target loop\nhelp: did you mean loops?"),
        ("-t c,c", "one target is needed"),
        ("-f cin", "did you mean cinn?"),
        ("--isa avx3", "did you mean avx2?"),
        ("--threads 0", "threads must be a whole number from 1"),
        ("--split-input", "unknown option --split-input\nhelp: did you mean --split-input-file?"),
        ("a.cinn b.cinn", "unexpected argument b.cinn"),
    ],
)
def test_mistakes_on_the_command_line(run, arguments, message):
    out, err = run(SHIFT, *arguments.split(), code=2)
    assert not out and err.startswith("cinn-opt: error: ") and message in err


def test_mistakes_in_the_input(run, tmp_path):
    assert "cannot read" in run("", tmp_path / "absent.cinn", code=1)[1]
    assert "not UTF-8 at byte 2" in run(b"# \xff", code=1)[1]
    assert "    2 |   Y[i: 4] = X[i + 1]\n" in run(OUTSIDE, "-t", "c", code=1)[1]
    assert "<stdin>:1:" in run("nonsense", code=1)[1]
    assert "<stdin>:1:" in run("nonsense", "--parsing-diagnostics")[0]
    assert "already lowered" in run(SHIFT, "-p", "cinn-lower", "-t", "cinn", code=1)[1]
    assert "has no compute.func" in run("func.func private @f()", "-t", "c", code=1)[1]
    assert "the target riscv-asm cannot print" in run(SHIFT, "-t", "riscv-asm", code=1)[1]


def test_every_part_runs_and_keeps_its_line_numbers(run):
    text = "// -----\n".join([SHIFT, OUTSIDE, SHIFT])
    out, err = run(text, "--split-input-file", "-t", "loops", code=1)
    assert out.count("serial for") == 2 and err.startswith("<stdin>:6:")


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        (OUTSIDE, ["<stdin>:2:13: error: unexpected error: X[i + 1] can leave"]),
        ("# expected-error @+2 {{other}}\n" + OUTSIDE, ["unexpected", '"other" on line 3 was not']),
        ("# expected-error @+1 {{can leave}}\n" + OUTSIDE, ["unexpected", "was not produced"]),
        ("// expected-warning @below {{x}}\n" + SHIFT, ["<stdin>:1:4: error: expected warning"]),
        ("# expected-error @blow {{x}}\n" + SHIFT, ["@blow is not a place"]),
        ("# expected-error {x}\n" + SHIFT, ["expected-error has no text"]),
        ("# expected-error-re {{a{{(}}b}}\n" + SHIFT, ["regular expression is not valid"]),
    ],
)
def test_expectations_that_are_not_met(run, text, messages):
    _, err = run(text, "--verify-diagnostics", "-t", "loops", code=1)
    assert all(message in err for message in messages), err


def test_watching_the_passes(run):
    passes = ("-p", "cinn-lower{stop-after=after-loops}")
    out, err = run(SHIFT, *passes, "--print-between-passes", "--time-passes")
    assert out == run(SHIFT, *passes)[0]
    assert "// IR after cinn-apply-tuning: unchanged\n// IR after cinn-auto-schedule:\n" in err
    assert "%  cinn-apply-schedule\n" in err and err.endswith("100.0%  total\n")
    _, err = run(SHIFT, "-p", "cinn-auto-schedule", "--print-diffs")
    assert "+  schedule.sequence @shift {" in err and "compute.read" not in err


def test_the_list_of_passes_and_the_version(run):
    out, _ = run("", "--list-passes", "--load-plugin", PLUGIN)
    lines = {line.split()[0]: line.split()[1:] for line in out.splitlines()}
    assert all(lines[name] and "(failed" not in lines[name] for name in ALL_PASSES)
    assert "Unrolls short serial loops.\n    most=int (default: 4)\n" in out and "cse" in lines
    assert run("", "--version")[0].startswith(f"cinn-opt {cinn.__version__} (xDSL ")
    assert "--verify-diagnostics" in run("", "--help")[0]


def test_a_pass_at_fault_is_named(run):
    plugin = ("--load-plugin", PLUGIN)
    for text in (SHIFT, run(SHIFT, "-p", "cinn-apply-schedule,cinn-export-mlir")[0]):
        _, err = run(text, *plugin, "-p", "cse,use-too-early", code=1)
        assert "the pass use-too-early left invalid IR: 'arith.addf' uses a value before" in err
    _, err = run(SHIFT, *plugin, "-p", "crash", "--verify-diagnostics", code=3)
    assert err.startswith(PLUGIN) and "the pass crash crashed: KeyError: 'missing'" in err
    assert 'return {}["missing"]' in err and "a fault in the plugin" in err
    assert "Traceback" in run(SHIFT, *plugin, "-p", "crash", "--traceback", code=3)[1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nimport absent_module", ":2:1: error: the plugin"),
        ("def f(:", "failed to load: SyntaxError"),
        ("raise SystemExit(0)", "failed to load: SystemExit"),
        ("from xdsl.transforms.dead_code_elimination import *", "has no pass"),
        ("from xdsl.passes import *\nclass P(ModulePass): name = 'cse'", "exists already"),
    ],
)
def test_a_plugin_file_that_cannot_load(run, tmp_path, source, message):
    (file := tmp_path / "trial.py").write_text(source)
    assert message in run(SHIFT, "--load-plugin", file, code=1)[1]


def test_a_broken_installed_plugin_is_reported_and_left_out(run, monkeypatch):
    values = {"absent": "absent_module:U", "odd": "os:sep"}
    broken = [EntryPoint(name, value, "xdsl.universe") for name, value in values.items()]
    monkeypatch.setattr(registry, "entry_points", lambda **k: [*broken, *entry_points(**k)])
    out, err = run(SHIFT, "-t", "cinn")
    assert out == SHIFT and "plugin absent failed to load" in err and "not a Universe" in err


def test_a_failed_run_leaves_the_output_file(run, tmp_path):
    (file := tmp_path / "out.c").write_text("old")
    run(f"{SHIFT}// -----\n{OUTSIDE}", "--split-input-file", "-t", "c", "-o", file, code=1)
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]
    (link := tmp_path / "link").symlink_to(file)
    assert run(SHIFT, "-t", "cinn", "-o", link)[0] == "" and file.read_text() == SHIFT
    assert "cannot write" in run(SHIFT, "-o", tmp_path / "absent" / "out", code=1)[1]


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([COMMAND], input=SHIFT.encode(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_output_is_utf8_and_a_small_run_imports_nothing_heavy():
    text = SHIFT.replace("Y", "`\u0176`")
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    command = [COMMAND, "-t", "cinn"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, env=environment)
    assert "\u0176" in done.stdout.decode()
    imported = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert "lark" in imported and not imported & {"numpy", "islpy", "rich", "cffi"}


def test_stock_xdsl_opt_has_our_dialects_passes_and_language(run, tmp_path, capsys):
    def stock(*arguments):
        xDSLOptMain(args=list(map(str, arguments))).run()
        return capsys.readouterr().out

    (source := tmp_path / "shift.cinn").write_text(SHIFT)
    (saved := tmp_path / "shift.mlir").write_text(
        stock(source, "-p", "cinn-lower{stop-after=cinn-partition-loops}")
    )
    assert stock(saved, "-t", "cinn-c") == run(SHIFT, "-t", "c")[0]
    for ours, theirs in (("loops", "cinn-loops"), ("numpy", "cinn-numpy"), ("cinn", "cinn-text")):
        assert stock(source, "-t", theirs) == run(SHIFT, "-t", ours)[0]
