"""Converting and loading the 557 sessions of Chase et al., against plain pynwb, and then nine times as many.

python benchmarks/cohort.py FOLDER_OF_THE_SIX_MAT_FILES [--large]
"""

import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pynwb
from measure import call, once, process, trialwise
from scipy.io import loadmat, savemat

import trialwise as tw
from trialwise import schema  # noqa: F401  (spares pynwb from loading the extension anew for each file)


def plain_convert(source: Path, output: Path) -> None:
    for path in source.glob("*.mat"):
        data = loadmat(path, simplify_cells=True)[path.stem]
        for row, columns in enumerate(zip(data["s"], data["a"], data["r"], strict=True)):
            nwbfile = pynwb.NWBFile(
                session_description="-", identifier=str(row), session_start_time=datetime.now(UTC)
            )
            for name in ("odor", "choice", "reward"):
                nwbfile.add_trial_column(name, name)
            for index, (odor, choice, reward) in enumerate(zip(*columns, strict=True)):
                nwbfile.add_trial(float(index), index + 0.5, odor=odor, choice=choice, reward=reward)
            with pynwb.NWBHDF5IO(output / f"{path.stem}_{row}.nwb", "w") as io:
                io.write(nwbfile)


def plain_load(paths: list[Path]) -> pd.DataFrame:
    frames = []
    for path in paths:
        with pynwb.NWBHDF5IO(path) as io:
            frames.append(io.read().trials.to_dataframe())
    return pd.concat(frames)


def ours(source: Path, output: Path) -> tuple[float, float]:
    command = trialwise("convert", source, "-o", output)
    converting, rerun, loading = (
        process(command)[0],
        process(command)[0],
        call(lambda: tw.load_trials(output), 1),
    )
    count = len(list(output.iterdir()))
    print(f"{count} sessions: convert {converting:.1f} s, rerun {rerun:.1f} s, load {loading:.2f} s")
    return converting, loading


if __name__ == "__main__":
    source = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in ("plain", "large"):
            (folder / name).mkdir()
        converting, loading = ours(source, folder / "ours")
        peer = once(plain_convert, source, folder / "plain")
        print(f"add_trial script {peer:.1f} s: {peer / converting:.1f}x")
        peer = once(plain_load, list((folder / "plain").iterdir()))
        print(f"NWBHDF5IO loop over that script's smaller files {peer:.1f} s: {peer / loading:.1f}x")
        sample = sorted((folder / "ours").iterdir())[::14]
        peer, own = once(plain_load, sample), once(tw.load_trials, sample)
        print(f"NWBHDF5IO loop over {len(sample)} of trialwise's files {peer:.1f} s: {peer / own:.1f}x")
        if "--large" in sys.argv:
            for path in source.glob("*.mat"):
                data = loadmat(path, simplify_cells=True)[path.stem]
                for copy in range(9):
                    animals = np.array([f"{name}-{copy}" for name in data["animal"]], dtype=object)
                    savemat(
                        folder / "large" / f"{path.stem}_{copy}.mat", {path.stem: data | {"animal": animals}}
                    )
            ours(folder / "large", folder / "large_out")
