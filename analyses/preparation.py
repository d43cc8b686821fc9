"""From a session to the array that a population analysis works on, in one way for spikes and rates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError, warn
from trialwise.session import Session

from .conditions import chosen, chosen_units, default_split, identity, one_of, split
from .kernels import rates as kernels


@dataclass
class Population:
    """Rates (trial, time, unit) without missing values. `codes` gives each trial's place in `conditions`."""

    session: Session
    rates: np.ndarray
    times: np.ndarray
    trials: pd.DataFrame
    events: np.ndarray
    units: np.ndarray
    conditions: list[str]
    codes: np.ndarray

    @property
    def labels(self) -> dict[str, object]:
        return identity(self.session) | {"n_units": len(self.units), "n_trials": len(self.trials)}

    def means(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return kernels.condition_means(self.rates[rows], self.codes[rows], len(self.conditions))

    def continues(self, span: float) -> np.ndarray:
        """Whether each trial's window opens as the one before closes."""
        return np.r_[False, np.isclose(np.diff(self.events), span, rtol=1e-6)]


@dataclass(frozen=True)
class Preparation:
    """The options that every population analysis takes.

    Parameters
    ----------
    align
        The time column of the trials to align to; start_time by default.
    window
        Start and end in seconds from the event. The default runs to where nearly all trials still last.
    bin_size
        Seconds. The default is a round fraction of the window, and at least one sample.
    smooth
        The s.d. in seconds of a Gaussian that smooths each trial. The default is a twentieth of the window if any
        session holds spike counts, and otherwise 0.
    causal
        Smooth with the half of the Gaussian that looks back.
    normalize
        none, or z-scores per 'unit' over the session or per unit and 'trial'.
    by
        The trial column that gives the conditions, or 'none'. The default is trial_type.
    where
        Conditions on the trials, such as outcome=hit,miss.
    select
        Conditions on the units, such as region=VISp,MOs or firing_rate>1. The default leaves out those that are
        labelled noise or are not included; 'all' keeps them.
    units
        Unit ids, in place of select.
    reliability
        Keep the units whose mean correlation between trials is above this in some condition.
    """

    align: str | None = None
    window: tuple[float, float] | None = None
    bin_size: float | None = None
    smooth: float | None = None
    causal: bool = False
    normalize: str = "none"
    by: str | None = None
    where: list[str] | None = None
    select: list[str] | None = None
    units: list[int] | None = None
    reliability: float | None = None

    @property
    def span(self) -> float:
        """The seconds that the whole bins of the window cover."""
        assert self.window and self.bin_size
        return int((self.window[1] - self.window[0]) / self.bin_size + 1e-6) * self.bin_size

    def settled(self, sessions: list[Session], n_bins: int = 200, shortest: float = 0.01) -> Self:
        """With its defaults chosen, once for all the sessions, so that their results can be compared."""
        counted, ends, typed, align = False, [], True, self.align or "start_time"
        for session in in_turn(sessions):
            counted |= session.activity_unit == "Hz"
            typed &= default_split([session], self.by) is not None
            ends.append(self.window[1] if self.window else _usual_end(session, align))
            shortest = max(shortest, session.sample_duration)
        window = self.window or (0, min(ends))
        length = window[1] - window[0]
        if not length > 0 or (self.smooth or 0) < 0:
            raise TrialwiseError(
                f"The window {window} must end after it starts, and smooth cannot be negative."
            )
        sizes = (shortest * np.outer(10.0 ** np.arange(6), [1, 2, 5])).ravel().round(12)
        return replace(
            self,
            align=align,
            window=window,
            bin_size=float(sizes[np.abs(np.log(sizes * n_bins / length)).argmin()])
            if self.bin_size is None
            else self.bin_size,
            smooth=length / 20 * counted if self.smooth is None else self.smooth,
            normalize=one_of("normalize", self.normalize, ("none", "unit", "trial")),
            by=default_split(sessions, self.by) if typed else "none",
        )

    def load(self, session: Session) -> Population:
        """Units that were observed in under half of the trials are left out, and then trials with any gap."""
        assert self.align and self.window and self.bin_size
        ids, rows = (
            chosen_units(session, self.select, self.units),
            np.flatnonzero(chosen(session, self.where)),
        )
        events = session.times(self.align)[rows]
        activity = session.activity(align=events, window=self.window, bin_size=self.bin_size, units=ids)
        rates, units = activity.data, np.array(ids)
        gaps = np.isnan(rates.sum(axis=1))
        seen = ~gaps.all(axis=1)
        usable = 2 * gaps[seen].sum(axis=0) <= seen.sum()
        whole = seen & ~gaps[:, usable].any(axis=1)
        if whole.sum() < 2 or rates.shape[1] < 2:
            raise TrialwiseError(
                f"{session.path}: {whole.sum()} trials were observed throughout the window {self.window} around "
                f"{self.align}, in {rates.shape[1]} bins. Two of each are needed; change the window or the trials."
            )
        if not (whole.all() and usable.all()):
            warn(
                f"{session.path}: {(~whole).sum()} trials and {(~usable).sum()} units were not observed "
                "throughout, and are left out."
            )
            rates, units = rates[whole][:, :, usable], units[usable]
        names = np.empty(len(session.trials), dtype=object)
        for label, members in split(session, default_split([session], self.by)).items():
            names[members] = str(label)
        codes, conditions = pd.factorize(names[rows[whole]], sort=True)
        rates = kernels.smoothed(np.ascontiguousarray(rates), (self.smooth or 0) / self.bin_size, self.causal)
        if self.reliability is not None:
            reliable = kernels.reliability(rates, codes) > self.reliability
            rates, units = rates[:, :, reliable], units[reliable]
        if self.normalize != "none":
            rates = kernels.z_scored(rates, 1 if self.normalize == "trial" else (0, 1))
        if not any(
            np.ptp(trial, axis=0).max(initial=0) > 1e-5 * np.abs(trial).max(initial=0) for trial in rates
        ):
            raise TrialwiseError(
                f"{session.path}: none of the {len(units)} selected units varies within the window."
            )
        trials = session.trials.iloc[rows[whole]]
        return Population(
            session, rates, activity["time"].data, trials, events[whole], units, list(conditions), codes
        )


def task_timing(prepare: Preparation, sessions: list[Session]) -> Preparation:
    """For biased_blocks, the window of Noel et al. unless another is stated, or the whole trial if that is shorter."""
    from .encoding.terms import is_biased_blocks

    if prepare.align or not all(map(is_biased_blocks, in_turn(sessions))):
        return prepare
    lead, pace = np.min(
        [
            (
                np.nanmedian(s.times("stimulus_time") - s.times("start_time")),
                np.median(np.diff(s.times("start_time"))),
            )
            for s in in_turn(sessions)
        ],
        axis=0,
    ).round(6)
    window = (-0.5, 1.5) if pace >= 2 else (-float(lead), round(float(pace - lead), 6))
    return replace(prepare, align="stimulus_time", window=prepare.window or window)


def _usual_end(session: Session, align: str) -> float:
    """Seconds from the event that 95% of trials last, rounded down to two digits."""
    starts, events = session.times("start_time"), session.times(align)
    stops = session.trials["stop_time"].to_numpy()
    lengths = np.where(np.isnan(stops), np.r_[starts[1:], np.nan], stops) - events
    if not (lengths > 0).any():
        raise TrialwiseError(f"{session.path}: the trials do not say how long they last. Give a --window.")
    end = float(np.quantile(lengths[lengths > 0], 0.05, method="higher")) * 1.001
    step = 10 ** np.floor(np.log10(end) - 1)
    return round(float(end // step * step), 9)
