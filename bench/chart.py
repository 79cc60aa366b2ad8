"""Draws the README's chart from the tables of docs/performance.md: a dot for each case."""

from __future__ import annotations

import re
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
# A section's first table, the column of its ratios, and the label.
ROWS = [
    ("Formulas with automatic schedules", "Ratio", "Formulas\nPyTorch, JAX, NumPy"),
    ("Formulas with automatic schedules", "To Halide", "Image pipelines\nHalide"),
    ("Matrix products", "Ratio", "Matrix products\nOpenBLAS, XLA"),
    ("Models", "Ratio", "Models\nOpenVINO, onnxruntime"),
    ("FFTs", "Ratio", "FFTs\nFFTW, MKL, ducc0, SciPy"),
]


def ratios_in(section: str, column: str) -> list[float]:
    text = (DOCS / "performance.md").read_text(encoding="utf-8").partition(f"## {section}\n")[2]
    table = re.findall(r"(?m)(?:^\|.*\n)+", text)[0]
    titles, _, *rows = ([c.strip() for c in line.split("|")] for line in table.splitlines())
    return [float(cell[:-1]) for row in rows if (cell := row[titles.index(column)])]


def draw(file: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9}
    figure, axes = plt.subplots(figsize=(7.5, 2.7), layout="constrained")
    for y, (section, column, _) in enumerate(ROWS):
        mean = geometric_mean(ratios := ratios_in(section, column))
        axes.plot(ratios, [y] * len(ratios), "o", color="tab:blue", alpha=0.4, markersize=5, mew=0)
        axes.plot(mean, y, "|", color="black", markersize=14, mew=2)
        axes.annotate(f"{mean:.2f}x", (mean, y), (4, 5), textcoords="offset points")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", ylim=(len(ROWS) - 0.5, -0.7))
    axes.set_xlabel("Speed over the fastest peer: each case, and the geometric mean")
    axes.set_xticks(ticks := [0.8, 1, 1.5, 2, 3, 4, 6], [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(ROWS)), [label for *_, label in ROWS])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None})


if __name__ == "__main__":
    draw(DOCS / "speed.svg")
