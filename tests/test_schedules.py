"""Each primitive against NumPy, the two tests that CINN has, and known miscompiles of others."""

import numpy as np
import pytest
from conftest import assert_close, check, randn

import cinn_dialects as cinn
from cinn_dialects.dialects.schedule import PRIMITIVES

CHAIN = """
func f(A: f32[M, K], W: f32[K, N]) -> E {
  B[i: M, k: K] = A[i, k] + 1.0
  C[i: M, j: N] = sum(B[i, k] * W[k, j] for k: K)
  D[i: M, j: N] = relu(C[i, j])
  E[i: M - 2, j: N] = D[i, j] + D[i + 1, j] * D[i + 2, j]
}
"""
SCHEDULES = {
    "split": "C.split(i, 4); C.split(j, 8, peel); C.split(k, 5, pad); E.split(j, 8, overlap)",
    "split_outer": "C.split_outer(k, 3); E.split_outer(i, 4)",
    "tile": "C.tile(i, j, 4, 8)",
    "fuse": "C.fuse(i, j); f = E.fuse(i, j); E.vectorize(f)",
    "reorder": "C.reorder(k, j, i)",
    "skew": "s = E.skew(i, j, 2); E.reorder(s, i)",
    "unroll": "o, u = C.split(k, 4); C.unroll(u)",
    "vectorize": "C.vectorize(j); B.vectorize(i); E.vectorize(j)",
    "parallel": "C.parallel(k); E.parallel(j)",
    "compute_inline": "B.compute_inline(); D.compute_inline()",
    "reverse_compute_inline": "C.split(k, 4); D.reverse_compute_inline(); D.parallel(i)",
    "compute_at": "E.split(i, 3); B.compute_at(C, i); C.compute_at(E, 0); D.compute_at(E, 0)",
    "reverse_compute_at": "o, r = D.split(i, 4); E.reverse_compute_at(D, o)",
    "compute_at_schedule": "B.compute_at_schedule(C, 0); D.compute_at_schedule(C, 1)",
    "store_at": "o, r = E.split(i, 5); E.parallel(o); D.compute_at(E, r); D.store_at(E, o)",
    "cache_read": "P = W.cache_read(C, [[1, 8], 0, 1]); P.compute_at(C, i)",
    "reindex": "C.reindex(W, [1, 0]); U = C.reindex(B, [k, i, j]); U.compute_at(C, i)",
    "transpose": "T = C.transpose([j, i]); T.vectorize(i); E.transpose([1, 0])",
    "cache_write": "C.split(k, 4); C.reorder(2, i, 3, j); C.cache_write(i); E.cache_write(i)",
    "rfactor": "o, t = C.split(k, 4); C.rfactor(t); C.rfactor(o, at=o)",
    "transform_layout": "D.transform_layout([[1, 4], 0, 1]); E.vectorize(j)",
    "prefetch": "C.prefetch(B, i, 2)",
    "copy_transform": "C.tile(i, j, 2, 8); D.copy_transform(C); D.compute_at_schedule(C, 1)",
    "share_buffer_with": "D.share_buffer_with(C)",
    "ctrl_depend": "E.ctrl_depend(B)",
}


def chain(a, w):
    d = np.maximum((a + 1) @ w, 0)
    return d[:-2] + d[1:-1] * d[2:]


def scheduled(func, primitives):
    return cinn.parse(f"{func}\nschedule f {{ {primitives} }}")


def test_every_primitive_has_a_case_and_shows_before_and_after():
    assert {*SCHEDULES, "tensorize"} == set(PRIMITIVES)  # its cases are in test_narrow.py
    assert all("=>" in getattr(cinn.Stage, name).__doc__ for name in PRIMITIVES)


