"""Writes the files of a new schema version: python tests/stored/make.py. Those of a released one never change."""

import lzma
import tempfile
from pathlib import Path

import numpy as np

from trialwise import analyses, converters, simulation
from trialwise.session import SCHEMA_VERSION

if __name__ == "__main__":
    (home := Path(__file__).parent / SCHEMA_VERSION).mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        rig = simulation.synthetic_rig(folder / "rig", trials=16, units=2, n_channels=4)
        converters.convert(rig.folder, folder / "recording.nwb", config=rig.config, raw=False)
        analyses.psth(folder / "recording.nwb", window=(0, 4), bin_size=1).save()
        simulation.observe("biased_blocks", folder / "observer.nwb", trials=150)
        analyses.prior_fit(folder / "observer.nwb", model="exp", starts=1).save()
        (trained,) = simulation.train("tdnms", folder / "n", units=3, blocks=4, trials=2)
        trained.rename(folder / "network.nwb")
        converters.convert_arrays(
            np.arange(24).reshape(2, 4, 3),
            {"trial_type": ["a", "b"]},
            folder / "counts.nwb",
            bin_size=0.5,
            subject="m",
            species="mouse",
            sex="U",
            age="P9D",
        )
        for path in folder.glob("*.nwb"):
            (home / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
