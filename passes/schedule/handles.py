"""The primitives as methods. People, the parser and the auto-scheduler all write schedules here.

In the docstrings, `i: 8` is a loop of 8 iterations, and `=>` parts before from after.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import location_attr
from cinn_dialects.dialects.schedule import PRIMITIVES, Argument, PrimitiveOp
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ScheduleError, suggest
from cinn_dialects.locations import here
from cinn_dialects.passes.schedule.plan import Plan


@dataclass(frozen=True)
class LoopHandle:
    """A loop of a stage, as a primitive returns it."""

    name: str


LoopLike: TypeAlias = "LoopHandle | str | int"
StageLike: TypeAlias = Any
Names: TypeAlias = Sequence[str] | None


class Schedule:
    """The primitives applied to a function's stages so far. `schedule[tensor]` is a stage."""

    def __init__(self, func: compute.FuncOp, names: Mapping[Any, str] | None = None) -> None:
        self.plan = Plan(func)
        self.ops: list[PrimitiveOp] = []
        self._names = names or {}

    def __getitem__(self, tensor: StageLike) -> Stage:
        name = tensor.name if isinstance(tensor, Stage) else tensor
        if not isinstance(name, str):
            name = next((known for key, known in self._names.items() if key is tensor), None)
        if name not in self.plan.tensors:
            wrong = getattr(tensor, "name", tensor)
            way_out = suggest(str(wrong), self.plan.tensors, "tensors")
            raise ScheduleError(f"{wrong} is not one of these stages", here(), help=way_out)
        return Stage(self, name)

    def apply(self, op: PrimitiveOp) -> None:
        op.location = location_attr(here()) or op.location
        self.plan.apply(op)
        self.ops.append(op)


