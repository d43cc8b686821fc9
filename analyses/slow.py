"""Trial columns that vary slowly, and what they might as well have been.

Firing rates drift, so they resemble any slow covariate more than independent trials would. The fair comparison is with
other courses that the covariate could have taken.
"""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise import hdf
from trialwise.session import Session

_SLOW_CORRELATION = 0.3


def is_slow(values: pd.Series) -> bool:
    """Whether neighbouring trials are more alike than chance, by a correlation of 0.3."""
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        return bool(values.astype(float).autocorr() > _SLOW_CORRELATION)
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    chance = np.square(np.bincount(codes) / len(codes)).sum()
    return bool(chance < 1 and (np.mean(codes[1:] == codes[:-1]) - chance) / (1 - chance) > _SLOW_CORRELATION)


def pseudo_sessions(session: Session, column: str, count: int, seed: int) -> np.ndarray | None:
    """(count, trial): the imposed or a saved prior in new sessions of the task's blocks; None for any other column."""
    from trialwise.simulation.agents.observer import History, Observer, Stimuli
    from trialwise.simulation.sequences import draw_priors

    block = session.task.stage().block if session.task else None
    saved = hdf.attributes(session.file.get(f"processing/behavior/{column}"))
    if not (block and block.kind == "biased" and (column == "prior" or "model" in saved)):
        return None
    rng, n_trials = np.random.default_rng(seed), len(session.trials)
    if "prior" in session.trials and session.trials["prior"].iloc[0] != 0.5:
        block = block.model_copy(update={"unbiased_trials": 0})
    priors = np.array([draw_priors(block, n_trials, rng)[1] for _ in range(count)])
    if column == "prior":
        return priors
    observer, named = (
        Observer.named(saved["model"], column.endswith("_current")),
        json.loads(saved["parameters"]),
    )
    values, sides = (
        np.array([named[own.name] for own in observer.variant.parameters]),
        (rng.random(priors.shape) < priors).ravel() * 1,
    )
    history = History(sides, sides, priors.ravel(), np.arange(priors.size) % n_trials == 0)
    found = observer.priors(history, values)
    if not np.array_equal(
        found, observer.priors(History(sides, 1 - sides, history.imposed, history.first), values)
    ):
        strengths = rng.choice(session.column("stimulus").abs().dropna().to_numpy(), priors.size)
        found = observer.priors(
            observer.played(Stimuli.of(history, (1 - 2 * sides) * strengths), values, rng), values
        )
    return found.reshape(priors.shape)


@dataclass
class Courses:
    """A column's real course and then its alternatives, as rows over the trials `kept` of those that were asked for."""

    values: np.ndarray
    kept: slice
    shifted: bool

    def p(self, statistics: np.ndarray) -> np.ndarray:
        """From a statistic (course, ...). Shifts run both ways, and only half as many make a safe denominator."""
        count = len(statistics) // 2 + 1 if self.shifted else len(statistics)
        return np.minimum((statistics >= statistics[0] * (1 - 1e-9)).sum(axis=0) / count, 1)


def courses(
    session: Session, column: str, values: pd.Series, rows: np.ndarray, count: int, seed: int
) -> Courses:
    """Pseudo-sessions where the task gives them, and else the linear shifts of Harris (2020), for the trials `rows`."""
    real = (
        values.to_numpy(float)
        if pd.api.types.is_numeric_dtype(values)
        else pd.factorize(values)[0].astype(float)
    )
    imposed = session.trials["prior"].to_numpy() if "prior" in session.trials else np.zeros(len(real))
    # Trials that were picked by their block would not be a fair sample of another session's.
    fair = set(imposed[rows]) >= set(imposed) - {0.5}
    if fair and (drawn := pseudo_sessions(session, column, count, seed)) is not None:
        return Courses(np.r_[real[None], drawn][:, rows], slice(None), False)
    reach = min(len(rows) // 4, count // 2)
    windows = np.lib.stride_tricks.sliding_window_view(real[rows], len(rows) - 2 * reach)
    return Courses(np.roll(windows, -reach, axis=0), slice(reach, len(rows) - reach), True)


class DriftTest:
    """Whether a per-trial signal follows a polynomial of the real course more closely than of the alternatives.

    Both are first whitened for the white noise and random walk that best describe the signal alone.
    """

    def __init__(self, own: Courses, degree: int) -> None:
        from scipy.fft import dct

        centred = np.nan_to_num(own.values - np.nanmean(own.values, axis=1, keepdims=True))
        scaled = centred / centred.std(axis=1, keepdims=True).clip(1e-12)
        self.courses, powers = own, np.stack([scaled**power for power in range(1, degree + 1)], axis=1)
        self.bases = dct(powers, norm="ortho")[..., 1:]

    def p(self, signal: np.ndarray) -> float:
        from scipy.fft import dct

        spectrum = dct(signal[self.courses.kept], norm="ortho")[1:]
        if len(spectrum) < 8 or not spectrum.any():
            return np.nan
        walk = 1 / np.square(2 * np.sin(np.pi * np.arange(1, len(spectrum) + 1) / (2 * len(spectrum) + 2)))
        models = 1 + np.r_[0, np.geomspace(1e-5, 10, 13)][:, None] * walk
        model = models[(np.log(models).mean(axis=1) + np.log((spectrum**2 / models).mean(axis=1))).argmin()]
        weighted = self.bases / model
        scores, gram = weighted @ spectrum, weighted @ self.bases.swapaxes(1, 2)
        gram += 1e-9 * np.eye(gram.shape[1])
        return float(self.courses.p((scores * np.linalg.solve(gram, scores[..., None])[..., 0]).sum(axis=1)))
