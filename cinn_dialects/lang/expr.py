"""Formulas as they are written: a typed graph of operations that `emit.py` turns into ops.

A literal has no type until it meets one. Arithmetic on indices and sizes stays an `Index`, and
comparisons between them stay inequalities, so that the compiler can reason about both.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn, TypeAlias

from cinn_dialects.dialects.dtypes import BOOL, DTYPES, F32, I64, DType, Number
from cinn_dialects.dialects.index import Index, Spelling, const, maximum, minimum
from cinn_dialects.dialects.operations import BINARY_MATHS, UNARY_MATHS, op_for
from cinn_dialects.dialects.vectors import COMPARISONS
from cinn_dialects.errors import ShapeError, TypingError, suggest
from cinn_dialects.lang.walking import Step, run_steps
from cinn_dialects.locations import here

ExprLike: TypeAlias = "Expr | Number | Index"
Kind = Literal["literal", "unknown", "index", "test", "read", "apply", "cast", "select", "reduce"]

# Conditionals and reductions become regions, which xDSL visits by recursion.
MAX_NESTING = 100
_MAX_BITS = 1023

SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
    **{"and": "&", "or": "|", "xor": "^", "not": "~", "neg": "-"},
}
_INDEX_ARITHMETIC: dict[str, Callable[..., Index]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg")},
    **{"min": minimum, "max": maximum, "abs": lambda index: maximum(index, -index)},
}


def _binary(name: str, reflected: bool = False) -> Callable[[Expr, ExprLike], Expr]:
    return lambda self, other: apply(name, other, self) if reflected else apply(name, self, other)


class Expr:
    """A value in a formula. Combine values with Python's operators and the `cinn` functions."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us

    def __init__(
        self, kind: Kind, dtype: DType | None, payload: Any = None, args: tuple[Expr, ...] = ()
    ) -> None:
        self.kind = kind
        self.dtype = dtype
        self.payload = payload
        self.args = args
        self.location = here() if kind in ("read", "reduce") else None
        self.free: frozenset[str] = frozenset().union(*(arg.free for arg in args))
        if kind in ("index", "test"):
            self.free = self.free.union(
                *(i.vars for i in ((payload,) if dtype is I64 else payload))
            )
        # Whether a value that has no type yet must become a float.
        self.fractional: bool = dtype is None and (
            isinstance(payload, float)
            or (kind == "apply" and (payload == "div" or payload in UNARY_MATHS | BINARY_MATHS))
            or any(arg.fractional for arg in args)
        )
        # Whether its type waits for that of the recurrence that is being defined.
        self.tentative: bool = dtype is None and (
            kind == "unknown" or any(arg.tentative for arg in args)
        )
        self.reads: bool = kind in ("read", "reduce") or any(arg.reads for arg in args)
        inner = args if kind == "reduce" else args[1:] if kind == "select" else ()
        self.nesting: int = max([0, *(a.nesting for a in args), *(a.nesting + 1 for a in inner)])
        if self.nesting > MAX_NESTING:
            raise ShapeError(
                f"conditionals and reductions are nested more than {MAX_NESTING} deep",
                here(),
                help="move some of them to another tensor, or read a table.",
            )

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __and__, __rand__ = _binary("and"), _binary("and", True)
    __or__, __ror__ = _binary("or"), _binary("or", True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __bool__(self) -> NoReturn:
        raise TypingError(
            "a formula has no truth value while it is being written",
            here(),
            help="use cinn.select(c, a, b) for `if`, & | ~ for and, or and not, and cinn.max"
            " and cinn.min for Python's.",
        )

    def __float__(self) -> NoReturn:
        raise TypingError(
            "a formula has no numeric value while it is being written",
            here(),
            help='use the functions of cinn, such as cinn.exp(x) and x.astype("float32").',
        )

    __int__ = __index__ = __float__

    def __repr__(self) -> str:
        if self.kind in ("index", "literal"):
            return AS_WRITTEN.index(self.payload) if self.kind == "index" else repr(self.payload)
        return f"<{self.dtype or 'untyped'} formula>"

    def astype(self, dtype: object) -> Expr:
        """This value as another type."""
        return cast(self, dtype)

    def nodes(self) -> Iterator[Expr]:
        """This value and each that it is made of, once, from left to right."""
        seen, stack = set(), [self]
        while stack:
            if id(node := stack.pop()) not in seen:
                seen.add(id(node))
                yield node
                stack += reversed(node.args)


class _AsWritten(Spelling):
    def name(self, name: str) -> str:
        return name.partition("\0")[0]


# An axis is known by its name, a NUL and a serial number, until `emit.py` gives it a final name.
AS_WRITTEN = _AsWritten()


def as_dtype(dtype: object) -> DType:
    """The type for "f32", "float32", np.float32 and the like."""
    name = getattr(dtype, "__name__", None) or str(dtype)
    for known in DTYPES.values():
        if name in (known.name, known.numpy):
            return known
    raise TypingError(f"unknown type {name}", here(), help=suggest(name, DTYPES, "types"))


def as_expr(value: object) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, Index):
        return of_index(value) if value.terms else Expr("literal", None, value.const)
    if hasattr(value, "as_scalar"):
        return value.as_scalar()
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool):
        return Expr("literal", BOOL, value)
    if isinstance(value, numbers.Real):
        whole = isinstance(value, numbers.Integral)
        if whole and int(value).bit_length() > _MAX_BITS:  # type: ignore[call-overload]
            raise TypingError("this number is too large for any type", here(), help="write inf.")
        return Expr("literal", None, int(value) if whole else float(value))  # type: ignore
    raise TypingError(
        f"a formula cannot hold a {type(value).__name__}",
        here(),
        help="write a number, an index or an element such as X[i]; arrays enter as placeholders.",
    )


