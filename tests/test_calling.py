"""Calling a kernel: layouts, `out=`, DLPack, threads, forks, and every refusal's message."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from conftest import assert_close, check, function, randn, run_python

import cinn_dialects as cinn
from cinn_dialects.runtime import native, outputs

TEXT = """
func flip(X: f32[M, N], B: f32[N]) -> Y { Y[i: M, j: N] = X[M - 1 - i, j] + B[j] }
func pair(X: f32[N]) -> (Y, Z) { Y[i: N] = X[i] + 1.0; Z[i: N] = X[N - 1 - i] }
func scale(a: f32, n: i8, on: bool) -> Y { Y[] = a * f32(n) if on else 0.0 }
func ramp(T: size) -> Y { Y[t: T, u: T] = f32(t + u) }
func inner(X: f32[2 * N + 1], W: f32[N]) -> Y { Y[i: N] = X[2 * i + 1] * W[i] }
func shorter(X: f32[N]) -> Y { Y[i: N - 2] = X[i + 2] }
func shifted(negative: f32[N], T: size) -> Y { Y[i: T] = negative[i] }
func top(X: f32[N]) -> Y { Y[] = max(X[k] for k: N) }
func take(X: f32[N], at: i32[M]) -> Y { Y[i: M] = X[at[i]] }
func ragged(counts: i64[N]) -> Y { Y[i: N] = sum(k for k: counts[i]) }
func bound(X: f32[N]) -> (B, C) {
  buffer b: f32
  B[i: N] = X[i] + 1.0
  C[i: N] = 2.0 * B[i]
  B.bind(b)
  C.bind(b)
}
func staged(X: f32[M, N]) -> Y {
  T[i: M, j: N] = X[i, j] * 2.0
  Y[i: M, j: N] = T[M - 1 - i, N - 1 - j] + T[i, j]
}
schedule staged { T.parallel(i); Y.parallel(i) }
"""
PROGRAMS = cinn.parse(TEXT)


@cache
def built(name, backend="c"):
    return cinn.build(PROGRAMS[name], backend, threads=2)


def flip(x, b):
    return x[::-1] + b


def staged(x):
    return 2 * (x[::-1, ::-1] + x)


def unaligned(x):
    result = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    result[...] = x
    return result


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


WRITABLE_LAYOUTS = {
    "transposed": np.asfortranarray,
    "reversed": lambda x: x.copy()[::-1, ::-1],
    "sliced": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "subclass": lambda x: x.copy().view(np.recarray),
}
LAYOUTS = WRITABLE_LAYOUTS | {
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "read-only": read_only,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_input_layouts(backend, layout):
    x = LAYOUTS[layout](randn(37, 70))
    before = x.copy()
    check(built("flip", backend), flip, x, randn(70))
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
def test_out_layouts(backend, layout):
    x, b, out = randn(37, 70), randn(70), LAYOUTS[layout](np.zeros((37, 70), np.float32))
    assert built("flip", backend)(x, b, out=out) is out
    assert_close(out, flip(x, b))


@pytest.mark.parametrize("shift", [0, 1, 70, 36 * 70])
def test_out_that_overlaps_an_input(backend, shift):
    memory, b = randn(2 * 37 * 70), randn(70)
    x, out = (memory[start:][: 37 * 70].reshape(37, 70) for start in (0, shift))
    expected = flip(x, b)
    assert_close(built("flip", backend)(x, b, out=out), expected)


def test_inputs_by_name_scalars_and_sizes(backend):
    x, b = randn(3, 5), randn(5)
    assert_close(built("flip", backend)(B=b, X=x), flip(x, b))
    assert built("scale", backend)(1.5, -2, on=True) == -3
    assert built("scale", backend)(np.float32(2), np.int8(3), np.True_) == 6
    assert built("ramp", backend)(T=np.int64(2)).tolist() == [[0, 1], [1, 2]]
    check(built("inner", backend), lambda x, w: x[1::2] * w, randn(11), randn(5))


def test_inputs_named_like_the_parameters_of_a_call(backend):
    kernel = cinn.build(function("out: f32, self: f32", {"Y[]": "out - self"}), backend)
    assert kernel(out=3.0, self=1.0) == kernel(3.0, 1.0, out=np.empty((), np.float32)) == 2


def test_any_byte_but_0_is_true():
    kernel = cinn.build(function("X: bool[N]", {"Y[i: N]": "i32(X[i])"}))
    assert kernel(np.arange(200, dtype=np.uint8).view(bool)).tolist() == [0] + [1] * 199


def test_results_in_one_buffer_are_one_array(backend):
    b, c = built("bound", backend)(x := randn(9))
    assert b is c
    assert_close(c, 2 * (x + 1))
    assert built("bound", backend)(x, out=(b, b))[1] is b


def test_more_shapes_than_are_remembered():
    for n in [*range(300), 1]:
        assert_close(built("pair")(x := randn(n))[1], x[::-1])


def test_what_a_kernel_shows_of_itself():
    kernel = built("staged")
    assert repr(kernel) == "<kernel staged(X: f32[M, N]) -> (Y: f32[M, N])>"
    assert "T.parallel(i)" in kernel.schedule
    assert "T[i, j]" in kernel.loops
    assert "#pragma omp" in kernel.source


class OnAnotherDevice:
    def __dlpack__(self, **options):
        raise BufferError("it is not on the CPU")


def refusals():
    """A kernel's name, a call of it, and the error with part of its message."""
    x, b, y, wrong = randn(3, 5), randn(5), randn(3, 5), cinn.ArgumentError
    return [
        ("flip", lambda k: k(x, b, y), wrong, "flip takes 2 inputs, but was given 3"),
        ("flip", lambda k: k(x), wrong, "flip needs its input B: f32[N]"),
        ("flip", lambda k: k(x, X=x), wrong, "flip was given its input X twice"),
        ("flip", lambda k: k(x, C=b), wrong, "flip has no input C\nhelp: the inputs are X, B."),
        ("flip", lambda k: k(x, b.tolist()), wrong, "B must be a NumPy or DLPack array for B: f32"),
        ("flip", lambda k: k(x, np.ma.array(b)), wrong, "B cannot be a masked array"),
        ("flip", lambda k: k(x, OnAnotherDevice()), wrong, "B: f32[N]: it is not on the CPU"),
        ("flip", lambda k: k(x, np.ones(5)), wrong, "B must be float32 for B: f32[N], not float64"),
        ("flip", lambda k: k(b, b), wrong, "X must have rank 2 for X: f32[M, N], but its shape is"),
        ("flip", lambda k: k(x, b[1:]), wrong, "where N = 5 from X, but its shape is (4,)"),
        ("flip", lambda k: k(x, b, M=4), wrong, "X: f32[M, N], where M = 4 from the call"),
        ("inner", lambda k: k(b, b), wrong, "where N = 5 from W, but its shape is (5,)"),
        ("flip", lambda k: k(x, b, out=(y, y)), wrong, "one for each result"),
        ("flip", lambda k: k(x, b, out=b), wrong, "out for Y must have the shape (3, 5), not (5,)"),
        ("flip", lambda k: k(x, b, out=np.ones((3, 5))), wrong, "out for Y must be float32"),
        ("flip", lambda k: k(x, b, out=read_only(y)), wrong, "out for Y is read-only"),
        ("flip", lambda k: k(x, b, out=np.ma.array(y)), wrong, "Y cannot be a masked array"),
        ("top", lambda k: k(b, out=np.float32(0)), wrong, "out for Y is read-only"),
        ("pair", lambda k: k(b, out=y[0]), wrong, "out needs 2 arrays, one for each result, not 1"),
        ("pair", lambda k: k(b, out=(y[0], y[0])), wrong, "Z overlaps the array for another"),
        ("bound", lambda k: k(b, out=(y[0], y[1])), wrong, "must be one array for all the results"),
        ("scale", lambda k: k(1.0, 300, True), wrong, "300 is not a value for n: i8"),
        ("scale", lambda k: k(1.0, 0.5, True), wrong, "0.5 is not a value for n: i8"),
        ("ramp", lambda k: k(), wrong, "the inputs of ramp do not give the size T\nhelp: pass T="),
        *(
            ("ramp", lambda k, size=size: k(T=size), wrong, "the size T must be a whole number")
            for size in (-1, 2.0, True, "3", 2**56, np.array(2.0), np.array([1, 2]))
        ),
        ("ramp", lambda k: k(T=2**40), cinn.ShapeError, "would have too many elements, with T = "),
        ("shorter", lambda k: k(b[:1]), cinn.ShapeError, "have a negative extent, with N = 1"),
        ("top", lambda k: k(b[:0]), cinn.ShapeError, "in top, max over the empty axis k"),
        ("ragged", lambda k: k(np.int64([2, -1])), cinn.ShapeError, "the extent of k is negative"),
        ("shifted", lambda k: k(b, T=6), cinn.BoundsError, "negative[i] can leave axis 0"),
        ("take", lambda k: k(b, np.int32([5])), cinn.BoundsError, "of X lies outside axis 0"),
        ("take", lambda k: k(b, np.int32([-1])), cinn.BoundsError, "with M = 1, N = 5"),
        ("take", lambda k: k(b[:0], np.int32([0])), cinn.BoundsError, "in take, "),
    ]


