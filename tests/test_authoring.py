"""The surface for pass authors. The queries are checked against brute force on random nests."""

import random
from collections import Counter, defaultdict
from itertools import combinations, product

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

import cinn_dialects as cinn
from cinn_dialects.authoring import (
    DTYPES,
    Builder,
    accesses,
    can_parallelize,
    can_swap,
    const,
    loops,
    parallelize,
    perfect_nest,
    run_passes,
    scheduling,
    swap,
    var,
)
from cinn_dialects.parser.mlir import parse_mlir

F32 = DTYPES["f32"]
NAMES = "ijk"


def loops_of(op):
    return {each.variable.data: each for each in op.walk() if isinstance(each, loops.ForOp)}


def nest(body, kinds=("serial", "serial"), stop="N"):
    """The loops i and j around some ops."""
    text = f"""
        loops.func @f sizes(N) -> (A) {{
          loops.buffer input rows[N] : i64
          loops.buffer output A[N + 8, 16] : f32
          loops.for {kinds[0]} i = 0 to N {{
            loops.for {kinds[1]} j = 0 to {stop} {{
              %one = arith.constant 1.0 : f32
              {body}
            }}
          }}
        }}"""
    found = loops_of(parse_mlir(text, "<nest>"))
    return found["i"], found["j"]


def copy(source, target):
    return f"%v = loops.load A[{source}] : f32\n loops.store %v, A[{target}] : f32"


