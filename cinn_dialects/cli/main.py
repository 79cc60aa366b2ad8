"""`cinn`: runs a program, or shows what the compiler makes of it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cinn_dialects.cli.console import Options, Reporter, UsageError, as_usage, run_command
from cinn_dialects.display import pieces
from cinn_dialects.errors import CinnError, suggest
from cinn_dialects.target import Target

if TYPE_CHECKING:
    from cinn_dialects.program import Program

_COMMANDS = {
    "run": "build a function, call it, and report its time, its rate and its error",
    "show": "print a function's schedule, loops, IR or source",
}
_VIEWS = ("schedule", "loops", "mlir", "source")


def _count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} needs a name, then =, then a value")
    return name, value


def _size(text: str) -> tuple[str, int]:
    name, value = _pair(text)
    return name, _count(value)


def _options(command: str) -> Options:
    options = Options(prog=f"cinn {command}", description=f"{_COMMANDS[command]}.")
    add = options.add_argument
    add("file", metavar="FILE", help=".cinn, or .mlir saved at any stage")
    add("-F", "--function", metavar="NAME", help="which of several functions")
    add("-b", "--backend", choices=["c", "numpy"], default="c", help="default: c")
    add("--threads", type=_count, metavar="N", help="default: one for each CPU")
    add("--isa", help="avx512, avx2, neon or portable (default: this CPU's best)")
    add("--schedule", choices=["auto", "none", "complete"], default="auto", help="as in cinn.build")
    add(
        "--pass",
        dest="passes",
        type=_pair,
        action="append",
        default=[],
        metavar="POINT=PASSES",
        help="add passes to the build, as in after-loops=my-pass",
    )
    sizes: dict[str, Any] = {"type": _size, "action": "append", "default": [], "metavar": "N=64"}
    if command == "show":
        add(
            "views",
            nargs="*",
            default=[],
            metavar="VIEW",
            help=f"{', '.join(_VIEWS)} (default: the first two)",
        )
        add("--size", **sizes, help="fix a symbolic size")
        return options
    add(
        "inputs",
        nargs="*",
        default=[],
        metavar="INPUT",
        help="NAME=FILE.npy, NAME=NUMBER, FILE.npy or FILE.npz; the other inputs are random",
    )
    add("--size", **sizes, help="a symbolic size (default: 256, halved while a call is large)")
    add("--specialize", action="store_true", help="compile for these sizes only")
    add("--seed", type=_count, default=0, help="of the random inputs (default: 0)")
    add("--repeat", type=lambda text: _count(text, 1), metavar="N", help="default: 0.3 s of calls")
    add("-o", "--save", metavar="FILE", help="save the outputs, as .npy or .npz")
    add("--force", action="store_true", help="let --save overwrite an input")
    add("--no-check", action="store_true", help="do not compare with the NumPy back end")
    add("--tolerance", type=float, help="default: 1e-3 with f32, 1e-9 with f64, 0 for integers")
    return options


def _build_options(args: argparse.Namespace, reporter: Reporter) -> dict[str, Any]:
    from cinn_dialects.passes.pipelines import POINTS, check_choice

    passes: dict[str, list[Any]] = {}
    with as_usage():
        Target(args.isa or "portable", threads=1 if args.threads is None else args.threads)
        for point, _ in args.passes:
            check_choice("point", point, POINTS)
    if args.passes or args.load_plugin:
        from cinn_dialects.cli import registry

        known = registry.load_universe(args.load_plugin, reporter).all_passes
        for point, text in args.passes:
            made = (
                registry.instantiate(spec, "pass", known) for spec in registry.parse_specs(text)
            )
            passes.setdefault(point, []).extend(made)
    chosen = {name: getattr(args, name) for name in ("backend", "threads", "schedule")}
    return chosen | {"target": args.isa, "passes": passes}


def _programs(args: argparse.Namespace) -> list[Program]:
    from cinn_dialects.loading import load

    if not (names := list(program := load(args.file))):
        raise CinnError(f"{args.file} has no function", help="write a func block.")
    return [program[name] for name in (names if args.function is None else [args.function])]


def _run(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from cinn_dialects.cli.run import Run

    if len(programs := _programs(args)) > 1:
        raise UsageError(
            f"{args.file} has {len(programs)} functions: {', '.join(p.name for p in programs)}",
            help=f"pick one, as in --function {programs[0].name}.",
        )
    try:
        Run(programs[0], options, args).report()
    except MemoryError as error:
        raise CinnError(f"out of memory: {error}", help="choose smaller sizes.") from None


def _show(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from cinn_dialects.lowering import Lowering

    for view in (view for view in args.views if view not in _VIEWS):
        raise UsageError(f"unknown view {view}", help=suggest(view, _VIEWS, "views"))
    texts, programs = [], _programs(args)
    everywhere = {name for program in programs for name in program.function.sizes.data}
    for program in programs:
        # A size that only other functions have is not a mistake.
        others = everywhere - set(program.function.sizes.data)
        sizes = {name: value for name, value in args.size if name not in others}
        lowering = Lowering(program, sizes=sizes, **options)
        for view in args.views or _VIEWS[:2]:
            if view == "source":
                texts.append((lowering.source(), args.backend))
            elif view == "mlir":
                texts.append((f"{lowering.module_at()}\n", "mlir"))
            else:
                language = "cinn" if view == "schedule" else "loops"
                texts.append((lowering.explain(language), language))
    for number, (text, language) in enumerate(texts):
        _print_highlighted("\n" * (number > 0) + text, language)


def _print_highlighted(text: str, language: str) -> None:
    if not sys.stdout.isatty():
        print(text, end="")
        return
    from rich.console import Console
    from rich.text import Text

    Console().print(Text.assemble(*pieces(text, language)), end="", soft_wrap=True)


def _main(words: list[str], reporter: Reporter) -> int:
    if not words or words[0] not in _COMMANDS:
        listed = "".join(f"\n  {name:6} {text}" for name, text in _COMMANDS.items())
        options = Options(
            prog="cinn",
            usage="cinn COMMAND FILE [options]",
            description=f"commands (each takes --help):{listed}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if words and not words[0].startswith("-"):
            raise UsageError(
                f"unknown command {words[0]}", help=suggest(words[0], _COMMANDS, "commands")
            )
        options.parse_known_args(words)  # answers --help and --version
        options.error("the first word must be a command: run or show")
    args = _options(words[0]).read(words[1:])
    (_run if words[0] == "run" else _show)(args, _build_options(args, reporter))
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command("cinn", _main, arguments)
