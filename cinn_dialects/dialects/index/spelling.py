"""Index expressions as text. Each output language overrides what it spells differently."""

from __future__ import annotations

from cinn_dialects.dialects.index.expr import Atom, Index


class Spelling:
    """Python's spelling, which is also that of `.cinn` text and of error messages."""

    def name(self, name: str) -> str:
        return name

    def divide(self, atom: Atom) -> str:
        operator = "//" if atom.kind == "div" else "%"
        return f"{self.operand(atom.args[0])} {operator} {self.operand(atom.args[1])}"

    def extreme(self, atom: Atom) -> str:
        return f"{atom.kind}({', '.join(map(self.index, atom.args))})"

    def atom(self, atom: Atom) -> str:
        if atom.kind == "var":
            return self.name(atom.name)
        if atom.kind == "mul":
            return " * ".join(map(self.operand, atom.args))
        return self.divide(atom) if atom.kind in ("div", "mod") else self.extreme(atom)

    def operand(self, index: Index) -> str:
        """The expression, in parentheses unless it binds tighter than `*`."""
        atom = index.atom
        tight = atom.kind in ("var", "min", "max") if atom else index.const >= 0 and not index.terms
        return self.index(index) if tight else f"({self.index(index)})"

    def index(self, index: Index) -> str:
        parts: list[tuple[bool, str]] = []
        for atom, c in sorted(index.terms, key=lambda term: (term[1] < 0, -abs(term[1]))):
            bare = c == 1 or atom.kind == "mul"
            text = self.atom(atom) if bare else self.operand(atom.index)
            parts.append((c < 0, text if abs(c) == 1 else f"{abs(c)} * {text}"))
        if index.const > 0 and parts and parts[0][0]:
            parts.insert(0, (False, str(index.const)))
        elif index.const or not parts:
            parts.append((index.const < 0, str(abs(index.const))))
        text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in parts)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def indices(self, indices: tuple[Index, ...]) -> str:
        return ", ".join(map(self.index, indices))

    def inequality(self, inequality: Index) -> str:
        """`inequality >= 0`, with each term on the side where it is positive."""
        left, operator, right = sides(inequality)
        return f"{self.index(left)} {operator} {self.index(right)}"


def sides(inequality: Index) -> tuple[Index, str, Index]:
    """`inequality >= 0` as people write it: a left side, `>=` or `<`, and a right side."""
    positive = Index(tuple(term for term in inequality.terms if term[1] > 0))
    negative = positive - Index(inequality.terms)
    if negative.terms:
        return negative, "<", positive + inequality.const + 1
    return positive, ">=", negative - inequality.const
