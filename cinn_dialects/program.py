"""A program: some functions and their schedules, from Python, from text or from a file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.backends.listing import print_body
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.schedule import sequence_of
from cinn_dialects.display import as_html
from cinn_dialects.errors import ArgumentError, NamingError, ParseError, quoting, suggest
from cinn_dialects.lang.stages import Stages
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.passes.pipelines import reading_passes, run_passes
from cinn_dialects.reading import read_text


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
    def function(self) -> compute.FunctionOp:
        """The only function."""
        if len(functions := self.functions) != 1:
            raise ArgumentError(
                f"this program has {len(functions)} functions, and one is needed",
                help=f"pick one by name, as in program[{next(iter(functions))!r}]."
                if functions
                else "write a func block.",
            )
        return next(iter(functions.values()))

    @property
    def name(self) -> str:
        return self.function.sym_name.data

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def __getitem__(self, name: str) -> Program:
        """The program of one function and its schedule."""
        if name not in self.functions:
            way_out = suggest(str(name), self.functions, "functions")
            raise NamingError(f"there is no function {name}", help=way_out)
        func = self.functions[name]
        sequence = sequence_of(func) if isinstance(func, compute.FuncOp) else None
        module = ModuleOp([op.clone() for op in (func, sequence) if op], self.module.attributes)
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

    @cached_property
    def loops(self) -> loops.FuncOp:
        """The loop nests of the function under its own schedule, before any optimisation."""
        module = self[self.name].module
        with self.quoting():
            run_passes(module, reading_passes(self._verify))
        return next(op for op in module.ops if isinstance(op, loops.FuncOp))

    @property
    def body(self) -> str:
        """The loop nests as text."""
        return print_body(self.loops)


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


def parse(text: str, file: str = "<text>") -> Program:
    """Reads `.cinn` text. Errors give `file` as its name."""
    from cinn_dialects.parser.cinn import parse_cinn

    if not isinstance(text, str):
        raise ArgumentError(
            f"parse takes text, not {type(text).__name__}", help="use cinn.load for a file."
        )
    return Program(parse_cinn(text, file), file, text)


def load(path: str | os.PathLike[str]) -> Program:
    """Reads a `.cinn` file, or a `.mlir` file saved at any stage."""
    from cinn_dialects.parser.mlir import parse_mlir

    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load takes a path, not {type(path).__name__}")
    file = os.fspath(path)
    if Path(file).suffix.lower() not in (".cinn", ".mlir"):
        raise ParseError(
            f"cannot tell what {file} holds", help="its name must end in .cinn or .mlir."
        )
    text = read_text(file)
    is_mlir = Path(file).suffix.lower() == ".mlir"
    return Program(parse_mlir(text, file), file, text) if is_mlir else parse(text, file)