def counted(count: int, one: str, many: str = "") -> str:
    """A number and its noun: 1 axis, 2 axes."""
    return f"{count} {one if count == 1 else many or one + 's'}"


def of_index(index: Index) -> Expr:
    return Expr("index", I64, index)


def typed(value: Expr, dtype: DType | None = None) -> Expr:
    """A value that has no type yet as this type, or else as f32 or i64."""
    if value.dtype is not None:
        return value
    dtype = dtype or (F32 if value.fractional else I64)
    return run_steps(_typing(value, dtype, {})) if value.args else _typed_node(value, dtype, [])


def _typing(value: Expr, dtype: DType, done: dict[Expr, Expr]) -> Step:
    if value.dtype is None and value not in done:
        args = []
        for arg in value.args:
            args.append((yield _typing(arg, dtype, done)))
        done[value] = _typed_node(value, dtype, args)
    return done.get(value, value)


def _typed_node(value: Expr, dtype: DType, args: list[Expr]) -> Expr:
    if value.kind == "unknown":
        return Expr("unknown", dtype)
    if (value.fractional and not dtype.is_float) or (dtype is BOOL and value.kind == "literal"):
        raise TypingError(
            f"{value if value.kind == 'literal' else 'a fraction'} is not of type {dtype}",
            here(),
            help="cast the other side, as in f32(x).",
        )
    if value.kind == "literal":
        low, high = dtype.limits
        if dtype.is_integer and not low <= value.payload <= high:
            raise TypingError(
                f"{value} does not fit in {dtype}", here(), help="cast to a wider type first."
            )
        if dtype is I64 and _is_tame(const(value.payload)):
            return of_index(const(value.payload))
        number = float(value.payload) if dtype.is_float else value.payload
        return Expr("literal", dtype, dtype.rounded(number))
    return select(*args) if value.kind == "select" else apply(value.payload, *args)


def _agreed(what: str, values: list[Expr]) -> list[Expr]:
    types = list(dict.fromkeys(value.dtype for value in values if value.dtype is not None))
    if len(types) > 1:
        wider = max(types, key=lambda dtype: (dtype.is_float, dtype.bytes))
        raise TypingError(
            f"{what} needs one type, but has {types[0]} and {types[1]}",
            here(),
            help=f"cast one side: {wider}(x) in text, or x.astype('{wider.numpy}') in Python.",
        )
    return [typed(value, types[0]) for value in values] if types else values


def apply(name: str, *operands: object) -> Expr:
    """An elementwise operation by its name in `dialects/operations.py`."""
    args = [as_expr(operand) for operand in operands]
    if name == "pow" and args[1].kind == "literal" and (power := _whole_power(*args)) is not None:
        return power
    if name == "neg" and args[0].kind == "literal" and args[0].dtype is None:
        return as_expr(-args[0].payload)
    args = _agreed(f"`{SYMBOLS.get(name, name)}`", args)
    dtype = args[0].dtype
    if dtype is None and name not in COMPARISONS:
        return Expr("apply", None, name, tuple(args))
    if dtype is None:
        default = F32 if any(arg.fractional for arg in args) else I64
        return apply(name, *(typed(arg, default) for arg in args))
    if (exact := _on_indices(name, args)) is not None:
        return exact
    if name in COMPARISONS:
        return Expr("apply", BOOL, name, tuple(args))
    if dtype.is_integer and name == "neg":
        return apply("sub", 0, args[0])
    if dtype.kind == "uint" and name == "abs":
        return args[0]
    if dtype is BOOL and name in ("min", "max"):
        return apply("and" if name == "min" else "or", *args)
    if op_for("xor" if name == "not" else name, dtype) is None:
        way_out = "cast it first, as in f32(x)."
        if name == "div" and dtype.is_integer:
            way_out = "use // for floor division, or cast first, as in f32(x)."
        message = f"`{SYMBOLS.get(name, name)}` is not defined for {dtype}"
        raise TypingError(message, here(), help=way_out)
    if dtype is BOOL and name in ("and", "or") and args[1].reads:
        # The left side guards the reads of the right side, as in Python.
        first, second = args
        return select(first, second, False) if name == "and" else select(first, True, second)
    return Expr("apply", dtype, name, tuple(args))


