"""The perceptual model of Noel et al.: the chance of choosing left, given a stimulus and a prior.

A measurement x in [-1, 1] is a truncated normal around the signed contrast or, with chance epsilon, uniform. The
observer chooses left if ln p(x | left) - ln p(x | right) + logit(prior) > 0. Each cell of a grid in x spreads its
mass over the log ratios that it spans, so the chance is smooth in every parameter and has an exact gradient.
"""

import numba
import numpy as np

from .variants import Parameter

PARAMETERS = (
    *(Parameter(f"sigma_{side}", 0.005, 10, (0.01, 0.6), log_offset=0) for side in ("left", "right")),
    *(Parameter(f"epsilon_{side}", 0, 1, (0.02, 0.95), log_offset=0.02) for side in ("left", "right")),
)
LAPSE = 1e-4
#: Priors count as at most this far from even, in log odds.
MAX_LOG_ODDS = 7.0
# The grid is finest near zero, where the contrasts crowd.
_X = np.sinh(2 * np.linspace(-1, 1, 401)) / np.sinh(2)
_WIDTHS = np.diff(_X)
_WEIGHTS = np.r_[_WIDTHS, 0] / 2 + np.r_[0, _WIDTHS] / 2
_MAX_RATIO, _STEP, _NODES = 10.0, 0.02, 1020
# With fastmath, a process that has just compiled this would round otherwise than one that loads it.
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


@numba.njit(inline="always")
def _spline(position: float) -> tuple[int, float, float, float, float]:
    """The node before the nearest, the quadratic B-spline's weights from there, and the offset from the nearest."""
    nearest = int(position / _STEP + _NODES / 2 + 0.5)
    u = position / _STEP + _NODES / 2 - nearest
    return nearest - 1, 0.5 * (0.5 - u) ** 2, 0.75 - u * u, 0.5 * (0.5 + u) ** 2, u


@numba.njit(inline="always")
def _read(row: np.ndarray, position: float) -> tuple[float, float]:
    first, a, b, c, u = _spline(position)
    slope = (u - 0.5) * row[first] - 2 * u * row[first + 1] + (u + 0.5) * row[first + 2]
    return a * row[first] + b * row[first + 1] + c * row[first + 2], slope / _STEP


@numba.njit(inline="always")
def _deposit(row: np.ndarray, position: float, amount: float) -> None:
    first, a, b, c, _ = _spline(position)
    row[first] += a * amount
    row[first + 1] += b * amount
    row[first + 2] += c * amount


