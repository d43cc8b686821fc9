"""Writing files so that a crash or a full disk never leaves a half-written one in place."""

import errno
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from .errors import TrialwiseError

if TYPE_CHECKING:
    import h5py
    from pynwb import NWBFile

LOCK_WAIT_SECONDS = 30
_EDITED_IN_MEMORY = 1_000_000_000


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).lstrip("-")


def file_stem(name: str) -> str:
    """`name` in characters that every file system takes. One that had to change gains a digest, to stay unique."""
    safe = plain_name(name)[:120]
    unique = safe == name and not name.endswith("_raw")
    return safe if unique else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def refuse_existing(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise TrialwiseError(f"{path} exists. Choose another name, or replace it with --overwrite.")


def sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        with FileLock(lock_path, timeout=LOCK_WAIT_SECONDS):
            try:
                yield
            finally:
                # A waiter that gets the removed file notices and retries. Windows refuses, and tidies itself.
                with suppress(OSError):
                    lock_path.unlink()
    except Timeout:
        raise TrialwiseError(f"{path}: another program is writing it. Try again when that ends.") from None


@contextmanager
def staged(*paths: Path, overwrite: bool) -> Iterator[list[Path]]:
    """Yield a temporary name for each path, and move all into place, in order, if the block succeeds.

    The temporary names are hidden and end in `.partial`. What a killed run leaves, the next one replaces.
    """
    targets = [path.resolve() for path in paths]
    partials = [path.with_name(f".{path.name}.partial") for path in targets]
    with explained(paths[-1] if paths else None), ExitStack() as stack:
        for target, partial in zip(targets, partials, strict=True):
            stack.enter_context(locked(target))
            partial.unlink(missing_ok=True)
            stack.callback(partial.unlink, missing_ok=True)
        if not overwrite:
            refuse_existing(*paths)
        yield partials
        for partial in partials:
            sync(partial)
        for target, partial in zip(targets, partials, strict=True):
            partial.replace(target)


@contextmanager
def staged_folder(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a folder's temporary name, with room for scratch beside it, and move it into place if the block succeeds.

    `path` must then be absent or empty. With `overwrite`, the files go among those that it holds.
    """
    target = path.resolve()
    scratch = target.with_name(f".{target.name}.partial")
    with explained(path), locked(target):
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            yield (whole := scratch / "whole")
            if overwrite and target.exists():
                for file in filter(Path.is_file, list(whole.rglob("*"))):
                    (place := target / file.relative_to(whole)).parent.mkdir(parents=True, exist_ok=True)
                    file.replace(place)
            else:
                with suppress(FileNotFoundError):
                    target.rmdir()
                whole.rename(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def explained(path: Path | None) -> Iterator[None]:
    """Say why writing `path` failed, where the user can mend it."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        fix = (
            "Free some space"
            if error.errno in (errno.ENOSPC, errno.EFBIG)
            else "Check the path and its rights"
        )
        raise TrialwiseError(
            f"{path}: could not be written ({cause}). No existing file was changed. {fix}, then run again."
        ) from error
    except Exception as error:
        if not re.search("embedded NULL|surrogates not allowed", str(_root(error))):
            raise
        raise TrialwiseError(
            f"{path}: a name or text in its sources holds a NUL or a broken character, which NWB cannot store. "
            "Remove it."
        ) from error


def _root(error: BaseException) -> BaseException:
    return _root(error.__cause__) if error.__cause__ else error


def write_text(path: Path, text: str, *, overwrite: bool) -> None:
    with staged(path, overwrite=overwrite) as (partial,):
        partial.write_bytes(text.encode())


@contextmanager
def _in_memory(path: Path, content: bytes = b"") -> Iterator["h5py.File"]:
    """An HDF5 file that reaches `path` in one write: HDF5 makes thousands, and copes badly with one that fails."""
    import h5py

    image = BytesIO(content)
    with h5py.File(image, "r+" if content else "w") as file:
        yield file
    path.write_bytes(image.getbuffer())


def write_into(file: "h5py.File", nwbfile: "NWBFile", *, cache_spec: bool = True) -> None:
    """Write into an empty HDF5 file, which stays open."""
    from .type_maps import nwb_io

    with nwb_io(file, "w") as io:
        io.write(nwbfile, cache_spec=cache_spec)


def write_nwb(path: Path, nwbfile: "NWBFile") -> None:
    """Write to a temporary name that `staged` gave."""
    with _in_memory(path) as file:
        write_into(file, nwbfile)


@contextmanager
def open_partial(path: Path) -> Iterator["h5py.File"]:
    """A temporary file in h5py. After a failed write HDF5 fails to close as well, which must not hide the cause."""
    import h5py

    file = h5py.File(path, "r+", locking=False)
    try:
        yield file
        file.flush()
    except RuntimeError as error:
        raise OSError(str(error)) from error
    finally:
        with suppress(OSError, RuntimeError):
            file.close()


@contextmanager
def editing(path: Path) -> Iterator["h5py.File"]:
    """Yield a copy of an NWB file in h5py, which replaces the file if the block succeeds."""
    with staged(path, overwrite=True) as (partial,):
        if path.stat().st_size > _EDITED_IN_MEMORY:
            shutil.copyfile(path, partial)
            with open_partial(partial) as file:
                yield file
        else:
            with _in_memory(partial, path.read_bytes()) as file:
                yield file
        shutil.copymode(path, partial)


@contextmanager
def appending(file: "h5py.File") -> Iterator["NWBFile"]:
    """Yield the pynwb object of a file that is being edited, and write what the block adds to it."""
    from .type_maps import nwb_io

    with nwb_io(file, "r+") as io:
        nwbfile = io.read()
        yield nwbfile
        io.write(nwbfile)
