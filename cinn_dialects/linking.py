"""Links an entry point with the functions that it calls, each compiled and cached apart."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.backends.c.printer import joined, print_c
from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import ConditionAttr, IndicesAttr, NameAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.schedule import sequence_of
from cinn_dialects.lowering import Lowering, Step, identity_of
from cinn_dialects.passes.loops.plan_arena import plan_arena
from cinn_dialects.runtime import cache
from cinn_dialects.runtime.toolchain import Compiler

_FEWEST_FOR_A_BAR = 12


def _declaration(signature: Signature) -> loops.FuncOp:
    """All that a caller needs of a function that is compiled already."""
    names = [signature.outputs[number].name for number in signature.results]
    func = loops.FuncOp(signature.name, signature.sizes, names)
    func.attributes["workspace"] = IndicesAttr(signature.workspace)
    build = Builder(func.body.block)
    for each in signature.inputs:
        build.insert(loops.BufferOp("input", each.name, each.shape, each.dtype))
    for each in signature.outputs:
        build.insert(loops.BufferOp("output", each.name, each.shape, each.dtype))
    for message in signature.failures:
        build.create(compute.RefuseOp, condition=ConditionAttr(()), message=NameAttr(message))
    return func


class Linker:
    """The C compiler works on the other cores while the next function is lowered."""

    def __init__(self, lowering: Lowering, steps: Sequence[Step], compiler: Compiler) -> None:
        self.lowering, self.steps, self.compiler = lowering, steps, compiler
        self.sources: list[str] = []
        self.objects: list[Future[bytes] | bytes] = []

    def link(self, module: ModuleOp) -> tuple[loops.FuncOp, bytes]:
        """The entry point, which is the module's last function, and the library."""
        *functions, entry = [op for op in module.ops if isinstance(op, compute.FunctionOp)]
        assert isinstance(entry, loops.FuncOp)
        isa, done = loops.target_of(module).isa, ModuleOp([], module.attributes)
        callers = []
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for func in _with_progress(functions, entry.sym_name.data):
                sequence = sequence_of(func) if isinstance(func, compute.FuncOp) else None
                alone = ModuleOp([op.clone() for op in (func, sequence) if op], module.attributes)
                if isinstance(func, loops.FuncOp) and func.callees():
                    # It is as particular as the entry point, so it goes into the same file.
                    callers.append(func := self._lowered(alone))
                else:
                    func = _declaration(self._compiled(alone, pool))
                done.body.block.add_op(func)
            entry.detach()
            done.body.block.add_op(entry)
            plan_arena(entry)  # no other step has work to do on it
            own = [print_c(func) for func in (*callers, entry)]
            objects = [each.result() if isinstance(each, Future) else each for each in self.objects]
        self.sources += own
        threaded = any("#pragma omp" in source for source in self.sources)
        return entry, self.compiler.link(joined(own), objects, isa, threaded)

    def _lowered(self, alone: ModuleOp) -> loops.FuncOp:
        func = next(
            op for op in self.lowering.run(alone, self.steps).ops if isinstance(op, loops.FuncOp)
        )
        func.detach()
        return func

    def _compiled(self, alone: ModuleOp, pool: ThreadPoolExecutor) -> Signature:
        isa = loops.target_of(alone).isa
        key = cache.key_for(
            identity_of(alone),
            repr(self.steps),
            self.compiler.identity(isa),
            self.lowering.tuning.revision,
            "object",
        )
        if found := cache.fetch(key):
            _, data, record = found
            self.sources.append(record["source"])
            self.objects.append(data[: record["bytes"]])
            return Signature.from_json(record["signature"])
        alone.body.block.add_op(func := self._lowered(alone))
        self.sources.append(source := print_c(func))
        signature = Signature.of(func)

        def compile() -> bytes:
            data = self.compiler.compile(source, isa, link=False)
            cache.store(
                key,
                [data],
                {"bytes": len(data), "source": source, "signature": signature.to_json()},
            )
            return data

        self.objects.append(pool.submit(compile))
        return signature


def _with_progress(functions: list[Any], name: str) -> Iterable[Any]:
    if len(functions) < _FEWEST_FOR_A_BAR or not (sys.stderr and sys.stderr.isatty()):
        return functions
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(
        functions, f"compiling {escape(name)}", console=Console(stderr=True), transient=True
    )
