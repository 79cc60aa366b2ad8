"""`cinn-opt`: xDSL's driver, with our language, our targets and errors that point at the source."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from io import BytesIO, StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.targets.mlir import MLIRTarget
from xdsl.xdsl_opt_main import xDSLOptMain

from cinn_dialects.checking import (
    CrashError,
    blaming,
    describe,
    name_of,
    verify_after,
    verify_order,
)
from cinn_dialects.cli import expectations, registry, settings
from cinn_dialects.cli.console import (
    Options,
    Reporter,
    UsageError,
    as_usage,
    run_command,
)
from cinn_dialects.cli.watching import Watcher
from cinn_dialects.errors import CinnError, ParseError, quoting
from cinn_dialects.parser.mlir import parse_mlir
from cinn_dialects.passes.pipelines import LowerPass, apply_pass, make_pass
from cinn_dialects.reading import decode, is_model_file, read_limited, read_text
from cinn_dialects.weight_files import attach_beside, save
from cinn_dialects.writing import is_same, write_files

_SHORT_TARGETS = {"cinn": "cinn-text"} | {n: f"cinn-{n}" for n in ("loops", "c", "numpy", "dot")}
# The target that an output file's name asks for.
_SUFFIX_TARGETS = {"cinn": "cinn"} | dict.fromkeys(("dot", "gv", *settings.PICTURES), "dot")
# Only .cinn text has a block's word, and no dot after it, at the start of a line.
_CINN_BLOCK = re.compile(r"^[ \t]*(func|schedule|graph)[ \t]+[^\s.]", re.M)

_FLAGS = {
    "--list-passes": "list every pass with its options",
    "--print-between-passes --mlir-print-ir-after-all": "print the IR after each pass, to stderr",
    "--print-diffs": "print only what each pass changed, to stderr",
    "--time-passes --mlir-timing": "print the time of each pass, to stderr",
    "--split-input-file": "treat each part between `// -----` lines by itself",
    "--verify-diagnostics": "check errors against `expected-error {{...}}` comments",
    "--parsing-diagnostics": "print a parse error as the output, and succeed",
    "--no-verify-schedule": "do not prove schedules; the loops can be read but never run",
    "--disable-verify": "do not verify the IR after each pass",
    "--allow-unregistered-dialect": "parse ops of unknown dialects",
    "--print-op-generic --mlir-print-op-generic": "print ops in the generic form",
    "--print-debuginfo --mlir-print-debuginfo": "print the location of each op",
    "--syntax-highlight": "print MLIR in colour",
}


class CinnOpt(xDSLOptMain):
    def __init__(self, arguments: Sequence[str], reporter: Reporter) -> None:
        # xDSL's constructor scans the installed plugins four times, and stops at a broken one.
        options = Options(prog="cinn-opt", description="Reads a program, runs passes, prints it.")
        self.register_all_arguments(options)
        self.args = options.read(arguments)
        self.reporter = reporter
        self.universe = registry.load_universe(self.args.load_plugin, reporter)
        self.ctx = Context(allow_unregistered=self.args.allow_unregistered_dialect)
        for name, factory in self.universe.all_dialects.items():
            self.ctx.register_dialect(name, factory)
        self.available_passes = self.universe.all_passes
        self.mlir = MLIRTarget(
            print_generic_format=self.args.print_op_generic,
            print_debuginfo=self.args.print_debuginfo,
        )
        self.watcher = Watcher(self._as_mlir, self.args.print_between_passes, self.args.print_diffs)
        self.setup_pipeline()

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        add = arg_parser.add_argument
        kinds = ".cinn, .mlir, .onnx, or a Paddle file or folder"
        add("input_file", nargs="?", metavar="FILE", help=f"{kinds} (default: standard input)")
        add("-f", "--frontend", help="cinn or mlir (default: by the name, or else by the text)")
        add("-p", "--passes", action="append", default=[], help="as in 'first{option=1},second'")
        add("-t", "--target", help="mlir, cinn, loops, c, numpy or dot (default: by -o, or mlir)")
        add("-o", "--output-file", metavar="FILE", help="written only if all went well")
        add("--isa", help="avx512, avx2, neon or portable (default: as saved, or this CPU's)")
        add("--threads", type=int, metavar="N", help="default: as saved, or this machine's")
        settings.add_options(add)
        for names, text in _FLAGS.items():
            add(*names.split(), action="store_true", help=text)

    def setup_pipeline(self) -> None:
        args, targets = self.args, self.universe.all_targets
        self.passes: list[ModulePass] = [
            registry.instantiate(spec, "pass", self.available_passes)
            for text in args.passes
            for spec in registry.parse_specs(text)
        ]
        if args.isa is not None or args.threads is not None:
            with as_usage():
                self.passes.insert(
                    0, make_pass("cinn-set-target", isa=args.isa, threads=args.threads)
                )
        if args.target is None:
            args.target = _SUFFIX_TARGETS.get(settings.suffix_of(args.output_file), "mlir")
        short = {name: targets[full] for name, full in _SHORT_TARGETS.items() if full in targets}
        self.target = registry.one(
            "target", args.target, {"mlir": targets["mlir"]} | short | targets
        )
        if args.target == "mlir":
            self.target = replace(self.mlir, syntax_highlight=args.syntax_highlight)
        if args.no_verify_schedule and self.target.name in ("cinn-c", "cinn-numpy"):
            raise UsageError(
                "--no-verify-schedule cannot make code that runs",
                help="read the nest with -t loops.",
            )
        if args.frontend is not None:
            registry.one("front end", args.frontend, self.universe.all_frontends)

    def get_input_name(self) -> str:
        return "<stdin>" if self.args.input_file in (None, "-") else self.args.input_file

    def run(self) -> int:
        if self.args.list_passes:
            print(*registry.list_passes(self.available_passes), sep="\n")
            return 0
        text, frontend = self._read_input()
        # What was printed, whose weights go beside the output file.
        self.printed = ModuleOp([])
        output = sys.stdout if self.args.output_file in (None, "-") else StringIO()
        code = 0
        for number, part in enumerate(
            expectations.split(text) if self.args.split_input_file else [text]
        ):
            result, errors = self._process(part, frontend)
            output.write(f"{expectations.SEPARATOR}\n" * (number > 0) + result)
            for error in errors:
                # Raising it in `quoting` gives it its line, which may not be on disk.
                with suppress(CinnError), quoting(self.get_input_name(), part):
                    raise error
                code = max(code, self.reporter.report(error))
        if isinstance(output, StringIO) and output is not sys.stdout and not code:
            self._write(self.args.output_file, output.getvalue())
        if self.args.time_passes:
            self.watcher.print_times()
        return code

    def _write(self, file: str, text: str) -> None:
        if is_model_file(name := self.get_input_name()) and is_same(name, file):
            raise UsageError(
                f"-o would replace the model {name} with text", help="choose another name."
            )
        data = settings.contents_for(file, text, self.target.name == "cinn-dot")
        if self.target.name in ("mlir", "cinn-text") and not self.args.split_input_file:
            source, given = self.args.input_file or "", self.args.weights or ""
            save(self.printed, text, file, source, given)
        else:
            write_files({file: data})

    def _read_input(self) -> tuple[str, str]:
        """The text and the name of its front end. Both are empty for an importer's file."""
        frontend, name = self.args.frontend, self.get_input_name()
        if frontend is None and is_model_file(name):
            return "", ""
        text = self._read_text()
        if (
            frontend is None
            and (frontend := settings.suffix_of(name)) not in self.universe.all_frontends
        ):
            frontend = "cinn" if _CINN_BLOCK.search(text) else "mlir"
        return text, frontend

    def _read_text(self) -> str:
        if self.args.input_file not in (None, "-"):
            return read_text(self.args.input_file)
        if sys.stdin is None or (sys.stdin.isatty() and self.args.input_file is None):
            raise UsageError("there is no input", help="name a file, or - for the terminal.")
        return decode(read_limited(sys.stdin.buffer, "the input"), self.get_input_name())

    def _process(self, text: str, frontend: str) -> tuple[str, list[CinnError]]:
        """The output for one part of the input, and the errors to report."""
        result, failure = "", None
        try:
            with self.watcher.timing("(parse)"):
                module = self._parse(text, frontend)
                settings.give_weights_and_places(module, self.args)
                settings.fix_sizes(module, self.args)
            self.apply_passes(module)
            self.printed = module
            with self.watcher.timing("(print)"):
                result = self.output_resulting_program(module)
        except CrashError as error:
            return "", [error]
        except CinnError as error:
            failure = error
        if self.args.verify_diagnostics:
            try:
                expected = expectations.expectations(text, self.get_input_name())
            except ParseError as error:
                return "", [error]
            return result, list(expectations.mismatches(expected, failure))
        if self.args.parsing_diagnostics and isinstance(failure, ParseError):
            return f"{failure}\n", []
        return result, [failure] if failure else []

    def _parse(self, text: str, frontend: str) -> ModuleOp:
        if not frontend:
            from cinn_dialects.loading import load

            return load(self.get_input_name()).module
        if frontend == "mlir":
            verify_order(module := parse_mlir(text, self.get_input_name(), self.ctx))
            attach_beside(module, self.get_input_name())
            return module
        reader = registry.one("front end", frontend, self.universe.all_frontends)
        return reader.parse(self.ctx, BytesIO(text.encode()), self.get_input_name())

    def _named_passes(self, module: ModuleOp) -> Iterator[ModulePass]:
        yield from self.passes
        if self.target.name in _SHORT_TARGETS.values():
            yield from self.target.passes(module)

    def _steps(self, module: ModuleOp) -> Iterator[ModulePass]:
        """The passes one by one. What `cinn-lower` runs depends on the module when it starts."""
        for named in self._named_passes(module):
            steps = named.steps(module).values() if isinstance(named, LowerPass) else None
            for each in [named] if steps is None else (step.made() for step in steps):
                unproved = self.args.no_verify_schedule and each.name == "cinn-apply-schedule"
                yield make_pass(each.name, verify=False) if unproved else each

    def apply_passes(self, prog: ModuleOp) -> None:
        self.watcher.start(prog)
        for each in self._steps(prog):
            with self.watcher.timing(name_of(each)), blaming(each):
                apply_pass(each, self.ctx, prog)
            if not self.args.disable_verify:
                with self.watcher.timing("(verify)"):
                    verify_after(each, prog)
            self.watcher.after(name_of(each), prog)

    def _as_mlir(self, module: ModuleOp) -> str:
        self.mlir.emit(self.ctx, module, output := StringIO())
        return output.getvalue()

    def output_resulting_program(self, prog: ModuleOp) -> str:
        if self.target.name in _SHORT_TARGETS.values():
            return self.target.text(prog)
        try:
            self.target.emit(self.ctx, prog, output := StringIO())
        except Exception as error:  # xDSL's targets refuse foreign ops with asserts
            message = f"the target {self.target.name} cannot print this module: {describe(error)}"
            raise CinnError(message) from error
        return output.getvalue()


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        "cinn-opt", lambda words, reporter: CinnOpt(words, reporter).run(), arguments
    )
