"""Results into and out of the NWB files of their sessions."""

import hashlib
import json
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import pandas as pd

import trialwise
from trialwise import hdf
from trialwise.cohort import SessionsLike, in_turn, open_all
from trialwise.errors import TrialwiseError, warn
from trialwise.safe_write import editing, write_into
from trialwise.session import PER_TRIAL, RESULTS, Session

from .conditions import identity
from .registry import registered
from .result import Result, labelled

if TYPE_CHECKING:
    import xarray as xr


@dataclass
class Prior:
    """One model's prior on each trial of a session."""

    model: str
    values: np.ndarray
    parameters: dict[str, float]
    fit: dict[str, float]


@dataclass
class Stored:
    """One session's part of a result."""

    path: Any
    name: str
    analysis: str
    parameters: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    arrays: dict[str, "xr.DataArray"]
    per_trial: dict[str, Any]
    layout: dict[str, Any]


def _json(content: Any) -> str:
    return json.dumps(
        content, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )


def _result(own: Stored) -> Any:
    from trialwise.columns import nwb_name, to_table
    from trialwise.schema import AnalysisResult, NamedArray

    def table(name: str, rows: pd.DataFrame) -> Any:
        return to_table(
            name, f"The result of {own.analysis}.", rows, dict.fromkeys(rows, f"See {own.analysis}.")
        )

    columns = {name: values for name, values in own.per_trial.items() if not isinstance(values, Prior)}
    others = {name: rows for name, rows in own.tables.items() if name != "table"} | {
        PER_TRIAL: pd.DataFrame(columns)
    }
    arrays = [
        NamedArray(
            name=nwb_name(name, own.tables),
            data=np.ascontiguousarray(array.data),
            axes=",".join(map(str, array.dims)),
            coordinates=_json({axis: array[axis].data for axis in array.dims}),
            unit=array.attrs.get("units"),
        )
        for name, array in own.arrays.items()
        if array.size
    ]
    return AnalysisResult(
        name=own.name,
        analysis=own.analysis,
        parameters=_json(
            {name: value for name, value in own.parameters.items() if name not in ("jobs", "scheduler")}
        ),
        uses_units="select" in own.parameters or "min_r2" in own.parameters,
        layout=_json(own.layout),
        software_version=f"trialwise {trialwise.__version__}",
        table=table("table", own.tables["table"]),
        dynamic_tables=[table(name, rows) for name, rows in others.items() if len(rows)],
        named_arrays=arrays,
    )


def _estimate(name: str, prior: Prior, trials: Any) -> Any:
    from hdmf.common import DynamicTableRegion

    from trialwise.columns import to_table
    from trialwise.schema import PriorEstimate

    rows = DynamicTableRegion(
        name="trial", description="The trial.", data=np.arange(len(prior.values)), table=trials
    )
    return to_table(
        name, f"The prior under the model {prior.model}.", pd.DataFrame({"prior": prior.values}), {"prior": "P(left)."},
        kind=PriorEstimate, extra=[rows], model=prior.model, parameters=_json(prior.parameters), fit=_json(prior.fit),
    )  # fmt: skip


def store(own: Stored) -> None:
    """pynwb writes the parts into a file in memory, from which they are copied: reading the session would cost more."""
    from pynwb import NWBFile

    from trialwise.columns import to_table

    if not isinstance(path := own.path, Path):
        raise TrialwiseError(
            f"{path}: a remote file cannot be changed. Download it, or write the table with -o."
        )
    blank = NWBFile("-", "-", datetime.now(UTC))
    blank.create_processing_module("results", "Results of analyses.").add(_result(own))
    if priors := {name: prior for name, prior in own.per_trial.items() if isinstance(prior, Prior)}:
        count = len(next(iter(priors.values())).values)
        rows = to_table("rows", "Stands in for the trials.", pd.DataFrame(index=range(count)), {})
        blank.add_scratch(rows)
        blank.create_processing_module("behavior", "Behaviour.").add(
            [_estimate(*pair, rows) for pair in priors.items()]
        )
    with editing(path) as file, h5py.File(BytesIO(), "w") as template:
        write_into(template, blank, cache_spec="specifications/ndx-curriculum" not in file)
        for name in template.get("specifications", ()):
            if f"specifications/{name}" not in file:
                template.copy(f"specifications/{name}", file.require_group("specifications"))
        file.attrs.setdefault(".specloc", file["specifications"].ref)
        for module, members in template["processing"].items():
            if module not in file.require_group("processing"):
                file["processing"].create_group(module).attrs.update(members.attrs)
            for name in members:
                file.pop(f"processing/{module}/{name}", None)
                members.copy(name, file["processing"][module])
                _relink(members[name], file)


