"""Deciding what a second conversion into the same folder has left to do."""

import hashlib
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path

import h5py
import pandas as pd

import trialwise
from trialwise.errors import TrialwiseError, listing
from trialwise.session import Session, raw_sibling

from .config import Config
from .grouping import Group
from .metadata import Metadata


class Action(Enum):
    CREATE = "create"
    KEEP = "keep"
    UPDATE_METADATA = "update metadata"
    REPLACE = "replace"


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:20]


def _table_parts(frame: pd.DataFrame) -> Iterator[object]:
    for name, values in frame.items():
        yield name
        cells = values.to_numpy()
        if cells.dtype != object:
            yield cells.tobytes()
        else:
            yield (
                [cell.tolist() for cell in cells]
                if values.dtype == object and _holds_arrays(cells)
                else cells.tolist()
            )


def _holds_arrays(cells: Iterable[object]) -> bool:
    return all(hasattr(cell, "tolist") for cell in cells)


def data_digest(group: Group, config: Config, raw: bool) -> str:
    """Of a log's content, so that a session added to a file of many leaves the others as they are."""
    parts: list[object] = []
    if log := group.log:
        parts += [
            log.settings,
            *(part for table in (log.trials, log.states, log.events) for part in _table_parts(table)),
        ]
        parts += [part for own in log.sortings for part in (own.spikes.tobytes(), *_table_parts(own.units))]
        parts += [array.tobytes() for pair in log.series.values() for array in pair]
        if rates := log.rates:
            arrays = [rates.values, rates.times, *(values for values, _ in rates.signals.values())]
            parts += [rates.duration, *(array.tobytes() for array in arrays), *_table_parts(rates.units)]
    if group.recording:
        parts += [
            raw,
            config.sync,
            [(s.path.name, s.n_samples, s.first_sample, s.rate) for s in group.recording.segments],
        ]
    if group.recording or group.sortings:
        parts.append(config.ephys)
    for folder in [*group.sortings, *(log.spike_folders if log else [])]:
        files = sorted(path for path in folder.iterdir() if path.suffix in (".npy", ".tsv", ".pqt", ".py"))
        parts.append([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    return _digest(parts)


def fingerprint(group: Group, data: str, metadata: Metadata) -> str:
    task = metadata.task and metadata.task.model_dump_json()
    described = [
        metadata.start,
        metadata.subject.facts,
        task,
        metadata.place,
        metadata.general,
        metadata.duplicate_of,
    ]
    return ":".join(
        [_digest([str(group.path.resolve())]), data, _digest([*described, trialwise.__version__])]
    )


def _refusal(path: Path, cause: str) -> TrialwiseError:
    return TrialwiseError(
        f"{path} exists and {cause}. Replace it with --overwrite, or convert into another folder."
    )


def decide(path: Path, wanted: str) -> Action:
    """What brings the file at `path` up to the fingerprint `wanted` without losing anything."""
    if not path.exists():
        return Action.CREATE
    try:
        with Session(path) as session:
            stored = session.provenance
        origin, data, described = stored["fingerprint"].split(":")
    except (TrialwiseError, KeyError, ValueError):
        raise _refusal(path, "is not from a conversion of these sources") from None
    new_origin, new_data, newly_described = wanted.split(":")
    if data == new_data and ("raw_identifier" not in stored or raw_sibling(path).exists()):
        return (
            Action.KEEP if described == newly_described or stored.get("amended") else Action.UPDATE_METADATA
        )
    if origin != new_origin:
        raise _refusal(path, "holds other data, from a source in another place")
    if stored.get("amended"):
        raise _refusal(path, "has been amended, which converting its changed source would undo")
    return Action.REPLACE


def refuse_loss(path: Path, replacement: Path) -> None:
    """Raise if the file holds something that its replacement would not, such as a saved result."""
    lost: list[str] = []
    with h5py.File(path) as old, h5py.File(replacement) as new:

        def note(name: str) -> None:
            if (
                name not in new
                and name.rpartition("/")[0] in new
                and not name.startswith(("specifications", "general/provenance", "general/curriculum"))
            ):
                lost.append(name)

        old.visit(note)
    if lost:
        raise _refusal(path, f"holds {listing(lost, 5)}, which converting its changed source would remove")
