"""The International Brain Laboratory's ALF folders and trial tables, and the spikes beside them."""

import re
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise import ibl
from trialwise.errors import reading
from trialwise.labels import as_text, bare, with_columns

from ..records import Log, Sorting, ordinal_times
from .phy import MAX_CLUSTER_ID, group_by_unit, load_array
from .spreadsheets import read_parquet

_TRIALS_FILE = re.compile(r"(?:_[a-z]+_)?trials\.(\w+)(?:\.[\w-]+)?\.(npy|pqt)")
_SESSION_FOLDER = re.compile(r"([^/]+)/(\d{4}-\d\d-\d\d)/(\d{1,3})/")
_CLUSTER_NAMES = {"channels": "peak_channel", "depths": "depth", "acronym": "region"}


def _collection(path: Path) -> Path:
    """The folder of a dataset, above any revision folder such as #2024-05-06#."""
    return path.parent.parent if path.parent.name.startswith("#") else path.parent


def _datasets(folder: Path, pattern: re.Pattern[str]) -> dict[str, Path]:
    """The latest revision of each attribute that `pattern` captures."""
    paths = [*sorted(folder.iterdir()), *sorted(folder.glob("#*#/*"))]
    return {match[1]: path for path in paths if (match := pattern.fullmatch(path.name))}


def main_file(path: Path) -> Path | None:
    """For any file of an ALF trials object, the one that stands for them all."""
    if not _TRIALS_FILE.fullmatch(path.name):
        return None
    datasets = _datasets(_collection(path), _TRIALS_FILE)
    return datasets.get("table") or datasets.get("choice")


def is_alf_array(path: Path, _: bytes) -> bool:
    return path.suffix == ".npy" and main_file(path) == path


