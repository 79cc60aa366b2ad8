"""Seeded random programs, each with its results as plain Python evaluates its formulas.

All values are small whole numbers, so every order of summation gives exactly the same result.
"""

import itertools
import random
import re
from dataclasses import dataclass

import numpy as np

NUMPY_TYPES = {"f32": "float32", "f64": "float64", "i32": "int32", "i64": "int64", "i16": "int16"}
LARGEST_VALUE = {"i16": 400}
MOST_TERMS = 6000


@dataclass
class RandomProgram:
    text: str
    inputs: dict
    sizes: dict
    expected: list


class TooLarge(Exception):
    pass


def random_program(seed):
    for attempt in itertools.count():
        try:
            return _Generator(random.Random(f"{seed} {attempt}")).program()
        except TooLarge:
            continue


def _first_best(pick):
    def position(terms):
        values = list(terms)
        return values.index(pick(values))

    return position


class _Generator:
    def __init__(self, rng):
        self.rng = rng
        self.dtype = rng.choice(["f32"] * 4 + list(NUMPY_TYPES))
        lengths = [rng.choice([3, 4, 5, 7, 8, 9, 12, 16, 17, 20, 33, 48, 70]) for _ in range(3)]
        self.sizes = {name: n for name, n in zip("NMK", lengths) if rng.random() < 0.3}
        # An extent is a dimension's text and how much shorter than that it is.
        self.dimensions = [
            name if name in self.sizes else str(n) for name, n in zip("NMK", lengths)
        ]
        self.shapes, self.values, self.names = {}, {}, itertools.count()

    def length(self, extent):
        return eval(self.spell(extent), dict(self.sizes))

    def spell(self, extent):
        return f"{extent[0]} - {extent[1]}" if extent[1] else extent[0]

    def program(self):
        rng, parameters, inputs = self.rng, [], {}
        for number in range(rng.randint(1, 3)):
            shape = [(rng.choice(self.dimensions), 0) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
            inputs[f"X{number}"] = self.input(f"X{number}", shape, self.dtype, -3, parameters)
        self.readable = list(self.shapes)
        inputs["picks"] = self.input("picks", [(self.dimensions[0], 0)], "i32", 0, parameters)
        given = {extent[0] for shape in self.shapes.values() for extent in shape}
        free = {name: n for name, n in self.sizes.items() if name not in given}
        parameters += [f"{name}: size" for name in free]
        stages = [f"T{number}" for number in range(rng.randint(1, 5))]
        lines = [self.stage(name) for name in stages]
        outputs = [name for name in stages[:-1] if rng.random() < 0.15] + stages[-1:]
        header = f"func f({', '.join(parameters)}) -> ({', '.join(outputs)}) {{"
        text = "\n  ".join([header, *lines]) + "\n}\n"
        return RandomProgram(text, inputs, free, [self.array(name, self.dtype) for name in outputs])

    def input(self, name, shape, dtype, lowest, parameters):
        self.shapes[name] = shape
        self.values[name] = {at: self.rng.randint(lowest, 2) for at in self.points(shape)}
        parameters.append(f"{name}: {dtype}[{', '.join(map(self.spell, shape))}]")
        return self.array(name, dtype)

    def points(self, shape):
        lengths = list(map(self.length, shape))
        if np.prod(lengths) > MOST_TERMS:
            raise TooLarge
        return itertools.product(*map(range, lengths))

    def array(self, name, dtype):
        values = np.array(list(self.values[name].values()), NUMPY_TYPES[dtype])
        return values.reshape([self.length(extent) for extent in self.shapes[name]])

    def stage(self, name):
        rng = self.rng
        shape = list(self.shapes[rng.choice(self.readable[-2:])])
        if rng.random() < 0.45:
            rank = rng.choice([0, 1, 1, 2, 2, 2, 3])
            shape = [(rng.choice(self.dimensions), rng.choice([0, 0, 0, 2])) for _ in range(rank)]
        axes = dict(zip("ijl", shape))
        self.terms = int(np.prod([self.length(extent) for extent in shape]))
        kind = rng.random()
        if axes and kind < 0.12:
            formula = self.recurrence(name, axes)
        elif axes and kind < 0.17:
            axis, terms = rng.choice(list(axes)), self.shapes["picks"][0]
            term = self.expression({**axes, "s": terms}, 1)
            formula = f"sum({term} for s: <{self.spell(terms)}> if picks[s,] == i32({axis}))"
        elif axes and kind > 0.88 and shape == self.shapes[self.readable[-1]]:
            formula = f"max({self.readable[-1]}[{', '.join(axes)},], -1) - 1"
        else:
            formula = self.reduction(axes, 2) if kind < 0.45 else self.expression(axes, 2)
        formula = f"{self.dtype}({formula})"
        self.evaluate(name, axes, formula)
        self.readable.append(name)
        extents = ", ".join(f"{axis}: {self.spell(extent)}" for axis, extent in axes.items())
        formula = re.sub(r": <(.*?)>", r": \1", formula).replace(",]", "]").replace("[()]", "[]")
        return f"{name}[{extents}] = {formula}"

    def evaluate(self, name, axes, formula):
        self.shapes[name], self.values[name] = list(axes.values()), {}
        python = re.sub(r"(?:for|,) (\w+): <(.*?)>", r" for \1 in range(\2)", formula)
        names = {"argmax": _first_best(max), "argmin": _first_best(min)}
        names |= dict.fromkeys(NUMPY_TYPES, int) | self.sizes | self.values
        element = eval(f"lambda {', '.join(axes)}: {python}", names)
        for at in self.points(axes.values()):
            self.values[name][at] = value = element(*at)
            if abs(value) > LARGEST_VALUE.get(self.dtype, 4000):
                raise TooLarge

    def recurrence(self, name, axes):
        rng, names = self.rng, list(axes)
        at = rng.randrange(len(names))
        subscripts, conditions = list(names), [f"{names[at]} > 0"]
        subscripts[at] += " - 1"
        earlier = [f"{name}[{', '.join(subscripts)},]"]
        for later in range(at + 1, len(names)):
            shift, axis = rng.choice([0, -1, 1]), names[later]
            subscripts[later] = f"{axis} + {shift}"
            conditions += [f"0 <= {subscripts[later]} < {self.spell(axes[axis])}"]
            earlier.append(f"{name}[{', '.join(subscripts)},]")
        if rng.random() < 0.2:
            subscripts = [*names[:at], "r", *names[at + 1 :]]
            earlier = [f"max({name}[{', '.join(subscripts)},] for r: <{names[at]}>)"]
        step = f"max({earlier[0]}, {earlier[-1]}) + {self.read(axes)}"
        return f"{step} if {' and '.join(conditions)} else {self.expression(axes, 1)}"

    def expression(self, axes, depth):
        rng, choice = self.rng, self.rng.random()
        if depth == 0 or choice < 0.25:
            return self.read(axes)
        if choice < 0.37:
            return self.reduction(axes, depth)
        left, right = self.expression(axes, depth - 1), self.expression(axes, depth - 1)
        if choice < 0.47:
            return f"({left} if {self.condition(axes)} else {right})"
        if choice < 0.53 and axes:
            return f"({left} + {self.dtype}({rng.choice(list(axes))} % 3))"
        form = rng.choice(
            ["({} + {})", "({} - {})", "({} * {})", "max({}, {})", "min({}, abs({}))"]
        )
        return form.format(left, right)

    def condition(self, axes):
        if not axes or self.rng.random() < 0.4:
            return f"{self.read(axes)} > 0"
        a, b = self.rng.choice(list(axes)), self.rng.choice(list(axes))
        forms = [
            f"{a} <= {b}",
            f"{a} % 2 == 0",
            f"{a} != 1",
            f"({a} < 2 or {b} > 4)",
            f"{a} + {b} >= 6",
        ]
        return self.rng.choice(forms)

    def reduction(self, axes, depth):
        rng, inner, clauses, before = self.rng, dict(axes), [], self.terms
        kind = rng.choice(["sum"] * 5 + ["max", "min", "argmax", "argmin"])
        for _ in range(rng.choice([1, 1, 1, 2])):
            name = f"k{next(self.names)}"
            inner[name] = rng.choice([(rng.choice(self.dimensions), 0)] * 3 + [("3", 0)])
            extent = self.spell(inner[name])
            if axes and rng.random() < 0.15:
                outer = rng.choice(list(axes))
                inner[name], extent = axes[outer], f"{outer} + 1"
            self.terms *= self.length(inner[name])
            clauses.append(f"{name}: <{extent}>")
        if self.terms > 4 * MOST_TERMS:
            raise TooLarge
        term = self.expression(inner, depth - 1)
        term = f"{self.read(inner)} * {term}" if rng.random() < 0.4 else term
        where = f" if {self.condition(inner)}" if kind == "sum" and rng.random() < 0.2 else ""
        self.terms = before
        return f"{self.dtype}({kind}({term} for {', '.join(clauses)}{where}))"

    def read(self, axes):
        name = self.rng.choice(self.readable[-1:] * 2 + self.readable)
        unused, guards = list(axes), []
        if self.rng.random() < 0.4:
            self.rng.shuffle(unused)
        subscripts = [self.subscript(e, axes, unused, guards) for e in self.shapes[name]]
        element = f"{name}[{', '.join(subscripts)},]" if subscripts else f"{name}[()]"
        return f"({element} if {' and '.join(guards)} else 0)" if guards else element

    def subscript(self, extent, axes, unused, guards):
        rng, size = self.rng, f"({self.spell(extent)})"
        fitting = [a for a in unused if axes[a][0] == extent[0] and axes[a][1] >= extent[1]]
        if fitting and rng.random() < 0.85:
            unused.remove(axis := fitting[0])
            shifted = f"{axis} + {rng.randint(0, axes[axis][1] - extent[1])}"
            return rng.choice([shifted] * 10 + [f"{size} - 1 - {axis}", f"{axis} // 2"])
        if not axes or rng.random() < 0.15:
            return rng.choice(["0", f"{size} - 1"])
        axis = rng.choice(list(axes))
        moved = f"{rng.choice([1, 1, 1, 2, 3])} * {axis} + {rng.randint(-2, 2)}"
        choice = rng.random()
        if choice < 0.35:
            guards.append(f"0 <= {moved} < {size}")
            return moved
        if choice < 0.5 and axes[axis] == self.shapes["picks"][0] and not extent[1]:
            return f"picks[{axis},]"
        return f"({moved}) % {size}" if choice < 0.65 else f"min(max({moved}, 0), {size} - 1)"
