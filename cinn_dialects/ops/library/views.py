"""Operators that keep the elements and change only their shape, order or type."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from cinn_dialects.dialects.index import ONE, Index, product
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import Ints, Size, axes_in, axis_in, elementwise, same, shown, stage


@operator(view=True)
def identity(x: Tensor) -> Tensor:
    """The same tensor."""
    return x


@operator
def layout(x: Tensor) -> Tensor:
    """The same tensor in the layout of its result's place."""
    return x


@operator
def cast(x: Tensor, *, dtype: str) -> Tensor:
    """Integers wrap; a float saturates to an integer, and NaN gives 0."""
    return elementwise(lambda value: value.astype(dtype), x)


@operator
def transpose(x: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    """Axis n of the result is axis `axes[n]`. By default the axes are reversed."""
    order = list(reversed(range(x.ndim))) if axes is None else axes_in(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"{order} is not an order of all the axes")
    shape = [x.extents[axis] for axis in order]
    return stage(shape, lambda *at: x[tuple(at[order.index(axis)] for axis in range(x.ndim))])


def _quotient(whole: Sequence[Index], parts: Sequence[Index]) -> Index:
    """Equal factors cancel first, which symbolic division could not do."""
    above, below = list(whole), []
    for part in parts:
        above.remove(part) if part.terms and part in above else below.append(part)
    return product(above) // product(below)


@operator(view=True)
def reshape(x: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """The elements in row-major order. One extent may be -1, for what is left."""
    extents = [Index.of(extent) for extent in shape]
    others = [extent for extent in extents if extent != -1]
    if len(extents) - len(others) > 1 or (others != extents and 0 in others):
        raise ShapeError(f"the -1 in {shown(extents)} could be anything")
    extents = [_quotient(x.extents, others) if extent == -1 else extent for extent in extents]
    same(product(x.extents), product(extents), f"cannot reshape to {shown(shape)}: the elements")

    def element(*at: Any) -> Any:
        return x[tuple(_subscripts(list(x.extents), list(zip(at, extents))))]

    return stage(extents, element)


def _subscripts(source: list[Index], result: list[tuple[Any, Index]]) -> Iterator[Any]:
    """Only runs of axes that have equal products are mixed, which keeps the subscripts simple."""
    while source:
        run, flat, size = [source.pop(0)], 0, ONE
        while product(run) != size and (source or result):
            gap = (product(run) - size).value
            if result and (not source or (gap is None and size == 1) or (gap or 0) > 0):
                index, extent = result.pop(0)
                flat, size = flat * extent + index, size * extent
            else:
                run.append(source.pop(0))
        for axis, extent in enumerate(run):
            outer = flat // product(run[axis + 1 :]) if run[axis + 1 :] else flat
            yield outer % extent if axis else outer


@operator(view=True)
def flatten(x: Tensor, *, start: int = 0, stop: int = -1) -> Tensor:
    """Merges the axes from `start` to `stop`, both included."""
    extents = x.extents or (ONE,)
    first, last = (axis_in(axis, len(extents)) for axis in (start, stop))
    if last < first:
        raise ShapeError(f"axis {stop} comes before axis {start}")
    return reshape(
        x, shape=[*extents[:first], product(extents[first : last + 1]), *extents[last + 1 :]]
    )


@operator(view=True)
def squeeze(x: Tensor, *, axes: Ints | None = None) -> Tensor:
    """Drops these axes, whose extent must be 1, or else all such axes."""
    dropped = [a for a in axes_in(axes, x.ndim) if axes is not None or x.extents[a] == 1]
    for axis in dropped:
        same(x.extents[axis], 1, f"cannot drop axis {axis}: its extent and 1")
    return reshape(
        x, shape=[extent for axis, extent in enumerate(x.extents) if axis not in dropped]
    )


@operator(view=True, aliases=["unsqueeze"])
def expand_dims(x: Tensor, *, axes: Ints) -> Tensor:
    """Adds axes of extent 1 at these places in the result."""
    rank = x.ndim + (1 if isinstance(axes, int) else len(axes))
    added, extents = axes_in(axes, rank), iter(x.extents)
    return reshape(x, shape=[1 if axis in added else next(extents) for axis in range(rank)])
