"""Observers: a prior tracker joined to the perceptual model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trialwise.errors import TrialwiseError, listing

from . import perception, trackers
from .trackers import History, Tracker
from .variants import Variant, parse_variant

#: Each model's tracker, and which of its parameters are free.
MODELS: dict[str, tuple[Tracker, str]] = {
    "omniscient": (trackers.OMNISCIENT, ""),
    "fixed": (trackers.FIXED, "p_left"),
    "cp": (trackers.CHANGE_POINT, ""),
    "cp_free_sym": (trackers.CHANGE_POINT, "p_high=1-p_low"),
    "cp_free": (trackers.CHANGE_POINT, "p_low p_high"),
    "cp_free_sym_run": (trackers.CHANGE_POINT, "p_high=1-p_low tau r_min"),
    "cp_free_run": (trackers.CHANGE_POINT, "p_low p_high tau r_min"),
    "exp": (trackers.STIMULI, "tau"),
    "exp_bias": (trackers.STIMULI, "tau alpha beta"),
    "exp_action": (trackers.ACTIONS, "tau alpha beta"),
}
MAX_CONTRASTS = 50
_OWN = len(perception.PARAMETERS)


def add_tracker(name: str, tracker: Tracker) -> None:
    """Make a model of a tracker, with all its parameters free, for `prior_fit` and `observe`."""
    MODELS[name.lower()] = tracker, " ".join(own.name for own in tracker.parameters)


@dataclass
class Stimuli(History):
    """`levels` are the signed contrasts, which `level_of` indexes. Only `counted` trials are scored."""

    levels: np.ndarray
    level_of: np.ndarray
    counted: np.ndarray

    @classmethod
    def of(cls, history: History, stimulus: np.ndarray) -> Self:
        known = np.isfinite(stimulus)
        signed = np.where(known, stimulus / max(np.abs(stimulus[known]).max(initial=0), 1), 0).round(6)
        levels = np.unique(np.r_[signed[known], -signed[known]]) + 0.0
        if not 1 < len(levels) <= 2 * MAX_CONTRASTS:
            raise TrialwiseError(f"the stimulus must take 1 to {MAX_CONTRASTS} strengths besides zero.")
        return cls(
            **vars(history),
            levels=levels,
            level_of=np.searchsorted(levels, signed),
            counted=known & (history.choice >= 0),
        )

    def rows(self, kept: np.ndarray) -> Self:
        return replace(
            self, **{name: values[kept] for name, values in vars(self).items() if name != "levels"}
        )


@dataclass(frozen=True)
class Observer:
    tracker: Tracker
    variant: Variant

    @classmethod
    def named(cls, model: str, current: bool = False) -> Self:
        if (name := model.strip().lower().replace("-", "_")) not in MODELS:
            raise TrialwiseError(f"There is no model '{model}'. There are: {listing(MODELS)}.")
        tracker, terms = MODELS[name]
        tracker = trackers.WITH_CURRENT if current and tracker is trackers.STIMULI else tracker
        always = " ".join(own.name for own in perception.PARAMETERS)
        return cls(
            tracker, parse_variant(name, f"{always} {terms}", [*perception.PARAMETERS, *tracker.parameters])
        )

    def priors(self, trials: History, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.tracker.priors(trials, *values[_OWN:].tolist()), dtype=float)

    def _choose(
        self, trials: Stimuli, values: np.ndarray, priors: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        return perception.choose(
            values[:_OWN].copy(),
            trials.levels,
            trials.level_of,
            priors,
            np.where(trials.counted, trials.choice, -1),
        )

    def chances(self, trials: Stimuli, values: np.ndarray) -> np.ndarray:
        """Each trial's P(left)."""
        return self._choose(trials, values, self.priors(trials, values))[3]

    def nll(self, trials: Stimuli, values: np.ndarray) -> float:
        return self._choose(trials, values, self.priors(trials, values))[0]

    def cost(self, trials: Stimuli, values: np.ndarray) -> np.ndarray:
        """The negative log likelihood's slope by each free parameter, then itself.

        Only the tracker is differenced numerically, so that a new one needs no derivative.
        """
        priors = self.priors(trials, values)
        nll, slopes, by_prior, _ = self._choose(trials, values, priors)
        out = np.r_[slopes, np.zeros(len(values) - _OWN), nll]
        for index in np.flatnonzero(self.variant.free)[_OWN:]:
            moved, step = values.copy(), 1e-7 * max(abs(values[index]), 1)
            step *= -1 if values[index] + step > self.variant.parameters[index].high else 1
            moved[index] += step
            out[index] = by_prior @ (self.priors(trials, self.variant.complete(moved)) - priors) / step
        return out

    def played(self, trials: Stimuli, values: np.ndarray, rng: np.random.Generator) -> Stimuli:
        """The observer's own choices, wherever the subject made one."""
        draws = rng.random(len(trials.side))
        # A prior may depend on earlier choices. Each pass settles at least one more trial, and usually hundreds.
        for _ in range(len(draws) + 1):
            choice = np.where(trials.choice >= 0, draws < self.chances(trials, values), -1)
            if np.array_equal(choice, trials.choice):
                break
            trials = replace(trials, choice=choice)
        return trials
