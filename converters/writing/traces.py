"""Binary traces into HDF5 datasets that declare the standard shuffle and gzip filters.

HDF5 runs its filters in one thread with zlib. Here threads shuffle the bytes and deflate them with ISA-L, and
hand HDF5 finished chunks, which any reader inflates as usual.
"""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from isal import isal_zlib

from trialwise.safe_write import open_partial, sync
from trialwise.work import n_workers, progress

from ..records import Segment
from ..timing.edges import read_rows

# Sixteen channels keep a channel's earlier samples close enough for deflate to use, and a time slice to few chunks.
CHUNK_CHANNELS = 16
_BLOCK_BYTES = 6_000_000
_MAX_THREADS = 8

Targets = Sequence[tuple[str, range]]
Chunks = list[tuple[str, tuple[int, int], bytes]]


def chunk_shape(segment: Segment, n_channels: int) -> tuple[int, int]:
    """All series of a file share their chunks' length, so that one pass over the file fills them all."""
    n_samples = min(max(_BLOCK_BYTES // (2 * segment.n_columns), 1), 2**18, segment.n_samples)
    return n_samples, min(CHUNK_CHANNELS, n_channels)


def encode_chunk(samples: np.ndarray, shape: tuple[int, int]) -> bytes:
    """What HDF5's shuffle and gzip filters would store for int16 `samples`, padded with zeros to `shape`."""
    chunk = np.empty(shape, dtype="<u2")
    if samples.shape == shape:
        row = np.dtype((np.void, 2 * shape[1]))  # one copy per row rather than per sample
        chunk.view(row)[...] = samples.view(row)
    else:
        chunk[...] = 0
        chunk[: len(samples), : samples.shape[1]] = samples.view("<u2")
    planes = np.empty((2, *shape), dtype=np.uint8)
    np.copyto(planes[0], chunk, casting="unsafe")
    np.copyto(planes[1], np.right_shift(chunk, 8, out=chunk), casting="unsafe")
    return isal_zlib.compress(planes.data, 1)


@contextmanager
def _flushing(path: Path) -> Iterator[None]:
    """Keep the disk busy while the cores compress, so that the last fsync has little left to do."""
    done = threading.Event()

    def flush() -> None:
        while not done.wait(0.1):
            sync(path)

    with ThreadPoolExecutor(1) as pool:
        flusher = pool.submit(flush)
        try:
            yield
        finally:
            done.set()
        flusher.result()


def _encode_block(
    segment: Segment, targets: Targets, start: int, scratch: threading.local
) -> tuple[int, Chunks]:
    """The number of bytes read from `start` on, and the chunks that they make."""
    shape = (chunk_shape(segment, 1)[0], segment.n_columns)
    if not hasattr(scratch, "buffer") or scratch.buffer.shape != shape:
        scratch.buffer = np.empty(shape, dtype="<i2")
    rows, chunks = read_rows(segment, start, scratch.buffer), []
    for name, columns in targets:
        shape, own = chunk_shape(segment, len(columns)), rows[:, columns.start : columns.stop]
        for first in range(0, len(columns), shape[1]):
            chunks.append((name, (start, first), encode_chunk(own[:, first : first + shape[1]], shape)))
    return rows.nbytes, chunks


def fill_traces(path: Path, files: Sequence[tuple[Segment, Targets]], jobs: int | None) -> None:
    """Stream each binary's columns into the empty datasets that its targets name."""
    total = sum(2 * segment.n_samples * segment.n_columns for segment, _ in files)
    n_threads, scratch = min(n_workers(jobs), jobs or _MAX_THREADS), threading.local()
    pending: deque[Future[tuple[int, Chunks]]] = deque()
    with (
        open_partial(path) as file,
        progress("Writing traces", total) as advance,
        _flushing(path),
        ThreadPoolExecutor(n_threads) as pool,
    ):
        datasets = {name: file[name].id for _, targets in files for name, _ in targets}

        # Only this thread calls HDF5, whose lasting allocations would fragment the workers' heaps.
        def write_until(left: int) -> None:
            while len(pending) > left:
                n_bytes, chunks = pending.popleft().result()
                for name, corner, chunk in chunks:
                    datasets[name].write_direct_chunk(corner, chunk)
                advance(n_bytes)

        for segment, targets in files:
            for start in range(0, segment.n_samples, chunk_shape(segment, 1)[0]):
                pending.append(pool.submit(_encode_block, segment, targets, start, scratch))
                write_until(n_threads + 1)
        write_until(0)
