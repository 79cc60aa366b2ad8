"""The compiler builtins that matter, for each instruction set.

They are named directly because including `immintrin.h` would double the time to compile a kernel.
NEON and the portable target use the portable forms, which compilers match well.
"""

from __future__ import annotations

from typing import NamedTuple

from cinn_dialects.dialects.dtypes import DType

# By the bytes of an element: its C type in the builtins, and the letters in their names.
_INTEGERS = {
    1: ("char", "qi", "b"),
    2: ("short", "hi", "w"),
    4: ("int", "si", "d"),
    8: ("long long", "di", "q"),
}
_CURRENT_ROUNDING = 4
_ORDERED = 7
# Written as assembly, which needs no flag. A target that lacks them never asks for them.
DOT_INSTRUCTIONS = {"add_dot_bf16": "vdpbf16ps", "add_dot_u8_i8": "vpdpbusd"}


class Builtin(NamedTuple):
    body: str
    # Clang has other names for these, and finds the instruction in the portable form.
    gcc_only: bool = False


def builtin_form(isa: str, name: str, dtype: DType, lanes: int, result: str) -> Builtin | None:
    """The body of a helper of `helpers.py`, where the instruction set has a better one."""
    bits = 8 * dtype.bytes * lanes
    if isa not in ("avx2", "avx512") or not 128 <= bits <= (512 if isa == "avx512" else 256):
        return None
    if name in ("load", "store"):
        return _masked_access(isa, name, dtype, bits, result)
    if name in ("max", "min") and dtype.kind == "int" and dtype.bytes == 4:
        suffix = "512_mask(a, b, a, -1)" if bits == 512 else f"{bits}(a, b)"
        return Builtin(f"return __builtin_ia32_p{name}sd{suffix};", gcc_only=True)
    if not dtype.is_float:
        return None
    kind = "ps" if dtype.bytes == 4 else "pd"
    rounding = f", {_CURRENT_ROUNDING}" if bits == 512 else ""
    if name.endswith("_or_second"):
        suffix = {128: "(a, b)", 256: "256(a, b)", 512: f"512_mask(a, b, a, -1{rounding})"}[bits]
        return Builtin(f"return __builtin_ia32_{name[:3]}{kind}{suffix};", gcc_only=True)
    if name in ("max", "min") and bits == 512:
        numbers = f"__builtin_ia32_cmp{kind}512_mask(b, b, {_ORDERED}, -1{rounding})"
        return Builtin(
            f"return __builtin_ia32_{name}{kind}512_mask(b, a, b, {numbers}{rounding});", True
        )
    if name in ("max", "min"):
        # All ones is a NaN. A chain through `a` waits for two instructions, not for a blend.
        either = f"__builtin_ia32_{name}{kind}{'256' if bits == 256 else ''}(b, a)"
        return Builtin(f"return ({result})((__typeof__(a != a)){either} | (b != b));", True)
    if name == "lookup":
        return Builtin("return __builtin_shuffle(table, index);", gcc_only=True)
    if name == "scale" and isa == "avx512":
        return Builtin(f"return __builtin_ia32_scalef{kind}{bits}_mask(a, b, a, -1{rounding});")
    return None


def conversion_form(isa: str, source: DType, wanted: DType, lanes: int) -> str | None:
    """From bytes to 32 bits and back, which GCC would do in several steps."""
    if isa != "avx512" or lanes != 16 or not (source.is_integer and wanted.is_integer):
        return None
    raw = "typedef char raw __attribute__((vector_size(16)));\n"
    if (source.bytes, wanted.bytes) == (1, 4):
        kind = "zx" if source.kind == "uint" else "sx"
        return f"{raw}return __builtin_ia32_pmov{kind}bd512_mask((raw)a, (i32x16){{0}}, -1);"
    if (source.bytes, wanted.bytes) == (4, 1):
        return f"{raw}return ({wanted}x16)__builtin_ia32_pmovdb512_mask(a, (raw){{0}}, -1);"
    return None


def _masked_access(isa: str, name: str, dtype: DType, bits: int, result: str) -> Builtin | None:
    element, mode, letter = _INTEGERS[dtype.bytes]
    raw = f"typedef {element} raw __attribute__((vector_size({bits // 8})));\n"
    if isa == "avx512":
        mask = f"__builtin_ia32_cvt{letter}2mask{bits}((raw)mask)"
        load = f"__builtin_ia32_loaddqu{mode}{bits}_mask((const void *)p, (raw){{0}}, {mask})"
        store = f"__builtin_ia32_storedqu{mode}{bits}_mask((void *)p, (raw)a, {mask})"
    elif dtype.bytes >= 4:
        suffix = f"{letter}{'256' if bits == 256 else ''}"
        load = f"__builtin_ia32_maskload{suffix}((const void *)p, (raw)mask)"
        store = f"__builtin_ia32_maskstore{suffix}((void *)p, (raw)mask, (raw)a)"
    else:
        return None
    return Builtin(f"{raw}return ({result}){load};" if name == "load" else f"{raw}{store};")
