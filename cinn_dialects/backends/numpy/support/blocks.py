"""Reductions that visit their domain block by block, so that it is never in memory at once.

A domain has a slice for each loop, and `axis` says which of the loops are reduced. A term
function takes one block's slices and gives arrays that broadcast to that block. Each reduction
is combined into the state that `out` already holds.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

Block = Sequence[slice]
Axes = tuple[int, ...]
Term = Callable[..., Any]
_T = TypeVar("_T")

# The elements in a block: a few temporaries of this size stay in the cache.
BLOCK = 1 << 16
# A matrix product gains more from large operands than it loses by leaving the cache.
MATRIX_BLOCK = 1 << 19
# The most terms that are added one after another, by NumPy and by a matrix product.
_LONGEST_RUN = 128
_LONGEST_PRODUCT = 768
# Rows that are searched are cut to this length, so that a block of columns fills its cache lines.
_LONGEST_SEARCH = 2048


def _shape(block: Block) -> list[int]:
    return [span.stop - span.start for span in block]


def _others(block: Block, axis: Axes) -> list[int]:
    return [at for at in range(len(block)) if at not in axis]


def _spread(values: Any, shape: Sequence[int]) -> np.ndarray:
    # A broadcast array is read-only, and some of NumPy's functions would copy it for that.
    return values if np.shape(values) == tuple(shape) else np.broadcast_to(values, shape)


def _halved(shape: Sequence[int], axes: Sequence[int], limit: int) -> list[int]:
    """Halves some axes, the first ones first, until they span at most `limit` elements."""
    shape = list(shape)
    for at in axes:
        while shape[at] > 1 and prod(shape[each] for each in axes) > limit:
            shape[at] = (shape[at] + 1) // 2
    return shape


def _cache_sized(domain: Block) -> list[int]:
    return _halved(_shape(domain), range(len(domain)), BLOCK)


def _blocks(domain: Block, shape: Sequence[int]) -> Iterator[Block]:
    cuts = [
        [slice(at, min(at + step, span.stop)) for at in range(span.start, span.stop, step)]
        for span, step in zip(domain, shape)
    ]
    return itertools.product(*cuts)


def _pairwise(parts: Iterable[_T], combine: Callable[[_T, _T], _T]) -> _T:
    """Combines as a balanced tree does, while holding only one part for each level."""
    stack: list[_T] = []
    for count, part in enumerate(parts, 1):
        while count % 2 == 0:
            part, count = combine(stack.pop(), part), count // 2
        stack.append(part)
    result = stack.pop()
    while stack:
        result = combine(stack.pop(), result)
    return result


def _results(
    domain: Block,
    axis: Axes,
    shape: Sequence[int],
    partial: Callable[[Block], _T],
    combine: Callable[[_T, _T], _T],
) -> Iterator[tuple[tuple[Any, ...], _T]]:
    """Each block of the result, with its place in `out`."""
    columns = [whole if at in axis else shape[at] for at, whole in enumerate(_shape(domain))]
    kept = _others(domain, axis)
    for column in _blocks(domain, columns):
        place = [
            slice(column[at].start - domain[at].start, column[at].stop - domain[at].start)
            for at in kept
        ]
        yield (*place, ...), _pairwise(map(partial, _blocks(column, shape)), combine)


def total(terms: np.ndarray, axis: int) -> np.ndarray:
    """An accurate sum. NumPy's own is pairwise only along the axis that is densest."""
    count, stride = terms.shape[axis], abs(terms.strides[axis])
    others = (at for at in range(terms.ndim) if at != axis and terms.shape[at] > 1)
    densest = stride > 0 and all(stride < abs(terms.strides[at]) for at in others)
    if count <= _LONGEST_RUN or (densest and count <= BLOCK):
        return np.add.reduce(terms, axis, terms.dtype)
    whole, rest = np.split(terms, [count - count % _LONGEST_RUN], axis)
    runs = whole.reshape(*terms.shape[:axis], _LONGEST_RUN, -1, *terms.shape[axis + 1 :])
    return total(np.add.reduce(runs, axis, terms.dtype), axis) + total(rest, axis)


def reduce(step: np.ufunc, out: np.ndarray, term: Term, domain: Block, axis: Axes) -> None:
    """Combines the terms with a ufunc."""

    def partial(block: Block) -> np.ndarray:
        terms = _spread(term(*block), _shape(block))
        if step is not np.add or out.dtype.kind != "f":
            return step.reduce(terms, axis, out.dtype)
        for at in sorted(axis, reverse=True):
            terms = total(terms, at)
        return terms

    for place, result in _results(domain, axis, _cache_sized(domain), partial, step):
        step(out[place], result, out=out[place])


