"""Printing gives readable text that parses back to the same IR."""

import math
import random
import time

import pytest
from xdsl.dialects.builtin import ModuleOp

import cinn_dialects as cinn
from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.parser.cinn import parse_cinn
from cinn_dialects.parser.mlir import parse_mlir
from cinn_dialects.parser.printer import print_cinn
from cinn_dialects.passes.pipelines import run_passes

INPUTS = "X: f32[N], D: f64[N], I: i32[N], L: i64[N], U: u8[N], B: bool[N], a: f32"

PROGRAMS = """\
func softmax(X: f32[N, 1000]) -> Y {
  top[i: N] = max(X[i, k] for k: 1000)
  E[i: N, j: 1000] = exp(X[i, j] - top[i])
  total[i: N] = sum(E[i, k] for k: 1000)
  Y[i: N, j: 1000] = E[i, j] / total[i]
}

schedule softmax {
  jo, ji = Y.split(j, 16)
  Y.vectorize(ji)
  Y.parallel(i)
  total.compute_at(Y, i)
  E.compute_at(Y, i)
  top.compute_at(Y, i)
}

func smooth(X: f32[H, W], K: f32[3, 3]) -> (Y, energy) {
  P[y: H + 2, x: W + 2] = X[y - 1, x - 1] if y >= 1 and y <= H and x >= 1 and x <= W else 0.0
  Y[y: H, x: W] = sum(P[y + a, x + b] * K[a, b] for a: 3, b: 3) / 9.0
  energy[] = sum(Y[y, x] * Y[y, x] for y: H, x: W)
}

func running(X: f32[N], bins: i32[N]) -> (S, counts) {
  S[i: N] = X[i] + (S[i - 1] if i > 0 else 0.0)
  counts[b: 256] = sum(1 for k: N if bins[k] == i32(b))
}
"""

EXACT = """\
func mm(A: f32[M, K], B: f32[K, N], alpha: f32, T: size) -> (C, E) {
  buffer b: f32
  C[i: M, j: N] = alpha * sum(A[i, k] * B[k, j] for k: K)
  D[t: T] = f32(t)
  D.bind(b)
  E[t: T] = D[t] * 2.0
  E.bind(b)
}

schedule mm {
  io, jo, ii, ji = C.tile(i, j, 6, 64, tail=peel)
  ko, ki = C.split(k, 256)
  C.reorder(jo, ko, io, ki, ii, ji)
  C.cache_write(io)
  C.rfactor(ko, at=ko)
  Bp = B.cache_read(C, layout=[[1, 64], 0, 1])
  Ap = A.cache_read(layout=[1, 0])
  Bp.compute_at(C, ko)
  both = Ap.fuse(i, k)
  C.prefetch(A, ki, distance=4)
  D.store_at(E)
  E.cache_write()
}
"""


def round_trip(module: ModuleOp) -> str:
    module.verify()
    text = print_cinn(module)
    again = parse_cinn(text, "printed.cinn")
    assert str(again) == str(module), text
    assert again.is_structurally_equivalent(module)
    assert print_cinn(again) == text
    return text


def function(formula: str) -> ModuleOp:
    return parse_cinn(f"func f({INPUTS}) -> Y {{ Y[i: N] = {formula} }}", "f.cinn")


def printed(formula: str) -> str:
    return round_trip(function(formula)).splitlines()[-2].removeprefix("  Y[i: N] = ")


def from_python(*outputs: cinn.Tensor, name: str = "f") -> ModuleOp:
    return cinn.create_stages(outputs).module(name, outputs)


def test_the_examples_of_the_language():
    round_trip(parse_cinn(PROGRAMS, "examples.cinn"))


def test_declarations_and_primitives_print_as_written():
    assert round_trip(parse_cinn(EXACT, "mm.cinn")) == EXACT


