"""RNN, GRU and LSTM, unrolled in time. The product with the inputs is made once for all steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from cinn_dialects.errors import ParseError, ShapeError
from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.onnx.operators import elementwise
from cinn_dialects.frontend.onnx.operators.control import element, steps
from cinn_dialects.frontend.onnx.table import Builder, along, converts
from cinn_dialects.frontend.values import Value

Activation = Callable[[Value], Value]

# Each function, and which of alpha and beta it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "relu": (lambda g, x: g.relu(x), ()),
    "tanh": (lambda g, x: g.tanh(x), ()),
    "sigmoid": (lambda g, x: g.sigmoid(x), ()),
    "softplus": (lambda g, x: g.softplus(x), ()),
    "softsign": (elementwise.softsign, ()),
    "leakyrelu": (elementwise.leaky_relu, ("alpha",)),
    "thresholdedrelu": (elementwise.thresholded_relu, ("alpha",)),
    "elu": (elementwise.elu, ("alpha",)),
    "hardsigmoid": (elementwise.hard_sigmoid, ("alpha", "beta")),
    "affine": (lambda g, x, alpha, beta: g.scale(x, scale=alpha, bias=beta), ("alpha", "beta")),
    "scaledtanh": (
        lambda g, x, alpha, beta: g.multiply(g.tanh(g.multiply(x, beta)), alpha),
        ("alpha", "beta"),
    ),
}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@dataclass
class _Cell:
    """One direction of a layer. Each step takes the inputs' product, and gives the new state."""

    g: Builder
    weights: Value
    bias: Value | None
    peepholes: Value | None
    activations: Sequence[Activation]
    clip: float | None
    linear_before_reset: bool

    def _recurrent(self, h: Value, first: int, last: int) -> Value:
        """The state's product for a run of the gates."""
        g, size = self.g, h.shape[-1]
        rows = partial(g.slice, axes=[0], starts=[first * size], ends=[last * size])
        product = g.matmul(h, rows(self.weights), trans_y=True)
        return g.add(product, rows(self.bias)) if self.bias else product

    def _gate(self, number: int, x: Value) -> Value:
        limited = x if self.clip is None else self.g.clip(x, low=-self.clip, high=self.clip)
        return self.activations[number](limited)

    def rnn(self, x: Value, h: Value) -> list[Value]:
        return [self._gate(0, self.g.add(x, self._recurrent(h, 0, 1)))]

    def gru(self, x: Value, h: Value) -> list[Value]:
        g = self.g
        gates, fresh = g.split(x, sections=[2 * h.shape[-1], h.shape[-1]], axis=-1)
        opened = self._gate(0, g.add(gates, self._recurrent(h, 0, 2)))
        update, reset = g.split(opened, sections=2, axis=-1)
        if self.linear_before_reset:
            recalled = g.multiply(reset, self._recurrent(h, 2, 3))
        else:
            recalled = self._recurrent(g.multiply(reset, h), 2, 3)
        candidate = self._gate(1, g.add(fresh, recalled))
        return [g.add(g.multiply(g.subtract(1, update), candidate), g.multiply(update, h))]

    def lstm(self, x: Value, h: Value, c: Value) -> list[Value]:
        g = self.g
        *gates, candidate = g.split(g.add(x, self._recurrent(h, 0, 4)), sections=4, axis=-1)
        peepholes = g.split(self.peepholes, sections=3) if self.peepholes else None

        def gate(number: int, cell: Value) -> Value:
            """The input, output and forget gates are 0, 1 and 2."""
            own = gates[number]
            return self._gate(
                0, g.add(own, g.multiply(peepholes[number], cell)) if peepholes else own
            )

        c = g.add(g.multiply(gate(2, c), c), g.multiply(gate(0, c), self._gate(1, candidate)))
        return [g.multiply(gate(1, c), self.activations[2](c)), c]


def _activations(g: Builder, names: Sequence[str], **given: Sequence[float]) -> list[Activation]:
    """Each function takes the next alpha or beta only if it has one."""
    left, found = {key: list(values) for key, values in given.items()}, []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"{g.node.op_type} with the activation {name}")
        function, keys = _ACTIVATIONS[name.lower()]
        found.append(partial(function, g, **{key: left[key].pop(0) for key in keys if left[key]}))
    return list(found)


@converts(*_USUAL)
def recurrent(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    kind, size = g.node.op_type, r.shape[-1]
    ways = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]
    if hidden_size not in (None, size) or r.shape[0] != len(ways):
        raise ShapeError(f"hidden_size and direction do not fit weights of shape {list(r.shape)}")
    each = len(_USUAL[kind])
    names = activations or _USUAL[kind] * len(ways)
    if len(names) < each * len(ways):
        raise ParseError(f"{kind} needs {each} activations for each direction")
    functions = _activations(g, names, alpha=activation_alpha, beta=activation_beta)
    zeros = g.full(shape=[x.shape[1 - layout], size], value=0, dtype=x.dtype)
    sequences, finals = [], []
    for way, order in enumerate(ways):
        own: Any = [e and element(g, e, way) for e in (w, r, bias, peepholes)]
        biases = g.split(own[2], sections=2) if bias else (None, None)
        products = g.matmul(x, own[0], trans_y=True)
        products = g.add(products, biases[0]) if bias else products
        cell = _Cell(
            g, own[1], biases[1], own[3], functions[way * each :], clip, bool(linear_before_reset)
        )
        starts = (initial_h, initial_c) if kind == "LSTM" else (initial_h,)
        state = [element(g, e, way, layout) if e else zeros for e in starts]
        outputs = []
        for time in steps(g, x.shape[layout])[::order]:
            new = getattr(cell, kind.lower())(element(g, products, time, layout), *state)
            outputs.append(new[0])
            if lengths:
                is_alive = g.greater_than(along(g, lengths, 0, 2), time)
                new = [g.select(is_alive, *pair) for pair in zip(new, state)]
                outputs[-1] = g.select(is_alive, outputs[-1], 0)
            state = new
        sequences.append(g.stack(*outputs[::order], axis=layout))
        finals.append(state)
    return [g.stack(*sequences, axis=1 + layout), *(g.stack(*e, axis=layout) for e in zip(*finals))]
