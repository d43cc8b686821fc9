"""DataFrames as NWB tables, built from whole columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable, ElementIdentifiers, VectorData, VectorIndex

from .hdf import MAX_SECONDS

# HDF5 attributes and members of a table, and columns to which NWB gives a meaning of its own.
_RESERVED = {
    "id", "name", "description", "colnames", "columns", "namespace", "neurodata_type", "object_id",
    "tags", "timeseries", "meanings_tables", "task_name", "parent", "fields", "children",
}  # fmt: skip


def nwb_name(name: object, taken: Collection[str] = ()) -> str:
    """A name that NWB and HDF5 accept, and that is not in `taken`."""
    text = re.sub(r"[/\\:\x00]", "_", str(name)).strip().strip(".") or "unnamed"
    while text in taken:
        text += "_"
    return text


def ragged(name: str, description: str, values: np.ndarray, counts: Any) -> list[VectorData]:
    """A column whose row i holds the next counts[i] of `values`, followed by its index."""
    column = VectorData(name=name, description=description, data=values)
    return [column, VectorIndex(name=f"{name}_index", data=np.cumsum(counts, dtype="u8"), target=column)]


def _is_ragged(values: pd.Series) -> bool:
    return values.dtype == object and any(isinstance(value, np.ndarray) for value in values)


def _plain(values: pd.Series) -> np.ndarray:
    """Numbers with NaN, or text with '', for what is missing."""
    values = values.infer_objects()
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return values.to_numpy()
    if pd.api.types.infer_dtype(values) in ("boolean", "integer", "floating", "mixed-integer-float", "empty"):
        return values.to_numpy(dtype=float, na_value=np.nan)
    codes, distinct = pd.factorize(values)
    return np.array([*(str(value).replace("\x00", "") for value in distinct), ""], dtype=object)[codes]


def _not_session_times(data: np.ndarray) -> bool:
    return data.dtype == object or bool(np.any(np.abs(data[np.isfinite(data)]) > MAX_SECONDS))


def to_columns(frame: pd.DataFrame, descriptions: Mapping[str, str]) -> list[VectorData]:
    """One NWB column per column of `frame`. Cells that hold arrays give a ragged column.

    A name that other readers would misread (an index, spike times, a time that is text or a date) gains
    the ending `_value`.
    """
    columns: list[VectorData] = []
    for label, values in frame.items():
        name, is_ragged = nwb_name(label), _is_ragged(values)
        cells = [np.ravel(cell) if cell is not None else np.empty(0) for cell in values] if is_ragged else []
        data = _plain(pd.Series(np.concatenate(cells)) if is_ragged else values)
        if (
            name in _RESERVED
            or (name.endswith("_index") and name.removesuffix("_index") in frame)
            or (name.endswith(("_time", "_times")) and (is_ragged or _not_session_times(data)))
        ):
            name += "_value"
        name = nwb_name(name, [column.name for column in columns])
        description = descriptions.get(label, f"The source's field '{label}'.")
        if is_ragged:
            columns += ragged(name, description, data, [len(cell) for cell in cells])
        else:
            columns.append(VectorData(name=name, description=description, data=data))
    return columns


def to_table(
    name: str,
    description: str,
    frame: pd.DataFrame,
    descriptions: Mapping[str, str],
    *,
    kind: Any = DynamicTable,
    ids: Any = None,
    extra: Sequence[VectorData] = (),
    **fields: Any,
) -> Any:
    """A table of class `kind` with the columns of `frame` and any `extra` ones that are already built."""
    identifiers = ElementIdentifiers(name="id", data=np.arange(len(frame)) if ids is None else ids)
    columns = [*to_columns(frame, descriptions), *extra]
    return kind(name=name, description=description, id=identifiers, columns=columns, **fields)
