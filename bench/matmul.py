"""Matrix products from their one-line formula, against OpenBLAS (NumPy) and XLA (JAX).

A case is named MxNxK. `ta` and `tb` mark an operand that is stored transposed, and `bN` a batch.
"""

from __future__ import annotations

import math
import random

import harness
from engines import Array, Case


def product(m: int, n: int, k: int, form: str = "", batch: int = 0, f64: bool = False) -> Case:
    ta, tb = "ta" in form, "tb" in form
    # The outermost extent is a size, which only --symbolic leaves open.
    extents = {"b": batch, "i": m, "j": n, "k": k}
    outer, b = ("b", "b") if batch else ("i", "")
    spelt = {axis: "N" if axis == outer else str(extent) for axis, extent in extents.items()}
    axes = {"A": b + ("ki" if ta else "ik"), "B": b + ("jk" if tb else "kj")}
    dtype = "f64" if f64 else "f32"
    inputs = ", ".join(f"{t}: {dtype}[{', '.join(spelt[a] for a in axes[t])}]" for t in axes)
    term = " * ".join(f"{t}[{', '.join(axes[t])}]" for t in axes)
    indices = ", ".join(f"{axis}: {spelt[axis]}" for axis in b + "ij")
    marks = f"{m}x{n}x{k}", form, f"b{batch}" if batch else "", "f64" if f64 else ""

    def formula(xp: Array, a: Array, b: Array) -> Array:
        return (a.mT if ta else a) @ (b.mT if tb else b)

    return Case(
        "-".join(filter(None, marks)),
        f"func matmul({inputs}) -> C {{\n  C[{indices}] = sum({term} for k: {k})\n}}\n",
        {"N": extents[outer]},
        [tuple(extents[axis] for axis in each) for each in axes.values()],
        formula,
        dtype="float64" if f64 else "float32",
        flops=2 * m * n * k * max(batch, 1),
    )


CASES = [
    *(product(n, n, n) for n in (32, 128, 256, 512, 1024, 2048)),
    # Odd and prime sizes.
    product(127, 127, 127),
    product(509, 509, 509),
    product(1021, 1021, 1021),
    product(333, 777, 555),
    # Layers of a transformer, and thin shapes.
    product(128, 3072, 768),
    product(3136, 64, 576),
    product(1024, 1024, 32),
    product(4096, 10, 784),
    # A few rows.
    product(1, 2048, 2048),
    product(4, 2048, 1024),
    product(16, 1024, 1024),
    product(8, 2048, 768, "tb"),
    # Transposed operands.
    product(512, 512, 512, "ta"),
    product(512, 512, 512, "tb"),
    product(500, 300, 700, "ta-tb"),
    # Batches.
    product(64, 64, 64, batch=128),
    product(256, 256, 64, "tb", batch=12),
    product(16, 16, 16, batch=2048),
    # Double precision.
    product(257, 257, 257, f64=True),
    product(1024, 1024, 1024, f64=True),
]


def held_out(seed: int, count: int = 16) -> list[Case]:
    """Shapes that nobody has tuned for, from 20 MFLOP to 4 GFLOP."""
    draw = random.Random(seed)
    cases: dict[str, Case] = {}
    while len(cases) < count:
        m, n, k = (
            round(math.exp(draw.uniform(math.log(low), math.log(2048)))) for low in (2, 16, 16)
        )
        form = draw.choice(["", "", "", "ta", "tb", "ta-tb"])
        batch = draw.choice([0, 0, 0, draw.randint(2, 32)])
        case = product(m, n, k, form, batch, f64=draw.random() < 0.2)
        if 2e7 <= case.flops <= 4e9:
            cases[case.name] = case
    return list(cases.values())


if __name__ == "__main__":
    parser = harness.parser_for(__doc__)
    parser.add_argument("--held-out", type=int, metavar="SEED", help="draw the shapes from a seed")
    options = parser.parse_args()
    cases = CASES if options.held_out is None else held_out(options.held_out)
    harness.run(options, cases, ["cinn", "numpy", "jax"])
