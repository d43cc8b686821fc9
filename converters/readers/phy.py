"""Kilosort's output folder, before or after curation in Phy."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, reading

from ..records import Sorting
from .delimited import read_delimited

MAX_CLUSTER_ID = 10_000_000
_MARKERS = ("spike_times.npy", "spike_clusters.npy", "cluster_info.tsv", "cluster_group.tsv")
# Phy's table columns that have a standard name here. Its counts and rates are computed afresh.
_RENAMED = {"ch": "peak_channel", "channel": "peak_channel", "sh": "shank", "KSLabel": "kilosort_label"}
_RECOMPUTED = ["n_spikes", "fr", "firing_rate"]


def is_phy_folder(names: set[str]) -> bool:
    return not names.isdisjoint(_MARKERS) and "spikes.times.npy" not in names


def load_array(path: Path) -> np.ndarray:
    with reading(path, "a NumPy array of numbers"):
        array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        if array.dtype.kind not in "biufUS":
            raise ValueError(f"it holds values of type {array.dtype}")
        # pandas takes neither half precision nor another machine's byte order.
        return array.astype(
            np.float32 if array.dtype.char == "e" else array.dtype.newbyteorder("="), copy=False
        )


def _array(folder: Path, name: str) -> np.ndarray | None:
    path = folder / f"{name}.npy"
    return load_array(path) if path.is_file() else None


def _per_spike(folder: Path, name: str, n_spikes: int | None = None) -> np.ndarray | None:
    array = _array(folder, name)
    if array is None:
        return None
    array = array.ravel()
    if n_spikes is not None and len(array) != n_spikes:
        raise TrialwiseError(
            f"{folder}: {name}.npy has {len(array)} entries for {n_spikes} spikes, so the files come from "
            "different runs of the sorter. Restore the folder or sort again."
        )
    if array.dtype.kind not in "iu" and not np.array_equal(array, np.round(array)):
        raise TrialwiseError(f"{folder}: {name}.npy must hold whole numbers, as Kilosort writes it.")
    return array.view(np.int64) if array.dtype == np.uint64 else array


def parse_params(text: str) -> tuple[float | None, str]:
    """The sample rate and the sorted file's name in params.py, which is never executed."""
    rate = re.search(r"^[ \t]*sample_rate\s*=\s*(?:np\.\w+\(|float\()?([\d._]+(?:[eE][+-]?\d+)?)", text, re.M)
    path = re.search(r"""^[ \t]*dat_path\s*=[^'"\n]*['"]([^'"\n]*)""", text, re.M)
    return float(rate[1]) if rate else None, PureWindowsPath(path[1]).name if path else ""


def _tables(folder: Path, ids: np.ndarray) -> pd.DataFrame:
    """Every cluster_*.tsv by cluster id. Phy saves a field's own file with each edit, so that one wins."""
    columns: dict[str, pd.Series] = {}
    paths = [*folder.glob("cluster_*.tsv"), *folder.glob("cluster_groups.csv")]
    for path in sorted(paths, key=lambda path: (path.stem != "cluster_info", path.name)):
        if not path.stat().st_size:
            continue
        table = read_delimited(path)
        key = next((name for name in table if name.lower() in ("cluster_id", "id")), None)
        if key is None or not (table.empty or pd.api.types.is_numeric_dtype(table[key])):
            raise TrialwiseError(f"{path}: there is no column cluster_id of numbers. Save it again from Phy.")
        table = table.drop_duplicates(key, keep="last").set_index(key).reindex(ids)
        spellings = {name.lower(): name for name in ("group", "depth", *_RENAMED, *_RECOMPUTED)}
        for name, values in table.items():
            name = spellings.get(name.lower(), name)
            columns[name] = values.combine_first(columns[name]) if name in columns else values
    return (
        pd.DataFrame(columns, index=ids).drop(columns=_RECOMPUTED, errors="ignore").rename(columns=_RENAMED)
    )


def _labels(units: pd.DataFrame) -> pd.DataFrame:
    """The curator's label where there is one, else Kilosort's."""
    empty = pd.Series("", index=units.index)
    manual, automatic = (
        units.get(name, empty).astype(object).fillna("").astype(str).str.lower()
        for name in ("group", "kilosort_label")
    )
    curated = ~manual.isin(["", "unsorted"])
    return units.drop(columns="group", errors="ignore").assign(
        label=np.where(curated, manual, automatic.replace("", "unsorted")),
        label_source=np.where(curated, "phy", np.where(automatic != "", "kilosort", "none")),
    )


