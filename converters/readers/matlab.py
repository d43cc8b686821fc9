"""MATLAB files of any version, as dicts, lists and arrays."""

import math
import struct
import warnings
from pathlib import Path
from typing import IO, Any

import h5py
from isal import isal_zlib

from trialwise.arrays import datasets_of
from trialwise.errors import reading
from trialwise.hdf import MAX_BYTES

from .fields import MAX_DEPTH

# Types of element, and classes of array, in MathWorks' "MAT-File Format".
_MATRIX, _COMPRESSED, _PLAIN = 14, 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 5, 16, 17
_COMPLEX, _HEADER_BYTES = 0x800, 128
#: The entries of a struct without fields take no room in the file.
_MAX_EMPTY_ENTRIES = 100_000


def is_mat(head: bytes) -> bool:
    return head.startswith(b"MATLAB ") and b"MAT-file" in head[:_HEADER_BYTES]


class _Variable:
    """Follows the tags of a version 5 variable.

    SciPy trusts them: a wrong type or deep nesting crashes the interpreter, and any shape is allocated.
    """

    def __init__(self, data: bytes, order: str) -> None:
        self.data, self.order, self.place = data, order, 0
        self.pair = struct.Struct(f"{order}II").unpack_from

    def element(self) -> tuple[int, int]:
        """Pass an element of numbers or text, and give where they start and their size."""
        (kind, size), start = self.pair(self.data, self.place), self.place + 8
        if kind & 0xFFFF not in _PLAIN:
            raise ValueError(f"it holds data of the unknown type {kind}")
        # Up to four bytes may be packed into the tag.
        self.place = start if kind >> 16 else start + size + -size % 8
        if self.place - 8 > len(self.data):
            raise struct.error
        return (start - 4, kind >> 16) if kind >> 16 else (start, size)

    def numbers(self) -> tuple[int, ...]:
        start, size = self.element()
        return struct.unpack_from(f"{self.order}{min(size // 4, 64)}i", self.data, start)

    def verify(self, depth: int = 0) -> None:
        kind, size = self.pair(self.data, self.place)
        if kind != _MATRIX:
            raise ValueError(f"it holds an element of type {kind} in place of an array")
        if depth > MAX_DEPTH:
            raise ValueError(f"its fields nest deeper than {MAX_DEPTH} levels")
        flags = self.pair(self.data, self.place + 16)[0] if size else 0
        self.place += 24 if size else 8
        for _ in range(self.members(flags, size) if size else 0):
            self.verify(depth + 1)

    def members(self, flags: int, size: int) -> int:
        """Pass an array's shape, names and data, and give the number of arrays inside it."""
        kind = flags & 255
        count = math.prod(shape := (1, 1) if kind == _OPAQUE else self.numbers())
        if len(shape) < 2 or min(shape) < 0 or (count > max(size, _MAX_EMPTY_ENTRIES) and kind != _SPARSE):
            raise ValueError(f"an array of {size:,} bytes claims the shape {shape}")
        plain = {_CELL: 1, _STRUCT: 1, _OBJECT: 2, _FUNCTION: 1, _OPAQUE: 3}
        for _ in range(plain.get(kind, 2 + 2 * (kind == _SPARSE) + bool(flags & _COMPLEX))):
            self.element()
        if kind in (_STRUCT, _OBJECT):
            (name_length,) = self.numbers()
            return count * (self.element()[1] // max(name_length, 1))
        return count if kind == _CELL else int(kind in (_FUNCTION, _OPAQUE))


def _verify_version_5(file: IO[bytes], file_size: int) -> None:
    order, total = "<" if file.read(_HEADER_BYTES).endswith(b"IM") else ">", 0
    while len(tag := file.read(8)) == 8:
        kind, size = struct.unpack(f"{order}II", tag)
        stored = file.read(min(size, file_size))
        head = isal_zlib.decompressobj().decompress(stored[:4096], 8) if kind == _COMPRESSED else tag
        size = 8 + struct.unpack(f"{order}II", head)[1]
        if (total := total + size) > MAX_BYTES:
            raise ValueError(f"it unpacks to over {MAX_BYTES:,} bytes")
        data = isal_zlib.decompressobj().decompress(stored, size) if kind == _COMPRESSED else tag + stored
        try:
            _Variable(data, order).verify()
        except struct.error:
            raise ValueError("a variable is cut short") from None


def read_mat(path: Path) -> dict[str, Any]:
    """The file's variables. A struct array comes as a dict of lists, and a cell array as a list."""
    import pymatreader

    with reading(path, "a MATLAB file"), warnings.catch_warnings():
        if h5py.is_hdf5(path):
            with h5py.File(path) as content:
                datasets_of(content)
        else:
            with path.open("rb") as file:
                _verify_version_5(file, path.stat().st_size)
        warnings.filterwarnings("ignore", "Complex objects")
        return {
            name: value for name, value in pymatreader.read_mat(path).items() if not name.startswith("__")
        }
