"""The session CSV that pyBpod saves."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError

from ..dates import parse_dates
from ..records import Log
from .delimited import read_text, split_rows, typed
from .fields import distinct_names
from .state_machine import state_log

_HEADER = re.compile(r'TYPE"? *([;,\t|]) *"?PC-TIME"?.{1,4}BPOD-INITIAL-TIME', re.I)


@dataclass
class _Trial:
    pc_time: str
    span: tuple[float, float] | None = None
    states: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    events: dict[str, list[float]] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)


def is_pybpod(_: Path, head: bytes) -> bool:
    return bool(_HEADER.search(head.decode("ascii", "ignore")))


def _number(text: str) -> float:
    return float(text.replace(",", ".") or "nan")


def _parse(text: str) -> tuple[list[_Trial], dict[str, str]]:
    header = _HEADER.search(text)
    assert header
    trials: list[_Trial] = []
    info: dict[str, str] = {}
    for row in split_rows(text[header.end() :].partition("\n")[2], header[1]):
        kind, pc_time, first, last, name, extra = ([cell.strip() for cell in row] + [""] * 6)[:6]
        kind = kind.upper()
        if kind == "TRIAL":
            trials.append(_Trial(pc_time))
        elif trials and name == "TRIAL-BPOD-TIME":
            trials[-1].span = (_number(first), _number(last))
        elif trials and kind == "STATE" and last:
            trials[-1].states.setdefault(name, []).append((_number(first), _number(last)))
        elif trials and kind == "EVENT" and first:
            trials[-1].events.setdefault(extra or name, []).append(_number(first))
        elif trials and kind == "VAL":
            trials[-1].values[name] = extra
        elif trials and kind == "SOFTCODE":
            trials[-1].values["softcodes"] = f"{trials[-1].values.get('softcodes', '')} {name}".strip()
        elif kind in ("INFO", "VAL") and extra:
            info[name] = extra
    return trials, info


def read_pybpod(path: Path) -> list[Log]:
    """Read one session, on the Bpod's own clock: the PC's lags behind it by a varying amount."""
    begun, info = _parse(read_text(path))
    timed = any(trial.span for trial in begun)
    trials = [trial for trial in begun if trial.states and (trial.span or not timed)]
    if not trials:
        raise TrialwiseError(f"{path}: no trials, as the session ended before it completed one.")
    remarks = [f"{len(begun) - len(trials)} unfinished trial(s) were left out."] * (len(trials) < len(begun))
    started = parse_dates([info.get("SESSION-STARTED", trials[0].pc_time)])[0]
    if timed:
        starts, stops = np.array([trial.span for trial in trials]).T
    else:
        moments = pd.to_datetime([started, *parse_dates(trial.pc_time for trial in trials)])
        starts, stops = (moments[1:] - moments[0]).total_seconds().to_numpy(), None
        remarks.append(
            "it lacks TRIAL-BPOD-TIME, so trials start at the PC's time, which can be milliseconds late."
        )
    names = distinct_names((trial.values for trial in trials), "values")
    cells = {name: np.array([trial.values.get(name, "") for trial in trials], dtype=object) for name in names}
    columns = {
        name: typed(values, f"{path}, value '{name}'", name == "softcodes") for name, values in cells.items()
    }
    log = state_log(
        "pyBpod CSV", path, starts, stops, [t.states for t in trials], [t.events for t in trials], columns
    )
    log.started, log.settings, log.remarks = (
        started,
        dict(info),
        [f"{path.name}: {remark}" for remark in remarks],
    )
    if subject := re.match(r"""\[?['"]?([^'"]+)""", info.get("SUBJECT-NAME", "")):
        log.subject = {"id": subject[1]}
    return [log]
