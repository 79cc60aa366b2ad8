"""Branches and loops whose course is known at import. Loops are unrolled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.onnx.table import Builder, Ints, Subgraph, converts
from cinn_dialects.frontend.values import Known, Value

MOST_STEPS = 2048


def steps(g: Builder, count: Any) -> range:
    """The steps of a loop that is to be unrolled."""
    if not 0 < (count := g.fixed(count, "number of steps")) <= MOST_STEPS:
        raise UnsupportedError(f"{g.node.op_type} with no steps, or with more than {MOST_STEPS}")
    return range(count)


def element(g: Builder, x: Value, index: int, axis: int = 0) -> Value:
    return g.squeeze(g.slice(x, axes=[axis], starts=[index], ends=[index + 1]), axes=[axis])


def _holds(g: Builder, condition: Value) -> bool:
    return bool(g.fixed(g.one(condition, "condition"), "condition"))


@converts("If")
def branch(
    g: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> list[Value]:
    return (then_branch if _holds(g, condition) else else_branch).inline([])


@converts("Loop")
def loop(
    g: Builder,
    count: Value | None = None,
    condition: Value | None = None,
    *initial: Value,
    body: Subgraph,
) -> list[Value]:
    limit = g.fixed(g.one(count, "trip count"), "trip count")
    state: Sequence[Value] = initial
    rows: list[list[Value]] = []
    while (limit is None or len(rows) < limit) and (condition is None or _holds(g, condition)):
        steps(g, len(rows) + 1)
        goes_on, *results = body.inline([Known.of(len(rows)), Known.of(True), *state])
        condition = condition and goes_on
        state = results[: len(initial)]
        rows.append(results[len(initial) :])
    if body.outputs > 1 + len(initial):
        steps(g, len(rows))  # without a step, the shapes of these outputs are not known
    return [*state, *(g.stack(*column) for column in zip(*rows))]


@converts("Scan")
def scan(
    g: Builder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes, backwards = (e or [0] * len(scanned) for e in (scan_input_axes, scan_input_directions))
    count, rows = scanned[0].shape[axes[0]], []
    for step in steps(g, count):
        elements = [
            element(g, x, count - 1 - step if is_backwards else step, axis)  # type: ignore[arg-type]
            for x, axis, is_backwards in zip(scanned, axes, backwards, strict=True)
        ]
        results = body.inline([*state, *elements])
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    axes, backwards = (e or [0] * len(rows[0]) for e in (scan_output_axes, scan_output_directions))
    stacks = [
        g.stack(*column[:: -1 if is_backwards else 1], axis=axis)
        for column, axis, is_backwards in zip(zip(*rows), axes, backwards, strict=True)
    ]
    return [*state, *stacks]
