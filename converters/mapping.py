"""The shared trial columns, filled from a log as the lab's config says."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, listing
from trialwise.task import Task

from .config import Behavior, Rule
from .readers.delimited import key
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


def as_text(values: pd.Series) -> pd.Series:
    """Values as text, with 1.0 as '1' and what is missing as ''."""
    codes, distinct = pd.factorize(values)
    texts = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in distinct]
    return pd.Series(np.array([*texts, ""], dtype=object)[codes], index=values.index)


def _comparable(text: str) -> str:
    try:
        return f"{float(text):.15g}"
    except ValueError:
        return {"true": "1", "false": "0"}.get(text.strip().lower(), text.strip().lower())


def _from_column(log: Log, rule: Rule, name: str) -> pd.Series:
    columns = {key(column): column for column in log.trials} | {column: column for column in log.trials}
    source = columns.get(name, columns.get(key(name)))
    if source is None:
        if name in log.settings:
            raise ValueError(
                f"'{name}' does not have one entry per trial. If its entries start with trial 1, "
                "list it under behavior.from_first_trial"
            )
        raise ValueError(f"the log has no column '{name}'. It has: {listing(log.trials, 60)}")
    if not rule.values:
        return log.trials[source]
    texts = as_text(log.trials[source])
    meanings = {_comparable(code): meaning for code, meaning in rule.values.items()}
    translated = {text: meanings.get(_comparable(text), rule.default) for text in texts.unique()}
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
        return as_text(values)
    if name == "rewarded":
        if values.dtype.kind in "biuf":
            return values > 0
        truth = as_text(values).str.lower().map(_TRUTH)
        if truth.isna().any():
            raise ValueError(
                f"'{values[truth.isna()].iloc[0]}' is neither true nor false. Translate it under values"
            )
        return truth.astype(bool)
    if name == "block":
        whole = values.dtype.kind in "iuf" and (values % 1 == 0).all()
        return values.astype(int) if whole else (as_text(values) != as_text(values).shift()).cumsum() - 1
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


def apply_mapping(log: Log, behavior: Behavior, task: Task | None) -> Log:
    """The log with its shared columns filled in and its events renamed. No column of the source is lost."""
    log = _extended(log, behavior.from_first_trial)
    shared = (*_TEXT, "stimulus", "rewarded", "block", "prior")
    mapped, clock_columns = {}, list(log.clock_columns)
    for name, rule in behavior.columns.items():
        try:
            mapped[name] = _conformed(name, _apply(log, name, rule))
        except ValueError as error:
            raise TrialwiseError(f"{log.paths[0]}: behavior.columns.{name}: {error}.") from None
        if name.endswith("_time") and name not in clock_columns and (rule.states or rule.events):
            clock_columns.append(name)

    trials = log.trials.rename(columns={name: f"{name}_source" for name in mapped}) if mapped else log.trials
    for name in (name for name in shared if name in trials):
        try:
            mapped[name] = _conformed(name, trials[name])
        except ValueError:
            trials = trials.rename(columns={name: f"{name}_source"})
    if task and "trial_type" in mapped and "choice" in mapped and "outcome" not in mapped:
        pairs = list(zip(mapped["trial_type"], mapped["choice"], strict=True))
        outcomes = {pair: task.outcome(*pair) for pair in set(pairs)}
        mapped["outcome"] = pd.Series([outcomes[pair] for pair in pairs], dtype=object)

    columns = dict(trials.items()) | mapped
    order = dict.fromkeys(
        ["start_time", "stop_time", *(name for name in shared if name in mapped), *mapped, *columns]
    )
    events = (
        log.events.assign(event=log.events["event"].replace(behavior.events))
        if behavior.events
        else log.events
    )
    trials = pd.DataFrame({name: columns[name] for name in order})
    return replace(log, trials=trials, events=events, clock_columns=clock_columns)
