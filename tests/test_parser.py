"""What the `.cinn` and `.mlir` readers accept. Refusals are in test_language_errors.py."""

import time

import pytest

import cinn_dialects as cinn
from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.schedule import PRIMITIVES, sequence_of
from cinn_dialects.errors import Location
from cinn_dialects.lang.expr import MAX_NESTING
from cinn_dialects.parser.cinn import parse_cinn
from cinn_dialects.parser.mlir import parse_mlir, verify
from cinn_dialects.parser.printer import print_cinn
from cinn_dialects.parser.tables import cinn_parser

PLAIN = """\
func f(X: f32[N], a: f32) -> Y {
  T[i: N] = a * X[i] + 1.0
  Y[i: N] = T[i] if i > 0 else 0.0
}
"""


def ir(text):
    module = parse_cinn(text, "f.cinn")
    module.verify()
    return str(module)


def formula(text):
    return f"func f(X: f32[N], I: i32[N], B: bool[N]) -> Y {{\n  Y[i: N] = {text}\n}}\n"


def stage(text):
    return cinn.parse(text).function.stages[-1]


def primitives(statements):
    func = cinn.parse(f"{PLAIN}schedule f {{\n{statements}\n}}").function
    return [str(op) for op in sequence_of(func).primitives]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(" ", "\t"),
        PLAIN.replace(" ", "\u00a0"),
        PLAIN.rstrip(),
        PLAIN.replace("\n", " # why? ;}\n\n  // CHECK: {\n"),
        "// RUN: cinn-opt %s\n" + PLAIN,
        PLAIN.replace(" {", "\n{").replace(", ", ",\n  ").replace("f32)", "f32[],\n)"),
        PLAIN.replace("+ ", "+ # more\n    ").replace("else ", "else\n").replace("= ", "=\n"),
        PLAIN.replace("a * X[i] + 1.0", "(a[]\n * X[\ni]\n + 1)"),
        PLAIN.replace("-> Y", "-> (Y,)").replace("f32[N]", "float32[N]"),
        PLAIN.replace("X", "`X`"),
        PLAIN + "schedule f {\n  # nothing\n}\n",
        "func f(X:f32[N],a:f32)->Y{T[i:N]=a*X[i]+1.;Y[i:N]=T[i]if i>0 else.0;}",
    ],
)
def test_ways_to_write_one_program(text):
    assert ir(text) == ir(PLAIN)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("1 - X[i] - 2 * X[i] / 3", "(1 - X[i]) - ((2 * X[i]) / 3)"),
        ("-X[i] ** 0.5 ** -X[i]", "-(X[i] ** (0.5 ** (-X[i])))"),
        ("I[i] | 1 ^ I[i] & 2 + 1 > 0", "(I[i] | (1 ^ (I[i] & (2 + 1)))) > 0"),
        ("not B[i] or B[0] and not i < 3", "(not B[i]) or (B[0] and (not (i < 3)))"),
        ("0 < X[i] <= 1 != X[0]", "0 < X[i] and X[i] <= 1 and 1 != X[0]"),
        ("1 if B[0] else 2 if B[1] else 3", "1 if B[0] else (2 if B[1] else 3)"),
        ("X[i // 2] // 2", "(X[(i // 2)]) // 2.0"),
        ("X[i % 2 ** 10] + 0x10 + 1_000 + 1e3", "X[i % 1024] + 16 + 1000 + 1000"),
        ("sum(X[j + k] for j: 2 for k: i)", "sum(X[j + k] for j: 2, k: i)"),
        ("sum(X[k] for j: i, k: I[j])", "sum(sum(X[k] for k: I[j]) for j: i)"),
        ("max(X[i], 0, 1)", "max(relu(X[i]), 1.0)"),
    ],
)
def test_operators_bind_as_in_python(text, meaning):
    assert ir(formula(text)) == ir(formula(meaning))


