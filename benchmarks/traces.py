"""Raw traces against NeuroConv: time, memory, file size and reading back. Needs 15 GB of temporary space."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from measure import SUBJECT, call, process, trialwise
from scipy.signal import lfilter

from trialwise.simulation import write_imec

RATE, N_CHANNELS = 30_000, 384
# In bits: the noise of a channel, and the spread of the channels' offsets. The first is as in public
# Neuropixels 1.0 files, the second about 10 µV at the 0.76 µV per bit of the first 2.0 probes.
NOISE = {"NP1": (6, 40), "NP2": (14, 200)}


def blocks(seconds: int, deviation: float, spread: float) -> Iterator[np.ndarray]:
    """Low-pass noise with a part that all channels share, on each channel's own offset, and the sync wave."""
    rng = np.random.default_rng(0)
    white = rng.normal(0, 0.9, (3 * RATE, N_CHANNELS + 1)) + rng.normal(0, 0.44, (3 * RATE, 1))
    noise = lfilter([deviation * 0.87], [1, -0.5], white, axis=0) + rng.normal(0, spread, N_CHANNELS + 1)
    noise = noise.round().astype("i2")
    for start in rng.integers(2 * RATE, size=seconds):
        block = noise[start : start + RATE].copy()
        block[:, -1] = 64 * (np.arange(RATE) >= RATE // 2)
        yield block


def read(path: Path, selection: tuple[slice, slice | int]) -> None:
    with h5py.File(path) as file:
        series = max((series["data"] for series in file["acquisition"].values()), key=lambda data: data.size)
        series[selection]


def run(folder: Path, name: str, seconds: int, with_peer: bool) -> None:
    source = folder / "run_g0"
    write_imec(
        source / "run_g0_imec0/run_g0_t0.imec0.ap.bin", blocks(seconds, *NOISE[name]), n_channels=N_CHANNELS
    )
    ours, theirs = folder / "ours_raw.nwb", folder / "theirs.nwb"
    command = trialwise("convert", source, "-o", folder / "ours.nwb", "--overwrite", *SUBJECT)
    time, memory = process(command, 3, before=partial(ours.unlink, missing_ok=True))
    print(
        f"{name} {seconds} s  trialwise {time:6.2f} s {memory:5.0f} MB, file {ours.stat().st_size / 1e6:.0f} MB"
    )
    if with_peer:
        peer, memory = process(
            [sys.executable, Path(__file__).with_name("neuroconv_peer.py"), "spikeglx", source, theirs]
        )
        print(
            f"{name} {seconds} s  NeuroConv {peer:6.2f} s {memory:5.0f} MB, "
            f"file {theirs.stat().st_size / 1e6:.0f} MB: {peer / time:.1f}x"
        )
        starts = np.random.default_rng(1).integers((seconds - 10) * RATE, size=8)
        for label, length, channels in (
            ("1 s of all channels", RATE, slice(None)),
            ("10 s of one", 10 * RATE, 100),
        ):
            times = [
                np.mean([call(partial(read, path, (slice(at, at + length), channels)), 1) for at in starts])
                for path in (ours, theirs)
            ]
            print(f"  reading {label}: {1e3 * times[0]:.0f} ms against {1e3 * times[1]:.0f} ms")


if __name__ == "__main__":
    for case in (("NP1", 120, True), ("NP2", 120, True), ("NP1", 30, False), ("NP1", 300, False)):
        with tempfile.TemporaryDirectory() as temporary:
            run(Path(temporary), *case)
