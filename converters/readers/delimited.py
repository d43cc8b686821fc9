"""Tables as people save them: any common separator, a title above the header, empty rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, reading

from .fields import MAX_COLUMNS

MAX_TABLE_BYTES = 1_000_000_000
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000
_SEPARATORS = ",\t;|"
_ROWS_SNIFFED = 60
#: Under the longest field that the csv module takes, as a wrong separator makes one field of a row.
_CHARACTERS_SNIFFED = 130_000
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "<na>", "nat"}
_BOOLEANS = {"true": True, "false": False}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def refuse_excess(n_rows: int, n_cells: int) -> None:
    if n_rows > MAX_ROWS or n_cells > MAX_CELLS:
        raise ValueError(f"it has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")


def split_rows(text: str, separator: str) -> Iterator[list[str]]:
    refuse_excess(0, text.count(separator))
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def text_rows(text: str) -> list[list[str]]:
    """Split at the separator that gives the most rows of one width above one."""
    text = re.sub(r"\Asep=.\r?\n", "", text)

    def regularity(separator: str) -> tuple[int, int]:
        rows = islice(split_rows(text[:_CHARACTERS_SNIFFED], separator), _ROWS_SNIFFED)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return list(split_rows(text, max(_SEPARATORS, key=regularity)))


def header_index(rows: list[list[str]]) -> int:
    """The first row that is nearly as full as the fullest near the top; rows above it are titles."""
    filled = [_filled(row) for row in rows[:_ROWS_SNIFFED]]
    fullest = max(filled, default=0)
    return next((i for i, count in enumerate(filled) if count >= min(fullest, max(2, 0.6 * fullest))), 0)


def _numbers(texts: pd.Series, where: str) -> np.ndarray | None:
    """The values as numbers, with a point or a comma for decimals; None if any is not a number."""
    texts = texts.str.replace("\N{MINUS SIGN}", "-")
    if texts.str.contains(",").any():
        with_comma = texts[texts.str.contains(",")]
        if with_comma.str.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+\.\d+").all():
            texts = texts.str.replace(",", "")
        elif with_comma.str.fullmatch(_GROUPED).all():
            raise TrialwiseError(
                f"{where}: '{with_comma.iloc[0]}' may have a decimal comma or a thousands separator. "
                "Save the table without either."
            )
        elif not texts.str.contains(".", regex=False).any():
            texts = texts.str.replace(",", ".")
    try:
        numbers = texts.to_numpy(dtype=object).astype(float)
    except ValueError:
        return None
    return None if texts.str.contains("_").any() else numbers


def typed(cells: np.ndarray, where: str, as_text: bool) -> np.ndarray:
    codes, distinct = pd.factorize(cells)
    texts = pd.Series(distinct, dtype=str).str.strip()
    lower = texts.str.lower()
    known = ~lower.isin({""} if as_text else _MISSING).to_numpy()
    values = texts.to_numpy(dtype=object, copy=True)
    values[~known] = None
    if as_text:
        return values[codes]
    if known.any() and lower[known].isin(_BOOLEANS).all():
        values = lower.map(_BOOLEANS).to_numpy(dtype=bool if known.all() else float)
    elif (numbers := _numbers(texts[known], where)) is not None:
        values = np.full(len(texts), np.nan)
        values[known] = numbers
        if texts.str.fullmatch(r"[+-]?\d{1,18}").all():
            values = texts.to_numpy(dtype=object).astype(np.int64)
    return values[codes]


def to_frame(
    rows: list[list[str]], path: Path, is_text: Callable[[str], bool] = lambda _: False
) -> pd.DataFrame:
    """Rows of text as a typed table. Columns whose name `is_text` stay text, so that an id keeps its zeros."""
    start = header_index(rows)
    if not rows or not _filled(rows[start]):
        raise TrialwiseError(f"{path}: the table is empty.")
    header = [name.strip() for name in rows[start]]
    if len(header) > MAX_COLUMNS:
        raise TrialwiseError(f"{path}: the table has over {MAX_COLUMNS:,} columns. Give one row per record.")
    refuse_excess(len(rows), len(rows) * len(header))
    body = []
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if len(row) > len(header) and _filled(row[len(header) :]):
            raise TrialwiseError(
                f"{path}: row {number} has {len(row)} cells under a header of {len(header)}. "
                "Put quotes around values that contain the separator."
            )
        if "".join(row).strip(" \t\xa0`") and row != rows[start]:
            body.append(row if len(row) == len(header) else (row + [""] * len(header))[: len(header)])
    cells = np.array(body, dtype=object).reshape(len(body), len(header))
    columns = {}
    for index, name in enumerate(header):
        if not name and not "".join(cells[:, index]).strip():
            continue
        name = name or f"column_{index + 1}"
        if name in columns:
            raise TrialwiseError(f"{path}: two columns are named '{name}'. Rename one.")
        columns[name] = typed(cells[:, index], f"{path}, column '{name}'", is_text(name))
    return pd.DataFrame(columns)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise TrialwiseError(f"{path}: larger than {MAX_TABLE_BYTES:,} bytes. Split it into several files.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise TrialwiseError(
            f"{path}: the text is not UTF-8. Save it again as UTF-8 ('CSV UTF-8')."
        ) from None
    refuse_excess(text.count("\n"), 0)
    return text


def read_delimited(path: Path) -> pd.DataFrame:
    with reading(path, "a table"):
        return to_frame(text_rows(read_text(path)), path)
