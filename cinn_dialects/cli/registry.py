"""The passes, dialects and formats of xDSL, ours and the plugins', and naming them in options."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.metadata import entry_points
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType, NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from cinn_dialects.checking import describe, raised_in
from cinn_dialects.cli.console import Reporter, UsageError, as_usage
from cinn_dialects.errors import CinnError, Location, suggest
from cinn_dialects.reading import read_text

Factories = Mapping[str, Callable[[], Any]]


def load_universe(files: Iterable[str], reporter: Reporter) -> Universe:
    """Like xDSL's multiverse, but a broken installed plugin is reported and left out."""
    merged = Universe()
    # Ours and xDSL's come first, so that they keep their names in a clash.
    for entry in sorted(entry_points(group="xdsl.universe"), key=_is_foreign):
        try:
            if not isinstance(universe := entry.load(), Universe):
                raise TypeError(f"{entry.value} is not a Universe")
        except Exception as error:
            reporter.warn(f"the plugin {entry.name} failed to load: {describe(error)}")
            continue
        for kind, table in vars(merged).items():
            for name, factory in getattr(universe, kind).items():
                if table.setdefault(name, factory) is not factory:
                    reporter.warn(f"the plugin {entry.name} defines {name} again, which is ignored")
    for file in dict.fromkeys(files):
        _register(_import_file(file), file, merged)
    return merged


def _is_foreign(entry: Any) -> bool:
    return entry.module.partition(".")[0] not in ("xdsl", "cinn_dialects")


