"""The loops of one stage that a rule may still shape, and the steps that several rules share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from math import ceil, prod

from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.passes.choices import choose, whether
from cinn_dialects.passes.schedule.auto.work import Work
from cinn_dialects.passes.schedule.handles import Stage

# Waking the threads costs a few thousand cycles, and then moving the data between their caches.
WORTH_THREADS = 16_000
# No float accumulator takes more terms than this in a row, which keeps a long sum accurate.
LONGEST_RUN = 128
_MOST_PERMUTED = 4


@dataclass(frozen=True)
class Loop:
    """`extent` is an estimate if the loop is `symbolic`, and not even a limit if `unbounded`."""

    name: str
    axis: str
    extent: int
    symbolic: bool = False
    unbounded: bool = False
    # Whether its last iteration has less to do than the others.
    ragged: bool = False


@dataclass
class Draft:
    """A stage's loop for each axis. With `threads` above 1 it is to make a parallel loop itself."""

    stage: Stage
    work: Work
    threads: int
    loops: dict[str, Loop]
    namer: Namer

    @staticmethod
    def of(stage: Stage, work: Work, threaded: bool) -> Draft:
        # A reduction to one number leaves no results to move.
        least = WORTH_THREADS // (2 if work.count(work.spatial) == 1 else 1)
        worth = bool(work.unbounded) or work.cycles >= least
        in_doubt = threaded and not work.unbounded and 1 / 16 < work.cycles / WORTH_THREADS < 16
        worth = whether(work.name, "threads", worth) if in_doubt else worth
        threads = work.target.threads if threaded and worth else 1
        symbolic, unbounded = work.symbolic - work.blocked, work.unbounded - work.blocked
        loops = {a: Loop(a, a, n, a in symbolic, a in unbounded) for a, n in work.extents.items()}
        return Draft(stage, work, threads, loops, Namer(loops))

    def _names(self, loop: Loop, roles: str) -> list[str]:
        return [self.namer.fresh(f"{loop.axis}_{role}") for role in roles.split()]

    @staticmethod
    def pieces(loop: Loop, factor: int) -> tuple[list[Loop], Loop]:
        """What `split` would give, but for the names."""
        if loop.extent <= factor and not loop.symbolic:
            return [], loop
        outer = replace(loop, extent=ceil(loop.extent / factor), ragged=loop.extent % factor != 0)
        return [outer], Loop(loop.name, loop.axis, factor)

    def split(self, loop: Loop, factor: int, roles: str) -> tuple[list[Loop], Loop]:
        """The outer loop, unless it would run once, and the inner loop, named after two roles."""
        outer, inner = self.pieces(loop, factor)
        if not outer:
            return [], loop
        first, second = self.stage.split(loop.name, factor, names=self._names(loop, roles))
        return [replace(outer[0], name=first.name)], replace(inner, name=second.name)

    def split_outer(self, loop: Loop, parts: int) -> tuple[list[Loop], Loop]:
        if parts == 1:
            return [], loop
        outer, inner = self.stage.split_outer(
            loop.name, parts, names=self._names(loop, "part rest")
        )
        rest = replace(loop, name=inner.name, extent=ceil(loop.extent / parts))
        return [Loop(outer.name, loop.axis, parts)], rest

    def fuse(self, loops: Sequence[Loop], name: str) -> Loop:
        if len(loops) == 1:
            return loops[0]
        fused = self.stage.fuse(*(loop.name for loop in loops), names=[self.namer.fresh(name)])
        symbolic, unbounded = (
            any(loop.symbolic for loop in loops),
            any(loop.unbounded for loop in loops),
        )
        return Loop(fused.name, fused.name, iterations(loops), symbolic, unbounded)

    def reorder(self, loops: Sequence[Loop]) -> None:
        names = [loop.name for loop in loops]
        if names != [loop.name for loop in self.stage.loops if loop.name in names]:
            self.stage.reorder(*names)

    def ordered(self, loops: list[Loop], what: str) -> list[Loop]:
        """Some loops as they are, or in another order if the tuner asks."""
        if not 1 < len(loops) <= _MOST_PERMUTED:
            return loops
        orders = {" ".join(each.name for each in order): order for order in permutations(loops)}
        return list(orders[choose(self.work.name, what, next(iter(orders)), lambda: orders)])

    def fuse_contiguous(self, axes: Sequence[str]) -> None:
        """Makes one loop of each run of axes that all reads step through as one.

        The last axis of a run then stands for it.
        """
        run: list[str] = []
        for axis, inner in zip(axes, [*axes[1:], None]):
            run.append(axis)
            if inner is None or not self.work.is_contiguous(axis, inner):
                if len(run) > 1:
                    fused = self.fuse([self.loops.pop(each) for each in run], "flat")
                    self.loops[axis] = replace(fused, axis=axis)
                run = []

    def parallelize(self, loops: Sequence[Loop]) -> Loop | None:
        """Makes one parallel loop of as few of these, the outermost ones, as share out evenly."""
        if self.threads == 1 or not (count := leading_for_threads(loops, self.threads)):
            return None
        shared = self.fuse(loops[:count], "task")
        self.stage.parallel(shared.name)
        return shared

    def keep_accurate(self, loops: Sequence[Loop], run: int = 1) -> list[Loop]:
        """Cuts some reduction loops into blocks that are summed apart, and gives the new loops.

        `run` is how many terms an accumulator takes inside one of their iterations.
        """
        if not self.work.sums_floats:
            return list(loops)
        result: list[Loop] = []
        for loop in reversed(loops):
            # With the lanes or a block inside them, two cuts reach any length that fits in memory.
            # Where the run inside is full, a first round only starts the sum afresh.
            for longest in [LONGEST_RUN] * (1 + (run * 2 > LONGEST_RUN)) + [2 * LONGEST_RUN]:
                if not loop.unbounded and run * loop.extent <= 2 * LONGEST_RUN:
                    break
                if run * 2 <= longest:
                    [loop], inner = self.split(loop, longest // run, "runs run")
                    result.insert(0, inner)
                # The sum starts afresh inside this loop, wherever later splits leave its end.
                self.stage.rfactor(loop.name, at=loop.name)
                run = 1
            run = LONGEST_RUN if loop.unbounded else run * loop.extent
            result.insert(0, loop)
        return result


def iterations(loops: Iterable[Loop]) -> int:
    return prod(loop.extent for loop in loops)


def is_even(tasks: int, threads: int) -> bool:
    return tasks / (ceil(tasks / threads) * threads) >= 0.94


def leading_for_threads(loops: Sequence[Loop], threads: int) -> int:
    """How many of some nested loops to fuse so that threads get even shares; 0 if all run once."""
    tasks = 1
    for count, loop in enumerate(loops, 1):
        tasks *= loop.extent
        # A symbolic extent may turn out to be 1, so the loop after it is taken too.
        enough = tasks >= 8 * threads if loop.ragged else tasks > 1
        if enough and is_even(tasks, threads) and not loop.symbolic:
            return count
    return len(loops) if tasks > 1 else 0
