"""NWB objects read straight from HDF5, without building pynwb's object tree."""

from collections.abc import Collection
from typing import Any

import h5py
import numpy as np
import pandas as pd

#: The most that is read into memory from one array, or from one file of arrays.
MAX_BYTES = 8_000_000_000
#: How far from its zero a time on a session's clock can be.
MAX_SECONDS = 365 * 86_400


def plain(value: Any) -> Any:
    """An HDF5 scalar as a Python value."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.item() if isinstance(value, np.generic) else value


def scalar(group: h5py.Group, path: str, default: Any = None) -> Any:
    """The value of the scalar dataset at `path`, or `default` where there is none."""
    node = group.get(path)
    return plain(node[()]) if isinstance(node, h5py.Dataset) else default


def attribute(group: h5py.Group, path: str, name: str, default: Any = None) -> Any:
    node = group.get(path)
    return default if node is None else plain(node.attrs.get(name, default))


def attributes(group: h5py.Group | None) -> dict[str, Any]:
    """A group's attributes, without NWB's own bookkeeping."""
    attrs = {} if group is None else group.attrs
    return {
        name: plain(attrs[name]) for name in attrs if name not in ("namespace", "neurodata_type", "object_id")
    }


def values(dataset: h5py.Dataset) -> np.ndarray:
    """A whole dataset, with text decoded and each object reference replaced by its target's name."""
    dtype = dataset.dtype
    if dataset.nbytes > MAX_BYTES:
        raise ValueError(f"{dataset.name} holds over {MAX_BYTES:,} bytes")
    if h5py.check_string_dtype(dtype):
        # Columns repeat a few labels, so each is decoded once.
        codes, labels = pd.factorize(dataset[()].ravel())
        return np.array([plain(label) for label in labels], dtype=object)[codes].reshape(dataset.shape)
    if h5py.check_ref_dtype(dtype):
        names = [dataset.file[reference].name.rpartition("/")[2] for reference in dataset[()]]
        return np.array(names, dtype=object)
    return dataset[()]


def _cells(rows: Collection[Any]) -> np.ndarray:
    return np.fromiter(rows, dtype=object, count=len(rows))


def table(group: h5py.Group | None, skip: Collection[str] = ()) -> pd.DataFrame:
    """A DynamicTable indexed by its ids. Ragged and many-dimensional columns hold an array per row."""
    if group is None:
        return pd.DataFrame()
    members = set(group)
    columns = {}
    for name in map(plain, group.attrs["colnames"]):
        if name in skip:
            continue
        data = values(group[name])
        if data.ndim > 1 or data.dtype.names:
            data = _cells(data)
        index = f"{name}_index"
        while index in members and "target" in group[index].attrs:
            ends = group[index][()].astype(np.int64)
            data = _cells(np.split(data, ends)[: len(ends)])
            index += "_index"
        columns[name] = data
    return pd.DataFrame(columns, index=pd.Index(values(group["id"]), name="id"), copy=False)


def find_type(file: h5py.File, neurodata_type: str) -> list[h5py.Group]:
    """The groups of one declared type in acquisition and in the processing modules."""
    parents = [file.get("acquisition", {}), *file.get("processing", {}).values()]
    members = (member for parent in parents for member in parent.values())
    return [member for member in members if plain(member.attrs.get("neurodata_type")) == neurodata_type]


def time_series(file: h5py.File) -> dict[str, h5py.Group]:
    """Every numeric time series by its path, wherever a container holds it."""
    found = {}

    def note(_: str, node: h5py.Group | h5py.Dataset) -> None:
        timed = isinstance(node, h5py.Group) and ("timestamps" in node or "starting_time" in node)
        if timed and "data" in node and node["data"].dtype.kind in "biuf":
            found[node.name.lstrip("/")] = node

    for name in ("acquisition", "stimulus", "processing"):
        if name in file:
            file[name].visititems(note)
    return found


def sample_times(series: h5py.Group) -> np.ndarray:
    if "timestamps" in series:
        return series["timestamps"][()].astype(np.float64)
    start = series["starting_time"]
    return start[()] + np.arange(len(series["data"])) / float(start.attrs["rate"])
