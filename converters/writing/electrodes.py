"""Probes and their sites as NWB devices, groups and the electrodes table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from hdmf.common import VectorData
from pynwb import NWBFile
from pynwb.ecephys import ElectrodesTable

from trialwise.columns import nwb_name, to_columns

from ..records import Recording, Segment, Sorting

#: The Allen atlas's name for the whole brain. DANDI's checks accept only atlas terms for mice.
UNKNOWN_LOCATION = "root"
_SITE = ["group_name", "channel", "rel_x", "rel_y"]
_DESCRIPTIONS = {
    "location": f"The brain region. '{UNKNOWN_LOCATION}', the whole brain, means that it is not known.",
    "group_name": "The probe.",
    "channel": "The channel's number at acquisition.",
    "rel_x": "Micrometres across the probe, over all its shanks.",
    "rel_y": "Micrometres along the probe, upwards from its lowest row of sites.",
    "shank": "The shank, from 0.",
    "inter_sample_shift": "How much later than the first channel this one is sampled, in AP samples.",
}


def _named(sites: pd.DataFrame, device: str) -> pd.DataFrame:
    named = sites.rename(columns={"x": "rel_x", "y": "rel_y"}).rename_axis("channel").reset_index()
    return named.assign(group_name=nwb_name(device))


def add_electrodes(
    nwbfile: NWBFile, recording: Recording | None, sortings: list[Sorting], locations: Mapping[str, str]
) -> pd.DataFrame:
    """Add the recording's probes, or else those of the sortings. Returns the table's rows."""
    probes = [(s.device, s.probe) for s in (recording.segments if recording else []) if s.probe]
    frames = [_named(probe.sites, device) for device, probe in probes]
    if not recording:
        frames = [_named(sorting.sites, sorting.device) for sorting in sortings if sorting.sites is not None]
    if not frames:
        return pd.DataFrame(columns=[*_SITE, "shank"])
    sites = pd.concat(frames).drop_duplicates(_SITE).sort_values(_SITE, kind="stable", ignore_index=True)
    if nwbfile.electrodes is not None:
        # An amended file has these rows already, in this order.
        return sites
    sites["location"] = [locations.get(name, UNKNOWN_LOCATION) for name in sites["group_name"]]

    groups = {}
    for name in sites["group_name"].unique():
        if probe := dict(probes).get(name):
            model_name = nwb_name(probe.model)
            model = nwbfile.device_models.get(model_name) or nwbfile.create_device_model(
                name=model_name,
                manufacturer="imec",
                model_number=probe.model,
                description="A Neuropixels probe.",
            )
            device = nwbfile.create_device(
                name=name,
                description=f"Neuropixels {probe.model}.",
                serial_number=probe.serial or None,
                model=model,
            )
        else:
            device = nwbfile.create_device(
                name=name, description="The probe, known only from the sorter's output."
            )
        groups[name] = nwbfile.create_electrode_group(
            name=name,
            description=f"The sites of {name}.",
            location=locations.get(name, UNKNOWN_LOCATION),
            device=device,
        )
    group = VectorData(
        name="group", description="The probe.", data=[groups[name] for name in sites["group_name"]]
    )
    nwbfile.electrodes = ElectrodesTable(
        id=np.arange(len(sites)), columns=[*to_columns(sites, _DESCRIPTIONS), group]
    )
    return sites


def rows_of(sites: pd.DataFrame, own: pd.DataFrame, device: str) -> np.ndarray:
    """The row of the electrodes table for each of a device's `own` sites."""
    return pd.MultiIndex.from_frame(sites[_SITE]).get_indexer(
        pd.MultiIndex.from_frame(_named(own, device)[_SITE])
    )


def _recorded_columns(sorted_sites: pd.DataFrame, recorded: pd.DataFrame) -> np.ndarray | None:
    """The recording's column for each sorted channel, which may be a subset in another order.

    Sorters measure x from the shank's edge or its leftmost site. Their older channel maps also mirror x and
    start y a row up, but then keep the recording's columns.
    """
    places = pd.MultiIndex.from_frame(recorded[["x", "y"]].round())
    if places.is_unique:
        for shift in np.unique(np.abs(sorted_sites["x"].iloc[0] - recorded["x"])):
            found = places.get_indexer(
                pd.MultiIndex.from_frame((sorted_sites[["x", "y"]] - [shift, 0]).round())
            )
            if shift < 60 and (found >= 0).all():
                return found
    columns = sorted_sites.index.to_numpy()
    if columns.max() < len(recorded):
        rise = sorted_sites["y"].to_numpy() - recorded["y"].to_numpy()[columns]
        if np.ptp(rise) < 1 or len(columns) > 0.9 * len(recorded):
            return columns
    return None


def peak_rows(sites: pd.DataFrame, sorting: Sorting, sorted_file: Segment | None) -> np.ndarray:
    """The row of the electrodes table for each unit's peak channel, or -1 where that is unknown."""
    rows = pd.Series([], dtype=int)
    if sorted_file and sorted_file.probe:
        rows = pd.Series(rows_of(sites, sorted_file.probe.sites, sorting.device))
        if sorting.sites is not None:
            columns = _recorded_columns(sorting.sites, sorted_file.probe.sites)
            rows = rows.iloc[:0] if columns is None else rows.iloc[columns].set_axis(sorting.sites.index)
    elif sorting.sites is not None and len(sites):
        rows = pd.Series(rows_of(sites, sorting.sites, sorting.device), index=sorting.sites.index)
    peaks = sorting.units.get("peak_channel", np.full(len(sorting.units), -1))
    return rows.reindex(peaks, fill_value=-1).to_numpy()
