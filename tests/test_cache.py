"""The kernel cache never gives the wrong code, and a missing or broken C compiler is explained."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import function, run_python

import cinn_dialects as cinn
from cinn_dialects.runtime import cache, native, toolchain
from cinn_dialects.runtime.toolchain import Compiler

ONES = np.ones(40, np.float32)
REAL_COMPILER = " ".join(Compiler.find().command)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def compiles(monkeypatch):
    """The sources that have been compiled."""
    sources, compile_ = [], Compiler.compile

    def counted(self, source, isa):
        sources.append(source)
        return compile_(self, source, isa)

    monkeypatch.setattr(Compiler, "compile", counted)
    return sources


@pytest.fixture
def use_script(tmp_path, monkeypatch):
    """Makes a shell script the C compiler."""

    def use(body):
        (path := tmp_path / "compiler").write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        monkeypatch.setenv("CC", str(path))
        return path

    return use


def times(factor="2.0", **options):
    """The result of scaling 1, from a kernel that is built now."""
    program = function("X: f32[N]", {"Y[i: N]": f"X[i] * {factor}"})
    return cinn.build(program, **options)(ONES)[-1]


def test_a_second_build_compiles_nothing(compiles, folder):
    assert times() == times() == 2
    assert len(compiles) == len(list(folder.iterdir())) == 1


def test_a_cached_kernel_keeps_its_signature_and_checks(compiles):
    program = function("X: f32[N + 1], at: i32[M]", {"Y[i: M, j: N // 2]": "X[at[i]]"})
    first, second = cinn.build(program), cinn.build(program)
    assert (first.signature, first.source, len(compiles)) == (second.signature, second.source, 1)
    with pytest.raises(cinn.BoundsError, match="a subscript of X"):
        second(ONES, np.int32([40]))


def test_another_process_finds_it(use_script, tmp_path):
    use_script(f'echo ran >> "{tmp_path}/log"; exec {REAL_COMPILER} "$@"')
    script = 'print(cinn.build(cinn.parse("func f(a: f32) -> b { b[] = a * 2.0 }"))(4.0))'
    assert [run_python(script, PYTHONHASHSEED=seed) for seed in "12"] == ["8.0", "8.0"]
    assert (tmp_path / "log").read_text() == "ran\n"


def test_a_new_constant_is_a_miss():
    for factor in ("0.1", "0.10000001", "0.0", "-0.0"):
        assert times(factor).tobytes() == np.float32(factor).tobytes()


def test_new_options_are_a_miss(compiles):
    host = cinn.Target.host()
    changes = [{}, {"schedule": "none"}, {"sizes": {"N": 40}}, {"threads": host.threads + 1}]
    changes += [{"target": cinn.Target("portable", l1=4096, threads=host.threads)}]
    assert [times(**options) for options in changes] == [2] * len(changes)
    assert len(compiles) == len(changes)


def test_a_new_flag_compiler_version_or_cpu_is_a_miss(compiles, monkeypatch, use_script):
    changes = [
        lambda: monkeypatch.setenv("CC", f"{REAL_COMPILER} -O1"),
        lambda: use_script(f'exec {REAL_COMPILER} "$@"'),
        lambda: use_script(f'exec {REAL_COMPILER} -O1 "$@"'),
        lambda: monkeypatch.setattr(cinn, "__version__", "99"),
        lambda: monkeypatch.setattr(cache, "_own_code", lambda: "edited"),
        lambda: monkeypatch.setenv("CC", f"{REAL_COMPILER} -mtune=native"),
        lambda: monkeypatch.setattr(toolchain, "_cpu", lambda: "another"),
    ]
    times()
    for number, change in enumerate(changes, 2):
        change()
        assert (times(), len(compiles)) == (2, number)


DAMAGE = {
    "empty": lambda data, other: b"",
    "cut off": lambda data, other: data[: len(data) // 2],
    "one bit": lambda data, other: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
    "another entry": lambda data, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(compiles, folder, damage):
    times("2.0")
    [entry] = folder.iterdir()
    times("3.0")
    [other] = set(folder.iterdir()) - {entry}
    data = entry.read_bytes()
    entry.unlink()  # this process has the file mapped, so it must not change
    entry.write_bytes(DAMAGE[damage](data, other.read_bytes()))
    assert times("2.0") == times("2.0") == 2
    assert len(compiles) == 3


def test_readers_see_only_whole_entries_while_others_write(folder):
    def work(number):
        for _ in range(30):
            assert cache.store("key", [bytes([number]) * 100_000], {"writer": number})
            _, data, record = cache.fetch("key")
            assert data[:100_000] == bytes([record["writer"]]) * 100_000

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert [each.name for each in folder.iterdir()] == ["key.so"]


def test_two_builds_at_once():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(times, ["5.0", "5.0"])) == [5, 5]


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_cache(compiles, folder):
    times("2.0")
    folder.chmod(0o500)
    try:
        assert (times("2.0"), times("3.0"), len(compiles)) == (2, 3, 2)
    finally:
        folder.chmod(0o700)


def test_a_full_cache(folder, monkeypatch):
    def full(_, mode):
        return open("/dev/full", mode)

    monkeypatch.setattr(cache, "open", full, raising=False)
    assert (times("2.0"), times("3.0"), list(folder.iterdir())) == (2, 3, [])


def test_a_cache_folder_that_cannot_be_made(folder):
    folder.parent.write_text("a file is in the way")
    assert (times("2.0"), times("3.0")) == (2, 3)


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        os.utime(cache.store(key, [bytes(1000)], {}), (age, age))
    assert cache.fetch("a")
    cache.store("d", [bytes(1000)], {})
    assert sorted(each.stem for each in folder.iterdir()) == ["a", "c", "d"]


def test_what_a_killed_writer_left_is_removed(folder):
    for name in ("old.part", "new.part"):
        (folder / name).mkdir(parents=True)
        (folder / name / "half").write_text("of an entry")
    os.utime(folder / "old.part", (0, 0))
    cache.store("key", [], {})
    assert sorted(each.name for each in folder.iterdir()) == ["key.so", "new.part"]


def test_a_kernel_outlives_its_entry(folder):
    kernel = cinn.build(function("X: f32[N]", {"Y[i: N]": "-X[i]"}))
    [entry] = folder.iterdir()
    library = entry.read_bytes()
    shutil.rmtree(folder)
    assert kernel(ONES)[0] == -1
    assert native.load(library, folder / "evicted.so", kernel.signature)


def test_no_c_compiler(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    message = r'a C compiler was not found\nhelp: install one \(apt install gcc.*backend="numpy"'
    with pytest.raises(cinn.ToolchainError, match=message):
        times()
    assert times(backend="numpy") == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-cc -O3", "the C compiler no-such-cc, which CC names, was not found"),
        ("gcc 'open", "cannot read the command in CC: No closing quotation"),
    ],
)
def test_a_wrong_cc(monkeypatch, command, message):
    monkeypatch.setenv("CC", command)
    with pytest.raises(cinn.ToolchainError, match=message):
        times()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo out of order >&2; exit 1", "the C compiler .*compiler failed\nout of order\nhelp:"),
        ("exit 0", "the C compiler .*compiler failed"),
        (
            'while [ "$1" != -o ]; do shift; done; echo text > "$2"',
            "cannot load the compiled kernel",
        ),
    ],
)
def test_a_broken_compiler(use_script, body, message):
    use_script(body)
    with pytest.raises(cinn.ToolchainError, match=message):
        times()


def test_a_compiler_that_cannot_start(use_script):
    use_script("").write_text("#!/no/such/shell\n")
    with pytest.raises(cinn.ToolchainError, match=r"cannot run .*compiler: No such file"):
        times()


def test_a_compiler_without_openmp(use_script):
    use_script(f'case "$*" in *-fopenmp*) exit 1;; esac; exec {REAL_COMPILER} "$@"')
    program = function("X: f32[999, 999]", {"Y[i: 999, j: 999]": "exp(X[i, j])"})
    with pytest.warns(RuntimeWarning, match="this kernel runs on one thread"):
        kernel = cinn.build(program, threads=2)
    assert (kernel(np.zeros((999, 999), np.float32)) == 1).all()
