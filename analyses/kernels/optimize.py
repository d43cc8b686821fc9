"""Thousands of small bounded minimisations at once.

All advance together, so one call of the cost serves them all. Each takes BFGS steps that are exact within its box.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numba
import numpy as np

if TYPE_CHECKING:
    from trialwise.simulation.agents.variants import Variant

#: From values (problem, parameter) and each problem's data set and variant: the slopes, then the cost, in each row.
Cost = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
_MAX_CALLS, _TOLERANCE = 400, 1e-6
#: On a surface that is rugged enough to need screening, so many more starts lie near the best point so far.
_HOPS = 4
#: Where in their plausible ranges redrawn parameters start.
_REDRAWS = (0.0, 0.5, 1.0)
# The columns of a problem's state.
_VALUE, _SIZE, _STEPS, _QUIET = range(4)


@_compiled
def _box_step(
    curvature: np.ndarray,
    slope: np.ndarray,
    x: np.ndarray,
    box: np.ndarray,
    step: np.ndarray,
    work: np.ndarray,
) -> None:
    """Newton's step, in which each variable that meets a bound stays there while the others go on."""
    count, free, way = 0, work[-2], work[-1]
    for i in range(len(x)):
        step[i] = 0
        if (x[i] > box[0, i] or slope[i] < 0) and (x[i] < box[1, i] or slope[i] > 0):
            free[count], count = i, count + 1
    while count:
        for a in range(count):
            way[a] = -slope[int(free[a])]
            for j in range(len(x)):
                way[a] -= curvature[int(free[a]), j] * step[j]
            for b in range(a + 1):
                total = curvature[int(free[a]), int(free[b])]
                for k in range(b):
                    total -= work[a, k] * work[b, k]
                work[a, b] = np.sqrt(max(total, 1e-12)) if a == b else total / work[b, b]
            for k in range(a):
                way[a] -= work[a, k] * way[k]
            way[a] /= work[a, a]
        part, blocked = 1.0, -1
        for a in range(count - 1, -1, -1):
            for k in range(a + 1, count):
                way[a] -= work[k, a] * way[k]
            way[a] /= work[a, a]
            room = box[int(way[a] > 0), int(free[a])] - x[int(free[a])] - step[int(free[a])]
            if abs(room) < part * abs(way[a]):
                part, blocked = abs(room / way[a]), a
        for a in range(count):
            step[int(free[a])] += part * way[a]
        if blocked < 0:
            return
        free[blocked], count = free[count - 1], count - 1


@_compiled
def _update(
    curvature: np.ndarray, move: np.ndarray, change: np.ndarray, pushed: np.ndarray, first: bool
) -> None:
    """BFGS with Powell's damping, which keeps the curvature positive."""
    seen, assumed = 0.0, 0.0
    for i in range(len(move)):
        pushed[i] = 0
        for j in range(len(move)):
            pushed[i] += curvature[i, j] * move[j]
        seen, assumed = seen + move[i] * change[i], assumed + move[i] * pushed[i]
    if not assumed > 0:
        return
    scale = seen / assumed if first and seen > 0 else 1.0
    assumed *= scale
    share = 1.0 if seen >= 0.2 * assumed else 0.8 * assumed / (assumed - seen)
    for i in range(len(move)):
        pushed[i] *= scale
        change[i] = share * change[i] + (1 - share) * pushed[i]
    seen = share * seen + (1 - share) * assumed
    for i in range(len(move)):
        for j in range(len(move)):
            curvature[i, j] = (
                scale * curvature[i, j] + change[i] * change[j] / seen - pushed[i] * pushed[j] / assumed
            )