@dataclass(frozen=True)
class Stage:
    """A tensor's part of a schedule. A loop is a handle, a name, or a level counted from 0."""

    schedule: Schedule
    name: str

    @property
    def loops(self) -> list[LoopHandle]:
        """The stage's loops, outermost first."""
        return [LoopHandle(loop.name) for loop in self.schedule.plan.nest(self.name).loops]

    def _loop(self, loop: Any) -> str:
        if isinstance(loop, int):
            if loop not in range(len(self.loops)):
                way_out = suggest("", (each.name for each in self.loops), f"loops of {self.name}")
                raise ScheduleError(
                    f"{self.name} has no loop at level {loop}", here(), help=way_out
                )
            loop = self.loops[loop]
        name = getattr(loop, "name", loop)
        if not isinstance(name, str):
            raise ScheduleError(f"a loop is a handle, a name or a level, not {loop!r}", here())
        return name

    def _loops(self, loops: Sequence[Any]) -> tuple[str, ...]:
        listed = len(loops) == 1 and isinstance(loops[0], list | tuple)
        return tuple(map(self._loop, loops[0] if listed else loops))

    def _apply(self, primitive: str, *arguments: Any, names: Sequence[str] = ()) -> None:
        self.schedule.apply(
            PRIMITIVES[primitive](self.name, list(map(_argument, arguments)), names)
        )

    def _make(self, primitive: str, names: Names, defaults: list[str], *arguments: Any) -> Any:
        if names is None:
            names = list(map(Namer(loop.name for loop in self.loops).fresh, defaults))
        self._apply(primitive, *arguments, names=names)
        return tuple(map(LoopHandle, names)) if len(names) > 1 else LoopHandle(names[0])

    def _make_stage(self, primitive: str, names: Names, default: str, *arguments: Any) -> Stage:
        names = names or [Namer(self.schedule.plan.tensors).fresh(default)]
        self._apply(primitive, *arguments, names=names)
        return self.schedule[names[0]]

    def _at(self, primitive: str, other: StageLike, loop: LoopLike | None) -> None:
        host = self.schedule[other]
        self._apply(primitive, host.name, None if loop is None else host._loop(loop))

    def split(
        self, loop: LoopLike, factor: int, tail: str = "guard", *, names: Names = None
    ) -> tuple[LoopHandle, LoopHandle]:
        """Cuts a loop into blocks of `factor`, and gives (outer, inner), as in Halide and TVM.

            i: 20  =>  i_outer: 3, i_inner: min(8, 20 - 8 * i_outer)

        `tail` says what a last, short block does. `guard` ends the inner loop early. `peel` gives
        the short block a nest of its own. `pad` runs the whole block, with the reduction's identity
        for what is not there. `overlap` moves the block back so that it is whole; it computes some
        elements twice, so it is refused for reductions and recurrences, and across threads.
        """
        name = self._loop(loop)
        return self._make("split", names, [f"{name}_outer", f"{name}_inner"], name, factor, tail)

    def split_outer(
        self, loop: LoopLike, parts: int, tail: str = "guard", *, names: Names = None
    ) -> tuple[LoopHandle, LoopHandle]:
        """Cuts a loop into `parts` blocks, and gives (outer, inner). TVM's `split(nparts=)`.

        i: 20  =>  i_outer: 4, i_inner: 5
        """
        name = self._loop(loop)
        defaults = [f"{name}_outer", f"{name}_inner"]
        return self._make("split_outer", names, defaults, name, parts, tail)

    def tile(
        self,
        first: LoopLike,
        second: LoopLike,
        first_factor: int,
        second_factor: int,
        tail: str = "guard",
        *,
        names: Names = None,
    ) -> tuple[LoopHandle, LoopHandle, LoopHandle, LoopHandle]:
        """Splits two loops and reorders them as TVM does. Gives the four loops in their new order.

        i: 16, j: 32  =>  i_outer: 4, j_outer: 4, i_inner: 4, j_inner: 8
        """
        pair = self._loops([first, second])
        defaults = [f"{name}_{part}" for part in ("outer", "inner") for name in pair]
        return self._make("tile", names, defaults, *pair, first_factor, second_factor, tail)

    def fuse(self, *loops: LoopLike, names: Names = None) -> LoopHandle:
        """Merges loops that are directly inside each other into one, and gives it.

        i: 4, j: 8  =>  i_j_fused: 32
        """
        parts = self._loops(loops)
        return self._make("fuse", names, ["_".join([*parts, "fused"])], parts)

    def reorder(self, *loops: LoopLike) -> None:
        """Puts some loops in this order, in the places that they hold. The others stay.

        i, j, k  =>  i, k, j        with reorder(k, j)
        """
        self._apply("reorder", self._loops(loops))

    def skew(
        self, outer: LoopLike, inner: LoopLike, factor: int = 1, *, names: Names = None
    ) -> LoopHandle:
        """Replaces `inner` with a loop over `inner + factor * outer`, and gives it.

            t: 4, x: 8  =>  t: 4, x_skewed: from t to t + 8

        The order stays the same, but a recurrence can then be tiled, or run by wavefronts.
        """
        pair = self._loops([outer, inner])
        return self._make("skew", names, [f"{pair[1]}_skewed"], *pair, factor)

    def unroll(self, loop: LoopLike) -> None:
        """Has the C compiler repeat a loop's body, up to 64 times.

        serial for i  =>  unroll for i
        """
        self._apply("unroll", self._loop(loop))

    def vectorize(self, loop: LoopLike) -> None:
        """Runs a loop of any extent in the target's vector lanes, with a mask for its tail.

            serial for j  =>  vectorize for j

        A reduction loop keeps a partial result in each lane, as with `rfactor`.
        """
        self._apply("vectorize", self._loop(loop))

    def parallel(self, loop: LoopLike) -> None:
        """Shares a loop's iterations out among the threads. Inside another such loop it is serial.

            serial for i  =>  parallel for i

        A reduction loop keeps a partial result for each iteration, as with `rfactor`.
        """
        self._apply("parallel", self._loop(loop))

    def tensorize(
        self, loop: LoopLike, intrinsic: str, *, names: Names = None
    ) -> tuple[Stage, Stage]:
        """Sums with `dot_u8_i8` or `dot_bf16`, and gives the stages that pack the two operands.

            C[i, j] = sum(i32(A[i, k]) * i32(B[k, j]) for k: 64)
            =>  C[i, j] = sum(dot_u8_i8(C_left[i, k], C_right[k, j]) for k: 16)

        The term must be the intrinsic's own product. A word holds terms that are a quarter of the
        axis apart, or half of it for bf16. Vectorise another loop to get the CPU's instruction.
        """
        namer = Namer(self.schedule.plan.tensors)
        names = names or [namer.fresh(f"{self.name}_{side}") for side in ("left", "right")]
        self._apply("tensorize", self._loop(loop), intrinsic, names=names)
        return self.schedule[names[0]], self.schedule[names[1]]

    def compute_inline(self) -> None:
        """Substitutes the stage's formula wherever it is read. An output is still computed too.

        B[i] = A[i] + 1; C[i] = 2 * B[i]  =>  C[i] = 2 * (A[i] + 1)
        """
        self._apply("compute_inline")

    def reverse_compute_inline(self) -> None:
        """Folds an elementwise stage into its producer, whose loops and schedule it takes over.

        B[i] = sum(A[i, k] for k); C[i] = relu(B[i])  =>  C[i] = relu(sum(A[i, k] for k))
        """
        self._apply("reverse_compute_inline")

    def compute_at(self, consumer: StageLike, loop: LoopLike) -> None:
        """Computes, in each iteration of another stage's loop, just the part that is read there.

            for i: B[i]; for i: C[i] = B[i] + B[i + 1]
            =>  for i: (B[0], B[1] = elements i and i + 1; C[i] = B[0] + B[1])

        The buffer shrinks to that part. An output, or a stage that is also read outside the loop,
        is still computed in full.
        """
        self._at("compute_at", consumer, loop)

    def reverse_compute_at(self, producer: StageLike, loop: LoopLike) -> None:
        """Computes, in each iteration of a producer's loop, the part that has just become possible.

        for i: B[i]; for i: C[i] = 2 * B[i]  =>  for i: (B[i]; C[i] = 2 * B[i])
        """
        self._at("reverse_compute_at", producer, loop)

    def compute_at_schedule(self, other: StageLike, loop: LoopLike) -> None:
        """Merges the stage's outer loops, as they are, with another's down to `loop`.

            for i, j: B[i, j]; for i, k: C[i, k]  =>  for i: (for j: B[i, j]; for k: C[i, k])

        Halide's `compute_with`. The extents must be equal, and each read must follow its write.
        """
        self._at("compute_at_schedule", other, loop)

    def store_at(self, consumer: StageLike, loop: LoopLike | None = None) -> None:
        """Keeps a stage's values outside the loop of its `compute_at`, in a rolling window.

            for y: (B rows y, y + 1, y + 2; C[y])  =>  for y: (B row y + 2, kept modulo 3; C[y])

        Only the first iteration of each run, such as each parallel strip, computes a whole window.
        With no `loop`, the window lies outside all of the consumer's loops.
        """
        self._at("store_at", consumer, loop)

    def cache_read(
        self,
        readers: StageLike = (),
        layout: Sequence[Any] = (),
        along: str | None = None,
        *,
        names: Names = None,
    ) -> Stage:
        """Makes a copy of this tensor for some readers, or all, and gives the copy's stage.

            C[i, j] = sum(B[k, j] ...)
            =>  B_cache[k, j] = B[k, j]; C[i, j] = sum(B_cache[k, j] ...)

        With `compute_at` the copy packs a block. For `layout`, see `transform_layout`. With
        `along`, only the reads that move with that axis of the reader use the copy.
        """
        stages = readers if isinstance(readers, list | tuple) else [readers]
        readers = [self.schedule[each].name for each in stages]
        return self._make_stage("cache_read", names, f"{self.name}_cache", readers, layout, along)

    def reindex(self, tensor: StageLike, axes: Sequence[Any], *, names: Names = None) -> Stage:
        """Makes this stage read a copy of a tensor that has these axes, and gives the copy's stage.

            Y[x] = sum(X[c, 2 * x + b] ...)        with [0, b, x]
            =>  X_reindexed[c, b, x] = X[c, 2 * x + b]; Y[x] = sum(X_reindexed[c, b, x] ...)

        A number is a dimension of the tensor, and a name is an axis of this stage, over which the
        other dimensions are unfolded. That is im2col, and TVM's `reindex`.
        """
        source = self.schedule[tensor].name
        return self._make_stage("reindex", names, f"{source}_reindexed", source, _axes(axes))

    def transpose(self, axes: Sequence[Any], *, names: Names = None) -> Stage:
        """Moves the formula to a new stage with its axes in this order, and gives that stage.

            C[i, j] = f(i, j)  =>  C_transposed[j, i] = f(i, j); C[i, j] = C_transposed[j, i]

        It comes before the stage's other primitives. Unlike `transform_layout`, it suits an output.
        """
        return self._make_stage("transpose", names, f"{self.name}_transposed", _axes(axes))

    def cache_write(self, loop: LoopLike | None = None) -> None:
        """Keeps the elements that one iteration of `loop` works on in a local tile.

            for k, j: C[j] += ...  =>  tile = 0; for k, j: tile[j] += ...; for j: C[j] = tile[j]

        With no `loop`, the tile is just outside the reduction. Inside a reduction loop it reloads
        the partial results, so the order of the terms stays the same. A small tile whose loops are
        unrolled or vectorised lives in registers.
        """
        self._apply("cache_write", None if loop is None else self._loop(loop))

    def rfactor(self, loop: LoopLike, at: LoopLike | None = None) -> None:
        """Keeps a partial result for each iteration of a reduction loop, and then combines them.

            for ko, ki: S += X[8 * ko + ki]
            =>  for ko, ki: tile[ki] += X[8 * ko + ki]; for ki: S += tile[ki]

        The partial results start afresh in each iteration of the loop `at`, so that
        `rfactor(ko, at=ko)` sums each block by itself, which keeps a long sum accurate.
        """
        self._apply("rfactor", self._loop(loop), None if at is None else self._loop(at))

    def transform_layout(self, layout: Sequence[Any]) -> None:
        """Stores a temporary's axes in this order. `[axis, n]` is the axis's number of blocks of n.

        B[k, j]  =>  B[j // 64, k, j % 64]        with [[1, 64], 0, 1]
        """
        self._apply("transform_layout", layout)

    def prefetch(self, tensor: StageLike, loop: LoopLike, distance: int = 1) -> None:
        """Asks for the part of a tensor that a loop will read `distance` iterations later.

        for i: Y[i] = X[i]  =>  for i: (prefetch X[i + 1]; Y[i] = X[i])

        For a gather such as `T[rows[i], j]` it loads the later subscript, and fetches that row.
        """
        self._apply("prefetch", self.schedule[tensor].name, self._loop(loop), distance)

    def copy_transform(self, other: StageLike) -> None:
        """Gives this stage the splits, order and loop kinds that another has now.

        B: i, j  and  C: i_outer, j, i_inner  =>  B: i_outer, j, i_inner
        """
        self._apply("copy_transform", self.schedule[other].name)

    def share_buffer_with(self, other: StageLike) -> None:
        """Stores this stage and another of its shape in one buffer, if no needed value is lost.

        B[i] = ...; C[i] = 2 * B[i]  =>  B[i] = ...; B[i] = 2 * B[i]
        """
        self._apply("share_buffer_with", self.schedule[other].name)

    def ctrl_depend(self, other: StageLike) -> None:
        """Runs this stage after another that it does not read.

        B; C  =>  C; B        with B.ctrl_depend(C)
        """
        self._apply("ctrl_depend", self.schedule[other].name)


def _axes(axes: Any) -> Any:
    return [getattr(a, "name", a) for a in axes] if isinstance(axes, list | tuple) else axes


def _argument(value: Any) -> Argument:
    if isinstance(value, list | tuple):
        return tuple(map(_argument, value))
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        return value if isinstance(value, str | None) else str(value)
    return operator.index(value)
