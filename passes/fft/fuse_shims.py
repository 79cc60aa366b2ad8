"""Each way in which two neighbouring leaves become one trip through memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from cinn_dialects.dialects.fft import NodeOp
from cinn_dialects.dialects.fft import Scheme as S
from cinn_dialects.dialects.index import Index
from cinn_dialects.passes.rewriting import erase

Rule = Callable[[NodeOp, NodeOp], list[NodeOp] | None]


class FuseType(Enum):
    """In the order in which they are tried."""

    FT_TWIDDLE_WITH_NEIGHBOUR = auto()
    FT_TRANS_WITH_STOCKHAM = auto()
    FT_STOCKHAM_WITH_TRANS = auto()
    FT_COLUMNS_WITH_ROWS = auto()
    FT_STOCKHAM_WITH_R2C = auto()
    FT_C2R_WITH_STOCKHAM = auto()


def _matrix(node: NodeOp) -> tuple[Index, Index]:
    """The length of a leaf's transforms, and how many one item of its parent has."""
    return node.extents.data[0], Index.of(node["stride"]) * node["count"]


def _as(scheme: S, like: NodeOp, **changes: object) -> NodeOp:
    return NodeOp(scheme, like.extents.data, **dict(like.settings.data) | changes)


def _twiddle(first: NodeOp, second: NodeOp) -> list[NodeOp] | None:
    pairs = {
        (S.CS_KERNEL_STOCKHAM_BLOCK_CC, S.CS_KERNEL_TWIDDLE): first,
        (S.CS_KERNEL_TWIDDLE, S.CS_KERNEL_TRANSPOSE): second,
    }
    host = pairs.get((first.scheme, second.scheme))
    if host is None or host["twiddled"] or _matrix(first) != _matrix(second):
        return None
    return [_as(host.scheme, host, twiddled=True)]


def _is_plain_rows(node: NodeOp) -> bool:
    return node.scheme == S.CS_KERNEL_STOCKHAM and node["kind"] == "c2c"


def _is_plain_turn(node: NodeOp) -> bool:
    return node.scheme == S.CS_KERNEL_TRANSPOSE and not node["twiddled"]


def _transpose_before(first: NodeOp, second: NodeOp) -> list[NodeOp] | None:
    if not (_is_plain_turn(first) and _is_plain_rows(second) and _matrix(first) == _matrix(second)):
        return None
    return [_as(S.CS_KERNEL_STOCKHAM_BLOCK_CR, second, count=1, stride=second["count"])]


def _transpose_after(first: NodeOp, second: NodeOp) -> list[NodeOp] | None:
    if not _is_plain_turn(second) or _matrix(first) != _matrix(second)[::-1]:
        return None
    if _is_plain_rows(first):
        return [_as(S.CS_KERNEL_STOCKHAM_BLOCK_RC, first, count=1, stride=first["count"])]
    is_turned = first.scheme == S.CS_KERNEL_STOCKHAM_BLOCK_CR
    return [_as(S.CS_KERNEL_STOCKHAM_BLOCK_CC, first)] if is_turned else None


def _columns_with_rows(first: NodeOp, second: NodeOp) -> list[NodeOp] | None:
    """The first transposes its tiles straight into the second's, whose parts never interleave."""
    fits = (first.scheme, second.scheme) == (
        S.CS_KERNEL_STOCKHAM_BLOCK_CC,
        S.CS_KERNEL_STOCKHAM_BLOCK_RC,
    )
    if (
        not fits
        or not first["twiddled"]
        or first["gives_tiles"]
        or _matrix(first) != _matrix(second)[::-1]
    ):
        return None
    return [
        _as(first.scheme, first, gives_tiles=True),
        _as(second.scheme, second, takes_tiles=True),
    ]


def _with_real(rows: NodeOp, step: NodeOp, scheme: S, kind: str) -> list[NodeOp] | None:
    if not _is_plain_rows(rows) or step.scheme != scheme:
        return None
    return [NodeOp(rows.scheme, step.lengths, kind=kind, radices=rows["radices"])]


SHIMS: dict[FuseType, Rule] = {
    FuseType.FT_TWIDDLE_WITH_NEIGHBOUR: _twiddle,
    FuseType.FT_TRANS_WITH_STOCKHAM: _transpose_before,
    FuseType.FT_STOCKHAM_WITH_TRANS: _transpose_after,
    FuseType.FT_COLUMNS_WITH_ROWS: _columns_with_rows,
    FuseType.FT_STOCKHAM_WITH_R2C: lambda a, b: _with_real(a, b, S.CS_KERNEL_R_TO_CMPLX, "r2c"),
    FuseType.FT_C2R_WITH_STOCKHAM: lambda a, b: _with_real(b, a, S.CS_KERNEL_CMPLX_TO_R, "c2r"),
}


@dataclass
class FuseShim:
    """A rule, and two neighbours that it may apply to."""

    rule: Rule
    components: list[NodeOp]

    def is_fusable(self) -> bool:
        assigned = any(node["sink"] for node in self.components)
        return not assigned and self.rule(*self.components) is not None

    def fuse(self) -> None:
        first = self.components[0]
        assert first.parent is not None
        first.parent.insert_ops_before(self.rule(*self.components) or [], first)
        for node in self.components:
            erase(node)
