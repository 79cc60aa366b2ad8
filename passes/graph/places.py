"""Gives each argument the place that its kernel makes, and converts it where another is needed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops, mir
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.dtypes import DTYPES
from cinn_dialects.dialects.mir_attributes import Kernel, KernelsAttr, Type
from cinn_dialects.dialects.places import Place
from cinn_dialects.errors import located
from cinn_dialects.ops.instructs import Editor
from cinn_dialects.ops.registry import DIRECT
from cinn_dialects.passes.graph.editing import drop_unused, known, meaning_of, operator_of, packed
from cinn_dialects.passes.graph.kernels import Interface, interface_of, is_weight
from cinn_dialects.passes.rewriting import Pattern, PatternPass

_PLAIN_KERNEL = Kernel(DIRECT, Place(layout="plain"))


def _interfaces(graph: mir.GraphOp) -> Iterator[tuple[mir.InstructOp, Interface]]:
    target, alike = loops.target_of(graph), dict[Hashable, Interface]()
    for op in graph.instructs:
        if (key := (meaning_of(op), *map(is_weight, op.operands))) not in alike:
            with located(location_of(op)):
                alike[key] = interface_of(op, op.picked_kernel or _PLAIN_KERNEL, target)
        yield op, alike[key]


def _infer_places(graph: mir.GraphOp, interfaces: list[tuple[mir.InstructOp, Interface]]) -> None:
    for op in (*graph.inputs, *graph.weights):
        mir.retype(op.result, op.type if op.type.place else op.type.placed())
    for each, interface in interfaces:
        for result, type in zip(each.results, interface.results):
            mir.retype(result, mir.type_of(result)._replace(place=type.place))


class InferPlaces(Pattern[mir.GraphOp]):
    matches = mir.GraphOp

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        _infer_places(op, list(_interfaces(op)))


class _Converter:
    """Makes each conversion once, before its first user."""

    def __init__(self, graph: mir.GraphOp) -> None:
        self.editor = Editor(graph)
        self.made: dict[tuple[SSAValue, Type], SSAValue] = {}

    def supply(self, user: Operation, wanted: tuple[Type, ...]) -> None:
        self.editor.at(user)
        for number, (value, type) in enumerate(zip(list(user.operands), wanted)):
            user.operands[number] = self._converted(value, type)

    def _converted(self, value: SSAValue, wanted: Type) -> SSAValue:
        if mir.type_of(value) != wanted and (value, wanted) not in self.made:
            self.made[value, wanted] = self._convert(value, wanted)
            mir.retype(self.made[value, wanted], wanted)
        return self.made.get((value, wanted), value)

    def _convert(self, value: SSAValue, wanted: Type) -> SSAValue:
        given, editor = mir.type_of(value), self.editor
        suffix = wanted.dtype if given.layout == wanted.layout else wanted.layout
        name, layout, array = f"{mir.name_of(value)}_{suffix}", "plain", known(value)
        if operator_of(value.owner) == "full" and array is not None and array.size:
            attrs = {"shape": wanted.shape, "value": array.flat[0], "dtype": wanted.dtype}
            made, layout = editor.one("full", [], name, **attrs), str(wanted.layout)
        elif array is not None:
            stored = packed(array.astype(wanted.dtype.numpy, copy=False), wanted.layout)
            return editor.weight(name, wanted, stored)
        elif given.layout == wanted.layout:
            made, layout = editor.one("cast", [value], name, dtype=wanted.dtype), str(wanted.layout)
        else:
            source = self._converted(value, given._replace(dtype=wanted.dtype).placed(given.layout))
            made = editor.one("layout", [source], name)
        assert isinstance(made.owner, mir.InstructOp)
        made.owner.kernels = KernelsAttr((Kernel(DIRECT, Place(layout=layout)),))
        return made


class InsertCasts(Pattern[mir.GraphOp]):
    matches = mir.GraphOp

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        _infer_places(op, interfaces := list(_interfaces(op)))
        outputs = tuple(mir.type_of(value).placed() for value in op.returned)
        for value, type in ((value, mir.type_of(value)) for value in op.values):
            assert type.place is not None
            mir.retype(value, type._replace(dtype=DTYPES[type.place.precision]))
        converter = _Converter(op)
        for each, interface in interfaces:
            converter.supply(each, interface.operands)
        assert op.body.block.last_op is not None
        converter.supply(op.body.block.last_op, outputs)
        for value, _ in converter.made:
            drop_unused(value.owner)  # type: ignore[arg-type]


@dataclass(frozen=True)
class InferPlacesPass(PatternPass):
    """Gives each argument the place in which the caller, a file or its picked kernel leaves it."""

    name = "cinn-infer-places"

    def patterns(self) -> list[RewritePattern]:
        return [InferPlaces()]


@dataclass(frozen=True)
class InsertCastsPass(PatternPass):
    """Adds a `layout` or a `cast` where a kernel needs another place. Weights are converted now."""

    name = "cinn-insert-casts"

    def patterns(self) -> list[RewritePattern]:
        return [InsertCasts()]
