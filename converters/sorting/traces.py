"""A raw file's probes as SpikeInterface recordings, cleaned shank by shank."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise import hdf
from trialwise.errors import TrialwiseError
from trialwise.session import Session

from ..channels import ELECTRODES

HIGH_PASS = 400


@dataclass
class Stream:
    """One probe's AP band, with its files end to end. A channel's id is its column."""

    device: str
    recording: Any
    sites: pd.DataFrame
    starts: np.ndarray
    rates: np.ndarray
    firsts: np.ndarray

    @property
    def spans(self) -> np.ndarray:
        return np.column_stack([self.starts, self.starts + np.diff(self.firsts) / self.rates])

    def seconds(self, samples: np.ndarray) -> np.ndarray:
        file = np.searchsorted(self.firsts[1:-1], samples, "right")
        return self.starts[file] + (samples - self.firsts[file]) / self.rates[file]

    def samples(self, seconds: np.ndarray) -> np.ndarray:
        file = np.searchsorted(self.starts[1:], seconds + 0.5 / self.rates[0], "right")
        return np.round((seconds - self.starts[file]) * self.rates[file]).astype(np.int64) + self.firsts[file]

    def shanks(self) -> dict[int, Any]:
        return {
            int(shank): self.recording.select_channels(own.index.tolist())
            for shank, own in self.sites.groupby("shank")
        }


def _stream(raw: Session, device: str, groups: list[Any], sites: pd.DataFrame) -> Stream:
    from spikeinterface.core import concatenate_recordings
    from spikeinterface.extractors import read_nwb_recording

    groups.sort(key=lambda group: group["starting_time"][()])
    rows = groups[0]["electrodes"][()]
    if any(not np.array_equal(group["electrodes"][()], rows) for group in groups):
        raise TrialwiseError(
            f"{raw.path}: the files of {device} have different sites. Convert and sort them apart."
        )
    own, columns = sites.iloc[rows].reset_index(drop=True), np.arange(len(rows))
    paths = [group.name.lstrip("/") for group in groups]
    parts = [
        read_nwb_recording(
            Path(raw.path).absolute(), electrical_series_path=path, load_channel_properties=False
        ).rename_channels(columns)
        for path in paths
    ]
    recording = concatenate_recordings(parts, sampling_frequency_max_diff=1)
    recording.set_dummy_probe_from_locations(own[["rel_x", "rel_y"]].to_numpy(float))
    recording.set_channel_groups(own["shank"].to_numpy(int))
    recording.set_property("inter_sample_shift", np.nan_to_num(own.get("inter_sample_shift", 0.0 * columns)))
    starts, rates = np.array([(g["starting_time"][()], g["starting_time"].attrs["rate"]) for g in groups]).T
    return Stream(
        device, recording, own, starts, rates, np.cumsum([0, *(len(group["data"]) for group in groups)])
    )


def streams_of(session: Session) -> dict[str, Stream]:
    if not session.provenance or (raw := session.raw) is None:
        raise TrialwiseError(
            f"{session.path}: its raw traces were not found. Convert the SpikeGLX folder without --no-raw, "
            "and keep the "
            "two files together."
        )
    with raw:
        sites = hdf.table(raw.file.get(ELECTRODES), skip=["group"])
        series: dict[str, list[Any]] = {}
        for group in hdf.find_type(raw.file, "ElectricalSeries"):
            device = sites["group_name"].iloc[group["electrodes"][0]]
            if group.name.rpartition("/")[2].startswith(f"{device}_ap"):
                series.setdefault(device, []).append(group)
        if not series:
            raise TrialwiseError(f"{raw.path}: no probe's action-potential band was recorded.")
        return {device: _stream(raw, device, groups, sites) for device, groups in series.items()}


def cleaned(shank: Any) -> Any | None:
    """High-passed, phase-shifted, without bad channels and less the median of the rest; None if under two are left."""
    import spikeinterface.preprocessing as steps

    shifted = steps.phase_shift(steps.highpass_filter(shank, freq_min=HIGH_PASS, dtype="float32"))
    with np.errstate(all="ignore"):
        bad = steps.detect_bad_channels(
            shifted, num_random_chunks=min(int(shank.get_total_duration()) + 1, 100), seed=0
        )[0]
    if shank.get_num_channels() - len(bad) < 2:
        return None
    return steps.astype(steps.common_reference(shifted.remove_channels(bad)), "int16", round=True)


@contextmanager
def working(n_jobs: int) -> Iterator[None]:
    """SpikeInterface's settings for parallel work. Chunks of several seconds waste little on their margins."""
    from spikeinterface.core import get_global_job_kwargs, set_global_job_kwargs

    before = get_global_job_kwargs()
    set_global_job_kwargs(n_jobs=n_jobs, pool_engine="thread", chunk_duration="3s", progress_bar=False)
    try:
        yield
    finally:
        set_global_job_kwargs(**before)
