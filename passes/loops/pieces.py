"""Polynomials that stand for a function piece by piece, as tables with one entry for each lane."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple


class Pieces(NamedTuple):
    centres: list[float]
    # For each power of the distance from the centre, its coefficient on each piece.
    coefficients: list[list[float]]


@cache
def fit(function: Callable[[float], float], edges: tuple[float, ...], degree: int) -> Pieces:
    """Interpolates at Chebyshev's nodes between neighbouring edges.

    The first and the last edge are the centres of their pieces, and the function is exact there.
    That keeps an odd function accurate near 0, and lets it reach its limit.
    """
    centres, polynomials = [], []
    for low, high in pairwise(edges):
        middle = (low + high) / 2
        centre = low if low == edges[0] else high if high == edges[-1] else middle
        nodes = [] if centre == middle else [0.0]
        count = degree + 1 - len(nodes)
        angles = (math.pi * (n + 0.5) / count for n in range(count))
        nodes += [middle - centre + (high - middle) * math.cos(angle) for angle in angles]
        centres.append(centre)
        polynomials.append(_interpolation(nodes, [function(centre + r) for r in nodes]))
    return Pieces(centres, [list(each) for each in zip(*polynomials)])


def _interpolation(nodes: Sequence[float], values: Sequence[float]) -> list[float]:
    """The polynomial through some points by Newton's differences, the constant term first."""
    if not nodes:
        return []
    slopes = [(value - values[0]) / (node - nodes[0]) for node, value in zip(nodes[1:], values[1:])]
    rest = _interpolation(nodes[1:], slopes)
    return [a - nodes[0] * b for a, b in zip([values[0], *rest], [*rest, 0])]
