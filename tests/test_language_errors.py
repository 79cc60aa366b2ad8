"""Each refusal of the parser and of the builder, by its place, its cause and its way out."""

import math

import numpy as np
import pytest

import cinn_dialects as cinn

HEAD = "func f(X: f32[N], I: i32[N], B: bool[N], a: f32) -> Y {\n"


def refused(marked, *phrases):
    """Parses text in which a § stands where the error must point."""
    before = marked[: marked.index("§")].split("\n")
    text = marked.replace("§", "")
    with pytest.raises(cinn.CinnError) as caught:
        cinn.parse(text, "f.cinn")
    shown = str(caught.value)
    assert shown.startswith(f"f.cinn:{len(before)}:{len(before[-1]) + 1}: error: "), shown
    assert caught.value.source_line == text.split("\n")[len(before) - 1]
    for phrase in phrases:
        assert phrase in f"{caught.value.message}\n{caught.value.help}", shown


def test_the_whole_message():
    with pytest.raises(cinn.NamingError) as caught:
        cinn.parse("func f(Input: f32[N]) -> Y {\r\n\tY[i: N] = Inptu[i]\r\n}", "f.cinn")
    assert str(caught.value).splitlines() == [
        "f.cinn:2:12: error: unknown tensor Inptu",
        "    2 |  Y[i: N] = Inptu[i]",
        "      |            ^",
        "help: did you mean Input?",
    ]


FORMULAS = [
    ("X[i] + §* 2", "expected a value, but found `*`"),
    ("X[i] §X[i]", "expected an operator or the end of the line, but found the name X"),
    ("2.0§f", "a number has no suffix"),
    ("(X[i] + 1\n§}", "expected an operator or `)`, but found `}`", "( at line 2, column 13"),
    ("exp(X[i]\n  §Z[] = 1", "the ( at line 2, column 16 is still open"),
    ("X[i§)", "found `)`", "the [ at line 2, column 14 is still open"),
    ("X[i]\n  §+ 1", "put the operator at its end"),
    ("1 if B[i]§", "`else`, but found the end of the line", "both sides"),
    ("1 if i §= 0 else 2", "compare with =="),
    ("sum(X[k] for k §in range(N))", "expected `:`, but found the name in", "for k: N"),
    ("sum(X[k] for §inf: N)", "inf is a keyword"),
    ("X[§:]", "there are no slices"),
    ("B[i] &§& B[0]", "write `and`"),
    ("I[i] <§< 1", "there are no shifts"),
    ("§!B[i]", "unexpected character !", "`not c`"),
    ("B[i] §? 1 : 0", "a if c else b"),
    ("a§\u00d72", "unexpected character U+00D7 MULTIPLICATION SIGN"),
    ("a§\u200b", "U+200B ZERO WIDTH SPACE", "invisible"),
    ("§\x00", "unexpected character U+0000"),
    ("§`a.b + 1", "close the name with another backtick"),
    ("§`` + 1", "a name must be printable text"),
    ("§1e999", "too large for any type"),
    ("§" + "9" * 5000, "too large for any type"),
    ("§0x" + "f" * 5000, "too large for any type"),
    ("10 §** 4000", "too large for any type"),
    ("X[§j]", "unknown name j", "the names here are N, i, a.", "`j: size`"),
    ("§True", "did you mean true?"),
    ("sum(X[k] for k: N) + X[§k]", "unknown name k"),
    ("§Z[i]\n  Z[i: N] = 1", "Z is used before its definition", "move line 3 above"),
    ("§N[0]", "N is an index or a size, not a tensor"),
    ("§exp[i]", "unknown tensor exp", "parentheses"),
    ("§X(i)", "unknown function X", "square brackets"),
    ("§sqr(a)", "unknown function sqr", "did you mean sqrt?"),
    ("§where(B[i], 1, 2)", "a if c else b"),
    ("§mean(X[k] for k: N)", "mean is not a reduction", "divide a sum"),
    ("§summ(X[k] for k: N)", "did you mean sum?"),
    ("§sum(X[i])", "sum needs an index to reduce over"),
    ("§max(X[i])", "max needs an index to reduce over", "max(a, b)"),
    ("§argmax(X[k] for j: N, k: j)", "argmax has no positions", "a filter"),
    ("§f32(1, 2)", "a cast to f32 takes 1 argument, not 2"),
    ("sum(X[i] for §i: N)", "i is already an index here"),
    ("sum(X[i] for §N: 3)", "N is already a size here"),
    ("B[i] §and 1", "a condition must be bool, not i64"),
    ("§not I[i]", "a condition must be bool, not i32"),
    ("sum(X[k] for k: N §if X[k])", "a condition must be bool, not f32"),
    ("§Y[i, 0]", "Y[N] has 1 axis, but is given 2 subscripts"),
    ("0 §if B[i] else " + "0 if B[i] else " * 100 + "1", "nested more than 100 deep"),
]


