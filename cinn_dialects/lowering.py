"""Runs a pipeline on a program, or finds the result in the cache, and loads the kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from cinn_dialects.backends.c.printer import joined, print_c
from cinn_dialects.backends.listing import print_function
from cinn_dialects.backends.signature import Parameter, Signature
from cinn_dialects.dialects import compute, fft, loops, mir
from cinn_dialects.dialects.attributes import IndicesAttr, NamesAttr, location_of
from cinn_dialects.dialects.context import new_context
from cinn_dialects.dialects.index import ZERO, const, var
from cinn_dialects.errors import ArgumentError, suggest
from cinn_dialects.passes.pipelines import (
    ARENA_PASS,
    PIPELINES,
    POINTS,
    LowerPass,
    Planned,
    apply_pass,
    check_choice,
    has_graph,
    position_after,
    progress,
)
from cinn_dialects.passes.prepare import SetTargetPass
from cinn_dialects.passes.rewriting import erase, substitute
from cinn_dialects.program import Program
from cinn_dialects.runtime import cache, native
from cinn_dialects.runtime.arguments import as_size
from cinn_dialects.runtime.kernel import Kernel
from cinn_dialects.runtime.toolchain import Compiler
from cinn_dialects.target import Target, host_dots, host_instruction_sets
from cinn_dialects.tuning_db import Snapshot

Plugins = Mapping[str, Sequence[ModulePass]]


class Step(NamedTuple):
    # As `position_after` gives it. A plugin's pass has the position of the pass that it follows.
    position: int
    is_plugin: bool
    action: ModulePass | Planned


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
        check_program(program)
        lower = LowerPass(backend, schedule)  # type: ignore[arg-type]
        self.backend = backend
        self.tuning = Snapshot.current() if backend == "c" and schedule != "none" else Snapshot()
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
        fix_sizes(self.program.function, sizes or {})
        steps = [Step(position, False, each) for position, each in lower.steps(module).items()]
        steps += _plugin_steps({} if passes is None else passes, module, backend)
        self._steps = sorted(steps, key=lambda step: step[:2])

    def run(self, module: ModuleOp, steps: Sequence[Step]) -> ModuleOp:
        context = new_context()
        with self.program.quoting(), self.tuning.pinned():
            for step in steps:
                if isinstance(step.action, ModulePass):
                    from cinn_dialects.checking import run_checked

                    run_checked(step.action, context, module)
                else:
                    apply_pass(step.action.made(), context, module)
        return module

    def module_at(self, place: str | None = None) -> ModuleOp:
        """The IR at a point, after the plugins there, or at the end."""
        stop = position_after(place or ARENA_PASS, self.backend)
        steps = [step for step in self._steps if step.position <= stop]
        return self.run(self.program.module.clone(), steps)

    def explain(self, form: str) -> str:
        """The functions with their schedules as "cinn" text, or their "loops"."""
        from cinn_dialects.parser.printer import print_cinn

        if form == "loops":
            return "\n".join(map(print_function, _functions(self.module_at("after-loops"))))
        if progress(module := self.module_at("after-schedule"), self.backend):
            return "# This function was loaded as loops: its schedule is already applied.\n"
        for entry in _functions(module):
            erase(entry)
        return print_cinn(module)

    def source(self) -> str:
        return self.print(self.module_at())

    def print(self, module: ModuleOp) -> str:
        entry = entry_of(module)
        with self.program.quoting():
            if self.backend == "c":
                return joined(map(print_c, _functions(module)))
            from cinn_dialects.backends.numpy.printer import print_numpy

            return print_numpy(entry)

    def kernel(self) -> Kernel:
        if self.backend == "c":
            return self._native_kernel()
        from cinn_dialects.backends.numpy.printer import load_numpy

        source = self.print(module := self.module_at())
        entry = load_numpy(source)["ENTRY"]
        return Kernel(Signature.of(entry_of(module)), entry, source, None, self.explain)

    def cacheable(self) -> tuple[ModuleOp, Sequence[Step], Compiler, str]:
        """The IR from which a build's key is made, the steps that are left, and that key."""
        # No key can cover all that a plugin's code may depend on. So the plugins always run, and
        # the key is the IR that they leave. An operator from a plugin is such code too.
        cut = max((n + 1 for n, step in enumerate(self._steps) if step.is_plugin), default=0)
        if _has_foreign_operators(self.program.function):
            cut = max(cut, sum(step.position < 0 for step in self._steps))
        module = self.run(self.program.module.clone(), self._steps[:cut])
        isa, rest = loops.target_of(module).isa, self._steps[cut:]
        if isa not in host_instruction_sets():
            way_out = suggest("", host_instruction_sets(), "choices")
            raise ArgumentError(f"this CPU cannot run {isa} code", help=way_out)
        for name in set(loops.target_of(module).dots).difference(host_dots()):
            raise ArgumentError(f"this CPU has no instruction for {name}")
        compiler = Compiler.find()
        return (
            module,
            rest,
            compiler,
            cache.key_for(
                identity_of(module), repr(rest), compiler.identity(isa), self.tuning.revision
            ),
        )

    def _native_kernel(self) -> Kernel:
        module, rest, compiler, key = self.cacheable()
        target = loops.target_of(module)
        path: Path | None
        if found := cache.fetch(key):
            path, library, record = found
            signature, source = Signature.from_json(record["signature"]), record["source"]
        else:
            source, signature = self.print(self.run(module, rest)), Signature.of(entry_of(module))
            library = compiler.compile(source, target.isa)
            path = cache.store(key, [library], {"signature": signature.to_json(), "source": source})
        entry = native.load(library, path, signature)
        return Kernel(signature, entry, source, target.threads, self.explain)


