"""A Phy folder of 500 units and 12 million spikes against NeuroConv, and binning them against pynapple."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pynapple as nap
from measure import SUBJECT, call, process, trialwise

import trialwise as tw
from trialwise.simulation import write_phy

RATE, SECONDS, N_UNITS, N_SPIKES = 30_000, 4000, 500, 12_000_000

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 1, N_UNITS)
    trains = [
        np.sort(rng.integers(RATE * SECONDS, size=n))
        for n in rng.multinomial(N_SPIKES, shares / shares.sum())
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        phy = write_phy(folder / "phy", trains, peak_channels=rng.integers(384, size=N_UNITS), n_channels=384)
        ours = process(trialwise("convert", phy, "-o", folder / "ours.nwb", "--overwrite", *SUBJECT), 5)
        theirs = process(
            [
                sys.executable,
                Path(__file__).with_name("neuroconv_peer.py"),
                "phy",
                phy,
                folder / "theirs.nwb",
            ],
            3,
        )
        print(
            f"Phy folder: {ours[0]:.2f} s, {ours[1]:.0f} MB against {theirs[0]:.2f} s, {theirs[1]:.0f} MB: "
            f"{theirs[0] / ours[0]:.1f}x"
        )

        events = 5 + 4.9 * np.arange(800) + rng.uniform(0, 0.5, 800)
        group = nap.TsGroup({unit: nap.Ts(train / RATE) for unit, train in enumerate(trains)})
        windows = nap.IntervalSet(events, events + 4)

        def activity() -> np.ndarray:
            with tw.open(folder / "ours.nwb") as session:
                return session.activity(align=events, window=(0, 4), bin_size=0.02).data

        equal = np.array_equal(
            np.round(activity() * 0.02), nap.build_tensor(group, windows, 0.02).transpose(1, 2, 0)
        )
        time, peer = call(activity), call(lambda: nap.build_tensor(group, windows, 0.02), 3)
        print(
            f"activity(), with reading: {time:.3f} s against {peer:.2f} s from memory: "
            f"{peer / time:.1f}x; equal counts: {equal}"
        )
    print(f"trialwise --help: {process(trialwise('--help'), 5)[0]:.2f} s")
