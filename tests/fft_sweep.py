"""Checks transforms against NumPy in a wider type: `python tests/fft_sweep.py [SUITE ...]`."""

import argparse
import os
import random
import sys
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from cinn_dialects import fft
from cinn_dialects.passes.fft.costs import prime_factors
from cinn_dialects.target import host_instruction_sets

BOUNDS = {False: 6e-7, True: 2e-15}
KINDS = ("c2c", "r2c", "c2r")
# One item, part of a tile, a tile and a part, and enough for each thread to take its own.
BATCHES = (1, 3, 17, 40)
_MOST_POINTS = 1 << 21
FORCED = {
    "KERNEL_STOCKHAM": [(360,), (127,), (1024,)],
    "L1D_CC": [(360,), (1 << 14,), (15015,)],
    "L1D_CRT": [(360,), (1 << 14,), (4 * 1009,)],
    "L1D_TRTRT": [(360,), (1 << 14,), (131 * 137,)],
    "L1D_TRT": [(360,), (1009,)],
    "BLUESTEIN": [(360,), (2,), (20011,)],
    "RADER": [(257,), (3,), (12289,)],
    "REAL_TRANSFORM_EVEN": [(360,), (2,), (1 << 16,)],
    "REAL_TRANSFORM_USING_CMPLX": [(360,), (45,), (30375,)],
    "REAL_2D_EVEN": [(12, 20), (257, 128)],
    "REAL_3D_EVEN": [(5, 12, 6), (32, 30, 36)],
    "2D_SINGLE": [(12, 20), (64, 63)],
    "2D_RC": [(12, 20), (200, 131)],
    "2D_RTRT": [(12, 20), (200, 131)],
    "3D_RC": [(12, 20, 6), (33, 32, 35)],
    "3D_BLOCK_RC": [(12, 20, 6), (33, 32, 35)],
    "3D_RTRT": [(12, 20, 6), (33, 32, 35)],
    "3D_TRTRTR": [(12, 20, 6), (33, 32, 35)],
}


class Case(NamedTuple):
    """`axes` count from the end. With `strided`, the input is a view in some other order."""

    lengths: tuple
    kind: str = "c2c"
    double: bool = False
    axes: tuple | None = None
    scheme: str = "NONE"
    target: str | None = None
    backend: str = "c"
    strided: bool = False


def gaussian(shape, dtype, seed=0):
    draw = np.random.default_rng(seed).standard_normal
    return (draw(shape) + (1j * draw(shape) if np.dtype(dtype).kind == "c" else 0)).astype(dtype)


def widened(x):
    return x.astype({"e": "d", "f": "d", "F": "D", "d": "g", "D": "G"}.get(x.dtype.char, "g"))


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    error = float(np.linalg.norm((actual - expected).ravel()) / np.linalg.norm(expected.ravel()))
    return error if np.isfinite(error) else np.inf


def _reference(x, case, axes, inverse):
    x, given = widened(x), {"s": case.lengths, "axes": axes, "norm": "ortho"}
    if case.kind == "c2c":
        return (np.fft.ifftn if inverse else np.fft.fftn)(x, **given)
    if case.kind == "r2c":
        return np.fft.rfftn(x, **given).conj() if inverse else np.fft.rfftn(x, **given)
    return np.fft.irfftn(x if inverse else x.conj(), **given)


def _input(case, axes, batch):
    shape = [batch, *(random.Random(batch + at).choice((1, 5, 18)) for at in range(-min(axes)))]
    for axis, length in zip(axes, case.lengths):
        shape[axis] = length
    if case.kind == "c2r":
        shape[axes[-1]] = case.lengths[-1] // 2 + 1
    x = gaussian(shape, ("fd" if case.kind == "r2c" else "FD")[case.double], batch)
    return np.asfortranarray(np.repeat(x, 2, -1))[::-1, ..., ::2] if case.strided else x


