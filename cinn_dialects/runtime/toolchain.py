"""Finds the C compiler and runs it."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cinn_dialects.errors import ToolchainError

# Neither of the -fno flags changes a value: they drop errno and floating-point exception flags.
NUMERIC_FLAGS = "-ffp-contract=fast -fno-math-errno -fno-trapping-math"
_FLAGS = f"-std=c11 -O2 -fPIC -shared -pipe {NUMERIC_FLAGS} -w"
# With thousands of values alive at once, GCC's best register allocator takes quadratic time.
_FLAGS += " --param=ira-max-conflict-table-size=4"
X86_OPTIONS = {
    "avx512": "-mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mbmi2 -mprefer-vector-width=512",
    "avx2": "-mavx2 -mfma",
}
_NO_COMPILER = (
    "install one (apt install gcc, dnf install gcc, or xcode-select --install), name one in CC,"
    ' or build with backend="numpy", which needs none.'
)


@dataclass(frozen=True)
class Compiler:
    """The command in `CC`, which may carry flags of its own, or else the first usual one."""

    command: tuple[str, ...]

    @staticmethod
    def find() -> Compiler:
        try:
            named = shlex.split(os.environ.get("CC", ""))
        except ValueError as error:
            raise ToolchainError(f"cannot read the command in CC: {error}") from None
        for name, *flags in [named] if named else (["gcc"], ["cc"], ["clang"]):
            if path := shutil.which(name):
                return Compiler((path, *flags))
        missing = f"the C compiler {named[0]}, which CC names," if named else "a C compiler"
        raise ToolchainError(f"{missing} was not found", help=_NO_COMPILER)

    def identity(self, isa: str) -> str:
        """Changes whenever the same source could compile to other code."""
        programs = [os.path.realpath(path) for word in self.command if (path := shutil.which(word))]
        stamps = [(path, os.stat(path).st_size, os.stat(path).st_mtime_ns) for path in programs]
        cpu = _cpu() if any(word.endswith("=native") for word in self.command) else ""
        return repr((self.arguments(isa), stamps, platform.machine(), platform.libc_ver(), cpu))

    def arguments(self, isa: str) -> list[str]:
        return [
            self.command[0],
            *_FLAGS.split(),
            *X86_OPTIONS.get(isa, "").split(),
            *self.command[1:],
        ]

    def compile(self, source: str, isa: str, link: bool = True) -> bytes:
        """A shared library, or else an object file."""
        words = [*([] if link else ["-c"]), "-x", "c", "-"]
        return self._threaded([*self.arguments(isa), *words], source, (), "#pragma omp" in source)

    def link(self, source: str, objects: Sequence[bytes], isa: str, threaded: bool) -> bytes:
        """A library of some objects, and of a source that does little but call them."""
        command = [*self.arguments(isa), "-O1", "-x", "c", "-", "-x", "none"]
        return self._threaded(command, source, objects, threaded)

    def _threaded(
        self, command: list[str], source: str, objects: Sequence[bytes], threaded: bool
    ) -> bytes:
        """A compiler that lacks OpenMP gives code that runs on one thread."""
        if not threaded:
            return self._run(command, source, objects)
        try:
            return self._run([*command, "-fopenmp"], source, objects)
        except ToolchainError as error:
            library = self._run(command, source, objects)
            warnings.warn(
                f"{self.command[0]} failed with -fopenmp, so this kernel runs on one thread."
                " Install OpenMP (libomp for Clang), or name another compiler in CC."
                f"\n{error.witness}",
                RuntimeWarning,
                stacklevel=3,
            )
            return library

    @staticmethod
    def _run(command: list[str], source: str, objects: Sequence[bytes]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="cinn-") as folder:
            library, paths = (
                Path(folder, "kernel.so"),
                [Path(folder, f"{n}.o") for n in range(len(objects))],
            )
            for path, data in zip(paths, objects):
                path.write_bytes(data)
            command = [*command, *map(str, paths), "-o", str(library), "-lm"]
            try:
                run = subprocess.run(
                    command, input=source, capture_output=True, text=True, errors="replace"
                )
            except OSError as error:
                message = f"cannot run {command[0]}: {error.strerror}"
                raise ToolchainError(message, help=_NO_COMPILER) from None
            if run.returncode == 0 and library.exists():
                return library.read_bytes()
        report = "\n".join(run.stderr.splitlines()[:20])
        message = f"the C compiler {command[0]} failed"
        raise ToolchainError(message, witness=report, help=_NO_COMPILER)


def _cpu() -> str:
    """What `-march=native` depends on. A cache in a home folder may serve many machines."""
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:
        return platform.node()
    return repr([line for line in lines if line.startswith(("model", "flags", "Features", "CPU"))])