@pytest.mark.parametrize("case", FORMULAS, ids=lambda case: ascii(case[0][:40]))
def test_formulas(case):
    refused(f"{HEAD}  Y[i: N] = {case[0]}\n}}\n", *case[1:])


X, I, B = (cinn.placeholder(n, ("N",), t) for n, t in zip("XIB", ("f32", "i32", "bool")))  # noqa: E741
K = cinn.reduce_axis("N")

IN_BOTH = [
    ("X[i] §+ I[i]", lambda i: X[i] + I[i], "`+` needs one type, but has f32 and i32"),
    ("I[i] §/ 2", lambda i: I[i] / 2, "`/` is not defined for i32\nuse // for floor division"),
    ("§exp(I[i])", lambda i: cinn.exp(I[i]), "`exp` is not defined for i32"),
    ("X[i] §& 1", lambda i: X[i] & 1, "`&` is not defined for f32"),
    ("I[i] §* 0.5", lambda i: I[i] * 0.5, "0.5 is not of type i32"),
    ("I[i] §+ 2 ** 31", lambda i: I[i] + 2**31, "2147483648 does not fit in i32"),
    ("B[i] §== 1", lambda i: B[i] == 1, "1 is not of type bool"),
    ("1 §if X[i] else 2", lambda i: cinn.select(X[i], 1, 2), "a condition must be bool, not f32"),
    ("X[i] §if B[i] else i", lambda i: cinn.select(B[i], X[i], i), "a conditional needs one type"),
    ("§X[i, i]", lambda i: X[i, i], "X: f32[N] has 1 axis, but is given 2 subscripts"),
    ("§X[X[i]]", lambda i: X[X[i]], "a subscript of X must be an integer, not f32"),
    ("§X + 1", lambda i: X + 1, "X: f32[N] is used without subscripts"),
    ("§X == 1", lambda i: X == 1, "X: f32[N] is used without subscripts"),
    ("§exp(1, 2)", lambda i: cinn.exp(1, 2), "exp takes 1 argument, not 2"),
    ("§relu(1, 2)", lambda i: cinn.relu(1, 2), "relu takes 1 argument, not 2"),
    ("§clip(1)", lambda i: cinn.clip(1), "clip takes 3 arguments, not 1"),
    ("§sum(B[k] for k: N)", lambda i: cinn.sum(B[K], K), "sum is not defined for bool"),
    ("§all(X[k] for k: N)", lambda i: cinn.all(X[K], K), "a condition must be bool, not f32"),
    ("sum(1 for §k: -1)", lambda i: cinn.reduce_axis(-1), "the extent -1 is negative"),
    (
        "sum(1 for §k: 2.0)",
        lambda i: cinn.reduce_axis(2.0),
        "an extent must be an integer, not f32",
    ),
]


@pytest.mark.parametrize(("text", "python", "phrase"), IN_BOTH, ids=[ascii(c[0]) for c in IN_BOTH])
def test_formulas_in_text_and_python(text, python, phrase):
    refused(f"{HEAD}  Y[i: N] = {text}\n}}\n", phrase)
    with pytest.raises(cinn.CinnError) as caught:
        cinn.compute(("N",), python, "Y")
    assert phrase in f"{caught.value.message}\n{caught.value.help}"
    assert caught.value.location[:2] == (__file__, python.__code__.co_firstlineno)


