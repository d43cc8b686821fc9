"""Sorted units into and out of a session's file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from trialwise import hdf
from trialwise.safe_write import appending, editing
from trialwise.session import PROVENANCE, RESULTS, SORTING, Session

from ..readers.phy import group_by_unit
from ..records import Sorting
from ..stored import stored_timeline
from .quality import included
from .traces import Stream

_TABLES = {
    "pipeline": "Each shank's parameters, with their values as JSON.",
    "peaks": "A sample of the peaks before motion correction: seconds, micrometres along the probe, microvolts.",
    "motion": "The estimated drift in micrometres, as the mean over each shank.",
}


def as_sorting(
    stream: Stream, samples: np.ndarray, clusters: np.ndarray, units: pd.DataFrame, waveforms: np.ndarray
) -> Sorting:
    """`units` and `waveforms` are in the order of the cluster ids."""
    seconds = stream.seconds(samples)
    order, _, counts = group_by_unit(seconds, clusters)
    found = Sorting(
        Path(stream.device),
        units.assign(n_spikes=counts),
        seconds[order],
        float(stream.rates[0]),
        "trialwise sort",
    )
    return replace(
        found, waveforms=waveforms, waveform_unit="volts", device=stream.device, observed=stream.spans
    )


def stored_sortings(session: Session) -> dict[str, Sorting]:
    """Each probe's units, as the record that would write them again."""
    found, group = {}, session.file.get("units")
    for device, units in session.units.groupby("probe", sort=False) if group else ():
        rows, spikes = (
            session.units.index.get_indexer(units.index),
            np.concatenate(list(map(session.spike_times, units.index))),
        )
        bounds = np.r_[0, group["obs_intervals_index"][()]].astype(int)
        own = units.set_index("cluster_id").drop(columns=["probe", "electrodes", "region"], errors="ignore")
        sorting = Sorting(
            Path(device),
            own,
            spikes,
            1 / group["spike_times"].attrs["resolution"],
            "the session",
            device=device,
        )
        sorting.observed = group["obs_intervals"][bounds[rows[0]] : bounds[rows[0] + 1]]
        if "waveform_mean" in group:
            sorting.waveforms, sorting.waveform_unit = (
                group["waveform_mean"][()][rows],
                hdf.attribute(group, "waveform_mean", "unit"),
            )
        found[device] = sorting
    return found


def mark_stale(file: h5py.File) -> None:
    for result in file.get(RESULTS, {}).values():
        if result.attrs.get("uses_units"):
            result.attrs["stale"] = True


def set_inclusion(file: h5py.File, preset: str) -> None:
    units = hdf.table(file.get("units"), skip=["spike_times", "obs_intervals", "waveform_mean"])
    kept = included(units, preset)
    if "included" in units:
        file["units/included"][...] = kept
    else:
        with appending(file) as nwbfile:
            nwbfile.units.add_column(
                name="included", description="Whether analyses use the unit by default.", data=kept
            )
    file[PROVENANCE].attrs["inclusion"] = preset.lower()
    if not np.array_equal(
        kept, units.get("included", units.get("label", pd.Series("", units.index)) != "noise")
    ):
        mark_stale(file)


def replace_units(
    session: Session, sortings: list[Sorting], preset: str | None, tables: Mapping[str, pd.DataFrame]
) -> None:
    from trialwise.columns import to_table

    from ..writing.context import processing_module
    from ..writing.electrodes import add_electrodes
    from ..writing.units import add_units

    recording, path = stored_timeline(session).recording, Path(session.path)
    session.forget()
    with editing(path) as file:
        for name in ["units", *(f"{SORTING}/{table}" for table in _TABLES if tables)]:
            file.pop(name, None)
        with appending(file) as nwbfile:
            add_units(nwbfile, sortings, recording, add_electrodes(nwbfile, recording, sortings, {}))
            for name, rows in ((name, rows) for name, rows in tables.items() if len(rows)):
                module = processing_module(nwbfile, "ecephys", "Spike sorting.")
                module.add(to_table(name, _TABLES[name], rows, dict.fromkeys(rows, _TABLES[name])))
        if preset:
            set_inclusion(file, preset)
        mark_stale(file)
        file[PROVENANCE].attrs["amended"] = True
