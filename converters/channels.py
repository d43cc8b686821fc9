"""Brain regions for a session's electrodes, from a table of channels."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from trialwise import hdf
from trialwise.errors import TrialwiseError, listing
from trialwise.labels import bare

from .readers.spreadsheets import read_sheets

ELECTRODES = "general/extracellular_ephys/electrodes"
_HEADINGS = {
    "channel": ("channel", "channelid", "ch", "chan", "rawind"),
    "region": ("region", "acronym", "brainregion", "location", "area", "brainarea"),
    "probe": ("probe", "probename", "groupname", "device"),
}


def read_channels(path: Path) -> pd.DataFrame:
    """`channel`, `region` and, if the table has it, `probe`."""
    table = next(iter(read_sheets(path, lambda _: True).values()))
    present = {bare(name): name for name in table}
    found = {
        role: next((present[name] for name in names if name in present), None)
        for role, names in _HEADINGS.items()
    }
    if not (found["channel"] and found["region"]) or table.empty:
        raise TrialwiseError(
            f"{path}: the table needs the columns channel and region, and rows. It has: {listing(table)}."
        )
    table = pd.DataFrame(
        {
            role: table[name].astype(object).fillna("").astype(str).str.strip()
            for role, name in found.items()
            if name
        }
    )
    numbers = pd.to_numeric(table["channel"].str.replace(",", "."), errors="coerce")
    if (wrong := table["channel"][numbers % 1 != 0]).size:
        raise TrialwiseError(f"{path}: the channel '{wrong.iloc[0]}' is not a whole number.")
    table = table.assign(channel=numbers.astype(int))[table["region"] != ""].drop_duplicates()
    if table.empty:
        raise TrialwiseError(f"{path}: the column {found['region']} is empty.")
    if (twice := table[table.duplicated(list(table.columns.drop("region")))]).size:
        raise TrialwiseError(
            f"{path}: channel {twice['channel'].iloc[0]} has two regions. Keep one, or add a column probe."
        )
    return table


def set_regions(file: h5py.File, channels: pd.DataFrame, origin: Path) -> None:
    """Channels count from 0, as at acquisition. Those that the table leaves out keep their region."""
    sites = hdf.table(file.get(ELECTRODES), skip=["group"])
    if "channel" not in sites:
        raise TrialwiseError(f"{origin}: the session has no electrodes. Convert it with its recording.")
    probes, names = sites["group_name"].unique(), sites["group_name"].str.lower()
    if "probe" not in channels and len(probes) > 1:
        raise TrialwiseError(f"{origin}: add a column probe, as the session has {listing(probes)}.")
    wanted = pd.MultiIndex.from_arrays(
        [
            channels["probe"].str.lower() if "probe" in channels else [names.iloc[0]] * len(channels),
            channels["channel"],
        ]
    )
    present = pd.MultiIndex.from_arrays([names, sites["channel"]])
    if (unknown := wanted[~wanted.isin(present)]).size:
        raise TrialwiseError(
            f"{origin}: the session has no channel {unknown[0][1]} on {unknown[0][0]}. It has {listing(probes)}, with "
            f"channels from {sites['channel'].min()} to {sites['channel'].max()}."
        )
    regions = pd.Series(channels["region"].to_numpy(), wanted).reindex(present).to_numpy(object)
    file[ELECTRODES]["location"][...] = np.where(
        pd.isna(regions), sites["location"].to_numpy(object), regions
    )