def contract(
    out: np.ndarray,
    factors: Term,
    domain: Block,
    axis: Axes,
    left: Axes,
    right: Axes,
    exact: Term | None = None,
) -> None:
    """Adds up the products of two factors, which vary along the kept axes `left` and `right`.

    Where a condition leaves terms out, the left factor is 0. That fails for a right factor that
    is not finite, so such a sum also needs `exact`, which gives its terms.
    """
    kept = _others(domain, axis)
    shape = _halved(_shape(domain), axis, _LONGEST_PRODUCT * max(BLOCK // out.size, 1))
    for spanned in (left + axis, right + axis, kept):
        shape = _halved(shape, spanned, MATRIX_BLOCK)

    def partial(block: Block) -> Any:
        (a, b), extents = factors(*block), _shape(block)
        if exact is not None and not np.isfinite(b).all():
            result = np.zeros([extents[at] for at in kept], out.dtype)
            reduce(np.add, result, exact, block, axis)
            return result
        # The product's rows should run the same way as those of `out`.
        if max(left, default=-1) > max(right, default=-1):
            return _product(b, a, extents, axis, right, left)
        return _product(a, b, extents, axis, left, right)

    for place, result in _results(domain, axis, shape, partial, np.add):
        out[place] += result


def _product(a: Any, b: Any, shape: list[int], axis: Axes, left: Axes, right: Axes) -> np.ndarray:
    """One matmul for a block. The result has the kept axes, in their order."""
    batch = [at for at in left if at in right]
    rows, columns = ([at for at in own if at not in batch] for own in (left, right))

    def matrices(factor: Any, *groups: Sequence[int]) -> np.ndarray:
        order = [at for group in groups for at in group]
        spread = _spread(factor, [n if at in order else 1 for at, n in enumerate(shape)])
        moved = spread.transpose(order + [at for at in range(len(shape)) if at not in order])
        return moved.reshape([prod(shape[at] for at in group) for group in groups])

    result = _matmul(matrices(a, batch, rows, axis), matrices(b, batch, axis, columns))
    order = batch + rows + columns
    constant = [at for at in range(len(shape)) if at not in (*order, *axis)]
    result = result.reshape([shape[at] for at in order] + [1] * len(constant))
    order += constant
    return result.transpose([order.index(at) for at in sorted(order)])


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """An accurate `a @ b` for stacks of matrices: a long sum becomes a stack of short ones."""
    count = a.shape[2]
    if count <= _LONGEST_PRODUCT:
        return a @ b
    runs, whole = count // _LONGEST_PRODUCT, count - count % _LONGEST_PRODUCT
    rows = a[:, :, :whole].reshape(*a.shape[:2], runs, -1).swapaxes(1, 2)
    columns = b[:, :whole].reshape(len(b), runs, -1, b.shape[2])
    return total(rows @ columns, 1) + a[:, :, whole:] @ b[:, whole:]


def _winner(find: Term, state: Sequence[Any], term: Sequence[Any]) -> Sequence[Any]:
    """`reductions.combine` for argmax and argmin."""
    (best, best_at), (value, at) = state, term
    earlier = at < best_at
    wins = (value > best if find is np.argmax else value < best) | ((value == best) & earlier)
    wins = wins | ((value != value) & ((best == best) | earlier))
    return np.where(wins, value, best), np.where(wins, at, best_at)


def keep_best(find: Term, out: Sequence[np.ndarray], term: Sequence[Any]) -> None:
    """One step of `np.argmax` or `np.argmin`, whose state is a value and a position."""
    out[0][...], out[1][...] = _winner(find, out, term)


def search(
    find: Term,
    out: Sequence[np.ndarray],
    term: Term,
    domain: Block,
    axis: Axes,
    position: Term | None = None,
    is_view: bool = False,
) -> None:
    """`np.argmax` or `np.argmin`. A term is a value and a position.

    If positions rise in the row-major order of `axis`, a term is only a value, and `position`
    gives the position for the subscripts along those axes.
    """
    order = (*_others(domain, axis), *axis)

    def partial(block: Block) -> Sequence[Any]:
        shape = _shape(block)
        if position is None:
            values, positions = (_spread(part, shape) for part in term(*block))
            best = (np.max if find is np.argmax else np.min)(values, axis, keepdims=True)
            hits = (values == best) | (values != values)
            first = np.where(hits, positions, np.iinfo(positions.dtype).max).min(axis)
            return best.squeeze(axis), first
        reduced, kept = [shape[at] for at in axis], [shape[at] for at in _others(block, axis)]
        rows = _spread(term(*block), shape).transpose(order).reshape(-1, prod(reduced))
        found = find(rows, axis=1)
        subscripts = np.unravel_index(found, reduced) if len(axis) > 1 else [found]
        places = position(*(s + block[at].start for s, at in zip(subscripts, axis)))
        return rows[np.arange(len(rows)), found].reshape(kept), places.reshape(kept)

    # NumPy searches the rows of an ordinary array where they lie, and copies any other.
    in_place = is_view and term(*domain).transpose(order).flags.carray
    # Long rows are the quickest to search, whichever way they lie.
    shape = _halved(_shape(domain), axis, max(_LONGEST_SEARCH, BLOCK // out[0].size))
    shape = _shape(domain) if in_place else _halved(shape, order, BLOCK)
    for place, result in _results(domain, axis, shape, partial, lambda a, b: _winner(find, a, b)):
        keep_best(find, [part[place] for part in out], result)


def scatter(step: np.ufunc, out: np.ndarray, term: Term, domain: Block) -> None:
    """Combines each term into an element. `term` gives a mask, a value and the subscripts."""
    # Terms arrive one after another, so only a wider type keeps a long sum accurate.
    long_sum = step is np.add and out.dtype == np.float32 and prod(_shape(domain)) > _LONGEST_RUN
    state = out.astype(np.float64) if long_sum else out
    for block in _blocks(domain, _cache_sized(domain)):
        mask, value, offset, *subscripts = term(*block)
        for subscript, extent in zip(subscripts, out.shape[1:]):
            offset = offset * extent + subscript
        mask, value, offset = (_spread(part, _shape(block)) for part in (mask, value, offset))
        step.at(state.reshape(-1), offset[mask], value[mask].astype(state.dtype, copy=False))
    if long_sum:
        out[...] = state
