"""Terms as users declare them, and their covariates from a session."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise import hdf
from trialwise.errors import TrialwiseError, listing
from trialwise.labels import as_text
from trialwise.session import Session

from ..kernels.rates import principal_components, z_scored
from .design import Term, factor_term, kernel_term, smooth_term

#: Each kind of term with the options that it takes.
KINDS = {
    "kernel": ("by", "window", "knots"),
    "smooth": ("knots",),
    "factor": (),
    "pcs": ("count", "knots"),
    "history": ("window", "knots"),
    "coupling": ("window", "knots"),
}
_MAX_LEVELS = 50


@dataclass(frozen=True)
class Declared:
    kind: str
    source: str = ""
    by: str | None = None
    window: tuple[float, float] | None = None
    knots: int = 0
    count: int = 10


def declared(text: str) -> Declared:
    """From a text such as 'kernel(feedback_time, by=outcome, window=-0.25:0.5)'."""
    parts = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\))?\s*", text)
    try:
        if not parts or (kind := parts[1].lower()) not in KINDS:
            raise ValueError(f"the kinds are {listing(KINDS)}")
        arguments = [part.strip() for part in (parts[2] or "").split(",") if part.strip()]
        options = {
            name.strip(): value.strip()
            for name, equals, value in (part.partition("=") for part in arguments)
            if equals
        }
        sources = [part for part in arguments if "=" not in part]
        if options.keys() - KINDS[kind] or len(sources) != (kind not in ("history", "coupling")):
            raise ValueError(
                f"{kind} takes {listing(['a name'] * (kind not in ('history', 'coupling')) + list(KINDS[kind]))}"
            )
        start, stop = map(float, options.get("window", "0:1").split(":"))
        knots, count = (
            int(options.get("knots", 8 if kind in ("smooth", "pcs") else 10)),
            int(options.get("count", 10)),
        )
        if not (-1e4 < start < stop < 1e4 and 2 <= knots <= 200 and count > 0):
            raise ValueError("a window is START:END in seconds, knots are 2 to 200, and count is 1 or more")
    except ValueError as error:
        raise TrialwiseError(
            f"'{text}' is not a term ({error}). Write it like kernel(cue_time, by=choice, window=0:0.5)."
        ) from None
    return Declared(
        kind,
        "".join(sources),
        options.get("by"),
        (start, stop) if "window" in options else None,
        knots,
        count,
    )


def subjective_prior(session: Session) -> str | None:
    """The saved prior of exp_bias, else any other."""
    saved = [own.name.rpartition("/")[2] for own in hdf.find_type(session.file, "PriorEstimate")]
    return "prior_exp_bias" if "prior_exp_bias" in saved else next(iter(saved), None)


def is_biased_blocks(session: Session) -> bool:
    return bool(session.task and session.task.name == "biased_blocks" and "stimulus_time" in session.trials)


def preset(session: Session, align: str, window: tuple[float, float]) -> list[str]:
    """For biased_blocks, those terms of Noel et al. that the session has. Otherwise a time course per trial type."""
    trials = session.trials
    if not is_biased_blocks(session):
        by = next((f", by={name}" for name in ("trial_type", "choice") if name in trials), "")
        return [f"kernel({align}{by}, window={window[0]}:{window[1] + np.ptp(window) / 9})", "history"]
    moved = next(
        name
        for name in ("movement_time", "response_time", "stimulus_time")
        if name in trials and trials[name].count()
    )
    terms = ["kernel(stimulus_time, by=stimulus)", f"kernel({moved}, by=choice)"]
    terms += ["kernel(feedback_time, by=rewarded)"] * ("feedback_time" in trials)
    terms += [
        "factor(previous_choice)",
        "factor(previous_rewarded)",
        *["factor(prior)"] * ("prior" in trials),
    ]
    terms += [f"smooth({name})" for name in filter(None, [subjective_prior(session)])]
    return [*terms, *["pcs(pose)"] * bool(_series_paths(session, "pose")), "history", "coupling"]


def trial_column(session: Session, name: str) -> pd.Series | None:
    """A column, or with `previous_` that of the trial before; None if there is none."""
    if name in session.trials:
        return session.trials[name]
    base = trial_column(session, name.removeprefix("previous_")) if name.startswith("previous_") else None
    return None if base is None else base.shift()


def _series_paths(session: Session, name: str) -> list[str]:
    """The series of that name, else all in the first container whose path holds it."""
    paths = list(hdf.time_series(session.file))
    if exact := [path for path in paths if name in (path, path.rpartition("/")[2])]:
        return exact[:1]
    near = [path for path in paths if name.lower() in path.lower()]
    return [path for path in near if path.rpartition("/")[0] == near[0].rpartition("/")[0]]


def sampled(session: Session, name: str, times: np.ndarray) -> np.ndarray:
    """Series at `times`, as (time, channel). It is NaN outside them, and across gaps of over five samples."""
    columns = []
    for path in _series_paths(session, name) or [name]:
        series = session.series(path)
        own, step = series["time"].data, np.median(np.diff(series["time"].data))
        after = np.searchsorted(own, times + 1e-9).clip(1, len(own) - 1)
        covered = (
            (times > own[0] - step) & (times < own[-1] + step) & (own[after] - own[after - 1] < 5 * step)
        )
        columns += [np.where(covered, np.interp(times, own, values), np.nan) for values in series.data.T]
    return np.column_stack(columns)


@dataclass
class Frame:
    """The bins that are modelled: the trials `rows` of a session, from `starts` on."""

    session: Session
    rows: np.ndarray
    starts: np.ndarray
    n_bins: int
    bin_size: float

    def lags(self, window: tuple[float, float], least: int | None = None) -> np.ndarray:
        first, last = (round(edge / self.bin_size) for edge in window)
        first = max(first, -2 * self.n_bins if least is None else least)
        return np.arange(first, max(min(last, 2 * self.n_bins), first + 2) + 1)

    def column(self, name: str) -> pd.Series:
        found = trial_column(self.session, name)
        return (self.session.column(name) if found is None else found).iloc[self.rows]

    def levels(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's level or -1, and the levels as text. An even prior is no block, and counts as missing."""
        values = self.column(name)
        values = values.round(6) + 0.0 if values.dtype.kind == "f" else values
        missing = (values == "") | ((values == 0.5) & (name == "prior"))
        codes, labels = pd.factorize(values.mask(missing), sort=True)
        if len(labels) > _MAX_LEVELS:
            raise TrialwiseError(
                f"{self.session.path}: '{name}' has over {_MAX_LEVELS} values. Use smooth({name})."
            )
        return codes, as_text(labels)

    def terms(self, own: Declared) -> Iterator[tuple[str, Term | None]]:
        """Each term that a declaration gives by its name, with None where its covariate is constant or absent."""
        if own.kind == "kernel":
            places = np.floor(
                (self.session.times(own.source)[self.rows] - self.starts) / self.bin_size + 1e-6
            )
            codes, labels = self.levels(own.by) if own.by else (np.zeros(len(self.rows), int), np.array([""]))
            lags = self.lags(own.window or (-0.25, 0.25))
            seen = (places + lags[-1] >= 0) & (places + lags[0] < self.n_bins)
            for code, label in enumerate(labels):
                name, trials = (
                    f"{own.source}[{own.by}={label}]" if own.by else own.source,
                    np.flatnonzero(seen & (codes == code)),
                )
                impulses = trials, places[trials], np.ones(len(trials))
                yield (
                    name,
                    kernel_term(name, "kernel", lags, self.bin_size, own.knots, *impulses)
                    if len(trials)
                    else None,
                )
        elif own.kind == "factor":
            yield own.source, factor_term(own.source, *self.levels(own.source))
        elif own.kind == "smooth" and trial_column(self.session, own.source) is not None:
            if (values := pd.to_numeric(self.column(own.source), errors="coerce")).count() < self.column(
                own.source
            ).count():
                raise TrialwiseError(
                    f"{self.session.path}: '{own.source}' holds no numbers. Use factor({own.source})."
                )
            yield own.source, smooth_term(own.source, values.to_numpy(float), own.knots)
        else:
            series = sampled(
                self.session,
                own.source,
                (self.starts[:, None] + (np.arange(self.n_bins) + 0.5) * self.bin_size).ravel(),
            )
            if own.kind == "pcs":
                absent = np.isnan(series)
                filled = z_scored(
                    np.where(absent, np.ma.masked_invalid(series).mean(axis=0).filled(0), series), 0
                )
                series = principal_components(filled).project(filled, min(own.count, series.shape[1]))
                series[absent.all(axis=1)] = np.nan
            for index, channel in enumerate(series.T, 1):
                name = (
                    f"{own.source}_pc{index}"
                    if own.kind == "pcs"
                    else own.source + f"_{index}" * (series.shape[1] > 1)
                )
                yield name, smooth_term(name, channel, own.knots)

    def lagged(self, own: Declared, name: str, activity: np.ndarray) -> Term | None:
        """The kernel of one unit's earlier activity (trial, bin)."""
        trials, places = np.nonzero(activity)
        lags = self.lags(own.window or (0, 0.25), 1)
        return (
            kernel_term(
                name, own.kind, lags, self.bin_size, own.knots, trials, places, activity[trials, places]
            )
            if len(trials)
            else None
        )
