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


def _rise(values: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.special import erf

    z = (levels - values[..., :1]) / values[..., 1:2]
    return z, (1 + erf(z)) / 2


def curve(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """P(right) (..., level) for parameters (..., 4)."""
    return values[..., 2:3] + (1 - values[..., 2:3] - values[..., 3:]) * _rise(values, levels)[1]


def negative_log_likelihood(
    values: np.ndarray, levels: np.ndarray, totals: np.ndarray, rights: np.ndarray
) -> np.ndarray:
    """(..., 5): its slope by each of the parameters (..., 4), then itself."""
    (z, rise), p = _rise(values, levels), curve(values, levels).clip(1e-12, 1 - 1e-12)
    slope = (1 - values[..., 2:3] - values[..., 3:]) * np.exp(-z * z) / np.sqrt(np.pi) / values[..., 1:2]
    pull, terms = (
        (totals - rights) / (1 - p) - rights / p,
        rights * np.log(p) + (totals - rights) * np.log1p(-p),
    )
    return np.stack([-slope * pull, -slope * z * pull, (1 - rise) * pull, -rise * pull, -terms], axis=-2).sum(
        axis=-1
    )


@lru_cache(maxsize=64)
def _fit(levels: tuple[float, ...], totals: tuple[int, ...], rights: tuple[float, ...]) -> Psychometric:
    from scipy.optimize import minimize

    c, n, k = np.array(levels), np.array(totals), np.array(rights)
    scale = np.array([100, 100, 1, 1])

    def cost(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        found = negative_log_likelihood(scaled * scale, c, n, k) / n.sum()
        return found[-1], found[:-1] * scale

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
