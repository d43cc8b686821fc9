"""Fixed points of h ← h + leak (tanh(h W + drive) - h), and limit cycles of any trajectory."""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from trialwise.simd import WIDTH, aligned_zeros, load, padded, spread, store, tanh
from trialwise.work import in_threads

_compiled = numba.njit(
    cache=True, nogil=True, fastmath={"contract", "reassoc", "nsz", "arcp"}, error_model="numpy"
)
#: q below which a point counts as exactly fixed.
EXACT = 1e-20
_MEMORY, _MAX_STEPS = 8, 400


@_compiled
def _dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@_compiled
def _add(target: np.ndarray, factor: float, values: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += np.float32(factor) * values[i]


@_compiled
def _times(vectors: np.ndarray, row: int, matrix: np.ndarray, column: int, total: Any) -> Any:
    other = spread(0.0)
    for inner in range(0, len(matrix), 2):
        total = total + vectors[row, np.uintp(inner)] * load(matrix, inner, column)
        other = other + vectors[row, np.uintp(inner + 1)] * load(matrix, inner + 1, column)
    return total + other


@_compiled
def _residual(work: np.ndarray, matrices: np.ndarray, drive: np.ndarray) -> float:
    """Half the squared norm of tanh(h W + drive) - h for h in row 0 of `work`, and its gradient in row 1.

    `matrices` holds W and its transpose.
    """
    for column in range(0, work.shape[1], WIDTH):
        rate = tanh(_times(work, 0, matrices[0], column, load(drive, 0, column)))
        excess = load(work, 0, column) - rate
        store(work, 1, column, excess)
        store(work, 2, column, excess * (rate * rate - 1.0))
    total = _dot(work[1], work[1]) / 2
    for column in range(0, work.shape[1], WIDTH):
        store(work, 1, column, _times(work, 2, matrices[1], column, load(work, 1, column)))
    return float(total)


@_compiled
def _is_near(state: np.ndarray, others: np.ndarray, radius: float) -> bool:
    for other in others:
        total = np.float32(0)
        for unit in range(len(state)):
            total += (state[unit] - other[unit]) ** 2
        if total < radius**2:
            return True
    return False


@_compiled
def _descend(
    states: np.ndarray,
    entries: np.ndarray,
    matrices: np.ndarray,
    drive: np.ndarray,
    tolerance: float,
    radius: float,
) -> None:
    """L-BFGS from each row of `states`, in place, until it stalls or comes within `radius` of where another did.

    `entries` gets the first point of each path under `tolerance`.
    """
    moves, turns, known = np.zeros((3, _MEMORY, states.shape[1]), np.float32)
    work, weights, shares, n_known = (
        np.zeros((5, states.shape[1]), np.float32),
        np.zeros(_MEMORY),
        np.zeros(_MEMORY),
        0,
    )
    trial, fresh, slope, way = work[0], work[1], work[3], work[4]
    for row in range(len(states)):
        state, count, entered = states[row], 0, False
        for unit in range(len(way)):
            trial[unit] = state[unit]
        value = _residual(work, matrices, drive)
        for unit in range(len(way)):
            slope[unit] = fresh[unit]
        for _ in range(_MAX_STEPS):
            if value < tolerance and not entered:
                entries[row], entered = state, True
            if _is_near(state, known[: min(n_known, _MEMORY)], radius):
                break
            for unit in range(len(way)):
                way[unit] = -slope[unit]
            for past in range(count - 1, max(count - _MEMORY, 0) - 1, -1):
                shares[past % _MEMORY] = weights[past % _MEMORY] * _dot(moves[past % _MEMORY], way)
                _add(way, -shares[past % _MEMORY], turns[past % _MEMORY])
            for past in range(max(count - _MEMORY, 0), count):
                own = past % _MEMORY
                _add(way, shares[own] - weights[own] * _dot(turns[own], way), moves[own])
            promise, size, new = _dot(slope, way), 1.0, value
            if -promise < 1e-6 * value or value < 1e-11:
                break
            while size > 1e-4:
                for unit in range(len(way)):
                    trial[unit] = state[unit] + np.float32(size) * way[unit]
                new = _residual(work, matrices, drive)
                if new < value + 1e-4 * size * promise:
                    break
                size /= 4
            if not new < value:
                break
            own = count % _MEMORY
            for unit in range(len(way)):
                moves[own, unit], turns[own, unit] = trial[unit] - state[unit], fresh[unit] - slope[unit]
                state[unit], slope[unit] = trial[unit], fresh[unit]
            curvature = _dot(moves[own], turns[own])
            weights[own], value, count = 1 / curvature if curvature > 0 else 0.0, new, count + 1
        if not _is_near(state, known[: min(n_known, _MEMORY)], radius):
            known[n_known % _MEMORY], n_known = state, n_known + 1


@dataclass
class System:
    weights: np.ndarray
    drive: np.ndarray
    leak: float

    def step(self, states: np.ndarray) -> np.ndarray:
        """How far each state moves in one bin."""
        return self.leak * (np.tanh(states @ self.weights + self.drive) - states)

    def q(self, states: np.ndarray) -> np.ndarray:
        return np.square(self.step(states)).sum(axis=-1) / 2

    def jacobian(self, state: np.ndarray) -> np.ndarray:
        """Of the next state (rows) by this one (columns)."""
        gains = 1 - np.tanh(state @ self.weights + self.drive) ** 2
        return (1 - self.leak) * np.eye(len(state)) + self.leak * gains[:, None] * self.weights.T

    def polished(self, state: np.ndarray) -> np.ndarray:
        """The nearby minimum of q in double precision, by Levenberg and Marquardt's method."""
        damping, identity, value = 1e-9, np.eye(len(state)), self.q(state)
        for _ in range(60):
            slopes = self.jacobian(state) - identity
            trial = state - np.linalg.solve(
                slopes.T @ slopes + damping * identity, slopes.T @ self.step(state)
            )
            if (new := self.q(trial)) < value:
                state, value, damping, gain = trial, new, max(damping / 5, 1e-14), 1 - new / value
                if gain < 1e-6 or value < 1e-28:
                    break
            elif (damping := damping * 30) > 1e3:
                break
        return state


def _apart(points: np.ndarray, radius: float, kept: np.ndarray) -> np.ndarray:
    """`kept`, then those of `points` in turn that are further than `radius` from all before them."""
    found = list(kept)
    for index in range(len(kept) + len(points)):
        if index == len(found):
            if not len(points):
                break
            found.append(points[0])
        points = points[np.square(points - found[index]).sum(axis=1) > radius**2]
    return np.array(found).reshape(-1, points.shape[1])


def fixed_points(system: System, starts: np.ndarray, tolerance: float, radius: float) -> np.ndarray:
    """The fixed points that descent of q from `starts` finds, then slow points `radius` apart with q < `tolerance`."""
    n_units, width = starts.shape[1], padded(starts.shape[1])
    ends, drive = aligned_zeros(len(starts), width), aligned_zeros(1, width)
    entries, matrices = np.full_like(ends, np.nan), aligned_zeros(2 * width, width).reshape(2, width, width)
    ends[:, :n_units], drive[0, :n_units] = starts, system.drive
    matrices[:, :n_units, :n_units] = system.weights, system.weights.T
    shared = matrices, drive, tolerance / system.leak**2, radius / 10
    parts = (slice(first, first + 250) for first in range(0, len(starts), 250))
    in_threads(lambda rows: _descend(ends[rows], entries[rows], *shared), parts)
    ends, entries = ends[:, :n_units], entries[np.isfinite(entries[:, 0]), :n_units]

    def slowest(points: np.ndarray, limit: float) -> np.ndarray:
        values = system.q(points)
        return points[np.argsort(values)[: np.count_nonzero(values < limit)]].astype(float)

    none = np.empty((0, starts.shape[1]))
    candidates = _apart(slowest(ends, max(4 * tolerance, 1e-10)), radius / 10, none)
    minima = np.array([system.polished(point) for point in candidates]).reshape(-1, starts.shape[1])
    exact = _apart(slowest(minima, EXACT), radius / 1000, none)
    return _apart(slowest(np.concatenate([minima, ends, entries]), tolerance), radius, exact)


def fate(trajectory: np.ndarray) -> tuple[str, float]:
    """The second half of a free run (bin, unit) as 'fixed point', 'cycle' with its period in bins, or 'unsettled'.

    It is a cycle if it comes back through the plane across its last step, within 1% of its extent, at least three
    times, at intervals that agree within 1%, and if the extents of the first and last of those laps do too.
    """
    path = trajectory[len(trajectory) // 2 :].astype(float)
    offsets = path - path[-1]
    distances = np.linalg.norm(offsets, axis=1)
    if distances[len(path) // 2 :].max() < 1e-3:
        return "fixed point", np.nan
    side = offsets @ (path[-1] - path[-2])
    before = np.flatnonzero((side[:-1] < 0) & (side[1:] >= 0))
    part = side[before] / (side[before] - side[before + 1])
    steps = offsets[before + 1] - offsets[before]
    # A chord misses a curved path by a share of its own length.
    near = np.linalg.norm(offsets[before] + part[:, None] * steps, axis=1) < np.maximum(
        0.01 * distances.max(), 0.25 * np.linalg.norm(steps, axis=1)
    )
    times, laps = (before + part)[near], np.split(distances, before[near])[1:-1]
    periods = np.diff(times)
    steady = len(periods) >= 3 and np.ptp(periods) < 0.01 * periods.mean() and times[0] < 1.5 * periods.mean()
    if steady and abs(laps[0].max() / laps[-1].max() - 1) < 0.01:
        return "cycle", float(periods.mean())
    return "unsettled", np.nan
