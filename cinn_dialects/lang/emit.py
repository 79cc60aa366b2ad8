"""Turns tensors and their formulas into a `compute.func`. Both front ends end here.

A stage keeps one reduction, whose axes become its loops. Every other reduction becomes a stage of
its own, so that it is computed once and can be scheduled; only one that reads the stage that it is
in, or whose extent is data, stays where it is.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Region, SSAValue

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import AxesAttr, Axis, location_attr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import DType
from cinn_dialects.dialects.index import ZERO, Facts, Index, Span, bound, const, maximum, var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import Location, NamingError
from cinn_dialects.lang.expr import Expr, apply, of_index
from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import AxisVar, Buffer, Tensor
from cinn_dialects.lang.walking import Numbering, Step, run_steps

_ANY_COUNT = const(1 << 62)


def reachable(roots: Iterable[Tensor]) -> list[Tensor]:
    """The tensors and all that they read, in the order of their definition."""
    found: dict[int, Tensor] = {}
    stack = list(roots)
    while stack:
        if (tensor := stack.pop()).serial not in found:
            found[tensor.serial] = tensor
            if tensor.formula is not None:
                stack += [node.payload for node in tensor.formula.nodes() if node.kind == "read"]
    return [found[serial] for serial in sorted(found)]


def unique_names(tensors: Sequence[Tensor]) -> dict[Tensor, str]:
    """Each tensor's name. Stages that share one, as a helper function makes them, get a suffix."""
    inputs: set[str] = set()
    for tensor in tensors:
        if tensor.formula is None and tensor.name in inputs:
            raise NamingError(
                f"two inputs are named {tensor.name}", tensor.location, help="rename one of them."
            )
        inputs.update([tensor.name] if tensor.formula is None else [])
    namer, kept = Namer(tensor.name for tensor in tensors), inputs
    names = {}
    for tensor in tensors:
        keeps = tensor.formula is None or tensor.name not in kept
        names[tensor] = tensor.name if keeps else namer.fresh(tensor.name)
        kept.add(tensor.name)
    return names


def emit_function(
    name: str,
    tensors: Sequence[Tensor],
    outputs: Sequence[Tensor],
    location: Location | None,
    sizes: Iterable[str] = (),
) -> compute.FuncOp:
    """`tensors` holds the inputs in the order of a call, and the stages, producers first."""
    names = unique_names(sorted(tensors, key=lambda tensor: tensor.serial))
    used = {size for tensor in tensors for size in _sizes_of(tensor)} | set(sizes)
    func = compute.FuncOp(name, sorted(used), [names[tensor] for tensor in outputs])
    func.location = location_attr(location) or func.location
    emitter = _Emitter(func, names)
    for tensor in sorted(tensors, key=lambda tensor: tensor.formula is not None):
        emitter.tensor(tensor)
    return func


def _sizes_of(tensor: Tensor) -> Iterable[str]:
    free = tensor.formula.free if tensor.formula is not None else frozenset()
    return [name for name in free.union(*(e.vars for e in tensor.extents)) if "\0" not in name]


@dataclass(frozen=True)
class _Scope:
    """A place in a formula."""

    build: Builder
    namer: Namer
    axes: dict[str, AxisVar]
    renames: dict[str, Index]
    conditions: tuple[Expr, ...] = ()
    # Axes whose extents are data, so that the subscripts that use them need checks.
    unbounded: frozenset[str] = frozenset()
    values: ChainMap[int, SSAValue] = field(default_factory=ChainMap)
    subscripts: ChainMap[tuple[SSAValue, str, int], Index] = field(default_factory=ChainMap)

    def inside(self, block: Block, *conditions: Expr) -> _Scope:
        return replace(
            self,
            build=self.build.inside(block),
            conditions=self.conditions + conditions,
            values=self.values.new_child(),
            subscripts=self.subscripts.new_child(),
        )


