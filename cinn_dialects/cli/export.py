"""`cinn export`: writes a function, a model or an FFT plan as standalone C."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from cinn_dialects.cli import settings
from cinn_dialects.cli.console import as_usage

if TYPE_CHECKING:
    from cinn_dialects.program import Program


def export(program: Program, options: dict[str, Any], args: argparse.Namespace) -> None:
    from cinn_dialects import driver
    from cinn_dialects.bundles import machines
    from cinn_dialects.dialects.fft import PlanOp
    from cinn_dialects.fft.exporting import export_tree
    from cinn_dialects.lowering import declared_signature

    del options["backend"]
    with as_usage():
        machines.target_named(args.target or machines.NATIVE, args.threads)
    settings.check_names([signature := declared_signature(program.function)], args)
    options |= {"target": args.target, "name": args.name}
    options |= {"sizes": settings.known_sizes(signature, args)}
    write: Any = export_tree if isinstance(program.function, PlanOp) else driver.export
    print(*write(program, args.output, **options), sep="\n")
