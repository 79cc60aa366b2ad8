"""Prints a suite's results: a row for each case, then the geometric mean and the worst case."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from engines import Case
from measure import Result


@dataclass(frozen=True)
class Results:
    by_engine: Mapping[str, Mapping[str, Result]]
    ours: str

    def figures(self, engine: str, field: str = "seconds") -> dict[str, float]:
        """One field for each case that has it."""
        results: Mapping[str, Mapping[str, object]] = self.by_engine.get(engine, {})
        values = {name: result.get(field) for name, result in results.items()}
        return {name: value for name, value in values.items() if isinstance(value, int | float)}

    def fastest(self, *libraries: str) -> dict[str, float]:
        best: dict[str, float] = {}
        for engine in (each for each in self.by_engine if each.startswith(libraries)):
            for name, seconds in self.figures(engine).items():
                best[name] = min(seconds, best.get(name, seconds))
        return best


def duration(seconds: float) -> str:
    scale, unit = (
        (1e6, "us") if seconds < 999.5e-6 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    )
    return f"{seconds * scale:.3g} {unit}"


def _speed_ups(times: Mapping[str, float], baseline: Mapping[str, float]) -> dict[str, float]:
    return {name: baseline[name] / seconds for name, seconds in times.items() if name in baseline}


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def report(cases: Sequence[Case], results: Results, peak: float) -> None:
    ours, first = results.figures(results.ours), results.figures(results.ours, "first")
    peers = (each for each in results.by_engine if not each.startswith(("cinn", "halide")))
    ratios = {
        "vs best peer": _speed_ups(ours, results.fastest(*peers)),
        "vs halide": _speed_ups(ours, results.fastest("halide")),
    }
    for engine in results.by_engine:
        if engine.startswith("cinn") and engine != results.ours:
            ratios[f"{engine[5:]} vs cinn"] = _speed_ups(results.figures(engine), ours)
    columns: dict[str, dict[str, str]] = {}

    def add(title: str, values: Mapping[str, float], spell: Callable[[float], str]) -> None:
        if values:
            columns[title] = {name: spell(value) for name, value in values.items()}

    for engine in results.by_engine:
        add(engine, results.figures(engine), duration)
    for title, values in ratios.items():
        add(title, values, "{:.2f}x".format)
    # A vector holds half as many float64 values.
    work = {c.name: c.flops * (2 if c.dtype == "float64" else 1) / peak for c in cases if c.flops}
    add("of peak", _speed_ups(ours, work), "{:.0%}".format)
    add("first result", first, duration)
    for engine in results.by_engine:
        add(
            f"{engine} memory", results.figures(engine, "peak_bytes"), lambda n: f"{n / 1e6:.1f} MB"
        )

    rows = [["case", *columns]]
    rows += [[c.name, *(column.get(c.name, "-") for column in columns.values())] for c in cases]
    print_table(rows)
    print()
    _summarise(ratios, first, peak)
    for engine, by_case in results.by_engine.items():
        for name in (name for name, result in by_case.items() if "failure" in result):
            print(f"FAILED, and left out above: {name} on {engine}: {by_case[name]['failure']}")


def _summarise(
    ratios: Mapping[str, dict[str, float]], first: dict[str, float], peak: float
) -> None:
    for title, values in ratios.items():
        if values:
            mean, worst = (
                statistics.geometric_mean(values.values()),
                min(values, key=values.__getitem__),
            )
            print(
                f"{title}: geometric mean {mean:.2f}x over {len(values)} cases,"
                f" worst {values[worst]:.2f}x ({worst})"
            )
    if first:
        median, worst = statistics.median(first.values()), max(first, key=first.__getitem__)
        print(f"first result: median {duration(median)}, worst {duration(first[worst])} ({worst})")
    if peak:
        print(f"float32 FMA peak: {peak / 1e9:.0f} GFLOP/s")