class _Emitter:
    def __init__(self, func: compute.FuncOp, names: dict[Tensor, str]) -> None:
        self.func = func
        self.names = names
        self.tensor_namer = Namer(names.values())
        self.buffer_names: dict[Buffer, str] = {}
        self.buffer_namer = Namer(self.tensor_namer.taken)
        self.current: Tensor
        self.number = Numbering()
        self.kept: int | None = None
        self.hoisted: dict[tuple[int, ...], tuple[list[AxisVar], str]] = {}

    def tensor(self, tensor: Tensor) -> None:
        assert tensor.element is not None
        build = Builder(self.func.body.block, location_attr(tensor.location))
        if tensor.formula is None:
            build.insert(compute.InputOp(self.names[tensor], tensor.extents, tensor.element))
            return
        if tensor.buffer and tensor.buffer not in self.buffer_names:
            self.buffer_names[tensor.buffer] = self.buffer_namer.fresh(tensor.buffer.name)
        self.current, self.hoisted = tensor, {}
        buffer = self.buffer_names[tensor.buffer] if tensor.buffer else None
        axes = list(zip(tensor.axes, tensor.extents))
        run_steps(self._stage(build, self.names[tensor], axes, tensor.formula, buffer))

    def _stage(
        self,
        build: Builder,
        name: str,
        axes: Sequence[tuple[AxisVar, Index]],
        formula: Expr,
        buffer: str | None = None,
    ) -> Step:
        assert formula.dtype is not None
        namer = Namer(self.func.sizes.data)
        named = [Axis(namer.fresh(axis.name), extent) for axis, extent in axes]
        stage = compute.StageOp(name, AxesAttr(tuple(named)), formula.dtype, buffer)
        scope = _Scope(
            Builder(stage.body.block, build.location),
            namer,
            {axis.key: axis for axis, _ in axes},
            {axis.key: var(final.name) for (axis, _), final in zip(axes, named)},
        )
        own = _own_reduction(formula, set(scope.axes))
        outer, self.kept = self.kept, None if own is None else self.number(own)
        scope.build.yield_((yield self._value(formula, scope)))
        self.kept = outer
        build.insert(stage)

    def _value(self, node: Expr, scope: _Scope) -> Step:
        if (number := self.number(node)) not in scope.values:
            scope.values[number] = yield from self._new_value(node, scope)
        return scope.values[number]

    def _new_value(self, node: Expr, scope: _Scope) -> Step:
        build, dtype = scope.build, node.dtype
        assert dtype is not None
        if node.kind == "literal":
            return build.constant(node.payload, dtype)
        if node.kind == "index":
            return build.index(node.payload.substitute(scope.renames))
        if node.kind == "test":
            inequalities = [each.substitute(scope.renames) for each in node.payload]
            return build.test(sorted(inequalities, key=lambda e: (sorted(e.vars), -e.terms[0][1])))
        if node.kind == "read":
            return (yield from self._read(node, dtype, scope))
        if node.kind == "select":
            return (yield from self._select(node, dtype, scope))
        if node.kind == "reduce":
            kept = self.number(node) == self.kept
            stays = kept or scope.unbounded & node.free or self._must_stay(node, scope)
            return (yield from (self._reduce if stays else self._hoist)(node, dtype, scope))
        operands = []
        for arg in node.args:
            operands.append((yield self._value(arg, scope)))
        if node.kind == "cast":
            return build.cast(operands[0], dtype)
        return build.apply(node.payload, *operands)

    def _read(self, node: Expr, dtype: DType, scope: _Scope) -> Step:
        tensor, build = self.names[node.payload], scope.build
        subscripts = []
        for axis, (arg, extent) in enumerate(zip(node.args, node.payload.extents)):
            if arg.kind == "index" and not arg.free & scope.unbounded:
                subscripts.append(arg.payload.substitute(scope.renames))
                continue
            value = yield self._value(arg, scope)
            if (value, tensor, axis) not in scope.subscripts:
                checked = build.checked_subscript(value, tensor, axis, extent)
                checked.owner.location = location_attr(node.location) or build.location  # type: ignore
                build.let(name := scope.namer.fresh("at"), checked)
                scope.subscripts[value, tensor, axis] = var(name)
            subscripts.append(scope.subscripts[value, tensor, axis])
        outer, build.location = build.location, location_attr(node.location) or build.location
        value = build.read(tensor, subscripts, dtype)
        build.location = outer
        return value

    def _select(self, node: Expr, dtype: DType, scope: _Scope) -> Step:
        condition, *sides = node.args
        branch = compute.IfOp((yield self._value(condition, scope)), [dtype.type])
        for region, side, holds in zip(branch.regions, sides, (condition, ~condition)):
            inner = scope.inside(region.block, holds)
            inner.build.yield_((yield self._value(side, inner)))
        return self._placed(scope, branch, node)

    @staticmethod
    def _placed(scope: _Scope, op: compute.IfOp | compute.ReduceOp, node: Expr) -> SSAValue:
        scope.build.insert(op)
        op.location = location_attr(node.location) or op.location
        return op.results[0]

    def _must_stay(self, node: Expr, scope: _Scope) -> bool:
        if any(axis.extent.kind != "index" for axis in node.payload[1]):
            return True
        return any(n.payload is self.current for e in (node, *scope.conditions) for n in e.nodes())

    def _reduce(self, node: Expr, dtype: DType, scope: _Scope) -> Step:
        kind, axes = node.payload
        renames, unbounded, named = dict(scope.renames), set(scope.unbounded), []
        # Extents that are data come first, so that no axis takes a name that they need.
        counts = {}
        for axis in (axis for axis in axes if axis.extent.kind != "index"):
            counts[axis.key] = (yield self._value(axis.extent, scope)), scope.namer.fresh("count")
        namer = Namer(scope.namer.taken)
        for axis in axes:
            final = namer.fresh(axis.name)
            if axis.key in counts:
                count, name = counts[axis.key]
                message = f"the extent of {final} is negative"
                scope.build.let(name, scope.build.checked(count, _ANY_COUNT, message))
                extent = var(name)
            else:
                extent = axis.extent.payload.substitute(renames)
            if axis.extent.kind != "index" or axis.extent.free & unbounded:
                unbounded.add(axis.key)
            named.append(Axis(final, extent))
            renames[axis.key] = var(final)
        # The same axis may be reduced again further in, so values are not shared across here.
        inner = replace(
            scope,
            namer=namer,
            axes=scope.axes | {axis.key: axis for axis in axes},
            renames=renames,
            unbounded=frozenset(unbounded),
            values=ChainMap(),
        )
        filters = node.args[1 : len(node.args) - len(axes)]
        regions = [Region([Block() for _ in filters]), Region(Block())]
        for region, value in zip(regions[1 - len(filters) :], (*filters, node.args[0])):
            place = inner.inside(region.block, *(filters if region is regions[1] else ()))
            place.build.yield_((yield self._value(value, place)))
        scope.namer.taken |= namer.taken - {axis.name for axis in named}
        properties = {"kind": StringAttr(kind), "axes": AxesAttr(tuple(named))}
        op = compute.ReduceOp.create(
            result_types=[dtype.type], properties=properties, regions=regions
        )
        return self._placed(scope, op, node)

    def _hoist(self, node: Expr, dtype: DType, scope: _Scope) -> Step:
        """Makes a stage of a reduction, over the indices that it uses, and reads that stage."""
        conditions = [c for c in scope.conditions if _guards(c, node)]
        key = tuple(map(self.number, (node, *conditions)))
        if key not in self.hoisted:
            used = set(node.free).union(*(condition.free for condition in conditions))
            for axis in reversed(scope.axes.values()):
                used |= axis.extent.free if axis.key in used else set()
            if used & scope.unbounded:
                return (yield from self._reduce(node, dtype, scope))
            axes = [axis for axis in scope.axes.values() if axis.key in used]
            spans: dict[str, Span] = {}
            for axis in axes:
                extent = axis.extent.payload
                largest = (
                    bound(extent, spans, True, Facts()) if extent.vars & set(spans) else extent
                )
                if largest is None:
                    return (yield from self._reduce(node, dtype, scope))
                if largest != extent:
                    conditions.insert(0, axis < of_index(extent))
                    largest = Facts().simplify(maximum(largest, 0))
                spans[axis.key] = Span(ZERO, largest - 1)
            kind, reduced = node.payload
            where: Expr | None = None
            for condition in (*conditions, *node.args[1 : len(node.args) - len(reduced)]):
                where = condition if where is None else apply("and", where, condition)
            formula = reduce(kind, node.args[0], reduced, where) if conditions else node
            if conditions and any(axis.extent.free & set(spans) for axis in reduced):
                # An extent that the conditions keep from being negative needs them around it.
                return (yield from self._reduce(node, dtype, scope))
            name = self.tensor_namer.fresh(f"{self.names[self.current]}_{kind}")
            build = Builder(self.func.body.block, location_attr(node.location))
            yield self._stage(build, name, [(a, spans[a.key].extent) for a in axes], formula)
            self.hoisted[key] = (axes, name)
        axes, name = self.hoisted[key]
        return scope.build.read(name, [scope.renames[axis.key] for axis in axes], dtype)


def _own_reduction(formula: Expr, axes: set[str]) -> Expr | None:
    """The reduction that a stage keeps: the first that every element needs anew."""
    seen, stack = set(), [formula]
    while stack:
        node = stack.pop()
        if node.kind == "reduce" and (node is formula or node.free >= axes):
            return node
        if id(node) not in seen and node.kind != "reduce":
            seen.add(id(node))
            stack += reversed(node.args[:1] if node.kind == "select" else node.args)
    return None


def _guards(condition: Expr, reduction: Expr) -> bool:
    """Whether a condition may be what keeps the reads of a reduction inside their tensors."""
    # Other reductions may need it to keep an axis from being empty.
    if reduction.payload[0] != "sum" and {k for k in condition.free if "\0" in k} <= reduction.free:
        return True
    reads = [node for node in reduction.nodes() if node.kind == "read"]
    return not all(
        isinstance(arg, AxisVar) and arg.extent.payload == extent
        for read in reads
        for arg, extent in zip(read.args, read.payload.extents)
    )
