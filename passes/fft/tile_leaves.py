"""The leaves that carry a tile of transforms, one in each lane, from memory to memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

from cinn_dialects.dialects.fft import NodeOp
from cinn_dialects.dialects.fft import Scheme as S
from cinn_dialects.dialects.index import Index, minimum
from cinn_dialects.errors import ArgumentError
from cinn_dialects.passes.fft.calls import Pointer, Program, Site
from cinn_dialects.passes.fft.costs import LARGEST_PRIME_RADIX, RADICES

# How a leaf's transforms lie in its source and in its sink.
TILE_LEAVES = {
    S.CS_KERNEL_STOCKHAM: ("rows", "rows"),
    S.CS_KERNEL_STOCKHAM_BLOCK_CC: ("columns", "columns"),
    S.CS_KERNEL_STOCKHAM_BLOCK_RC: ("rows", "columns"),
    S.CS_KERNEL_STOCKHAM_BLOCK_CR: ("columns", "rows"),
    S.CS_KERNEL_TRANSPOSE: ("columns", "rows"),
    S.CS_KERNEL_TWIDDLE: ("columns", "columns"),
}
# Only these get variants that touch an array themselves, which keeps the routines few.
_FUSED_RADICES = (4, 8, 10, 16, 20, 25, 32)

Step = Callable[[Pointer, Pointer], None]


def tile_floats(node: NodeOp, side: str, lanes: int) -> Index:
    """In one item. Tiles are padded to whole squares."""
    length, columns = node.extents.data[0], Index.of(node["stride"])
    if node["gives_tiles" if side == "sink" else "takes_tiles"]:
        return 2 * lanes * lanes * length.ceildiv(lanes) * columns.ceildiv(lanes)
    return (
        2 * length * columns
        if length.terms
        else node.floats("sink" if side == "sink" else "source")
    )


def lower_tiles(site: Site, node: NodeOp, source: Pointer, sink: Pointer, items: Index) -> None:
    lanes = site.program.lanes
    if node.scheme == S.CS_KERNEL_TRANSPOSE and (
        node.extents.data[0].value or 1 << 40
    ) > _longest_strip(site.program):
        return _lower_tall_transpose(site, node, source, sink, items)
    columns, items = (
        (items, Index.of(1))
        if node.scheme == S.CS_KERNEL_STOCKHAM
        else (Index.of(node["stride"]), items)
    )
    tiles = columns.ceildiv(lanes)
    if site.team:
        with site.loop("tile", items * tiles) as (inner, task):
            item, tile = (Index.of(0), task) if items == 1 else (task // tiles, task % tiles)
            _lower_tile(inner, node, columns, tile, (source, sink, item))
        return
    with site.loop("item", items) as (outer, item), outer.loop("tile", tiles) as (inner, tile):
        _lower_tile(inner, node, columns, tile, (source, sink, item))


def _lower_tile(
    site: Site, node: NodeOp, columns: Index, number: Index, where: tuple[Pointer, Pointer, Index]
) -> None:
    """A butterfly can load or store the columns of a whole tile itself. The last may be narrow."""
    lanes, ends = site.program.lanes, zip(TILE_LEAVES[node.scheme], (0, -1))
    fuses = any(
        form == "columns" and node["radices"] and node["radices"][at] in _FUSED_RADICES
        for form, at in ends
    )
    if columns % lanes == 0 or not fuses or (columns.value or lanes) < lanes:
        return _Tile(site, node, columns, number, whole=columns % lanes == 0).run(*where)
    for side, whole in zip(site.either(columns - (number + 1) * lanes), (True, False)):
        _Tile(side, node, columns, number, whole).run(*where)


def _longest_strip(program: Program) -> int:
    return program.target.l2 // 4 // program.target.vector_bytes


def _lower_tall_transpose(
    site: Site, node: NodeOp, source: Pointer, sink: Pointer, items: Index
) -> None:
    """A whole column would not fit in a tile, so it goes strip by strip."""
    lanes, strip = site.program.lanes, _longest_strip(site.program) // 8
    length, columns = node.extents.data[0], Index.of(node["stride"])
    strips = length.ceildiv(strip)
    with site.loop("strip", items * strips) as (outer, task):
        start, first = task // strips * 2 * length * columns, task % strips * strip
        with outer.loop("tile", columns.ceildiv(lanes)) as (inner, tile):
            height, width = minimum(length - first, strip), minimum(columns - tile * lanes, lanes)
            here = inner.buffer("tile", 2 * lanes * (strip + lanes))
            x = source.at(start + 2 * (first * columns + tile * lanes))
            inner.call("columns", x, here, [], height, 2 * columns, width, stores=False)
            if node["twiddled"]:
                spun = inner.buffer("tile", 2 * lanes * strip)
                points, offsets = _spins(inner.program, node, tile)
                tables = [points.at(2 * lanes * first), *(each.at(2 * first) for each in offsets)]
                inner.call("spin", here, spun, tables, height, factored=bool(offsets))
                here = spun
            y = sink.at(start + 2 * (tile * lanes * length + first))
            inner.call("rows", here, y, [], height, 2 * length, width, stores=True)


def _spins(program: Program, node: NodeOp, tile: Index) -> tuple[Pointer, list[Pointer]]:
    """The twiddles of a tile's points, and those of its offset if the first are shared."""
    [length], columns = node.lengths, node["stride"]
    if 2 * length * columns * program.dtype.bytes <= program.target.l2 // 8:
        table = program.table("spins", length, columns, -(-columns // program.lanes))
        return table.at(2 * program.lanes * length * tile), []
    offsets = program.table("offsets", length, columns).at(2 * length * tile)
    return program.table("spins", length, columns, 1), [offsets]


@dataclass
class _Tile:
    site: Site
    node: NodeOp
    columns: Index
    number: Index
    whole: bool

    def __post_init__(self) -> None:
        self.program, self.lanes = self.site.program, self.site.program.lanes
        self.length = self.node.lengths[0] // (1 if self.node["kind"] == "c2c" else 2)
        self.width = minimum(self.columns - self.number * self.lanes, self.lanes)
        self.radices = self.node["radices"]
        usable = all(
            r in RADICES or (type(r) is int and r % 2 and 0 < r <= LARGEST_PRIME_RADIX)
            for r in self.radices
        )
        if not usable or prod(self.radices) != (
            self.length if "STOCKHAM" in self.node.scheme else 1
        ):
            raise ArgumentError(
                f"{self.node.scheme} of {self.length} cannot have the radices {self.radices}"
            )

    def run(self, source: Pointer, sink: Pointer, item: Index) -> None:
        node, lanes = self.node, self.lanes
        enters, leaves = TILE_LEAVES[node.scheme]
        source, sink = (
            p.at(item * tile_floats(node, side, lanes))
            for p, side in ((source, "source"), (sink, "sink"))
        )
        first, last = (
            bool(self.whole and self.radices and self.radices[n] in _FUSED_RADICES) for n in (0, -1)
        )
        loads = first and enters == "columns"
        stores = last and leaves == "columns" and not node["twiddled"]
        # One routine must not be given the same memory twice.
        stores &= not (loads and len(self.radices) == 1 and source.buffer == sink.buffer)
        steps: list[Step] = [
            partial(self._pass, at, loads and at == 0, stores and at == len(self.radices) - 1)
            for at in range(len(self.radices))
        ]
        if node["kind"] != "c2c":
            steps.insert(0 if node["kind"] == "c2r" else len(steps), self._mirror)
        if node["twiddled"]:
            steps.append(self._spin)
        if node["takes_tiles"]:
            source = source.at(self.number * 2 * lanes * self._padded(self.length))
        else:
            source = source.at(self._start(enters, "source"))
            steps[:0] = [] if loads else [partial(self._move, enters, "source")]
        if node["gives_tiles"]:
            sink = sink.at(self.number * 2 * lanes * lanes)
        else:
            sink = sink.at(self._start(leaves, "sink"))
            steps += [] if stores else [partial(self._move, leaves, "sink")]
        # Half a vector of points is moved at a time, and a real spectrum has one more.
        tiles = [
            self.site.buffer("tile", 2 * lanes * (self.length + lanes // 2 + 1)) for _ in steps[1:3]
        ]
        stops = [source, *(tiles[at % 2] for at in range(len(steps) - 1)), sink]
        for step, x, y in zip(steps, stops, stops[1:]):
            step(x, y)

    def _padded(self, count: int) -> int:
        return -(-count // self.lanes) * self.lanes

    def _points(self, side: str) -> int:
        return self.length + (self.node["kind"] == ("c2r" if side == "source" else "r2c"))

    def _start(self, form: str, side: str) -> Index:
        return 2 * self.lanes * self.number * (self._points(side) if form == "rows" else 1)

    def _move(self, form: str, side: str, x: Pointer, y: Pointer) -> None:
        step = 2 * (self._points(side) if form == "rows" else self.columns)
        self.site.call(form, x, y, [], self._points(side), step, self.width, stores=side == "sink")

    def _pass(self, at: int, loads: bool, stores: bool, x: Pointer, y: Pointer) -> None:
        done, radix, left = prod(self.radices[:at]), self.radices[at], prod(self.radices[at + 1 :])
        if radix not in RADICES:
            tables = [
                self.program.table("twiddles", done, radix),
                self.program.table("roots", radix),
            ]
            return self.site.call("prime", x, y, tables, done, left, radix)
        tables = [self.program.table("twiddles", done, radix)] if at else []
        variant = {"radix": radix, "first": at == 0, "loads": loads, "stores": stores}
        self.site.call(
            "stockham", x, y, tables, done, left, 2 * self.columns, 2 * self.columns, **variant
        )

    def _mirror(self, x: Pointer, y: Pointer) -> None:
        to_real = self.node["kind"] == "c2r"
        tables = [self.program.table("mirrors", self.length, to_real, False)]
        self.site.call(
            "mirror",
            x,
            y,
            tables,
            1,
            0,
            0,
            self.length,
            0,
            self.length // 2,
            to_real=to_real,
            within="tile",
        )

    def _spin(self, x: Pointer, y: Pointer) -> None:
        points, offsets = _spins(self.program, self.node, self.number)
        tables, factored = [points, *offsets], bool(offsets)
        if not self.node["gives_tiles"]:
            return self.site.call("spin", x, y, tables, self.length, factored=factored)
        step, ragged = (
            2 * self.lanes * self._padded(self.node["stride"]),
            self.length % self.lanes != 0,
        )
        self.site.call("turn", x, y, tables, self.length, step, factored=factored, ragged=ragged)
