"""Tangling of one population's trajectories, and the likeness of two populations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trialwise.work import in_threads, n_workers

#: Two blocks of this side stay in the second cache.
_BLOCK = 320


def _with_norms(values: np.ndarray) -> np.ndarray:
    """Each row centred, followed by 1 and by its squared norm."""
    rows = np.ones((len(values), values.shape[1] + 2), np.float32)
    centred = np.subtract(values, values.mean(axis=0, dtype=float), out=rows[:, :-2])
    rows[:, -1] = np.einsum("ij,ij->i", centred, centred)
    return rows


def _partner(rows: np.ndarray, offset: float) -> np.ndarray:
    """What multiplies rows of `_with_norms` into their squared distances from these, plus `offset`."""
    return np.hstack([-2 * rows[:, :-2], rows[:, -1:] + np.float32(offset), rows[:, -2:-1]])


def tangling(states: np.ndarray, velocities: np.ndarray, epsilon: float) -> np.ndarray:
    """Q(t), the largest |v(t) - v(u)|² / (|x(t) - x(u)|² + epsilon) over all u (Russo et al. 2018)."""
    x, v = _with_norms(states), _with_norms(velocities)
    blocks, count = [slice(first, first + _BLOCK) for first in range(0, len(states), _BLOCK)], n_workers(None)

    def scan(worker: int) -> np.ndarray:
        best = np.zeros(len(states), np.float32)
        for index in range(worker, len(blocks), count):
            rows = blocks[index]
            x_rows, v_rows = _partner(x[rows], epsilon), _partner(v[rows], 0)
            for columns in blocks[index:]:
                ratios = v_rows @ v[columns].T
                ratios /= x_rows @ x[columns].T
                np.maximum(best[rows], ratios.max(axis=1), out=best[rows])
                np.maximum(best[columns], ratios.max(axis=0), out=best[columns])
        return best

    return np.max(in_threads(scan, range(count)), axis=0)


@dataclass
class Shape:
    """A population's mean states (sample, unit), up to their rotation, scale and origin."""

    states: np.ndarray

    @cached_property
    def scores(self) -> np.ndarray:
        centred = self.states - self.states.mean(axis=0, dtype=float)
        if centred.shape[1] > len(centred):
            centred = np.transpose(np.linalg.qr(centred.T, "r"))
        return centred / (np.linalg.norm(centred) or np.nan)

    @cached_property
    def gram(self) -> np.ndarray:
        return self.scores @ self.scores.T

    @cached_property
    def distances(self) -> np.ndarray:
        """Euclidean, centred and scaled over all pairs of different samples."""
        norms = self.gram.diagonal()
        distances = np.sqrt((norms + norms[:, None] - 2 * self.gram).clip(0))
        distances -= distances.sum() / (len(norms) * (len(norms) - 1))
        np.fill_diagonal(distances, 0)
        return distances / np.linalg.norm(distances)

    def likeness(self, other: "Shape", order: np.ndarray | None = None) -> np.ndarray:
        """Linear CKA, the cosine of the Procrustes angle, and RSA, with the other's samples in `order`."""
        rows = np.arange(len(self.states)) if order is None else order
        cross = self.scores.T @ other.scores[rows]
        if not np.isfinite(cross).all():
            return np.full(3, np.nan)
        cka = np.square(cross).sum() / np.linalg.norm(self.gram) / np.linalg.norm(other.gram)
        squares = np.linalg.eigvalsh(cross @ cross.T if len(cross) < cross.shape[1] else cross.T @ cross)
        rsa = np.vdot(self.distances, other.distances[np.ix_(rows, rows)])
        return np.array([cka, np.sqrt(squares[squares > 1e-15 * squares[-1]]).sum(), rsa])