def test_both_front_ends_build_the_same_ops():
    a, b, k = cinn.placeholder("A", ("M", 8)), cinn.placeholder("b"), cinn.reduce_axis(8)
    top = cinn.compute(("M",), lambda i: cinn.max(a[i, k], axis=k, where=a[i, k] < b), "top")
    y = cinn.compute(("M", 8), lambda i, j: cinn.select(b == 0, top[i], a[i, j] ** 2), "Y")
    stages = cinn.create_stages([y])
    stages[y].split("j", 4, tail="peel")
    text = """
        func f(A: f32[M, 8], b: f32) -> Y {
          top[i: M] = max(A[i, k] for k: 8 if A[i, k] < b)
          Y[i: M, j: 8] = top[i] if b == 0 else A[i, j] ** 2
        }
        schedule f { Y.split(j, 4, tail=peel) }
    """
    assert ir(text) == str(stages.module("f", [y]))


def test_words_of_the_language_are_names():
    text = """
        func schedule(exp: f32[size], f32: f32, func: size) -> (buffer, sum) {
          buffer graph: f32
          buffer[int: size] = exp(exp[int]) * f32 + f32(func)
          sum[max: size] = sum(max(buffer[schedule], f32(max)) for schedule: size)
          buffer.bind(graph)
        }
        schedule schedule { buffer, func = buffer.split(int, 4) }
    """
    func = cinn.parse(text).function
    assert func.sizes.data == ("func", "size")
    assert [each.tensor.data for each in func.stages] == ["buffer", "sum"]


def test_accented_and_quoted_names():
    func = cinn.parse("func é(größe: f32, `a.``b`: f32) -> if_ { if_[] = gro\u0308ße }").function
    assert [each.tensor.data for each in func.inputs] == ["größe", "a.`b"]


def test_blocks_come_in_any_order():
    text = "schedule g { Y.unroll(i) }\n" + PLAIN.replace("f(", "g(") + PLAIN
    kinds = [op.name for op in parse_cinn(text, "f.cinn").ops]
    assert kinds == ["compute.func", "schedule.sequence", "compute.func"]
    assert not parse_cinn("# nothing", "f.cinn").body.block.first_op


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        *[("1", "i64"), ("1 / 2", "f32"), ("I[i] + 1", "i32"), ("i < 2", "bool")],
        ("Y[i - 1] + 1 if i > 0 else 0", "i64"),
        ("Y[i - 1] + I[i] if i > 0 else 0", "i32"),
        ("X[i] + sum(Y[k] for k: i)", "f32"),
        ("X[i] * sign(Y[i - 1]) if i > 0 else 1", "f32"),
        ("i > 0 and (Y[i - 1] if B[i] else Y[0])", "bool"),
    ],
)
def test_the_type_of_a_stage(text, dtype):
    assert stage(formula(text)).dtype.name == dtype


def test_other_reductions_become_stages_and_equal_ones_are_shared():
    text = formula("sum(X[k] for k: i) / sum(X[k] for k: N) + sum(X[k] for k: N)")
    assert [each.tensor.data for each in cinn.parse(text).function.stages] == ["Y_sum", "Y"]


def test_primitives_take_their_arguments_as_in_python():
    assert primitives(
        """(a, b) = Y.split(0, factor=8, tail=peel)
        Y.split(b, 2)
        Y.reorder([b_inner, a]); Y.cache_write(None)
        Xp = X.cache_read(T, layout=((0, 4), 0))
        X.cache_read()"""
    ) == [
        "schedule.split Y(i, 8, peel) -> (a, b)",
        "schedule.split Y(b, 2, guard) -> (b_outer, b_inner)",
        "schedule.reorder Y([b_inner, a])",
        "schedule.cache_write Y(none)",
        "schedule.cache_read X([T], [[0, 4], 0], none) -> (Xp)",
        "schedule.cache_read X([], [], none) -> (X_cache)",
    ]


@pytest.mark.parametrize("name", PRIMITIVES)
def test_each_primitive_has_a_method_with_its_parameters(name):
    """The printer pairs an op's arguments with the method's parameters by position."""
    code = getattr(cinn.Stage, name).__code__
    assert set(PRIMITIVES[name].PARAMETERS) <= set(code.co_varnames)


