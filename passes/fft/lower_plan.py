"""Lowers a plan to a driver of loops and calls, and an entry point that gives it its tables.

A node's items go through all its children a few at a time, so that they stay in one core's cache.
Only where there are too few for the threads does a team work on one item together.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import log2, prod

from xdsl.ir import Block, Region
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import ConditionAttr, location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.dialects.fft import BATCH, COLUMNS, NodeOp, PlanOp, Scheme
from cinn_dialects.dialects.index import Index, minimum, var
from cinn_dialects.errors import ArgumentError, located
from cinn_dialects.passes.fft.calls import Pointer, Program, Site
from cinn_dialects.passes.fft.row_leaves import RowLeaf, row_floats
from cinn_dialects.passes.fft.tile_leaves import TILE_LEAVES, lower_tiles, tile_floats
from cinn_dialects.passes.fft.verify_plan import verify_plan
from cinn_dialects.passes.fft.writer import FACTORS
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase

# In bytes: one item that is worth a team's barriers, and one that is too large for each to copy.
_WORTH_A_TEAM, _ALWAYS_A_TEAM = 192 << 10, 16 << 20
# In bytes times the logarithm of the length: work that is worth waking the threads.
_WORTH_THREADS = 400_000
FACTOR_COUNT = 12


def _floats(node: NodeOp, side: str, lanes: int) -> Index:
    if node.scheme in TILE_LEAVES:
        return tile_floats(node, side, lanes)
    if node.scheme.is_leaf:
        return Index.of(row_floats(node, side))
    return node.floats("sink" if side == "sink" else "source")


def _block(node: NodeOp, lanes: int) -> int:
    """How many items fill the lanes of all that is below a node."""
    if node.scheme == Scheme.CS_KERNEL_STOCKHAM:
        return lanes
    counts = ((_block(child, lanes), typical(Index.of(child["count"]))) for child in node.children)
    return max((-(-block // count) for block, count in counts), default=1)


def _item_bytes(node: NodeOp, program: Program) -> int:
    sides = ((each, side) for each in (node, *node.children) for side in ("source", "sink"))
    return max(typical(_floats(*each, program.lanes)) for each in sides) * program.dtype.bytes


def _too_few(node: NodeOp, items: Index, program: Program) -> list[Index] | None:
    """When a team should share each item, or None for never."""
    size, threads = _item_bytes(node, program), program.target.threads
    if (
        node.scheme.is_leaf
        or node.scheme == Scheme.CS_2D_SINGLE
        or size < _WORTH_A_TEAM
        or threads == 1
    ):
        return None
    is_open = Index.of(node["stride"]).terms
    return [] if size > _ALWAYS_A_TEAM or is_open else [4 * threads - items, items % threads - 1]


def _lower(
    site: Site,
    node: NodeOp,
    ends: tuple[Pointer, Pointer],
    items: Index,
    together: bool | None = None,
) -> None:
    program, lanes = site.program, site.program.lanes
    if not node["sink"] or not (node.children or node.scheme.is_leaf):
        raise ArgumentError(f"{node.scheme} has no children or no buffers yet", location_of(node))
    if node.scheme in TILE_LEAVES:
        return lower_tiles(site, node, *ends, items)
    if together is None:
        condition = _too_few(node, items, program)
        together = condition is not None and all(
            not each.terms and each.const >= 0 for each in condition
        )
    block = 1 if site.team and together else _block(node, lanes)
    with site.loop("item", items.ceildiv(block), shared=not together) as (inner, number):
        sides = zip(ends, ("source", "sink"))
        source, sink = (end.at(number * block * _floats(node, side, lanes)) for end, side in sides)
        taken = Index.of(1) if block == 1 else minimum(items - number * block, block)
        _lower_children(inner, node, (source, sink), taken, block)


def _lower_children(
    site: Site, node: NodeOp, ends: tuple[Pointer, Pointer], items: Index, most: int
) -> None:
    children, lanes = node.children, site.program.lanes
    buffers = {"in": ends[0], "out": ends[1]._replace(outermost=False)}
    for name in sorted({child["sink"] for child in children} - {"out"}):
        sizes = (_floats(c, "sink", lanes) * c["count"] for c in children if c["sink"] == name)
        buffers[name] = site.buffer("between", most * max(sizes, key=typical))
    for child in children:
        if child["source"] not in buffers:
            raise ArgumentError(f"nothing writes the buffer {child['source']}", location_of(child))
        own = buffers[child["source"]], ends[1] if child is children[-1] else buffers[child["sink"]]
        if child.scheme.is_leaf and child.scheme not in TILE_LEAVES:
            RowLeaf(site, child, *own, items).lower(ends)
        else:
            _lower(site, child, own, items * child["count"])


def _driver(plan: PlanOp, program: Program) -> Block:
    root, batch, body = plan.root, var(BATCH), Block()
    ends = Pointer("x", outermost=True), Pointer("y", outermost=True)
    condition, build = _too_few(root, batch, program), Builder(body)
    ways = [(build, condition is not None)]
    if condition:
        branch = build.insert(compute.IfOp(build.test(condition)))
        ways = [
            (Builder(region.block), together)
            for region, together in zip(branch.regions, (True, False))
        ]
    work = batch * root.floats("sink") * round(program.dtype.bytes * log2(2 * prod(root.lengths)))
    for place, together in ways:
        threads = place.insert(loops.ThreadsOp(regions=[Region(Block())]))
        threads.worth = ConditionAttr((work - _WORTH_THREADS,))
        _lower(Site(program, Builder(threads.body.block), True), root, ends, batch, together)
        if isinstance(last := threads.body.block.last_op, loops.BarrierOp):
            erase(last)
    return body


def _functions(plan: PlanOp, program: Program) -> list[loops.FuncOp]:
    root, name, dtype, body = plan.root, plan.sym_name.data, plan.dtype, _driver(plan, program)
    sizes = [BATCH, *([COLUMNS] if Index.of(root["stride"]).terms else [])]
    driver, entry = (loops.FuncOp(each, sizes, ["y"]) for each in (f"run_{name}", name))
    for func in (driver, entry):
        build = Builder(func.body.block)
        build.insert(loops.BufferOp("input", "x", [var(BATCH), root.floats("source")], dtype))
        build.insert(loops.BufferOp("input", FACTORS, [Index.of(FACTOR_COUNT)], dtype))
        for key, array in program.tables.items():
            element = next(each for each in DTYPES.values() if each.numpy == array.dtype)
            table = loops.BufferOp(
                "input" if func is driver else "constant", key, [Index.of(array.size)], element
            )
            build.insert(table if func is driver else table.hold(array))
        build.insert(loops.BufferOp("output", "y", [var(BATCH), root.floats("sink")], dtype))
    driver.body.block.add_ops([body.detach_op(op) for op in list(body.ops)])
    entry.body.block.add_op(
        loops.CallOp(driver.sym_name.data, ["x", FACTORS, *program.tables], ["y"])
    )
    return [driver, entry]


class LowerPlan(Pattern[PlanOp]):
    matches = PlanOp

    def rewrite(self, op: PlanOp, rewriter: PatternRewriter) -> None:
        program = Program(op.dtype, loops.target_of(op))
        with located(location_of(op)):
            verify_plan(op, program.target)
            functions = _functions(op, program)
        assert op.parent is not None
        present = {each.sym_name.data for each in op.parent.ops if isinstance(each, loops.FuncOp)}
        routines = [func for name, func in program.routines.items() if name not in present]
        rewriter.replace(op, [*routines, *functions], [])


@dataclass(frozen=True)
class LowerPlanPass(PatternPass):
    """Turns each plan into loops that call routines, and an entry point that holds its tables."""

    name = "cinn-fft-lower"

    def patterns(self) -> list[RewritePattern]:
        return [LowerPlan()]
