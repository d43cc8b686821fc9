"""`check`: the schema, DANDI's requirements and a file's consistency with itself."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from trialwise.cohort import PathsLike, nwb_paths
from trialwise.errors import TrialwiseError, listing, reading
from trialwise.session import PROVENANCE, Session, raw_sibling
from trialwise.type_maps import nwb_io, schema_errors
from trialwise.work import cluster, run_all

from .archive.metadata import asset_of, extracted

BLOCKING, WARNING, SUGGESTION = "blocking", "warning", "suggestion"
_LEVELS = {"BEST_PRACTICE_VIOLATION": WARNING, "BEST_PRACTICE_SUGGESTION": SUGGESTION}


@dataclass(frozen=True)
class Finding:
    """Something wrong with a file. A `blocking` one would stop an upload or corrupt an analysis."""

    file: Path
    level: str
    check: str
    message: str


@cache
def _checks() -> list[Any]:
    from nwbinspector import configure_checks, load_config

    return configure_checks(config=load_config("dandi"))


def _inspect(session: Session, io: Any) -> Iterator[tuple[str, str, str]]:
    from nwbinspector import inspect_nwbfile_object

    for error in schema_errors(session.file, io):
        yield BLOCKING, error.name, f"{error.location}: {error.reason}" if error.location else error.reason
    try:
        nwbfile = io.read()
    except Exception as error:
        yield (
            BLOCKING,
            "readable",
            f"pynwb cannot read it: {error.args[-1] if error.args else type(error).__name__}",
        )
        return
    for message in filter(None, inspect_nwbfile_object(nwbfile, checks=_checks())):
        where = f"{message.location}: " if message.location not in (None, "/") else ""
        level = _LEVELS.get(message.importance.name, BLOCKING)
        yield level, message.check_function_name, f"{where}{message.message.strip().splitlines()[-1]}"


def _trials(session: Session) -> Iterator[tuple[str, str, str]]:
    trials, task = session.trials, session.task
    if trials.empty:
        return
    starts, stops = trials["start_time"].to_numpy(), trials["stop_time"].to_numpy()
    if np.isnan(starts).any() or (stops < starts).any():
        yield BLOCKING, "trial_times", "Some trials have no start, or stop before they start."
    if np.isnan(stops).any():
        yield WARNING, "trial_times", f"{np.isnan(stops).sum()} trials have no stop time."
    if task and "trial_type" in trials and (unknown := set(trials["trial_type"]) - {"", *task.trial_types}):
        yield (
            WARNING,
            "trial_types",
            f"Task {task.name} does not define the trial types {listing(sorted(unknown))}.",
        )
    spans = session.file.get("units/obs_intervals")
    if spans is not None and len(spans) and not session.ordinal_times:
        first, last = np.min(spans), np.max(spans)
        if outside := int(np.count_nonzero((starts > last) | (stops < first))):
            level = BLOCKING if outside == len(trials) else SUGGESTION
            yield (
                level,
                "trials_in_recording",
                f"{outside} of {len(trials)} trials lie outside the recording.",
            )


def _traces(session: Session) -> Iterator[tuple[str, str, str]]:
    if PROVENANCE not in session.file:
        return
    for name, series in session.file["acquisition"].items():
        data = series.get("data")
        if isinstance(data, h5py.Dataset) and data.chunks:
            needed = np.prod(-(-np.array(data.shape) // data.chunks))
            if data.id.get_num_chunks() < needed:
                yield (
                    BLOCKING,
                    "traces_complete",
                    f"{name} lacks some of its data. Convert the session again.",
                )
    if "raw_identifier" in session.provenance and session.raw is None:
        if isinstance(session.path, Path) and (sibling := raw_sibling(session.path)).is_file():
            yield BLOCKING, "raw_sibling", f"{sibling.name} comes from another conversion. Convert again."
        else:
            yield WARNING, "raw_sibling", "The file that holds the traces is not beside this one."


def _extraction(session: Session, io: Any) -> Iterator[tuple[str, str, str]]:
    if isinstance(session.path, Path):
        try:
            extracted(asset_of(session.path, "sub-x/sub-x.nwb"), io)
        except Exception as error:
            cause = " ".join(str(error).partition(" Please ")[0].split())
            yield BLOCKING, "dandi_metadata", f"DANDI cannot extract its metadata: {cause}"


def _check_file(path: Any) -> list[Finding]:
    try:
        with Session(path) as session, reading(path, "NWB"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with nwb_io(session.file, "r") as io:
                found = [
                    *_trials(session),
                    *_traces(session),
                    *_inspect(session, io),
                    *_extraction(session, io),
                ]
    except TrialwiseError as error:
        found = [(BLOCKING, "readable", str(error).removeprefix(f"{path}: "))]
    order = (BLOCKING, WARNING, SUGGESTION)
    return [Finding(path, *finding) for finding in sorted(found, key=lambda finding: order.index(finding[0]))]


def check(
    files: PathsLike, *, jobs: int | None = None, scheduler: str | None = None
) -> dict[Any, list[Finding]]:
    """The findings for each NWB file, folder or URL, gravest first. A session's raw sibling is checked too."""
    paths = dict.fromkeys(nwb_paths([files] if isinstance(files, str | Path) else files, raw=True))
    for path in list(paths):
        with suppress(TrialwiseError), Session(path) as session:
            paths |= {raw.path: None for raw in filter(None, [session.raw])}
    with cluster(scheduler):
        return dict(
            zip(paths, run_all(_check_file, list(paths), "Checking", jobs, per_worker=5), strict=True)
        )
