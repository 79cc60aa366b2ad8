"""Vector maths is within 4 ULP over the whole range, and right for infinities, NaN and zeros."""

import math
from functools import cache

import numpy as np
import pytest
from conftest import TOOLCHAINS, function

import cinn_dialects as cinn
from cinn_dialects.dialects.loops import TargetAttr
from cinn_dialects.dialects.operations import BINARY_MATHS, UNARY_MATHS
from cinn_dialects.parser.mlir import parse_mlir
from cinn_dialects.passes.pipelines import PIPELINES, run_passes

DTYPES = {"f32": np.float32, "f64": np.float64}
REFERENCES = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
    "round": np.rint,
}
EXACT = {"sqrt", "floor", "ceil", "trunc", "round", "copysign"}
FUNCTIONS = [*UNARY_MATHS, *BINARY_MATHS]


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1, 1.5, 2, 3, info.max, np.inf]
    return np.array([np.nan, *sizes, *(-size for size in sizes)], dtype)


def neighbours(values, dtype, reach):
    bits = np.array(values, dtype).view(f"i{np.dtype(dtype).itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).view(dtype).ravel()


@cache
def arguments(dtype, count=12_000):
    """Pairs (x, y). Like values stand together, because one odd lane can change a vector's path."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    logs = np.log([float(info.max), float(info.tiny), float(info.smallest_subnormal)])
    edges = [*logs, *(logs / math.log(2)), 1, -1, 0.92, 4, 2**18, math.sqrt(2), math.sqrt(0.5)]
    anything = np.frombuffer(random.bytes(2 * count * info.bits // 8), dtype)
    specials = special_values(dtype)
    parts = [
        *(random.uniform(-reach, reach, count) for reach in (1, 4, 20, -logs[2], 2**18)),
        np.exp(random.uniform(-40, 0, count)) * random.choice([-1, 1], count),
        neighbours(edges, dtype, 40),
        neighbours((np.arange(-40, 40) + 0.5) * math.log(2), dtype, 8),
        neighbours(np.r_[1:300, random.integers(300, 160_000, 2000)] * np.pi / 2, dtype, 1),
    ]
    x = np.concatenate(parts).astype(dtype)
    pairs = [
        (np.sort(x), random.uniform(-3, 3, len(x))),
        (np.sort(anything[:count]), anything[count:]),
    ]
    # Powers that reach from underflow to overflow, from bases near 1 and far from it.
    for bases in (random.uniform(0.5, 2, count), np.exp(random.uniform(-80, 80, count))):
        pairs.append((bases, random.uniform(-1.1, 1.1, count) * logs[2] / np.log(bases)))
    grid = [each.ravel() for each in np.meshgrid(specials, specials)]
    pairs += [[np.repeat(each, 32) for each in grid], grid]
    return tuple(np.concatenate(side, dtype=dtype) for side in zip(*pairs))


@cache
def exact_values(name, dtype):
    wider = np.float64 if dtype is np.float32 else np.longdouble
    wider = dtype if name in EXACT else wider  # rounding twice could differ
    reference = REFERENCES.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        return reference(*(x.astype(wider) for x in arguments(dtype)[: 1 + (name in BINARY_MATHS)]))


def maths_program(spelt, names):
    formulas = {name: f"{name}(X[i]{', Y[i]' * (name in BINARY_MATHS)})" for name in names}
    stages = {f"of_{name}[i: N]": formula for name, formula in formulas.items()}
    return function(f"X: {spelt}[N], Y: {spelt}[N]", stages, vectorize="i")


def mistakes(name, actual):
    """Describes the worst argument, if a function is wrong anywhere."""
    dtype = actual.dtype.type
    exact, info = exact_values(name, dtype), np.finfo(dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(dtype)
        ulp = np.spacing(np.minimum(np.abs(rounded), np.nextafter(info.max, dtype(0))))
        errors = np.where(actual == rounded, 0, np.abs(actual - exact) / ulp)
    errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    errors[(np.signbit(actual) != np.signbit(rounded)) | ((exact == 0) & (actual != 0))] = np.inf
    errors[np.isnan(actual) & np.isnan(exact)] = 0
    if errors[at := errors.argmax()] <= (0 if name in EXACT else 4):
        return []
    given = [side[at] for side in arguments(dtype)]
    return [f"{name}{given} is {actual[at]!r}, not {rounded[at]!r}: {errors[at]:.2f} ULP"]


def assert_accurate(names, results):
    assert not [line for pair in zip(names, results, strict=True) for line in mistakes(*pair)]


@pytest.mark.parametrize("spelt", DTYPES)
@pytest.mark.parametrize("toolchain", TOOLCHAINS, ids=str)
def test_vector_maths(toolchain, spelt):
    kernel = toolchain.build(maths_program(spelt, FUNCTIONS))
    assert_accurate(FUNCTIONS, kernel(*arguments(DTYPES[spelt])))


@pytest.mark.parametrize("spelt", DTYPES)
def test_plain_maths(backend, spelt):
    kernel = cinn.build(maths_program(spelt, FUNCTIONS), backend, schedule="none")
    assert_accurate(FUNCTIONS, kernel(*arguments(DTYPES[spelt])))


@pytest.mark.parametrize("spelt", DTYPES)
@pytest.mark.parametrize("toolchain", TOOLCHAINS, ids=str)
def test_values_that_people_expect_to_be_exact(toolchain, spelt):
    names = ["exp", "exp2", "log", "log2", "log10", "cos", "pow", "tanh", "erf"]
    kernel = toolchain.build(maths_program(spelt, names))

    def values(name, x, y=0):
        x = np.array(x, DTYPES[spelt])
        return kernel(x, np.full_like(x, y))[names.index(name)].tolist()

    whole = np.arange(-100, 100)
    assert values("exp", [0]) == values("cos", [0]) == [1]
    assert values("log", [1]) == [0]
    assert values("exp2", whole) == (2.0**whole).tolist()
    assert values("log2", 2.0**whole) == whole.tolist()
    assert values("log10", 10.0 ** np.arange(11)) == list(range(11))
    assert values("pow", [1, 2, 4], 10) == [1, 2**10, 4**10]
    assert values("pow", [0.3, 7, 1e30], 0) == [1, 1, 1]
    assert values("tanh", [-30, 30]) == values("erf", [-30, 30]) == [-1, 1]


def test_common_functions_do_not_call_the_c_library():
    names = ["exp", "exp2", "expm1", "tanh", "erf", "log", "log1p", "log2", "log10"]
    source = cinn.build(maths_program("f32", names)).source
    assert not [name for name in names if f"__builtin_{name}f" in source]


def test_a_saved_expansion_is_not_expanded_again():
    module = maths_program("f32", ["sin", "pow"]).module.clone()
    module.attributes[TargetAttr.name] = TargetAttr(cinn.Target("avx2"))
    run_passes(module, PIPELINES["c"])
    again = parse_mlir(str(module), "saved.mlir")
    run_passes(again, ["cinn-expand-maths"])
    assert str(again) == str(module)
