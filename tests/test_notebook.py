"""The library as a workbench: display in a notebook, and passes that join a build."""

import html
import re
from dataclasses import dataclass

import numpy as np
import pytest
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr
from xdsl.passes import ModulePass

import cinn_dialects as cinn
from cinn_dialects.passes.pipelines import PIPELINES, POINTS, LowerPass, position_after, run_passes
from cinn_dialects.runtime.toolchain import Compiler

SHIFT = "func shift(X: f32[N]) -> Y {\n  Y[i: N] = X[i] + 1.0\n}\n"
ZEROS = np.zeros(3, np.float32)


def visible(page):
    return html.unescape(re.sub("<[^>]*>", "", page))


@dataclass(frozen=True)
class Calls(ModulePass):
    name = "calls"
    function: object

    def apply(self, ctx, op):
        self.function(op)


def set_constants(module, value):
    for op in module.walk():
        if isinstance(op, arith.ConstantOp) and isinstance(op.value, FloatAttr):
            op.value = FloatAttr(value, op.value.type)


def test_a_program_shows_as_highlighted_and_escaped_text():
    program = cinn.parse(text := SHIFT.replace("Y", "`<script>&`"))
    page = program._repr_html_()
    assert "<script>" not in page and ">func</span>" in page and visible(page) == text.strip()
    run_passes(program.module, ["cinn-lower"])
    assert visible(program._repr_html_()) == str(program)


@pytest.mark.parametrize("backend", PIPELINES)
def test_a_kernel_shows_its_schedule_its_loops_and_its_source(backend):
    kernel = cinn.build(cinn.parse(SHIFT.replace("Y", "`<script>`")), backend)
    assert "<script>" not in (page := kernel._repr_html_())
    for text in (repr(kernel), kernel.schedule, kernel.loops, kernel.source):
        assert text.strip() in visible(page)


@pytest.mark.parametrize("backend", PIPELINES)
def test_passes_run_at_their_points_in_order(backend):
    seen = []

    def watcher(point):
        return Calls(lambda module: seen.append((point, [op.name for op in module.ops])))

    points = [point for point in POINTS if position_after(point, backend) > 0]
    passes = {point: [watcher(point)] for point in reversed(points)}
    cinn.build(cinn.parse(SHIFT), backend, passes=passes)
    levels = [["compute.func"], ["compute.func", "schedule.sequence"], *[["loops.func"]] * 3]
    assert seen == list(zip(points, levels, strict=True))
    seen.clear()
    graph = cinn.parse("graph g(x: f32[2]) -> y { y = relu(x) }")
    passes = {point: [watcher(point)] for point in ("after-places", "before-graph")}
    cinn.build(graph, backend, passes=passes)
    assert seen == [("before-graph", ["mir.graph"]), ("after-places", ["mir.graph"])]


@pytest.mark.parametrize("backend", PIPELINES)
def test_a_pass_changes_the_kernel_and_not_the_program(backend):
    program, change = cinn.parse(SHIFT), Calls(lambda module: set_constants(module, 5.0))
    kernel = cinn.build(program, backend, passes={"after-loops": [change]})
    assert kernel(ZEROS)[0] == 5 and "5.0" in kernel.loops
    assert cinn.build(program, backend)(ZEROS)[0] == 1


def test_the_cache_follows_whatever_a_pass_depends_on(monkeypatch, tmp_path):
    monkeypatch.setenv("CINN_CACHE_DIR", str(tmp_path))
    state = {}
    passes = {"after-loops": [Calls(lambda module: set_constants(module, state["value"]))]}
    for state["value"] in (2.0, 3.0):
        assert cinn.build(cinn.parse(SHIFT), passes=passes)(ZEROS)[0] == state["value"]
    monkeypatch.setattr(Compiler, "compile", None)
    state["value"] = 2.0
    assert cinn.build(cinn.parse(SHIFT), passes=passes)(ZEROS)[0] == 2


def test_a_pass_at_fault_is_named():
    def drop_outputs(module):
        next(op for op in module.walk() if "output" in str(op.properties.get("space"))).detach()

    with pytest.raises(cinn.CinnError, match="the pass calls left invalid IR"):
        cinn.build(cinn.parse(SHIFT), passes={"after-loops": [Calls(drop_outputs)]})
    with pytest.raises(cinn.CinnError, match="the pass calls crashed: ZeroDivision") as caught:
        cinn.build(cinn.parse(SHIFT), passes={"after-loops": [Calls(lambda _: 1 / 0)]})
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "1 / 0" in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": {"after-loop": []}}, "did you mean after-loops"),
        ({"passes": [Calls(print)]}, "passes must be a dict"),
        ({"passes": {"after-loops": [Calls]}}, "must be an instance of a ModulePass"),
        ({"passes": {"after-loops": [Calls(lambda m: m.ops.first.detach())]}}, "left 0 functions"),
        ({"sizes": [4]}, "sizes must be a dict"),
        ({"backend": "nump"}, "did you mean numpy"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(cinn.ArgumentError, match=message):
        cinn.build(cinn.parse(SHIFT), **options)


def test_a_point_that_saved_ir_has_passed_is_refused():
    run_passes((program := cinn.parse(SHIFT)).module, [LowerPass(stop_after="cinn-vectorize")])
    with pytest.raises(cinn.ArgumentError, match="after cinn-vectorize, later than after-loops"):
        cinn.build(program, passes={"after-loops": [Calls(print)]})
    cinn.build(program, passes={"after-vectorize": [Calls(id)]})
