"""Named arrays from .npz and HDF5 files, which are never unpickled."""

import zipfile
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from . import hdf

MAX_ARRAY_BYTES = 8_000_000_000
MAX_ARRAYS = 10_000


def _refuse_excess(sizes: list[int]) -> None:
    if sum(sizes) > MAX_ARRAY_BYTES or len(sizes) > MAX_ARRAYS:
        raise ValueError(f"it holds over {MAX_ARRAYS:,} arrays or {MAX_ARRAY_BYTES:,} bytes")


def open_zip(path: Path) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(path)
    try:
        _refuse_excess([member.file_size for member in archive.infolist()])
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


def read_hdf5(source: Path | IO[bytes]) -> dict[str, np.ndarray]:
    """Every dataset that the file itself stores, by its path, and the root's attributes."""
    found: dict[str, h5py.Dataset] = {}
    with h5py.File(source, "r") as file:
        file.visititems(
            lambda name, node: found.update({name: node}) if isinstance(node, h5py.Dataset) else None
        )
        own = {
            name: data for name, data in found.items() if data.size and not (data.external or data.is_virtual)
        }
        _refuse_excess([data.nbytes for data in own.values()])
        return {name: np.asarray(hdf.plain(value)) for name, value in file.attrs.items()} | {
            name: hdf.values(data) if data.shape else np.asarray(hdf.plain(data[()]))
            for name, data in own.items()
        }
