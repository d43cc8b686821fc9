"""Bpod trials as JSON lines, as iblrig and other pyBpod tasks save them."""

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise import ibl
from trialwise.errors import TrialwiseError
from trialwise.labels import with_columns

from ..records import Log, NotALog
from . import alf
from .delimited import read_text
from .fields import flatten, jsonable, split_fields
from .state_machine import state_log

_START, _STOP, _STATES, _EVENTS = (
    "Trial start timestamp",
    "Trial end timestamp",
    "States timestamps",
    "Events timestamps",
)


def is_jsonable(path: Path, head: bytes) -> bool:
    opens = head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{")
    return path.suffix == ".jsonable" or (opens and (b'"behavior_data"' in head or _STATES.encode() in head))


def _records(path: Path, remarks: list[str]) -> list[dict[str, Any]]:
    lines, records = [line for line in read_text(path).split("\n") if line.strip()], []
    for number, line in enumerate(lines, 1):
        try:
            records.append(json.loads(line, object_hook=lambda item: item.get("__tuple__", item)))
        except json.JSONDecodeError as error:
            if number < len(lines):
                raise ValueError(f"record {number} is not JSON: {error.msg}") from None
            remarks.append(f"{path.name}: its last line is cut short, and was left out.")
    return [record for record in records if _STATES in record.get("behavior_data", record)]


def _first_after(times: Iterable[float], moment: float) -> float:
    return min((time for time in times if time >= moment), default=np.nan)


def _ibl_trial(record: dict[str, Any]) -> dict[str, float]:
    """One trial under its ALF names, with times from the trial's start."""
    events, position, contrast = record["behavior_data"][_EVENTS], record["position"], record["contrast"]
    spans = {
        name: np.array(spans, dtype=float).reshape(-1, 2)
        for name, spans in record["behavior_data"][_STATES].items()
    }

    def state(name: str, edge: int = 0) -> float:
        return spans[name][-1, edge] if len(spans.get(name, ())) else np.nan

    # Choices are signed like the wheel: a correct turn is against the stimulus's position.
    wheel = 0 if np.isfinite(state("no_go")) else np.sign(position) * (-1 if record["trial_correct"] else 1)
    tones = [time for time in events.get("BNC2High", []) if time >= state("stim_on")]
    noise = tones[-1] if tones and tones[-1] >= state("closed_loop", 1) else np.nan
    return {
        "position": position,
        "contrast": contrast["value"] if isinstance(contrast, dict) else contrast,
        "response_side": record.get("response_side", wheel),
        "trial_correct": record["trial_correct"],
        "stim_probability_left": record.get("stim_probability_left", np.nan),
        "stimOn_times": _first_after(
            [*events.get("BNC1High", []), *events.get("BNC1Low", [])], state("stim_on")
        ),
        "goCue_times": tones[0] if tones and tones[0] < state("closed_loop", 1) else np.nan,
        "response_times": state("closed_loop", 1),
        "feedback_times": state("reward") if np.isfinite(state("reward")) else noise,
    }


def _with_ibl_columns(log: Log, records: list[dict[str, Any]]) -> Log:
    trials = pd.DataFrame(map(_ibl_trial, records))
    for name in trials.filter(like="_times"):
        trials[name] += log.trials["start_time"]
    columns, remarks = ibl.shared_columns(trials)
    if np.isnan(columns["prior"]).all():
        del columns["prior"], columns["block"]
    settings_file = (
        log.paths[0].with_name(log.paths[0].name.replace("taskData", "taskSettings")).with_suffix(".json")
    )
    settings = json.loads(read_text(settings_file) or "{}") if settings_file.is_file() else {}
    protocol = str(settings.get("PYBPOD_PROTOCOL") or records[0].get("task_protocol")).lower()
    if "biased" in protocol or "ephys" in protocol:
        columns["stage"] = np.full(len(trials), "biased", dtype=object)
    started = (
        settings.get("SESSION_START_TIME")
        or settings.get("SESSION_DATETIME")
        or records[0].get("init_datetime")
    )
    log.format, log.task, log.trials = "iblrig", ibl.TASK, with_columns(log.trials, columns)
    log.started = datetime.fromisoformat(started) if started else None
    log.subject = {"species": "Mus musculus"} | (
        {"id": settings["SUBJECT_NAME"]} if settings.get("SUBJECT_NAME") else {}
    )
    log.settings |= {name: jsonable(value) for name, value in flatten(settings, "settings") if settings}
    log.remarks += [f"{log.paths[0].name}: {remark}" for remark in remarks]
    if {"SESSION_DATE", "SESSION_NUMBER"} <= settings.keys():
        log.session_id = f"{settings['SESSION_DATE']}_{settings['SESSION_NUMBER']}"
    return alf.place_by_folder(log)


def read_jsonable(path: Path, named: bool) -> list[Log]:
    """Read one session. Times stay on the Bpod's clock, on which the first trial does not start at zero."""
    extracted = (path.absolute().parent.parent / "alf").glob("**/*trials.*")
    if not named and any(map(alf.main_file, extracted)):
        raise NotALog(f"{path}: the session's alf folder was used instead.")
    remarks: list[str] = []
    records = _records(path, remarks)
    if not records:
        raise TrialwiseError(f"{path}: no trials, as no line holds '{_STATES}'.")
    machines = [record.get("behavior_data", record) for record in records]
    starts, stops = (
        np.array([machine.get(name) for machine in machines], dtype=float) for name in (_START, _STOP)
    )
    own = [
        {k: v for k, v in record.items() if k not in ("behavior_data", _START, _STOP, _STATES, _EVENTS)}
        for record in records
    ]
    columns, settings = split_fields(own if len(own) > 1 else own[0], len(records))
    log = state_log(
        "Bpod JSON lines",
        path,
        starts,
        stops,
        [m[_STATES] for m in machines],
        [m.get(_EVENTS, {}) for m in machines],
        columns,
    )
    log.settings, log.remarks = settings, remarks
    is_ibl = {"behavior_data", "position", "contrast", "trial_correct"} <= records[0].keys()
    return [_with_ibl_columns(log, records) if is_ibl else log]
