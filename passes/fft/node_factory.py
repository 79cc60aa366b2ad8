"""Decides each node's scheme from the target's lanes and caches, and gives it its children."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import inf, isqrt, prod
from typing import Any

from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.dialects.fft import Kind, NodeOp
from cinn_dialects.dialects.fft import Scheme as S
from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import ArgumentError
from cinn_dialects.passes.choices import choose
from cinn_dialects.passes.fft.costs import Costs, divisors, prime_factors
from cinn_dialects.passes.fft.fuse_shims import SHIMS, FuseShim, FuseType
from cinn_dialects.target import Target


@dataclass(frozen=True)
class NodeMetaData:
    """A transform to plan. The last of its `lengths` is the axis that is contiguous."""

    lengths: tuple[int, ...]
    kind: Kind = "c2c"
    precision: str = "f32"
    stride: Index | int = 1
    target: Target = field(default_factory=Target.host)

    @property
    def costs(self) -> Costs:
        return Costs(self.target, DTYPES[self.precision])

    @property
    def bytes(self) -> int:
        return prod(self.lengths) * DTYPES[self.precision].bytes * (2 if self.kind == "c2c" else 1)

    def has_tile(self, length: int) -> bool:
        """Whether one kernel transforms this length, and no convolution would do it much sooner."""
        return self.costs.tile(length) < 1.5 * self.costs.best(length)


class NodeFactory:
    """rocFFT's decisions for a CPU."""

    @staticmethod
    def decide_node_scheme(data: NodeMetaData) -> S:
        if data.kind != "c2c":
            return NodeFactory.decide_real_scheme(data)
        by_rank = (
            NodeFactory.decide_1d_scheme,
            NodeFactory.decide_2d_scheme,
            NodeFactory.decide_3d_scheme,
        )
        return by_rank[len(data.lengths) - 1](data)

    @staticmethod
    def decide_real_scheme(data: NodeMetaData) -> S:
        even = S.CS_REAL_TRANSFORM_EVEN, S.CS_REAL_2D_EVEN, S.CS_REAL_3D_EVEN
        odd = S.CS_REAL_TRANSFORM_USING_CMPLX, S.CS_2D_RC, S.CS_3D_RC
        return (odd if data.lengths[-1] % 2 else even)[len(data.lengths) - 1]

    @staticmethod
    def decide_1d_scheme(data: NodeMetaData) -> S:
        [n], costs = data.lengths, data.costs
        if data.stride != 1:
            return S.CS_KERNEL_STOCKHAM_BLOCK_CC if data.has_tile(n) else S.CS_L1D_TRT
        best = costs.best(n)
        options = (
            (S.CS_KERNEL_STOCKHAM, lambda: costs.rows(n)),
            (S.CS_L1D_CC, lambda: costs.columns_twice(n)[0]),
            (S.CS_L1D_CRT, lambda: costs.columns_then_rows(n)[0]),
            (S.CS_RADER, lambda: costs.rader(n)),
        )
        pick = next((scheme for scheme, cost in options if cost() == best), S.CS_BLUESTEIN)
        every = (*options, (S.CS_BLUESTEIN, lambda: costs.bluestein(n)[0]))
        return choose(n, "scheme", pick, lambda: (s for s, cost in every if cost() < 2.5 * best))

    @staticmethod
    def decide_2d_scheme(data: NodeMetaData) -> S:
        if NodeFactory.use_cs_2d_single(data):
            return S.CS_2D_SINGLE
        return S.CS_2D_RC if NodeFactory.use_cs_2d_rc(data) else S.CS_2D_RTRT

    @staticmethod
    def decide_3d_scheme(data: NodeMetaData) -> S:
        if NodeFactory.use_cs_3d_rc(data):
            return S.CS_3D_RC
        if NodeFactory.use_cs_3d_block_rc(data):
            return S.CS_3D_BLOCK_RC
        plane = replace(data, lengths=data.lengths[1:])
        return S.CS_3D_RTRT if NodeFactory.use_cs_2d_rc(plane) else S.CS_3D_TRTRTR

    @staticmethod
    def use_cs_2d_single(data: NodeMetaData) -> bool:
        """Whether one thread does a whole transform, which stays in its first cache."""
        return data.bytes <= data.target.l1 and NodeFactory.use_cs_2d_rc(data)

    @staticmethod
    def use_cs_2d_rc(data: NodeMetaData) -> bool:
        return data.has_tile(data.lengths[0])

    @staticmethod
    def use_cs_3d_rc(data: NodeMetaData) -> bool:
        """Short rows leave the lanes of the middle axis idle, and rotations would fill them."""
        idle = (
            data.lengths[-1] < data.costs.lanes // 2 and NodeFactory.count_3d_sbrc_nodes(data) == 3
        )
        return data.has_tile(data.lengths[0]) and not idle

    @staticmethod
    def use_cs_3d_block_rc(data: NodeMetaData) -> bool:
        return NodeFactory.count_3d_sbrc_nodes(data) >= 2

    @staticmethod
    def count_3d_sbrc_nodes(data: NodeMetaData) -> int:
        """How many axes one kernel can both transform and rotate."""
        return sum(map(data.has_tile, data.lengths))

    @staticmethod
    def map_1d_length(data: NodeMetaData) -> int:
        """The length of the columns of a large transform, in its precision. 0 if it has none."""
        [n], costs = data.lengths, data.costs
        for cost, factor in (costs.columns_twice(n), costs.columns_then_rows(n)):
            if cost < inf:
                return factor
        return max((d for d in divisors(n)[1:] if d <= isqrt(n)), default=0)

    @staticmethod
    def create_node_from_scheme(scheme: S, data: NodeMetaData, factor: int = 0) -> NodeOp:
        """A node of that scheme, whose children are not decided yet."""
        node = NodeOp(scheme, data.lengths, kind=data.kind, stride=data.stride)
        if reason := _unfit(scheme, data):
            what = f"the {data.kind} transform of {' x '.join(map(str, data.lengths))}"
            raise ArgumentError(f"{scheme} cannot do {what}: {reason}")
        if scheme.is_leaf:
            n, costs = data.lengths[0], data.costs
            return node.set(
                radices=choose(n, "radices", costs.butterflies(n)[1], lambda: costs.good_radices(n))
            )
        if scheme in (S.CS_L1D_CC, S.CS_L1D_CRT, S.CS_L1D_TRTRT):
            [n], pick = data.lengths, NodeFactory.map_1d_length(data)
            factor = factor or choose(
                n, f"{scheme}_factor", pick, lambda: _factors_near(pick, scheme, data)
            )
            if not 1 < factor < data.lengths[0] or data.lengths[0] % factor:
                raise ArgumentError(f"{scheme} needs a factor of {data.lengths[0]}, not {factor}")
        elif scheme == S.CS_BLUESTEIN:
            padded = data.costs.paddings(data.lengths[0])
            factor = factor or choose(
                data.lengths[0], "padding", padded[0][1], lambda: (m for _, m in padded[:6])
            )
            if factor < 2 * data.lengths[0] - 1:
                raise ArgumentError(f"a convolution of {factor} is too short for {data.lengths[0]}")
        node.set(factor=factor).body.block.add_ops(_children(node, data))
        return node

    @staticmethod
    def create_explicit_node(data: NodeMetaData) -> NodeOp:
        return NodeFactory.create_node_from_scheme(NodeFactory.decide_node_scheme(data), data)

    @staticmethod
    def create_fuse_shim(type: FuseType, components: list[NodeOp]) -> FuseShim:
        return FuseShim(SHIMS[type], components)


