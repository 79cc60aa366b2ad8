"""One stage's loops, and the primitives that reshape them.

A nest records how each loop came from the stage's axes. Extents are not known until the stage is
placed, so the primitives compose with `compute_at` in any order.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.index import Index, maximum, minimum, product, var
from cinn_dialects.dialects.schedule import Argument, PrimitiveOp
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ScheduleError, suggest
from cinn_dialects.passes.schedule.formula import Formula, own_reduction


@dataclass(eq=False)
class Loop:
    name: str
    reduces: bool
    axes: frozenset[str]
    kind: str = "serial"


class Guard(NamedTuple):
    """`inequality >= 0` holds in the iterations that exist."""

    inequality: Index
    reduces: bool = False
    # The loops that keep their full extent even where this fails.
    padded: frozenset[Loop] = frozenset()


@dataclass
class Step:
    """A primitive that replaced some loops with others."""

    primitive: Literal["split", "split_outer", "fuse", "skew"]
    old: tuple[Loop, ...]
    new: tuple[Loop, ...]
    factor: int = 1
    tail: str = "guard"
    op: PrimitiveOp | None = None


@dataclass
class Site:
    """A loop of another stage in which this one runs, or is stored."""

    host: Nest
    loop: Loop | None
    op: PrimitiveOp

    @property
    def mode(self) -> str:
        return self.op.primitive()


class Accumulator(NamedTuple):
    """A `cache_write` or an `rfactor`: the loop that it is in, and one to keep partials for."""

    at: Loop | None
    partial: Loop | None
    op: PrimitiveOp


class Prefetch(NamedTuple):
    tensor: str
    loop: Loop
    distance: int
    op: PrimitiveOp


class Expansion(NamedTuple):
    """A nest for some extents: each loop's extent, each axis from the loops, and the guards."""

    extents: dict[Loop, Index]
    axes: dict[str, Index]
    guards: list[Guard]


