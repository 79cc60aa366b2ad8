"""Ways through a formula that need no recursion, since formulas outgrow Python's stack."""

from __future__ import annotations

import math
from collections.abc import Generator, Hashable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cinn_dialects.lang.expr import Expr

# A step yields each step that it needs, and is sent that step's result.
Step = Generator[Any, Any, Any]


def run_steps(step: Step) -> Any:
    stack, result = [step], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    return result


class Numbering:
    """Gives equal formulas one number, so that writing a value twice is the same as sharing it."""

    def __init__(self) -> None:
        self._of_node: dict[Expr, int] = {}
        self._of_form: dict[Hashable, int] = {}

    def __call__(self, root: Expr) -> int:
        numbers, stack = self._of_node, [root]
        while root not in numbers:
            if waiting := [arg for arg in stack[-1].args if arg not in numbers]:
                stack += waiting
                continue
            node = stack.pop()
            form = (node.kind, node.dtype, _payload(node), *(numbers[arg] for arg in node.args))
            numbers[node] = self._of_form.setdefault(form, len(self._of_form))
        return numbers[root]


def _payload(node: Expr) -> Hashable:
    if node.kind == "literal":
        # == would merge 0.0 with -0.0, and part one NaN from another.
        return repr(node.payload), math.copysign(1, node.payload)
    if node.kind == "reduce":
        kind, axes = node.payload
        return kind, *(axis.key for axis in axes)
    return id(node.payload) if node.kind == "read" else node.payload
