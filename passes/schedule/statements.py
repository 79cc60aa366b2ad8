"""Builds one stage's loops: its reduction's init, update and finish, and its tiles."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from cinn_dialects.dialects import compute, loops, reductions
from cinn_dialects.dialects.builder import Builder, access
from cinn_dialects.dialects.dtypes import I64, DType
from cinn_dialects.dialects.index import ZERO, Index, var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.schedule.accumulators import Level
from cinn_dialects.passes.schedule.formula import Copier, Formula, ScatterKey
from cinn_dialects.passes.schedule.layout import Storage
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.ranges import Range, tighten
from cinn_dialects.passes.schedule.regions import capacity

Body = Callable[[Builder], None]

# A reduction inside a formula has no loops that a schedule can name, so a short one is unrolled.
_LONGEST_UNROLLED = 8


class Tree(Protocol):
    """What a stage needs from the function that it is being built into."""

    storage: dict[str, Storage]
    variables: Namer

    def allocate(
        self,
        build: Builder,
        name: str,
        shape: Sequence[Index],
        dtype: DType,
        around: Sequence[Range],
    ) -> loops.BufferOp: ...

    def body(self, build: Builder, loop: Range, owner: Placed, rest: Body) -> None: ...

    def has_guests(self, loop: Range) -> bool: ...


class State(NamedTuple):
    """An element of the buffers that hold a reduction's state."""

    buffers: Sequence[str]
    subscripts: Sequence[Index]
    is_tile: bool = True


class Lowering(Copier):
    """Copies a formula into loops: reads become loads, and inner reductions become nests."""

    def __init__(
        self, formula: Formula, build: Builder, values: Mapping[str, Index], tree: Tree
    ) -> None:
        super().__init__(formula, build, values, tree.variables)
        self.tree = tree

    def read(self, op: compute.ReadOp, subscripts: Sequence[Index]) -> SSAValue:
        storage = self.tree.storage[op.tensor.data]
        # No statement writes what it reads before it has read it, so equal loads are built once.
        place = access(storage.buffer, storage.subscripts(subscripts))
        return self.build.pure(loops.LoadOp, (), op.result.type, place)

    def reduce(self, op: compute.ReduceOp) -> SSAValue:
        kind, types = op.kind.data, reductions.state_types(op)
        state = [self.tree.allocate(self.build, kind, [], dtype, []).buffer.data for dtype in types]
        _store(self.build, _identity(self.build, op), State(state, []))
        inner = self.inside(self.build)
        for name, extent in inner.renamed_axes(op):
            short = (extent.value or _LONGEST_UNROLLED + 1) <= _LONGEST_UNROLLED
            inner = inner.inside(
                inner.build.loop("unroll" if short else "serial", name, ZERO, extent)
            )
        if op.filter.blocks:
            inner = inner.inside(inner.build.when(inner.value(compute.yielded(op.filter))))
        inner.build.update(kind, state, [], inner.term(op))
        return reductions.finish(self.build, op, _load(self.build, State(state, []), types))

    def term(self, op: compute.ReduceOp) -> list[SSAValue]:
        term = [self.value(compute.yielded(op.body))]
        for dtype in reductions.state_types(op)[1:]:
            term.append(
                self.build.cast(self.build.index(self.index(reductions.position(op))), dtype)
            )
        return term


def _identity(build: Builder, op: compute.ReduceOp) -> list[SSAValue]:
    types = reductions.state_types(op)
    return list(map(build.constant, reductions.identity(op.kind.data, types), types))


def _load(build: Builder, state: State, types: Sequence[DType]) -> list[SSAValue]:
    return [build.load(name, state.subscripts, t.type) for name, t in zip(state.buffers, types)]


def _store(build: Builder, values: Sequence[SSAValue], state: State) -> None:
    for value, name in zip(values, state.buffers):
        build.store(value, name, state.subscripts)


def _choose(
    build: Builder, condition: Sequence[Index], dtype: DType, *sides: Callable[[Builder], SSAValue]
) -> SSAValue:
    branch = compute.IfOp(build.test(condition), [dtype.type])
    for region, side in zip(branch.regions, sides):
        inner = build.inside(region.block)
        inner.yield_(side(inner))
    return build.insert(branch).results[0]


def guarded(build: Builder, conditions: Sequence[Index]) -> Builder:
    return build.when(build.test(conditions)) if conditions else build


