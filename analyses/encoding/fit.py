"""Penalised likelihood with the smoothing chosen by REML, and what follows from a fit."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack

from .design import MI_BINS, Design

_MAX_ROUNDS, _MAX_UPDATES = 30, 60


@dataclass
class Fit:
    """`information` is X'WX over the scale, and `covariance` the inverse of that plus the diagonal `penalty`."""

    design: Design
    beta: np.ndarray
    information: np.ndarray
    penalty: np.ndarray
    covariance: np.ndarray
    predictor: np.ndarray
    scale: float
    converged: bool


def _factor(information: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    total = np.array(information, order="F")
    total[np.diag_indices(len(total))] += penalty
    factor, failed = lapack.dpotrf(total, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the penalised information is not positive definite")
    return factor


class _Smoothing:
    """Two weights per term, on its roughness and on what has none, by the updates of Fellner and Schall."""

    def __init__(self, design: Design) -> None:
        roughness = np.concatenate([[], *(term.roughness for term in design.terms)])
        owners = np.repeat(np.arange(len(design.terms)), [len(term.roughness) for term in design.terms])
        self.group = np.unique(2 * owners + (roughness == 0), return_inverse=True)[1]
        self.shape, self.logs = np.where(roughness > 0, roughness, 1), np.empty(0)

    def penalty(self) -> np.ndarray:
        return np.r_[0, self.shape * np.exp(self.logs)[self.group]]

    def fit(self, information: np.ndarray, target: np.ndarray, tolerance: float) -> np.ndarray:
        """Settle the weights for the working model whose solution is (information + penalty)⁻¹ target."""
        if not len(self.group):
            return self.penalty()
        own, counts = information.diagonal()[1:] + 1e-9 * information[0, 0], np.bincount(self.group)
        level = np.log(np.bincount(self.group, own) / np.bincount(self.group, self.shape))
        top = np.log(np.bincount(self.group, own / self.shape)) + 7
        self.logs = self.logs if len(self.logs) else level
        boost, last = np.ones(len(counts)), np.zeros(len(counts))
        for _ in range(_MAX_UPDATES):
            penalty = self.penalty()
            root = lapack.dtrtri(_factor(information, penalty), overwrite_c=True)[0]
            beta = root @ (target @ root)
            freedom = (
                counts - np.bincount(self.group, (penalty * np.einsum("ij,ij->i", root, root))[1:])
            ).clip(1e-12)
            step = np.log(freedom / np.bincount(self.group, (penalty * beta**2)[1:]).clip(1e-100))
            # A weight that keeps going one way goes faster, since those of absent terms have far to go.
            boost, last = np.where(step * last > 0, np.minimum(1.4 * boost, 3), 1), step
            before, self.logs = self.logs, (self.logs + (boost * step).clip(-3, 3)).clip(level - 11, top)
            moved = self.logs - before
            if (np.abs(moved) * np.minimum(freedom, 1) < tolerance).all() and moved.min() > -0.5:
                break
        return self.penalty()


def _finished(
    design: Design,
    beta: np.ndarray,
    information: np.ndarray,
    penalty: np.ndarray,
    scale: float,
    converged: bool,
) -> Fit:
    upper = lapack.dpotri(_factor(information, penalty))[0]
    return Fit(
        design, beta, information, penalty, upper + np.triu(upper, 1).T, design.times(beta), scale, converged
    )


def fit_poisson(design: Design, counts: np.ndarray, used: np.ndarray) -> Fit:
    """`counts` is (trial, bin), and `used` marks the trials to fit.

    Gradients are exact throughout. The information comes from a sample of the bins until the fit has settled.
    """
    mask, smoothing = used[:, None].astype(float), _Smoothing(design)
    beta, observed = np.r_[np.log(counts[used].mean()), np.zeros(design.size - 1)], counts * mask
    eta, stride = (
        design.times(beta),
        int(np.clip(counts[used].size // (40 * design.size), 1, min(8, counts.shape[1]))),
    )
    rates, settled = np.exp(eta) * mask, False
    for _ in range(_MAX_ROUNDS):
        information, slope, start = design.gram(rates, stride), design.transposed(observed - rates), eta
        penalty = smoothing.fit(information, information @ beta + slope, 0.03 if stride == 1 else 0.2)
        factor, value = (
            _factor(information, penalty),
            np.vdot(observed, eta) - rates.sum() - penalty @ beta**2 / 2,
        )
        for _ in range(8):
            step = lapack.dpotrs(factor, slope - penalty * beta)[0]
            promise, change = step @ (slope - penalty * beta), design.times(step)
            for size in 0.5 ** np.arange(14):
                trial, moved = eta + size * change, beta + size * step
                fresh = np.exp(trial.clip(max=30)) * mask
                if (new := np.vdot(observed, trial) - fresh.sum() - penalty @ moved**2 / 2) >= value:
                    beta, eta, rates, value = moved, trial, fresh, new
                    break
            if promise < (1e-3 if stride == 1 else 1) or size < 0.2:
                break
            slope = design.transposed(observed - rates)
        # How far the weights of the information are from the present ones.
        shift = np.sqrt(np.vdot(rates + np.exp(start) * mask, np.square(eta - start)) / 2 / rates.sum())
        if settled := stride == 1 and shift < 0.05 and promise < 0.1:
            break
        stride = 1 if shift < 0.1 else stride
    return _finished(design, beta, information, penalty, 1, bool(settled))


def fit_gaussian(design: Design, values: np.ndarray, used: np.ndarray, gram: np.ndarray) -> Fit:
    """`gram` is X'X over the `used` trials, which all units share."""
    mean, smoothing = values[used].mean(), _Smoothing(design)
    centred = (values - mean) * used[:, None]
    target, scale, settled = design.transposed(centred), centred[used].var(), False
    for _ in range(_MAX_ROUNDS):
        penalty = smoothing.fit(gram / scale, target / scale, 0.03)
        root = lapack.dtrtri(_factor(gram / scale, penalty))[0]
        beta, freedom = root @ (target @ root) / scale, design.size - penalty @ np.square(root).sum(axis=1)
        residual = np.square(centred - design.times(beta))[used].sum() / max(centred[used].size - freedom, 1)
        if settled := abs(np.log((residual + 1e-300) / scale)) < 0.01:
            break
        scale = max(residual, 1e-12 * centred[used].var())
    beta[0] += mean
    return _finished(design, beta, gram / scale, penalty, scale, bool(settled))


def term_tests(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Each term's degrees of freedom and p, by the test of Wood (2013), Biometrika 100:221."""
    shrunk = fit.covariance * fit.penalty
    freedom, ranks = 1 - shrunk.diagonal(), 1 - np.einsum("ij,ji->i", shrunk, shrunk)
    edf, p = np.zeros((2, len(fit.design.slices)))
    for index, own in enumerate(fit.design.slices):
        block = (
            fit.information[own, own]
            - np.outer(fit.information[0, own], fit.information[0, own]) / fit.information[0, 0]
        )
        values, vectors = np.linalg.eigh(block)
        root = (vectors * np.sqrt(values.clip(0))).T
        values, vectors = (
            part[..., ::-1] for part in np.linalg.eigh(root @ fit.covariance[own, own] @ root.T)
        )
        usable = values > max(1e-12 * values[0], 1e-300)
        scores = np.r_[(fit.beta[own] @ root.T @ vectors)[usable] / np.sqrt(values[usable]), 0, 0]
        rank = float(np.clip(ranks[own].sum(), 1, max(usable.sum(), 1)))
        whole, part = int(rank), rank % 1
        # The cross term's sign is that of two eigenvectors, which is arbitrary, so both count alike.
        cross = np.sqrt(2 * part * (1 - part)) * scores[whole - 1] * scores[whole] * np.array([-1, 1])
        statistics = np.square(scores[:whole]).sum() + part * scores[whole] ** 2 + cross
        edf[index], p[index] = freedom[own].sum(), special.chdtrc(rank, statistics.clip(0)).mean()
    return edf, p


def pseudo_r2(observed: np.ndarray, predictor: np.ndarray, poisson: bool) -> float:
    """1 less the deviance over that of the mean of the same bins."""
    if not observed.size or not np.ptp(observed):
        return np.nan
    if poisson:
        own, null = (
            special.kl_div(observed, rate).sum() for rate in (np.exp(predictor.clip(max=30)), observed.mean())
        )
        return float(1 - own / null)
    return float(1 - np.square(observed - predictor).mean() / observed.var())


def _poisson_entropy(means: np.ndarray) -> np.ndarray:
    counts = np.arange(min(means.max(), 1e3) * 2 + 40)[:, None]
    exact = special.entr(np.exp(special.xlogy(counts, means) - means - special.gammaln(counts + 1))).sum(
        axis=0
    )
    return np.where(means < 1e3, exact, np.log(2 * np.pi * np.e * means.clip(1)) / 2)


def mutual_information(fit: Fit, poisson: bool, rng: np.random.Generator) -> np.ndarray:
    """Bits per bin between each term's covariate, or the lag from its events, and the modelled activity.

    It is marginal, so correlated covariates add to it. History and coupling have none.
    """
    design, means = fit.design, fit.predictor
    if poisson:
        # The posterior variance of each bin's log rate, from a few draws.
        draws = lapack.dtrtrs(_factor(fit.information, fit.penalty), rng.standard_normal((design.size, 8)))[0]
        means = np.exp((means + sum(np.square(design.times(draw)) for draw in draws.T) / 16).clip(max=30))
    lagged, bits = iter(zip(design.by_lag(means), design.by_lag(np.ones(design.shape)), strict=True)), []
    for term in design.terms:
        if term.impulses:
            sums, counts = (own[: len(term.x)] for own in next(lagged))
            levels = np.arange(len(term.x)) * MI_BINS // len(term.x)
        else:
            levels, sums = term.levels, means.reshape(len(term.levels), -1).sum(axis=1)
            counts = np.full(len(levels), means.size / len(levels))
        sums, counts = (np.bincount(levels + 1, own)[1:] for own in (sums, counts))
        if term.kind in ("history", "coupling") or not counts.any():
            bits.append(np.nan)
            continue
        shares, rates = counts[counts > 0] / counts.sum(), sums[counts > 0] / counts[counts > 0]
        if poisson:
            bits.append(_poisson_entropy(np.array([shares @ rates]))[0] - shares @ _poisson_entropy(rates))
        else:
            between = shares @ np.square(rates - shares @ rates)
            bits.append(np.log1p(between / max(means.var() + fit.scale - between, fit.scale)) / 2)
    return np.array(bits).clip(0) / np.log(2)
