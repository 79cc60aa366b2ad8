"""The types and small inline functions that generated C uses, each defined when first needed.

Every helper has a portable form. `intrinsics.py` has faster ones for some instruction sets.
"""

from __future__ import annotations

import math

from cinn_dialects.backends.c.intrinsics import DOT_INSTRUCTIONS, builtin_form, conversion_form
from cinn_dialects.dialects.dtypes import BOOL, F32, I32, SIGNED_OF_BYTES, DType, Number
from cinn_dialects.dialects.operations import BINARY_MATHS, UNARY_MATHS

_LIBM_NAMES = {"round": "nearbyint", "abs": "fabs"}
# Signed overflow is undefined in C, so these are done in the unsigned type.
_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shift_left": "<<"}
_LIBM = {*UNARY_MATHS, *BINARY_MATHS, "abs", "fma"} - {"rsqrt"}
# A loop of these gains nothing from being inlined, and is slow to compile.
_REAL_CALLS = _LIBM - {"abs", "fma", "sqrt", "floor", "ceil", "trunc", "round", "copysign"}
_ARITY = {"neg": 1, "abs": 1, "fma": 3, "add_dot_bf16": 3, "add_dot_u8_i8": 3}
_ARITY |= dict.fromkeys(UNARY_MATHS, 1)


def scalar_type(dtype: DType) -> str:
    if dtype.is_float:
        return "float" if dtype is F32 else "double"
    return "uint8_t" if dtype is BOOL else f"{dtype.numpy}_t"


def literal(number: Number, dtype: DType) -> str:
    suffix = "f" if dtype is F32 else ""
    if not dtype.is_float:
        text = "INT64_MIN" if number == -(1 << 63) else str(int(number))
    elif math.isfinite(number):
        text = dtype.spell(number) + suffix
    else:
        sign = "-" if math.copysign(1, number) < 0 else ""
        text = sign + (
            f"__builtin_inf{suffix}()" if math.isinf(number) else f'__builtin_nan{suffix}("")'
        )
    return f"({text})" if text.startswith("-") else text


