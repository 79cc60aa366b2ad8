"""Highlights our texts, for a notebook or a terminal. The languages share one rough lexer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from html import escape
from keyword import kwlist

# Mid tones, which read on a light and on a dark background.
COLOURS = {
    "comment": "#808890",
    "string": "#2e9e5b",
    "keyword": "#b25fd1",
    "type": "#1a9ba8",
    "call": "#3b82d6",
    "number": "#c97a1b",
}

# For each language: a comment, and its keywords.
_LANGUAGES = {
    "cinn": (
        r"#.*|^[ \t]*//.*",
        r"func schedule graph buffer weight for if else and or not at(?=\s\w+/) group(?=\s\d)"
        r" (?:kernels|places)(?=\s\[) after(?=\s\")",
    ),
    "dot": (r"^//.*", "digraph subgraph graph node edge"),
    "mlir": (r"//.*", r"(?:builtin|mir|compute|schedule|loops|arith|math)\.\w+ to else where with"),
    "loops": (r"//.*", "function serial parallel vectorize unroll array threads for if else let"),
    "c": (r"//.*|^[ \t]*#.*", "static inline const restrict typedef return for if else"),
    "numpy": (r"#.*", " ".join(kwlist)),
}


@cache
def _lexer(language: str) -> re.Pattern[str]:
    comment, keywords = _LANGUAGES[language]
    patterns = {
        "comment": comment,
        "string": r'"(?:[^"\\\n]|\\.)*"|`[^`\n]*`',
        "keyword": rf"\b(?:{'|'.join(keywords.split())})\b",
        "type": r"\b(?:[fiu]\d+|bool|float|double|void|char|u?int(?:\d+_t)?)\b",
        "call": r"\b[^\W\d]\w*(?=\()",
        "number": r"(?<![\w%])\d[\w.]*",
    }
    return re.compile("|".join(f"(?P<{kind}>{each})" for kind, each in patterns.items()), re.M)


def pieces(text: str, language: str) -> Iterator[tuple[str, str]]:
    """All of a text, in pieces, each with its colour or with ""."""
    end = 0
    for match in _lexer(language).finditer(text):
        yield text[end : match.start()], ""
        yield match[0], COLOURS[str(match.lastgroup)]
        end = match.end()
    yield text[end:], ""


def as_html(text: str, language: str) -> str:
    # A notebook would typeset what stands between dollar signs, but never inside <code>.
    spans = (
        f'<span style="color:{colour}">{escape(piece)}</span>' if colour else escape(piece)
        for piece, colour in pieces(text.rstrip(), language)
    )
    return f'<pre style="line-height:1.3"><code>{"".join(spans)}</code></pre>'


def kernel_html(title: str, schedule: str, loops: str, source: str, language: str) -> str:
    """A kernel's schedule, with its loops and its source folded away below it."""
    folded = (
        f"<details><summary>{name}</summary>{body}</details>"
        for name, body in (
            ("loops", as_html(loops, "loops")),
            ("source", as_html(source, language)),
        )
    )
    heading = f"<code><b>{escape(title)}</b></code>"
    return f"<div>{heading}{as_html(schedule, 'cinn')}{''.join(folded)}</div>"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{figure(seconds * scale)} {unit}"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