@pytest.mark.parametrize("sizes", [{"M": 13, "K": 11, "N": 21}, None], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("primitive", SCHEDULES)
def test_a_primitive_keeps_the_result(primitive, sizes, backend):
    kernel = cinn.build(scheduled(CHAIN, SCHEDULES[primitive]), backend, sizes=sizes)
    check(kernel, chain, randn(13, 11), randn(11, 21))


def outer_products():
    a = cinn.placeholder("A", (100, 100))
    b = cinn.compute((100, 100), lambda i, j: a[i, j] + 1.0, "B")
    c = cinn.compute((100, 100, 100), lambda i, j, k: b[i, j] * b[j, k], "C")
    return b, c, cinn.create_stages([c])


def test_merging_loops_that_read_ahead_is_refused_but_can_be_read():
    b, c, stages = outer_products()
    stages[b].compute_at_schedule(stages[c], 1)
    with pytest.raises(cinn.ScheduleError) as refusal:
        cinn.lower("func", stages, [b, c])
    assert str(refusal.value).splitlines()[1:] == [
        f"{refusal.value.location.line:5} |     stages[b].compute_at_schedule(stages[c], 1)",
        "      |     ^",
        "C[0, 0, 1] would read B[0, 1] before it is written.",
        "help: B.compute_at(C, j) computes the part of B that each iteration needs.",
    ]
    unproved = cinn.lower("func", stages, [b, c], verify=False)
    assert unproved.body.splitlines() == [
        "{",
        "  serial for (i, 0, 100)",
        "  {",
        "    serial for (j, 0, 100)",
        "    {",
        "      B[i, j] = (1.00000000f + A[i, j])",
        "      serial for (k, 0, 100)",
        "      {",
        "        C[i, j, k] = (B[i, j] * B[j, k])",
        "      }",
        "    }",
        "  }",
        "}",
    ]
    for backend in ("c", "numpy"):
        with pytest.raises(cinn.ScheduleError, match="before it is written"):
            cinn.build(unproved, backend)


def test_compute_at_in_its_place_is_right(backend):
    b, c, stages = outer_products()
    stages[b].compute_at(stages[c], 1)
    kernel = cinn.build(cinn.lower("func", stages, [b, c]), backend)
    check(kernel, lambda a: (a + 1, (a + 1)[:, :, None] * (a + 1)), randn(100, 100))


def three_in_one_buffer(addends):
    a, buffer = cinn.placeholder("A", (100, 100)), cinn.Buffer("float32")
    tensors = [
        cinn.compute((100, 100), lambda i, j, n=n: a[i, j] + n, name)
        for name, n in zip("BCD", addends)
    ]
    for tensor in tensors:
        tensor.bind(buffer)
    stages = cinn.create_stages(tensors)
    for tensor in tensors[1:]:
        stages[tensor].share_buffer_with(stages[tensors[0]])
    return tensors, stages


def test_outputs_in_one_buffer_print_in_their_stated_order():
    (b, c, d), stages = three_in_one_buffer([1.0] * 3)
    stages[c].ctrl_depend(b)
    stages[d].ctrl_depend(c)
    nest = (
        "  serial for (i, 0, 100)\n  {\n    serial for (j, 0, 100)\n    {\n"
        "      ?[i, j] = (1.00000000f + A[i, j])\n    }\n  }\n"
    )
    expected = "{\n" + "".join(nest.replace("?", name) for name in "BCD") + "}"
    assert cinn.lower("func", stages, [b, c, d]).body == expected


def test_outputs_in_one_buffer_are_one_array_with_the_last_values(backend):
    (b, c, d), stages = three_in_one_buffer([1.0, 2.0, 3.0])
    with pytest.raises(cinn.ScheduleError, match="B and C are bound to one buffer, but neither"):
        cinn.lower("func", stages, [b, c, d])
    stages[b].ctrl_depend(d)
    stages[c].ctrl_depend(b)
    first, second, third = cinn.build(cinn.lower("func", stages, [b, c, d]), backend)(
        randn(100, 100)
    )
    assert first is second is third
    assert_close(first, randn(100, 100) + 2.0)


@pytest.mark.parametrize("kind", ["vectorize", "parallel"])
def test_a_vector_or_parallel_reduction_sums_every_term(kind, backend):
    program = scheduled("func f(X: f32[128]) -> S { S[] = sum(X[k] for k: 128) }", f"S.{kind}(k)")
    assert cinn.build(program, backend)(np.ones(128, np.float32)) == 128


@pytest.mark.parametrize("tail", ["guard", "peel", "pad"])
def test_no_padding_leaks_into_a_factored_reduction(tail, backend):
    func = """func f(X: i32[129]) -> (S, T) {
      S[] = sum(X[k] for k: 129)
      T[] = max(-1 - X[k] for k: 129)
    }"""
    steps = "".join(f"{t}.split(k, 8, {tail}); {t}.rfactor(k_inner); " for t in "ST")
    kernel = cinn.build(scheduled(func, steps + "T.vectorize(k_inner)"), backend)
    assert kernel(np.arange(129, dtype=np.int32)) == (8256, -1)


def test_a_producer_and_a_consumer_with_other_splits_stay_in_bounds():
    func = "func f(A: f32[48]) -> C { B[i: 48] = A[i] + 1.0; C[i: 48] = B[i] * 2.0 }"
    program = scheduled(func, "B.split(i, 10); o, r = C.split(i, 32); B.compute_at(C, o)")
    # The NumPy back end fails on a subscript past the end.
    for backend in ("c", "numpy"):
        check(cinn.build(program, backend), lambda a: (a + 1) * 2, randn(48))


def test_a_vector_tail_touches_nothing_past_the_end():
    mmap, ctypes = pytest.importorskip("mmap"), pytest.importorskip("ctypes")
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.float32)
    end = mmap.PAGESIZE // 4
    fence = ctypes.c_void_p(memory[end:].ctypes.data)
    assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0
    memory[end - 7 : end] = np.arange(7)
    program = scheduled(
        "func f(A: f32[7]) -> B { B[i: 7] = A[i] + 1.0 }", "B.split(i, 4); B.vectorize(1)"
    )
    assert cinn.build(program)(memory[end - 7 : end]).tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_an_inlined_output_is_still_written(backend):
    func = "func f(A: f32[9]) -> (B, C) { B[i: 9] = A[i] + 1.0; C[i: 9] = B[i] * 2.0 }"
    kernel = cinn.build(scheduled(func, "B.compute_inline()"), backend)
    check(kernel, lambda a: (a + 1, a * 2 + 2), randn(9))


