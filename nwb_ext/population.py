"""The units of a file, spiking or rate-based, behind one interface."""

from functools import cached_property

import h5py
import numpy as np
import pandas as pd

from . import hdf

_BULKY_COLUMNS = ("spike_times", "obs_intervals", "waveforms", "waveform_mean", "waveform_sd")


def _ragged_rows(group: h5py.Group, name: str, rows: np.ndarray) -> list[np.ndarray]:
    bounds = np.r_[0, group[f"{name}_index"][()].astype(np.int64)]
    data = group[name]
    if 2 * len(rows) > len(bounds):
        data = data[()]
    return [np.asarray(data[bounds[row] : bounds[row + 1]], dtype=np.float64) for row in rows]


class SpikingUnits:
    """An NWB Units table."""

    unit, sample_duration = "Hz", 0.0

    def __init__(self, group: h5py.Group) -> None:
        self._group = group
        self.ids = group["id"][()]

    def table(self) -> pd.DataFrame:
        units = hdf.table(self._group, skip=_BULKY_COLUMNS)
        places = self._group.file.get("general/extracellular_ephys/electrodes/location")
        if places is not None and "electrodes" in units and "region" not in units:
            regions = hdf.values(places)
            rows = map(np.ravel, units["electrodes"])
            units["region"] = [regions[row[0]] if len(row) and row[0] < len(regions) else "" for row in rows]
        return units

    def trains(self, rows: np.ndarray) -> list[np.ndarray]:
        trains = _ragged_rows(self._group, "spike_times", rows)
        return [train if np.all(train[1:] >= train[:-1]) else np.sort(train) for train in trains]

    def binned(self, rows: np.ndarray, edges: np.ndarray, bin_size: float) -> np.ndarray:
        from .binning import bin_spikes, unobserved

        rates = bin_spikes(self.trains(rows), edges[:, 0].copy(), bin_size, edges.shape[1] - 1)
        if "obs_intervals" in self._group:
            alike: dict[bytes, list[int]] = {}
            for unit, intervals in enumerate(_ragged_rows(self._group, "obs_intervals", rows)):
                alike.setdefault(intervals.tobytes(), []).append(unit)
            for key, units in alike.items():
                missing = np.flatnonzero(unobserved(np.frombuffer(key).reshape(-1, 2), edges))
                for unit in units:
                    rates[unit].reshape(-1)[missing] = np.nan
        return rates.transpose(1, 2, 0)


class RateUnits:
    """A RateSeries and the table that describes its columns."""

    def __init__(self, group: h5py.Group) -> None:
        self._group = group
        self._described_by = group.file[group["units"].attrs["table"]]
        self._rows = group["units"][()]
        self.ids = self._described_by["id"][()][self._rows]
        self.unit = hdf.attribute(group, "data", "unit", "")

    @cached_property
    def _values(self) -> np.ndarray:
        return self._group["data"][()]

    @cached_property
    def sample_duration(self) -> float:
        stated = self._group.attrs.get("sample_duration")
        return float(np.median(np.diff(hdf.sample_times(self._group))) if stated is None else stated)

    def table(self) -> pd.DataFrame:
        return hdf.table(self._described_by).iloc[self._rows]

    def binned(self, rows: np.ndarray, edges: np.ndarray, bin_size: float) -> np.ndarray:
        from .binning import bin_samples

        group, data = self._group, self._group["data"]
        times = hdf.sample_times(group)
        every = np.array_equal(rows, np.arange(len(self.ids)))
        rates = np.ascontiguousarray(
            self._values if every else self._values.take(rows, axis=1), dtype=np.float32
        )
        binned = bin_samples(rates, times, self.sample_duration, edges)
        binned *= data.attrs.get("conversion", 1.0)
        binned += data.attrs.get("offset", 0.0)
        return binned


def find_units(file: h5py.File) -> SpikingUnits | RateUnits | None:
    if "units/spike_times" in file:
        return SpikingUnits(file["units"])
    return next(map(RateUnits, hdf.find_type(file, "RateSeries")), None)
