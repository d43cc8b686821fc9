"""Demixed principal components (Kobak et al. 2016) of rates (trial, time, unit) over a grid of cells."""

from functools import reduce
from itertools import combinations

import numpy as np

_ROWS_AT_ONCE = 500


def projectors(shape: tuple[int, ...]) -> dict[tuple[int, ...], np.ndarray]:
    """For each set of factors, the matrix (cell, cell) that keeps its part. The empty set is time's."""
    subsets = [own for size in range(len(shape) + 1) for own in combinations(range(len(shape)), size)]
    means = [np.full((count, count), 1 / count) for count in shape]
    return {
        own: reduce(
            np.kron, (np.eye(len(mean)) - mean if axis in own else mean for axis, mean in enumerate(means))
        )
        for own in subsets
    }


def averaging(levels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The matrix (cell, trial) of cell means, for `levels` (factor, trial) with -1 for a trial that is left out.

    An empty cell gets the sum of the main effects that fits the other cells best.
    """
    cells = np.where((levels >= 0).all(axis=0), np.ravel_multi_index(tuple(levels), shape, "wrap"), -1)
    members = cells == np.arange(np.prod(shape))[:, None]
    means, filled = members / members.sum(axis=1, keepdims=True).clip(1), members.any(axis=1)
    if not filled.all():
        effects = np.hstack(
            [np.eye(count)[own.ravel()] for count, own in zip(shape, np.indices(shape), strict=True)]
        )
        means[~filled] = effects[~filled] @ np.linalg.pinv(effects[filled]) @ means[filled]
    return means


def _centred(means: np.ndarray, rates: np.ndarray) -> np.ndarray:
    cells = np.tensordot(means.astype(rates.dtype), rates, 1).astype(float)
    return cells - cells.mean(axis=(0, 1))


class Demixer:
    """Encoders and decoders for cell means (cell, time, unit), at any regulariser, from one decomposition."""

    def __init__(self, cells: np.ndarray, parts: list[np.ndarray]) -> None:
        self.flat = cells.reshape(-1, cells.shape[2])
        self.parts = [np.tensordot(part, cells, 1).reshape(self.flat.shape) for part in parts]
        left, singular, self.right = np.linalg.svd(self.flat, full_matrices=False)
        self.singular, self.total = (
            np.where(singular > 1e-10 * singular[0], singular, 0),
            np.square(singular).sum(),
        )
        self.mixes = [self.right @ part.T @ left for part in self.parts]

    def axes(self, regulariser: float, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each part, its encoder and decoder (unit, component)."""
        from scipy.linalg import eigh

        gains, found = self.singular / (self.singular**2 + (regulariser * self.total) ** 2 + 1e-300), []
        for mix in self.mixes:
            fitted = mix * np.sqrt(gains * self.singular)
            leading = eigh(fitted @ fitted.T, subset_by_index=(max(len(mix) - count, 0), len(mix) - 1))[1][
                :, ::-1
            ]
            found.append((self.right.T @ leading, self.right.T @ (gains[:, None] * (mix.T @ leading))))
        return found


def choose_regulariser(
    rates: np.ndarray, levels: np.ndarray, shape: tuple[int, ...], count: int, rng: np.random.Generator
) -> float:
    """The one with which a fit to half of each cell's trials best rebuilds the parts of the other half, on average."""
    from .rates import dealt

    parts, errors = list(projectors(shape).values()), np.zeros(18)
    halves = dealt(np.ravel_multi_index(tuple(levels), shape, "wrap"), 2, rng)
    means = [_centred(averaging(np.where(halves == side, levels, -1), shape), rates) for side in (0, 1)]
    scale = np.sqrt(np.square(means[0] + means[1]).sum()) / 2
    # The ridge is the square of the regulariser times the total, so the grid is laid against the size of the data.
    grid = np.geomspace(1e-4, 1, len(errors)) / scale
    for train, test in (means, means[::-1]):
        own, other = Demixer(train, parts), test.reshape(-1, test.shape[2])
        for index, regulariser in enumerate(grid):
            for part, (encoder, decoder) in zip(own.parts, own.axes(regulariser, count), strict=True):
                scores = other @ decoder
                errors[index] += np.square(scores).sum() - 2 * np.vdot(part @ encoder, scores)
    return float(grid[errors.argmin()])


def demix(
    rates: np.ndarray, levels: np.ndarray, shape: tuple[int, ...], regulariser: float, count: int
) -> dict[str, np.ndarray]:
    """The `count` components that explain most, of any part, with their variances as shares of the cell means'."""
    own = Demixer(_centred(averaging(levels, shape), rates), list(projectors(shape).values()))
    axes = own.axes(regulariser, count)
    encoders, decoders = (np.hstack(side) for side in zip(*axes, strict=True))
    scores = own.flat @ decoders
    gains = 2 * ((own.flat @ encoders) * scores).sum(axis=0) - np.square(scores).sum(axis=0)
    best = np.argsort(-gains, kind="stable")[:count]
    # Components are not orthogonal, so what several explain together needs their joint reconstruction.
    missed = [
        np.square(own.flat - scores[:, best[:n]] @ encoders[:, best[:n]].T).sum()
        for n in range(1, len(best) + 1)
    ]
    return {
        "part": best // axes[0][0].shape[1],
        "variance": gains[best] / own.total,
        "cumulative": 1 - np.array(missed) / own.total,
        "encoders": encoders[:, best],
        "decoders": decoders[:, best],
        "scores": scores[:, best].reshape(*shape, rates.shape[1], -1),
        "shares": np.array([np.square(part).sum() for part in own.parts]) / own.total,
        "total": np.array(own.total),
        "pca_share": np.array(np.square(own.singular[:count]).sum() / own.total),
    }


def part_squares(
    products: np.ndarray, draws: list[np.ndarray], shape: tuple[int, ...], parts: np.ndarray
) -> np.ndarray:
    """(draw, part): the sum of squares over what noise would give it, which grows as cells get unequal counts.

    Each draw is levels (factor, trial). The trials' inner `products` make it cheap, and many share a pass over them.
    """
    found, count = [], max(_ROWS_AT_ONCE // int(np.prod(shape)), 1)
    for first in range(0, len(draws), count):
        means = np.array([averaging(levels, shape) for levels in draws[first : first + count]])
        mixed = (means.reshape(-1, len(products)) @ products).reshape(means.shape)
        squares, noise = (
            np.einsum("pab,dab->dp", parts, own @ means.swapaxes(1, 2)) for own in (mixed, means)
        )
        found.append(squares / noise.clip(1e-300))
    return np.concatenate(found)
