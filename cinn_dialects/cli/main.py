"""`cinn`: its commands and their options."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cinn_dialects.cli import settings
from cinn_dialects.cli.console import Options, Reporter, UsageError, as_usage, run_command
from cinn_dialects.cli.settings import count, pair
from cinn_dialects.display import pieces
from cinn_dialects.errors import CinnError, suggest
from cinn_dialects.target import Target
from cinn_dialects.writing import write_files

if TYPE_CHECKING:
    from cinn_dialects.lowering import Lowering
    from cinn_dialects.program import Program

_COMMANDS = {
    "run": "build a function or a model, call it, and report its time and its error",
    "show": "print a function's schedule, loops, IR or source, or draw a model",
    "export": "write a function, a model or an FFT plan as C that needs no Python",
    "tune": "look for quicker schedules, which later builds then use",
}
_VIEWS = ("schedule", "loops", "mlir", "source", "graph", "dot")


def _options(command: str) -> Options:
    options = Options(prog=f"cinn {command}", description=f"{_COMMANDS[command]}.")
    add = options.add_argument
    add(
        "file",
        metavar="FILE",
        help=".cinn, .mlir saved at any stage, .onnx, or a Paddle file or folder",
    )
    add("-F", "--function", metavar="NAME", help="which of several functions")
    add("--threads", type=count, metavar="N", help="default: one for each CPU")
    add("--schedule", choices=["auto", "none", "complete"], default="auto", help="as in cinn.build")
    add(
        "--pass",
        dest="passes",
        type=pair,
        action="append",
        default=[],
        metavar="POINT=PASSES",
        help="add passes to the build, as in after-loops=my-pass",
    )
    if command == "export":
        add("-o", "--output", metavar="DIR", required=True, help="the folder to write into")
        add("--target", help="x86-64, x86-64-v3, x86-64-v4 or aarch64 (default: native)")
        add("--name", help="of the files and the C functions (default: the function's)")
        settings.add_options(add)
        options.set_defaults(backend="c", isa=None)
        return options
    add("-b", "--backend", choices=["c", "numpy"], default="c", help="default: c")
    add("--isa", help="avx512, avx2, neon or portable (default: this CPU's best)")
    if command == "show":
        add(
            "views",
            nargs="*",
            default=[],
            metavar="VIEW",
            help=f"{', '.join(_VIEWS)} (default: the first two, or dot for a graph)",
        )
        settings.add_options(add)
        add("--stop-after", metavar="PASS", default="cinn-fuse", help="for graph and dot; or none")
        add("-o", "--output-file", metavar="FILE", help="a picture if it is .svg, .png or .pdf")
        return options
    add(
        "inputs",
        nargs="*",
        default=[],
        metavar="INPUT",
        help="NAME=FILE.npy, NAME=NUMBER, FILE.npy or FILE.npz; the other inputs are random",
    )
    settings.add_options(add, "a symbolic size or an open dimension (default: as reported)")
    add("--profile", action="store_true", help="list a model's time by kernel")
    add("--specialize", action="store_true", help="compile for these sizes only")
    add("--seed", type=count, default=0, help="of the random inputs (default: 0)")
    add("--repeat", type=lambda text: count(text, 1), metavar="N", help="default: 0.3 s of calls")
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

    if not (names := list((program := load(args.file)).entry_points)):
        raise CinnError(f"{args.file} has no function", help="write a func or a graph block.")
    with program.quoting():
        settings.give_weights_and_places(program.module, args)
    return [program[name] for name in (names if args.function is None else [args.function])]


def _only_program(args: argparse.Namespace) -> Program:
    if len(programs := _programs(args)) > 1:
        raise UsageError(
            f"{args.file} has {len(programs)} functions: {', '.join(p.name for p in programs)}",
            help=f"pick one, as in --function {programs[0].name}.",
        )
    return programs[0]


def _run(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from cinn_dialects.cli.run import Run

    program, runner = _only_program(args), Run
    if program.is_model:
        from cinn_dialects.cli.run_model import ModelRun

        runner = ModelRun
    elif args.profile:
        raise UsageError(f"--profile is for models, and {program.name} is one function")
    try:
        runner(program, options, args).report()
    except MemoryError as error:
        reason = error.message if isinstance(error, CinnError) else f"out of memory: {error}"
        raise CinnError(reason, help="choose smaller sizes.") from None


def _export(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from cinn_dialects.cli.export import export

    export(_only_program(args), options, args)


def _view(view: str, lowering: Lowering, stop_after: str) -> tuple[str, str]:
    """A text and its language."""
    if view == "source":
        return lowering.source(), lowering.backend
    if view == "mlir":
        return f"{lowering.module_at()}\n", "mlir"
    if view in ("schedule", "loops"):
        language = "cinn" if view == "schedule" else "loops"
        return lowering.explain(language), language
    from cinn_dialects.formats import DotTarget, TextTarget
    from cinn_dialects.passes.pipelines import has_graph

    with as_usage():
        drawing = DotTarget(stop_after)
    if not has_graph(module := lowering.program.module):
        raise UsageError(f"{lowering.program.name} is not a graph", help="choose the view loops.")
    module = module if stop_after == "none" else lowering.module_at(stop_after)
    return (drawing.text(module), "dot") if view == "dot" else (TextTarget().text(module), "cinn")


def _show(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from cinn_dialects.lowering import Lowering, declared_signature
    from cinn_dialects.passes.pipelines import has_graph

    for view in (view for view in args.views if view not in _VIEWS):
        raise UsageError(f"unknown view {view}", help=suggest(view, _VIEWS, "views"))
    texts, programs = [], _programs(args)
    settings.check_names(signatures := [declared_signature(p.function) for p in programs], args)
    for program, signature in zip(programs, signatures):
        lowering = Lowering(program, sizes=settings.known_sizes(signature, args), **options)
        views = args.views or (["dot"] if has_graph(program.module) else _VIEWS[:2])
        texts += [_view(view, lowering, args.stop_after) for view in views]
    if (file := args.output_file) not in (None, "-"):
        is_dot = all(language == "dot" for _, language in texts)
        return write_files(
            {file: settings.contents_for(file, "\n".join(t for t, _ in texts), is_dot)}
        )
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
        options.error("the first word must be a command: run, show, export or tune")
    if words[0] == "tune":
        from cinn_dialects.cli import tune

        return tune.run(words[1:], reporter, _COMMANDS["tune"])
    args = _options(words[0]).read(words[1:])
    {"run": _run, "show": _show, "export": _export}[words[0]](args, _build_options(args, reporter))
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command("cinn", _main, arguments)