@pytest.mark.parametrize(("name", "call", "error", "message"), refusals())
def test_refusal(backend, name, call, error, message):
    with pytest.raises(error, match=re.escape(message)):
        call(built(name, backend))


def test_a_call_that_fails_leaves_out_alone(backend):
    out = np.zeros(100, np.float32)
    with pytest.raises(cinn.BoundsError):
        built("take", backend)(randn(99), np.arange(100, dtype=np.int32), out=out)
    assert not out.any()


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize("torch_first", [True, False], ids=["torch first", "kernel first"])
def test_pytorch_tensors_are_not_copied(torch_first):
    first_call = f"""
kernel = cinn.build(cinn.parse({TEXT!r})["staged"], threads=2)
kernel(np.ones((99, 99), np.float32))
"""
    start = f"import torch{first_call}" if torch_first else f"{first_call}import torch"
    printed = run_python(f"""{start}
import tracemalloc
x, out = torch.rand(1000, 1000), torch.empty(1000, 1000)
kernel(x)  # makes the workspace
held = kernel(x)  # empties the pool
tracemalloc.start()
assert kernel(x, out=out) is out
assert tracemalloc.get_traced_memory()[1] < 100_000
assert torch.equal(out, 2 * x.flip(0, 1) + 2 * x)
assert torch.equal(torch.from_dlpack(kernel(x.T)), out.T)
for bad in (x.clone().requires_grad_(), x.bfloat16(), torch.complex(x, x).conj().imag):
    try:
        kernel(bad)
    except cinn.ArgumentError as error:
        print(error.message)
""")
    gradient, half, negated = printed.splitlines()
    assert gradient.startswith("cannot use this Tensor for X") and "detach" in gradient
    assert half.startswith("cannot use this Tensor for X")
    assert negated == "X cannot be a negated view"