@pytest.mark.parametrize(
    "formula",
    [
        *("a - (X[i] - 1.0)", "a - X[i] - 1.0", "(a + 1.0) * X[i]", "a / (X[i] * 2.0)"),
        *(
            "-a ** X[i]",
            "(-a) ** X[i]",
            "a ** -X[i]",
            "a ** a ** a",
            "(a ** a) ** a",
            "(-2.0) ** a",
        ),
        *("--a", "-f32(1.0) * a", "(1.0 + 2.0) * D[i]", "f64(1.0) + 2.0", "exp(1.0)"),
        *("I[i] & 3 | ~I[i] ^ 5", "(I[i] | 1) & 3", "~U[i]", "U[i] ^ 255", "I[i] // 2 % 3"),
        *("i == 3", "i != N - 1", "i <= N", "not (i >= 1 and i < 5)", "(i >= 1) ^ true"),
        *("B[i] and X[i] > 0.0 or B[0]", "B[i] and (B[0] or B[1])", "not B[i]", "B[i] ^ B[0]"),
        *("B[i] and (i >= 1 and i < 4)", "i >= 1 if B[i] else false", "(a < 1.0) == B[i]"),
        *("1.0 if B[i] else 2.0 if B[0] else a", "(1.0 if B[i] else 2.0) if B[0] else a"),
        *("X[I[i]]", "X[I[I[i]] + 1]", "X[L[i] + (i + 1)]", "X[i64(a)]", "X[min(N - 1, 2 * i)]"),
        *("sum(X[k] for k: i + 1)", "sum(X[k] for k: I[i])", "argmax(X[k] for k: N if i != k)"),
        *("sum(f64(1.0) for k: i)", "any(B[k] for k: i)", "f32(i // 2) + f32(-(i // 2))"),
        *("f64(f32(0.1))", "i32(2.5)", "i8(300)", "u8(i16(300))", "f32(i64(3))", "bool(a)"),
        *("i32(1) if B[i] else 0", "I[i] + (1 if B[i] else 0)", "f64(0.1) < 0.2"),
        *("X[i] + sum(Y[k] for k: i)", "Y[i - 1] + 1 if i >= 1 else 0"),
        *("f64(Y[i - 1] + 0.1 if i >= 1 else 0.0)", "i32(Y[i - 1] + 1 if i >= 1 else 0)"),
        "sum(X[k] for k: i) * sum(X[k] for k: i)",
    ],
)
def test_formulas_print_as_written(formula):
    assert printed(formula) == formula


@pytest.mark.parametrize(
    "constant",
    [
        *("-0.15572864", "1e-20", "-0.0", "inf", "-inf", "nan", "-nan", "3.4028235e+38", "1e-45"),
        *("f64(-0.155728638)", "f64(1.0)", "f64(5e-324)", "f64(-0.0)", "f64(inf)", "f64(nan)"),
        *("-9223372036854775808", "9223372036854775807", "i32(-2147483648)", "u8(255)", "true"),
    ],
)
def test_constants_keep_their_bits_and_types(constant):
    assert printed(constant) == constant


@pytest.mark.parametrize(
    ("formula", "shown"),
    [
        ("((a)) + (X[i] * 2)", "a + X[i] * 2.0"),
        ("-0.155728638", "-0.15572864"),
        ("0 < i < N", "i < N and i >= 1"),
        ("sum(X[I[at]] for at: I[I[i]])", "sum(X[I[at_1]] for at_1: I[I[i]])"),
        ("a[] * f32(2)", "a * 2.0"),
        ("X[i] / sum(X[k] for k: N)", "X[i] / Y_sum"),
        ("(a if B[i] else 0.0) ** 2", "(a if B[i] else 0.0) * (a if B[i] else 0.0)"),
    ],
)
def test_formulas_print_in_one_form(formula, shown):
    assert printed(formula) == shown


@pytest.mark.parametrize(
    "name",
    [
        *("int", "exp", "sum", "size", "buffer", "func", "schedule", "graph", "f32", "at", "t0"),
        *(
            "a.b",
            "if",
            "inf",
            "None",
            "none",
            "a`b",
            "*/",
            "# x",
            "{",
            "größe",
            "e\u0301",
            "1",
            " ",
        ),
    ],
)
def test_odd_names(name):
    scalar, table = cinn.placeholder(name), cinn.placeholder("a_b", (name,), "int32")
    k = cinn.reduce_axis(name, name)
    sizes = cinn.compute((name,), lambda i: cinn.sum(table[table[k]] * table[i], k), "Y")
    scaled = cinn.compute((name,), lambda i: scalar * sizes[i].astype("f32"), "Z")
    scaled.bind(cinn.Buffer(name=name))
    round_trip(from_python(scaled, name=name))

    stage = cinn.compute((8,), lambda i: i, name)
    stages = cinn.create_stages([stage])
    stages[stage].unroll(stages[stage].split("i", 2, names=[name, "b.c"])[0])
    round_trip(stages.module(name, [stage]))


def test_derived_checks_are_left_out():
    module = parse_cinn("func f(X: f32[N]) -> Y { Y[i: N] = X[i * i] + X[3] }", "f.cinn")
    before = print_cinn(module)
    run_passes(module, ["cinn-check-bounds"])
    assert "compute.refuse" in str(module)
    assert print_cinn(module) == before


def test_mlir_text_prints_too():
    module = parse_cinn(PROGRAMS, "examples.cinn")
    assert print_cinn(parse_mlir(str(module), "examples.mlir")) == print_cinn(module)


