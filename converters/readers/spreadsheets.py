"""Tables from CSV, TSV, Excel and Parquet files, told apart by content."""

import zipfile
from collections.abc import Callable
from datetime import datetime, time
from pathlib import Path

import pandas as pd

from trialwise.errors import TrialwiseError, reading

from .delimited import MAX_TABLE_BYTES, read_text, refuse_excess, text_rows, to_frame
from .fields import MAX_COLUMNS


def _cell_text(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)


def _workbook(path: Path, is_text: Callable[[str], bool]) -> dict[str, pd.DataFrame]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise ValueError(f"it unpacks to over {MAX_TABLE_BYTES:,} bytes")
    sheets = {}
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            rows, width = [], 0
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                if any(texts := list(map(_cell_text, row[: MAX_COLUMNS + 1]))):
                    rows.append(texts)
                    width = max(width, len(texts))
                refuse_excess(number, len(rows) * width)
            if rows:
                sheets[sheet.title] = to_frame(
                    [row + [""] * (width - len(row)) for row in rows], path, is_text
                )
    if not sheets:
        raise TrialwiseError(f"{path}: the workbook is empty.")
    return sheets


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        refuse_excess(file.metadata.num_rows, file.metadata.num_rows * file.metadata.num_columns)
        table = file.read().to_pandas(ignore_metadata=True)
    return table.drop(columns=[name for name in table if name.startswith("__index_level_")])


def read_sheets(path: Path, is_text: Callable[[str], bool]) -> dict[str, pd.DataFrame]:
    """The file's tables by sheet name. Columns whose name `is_text` are not read as numbers."""
    with reading(path, "a table"):
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return {"": read_parquet(path)}
        if magic == b"PK\x03\x04":
            return _workbook(path, is_text)
        if magic == b"\xd0\xcf\x11\xe0":
            raise TrialwiseError(f"{path}: the old Excel format is not read. Save it as .xlsx or CSV.")
        return {"": to_frame(text_rows(read_text(path)), path, is_text)}
