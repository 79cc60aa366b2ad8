"""`load`: a program from any kind of file that we read."""

from __future__ import annotations

import os
from pathlib import Path

from cinn_dialects.errors import ArgumentError, ParseError
from cinn_dialects.limits import within_resources
from cinn_dialects.program import Program, parse
from cinn_dialects.reading import is_model_file, read_text
from cinn_dialects.weight_files import attach_beside


@within_resources()
def load(path: str | os.PathLike[str]) -> Program:
    """Reads `.cinn`, `.mlir` saved at any stage, `.onnx`, or a Paddle graph file or its folder."""
    from cinn_dialects.parser.mlir import parse_mlir

    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load takes a path, not {type(path).__name__}")
    file = os.fspath(path)
    suffix = Path(file).suffix.lower()
    if suffix == ".onnx":
        from cinn_dialects.frontend.onnx import load_onnx

        return load_onnx(file)
    if suffix not in (".cinn", ".mlir"):
        if not is_model_file(file):
            way_out = (
                "name a .cinn, .mlir, .onnx, .pdmodel or .json file, or a Paddle model's folder."
            )
            raise ParseError(f"cannot tell what {file} holds", help=way_out)
        from cinn_dialects.frontend.paddle import load_paddle

        return load_paddle(file)
    text = read_text(file)
    program = (
        Program(parse_mlir(text, file), file, text) if suffix == ".mlir" else parse(text, file)
    )
    with program.quoting():
        attach_beside(program.module, file)
    return program
