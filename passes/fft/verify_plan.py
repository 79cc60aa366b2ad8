"""Refuses a tree, such as one edited by hand, whose nodes do not compute what their parents say.

Whatever has been fused, a node's children must spell out the same steps as those that its scheme
starts with. Routines check no bounds, so this is also what keeps them inside their buffers.
"""

from __future__ import annotations

from itertools import zip_longest
from typing import Literal, NoReturn

from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.fft import NodeOp, PlanOp
from cinn_dialects.dialects.fft import Scheme as S
from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import ArgumentError, located
from cinn_dialects.passes.fft.node_factory import NodeFactory, NodeMetaData
from cinn_dialects.passes.fft.planning import assign_buffers
from cinn_dialects.passes.fft.row_leaves import row_floats
from cinn_dialects.passes.fft.tile_leaves import TILE_LEAVES
from cinn_dialects.target import Target

_CC, _RC, _CR = (S(f"KERNEL_STOCKHAM_BLOCK_{ends}") for ends in ("CC", "RC", "CR"))
# The schemes that may have each of these settings.
_HOLDERS = {
    "twiddled": (_CC, S.CS_KERNEL_TRANSPOSE, S.CS_KERNEL_TWIDDLE),
    "gives_tiles": (_CC,),
    "takes_tiles": (_RC,),
}
_FACTORED = (S.CS_L1D_CC, S.CS_L1D_CRT, S.CS_L1D_TRTRT, S.CS_BLUESTEIN)


def _refuse(node: NodeOp, what: str, help: str = "") -> NoReturn:
    lengths = " x ".join(map(str, node.extents.data))
    raise ArgumentError(f"{node.scheme} of {lengths} {what}", location_of(node), help=help)


def _steps(node: NodeOp) -> list[str]:
    """What a node does to one item of its parent, with nothing fused, in words."""
    scheme, kind, count, stride = node.scheme, node["kind"], node["count"], node["stride"]
    n, items = " x ".join(map(str, node.extents.data)), Index.of(count) * stride
    many = "" if count == 1 else f", {count} times"

    def turn(rows: object, columns: object) -> list[str]:
        is_moved = "1" not in (str(rows), str(columns))
        return [f"a transposition of {rows} x {columns}{many}"] * is_moved

    twiddle = [f"twiddles on {n} x {stride}{many}"] * node["twiddled"]
    if scheme == S.CS_KERNEL_STOCKHAM and kind != "c2c":
        half, odd = divmod(node.lengths[0], 2)
        mirror = S.CS_KERNEL_R_TO_CMPLX if kind == "r2c" else S.CS_KERNEL_CMPLX_TO_R
        if odd:
            _refuse(node, "cannot be real, since its length is odd")
        parts = NodeOp(scheme, [half], count=count), NodeOp(mirror, node.lengths)
        return [step for part in parts[:: 1 if kind == "r2c" else -1] for step in _steps(part)]
    if scheme == S.CS_KERNEL_TRANSPOSE:
        return [*twiddle, *turn(n, stride)]
    if scheme == S.CS_KERNEL_TWIDDLE:
        return twiddle or ["a copy"]
    if scheme.is_leaf and "STOCKHAM" not in scheme:
        return [f"{scheme} of {n} x {stride} with the factor {node['factor']}{many}"]
    before, after = turn(n, stride) * (scheme != _RC), turn(stride, n) * (scheme != _CR)
    return [*before, f"{items} {kind} of {n}", *after, *twiddle]


def _check_leaf(node: NodeOp) -> None:
    is_rows = node.scheme == S.CS_KERNEL_STOCKHAM
    if node.children or len(node.lengths) != 1:
        _refuse(node, "is a kernel, which has one length and no children")
    if node["stride"] != 1 if is_rows else node["kind"] != "c2c":
        _refuse(node, f"cannot be {node['kind']} with a stride of {node['stride']}")
    if 1 in node["radices"]:
        _refuse(node, f"cannot have the radices {node['radices']}")


def _check_children(node: NodeOp, precision: str, target: Target) -> None:
    if not node.children:
        _refuse(node, "has no children", "run cinn-fft-decide on a node with no buffers.")
    if bool(node["factor"]) != (node.scheme in _FACTORED):
        _refuse(node, f"cannot have the factor {node['factor']}")
    data = NodeMetaData(node.lengths, node["kind"], precision, node["stride"], target)
    with located(location_of(node)):
        fresh = NodeFactory.create_node_from_scheme(node.scheme, data, node["factor"])
    wanted, found = (
        [s for child in each.children for s in _steps(child)] for each in (fresh, node)
    )
    for needed, given in zip_longest(wanted, found, fillvalue="nothing"):
        if needed != given:
            _refuse(node, f"needs {needed} where its children do {given}")
    children = node.children
    for first, second in zip([None, *children], [*children, None]):
        if bool(first and first["gives_tiles"]) != bool(second and second["takes_tiles"]):
            _refuse(node, "needs a child that takes tiles just after each that gives them")
        is_joined = first and second and first["twiddled"] and first.lengths == (second["stride"],)
        if first and first["gives_tiles"] and not is_joined:
            _refuse(first, "gives tiles only with twiddles, and to rows as many as its points")
    _check_sizes(node)


def _floats(node: NodeOp, side: Literal["source", "sink"]) -> Index:
    """In one item of its parent, without the padding of tiles."""
    if node.scheme == S.CS_KERNEL_TRANSPOSE:
        return 2 * node.extents.data[0] * node["stride"] * node["count"]
    is_row = node.scheme.is_leaf and node.scheme not in TILE_LEAVES
    return (Index.of(row_floats(node, side)) if is_row else node.floats(side)) * node["count"]


def _check_sizes(node: NodeOp) -> None:
    """A transposition of one row is no step, but it still moves memory."""
    present = node.floats("source")
    for child in node.children:
        if (taken := _floats(child, "source")) != present:
            _refuse(child, f"takes {taken} floats, and is given {present}")
        present = _floats(child, "sink")


def _nodes(root: NodeOp) -> list[NodeOp]:
    return [op for op in root.walk() if isinstance(op, NodeOp)]


def verify_plan(plan: PlanOp, target: Target) -> None:
    root = plan.root
    for node in _nodes(root):
        for setting, schemes in _HOLDERS.items():
            if node[setting] and (node is root or node.scheme not in schemes):
                _refuse(node, f"cannot have {setting} here")
        if node.scheme.is_leaf:
            _check_leaf(node)
    if root.scheme.is_leaf and (
        root.scheme not in (S.CS_KERNEL_STOCKHAM, _CC) or root["kind"] != "c2c"
    ):
        _refuse(root, "is only a part of a transform")
    for node in (node for node in _nodes(root) if not node.scheme.is_leaf):
        _check_children(node, plan.dtype.name, target)
    assign_buffers(assigned := root.clone())
    for node, right in zip(_nodes(root), _nodes(assigned)):
        if (node["source"], node["sink"]) != (right["source"], right["sink"]):
            buffers = f"needs the source {right['source']} and the sink {right['sink']}"
            _refuse(node, buffers, "run cinn-fft-assign-buffers.")
