"""`--split-input-file`, and MLIR's `expected-error` comments for `--verify-diagnostics`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from cinn_dialects.errors import CinnError, Location, ParseError

SEPARATOR = "// -----"
_COMMENT = re.compile(
    r"(?://|#).*?\b(?P<word>expected-(?P<kind>error|warning|note|remark)(?P<regex>-re)?)"
    r"(?=\s*(?:[@{]|$))\s*(?:@(?P<place>[^\s{]*))?\s*(?:\{\{(?P<text>.*)\}\})?"
)


def split(text: str) -> Iterator[str]:
    """The parts of a text. Each has blank lines in front, so that its lines keep their numbers."""
    lines = 0
    for part in re.split(rf"(?m)^[ \t]*{SEPARATOR}[ \t]*$", text):
        yield "\n" * lines + part
        lines += part.count("\n")


class Expectation(NamedTuple):
    written: Location
    kind: str
    # The line that it is about, or None for an error that has no place.
    line: int | None
    text: str
    pattern: re.Pattern[str]

    def matches(self, error: CinnError) -> bool:
        at = error.location
        line = at.line if at and at.file == self.written.file else None
        said = "\n".join([error.message, error.witness, error.help])
        return self.kind == "error" and line == self.line and bool(self.pattern.search(said))


def expectations(text: str, file: str) -> list[Expectation]:
    lines = enumerate(text.split("\n"), 1)
    comments = {n: match for n, line in lines if line and (match := _COMMENT.search(line))}
    found = []
    for number, match in comments.items():
        at, place = Location(file, number, match.start("word") + 1), match["place"]
        if match["text"] is None:
            way_out = "write expected-error {{part of the message}}."
            raise ParseError(f"{match['word']} has no text", at, help=way_out)
        line: int | None = number
        if place in ("above", "below"):
            # As in MLIR: the nearest line that is not an expectation itself.
            while number in comments:
                line = number = number + (1 if place == "below" else -1)
        elif place == "unknown":
            line = None
        elif place is not None and re.fullmatch(r"[+-]\d+", place):
            line = number + int(place)
        elif place is not None:
            way_out = "write @+1, @-1, @below, @above or @unknown."
            raise ParseError(f"@{place} is not a place", at, help=way_out)
        pattern = _pattern(match["text"], bool(match["regex"]), at)
        found.append(Expectation(at, match["kind"], line, match["text"], pattern))
    return found


def _pattern(text: str, has_regexes: bool, at: Location) -> re.Pattern[str]:
    parts = re.split(r"\{\{(.*?)\}\}(?!\})", text) if has_regexes else [text]
    try:
        return re.compile(
            "".join(f"(?:{p})" if n % 2 else re.escape(p) for n, p in enumerate(parts))
        )
    except re.error as error:
        raise ParseError(f"this regular expression is not valid: {error.msg}", at) from None


def mismatches(expected: list[Expectation], error: CinnError | None) -> Iterator[CinnError]:
    """What is wrong with how a part ended. The compiler stops at a part's first error."""
    met = [each for each in expected if error and each.matches(error)]
    if error and not met:
        error.message = f"unexpected error: {error.message}"
        yield error
    for each in (each for each in expected if each not in met):
        where = "without a place" if each.line is None else f"on line {each.line}"
        way_out = (
            f"only the first error is reported: part the cases with {SEPARATOR}." if met else ""
        )
        message = f'expected {each.kind} "{each.text}" {where} was not produced'
        yield CinnError(message, each.written, help=way_out)