def _import_file(file: str) -> ModuleType:
    # It is compiled from its text, because cached bytecode can miss an edit within one second.
    name, text = f"_cinn_plugin_{Path(file).stem}", read_text(file)
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, file)))
    module.__file__ = file
    sys.modules[module.__name__] = module
    if (folder := str(Path(file).resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for its helper modules
    try:
        exec(compile(text, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        place = raised_in(error, file)
        if isinstance(error, SyntaxError) and error.filename == file:
            place = Location(file, error.lineno or 1, error.offset or 1)
        raise CinnError(f"the plugin {file} failed to load: {describe(error)}", place) from error
    return module


def _has_operators(module: ModuleType) -> bool:
    """Whether it defines one, or imports one or its module."""
    from cinn_dialects.ops.registry import operators

    homes = {module, *map(inspect.getmodule, vars(module).values())}
    formulas = (
        f for each in operators().values() if each.is_foreign for f in each.formulas.values()
    )
    return any(inspect.getmodule(formula) in homes for formula in formulas)


def _register(module: ModuleType, file: str, universe: Universe) -> None:
    passes = {
        value: None
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, ModulePass)
        if value.__module__ == module.__name__ and "name" in vars(value)
    }
    if not passes and not _has_operators(module):
        raise CinnError(
            f"the plugin {file} has no pass and no operator",
            help='subclass xdsl.passes.ModulePass, with name = "my-pass", or use @cinn.operator.',
        )
    for each in passes:
        if each.name in universe.all_passes:
            message = f"the plugin {file} defines the pass {each.name}, which exists already"
            raise CinnError(message, help="give it another name.")
        universe.all_passes[each.name] = _constant(each)
    for dialect in (value for value in vars(module).values() if isinstance(value, Dialect)):
        universe.all_dialects.setdefault(dialect.name, _constant(dialect))


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def parse_specs(text: str) -> list[ArgSpec]:
    """The names and options of `a{x=1 y=2},b`."""
    try:
        return list(parse_pipeline(text.strip()))
    except ArgSpecParseError as error:
        cause = str(error).strip().splitlines()[-1].strip().lower().removesuffix(" here")
        raise UsageError(
            f"cannot read {text!r}: {cause}",
            help="write first{option=1 other=2},second, with no space after a comma.",
        ) from None


def one(kind: str, text: str, factories: Factories) -> Any:
    if len(specs := parse_specs(text)) != 1:
        raise UsageError(f"one {kind} is needed, not {text!r}")
    return instantiate(specs[0], kind, factories)


def instantiate(spec: ArgSpec, kind: str, factories: Factories) -> Any:
    """The pass, target or front end that a name and its options stand for."""
    if spec.name not in factories:
        ours = f"cinn-{spec.name}"
        way_out = suggest(ours if ours in factories else spec.name, factories, "choices")
        if kind == "pass" and not way_out.startswith("did"):
            way_out = "see cinn-opt --list-passes; a pass in a file needs --load-plugin."
        raise UsageError(f"unknown {kind} {spec.name}", help=way_out)
    try:
        cls = factories[spec.name]()
        options = _options(cls)
    except Exception as error:
        raise CinnError(f"the {kind} {spec.name} failed to load: {describe(error)}") from error
    given = {}
    for name, values in spec.parameters.items():
        if (option := options.get(name := name.replace("_", "-"))) is None:
            way_out = suggest(name, options, "options")
            raise UsageError(f"{spec.name} has no option {name}", help=way_out)
        # As in MLIR, a flag that is only named is set.
        given[name] = (True,) if not values and option.type is bool else values
        _check_value(spec.name, name, option.type, given[name])
    try:
        with as_usage():
            return cls.from_spec(ArgSpec(cls.name, given))
    except CinnError:
        raise
    except Exception as error:
        raise UsageError(f"cannot make the {kind} {spec.name}: {error}") from None


def _check_value(owner: str, name: str, type: Any, values: tuple[Any, ...]) -> None:
    from xdsl.utils.hints import isa

    if any(isa(each, type) for each in (values, values[0] if len(values) == 1 else values or None)):
        return
    written = ",".join(map(_spell_value, values)) or "nothing"
    way_out = suggest(written, map(str, get_args(type)), "choices")
    raise UsageError(
        f"the option {name} of {owner} takes {_spell_type(type)}, not {written}",
        help=way_out if get_origin(type) is Literal else "",
    )


@dataclasses.dataclass
class _Option:
    type: Any
    default: Any


def _options(cls: type) -> dict[str, _Option]:
    fields = [each for each in dataclasses.fields(cls) if each.init and each.name != "name"]
    types = get_type_hints(cls) if fields else {}
    return {each.name.replace("_", "-"): _Option(types[each.name], each.default) for each in fields}


def _spell_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_spell_value, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _spell_type(type: Any) -> str:
    parts = [each for each in get_args(type) if each not in (NoneType, ...)]
    if get_origin(type) is Literal:
        return "|".join(map(_spell_value, parts))
    if get_origin(type) is tuple:
        return ",".join(map(_spell_type, parts)) + ",..." * (... in get_args(type))
    return "|".join(map(_spell_type, parts)) or getattr(type, "__name__", str(type))


def list_passes(factories: Factories) -> Iterator[str]:
    """A line for each pass and for each of its options: ours, the plugins', then xDSL's."""
    from xdsl.universe import XDSL_UNIVERSE

    stock = XDSL_UNIVERSE.all_passes
    for name in sorted(factories, key=lambda name: (name in stock, not name.startswith("cinn-"))):
        try:
            cls = factories[name]()
            options = _options(cls)
        except Exception as error:
            yield f"{name:28} (failed to load: {describe(error)})"
            continue
        # A dataclass without a docstring is given its signature as one.
        text = "" if (cls.__doc__ or "").startswith(f"{cls.__name__}(") else cls.__doc__ or ""
        summary = " ".join(inspect.cleandoc(text).split("\n\n")[0].split())
        yield f"{name:28} {summary}".rstrip()
        for key, option in options.items():
            has_default = option.default not in (None, (), dataclasses.MISSING)
            default = f" (default: {_spell_value(option.default)})" if has_default else ""
            yield f"    {key}={_spell_type(option.type)}{default}"
