"""Every operation, cast and reduction on every type, and the numeric rows of the pitfalls."""

import itertools
import math
import re

import numpy as np
import pytest
from conftest import TOOLCHAINS, assert_close, check, function, randn

import cinn_dialects as cinn
from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.parser.printer import print_cinn

PLAIN = {
    "scalar": lambda program: cinn.build(program, schedule="none"),
    "numpy": lambda program: cinn.build(program, "numpy", schedule="none"),
}
EVERY_BUILD = {**PLAIN, **{str(each): each.build for each in TOOLCHAINS}}
every_build = pytest.mark.parametrize("build", EVERY_BUILD.values(), ids=EVERY_BUILD)
usual_builds = pytest.mark.parametrize(
    "build", [*PLAIN.values(), cinn.build], ids=[*PLAIN, "vector"]
)


def edge_values(spelt):
    dtype = np.dtype(DTYPES[spelt].numpy)
    if spelt == "bool":
        return np.array([False, True] * 6 + [True])
    if dtype.kind != "f":
        low, high = DTYPES[spelt].limits
        wanted = [low, low + 1, high - 1, high, high // 2 + 1, -129, -7, -3, -1, 0, 1, 2, 3, 7, 100]
        return np.array(
            [v for v in (*wanted, 256, 2**24 + 1, 2**53 + 1) if low <= v <= high], dtype
        )
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 0.1, 0.5, 1, 2.5, 3, 127.9, 128.5, 255.5, 256, 32768.5]
    sizes += [2**31 - 128, 2**31, 2**63, info.max, np.inf]
    return np.array([np.nan, *sizes, *(-size for size in sizes)], dtype)


def cast(x, spelt):
    """Floats saturate to integers, and NaN gives 0."""
    wanted = DTYPES[spelt]
    if x.dtype.kind == "f" and wanted.is_integer:
        low, high = wanted.limits
        x = np.array([0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()])
    return x.astype(wanted.numpy)


def operations(spelt):
    """Formulas in `a` and `b`, each with its meaning in NumPy."""
    operators = ["<", "<=", ">", ">=", "==", "!="]
    operators += ["&", "|", "^"] if spelt[0] != "f" else ["/"]
    operators += ["+", "-", "*", "//", "%"] if spelt != "bool" else []
    same = [f"a {operator} b" for operator in operators]
    table = {
        "a if a != b else b": lambda a, b: np.where(a != b, a, b),
        "a < b or not a >= b and b == b": lambda a, b: (a < b) | (~(a >= b) & (b == b)),
        **{f"{to}(a)": lambda a, b, to=to: cast(a, to) for to in DTYPES},
        # A mask of one width picks values of another.
        "i8(1) if a < b else i8(2)": lambda a, b: np.where(a < b, 1, 2).astype(np.int8),
        "f64(1) if a < b else f64(2)": lambda a, b: np.where(a < b, 1.0, 2.0),
    }
    if spelt[0] != "f":
        same += ["~a"]
    if spelt != "bool":
        same += ["-a", "a // 4", "a % 4", "a // 7", "a % 7", "a ** 2"]
        table |= {
            "abs(a)": lambda a, b: abs(a),
            "sign(a)": lambda a, b: np.sign(a),
            "max(a, b)": np.maximum,
            "min(a, b)": np.minimum,
            "relu(a)": lambda a, b: np.maximum(a, 0),
            "clip(a, 1, 3)": lambda a, b: np.clip(a, 1, 3),
        }
    if spelt[0] == "f":
        for name in ("isnan", "isinf", "isfinite"):
            table[f"{name}(a)"] = lambda a, b, name=name: getattr(np, name)(a)
    return {text: eval(f"lambda a, b: {text}") for text in same} | table