def random_nest(rng):
    """Three loops around some guarded accesses, and who touches each element, in order."""
    func = loops.FuncOp("f", [], ["A"])
    ModuleOp([func])
    build = Builder(func.body.block)
    build.insert(loops.BufferOp("output", "A", [const(99)] * 2, F32))
    ranges = [range(start := rng.randint(-1, 1), start + rng.randint(1, 3)) for _ in NAMES]
    for name, span in zip(NAMES, ranges):
        build = build.loop("serial", name, const(span.start), const(span.stop))

    def index():
        terms = (var(name) * rng.choice([0, 0, 0, 1, 1, -1, 2]) for name in NAMES)
        linear = sum(terms, const(rng.randint(0, 2)))
        return rng.choice([linear, linear, linear, linear // 2, linear % 3])

    statements = []
    for _ in range(rng.randint(1, 3)):
        kind, at = rng.choice(["read", "write", "sum", "sum", "max"]), [index(), index()]
        guard = index() if rng.random() < 0.3 else const(0)
        inner = build.when(build.test([guard]))
        if kind == "read":
            inner.load("A", at, F32.type)
        elif kind == "write":
            inner.store(inner.constant(1, F32), "A", at)
        else:
            inner.update(kind, ["A"], at, [inner.constant(1, F32)])
        statements.append((kind, at, guard))
    touches = defaultdict(list)
    for point, (kind, at, guard) in product(product(*ranges), statements):
        values = dict(zip(NAMES, point))
        if guard.evaluate(values) >= 0:
            touches[f"A{[each.evaluate(values) for each in at]}"].append((point, kind))
    return list(loops_of(func).values()), touches


def assert_agrees(verdict, broken):
    assert bool(verdict) == (not broken), verdict
    if broken:
        element, *points = verdict.witness
        assert (element, *(tuple(at[name] for name in NAMES) for at in points)) in broken


def test_queries_agree_with_brute_force():
    answers = Counter()
    for seed in range(120):
        found, touches = random_nest(random.Random(seed))
        pairs = [
            ((element, p, q), a == b != "write")
            for element, events in touches.items()
            for (p, a), (q, b) in combinations(events, 2)
            if not a == b == "read"
        ]
        for at, loop in enumerate(found):
            racing = {(e, p, q) for (e, p, q), _ in pairs if p[:at] == q[:at] and p[at] != q[at]}
            assert_agrees(can_parallelize(loop), racing)
            answers["parallel", not racing] += 1
        for a, b in combinations(range(3), 2):
            order = [{a: b, b: a}.get(at, at) for at in range(3)]
            reversed_ = {
                (element, p, q)
                for (element, p, q), commute in pairs
                if not commute and [p[at] for at in order] > [q[at] for at in order]
            }
            assert_agrees(can_swap(found[a], found[b]), reversed_)
            answers["swap", not reversed_] += 1
    assert len(answers) == 4 and min(answers.values()) > 20, answers


def test_a_refusal_gives_a_witness_and_changes_nothing():
    i, j = nest(copy("i, j + 1", "i + 1, j"))
    with pytest.raises(cinn.ScheduleError, match="cannot swap the loops i and j") as error:
        swap(i, j)
    assert error.value.witness == (
        "With N = 2, (i = 0, j = 1) writes A[1, 1] and (i = 1, j = 0) reads it;"
        " with i and j swapped, that order would be lost."
    )
    with pytest.raises(cinn.ScheduleError, match="cannot run the loop i in parallel"):
        parallelize(i)
    assert (i.variable.data, i.kind.data) == ("i", "serial")
    parallelize(j)
    assert j.kind.data == "parallel"


def test_a_reduction_may_be_reordered_but_not_raced():
    update = "loops.update sum (A)[i + j, 0] with %one : f32"
    i, j = nest(update)
    assert can_swap(i, j) and can_parallelize(j)
    assert "would race" in can_parallelize(i).reason
    assert "two threads" in can_swap(*nest(update, ("serial", "parallel"))).reason


def test_a_loop_that_moves_out_must_still_be_independent():
    diagonal = copy("i, j", "i + 1, j + 1")
    assert can_swap(*nest(diagonal))
    assert can_swap(*nest(diagonal, ("serial", "vector"))).witness


def test_the_shape_of_the_nest_matters():
    assert can_swap(*nest("", stop="i + 1")).reason == "the bounds of j depend on i."
    i, j = nest("")
    Builder(j).constant(0, F32)
    assert can_swap(j, i).reason == "i and j are not in one perfect nest."


def test_a_buffer_inside_the_loop_is_private():
    i, _ = nest("loops.buffer register t[1] : f32\n loops.store %one, t[0] : f32")
    assert can_parallelize(i)


def test_a_vector_touches_all_its_lanes():
    store = "%v = loops.broadcast %one : f32 to vector<4xf32>\n"
    store += "loops.store %v, A[i, {}] : vector<4xf32>"
    assert can_parallelize(nest(store.format("4 * j"), stop=4)[1])
    assert can_parallelize(nest(store.format("3 * j"), stop=4)[1]).witness.element == "A[0, 3]"
    # The last vector of a row runs on into the next.
    assert not can_parallelize(nest(store.format("4 * j + 1"), stop=4)[0])


@pytest.mark.parametrize(
    "body",
    [
        "loops.store %one, A[i * j, 0] : f32",
        "%r = loops.load rows[i] : i64\n compute.let r = %r\n loops.store %one, A[r, j] : f32",
        "%r = loops.load rows[i] : i64\n %c = arith.cmpi eq, %r, %r : i64\n"
        "compute.if %c { loops.store %one, A[0, j] : f32 }",
    ],
)
def test_what_cannot_be_proved_is_a_no_that_says_so(body):
    verdict = can_parallelize(nest(body)[0])
    assert not verdict and verdict.witness is None and "cannot prove" in str(verdict)


def test_accesses_and_strides():
    i, j = nest(copy("j, i", "i, 2 * j"))
    assert perfect_nest(i) == [i, j]
    assert [str(each) for each in accesses(i)] == ["read A[j, i]", "write A[i, 2 * j]"]
    assert [(each.stride(i), each.stride(j)) for each in accesses(j)] == [(1, 16), (16, 2)]


def test_a_pass_adds_to_a_schedule():
    program = cinn.parse("func f(X: f32[20]) -> Y { Y[i: 20] = X[i] + 1.0 }")
    with scheduling(program.function) as stages:
        stages["Y"].split("i", 8)
    with pytest.raises(cinn.ScheduleError), scheduling(program.function) as stages:
        stages["Y"].unroll("i_outer")
        stages["Y"].unroll("i")
    with scheduling(program.function) as stages:
        stages["Y"].vectorize("i_inner")
    program.module.verify()
    x = np.arange(20, dtype=np.float32)
    np.testing.assert_array_equal(cinn.build(program, "numpy")(x), x + 1)
    run_passes(program.module, ["cinn-apply-schedule"])
    assert [loop.kind.data for loop in loops_of(program.module).values()] == ["serial", "vector"]
