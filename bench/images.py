"""The image pipelines of `formulas/`, each written once for the array libraries and for Halide.

A pipeline sees an image as a function of an offset, `image(dy, dx)`. For an array that is a slice,
as its users write stencils; for Halide it is a call at (x + dx, y + dy).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from engines import Array, Call

Image = Callable[..., Array]


class Slices:
    """Every stage is a whole array."""

    def __init__(self, xp: Any) -> None:
        self.xp, self.sqrt = xp, xp.sqrt

    def stage(self, array: Array, rows: int = 0, columns: int = 0) -> Image:
        """An image that will be read at offsets of up to `rows` and `columns`."""
        height, width = array.shape[-2] - rows, array.shape[-1] - columns
        return lambda dy=0, dx=0: array[..., dy : dy + height, dx : dx + width]

    def input(self, array: Array, rows: int = 0, columns: int = 0) -> Image:
        return self.stage(array, rows, columns)

    def channel(self, array: Array, number: int) -> Array:
        return array[number]

    def with_border(self, array: Array) -> Image:
        if self.xp.__name__ == "torch":
            return self.stage(self.xp.nn.functional.pad(array[None], [1] * 4, "replicate")[0], 2, 2)
        return self.stage(self.xp.pad(array, 1, "edge"), 2, 2)


class Funcs:
    """Every stage is a Halide function, for its autoscheduler to place."""

    def __init__(self, hl: Any) -> None:
        self.hl, self.sqrt = hl, hl.sqrt
        self.x, self.y, self.c = map(hl.Var, "xyc")

    def func(self, value: Any, rank: int) -> Any:
        func = self.hl.Func()
        func[(self.x, self.y, self.c)[:rank]] = value
        return func

    def stage(self, value: Any, rows: int = 0, columns: int = 0) -> Image:
        return self.input(self.func(value, 2))

    def input(self, image: Any, rows: int = 0, columns: int = 0) -> Image:
        rank = image.dimensions()
        return lambda dy=0, dx=0: image[(self.x + dx, self.y + dy, self.c)[:rank]]

    def channel(self, image: Any, number: int) -> Any:
        return image[self.x, self.y, number]

    def with_border(self, image: Any) -> Image:
        repeated = self.input(self.hl.BoundaryConditions.repeat_edge(image))
        return lambda dy, dx: repeated(dy - 1, dx - 1)


Library = Slices | Funcs


def versions(pipeline: Callable[[Library, Array], Array], rank: int = 2) -> dict[str, Call]:
    """The `formula` and `halide` of a case whose result has this rank."""

    def halide(hl: Any, image: Any) -> Any:
        return (funcs := Funcs(hl)).func(pipeline(funcs, image), rank)

    return {"formula": lambda xp, image: pipeline(Slices(xp), image), "halide": halide}


def _grey(on: Library, image: Array) -> Array:
    red, green, blue = (on.channel(image, number) for number in range(3))
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _gradients(p: Image) -> tuple[Array, Array]:
    return (
        p(0, 2) - p(0, 0) + 2 * (p(1, 2) - p(1, 0)) + p(2, 2) - p(2, 0),
        p(2, 0) - p(0, 0) + 2 * (p(2, 1) - p(0, 1)) + p(2, 2) - p(0, 2),
    )


def _gaussian(tap: Callable[[int], Array]) -> Array:
    return 0.375 * tap(2) + 0.25 * (tap(1) + tap(3)) + 0.0625 * (tap(0) + tap(4))


def blur(on: Library, image: Array) -> Array:
    x = on.input(image, 0, 2)
    rows = on.stage((x(0, 0) + x(0, 1) + x(0, 2)) / 3, 2, 0)
    return (rows(0, 0) + rows(1, 0) + rows(2, 0)) / 3


def sobel(on: Library, image: Array) -> Array:
    dx, dy = _gradients(on.with_border(image))
    return on.sqrt(dx * dx + dy * dy)


def unsharp(on: Library, image: Array) -> Array:
    grey = on.stage(_grey(on, image), 4, 0)
    down = on.stage(_gaussian(grey), 0, 4)
    centre = on.stage(grey(2, 0), 0, 4)(0, 2)
    ratio = on.stage((2 * centre - _gaussian(lambda dx: down(0, dx))) / (centre + 0.01))
    return ratio() * on.input(image, 4, 4)(2, 2)


def harris(on: Library, image: Array) -> Array:
    dx, dy = (on.stage(each)() for each in _gradients(on.stage(_grey(on, image), 2, 2)))

    def window(values: Array) -> Array:
        product = on.stage(values, 2, 2)
        first, *rest = (product(a, b) for a in range(3) for b in range(3))
        return on.stage(sum(rest, first))()

    xx, yy, xy = window(dx * dx), window(dy * dy), window(dx * dy)
    trace = xx + yy
    return xx * yy - xy * xy - 0.04 * trace * trace
