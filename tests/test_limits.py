"""Damaged files, files as people save them, and what passes a limit or the machine's memory."""

import random
from pathlib import Path

import fuzzing
import numpy as np
import pytest
from conftest import check, randn, run_python

import cinn_dialects as cinn
from cinn_dialects.cli.main import main


@pytest.mark.parametrize("name", fuzzing.READERS)
def test_a_damaged_file_loads_or_is_refused(name, tmp_path):
    reader, rng = fuzzing.READERS[name], random.Random(0)
    seeds = rng.choices(reader.seeds(), k=150 if name in ("cinn", "onnx") else 40)
    outcomes = {fuzzing.outcome(reader, fuzzing.mutated(reader, e, rng), tmp_path) for e in seeds}
    assert outcomes == {"loaded", "refused"}


def test_an_onnx_name_that_is_not_text_is_refused(tmp_path):
    data = next(each for each in fuzzing.READERS["onnx"].seeds() if b"\x04Relu" in each)
    (tmp_path / "a.onnx").write_bytes(data.replace(b"\x04Relu", b"\x04R\xe9lu"))
    with pytest.raises(cinn.ParseError, match="has a name that is not UTF-8: b'R"):
        cinn.load(tmp_path / "a.onnx")


def test_a_file_as_people_save_it(tmp_path, capsys):
    text = (
        "# Größe\nfunc côté(entrée: f32[N]) -> résultat {\n\trésultat[í: N] =\tentrée[í] + 1.0\n}"
    )
    (file := tmp_path / "my année.cinn").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    check(cinn.build(cinn.load(file)), lambda x: x + 1, randn(9))
    assert main(["run", str(file), "--repeat", "1"]) == 0
    assert "résultat" in capsys.readouterr().out


@pytest.mark.parametrize("name, megabytes", [("a.cinn", 64), ("a.pdmodel", 256), ("a.onnx", 2048)])
def test_a_file_past_its_limit_is_refused(name, megabytes, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate((megabytes << 20) + 1)
    with pytest.raises(cinn.LimitError, match=f"{name} is larger than the limit of {megabytes} MB"):
        cinn.load(tmp_path / name)


@pytest.mark.skipif(not Path("/dev/zero").exists(), reason="needs /dev/zero")
def test_a_file_that_never_ends_is_refused(tmp_path):
    (tmp_path / "a.cinn").symlink_to("/dev/zero")
    with pytest.raises(cinn.LimitError, match="larger than the limit of 64 MB"):
        cinn.load(tmp_path / "a.cinn")


OUTER = "func f(X: f32[N]) -> Y { Y[i: N, j: N] = X[i] * X[j] }"


def test_a_call_that_outgrows_the_machine_is_refused(backend):
    kernel = cinn.build(cinn.parse(OUTER), backend)
    with pytest.raises(
        cinn.OutOfMemoryError, match="a call of f, with N = 4000000 would take 64,000"
    ):
        kernel(np.zeros(4_000_000, np.float32))
    check(kernel, lambda x: np.outer(x, x), randn(3))


def test_an_output_of_a_million_million_elements_is_scheduled():
    kernel = cinn.build(cinn.parse("func f(X: f32[4]) -> Y { Y[i: 1000000, j: 1000000] = X[0] }"))
    with pytest.raises(cinn.OutOfMemoryError, match="a call of f would take 4,000"):
        kernel(randn(4))


def test_maths_past_the_limit_of_expansion_call_the_c_library():
    terms = " + ".join(f"exp(X[i] * {n}.0e-3)" for n in range(600))
    kernel = cinn.build(cinn.parse(f"func f(X: f32[64]) -> Y {{ Y[i: 64] = {terms} }}"))
    assert "__builtin_expf" in kernel.source
    check(kernel, lambda x: np.exp(np.outer(x, np.arange(600) / 1000)).sum(1), randn(64))


def test_a_failed_allocation_is_an_exception():
    printed = run_python(f"""
import resource
kernel = cinn.build(cinn.parse({OUTER!r}), threads=1)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
try:
    kernel(np.ones(8000, np.float32))
except cinn.OutOfMemoryError as error:
    print(str(error)[:33], kernel(np.ones(3, np.float32)).sum())
""")
    assert printed == "out of memory: Unable to allocate 9.0"
