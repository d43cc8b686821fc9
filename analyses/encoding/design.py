"""A design matrix that is never held whole.

Kernels of events and spikes are sums over impulses, so a product with the design costs a pass over the impulses.
Rows are built a few trials at a time, only for the Gram matrix.
"""

from dataclasses import dataclass, field

import numba
import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import get_blas_funcs

_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")
_ROWS_AT_ONCE = 1600
MI_BINS = 15


def splines(x: np.ndarray, n_knots: int) -> tuple[np.ndarray, np.ndarray]:
    """Clamped cubic B-splines on [0, 1] without the last, at `x`, and the integrals of their curvatures' products."""
    knots = np.r_[0, 0, 0, np.linspace(0, 1, n_knots), 1, 1, 1]
    spline = BSpline(knots, np.eye(n_knots + 2)[:, :-1], 3)
    # Two Gauss points per interval are exact for a product of two straight lines.
    curvatures = spline(
        (np.arange(n_knots - 1)[:, None] + 0.5 + np.array([-1, 1]) / 12**0.5).ravel() / (n_knots - 1), 2
    )
    return spline(x), curvatures.T @ curvatures / len(curvatures)


@dataclass
class Term:
    """One additive part of the model, in coordinates in which its penalty is diagonal.

    Attributes
    ----------
    x, shape
        Where its curve is drawn, and the basis there. For a kernel, `x` is every lag.
    roughness
        The penalty on each coefficient. Those with none get a ridge of their own, so that a term can vanish.
    impulses
        For a kernel: the trial, bin and height of each.
    columns, levels
        For any other term: its basis, and which of `MI_BINS` its covariate is in, per trial or per bin.
    """

    name: str
    kind: str
    x: np.ndarray
    shape: np.ndarray
    roughness: np.ndarray
    first_lag: int = 0
    impulses: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    columns: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    levels: np.ndarray = field(default_factory=lambda: np.empty(0, int))


