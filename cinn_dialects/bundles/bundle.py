"""Lowers a program for another machine, and writes its C with all that is needed to build it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from cinn_dialects import __version__
from cinn_dialects.backends.c.names import identifier
from cinn_dialects.backends.c.printer import joined, print_c, symbol_of
from cinn_dialects.bundles import machines
from cinn_dialects.bundles.interface import Contract, Interface, c_string
from cinn_dialects.dialects import loops, mir
from cinn_dialects.errors import ArgumentError, CinnError
from cinn_dialects.lowering import Lowering, entry_of
from cinn_dialects.model_driver import assumed_by
from cinn_dialects.program import Program
from cinn_dialects.runtime.entry import weights_of
from cinn_dialects.runtime.toolchain import NUMERIC_FLAGS, X86_OPTIONS
from cinn_dialects.target import MAX_THREADS, Target
from cinn_dialects.weight_files import require_all
from cinn_dialects.writing import write_files

# Each file by its template. `$name` is the bundle's.
_FILES = {
    "header.h": "$name.h",
    "checks.c": "$name.c",
    "kernels.c": "${name}_kernels.c",
    "main.c": "main.c",
    "Makefile": "Makefile",
}
# Nothing but the interface is visible, so that two bundles may have kernels of one name.
_LINKAGE = "static __attribute__((noinline)) "
_STAMP_BYTES = 64
# Of the example: an open size, and an open side of an image.
_EXAMPLE_SIZE, _EXAMPLE_SIDE = 64, 224
Folder = str | os.PathLike[str]


def lowering_for(
    program: Program, target: Target | str | None, options: Mapping[str, Any]
) -> Lowering:
    """`options` are those of a build, whose own target is the default."""
    if not isinstance(target, Target | None):
        target = machines.target_named(target, options.get("threads"))
    return Lowering(
        program, **{**options, "backend": "c", "target": target or options.get("target")}
    )


def contract_of(program: Program) -> Contract:
    func = program.function
    with program.quoting():
        require_all(program.module)
    usual = dict.fromkeys(func.sizes.data, _EXAMPLE_SIZE)
    if isinstance(func, mir.GraphOp):
        usual = func.usual_sizes(_EXAMPLE_SIDE, _EXAMPLE_SIZE)
    return Contract(
        assumed=sorted((e for e in assumed_by(program) if e.terms), key=str), usual=usual
    )


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(
        r"(?!(?i:main)\Z)[A-Za-z]\w{0,63}", name, re.ASCII
    ):
        way_out = (
            "it starts each C function's name: use up to 64 letters, digits and _, a letter first."
        )
        raise ArgumentError(f"a bundle cannot be called {name!r}", help=way_out)
    return name


def _machine_fields(target: Target) -> dict[str, str]:
    features, architecture = machines.features_of(target), machines.architecture_of(target)
    check = (
        f'#ifndef __{architecture}__\n#error "set CC to a compiler for {architecture}"\n#endif\n'
    )
    return {
        "threads": str(target.threads),
        "max_threads": str(MAX_THREADS),
        "architecture": architecture,
        "architecture_check": check if architecture else "",
        "needs": f"a CPU with {', '.join(features)}" if features else "no special instructions",
        "supported": " &&\n         ".join(
            f"__builtin_cpu_supports({c_string(f)})" for f in features
        )
        or "1",
        "numeric_flags": NUMERIC_FLAGS,
        "cpu_flags": X86_OPTIONS.get(target.isa, ""),
    }


def _refuse_to_replace(paths: Sequence[Path], mark: bytes) -> None:
    """Only an earlier export of the same name is written over."""
    for path in (path for path in paths if os.path.lexists(path)):
        with path.open("rb") as file:
            if mark not in file.read(256):
                way_out = "give each bundle a folder of its own."
                raise ArgumentError(f"exporting would replace {path}", help=way_out)


def write_bundle(
    lowering: Lowering, folder: Folder, name: str | None, contract: Contract
) -> list[Path]:
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"export takes a folder's path, not {type(folder).__name__}")
    if not os.fspath(folder) or "\0" in os.fspath(folder):
        raise ArgumentError(f"a folder cannot be called {os.fspath(folder)!r}")
    own = identifier(lowering.program.name)
    name = _checked_name((own + "_" * (own == "main")) if name is None else name)
    entry = entry_of(module := lowering.module_at())
    weights = weights_of(entry).data
    with lowering.program.quoting():
        functions = (op for op in module.ops if isinstance(op, loops.FuncOp))
        kernels = joined(print_c(func, _LINKAGE) for func in functions)
    mark = f"cinn export of {name}."
    # The code and the weights belong together, and the stamp shows when they do not.
    (digest := hashlib.sha256(kernels.encode())).update(weights)
    stamp = f"cinn weights {digest.hexdigest()}"[: _STAMP_BYTES - 1]
    fields = Interface(entry, contract, bool(weights)).fields() | _machine_fields(
        loops.target_of(module)
    )
    fields |= {"name": name, "NAME": name.upper(), "kernels": kernels, "stamp": stamp}
    fields |= {"mark": f"Written by {mark} Version {__version__}; another export replaces it."}
    fields |= {"kernel": symbol_of(entry.sym_name.data)}
    fields |= {"weight_bytes": str(len(weights) and len(weights) + _STAMP_BYTES)}
    fields["weights_check"] = (
        f"  if (!cinn_are_ours(weights)) return CINN_{fields['NAME']}_WRONG_WEIGHTS;\n"
        if weights
        else ""
    )
    contents: dict[Path, Any] = {
        Path(folder, Template(file).substitute(fields)): Template(
            files(__package__).joinpath("templates", f"{template}.in").read_text()
        )
        .substitute(fields)
        .encode()
        for template, file in _FILES.items()
    }
    block = Path(folder, f"{name}.weights")
    try:
        _refuse_to_replace(list(contents), mark.encode())
        _refuse_to_replace([block], b"cinn weights")
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CinnError(f"cannot write into {os.fspath(folder)}: {error.strerror}") from None
    contents[block] = [f"{stamp}\0".encode(), weights] if weights else None
    write_files({str(path): data for path, data in contents.items()})
    return [path for path, data in contents.items() if data]
