"""From text to a Lark tree: where statements end, and syntax errors in people's words."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, Protocol

from lark import Token, UnexpectedCharacters, UnexpectedToken

from cinn_dialects.errors import Location, ParseError, suggest
from cinn_dialects.parser.names import KEYWORDS, unquoted
from cinn_dialects.parser.tables import cinn_parser

_BLOCKS = {"func": "_FUNC", "schedule": "_SCHEDULE", "graph": "_GRAPH"}
# The words that start a statement of a graph, if a token of this type comes next.
_GRAPH_STATEMENTS = {"weight": "NAME", "places": "LSQB", "after": "STRING"}
# The words that add to what is complete without them.
_CLAUSES = ("at", "kernels", "group")
_OPERATORS = frozenset(
    ("+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=")
) | {"and", "or", "if"}
# A line that ends with one of these goes on.
_UNFINISHED = _OPERATORS | {"else", "not", "~", "=", ","}

_WORDS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "_END": "the end of the line",
    "$END": "the end of the file",
    "STRING": "a string",
    **{f"_{w.upper()}": f"`{w}`" for w in (*_BLOCKS, *_GRAPH_STATEMENTS, *_CLAUSES, "buffer")},
}
_CHARACTER_HINTS = {
    **dict.fromkeys("\"'", "names have no quotes; an odd one goes in backticks, as in `a.b`."),
    "`": "close the name with another backtick on the same line.",
    "!": "write `not c` for negation, and != for a comparison.",
    "?": "a conditional is written `a if c else b`.",
    "@": "a product is written with indices, as in sum(A[i, k] * B[k, j] for k: K).",
    "\\": "a line goes on inside brackets, or after an operator at its end.",
}
_PAIR_HINTS = {
    "& &": "write `and`.",
    "| |": "write `or`.",
    "< <": "there are no shifts: multiply by a power of 2.",
    "> >": "there are no shifts: divide by a power of 2 with //.",
    "/ *": "a comment starts with #.",
    "[ :": "a formula reads one element, as in X[i, j]; there are no slices.",
    ", :": "a formula reads one element, as in X[i, j]; there are no slices.",
}


class Node(Protocol):
    """A Lark tree. The grammar says which children are tokens and which are trees."""

    data: str
    children: list[Any]


def at(file: str, token: Token) -> Location:
    return Location(file, token.line or 1, token.column or 1)


def number_of(file: str, token: Token) -> int | float:
    text = token.value
    if text[:2] in ("0x", "0X"):
        return int(text, 16)
    if math.isinf(float(text)):
        raise ParseError(
            "this number is too large for any type", at(file, token), help="write inf."
        )
    digits = text.replace("_", "")
    return int(digits.lstrip("0") or "0") if digits.isdigit() else float(text)


def parse_tree(text: str, file: str) -> Node:
    """The tree of some text whose lines end with a line feed."""
    return _Reader(text, file).read()


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.parser = cinn_parser().parse_interactive(text)
        self.open: list[Token] = []
        self.fed: list[Token] = []
        self.last = Token("_END", "")
        self.in_graph = False

    def read(self) -> Node:
        lines = self.text.rstrip().split("\n")
        end = Token("$END", "", line=len(lines), column=len(lines[-1]) + 1)
        lexed = self.parser.lexer_thread.lex(self.parser.parser_state)
        try:
            for token, following in pairwise(chain(lexed, [end])):
                for each in self._meant(token, following):
                    self._feed(each)
        except UnexpectedCharacters as error:
            location = Location(self.file, error.line, error.column)
            failure = _bad_character(error.char, location)
            if self.in_graph and error.char in "\"'":
                failure.help = "close the string on the same line."
            raise failure from None
        return self._feed(end)

    def _meant(self, token: Token, following: Token) -> Iterator[Token]:
        """The tokens that the grammar is given for one of the lexer's."""
        in_body = bool(self.open) and self.open[-1] == "{"
        at_start = self.last.type in ("_END", "LBRACE")
        if token.type == "_END":
            unfinished = self.last.type != "NAME" and self.last in _UNFINISHED
            ends_statement = in_body and not at_start and (token == ";" or not unfinished)
            if ends_statement or (token == ";" and self.open and not in_body):
                yield token
        elif token.type == "RBRACE" and in_body and not at_start:
            yield from (token.update("_END"), token)
        elif token.type == "STRING" and not self.in_graph:
            raise _bad_character(token[0], at(self.file, token))
        elif token.type != "NAME":
            yield token
        elif not self.open and self.last.type in ("_END", "RBRACE"):
            self.in_graph = token == "graph"
            yield token.update(_BLOCKS.get(token, "NAME"))
        elif self._is_keyword(token, following, at_start):
            yield token.update(f"_{token.upper()}")
        else:
            yield self._name(token)

    def _is_keyword(self, token: Token, following: Token, at_start: bool) -> bool:
        if not self.in_graph:
            return token == "buffer" and at_start and following.type == "NAME"
        if at_start:
            return _GRAPH_STATEMENTS.get(token) == following.type
        return token in _CLAUSES and self.last.type in ("NAME", "RPAR", "RSQB")

    def _name(self, token: Token) -> Token:
        location = at(self.file, token)
        if token.isascii() and token[0] != "`":
            return token
        if token[0] != "`" and not token.isidentifier():
            odd = (n for n, c in enumerate(token) if not ("_" + c if n else c).isidentifier())
            offset = next(odd)
            raise _bad_character(token[offset], location._replace(column=location.column + offset))
        name = unquoted(token.value)
        if not name or not name.isprintable():
            raise ParseError(f"a name must be printable text, not {name!r}", location)
        return token.update(value=name)

    def _feed(self, token: Token) -> Any:
        try:
            result = self.parser.feed_token(token)
        except UnexpectedToken:
            raise self._unexpected(token) from None
        if token.type in ("LPAR", "LSQB", "LBRACE"):
            self.open.append(token)
        elif token.type in ("RPAR", "RSQB", "RBRACE"):
            self.open.pop()
        self.fed.append(token)
        self.last = token
        return result

    def _unexpected(self, token: Token) -> ParseError:
        # LALR may reduce before it notices a bad token, and so forget some of what could come.
        replay = cinn_parser().parse_interactive("")
        for each in self.fed:
            replay.feed_token(each)
        expected = _described(replay.accepts())
        *others, last = expected
        wanted = f"{', '.join(others)} or {last}" if others else last
        return ParseError(
            f"expected {wanted}, but found {_found(token)}",
            at(self.file, token),
            help=self._way_out(token, expected),
        )

    def _way_out(self, token: Token, expected: list[str]) -> str:
        """A guess at what was meant."""
        symbol = "" if token.type == "NAME" else token.value
        opener = self.open[-1] if self.open else None
        if hint := _PAIR_HINTS.get(f"{self.last} {symbol}"):
            return hint
        if "`func`" in expected and token.type == "NAME":
            return suggest(token, _BLOCKS, "blocks")
        if symbol in KEYWORDS and "a name" in expected:
            return f"{token} is a keyword; as a name it goes in backticks."
        if self.in_graph and (hint := self._graph_way_out(token, expected)):
            return hint
        if opener is not None and "an operator" in expected:
            closes = token.type in ("RPAR", "RSQB", "RBRACE", "$END")
            if opener != "{" and (closes or token.line != self.last.line):
                return f"the {opener} at line {opener.line}, column {opener.column} is still open."
            if symbol == "=":
                return "compare with ==, and give each statement a line of its own."
            if self.last.type == "NUMBER" and token.type == "NAME":
                return "a number has no suffix, and a product needs a *."
            if "`else`" in expected:
                return "a conditional has both sides, as in `a if c else b`."
        if opener is not None and token.type in ("$END", "_FUNC", "_SCHEDULE"):
            return f"the {opener} at line {opener.line}, column {opener.column} is still open."
        if symbol in _OPERATORS and self.last.type == "_END":
            return "to continue a line, put the operator at its end, or use parentheses."
        if self.in_graph and (opener is None or self.open[0] != "{"):
            return "a graph looks like graph g(x: f32[N, 8]) -> y { y = relu(x) }."
        if expected == ["`:`"] and len(self.open) > 1:
            return "an index comes with its extent, as in Y[i: N] and sum(X[k] for k: N)."
        if opener is None or self.open[0] != "{":
            return "a function looks like func f(X: f32[N], a: f32) -> Y { Y[i: N] = a * X[i] }."
        if token.type == "NAME" and self.last.type == "NAME" and self.last in _BLOCKS:
            return f"the {{ at line {opener.line}, column {opener.column} is still open."
        if expected == ["`[`", "`.`"]:
            return "a tensor is defined as Y[i: N] = ..., and a scalar as y[] = ...."
        if expected == ["`=`"] and symbol in _OPERATORS:
            return "a tensor is defined once; to accumulate, write sum(X[k] for k: N)."
        return ""

    def _graph_way_out(self, token: Token, expected: list[str]) -> str:
        if "`/`" in expected or "_AT" in (each.type for each in self.fed[-5:]):
            return "a place is a target, a precision and a layout, as in host/f32/NHWC."
        if self.last.type == "NAME" and self.last in _BLOCKS:
            return ""
        if token.type == "LSQB" and self.last.type == "NAME":
            return "a graph has whole tensors, as in y = relu(x); formulas go in a func."
        if "`at`" in expected and "`=`" in expected and token.type in ("COLON", "NAME"):
            return "a statement is y = relu(x), or weight w: f32[3, 3]."
        return ""


