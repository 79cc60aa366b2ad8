"""Writes the reference pages from the docstrings: `python docs/generate.py`."""

from __future__ import annotations

import inspect
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from xdsl.ir import TypeAttribute
from xdsl.passes import get_pass_option_infos

import cinn_dialects as cinn
from cinn_dialects.dialects import schedule
from cinn_dialects.passes.pipelines import ALL_PASSES, ARENA_PASS, GRAPH_PIPELINE, PIPELINES, POINTS
from cinn_dialects.universe import UNIVERSE

NOTICE = "<!-- Generated from the docstrings by docs/generate.py. -->"


def _doc(thing: Any) -> str:
    return inspect.cleandoc(thing.__doc__)


def _primitive(name: str) -> str:
    method = getattr(cinn.Stage, name)
    parameters = list(inspect.signature(method).parameters.values())[1:]
    shown = [p.replace(annotation=p.empty) for p in parameters if p.name != "names"]
    # The lines that show before and after are a block of their own.
    text = re.sub(r"(?m)^((?:.*=>.*\n?)|(?:.+\n *=>.*\n?))", _as_block, _doc(method) + "\n")
    return f"## {name}\n\n`stage.{name}{inspect.Signature(shown)}`\n\n{text.strip()}"


def _as_block(match: re.Match[str]) -> str:
    lines = (line.strip() for line in match[0].splitlines())
    return "```text\n" + "\n".join(lines) + "\n```\n"


def primitives() -> list[str]:
    return [
        "# Schedule primitives",
        "Each is a method of `stages[tensor]` in Python, a line of a `schedule` block in text, and"
        " one op of the `schedule` dialect. They compose in any order, on any sizes. A loop is a"
        " handle, a name, or a level counted from 0. Below, `i: 8` is a loop of 8 iterations, and"
        " `=>` parts before from after.",
        *map(_primitive, schedule.PRIMITIVES),
    ]


def dialects() -> list[str]:
    parts = ["# Dialects", "`tests/filecheck/dialects/` shows every op in its syntax."]
    for dialect in (load() for load in UNIVERSE.all_dialects.values()):
        module = sys.modules[f"cinn_dialects.dialects.{dialect.name}"]
        parts += [f"## {dialect.name}", _doc(module), "| Op or attribute | Meaning |\n|---|---|"]
        for each in (*dialect.operations, *dialect.attributes):
            sigil = "!" if issubclass(each, TypeAttribute) else "#"
            name = each.name if each in dialect.operations else sigil + each.name
            meaning = " ".join(_doc(each).split()).replace("|", "\\|")
            parts[-1] += f"\n| `{name}` | {meaning} |"
    return parts


def _steps(names: tuple[str, ...], backend: str) -> str:
    steps = []
    for number, name in enumerate(names, 1):
        points = ", ".join(f"`{point}`" for point in POINTS if POINTS[point][backend] == name)
        steps.append(f"{number}. `{name}`" + (f", then plugins at {points}" if points else ""))
    return "\n".join(steps)


def passes() -> list[str]:
    parts = ["# Passes", "| Pass | What it does | Options |\n|---|---|---|"]
    for name, load in ALL_PASSES.items():
        options = ", ".join(f"`{option.name}`" for option in get_pass_option_infos(load()))
        parts[-1] += f"\n| `{name}` | {' '.join(_doc(load()).split())} | {options} |"
    parts += ["## The graph pipeline", _steps(GRAPH_PIPELINE, "c")]
    parts.append(
        f"Its functions then go through a back end's pipeline, and `{ARENA_PASS}` is last."
    )
    for backend, names in PIPELINES.items():
        parts += [f"## The `{backend}` pipeline", _steps(names, backend)]
    return parts


def pages() -> dict[Path, str]:
    operators = runpy.run_path(str(Path(__file__).with_name("operator_page.py")))["operators"]
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n\n".join([NOTICE, *page()]) + "\n"
        for page in (primitives, dialects, passes, operators)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
