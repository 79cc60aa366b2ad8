"""The place at which a plan's driver is being written: its loops, buffers, tables and calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import IndicesAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import DType
from cinn_dialects.dialects.index import ZERO, Index, IndexLike, var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.passes.fft.routines import ROUTINES, declare
from cinn_dialects.passes.fft.tables import Tables
from cinn_dialects.passes.fft.writer import FACTORS
from cinn_dialects.target import Target


class Pointer(NamedTuple):
    """A float of a buffer. `outermost` is for the caller's data, which factors apply to."""

    buffer: str
    offset: Index = ZERO
    outermost: bool = False

    def at(self, floats: IndexLike) -> Pointer:
        return self._replace(offset=self.offset + floats)


@dataclass
class Program:
    """What one plan's driver needs beside it."""

    dtype: DType
    target: Target
    routines: dict[str, loops.FuncOp] = field(default_factory=dict)
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    namer: Namer = field(default_factory=lambda: Namer(["x", "y", FACTORS]))

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.dtype.bytes

    def table(self, name: str, *arguments: int) -> Pointer:
        """By the name of a method of `Tables`."""
        if (key := "_".join([name, *(f"{each:d}" for each in arguments)])) not in self.tables:
            self.tables[key] = getattr(Tables(self.dtype, self.lanes), name)(*arguments)
        return Pointer(key)


@dataclass(frozen=True)
class Site:
    """In a `team`, all threads come here and share the work. Otherwise one thread does it."""

    program: Program
    build: Builder
    team: bool

    @contextmanager
    def loop(
        self, name: str, count: IndexLike, shared: bool = True
    ) -> Iterator[tuple[Site, Index]]:
        """A team shares it out and then waits, unless all its threads are to take every turn."""
        kind = "parallel" if self.team and shared else "serial"
        if count == 1 and kind == "serial":
            yield self, ZERO
            return
        body = self.build.loop(kind, name := self.program.namer.fresh(name), ZERO, Index.of(count))
        yield replace(self, build=body, team=self.team and not shared), var(name)
        if kind == "parallel":
            self.build.create(loops.BarrierOp)

    def either(self, inequality: Index) -> list[Site]:
        branch = self.build.insert(compute.IfOp(self.build.test([inequality])))
        return [replace(self, build=self.build.inside(each.block)) for each in branch.regions]

    def buffer(self, name: str, floats: IndexLike) -> Pointer:
        space: Literal["shared", "thread"] = "shared" if self.team else "thread"
        name = self.program.namer.fresh(name)
        self.build.insert(loops.BufferOp(space, name, [Index.of(floats)], self.program.dtype))
        return Pointer(name)

    def call(
        self,
        routine: str,
        x: Pointer,
        y: Pointer,
        tables: Sequence[Pointer],
        *sizes: IndexLike,
        **variant: Any,
    ) -> None:
        program = self.program
        func = declare(routine, program.dtype, variant)
        program.routines.setdefault(func.sym_name.data, func)
        # The caller gives its three factors once for each choice of the ends that they apply to.
        factors = Pointer(FACTORS, Index.of(3 * (x.outermost + 2 * y.outermost)))
        unused = [factors] * (len(ROUTINES[routine].tables) - len(tables))
        *inputs, _ = arguments = [x, *tables, *unused, factors, y]
        offsets, values = (
            IndicesAttr(tuple(map(Index.of, each)))
            for each in ([p.offset for p in arguments], sizes)
        )
        names = [each.buffer for each in inputs], [y.buffer]
        self.build.insert(loops.CallAtOp(func.sym_name.data, *names, offsets=offsets, sizes=values))
