"""A log's nested fields, sorted into those with a value per trial and the rest."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

MAX_DEPTH = 32
MAX_COLUMNS = 2_000


def distinct_names(groups: Iterable[Iterable[Any]], what: str) -> list[Any]:
    """The names that any group holds, each of which will become a column or a table."""
    names = list(dict.fromkeys(name for group in groups for name in group))
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"it names over {MAX_COLUMNS:,} {what}")
    return names


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_empty(value: Any) -> bool:
    return value is None or (is_sequence(value) and not len(value))


def flatten(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Leaves by dotted name. A list of structs becomes one list per field."""
    if depth > MAX_DEPTH:
        raise ValueError(f"its fields nest deeper than {MAX_DEPTH} levels")
    if is_sequence(value) and not (isinstance(value, np.ndarray) and value.dtype != object):
        structs = [item for item in value if isinstance(item, Mapping)]
        if structs and all(isinstance(item, Mapping) or _is_empty(item) for item in value):
            keys = distinct_names(structs, "fields")
            value = {
                key: [item.get(key) if isinstance(item, Mapping) else None for item in value] for key in keys
            }
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from flatten(item, f"{name}.{key}" if name else str(key), depth + 1)
    else:
        yield name, value


def jsonable(value: Any) -> Any:
    """Plain lists, numbers and text. A struct becomes a list of [name, value] pairs."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biuf":
            return value.tolist()
        value = value.tolist()
    if isinstance(value, Mapping):
        return [[str(key), jsonable(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _widened(array: np.ndarray) -> np.ndarray:
    """MATLAB stores whole doubles as small integers, which would wrap around in arithmetic."""
    return array.astype(np.int64) if array.dtype.kind in "iu" else array


def _column(cells: Any) -> Any:
    """The cells as numbers, text or flat arrays; None if they are anything more deeply built."""
    if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "biuf":
        return _widened(cells)
    cells = [None if _is_empty(cell) else cell for cell in map(jsonable, cells)]
    if not any(isinstance(cell, list) for cell in cells):
        return pd.Series(cells, dtype=object).infer_objects()
    rows = [[] if cell is None else cell if isinstance(cell, list) else [cell] for cell in cells]
    kinds = {type(item) for row in rows for item in row}
    if not kinds <= {bool, int, float} and kinds != {str}:
        return None
    arrays = (np.array(row, dtype=object if kinds == {str} else float) for row in rows)
    return np.fromiter(arrays, dtype=object, count=len(rows))


def _constant(cells: Any) -> bool:
    first = cells[0]
    return (
        isinstance(first, np.ndarray | list)
        and len(first) > 0
        and all(
            type(cell) is type(first)
            and (np.array_equal(cell, first) if isinstance(first, np.ndarray) else repr(cell) == repr(first))
            for cell in cells[1:]
        )
    )


def split_fields(fields: Any, n_trials: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Trial columns, and settings for everything else. Nothing is trimmed or shifted to fit.

    An array that every trial repeats unchanged is kept once, as a setting.
    """
    columns, settings = {}, {}
    for name, value in flatten(fields):
        cells = [value] if n_trials == 1 and not is_sequence(value) else value
        if not is_sequence(cells) or len(cells) != n_trials:
            settings[name] = jsonable(value)
        elif n_trials > 1 and not isinstance(cells, np.ndarray) and _constant(cells):
            settings[name] = jsonable(cells[0])
        elif (column := _column(cells)) is None:
            settings[name] = jsonable(value)
        else:
            columns[name] = column
    return columns, settings


def trial_table(starts: np.ndarray, stops: np.ndarray, *columns: Mapping[str, Any]) -> pd.DataFrame:
    """Start, stop and the columns. A later column whose name is taken gains the ending `_source`."""
    merged = {"start_time": starts, "stop_time": stops}
    for group in columns:
        for name, values in group.items():
            while name in merged:
                name += "_source"
            merged[name] = values.to_numpy() if isinstance(values, pd.Series) else values
    return pd.DataFrame(merged)
