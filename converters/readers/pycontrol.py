"""pyControl logs: the .txt files of version 1 and the .tsv files of version 2."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError

from ..dates import parse_dates
from ..records import Log
from .delimited import read_text

_TSV_HEADER = "time\ttype\tsubtype\tcontent"


@dataclass
class _Content:
    info: dict[str, str] = field(default_factory=dict)
    state_names: list[str] = field(default_factory=list)
    rows: list[tuple[float, str, str]] = field(default_factory=list)  # seconds, kind, text


def is_pycontrol(_: Path, head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf \r\n").startswith(
        (b"I Experiment name", b"I Task name", _TSV_HEADER.encode())
    )


def _version_1(lines: list[str]) -> _Content:
    content = _Content()
    codes: dict[str, tuple[str, str]] = {}
    for line in lines:
        letter, _, rest = line.partition(" ")
        if letter == "I":
            name, _, value = rest.partition(":")
            content.info[name.strip().lower().replace(" ", "_")] = value.strip()
        elif letter in ("S", "E"):
            named = re.findall(r"""['"]([^'"]+)['"]: *(\d+)""", rest)
            codes |= {code: ("state" if letter == "S" else "event", name) for name, code in named}
            content.state_names += [name for name, _ in named if letter == "S"]
        elif letter in ("D", "P", "V") and " " in rest:
            milliseconds, _, text = rest.partition(" ")
            kind, text = codes[text] if letter == "D" else ("print" if letter == "P" else "variable", text)
            # Variables that are read out after the run carry the time -1.
            if int(milliseconds) < 0:
                content.info[f"final.{text.partition(' ')[0]}"] = text.partition(" ")[2]
            else:
                content.rows.append((int(milliseconds) / 1000, kind, text))
        elif letter == "!":
            content.info["error"] = rest
    return content


def _version_2(lines: list[str]) -> _Content:
    content = _Content()
    for line in lines[1:]:
        if len(cells := line.split("\t", 3)) == 4:
            time, kind, subtype, text = cells
            if kind == "info":
                content.info[subtype] = text
            else:
                # The inspector objects to JSON objects in a table, so variables lose their outer braces.
                content.rows.append((float(time), kind, text.strip("{}") if kind == "variable" else text))
    return content


def read_pycontrol(path: Path) -> list[Log]:
    """Read one session. pyControl has no trials; `behavior.trial_start` in the config makes them."""
    *lines, unfinished = (line.strip(" \r") for line in read_text(path).lstrip().split("\n"))
    parse = _version_2 if lines[0].startswith(_TSV_HEADER) else _version_1
    remarks = []
    try:
        content = parse([*lines, unfinished])
    except (KeyError, ValueError):
        content, remarks = parse(lines), [f"{path.name}: its last line is cut short, and was left out."]
    rows = pd.DataFrame(content.rows, columns=["timestamp", "kind", "text"]).sort_values(
        "timestamp", kind="stable"
    )
    entries, others = rows[rows["kind"] == "state"], rows[rows["kind"] != "state"]
    if entries.empty:
        raise TrialwiseError(f"{path}: no trials or states, as the task never ran.")
    starts, is_event = entries["timestamp"].to_numpy(), others["kind"] == "event"
    states = {
        "state": entries["text"].to_numpy(),
        "start_time": starts,
        "stop_time": np.r_[starts[1:], rows["timestamp"].max()],
    }
    events = {
        "event": others["text"].where(is_event, others["kind"]),
        "timestamp": others["timestamp"],
        "annotation": others["text"].where(~is_event),
    }
    started = content.info.get("start_date") or content.info.get("start_time")
    return [
        Log(
            format="pyControl",
            paths=[path],
            session_id=path.stem,
            trials=pd.DataFrame({"start_time": [], "stop_time": []}),
            states=pd.DataFrame(states | {"trial": -1}),
            events=pd.DataFrame(events | {"trial": -1}).reset_index(drop=True),
            state_names=content.state_names or list(entries["text"].unique()),
            settings=dict(content.info),
            started=parse_dates([started])[0] if started else None,
            subject={"id": content.info["subject_id"]} if content.info.get("subject_id") else {},
            remarks=remarks,
        )
    ]
