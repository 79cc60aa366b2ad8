"""The machines that a bundle can be written for, and how C is compiled and guarded for each."""

from __future__ import annotations

from dataclasses import replace

from cinn_dialects.passes.pipelines import check_choice
from cinn_dialects.target import DOT_FLAGS, X86_FLAGS, Target

NATIVE = "native"
# With the smallest caches that are common among such CPUs.
_NAMED = {
    "x86-64-v4": Target("avx512", 32 << 10, 1 << 20),
    "x86-64-v3": Target("avx2", 32 << 10, 256 << 10),
    "x86-64-v2": Target("portable", 32 << 10, 256 << 10),
    "x86-64": Target("portable", 32 << 10, 256 << 10),
    "aarch64": Target("neon", 32 << 10, 512 << 10),
}
# An instruction set's own name stands for the first machine that has it.
_NAMED |= {target.isa: target for target in reversed(_NAMED.values())}
NAMES = (NATIVE, *_NAMED)


def target_named(name: str, threads: int | None) -> Target:
    check_choice("target", name, NAMES)
    host = Target.host(threads=threads)
    return host if name == NATIVE else replace(_NAMED[name], threads=host.threads)


def features_of(target: Target) -> list[str]:
    """As `__builtin_cpu_supports` names them. Every AArch64 CPU has NEON."""
    flags = [*sorted(X86_FLAGS.get(target.isa, ())), *(DOT_FLAGS[name] for name in target.dots)]
    return [flag.replace("_", "") for flag in flags]


def architecture_of(target: Target) -> str:
    """As `uname -m` has it, or nothing for code that any CPU runs."""
    return "x86_64" if target.isa in X86_FLAGS else "aarch64" if target.isa == "neon" else ""