def check_program(program: object) -> Program:
    if not isinstance(program, Program):
        raise ArgumentError(
            f"expected a program, not {type(program).__name__}",
            help="make one with cinn.lower, cinn.parse or cinn.load.",
        )
    return program


def _has_foreign_operators(func: compute.FunctionOp) -> bool:
    if not isinstance(func, mir.GraphOp):
        return False
    from cinn_dialects.ops import registry
    from cinn_dialects.ops.instructs import callee_of

    names = {op.op_type for op in func.instructs}
    return any(not callee_of(name, func) and registry.find(name).is_foreign for name in names)


def identity_of(module: ModuleOp) -> str:
    """All of a module that decides its code. Only the generic form has every attribute."""
    Printer(text := StringIO(), print_generic_format=True).print_op(module)
    # The messages of a call's checks quote the lines of the ops that they guard.
    guarded = compute.ReadOp | compute.ReduceOp | compute.StageOp | compute.CheckedOp
    lines = [at.line for op in module.walk() if isinstance(op, guarded) and (at := location_of(op))]
    return f"{text.getvalue()}{lines}"


def _functions(module: ModuleOp) -> list[loops.FuncOp]:
    return [op for op in module.ops if isinstance(op, loops.FuncOp)]


def entry_of(module: ModuleOp) -> loops.FuncOp:
    called = {name for func in _functions(module) for name in func.callees()}
    entries = [func for func in _functions(module) if func.sym_name.data not in called]
    if len(entries) != 1:
        raise ArgumentError(f"the passes left {len(entries)} functions, and a kernel needs one")
    return entries[0]


def declared_signature(func: compute.FunctionOp) -> Signature:
    """The parameters of a function or a graph at any stage, without lowering it."""
    if isinstance(func, loops.FuncOp):
        return Signature.of(func)
    if isinstance(func, mir.GraphOp):
        inputs = [Parameter(op.tensor.data, *op.type[:2]) for op in func.inputs]
        types = [mir.type_of(value)[:2] for value in func.returned]
    elif isinstance(func, fft.PlanOp):
        inputs = [Parameter("x", func.dtype, (var(fft.BATCH), func.root.floats("source")))]
        types = [(func.dtype, (var(fft.BATCH), func.root.floats("sink")))]
    else:
        assert isinstance(func, compute.FuncOp)
        inputs = [Parameter(op.tensor.data, op.dtype, op.shape) for op in func.inputs]
        types = [(func.tensors[name].dtype, func.tensors[name].shape) for name in func.outputs.data]
    outputs = tuple(Parameter(name, *type) for name, type in zip(func.outputs.data, types))
    name, results = func.sym_name.data, tuple(range(len(outputs)))
    return Signature(
        name, tuple(inputs), outputs, results, func.sizes.data, (ZERO, ZERO), (), False
    )


def _plugin_steps(passes: Plugins, module: ModuleOp, backend: str) -> list[Step]:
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
            if position_after(point, backend) < 0 and not has_graph(module):
                raise ArgumentError(f"{point} is a point for graphs, and this program has none")
            if (done := progress(module, backend)) > max(position_after(point, backend), 0):
                raise ArgumentError(
                    f"this IR was saved after {PIPELINES[backend][done - 1]}, later than {point}",
                    help="start from earlier IR, or choose a later point.",
                )
            steps.append(Step(position_after(point, backend), True, each))
    return steps


def fix_sizes(func: compute.FunctionOp, sizes: Mapping[str, int]) -> None:
    if not isinstance(sizes, Mapping):
        message = f"sizes must be a dict, not {type(sizes).__name__}"
        raise ArgumentError(message, help='write sizes={"N": 64}.')
    for name in sizes:
        if name not in func.sizes.data:
            way_out = suggest(str(name), func.sizes.data, "sizes")
            raise ArgumentError(f"{func.sym_name.data} has no size {name}", help=way_out)
    values = {name: const(as_size(name, value)) for name, value in sizes.items()}
    if isinstance(func, mir.GraphOp):
        func.fix_sizes({name: value.const for name, value in values.items()})
    elif values:
        for callee in func.callees().values() if isinstance(func, loops.FuncOp) else ():
            fix_sizes(callee, {name: sizes[name] for name in callee.sizes.data if name in sizes})
        substitute(func, values)
        func.sizes = NamesAttr(tuple(name for name in func.sizes.data if name not in sizes))
        for name, attribute in func.attributes.items():
            if isinstance(attribute, IndicesAttr):
                func.attributes[name] = attribute.mapped(lambda each: each.substitute(values))
