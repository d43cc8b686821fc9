"""Sorted units as NWB's Units table."""

from functools import reduce

import numpy as np
import pandas as pd
from hdmf.common import DynamicTableRegion, VectorData, VectorIndex
from pynwb import NWBFile
from pynwb.misc import Units

from trialwise.columns import ragged, to_table

from ..records import Recording, Sorting
from .electrodes import peak_rows

_DESCRIPTIONS = {
    "cluster_id": "The unit's id in the sorter's output.",
    "probe": "The probe that recorded the unit.",
    "label": "The unit's quality: good, mua, noise, or unsorted where nobody judged it.",
    "label_source": "Who gave the label: phy (a curator), kilosort, or none.",
    "kilosort_label": "Kilosort's automatic label.",
    "peak_channel": "The column of the sorted file on which the unit is largest, from 0.",
    "shank": "The shank of the peak channel, from 0.",
    "depth": "Micrometres along the probe, upwards from its tip, as in Phy.",
    "n_spikes": "The number of spikes.",
    "firing_rate": "Spikes per second of observed time.",
    "included": "Whether analyses use the unit by default.",
    "presence_ratio": "The share of time bins in which it fires.",
    "isi_violations_ratio": "The rate of contaminating spikes relative to its own, from intervals under 1.5 ms.",
    "amplitude_cutoff": "The estimated share of its spikes that were too small to be found.",
    "amplitude_median": "In microvolts.",
    "snr": "Its peak over the noise on that channel.",
}
_WAVEFORM = (
    "The unit's main template on its peak channel, unwhitened and scaled to a peak of 1. "
    "Kilosort's templates carry no voltage."
)


def _first_known(*columns: pd.Series | None) -> pd.Series:
    return reduce(pd.Series.fillna, (column.astype(float) for column in columns if column is not None))


def _described(sorting: Sorting, sites: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    units = sorting.units.rename_axis("cluster_id").reset_index()
    units.insert(1, "probe", sorting.device)
    units["firing_rate"] = units["n_spikes"] / np.diff(sorting.observed).sum()
    if "peak_channel" in units:
        own = (
            sorting.sites.reindex(units["peak_channel"]).reset_index(drop=True)
            if sorting.sites is not None
            else {}
        )
        recorded = sites.reindex(rows).reset_index(drop=True)
        # The recording knows the shank best; Phy's depth is the one that the curator saw.
        shank = _first_known(recorded["shank"], units.get("shank"), own.get("shank"))
        units["shank"] = shank.astype(int) if shank.notna().all() else shank
        units["depth"] = _first_known(units.get("depth"), own.get("y"), recorded["rel_y"])
    return units


def add_units(
    nwbfile: NWBFile, sortings: list[Sorting], recording: Recording | None, sites: pd.DataFrame
) -> None:
    """Add every sorting's units. Ids are cluster ids, raised by a multiple of 10,000 for later sortings."""
    rows = [
        peak_rows(sites, s, recording.devices.get(s.device, [None])[0] if recording else None)
        for s in sortings
    ]
    units = pd.concat(
        [_described(s, sites, own) for s, own in zip(sortings, rows, strict=True)], ignore_index=True
    )
    sizes = [len(sorting.units) for sorting in sortings]
    stride = 10 ** max(4, len(str(units["cluster_id"].max())))
    spikes = (
        sortings[0].spikes if len(sortings) == 1 else np.concatenate([sorting.spikes for sorting in sortings])
    )
    observed = np.concatenate(
        [np.tile(s.observed, (size, 1)) for s, size in zip(sortings, sizes, strict=True)]
    )
    extra = [
        *ragged("spike_times", "Spike times in seconds.", spikes, units["n_spikes"].to_numpy()),
        *ragged(
            "obs_intervals",
            "When the unit could be seen.",
            observed,
            np.repeat([len(s.observed) for s in sortings], sizes),
        ),
    ]
    peaks = np.concatenate(rows)
    if (peaks >= 0).any():
        region = DynamicTableRegion(
            name="electrodes",
            description="The peak channel.",
            data=peaks[peaks >= 0],
            table=nwbfile.electrodes,
        )
        extra += [
            region,
            VectorIndex(name="electrodes_index", data=np.cumsum(peaks >= 0, dtype="u4"), target=region),
        ]
    rate = max(sorting.rate or 0 for sorting in sortings)
    waveform_fields = {}
    if lengths := [sorting.waveforms.shape[1] for sorting in sortings if sorting.waveforms is not None]:
        waveforms = np.full((len(units), max(lengths)), np.nan, dtype=np.float32)
        for sorting, end in zip(sortings, np.cumsum(sizes), strict=True):
            if sorting.waveforms is not None:
                waveforms[end - len(sorting.units) : end, : sorting.waveforms.shape[1]] = sorting.waveforms
        volts = all(sorting.waveform_unit == "volts" for sorting in sortings)
        description = "The unit's mean waveform on its peak channel." if volts else _WAVEFORM
        extra.append(VectorData(name="waveform_mean", description=description, data=waveforms))
        waveform_fields = {"waveform_rate": rate, "waveform_unit": "volts" if volts else "a.u."}
    nwbfile.units = to_table(
        "units",
        f"Units read from {sortings[0].format}.",
        units,
        _DESCRIPTIONS,
        kind=Units,
        ids=units["cluster_id"].to_numpy() + stride * np.repeat(np.arange(len(sortings)), sizes),
        extra=extra,
        resolution=1 / rate,
        **waveform_fields,
    )
