"""Pulses on the digital and analog inputs of a recording."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..records import Line, Pulses, Segment

#: An analog input counts as a TTL line if it spends under 1% of its time between these voltages.
TTL_FORBIDDEN_VOLTS = (0.8, 1.5)
TTL_THRESHOLD_VOLTS = 1.1
_BLOCK_BYTES = 8_000_000
_SYNC_EDGES_SOUGHT = 300


def _blocks(segment: Segment) -> Iterator[tuple[int, np.ndarray]]:
    buffer = np.empty((_BLOCK_BYTES // (2 * segment.n_columns), segment.n_columns), dtype="<i2")
    for start in range(0, segment.n_samples, len(buffer)):
        yield start, read_rows(segment, start, buffer)


def read_rows(segment: Segment, start: int, buffer: np.ndarray) -> np.ndarray:
    """Fill `buffer` with samples from `start` on, and return the part that the file had."""
    rows = buffer[: segment.n_samples - start]
    with segment.path.open("rb") as file:
        file.seek(start * 2 * segment.n_columns)
        if file.readinto(rows.data) != rows.nbytes:
            raise OSError(f"{segment.path} shrank while it was being read")
    return rows


def _is_high(line: Line, values: np.ndarray) -> np.ndarray:
    if line.bit is not None:
        return (values.view("<u2") >> line.bit & 1).astype(bool)
    return values > (TTL_THRESHOLD_VOLTS if line.threshold is None else line.threshold) / line.volts


def _scan(segment: Segment, lines: Sequence[Line]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The first high sample of each pulse, and the first low one after it, per line."""
    flips: dict[Line, list[np.ndarray]] = {line: [] for line in lines}
    first: dict[Line, bool] = {}
    undecided = {line: 0 for line in lines if line.bit is None and line.threshold is None}
    last: dict[int, np.ndarray] = {}
    for start, block in _blocks(segment):
        for column in {line.column for line in flips}:
            values = np.concatenate([last.get(column, block[:1, column]), block[:, column]])
            last[column] = values[-1:]
            changes = np.flatnonzero(values[1:] != values[:-1])
            before, after = values[changes], values[changes + 1]
            for line in [line for line in flips if line.column == column]:
                first.setdefault(line, bool(_is_high(line, values[:1])[0]))
                flips[line].append(start + changes[_is_high(line, before) != _is_high(line, after)])
                if line in undecided:
                    low, high = (volts / line.volts for volts in TTL_FORBIDDEN_VOLTS)
                    undecided[line] += int(np.count_nonzero((values > low) & (values < high)))
                    if undecided[line] > 0.01 * segment.n_samples:
                        del flips[line]
    edges = {line.name: np.concatenate(parts)[int(first[line]) :] for line, parts in flips.items()}
    return {name: (samples[::2], samples[1::2]) for name, samples in edges.items() if len(samples)}


def find_pulses(segments: Sequence[Segment], lines: Sequence[Line]) -> dict[str, Pulses]:
    """The pulses of one device by line name, in seconds on its own clock. Silent lines are left out."""
    found: dict[str, list[np.ndarray]] = {}
    covered = -np.inf
    for segment in segments:
        for name, (rises, falls) in _scan(segment, lines).items():
            samples = np.stack([rises, np.r_[falls, np.nan][: len(rises)]])
            times = segment.start + samples / segment.rate
            found.setdefault(name, []).append(times[:, times[0] > covered - 0.5 / segment.rate])
        covered = max(covered, segment.stop)
    device, resolution = segments[0].device, 1 / segments[0].rate
    joined = {line.name: np.hstack(found[line.name]) for line in lines if line.name in found}
    return {name: Pulses(device, times[0], times[1], resolution, name) for name, times in joined.items()}


def sample_sync_wave(segments: Sequence[Segment]) -> np.ndarray:
    """Times of some rising edges of the sync wave, spread over the recording, on the device's clock.

    Each is found by stepping and bisection, so the cost does not grow with the size of the files.
    """
    edges = []
    total = sum(segment.n_samples for segment in segments)
    for segment in segments:
        line = segment.sync
        if line is None:
            continue
        step = max(int(segment.sync_period * segment.rate / 8), 1)
        with segment.path.open("rb", buffering=0) as file:

            def high(sample: int, line: Line = line, width: int = segment.n_columns) -> bool:
                file.seek(2 * (sample * width + line.column))
                return bool(_is_high(line, np.frombuffer(file.read(2), "<i2"))[0])

            for start in range(0, segment.n_samples, max(total // _SYNC_EDGES_SOUGHT, 8 * step)):
                samples = np.minimum(start + step * np.arange(10), segment.n_samples - 1).tolist()
                levels = [high(sample) for sample in samples]
                index = next((i for i in range(9) if levels[i + 1] and not levels[i]), None)
                if index is not None:
                    low, up = samples[index : index + 2]
                    while up - low > 1:
                        middle = (low + up) // 2
                        low, up = (low, middle) if high(middle) else (middle, up)
                    # The level rose at some moment between the two samples.
                    edges.append(segment.start + (up - 0.5) / segment.rate)
    return np.unique(np.round(edges, 7))
