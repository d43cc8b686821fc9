"""Cross-validated linear discriminant analysis, from sums that the folds share."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from trialwise.work import in_threads

from .rates import z_scored

#: Directions with less spread than this, in standard deviations, are left out, as scikit-learn does.
_TOLERANCE = 1e-4


def _whitened(
    covariance: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The class means (direction, class) where the covariance is white, and the way from there back to weights."""
    spread = np.sqrt(covariance.diagonal())[:, None]
    correlation = covariance / spread / spread.T
    if not lapack.dpotrf(correlation - _TOLERANCE**2 * np.eye(len(spread)), clean=False, overwrite_a=True)[1]:
        upper = lapack.dpotrf(correlation, overwrite_a=True)[0]
        return lapack.dtrtrs(upper, means.T / spread, trans=1)[
            0
        ], lambda w: lapack.dtrtrs(upper, w)[0] / spread
    values, vectors = np.linalg.eigh(correlation)
    basis = vectors[:, values > _TOLERANCE**2] / np.sqrt(values[values > _TOLERANCE**2]) / spread
    return basis.T @ means.T, lambda weights: basis @ weights


def discriminant(
    scatter: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    shrinkage: float = 0,
    n_features: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (feature, class) and offsets, from the samples' X'X and each class's sum and count.

    `shrinkage` pulls the covariance towards a multiple of the identity in `n_features` dimensions.
    """
    total, means = counts.sum(), sums / np.maximum(counts, 1)[:, None]
    priors, covariance = counts / total, (scatter - sums.T @ means) / total
    with np.errstate(divide="ignore"):
        offsets, weights = np.log(priors), np.zeros(sums.T.shape)
    floor = 1e-11 * scatter.diagonal() / total
    if shrinkage:
        target = covariance.trace() / (n_features or len(covariance))
        covariance = (1 - shrinkage) * covariance + shrinkage * target * np.eye(len(covariance))
    if (used := covariance.diagonal() > floor).any():
        centre = (priors @ means)[used]
        white, back = _whitened(
            covariance if used.all() else covariance[np.ix_(used, used)], means[:, used] - centre
        )
        weighted = white * np.sqrt(priors)
        values, vectors = np.linalg.eigh(weighted.T @ weighted)
        kept = values > _TOLERANCE**2 * values[-1]
        between = weighted @ vectors[:, kept] / np.sqrt(values[kept])
        white = between @ (between.T @ white)
        weights[used] = back(white)
        offsets += -0.5 * np.square(white).sum(axis=0) - centre @ weights[used]
    return weights, offsets


class TimeDecoder:
    """Decoders of the class of each bin of `rates` (trial, time, unit), where a class is `size` adjacent bins.

    Each fold has one decoder for each row of `trained_on` (decoder, kind), fitted on the other folds' trials of those
    kinds. `units` gives the units that a fold may use, from its training trials.
    """

    def __init__(
        self,
        rates: np.ndarray,
        size: int,
        kinds: np.ndarray,
        folds: np.ndarray,
        trained_on: np.ndarray,
        shrinkage: float = 0,
        units: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.rates, self.size, self.shrinkage, self.kinds, self.folds = rates, size, shrinkage, kinds, folds
        n_trials, n_bins, n_units = rates.shape
        self.trained_on, self.centre = trained_on, rates[0, 0].astype(float)
        self.sums = np.empty((n_trials, n_bins // size, n_units))
        self.scatters = np.zeros((folds.max() + 1, trained_on.shape[1], n_units, n_units))

        def add_up(cell: tuple[int, int]) -> None:
            fold, kind = cell
            rows = np.flatnonzero((folds == fold) & (kinds == kind))
            for part in np.array_split(rows, min(-(-len(rows) * n_bins // 2048), len(rows))):
                values = rates[part] - self.centre
                self.sums[part] = values.reshape(len(part), -1, size, n_units).sum(axis=2)
                values = values.reshape(-1, n_units)
                self.scatters[fold, kind] += values.T @ values

        in_threads(add_up, set(zip(folds, kinds, strict=True)))
        self.scatters = self.scatters.sum(axis=0) - self.scatters
        self.units = [units(folds != fold) if units else None for fold in range(len(self.scatters))]

    def predict(self, shifts: np.ndarray | None = None) -> np.ndarray:
        """Classes (decoder, trial, time), or -1 without training trials. `shifts` turns each trial's labels round."""
        (n_trials, n_bins, n_units), n_classes = self.rates.shape, self.sums.shape[1]
        sums = self.sums
        if shifts is not None:
            sums = sums[np.arange(n_trials)[:, None], (np.arange(n_classes) - shifts[:, None]) % n_classes]
        n_kinds = self.trained_on.shape[1]
        members = (self.folds != np.arange(len(self.scatters))[:, None, None]) & (
            self.kinds == np.arange(n_kinds)[:, None]
        )
        totals, out = (
            np.tensordot(members, sums, 1),
            np.full((len(self.trained_on), n_trials, n_bins), -1, np.int16),
        )

        def run_fold(fold: int) -> None:
            fitted, models, units = [], [], self.units[fold]
            for index, kinds in enumerate(self.trained_on):
                if (count := members[fold, kinds].sum() * self.size) > 1:
                    scatter, own = self.scatters[fold, kinds].sum(axis=0), totals[fold, kinds].sum(axis=0)
                    if units is not None:
                        scatter, own = scatter * np.outer(units, units), own * units
                    n_used = None if units is None else units.sum()
                    models.append(
                        discriminant(scatter, own, np.full(n_classes, count), self.shrinkage, n_used)
                    )
                    fitted.append(index)
            if not models:
                return
            weights, offsets = (np.concatenate(parts, axis=-1) for parts in zip(*models, strict=True))
            rows = np.flatnonzero(self.folds == fold)
            for part in np.array_split(rows, min(-(-len(rows) * n_bins // 2048), len(rows))):
                scores = (self.rates[part] - self.centre).reshape(-1, n_units) @ weights
                scores += offsets
                classes = scores.reshape(len(part), n_bins, len(models), n_classes).argmax(axis=3)
                out[np.array(fitted)[:, None], part] = classes.transpose(2, 0, 1)

        in_threads(run_fold, range(len(self.units)))
        return out


def predict_labels(
    values: np.ndarray, labels: np.ndarray, tested: np.ndarray, shrinkage: float
) -> np.ndarray:
    """The classes of the `tested` rows of `values` (trial, unit), for each labelling in `labels` (labelling, trial).

    Units are z-scored on the other rows, which alone are fitted.
    """
    values = values.astype(float)
    values = values[:, z_scored(values[~tested], 0).any(axis=0)]
    values = (values - values[~tested].mean(axis=0)) / values[~tested].std(axis=0)
    n_features = values.shape[1]
    if shrinkage and n_features > (~tested).sum():
        # The weights lie in the span of the training trials, which is the smaller space.
        values = values @ np.linalg.qr(values[~tested].T)[0]
    train, out = values[~tested], []
    scatter = train.T @ train
    for own in labels[:, ~tested]:
        members = own == np.arange(labels.max() + 1)[:, None]
        weights, offsets = discriminant(
            scatter, members @ train, members.sum(axis=1), shrinkage, n_features or 1
        )
        out.append((values[tested] @ weights + offsets).argmax(axis=1))
    return np.array(out)
