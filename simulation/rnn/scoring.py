"""A network's outputs read as responses."""

from dataclasses import dataclass

import numpy as np

from trialwise.task import NO_CHOICE

from ..trials import Trials


@dataclass
class Peaks:
    """The highest output of each trial in each part of it.

    Attributes
    ----------
    inside
        From the opening of the response window to the target's end, both included.
    early, late
        Up to the last cue's onset, and from the window's closing on.
    best
        The choice with the highest mean output in the window.
    go, no_go
        Whether a response is due, or must be withheld. A probe is neither.
    """

    inside: np.ndarray
    early: np.ndarray
    late: np.ndarray
    whole: np.ndarray
    best: np.ndarray
    go: np.ndarray
    no_go: np.ndarray

    @property
    def windows(self) -> tuple[np.ndarray, np.ndarray]:
        """The peaks of the windows that call for a response, and of those that forbid one."""
        outside = np.r_[np.maximum(self.early, self.late)[self.go], self.whole[self.no_go]]
        return self.inside[self.go], outside[outside > -np.inf]

    def threshold(self) -> float:
        """The level that sorts most windows rightly, halfway between the two peaks next to it."""
        due, forbidden = map(np.sort, self.windows)
        levels = np.unique(np.r_[due, forbidden])
        if len(levels) < 2:
            return 0.5
        right = np.searchsorted(forbidden, levels, "right") - np.searchsorted(due, levels, "right")
        best = int(right.argmax())
        return float(levels[best : best + 2].mean(dtype=float))

    def accuracy(self, threshold: float) -> float:
        """The share of windows, not of trials, that a threshold sorts rightly."""
        due, forbidden = self.windows
        return float(np.r_[due > threshold, forbidden <= threshold].mean())


def peaks_of(trials: Trials, outputs: np.ndarray) -> Peaks:
    values = trials.by_trial(outputs).astype(float)
    highest, bins = values.max(axis=2), np.arange(values.shape[1])
    onset, opens, end, closes = trials.windows.T[..., None]
    window = (bins >= opens) & (bins <= end)
    due = np.array(
        [trials.task.trial_types[name].correct_choice or "" for name in trials.columns["trial_type"]]
    )
    inside, early, late = (
        highest.max(axis=1, where=part, initial=-np.inf) for part in (window, bins <= onset, bins >= closes)
    )
    best = values.sum(axis=1, where=(window & (bins < np.maximum(end, opens + 1)))[..., None]).argmax(axis=1)
    return Peaks(
        inside, early, late, highest.max(axis=1), best, np.isin(due, trials.task.choices), due == NO_CHOICE
    )


def is_forced(trials: Trials) -> bool:
    """Whether the task always calls for one of several choices, so that no threshold is needed."""
    task = trials.task
    return len(task.choices) > 1 and all(
        kind.correct_choice != NO_CHOICE for kind in task.trial_types.values()
    )


def responses(trials: Trials, peaks: Peaks, threshold: float) -> dict[str, np.ndarray]:
    """The trial columns of a network's behaviour. A response before the last cue forfeits a go trial."""
    forced = is_forced(trials)
    responded = forced | (np.where(peaks.no_go, peaks.whole, peaks.inside) > threshold)
    early = (peaks.early > threshold) & (not forced)
    choices = np.where(responded, np.array(trials.task.choices, dtype=object)[peaks.best], NO_CHOICE)
    counted = np.where(early & peaks.go, NO_CHOICE, choices)
    outcomes = np.array(list(map(trials.task.outcome, trials.columns["trial_type"], counted)), dtype=object)
    columns = {"choice": choices, "outcome": outcomes, "rewarded": np.isin(outcomes, ["hit", "correct"])}
    return columns | ({} if forced else {"early": early}) | {"peak_output": peaks.inside}