STATEMENTS = [
    ("Y[i§] = 1", "expected `:`, but found `]`", "Y[i: N]"),
    ("Y §= 1", "expected `[` or `.`, but found `=`", "y[] ="),
    ("Y[i: N] §+= 1", "to accumulate, write sum"),
    ("Y[i: N, §i: N] = 1", "i is already an index here"),
    ("Y[i: §M] = 1", "unknown name M", "`M: size`"),
    ("§Y[i: N, j: i] = 1", "the shape of Y must be made of sizes"),
    ("§Y[i: I[0]] = 1", "the shape of Y must be made of sizes"),
    (f"§Y[{', '.join(f'i{n}: 1' for n in range(33))}] = 1", "Y has 33 axes, and the limit is 32"),
    ("§X[i: N] = 1", "X is defined twice"),
    ("Y[] = 1; §Y[] = 2", "Y is defined twice"),
    ("buffer §Y: f32; Y[] = 1", "Y is defined twice", "give the buffer a name"),
    ("buffer b: §f33", "unknown type f33"),
    ("Y[] = a; Y.bind(§b)", "unknown buffer b", "`buffer b: f32`"),
    ("Y[] = a; Y.§bind()", "bind takes one buffer"),
    ("buffer b: f32; §X.bind(b)", "cannot bind the input X"),
    ("buffer b: i32; Y[] = a; §Y.bind(b)", "can be bound only to a buffer of f32"),
    ("Y[i: N] = a; Y.§unroll(i)", "unroll cannot stand in a func", "schedule NAME"),
]


@pytest.mark.parametrize("case", STATEMENTS, ids=lambda case: ascii(case[0][:40]))
def test_statements(case):
    refused(f"{HEAD}  {case[0]}\n}}\n", *case[1:])


ONE = "func f() -> Y { Y[] = 1 }\n"
FILES = [
    (
        "§fun f() -> Y {}",
        "expected `func`, `graph`, `schedule` or the end of the file",
        "did you mean func?",
    ),
    ("func f(X§) -> Y {}", "expected `:`, but found `)`", "a function looks like"),
    ("func f() §{}", "expected `->`, but found `{`"),
    ("func f() -> Y {\n  Y[] = 1§", "found the end of the file", "{ at line 1, column 15 is still"),
    ("func f() -> Y {\n  Y[] = 1\nschedule §f {}", "{ at line 1, column 15 is still open"),
    (ONE + "§}", "but found `}`"),
    (ONE + "func §f() -> Y { Y[] = 2 }", "func f is defined twice", "on line 1"),
    (ONE + "schedule f {}\nschedule §f {}", "schedule f is defined twice"),
    (ONE + "schedule §ff {}", "there is no function ff", "did you mean f?"),
    ("func f(X: §float[2]) -> Y {}", "unknown type float"),
    ("func f(X: f32, §X: f32) -> Y {}", "X is defined twice"),
    ("func f(T: size, §T: size) -> Y {}", "T is defined twice"),
    ("func f(T: §size[2]) -> Y {}", "a size has no shape"),
    ("func f(§N: i64, X: f32[N]) -> Y {}", "N is both a scalar and a size"),
    ("func f(§X: f32[-2]) -> Y {}", "the extent -2 is negative"),
    ("func f() -> §Out { Outs[] = 1 }", "the output Out is never defined", "did you mean Outs?"),
    ("func f(X: f32) -> §X {}", "the output X is an input"),
    ("func f() -> (Y, §Y) { Y[] = 1 }", "Y is an output twice"),
]


@pytest.mark.parametrize("case", FILES, ids=lambda case: ascii(case[0][-40:]))
def test_files(case):
    refused(*case)


