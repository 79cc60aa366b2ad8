"""The NumPy back end on whole formulas and hand-written schedules."""

import pytest
from numpy_programs import (
    CASES,
    HEAT,
    MATRIX,
    SIZES,
    SOFTMAX,
    arguments_for,
    build,
    close,
    program,
    python_loops,
    randn,
    wide,
)

import cinn_dialects as cinn
from cinn_dialects.backends.numpy import support
from cinn_dialects.backends.numpy.printer import print_numpy
from cinn_dialects.parser.mlir import parse_mlir
from cinn_dialects.passes.pipelines import PIPELINES, run_passes

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("poisoned_memory"),
]


@pytest.mark.parametrize("mode", ["symbolic", "fixed", "unscheduled", "tiny blocks"])
@pytest.mark.parametrize("name", CASES)
def test_formula(name, mode, monkeypatch):
    parameters, lines, reference, expected_loops = CASES[name]
    if mode == "tiny blocks":
        monkeypatch.setattr(support.blocks, "BLOCK", 7)
        monkeypatch.setattr(support.blocks, "MATRIX_BLOCK", 7)
    sizes = {name: n for name, n in SIZES.items() if name in parameters and mode == "fixed"}
    schedule = "none" if mode == "unscheduled" else "auto"
    kernel = cinn.build(program(parameters, *lines), "numpy", sizes=sizes, schedule=schedule)
    arguments = arguments_for(kernel)
    for argument in arguments:
        argument.flags.writeable = False
    close(kernel(*arguments), reference(*wide(*arguments)))
    if expected_loops is not None and mode != "unscheduled":
        assert python_loops(kernel) == list(expected_loops)


@pytest.mark.parametrize("name", [name for name in CASES if "padding" in name or "stencil" in name])
def test_borders_that_meet(name):
    parameters, lines, reference, _ = CASES[name]
    kernel = build(parameters, *lines)
    arguments = arguments_for(kernel, SIZES | {"H": 1, "W": 2})
    close(kernel(*arguments), reference(*wide(*arguments)))


@pytest.mark.parametrize("name", CASES)
def test_printed_ir_is_the_real_path(name):
    parameters, lines, _, _ = CASES[name]
    source = program(parameters, *lines)
    module = source.module.clone()
    for each in PIPELINES["numpy"]:
        run_passes(module, [each])
        module.verify()
    module = parse_mlir(str(module), "<saved>")
    run_passes(module, PIPELINES["numpy"])
    assert print_numpy(module.body.block.first_op) == cinn.build(source, "numpy").source


def test_code_is_readable():
    source = build(MATRIX, *SOFTMAX, sizes={"H": 9, "W": 11}).source
    assert "np.exp(X - top[:, None], out=E)" in source


TILED = "io, jo, ii, ji = Y.tile(i, j, 4, 4, tail={}); ko, ki = Y.split(k, 2, tail={})"
SCHEDULES = [
    *(("matmul", TILED.format(tail, tail)) for tail in ("guard", "peel", "pad")),
    *(
        (
            "matmul",
            TILED.format(tail, "guard") + "; Y.reorder(jo, ko, io, ki, ii, ji); Y.cache_write(io)"
            "; Y.unroll(ii); Y.vectorize(ji); Y.parallel(jo); P = K.cache_read(Y)"
            "; P.compute_at(Y, ko); Y.prefetch(X, io)",
        )
        for tail in ("guard", "pad")
    ),
    ("matmul", "f = Y.fuse(i, j); a, b = Y.split(f, 7); Y.reorder(k, a, b)"),
    ("matmul", "ko, ki = Y.split(k, 2, tail=pad); Y.rfactor(ki)"),
    ("matmul", "s = Y.skew(i, j); Y.reorder(k, s, i)"),
    ("softmax", "jo, ji = Y.split(j, 4, tail=overlap); E.compute_inline(); top.parallel(i)"),
    ("softmax", "jo, ji = E.split(j, 4, tail=pad); E.reorder(ji, jo); E.transform_layout([1, 0])"),
    ("softmax", "E.transform_layout([[1, 4], 0, 1])"),
    ("layer norm", "v.compute_at(Y, i); m.compute_at(Y, i); v.vectorize(k)"),
    ("padding as a stage", "P.compute_at(Y, y); P.store_at(Y, o)"),
    ("padding as a stage", "P.compute_inline(); Y.reorder(c, a, b, n, o, y, x)"),
    ("argmax of rows", "ko, ki = Y.split(k, 4); Y.rfactor(ki)"),
    ("argmax of rows", "ko, ki = Y.split(k, 4, tail=pad); Y.reorder(ki, ko, i)"),
    ("time steps", "s = U.skew(t, y); so, si = U.split(s, 4); U.reorder(so, t, si)"),
    ("summed areas", "s = Y.skew(i, j); Y.reorder(s, i)"),
]


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("name", "schedule"), SCHEDULES)
def test_hand_written_schedule(name, schedule, fixed):
    parameters, lines, reference, _ = CASES[name]
    sizes = {name: n for name, n in SIZES.items() if name in parameters and fixed}
    kernel = build(parameters, *lines, schedule=schedule, sizes=sizes)
    arguments = arguments_for(kernel)
    close(kernel(*arguments), reference(*wide(*arguments)))


def test_store_whose_guard_leaves_one_iteration():
    schedule = "o, n = Y.split(i, 4, tail=pad); Y.cache_write(o)"
    line = "Y[i: 3] = X[i // 2, 2 * i] if i // 2 < H and 2 * i < W else 0.0"
    x = randn(4, 4)
    for sizes in (None, {"H": 4, "W": 4}):
        close(build(MATRIX, line, schedule=schedule, sizes=sizes)(x), [x[0, 0], x[0, 2], 0])


def test_time_steps_keep_two_planes():
    assert "U = np.empty((2, H, W)" in build(MATRIX, *HEAT).source