def test_an_output_is_whole_even_if_its_consumer_reads_a_part(backend):
    func = "func f(A: f32[9]) -> (B, C) { B[i: 9] = A[i] + 1.0; C[i: 3] = B[2 * i] }"
    kernel = cinn.build(scheduled(func, "B.compute_at(C, i)"), backend)
    check(kernel, lambda a: (a + 1, a[:6:2] + 1), randn(9))


def test_a_hand_written_sum_keeps_the_order_that_it_states():
    func = "func f(X: f32[1000]) -> S { S[] = sum(X[k] for k: 1000) }"
    x = randn(1000)
    kernel = cinn.build(scheduled(func, "o, t = S.split(k, 7); S.cache_write(o)"))
    assert kernel(x) == np.cumsum(x)[-1]


def test_a_running_sum_and_a_histogram(backend):
    running = "func f(X: i32[N]) -> S { S[i: N] = X[i] + (S[i - 1] if i > 0 else 0) }"
    x = np.random.default_rng(0).integers(-5, 300, 5000, dtype=np.int32)
    check(cinn.build(cinn.parse(running), backend), np.cumsum, x)
    counting = "func f(X: i32[N]) -> H { H[b: 256] = sum(1 for k: N if X[k] == i32(b)) }"
    kernel = cinn.build(cinn.parse(counting), backend)
    check(kernel, lambda x: np.bincount(x[(x >= 0) & (x < 256)], minlength=256), x)
    assert "let b" in kernel.loops


STEPS = """
func f(X: f32[40]) -> Y {
  U[t: 51, x: 40] = X[x] if t == 0 or x % 39 == 0 else (U[t - 1, x - 1] + U[t - 1, x + 1]) / 2.0
  Y[x: 40] = U[50, x]
}
"""


def jacobi(x):
    for _ in range(50):
        x = np.concatenate([x[:1], (x[:-2] + x[2:]) / 2, x[-1:]])
    return x


@pytest.mark.parametrize(
    "steps", ["U.vectorize(x)", "U.parallel(x)", "s = U.skew(t, x); U.tile(t, s, 4, 8)"]
)
def test_time_steps_store_only_the_live_ones(steps, backend):
    program = scheduled(STEPS, steps)
    check(cinn.build(program, backend), jacobi, randn(40))
    assert "U[2, 40]" in str(program.loops)