def worst_error(case, batches=BATCHES):
    """Over some batch counts, forward and inverse in turn, into a poisoned `out`."""
    axes, errors = case.axes or tuple(range(-len(case.lengths), 0)), []
    options = {name: getattr(case, name) for name in ("kind", "scheme", "target", "backend")}
    for number, batch in enumerate(batches):
        if number and batch * np.prod(case.lengths) > _MOST_POINTS:
            break
        inverse, dtype = (number + case.lengths[0]) % 2, "FD"[case.double]
        plan = fft.Plan(
            case.lengths, dtype, inverse=inverse, axes=axes, norm="ortho", threads=2, **options
        )
        before = (x := _input(case, axes, batch)).copy()
        expected = _reference(x, case, axes, inverse)
        out = np.full(expected.shape, np.nan, dtype.lower() if case.kind == "c2r" else dtype)
        errors.append(relative_error(plan(x, out=out), expected))
        assert np.array_equal(x, before), "the input was written"
    return max(errors)


def _next_prime(n):
    return next(p for p in range(n, 2 * n + 1) if prime_factors(p) == (p,))


def _variants(lengths, kinds=KINDS, **options):
    return [Case(lengths, kind, double, **options) for kind in kinds for double in (False, True)]


def short():
    return [case for n in range(1, 513) for case in _variants((n,), ["c2c"])]


def real():
    return [case for n in range(1, 513) for case in _variants((n,), KINDS[1:])]


def long():
    draw = random.Random(0)
    lengths = [round(2 ** draw.uniform(9, 20)) for _ in range(16)]
    lengths += [_next_prime(round(2 ** draw.uniform(9, 20))) for _ in range(8)]
    lengths += [4096, 1 << 16, 10**5, 65537, 127**2, 131**2, 3**12, 5**8, 7**6, 11**5, 13**4]
    cases = [Case((n,), kind, draw.random() < 0.5) for n in lengths for kind in KINDS]
    largest = [1 << 22, 4194301, 2039**2, 3**13]
    return cases + [case for n in largest for case in _variants((n,), ["c2c"])]


def shaped():
    draw, cases = random.Random(1), []
    for number in range(120):
        rank = draw.choice((1, 2, 2, 3, 3, 4))
        choices = [1, 2, 3, 7, 8, 12, 16, 17, 30, 64, 131, 200, 509][: (13, 13, 10, 7)[rank - 1]]
        lengths = tuple(draw.choice(choices) for _ in range(rank))
        axes = tuple(draw.sample(range(-rank - 1, 0), rank)) if number % 2 else None
        kind, double = draw.choice(KINDS), draw.random() < 0.5
        cases.append(Case(lengths, kind, double, axes, strided=number % 3 == 0))
    return cases + _variants((512, 384)) + _variants((64, 48, 80))


def forced():
    return [
        case
        for scheme, shapes in FORCED.items()
        for lengths in shapes
        for case in _variants(lengths, KINDS[1:] if "REAL" in scheme else KINDS[:1], scheme=scheme)
    ]


def targets():
    sample = [*short()[::61], *real()[::97], *long()[:90:11], *shaped()[::9], *forced()[::5]]
    return [case._replace(target=isa) for isa in host_instruction_sets()[1:] for case in sample]


def arrays():
    sample = [*short()[::23], *real()[::47], *long()[:90:7], *shaped()[:120:9]]
    return [case._replace(backend="numpy") for case in sample]


SUITES = {each.__name__: each for each in (forced, shaped, short, real, long, targets, arrays)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--every", type=int, default=1, help="take one case in so many")
    parser.add_argument("--sanitize", action="store_true", help="with AddressSanitizer and UBSan")
    options, failed = parser.parse_args(), 0
    if options.sanitize:
        from random_schedules import run_again_with_sanitizers

        run_again_with_sanitizers()
    os.environ.pop("LD_PRELOAD", None)  # the C compiler is not under test
    for name in options.suites or SUITES:
        cases, worst, start = SUITES[name]()[:: options.every], defaultdict(float), time.time()
        for case in cases:
            try:
                error = worst_error(case)
                worst[case.double] = max(worst[case.double], error)
                assert error <= BOUNDS[case.double], f"the error is {error:.1e}"
            except Exception as failure:
                failed += 1
                print(f"FAILED {case}: {failure!r}", flush=True)
        errors = f"{worst[False]:.1e} in single and {worst[True]:.1e} in double precision"
        print(f"{name}: {len(cases)} cases in {time.time() - start:.0f} s, {errors}", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
