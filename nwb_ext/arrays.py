"""Named arrays from .npz and HDF5 files, which are never unpickled."""

import zipfile
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from . import hdf

MAX_ARRAYS = 10_000


def _refuse_excess(n_bytes: int = 0, n_arrays: int = 0) -> None:
    if n_bytes > hdf.MAX_BYTES or n_arrays > MAX_ARRAYS:
        raise ValueError(f"it holds over {MAX_ARRAYS:,} arrays or {hdf.MAX_BYTES:,} bytes")


def open_zip(path: Path) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(path)
    try:
        _refuse_excess(sum(member.file_size for member in archive.infolist()), len(archive.infolist()))
    except ValueError:
        archive.close()
        raise
    return archive


def read_npz(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with open_zip(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as member:
                try:
                    arrays[name[:-4]] = np.lib.format.read_array(member, allow_pickle=False)
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    raise ValueError(
                        f"'{name[:-4]}' is pickled; save it as numbers, or with dtype=str"
                    ) from None
    return arrays


def datasets_of(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Every dataset by its path, unless they are too large or draw on other files."""
    found: dict[str, h5py.Dataset] = {}
    file.visititems(lambda name, node: found.update({name: node}) if isinstance(node, h5py.Dataset) else None)
    if outside := [name for name, data in found.items() if data.external or data.is_virtual]:
        raise ValueError(f"'{outside[0]}' is stored in another file; copy it into this one")
    _refuse_excess(n_bytes=sum(data.nbytes for data in found.values() if data.size))
    return found


def read_hdf5(source: Path | IO[bytes]) -> dict[str, np.ndarray]:
    """Every dataset that holds anything, by its path, and the root's attributes."""
    with h5py.File(source, "r") as file:
        own = {name: data for name, data in datasets_of(file).items() if data.size}
        _refuse_excess(n_arrays=len(own))
        return {name: np.asarray(hdf.plain(value)) for name, value in file.attrs.items()} | {
            name: hdf.values(data) if data.shape else np.asarray(hdf.plain(data[()]))
            for name, data in own.items()
        }