def test_tiling_time_without_a_skew_is_refused():
    with pytest.raises(cinn.ScheduleError, match=r"U\[1, 7\] would read U\[0, 8\] before it is"):
        cinn.build(scheduled(STEPS, "U.tile(t, x, 4, 8)"))


def test_the_three_ways_to_treat_a_schedule():
    program = scheduled(CHAIN, "E.split(i, 4)")
    kernels = {mode: cinn.build(program, schedule=mode) for mode in ("auto", "none", "complete")}
    for kernel in kernels.values():
        check(kernel, chain, randn(13, 11), randn(11, 21))
    found = {mode: ("i_outer" in k.loops, "vectorize" in k.loops) for mode, k in kernels.items()}
    assert found == {"auto": (True, False), "none": (False, False), "complete": (True, True)}


def test_a_mistake_in_python_points_at_the_call():
    b, c, stages = outer_products()
    with pytest.raises(
        cinn.ScheduleError, match=r"test_schedules.py:\d+:9: error: C has no loop z"
    ):
        stages[c].split("z", 4)
    with pytest.raises(cinn.ScheduleError, match="C has no loop at level 3"):
        stages[c].unroll(3)
    with pytest.raises(cinn.ScheduleError, match="needs a positive number as its factor"):
        stages[c].split("i", 2.5)
    with pytest.raises(cinn.ScheduleError, match="a loop is a handle, a name or a level"):
        stages[c].split(None, 2)
    with pytest.raises(cinn.ScheduleError, match="B is not one of these stages"):
        stages[outer_products()[0]]
    assert [loop.name for loop in stages[b].loops] == ["i", "j"]


def test_a_producer_may_run_inside_the_tile_of_a_map():
    text = """
    func f(X: f32[5, 7]) -> Y {
      B[y: 5, x: 7] = X[y, x] + 1.0
      Y[y: 5, x: 7] = B[y, x] * B[y, 6 - x]
    }
    schedule f {
      Y.cache_write(y)
      B.compute_at(Y, x)
    }
    """
    x = np.arange(35, dtype=np.float32).reshape(5, 7)
    np.testing.assert_array_equal(cinn.build(cinn.parse(text))(x), (x + 1) * (x[:, ::-1] + 1))


def test_refusals_that_name_a_limit_or_another_spelling():
    with pytest.raises(cinn.ShapeError, match="takes an extent, not a range"):
        cinn.reduce_axis((0, 10))
    func = "func f(X: f32[4]) -> Y { Y[i: 4] = X[i] + (Y[i - 1] if i > 0 else 0.0) }"
    for primitive, message in [
        ("split(i, 4294967296)", r"positive number below 2\*\*31"),
        ("cache_read(Y)", "Y cannot read a copy of itself"),
    ]:
        with pytest.raises(cinn.CinnError, match=message):
            cinn.build(cinn.parse(f"{func}\nschedule f {{ Y.{primitive} }}"))
    huge = "func f(X: f32[N]) -> Y { T[i: N, j: N, k: N, l: N] = X[i]\n Y[] = T[0, 0, 0, 0] }"
    with pytest.raises(cinn.ShapeError, match=r"the temporaries would need \d+ bytes"):
        cinn.build(cinn.parse(huge), schedule="none")(np.ones(65536, np.float32))


@pytest.mark.parametrize("rows", [2, 7, 8, 13])
@pytest.mark.parametrize("block", [3, 4])
def test_a_strided_consumer_follows_its_producer(rows, block):
    text = f"""
    func f(X: f32[H, 3]) -> Y {{
      B[y: H, x: 3] = X[y, x] + 1.0
      Y[y: H // 2, x: 3] = B[2 * y, x] * B[2 * y + 1, x]
    }}
    schedule f {{
      a, b = B.split(y, {block})
      Y.reverse_compute_at(B, a)
    }}
    """
    x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    expected = (x[: rows // 2 * 2 : 2] + 1) * (x[1::2] + 1)
    np.testing.assert_array_equal(cinn.build(cinn.parse(text))(x), expected)
