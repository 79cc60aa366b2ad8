"""The printed IR is the real path: print after any pass, parse, go on, and the code is the same."""

from io import StringIO
from pathlib import Path

import numpy as np
import pytest

import cinn_dialects as cinn
from cinn_dialects.dialects.context import new_context
from cinn_dialects.formats import CTarget, NumpyTarget, TextTarget
from cinn_dialects.parser.mlir import parse_mlir
from cinn_dialects.passes.pipelines import PIPELINES, LowerPass, run_passes

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.cinn"))
TARGETS = {"c": CTarget(), "numpy": NumpyTarget()}
every_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)


def emit(target, module):
    target.emit(new_context(), module, output := StringIO())
    return output.getvalue()


@every_example
@pytest.mark.parametrize("backend", PIPELINES)
def test_going_on_after_any_pass_gives_the_same_code(example, backend):
    for program in map((whole := cinn.load(example)).__getitem__, whole):
        if program.is_model:  # its passes are in test_model_text.py
            continue
        expected, module, before = cinn.build(program, backend).source, program.module, ""
        for name in PIPELINES[backend]:
            run_passes(module, [name])
            if (text := str(module)) != before:
                before, parsed = text, parse_mlir(text, "saved.mlir")
                assert str(parsed) == text, name
                assert emit(TARGETS[backend], parsed) == expected, name


@every_example
def test_the_language_parses_back_to_the_same_ir(example):
    module = cinn.load(example).module
    assert str(cinn.parse(emit(TextTarget(), module)).module) == str(module)
    run_passes(module, ["cinn-auto-schedule"])
    again = cinn.parse(emit(TextTarget(), module)).module
    # In the language, an empty schedule is no schedule.
    assert list(map(str, again.ops)) == [str(op) for op in module.ops if op.body.ops]


ROWS = """func rows(X: f32[N, 40]) -> Y {
  E[i: N, j: 40] = exp(X[i, j])
  Y[i: N] = sum(E[i, k] for k: 40)
}
schedule rows {
  copy = X.cache_read(E)
  Y.ctrl_depend(copy)
  E.vectorize(j)
}
"""


@pytest.mark.parametrize("name", PIPELINES["c"])
def test_a_kernel_from_ir_saved_at_any_stage(name, tmp_path):
    module = cinn.parse(ROWS).module
    run_passes(module, [LowerPass(stop_after=name)])
    (file := tmp_path / "saved.mlir").write_text(str(module))
    kernel = cinn.build(cinn.load(file), sizes={"N": 100})
    x = np.random.default_rng(0).random((100, 40), np.float32)
    np.testing.assert_allclose(kernel(x), np.exp(x).sum(1), rtol=1e-5)
    has_formulas = "compute.func" in file.read_text()
    assert ("cache_read" if has_formulas else "already applied") in kernel.schedule
    assert " for (" in kernel.loops and "cinn_rows_kernel" in kernel.source
    if not has_formulas:
        with pytest.raises(cinn.ArgumentError, match="schedule cannot be left out"):
            cinn.build(cinn.load(file), schedule="none")


@pytest.mark.parametrize("backend", PIPELINES)
def test_no_schedule_drops_the_stages_that_the_schedule_made(backend):
    kernel = cinn.build(cinn.parse(ROWS), backend, schedule="none")
    assert "schedule" not in kernel.schedule and "copy" not in kernel.loops
    np.testing.assert_allclose(kernel(np.zeros((2, 40), np.float32)), [40, 40])
