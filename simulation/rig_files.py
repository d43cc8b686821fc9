"""Writers of SpikeGLX, Kilosort and Bpod files, in the layouts that those programs save."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import savemat

N_SITES = 384
CREATED = datetime(2026, 3, 2, 14, 5, 0)


def site_positions(n_channels: int) -> np.ndarray:
    """x and y in µm of the lowest sites of a Neuropixels 1.0 probe, from the shank's edge."""
    channels = np.arange(n_channels)
    return np.stack([np.array([27.0, 59, 11, 43])[channels % 4], 20.0 * (channels // 2)], axis=1)


def _write_stream(path: Path, blocks: Iterable[np.ndarray], meta: dict[str, Any], sample_rate: float) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        size = sum(file.write(np.ascontiguousarray(block, dtype="<i2").data) for block in blocks)
    meta = meta | {
        "appVersion": 20240129,
        "fileName": f"D:/data/{path.name}",
        "fileSizeBytes": size,
        "fileTimeSecs": size / 2 / meta["nSavedChans"] / sample_rate,
        "syncSourceIdx": 2,
        "syncSourcePeriod": 1,
        "typeImEnabled": 1,
        "typeNiEnabled": 1,
    }
    lines = (f"{key}={value}\r\n" for key, value in sorted(meta.items()))
    path.with_suffix(".meta").write_bytes("".join(lines).encode())
    return path


def write_imec(
    path: Path,
    blocks: Iterable[np.ndarray],
    *,
    n_channels: int,
    sample_rate: float = 30000.0,
    first_sample: int = 0,
    start_time: datetime = CREATED,
    serial: int = 1,
    n_shanks: int = 1,
) -> Path:
    """Write the AP band of a Neuropixels 1.0 probe, or with several shanks of a 2.0, and its .meta file.

    Each block is (sample, n_channels + 1): the lowest channels of the probe, then the sync word.
    """
    sites = "".join(f"(0:{x:g}:{y:g}:1)" for x, y in site_positions(n_channels))
    names = "".join(f"(AP{channel};{channel}:{channel})" for channel in range(n_channels))
    meta = {
        "acqApLfSy": f"{N_SITES},{N_SITES},1",
        "fileCreateTime": start_time.isoformat(timespec="seconds"),
        "firstSample": first_sample,
        "imAiRangeMax": 0.6,
        "imAiRangeMin": -0.6,
        "imDatPrb_dock": 1,
        "imDatPrb_pn": "PRB_1_4_0480_1_C",
        "imDatPrb_port": 1,
        "imDatPrb_slot": 2,
        "imDatPrb_sn": serial,
        "imDatPrb_type": 0,
        "imMaxInt": 512,
        "imSampRate": sample_rate,
        "nSavedChans": n_channels + 1,
        "snsApLfSy": f"{n_channels},0,1",
        "snsSaveChanSubset": f"0:{n_channels - 1},{2 * N_SITES}",
        "typeThis": "imec",
        "~imroTbl": f"(0,{N_SITES})" + "".join(f"({channel} 0 0 500 250 1)" for channel in range(N_SITES)),
        "~snsChanMap": f"({N_SITES},{N_SITES},1){names}(SY0;{2 * N_SITES}:{2 * N_SITES})",
        "~snsGeomMap": f"(PRB_1_4_0480_1_C,1,0,70){sites}",
    }
    if n_shanks > 1:
        shanks, places = np.divmod(np.arange(N_SITES), n_channels // n_shanks)
        table = "".join(
            f"({c} {shanks[c] % 4} 0 0 {places[c] + shanks[c] // 4 * (n_channels // n_shanks)})"
            for c in range(N_SITES)
        )
        sites = "".join(
            f"({shanks[c]}:{27 + 32 * (places[c] % 2)}:{15 * (places[c] // 2)}:1)" for c in range(n_channels)
        )
        meta |= {
            "acqApLfSy": f"{N_SITES},0,1",
            "imAiRangeMax": 0.62,
            "imAiRangeMin": -0.62,
            "imChan0apGain": 100,
            "imMaxInt": 2048,
        }
        meta |= {
            "imDatPrb_pn": "NP2013",
            "imDatPrb_type": 2013,
            "snsSaveChanSubset": f"0:{n_channels - 1},{N_SITES}",
        }
        meta |= {"~imroTbl": f"(2013,{N_SITES}){table}", "~snsGeomMap": f"(NP2013,4,250,70){sites}"}
        meta["~snsChanMap"] = f"({N_SITES},0,1){names}(SY0;{N_SITES}:{N_SITES})"
    return _write_stream(path, blocks, meta, sample_rate)


def write_nidq(
    path: Path,
    blocks: Iterable[np.ndarray],
    *,
    n_analog: int = 0,
    sample_rate: float = 25000.0,
    first_sample: int = 0,
    start_time: datetime = CREATED,
) -> Path:
    """Write a nidq stream of range ±5 V and its .meta file, with the sync wave on line 0.

    Each block is (sample, n_analog + 1): the analog inputs, then one digital word.
    """
    names = "".join(f"(XA{channel};{channel}:{channel})" for channel in range(n_analog))
    meta = {
        "acqMnMaXaDw": f"0,0,{n_analog},1",
        "fileCreateTime": start_time.isoformat(timespec="seconds"),
        "firstSample": first_sample,
        "nSavedChans": n_analog + 1,
        "niAiRangeMax": 5,
        "niAiRangeMin": -5,
        "niMAGain": 1,
        "niMNGain": 200,
        "niMaxInt": 32768,
        "niSampRate": sample_rate,
        "niXAChans1": f"0:{n_analog - 1}" if n_analog else "",
        "niXDBytes1": 1,
        "niXDChans1": "0:7",
        "snsMnMaXaDw": f"0,0,{n_analog},1",
        "snsSaveChanSubset": "all",
        "syncNiChan": 0,
        "syncNiChanType": 0,
        "syncNiThresh": 1.1,
        "typeThis": "nidq",
        "~snsChanMap": f"(0,0,32,{n_analog},1){names}(XD0;{n_analog}:{n_analog})",
    }
    return _write_stream(path, blocks, meta, sample_rate)


def spike_shape() -> np.ndarray:
    """A spike of 61 samples at 30 kHz, with its trough of -1 at sample 20."""
    t = np.arange(61) - 20
    shape = 0.3 * np.exp(-(((t - 12) / 9) ** 2)) - np.exp(-((t / 4) ** 2))
    return shape / -shape[20]


def write_phy(
    folder: Path,
    trains: Sequence[np.ndarray],
    *,
    peak_channels: Sequence[int] | np.ndarray,
    n_channels: int,
    sample_rate: float = 30000.0,
    sorted_file: str = "recording.bin",
) -> Path:
    """Write Kilosort's output for units whose spikes are given in samples. Unit i gets cluster id i."""
    folder.mkdir(parents=True, exist_ok=True)
    samples = np.concatenate(trains)
    order = np.argsort(samples, kind="stable")
    clusters = np.repeat(np.arange(len(trains), dtype=np.int32), [len(train) for train in trains])[order]
    positions = site_positions(n_channels)
    reach = np.exp(-np.linalg.norm(positions - positions[peak_channels][:, None], axis=2) / 30)
    arrays = {
        "spike_times": samples[order].astype(np.int64),
        "spike_clusters": clusters,
        "spike_templates": clusters,
        "amplitudes": np.full(len(samples), 12, dtype=np.float32),
        "templates": (spike_shape()[:, None] * np.where(reach > 0.05, reach, 0)[:, None]).astype(np.float32),
        "whitening_mat_inv": np.eye(n_channels, dtype=np.float32),
        "channel_map": np.arange(n_channels, dtype=np.int32),
        "channel_positions": positions,
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    labels = "cluster_id\tKSLabel\n" + "".join(
        f"{i}\t{'mua' if i % 4 == 3 else 'good'}\n" for i in range(len(trains))
    )
    (folder / "cluster_KSLabel.tsv").write_text(labels)
    (folder / "cluster_group.tsv").write_text(labels)
    (folder / "params.py").write_text(
        f"dat_path = 'D:/data/{sorted_file}'\nn_channels_dat = {n_channels + 1}\ndtype = 'int16'\noffset = 0\n"
        f"sample_rate = {sample_rate:.1f}\nhp_filtered = False\n"
    )
    return folder


def _cell_array(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items))


def write_bpod(
    path: Path,
    starts: np.ndarray,
    states: Sequence[Mapping[str, Any]],
    events: Sequence[Mapping[str, Any]] | None = None,
    *,
    start_time: datetime = CREATED,
    **fields: Any,
) -> Path:
    """Write a Bpod session. State spans and event times are per trial, in seconds from its start.

    `fields` become further fields of SessionData, with each list as a cell array.
    """
    trials = [
        {"States": dict(own), "Events": dict(fired)}
        for own, fired in zip(states, events or [{}] * len(states), strict=True)
    ]
    ends = [np.nanmax(np.concatenate([np.ravel(span) for span in own.values()])) for own in states]
    session = {
        "Info": {"SessionDate": f"{start_time:%d-%b-%Y}", "SessionStartTime_UTC": f"{start_time:%H:%M:%S}"},
        "nTrials": float(len(starts)),
        "RawEvents": {"Trial": _cell_array(trials)},
        "TrialStartTimestamp": starts,
        "TrialEndTimestamp": starts + ends,
    }
    session |= {
        name: _cell_array(value) if isinstance(value, list) else value for name, value in fields.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"SessionData": session}, do_compression=True, long_field_names=True)
    return path
