"""Smoothing, scaling and principal components of rates shaped (trial, time, unit)."""

from dataclasses import dataclass

import numpy as np


def smoothed(rates: np.ndarray, sigma: float, causal: bool = False) -> np.ndarray:
    """Within each trial, by a Gaussian of `sigma` bins that is cut at four sigmas and renormalised at the edges."""
    if not sigma:
        return rates
    n_bins, out = rates.shape[1], np.empty_like(rates)
    half = int(4 * sigma + 1e-9)
    for first in range(0, n_bins, 256):
        own, near = (
            np.arange(first, min(first + 256, n_bins)),
            slice(max(first - half, 0), first + 256 + half),
        )
        lags = own[:, None] - np.arange(n_bins)[near]
        weights = np.exp(-0.5 * (lags / sigma) ** 2) * ((lags >= -half * (not causal)) & (lags <= half))
        out[:, own] = (weights / weights.sum(axis=1, keepdims=True)).astype(rates.dtype) @ rates[:, near]
    return out


def z_scored(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """What is constant, to within rounding, becomes 0."""
    mean = values.mean(axis, keepdims=True, dtype=float).astype(values.dtype)
    centred = values - mean
    spread = np.sqrt(np.square(centred).mean(axis, keepdims=True, dtype=float)).astype(values.dtype)
    return np.divide(centred, spread, out=np.zeros_like(centred), where=spread > 1e-5 * np.abs(mean))


def reliability(rates: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    """Each unit's mean correlation between two trials, in the condition where it is highest. A flat trial counts 0."""
    best = np.full(rates.shape[2], np.nan)
    for code in np.flatnonzero(np.bincount(conditions) > 1):
        z = z_scored(rates[conditions == code], 1)
        pairs = np.square(z.sum(axis=0, dtype=float)).mean(axis=0) - np.square(z).mean(axis=1).sum(axis=0)
        best = np.fmax(best, pairs / (len(z) * (len(z) - 1)))
    return best


def condition_means(rates: np.ndarray, conditions: np.ndarray, count: int) -> np.ndarray:
    """(condition, time, unit), NaN for a condition without trials."""
    members = (conditions == np.arange(count)[:, None]).astype(rates.dtype)
    with np.errstate(invalid="ignore"):
        return np.tensordot(members, rates, 1) / members.sum(axis=1)[:, None, None]


def dealt(conditions: np.ndarray, n_sets: int, rng: np.random.Generator) -> np.ndarray:
    """A random set for each trial, such that every condition is spread evenly over the sets."""
    sets = np.empty(len(conditions), int)
    sets[np.lexsort((rng.random(len(conditions)), conditions))] = np.arange(len(conditions)) % n_sets
    return sets


@dataclass
class Components:
    """Principal components: `axes` is (unit, component), each signed so that its largest loading is positive."""

    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return self.variances / self.variances.sum()

    @property
    def participation_ratio(self) -> float:
        return float(1 / np.square(self.shares).sum())

    def project(self, values: np.ndarray, count: int = 3) -> np.ndarray:
        """Onto the first `count` components, with zeros for any that do not exist."""
        scores = (values - self.mean.astype(values.dtype)) @ self.axes[:, :count].astype(values.dtype)
        return np.pad(scores, [(0, 0)] * (scores.ndim - 1) + [(0, count - scores.shape[-1])])


def principal_components(values: np.ndarray) -> Components:
    """Of the last axis, with all the others as samples."""
    flat = values.reshape(-1, values.shape[-1])
    mean = flat.mean(axis=0, dtype=float)
    if len(flat) < flat.shape[1]:
        _, singular, rows = np.linalg.svd(flat - mean, full_matrices=False)
        squares, axes = singular**2, rows.T
    else:
        parts = (flat[first : first + 4096] - mean for first in range(0, len(flat), 4096))
        squares, axes = (own[..., ::-1] for own in np.linalg.eigh(sum(part.T @ part for part in parts)))
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return Components(mean, axes * signs, squares.clip(0) / max(len(flat) - 1, 1))
