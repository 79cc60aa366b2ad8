"""The same kernels on every instruction set: this CPU's directly, and NEON under qemu."""

import ctypes
import mmap
import shutil
import subprocess
from functools import partial

import numpy as np
import pytest
import test_kernels
import test_maths
import test_numerics
from conftest import TOOLCHAINS, assert_close, check, function, randn

import cinn_dialects as cinn
from cinn_dialects.backends.c.printer import print_c, symbol_of
from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.driver import Lowering
from cinn_dialects.runtime.toolchain import Compiler
from cinn_dialects.target import host_instruction_sets

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
needs_neon = pytest.mark.skipif(
    not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR)),
    reason=f"needs {CROSS_COMPILER} and {EMULATOR}",
)
# Reads each argument as its length and its bytes, calls the kernel, and writes them all back.
MAIN = """
#include <stdio.h>
#include <stdlib.h>
int main(void) {
  void *a[256];
  int64_t bytes[256], count = 0;
  for (; fread(&bytes[count], 8, 1, stdin); ++count)
    fread(a[count] = aligned_alloc(64, bytes[count] / 64 * 64 + 64), 1, bytes[count], stdin);
  int status = CALL;
  for (int n = 0; n < count; ++n) fwrite(a[n], 1, bytes[n], stdout);
  return status;
}
"""


def build_for_neon(folder, program, threads=2):
    """A kernel whose every call runs a static AArch64 program under the emulator."""
    lowering = Lowering(program, target=cinn.Target("neon", threads=threads))
    [func] = lowering.module_at().ops
    signature, source = Signature.of(func), print_c(func)
    tensors, sizes = len(signature.inputs) + len(signature.outputs), len(signature.sizes)
    arguments = [f"a[{n}]" for n in range(tensors)]
    arguments += [f"*(int64_t *)a[{tensors + n}]" for n in range(sizes)]
    call = f"{symbol_of(signature.name)}({', '.join(arguments)}, a[count - 1], {threads})"
    command = [word for word in Compiler((CROSS_COMPILER,)).arguments("neon") if word != "-shared"]
    command += ["-static", "-fopenmp", "-x", "c", "-", "-o", folder / "kernel", "-lm"]
    subprocess.run(command, input=source + MAIN.replace("CALL", call), text=True, check=True)

    def entry(*values):
        known = dict(zip(signature.sizes, values[tensors:]))
        shared, own = (each.evaluate(known) for each in signature.workspace)
        arrays = [*map(np.asarray, values), np.zeros(shared + own * threads, np.uint8)]
        given = b"".join(each.nbytes.to_bytes(8, "little") + each.tobytes() for each in arrays)
        done = subprocess.run([EMULATOR, folder / "kernel"], input=given, capture_output=True)
        assert done.returncode >= 0, done.stderr
        start = sum(each.nbytes for each in arrays[: len(signature.inputs)])
        for output in arrays[len(signature.inputs) : tensors]:
            output.flat = np.frombuffer(done.stdout, output.dtype, output.size, start)
            start += output.nbytes
        return done.returncode

    return cinn.Kernel(signature, entry, source, None, lowering.explain)


@pytest.fixture
def neon(tmp_path):
    return partial(build_for_neon, tmp_path)


KERNELS = {
    "softmax": [(70, 1001)],
    "stencil": [(203, 301)],
    "matmul": [(67, 301), (301, 133)],
}


def check_kernel(build, name):
    kernel = build(test_kernels.PROGRAMS[name])
    check(kernel, getattr(test_kernels, name, np.matmul), *(randn(*s) for s in KERNELS[name]))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("toolchain", TOOLCHAINS[1:], ids=str)
def test_kernels_on_other_toolchains(toolchain, name):
    check_kernel(toolchain.build, name)


@needs_neon
@pytest.mark.parametrize("name", KERNELS)
def test_kernels_on_neon(neon, name):
    check_kernel(neon, name)


@needs_neon
@pytest.mark.parametrize("spelt", ["f32", "u8", "i64"])
def test_operations_on_neon(neon, spelt):
    test_numerics.check_operations(neon, spelt)


@needs_neon
def test_reductions_on_neon(neon):
    test_numerics.check_reductions(neon, "f32")


@needs_neon
@pytest.mark.parametrize("spelt", test_maths.DTYPES)
def test_maths_on_neon(neon, spelt):
    names = ["exp", "exp2", "expm1", "log", "log1p", "tanh", "erf", "sin", "pow", "round"]
    kernel = neon(test_maths.maths_program(spelt, names))
    test_maths.assert_accurate(names, kernel(*test_maths.arguments(test_maths.DTYPES[spelt])))


def at_the_end_of_memory(values):
    """A copy that is followed by a page that cannot be touched."""
    page = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(page.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = np.ndarray(values.shape, values.dtype, page, mmap.PAGESIZE - values.nbytes)
    copy[...] = values
    return copy


@pytest.mark.parametrize("toolchain", TOOLCHAINS, ids=str)
def test_tails_touch_nothing_past_the_end(toolchain):
    types = ["u8", "i16", "f32", "f64"]
    parameters = ", ".join(f"X{spelt}: {spelt}[N]" for spelt in types)
    stages = {f"Y{spelt}[i: N]": f"X{spelt}[i] + X{spelt}[N - 1 - i]" for spelt in types}
    kernel = toolchain.build(function(parameters, stages, vectorize="i"))
    for n in (1, 7, 17, 65):
        inputs = [at_the_end_of_memory(np.arange(n, dtype=DTYPES[each].numpy)) for each in types]
        for result in kernel(*inputs, out=[at_the_end_of_memory(each) for each in inputs]):
            assert_close(result, np.full(n, n - 1))


def test_code_that_this_cpu_cannot_run_is_refused():
    foreign = "avx2" if "neon" in host_instruction_sets() else "neon"
    with pytest.raises(cinn.ArgumentError, match=f"this CPU cannot run {foreign} code"):
        cinn.build(test_kernels.PROGRAMS["stencil"], target=foreign)