@dataclass(eq=False)
class Nest:
    stage: compute.StageOp
    reduction: compute.ReduceOp | None
    roots: list[Loop]
    loops: list[Loop]
    steps: list[Step] = field(default_factory=list)
    site: Site | None = None
    storage_site: Site | None = None
    layout: tuple[Argument, ...] = ()
    accumulators: list[Accumulator] = field(default_factory=list)
    prefetches: list[Prefetch] = field(default_factory=list)
    inlined: bool = False
    # The primitives that were applied to this stage.
    history: list[PrimitiveOp] = field(default_factory=list)

    @staticmethod
    def of(stage: compute.StageOp) -> Nest:
        reduction = own_reduction(stage)
        spatial = [Loop(name, False, frozenset([name])) for name in stage.inner_variables()]
        names = reduction.inner_variables() if reduction else ()
        reducing = [Loop(name, True, frozenset([name])) for name in names]
        cut = len(spatial)
        filtered = reduction and reduction.filter.blocks
        if filtered and all(read.tensor != stage.tensor for read in stage.reads):
            # A scatter visits each term once, so its reduction goes outside the axes that it picks.
            picked = {key.axis for key in Formula(stage, reduction).scatter_keys.values()}
            cut = next((at for at, loop in enumerate(spatial) if loop.name in picked), cut)
        return Nest(stage, reduction, spatial + reducing, spatial[:cut] + reducing + spatial[cut:])

    @property
    def name(self) -> str:
        return self.stage.tensor.data

    @property
    def axis_extents(self) -> dict[str, Index]:
        return dict((*self.stage.axes.data, *(self.reduction.axes.data if self.reduction else ())))

    def find(self, name: Argument) -> Loop:
        for loop in self.loops:
            if loop.name == name:
                return loop
        names = [loop.name for loop in self.loops]
        gone = any(loop.name == name for step in self.steps for loop in step.old)
        raise ScheduleError(
            f"{self.name} has no loop {name}{' any more' if gone else ''}",
            help=suggest("" if gone else str(name), names, f"loops of {self.name}"),
        )

    def descendants(self, loop: Loop) -> list[Loop]:
        """The present loops that a loop has become, outermost first."""
        found = {loop}
        for step in self.steps:
            if found.intersection(step.old[-1:] if step.primitive == "skew" else step.old):
                found.update(step.new)
        return [each for each in self.loops if each in found]

    def natural_order(self) -> list[Loop] | None:
        """The present loops in the order that visits the axes row by row, if there is one."""
        loops = list(self.roots)
        for step in self.steps:
            at = loops.index(step.old[0])
            if step.primitive == "skew" or tuple(loops[at : at + len(step.old)]) != step.old:
                return None
            loops[at : at + len(step.old)] = step.new
        return loops

    def position(self, loop: Loop) -> int:
        """Where a loop is now. One that was split is where its innermost part is."""
        return self.loops.index(self.descendants(loop)[-1])

    def namer(self) -> Namer:
        return Namer(loop.name for loop in self.loops)

    def _replace(self, step: Step, leaving: Sequence[Loop]) -> None:
        staying = [loop.name for loop in self.loops if loop not in leaving]
        for loop in step.new:
            if loop.name in staying:
                message = f"{self.name} already has a loop {loop.name}"
                raise ScheduleError(message, help="choose another name.")
            staying.append(loop.name)
        at = self.loops.index(leaving[0])
        self.loops[at : at + len(leaving)] = step.new
        self.steps.append(step)

    def split(
        self,
        loop: Loop,
        factor: int,
        tail: str,
        names: Sequence[str],
        op: PrimitiveOp | None,
        primitive: Literal["split", "split_outer"] = "split",
    ) -> tuple[Loop, Loop]:
        # Threads go with the outer part and lanes with the inner.
        outer = replace(loop, name=names[0], kind="serial" if loop.kind == "vector" else loop.kind)
        inner = replace(
            loop, name=names[1], kind="serial" if loop.kind == "parallel" else loop.kind
        )
        self._replace(Step(primitive, (loop,), (outer, inner), factor, tail, op), [loop])
        return outer, inner

    def fuse(self, loops: Sequence[Loop], name: str, op: PrimitiveOp) -> None:
        at = self.loops.index(loops[0]) if loops else 0
        if len(loops) < 2 or self.loops[at : at + len(loops)] != list(loops):
            raise ScheduleError(
                "fuse needs two or more loops, each directly inside the one before",
                help=f"the loops of {self.name} are {_listed(self.loops)}; reorder them first.",
            )
        if len({loop.reduces for loop in loops}) > 1:
            raise ScheduleError(
                f"cannot fuse {_listed(loops)}: a reduction loop fuses only with others like it"
            )
        axes = frozenset().union(*(loop.axes for loop in loops))
        kinds = [loop.kind for loop in loops if loop.kind != "serial"]
        fused = Loop(name, loops[0].reduces, axes, kinds[0] if kinds else "serial")
        self._replace(Step("fuse", tuple(loops), (fused,), op=op), loops)

    def skew(self, outer: Loop, inner: Loop, factor: int, name: str, op: PrimitiveOp) -> None:
        if outer is inner or outer.reduces != inner.reduces:
            raise ScheduleError("skew needs two different loops that both reduce, or both do not")
        skewed = replace(inner, name=name, axes=inner.axes | outer.axes)
        self._replace(Step("skew", (outer, inner), (skewed,), factor, op=op), [inner])

    def reorder(self, loops: Sequence[Loop]) -> None:
        if len(set(loops)) != len(loops):
            raise ScheduleError("reorder names a loop twice", help="list each loop once.")
        ordered = iter(loops)
        self.loops = [next(ordered) if loop in loops else loop for loop in self.loops]

    def copy_transform(self, other: Nest) -> None:
        if self.steps or len(self.stage.shape) != len(other.stage.shape) or self is other:
            raise ScheduleError(
                f"cannot copy the loops of {other.name} to {self.name}",
                help="they need the same number of axes, and this stage its original loops.",
            )
        alike = len(self.roots) == len(other.roots)
        twins = {a: b for a, b in zip(other.roots, self.roots) if alike or not a.reduces}
        spare = [loop for loop in self.roots if loop not in twins.values()]
        namer = self.namer()
        for step in (step for step in other.steps if step.old[0] in twins):
            old = tuple(twins[loop] for loop in step.old)
            axes = frozenset().union(*(loop.axes for loop in old))
            twins |= {
                loop: replace(loop, name=namer.fresh(loop.name), axes=axes) for loop in step.new
            }
            self.steps.append(replace(step, old=old, new=tuple(twins[loop] for loop in step.new)))
        for loop in twins:
            twins[loop].kind = loop.kind
        self.loops = [twins[loop] for loop in other.loops if loop in twins] + spare

    def extents(self, axes: Mapping[str, Index]) -> dict[Loop, Index]:
        """The extent of each loop, past and present, if the axes have these extents."""
        extents = {loop: axes[loop.name] for loop in self.roots}
        for step in self.steps:
            old = [extents[loop] for loop in step.old]
            if step.primitive == "fuse":
                new = [product(old)]
            elif step.primitive == "skew":
                new = [old[1] + (old[0] - 1) * step.factor]
            else:
                new = [old[0].ceildiv(step.factor), Index.of(step.factor)]
            extents |= zip(step.new, new[::-1] if step.primitive == "split_outer" else new)
        return extents

    def expand(self, axes: Mapping[str, Index], names: Mapping[Loop, str]) -> Expansion:
        """Works back from the present loops, whose variables have these names, to the axes."""
        extents = self.extents(axes)
        values = {loop: var(names[loop]) for loop in self.loops}
        guards = []
        for step in reversed(self.steps):
            last = step.old[-1]
            if step.primitive == "fuse":
                rest = values[step.new[0]]
                for loop in step.old[:0:-1]:
                    values[loop], rest = rest % extents[loop], rest // extents[loop]
                values[step.old[0]] = rest
                continue
            padded = frozenset(self.descendants(step.new[1]) if step.tail == "pad" else ())
            if step.primitive == "skew":
                values[last] = limited = values[step.new[0]] - values[step.old[0]] * step.factor
                guards.append(Guard(limited, last.reduces))
            else:
                outer, inner = step.new
                start = values[outer] * extents[inner]
                if step.tail == "overlap":
                    start = maximum(minimum(start, extents[last] - extents[inner]), 0)
                values[last] = start + values[inner]
                limited = values[inner] if step.tail == "overlap" else values[last]
            guards.append(Guard(extents[last] - limited - 1, last.reduces, padded))
        return Expansion(extents, {loop.name: values[loop] for loop in self.roots}, guards)


def _listed(loops: Iterable[Loop]) -> str:
    return ", ".join(loop.name for loop in loops)