def differences(labels, results, references, inputs=()):
    """A line for each result that is not exactly NumPy's."""
    for label, actual, expected in zip(labels, results, references, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
        wrong = (actual != expected) & ((actual == actual) | (expected == expected))
        if actual.dtype.kind == "f" and not any(n in label for n in ("max", "min", "relu", "sign")):
            wrong |= (np.signbit(actual) != np.signbit(expected)) & (actual == 0)
        if actual.dtype == bool:
            wrong |= actual.view(np.uint8) > 1
        for at in np.flatnonzero(wrong)[:1]:
            given = [each[at] for each in inputs]
            yield f"{label} of {given} at {at}: {actual.flat[at]}, not {expected.flat[at]}"


def check_operations(build, spelt):
    table, values = operations(spelt), edge_values(spelt)
    a, b = (np.resize(each, each.size | 1) for each in np.meshgrid(values, values))
    formulas = (re.sub(r"\b([ab])\b", r"\1[i]", text) for text in table)
    stages = {f"Y{number}[i: N]": formula for number, formula in enumerate(formulas)}
    results = build(function(f"a: {spelt}[N], b: {spelt}[N]", stages, vectorize="i"))(a, b)
    with np.errstate(all="ignore"):
        expected = [reference(a, b) for reference in table.values()]
    assert not list(differences(table, results, expected, (a, b)))


@every_build
@pytest.mark.parametrize("spelt", DTYPES)
def test_operations_and_casts(build, spelt):
    check_operations(build, spelt)


@pytest.mark.parametrize("spelt", ["f32", "i16", "i64"])
@pytest.mark.parametrize("schedule", ["none", "auto"])
def test_operations_have_no_undefined_behaviour(spelt, schedule, monkeypatch, capfd):
    monkeypatch.setenv("CC", "gcc -O0 -fsanitize=undefined,float-cast-overflow")
    try:
        cinn.build(function("a: i32", {"b[]": "a * a"}))
    except cinn.ToolchainError:
        pytest.skip("needs GCC's UBSan")
    check_operations(lambda program: cinn.build(program, schedule=schedule), spelt)
    assert not capfd.readouterr().err


def check_reductions(build, spelt):
    """Along rows and along columns, on terms whose sums and products are exact in any order."""
    random, dtype = np.random.default_rng(0), DTYPES[spelt].numpy
    if spelt == "bool":
        kinds, x = ["all", "any", "argmax", "argmin"], random.random((37, 131)) < 0.02
        x[::2] ^= True
        x[:, 5], x[:, 6], x[3], x[4] = True, False, False, True
    else:
        kinds = ["sum", "prod", "max", "min", "argmax", "argmin"]
        terms = [-2, -1, -0.5, 0.5, 1, 2] if spelt[0] == "f" else edge_values(spelt) | 1
        x = random.choice(terms, (37, 131)).astype(dtype)
        # No padding may leak into a row or a column of one sign.
        x[1], x[:, 1], x[2] = np.array(-1).astype(dtype), np.array(-1).astype(dtype), 1
    if spelt[0] == "f":
        x[5, 0] = x[6, 130] = x[7, 70] = x[7, 20] = np.nan
        x[8], x[9, 9] = -np.inf, np.inf
    stages, expected = {}, []
    for kind, axis in itertools.product(kinds, (0, 1)):
        head, term = [("j: 131", "X[k, j] for k: 37"), ("i: 37", "X[i, k] for k: 131")][axis]
        stages[f"{kind}_{axis}[{head}]"] = f"{kind}({term})"
        with np.errstate(all="ignore"):
            typed = {"dtype": dtype} if kind in ("sum", "prod") else {}
            expected.append(getattr(x, kind)(axis, **typed))
    results = build(function(f"X: {spelt}[37, 131]", stages))(x)
    assert not list(differences(stages, results, expected))


@every_build
@pytest.mark.parametrize("spelt", DTYPES)
def test_reductions(build, spelt):
    check_reductions(build, spelt)


@usual_builds
def test_reductions_with_no_terms(build):
    kinds = ["sum", "prod", "max", "min", "argmax", "argmin"]
    stages = {f"of_{kind}[]": f"{kind}(X[k] for k: N if X[k] > 9.0)" for kind in kinds}
    stages |= {
        f"of_{kind}[]": f"{kind}(X[k] > 0.0 for k: N if X[k] > 9.0)" for kind in ("all", "any")
    }
    results = build(function("X: f32[N]", stages))(randn(70))
    assert [each.item() for each in results] == [0, 1, -np.inf, np.inf, -1, -1, True, False]


@usual_builds
def test_division_of_indices_rounds_down(build):
    stages = {
        "remainder[i: 6]": "(i - 3) % 4",
        "quotient[i: 6]": "(i - 3) // 4",
        "thirds[i: 6]": "(i - 3) // 3 * 10 + (i - 3) % 3",
        "picked[i: 6]": "X[(i - 3) % 4]",
        "folded[]": "-3 // 4 * 10 + -3 % 4",
        "wrapped[]": "i32(2147483647) + 1000",
    }
    results = build(function("X: i32[4]", stages))(np.arange(4, dtype=np.int32))
    assert [each.tolist() for each in results] == [
        [1, 2, 3, 0, 1, 2],
        [-1, -1, -1, 0, 0, 0],
        [-10, -9, -8, 0, 1, 2],
        [1, 2, 3, 0, 1, 2],
        -9,
        -2147482649,
    ]


@usual_builds
def test_more_than_two_to_the_31_elements(build):
    x = np.zeros((66_000, 66_000), np.uint8)  # untouched pages cost nothing
    rows = np.array([65_999, 0, 33_000] * 11, np.int32)
    x[65_999, -1], x[33_000, -1], x[-1, 3] = 7, 8, 9
    stages = {
        "gathered[i: 33]": "X[rows[i], 65999]",
        "strided[i: 23]": "X[i * 3000 - (i // 22), 65999]",
        "last[j: 40]": "X[65999, j]",
    }
    results = build(function("X: u8[66000, 66000], rows: i32[33]", stages))(x, rows)
    expected = x[rows, -1], x[[*range(0, 66_000, 3000), -1], -1], x[-1, :40]
    assert not list(differences(stages, results, expected))


@usual_builds
@pytest.mark.parametrize("form", ["cinn", "mlir"])
def test_constants_keep_their_bits(build, form, tmp_path):
    texts = ["-0.155728638", "1e-20", "-0.0", "inf", "-inf", "1e-45", "3.4028235e38", "0.1"]
    constants = [*itertools.product(["f32", "f64"], texts), ("f64", "5e-324")]
    constants += [("i64", str(-(2**63))), ("i64", str(2**63 - 1)), ("i32", str(-(2**31)))]
    constants += [("u8", "255"), ("i8", "-128")]
    stages = {f"Y{n}[i: 19]": f"{spelt}({text})" for n, (spelt, text) in enumerate(constants)}
    program = function("", stages)
    (path := tmp_path / f"f.{form}").write_text(
        print_cinn(program.module) if form == "cinn" else str(program)
    )
    for result, (spelt, text) in zip(build(cinn.load(path))(), constants, strict=True):
        number = float(text) if spelt[0] == "f" else int(text)
        assert result.tobytes() == np.full(19, number, DTYPES[spelt].numpy).tobytes(), text


AWKWARD_NAMES = [
    ["int", "exp", "t0", "t1", "t2", "float", "expf", "status"],
    ["a.b", "a_b", "a b", "*/", "/*", "a\\", 'a"', "0"],
    ["workspace", "threads", "f32x16", "max_f32", "int64_t", "INT32_MAX", "omp", "own_workspace"],
    ["np", "out", "lambda", "range", "ENTRY", "self", "kernel", "None"],
    ["é", "è", "__asm__", "_OPENMP", "x" * 70 + "a", "x" * 70 + "b", "linux", "x_int_"],
]


@pytest.mark.parametrize("names", AWKWARD_NAMES, ids=lambda names: ascii(names[0]))
def test_names_do_not_matter(backend, names):
    x, top, y, n, i, j, k, f = (f"`{name}`" for name in names)
    text = f"""func {f}({x}: f32[{n}, 300]) -> {y} {{
      {top}[{i}: {n}] = max({x}[{i}, {k}] for {k}: 300)
      {y}[{i}: {n}, {j}: 300] = exp({x}[{i}, {j}] - {top}[{i}])
    }}"""
    kernel = cinn.build(cinn.parse(text), backend, threads=2)
    check(kernel, lambda x: np.exp(x - x.max(1, keepdims=True)), randn(200, 300))


@usual_builds
def test_nan_passes_through_max(build):
    stages = {"top[i: 2]": "max(X[i, k] for k: 2)", "bent[i: 2, j: 2]": "tanh(X[i, j])"}
    x = np.float32([[np.nan, 1], [2, np.nan]])
    check(build(function("X: f32[2, 2]", stages)), lambda x: (x.max(1), np.tanh(x)), x)


LONG_SUMS = {
    "flat": ((1 << 25,), "Y[]", "sum(X[k] for k: N)"),
    "rows": ((2, 1 << 25), "Y[i: 2]", "sum(X[i, k] for k: N)"),
    "columns": ((1 << 25, 2), "Y[j: 2]", "sum(X[k, j] for k: N)"),
    "both": ((1 << 22, 8), "Y[]", "sum(X[k, j] for k: N, j: 8)"),
}


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("case", LONG_SUMS)
def test_long_sums_stay_accurate(backend, case, fixed):
    shape, head, formula = LONG_SUMS[case]
    spelt = ", ".join("N" if extent == max(shape) else str(extent) for extent in shape)
    program = function(f"X: f32[{spelt}]", {head: formula})
    kernel = cinn.build(program, backend, sizes={"N": max(shape)} if fixed else None)
    total = kernel(np.full(shape, 0.1, np.float32))
    assert_close(total, np.full(total.shape, 0.1 * 2**25), 1e-5)


@usual_builds
@pytest.mark.parametrize("sizes", [{"M": 4, "K": 0}, {"M": 0, "K": 4}], ids=["K=0", "M=0"])
def test_empty_products(build, sizes):
    m, k = sizes["M"], sizes["K"]
    for rows, depth in (("M", "K"), (m, k)):
        stages = {f"C[i: {rows}, j: 4]": f"sum(A[i, k] * B[k, j] for k: {depth})"}
        kernel = build(function(f"A: f32[{rows}, {depth}], B: f32[{depth}, 4]", stages))
        check(kernel, np.matmul, randn(m, k), randn(k, 4))


@usual_builds
def test_rank_0(build):
    kernel = build(function("a: f32, X: f32[5]", {"b[]": "a * 2.0", "Y[i: 5]": "X[i] + b"}))
    check(kernel, lambda a, x: (a * 2, x + a * 2), randn(), randn(5))