def _described(terminals: Iterable[str]) -> list[str]:
    """What could come next, with the many operators and the many starts of a value as one each."""
    patterns = {terminal.name: terminal.pattern.value for terminal in cinn_parser().terminals}
    words = {_WORDS.get(name) or f"`{patterns[name]}`" for name in terminals}
    groups = []
    if "`true`" in words:
        groups.append("a value")
        words -= {"a name", "a number", "`(`", "`+`", "`-`", "`~`", "`not`"}
        words -= {"`true`", "`false`", "`inf`", "`nan`"}
        words -= {"a string", "`None`", "`[`"} if "a string" in words else set()
    elif "`None`" in words:
        groups += ["a name", "a number", "a list"]
        words -= {"a name", "a number", "`(`", "`[`", "`-`", "`None`"}
    elif "`*`" in words:
        groups.append("an operator")
        words -= {"`(`", "`[`", *(f"`{operator}`" for operator in _OPERATORS)}
    order = ["a name", "`[`", "`.`", "`,`"]
    rest = sorted(words, key=lambda word: (order.index(word) if word in order else 9, word))
    return groups + rest


def _found(token: Token) -> str:
    if token.type in ("NAME", "NUMBER", "STRING"):
        return f"the {token.type.lower()} {token[:40]}"
    return _WORDS[token.type] if token.value in ("", "\n") else f"`{token}`"


def _bad_character(character: str, location: Location) -> ParseError:
    shown = character
    if not character.isascii() or not character.isprintable():
        shown = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
    way_out = "operators are written in ASCII; a name that holds this goes in backticks."
    if not character.isprintable():
        way_out = "delete it; it is invisible in most editors."
    return ParseError(
        f"unexpected character {shown}", location, help=_CHARACTER_HINTS.get(character, way_out)
    )
