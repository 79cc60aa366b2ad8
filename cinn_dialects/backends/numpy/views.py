"""Indices and subscripts under some array loops: views where they are linear, else gathers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from cinn_dialects.backends.numpy.source import Source, tupled
from cinn_dialects.backends.numpy.values import Binding, Value, apply, call
from cinn_dialects.dialects import loops
from cinn_dialects.dialects.index import Atom, Facts, Index, Span, Spelling, var

# A window that may leave its array is padded over its whole span, so its steps must be short.
_LONGEST_PADDED_STEP = 16


class _Dimension(NamedTuple):
    """A linear subscript: its lowest and highest values, and its step for each array loop."""

    span: Span
    steps: dict[str, Index]
    # Whether it certainly stays inside the buffer, even where a mask is false.
    inside: bool

    @property
    def step(self) -> int | None:
        """Its step as a slice, if it is one."""
        return next(iter(self.steps.values())).value if len(self.steps) == 1 else None


class Frame(Spelling):
    """The array loops around a statement, in the order of its arrays' axes. There may be none.

    With `in_blocks`, each loop's variable is a slice that says which part of it is being run.
    """

    def __init__(
        self,
        source: Source,
        nest: Sequence[loops.ForOp] = (),
        facts: Facts | None = None,
        in_blocks: bool = False,
    ) -> None:
        self.source = source
        self.nest = nest
        self.axes = [loop.variable.data for loop in nest]
        self.facts = facts or Facts()
        self.variables: dict[str, Value] = {}
        self._spans: dict[str, Span] = {}
        self._slices: dict[Span, str] = {}
        for name, loop in zip(self.axes, nest):
            start, stop = loop.start.data, loop.stop.data
            if in_blocks:
                start, stop = (self._end_of_block(name, end) for end in ("start", "stop"))
                self._slices[Span(start, stop - 1)] = source.identifier("index", name)
            self._spans[name] = Span(self._short(start), self._short(stop) - 1)

    def _short(self, limit: Index) -> Index:
        """Names a limit that would clutter each slice."""
        if all(atom.kind not in ("min", "max") for atom, _ in limit.terms):
            return limit
        name = self.source.assign(self.index(limit), in_nest=False)
        self.variables[f"\0{name}"] = Value(name)
        return var(f"\0{name}")

    def _end_of_block(self, name: str, end: str) -> Index:
        self.variables[f"{name}\0{end}"] = Value(f"{self.source.identifier('index', name)}.{end}")
        return var(f"{name}\0{end}")

    def arange(self, name: str) -> Value:
        """The values of an array loop's variable."""
        first, last = self._spans[name]
        limits = self.indices((last + 1,) if first == 0 else (first, last + 1))
        text = f"np.arange({limits}){_bracketed(_broadcasting([name], self.axes))}"
        return Value(text, frozenset([name]))

    def domain(self) -> str:
        """A slice for each array loop."""
        spans = (f"{self.index(a)}:{self.index(b + 1)}" for a, b in self._spans.values())
        return f"np.index_exp[{', '.join(spans)}]"

    def axes_of(self, indices: Iterable[Index]) -> frozenset[str]:
        names = {name for index in indices for name in index.vars}
        found = (self.variables[name].axes for name in names if name in self.variables)
        return frozenset(names.intersection(self.axes)).union(*found)

    def name(self, name: str) -> str:
        known = self.variables.get(name)
        return known.text if known else self.source.identifier("index", name)

    def divide(self, atom: Atom) -> str:
        if atom.args[1].value:
            return super().divide(atom)
        # Python's operators would raise an error for a divisor of 0.
        return f"np.{'floor_divide' if atom.kind == 'div' else 'mod'}({self.indices(atom.args)})"

    def extreme(self, atom: Atom) -> str:
        if not self.axes_of(atom.args):
            return super().extreme(atom)
        return reduce(lambda a, b: f"np.{atom.kind}imum({a}, {b})", map(self.index, atom.args))

    def number(self, index: Index) -> Value:
        """An index as an array, or as a Python integer."""
        binding = Binding.ATOM if index.atom and index.atom.kind == "var" else Binding.SUM
        return Value(self.index(index), self.axes_of([index]), binding)

    def test(self, inequalities: Sequence[Index]) -> Value:
        parts = [
            Value(self.inequality(each), self.axes_of([each]), Binding.COMPARISON)
            for each in inequalities
        ]
        if len(parts) != 1 and not self.axes_of(inequalities):
            return Value(" and ".join(part.text for part in parts) or "True", binding=Binding.LOOSE)
        return reduce(lambda a, b: apply("and", a, b), parts)

    def _dimension(self, subscript: Index, extent: Index, masked: bool) -> _Dimension | None:
        steps, first, last = {}, subscript, subscript
        if self.axes_of(var(name) for name in subscript.vars.difference(self.axes)):
            return None
        for name in (name for name in self.axes if name in subscript.vars):
            step = subscript.stride(name)
            if step is None or self.axes_of([step]):
                return None
            rising = self.facts.proves(step)
            if not rising and not self.facts.proves(-step):
                return None
            steps[name] = step
            first = first.substitute({name: self._spans[name][not rising]})
            last = last.substitute({name: self._spans[name][rising]})
        inside = not masked or all(map(self.facts.proves, (subscript, extent - subscript - 1)))
        dimension = _Dimension(Span(first, last), steps, inside)
        short = all(s.value and abs(s.const) <= _LONGEST_PADDED_STEP for s in steps.values())
        return dimension if inside or short or dimension.step else None

    def _slice(self, dimension: _Dimension, extent: Index) -> str:
        (first, last), step = dimension.span, abs(dimension.step or 1)
        if not dimension.steps:
            return self.index(first)
        start = "" if first == 0 else self.index(first)
        stop = "" if last + 1 == extent else self.index(last + 1)
        if step > 1:
            return f"{start}:{stop}:{step}"
        return self._slices.get(dimension.span, f"{start}:{stop}")

    def view(
        self,
        buffer: loops.BufferOp,
        subscripts: Sequence[Index],
        layout: Sequence[str] | None = None,
        fill: Value | None = None,
    ) -> Value | None:
        """The elements as a view that broadcasts to `layout`, if the subscripts are linear.

        With `fill`, the subscripts may leave the buffer, and then the result is a padded copy.
        """
        layout = self.axes if layout is None else layout
        found = [self._dimension(*each, fill is not None) for each in zip(subscripts, buffer.shape)]
        dimensions = [each for each in found if each is not None]
        order = [name for each in dimensions for name in each.steps]
        if len(dimensions) < len(found) or len(set(order)) < len(order):
            return None
        parts = list(map(self._slice, dimensions, buffer.shape))
        text, axes = self.source.identifier("buffer", buffer.buffer.data), frozenset(order)
        wanted = [name for name in layout if name in axes]
        if fill is not None and not all(each.inside for each in dimensions):
            text = f"support.padded({text}, np.index_exp[{', '.join(parts)}], {fill.untyped.text})"
        elif not order:
            return Value(f"{text}[{', '.join(parts) or '()'}]")
        elif order == wanted and all((d.step or 0) > 0 for d in dimensions if d.steps):
            slices = {name: part for d, part in zip(dimensions, parts) for name in d.steps}
            spread = iter(_broadcasting(order, layout, slices))
            merged: list[str] = []
            for dimension, part in zip(dimensions, parts):
                while dimension.steps and next(spread) == "None":
                    merged.append("None")
                merged.append(part)
            return Value(text + _bracketed([*merged, *spread]), axes)
        else:
            text += _bracketed(parts)
        text = self._unfolded(text, [each for each in dimensions if each.steps])
        if order != wanted:
            text += (
                ".T" if order[::-1] == wanted else f".transpose{tupled(map(order.index, wanted))}"
            )
        return Value(text + _bracketed(_broadcasting(wanted, layout)), axes)

    def _unfolded(self, text: str, dimensions: Sequence[_Dimension]) -> str:
        """Turns the span of each subscript into an axis for each of its loops."""
        axis = 0
        for dimension in dimensions:
            if dimension.step is None:
                shape = tupled(self.index(self._spans[name].extent) for name in dimension.steps)
                steps = tupled(map(self.index, dimension.steps.values()))
                span = text if text.isidentifier() else self.source.assign(text, in_nest=True)
                text = f"support.windows({span}, {axis}, {shape}, {steps})"
            elif dimension.step < 0:
                text = f"np.flip({text}, {axis})"
            axis += len(dimension.steps)
        return text

    def gather(self, buffer: loops.BufferOp, subscripts: Sequence[Index], masked: bool) -> Value:
        """The elements by fancy indexing. Whole rows are copied as such, which is much faster."""
        picks, rows = list(subscripts), list[str]()
        for name in reversed(self.axes):
            extent = buffer.shape[len(picks) - 1]
            row = self._dimension(picks[-1], extent, masked)
            sliced = row and row.inside and list(row.steps) == [name] and (row.step or 0) > 0
            if not row or not sliced or name in self.axes_of(picks[:-1]):
                break
            rows.insert(0, self._slice(row, extent))
            picks.pop()
        array, axes = self.source.identifier("buffer", buffer.buffer.data), self.axes_of(subscripts)
        if not rows and not masked:
            return Value(f"{array}[{self.indices(tuple(picks))}]", axes)
        array += _bracketed([":"] * len(picks) + rows)
        return call("support.gather", Value(array, axes), *map(self.number, picks))


def _broadcasting(
    present: Sequence[str], layout: Sequence[str], slices: Mapping[str, str] | None = None
) -> list[str]:
    """The subscripts that give an array an axis for each later loop along which it is constant."""
    first = layout.index(present[0]) if present else len(layout)
    return [(slices or {}).get(n, ":") if n in present else "None" for n in layout[first:]]


def _bracketed(parts: list[str]) -> str:
    while parts and parts[-1] == ":":
        parts = parts[:-1]
    return f"[{', '.join(parts)}]" if parts else ""
