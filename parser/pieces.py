"""Pieces of a formula's text, and the parentheses between them.

Pieces are joined only at the end, so a long formula costs linear time, and the length of one that
repeats its shared values is known before it is written out.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

# How tightly an operator binds, as in cinn.lark.
Level = IntEnum(
    "Level",
    "CONDITIONAL OR AND NOT COMPARISON BIT_OR BIT_XOR BIT_AND SUM PRODUCT UNARY POWER ATOM",
)


class Piece(NamedTuple):
    level: int
    parts: tuple[Piece | str, ...]
    length: int

    def at_least(self, level: int) -> Piece:
        """This piece, in parentheses if it binds more loosely than that."""
        return self if self.level >= level else piece(Level.ATOM, "(", self, ")")

    def __str__(self) -> str:
        text: list[str] = []
        stack: list[Piece | str] = [self]
        while stack:
            if isinstance(part := stack.pop(), str):
                text.append(part)
            else:
                stack += reversed(part.parts)
        return "".join(text)


def piece(level: int, *parts: Piece | str) -> Piece:
    return Piece(level, parts, sum(len(p) if isinstance(p, str) else p.length for p in parts))


def listed(items: list[Piece], separator: str = ", ") -> list[Piece | str]:
    return [part for item in items for part in (separator, item)][1:]


def call(name: str, *arguments: Piece) -> Piece:
    return piece(Level.ATOM, name, "(", *listed(list(arguments)), ")")


def prefix(symbol: str, operand: Piece) -> Piece:
    level = Level.NOT if symbol == "not " else Level.UNARY
    return piece(level, symbol, operand.at_least(level))


def infix(level: int, left: Piece, symbol: str, right: Piece) -> Piece:
    """Operators group to the left, except that comparisons chain and ** groups to the right."""
    left_level = level + 1 if level in (Level.COMPARISON, Level.POWER) else level
    right_level = Level.UNARY if level == Level.POWER else level + 1
    return piece(level, left.at_least(left_level), f" {symbol} ", right.at_least(right_level))


def conditional(condition: Piece, if_true: Piece, if_false: Piece) -> Piece:
    sides = (if_true.at_least(Level.OR), " if ", condition.at_least(Level.OR), " else ", if_false)
    return piece(Level.CONDITIONAL, *sides)