@_compiled
def _densities(values: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per signed level: its truncated normal, that curve's slope by ln sigma, and the left's share of its noise."""
    curves, slopes, shares = (
        np.empty((len(levels), len(_X))),
        np.empty((len(levels), len(_X))),
        (1 - np.sign(levels)) / 2,
    )
    for level in range(len(levels)):
        variance, total, moment = (
            shares[level] * values[0] ** 2 + (1 - shares[level]) * values[1] ** 2,
            0.0,
            0.0,
        )
        for node in range(len(_X)):
            slopes[level, node] = (_X[node] - levels[level]) ** 2 / variance
            curves[level, node] = np.exp(-0.5 * min(slopes[level, node], 200.0))
            total += curves[level, node] * _WEIGHTS[node]
            moment += curves[level, node] * _WEIGHTS[node] * slopes[level, node]
        for node in range(len(_X)):
            curves[level, node] /= total
            slopes[level, node] = curves[level, node] * (slopes[level, node] - moment / total)
    return curves, slopes, shares


@_compiled
def _integrate_twice(table: np.ndarray, backwards: bool) -> None:
    for row in table:
        slope, total = 0.0, 0.0
        for index in range(_NODES):
            node = _NODES - 1 - index if backwards else index
            total += slope * _STEP
            slope, row[node] = slope + row[node], total


@_compiled
def choose(
    values: np.ndarray, levels: np.ndarray, level_of: np.ndarray, priors: np.ndarray, left: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The negative log likelihood, its slopes by `values` and by each trial's prior, and each trial's P(left).

    `levels` are the signed contrasts, each with both signs, and `level_of` indexes them. `left` is 1, 0, or -1 for a
    trial that does not count.
    """
    curves, curve_slopes, shares = _densities(values, levels)
    n_levels, n_cells = len(levels), len(_WIDTHS)
    epsilons, count = shares * values[2] + (1 - shares) * values[3], np.count_nonzero(levels <= 0)
    pooled, sides, ratios = np.zeros((2, len(_X))), np.empty((2, len(_X))), np.empty(len(_X))
    for node in range(len(_X)):
        for level in range(n_levels):
            pooled[0, node] += curves[level, node] * (levels[level] <= 0) / count
            pooled[1, node] += curves[level, node] * (levels[level] >= 0) / count
        for side in range(2):
            sides[side, node] = (1 - values[2 + side]) * pooled[side, node] + values[2 + side] / 2 + 1e-40
        ratios[node] = max(-_MAX_RATIO, min(_MAX_RATIO, np.log(sides[0, node] / sides[1, node])))

    # table[level] becomes P(left) by the prior's log odds, as a sum of one ramp per cell.
    table, masses, halves = np.zeros((n_levels, _NODES)), np.empty((n_levels, n_cells)), np.empty(n_cells)
    for cell in range(n_cells):
        halves[cell] = max(abs(ratios[cell + 1] - ratios[cell]) / 2, _STEP / 8)
        middle = -(ratios[cell + 1] + ratios[cell]) / 2
        for level in range(n_levels):
            mean = (curves[level, cell] + curves[level, cell + 1]) / 2
            masses[level, cell] = _WIDTHS[cell] * ((1 - epsilons[level]) * mean + epsilons[level] / 2)
            for edge in (-1, 1):
                _deposit(
                    table[level],
                    middle + edge * halves[cell],
                    -edge * masses[level, cell] / (2 * halves[cell]),
                )
    _integrate_twice(table, False)

    nll, product, back = 0.0, 1.0, np.zeros((n_levels, _NODES))
    chances, by_prior = np.empty(len(priors)), np.zeros(len(priors))
    for t in range(len(priors)):
        odds = np.log(priors[t] / (1 - priors[t]))
        position = max(-MAX_LOG_ODDS, min(MAX_LOG_ODDS, odds))
        chance, slope = _read(table[level_of[t]], position)
        chances[t] = LAPSE / 2 + (1 - LAPSE) * chance
        if left[t] >= 0:
            product *= chances[t] if left[t] else 1 - chances[t]
            if product < 1e-250:
                nll, product = nll - np.log(product), 1.0
            pull = (1 - LAPSE) / (1 - left[t] - chances[t])
            _deposit(back[level_of[t]], position, pull)
            if position == odds:
                by_prior[t] = pull * slope / (priors[t] * (1 - priors[t]))

    # The same steps backwards, for the gradient.
    _integrate_twice(back, True)
    by_curve, by_ratio, gradient = np.zeros((n_levels, len(_X))), np.zeros(len(_X)), np.zeros(4)
    for cell in range(n_cells):
        middle, half, rise = (
            -(ratios[cell + 1] + ratios[cell]) / 2,
            halves[cell],
            ratios[cell + 1] - ratios[cell],
        )
        for level in range(n_levels):
            (low, low_slope), (high, high_slope) = (
                _read(back[level], middle - half),
                _read(back[level], middle + half),
            )
            by_mass, mass = (low - high) / (2 * half), masses[level, cell]
            by_middle = mass * (low_slope - high_slope) / (2 * half)
            by_half = (
                -mass * ((low_slope + high_slope) / 2 + by_mass) / half * np.sign(rise) * (half > _STEP / 8)
            )
            by_ratio[cell] -= (by_middle + by_half) / 2
            by_ratio[cell + 1] -= (by_middle - by_half) / 2
            for node in (cell, cell + 1):
                by_curve[level, node] += by_mass * _WIDTHS[cell] * (1 - epsilons[level]) / 2
            by_epsilon = by_mass * _WIDTHS[cell] * (1 - curves[level, cell] - curves[level, cell + 1]) / 2
            gradient[2] += shares[level] * by_epsilon
            gradient[3] += (1 - shares[level]) * by_epsilon
    for node in range(len(_X)):
        for side in range(2 * (abs(ratios[node]) < _MAX_RATIO)):
            by_side = (1 - 2 * side) * by_ratio[node] / sides[side, node]
            gradient[2 + side] += by_side * (0.5 - pooled[side, node])
            for level in range(n_levels):
                by_curve[level, node] += (
                    by_side * (1 - values[2 + side]) * ((2 * side - 1) * levels[level] >= 0) / count
                )
    for level in range(n_levels):
        by_log = (by_curve[level] * curve_slopes[level]).sum() / (
            shares[level] * values[0] ** 2 + (1 - shares[level]) * values[1] ** 2
        )
        gradient[0] += by_log * shares[level] * values[0]
        gradient[1] += by_log * (1 - shares[level]) * values[1]
    return nll - np.log(product), gradient, by_prior, chances
