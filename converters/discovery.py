"""Finding the sources in files and folders, and recognising each by its content."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from trialwise.errors import TrialwiseError, listing, reading

from .config import Config
from .readers import bpod_mat, matlab, phy, spikeglx
from .records import Log

_HEAD_BYTES = 16_384


class NotALog(TrialwiseError):
    """A file of a known kind that holds no session. Inside a folder it is passed over."""


@dataclass(frozen=True)
class Reader:
    """A format of behaviour logs. Other packages add theirs to the entry-point group `trialwise.readers`.

    `recognises` gets a file's path and first bytes. `read` gives one `Log` per session in the file.
    """

    name: str
    recognises: Callable[[Path, bytes], bool]
    read: Callable[[Path, Config], list[Log]]


def _read_matlab(path: Path, _: Config) -> list[Log]:
    variables = matlab.read_mat(path)
    if bpod_mat.find_session_data(variables) is None and "SessionData" not in variables:
        raise NotALog(
            f"{path}: no trials, as it has no SessionData (its variables: {listing(variables)}). "
            "Give the session file that Bpod saved."
        )
    return [bpod_mat.read_bpod(path, variables)]


@cache
def readers() -> dict[str, Reader]:
    built_in = [Reader("MATLAB", lambda _, head: matlab.is_mat(head), _read_matlab)]
    return {
        reader.name: reader
        for reader in [*(e.load() for e in entry_points(group="trialwise.readers")), *built_in]
    }


@dataclass(frozen=True)
class LogFile:
    path: Path
    reader: str
    named: bool  # by the user, rather than found in a folder

    def read(self, config: Config) -> list[Log]:
        with reading(self.path, f"a {self.reader} log"):
            return readers()[self.reader].read(self.path, config)


@dataclass
class Found:
    logs: list[LogFile] = field(default_factory=list)
    metas: list[Path] = field(default_factory=list)
    sortings: list[Path] = field(default_factory=list)


def _walk(folder: Path, sortings: list[Path]) -> Iterator[Path]:
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        here = Path(root)
        fresh = here.resolve() not in seen
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if fresh and not name.startswith("."))
        if fresh and phy.is_phy_folder(set(names)):
            sortings.append(here)
            names = [name for name in names if not name.startswith("cluster_")]
        yield from (here / name for name in sorted(names) if fresh and not name.startswith((".", "~$")))


def _recognise(path: Path, named: bool, found: Found) -> bool:
    if path.suffix.lower() == ".bin":
        if not path.with_suffix(".meta").is_file():
            if path.stem.endswith((".ap", ".lf", ".nidq", ".obx")):
                raise TrialwiseError(f"{path}: its .meta file is missing. Put it beside the binary.")
            return False
        path = path.with_suffix(".meta")
    if not path.is_file():
        return False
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
        *(list({path.resolve(): path for path in paths}.values()) for paths in (found.metas, found.sortings)),
    )
