"""Bpod's per-trial state and event times, as tables on the session's clock."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..records import Log
from .fields import distinct_names, trial_table


def _gather(per_trial: Sequence[Mapping[str, Any]], width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Names, trial numbers and times (n, width), in time order, without the NaN of unvisited states."""
    names, trials, times = [], [], [np.empty((0, width))]
    for trial, entries in enumerate(per_trial):
        for name, value in entries.items():
            names.append(name)
            trials.append(trial)
            times.append(np.asarray(value, dtype=float).reshape(-1, width))
    counts = [len(rows) for rows in times[1:]]
    trial_of, stacked = np.repeat(trials, counts).astype(int), np.concatenate(times)
    order = np.lexsort((stacked[:, -1], stacked[:, 0], trial_of))
    order = order[~np.isnan(stacked[order, 0])]
    return np.repeat(np.array(names, dtype=object), counts)[order], trial_of[order], stacked[order]


def state_tables(
    starts: np.ndarray,
    stops: np.ndarray | None,
    states: Sequence[Mapping[str, Any]],
    events: Sequence[Mapping[str, Any]],
) -> tuple[np.ndarray, pd.DataFrame, pd.DataFrame]:
    """Trial stops, state visits and events, from times that restart at zero in each trial.

    A trial without a recorded stop ends with its last state.
    """
    if not np.isfinite(starts).all():
        raise ValueError(f"trial {np.flatnonzero(~np.isfinite(starts))[0] + 1} has no start time")
    if np.any(np.diff(starts) < 0):
        raise ValueError(f"its clock runs backwards after trial {np.flatnonzero(np.diff(starts) < 0)[0] + 1}")
    names, trials, times = _gather(states, 2)
    times += starts[trials, None]
    visits = pd.DataFrame(
        {"state": names, "start_time": times[:, 0], "stop_time": times[:, 1], "trial": trials}
    )
    last_exit = starts.copy()
    np.fmax.at(last_exit, trials, times[:, 1])

    names, trials, times = _gather(events, 1)
    fired = pd.DataFrame({"event": names, "timestamp": times[:, 0] + starts[trials], "trial": trials})
    return last_exit if stops is None else np.where(stops > starts, stops, last_exit), visits, fired


def state_log(
    kind: str,
    path: Path,
    starts: np.ndarray,
    stops: np.ndarray | None,
    states: Sequence[Mapping[str, Any]],
    events: Sequence[Mapping[str, Any]],
    columns: Mapping[str, Any],
) -> Log:
    """The log of a Bpod session in any of its formats."""
    stops, visits, fired = state_tables(starts, stops, states, events)
    names = distinct_names(states, "states")
    return Log(kind, [path], path.stem, trial_table(starts, stops, columns), visits, fired, names)
