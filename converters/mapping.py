"""The shared trial columns, filled from a log as the lab's config says."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, listing
from trialwise.labels import as_text, bare, comparable, with_columns
from trialwise.task import NO_CHOICE, OUTCOMES, Task

from .config import Behavior, Rule
from .records import Log

_TEXT = ("trial_type", "choice", "outcome", "stage")
_TRUTH = {
    "true": True,
    "yes": True,
    "y": True,
    "1": True,
    "false": False,
    "no": False,
    "n": False,
    "0": False,
    "": False,
}


def _text(values: pd.Series) -> pd.Series:
    return pd.Series(as_text(values), values.index, dtype=object)


def _from_column(log: Log, rule: Rule, name: str) -> pd.Series:
    columns = {bare(column): column for column in log.trials} | {column: column for column in log.trials}
    source = columns.get(name, columns.get(bare(name)))
    if source is None:
        if name in log.settings:
            raise ValueError(
                f"'{name}' does not have one entry per trial. If its entries start with trial 1, "
                "list it under behavior.from_first_trial"
            )
        raise ValueError(f"the log has no column '{name}'. It has: {listing(log.trials, 60)}")
    if not rule.values:
        return log.trials[source]
    texts = _text(log.trials[source])
    meanings = {comparable(code): meaning for code, meaning in rule.values.items()}
    translated = {text: meanings.get(comparable(text), rule.default) for text in texts.unique()}
    if unlisted := [text for text, meaning in translated.items() if text and meaning is None]:
        raise ValueError(
            f"'{name}' also holds {listing(unlisted)}. List them under values, or give a default"
        )
    return texts.map(translated)


def _first_occurrences(log: Log, rule: Rule) -> pd.DataFrame:
    """Per trial, the label and time of the first of the rule's states or events."""
    table, column, time = (
        (log.states, "state", "start_time") if rule.states else (log.events, "event", "timestamp")
    )
    labels = rule.states or rule.events
    used = [*rule.states, *filter(None, [rule.during])]
    if unknown := [name for name in used if name not in log.state_names]:
        raise ValueError(f"the log has no state {listing(unknown)}. It has: {listing(log.state_names, 60)}")
    rows = table[table[column].isin(labels) & (table["trial"] >= 0)]
    if rule.during:
        visits = log.states[log.states["state"] == rule.during]
        # The event that ends a state carries the state's stop time.
        latest = np.searchsorted(visits["start_time"], rows[time] + 1e-9) - 1
        rows = rows[rows[time].to_numpy() <= np.r_[visits["stop_time"], -np.inf][latest] + 1e-9]
    first = rows.drop_duplicates("trial").set_index("trial")
    return pd.DataFrame({"label": first[column].map(labels), "time": first[time]}).reindex(log.trials.index)


def _apply(log: Log, name: str, rule: Rule) -> pd.Series:
    if rule.value is not None:
        return pd.Series(rule.value, index=log.trials.index)
    if rule.column:
        return _from_column(log, rule, rule.column)
    first = _first_occurrences(log, rule)
    if name.endswith("_time"):
        return first["time"].astype(float)
    return (
        first["time"].notna()
        if name == "rewarded"
        else first["label"].astype(object).fillna(rule.default or "")
    )


def _conformed(name: str, values: pd.Series) -> pd.Series:
    """The values in the type that the standard gives this column."""
    if any(isinstance(value, np.ndarray) for value in values.iloc[:1]):
        raise ValueError("it has several values per trial")
    if name in _TEXT:
        return _text(values)
    if name == "rewarded":
        if values.dtype.kind in "biuf":
            return values > 0
        truth = _text(values).str.lower().map(_TRUTH)
        if truth.isna().any():
            raise ValueError(
                f"'{values[truth.isna()].iloc[0]}' is neither true nor false. Translate it under values"
            )
        return truth.astype(bool)
    if name == "block":
        whole = values.dtype.kind in "iuf" and (values % 1 == 0).all()
        return values.astype(int) if whole else (_text(values) != _text(values).shift()).cumsum() - 1
    if name == "prior" or name.endswith("_time"):
        return values.replace("", np.nan).astype(float)
    return values