def with_side_files(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The table with the attributes that ALF keeps in .npy files beside it."""
    if not _TRIALS_FILE.fullmatch(path.name):
        return frame
    columns = dict(frame.items())
    for name, file in _datasets(_collection(path), _TRIALS_FILE).items():
        if file.suffix == ".npy":
            values = np.array(load_array(file))
            values = values.reshape(len(values), -1)
            names = (
                [name] if values.shape[1] == 1 else [f"{name}_{index}" for index in range(values.shape[1])]
            )
            columns = dict(zip(names, values.T, strict=True)) | columns
    if len(lengths := {len(values): name for name, values in columns.items()}) > 1:
        raise ValueError(
            f"its attributes differ in length ({', '.join(f'{name}: {n}' for n, name in lengths.items())})"
        )
    return pd.DataFrame(columns)


def read_alf_arrays(path: Path) -> list[Log]:
    """An older session, which has one .npy file per attribute and no table."""
    trials = with_side_files(pd.DataFrame(), path)
    if not ibl.is_ibl(trials):
        raise ValueError("it lacks one of choice, contrastLeft, contrastRight and feedbackType")
    timed = "intervals_0" in trials
    starts, stops = (
        (trials.pop("intervals_0"), trials.pop("intervals_1")) if timed else ordinal_times(len(trials))
    )
    trials = with_columns(trials, {"start_time": starts, "stop_time": stops})
    return [as_ibl(Log("ALF", [path], _collection(path).absolute().name, trials, ordinal=not timed), "")]


def place_by_folder(log: Log) -> Log:
    """Take subject, date and number from a path such as subject/2020-08-21/001/alf."""
    if match := _SESSION_FOLDER.search("/".join(log.paths[0].absolute().parts[-7:])):
        subject, started = {"id": match[1]} | log.subject, log.started or date.fromisoformat(match[2])
        return replace(
            log, subject=subject, started=started, session_id=f"{match[2]}_{match[3]}", sequence=int(match[3])
        )
    return log


def as_ibl(log: Log, part: str) -> Log:
    """A log whose trials are in one of the IBL's layouts, with the shared columns and the task that implies.

    `part` names the session within a file of several.
    """
    path, trials = log.paths[0], log.trials
    columns, remarks = ibl.shared_columns(trials)
    times = pd.DataFrame(
        {
            name: values
            for name, values in columns.items()
            if name.endswith("_time") and name != "reaction_time"
        }
    )
    if log.ordinal and times.notna().any(axis=None):
        starts = times.min(axis=1).fillna(times.max(axis=1).ffill()).bfill().cummax()
        columns = {"start_time": starts, "stop_time": np.fmax(times.max(axis=1), starts)} | columns
        trials, log = trials.drop(columns=["start_time", "stop_time"]), replace(log, ordinal=False)
        remarks.append("it has no trial intervals, so each trial spans its first to its last event.")
    protocol = next((name for name in trials if bare(name) == "taskprotocol"), None)
    if protocol and re.search("biased|ephys", as_text(trials[protocol])[0], re.I):
        columns["stage"] = np.full(len(trials), "biased", dtype=object)
    log = replace(log, format="IBL trials", task=ibl.TASK, trials=with_columns(trials, columns))
    log.subject = {"species": "Mus musculus"} | log.subject
    log.remarks += [f"{path.name}: {remark}" for remark in remarks]
    if "responsechoice" in map(bare, trials):
        # The modellers' tables are named after their mouse, and number the end of training separately.
        name = path.stem.removesuffix("_endtrain")
        return replace(
            log, subject={"id": name} | log.subject, sequence=log.sequence - 1e6 * (name != path.stem)
        )
    if _TRIALS_FILE.fullmatch(path.name):
        found = {_collection(file) for file in _collection(path).rglob("spikes.times*.npy")}
        log.spike_folders = sorted(found)
    return log if part else place_by_folder(log)


def _clusters(folder: Path, ids: np.ndarray) -> pd.DataFrame:
    """The attributes of `clusters`, whose row i describes cluster i."""
    columns: dict[str, pd.Series] = {}
    for name, path in _datasets(folder, re.compile(r"clusters\.(\w+)(?:\.[\w-]+)?\.(?:npy|pqt)")).items():
        if path.suffix == ".pqt":
            table = read_parquet(path)
            columns |= dict((table.set_index("cluster_id") if "cluster_id" in table else table).items())
        elif (values := load_array(path)).ndim == 1:
            columns[name] = pd.Series(np.array(values))
    renamed = _CLUSTER_NAMES | {"label": "ibl_quality_score", "ks2_label": "kilosort_label"}
    units = pd.DataFrame(columns).reindex(ids).rename(columns=renamed)
    labels = as_text(units["kilosort_label"]) if "kilosort_label" in units else np.full(len(ids), "")
    return units.assign(
        label=np.where(labels == "", "unsorted", labels),
        label_source=np.where(labels == "", "none", "kilosort"),
    )


def read_alf_spikes(folder: Path) -> Sorting:
    """Spikes that are already in seconds on the trials' clock."""
    with reading(folder, "ALF spikes"):
        files = _datasets(folder, re.compile(r"spikes\.(times|clusters)(?:\.[\w-]+)?\.npy"))
        times, clusters = (load_array(files[name]).ravel() for name in ("times", "clusters"))
        if (
            len(times) != len(clusters)
            or not len(times)
            or not 0 <= clusters.min() <= clusters.max() <= MAX_CLUSTER_ID
        ):
            raise ValueError("spikes.times and spikes.clusters must have one valid entry per spike")
        known = np.isfinite(times)
        times, clusters = (times, clusters) if known.all() else (times[known], clusters[known])
        order, ids, counts = group_by_unit(times, clusters)
        steps = np.diff(np.sort(times[:1_000_000]))
        return Sorting(
            folder,
            _clusters(folder, ids).assign(n_spikes=counts),
            times[order].astype(float),
            rate=1 / steps[steps > 1e-7].min(initial=1e-3),
            format="ALF spikes",
            device=next((part for part in reversed(folder.parts) if part.startswith("probe")), folder.name),
            observed=np.array([[min(times.min(), 0), times.max() + 1e-6]]),
        )
