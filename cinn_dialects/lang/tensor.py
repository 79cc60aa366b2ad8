"""Tensors: placeholders that a caller gives, and stages that a formula defines."""

from __future__ import annotations

import inspect
import itertools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from cinn_dialects.dialects.dtypes import I64, DType
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.errors import NamingError, ShapeError, TypingError
from cinn_dialects.lang.expr import (
    AS_WRITTEN,
    Expr,
    as_dtype,
    as_expr,
    counted,
    of_index,
    select,
    typed,
)
from cinn_dialects.locations import here

MAX_RANK = 32

_serial = itertools.count()


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise NamingError(f"the name of a {what} must be printable text, not {name!r}", here())
    return name


def size(name: str) -> Expr:
    """A symbolic size, whose value each call takes from its arguments."""
    return of_index(var(checked_name(name, "size")))


class AxisVar(Expr):
    """An index that runs from 0 up to, but not including, `extent`."""

    def __init__(self, name: str, extent: Expr) -> None:
        self.name = checked_name(name, "loop")
        self.key = f"{name}\0{next(_serial)}"
        self.extent = extent
        super().__init__("index", I64, var(self.key))


def _as_extent(value: object) -> Expr:
    extent = size(value) if isinstance(value, str) else as_expr(value)
    if extent.fractional or not (extent.dtype is None or extent.dtype.is_integer):
        raise TypingError(f"an extent must be an integer, not {typed(extent).dtype}", here())
    extent = typed(extent).astype(I64)
    if extent.kind == "index" and (extent.payload.value or 0) < 0:
        raise ShapeError(f"the extent {extent} is negative", here(), help="extents start at 0.")
    return extent


def reduce_axis(extent: object, name: str = "k") -> AxisVar:
    """An axis for `cinn.sum` and the other reductions. Its extent may use outer indices."""
    if isinstance(extent, tuple):
        way_out = "write reduce_axis(stop - start), and add the start in the subscripts."
        raise ShapeError("reduce_axis takes an extent, not a range", here(), help=way_out)
    return AxisVar(name, _as_extent(extent))


def _as_shape(shape: object, name: str) -> tuple[Index, ...]:
    extents = [_as_extent(e) for e in (shape if isinstance(shape, tuple | list) else [shape])]
    if len(extents) > MAX_RANK:
        raise ShapeError(f"{name} has {len(extents)} axes, and the limit is {MAX_RANK}", here())
    for extent in extents:
        if extent.kind != "index" or any("\0" in each for each in extent.free):
            raise ShapeError(
                f"the shape of {name} must be made of sizes and of numbers below 2**40",
                here(),
                help="for a ragged tensor, give it the largest shape and use a conditional.",
            )
    return tuple(extent.payload for extent in extents)


class Buffer:
    """Storage that several stages can be bound to."""

    def __init__(self, dtype: object = "float32", name: str = "buffer") -> None:
        self.element = as_dtype(dtype)
        self.name = checked_name(name, "buffer")


class Tensor:
    """A placeholder or a stage. Subscript it to read an element in a formula."""

    __array_ufunc__ = None

    def __init__(self, name: str, extents: tuple[Index, ...], element: DType | None) -> None:
        self.name = checked_name(name, "tensor")
        self.extents = extents
        self.element = element
        self.axes: tuple[AxisVar, ...] = ()
        self.formula: Expr | None = None
        self.buffer: Buffer | None = None
        self.location = here()
        self.serial = next(_serial)

    @property
    def shape(self) -> tuple[int | Expr, ...]:
        return tuple(of_index(extent) if extent.terms else extent.const for extent in self.extents)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def dtype(self) -> str:
        """NumPy's name for the element type."""
        return self.element.numpy if self.element else "unknown"

    def __repr__(self) -> str:
        element = f": {self.element}" if self.element else ""
        return f"{self.name}{element}[{AS_WRITTEN.indices(self.extents)}]"

    def __eq__(self, other: object) -> Any:
        return self.as_scalar() == other if self._is_compared(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self.as_scalar() != other if self._is_compared(other) else NotImplemented

    __hash__ = object.__hash__

    def _is_compared(self, other: object) -> bool:
        """Whether == is part of a formula, and not a question of identity."""
        if isinstance(other, Tensor):
            return self.ndim == other.ndim == 0
        return isinstance(other, Expr | numbers.Real)

    def __iter__(self) -> Iterator[Expr]:
        raise TypingError(f"{self.name} is a tensor, not a list", here(), help=self._usage())

    def __getitem__(self, key: object) -> Expr:
        given = key if isinstance(key, tuple) else (key,)
        if len(given) != self.ndim:
            raise ShapeError(
                f"{self} has {counted(self.ndim, 'axis', 'axes')},"
                f" but is given {counted(len(given), 'subscript')}",
                here(),
                help=self._usage(),
            )
        subscripts = [self._subscript(each) for each in given]
        for axis, each in enumerate(subscripts):
            # X[a if c else b] is X[a] if c else X[b], whose bounds can be proved.
            if each.kind == "select" and not each.reads:
                sides = (
                    (*subscripts[:axis], arg, *subscripts[axis + 1 :]) for arg in each.args[1:]
                )
                return select(each.args[0], *(self[side] for side in sides))
        if self.element is None:
            return Expr("unknown", None)
        return Expr("read", self.element, self, tuple(subscripts))

    def _subscript(self, value: object) -> Expr:
        if isinstance(value, slice) or value is Ellipsis or value is None:
            raise TypingError(f"{self.name} cannot be sliced", here(), help=self._usage())
        subscript = typed(as_expr(value))
        if not (subscript.dtype and subscript.dtype.is_integer):
            raise TypingError(
                f"a subscript of {self.name} must be an integer, not {subscript.dtype}",
                here(),
                help="use // for division, or cast it, as in i64(x).",
            )
        return subscript.astype(I64)

    def _usage(self) -> str:
        subscripts = ", ".join(default_axis_names(self.ndim))
        return f"a formula reads one element, as in {self.name}[{subscripts}]."

    def as_scalar(self) -> Expr:
        """A tensor of rank 0 stands for its one element."""
        if self.ndim:
            raise ShapeError(f"{self} is used without subscripts", here(), help=self._usage())
        return self[()]

    def __bool__(self) -> NoReturn:
        self.as_scalar().__bool__()

    def astype(self, dtype: object) -> Expr:
        return self.as_scalar().astype(dtype)

    def bind(self, buffer: Buffer) -> None:
        """Stores this stage in a buffer. Outputs that are bound to one buffer are one array."""
        if self.formula is None:
            raise TypingError(
                f"cannot bind the input {self.name}: inputs are never written", here()
            )
        if not isinstance(buffer, Buffer) or buffer.element is not self.element:
            raise TypingError(f"{self} can be bound only to a buffer of {self.element}", here())
        self.buffer = buffer


def _forward(method: str) -> Callable[..., Expr]:
    return lambda self, *args: getattr(self.as_scalar(), method)(*args)


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]:
    setattr(Tensor, f"__{_name}__", _forward(f"__{_name}__"))
    setattr(Tensor, f"__r{_name}__", _forward(f"__r{_name}__"))