def test_ops_know_their_places():
    func = cinn.parse(PLAIN + "schedule f {\n  Y.unroll(i)\n}", "f.cinn").function
    assert location_of(func.stages[0]) == Location("f.cinn", 2, 3)
    assert location_of(func.stages[0].reads[1]) == Location("f.cinn", 2, 17)
    assert location_of(sequence_of(func).primitives[0]) == Location("f.cinn", 6, 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: " + ".join(f"X[i] * {k}" for k in range(n // 2)),
        lambda n: " + ".join(["1"] * n) + " + X[i]",
        lambda n: "(" * n + "X[i]" + ")" * n,
        lambda n: "1 + (" * n + "X[i]" + ")" * n,
        lambda n: "-" * n + "X[i]",
        lambda n: " and ".join(f"X[i] > {k}" for k in range(n // 4)),
    ],
)
def test_long_formulas_take_linear_time(make):
    seconds = []
    for count in (1000, 10_000):
        start = time.process_time()
        parse_cinn(formula(make(count)), "long.cinn")
        seconds.append(time.process_time() - start)
    assert seconds[1] < 40 * seconds[0] + 0.5


def test_the_deepest_conditional_goes_through_every_reader_and_printer():
    module = parse_cinn(
        formula("".join(f"{n} if i == {n} else " for n in range(MAX_NESTING)) + "0"), "f"
    )
    assert print_cinn(parse_mlir(str(module.clone()), "f.mlir")) == print_cinn(module)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_CACHE_DIR", str(tmp_path / "cache"))
    cinn_parser.cache_clear()
    yield tmp_path / "cache"
    cinn_parser.cache_clear()


@pytest.mark.parametrize(
    "damage", [lambda b: b, lambda b: b[:-99], lambda b: b.replace(b"if", b"fi")]
)
def test_cached_tables_are_used_or_rebuilt(cache, damage):
    expected = ir(PLAIN)
    (tables,) = cache.glob("parser/*")
    tables.write_bytes(damage(tables.read_bytes()))
    cinn_parser.cache_clear()
    assert ir(PLAIN) == expected
    with pytest.raises(cinn.ParseError, match="expected a value, but found `}`"):
        ir(formula("1 +"))


def test_an_unwritable_cache_does_not_matter(cache):
    cache.write_text("a file where the folder should be")
    assert "compute.func" in ir(PLAIN)


def test_mlir_ops_get_their_places():
    text = ir(PLAIN).replace(
        "compute.input a[] : f32", 'compute.input a[] : f32 loc("f.cinn":1:19)'
    )
    func = parse_mlir(text, "f.mlir").body.block.first_op
    assert [location_of(op) for op in func.inputs] == [("f.mlir", 3, 5), ("f.cinn", 1, 19)]


@pytest.mark.parametrize(
    ("old", "new", "place", "message"),
    [
        ("compute.read X", "compute.raed X", ":7:", "operation compute.raed is not registered"),
        ("read X[i]", "read X[j]", ":7:7:", "'compute.read' uses the unknown index j"),
        ("mulf %0, %1 : f32", "muli %0, %1 : f32", ":8:7:", "f32"),
        ("arith.mulf %0, %1 : f32", '"arith.mulf"(%0) : (f32) -> f32', ":8:7:", "2 operands"),
        ("read X[i]", "read X[" + "(" * 5000, ":7:", "this is nested too deep"),
        ("builtin.module", "\x01", ":1:1:", "unexpected character"),
    ],
    ids=["op", "ours", "type", "xdsl", "deep", "first token"],
)
def test_mlir_errors_have_a_place_and_no_dump(old, new, place, message):
    with pytest.raises(cinn.ParseError) as caught:
        parse_mlir(ir(PLAIN).replace(old, new), "f.mlir")
    first, *quoted = str(caught.value).splitlines()
    assert first.startswith(f"f.mlir{place}") and message in first
    assert len(quoted) == 2


def test_verify_points_at_the_source():
    module = parse_cinn(PLAIN, "f.cinn")
    verify(module)
    next(op for op in module.walk() if isinstance(op, compute.InputOp)).detach()
    with pytest.raises(cinn.ParseError, match=r"f\.cinn:2:17: error: .* unknown tensor X"):
        verify(module)
