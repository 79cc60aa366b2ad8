"""Sums of products in Einstein's notation."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import Tensor, reduce_axis
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import broadcast, of_one_type, spread, stage

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Labelled(NamedTuple):
    tensor: Tensor
    labels: list[str]


def _labels(term: str, rank: int | None, spare: int = 0) -> list[str]:
    """An ellipsis has what is left of a rank, or else `spare` axes, numbered from its end."""
    if not (match := _TERM.fullmatch(term)):
        raise ShapeError(f"'{term}' is not letters with at most one ellipsis")
    before, ellipsis, after = match.groups()
    spare = spare if rank is None else rank - len(before + after)
    if spare < 0 or (spare and not ellipsis and rank is not None):
        raise ShapeError(f"'{term}' does not label {rank} axes")
    return [*before, *(f"d{n}" for n in reversed(range(spare if ellipsis else 0))), *after]


def _product(factors: Sequence[_Labelled], kept: list[str]) -> _Labelled:
    extents: dict[str, Index] = {}
    for tensor, labels in factors:
        for label, extent in zip(labels, tensor.extents):
            [extents[label]] = broadcast([extents.get(label, extent)], [extent])
    summed = {label: reduce_axis(e, label) for label, e in extents.items() if label not in kept}

    def element(*at: Any) -> Any:
        given = dict(zip(kept, at)) | summed
        reads = [x[spread(x.extents, [given[each] for each in labels])] for x, labels in factors]
        term = math.prod(reads[1:], start=reads[0])
        return reduce("sum", term, list(summed.values())) if summed else term

    return _Labelled(stage([extents[label] for label in kept], element, "product"), kept)


@operator
def einsum(*xs: Tensor, equation: str) -> Tensor:
    """As NumPy's, such as `bij,bjk->bik`. Operands are multiplied in pairs, from left to right."""
    of_one_type(*xs)
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(xs):
        raise ShapeError(f"'{equation}' has {len(terms)} terms for {len(xs)} operands")
    operands = [_Labelled(x, _labels(term, x.ndim)) for x, term in zip(xs, terms)]
    known = {label for each in operands for label in each.labels}
    if not arrow:
        right = "..." + "".join(
            sorted(label for label in known if left.count(label) == 1 and len(label) == 1)
        )
    result = _labels(right, None, sum(len(label) > 1 for label in known))
    if len(set(result)) < len(result) or not known.issuperset(result):
        raise ShapeError(f"the result '{right}' needs distinct labels that the operands have")
    while len(operands) > 2:
        needed = {*result, *(label for each in operands[2:] for label in each.labels)}
        labels = dict.fromkeys(operands[0].labels + operands[1].labels)
        operands[:2] = [_product(operands[:2], [label for label in labels if label in needed])]
    return _product(operands, result).tensor
