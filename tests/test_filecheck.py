"""Runs lit, and checks that its tests say what they seem to say and leave nothing out."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from cinn_dialects.dialects.compute import Compute
from cinn_dialects.dialects.loops import Loops
from cinn_dialects.dialects.schedule import PRIMITIVES, Schedule
from cinn_dialects.passes.pipelines import ALL_PASSES
from cinn_dialects.testing import SUFFIXES, directive_mistakes

ROOT = Path(__file__).parent.parent
TESTS = ROOT / "tests" / "filecheck"


def files(folder):
    found = (path for path in sorted(folder.rglob("*")) if path.suffix in SUFFIXES)
    return [path for path in found if not {"Inputs", "build"} & set(path.relative_to(folder).parts)]


def test_lit():
    lit = Path(sysconfig.get_path("scripts"), "lit")
    done = subprocess.run([lit, "-sv", "--no-progress-bar", TESTS], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_directive_is_misspelt():
    paths = [*files(TESTS), *files(ROOT / "examples" / "plugin" / "tests")]
    mistakes = [f"{path}, {m}" for path in paths for m in directive_mistakes(path.read_text())]
    assert not mistakes, "\n".join(mistakes)


@pytest.mark.parametrize(
    "line, mistake",
    [
        ("// CHECK-NXT: x", "CHECK-NXT is not a FileCheck directive"),
        ("// CHECK_NEXT: x", "CHECK_NEXT is not a FileCheck directive"),
        ("  x  # CHEKC: x", "no RUN line uses the prefix of CHEKC; is it CHECK?"),
        ("// OTHER-NEXT: x", "no RUN line uses the prefix of OTHER-NEXT"),
        ("// CHECK-NEXT x", "CHECK-NEXT needs a colon right after it"),
        ("// AVX2 : x", "AVX2 needs a colon right after it"),
        ("// Check-Next: x", "Check-Next must be in capitals"),
        ("// AVX2-COUNT-3: x", None),
        ("// Before: a plain nest.", None),
    ],
)
def test_mistakes_are_found(line, mistake):
    runs = (
        "// RUN: a | filecheck %s\n// RUN: b | filecheck %s \\\n// RUN: --check-prefixes=X,AVX2\n"
    )
    assert directive_mistakes(runs + line) == ([f"line 4: {mistake}"] if mistake else [])


@pytest.mark.parametrize("dialect", [Compute, Schedule, Loops], ids=lambda each: each.name)
def test_every_op_round_trips(dialect):
    words = re.findall(r"[\w.]+", (TESTS / "dialects" / dialect.name / "ops.mlir").read_text())
    assert not {op.name for op in dialect.operations} - set(words)


def test_every_pass_is_run():
    text = "".join(path.read_text() for path in files(TESTS / "passes"))
    words = re.findall(r"[\w-]+", " ".join(re.findall(r"RUN:(.*)", text)))
    assert not set(ALL_PASSES) - set(words)


def test_every_primitive_has_its_test():
    for name in PRIMITIVES:
        assert f".{name}(" in (TESTS / "passes/schedule/primitives" / f"{name}.cinn").read_text()
