"""Finding the sources in files and folders, and recognising each by its content."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from trialwise.errors import TrialwiseError, listing, reading

from .config import Config
from .readers import (
    activity,
    alf,
    bpod_mat,
    chase,
    jsonable,
    matlab,
    phy,
    pybpod,
    pycontrol,
    spikeglx,
    trial_table,
)
from .readers.fields import distinct_names
from .records import Log, NotALog

_HEAD_BYTES = 16_384
# What CatGT and ALF put beside a recording, and Bowler et al. beside a model.
_SIDE_FILE = re.compile(
    r"_(ct_offsets|fyi)\.txt$|\.x[adi]+_.*\.txt$|^(_[a-z]+_)?(clusters|channels|spikes|\w+Camera)\.(?!npz|mat|h5)"
    r"|\.keras\.(info\.txt|dat\.h5)$"
)


@dataclass(frozen=True)
class Reader:
    """A format of behaviour logs. Other packages add theirs to the entry-point group `trialwise.readers`.

    `recognises` gets a file's path and first bytes. `read` gets the path, the config and whether the user
    named the file itself rather than its folder, and gives one `Log` per session.
    """

    name: str
    recognises: Callable[[Path, bytes], bool]
    read: Callable[[Path, Config, bool], list[Log]]


def _read_matlab(path: Path, config: Config, named: bool) -> list[Log]:
    variables = matlab.read_mat(path)
    if name := chase.find_cohort(variables):
        return chase.read_chase(path, name, variables[name])
    try:
        return [bpod_mat.read_bpod(path, variables)]
    except NotALog:
        arrays = activity.matlab_arrays(variables)
        if "SessionData" in variables or not activity.candidates(arrays, config, named):
            raise
        return [activity.log_of_arrays(path, arrays, config, named)]


@cache
def readers() -> dict[str, Reader]:
    """In the order in which they are asked: other packages' first, and the general table last."""
    built_in = [
        Reader("MATLAB", lambda _, head: matlab.is_mat(head), _read_matlab),
        Reader("pyBpod", pybpod.is_pybpod, lambda path, *_: pybpod.read_pybpod(path)),
        Reader(
            "JSON lines", jsonable.is_jsonable, lambda path, _, named: jsonable.read_jsonable(path, named)
        ),
        Reader("pyControl", pycontrol.is_pycontrol, lambda path, *_: pycontrol.read_pycontrol(path)),
        Reader("ALF", alf.is_alf_array, lambda path, *_: alf.read_alf_arrays(path)),
        Reader("activity", activity.is_arrays, activity.read_arrays),
        Reader("trial table", trial_table.is_table, trial_table.read_trial_table),
    ]
    added = [entry.load() for entry in entry_points(group="trialwise.readers")]
    return {reader.name: reader for reader in [*added, *built_in]}


@dataclass(frozen=True)
class LogFile:
    path: Path
    reader: str
    named: bool  # by the user, rather than found in a folder

    def read(self, config: Config) -> list[Log]:
        with reading(self.path, f"a {self.reader} log"):
            logs = readers()[self.reader].read(self.path, config, self.named)
            distinct_names((log.events["event"].unique() for log in logs), "events")
            return logs


@dataclass
class Found:
    logs: list[LogFile] = field(default_factory=list)
    metas: list[Path] = field(default_factory=list)
    sortings: list[Path] = field(default_factory=list)
    subject_tables: list[Path] = field(default_factory=list)


def _walk(folder: Path, sortings: list[Path]) -> Iterator[Path]:
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        here = Path(root)
        fresh = here.resolve() not in seen
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if fresh and not name.startswith("."))
        if fresh and phy.is_phy_folder(set(names)):
            sortings.append(here)
            names = [name for name in names if not name.startswith("cluster_") and not name.endswith(".npy")]
        yield from (here / name for name in sorted(names) if fresh and not name.startswith((".", "~$")))


def _recognise(path: Path, named: bool, found: Found) -> bool:
    if path.suffix.lower() == ".bin":
        if not path.with_suffix(".meta").is_file():
            if path.stem.endswith((".ap", ".lf", ".nidq", ".obx")):
                raise TrialwiseError(f"{path}: its .meta file is missing. Put it beside the binary.")
            return False
        path = path.with_suffix(".meta")
    path = alf.main_file(path) or path
    if not path.is_file() or (not named and _SIDE_FILE.search(path.name)):
        return False
    if path.stem.lower() == "subjects" and trial_table.is_table(path, b""):
        found.subject_tables.append(path)
        return True
    with reading(path, "a source"), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if spikeglx.is_meta(path, head):
        found.metas.append(path)
    elif named and phy.is_phy_folder({path.name}):
        found.sortings.append(path.parent)
    elif reader := next((reader for reader in readers().values() if reader.recognises(path, head)), None):
        found.logs.append(LogFile(path, reader.name, named))
    elif path.suffix.lower() == ".mat":
        raise TrialwiseError(
            f"{path}: empty or damaged, as it lacks the header of a MATLAB file. Restore it."
        )
    else:
        return False
    return True


def discover(sources: Iterable[str | Path], failures: list[TrialwiseError]) -> Found:
    """Everything convertible in the sources. What is wrong with any of them goes to `failures`."""
    found = Found()
    formats = listing(["SpikeGLX", "Kilosort/Phy", *readers()])
    for source in map(Path, sources):
        before = len(found.sortings) + len(failures)
        recognised = False
        for path in _walk(source, found.sortings) if source.is_dir() else [source]:
            try:
                recognised |= _recognise(path, path is source, found)
            except TrialwiseError as error:
                failures.append(error)
        if not recognised and len(found.sortings) + len(failures) == before:
            cause = (
                f"holds nothing in a known format ({formats})"
                if source.exists()
                else "no such file or folder"
            )
            failures.append(TrialwiseError(f"{source}: {cause}. Check the path."))
    return Found(
        list({log.path.resolve(): log for log in sorted(found.logs, key=lambda log: log.named)}.values()),
        *(
            list({path.resolve(): path for path in paths}.values())
            for paths in (found.metas, found.sortings, found.subject_tables)
        ),
    )
