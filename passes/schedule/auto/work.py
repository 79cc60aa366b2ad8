"""What the rules know of a stage: its extents, how its reads move with each axis, and its cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from xdsl.ir import Operation

from cinn_dialects.dialects import compute, loops, reductions
from cinn_dialects.dialects.attributes import indices_in
from cinn_dialects.dialects.dtypes import dtype_of
from cinn_dialects.dialects.index import ONE, ZERO, Index, var
from cinn_dialects.dialects.operations import BINARY_MATHS, UNARY_MATHS, constant_of, operation_of
from cinn_dialects.dialects.vectors import PAIR_BYTES
from cinn_dialects.passes.dots import DOTS
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.schedule.formula import Formula
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.target import Target

# In vector instructions, of which a core runs about two in a cycle.
_COSTS = dict.fromkeys([*UNARY_MATHS, *BINARY_MATHS], 200.0)
_SHORT_ROW_BYTES = 640
_COSTS |= {"exp": 12, "exp2": 11, "log": 24, "log2": 24, "tanh": 24, "erf": 26, "max": 2, "min": 2}
_COSTS |= {"div": 6, "sqrt": 9, "rsqrt": 15, "floordiv": 30, "mod": 30}
_COSTS |= {"round_bf16": 6, "pack_bf16": 12}
_COSTS |= dict.fromkeys(("floor", "ceil", "trunc", "round"), 1)


@dataclass(frozen=True)
class Read:
    op: compute.ReadOp
    shape: tuple[Index, ...]
    # The stage's axes on which its place depends, directly or through data.
    axes: frozenset[str]
    through_data: frozenset[str]
    # How often it runs for each term or element, inside reductions that were inlined.
    repeats: int

    @property
    def tensor(self) -> str:
        return self.op.tensor.data

    @property
    def subscripts(self) -> tuple[Index, ...]:
        return self.op.subscripts.data

    @property
    def bytes(self) -> int:
        return dtype_of(self.op.result).bytes

    @cached_property
    def offset(self) -> Index:
        offset, stride = ZERO, ONE
        for subscript, extent in zip(reversed(self.subscripts), reversed(self.shape)):
            offset, stride = offset + subscript * stride, stride * extent
        return offset

    def stride(self, axis: str) -> int | None:
        """In elements. A clamp counts as not being there; None is for an irregular step."""
        if axis not in self.axes or axis in self.through_data:
            return None if axis in self.axes else 0
        middle = dict.fromkeys(self.axes, 8)
        first, second, third = (typical(self.offset, middle | {axis: 8 + n}) for n in range(3))
        return second - first if second - first == third - second != 0 else None

    def dimension(self, axis: str) -> int | None:
        """The one dimension whose subscript is just this axis, give or take a constant."""
        found = [at for at, each in enumerate(self.subscripts) if axis in each.vars]
        plain = (
            len(found) == 1 and (atom := Index(self.subscripts[found[0]].terms).atom) and atom.name
        )
        return found[0] if plain else None


def cost_of(ops: Iterable[Operation]) -> float:
    """The arithmetic of some ops and all inside them. An add fuses with the multiply before it."""
    total = 0.0
    for op in ops:
        name = operation_of(op)
        inner = cost_of(each for r in op.regions for block in r.blocks for each in block.ops)
        if isinstance(op, compute.ReduceOp):
            total += (inner + 0.5) * prod(map(typical, op.axes.indices()))
        elif name in ("mul", *DOTS) and _feeds_an_add(op):
            total += 0.01
        elif name and constant_of(op.results[0]) is None:
            total += _COSTS.get(name, 1)
        elif _is_border(op):
            total += inner + 0.01  # most iterations are parted from it
        else:
            total += inner + isinstance(op, compute.IfOp | compute.CheckedOp)
    return total


def _is_border(op: Operation) -> bool:
    tested = isinstance(op, compute.IfOp) and isinstance(op.condition.owner, compute.TestOp)
    return tested and any(isinstance(each, compute.ReadOp) for each in op.regions[0].ops)


def _feeds_an_add(op: Operation) -> bool:
    user = op.results[0].get_user_of_unique_use()
    around = user.parent_op() if isinstance(user, compute.YieldOp) else None
    in_sum = isinstance(around, compute.ReduceOp) and around.kind.data == "sum"
    in_sum |= isinstance(user, loops.UpdateOp) and user.kind.data == "sum"
    return in_sum or (user is not None and operation_of(user) in ("add", "sub"))


class Work:
    """`extents` are estimates for symbolic sizes, and smaller where it runs block by block."""

    def __init__(self, plan: Plan, nest: Nest, target: Target) -> None:
        self.nest = nest
        self.name = nest.name
        self.target = target
        self.formula = Formula(nest.stage, nest.reduction)
        self.spatial = list(nest.stage.inner_variables())
        self.reducing = list(nest.reduction.inner_variables()) if nest.reduction else []
        self.extents: dict[str, int] = {}
        for name, extent in nest.axis_extents.items():
            self.extents[name] = max(
                typical(extent, {a: n - 1 for a, n in self.extents.items()}), 1
            )
        self.symbolic = {name for name, extent in nest.axis_extents.items() if extent.terms}
        # The axes whose extents have no limit. A triangle of constant size is symbolic but bounded.
        self.unbounded: set[str] = set()
        for name, extent in nest.axis_extents.items():
            if any(each in self.unbounded or each not in self.extents for each in extent.vars):
                self.unbounded.add(name)
        # The axes of which it computes only a part at a time.
        self.blocked: set[str] = set()
        # The axes that its lanes are meant for, which no group may cut into blocks.
        self.whole: set[str] = set()
        # A spatial axis that stands for several, which its operands' shapes do not show.
        self.fused_lanes: set[str] = set()
        # In a group: the innermost of those, and the part of the whole that one block is.
        self.row_axis: str | None = None
        self.block_share = 1.0
        lets = {op.variable.data: op for op in nest.stage.walk() if isinstance(op, compute.LetOp)}
        self.term_reads, self.result_reads = (
            self._distinct(plan, reads, lets)
            for reads in (self.formula.term_reads, self.formula.result_reads)
        )

    def block(self, axis: str, extent: int, is_row: bool = False) -> None:
        if is_row:
            self.row_axis, self.block_share = axis, min(extent / self.extents[axis], 1)
        self.extents[axis] = extent
        self.blocked.add(axis)

    def _distinct(
        self, plan: Plan, ops: Sequence[compute.ReadOp], lets: Mapping[str, compute.LetOp]
    ) -> list[Read]:
        reads = {}
        for op in ops:
            names = {name for each in op.subscripts.data for name in each.vars}
            data = {a for n in names if n in lets for a in self.formula.variables(lets[n].value)}
            repeats, outer = 1, op.parent_op()
            while outer is not None and outer is not self.nest.stage:
                if isinstance(outer, compute.ReduceOp) and outer is not self.nest.reduction:
                    repeats *= prod(map(typical, outer.axes.indices()))
                outer = outer.parent_op()
            axes = frozenset((names | data) & set(self.extents)) - self._paired(op)
            shape = plan.tensors[op.tensor.data].shape
            reads[op.tensor, op.subscripts] = Read(op, shape, axes, frozenset(data), repeats)
        return list(reads.values())

    def _paired(self, op: compute.ReadOp) -> set[str]:
        """The last axis, if it only picks one of a pair, which is as quick to broadcast as one."""
        if not self.reducing or not self.spatial or dtype_of(op.result).bytes != PAIR_BYTES // 2:
            return set()
        *rows, last = op.subscripts.data or (ZERO,)
        rest = (*rows, last - var(self.spatial[-1]) % 2)
        return {self.spatial[-1]}.difference(*(each.vars for each in rest))

    @property
    def reads(self) -> list[Read]:
        return self.term_reads + self.result_reads

    def count(self, axes: Iterable[str]) -> int:
        return prod(self.extents[axis] for axis in axes)

    def footprint(self, read: Read) -> int:
        """About how many bytes of a tensor the stage reads."""
        return (
            min(self.count(read.axes) * read.repeats, prod(map(typical, read.shape))) * read.bytes
        )

    @cached_property
    def step_cost(self) -> float:
        kind = self.nest.reduction.kind.data if self.nest.reduction else ""
        return {"": 0, "argmax": 6, "argmin": 6, "max": 2, "min": 2}.get(kind, 1)

    @cached_property
    def term_costs(self) -> dict[frozenset[str], float]:
        """The arithmetic of a term, by the axes on which it depends."""
        regions = self.nest.reduction.regions if self.nest.reduction else ()
        ends = [compute.yielded(region) for region in regions if region.blocks]
        costs: dict[frozenset[str], float] = defaultdict(float)
        axes: dict[object, frozenset[str]] = {}
        for op in dict.fromkeys(op for end in ends for op in self.formula.slice(end)):
            used = {
                name for inner in op.walk() for index in indices_in(inner) for name in index.vars
            }
            axes[op] = frozenset(used).union(*(axes[need] for need in self.formula.needs(op)))
            costs[axes[op].intersection(self.extents)] += cost_of([op])
        return costs

    @cached_property
    def term_size(self) -> int:
        """The ops of a term, with its inner reductions unrolled."""
        ops = sum(1 for _ in self.nest.reduction.walk()) if self.nest.reduction else 0
        return ops * max((min(read.repeats, 9) for read in self.term_reads), default=1)

    @property
    def term_cost(self) -> float:
        return self.step_cost + sum(self.term_costs.values())

    @property
    def has_short_rows(self) -> bool:
        """Whether a shifted load of a row would have to wait for the stores that just wrote it."""
        last = self.spatial[-1:]
        size = self.count(last) * self.nest.stage.dtype.bytes
        return size <= _SHORT_ROW_BYTES and not self.symbolic.intersection(last)

    @property
    def is_contraction(self) -> bool:
        # Along an axis of one, such as `keepdims` leaves, nothing is read again.
        return any(self.shared_operands(axis) for axis in self.spatial if self.count([axis]) > 1)

    @cached_property
    def result_cost(self) -> float:
        done = [self.nest.reduction] if self.nest.reduction else []
        return cost_of(self.formula.slice(self.formula.result, done))

    @cached_property
    def lanes(self) -> int:
        reduction = self.nest.reduction
        widths = [t.bytes for t in reductions.state_types(reduction)] if reduction else []
        for op in (reduction or self.nest.stage).walk():
            if op.results and not isinstance(
                op, compute.IndexOp | compute.CheckedOp | compute.ReduceOp
            ):
                varies = constant_of(op.results[0]) is None and not _is_subscript(op)
                widths += [dtype_of(op.results[0]).bytes] if varies else []
        return self.target.vector_bytes // max(widths or [self.nest.stage.dtype.bytes])

    @property
    def peak_cycles(self) -> float:
        """For its terms alone, on one core, with every lane and every unit busy."""
        return self.count(self.extents) * self.term_cost / self.lanes / 2

    @property
    def cycles(self) -> float:
        """A rough time on one core, once it is vectorised."""
        elements = self.count(self.spatial)
        moved = sum(map(self.footprint, self.reads)) + elements * self.nest.stage.dtype.bytes
        return self.peak_cycles + elements * self.result_cost / self.lanes / 2 + moved / 24

    @property
    def sums_floats(self) -> bool:
        reduction = self.nest.reduction
        return bool(
            reduction and reduction.kind.data == "sum" and dtype_of(reduction.result).is_float
        )

    def is_contiguous(self, outer: str, inner: str) -> bool:
        """Whether two axes can be run as one: every read steps through them without a gap."""
        if {outer, inner} & self.blocked or self.nest.layout:
            return False
        extent = self.nest.axis_extents[inner]
        for op in self.nest.stage.body.walk():
            used = {name for index in indices_in(op) for name in index.vars}
            if not isinstance(op, compute.ReadOp) and {outer, inner} & used:
                return False
        strides = [(read.offset.stride(outer), read.offset.stride(inner)) for read in self.reads]
        by_data = any({outer, inner} & read.through_data for read in self.reads)
        return not by_data and all(
            a is not None and b is not None and a == b * extent for a, b in strides
        )

    def sliding_axes(self, lanes: str, rows: Collection[str]) -> set[str]:
        """Those of a window that the lanes load along some rows. Unrolled, the rows share loads."""
        along = (read for read in self.term_reads if lanes in read.axes)
        windows = (s.vars for read in along for s in read.subscripts if s.vars.intersection(rows))
        return set(self.reducing).intersection(name for each in windows for name in each)

    def shared_operands(self, axis: str) -> list[Read]:
        """The reads of the term that a contraction makes again for each step along an axis."""
        return [
            read
            for read in self.term_reads
            if axis not in read.axes
            and read.axes.intersection(self.reducing)
            and read.axes.intersection(self.spatial)
        ]


def _is_subscript(op: Operation) -> bool:
    return all(isinstance(use.operation, compute.CheckedOp) for use in op.results[0].uses)
