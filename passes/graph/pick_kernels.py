"""Picks a kernel for each instruct, so that running them and converting between them costs least.

Costs flow forward, each shared out among its value's users, and then the choices are made from the
outputs back. That is exact for a tree, and close for other graphs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops, mir
from cinn_dialects.dialects.attributes import NamesAttr, location_of
from cinn_dialects.dialects.index import product
from cinn_dialects.dialects.mir_attributes import Kernel, KernelsAttr, Type
from cinn_dialects.dialects.places import BF16, BLOCKED, Place
from cinn_dialects.errors import ArgumentError, located
from cinn_dialects.ops.instructs import function_of
from cinn_dialects.ops.registry import DIRECT, UnsuitableError, find
from cinn_dialects.passes.choices import by_the_rules, choose
from cinn_dialects.passes.graph.editing import is_view, meaning_of, operator_of
from cinn_dialects.passes.graph.kernels import (
    Interface,
    formulas_of,
    interface_of,
    is_weight,
    kernel_function,
)
from cinn_dialects.passes.graph.narrowing import float_products
from cinn_dialects.passes.graph.outlining import finish
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.pipelines import VALID_PLACES
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.passes.schedule.auto.estimate import cycles_of
from cinn_dialects.target import Target

_LAYOUTS = ("NHWC", BLOCKED, "plain")
# Each place is this much worse than the one before it in the list.
_PREFERENCE = 1.03
_MOST_KNOWN = 4096
# In cycles: starting a kernel, moving a byte to another layout, and fetching one of a weight.
_START, _CONVERSION, _WEIGHT = 3000, 0.25, 0.16
# The same for a byte of an image that passes through the last cache.
_SPILLED = 0.05
# Weights are fetched while the kernel computes, which hides all but this much of the shorter.
_UNHIDDEN = 0.25


class _Choice(NamedTuple):
    kernel: Kernel
    interface: Interface
    cycles: float


def _places_for(op: mir.InstructOp, valid: Sequence[Place]) -> list[Place]:
    floats = {type.dtype.name for type in map(mir.type_of, op.operands) if type.dtype.is_float}
    own = floats.pop() if len(floats) == 1 else "any"
    converts = own != "any" and operator_of(op) is not None
    # Lower precision is a permission: a kernel stays in f32 wherever that is as fast.
    narrows = (
        converts
        and any(place.precision == BF16 for place in valid)
        and float_products(function_of(op))
    )
    meanings = {"any": [own], BF16: ["f32", BF16] if narrows else ["f32"]}
    places = (
        Place(place.target, precision if converts else own, layout)
        for place in valid
        for precision in meanings.get(place.precision, [place.precision])
        for layout in (_LAYOUTS if place.layout == "any" else [place.layout])
    )
    return list(dict.fromkeys(places))


def _choices(op: mir.InstructOp, valid: Sequence[Place], target: Target) -> list[_Choice]:
    places = _places_for(op, valid)
    kernels = [
        Kernel(name, place)
        for place in places
        for name in formulas_of(op)
        if place.precision != BF16 or name == DIRECT or name in find(op.op_type).stable
    ]
    found: dict[Hashable, Kernel] = {}
    for kernel in op.valid_kernels[:1] or kernels:
        try:
            interface = interface_of(op, kernel, target)
        except UnsuitableError:
            if op.kernels:
                raise
            continue
        activations = [t for t, v in zip(interface.operands, op.operands) if not is_weight(v)]
        if not op.kernels and not any(t.layout.order for t in (*activations, *interface.results)):
            kernel = kernel._replace(
                place=Place(kernel.place.target, kernel.place.precision, "plain")
            )
        found.setdefault((kernel.name, kernel.place.precision, interface), kernel)
    choices, ranks = [], {place: rank for rank, place in enumerate(places)}
    for (*_, interface), kernel in found.items():  # type: ignore[misc]
        cycles = 0.0
        if len(found) > 1 and not is_view(op):
            cycles = _cycles(op, kernel, interface, target) + _spilling(op, interface, target)
        rank = ranks.get(kernel.place, len(ranks))
        choices.append(_Choice(kernel, interface, cycles * _PREFERENCE**rank))
    return choices


def _spilling(op: mir.InstructOp, interface: Interface, target: Target) -> float:
    """Only layers that have their rows outermost are chained, and keep a large image in cache."""
    given = (type for type, value in zip(interface.operands, op.operands) if not is_weight(value))
    images = (t for t in (*given, *interface.results) if len(t.shape) > 3)
    sizes = (typical(t.elements) * t.dtype.bytes for t in images if t.layout.order[1:2] != (2,))
    return sum(size for size in sizes if size > target.l2 * target.threads // 2) * _SPILLED


# A tuner picks a graph's kernels many times over.
_known_cycles: dict[Hashable, float] = {}


def _cycles(op: mir.InstructOp, kernel: Kernel, interface: Interface, target: Target) -> float:
    formula = find(op.op_type).formulas[kernel.name] if operator_of(op) else op
    guesses = (typical(type.elements) for type in interface.operands)
    key = (
        formula,
        op.settings.text,
        kernel,
        interface,
        target,
        *map(is_weight, op.operands),
        *guesses,
    )
    if key not in _known_cycles:
        if len(_known_cycles) >= _MOST_KNOWN:
            _known_cycles.clear()
        with by_the_rules():
            _known_cycles[key] = _estimate(op, kernel, interface, target)
    return _known_cycles[key]


def _estimate(op: mir.InstructOp, kernel: Kernel, interface: Interface, target: Target) -> float:
    func, weights = kernel_function(op, kernel, interface, target), [*map(is_weight, op.operands)]
    kept = finish(func, weights, target).kept
    # Weights come from further away than anything else, since a model has so many.
    far = (
        each for each, number in zip_longest(func.inputs, kept) if number is None or weights[number]
    )
    streamed = sum(typical(product(each.shape)) * each.dtype.bytes for each in far)
    shorter, longer = sorted((cycles_of(func, target), streamed * _WEIGHT))
    return longer + shorter * _UNHIDDEN


def _wished(op: mir.InstructOp, choices: list[_Choice]) -> list[_Choice]:
    """A tuner may insist on one layout wherever it is on offer, and on an operator's formula."""
    layout = choose("graph", "layout", "cheapest", lambda: _LAYOUTS)
    choices = [each for each in choices if each.kernel.place.layout == layout] or choices
    names = formulas_of(op)
    formula = choose(op.op_type, "formula", "cheapest", lambda: names if len(names) > 1 else ())
    return [each for each in choices if each.kernel.name == formula] or choices


