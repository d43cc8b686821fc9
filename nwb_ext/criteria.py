"""The measures that advancement rules and milestones bound."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from .labels import is_among
from .psychometric import Psychometric, fit_psychometric
from .task import NO_CHOICE, Criterion

#: A session's trial columns by name, with `correct` as 1, 0 or NaN. Every one has `start_time`.
Trials = Mapping[str, np.ndarray]


class _Rows:
    """Some rows of one or more sessions, whose columns are joined only when they are asked for."""

    def __init__(self, sessions: Sequence[Trials], rows: np.ndarray | None = None) -> None:
        self._sessions = sessions
        self.rows = np.arange(sum(len(trials["start_time"]) for trials in sessions)) if rows is None else rows

    def __getitem__(self, name: str) -> np.ndarray:
        return np.concatenate([trials[name] for trials in self._sessions])[self.rows]

    def keep(self, chosen: np.ndarray) -> "_Rows":
        return _Rows(self._sessions, self.rows[chosen])

    def groups(self, name: str | None) -> list["_Rows"]:
        if name is None:
            return [self]
        codes, labels = pd.factorize(self[name])
        return [self.keep(codes == code) for code in range(len(labels))]


def _known(values: np.ndarray, reduce: Callable[[np.ndarray], float]) -> float:
    values = values[~np.isnan(values)]
    return float(reduce(values)) if len(values) else np.nan


def _responded(rows: _Rows) -> np.ndarray:
    choices = rows["choice"]
    return np.where(choices == "", np.nan, choices != NO_CHOICE)


def _streak(rows: _Rows) -> float:
    breaks = np.flatnonzero(np.r_[True, rows["correct"] != 1, True])
    return float(np.diff(breaks).max() - 1)


def _curve(rows: _Rows) -> Psychometric:
    # As the International Brain Laboratory does, a trial without a response counts as not right.
    return fit_psychometric(100 * rows["stimulus"].astype(float), rows["choice"] == "right")


def _bias_shift(rows: _Rows) -> float:
    priors = rows["prior"].round(6)
    lowest, highest = _known(priors, np.min), _known(priors, np.max)
    return _curve(rows.keep(priors == highest)).bias - _curve(rows.keep(priors == lowest)).bias


_SHARES: dict[str, Callable[[_Rows], np.ndarray]] = {
    "correct": lambda rows: rows["correct"],
    "rewarded": lambda rows: rows["rewarded"].astype(float),
    "responded": _responded,
}
_OTHERS: dict[str, Callable[[_Rows], float]] = {
    "trials": lambda rows: len(rows.rows),
    "streak": _streak,
    "reaction_time": lambda rows: _known(rows["reaction_time"].astype(float), np.median),
    "bias": lambda rows: abs(_curve(rows).bias),
    "threshold": lambda rows: _curve(rows).threshold,
    "lapse": lambda rows: max(_curve(rows)[2:]),
    "bias_shift": _bias_shift,
}


def _worst(criterion: Criterion, values: Sequence[float | np.ndarray]) -> np.ndarray:
    return (np.min if criterion.below is None else np.max)(np.array(values), axis=0)


def _selected(criterion: Criterion, sessions: Sequence[Trials]) -> _Rows:
    rows = _Rows(sessions)
    for name, wanted in criterion.where.items():
        rows = rows.keep(is_among(rows[name], wanted))
    return rows


def _whole(criterion: Criterion, sessions: Sequence[Trials]) -> float:
    rows, name = _selected(criterion, sessions), criterion.measure
    if not len(rows.rows):
        return 0.0 if name == "trials" else np.nan
    groups = rows.groups(criterion.per)
    values = [
        _known(_SHARES[name](group), np.mean) if name in _SHARES else _OTHERS[name](group) for group in groups
    ]
    return float(_worst(criterion, values or [np.nan]))


def _sliding(criterion: Criterion, sessions: Sequence[Trials], length: int) -> float:
    """The best that the running share gets during the last session. Its window reaches into earlier ones."""
    total = sum(len(trials["start_time"]) for trials in sessions)
    moments = np.arange(total - len(sessions[-1]["start_time"]), total)
    running = []
    for group in _selected(criterion, sessions).groups(criterion.per):
        values = _SHARES[criterion.measure](group)
        scored = ~np.isnan(values)
        sums, seen = (
            np.r_[0, np.cumsum(values[scored])],
            np.searchsorted(group.rows[scored], moments, "right"),
        )
        running.append(
            np.where(seen >= length, (sums[seen] - sums[np.maximum(seen - length, 0)]) / length, np.nan)
        )
    return (
        _known(_worst(criterion, running), np.max if criterion.below is None else np.min)
        if running
        else np.nan
    )


def measure(criterion: Criterion, sessions: Sequence[Trials]) -> float:
    """The criterion's value after the last of `sessions`: the worst over its sessions and groups.

    It is NaN, and so not met, where there are too few sessions or trials or a column is absent.
    """
    if len(sessions) < criterion.sessions:
        return np.nan
    ends = range(len(sessions) - criterion.sessions + 1, len(sessions) + 1)
    try:
        if criterion.last_trials:
            values = [
                _sliding(criterion, sessions[max(end - 5, 0) : end], criterion.last_trials) for end in ends
            ]
        elif criterion.pooled:
            values = [_whole(criterion, sessions[-criterion.sessions :])]
        else:
            values = [_whole(criterion, sessions[end - 1 : end]) for end in ends]
    except (KeyError, ValueError):
        return np.nan
    return float(_worst(criterion, values))
