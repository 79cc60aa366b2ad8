"""Integer expressions for indices and extents, and reasoning about their ranges."""

from cinn_dialects.dialects.index.expr import (
    ONE,
    ZERO,
    Atom,
    Index,
    IndexLike,
    const,
    maximum,
    minimum,
    product,
    var,
)
from cinn_dialects.dialects.index.facts import Facts
from cinn_dialects.dialects.index.intervals import Span, bound, solve, span_of
from cinn_dialects.dialects.index.spelling import Spelling

__all__ = [
    "ONE",
    "ZERO",
    "Atom",
    "Facts",
    "Index",
    "IndexLike",
    "Span",
    "Spelling",
    "bound",
    "const",
    "maximum",
    "minimum",
    "product",
    "solve",
    "span_of",
    "var",
]
