"""The series of the raw file, declared empty for `fill_traces` to fill."""

from collections import Counter

import numpy as np
import pandas as pd
from hdmf.backends.hdf5 import H5DataIO
from pynwb import NWBFile, TimeSeries
from pynwb.ecephys import ElectricalSeries

from ..records import Channels, Recording, Segment
from ..timing.clock import Clock
from .electrodes import rows_of
from .traces import Targets, chunk_shape

_KINDS = {
    "ap": "The action-potential band",
    "lf": "The local-field band",
    "sync": "The status words, which carry the sync input,",
    "digital": "The digital words, 16 lines each,",
    "xa": "The analog inputs",
    "ma": "The multiplexed auxiliary inputs",
    "mn": "The multiplexed neural inputs",
}


def _names(recording: Recording) -> list[str]:
    """A stream's files are told apart by gate and trigger or, failing that, by their first sample."""
    streams = Counter((s.device, s.band) for s in recording.segments)
    parts = Counter((s.device, s.band, s.part) for s in recording.segments)
    return [
        "" if streams[s.device, s.band] == 1 else f"_{s.part}" if s.part and parts[s.device, s.band, s.part] == 1
        else f"_{s.first_sample}"
        for s in recording.segments
    ]  # fmt: skip


def _series(
    nwbfile: NWBFile, segment: Segment, group: Channels, suffix: str, clock: Clock, sites: pd.DataFrame
) -> TimeSeries:
    shape = (segment.n_samples, len(group.columns))
    band = f"_{segment.band}" if group.kind == "sync" and segment.probe else ""
    fields = {
        "name": f"{segment.device}{band}_{group.kind}{suffix}",
        "description": f"{_KINDS[group.kind]} of {segment.path.name}, unchanged.",
        "comments": f"The file's own rate is {segment.rate!r} Hz, and its firstSample {segment.first_sample}.",
        "data": H5DataIO(
            shape=shape,
            dtype=np.dtype("<i2"),
            chunks=chunk_shape(segment, shape[1]),
            compression="gzip",
            shuffle=True,
        ),
        "starting_time": clock.offset + clock.scale * segment.start,
        "rate": segment.rate / clock.scale,
    }
    if group.volts is None:
        return TimeSeries(unit="bits", **fields)
    if segment.probe is None:
        fields["comments"] += (
            f" Its columns are {', '.join(f'{group.kind.upper()}{n}' for n in group.numbers)}."
        )
        return TimeSeries(unit="volts", conversion=float(group.volts[0]), **fields)
    rows = rows_of(sites, segment.probe.sites, segment.device).tolist()
    return ElectricalSeries(
        electrodes=nwbfile.create_electrode_table_region(rows, "The saved channels."),
        conversion=float(group.volts[0]),
        channel_conversion=group.volts / group.volts[0] if np.ptp(group.volts) else None,
        **fields,
    )


def add_series(
    nwbfile: NWBFile, recording: Recording, clocks: dict[str, Clock], sites: pd.DataFrame
) -> list[tuple[Segment, Targets]]:
    """Add one series per kind of channel of each file. Returns the dataset that each column range goes to."""
    files: list[tuple[Segment, Targets]] = []
    for segment, suffix in zip(recording.segments, _names(recording), strict=True):
        targets = []
        for group in segment.channels:
            series = _series(nwbfile, segment, group, suffix, clocks[segment.device], sites)
            nwbfile.add_acquisition(series)
            targets.append((f"acquisition/{series.name}/data", group.columns))
        files.append((segment, targets))
    return files
