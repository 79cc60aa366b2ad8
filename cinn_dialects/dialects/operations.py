"""The elementwise operations by the names that the language gives them, and the op for each.

Front ends build by name and back ends print by name, so only this table knows `arith` and `math`.
"""

from __future__ import annotations

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation, SSAValue

from cinn_dialects.dialects import compute, narrow, vectors
from cinn_dialects.dialects.dtypes import DType, Number, dtype_of

_Op = type[Operation] | None

UNARY_MATHS: dict[str, type[Operation]] = {
    op.name.removeprefix("math."): op
    for op in math.Math.operations
    if op.name.removeprefix("math.")
    in [
        "sqrt",
        "rsqrt",
        "cbrt",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "erf",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
        "floor",
        "ceil",
        "trunc",
    ]
} | {"round": math.RoundEvenOp}
BINARY_MATHS: dict[str, type[Operation]] = {
    "pow": math.PowFOp,
    "atan2": math.Atan2Op,
    "copysign": math.CopySignOp,
}

# The op for floats, signed integers, unsigned integers and booleans.
_KINDS = ("float", "int", "uint", "bool")
_OPS: dict[str, tuple[_Op, _Op, _Op, _Op]] = {
    "add": (arith.AddfOp, arith.AddiOp, arith.AddiOp, None),
    "sub": (arith.SubfOp, arith.SubiOp, arith.SubiOp, None),
    "mul": (arith.MulfOp, arith.MuliOp, arith.MuliOp, None),
    "div": (arith.DivfOp, None, None, None),
    "floordiv": (compute.FloorDivOp, compute.FloorDivOp, compute.FloorDivOp, None),
    "mod": (compute.ModOp, compute.ModOp, compute.ModOp, None),
    "neg": (arith.NegfOp, None, None, None),
    "abs": (math.AbsFOp, math.AbsIOp, None, None),
    "max": (arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp, None),
    "min": (arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp, None),
    "and": (None, arith.AndIOp, arith.AndIOp, arith.AndIOp),
    "or": (None, arith.OrIOp, arith.OrIOp, arith.OrIOp),
    "xor": (None, arith.XOrIOp, arith.XOrIOp, arith.XOrIOp),
    "fma": (math.FmaOp, None, None, None),
    **{name: (op, None, None, None) for name, op in (UNARY_MATHS | BINARY_MATHS).items()},
    **{name: (op, op, None, None) for name, op in narrow.OPS.items()},
}
_NAMES: dict[type[Operation], str] = {op: name for name, ops in _OPS.items() for op in ops if op}
_NAMES |= {compute.CastOp: "cast", arith.BitcastOp: "bitcast"}
_NAMES |= {arith.SelectOp: "select", vectors.SelectOp: "select"}


def op_for(name: str, dtype: DType) -> type[Operation] | None:
    """The op that does an operation on a type, if the type has it. Comparisons are apart."""
    if name in narrow.OPS and dtype is not narrow.OPS[name].WORD:
        return None
    return _OPS[name][_KINDS.index(dtype.kind)]


def comparison_for(name: str, dtype: DType) -> tuple[type[Operation], int]:
    """The scalar op that compares a type, and its predicate."""
    if dtype.is_float:
        spelt = "une" if name == "ne" else f"o{name}"
        return arith.CmpfOp, arith.CMPF_COMPARISON_OPERATIONS.index(spelt)
    prefix = "" if name in ("eq", "ne") else "s" if dtype.kind == "int" else "u"
    return arith.CmpiOp, arith.CMPI_COMPARISON_OPERATIONS.index(prefix + name)


def operation_of(op: Operation) -> str | None:
    """The name of the elementwise operation that an op does, if it is one of ours."""
    if isinstance(op, arith.CmpfOp | arith.CmpiOp):
        found = (type(op), op.predicate.value.data)
        dtype = dtype_of(op.lhs)
        return next((n for n in vectors.COMPARISONS if comparison_for(n, dtype) == found), None)
    if isinstance(op, vectors.CompareOp):
        return op.predicate.data
    return _NAMES.get(type(op))


def constant_of(value: SSAValue) -> Number | None:
    """The number that a scalar is, or that a vector has in every lane, if that is known."""
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr | FloatAttr):
        return dtype_of(value).rounded(op.value.value.data)
    if isinstance(op, vectors.BroadcastOp):
        return constant_of(op.value)
    # `arith.constant` has no unsigned form, so those constants are casts.
    if isinstance(op, compute.CastOp) and dtype_of(value).kind == "uint":
        number = constant_of(op.value) if dtype_of(op.value).is_integer else None
        return None if number is None else dtype_of(value).rounded(number)
    return None