def _sites(folder: Path) -> pd.DataFrame | None:
    positions, channel_map = _array(folder, "channel_positions"), _array(folder, "channel_map")
    if positions is None:
        return None
    if channel_map is not None and (
        len(np.unique(channel_map)) < channel_map.size
        or (channel_map % 1 != 0).any()
        or channel_map.min() < 0
    ):
        raise ValueError("channel_map.npy must list each channel once, by its number from 0")
    shanks = _array(folder, "channel_shanks")
    return pd.DataFrame(
        {"x": positions[:, 0], "y": positions[:, 1], "shank": 0 if shanks is None else shanks.ravel()},
        index=np.arange(len(positions)) if channel_map is None else channel_map.ravel().astype(int),
    ).astype({"x": float, "y": float, "shank": int})


def _peaks(folder: Path, main_templates: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Each unit's peak channel in the sorted file, and its template there with the whitening undone."""
    templates = _array(folder, "templates")
    if templates is None:
        return None
    unwhiten, channel_map = _array(folder, "whitening_mat_inv"), _array(folder, "channel_map")
    if templates.ndim != 3 or (unwhiten is not None and unwhiten.ndim != 2):
        raise ValueError(
            "templates.npy must be (template, sample, channel), and whitening_mat_inv.npy a matrix"
        )
    sparse = _array(folder, "template_ind")
    peaks, waveforms = [], []
    for index in main_templates:
        template = np.nan_to_num(templates[index]).astype(np.float32)
        channels = np.arange(template.shape[1]) if sparse is None else sparse[index].astype(int)
        used = np.flatnonzero(template.any(axis=0) & (channels >= 0))
        if unwhiten is not None and sparse is None:
            template = template[:, used] @ unwhiten[used].astype(np.float32)
        peak = np.ptp(template, axis=0).argmax()
        peaks.append(channels[peak] if len(used) else -1)
        waveforms.append(template[:, peak] / (np.abs(template[:, peak]).max() or 1))
    found = np.array(peaks)
    return found if channel_map is None else np.where(found < 0, -1, channel_map.ravel()[found]), np.array(
        waveforms
    )


def group_by_unit(times: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order that sorts spikes by unit and then by time, the units' ids, and their spike counts."""
    # On 16-bit keys NumPy's stable sort is a radix sort, several times faster.
    keys = clusters.astype(np.uint16 if clusters.max() < 2**16 else np.uint32)
    order = np.argsort(keys, kind="stable") if np.all(times[1:] >= times[:-1]) else np.lexsort((times, keys))
    counts = np.bincount(keys)
    return order, np.flatnonzero(counts), counts[counts > 0]


def read_phy(folder: Path) -> Sorting:
    """Read the units of a Kilosort or Phy folder."""
    with reading(folder, "a Kilosort folder"):
        samples = _per_spike(folder, "spike_times")
        if samples is None or not len(samples):
            state = "is missing" if samples is None else "is empty"
            raise TrialwiseError(
                f"{folder}: no spikes, as spike_times.npy {state}. Give Kilosort's whole folder."
            )
        templates = _per_spike(folder, "spike_templates", len(samples))
        clusters = _per_spike(folder, "spike_clusters", len(samples))
        clusters = templates if clusters is None else clusters
        if clusters is None:
            raise TrialwiseError(f"{folder}: spike_clusters.npy is missing. Give Kilosort's whole folder.")
        if clusters.min() < 0 or clusters.max() > MAX_CLUSTER_ID:
            raise ValueError(f"cluster ids must lie between 0 and {MAX_CLUSTER_ID:,}")

        order, ids, counts = group_by_unit(samples, clusters)
        units = _labels(_tables(folder, ids)).assign(n_spikes=counts)

        params = folder / "params.py"
        rate, name = parse_params(params.read_text(errors="replace")) if params.is_file() else (None, "")
        sorting = Sorting(folder, units, samples[order], rate, sorted_file=name, sites=_sites(folder))
        if templates is not None:
            main_templates = ids
            if not np.array_equal(templates, clusters):
                by_unit = np.split(templates[order].astype(np.int64), np.cumsum(counts)[:-1])
                main_templates = np.array([np.bincount(own).argmax() for own in by_unit])
            if peaks := _peaks(folder, main_templates):
                units["peak_channel"], sorting.waveforms = peaks
        return sorting