def _conversion(value: SSAValue, given: Type, wanted: Type) -> float:
    is_constant = is_weight(value) or operator_of(value.owner) == "full"
    if given.place == wanted.place or is_constant:
        return 0
    return _START + typical(given.elements) * wanted.dtype.bytes * _CONVERSION


def _pick(graph: mir.GraphOp, choices: dict[mir.InstructOp, list[_Choice]]) -> None:
    # For each value, the least cost of having it in each place.
    offers: dict[SSAValue, list[tuple[Type, float]]] = {
        op.result: [(op.type.placed(), 0.0)] for op in graph.inputs
    }
    totals: dict[mir.InstructOp, list[float]] = {}
    for op, each in choices.items():
        totals[op] = [
            choice.cycles
            + sum(
                min(cost + _conversion(value, given, wanted) for given, cost in offers[value])
                / value.uses.get_length()
                for value, wanted in zip(op.operands, choice.interface.operands)
                if value in offers
            )
            for choice in each
        ]
        least = min(totals[op])
        for number, result in enumerate(op.results):
            offers[result] = [
                (c.interface.results[number], t - least) for c, t in zip(each, totals[op])
            ]
    wishes: dict[SSAValue, set[Type]] = defaultdict(set)
    for value in graph.returned:
        wishes[value].add(mir.type_of(value).placed())
    for op, each in reversed(choices.items()):
        costs = [
            total
            + sum(
                _conversion(result, given, wanted)
                for result, given in zip(op.results, choice.interface.results)
                for wanted in wishes[result]
            )
            for choice, total in zip(each, totals[op])
        ]
        ranked = [each[n] for n in sorted(range(len(each)), key=costs.__getitem__)]
        op.kernels = op.kernels or KernelsAttr(tuple(choice.kernel for choice in ranked))
        for value, wanted in zip(op.operands, ranked[0].interface.operands):
            wishes[value].add(wanted)


def checked_places(places: Sequence[Place]) -> list[Place]:
    if not places or not all(isinstance(place, Place) for place in places):
        raise ArgumentError("valid_places must be a list of at least one Place")
    for place in (place for place in places if place.precision not in ("any", BF16, "f32", "f64")):
        way_out = "a place's precision is that of floats: bf16, f32, f64 or any."
        raise ArgumentError(f"no kernel runs in {place}", help=way_out)
    return list(places)


@dataclass
class PickKernels(Pattern[mir.GraphOp]):
    matches = mir.GraphOp
    valid_places: Sequence[str]

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        saved = op.attributes.get(VALID_PLACES)
        texts = self.valid_places or (saved.data if isinstance(saved, NamesAttr) else ())
        valid = checked_places([*map(Place.parse, texts)] or [Place()])
        target, alike, choices = loops.target_of(op), dict[Hashable, list[_Choice]](), {}
        for each in op.instructs:
            if (key := (meaning_of(each), *map(is_weight, each.operands))) not in alike:
                with located(location_of(each)):
                    alike[key] = _wished(each, _choices(each, valid, target))
            choices[each] = alike[key]
        _pick(op, choices)


@dataclass(frozen=True)
class PickKernelsPass(PatternPass):
    """Lists each instruct's kernels in `valid-places`, such as "host/f32/NHWC", the best first.

    An instruct that has kernels keeps them.
    """

    name = "cinn-pick-kernels"
    valid_places: tuple[str, ...] = ()

    def patterns(self) -> list[RewritePattern]:
        return [PickKernels(self.valid_places)]