@_compiled
def _advance(
    rows: np.ndarray,
    costs: np.ndarray,
    trial: np.ndarray,
    held: np.ndarray,
    state: np.ndarray,
    curvatures: np.ndarray,
    boxes: np.ndarray,
) -> np.ndarray:
    """Take in the `costs` at each row's `trial` point and set its next one. Returns which rows go on.

    `held` is (problem, 3, variable): the best point, the slope there, and the step from it.
    """
    n = trial.shape[1]
    going, work, spare = np.ones(len(rows), np.bool_), np.zeros((n + 2, n)), np.zeros((3, n))
    for index, row in enumerate(rows):
        x, slope, step, own, new = held[row, 0], held[row, 1], held[row, 2], state[row], costs[index, n]
        promise = 0.0
        for i in range(n):
            promise += slope[i] * step[i] * own[_SIZE]
        if new <= own[_VALUE] + 1e-4 * promise:
            norm = 1e-8
            for i in range(n):
                spare[0, i], spare[1, i] = trial[row, i] - x[i], costs[index, i] - slope[i]
                x[i], slope[i], norm = trial[row, i], costs[index, i], norm + costs[index, i] ** 2
            if own[_STEPS]:
                _update(curvatures[row], spare[0], spare[1], spare[2], own[_STEPS] == 1)
            else:
                for i in range(n):
                    curvatures[row, i, i] = 4 * np.sqrt(norm)
            own[_QUIET] = own[_QUIET] + 1 if own[_VALUE] - new < _TOLERANCE else 0
            own[_VALUE], own[_STEPS] = new, own[_STEPS] + 1
            _box_step(curvatures[row], slope, x, boxes[row], step, work)
            longest = 1e-300
            for i in range(n):
                longest = max(longest, abs(step[i]))
            own[_SIZE] = min(1.0, 1 / longest)
            going[index] = own[_QUIET] < 3 and longest > 1e-12
        else:
            ratio = -0.5 * promise / (new - own[_VALUE] - promise)
            own[_SIZE] *= min(ratio, 0.5) if ratio > 0.1 else 0.1
            going[index] = -promise > _TOLERANCE / 100
        for i in range(n):
            point = x[i] + own[_SIZE] * step[i]
            trial[row, i] = (
                boxes[row, 0, i]
                if point < boxes[row, 0, i] + 1e-12
                else boxes[row, 1, i]
                if point > boxes[row, 1, i] - 1e-12
                else point
            )
    return going