PRIMITIVES = [
    ("Y.§vectorise(i)", "unknown primitive vectorise", "did you mean vectorize?"),
    ("Y.§_apply(i)", "unknown primitive _apply"),
    ("Y.§loops()", "unknown primitive loops"),
    ("Y.§bind(b)", "bind stands in the func"),
    ("§Z.unroll(i)", "Z is not one of these stages"),
    ("§X.unroll(i)", "X is an input"),
    ("§Y.unroll(j)", "j"),
    ("§Y.unroll(-1)", "Y has no loop at level -1"),
    ('Y.unroll(§"i")', "names have no quotes"),
    ("Y.unroll(§,)", "expected a name, a number, a list or `)`"),
    ("Y.§split(i)", "split needs its factor", "write split(loop, factor, tail=guard)."),
    ("Y.§unroll(i, 4)", "unroll takes at most 1 argument, not 2"),
    ("Y.split(i, 4, §tails=peel)", "split has no parameter tails", "did you mean tail?"),
    ("Y.split(i, 4, §names=[a, b])", "split has no parameter names"),
    ("Y.split(i, 4, §factor=2)", "split is given its factor twice"),
    ("Y.§split(loop=i, 4)", "an argument without a name after one with a name"),
    ("§Y.split(i, 2.5)", "positive number as its factor, not 2.5"),
    ("§Y.split(i, 4, tail=skip)", "one of guard, peel, pad, overlap"),
    ("§o = Y.split(i, 4)", "split gives 2 results, but is assigned to 1 name"),
    ("§o = Y.unroll(i)", "unroll gives no result", "drop the assignment"),
    ("Y.§reorder(" + "[" * 2000 + "]" * 2000 + ")", "nest too deep"),
]


@pytest.mark.parametrize("case", PRIMITIVES, ids=lambda case: ascii(case[0][:40]))
def test_primitives(case):
    refused(f"{HEAD}  Y[i: N] = 1\n}}\nschedule f {{\n  {case[0]}\n}}\n", *case[1:])


def computed(formula=lambda i: X[i]):
    return cinn.compute(("N",), formula, "Y")


def lowered(arguments):
    return cinn.lower("f", cinn.create_stages([computed()]), arguments)


IN_PYTHON = [
    (lambda: computed(lambda i: X[i] if i > 0 else 0), "a formula has no truth value"),
    (lambda: computed(lambda i: math.exp(X[i])), "a formula has no numeric value"),
    (lambda: computed(lambda i: X[i] + np.ones(3)), "a formula cannot hold a ndarray"),
    (lambda: computed(lambda i: X[i] + 10**400), "too large for any type"),
    (lambda: computed(lambda i: X[1:]), "X cannot be sliced"),
    (lambda: computed(lambda i: sum(X)), "X is a tensor, not a list"),
    (lambda: computed(lambda i: X[K]), "Y uses the index k, which is not one of its axes"),
    (lambda: computed(lambda i: cinn.sum(X[i])), "sum needs distinct axes"),
    (lambda: computed(lambda i: cinn.sum(X[K], [K, K])), "sum needs distinct axes"),
    (lambda: computed(lambda i: cinn.max(X[K], 0, axis=K)), "several values, or one term"),
    (lambda: computed(lambda i, j: 0), "Y has 1 axis, but its formula takes (i, j)"),
    (lambda: cinn.sum(1, [cinn.reduce_axis(K, "j"), K]), "the extent of j uses a later axis"),
    (lambda: computed(1.0), "the formula of Y must be a function"),
    (lambda: computed().bind("b"), "can be bound only to a buffer of f32"),
    (lambda: cinn.placeholder("", (2,)), "the name of a tensor must be printable text"),
    (lambda: cinn.placeholder("A", (2,), "complex64"), "unknown type complex64"),
    (lambda: cinn.placeholder("A", (2**40,)), "numbers below 2**40"),
    (lambda: cinn.create_stages(["Y"]), "takes a list of tensors, not str"),
    (lambda: cinn.create_stages([X]), "needs a computed tensor"),
    (lambda: cinn.create_stages([computed()] * 2), "was given one tensor twice"),
    (lambda: cinn.create_stages(computed(lambda i: X[i] + cinn.placeholder("X"))), "two inputs"),
    (lambda: lowered([computed()]), "Y is not one of these stages"),
]


@pytest.mark.parametrize(("mistake", "phrase"), IN_PYTHON, ids=[case[1] for case in IN_PYTHON])
def test_python(mistake, phrase):
    with pytest.raises(cinn.CinnError) as caught:
        mistake()
    assert phrase in caught.value.message
    assert caught.value.location.file == __file__
