"""Trials, state visits, events and settings."""

import json
from typing import Any

import numpy as np
import pandas as pd
from hdmf.common import DynamicTableRegion
from ndx_structured_behavior import StatesTable, StateTypesTable, TaskArgumentsTable
from pynwb import NWBFile, ProcessingModule, TimeSeries
from pynwb.event import DurationVectorData, EventsTable, TimestampVectorData

from trialwise.columns import nwb_name, to_columns, to_table
from trialwise.schema import TaskTrials
from trialwise.task import OUTCOMES, Task

from ..records import Log, Pulses
from .context import processing_module

_OUTCOME_MEANINGS = " ".join(f"{name}: {meaning}" for name, (_, meaning) in OUTCOMES.items())
TRIAL_COLUMNS = {
    "start_time": "When the trial began, in seconds.",
    "stop_time": "When the trial ended, in seconds.",
    "trial_type": "The kind of trial.",
    "stimulus": "The stimulus, as a label or a signed strength.",
    "choice": "What the subject reported; 'none' for no response.",
    "outcome": f"How the trial ended. {_OUTCOME_MEANINGS}",
    "rewarded": "Whether a reward was given.",
    "block": "The number of the trial's block.",
    "prior": "The prior probability that the task imposed; with two sides, that of the left.",
    "stage": "The stage of training.",
}
_TRIAL = {"trial": "The row of the trials table, or -1 outside any trial."}
_STATE_COLUMNS = {"start_time": "When the state was entered.", "stop_time": "When it was left."} | _TRIAL


def _module(nwbfile: NWBFile) -> ProcessingModule:
    return processing_module(nwbfile, "behavior", "The rig's log.")


def _lasting(intervals: pd.DataFrame) -> pd.DataFrame:
    """NWB's checks want a stop after its start, so an interval of no length gets the smallest there is."""
    starts, stops = intervals["start_time"].to_numpy(), intervals["stop_time"].to_numpy()
    empty = stops == starts
    return (
        intervals.assign(stop_time=np.where(empty, np.nextafter(starts, np.inf), stops))
        if empty.any()
        else intervals
    )


def add_trials(nwbfile: NWBFile, log: Log, task: Task | None) -> None:
    ordinal = " The log has no clock, so start and stop only give the order." if log.ordinal else ""
    times = dict.fromkeys(log.clock_columns, "A time on the session's clock, in seconds.")
    nwbfile.trials = to_table(
        "trials",
        f"Trials read from {log.format}.{ordinal}",
        _lasting(log.trials),
        times | TRIAL_COLUMNS,
        kind=TaskTrials,
        task_name=task.name if task else None,
    )


def add_states(nwbfile: NWBFile, log: Log) -> None:
    names = pd.Index(dict.fromkeys([*log.state_names, *log.states["state"].unique()]))
    types = StateTypesTable(
        description="The states of the rig.",
        id=np.arange(len(names)),
        columns=to_columns(pd.DataFrame({"state_name": names}), {"state_name": "The state's name."}),
    )
    _module(nwbfile).add(types)
    visits = _lasting(log.states.sort_values("start_time", kind="stable"))
    kind = DynamicTableRegion(
        name="state_type", description="The state.", data=names.get_indexer(visits["state"]), table=types
    )
    columns = [*to_columns(visits.drop(columns="state"), _STATE_COLUMNS), kind]
    nwbfile.add_time_intervals(
        StatesTable(description="One row per visit.", id=np.arange(len(visits)), columns=columns)
    )


def add_settings(nwbfile: NWBFile, settings: dict[str, Any]) -> None:
    frame = pd.DataFrame(
        {
            "argument_name": list(settings),
            "argument_description": "A field of the log.",
            "expression": [json.dumps(value) for value in settings.values()],
            "expression_type": "JSON",
            "output_type": [type(value).__name__ for value in settings.values()],
        }
    )
    columns = to_columns(frame, {name: f"The setting's {name.replace('_', ' ')}." for name in frame})
    description = "The log's fields that do not have one value per trial."
    _module(nwbfile).add(
        TaskArgumentsTable(description=description, id=np.arange(len(frame)), columns=columns)
    )


def timing_of(times: np.ndarray, step: float = 1) -> dict[str, Any]:
    """A series' arguments for these times: a rate if they are regular. `step` serves for a single sample."""
    steps = np.diff(times)
    step = steps.mean() if len(steps) else step
    if np.allclose(steps, step, rtol=1e-7, atol=0):
        return {"starting_time": float(times[0]), "rate": float(f"{1 / step:.12g}")}
    return {"timestamps": times}


def add_series(nwbfile: NWBFile, series: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    for name, (times, values) in series.items():
        _module(nwbfile).add(
            TimeSeries(
                name=nwb_name(name),
                description=f"The signal {name}.",
                data=values,
                unit="a.u.",
                **timing_of(times),
            )
        )


def _add_events(
    nwbfile: NWBFile,
    name: str,
    description: str,
    times: np.ndarray,
    columns: list[Any],
    pulses: Pulses | None = None,
) -> None:
    stamps = TimestampVectorData(
        name="timestamp",
        description="Seconds on the session's clock.",
        data=times,
        resolution=pulses and pulses.resolution,
    )
    name = nwb_name(name, nwbfile.events)
    nwbfile.add_events_table(
        EventsTable(
            name=name,
            description=description,
            source_description=pulses and f"{pulses.device} {pulses.line}",
            id=np.arange(len(times)),
            columns=[stamps, *columns],
        )
    )


def add_logged_events(nwbfile: NWBFile, log: Log) -> None:
    for name, events in log.events.groupby("event"):
        columns = to_columns(events.drop(columns=["event", "timestamp"]).dropna(axis=1, how="all"), _TRIAL)
        _add_events(
            nwbfile, name, f"The event {name}, as the rig logged it.", events["timestamp"].to_numpy(), columns
        )


def add_pulses(nwbfile: NWBFile, name: str, pulses: Pulses) -> None:
    durations = DurationVectorData(
        name="duration",
        description="Seconds high; NaN if the file ended first.",
        data=pulses.falls - pulses.rises,
    )
    description = f"Pulses on {pulses.line} of {pulses.device}, timed by their first high sample."
    _add_events(nwbfile, name, description, pulses.rises, [durations], pulses)