def minimize(
    cost: Callable[[np.ndarray, np.ndarray], np.ndarray], starts: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The minima and their values from `starts` (problem, variable), within `boxes` (problem, 2, variable).

    `cost(points, rows)` gives the slopes and then the value for those problems. A step is at most 1 in each variable.
    """
    (count, n), trial = starts.shape, starts.clip(boxes[:, 0], boxes[:, 1])
    held, state, curvatures, rows = (
        np.zeros((count, 3, n)),
        np.zeros((count, 4)),
        np.zeros((count, n, n)),
        np.arange(count),
    )
    held[:, 0], state[:, _VALUE] = trial, np.inf
    for _ in range(_MAX_CALLS):
        if not len(rows):
            break
        rows = rows[
            _advance(
                rows, np.ascontiguousarray(cost(trial[rows], rows)), trial, held, state, curvatures, boxes
            )
        ]
    return held[:, 0], state[:, _VALUE]


class _Search:
    """Variants of one model in the coordinates of the search, in which a step of 1 is large for every parameter."""

    def __init__(self, variants: Sequence["Variant"], cost: Cost) -> None:
        parameters, self.cost = variants[0].parameters, cost
        self.logged = np.array([own.log_offset is not None for own in parameters])
        self.offset = np.array([own.log_offset or 0 for own in parameters])
        self.bounds = np.array([(own.low, own.high) for own in parameters], dtype=float).T
        self.plausible = np.array([own.plausible for own in parameters], dtype=float).T
        self.width = np.where(self.logged, 1, np.ptp(self.plausible, axis=0) / 2)
        self.free, self.source, self.sign, self.shift = (
            np.array([getattr(own, name) for own in variants])
            for name in ("free", "source", "sign", "offset")
        )

    def inward(self, values: np.ndarray) -> np.ndarray:
        return np.where(
            self.logged, np.log(np.where(self.logged, values + self.offset, 1)), values / self.width
        )

    def outward(self, x: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters' values, and the slope of each free one by its coordinate."""
        slopes = np.where(self.logged, np.exp(x), self.width)
        values = np.where(self.logged, slopes - self.offset, x * self.width).clip(*self.bounds)
        return self.shift[kinds] + self.sign[kinds] * np.take_along_axis(
            values, self.source[kinds], 1
        ), slopes * self.free[kinds]

    def run(self, starts: np.ndarray, sets: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def cost(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            values, slopes = self.outward(x, own := kinds[rows])
            out = self.cost(values, sets[rows], own)
            targets = self.source[own] + x.shape[1] * np.arange(len(x))[:, None]
            out[:, :-1] = slopes * np.bincount(
                targets.ravel(), (out[:, :-1] * self.sign[own]).ravel(), x.size
            ).reshape(x.shape)
            return out

        x, costs = minimize(cost, starts, self.inward(self.bounds) * self.free[kinds][:, None])
        values = self.outward(x, kinds)[0]
        for bound in self.bounds:
            values = np.where(np.abs(values - bound) < 1e-12 * (1 + np.abs(bound)), bound, values)
        return values, costs


def _lowest(costs: np.ndarray, size: int) -> np.ndarray:
    """The place of the lowest in each run of `size`."""
    return costs.reshape(-1, size).argmin(axis=1) + np.arange(0, len(costs), size)


def fit_variants(
    cost: Cost,
    variants: Sequence["Variant"],
    n_sets: int,
    n_starts: int,
    seed: int,
    given: np.ndarray | None = None,
    screened: int = 1,
    redrawn: slice = slice(0),
) -> tuple[np.ndarray, np.ndarray]:
    """The best values (set, variant, parameter) and costs of variants of one model, on each of several data sets.

    Each start is the best of `screened` points of one Latin hypercube, unless starts are `given` (set, variant, start,
    parameter). A fit is then restarted from its own optimum and from that of any variant within it that did better, so
    that none ends worse than one it contains. The `redrawn` parameters have local optima of their own, and get further
    starts with the others at their best.
    """
    search, rng, n = _Search(variants, cost), np.random.default_rng(seed), len(variants[0].parameters)
    (low, high), count = search.inward(search.plausible), n_starts * screened
    cube = (rng.permuted(np.tile(np.arange(count), (n, 1)), axis=1).T + rng.random((count, n))) / count
    sets, kinds, places = np.indices((n_sets, len(variants), count)).reshape(3, -1)
    starts = (low + cube * (high - low))[places] if given is None else search.inward(given.reshape(-1, n))
    if screened > 1:
        kept = _lowest(cost(search.outward(starts, kinds)[0], sets, kinds)[:, -1], screened)
        sets, kinds, starts = sets[kept], kinds[kept], starts[kept]
    values, costs = search.run(starts, sets, kinds)
    best = _lowest(costs, n_starts)
    values, costs = values[best].reshape(n_sets, -1, n), costs[best].reshape(n_sets, -1)
    sets, kinds = np.indices(costs.shape).reshape(2, -1)

    def keep_better(starts: np.ndarray) -> None:
        found, reached = search.run(starts, sets, kinds)
        better = reached.reshape(costs.shape) < costs
        values[better], costs[better] = found[better.ravel()], reached[better.ravel()]

    for shares in _REDRAWS if low[redrawn].size else ():
        near = search.inward(values.reshape(-1, n))
        near[:, redrawn] = (low + shares * (high - low))[redrawn]
        keep_better(near)
    for _ in range(_HOPS if screened > 1 else 0):
        keep_better(search.inward(values.reshape(-1, n)) + 0.5 * rng.standard_normal(n))
    due = np.ones(costs.shape, dtype=bool)
    for _ in range(len(variants) + 1):
        inside = np.stack(
            [np.isclose(own.complete(values), values, 0, 1e-12).all(axis=2) for own in variants], axis=1
        )
        offers = np.where(inside, costs[:, None], np.inf)
        sets, kinds = np.nonzero(due | (offers.min(axis=2) < costs - 1e-9))
        starts, due = search.inward(values[sets, offers.argmin(axis=2)[sets, kinds]]), np.zeros_like(due)
        values[sets, kinds], costs[sets, kinds] = search.run(starts, sets, kinds)
    return values, costs


def at_bounds(variant: "Variant", values: np.ndarray) -> str:
    """The names of the free parameters that ended at a bound."""
    rows = zip(variant.parameters, variant.free, values.tolist(), strict=True)
    return " ".join(
        own.name for own, free, value in rows if free and not own.low + 1e-7 < value < own.high - 1e-7
    )
