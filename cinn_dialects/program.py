"""A program: functions with their schedules, and graphs, from Python, from text or from a file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.backends.listing import print_body, print_function
from cinn_dialects.dialects import compute, loops, mir
from cinn_dialects.dialects.schedule import sequence_of
from cinn_dialects.display import as_html
from cinn_dialects.errors import ArgumentError, NamingError, quoting, suggest
from cinn_dialects.lang.stages import Stages
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.limits import MAX_TEXT_BYTES, check_size, within_resources
from cinn_dialects.passes.pipelines import reading_passes, run_passes


class Program:
    """An xDSL module that nothing changes, and the text that it came from, for error messages."""

    def __init__(self, module: ModuleOp, file: str = "", text: str = "", verify: bool = True):
        self.module = module
        self.file = file
        self.text = text
        self._verify = verify

    @property
    def functions(self) -> dict[str, compute.FunctionOp]:
        return {
            op.sym_name.data: op for op in self.module.ops if isinstance(op, compute.FunctionOp)
        }

    @property
    def entry_points(self) -> dict[str, compute.FunctionOp]:
        """The functions and graphs that no other calls."""
        called = {callee for func in self.functions.values() for callee in self._callees(func)}
        return {name: op for name, op in self.functions.items() if op not in called}

    @property
    def function(self) -> compute.FunctionOp:
        """The only entry point."""
        functions = self.entry_points
        if len(functions) != 1:
            raise ArgumentError(
                f"this program has {len(functions)} functions, and one is needed",
                help=f"pick one by name, as in program[{next(iter(functions))!r}]."
                if functions
                else "write a func block.",
            )
        return next(iter(functions.values()))

    def _callees(self, func: compute.FunctionOp) -> list[compute.FunctionOp]:
        if not isinstance(func, mir.GraphOp):
            return list(func.callees().values()) if isinstance(func, loops.FuncOp) else []
        used = {op.op_type for op in func.instructs}
        return [
            f
            for name, f in self.functions.items()
            if name in used and isinstance(f, compute.FuncOp)
        ]

    @property
    def is_model(self) -> bool:
        """Whether it is a graph, or an entry point that was lowered from one."""
        func = self.function
        return isinstance(func, mir.GraphOp) or (
            isinstance(func, loops.FuncOp) and bool(func.calls)
        )

    @property
    def name(self) -> str:
        return self.function.sym_name.data

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def __getitem__(self, name: str) -> Program:
        """The program of one function or graph, with its schedule and what it calls."""
        if name not in self.functions:
            way_out = suggest(str(name), self.functions, "functions")
            raise NamingError(f"there is no function {name}", help=way_out)
        module = ModuleOp([], self.module.attributes)
        for func in (*self._callees(self.functions[name]), self.functions[name]):
            sequence = sequence_of(func) if isinstance(func, compute.FuncOp) else None
            module.body.block.add_ops(op.clone() for op in (func, sequence) if op)
        return Program(module, self.file, self.text, self._verify)

    def __str__(self) -> str:
        return str(self.module)

    def __repr__(self) -> str:
        return f"<program {', '.join(self.functions)}>"

    def _repr_html_(self) -> str:
        from cinn_dialects.parser.printer import print_cinn

        try:
            return as_html(print_cinn(self.module), "cinn")
        except ArgumentError:  # it is lowered already
            return as_html(str(self), "mlir")

    def quoting(self) -> AbstractContextManager[None]:
        """Lets errors quote this program's text."""
        return quoting(self.file, self.text)

    def refuse_plan(self) -> None:
        """A plan's entry point takes factors that only `cinn_dialects.fft` knows how to give."""
        if self.function.name == "fft.plan":
            raise ArgumentError(
                f"{self.name} is an fft.plan, which can be lowered and printed but not called",
                help="call a cinn_dialects.fft.Plan, with scheme= to force one, or see its source.",
            )

    @cached_property
    def loops(self) -> loops.FuncOp:
        """The loop nests of the function under its own schedule, before any optimisation."""
        self.refuse_plan()
        module = self[self.name].module
        with self.quoting():
            run_passes(module, reading_passes(module, self._verify))
        func = Program(module).function
        assert isinstance(func, loops.FuncOp)
        return func

    @property
    def body(self) -> str:
        """The loop nests as text. A model has its kernels, then the function that calls them."""
        callees = [each for each in self.loops.callees().values() if isinstance(each, loops.FuncOp)]
        if not callees:
            return print_body(self.loops)
        return "\n".join(map(print_function, [*callees, self.loops])).rstrip()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `.cinn` or `.mlir` for `cinn.load`, and a model's weights in a file beside it."""
        from cinn_dialects import weight_files
        from cinn_dialects.parser.printer import print_cinn

        file = os.fspath(path) if isinstance(path, str | os.PathLike) else repr(path)
        if (suffix := os.path.splitext(file)[1].lower()) not in (".cinn", ".mlir"):
            raise ArgumentError(f"cannot save as {file}", help="name a .cinn or .mlir file.")
        text = print_cinn(self.module) if suffix == ".cinn" else f"{self}\n"
        weight_files.save(self.module, text, file, self.file)


def lower(name: str, stages: Stages, arguments: Sequence[Tensor], verify: bool = True) -> Program:
    """Makes a function of some stages, and proves its bounds and its schedule.

    The placeholders among `arguments` are its parameters, after any that were left out; the other
    tensors are its results. With `verify=False` an illegal schedule can be read, but never built.
    """
    if not isinstance(stages, Stages):
        raise ArgumentError(
            f"lower needs stages, not {type(stages).__name__}",
            help="call cinn.create_stages first.",
        )
    program = Program(stages.module(name, arguments), verify=verify)
    program.loops  # noqa: B018 - a refusal belongs here, not at the build
    return program


@within_resources()
def parse(text: str, file: str = "<text>") -> Program:
    """Reads `.cinn` text. Errors give `file` as its name."""
    from cinn_dialects.parser.cinn import parse_cinn

    if not isinstance(text, str):
        raise ArgumentError(
            f"parse takes text, not {type(text).__name__}", help="use cinn.load for a file."
        )
    check_size(file, len(text), MAX_TEXT_BYTES)
    return Program(parse_cinn(text, file), file, text)
