"""A random forest for tables of a few dozen rows, which a shuffle test fits thousands of times."""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True)
def _best_cut(
    values: np.ndarray, order: np.ndarray, labels: np.ndarray, weights: np.ndarray, right: np.ndarray
) -> tuple[float, float]:
    """The cut of one feature that leaves the least Gini impurity, and a score that is higher the less it leaves."""
    left, total = np.zeros(len(right)), right.sum()
    best, cut, taken, previous = -1.0, 0.0, 0.0, 0.0
    for row in order:
        if weights[row]:
            if taken and values[row] > previous + 1e-7:
                score = 0.0
                for label in range(len(left)):
                    score += left[label] ** 2 / taken + (right[label] - left[label]) ** 2 / (total - taken)
                if score > best:
                    best, cut = score, (previous + values[row]) / 2
            left[labels[row]] += weights[row]
            taken, previous = taken + weights[row], values[row]
    return best, cut


@numba.njit(cache=True, nogil=True)
def forest_votes(
    features: np.ndarray, orders: np.ndarray, labels: np.ndarray, train: np.ndarray, row: int, n_trees: int, depth: int,
    rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    """The class probabilities of one `row` of `features` (feature, row), whose sorting `orders` are given.

    Each tree has a bootstrap sample of `train`, and tries the square root of the number of features at a node. Only
    the branch that the row takes is grown.
    """
    n_features, n_rows = features.shape
    votes, counts, weights = np.zeros(labels.max() + 1), np.zeros(labels.max() + 1), np.zeros(n_rows)
    shuffled = np.arange(n_features)
    for _ in range(n_trees):
        weights[:] = 0
        for _ in range(len(train)):
            weights[train[int(rng.random() * len(train))]] += 1
        for level in range(depth + 1):
            counts[:] = 0
            for other in range(n_rows):
                counts[labels[other]] += weights[other]
            if level == depth or counts.max() == counts.sum():
                break
            best, cut, chosen = -1.0, 0.0, -1
            for tried in range(n_features):
                if tried >= int(n_features**0.5) and chosen >= 0:
                    break
                pick = tried + int(rng.random() * (n_features - tried))
                shuffled[tried], shuffled[pick] = shuffled[pick], shuffled[tried]
                score, own = _best_cut(
                    features[shuffled[tried]], orders[shuffled[tried]], labels, weights, counts
                )
                if score > best:
                    best, cut, chosen = score, own, shuffled[tried]
            if chosen < 0:
                break
            for other in range(n_rows):
                weights[other] *= (features[chosen, other] <= cut) == (features[chosen, row] <= cut)
        for label in range(len(votes)):
            votes[label] += counts[label] / counts.sum() / n_trees
    return votes
