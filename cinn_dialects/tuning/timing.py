"""Timing a call briefly, timing several in turns, and telling a win from noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import exp, log, sqrt
from statistics import median
from time import perf_counter

Call = Callable[[], object]

# A sample repeats a short call until it is this long, which hides the clock's own time.
_SAMPLE_SECONDS = 3e-4
_BRIEF_SECONDS, _FEWEST_SAMPLES = 0.015, 3
_DUEL_SECONDS, FEWEST_TURNS = 0.2, 5
# A win is by this share at least, and by this many standard errors beyond that.
_LEAST_GAIN, _ERRORS = 0.02, 2.5
# From the median deviation of normal samples to the standard error of their median.
_DEVIATION_TO_ERROR = 1.4826 * 1.2533


def _sample(call: Call, repeats: int) -> float:
    start = perf_counter()
    for _ in range(repeats):
        call()
    return max(perf_counter() - start, 1e-9) / repeats


def _repeats_for(seconds: float) -> int:
    return max(int(_SAMPLE_SECONDS / seconds), 1)


def briefly(call: Call, hopeless: float) -> float:
    """The best of a few samples, since a disturbance only ever adds time."""
    end, best, taken = perf_counter() + _BRIEF_SECONDS, _sample(call, 1), 1
    while best <= 4 * hopeless or best < _BRIEF_SECONDS:
        best, taken = min(best, _sample(call, _repeats_for(best))), taken + 1
        if taken >= _FEWEST_SAMPLES and (best > hopeless or perf_counter() > end):
            break
    return best


def in_turns(calls: Sequence[Call], seconds: float = _DUEL_SECONDS) -> list[list[float]]:
    """Samples of each call. The order alternates, so that none always follows the same other."""
    end = perf_counter() + seconds
    repeats = [_repeats_for(min(_sample(call, 1), _sample(call, 1))) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    order = list(range(len(calls)))
    while len(samples[0]) < FEWEST_TURNS or perf_counter() < end:
        for each in order:
            samples[each].append(_sample(calls[each], repeats[each]))
        order.reverse()
    return samples


def ratio(samples: Sequence[float], others: Sequence[float]) -> float:
    return exp(median(log(a / b) for a, b in zip(samples, others)))


def beats(samples: Sequence[float], others: Sequence[float]) -> bool:
    """Whether the first is quicker than the second by more than the noise of their turns."""
    middle = log(ratio(samples, others))
    deviation = median(abs(log(a / b) - middle) for a, b in zip(samples, others))
    error = _DEVIATION_TO_ERROR * deviation / sqrt(len(samples))
    return middle + _ERRORS * error < log(1 - _LEAST_GAIN)
