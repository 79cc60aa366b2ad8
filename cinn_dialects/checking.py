"""Runs a pass that may be at fault, and names it if it crashes or leaves invalid IR."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException, PassFailedException

from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.errors import CinnError, Location, ParseError
from cinn_dialects.parser.mlir import verify
from cinn_dialects.passes.pipelines import apply_pass


class PassError(CinnError, RuntimeError):
    """A pass that gave up, or that left invalid IR."""


class CrashError(PassError):
    """A pass or a plugin that raised an exception of its own, which is the `__cause__`."""


def name_of(each: ModulePass) -> str:
    return getattr(each, "name", type(each).__name__)


def describe(error: BaseException) -> str:
    """An exception on one line, without the module that xDSL attaches to it."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])[:400]


def raised_in(error: BaseException, file: str | None) -> Location | None:
    """The innermost line of a Python file that an exception passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename == file and frame.lineno:
            return Location(frame.filename, frame.lineno, (frame.colno or 0) + 1)
    return None


@contextmanager
def blaming(each: ModulePass) -> Iterator[None]:
    try:
        yield
    except (CinnError, BrokenPipeError):
        raise
    except (DiagnosticException, PassFailedException) as error:
        message = f"the pass {name_of(each)} failed: {describe(error).partition(': ')[2]}"
        raise PassError(message, location_of(getattr(error, "op", None))) from error
    except Exception as error:
        home = type(each).__module__
        # A class from a notebook has no file, but the code of its methods does.
        code = getattr(type(each).apply, "__code__", None)
        files = (getattr(sys.modules.get(home), "__file__", None), code and code.co_filename)
        owner = {"cinn_dialects": "cinn-dialects", "xdsl": "xDSL"}.get(home.partition(".")[0])
        raise CrashError(
            f"the pass {name_of(each)} crashed: {describe(error)}",
            raised_in(error, files[0]) or raised_in(error, files[1]),
            help=f"this is a fault in {owner or 'the plugin'}, not in the program.",
        ) from error


def verify_order(module: ModuleOp) -> None:
    """Finds a use before its definition in a `func.func`. Only our own functions verify that."""
    for func in (op for op in module.ops if op.name == "func.func"):
        seen: set[Operation] = set()
        for op in func.walk(region_first=True):
            for owner in (operand.owner for operand in op.operands):
                block = owner if isinstance(owner, Block) else owner.parent
                region = block.parent if block else None
                # Between the blocks of one region, only the control flow can tell.
                if block is None or region is None:
                    is_defined = False
                elif len(region.blocks) > 1:
                    is_defined = region.is_ancestor(op)
                else:
                    is_defined = block.is_ancestor(op) and (owner is block or owner in seen)
                if not is_defined:
                    message = f"'{op.name}' uses a value before its definition"
                    raise ParseError(message, location_of(op))
            seen.add(op)


def verify_after(each: ModulePass, module: ModuleOp) -> None:
    try:
        verify(module)
        verify_order(module)
    except CinnError as error:
        message = f"the pass {name_of(each)} left invalid IR: {error.message}"
        raise PassError(message, error.location) from None


def run_checked(each: ModulePass, context: Context, module: ModuleOp) -> None:
    with blaming(each):
        apply_pass(each, context, module)
    verify_after(each, module)
