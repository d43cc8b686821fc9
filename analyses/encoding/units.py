"""The model of one unit, from its session to rows of a table."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from trialwise.errors import TrialwiseError
from trialwise.session import Session
from trialwise.work import one_blas_thread

from ..slow import DriftTest, courses, is_slow
from .design import Design, Term
from .fit import Fit, fit_gaussian, fit_poisson, mutual_information, pseudo_r2, term_tests
from .terms import Declared, Frame, trial_column

MAX_COEFFICIENTS = 6000
_LEAST_SPIKES, _LEAST_TRIALS = 20, 5


@dataclass(frozen=True)
class Job:
    """All that the units of one region share. `version` changes with the file."""

    path: Any
    version: str
    units: tuple[int, ...]
    rows: tuple[int, ...]
    terms: tuple[Declared, ...]
    align: str
    window: tuple[float, float]
    bin_size: float
    holdout: float
    alpha: float
    n_null: int
    seed: int


class Region:
    """The design of a job, which a worker keeps while it goes through the units."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.tests: dict[str, DriftTest] = {}
        self.terms: dict[str, Term | None] = {}
        with Session(job.path) as session:
            self.poisson, rows = session.activity_unit == "Hz", np.array(job.rows)
            events, values = session.times(job.align)[rows], []
            for first in range(0, len(job.units), 16):
                part = session.activity(
                    align=events,
                    window=job.window,
                    bin_size=job.bin_size,
                    units=job.units[first : first + 16],
                )
                values += list(part.data.transpose(2, 0, 1))
            gaps = np.array([np.isnan(own).any(axis=1) for own in values])
            whole = ~gaps[2 * gaps.mean(axis=1) <= 1].any(axis=0) & ~gaps.all(axis=0)
            self.unseen = gaps[:, whole].any(axis=1) | (whole.sum() < _LEAST_TRIALS)
            for index, rates in enumerate(values):
                values[index] = np.nan_to_num(
                    np.round(rates[whole] * job.bin_size) if self.poisson else rates[whole]
                )
            self.activity, self.shape = values, values[0].shape
            if self.unseen.all():
                return
            self.frame = Frame(
                session, rows[whole], events[whole] + job.window[0], self.shape[1], job.bin_size
            )
            for own in (own for own in job.terms if own.kind not in ("history", "coupling")):
                self.terms |= dict(self.frame.terms(own))
                column = trial_column(session, own.source) if own.kind in ("smooth", "factor") else None
                if job.n_null and column is not None and (term := self.terms[own.source]) and is_slow(column):
                    found = courses(session, own.source, column, self.frame.rows, job.n_null, job.seed)
                    self.tests[own.source] = DriftTest(
                        found, min(len(term.roughness), 2 if own.kind == "smooth" else 4)
                    )
        self.lagged = {own.kind: own for own in job.terms if own.kind in ("history", "coupling")}
        self.fitted = np.diff(np.floor(np.arange(self.shape[0] + 1) * job.holdout + 1e-9)) == 0

    def _earlier(self, kind: str, index: int) -> Term | None:
        own = self.activity[index]
        scaled = own if self.poisson else (own - own.mean()) / (own.std() or 1)
        return self.frame.lagged(
            self.lagged[kind], f"coupling[{self.job.units[index]}]" if kind == "coupling" else kind, scaled
        )

    def _design(self, terms: list[Term | None]) -> Design:
        design = Design([term for term in terms if term], *self.shape)
        if design.size > MAX_COEFFICIENTS:
            raise TrialwiseError(
                f"{self.job.path}: the model has {design.size:,} coefficients, over {MAX_COEFFICIENTS:,}. "
                "Give the units "
                "regions, select fewer, or leave out coupling."
            )
        return design

    @cached_property
    def coupled(self) -> list[Term | None]:
        return (
            [self._earlier("coupling", index) for index in range(len(self.activity))]
            if "coupling" in self.lagged
            else []
        )

    @cached_property
    def shared(self) -> tuple[Design, np.ndarray | None]:
        """Where a unit's history is its own coupling term, all have one design and, if Gaussian, one Gram matrix."""
        design = self._design([*self.terms.values(), *self.coupled])
        return design, None if self.poisson else self._gram(design)

    def _gram(self, design: Design) -> np.ndarray:
        return design.gram(np.broadcast_to(self.fitted[:, None], self.shape) * 1.0, dtype=float)

    def _fit(self, design: Design, y: np.ndarray, gram: np.ndarray | None = None) -> Fit:
        if self.poisson:
            return fit_poisson(design, y, self.fitted)
        return fit_gaussian(design, y, self.fitted, self._gram(design) if gram is None else gram)

    def _full(self, index: int, y: np.ndarray) -> Fit:
        history, coupling = self.lagged.get("history"), self.lagged.get("coupling")
        if history == (coupling and replace(coupling, kind="history")):
            return self._fit(self.shared[0], y, self.shared[1])
        others = [term for place, term in enumerate(self.coupled) if place != index]
        return self._fit(
            self._design(
                [*self.terms.values(), self._earlier("history", index) if history else None, *others]
            ),
            y,
        )

    def slow_p(self, fit: Fit, y: np.ndarray) -> dict[str, float]:
        """Each slow term against what the others, without any slow one, leave of each trial."""
        beta = fit.beta.copy()
        for term, own in zip(fit.design.terms, fit.design.slices, strict=True):
            beta[own] *= term.name not in self.tests
        expected = fit.design.times(beta)
        if self.poisson:
            expected = np.exp(expected.clip(max=30)).sum(axis=1)
            signal = (y.sum(axis=1) - expected * y.sum() / expected.sum()) / np.sqrt(expected)
        else:
            signal = (y - expected).sum(axis=1)
        return {name: test.p(signal) for name, test in self.tests.items()}

    def unit(self, unit: int) -> dict[str, list[dict[str, Any]]]:
        """Rows for the terms, and for their curves."""
        index, job = self.job.units.index(unit), self.job
        y = self.activity[index].astype(float)
        if self.unseen[index]:
            return {"terms": [{"flag": "not observed in enough trials"}], "curves": []}
        if not np.ptp(y[self.fitted]) or (self.poisson and y[self.fitted].sum() < _LEAST_SPIKES):
            return {"terms": [{"flag": f"silent: constant, or under {_LEAST_SPIKES} spikes"}], "curves": []}
        try:
            fit = self._full(index, y)
            edf, plain = term_tests(fit)
            slow = self.slow_p(fit, y) if self.tests else {}
            p = np.array(
                [slow.get(term.name, own) for term, own in zip(fit.design.terms, plain, strict=True)]
            )
            kept = [term for term, own in zip(fit.design.terms, p, strict=True) if own <= job.alpha]
            fits = {"pseudo_r2": fit} | (
                {"pseudo_r2_reduced": self._fit(Design(kept, *self.shape), y)} if kept else {}
            )
            bits = mutual_information(fit, self.poisson, np.random.default_rng(job.seed)) / job.bin_size
        except np.linalg.LinAlgError:
            return {"terms": [{"flag": "not converged: the fit is singular"}], "curves": []}
        shared = {
            name: pseudo_r2(y[~self.fitted], own.predictor[~self.fitted], self.poisson)
            for name, own in fits.items()
        }
        shared |= {"rate": y.mean() / (job.bin_size if self.poisson else 1)}
        notes, rows, curves = shared | {"flag": "" if fit.converged else "not converged"}, [], []
        for place, (term, own) in enumerate(zip(fit.design.terms, fit.design.slices, strict=True)):
            name, kind = (
                ("history", "history") if term.name == f"coupling[{unit}]" else (term.name, term.kind)
            )
            test = (
                "plain"
                if name not in slow
                else "shifts"
                if self.tests[name].courses.shifted
                else "pseudo-sessions"
            )
            row = {
                "term": name,
                "kind": kind,
                "edf": edf[place],
                "p": p[place],
                "significant": bool(p[place] <= job.alpha),
            }
            rows.append(row | {"test": test, "p_plain": plain[place], "mi": bits[place]} | notes)
            step = max(len(term.x) // (10 if kind == "coupling" else 50), 1) if term.impulses else 1
            shape = term.shape[::step]
            error = np.sqrt(np.einsum("ij,jk,ik->i", shape, fit.covariance[own, own], shape).clip(0))
            curves.append(
                {
                    "term": name,
                    "x": term.x[::step].tolist(),
                    "value": (shape @ fit.beta[own]).tolist(),
                    "se": error.tolist(),
                }
            )
        constant = shared | {"flag": "constant or absent covariate"}
        return {
            "terms": rows + [{"term": name} | constant for name, term in self.terms.items() if not term],
            "curves": curves,
        }


region_of = lru_cache(maxsize=1)(Region)


def fit_unit(task: tuple[Job, int]) -> dict[str, list[dict[str, Any]]]:
    with one_blas_thread():
        return region_of(task[0]).unit(task[1])
