"""Reads `.mlir` text, and turns xDSL's errors into ours: a place and a cause, with no dump."""

from __future__ import annotations

import re
from bisect import bisect_right

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.utils import exceptions

from cinn_dialects.dialects.attributes import location_attr, location_of
from cinn_dialects.dialects.context import new_context
from cinn_dialects.errors import CinnError, Location, ParseError, quoting


class _LocatingParser(Parser):
    """Gives each op that has no `loc(...)` its place in the text."""

    def __init__(self, context: Context, text: str, file: str) -> None:
        super().__init__(context, text, file)
        self.places: dict[Operation, int] = {}
        self.unfinished = [0]

    def parse_operation(self) -> Operation:
        self.unfinished.append(self.pos)
        op = super().parse_operation()
        self.places[op] = self.unfinished.pop()
        return op


def parse_mlir(text: str, file: str, context: Context | None = None) -> ModuleOp:
    """The verified module of some text. Errors give `file` as its name."""
    text = text.removeprefix("\ufeff")
    line_starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def place(offset: int) -> Location:
        line = bisect_right(line_starts, offset)
        return Location(file, line, offset - line_starts[line - 1] + 1)

    with quoting(file, text):
        parser = None
        try:
            parser = _LocatingParser(context or new_context(), text, file)
            module = parser.parse_module()
        except exceptions.ParseError as error:
            raise ParseError(_sentence(error.msg), place(error.span.start)) from None
        except Exception as error:
            # On odd input, ops and attributes also fail with asserts and Python's own errors.
            raise ParseError(_cause(error), place(parser.unfinished[-1] if parser else 0)) from None
        written = {op: place(offset) for op, offset in parser.places.items()}
        for op, location in written.items():
            if isinstance(op.location, UnknownLoc):
                op.location = location_attr(location) or op.location
        if fault := _fault(module):
            # The mistake is in this text, whatever source the op's own loc(...) names.
            culprit, message = fault
            raise ParseError(message, written.get(culprit) or place(0))
        return module


def verify(module: Operation) -> None:
    """Verifies a module or one function. A failure is a `ParseError` where the op was written."""
    if fault := _fault(module):
        raise ParseError(fault[1], location_of(fault[0]))


def _fault(module: Operation) -> tuple[Operation, str] | None:
    try:
        module.verify()
    except CinnError:
        raise
    except Exception as error:
        return getattr(error, "op", None) or _culprit(module), _cause(error)
    return None


def _culprit(op: Operation) -> Operation:
    """The innermost op that fails, for xDSL's own checks, which do not say."""
    while True:
        inside = (each for region in op.regions for block in region.blocks for each in block.ops)
        failing = next(filter(_fails, inside), None)
        if failing is None:
            return op
        op = failing


def _fails(op: Operation) -> bool:
    try:
        op.verify()
    except Exception:
        return True
    return False


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "this is nested too deep"
    if isinstance(error, exceptions.DiagnosticException):
        return _sentence(str(error))
    return f"this is not valid IR ({type(error).__name__}: {_sentence(str(error))})"


def _sentence(message: str) -> str:
    """xDSL's message on one line, and in the style of ours."""
    line = " ".join(message.split()).rstrip(".!")[:400]
    return line[0].lower() + line[1:] if line[1:2].islower() else line