def _relink(group: h5py.Group, file: h5py.File) -> None:
    """A copy between files loses its references: of an index to its column, and of a prior to the trials."""

    def mend(_: str, node: h5py.Group | h5py.Dataset) -> None:
        for name in {"target", "table"} & node.attrs.keys():
            goal = group.file[node.attrs[name]].name if name == "target" else "intervals/trials"
            file[node.name].attrs[name] = file[goal].ref

    group.visititems(mend)


def saved_table(sessions: list[Session], name: str, command: str, table: str = "table") -> pd.DataFrame:
    """A table of a saved result, over the sessions that have it, under their present names."""
    parts, seen = [], set()
    for session in in_turn(sessions):
        if (group := session.file.get(f"{RESULTS}/{name}")) is not None:
            if group.attrs.get("stale"):
                raise TrialwiseError(
                    f"{session.path}: '{name}' is from earlier units. Run again: trialwise analyze {command}"
                )
            rows = hdf.table(group.get(table))
            # What is over a subject's sessions, or over all, is stored in each of them.
            owner = tuple(value for key, value in identity(session).items() if key in rows)
            rows = rows[:0] if owner in seen else rows
            seen.add(owner)
            parts.append(
                rows.assign(**{key: value for key, value in identity(session).items() if key in rows})
            )
    if not parts:
        raise TrialwiseError(
            f"{sessions[0].path}: no result '{name}' is saved. First run: trialwise analyze {command}"
        )
    if len(parts) < len(sessions):
        warn(
            f"{len(sessions) - len(parts)} of {len(sessions)} sessions have no saved '{name}', and are left out."
        )
    return pd.concat([own for own in parts if len(own)] or parts, ignore_index=True)


def cohort_digest(sessions: list[Session]) -> str:
    return hashlib.sha256(
        _json(sorted(list(identity(own).values()) for own in in_turn(sessions))).encode()
    ).hexdigest()[:16]


def saved_names(session: Session) -> dict[str, list[str]]:
    """The names of the session's results that are not stale, by analysis."""
    names: dict[str, list[str]] = {}
    for name, group in session.file.get(RESULTS, {}).items():
        if not group.attrs.get("stale") and "layout" in group.attrs:
            names.setdefault(group.attrs["analysis"], []).append(name)
    return names


def _array(dataset: h5py.Dataset) -> "xr.DataArray":
    array = labelled(dataset[()], **json.loads(dataset.attrs["coordinates"]))
    return array.assign_attrs(units=dataset.attrs.get("unit", ""))


def load_result(sessions: SessionsLike, name: str) -> Result:
    """A saved result, put together again from its sessions.

    Tables and arrays that are over the whole cohort hold for those sessions only, so a result that has any needs them
    all.
    """
    with open_all(sessions) as opened:
        tables, parts = {"table": saved_table(opened, name, f"NAME FILE... --save-as {name}")}, []
        having = [session for session in in_turn(opened) if f"{RESULTS}/{name}" in session.file]
        for session in in_turn(having):
            group = session.file[f"{RESULTS}/{name}"]
            parts.append(
                (
                    hdf.attributes(group),
                    [label for label in group if label != PER_TRIAL and "colnames" in group[label].attrs],
                )
            )
            parts[-1][0]["arrays"] = {
                label: _array(own) for label, own in group.items() if isinstance(own, h5py.Dataset)
            }
        first, labels = (
            parts[0][0],
            dict.fromkeys(label for _, own in parts for label in own if label != "table"),
        )
        layout = json.loads(first["layout"])
        if any(own["parameters"] != first["parameters"] for own, _ in parts) or layout["cohort"] not in (
            "",
            cohort_digest(having),
        ):
            raise TrialwiseError(
                f"'{name}' was saved for other sessions than these, or with options that differ between them."
            )
        tables |= {label: saved_table(having, name, "", label) for label in labels}
        # The file only picks among the drawing functions of the analysis's own module.
        known = registered().get(first["analysis"])
        draws = vars(sys.modules[known.function.__module__]) if known else {}
        if not (layout["figure"].lstrip("_").startswith("draw") and layout["figure"] in draws):
            raise TrialwiseError(f"'{name}' has no figure that this installation can draw.")
        arrays = [
            {label: a for label, a in own["arrays"].items() if label not in layout["shared"]}
            for own, _ in parts
        ]
        shared = {label: first["arrays"][label] for label in layout["shared"]}
        settings, table = json.loads(first["parameters"]), tables.pop("table")
        return Result(
            table,
            draws[layout["figure"]],
            arrays,
            settings,
            tables,
            layout["within"],
            shared,
            name=first["analysis"],
            sessions=having,
        )