def _whole_power(base: Expr, exponent: Expr) -> Expr | None:
    """Small powers as products: x ** 2 is x * x."""
    untyped = base.kind == "literal" and base.dtype is exponent.dtype is None
    if untyped and not base.fractional and not exponent.fractional and 0 <= exponent.payload < 4096:
        return as_expr(base.payload**exponent.payload)  # 2 ** 20 can be an extent
    largest = 64 if base.dtype and base.dtype.is_integer else 4
    if exponent.payload not in range(1, largest + 1) or exponent.dtype is BOOL:
        return None
    if exponent.fractional and not (base.dtype and base.dtype.is_float):
        return None
    half, odd = divmod(int(exponent.payload), 2)
    if not half:
        return base
    root = apply("pow", base, half)
    return root * root * base if odd else root * root


def _on_indices(name: str, args: list[Expr]) -> Expr | None:
    if all(arg.kind == "test" for arg in args):
        if name == "and":
            return _test(*args[0].payload, *args[1].payload)
        if name == "not" and len(args[0].payload) == 1:
            return _test(-args[0].payload[0] - 1)
    if not all(arg.kind == "index" for arg in args):
        return None
    if name in COMPARISONS:
        gap = args[0].payload - args[1].payload
        sides = {"ge": [gap], "gt": [gap - 1], "le": [-gap], "lt": [-gap - 1]}
        test = _test(*sides.get(name, [gap, -gap]))
        return apply("not", test) if name == "ne" else test
    if name in _INDEX_ARITHMETIC:
        index = _INDEX_ARITHMETIC[name](*(arg.payload for arg in args))
        return of_index(index) if _is_tame(index) else None
    return None


def _is_tame(index: Index) -> bool:
    """Whether exact arithmetic is safe. A hash of an index must wrap as a value does."""
    return (
        abs(index.const) < 1 << 40
        and len(index.key) < 2000
        and all(
            abs(c) < 1 << (31 if atom.kind != "mul" else 16)
            and (atom.kind != "mul" or len({f for f in atom.args if _has_axis(f)}) <= 1)
            and (atom.kind != "mul" or len(set(atom.args)) == len(atom.args) or len(atom.args) < 3)
            for atom, c in index.terms
        )
    )


def _has_axis(index: Index) -> bool:
    return any("\0" in name for name in index.vars)


def _test(*inequalities: Index) -> Expr:
    if any(not each.terms and each.const < 0 for each in inequalities):
        return as_expr(False)
    open_ones = tuple(dict.fromkeys(each for each in inequalities if each.terms))
    return Expr("test", BOOL, open_ones) if open_ones else as_expr(True)


def as_condition(value: object) -> Expr:
    condition = as_expr(value)
    if condition.tentative:
        condition = typed(condition, BOOL)
    if condition.dtype is not BOOL:
        raise TypingError(
            f"a condition must be bool, not {typed(condition).dtype}",
            here(),
            help="compare it, as in x != 0.",
        )
    return condition


def select(condition: object, if_true: object, if_false: object) -> Expr:
    """`if_true` where the condition holds, else `if_false`. Only the side taken is read."""
    sides = _agreed("a conditional", [as_expr(if_true), as_expr(if_false)])
    return Expr("select", sides[0].dtype, None, (as_condition(condition), *sides))


def cast(value: object, dtype: object) -> Expr:
    """A value as another type. Integers wrap; floats saturate to integers, and NaN gives 0."""
    source, wanted = as_expr(value), as_dtype(dtype)
    if source.dtype is None:
        fits = source.kind == "literal" and wanted.limits[0] <= source.payload <= wanted.limits[1]
        direct = wanted.is_float or (fits and wanted.is_integer and not source.fractional)
        source = typed(source, wanted if direct else DTYPES["f64"] if source.fractional else I64)
    return source if source.dtype is wanted else Expr("cast", wanted, None, (source,))
