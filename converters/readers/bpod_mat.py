"""The `SessionData` struct that Bpod's MATLAB software saves."""

import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from dateutil.parser import parse as parse_date

from trialwise.errors import TrialwiseError, listing, reading

from ..records import Log, NotALog
from .fields import flatten, is_sequence, jsonable, split_fields
from .state_machine import state_log

# RawData repeats RawEvents in numeric codes.
_STRUCTURE = {"RawEvents", "RawData", "nTrials", "TrialStartTimestamp", "TrialEndTimestamp"}
_SESSION_WIDE = {"Info", "Settings", "SettingsFile", "Analog"}
_WINDOW_LAYOUT = {"GUIMeta", "GUIPanels", "GUITabs"}
_STAMP_IN_NAME = re.compile(r"(\d{8})_(\d{6})|(\d\d-[A-Za-z]{3}-\d{4})[ _](\d\d)_(\d\d)_(\d\d)")
_DATE_IN_NAME = re.compile(r"_([A-Za-z]{3}\d\d)_(\d{4})_Session")


def find_session_data(struct: Mapping[str, Any], depth: int = 4) -> Mapping[str, Any] | None:
    """The struct that holds RawEvents, however a lab has named or wrapped it."""
    if "RawEvents" in struct:
        return struct
    inner = (
        find_session_data(item, depth - 1) for item in struct.values() if depth and isinstance(item, Mapping)
    )
    return next((found for found in inner if found is not None), None)


def _trial_structs(node: Any) -> list[Mapping[str, Any]]:
    """One struct of States and Events per trial, from cell arrays, struct arrays or a lone struct."""
    if is_sequence(node):
        return [trial for item in node for trial in _trial_structs(item)]
    if not isinstance(node, Mapping):
        return []
    if "Trial" in node:
        return _trial_structs(node["Trial"])
    if isinstance(node.get("States"), list):
        return [dict(zip(node, values, strict=True)) for values in zip(*node.values(), strict=True)]
    return [node] if "States" in node else []


def _structs(trials: list[Mapping[str, Any]], name: str) -> list[Mapping[str, Any]]:
    """A trial in which nothing fired has no Events, or an empty array in their place."""
    return [trial[name] if isinstance(trial.get(name), Mapping) else {} for trial in trials]


def _timestamps(data: Mapping[str, Any], name: str, n_trials: int, remarks: list[str]) -> np.ndarray:
    times = np.asarray(data[name], dtype=float).ravel()
    if len(times) < n_trials:
        raise ValueError(f"{name} has {len(times)} entries for {n_trials} trials")
    if len(times) > n_trials:
        remarks.append(f"{name} has {len(times)} entries; only {n_trials} trials have states and were kept.")
    return times[:n_trials]


def _first(value: Any) -> Any:
    return _first(value[0]) if is_sequence(value) and len(value) else value


def _stamp(*texts: Any) -> datetime | None:
    try:
        return parse_date(" ".join(texts), ignoretz=True)
    except (ValueError, TypeError, ArithmeticError):
        return None


def _clock_zero(path: Path, leaves: Mapping[str, Any], first_stop: float) -> datetime | date | None:
    """The local time at which Bpod's clock read zero, as nearly as the file tells.

    Despite its name, SessionStartTime_UTC is local. Many versions take it when trial 1 is saved, which shows
    when the launch time in the file's name is earlier by about the end of that trial.
    """
    named = {name.rpartition(".")[2]: _first(value) for name, value in leaves.items()}
    logged = _stamp(named.get("SessionDate"), named.get("SessionStartTime_UTC", named.get("SessionTime")))
    match = _STAMP_IN_NAME.search(path.stem)
    launched = match and (_stamp(match[1], match[2]) or _stamp(match[3], ":".join(match.groups("")[3:])))
    if logged and launched:
        return min(
            logged, logged - timedelta(seconds=round(first_stop)), key=lambda time: abs(time - launched)
        )
    match = _DATE_IN_NAME.search(path.stem)
    day = _stamp(named.get("SessionDate")) or (match and _stamp(*match.groups()))
    return logged or launched or (day.date() if day else None)


