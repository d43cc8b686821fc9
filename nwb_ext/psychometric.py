"""The psychometric function with two lapse rates, fitted by maximum likelihood."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Psychometric(NamedTuple):
    """P(right) = low + (1 - low - high) * (1 + erf((c - bias) / threshold)) / 2, with c in percent."""

    bias: float
    threshold: float
    lapse_low: float
    lapse_high: float


def fit_psychometric(percent: np.ndarray, right: np.ndarray) -> Psychometric:
    """Fit trials given by signed stimulus strength and whether the choice was right; NaN under four levels."""
    known = np.isfinite(percent)
    levels, level_of = np.unique(percent[known], return_inverse=True)
    if len(levels) < len(Psychometric._fields):
        return Psychometric(*[np.nan] * 4)
    return _fit(tuple(levels), tuple(np.bincount(level_of)), tuple(np.bincount(level_of, right[known])))


@lru_cache(maxsize=64)
def _fit(levels: tuple[float, ...], totals: tuple[int, ...], rights: tuple[float, ...]) -> Psychometric:
    from scipy.optimize import minimize
    from scipy.special import erf

    c, n, k = np.array(levels), np.array(totals), np.array(rights)
    scale = np.array([100, 100, 1, 1])

    def cost(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        bias, threshold, low, high = scaled * scale
        z = (c - bias) / threshold
        rise = (1 + erf(z)) / 2
        p = np.clip(low + (1 - low - high) * rise, 1e-12, 1 - 1e-12)
        slope = (1 - low - high) * np.exp(-z * z) / np.sqrt(np.pi) / threshold
        gradient = np.stack([-slope, -slope * z, 1 - rise, -rise]) @ ((n - k) / (1 - p) - k / p)
        return -(k @ np.log(p) + (n - k) @ np.log1p(-p)) / n.sum(), gradient * scale / n.sum()

    bounds = [(c[0] / 100, c[-1] / 100), (1e-3, 1), (1e-6, 1), (1e-6, 1)]
    starts = [
        (c.mean() / 100, threshold, lapse, lapse)
        for threshold, lapse in ((0.2, 0.05), (0.07, 0.2), (0.6, 0.1))
    ]
    fits = [
        minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-13, "gtol": 1e-8})
        for start in starts
    ]
    return Psychometric(*(min(fits, key=lambda fit: fit.fun).x * scale).tolist())
