"""The text of operators.md, whose tables come from the registry."""

from __future__ import annotations

import inspect
import re
from pathlib import Path

from cinn_dialects.ops import registry

FAMILIES = {
    "unary": "One tensor, element by element",
    "binary": "Several tensors, element by element",
    "reductions": "Reductions",
    "norms": "Norms",
    "contractions": "Products and convolutions",
    "einsum": "Products and convolutions",
    "pooling": "Pooling",
    "sampling": "Resizing and sampling",
    "sorting": "Sorting",
    "creation": "New tensors",
    **dict.fromkeys(("views", "arranging", "slicing"), "Shapes"),
    "indexing": "Gathers and scatters",
    "fourier": "Fourier transforms",
}


def _row(operator: registry.Operator, names: list[str]) -> str:
    parameters = [p.replace(annotation=p.empty) for p in operator.signature.parameters.values()]
    text = inspect.getdoc(operator.formulas[registry.DIRECT]) or ""
    aliases = ", ".join(f"`{name}`" for name in names if name != operator.name)
    meaning = " ".join(text.split()) + (f" Also named {aliases}." if aliases else "")
    signature = str(inspect.Signature(parameters)).replace("'", '"')
    return f"| `{operator.name}{signature}` | {meaning.replace('|', '&#124;')} |"


def _tables() -> list[str]:
    names: dict[registry.Operator, list[str]] = {}
    for name, operator in sorted(registry.operators().items()):
        names.setdefault(operator, []).append(name)
    rows: dict[str, list[str]] = {title: [] for title in FAMILIES.values()}
    for operator in sorted((each for each in names if not each.is_foreign), key=lambda o: o.name):
        module = operator.formulas[registry.DIRECT].__module__.rpartition(".")[2]
        title = FAMILIES.get(module, module.replace("_", " ").capitalize())
        rows.setdefault(title, []).append(_row(operator, names[operator]))
    head = "| Operator | Meaning |\n|---|---|\n"
    return [f"### {title}\n\n{head}" + "\n".join(lines) for title, lines in rows.items()]


def operators() -> list[str]:
    """The page's own prose, which ends at its last section's heading, and then the tables."""
    page = Path(__file__).with_name("operators.md").read_text(encoding="utf-8")
    prose = re.search(r"(?ms)^# Operators$.*^## Reference$", page)
    assert prose is not None
    return [prose[0], *_tables()]