_RANKS = {
    **dict.fromkeys((S.CS_2D_SINGLE, S.CS_2D_RC, S.CS_2D_RTRT, S.CS_REAL_2D_EVEN), 2),
    **dict.fromkeys(
        (S.CS_3D_RC, S.CS_3D_BLOCK_RC, S.CS_3D_RTRT, S.CS_3D_TRTRTR, S.CS_REAL_3D_EVEN), 3
    ),
}
_OF_COLUMNS = (S.CS_KERNEL_STOCKHAM_BLOCK_CC, S.CS_L1D_TRT)


def _factors_near(pick: int, scheme: S, data: NodeMetaData) -> list[int]:
    [n], tile = data.lengths, data.costs.tile
    usable = (
        d
        for d in divisors(n)[1:-1]
        if tile(d) < inf and (scheme != S.CS_L1D_CC or tile(n // d) < inf)
    )
    return sorted(usable, key=lambda d: max(d / pick, pick / d))[:12]


def _unfit(scheme: S, data: NodeMetaData) -> str | None:
    n = data.lengths[-1]
    is_real, either = scheme.startswith("REAL"), scheme in (S.CS_2D_SINGLE, S.CS_2D_RC, S.CS_3D_RC)
    if scheme.is_leaf and scheme not in (S.CS_KERNEL_STOCKHAM, *_OF_COLUMNS):
        return "it is only a part of a transform"
    if len(data.lengths) != _RANKS.get(scheme, 1):
        return f"it is for {_RANKS.get(scheme, 1)}-D transforms"
    if not either and is_real != (data.kind != "c2c"):
        return f"it is for {'real' if is_real else 'complex'} data"
    if data.stride != 1 and scheme not in _OF_COLUMNS:
        return "it is for the last axes of an array"
    if scheme.endswith("EVEN") and n % 2:
        return "the last length must be even"
    if scheme == S.CS_RADER and (n < 3 or prime_factors(n) != (n,)):
        return "the length must be an odd prime"
    if scheme.is_leaf and data.costs.tile(n) == inf:
        return f"a kernel takes up to {data.costs.longest_tile} points, and primes up to 127"
    return None


def _open(*lengths: int, **settings: Any) -> NodeOp:
    return NodeOp(S.CS_NONE, lengths, **settings)


def _turn(rows: Index | int, columns: Index | int) -> NodeOp:
    return NodeOp(S.CS_KERNEL_TRANSPOSE, [rows], stride=columns)


def _children(node: NodeOp, data: NodeMetaData) -> list[NodeOp]:
    scheme, factor, kind = node.scheme, node["factor"], data.kind
    *outer, n = data.lengths

    def leaf(scheme: S, **settings: Any) -> NodeOp:
        return NodeOp(scheme, [n], **settings)

    def columns(length: int, stride: int) -> NodeOp:
        part = replace(data, lengths=(length,), stride=stride)
        return NodeFactory.create_node_from_scheme(S.CS_KERNEL_STOCKHAM_BLOCK_CC, part)

    if scheme in (S.CS_L1D_CC, S.CS_L1D_CRT, S.CS_L1D_TRTRT):
        d, m = factor, n // factor
        rows = [_open(m, count=d), _turn(d, m)]
        if scheme == S.CS_L1D_TRTRT:
            twiddle = NodeOp(S.CS_KERNEL_TWIDDLE, [m], stride=d, twiddled=True)
            return [_turn(d, m), _open(d, count=m), twiddle, _turn(m, d), *rows]
        if scheme == S.CS_L1D_CC:
            radices = columns(m, d)["radices"]
            rows = [NodeOp(S.CS_KERNEL_STOCKHAM_BLOCK_RC, [m], stride=d, radices=radices)]
        return [columns(d, m), NodeOp(S.CS_KERNEL_TWIDDLE, [d], stride=m, twiddled=True), *rows]
    if scheme == S.CS_L1D_TRT:
        return [_turn(n, data.stride), _open(n, count=data.stride), _turn(data.stride, n)]
    if scheme in (S.CS_BLUESTEIN, S.CS_RADER):
        names = (
            ("PAD_MUL", "FFT_MUL", "RES_MUL")
            if factor
            else ("RADER_PERMUTE", "RADER_MUL", "RADER_UNPERMUTE")
        )
        enter, middle, leave = (leaf(S(f"KERNEL_{name}"), factor=factor or n - 1) for name in names)
        return [enter, _open(factor or n - 1), middle, _open(factor or n - 1), leave]
    if scheme == S.CS_REAL_TRANSFORM_EVEN and kind == "r2c":
        return [_open(n // 2), leaf(S.CS_KERNEL_R_TO_CMPLX)]
    if scheme == S.CS_REAL_TRANSFORM_EVEN:
        return [leaf(S.CS_KERNEL_CMPLX_TO_R), _open(n // 2)]
    if scheme == S.CS_REAL_TRANSFORM_USING_CMPLX and kind == "r2c":
        return [leaf(S.CS_KERNEL_COPY_R_TO_CMPLX), _open(n), leaf(S.CS_KERNEL_COPY_CMPLX_TO_HERM)]
    if scheme == S.CS_REAL_TRANSFORM_USING_CMPLX:
        return [leaf(S.CS_KERNEL_COPY_HERM_TO_CMPLX), _open(n), leaf(S.CS_KERNEL_COPY_CMPLX_TO_R)]
    first, whole = outer[0], prod(data.lengths)
    if scheme == S.CS_3D_BLOCK_RC:
        steps = (
            (_open(each, count=whole // each), _turn(whole // each, each))
            for each in data.lengths[::-1]
        )
        return [each for step in steps for each in step]
    if scheme == S.CS_3D_TRTRTR:
        steps = (
            (_turn(each, whole // each), _open(each, count=whole // each)) for each in data.lengths
        )
        return [each for step in steps for each in step]
    inner, width = _open(*data.lengths[1:], kind=kind, count=first), prod(node.spectrum[1:])
    if scheme in (S.CS_2D_RTRT, S.CS_3D_RTRT):
        return [inner, _turn(first, width), _open(first, count=width), _turn(width, first)]
    return [inner, _open(first, stride=width)][:: -1 if kind == "c2r" else 1]
