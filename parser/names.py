"""How names are written in `.cinn` text: bare, or in backticks."""

from __future__ import annotations

import unicodedata

from cinn_dialects.dialects.index import Spelling

KEYWORDS = frozenset(
    ("if", "else", "for", "and", "or", "not", "inf", "nan", "true", "false", "None")
)


def quoted(name: str) -> str:
    """A name as it is written."""
    if name.isidentifier() and name not in KEYWORDS and unicodedata.is_normalized("NFC", name):
        return name
    return f"`{name.replace('`', '``')}`"


class _Shapes(Spelling):
    def name(self, name: str) -> str:
        return quoted(name)


SHAPES = _Shapes()


def unquoted(text: str) -> str:
    """The name that some text stands for. Editors differ in how they store a bare é."""
    if text.startswith("`"):
        return text[1:-1].replace("``", "`")
    return unicodedata.normalize("NFC", text)