def read_bpod(path: Path, variables: Mapping[str, Any]) -> Log:
    """Read one Bpod session from the variables of a MATLAB file."""
    with reading(path, "a Bpod session"):
        data = find_session_data(variables)
        if data is None and "SessionData" not in variables:
            raise NotALog(
                f"{path}: no trials, as it has no SessionData (its variables: {listing(variables)}). "
                "Give the session file that Bpod saved."
            )
        trials = _trial_structs(data["RawEvents"]) if data else []
        if data is None or not trials:
            raise TrialwiseError(f"{path}: no trials, as the session ended before it completed one.")
        remarks: list[str] = []
        starts = _timestamps(data, "TrialStartTimestamp", len(trials), remarks)
        ended = np.size(data.get("TrialEndTimestamp", ())) >= len(trials)
        states, events = _structs(trials, "States"), _structs(trials, "Events")
        stops = _timestamps(data, "TrialEndTimestamp", len(trials), remarks) if ended else None

        own = {name: value for name, value in data.items() if name not in _STRUCTURE | _SESSION_WIDE}
        leaves = {name: value for name, value in flatten(own) if _WINDOW_LAYOUT.isdisjoint(name.split("."))}
        columns, settings = split_fields(leaves, len(trials))
        misfits = {
            f"{name.partition('.')[0]} ({len(leaves[name])})": None
            for name in settings
            if is_sequence(leaves[name]) and len(leaves[name]) not in (0, len(trials)) and len(trials) > 1
        }
        if misfits:
            remarks.append(
                f"the length of {listing(misfits)} differs from the {len(trials)} trials. "
                "These fields are kept whole among the settings, not as trial columns."
            )
        wide = dict(flatten({name: data[name] for name in sorted(_SESSION_WIDE) if name in data}))
        for wrapper in variables.values():
            if isinstance(wrapper, Mapping) and "SessionMetaData" in wrapper:
                wide |= dict(flatten(wrapper["SessionMetaData"], "SessionMetaData"))
        log = state_log("Bpod MATLAB", path, starts, stops, states, events, columns)
        log.settings = settings | {name: jsonable(value) for name, value in wide.items()}
        log.started = _clock_zero(path, wide, log.trials["stop_time"].iloc[0])
        log.remarks = [f"{path.name}: {remark}" for remark in remarks]
        if path.absolute().parent.name == "Session Data":
            log.subject = {"id": path.absolute().parents[2].name}
        return log


def _continues(first: Log, second: Log) -> bool:
    stamps = [
        [log.settings.get(f"Info.Session{part}") for part in ("Date", "StartTime_UTC")]
        for log in (first, second)
    ]
    return (
        all(stamps[0])
        and stamps[0] == stamps[1]
        and first.paths[0].parent == second.paths[0].parent
        and second.trials["start_time"].iloc[0] >= first.trials["stop_time"].iloc[-1]
    )


def join_parts(logs: list[Log]) -> list[Log]:
    """Join the files of a session that was saved in parts: one start time, and a clock that runs on."""
    joined: list[Log] = []
    by_stamp: dict[str, list[Log]] = {}
    for log in sorted(logs, key=lambda log: log.trials["start_time"].min() if len(log.trials) else 0):
        alike = by_stamp.setdefault(str(log.settings.get("Info.SessionStartTime_UTC", id(log))), [])
        first = next((first for first in alike if _continues(first, log)), None)
        if first is None:
            alike.append(log)
            joined.append(log)
            continue
        for name in ("states", "events"):
            part = getattr(log, name).assign(trial=getattr(log, name)["trial"] + len(first.trials))
            setattr(first, name, pd.concat([getattr(first, name), part], ignore_index=True))
        first.trials = pd.concat([first.trials, log.trials], ignore_index=True)
        changed = {
            name: value
            for name, value in log.settings.items()
            if repr(first.settings.get(name)) != repr(value)
        }
        first.settings |= {f"{log.session_id}.{name}": value for name, value in changed.items()}
        first.state_names = list(dict.fromkeys(first.state_names + log.state_names))
        first.paths += log.paths
        first.remarks += log.remarks
    kept = {id(log) for log in joined}
    return [log for log in logs if id(log) in kept]