def test_loops_are_refused():
    module = function("X[i]")
    run_passes(module, ["cinn-check-bounds", "cinn-apply-schedule"])
    with pytest.raises(cinn.CinnError, match="f is already lowered to loops"):
        print_cinn(module)


def test_ops_outside_the_language_are_refused():
    text = str(function("a + X[i]")).replace("arith.addf %0,", "math.fma %0, %0,")
    with pytest.raises(cinn.CinnError, match=r"f\.mlir:\d+:7: error: .* no way to write math\.fma"):
        print_cinn(parse_mlir(text, "f.mlir"))


def test_long_formulas():
    formula = " + ".join(f"X[i] * {n}.0" for n in range(3000))
    assert print_cinn(function(formula)).splitlines()[1] == f"  Y[i: N] = {formula}"


def test_text_that_would_explode_is_refused_quickly():
    def squared_often(i):
        value = i.astype("f32")
        for _ in range(200):
            value = value * value
        return value

    module, start = from_python(cinn.compute((4,), squared_often, "Y")), time.process_time()
    with pytest.raises(cinn.CinnError, match="the formula of Y is too long to print"):
        print_cinn(module)
    assert time.process_time() - start < 1


class RandomFormulas:
    """Draws Python formulas of a given type, which reuse earlier values."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.inputs = {name: cinn.placeholder(f"X{name}", ("N",), name) for name in DTYPES}
        self.made = []

    def index(self, axes, depth=2):
        if not depth or self.random.random() < 0.4:
            return self.random.choice([*axes, cinn.size("N")]) + self.random.choice([0, 0, 1, -2])
        a, b, n = (
            self.index(axes, depth - 1),
            self.index(axes, depth - 1),
            self.random.randint(-3, 4),
        )
        return self.random.choice([a + b, a - b, a * n, a // n, a % n, a * b, cinn.min(a, b), -a])

    def literal(self, dtype):
        if dtype.is_float:
            return self.random.choice([0.0, -0.0, 2, 0.1, -1.5, math.inf, math.nan])
        return self.random.choice([*dtype.limits, *([1, 3] if dtype.is_integer else [])])

    def value(self, dtype, axes, depth):
        keys = {axis.key for axis in axes} | {"N"}
        earlier = [each for each in self.made if each.dtype is dtype and each.free <= keys]
        if earlier and self.random.random() < 0.15:
            return self.random.choice(earlier)
        self.made.append(cinn.cast(self.new_value(dtype, axes, depth), dtype))
        return self.made[-1]

    def new_value(self, dtype, axes, depth):
        pick, other = self.random.choice, self.random.choice(list(DTYPES.values()))
        form = pick(["op", "op", "op", "select", "cast", "reduce", "gather"]) if depth else "leaf"

        def value(of=dtype):
            return self.value(of, axes, self.random.randrange(depth))

        if form == "leaf":
            read = self.inputs[dtype.name][self.index(axes)]
            a, b = self.index(axes), self.index(axes)
            test = pick([a < b, a == b, a != b, a >= 1])
            return pick([read, read, self.literal(dtype), test if dtype.kind == "bool" else a])
        if form == "select":
            return cinn.select(value(DTYPES["bool"]), value(), value())
        if form == "cast":
            return value(other)
        if form == "gather":
            return self.inputs[dtype.name][value(DTYPES[pick(["i32", "i64", "u8"])])]
        if form == "reduce":
            extent = pick([3, "N", axes[-1] + 1, self.inputs["i32"][axes[0]]])
            inner = [*axes, k := cinn.reduce_axis(extent)]
            where = pick([None, self.value(DTYPES["bool"], inner, 0)])
            kind = pick([cinn.max, cinn.argmin, cinn.any if dtype.kind == "bool" else cinn.sum])
            return kind(self.value(dtype, inner, depth - 1), axis=k, where=where)
        a, b = value(), value()
        if dtype.kind == "bool":
            return pick([a & b, a | b, a ^ b, ~a, value(other) <= value(other), a != b])
        common = [a + b, a - b, a * b, a // b, a % b, -a, abs(a), a**2, cinn.max(a, b)]
        extra = [a / b, a**b, cinn.exp(a)] if dtype.is_float else [a & b, a | b, a ^ b, ~a]
        return pick(common + extra)


@pytest.mark.parametrize("seed", range(150))
def test_random_python_formulas(seed):
    draw = RandomFormulas(seed)
    dtype = draw.random.choice(list(DTYPES.values()))
    round_trip(from_python(cinn.compute(("N", 4), lambda *axes: draw.value(dtype, axes, 4), "Y")))
