"""The passes that grow a plan's tree, fuse its leaves, and give each node its two buffers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.fft import NodeOp, PlanOp, Scheme
from cinn_dialects.errors import located
from cinn_dialects.passes.fft.fuse_shims import FuseShim, FuseType
from cinn_dialects.passes.fft.node_factory import NodeFactory, NodeMetaData
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase

_WHOLE_TRANSFORMS = (Scheme.CS_KERNEL_STOCKHAM, Scheme.CS_KERNEL_STOCKHAM_BLOCK_CC)


class DecideSchemes(Pattern[PlanOp]):
    matches = PlanOp

    def rewrite(self, op: PlanOp, rewriter: PatternRewriter) -> None:
        waiting, target = [op.root], loops.target_of(op)
        while waiting:
            node = waiting.pop()
            is_bare = not node.children and not node["radices"] and not node["sink"]
            if is_bare and (
                not node.scheme.is_leaf or node.scheme in _WHOLE_TRANSFORMS or node is op.root
            ):
                data = NodeMetaData(
                    node.lengths, node["kind"], op.dtype.name, node["stride"], target
                )
                with located(location_of(node)):
                    forced = node.scheme != Scheme.CS_NONE
                    scheme = node.scheme if forced else NodeFactory.decide_node_scheme(data)
                    grown = NodeFactory.create_node_from_scheme(scheme, data, node["factor"])
                assert node.parent is not None
                node.parent.insert_op_before(grown.set(count=node["count"]), node)
                erase(node)
                node = grown
            waiting += node.children


class Fuse(Pattern[NodeOp]):
    matches = NodeOp

    def rewrite(self, op: NodeOp, rewriter: PatternRewriter) -> None:
        for type in FuseType:
            while shim := next(self._shims(op, type), None):
                shim.fuse()

    @staticmethod
    def _shims(op: NodeOp, type: FuseType) -> Iterator[FuseShim]:
        shims = (NodeFactory.create_fuse_shim(type, list(pair)) for pair in pairwise(op.children))
        return (shim for shim in shims if shim.is_fusable())


def _runs_in_place(node: NodeOp) -> bool:
    """Whether it has read all of a part before it writes that part."""
    if node["kind"] != "c2c" or node["gives_tiles"] or node.scheme == Scheme.CS_RADER:
        return False
    if node.scheme.is_leaf:
        return node.scheme in (*_WHOLE_TRANSFORMS, Scheme.CS_KERNEL_TWIDDLE)
    return len(node.children) > 1 or all(map(_runs_in_place, node.children))


def _assign(node: NodeOp, in_place: bool) -> None:
    """From the last child back: a result lies where the next one will, if that can overwrite it."""
    children, sink = node.children, "out"
    # Rader's steps reach back into their parent's two ends.
    keeps_apart = node.scheme == Scheme.CS_RADER
    for at, child in reversed(list(enumerate(children))):
        source = sink if _runs_in_place(child) else "t1" if sink == "t0" else "t0"
        overwrites_input = at == 1 and in_place and not _runs_in_place(children[0])
        if source == "out" and (keeps_apart or overwrites_input):
            source = "t0"
        child.set(source=source if at else "in", sink=sink)
        same = child["source"] == sink or (in_place and (child["source"], sink) == ("in", "out"))
        _assign(child, same)
        sink = source


def assign_buffers(root: NodeOp) -> None:
    _assign(root.set(source="in", sink="out"), False)


class AssignBuffers(Pattern[PlanOp]):
    matches = PlanOp

    def rewrite(self, op: PlanOp, rewriter: PatternRewriter) -> None:
        assign_buffers(op.root)


@dataclass(frozen=True)
class DecideSchemesPass(PatternPass):
    """Gives each node of a plan a scheme, unless it was forced to one, and its children."""

    name = "cinn-fft-decide"

    def patterns(self) -> list[RewritePattern]:
        return [DecideSchemes()]


@dataclass(frozen=True)
class FusePass(PatternPass):
    """Folds transpositions, twiddles and the steps of real transforms into their neighbours."""

    name = "cinn-fft-fuse"

    def patterns(self) -> list[RewritePattern]:
        return [Fuse()]


@dataclass(frozen=True)
class AssignBuffersPass(PatternPass):
    """Gives each node a source and a sink: its parent's, or one of two temporaries."""

    name = "cinn-fft-assign-buffers"

    def patterns(self) -> list[RewritePattern]:
        return [AssignBuffers()]
