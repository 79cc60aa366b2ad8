"""What all tests share: a kernel cache of their own, and comparing a kernel with NumPy."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import cinn_dialects as cinn
from cinn_dialects.target import host_instruction_sets


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CINN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CINN_TUNING_DB", str(tmp_path_factory.mktemp("tuning") / "tuning.db"))
        yield


@pytest.fixture
def poisoned_memory(monkeypatch):
    """An element that a kernel forgets to write shows up in its result."""
    empty = np.empty

    def poisoned(*arguments, **options):
        array = empty(*arguments, **options)
        array.reshape(-1).view(np.uint8)[...] = 0x7F
        return array

    monkeypatch.setattr(np, "empty", poisoned)


@pytest.fixture(params=["c", "numpy"])
def backend(request):
    return request.param


class Toolchain(NamedTuple):
    """A C compiler, where "" is the default one, and an instruction set of this CPU."""

    compiler: str
    isa: str

    def __str__(self):
        return "-".join(filter(None, self))

    def build(self, program, **options):
        with pytest.MonkeyPatch.context() as patch:
            if self.compiler:
                patch.setenv("CC", self.compiler)
            return cinn.build(program, target=self.isa, **options)


TOOLCHAINS = [Toolchain("", isa) for isa in host_instruction_sets()]
if shutil.which("clang"):
    TOOLCHAINS.append(Toolchain("clang", host_instruction_sets()[0]))


def function(parameters, stages, vectorize=None):
    """A program that gives every stage of `{"Y[i: N]": formula}`, with one loop as vectors."""
    names = [head.partition("[")[0] for head in stages]
    lines = [f"func f({parameters}) -> ({', '.join(names)}) {{"]
    lines += [f"  {head} = {formula}" for head, formula in stages.items()]
    if vectorize:
        lines += ["}", "schedule f {", *(f"  {name}.vectorize({vectorize})" for name in names)]
    return cinn.parse("\n".join([*lines, "}\n"]))


def randn(*shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape), dtype)


def assert_close(actual, expected, tolerance=None):
    """Floats agree to a few roundings of the largest value, and all else exactly."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, expected)
    tolerance = tolerance or 16 * np.finfo(actual.dtype).eps
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def check(kernel, reference, *inputs, **sizes):
    """Compares a kernel with `reference` in float64, on fresh results and on poisoned ones."""
    exact = [each.astype(np.float64) if each.dtype.kind == "f" else each for each in inputs]
    expected, results = reference(*exact), kernel(*inputs, **sizes)
    if not isinstance(results, tuple):
        expected, results = (expected,), (results,)
    poisoned = tuple(
        np.full_like(each, np.nan if each.dtype.kind == "f" else 99) for each in results
    )
    kernel(*inputs, **sizes, out=poisoned)
    for result, filled, wanted in zip(results, poisoned, expected, strict=True):
        assert_close(result, wanted)
        np.testing.assert_array_equal(filled, result)


def run_python(script, **variables):
    """What a script prints in a new process that has `cinn` and `np`. It must not fail or hang."""
    command = [sys.executable, "-c", f"import numpy as np\nimport cinn_dialects as cinn\n{script}"]
    environment = os.environ | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
