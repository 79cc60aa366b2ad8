"""Python expressions for constants and elementwise operations."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from cinn_dialects.dialects.dtypes import BOOL, DType, Number


class Binding(IntEnum):
    """Python's precedence, loosest first."""

    LOOSE = 0
    COMPARISON = 1
    OR = 2
    XOR = 3
    AND = 4
    SUM = 5
    PRODUCT = 6
    SIGN = 7
    ATOM = 8


class Value(NamedTuple):
    """An expression with a NumPy type, or a Python bool. It broadcasts to its array nest."""

    text: str
    # The array loops along which it may vary.
    axes: frozenset[str] = frozenset()
    binding: Binding = Binding.ATOM
    # A constant as a Python number, which takes the type of an operand beside it.
    literal: str = ""
    # The expression as an unclosed call of a ufunc, to which `out=` can be added.
    call: str = ""

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    @property
    def untyped(self) -> Value:
        """The shortest form, for a place where something else gives the type."""
        return Value(self.literal, binding=Binding.SIGN) if self.literal else self


_OPERATORS = {
    "add": ("+", Binding.SUM, "add"),
    "sub": ("-", Binding.SUM, "subtract"),
    "mul": ("*", Binding.PRODUCT, "multiply"),
    "div": ("/", Binding.PRODUCT, "divide"),
    "floordiv": ("//", Binding.PRODUCT, "floor_divide"),
    "mod": ("%", Binding.PRODUCT, "mod"),
    "and": ("&", Binding.AND, "bitwise_and"),
    "or": ("|", Binding.OR, "bitwise_or"),
    "xor": ("^", Binding.XOR, "bitwise_xor"),
    "lt": ("<", Binding.COMPARISON, "less"),
    "le": ("<=", Binding.COMPARISON, "less_equal"),
    "gt": (">", Binding.COMPARISON, "greater"),
    "ge": (">=", Binding.COMPARISON, "greater_equal"),
    "eq": ("==", Binding.COMPARISON, "equal"),
    "ne": ("!=", Binding.COMPARISON, "not_equal"),
}
# The other functions have NumPy's names. `not` is a function because ~True is -2.
_UFUNCS = {
    **{"max": "maximum", "min": "minimum", "pow": "power", "round": "rint", "not": "logical_not"},
    **{f"a{f}": f"arc{f}" for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{name: ufunc for name, (_, _, ufunc) in _OPERATORS.items()},
}


def type_name(dtype: DType) -> str:
    return f"np.{dtype.numpy}"


def ufunc(name: str) -> str:
    return f"np.{_UFUNCS.get(name, name)}"


def operator(name: str) -> str | None:
    return _OPERATORS[name][0] if name in _OPERATORS else None


def constant(number: Number, dtype: DType) -> Value:
    if dtype is BOOL:
        return Value(str(bool(number)))
    literal = dtype.spell(dtype.rounded(number))
    if math.isnan(number):
        bits, usual = (
            struct.pack(">f" if dtype.bytes == 4 else ">d", x) for x in (number, math.nan)
        )
        if bits != usual:
            return Value(f"np.uint{8 * dtype.bytes}(0x{bits.hex()}).view({type_name(dtype)})")
    literal = literal.replace("inf", "np.inf").replace("nan", "np.nan")
    return Value(f"{type_name(dtype)}({literal})", literal=literal)


def _beside_each_other(operands: Sequence[Value]) -> list[Value]:
    """Operands of one type, of which only one needs to say so."""
    first = operands[0] if all(each.literal for each in operands) else operands[0].untyped
    return [first, *(each.untyped for each in operands[1:])]


def call(function: str, *arguments: Value) -> Value:
    axes = frozenset[str]().union(*(each.axes for each in arguments))
    return Value(f"{function}({', '.join(each.text for each in arguments)})", axes)


def apply(name: str, *operands: Value) -> Value:
    """An elementwise operation of `operations.py`."""
    if name == "select":
        return call("np.where", operands[0], *_beside_each_other(operands[1:]))
    if name == "fma":
        return apply("add", apply("mul", *operands[:2]), operands[2])
    if name == "rsqrt":
        return apply("div", Value("1"), apply("sqrt", *operands))
    if name == "erf":
        return call("support.erf", *operands)
    if name == "neg":
        return Value(f"-{operands[0].within(Binding.ATOM)}", operands[0].axes, Binding.SIGN)
    arguments = _beside_each_other(operands)
    result = call(ufunc(name), *arguments)
    result = result._replace(call=result.text.removesuffix(")"))
    if name not in _OPERATORS:
        return result
    symbol, binding, _ = _OPERATORS[name]
    # Python would chain two comparisons.
    left = arguments[0].within(binding + (binding is Binding.COMPARISON))
    text = f"{left} {symbol} {arguments[1].within(binding + 1)}"
    return result._replace(text=text, binding=binding)


def cast(value: Value, source: DType, target: DType) -> Value:
    if source.is_float and target.is_integer:
        return call("support.to_integer", value, Value(type_name(target)))
    return call(type_name(target), value)


def bitcast(value: Value, target: DType) -> Value:
    return Value(f"{value.within(Binding.ATOM)}.view({type_name(target)})", value.axes)
