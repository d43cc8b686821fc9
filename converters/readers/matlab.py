"""MATLAB files of any version, as dicts, lists and arrays."""

import warnings
from pathlib import Path
from typing import Any

from trialwise.errors import reading

MAX_MAT_BYTES = 4_000_000_000


def is_mat(head: bytes) -> bool:
    return head.startswith(b"MATLAB ") and b"MAT-file" in head[:128]


def read_mat(path: Path) -> dict[str, Any]:
    """The file's variables. A struct array comes as a dict of lists, and a cell array as a list."""
    import pymatreader

    with reading(path, "a MATLAB file"), warnings.catch_warnings():
        if path.stat().st_size > MAX_MAT_BYTES:
            raise ValueError(f"it is larger than {MAX_MAT_BYTES:,} bytes")
        warnings.filterwarnings("ignore", "Complex objects")
        return {
            name: value for name, value in pymatreader.read_mat(path).items() if not name.startswith("__")
        }