class StageBuilder:
    def __init__(self, placed: Placed, tree: Tree) -> None:
        self.placed = placed
        self.tree = tree
        self.reduction = placed.nest.reduction
        self.kind = self.reduction.kind.data if self.reduction else ""
        self.types = (
            reductions.state_types(self.reduction) if self.reduction else [placed.nest.stage.dtype]
        )
        self.own = State([placed.storage.buffer], placed.storage.subscripts(placed.element), False)
        self.scattered = self._scattered_loops()

    def build(self, build: Builder) -> None:
        build.location = self.placed.nest.stage.location
        self._from(
            guarded(build, self.placed.entry), len(self.placed.merged), None, self.placed.levels
        )

    def _from(
        self, build: Builder, position: int, state: State | None, levels: list[Level]
    ) -> None:
        """Builds all that lies inside the first `position` loops."""
        placed = self.placed
        in_place = self.reduction and state is None and position == placed.opens
        if levels and levels[0].position == position:
            self._level(build, levels[0], state, levels[1:])
        elif in_place and not placed.resumes:
            self._in_place(build, position, levels)
        elif position == len(placed.ranges):
            self._statement(build, state or self.own)
        elif (loop := placed.ranges[position]) in self.scattered.values():
            self._from(build, position + 1, state, levels)
        else:
            self.tree.body(
                _open(build, loop, loop.loop.kind),
                loop,
                placed,
                lambda inner: self._from(
                    guarded(inner, loop.conditions), position + 1, state, levels
                ),
            )

    def _in_place(self, build: Builder, position: int, levels: list[Level]) -> None:
        assert self.reduction is not None
        spatial = [each for each in self.placed.ranges[position:] if not each.loop.reduces]
        inner = self._nest(build, spatial, exact=True)
        _store(inner, _identity(inner, self.reduction), self.own)
        self._from(build, position, self.own, levels)
        if self.placed.formula.result is not self.reduction.result:
            inner = self._nest(build, spatial, exact=True)
            _store(inner, [self._finished(inner, _load(inner, self.own, self.types))], self.own)

    def _level(
        self, build: Builder, level: Level, outer: State | None, levels: list[Level]
    ) -> None:
        placed = self.placed
        inside = placed.ranges[level.position :]
        ranges = [each for each in inside if not each.loop.reduces or each.loop in level.partial]
        tile = self._tile(build, ranges, level.position)
        visits = [r for r in placed.ranges[placed.opens : level.position] if r.loop.reduces]
        resumes = outer is None and placed.resumes
        # Where the stage's own storage holds the state, it has some after the first visit.
        later = [sum((var(each.variable) for each in visits), ZERO) - 1] if resumes else []
        reloads = not level.fresh and (outer is not None or resumes)

        if self.reduction and reloads and outer and outer.is_tile:
            self._transfer(build, ranges, outer, tile, merge=False)
        elif self.reduction:
            inner = self._nest(build, ranges, exact=False)
            _store(inner, _identity(inner, self.reduction), tile)
            if reloads:
                self._transfer(guarded(build, later), ranges, self.own, tile, merge=False)
        self._from(build, level.position, tile, levels)

        if outer or not self.reduction:
            return self._transfer(build, ranges, tile, outer or self.own, merge=level.fresh)
        if resumes and level.fresh:
            # All the loads come before the stores, or a load would wait for each store near it.
            self._transfer(guarded(build, later), ranges, self.own, tile, merge=True)
        if resumes and placed.formula.result is not self.reduction.result:
            last = [var(each.variable) - each.extent + 1 for each in visits]
            branch = build.insert(compute.IfOp(build.test(last)))
            self._transfer(
                build.inside(branch.otherwise.block), ranges, tile, self.own, merge=False
            )
            build = build.inside(branch.then.block)
        inner = self._nest(build, ranges, exact=True)
        _store(inner, [self._finished(inner, _load(inner, tile, self.types))], self.own)

    def _transfer(
        self, build: Builder, ranges: list[Range], source: State, target: State, merge: bool
    ) -> None:
        """Copies or merges one state into another, over a tile's loops."""
        inner = self._nest(build, ranges, not (source.is_tile and target.is_tile), merge)
        values = _load(inner, source, self.types)
        if merge:
            inner.update(self.kind, target.buffers, target.subscripts, values)
        else:
            _store(inner, values, target)

    def _tile(self, build: Builder, ranges: list[Range], position: int) -> State:
        placed = self.placed
        ranges = sorted(ranges, key=lambda each: each.loop.kind == "vector")
        shape = [capacity(each.extent, placed.context) for each in ranges]
        if not all(shape):
            raise ScheduleError(f"cannot find how large the tile of {placed.name} may be")
        around, buffers = placed.path[: placed.depth + position], []
        for dtype, suffix in zip(self.types, ("tile", "at")):
            extents = [extent for extent in shape if extent]
            buffer = self.tree.allocate(build, f"{placed.name}_{suffix}", extents, dtype, around)
            buffers.append(buffer.buffer.data)
            buffer.padded = UnitAttr() if self._masks_only_missing_elements(ranges) else None
        return State(buffers, [var(each.variable) for each in ranges])

    def _masks_only_missing_elements(self, ranges: Sequence[Range]) -> bool:
        """Whether each lane that a tile's update skips is past the tensor's edge, and so unused."""
        if (
            not self.reduction
            or self.reduction.filter.blocks
            or any(r.loop.reduces for r in ranges)
        ):
            return False
        lanes = {each.variable for each in ranges if each.loop.kind == "vector"}
        return not any(g.reduces and g.inequality.vars & lanes for g in self.placed.guards)

    def _nest(
        self, build: Builder, ranges: Sequence[Range], exact: bool, merging: bool = False
    ) -> Builder:
        """Opens loops over a tile: over the elements that exist if `exact`, or else over all."""
        copies = [each.whole() for each in ranges]
        if exact:
            names = {each.variable for each in ranges}
            spatial = [guard for guard in self.placed.guards if not guard.reduces]
            guards = [
                g._replace(padded=frozenset())
                for g in spatial
                if g.padded or g.inequality.vars & names
            ]
            build = guarded(build, tighten(copies, guards)[0])
        for each in copies:
            # Threads cannot merge their partial results into one element at once.
            racing = merging and each.loop.reduces and each.loop.kind == "parallel"
            build = guarded(
                _open(build, each, "serial" if racing else each.loop.kind), each.conditions
            )
        return build

    def _lowering(self, build: Builder) -> Lowering:
        return Lowering(self.placed.formula, build, self.placed.values, self.tree)

    def _finished(self, build: Builder, state: Sequence[SSAValue]) -> SSAValue:
        assert self.reduction is not None
        lowering = self._lowering(build)
        lowering.copies[self.reduction] = reductions.finish(build, self.reduction, state)
        return lowering.value(self.placed.formula.result)

    def _statement(self, build: Builder, state: State) -> None:
        formula, stage = self.placed.formula, self.placed.nest.stage
        padding = [guard for guard in self.placed.guards if guard.padded]
        # Padding gives the identity as a term, where there is an element to give it to.
        simple = self.reduction and len(self.types) == 1 and not formula.filters
        as_identity = [g.inequality for g in padding if simple and (g.reduces or state.is_tile)]
        skipped = [g.inequality for g in padding if g.inequality not in as_identity]
        if self.reduction is None:
            build = guarded(build, skipped)
            value = self._lowering(build).value(formula.result)
            build.location = stage.location
            return _store(build, [value], state)
        # A key may be read only in iterations that exist, so the skipped loops' tests come first.
        picked = {loop.variable for loop in self.scattered.values()}
        skipped += [
            c for loop in self.scattered.values() for c in loop.conditions if not c.vars & picked
        ]
        lowering = self._lowering(guarded(build, skipped + self.placed.term_guards))
        for part in formula.filters:
            if part in self.scattered:
                inner = self._scatter(lowering, formula.scatter_keys[part], self.scattered[part])
            else:
                inner = lowering.build.when(lowering.value(part))
            lowering = lowering.inside(inner)
        build, reduction = lowering.build, self.reduction
        if as_identity:
            sides = (
                lambda b: lowering.inside(b).term(reduction)[0],
                lambda b: _identity(b, reduction)[0],
            )
            term = [_choose(build, as_identity, self.types[0], *sides)]
        else:
            term = lowering.term(reduction)
        build.location = stage.location
        update = build.update(self.kind, state.buffers, state.subscripts, term)
        if len(term) > 1 and reductions.always_has_terms(reduction) and self._is_in_order():
            update.in_order = UnitAttr()

    def _is_in_order(self) -> bool:
        """Whether each element of the innermost state meets its terms in row-major order."""
        nest, partial = self.placed.nest, self.placed.levels[-1].partial
        running = [loop for loop in nest.loops if loop.reduces and loop not in partial]
        natural = nest.natural_order()
        return natural is not None and running == [loop for loop in natural if loop in running]

    def _scattered_loops(self) -> dict[SSAValue, Range]:
        """For each filter that picks an element, the loop that need not run to find it."""
        placed, found = self.placed, dict[SSAValue, Range]()
        innermost = max([placed.opens, *(level.position for level in placed.levels)])
        for part, key in placed.formula.scatter_keys.items():
            value = placed.values[key.axis]
            at = max(
                (n for n, r in enumerate(placed.ranges) if r.variable in value.vars), default=-1
            )
            if at < innermost or any(guard.padded for guard in placed.guards):
                continue
            loop, inside = placed.ranges[at], placed.ranges[at + 1 :]
            others = [v for name, v in placed.values.items() if name != key.axis]
            others += [e for each in inside for e in (each.start, each.stop, *each.conditions)]
            alone = not any(loop.variable in other.vars for other in others)
            hosts = any(map(self.tree.has_guests, (loop, *inside)))
            limits = value.vars | loop.start.vars | loop.stop.vars
            alone &= not any(other.variable in limits for other in found.values())
            if alone and not hosts and loop.ordered and value.stride(loop.variable) == 1:
                found[part] = loop
        return found

    def _scatter(self, lowering: Lowering, key: ScatterKey, loop: Range) -> Builder:
        key_value = lowering.value(key.value)
        # A block of its own keeps the variable from the nests that follow and use the same name.
        build, name = lowering.build.when(lowering.build.test([])), loop.variable
        offset = build.index(lowering.index(key.place) - var(name))
        build.let(name, build.apply("sub", build.cast(key_value, I64), offset))
        inner = guarded(build, [var(name) - loop.start, loop.stop - var(name) - 1])
        return guarded(inner, loop.conditions)


def _open(build: Builder, loop: Range, kind: str) -> Builder:
    op = build.insert(loops.ForOp(kind, loop.variable, loop.start, loop.stop))
    if loop.peeled:
        op.attributes["peel"] = UnitAttr()
    return build.inside(op.body.block)