def _extended(log: Log, names: list[str]) -> Log:
    """Make columns of the fields that the user knows to start with trial 1, though their length is off."""
    columns: dict[str, Any] = {}
    for field, value in log.settings.items():
        if isinstance(value, list) and any(field == name or field.startswith(f"{name}.") for name in names):
            cells = [None if cell == [] else cell for cell in value[: len(log.trials)]]
            if not any(isinstance(cell, list) for cell in cells):
                columns[field] = pd.Series(cells)
    return replace(log, trials=log.trials.assign(**columns)) if columns else log


def _cut_into_trials(log: Log, name: str) -> Log:
    """For a log without trials: each lasts from one entry to a state, or one event, until the next."""
    visits, events = log.states, log.events
    starts = np.unique(
        np.r_[visits["start_time"][visits["state"] == name], events["timestamp"][events["event"] == name]]
    )
    if not len(starts):
        known = listing([*log.state_names, *events["event"].unique()], 60)
        raise TrialwiseError(
            f"{log.paths[0]}: behavior.trial_start: '{name}' never occurs. The log has: {known}."
        )
    return replace(
        log,
        trials=pd.DataFrame(
            {"start_time": starts, "stop_time": np.r_[starts[1:], visits["stop_time"].max()]}
        ),
        states=visits.assign(trial=np.searchsorted(starts, visits["start_time"], "right") - 1),
        events=events.assign(trial=np.searchsorted(starts, events["timestamp"], "right") - 1),
    )


def _respelled(values: pd.Series, vocabulary: list[str]) -> pd.Series:
    """Labels that differ from a known one only in case or spaces, in the known one's spelling."""
    known = {name.lower(): name for name in vocabulary}
    changes = {text: known.get(text.strip().lower().replace(" ", "_"), text) for text in values.unique()}
    return values if all(old == new for old, new in changes.items()) else values.map(changes)


def apply_mapping(log: Log, behavior: Behavior, task: Task | None) -> Log:
    """The log with its shared columns filled in and its events renamed. No column of the source is lost."""
    if behavior.trial_start and log.trials.empty:
        log = _cut_into_trials(log, behavior.trial_start)
    log.verify()
    log = _extended(log, behavior.from_first_trial)
    shared, trials, mapped = (*_TEXT, "stimulus", "rewarded", "block", "prior"), log.trials, {}
    for name, rule in behavior.columns.items():
        try:
            if name not in ("start_time", "stop_time"):
                mapped[name] = _conformed(name, _apply(log, name, rule))
        except ValueError as error:
            raise TrialwiseError(f"{log.paths[0]}: behavior.columns.{name}: {error}.") from None
    for name in (name for name in shared if name in trials and name not in mapped):
        try:
            mapped[name], trials = _conformed(name, trials[name]), trials.drop(columns=name)
        except ValueError:
            trials = trials.rename(columns={name: f"{name}_source"})

    vocabularies = {
        "choice": [NO_CHOICE, "left", "right"],
        "outcome": list(OUTCOMES),
        "trial_type": [],
        "stage": [],
    }
    if task:
        vocabularies["choice"] += task.choices
        vocabularies["trial_type"] += task.trial_types
        vocabularies["stage"] += [stage.name for stages in task.curricula.values() for stage in stages]
    mapped |= {
        name: _respelled(mapped[name], known) for name, known in vocabularies.items() if name in mapped
    }
    if task and (unknown := set(mapped.get("choice", ())) - {"", NO_CHOICE, *task.choices}):
        raise TrialwiseError(
            f"{log.paths[0]}: choice holds {listing(sorted(unknown), 8)}, but task {task.name} knows only "
            f"{listing([*task.choices, NO_CHOICE])}. Translate the values under behavior.columns.choice in the config."
        )
    if task and "trial_type" in mapped and "choice" in mapped and "outcome" not in mapped:
        pairs = list(zip(mapped["trial_type"], mapped["choice"], strict=True))
        outcomes = {pair: task.outcome(*pair) for pair in set(pairs)}
        mapped["outcome"] = pd.Series([outcomes[pair] for pair in pairs], dtype=object)

    events = (
        log.events.assign(event=log.events["event"].replace(behavior.events))
        if behavior.events
        else log.events
    )
    ordered = {name: mapped[name] for name in shared if name in mapped} | mapped
    return replace(log, trials=with_columns(trials, ordered), events=events)
