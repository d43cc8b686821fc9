"""How an observer arrives at its prior that the stimulus will be on the left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numba
import numpy as np

from .variants import Parameter

#: The longest block that a change-point observer allows for, and the reach of an exponential one's memory.
MAX_RUN = 100
_RING = 104
_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")


@dataclass
class History:
    """Trials of one or more sessions in order.

    Attributes
    ----------
    side, choice
        1 for left, 0 for right, and -1 where unknown or absent.
    imposed
        The task's probability of the left.
    first
        True on each session's first trial, where a tracker must start afresh.
    """

    side: np.ndarray
    choice: np.ndarray
    imposed: np.ndarray
    first: np.ndarray


@dataclass(frozen=True)
class Tracker:
    """`priors(history, *values)` gives each trial's P(left) from earlier trials, smoothly in the `parameters`."""

    priors: Callable[..., np.ndarray]
    parameters: Sequence[Parameter] = ()


@_compiled
def _change_point(
    side: np.ndarray, first: np.ndarray, even: np.ndarray, chances: np.ndarray, hazard: np.ndarray
) -> np.ndarray:
    """The forward filter. A run keeps the slot in which it began, and the hazards turn round past it."""
    turning, runs, priors = np.ones(2 * _RING), np.zeros((2, _RING)), np.empty(len(side))
    for age in range(MAX_RUN):
        turning[_RING - age] = hazard[age]
        turning[(2 * _RING - age) % (2 * _RING)] = hazard[age]
    low, high, age, lows, highs, unbiased = runs[0], runs[1], 0, 0.0, 0.0, 0.0
    for t in range(len(side)):
        if first[t]:
            runs[:] = 0
            age, unbiased = 0, 1.0 * even[t]
            low[0] = high[0] = lows = highs = (1 - unbiased) / 2
        priors[t] = (lows * chances[0] + highs * chances[1] + unbiased / 2) / (lows + highs + unbiased)
        a, b, c = 1.0, 1.0, 1.0
        if side[t] >= 0:
            a, b, c = (chances[0], chances[1], 0.5) if side[t] else (1 - chances[0], 1 - chances[1], 0.5)
        total = lows * a + highs * b + unbiased * c
        a, b, c = a / total, b / total, c / total
        own, out_low, out_high, lows, highs = turning[_RING - age % _RING :], 0.0, 0.0, 0.0, 0.0
        for slot in range(_RING):
            x, y = low[slot] * a, high[slot] * b
            out_low, out_high = out_low + x * own[slot], out_high + y * own[slot]
            x, y = x * (1 - own[slot]), y * (1 - own[slot])
            low[slot], high[slot], lows, highs = x, y, lows + x, highs + y
        leaving = unbiased * c * hazard[min(age, MAX_RUN - 1)]
        unbiased, age = unbiased * c * (1 - hazard[min(age, MAX_RUN - 1)]), age + 1
        low[age % _RING], high[age % _RING] = out_high + leaving / 2, out_low + leaving / 2
        lows, highs = lows + low[age % _RING], highs + high[age % _RING]
    return priors


def change_point(history: History, p_low: float, p_high: float, tau: float, r_min: float) -> np.ndarray:
    lengths = np.arange(1, MAX_RUN + 1)
    weights = np.exp(-lengths / tau) * (lengths + 1 - min(r_min, MAX_RUN)).clip(0, 1)
    hazard = weights / np.cumsum(weights[::-1])[::-1]
    return _change_point(
        history.side, history.first, history.imposed == 0.5, np.array([p_low, p_high]), hazard
    )


@_compiled
def _exponential(
    events: np.ndarray, first: np.ndarray, tau: float, alpha: float, beta: float, lag: int
) -> np.ndarray:
    """Decaying counts of left and right events up to `lag` trials back, with pseudo-counts."""
    decay, last, priors = np.exp(-1 / tau), np.exp(-(MAX_RUN + 1) / tau), np.empty(len(events))
    start, lefts, rights = 0, 0.0, 0.0
    for t in range(len(events)):
        if first[t]:
            start, lefts, rights = t, 0.0, 0.0
        new = events[t - lag] if t - lag >= start else -1
        old = events[t - lag - MAX_RUN - 1] if t - lag - MAX_RUN - 1 >= start else -1
        lefts, rights = (
            decay * lefts + (new == 1) - last * (old == 1),
            decay * rights + (new == 0) - last * (old == 0),
        )
        total = lefts + rights + alpha + beta
        priors[t] = max(0.01, min(0.99, (lefts + alpha) / total)) if total > 1e-12 else 0.5
    return priors


_TAU = Parameter("tau", 1, 200, (2, 100), 60, log_offset=0)
_COUNTS = [_TAU, *(Parameter(name, 0, 100, (0.1, 10), log_offset=0.3) for name in ("alpha", "beta"))]
OMNISCIENT = Tracker(lambda history: history.imposed)
FIXED = Tracker(
    lambda history, p: np.full(len(history.side), p), [Parameter("p_left", 1e-3, 1 - 1e-3, (0.3, 0.7))]
)
CHANGE_POINT = Tracker(
    change_point,
    [
        Parameter("p_low", 1e-6, 0.5, (0.05, 0.49), 0.2),
        Parameter("p_high", 0.5, 1 - 1e-6, (0.51, 0.95), 0.8),
        _TAU,
        Parameter("r_min", 1, MAX_RUN, (1, 40), 20, log_offset=0),
    ],
)


def _counting(events: str, lag: int) -> Tracker:
    def priors(history: History, tau: float, alpha: float, beta: float) -> np.ndarray:
        return _exponential(getattr(history, events), history.first, tau, alpha, beta, lag)

    return Tracker(priors, _COUNTS)


STIMULI, ACTIONS = _counting("side", 1), _counting("choice", 1)
#: The variant in the code of Noel et al., whose count includes the stimulus that is about to be judged.
WITH_CURRENT = _counting("side", 0)
