"""Rough figures for decisions that change only speed: trip counts, and the size of code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, ModuleOp
from xdsl.ir import Block, Operation

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.index import Index

# What a symbolic size is taken to be.
TYPICAL_SIZE = 1000
# The module attribute that has other guesses, for the functions that a graph has become.
TYPICAL_SIZES = "loops.typical_sizes"
_IMAGE_SIDE, _SEQUENCE = 512, 128
_guesses: ContextVar[Mapping[str, int]] = ContextVar("typical sizes", default=MappingProxyType({}))


def typical(index: Index, values: dict[str, int] | None = None) -> int:
    return index.evaluate(defaultdict(lambda: TYPICAL_SIZE, {**_guesses.get(), **(values or {})}))


def guesses_in(module: ModuleOp) -> dict[str, int]:
    for graph in (op for op in module.ops if op.name == "mir.graph"):
        return graph.usual_sizes(_IMAGE_SIDE, _SEQUENCE)
    saved = module.attributes.get(TYPICAL_SIZES)
    pairs = saved.data.items() if isinstance(saved, DictionaryAttr) else ()
    return {name: each.value.data for name, each in pairs if isinstance(each, IntegerAttr)}


@contextmanager
def guessing(module: ModuleOp) -> Iterator[None]:
    """Makes `typical` go by a module's guesses."""
    token = _guesses.set(guesses_in(module))
    try:
        yield
    finally:
        _guesses.reset(token)


def enclosing_loops(op: Operation) -> list[loops.ForOp]:
    """Outermost first."""
    found = []
    while (parent := op.parent_op()) is not None:
        found += [parent] if isinstance(parent, loops.ForOp) else []
        op = parent
    return found[::-1]


def middle(loop: loops.ForOp, values: dict[str, int]) -> dict[str, int]:
    """Some values of variables, and that of a loop's at an iteration half-way through it."""
    start, stop = typical(loop.start.data, values), typical(loop.stop.data, values)
    return values | {loop.variable.data: (start + max(stop - 1, start)) // 2}


def middle_of_nest(op: Operation) -> dict[str, int]:
    values: dict[str, int] = {}
    for loop in enclosing_loops(op):
        values = middle(loop, values)
    return values


def nominal_extent(loop: loops.ForOp) -> int | None:
    """The constant that limits a loop's extent, such as the 8 of `min(8, N - 8 * i)`."""
    start, stop = loop.start.data, loop.stop.data
    limits = stop.atom.args if stop.atom and stop.atom.kind == "min" else (stop,)
    floors = start.atom.args if start.atom and start.atom.kind == "max" else (start,)
    gaps = [gap.const for a in limits for b in floors if not (gap := a - b).terms]
    return min(gaps) if gaps else None


def lanes_in_square(loop: loops.ForOp) -> loops.ForOp | None:
    """The vector loop that is all of a loop's body and has the same constant extent, if any."""
    inner = loop.body.block.first_op
    if not isinstance(inner, loops.ForOp) or inner.kind.data != "vector" or inner.next_op:
        return None
    same = nominal_extent(inner) == nominal_extent(loop) is not None
    return inner if same and loop.kind.data != "parallel" and inner.start.data == 0 else None


def weighted(
    block: Block, values: dict[str, int], runs: float = 1, around: tuple[loops.ForOp, ...] = ()
) -> Iterator[tuple[Operation, float, tuple[loops.ForOp, ...], dict[str, int]]]:
    """Each op in a block with how often it runs, the loops on the way, and their middles."""
    for op in block.ops:
        if isinstance(op, loops.ForOp):
            trips = runs * max(typical(op.extent, values), 1)
            inner = list(weighted(op.body.block, middle(op, values), trips, (*around, op)))
            yield op, max([trips, *(each[1] for each in inner)]), around, values
            yield from inner
        else:
            yield op, runs, around, values
            for region in op.regions:
                yield from weighted(region.block, values, runs, around)


def code_size(block: Block) -> int:
    """About how many operations the C compiler sees once it has unrolled."""
    size = 0
    for op in block.ops:
        copies = 1
        if isinstance(op, loops.ForOp) and op.kind.data in ("unroll", "vector"):
            copies = min(nominal_extent(op) or 1, 64)
            copies = -(-copies // 16) if op.kind.data == "vector" else copies
        own = 12 if op.name.startswith("math.") else 1
        size += own + copies * sum(code_size(region.block) for region in op.regions)
    return size
