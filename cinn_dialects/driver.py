"""`build`: runs a pipeline on a program, or finds the result in the cache, and loads the kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from cinn_dialects.backends.c.printer import print_c
from cinn_dialects.backends.listing import print_function
from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import NamesAttr, location_of
from cinn_dialects.dialects.index import const
from cinn_dialects.dialects.schedule import SequenceOp, sequence_of
from cinn_dialects.errors import ArgumentError, suggest
from cinn_dialects.passes.pipelines import ALL_PASSES, PIPELINES, run_passes
from cinn_dialects.passes.rewriting import erase, substitute
from cinn_dialects.program import Program
from cinn_dialects.runtime import cache, native
from cinn_dialects.runtime.arguments import as_size
from cinn_dialects.runtime.kernel import Kernel
from cinn_dialects.runtime.toolchain import Compiler
from cinn_dialects.target import Target, host_instruction_sets

SCHEDULES = ("auto", "none", "complete")


def build(
    program: Program,
    backend: str = "c",
    *,
    threads: int | None = None,
    sizes: Mapping[str, int] | None = None,
    schedule: str = "auto",
    target: Target | str | None = None,
) -> Kernel:
    """Compiles a program of one function, for `backend` "c" or "numpy".

    A function with a schedule runs exactly that, and one without gets an automatic one. With
    `schedule="none"` the plain nests run; with "complete" the stages that were left alone are
    scheduled too. `sizes` fixes some symbolic sizes. `target` is a `Target`, or the name of an
    instruction set that this CPU has.
    """
    if not isinstance(program, Program):
        raise ArgumentError(
            f"build takes a program, not {type(program).__name__}",
            help="make one with cinn.lower, cinn.parse or cinn.load.",
        )
    _check_choice("backend", backend, tuple(PIPELINES))
    _check_choice("schedule", schedule, SCHEDULES)
    module = program[program.name].module
    machine = _choose_target(module, target, threads, runs_natively=backend == "c")
    module.attributes[loops.TargetAttr.name] = loops.TargetAttr(machine)
    _fix_sizes(module, sizes or {})
    if schedule == "none":
        _drop_schedule(module)
    passes: list[str | ModulePass] = list(PIPELINES[backend])
    if schedule == "complete" and backend == "c":
        complete = ALL_PASSES["cinn-auto-schedule"]()(complete=True)  # type: ignore[call-arg]
        passes[passes.index(complete.name)] = complete
    explain = partial(_explain, module, passes)
    with program.quoting():
        if backend == "numpy":
            return _build_numpy(_lowered(module, passes), explain)
        return _build_c(module, passes, machine, explain)


def _check_choice(parameter: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ArgumentError(f"unknown {parameter} {value!r}", help=suggest(str(value), choices, "choices"))


def _choose_target(
    module: ModuleOp, target: Target | str | None, threads: int | None, runs_natively: bool
) -> Target:
    saved = module.attributes.get(loops.TargetAttr.name)
    if target is None and isinstance(saved, loops.TargetAttr):
        target = saved.data
    machine = target if isinstance(target, Target) else Target.host(target)
    if runs_natively and machine.isa not in host_instruction_sets():
        raise ArgumentError(
            f"this CPU cannot run {machine.isa} code", help=suggest("", host_instruction_sets(), "choices")
        )
    return machine if threads is None else replace(machine, threads=threads)


def _fix_sizes(module: ModuleOp, sizes: Mapping[str, int]) -> None:
    func = Program(module).function
    for name in sizes:
        if name not in func.sizes.data:
            way_out = suggest(str(name), func.sizes.data, "sizes")
            raise ArgumentError(f"{func.sym_name.data} has no size {name}", help=way_out)
    if sizes:
        substitute(func, {name: const(as_size(name, value)) for name, value in sizes.items()})
        func.sizes = NamesAttr(tuple(name for name in func.sizes.data if name not in sizes))


def _drop_schedule(module: ModuleOp) -> None:
    """Leaves a schedule with only the orderings, which say what outputs in one buffer end as."""
    func = Program(module).function
    if isinstance(func, compute.FuncOp):
        if (sequence := sequence_of(func)) is None:
            module.body.block.add_op(sequence := SequenceOp(func.sym_name.data))
        bound = {stage.tensor.data for stage in func.stages}
        for op in sequence.primitives:
            if op.primitive() != "ctrl_depend" or not bound >= {op.stage.data, *op.arguments.data}:
                erase(op)


def _lowered(module: ModuleOp, passes: list[str | ModulePass]) -> loops.FuncOp:
    run_passes(module := module.clone(), passes)
    return next(op for op in module.ops if isinstance(op, loops.FuncOp))


def _explain(module: ModuleOp, passes: list[str | ModulePass], form: str) -> str:
    from cinn_dialects.parser.printer import print_cinn

    applied = passes.index("cinn-apply-schedule")
    if form == "loops":
        return print_function(_lowered(module, passes[: applied + 1]))
    run_passes(module := module.clone(), passes[:applied])
    return print_cinn(module)


def _build_numpy(func: loops.FuncOp, explain: Any) -> Kernel:
    from cinn_dialects.backends.numpy.printer import print_numpy

    source, namespace = print_numpy(func), dict[str, Any]()
    exec(compile(source, "<cinn kernel>", "exec"), namespace)
    return Kernel(Signature.of(func), namespace["ENTRY"], source, None, explain)


def _build_c(module: ModuleOp, passes: list[str | ModulePass], target: Target, explain: Any) -> Kernel:
    compiler = Compiler.find()
    # The messages of a call's checks quote the lines of the reads.
    lines = [at.line for op in module.walk() if isinstance(op, compute.ReadOp) and (at := location_of(op))]
    key = cache.key_for(str(module), repr((passes, lines)), compiler.identity(target.isa))
    if found := cache.fetch(key):
        path, library, record = found
        signature, source = Signature.from_json(record["signature"]), record["source"]
    else:
        func = _lowered(module, passes)
        signature, source = Signature.of(func), print_c(func)
        library = compiler.compile(source, target.isa)
        path = cache.store(key, library, {"signature": signature.to_json(), "source": source})
    return Kernel(signature, native.load(library, path, signature), source, target.threads, explain)