class Helpers:
    def __init__(self, isa: str) -> None:
        self.isa = isa
        self.definitions: dict[str, str] = {}

    def type(self, dtype: DType, lanes: int = 0) -> str:
        """A vector type may alias its elements and needs only their alignment."""
        if not lanes:
            return scalar_type(dtype)
        return self._vector_type(
            f"{'u8' if dtype is BOOL else dtype}x{lanes}", scalar_type(dtype), dtype.bytes, lanes
        )

    def _vector_type(self, name: str, element: str, size: int, lanes: int) -> str:
        attributes = f"vector_size({size * lanes}), aligned({size}), may_alias"
        self.definitions.setdefault(
            name, f"typedef {element} {name} __attribute__(({attributes}));"
        )
        return name

    def mask_type(self, dtype: DType, lanes: int) -> str:
        """What comparing vectors of a type gives: integers of its width, all ones for true."""
        return self.type(SIGNED_OF_BYTES[dtype.bytes], lanes)

    def _unsigned(self, dtype: DType, lanes: int) -> str:
        bits = 8 * dtype.bytes
        if lanes:
            return self._vector_type(f"u{bits}x{lanes}", f"uint{bits}_t", dtype.bytes, lanes)
        return f"uint{max(bits, 32)}_t"

    def _define(
        self, name: str, result: str, parameters: str, body: str, inline: bool = True
    ) -> str:
        linkage = "inline __attribute__((always_inline))" if inline else "__attribute__((noinline))"
        header = f"static {linkage} {result} {name}({parameters})"
        lines = (line if line.startswith("#") else f"  {line}" for line in body.split("\n"))
        self.definitions[name] = f"{header} {{\n" + "\n".join(lines) + "\n}"
        return name

    def call(self, name: str, dtype: DType, lanes: int, *arguments: str) -> str:
        """A call of an elementwise operation, a masked access or an intrinsic."""
        if not lanes and dtype.is_float and name in _LIBM:
            function = f"__builtin_{_LIBM_NAMES.get(name, name)}{'f' if dtype is F32 else ''}"
        elif (function := f"{name}_{dtype}{f'x{lanes}' if lanes else ''}") not in self.definitions:
            result, parameters = self._signature(name, dtype, lanes)
            body = (
                self._vector_body(name, dtype, lanes) if lanes else self._scalar_body(name, dtype)
            )
            if lanes and (fast := builtin_form(self.isa, name, dtype, lanes, result)):
                text, gcc_only = fast
                body = f"#ifndef __clang__\n{text}\n#else\n{body}\n#endif" if gcc_only else text
            self._define(function, result, parameters, body, inline=name not in _REAL_CALLS)
        return f"{function}({', '.join(arguments)})"

    def _signature(self, name: str, dtype: DType, lanes: int) -> tuple[str, str]:
        value, element = self.type(dtype, lanes), scalar_type(dtype)
        if name == "splat":
            return value, f"{element} a"
        if name in ("select", "load", "store", "gather", "scatter"):
            mask = f"{self.mask_type(dtype, lanes)} mask"
            offsets = (
                f"{self.type(SIGNED_OF_BYTES[8], lanes)} offsets, "
                if name in ("gather", "scatter")
                else ""
            )
            if name == "select":
                return value, f"{mask}, {value} a, {value} b"
            if name in ("load", "gather"):
                return value, f"const {element} *p, {offsets}{mask}"
            return "void", f"{element} *p, {offsets}{mask}, {value} a"
        if name == "lookup":
            return value, f"{value} table, {self.mask_type(dtype, lanes)} index"
        if name == "checked":
            return value, f"{value} a, int64_t extent, int *status, int failure"
        return value, ", ".join(f"{value} {letter}" for letter in "abc"[: _ARITY.get(name, 2)])

    def _scalar_body(self, name: str, dtype: DType) -> str:
        value, unsigned = scalar_type(dtype), self._unsigned(dtype, 0)
        if name in ("max", "min"):
            nan = " || a != a" if dtype.is_float else ""
            return f"return a {'>' if name == 'max' else '<'} b{nan} ? a : b;"
        if dtype.is_float:
            return self._float_body(name, dtype)
        if name in _WRAPPING:
            return f"return ({value})(({unsigned})a {_WRAPPING[name]} ({unsigned})b);"
        if dtype.kind == "uint":
            return f"return b ? a {'/' if name == 'floordiv' else '%'} b : 0;"
        return {
            "abs": f"return a < 0 ? ({value})(0 - ({unsigned})a) : a;",
            "floordiv": f"if (b == 0 || b == -1) return b ? ({value})(0 - ({unsigned})a) : 0;\n"
            "return a / b - (a % b != 0 && (a < 0) != (b < 0));",
            "mod": "if (b == 0 || b == -1) return 0;\n"
            "return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;",
            "checked": "if ((uint64_t)a < (uint64_t)extent) return a;\n"
            "__atomic_store_n(status, failure, __ATOMIC_RELAXED);\nreturn 0;",
        }[name]

    def _float_body(self, name: str, dtype: DType) -> str:
        value, f = scalar_type(dtype), "f" if dtype is F32 else ""
        remainder = f"{value} r = __builtin_fmod{f}(a, b);\n"
        return {
            "rsqrt": f"return 1 / __builtin_sqrt{f}(a);",
            "mod": f"{remainder}if (r == 0) return __builtin_copysign{f}(0, b);\n"
            "return (r < 0) != (b < 0) ? r + b : r;",
            "floordiv": f"if (b == 0) return a / b;\n{remainder}"
            f"{value} q = (a - r) / b - (r != 0 && (r < 0) != (b < 0));\n"
            f"return q == 0 ? __builtin_copysign{f}(0, a / b) : __builtin_nearbyint{f}(q);",
        }[name]

    def _vector_body(self, name: str, dtype: DType, lanes: int) -> str:
        value, bits = self.type(dtype, lanes), self.mask_type(dtype, lanes)
        each = f"for (int l = 0; l < {lanes}; ++l)"
        place = "p[offsets[l]]" if name in ("gather", "scatter") else "p[l]"
        if name in ("load", "gather"):
            return f"{value} r = {{0}};\n{each} if (mask[l]) r[l] = {place};\nreturn r;"
        if name in ("store", "scatter"):
            return f"{each} if (mask[l]) {place} = a[l];"
        if name in DOT_INSTRUCTIONS:
            instruction = f'"{DOT_INSTRUCTIONS[name]} %2, %1, %0"'
            return f'__asm__({instruction} : "+v"(a) : "v"(b), "v"(c));\nreturn a;'
        if name == "lookup":
            return f"{value} r;\n{each} r[l] = table[index[l] & {lanes - 1}];\nreturn r;"
        if name == "splat":
            return f"return a - ({value}){{0}};"
        if name == "select":
            return f"return ({value})((mask & ({bits})a) | (~mask & ({bits})b));"
        if name.startswith(("max", "min")):
            nan = " | (a != a)" if dtype.is_float and "second" not in name else ""
            picks = f"({bits})((a {'>' if name.startswith('max') else '<'} b){nan})"
            return f"return {self.call('select', dtype, lanes, picks, 'a', 'b')};"
        if name in ("abs", "copysign") and dtype.is_float:
            sign = f" | (({bits})b & INT{8 * dtype.bytes}_MIN)" if name == "copysign" else ""
            return f"return ({value})((({bits})a & INT{8 * dtype.bytes}_MAX){sign});"
        if name in _WRAPPING:
            unsigned = self._unsigned(dtype, lanes)
            return f"return ({value})(({unsigned})a {_WRAPPING[name]} ({unsigned})b);"
        if name == "shift_right":
            return "return a >> b;"
        if name == "scale":
            return self._scale_body(dtype, lanes)
        operands = [f"{letter}[l]" for letter in "abc"[: _ARITY.get(name, 2)]]
        operands = ["a[l]", "extent", "status", "failure"] if name == "checked" else operands
        return f"{each} a[l] = {self.call(name, dtype, 0, *operands)};\nreturn a;"

    def _scale_body(self, dtype: DType, lanes: int) -> str:
        """Two factors, each a normal number, reach the subnormals with one rounding."""
        value, unsigned = self.type(dtype, lanes), self._unsigned(dtype, lanes)
        fraction, bias = (23, 127) if dtype is F32 else (52, 1023)
        shift = literal(1.5 * 2.0**fraction, dtype)
        return (
            f"{value} half = b * {literal(0.5, dtype)} + {shift};\n"
            f"{value} rest = b - (half - {shift}) + {shift};\n"
            f"a *= ({value})((({unsigned})half + {bias}) << {fraction});\n"
            f"return a * ({value})((({unsigned})rest + {bias}) << {fraction});"
        )

    def cast(self, text: str, source: DType, wanted: DType, lanes: int) -> str:
        """A conversion between numbers. A float saturates to an integer, and NaN gives 0."""
        result = self.type(wanted, lanes)
        if not source.is_float or wanted.is_float:
            if not lanes:
                return f"(({result}){text})"
            if wanted.is_float and source.bytes < 4:  # compilers convert these lane by lane
                text = self.cast(text, source, I32, lanes)
                source = I32
            if builtin := conversion_form(self.isa, source, wanted, lanes):
                name = f"{wanted}_of_{source}x{lanes}"
                general = f"return __builtin_convertvector(a, {result});"
                body = f"#ifndef __clang__\n{builtin}\n#else\n{general}\n#endif"
                return (
                    f"{self._define(name, result, f'{self.type(source, lanes)} a', body)}({text})"
                )
            return f"__builtin_convertvector({text}, {result})"
        name = f"{wanted}_of_{source}{f'x{lanes}' if lanes else ''}"
        if name not in self.definitions:
            low, high = (literal(limit, wanted) for limit in wanted.limits)
            below, above = (
                literal(float(wanted.limits[0]), source),
                literal(float(wanted.limits[1] + 1), source),
            )
            body = (
                f"return a != a ? 0 : a <= {below} ? {low} : a >= {above} ? {high} : ({result})a;"
            )
            if lanes:
                body = self._saturating_body(source, wanted, lanes, below, above)
            self._define(name, result, f"{self.type(source, lanes)} a", body)
        return f"{name}({text})"

    def _saturating_body(
        self, source: DType, wanted: DType, lanes: int, below: str, above: str
    ) -> str:
        wide = SIGNED_OF_BYTES[max(source.bytes, wanted.bytes)]
        bits, whole = self.mask_type(source, lanes), self.type(wide, lanes)
        if wanted.bytes < 4:  # its limits are exact as floats
            # NaN gives the lower limit, which must be 0.
            numbers = f"({self.type(source, lanes)})(({bits})a & ({bits})(a == a))"
            number = "a" if wanted.kind == "uint" else numbers
            for name, limit in zip(("max_or_second", "min_or_second"), wanted.limits):
                edge = self.call("splat", source, lanes, literal(limit, source))
                number = self.call(name, source, lanes, number, edge)
            rounded = f"__builtin_convertvector({number}, {whole})"
            return f"return {self.cast(rounded, wide, wanted, lanes)};"
        low, high = (
            self.call("splat", wide, lanes, literal(limit, wanted)) for limit in wanted.limits
        )
        under, over = (
            f"__builtin_convertvector({t}, {whole})" for t in (f"a <= {below}", f"a >= {above}")
        )
        inside = (
            f"({self.type(source, lanes)})(({bits})a & ({bits})((a > {below}) & (a < {above})))"
        )
        return (
            f"{whole} r = __builtin_convertvector({inside}, {whole});\n"
            f"r |= ({under} & {low}) | ({over} & {high});\n"
            f"return {self.cast('r', wide, wanted, lanes)};"
        )

    def shuffle(self, dtype: DType, lanes: int, lhs: str, rhs: str, picks: str) -> str:
        self.definitions.setdefault(
            "cinn_shuffle",
            "#if defined(__clang__) || __GNUC__ >= 12\n"
            "#define cinn_shuffle(T, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)\n"
            "#else\n"
            "#define cinn_shuffle(T, a, b, ...) __builtin_shuffle(a, b, (T){__VA_ARGS__})\n"
            "#endif",
        )
        return f"cinn_shuffle({self.mask_type(dtype, lanes)}, {lhs}, {rhs}, {picks})"

    def thread_number(self) -> str:
        self.definitions.setdefault(
            "omp_get_thread_num",
            "#ifdef _OPENMP\nint omp_get_thread_num(void);\n"
            "#else\n#define omp_get_thread_num() 0\n#endif",
        )
        return "omp_get_thread_num()"