for _name in ["lt", "le", "gt", "ge", "neg", "abs", "invert"]:
    setattr(Tensor, f"__{_name}__", _forward(f"__{_name}__"))


def placeholder(name: str, shape: Sequence[object] = (), dtype: object = "float32") -> Tensor:
    """An input. Each extent is a number, a `cinn.size` or the name of one."""
    return Tensor(name, _as_shape(shape, name), as_dtype(dtype))


def compute(shape: Sequence[object], formula: Callable[..., object], name: str = "T") -> Tensor:
    """A tensor whose element at some indices is `formula(*indices)`.

    Its loops are named after the formula's parameters.
    """
    extents = _as_shape(shape, name)
    names = _axis_names(formula, len(extents), name, skip=0)
    return define(name, names, extents, lambda _, *indices: formula(*indices), recursive=False)


def recurrence(shape: Sequence[object], formula: Callable[..., object], name: str = "T") -> Tensor:
    """A tensor that reads its own earlier elements: `formula(tensor, *indices)`."""
    extents = _as_shape(shape, name)
    return define(name, _axis_names(formula, len(extents), name, skip=1), extents, formula, True)


def define(
    name: str,
    axis_names: Sequence[str],
    shape: Sequence[object],
    formula: Callable[..., object],
    recursive: bool,
) -> Tensor:
    """A stage with named axes. A recurrence is written twice: first to learn its type."""
    extents = _as_shape([of_index(e) if isinstance(e, Index) else e for e in shape], name)
    tensor = Tensor(name, extents, None)
    tensor.axes = tuple(AxisVar(axis, of_index(e)) for axis, e in zip(axis_names, extents))
    if recursive:
        tensor.element = typed(as_expr(formula(tensor, *tensor.axes))).dtype
    body = typed(as_expr(formula(tensor, *tensor.axes)), tensor.element)
    if tensor.element not in (None, body.dtype):
        raise TypingError(f"cannot tell whether {name} is {tensor.element} or {body.dtype}", here())
    for stray in sorted(key for key in body.free - {a.key for a in tensor.axes} if "\0" in key):
        raise NamingError(
            f"{name} uses the index {AS_WRITTEN.name(stray)}, which is not one of its axes",
            here(),
            help=f"reduce over it, as in cinn.sum(..., axis={AS_WRITTEN.name(stray)}).",
        )
    tensor.element, tensor.formula, tensor.serial = body.dtype, body, next(_serial)
    return tensor


def default_axis_names(rank: int) -> list[str]:
    return list("ijk"[:rank]) if rank <= 3 else [f"i{axis}" for axis in range(rank)]


def _axis_names(formula: Callable[..., object], rank: int, name: str, skip: int) -> list[str]:
    if not callable(formula):
        raise TypingError(f"the formula of {name} must be a function of its indices", here())
    signature = inspect.signature(formula)
    try:
        bound = signature.bind(*range(skip + rank)).arguments
    except TypeError:
        raise ShapeError(
            f"{name} has {counted(rank, 'axis', 'axes')}, but its formula takes {signature}",
            here(),
            help="give the formula one parameter for each axis.",
        ) from None
    named = [key for key, value in bound.items() if isinstance(value, int)][skip:]
    return named + default_axis_names(rank)[len(named) :]
