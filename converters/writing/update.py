"""Changes to a session file that exists."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import h5py
import pandas as pd

from trialwise.safe_write import appending, editing, write_into
from trialwise.session import PROVENANCE, Session

from ..metadata import Metadata
from ..timing.timeline import Timeline
from . import behavior, context
from .provenance import provenance

_ALWAYS_REPLACED = (
    "session_start_time",
    "timestamps_reference_time",
    "general/session_id",
    "general/subject",
    f"{PROVENANCE}/subject_fields",
)
_TRAINING = ("general/task_definition", "general/curriculum", "general/experiment_description")
_PROVENANCE_ATTRIBUTES = ("start_time_precision", "fingerprint", "duplicate_of")


@contextmanager
def _template(metadata: Metadata) -> Iterator[h5py.File]:
    """An empty session with this metadata, written by pynwb in memory, to copy parts from."""
    nwbfile = context.new_file(metadata, "A template.")
    context.add_training(nwbfile, metadata)
    nwbfile.add_lab_meta_data(provenance(metadata, [], Timeline(None, None)))
    with h5py.File(BytesIO(), "w") as file:
        write_into(file, nwbfile, cache_spec=False)
        yield file


def _content(node: h5py.Group | h5py.Dataset | None) -> object:
    if isinstance(node, h5py.Group):
        return {name: _content(child) for name, child in node.items()}
    return None if node is None else repr(node[()])


def _copy(template: h5py.File, file: h5py.File, paths: list[str]) -> None:
    for path in paths:
        file.pop(path, None)
        if path in template:
            template.copy(path, file, path)


def _set_columns(file: h5py.File, trials: pd.DataFrame, names: list[str]) -> None:
    """Replace or add text columns of the trials."""
    table = file["intervals/trials"]
    for name in (name for name in names if name in table):
        table[name][...] = trials[name].to_numpy(dtype=object)
    if added := [name for name in names if name not in table]:
        with appending(file) as nwbfile:
            for name in added:
                description = behavior.TRIAL_COLUMNS.get(name, "The stage that the source gave.")
                nwbfile.trials.add_column(name=name, description=description, data=trials[name].tolist())


def set_metadata(file: h5py.File, metadata: Metadata, trials: pd.DataFrame | None, *, amended: bool) -> None:
    """Give an open file this metadata. With `trials`, also its task, curriculum and each trial's stage."""
    with _template(metadata) as template:
        _copy(template, file, _described(metadata) + list(_TRAINING if trials is not None else ()))
        attributes = template[PROVENANCE].attrs
        for name in _PROVENANCE_ATTRIBUTES:
            file[PROVENANCE].attrs.pop(name, None)
            if name in attributes:
                file[PROVENANCE].attrs[name] = attributes[name]
    if amended:
        file[PROVENANCE].attrs["amended"] = True
    if trials is not None and len(trials):
        if metadata.task:
            file["intervals/trials"].attrs["task_name"] = metadata.task.name
        _set_columns(file, trials, [name for name in ("stage", "stage_source") if name in trials])


def _described(metadata: Metadata) -> list[str]:
    return [
        *_ALWAYS_REPLACED,
        *(name if name == "session_description" else f"general/{name}" for name in metadata.general),
    ]


def update_raw_sibling(path: Path, metadata: Metadata) -> None:
    """Keep the raw file's subject and start time equal to the session's. That costs a copy of it."""
    with Session(path) as session:
        if (sibling := session.raw) is None:
            return
        with sibling:
            if all(
                _content(session.file.get(name)) == _content(sibling.file.get(name))
                for name in _described(metadata)
            ):
                return
    with editing(sibling.path) as file:
        set_metadata(file, metadata, None, amended=False)


def update_metadata(path: Path, metadata: Metadata, trials: pd.DataFrame, *, amended: bool) -> None:
    with editing(path) as file:
        set_metadata(file, metadata, trials, amended=amended)
    update_raw_sibling(path, metadata)