def _diagonalised(penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(penalty)
    return np.where(values > 1e-9 * values[-1], values / (values[-1] or 1), 0), vectors


def kernel_term(
    name: str, kind: str, lags: np.ndarray, bin_size: float, n_knots: int, *impulses: np.ndarray
) -> Term:
    """A kernel ends at zero. With no more lags than coefficients, it has one coefficient per lag."""
    if len(lags) > n_knots + 1:
        basis, penalty = splines(np.linspace(0, 1, len(lags)), n_knots)
    else:
        basis = np.eye(len(lags))
        penalty = np.diff(basis, axis=0).T @ np.diff(basis, axis=0)
    roughness, turn = _diagonalised(penalty)
    trial, place, height = impulses
    return Term(name, kind, lags * bin_size, basis @ turn, roughness, int(lags[0]), (trial, place, height))


def _centred(
    name: str,
    kind: str,
    x: np.ndarray,
    shape: np.ndarray,
    penalty: np.ndarray,
    rows: np.ndarray,
    levels: np.ndarray,
) -> Term:
    """A term whose value is `shape[rows]`, less its mean, and nothing where `rows` is -1."""
    roughness, turn = _diagonalised(penalty)
    shape = (shape - np.bincount(rows[rows >= 0], minlength=len(shape)) @ shape / (rows >= 0).sum()) @ turn
    columns = np.r_[shape, 0 * shape[:1]].astype(np.float32)[rows]
    step = max((len(x) - 1) // 20, 1) if kind == "smooth" else 1
    return Term(name, kind, x[::step], shape[::step], roughness, columns=columns, levels=levels)


def smooth_term(name: str, values: np.ndarray, n_knots: int) -> Term | None:
    """Between the 1st and 99th percentiles, and flat beyond them. None for a constant."""
    known = np.isfinite(values)
    low, high = np.quantile(values[known], [0.01, 0.99]) if known.any() else (0, 0)
    if not high > low:
        return None
    scaled, grid = np.where(known, (values - low) / (high - low), 0).clip(0, 1), np.linspace(0, 1, 2001)
    rows, levels = (
        np.where(known, own.astype(int), -1) for own in (scaled * 2000 + 0.5, scaled * (MI_BINS - 1e-9))
    )
    return _centred(name, "smooth", low + grid * (high - low), *splines(grid, n_knots), rows, levels)


def factor_term(name: str, codes: np.ndarray, labels: np.ndarray) -> Term | None:
    """A value per label, each pulled towards their mean. None for a constant."""
    if len(labels) < 2:
        return None
    penalty = (np.eye(len(labels)) - 1 / len(labels))[:-1, :-1]
    return _centred(name, "factor", labels, np.eye(len(labels))[:, :-1], penalty, codes, codes)


@_compiled
def _convolve(
    impulses: np.ndarray,
    heights: np.ndarray,
    spans: np.ndarray,
    kernels: np.ndarray,
    series: np.ndarray,
    back: bool,
) -> None:
    """Add each impulse's kernel to `series` (trial, bin) or, if `back`, what follows each impulse to its kernel."""
    for index in range(len(heights)):
        trial, term, height = impulses[index, 0], impulses[index, 2], heights[index]
        start = impulses[index, 1] + spans[term, 0]
        skipped = max(-start, 0)
        count = min(spans[term, 1], series.shape[1] - start) - skipped
        kernel, own = kernels[term, skipped:], series[trial, start + skipped :]
        if back:
            for lag in range(count):
                kernel[lag] += height * own[lag]
        else:
            for lag in range(count):
                own[lag] += height * kernel[lag]


@_compiled
def _fill(
    impulses: np.ndarray,
    heights: np.ndarray,
    spans: np.ndarray,
    bases: np.ndarray,
    phase: int,
    stride: int,
    out: np.ndarray,
) -> None:
    """One trial's rows `phase`, `phase + stride` and so on."""
    for index in range(len(heights)):
        term, height = impulses[index, 2], heights[index]
        start = impulses[index, 1] + spans[term, 0] - phase
        for row in range(max(-(-start // stride), 0), min(-(-(start + spans[term, 1]) // stride), len(out))):
            own, basis = out[row, spans[term, 2] :], bases[term, row * stride - start]
            for column in range(spans[term, 3]):
                own[column] += height * basis[column]


class Design:
    """An intercept and `terms`, over (trial, bin). `slices` gives each term's coefficients."""

    def __init__(self, terms: list[Term], n_trials: int, n_bins: int) -> None:
        self.terms, self.shape = terms, (n_trials, n_bins)
        ends = np.cumsum([1, *(len(term.roughness) for term in terms)]).tolist()
        self.slices, self.size = list(map(slice, ends, ends[1:])), ends[-1]
        pairs = list(zip(terms, self.slices, strict=True))
        self.kernels = [(term, own) for term, own in pairs if term.impulses]
        self.others = [
            (term.columns.reshape(n_trials, -1, own.stop - own.start), own)
            for term, own in pairs
            if not term.impulses
        ]
        spans = [(term.first_lag, len(term.x), own.start, own.stop - own.start) for term, own in self.kernels]
        self.spans = np.array(spans, dtype=np.int64).reshape(-1, 4)
        self.bases = np.zeros((len(spans), *self.spans[:, 1::2].max(axis=0, initial=1)), np.float32)
        parts, heights = [np.empty((0, 3), np.int32)], [np.empty(0, np.float32)]
        for index, (term, _) in enumerate(self.kernels):
            assert term.impulses
            self.bases[index, : len(term.x), : len(term.roughness)] = term.shape
            parts.append(
                np.column_stack([*term.impulses[:2], np.full(len(term.impulses[2]), index)]).astype(np.int32)
            )
            heights.append(term.impulses[2].astype(np.float32))
        order = np.argsort(np.concatenate([part[:, 0] for part in parts]), kind="stable")
        self.impulses, self.heights = np.concatenate(parts)[order], np.concatenate(heights)[order]
        self.firsts = np.searchsorted(self.impulses[:, 0], np.arange(n_trials + 1))

    def times(self, beta: np.ndarray) -> np.ndarray:
        """The linear predictor (trial, bin)."""
        out, kernels = np.full(self.shape, beta[0]), np.zeros(self.bases.shape[:2])
        for index, (term, own) in enumerate(self.kernels):
            kernels[index, : len(term.x)] = term.shape @ beta[own]
        _convolve(self.impulses, self.heights, self.spans, kernels, out, False)
        for columns, own in self.others:
            out += (columns.reshape(-1, columns.shape[2]) @ beta[own].astype(np.float32)).reshape(
                len(out), -1
            )
        return out

    def by_lag(self, values: np.ndarray) -> np.ndarray:
        """For each kernel, the sum of `values` (trial, bin) at each lag from its impulses."""
        sums = np.zeros(self.bases.shape[:2])
        _convolve(self.impulses, self.heights, self.spans, sums, values, True)
        return sums

    def transposed(self, values: np.ndarray) -> np.ndarray:
        out, per_trial, single = np.empty(self.size), values.sum(axis=1), values.astype(np.float32).ravel()
        out[0] = per_trial.sum()
        for (term, own), sums in zip(self.kernels, self.by_lag(values), strict=True):
            out[own] = sums[: len(term.x)] @ term.shape
        for columns, own in self.others:
            out[own] = (
                per_trial @ columns[:, 0]
                if columns.shape[1] == 1
                else single @ columns.reshape(len(single), -1)
            )
        return out

    def rows(self, trial: int, out: np.ndarray, phase: int = 0, stride: int = 1) -> np.ndarray:
        """Fill `out`, which has a row for each bin from `phase` on in steps of `stride`."""
        own = slice(self.firsts[trial], self.firsts[trial + 1])
        out[:] = 0
        out[:, 0] = 1
        _fill(self.impulses[own], self.heights[own], self.spans, self.bases, phase, stride, out)
        for columns, place in self.others:
            out[:, place] = columns[trial, phase::stride] if columns.shape[1] > 1 else columns[trial]
        return out

    def gram(self, weights: np.ndarray, stride: int = 1, dtype: type = np.float32) -> np.ndarray:
        """X'WX for `weights` (trial, bin), estimated from every `stride`-th bin."""
        buffer: np.ndarray = np.empty((max(_ROWS_AT_ONCE, self.size) + self.shape[1], self.size), dtype)
        total, syrk, used = np.zeros((self.size, self.size), order="F"), get_blas_funcs("syrk", [buffer]), 0
        trials = np.flatnonzero(weights.any(axis=1)).tolist()
        for count, trial in enumerate(trials):
            roots = np.sqrt(stride * weights[trial, count % stride :: stride]).astype(dtype)
            own = self.rows(trial, buffer[used : used + len(roots)], count % stride, stride)
            own *= roots[:, None]
            used += len(roots)
            if used > len(buffer) - self.shape[1] or count == len(trials) - 1:
                total += syrk(1.0, buffer[:used].T)
                used = 0
        return total + np.triu(total, 1).T
