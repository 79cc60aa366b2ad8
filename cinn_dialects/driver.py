"""`build`: runs a pipeline on a program, or finds the result in the cache, and loads the kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from cinn_dialects.backends.c.printer import print_c
from cinn_dialects.backends.listing import print_function
from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import IndicesAttr, NamesAttr, location_of
from cinn_dialects.dialects.context import new_context
from cinn_dialects.dialects.index import const
from cinn_dialects.errors import ArgumentError, suggest
from cinn_dialects.passes.pipelines import (
    PIPELINES,
    POINTS,
    LowerPass,
    apply_pass,
    check_choice,
    position_after,
    progress,
)
from cinn_dialects.passes.prepare import SetTargetPass
from cinn_dialects.passes.rewriting import substitute
from cinn_dialects.program import Program
from cinn_dialects.runtime import cache, native
from cinn_dialects.runtime.arguments import as_size
from cinn_dialects.runtime.kernel import Kernel
from cinn_dialects.runtime.toolchain import Compiler
from cinn_dialects.target import Target, host_instruction_sets

Plugins = Mapping[str, Sequence[ModulePass]]


def build(
    program: Program,
    backend: str = "c",
    *,
    threads: int | None = None,
    sizes: Mapping[str, int] | None = None,
    schedule: str = "auto",
    target: Target | str | None = None,
    passes: Plugins | None = None,
) -> Kernel:
    """Compiles a program of one function, for `backend` "c" or "numpy".

    A function with a schedule runs exactly that, and one without gets an automatic one. With
    `schedule="none"` the plain nests run; with "complete" the stages that were left alone are
    scheduled too. `sizes` fixes some symbolic sizes. `target` is a `Target`, or the name of an
    instruction set that this CPU has. `passes` adds your own at the points of `pipelines.POINTS`,
    as in `{"after-loops": [MyPass()]}`.
    """
    return Lowering(program, backend, threads, sizes, schedule, target, passes).kernel()


class _Step(NamedTuple):
    # As `position_after` gives it. A plugin's pass has the position of the pass that it follows.
    position: int
    is_plugin: bool
    action: ModulePass


class Lowering:
    """A function and the passes of its build. Only `kernel` needs a C compiler."""

    def __init__(
        self,
        program: Program,
        backend: str = "c",
        threads: int | None = None,
        sizes: Mapping[str, int] | None = None,
        schedule: str = "auto",
        target: Target | str | None = None,
        passes: Plugins | None = None,
    ) -> None:
        if not isinstance(program, Program):
            raise ArgumentError(
                f"build takes a program, not {type(program).__name__}",
                help="make one with cinn.lower, cinn.parse or cinn.load.",
            )
        lower = LowerPass(backend, schedule)  # type: ignore[arg-type]
        self.backend = backend
        self.program = program[program.name]
        module = self.program.module
        if schedule == "none" and progress(module, backend):
            raise ArgumentError(
                f"{program.name} is already lowered to loops, so its schedule cannot be left out",
                help="build it from its formulas.",
            )
        machine = asdict(target) if isinstance(target, Target) else {"isa": target}
        machine |= {} if threads is None else {"threads": threads}
        SetTargetPass(**machine).apply(new_context(), module)
        _fix_sizes(self.program.function, sizes or {})
        steps = [_Step(position, False, each) for position, each in lower.steps(module).items()]
        steps += _plugin_steps({} if passes is None else passes, module, backend)
        self._steps = sorted(steps, key=lambda step: step[:2])

    def _run(self, module: ModuleOp, steps: Sequence[_Step]) -> ModuleOp:
        context = new_context()
        with self.program.quoting():
            for step in steps:
                if step.is_plugin:
                    from cinn_dialects.checking import run_checked

                    run_checked(step.action, context, module)
                else:
                    apply_pass(step.action, context, module)
        return module

    def module_at(self, place: str | None = None) -> ModuleOp:
        """The IR at a point, after the plugins there, or at the end."""
        stop = position_after(place or PIPELINES[self.backend][-1], self.backend)
        steps = [step for step in self._steps if step.position <= stop]
        return self._run(self.program.module.clone(), steps)

    def explain(self, form: str) -> str:
        """The function with its schedule as "cinn" text, or its "loops"."""
        from cinn_dialects.parser.printer import print_cinn

        if form == "loops":
            return print_function(_lowered_function(self.module_at("after-loops")))
        if progress(module := self.module_at("after-schedule"), self.backend):
            return "# This function was loaded as loops: its schedule is already applied.\n"
        return print_cinn(module)

    def source(self) -> str:
        return self._print(_lowered_function(self.module_at()))

    def _print(self, func: loops.FuncOp) -> str:
        with self.program.quoting():
            if self.backend == "c":
                return print_c(func)
            from cinn_dialects.backends.numpy.printer import print_numpy

            return print_numpy(func)

    def kernel(self) -> Kernel:
        if self.backend == "c":
            return self._native_kernel()
        func = _lowered_function(self.module_at())
        source, namespace = self._print(func), dict[str, Any]()
        exec(compile(source, "<cinn kernel>", "exec"), namespace)
        return Kernel(Signature.of(func), namespace["ENTRY"], source, None, self.explain)

    def _native_kernel(self) -> Kernel:
        # No key can cover all that a plugin's code may depend on. So the plugins always run, and
        # the key is the IR that they leave.
        cut = max((n + 1 for n, step in enumerate(self._steps) if step.is_plugin), default=0)
        module = self._run(self.program.module.clone(), self._steps[:cut])
        target, rest = loops.target_of(module), self._steps[cut:]
        if target.isa not in host_instruction_sets():
            way_out = suggest("", host_instruction_sets(), "choices")
            raise ArgumentError(f"this CPU cannot run {target.isa} code", help=way_out)
        compiler = Compiler.find()
        key = cache.key_for(_identity(module), repr(rest), compiler.identity(target.isa))
        path: Path | None
        if found := cache.fetch(key):
            path, library, record = found
            signature, source = Signature.from_json(record["signature"]), record["source"]
        else:
            func = _lowered_function(self._run(module, rest))
            source, signature = self._print(func), Signature.of(func)
            library = compiler.compile(source, target.isa)
            path = cache.store(key, library, {"signature": signature.to_json(), "source": source})
        entry = native.load(library, path, signature)
        return Kernel(signature, entry, source, target.threads, self.explain)


def _identity(module: ModuleOp) -> str:
    """All of a module that decides its code. Only the generic form has every attribute."""
    Printer(text := StringIO(), print_generic_format=True).print_op(module)
    # The messages of a call's checks quote the lines of the ops that they guard.
    guarded = compute.ReadOp | compute.ReduceOp | compute.StageOp | compute.CheckedOp
    lines = [at.line for op in module.walk() if isinstance(op, guarded) and (at := location_of(op))]
    return f"{text.getvalue()}{lines}"


def _lowered_function(module: ModuleOp) -> loops.FuncOp:
    functions = [op for op in module.ops if isinstance(op, loops.FuncOp)]
    if len(functions) != 1:
        raise ArgumentError(f"the passes left {len(functions)} functions, and a kernel needs one")
    return functions[0]


def _plugin_steps(passes: Plugins, module: ModuleOp, backend: str) -> list[_Step]:
    example = 'write passes={"after-loops": [MyPass()]}.'
    if not isinstance(passes, Mapping):
        raise ArgumentError(f"passes must be a dict, not {type(passes).__name__}", help=example)
    for point in passes:
        check_choice("point", point, POINTS)
    steps = []
    for point in (point for point in POINTS if point in passes):
        given = passes[point]
        for each in given if isinstance(given, list | tuple) else [given]:
            if not isinstance(each, ModulePass):
                message = f"a pass at {point} must be an instance of a ModulePass, not {each!r}"
                raise ArgumentError(message, help=example)
            if (done := progress(module, backend)) > position_after(point, backend):
                raise ArgumentError(
                    f"this IR was saved after {PIPELINES[backend][done - 1]}, later than {point}",
                    help="start from earlier IR, or choose a later point.",
                )
            steps.append(_Step(position_after(point, backend), True, each))
    return steps


def _fix_sizes(func: compute.FunctionOp, sizes: Mapping[str, int]) -> None:
    if not isinstance(sizes, Mapping):
        message = f"sizes must be a dict, not {type(sizes).__name__}"
        raise ArgumentError(message, help='write sizes={"N": 64}.')
    for name in sizes:
        if name not in func.sizes.data:
            way_out = suggest(str(name), func.sizes.data, "sizes")
            raise ArgumentError(f"{func.sym_name.data} has no size {name}", help=way_out)
    if values := {name: const(as_size(name, value)) for name, value in sizes.items()}:
        substitute(func, values)
        func.sizes = NamesAttr(tuple(name for name in func.sizes.data if name not in sizes))
        if isinstance(workspace := func.attributes.get("workspace"), IndicesAttr):
            func.attributes["workspace"] = workspace.mapped(lambda each: each.substitute(values))
