"""Rewrites the body of a loop over the lanes of one vector as ops on vector values.

What is the same in every lane stays scalar. A condition that differs between lanes becomes a mask,
and no lane that is masked off touches memory that its own iteration would not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from xdsl.ir import Block, Operation, SSAValue

from cinn_dialects.dialects import compute, loops, reductions, vectors
from cinn_dialects.dialects.attributes import HoldsIndices
from cinn_dialects.dialects.builder import Builder, access
from cinn_dialects.dialects.conditions import certain, implied, variable_of
from cinn_dialects.dialects.dtypes import (
    I64,
    SIGNED_OF_BYTES,
    DType,
    dtype_of,
    lanes_of,
    type_of,
)
from cinn_dialects.dialects.index import Facts, Index, maximum, minimum, solve, var
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.errors import CinnError
from cinn_dialects.passes.loops.estimates import enclosing_loops
from cinn_dialects.passes.loops.lanes import Varying, narrow_type
from cinn_dialects.passes.loops.shuffles import MOST_SHUFFLED_VECTORS, load_by_shuffles

_ATOM_OPERATIONS = {"div": "floordiv", "mod": "mod", "min": "min", "max": "max", "mul": "mul"}


@dataclass(frozen=True)
class _Place:
    """Where ops are being built, which lanes run there, and what holds in all lanes."""

    build: Builder
    mask: SSAValue | None
    facts: Facts


class VectorBody:
    def __init__(self, loop: loops.ForOp, lanes: int, buffers: dict[str, loops.BufferOp]) -> None:
        self.loop = loop
        self.lanes = lanes
        self.buffers = buffers
        self.lane = loop.variable.data
        self.first = {self.lane: loop.start.data}
        self.varying = Varying(loop)
        self.copies: dict[SSAValue, SSAValue] = {}
        self.lets: dict[str, SSAValue] = {}
        self.counter: DType = I64
        self.tail: SSAValue | None = None
        # The buffers of which it loads unused elements, which may never have been written.
        self.overread: set[str] = set()

    def build(self, build: Builder, facts: Facts) -> None:
        """The loop has at most `lanes` iterations. Its scalar loads must be safe even with none."""
        start, stop = self.loop.start.data, self.loop.stop.data
        place = _Place(build, None, facts.declaring(self.lane, start, start + self.lanes))
        self.counter = SIGNED_OF_BYTES[min(self.varying.widest(place.facts), 8)]
        if not facts.proves(self.loop.extent - self.lanes):
            self.tail = self._test(place, stop - var(self.lane) - 1)
        self._block(self.loop.body.block, replace(place, mask=self.tail))

    def _vector(self, place: _Place, value: SSAValue) -> SSAValue:
        return place.build.broadcast(self.copies.get(value, value), self.lanes)

    def _at_first(self, place: _Place, index: Index) -> Index:
        return place.facts.simplify(index.substitute(self.first))

    def _block(self, block: Block, place: _Place) -> SSAValue | None:
        for op in block.ops:
            place.build.location = op.location
            if isinstance(op, compute.YieldOp):
                return self.copies.get(op.values[0], op.values[0])
            if isinstance(op, compute.LetOp):
                place = replace(place, facts=place.facts.declaring(*variable_of(op)[:3]))
            if (copy := self._op(op, place)) is not None:
                self.copies[op.results[0]] = copy
        return None

    def _op(self, op: Operation, place: _Place) -> SSAValue | None:
        build = place.build
        if isinstance(op, loops.ForOp):
            name, bounds = op.variable.data, (op.start.data, op.stop.data)
            inner = build.loop(op.kind.data, name, *bounds)
            return self._block(
                op.body.block, _Place(inner, place.mask, place.facts.declaring(name, *bounds))
            )
        if isinstance(op, compute.IfOp):
            return self._branch(op, place)
        if isinstance(op, loops.LoadOp):
            return self._load(place, op.buffer.data, op.subscripts.data)
        if self._statement(op, place):
            return None
        if op.results and op.results[0] in self.varying.values:
            return self._varying(op, place)
        operands = [self.copies.get(operand, operand) for operand in op.operands]
        if any(map(lanes_of, operands)):
            return self._varying(op, place)
        copy = build.insert(op.clone_without_regions(dict(zip(op.operands, operands))))
        return copy.results[0] if copy.results else None

    def _statement(self, op: Operation, place: _Place) -> bool:
        """Builds an op that has no value and differs between lanes. False if it is not one."""
        if isinstance(op, loops.StoreOp):
            self._store(place, self._vector(place, op.value), op.buffer.data, op.subscripts.data)
        elif isinstance(op, loops.UpdateOp):
            self._update(op, place)
        elif isinstance(op, compute.LetOp) and op.variable.data in self.varying.variables:
            self.lets[op.variable.data] = self._vector(place, op.value)
        else:
            return isinstance(op, loops.PrefetchOp) and self.varying.uses_lane(op)
        return True

    def _varying(self, op: Operation, place: _Place) -> SSAValue:
        build = place.build
        if isinstance(op, compute.IndexOp):
            return self._index(place, op.expr.data, I64)
        if isinstance(op, compute.TestOp):
            tests = (self._test(place, each) for each in op.condition.data)
            return reduce(lambda a, b: build.apply("and", a, b), tests)
        operands = [self._vector(place, operand) for operand in op.operands]
        if isinstance(op, compute.CheckedOp):
            # A lane that does not run asks for element 0.
            value = self._masked(place, operands[0], build.like(0, operands[0]))
            return build.checked(value, op.extent.data, op.message.data)
        if isinstance(op, compute.CastOp):
            source, wanted = op.value.owner, dtype_of(op.result)
            if isinstance(source, compute.IndexOp) and (
                narrow := narrow_type(source, wanted, place.facts)
            ):
                operands = [self._index(place, source.expr.data, narrow)]
            return build.cast(operands[0], wanted)
        name = operation_of(op)
        if name is None or any(isinstance(each, HoldsIndices) for each in op.properties.values()):
            raise CinnError(f"cannot vectorize {op.name}")
        return (
            build.bitcast(operands[0], dtype_of(op.results[0]))
            if name == "bitcast"
            else build.apply(name, *operands)
        )

    def _masked(self, place: _Place, value: SSAValue, otherwise: SSAValue) -> SSAValue:
        return (
            value
            if place.mask is None
            else place.build.apply("select", place.mask, value, otherwise)
        )

    def _index(self, place: _Place, index: Index, dtype: DType) -> SSAValue:
        """An index in every lane."""
        build = place.build

        def uniform(part: Index) -> SSAValue:
            return build.broadcast(build.cast(build.index(part), dtype), self.lanes)

        moving = [
            term for term in index.terms if not self.varying.variables.isdisjoint(term[0].vars)
        ]
        total = uniform(index - Index(tuple(moving)))
        for atom, coefficient in moving:
            if atom.name == self.lane:
                value = build.apply(
                    "add", uniform(self.loop.start.data), build.lanes(dtype, self.lanes)
                )
            elif atom.name:
                value = build.cast(self.lets[atom.name], dtype)
            else:
                args = (self._index(place, arg, dtype) for arg in atom.args)
                name = _ATOM_OPERATIONS[atom.kind]
                value = reduce(lambda a, b: build.apply(name, a, b), args)
            if coefficient != 1:
                value = build.apply("mul", value, build.like(coefficient, value))
            total = value if constant_of(total) == 0 else build.apply("add", total, value)
        return total

    def _test(self, place: _Place, inequality: Index) -> SSAValue:
        build = place.build
        if self.varying.variables.isdisjoint(inequality.vars):
            return build.broadcast(build.test([inequality]), self.lanes)
        start, stop = solve(inequality, self.lane)
        if (limit := start or stop) is None or not limit.vars.isdisjoint(self.lets):
            value = self._index(place, inequality, I64)
            return build.apply("ge", value, build.like(0, value))
        limit = place.facts.simplify(maximum(minimum(limit - self.loop.start.data, self.lanes), 0))
        edge = build.broadcast(build.cast(build.index(limit), self.counter), self.lanes)
        return build.apply("ge" if start else "lt", build.lanes(self.counter, self.lanes), edge)

    def _branch(self, op: compute.IfOp, place: _Place) -> SSAValue | None:
        build, condition = place.build, self.copies.get(op.condition, op.condition)
        if not lanes_of(condition):
            return self._uniform_branch(op, condition, place)
        test = op.condition.owner
        if isinstance(test, compute.TestOp) and not op.otherwise.block.ops:
            # What fails in all lanes is a branch, because a store to a padded tile has no mask.
            common = [c for c in test.condition.data if self.varying.variables.isdisjoint(c.vars)]
            build = build.when(build.test(common)) if common else build
            place = replace(place, build=build)
        sides = []
        for region, runs in zip(op.regions, (condition, build.apply("not", condition))):
            mask = runs if place.mask is None else build.apply("and", place.mask, runs)
            value = self._block(region.block, replace(place, mask=mask))
            sides += [] if value is None else [(build.broadcast(value, self.lanes), mask)]
        if not sides:
            return None
        (then, mask), (otherwise, _) = sides
        zero_filled = isinstance(then.owner, loops.LoadOp) and then.owner.mask is mask
        if zero_filled and repr(constant_of(otherwise)) in ("0", "0.0"):
            return then
        return build.apply("select", condition, then, otherwise)

    def _uniform_branch(
        self, op: compute.IfOp, condition: SSAValue, place: _Place
    ) -> SSAValue | None:
        blocks, ends = [Block(), Block()], []
        for region, block, truth in zip(op.regions, blocks, (True, False)):
            facts = place.facts.assuming(certain(implied(op.condition, truth)))
            inner = _Place(place.build.inside(block), place.mask, facts)
            ends.append((inner.build, self._block(region.block, inner)))
        lanes = max(0 if value is None else lanes_of(value) for _, value in ends)
        branch = compute.IfOp(condition, [type_of(dtype_of(t), lanes) for t in op.result_types])
        for region, block, (build, value) in zip(branch.regions, blocks, ends):
            if value is not None:
                build.yield_(build.broadcast(value, lanes) if lanes else value)
            region.erase_block(0)
            region.add_block(block)
        place.build.insert(branch)
        return branch.results[0] if branch.results else None

    def _stride(self, place: _Place, buffer: str, subscripts: Sequence[Index]) -> int | None:
        offset = place.facts.recombined(self.buffers[buffer].offset(subscripts))
        stride = offset.stride(self.lane) if offset.vars.isdisjoint(self.lets) else None
        return stride.value if stride else None

    def _is_inside(self, place: _Place, buffer: str, subscripts: Sequence[Index]) -> bool:
        """Whether even the lanes that do not run would stay in the buffer."""
        limits = zip(subscripts, self.buffers[buffer].shape)
        return all(
            place.facts.proves(s) and place.facts.proves(extent - s - 1) for s, extent in limits
        )

    def _offsets(
        self, place: _Place, buffer: str, subscripts: Sequence[Index]
    ) -> tuple[list[Index], SSAValue]:
        """Subscripts that are the same in every lane, and each lane's distance from there."""
        declared = self.buffers[buffer]
        fixed = {name: Index.of(0) for name in self.lets} | self.first
        base = [place.facts.simplify(each.substitute(fixed)) for each in subscripts]
        return base, self._index(place, declared.offset(subscripts) - declared.offset(base), I64)

    def _load(self, place: _Place, buffer: str, subscripts: Sequence[Index]) -> SSAValue:
        build, dtype = place.build, self.buffers[buffer].dtype
        stride, vector = self._stride(place, buffer, subscripts), type_of(dtype, self.lanes)
        mask = (
            None if place.mask is None or self._is_inside(place, buffer, subscripts) else place.mask
        )
        if mask is not place.mask:
            self.overread.add(buffer)
        first = [self._at_first(place, each) for each in subscripts]
        # The first lane always runs, unless a condition has masked it off.
        if stride == 0 and (mask is None or mask is self.tail):
            return build.load(buffer, first, dtype.type)
        if stride == 1:
            return build.load(buffer, first, vector, mask)
        if (mask is None or mask is self.tail) and first:
            shuffled = self._shuffled(replace(place, mask=mask), buffer, subscripts, first)
            if shuffled is not None:
                return shuffled
        if place.mask is None and (zipped := self._zipped(place, buffer, subscripts)):
            return zipped
        base, offsets = self._offsets(place, buffer, subscripts)
        operands = [offsets] if mask is None else [offsets, mask]
        return build.create(loops.GatherOp, operands, vector, **access(buffer, base)).result

    def _shuffled(
        self, place: _Place, buffer: str, subscripts: Sequence[Index], first: list[Index]
    ) -> SSAValue | None:
        """Lanes at small constant distances from the first, such as X[2 * i] or X[i // 2]."""
        declared, start = self.buffers[buffer], self.loop.start.data
        offset, base = declared.offset(subscripts), declared.offset(first)

        def distance(lane: Index) -> Index:
            return place.facts.simplify(offset.substitute({self.lane: lane}) - base)

        if not offset.vars.isdisjoint(self.lets) or distance(start + 1).terms:
            return None
        distances = [distance(start + lane) for lane in range(self.lanes)]
        wanted = [each.const for each in distances]
        span = max(wanted) - min(wanted) + 1
        blocks = {(at - min(wanted)) // self.lanes for at in wanted}
        if any(each.terms for each in distances) or len(blocks) > MOST_SHUFFLED_VECTORS:
            return None
        is_pair = 2 * declared.dtype.bytes == vectors.PAIR_BYTES and place.mask is None
        if is_pair and self.lanes > 2 and wanted == [0, 1] * (self.lanes // 2):
            pair = place.build.load(buffer, first, type_of(declared.dtype, 2))
            return place.build.shuffle(pair, pair, wanted)
        is_sparse = span > MOST_SHUFFLED_VECTORS * self.lanes
        if (place.mask is not None and wanted != sorted(wanted)) or (is_sparse and len(blocks) > 4):
            return None
        # The last iteration's own element: at the edge of the range, so it is not simplified.
        last = offset.substitute({self.lane: self.loop.stop.data - 1}) - base
        last = Index.of(max(wanted)) if place.mask is None else last

        def load(at: int) -> SSAValue:
            mask = None
            if place.mask is not None or span < self.lanes:
                mask = self._test(place, last - at - (var(self.lane) - start))
            vector = type_of(declared.dtype, self.lanes)
            return place.build.load(buffer, [*first[:-1], first[-1] + at], vector, mask)

        return load_by_shuffles(place.build, wanted, load)

    def _zipped(self, place: _Place, buffer: str, subscripts: Sequence[Index]) -> SSAValue | None:
        """Lanes that take turns between two rows any distance apart, as in X[i % 2, i // 2]."""
        start, lanes = self.loop.start.data, range(self.lanes)

        def at(lane: int) -> list[Index]:
            return [
                place.facts.simplify(s.substitute({self.lane: start + lane})) for s in subscripts
            ]

        if (
            self.lanes <= 2
            or not subscripts
            or any(each.vars.intersection(self.lets) for each in subscripts)
        ):
            return None
        rows = at(0), at(1)
        if any(at(n) != [*rows[n % 2][:-1], rows[n % 2][-1] + n // 2] for n in lanes[2:]):
            return None
        half = self._test(place, start + self.lanes // 2 - 1 - var(self.lane))
        vector = type_of(self.buffers[buffer].dtype, self.lanes)
        even, odd = (place.build.load(buffer, row, vector, half) for row in rows)
        return place.build.shuffle(even, odd, [n // 2 + n % 2 * self.lanes for n in lanes])

    def _store(
        self, place: _Place, value: SSAValue, buffer: str, subscripts: Sequence[Index]
    ) -> None:
        build, declared, mask = place.build, self.buffers[buffer], place.mask
        if self._stride(place, buffer, subscripts) != 1:
            base, offsets = self._offsets(place, buffer, subscripts)
            operands = [value, offsets] if mask is None else [value, offsets, mask]
            build.create(loops.ScatterOp, operands, None, **access(buffer, base))
            return
        first = [self._at_first(place, each) for each in subscripts]
        private = declared.space.data == "register" and not self._is_shared(buffer)
        if mask is not None and private and self._is_inside(place, buffer, subscripts):
            # A masked store takes the tile's address, which would keep it out of registers.
            if declared.padded is None:
                self.overread.add(buffer)
                value = self._masked(place, value, build.load(buffer, first, value.type))
            mask = None
        build.store(value, buffer, first, mask)

    def _is_shared(self, buffer: str) -> bool:
        """Whether other threads may be writing the buffer's other elements."""
        threaded = [each for each in enclosing_loops(self.loop) if each.kind.data == "parallel"]
        op: Operation | None = self.loop
        while threaded and op is not None and op is not threaded[0]:
            if isinstance(op, loops.BufferOp) and op.buffer.data == buffer:
                return False
            op = op.prev_op or op.parent_op()
        return bool(threaded) and buffer not in self.varying.buffers

    def _update(self, op: loops.UpdateOp, place: _Place) -> None:
        build, kind, names = place.build, op.kind.data, op.buffers.data
        term = [self._vector(place, part) for part in op.term]
        if self.varying.uses_lane(op):
            state = [
                self._vector(place, self._load(place, name, op.subscripts.data)) for name in names
            ]
            state = reductions.combine(build, kind, state, term, op.in_order is not None)
            for name, value in zip(names, state):
                self._store(place, value, name, op.subscripts.data)
            return
        identity = reductions.identity(kind, [dtype_of(part) for part in term])
        term = [self._masked(place, part, build.like(n, part)) for part, n in zip(term, identity)]
        term = reductions.across_lanes(build, kind, term)
        scalars = [build.pure(vectors.ExtractOp, [part], dtype_of(part).type) for part in term]
        build.update(kind, names, op.subscripts.data, scalars)
