"""All that the passes know of the machine."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from cinn_dialects.errors import ArgumentError, suggest

# Bytes in a vector register, and how many registers there are.
_VECTOR_UNITS = {"avx512": (64, 32), "avx2": (32, 16), "neon": (16, 32), "portable": (16, 16)}
X86_FLAGS = {
    "avx512": {"avx512f", "avx512vl", "avx512bw", "avx512dq", "fma", "bmi2"},
    "avx2": {"avx2", "fma"},
}
# The dot-product intrinsics, which extend AVX-512, and the flag of a CPU that has each.
DOT_FLAGS = {"dot_bf16": "avx512_bf16", "dot_u8_i8": "avx512_vnni"}
MAX_THREADS = 1024


@dataclass(frozen=True)
class Target:
    """An instruction set, the sizes in bytes of one core's data caches, and a thread count.

    `dots` names the dot-product intrinsics that are one instruction there.
    """

    isa: str = "portable"
    l1: int = 32 << 10
    l2: int = 512 << 10
    threads: int = 1
    dots: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.isa not in _VECTOR_UNITS:
            raise ArgumentError(
                f"unknown instruction set {self.isa}",
                help=suggest(str(self.isa), _VECTOR_UNITS, "instruction sets"),
            )
        if not isinstance(self.threads, int) or not 1 <= self.threads <= MAX_THREADS:
            raise ArgumentError(
                f"threads must be a whole number from 1 to {MAX_THREADS}, not {self.threads!r}"
            )
        if min(self.l1, self.l2) < 1024:
            raise ArgumentError("cache sizes are in bytes, and must be at least 1024")
        for name in (name for name in self.dots if name not in DOT_FLAGS):
            way_out = suggest(str(name), DOT_FLAGS, "intrinsics")
            raise ArgumentError(f"unknown intrinsic {name}", help=way_out)
        object.__setattr__(self, "dots", tuple(self.dots) if self.isa == "avx512" else ())

    @property
    def vector_bytes(self) -> int:
        return _VECTOR_UNITS[self.isa][0]

    @property
    def has_masks(self) -> bool:
        """Whether a load under a mask costs no more than any other."""
        return self.isa == "avx512"

    @property
    def registers(self) -> int:
        return _VECTOR_UNITS[self.isa][1]

    @staticmethod
    def host(isa: str | None = None, threads: int | None = None) -> Target:
        """This machine, with one thread for each CPU that the process may run on."""
        if threads is None:
            affinity = getattr(os, "sched_getaffinity", None)
            threads = min(len(affinity(0)) if affinity else os.cpu_count() or 1, MAX_THREADS)
        isa = isa or host_instruction_sets()[0]
        return replace(_host_caches(), isa=isa, threads=threads, dots=host_dots())


@cache
def host_instruction_sets() -> tuple[str, ...]:
    """The instruction sets that this CPU runs, best first."""
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "neon", "portable"
    return (*(isa for isa, needs in X86_FLAGS.items() if needs <= _host_flags()), "portable")


def host_dots() -> tuple[str, ...]:
    return tuple(name for name, flag in DOT_FLAGS.items() if flag in _host_flags())


@cache
def _host_flags() -> set[str]:
    report = Path("/proc/cpuinfo")
    return set(report.read_text().partition("\n\n")[0].split()) if report.exists() else set()


@cache
def _host_caches() -> Target:
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((folder / f).read_text() for f in ("type", "level", "size"))
        except OSError:
            continue
        if not kind.startswith("Instruction"):
            sizes[int(level)] = int(size.rstrip("K\n")) << 10
    return Target(l1=sizes.get(1, Target.l1), l2=sizes.get(2, Target.l2))


@cache
def host_cpu() -> str:
    """The model of this CPU. Virtual machines often share a name, so it has its numbers too."""
    report = Path("/proc/cpuinfo")
    lines = report.read_text().partition("\n\n")[0].splitlines() if report.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (e.partition(":") for e in lines)}
    keys = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
    return " ".join(fields[key] for key in keys if key in fields) or platform.machine()