def test_the_gil_is_released():
    """Python can see an output half written only if it runs while the kernel does."""
    stages = {"Y[i: T]": "1.0 + (tan(Y[i - 1]) ** 2 if i > 0 else 0.0)"}
    kernel = cinn.build(function("T: size", stages))

    def seen_half_written():
        out, seen = np.zeros(1 << 20, np.float32), False
        (thread := threading.Thread(target=lambda: kernel(T=len(out), out=out))).start()
        while thread.is_alive():
            seen |= out[0] != 0 and out[-1] == 0
        return seen

    assert any(seen_half_written() for _ in range(50))


def test_eight_threads_on_one_kernel(backend):
    kernel = built("staged", backend)

    def work(number):
        x = randn(60 + number % 2, 100) + number
        for result in [kernel(x) for _ in range(6)]:
            assert_close(result, staged(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_call_in_a_forked_child():
    run_python(f"""
import os, signal
kernel, x = cinn.build(cinn.parse({TEXT!r})["staged"], threads=2), np.ones((99, 99), np.float32)
for _ in range(2):
    assert (kernel(x) == 4).all()
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(0 if (kernel(x) == 4).all() else 1)
    assert os.waitpid(child, 0)[1] == 0
""")


def test_temporaries_are_not_on_the_stack():
    """One of 64 MB, and then forty of 4 kB each, on a thread with a stack of 128 kB."""
    stages = [f"T{n + 1}[i: 4, j: 1024] = T{n}[i, j] + T{n}[i, 1023 - j]" for n in range(40)]
    placed = [f"T{n}.compute_at(T40, i)" for n in range(39, 0, -1)]
    many = f"func f(T0: f32[4, 1024]) -> T40 {{ {'; '.join(stages)} }}\n"
    many += f"schedule f {{ {'; '.join(placed)} }}"
    printed = run_python(f"""
import threading
threading.stack_size(128 << 10)
large, many = cinn.build(cinn.parse({TEXT!r})["staged"]), cinn.build(cinn.parse({many!r}))
for kernel, shape in ((large, (4096, 4096)), (many, (4, 1024))):
    thread = threading.Thread(target=lambda: print(int(kernel(np.ones(shape, "f4")).min())))
    thread.start()
    thread.join()
""")
    assert printed.split() == ["4", str(2**40)]


def test_a_huge_workspace_is_not_kept(monkeypatch):
    monkeypatch.setattr(native, "KEPT_WORKSPACE_BYTES", 1000)

    def work():
        check(built("staged"), staged, randn(300, 300))
        return native.workspace.size

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_cpu_affinity():
    allowed = os.sched_getaffinity(0)
    assert cinn.build(PROGRAMS["staged"]).threads == len(allowed)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert cinn.build(PROGRAMS["staged"]).threads == 1
        assert cinn.build(PROGRAMS["staged"], threads=3).threads == 3
    finally:
        os.sched_setaffinity(0, allowed)


HOLDERS = {
    "itself": lambda y: y,
    "view": lambda y: y.T[::2].view(np.int32),
    "memoryview": memoryview,
    "dlpack": np.from_dlpack,
    "strided": lambda y: np.lib.stride_tricks.sliding_window_view(y, 2, 0),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_result_that_is_held_is_not_reused(holder):
    kernel, x = built("flip"), randn(100, 100)
    held = HOLDERS[holder](kernel(x, x[0]))
    before = np.array(held)
    for row in x[1:40]:
        assert not np.shares_memory(kernel(x, row), held)
    np.testing.assert_array_equal(held, before)


def test_a_dropped_result_is_reused_and_aligned():
    kernel, x = built("pair"), randn(5000)
    addresses = {each.ctypes.data for _ in range(9) for each in kernel(x)}
    assert len(addresses) <= 4
    assert all(address % native.ALIGNMENT == 0 for address in addresses)


def test_results_can_be_fed_back_and_outnumber_the_pool():
    results = [np.zeros(5000, np.float32)]
    for _ in range(50):
        results.append(built("pair")(results[-1])[0])
    assert [set(each.tolist()) for each in results] == [{n} for n in range(51)]


def test_the_pool_is_bounded(monkeypatch):
    monkeypatch.setattr(outputs, "MAX_POOLED_BYTES", 1 << 20)
    for n in range(20):
        built("pair")(np.zeros(50_000 + n, np.float32))
    assert sum(len(block) for block, _ in outputs._pool.blocks) <= 1 << 20
