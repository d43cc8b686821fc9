"""Tangling of one population's trajectories, and the likeness of two populations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trialwise.work import in_threads, n_workers

#: Two blocks of this side stay in the second cache.
_BLOCK = 320


def _distance_factors(values: np.ndarray, offset: float) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices whose product is the squared distance between rows, plus `offset`."""
    centred = (values - values.mean(axis=0, dtype=float).astype(values.dtype)).astype(np.float32)
    norms, ones = np.einsum("ij,ij->i", centred, centred)[:, None], np.ones((len(values), 1), np.float32)
    return np.hstack([centred, norms + np.float32(offset), ones]), np.hstack([-2 * centred, ones, norms])


def tangling(states: np.ndarray, velocities: np.ndarray, epsilon: float) -> np.ndarray:
    """Q(t), the largest |v(t) - v(u)|² / (|x(t) - x(u)|² + epsilon) over all u (Russo et al. 2018)."""
    (x_left, x_right), (v_left, v_right) = (
        _distance_factors(states, epsilon),
        _distance_factors(velocities, 0),
    )
    blocks, count = [slice(first, first + _BLOCK) for first in range(0, len(states), _BLOCK)], n_workers(None)

    def scan(worker: int) -> np.ndarray:
        best = np.zeros(len(states), np.float32)
        for index in range(worker, len(blocks), count):
            rows = blocks[index]
            for columns in blocks[index:]:
                ratios = v_left[rows] @ v_right[columns].T
                ratios /= x_left[rows] @ x_right[columns].T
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
