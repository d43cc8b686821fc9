"""What a lab would run without trialwise, for the cases of everything.py. Each takes the input and a scratch folder."""

import runpy
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pynwb

from trialwise import schema  # noqa: F401  (spares pynwb from loading the extension anew for each file)


def neuroconv(source: Path, out: Path) -> None:
    sys.argv = ["", "phy" if source.name == "phy" else "spikeglx", str(source), str(out / "m.nwb")]
    runpy.run_path(str(Path(__file__).with_name("neuroconv_peer.py")))


def add_trial(source: Path, out: Path) -> None:
    for path in source.glob("*.csv"):
        trials, nwbfile = pd.read_csv(path), pynwb.NWBFile("-", path.stem, datetime.now(UTC))
        for name in trials.columns.drop(["start_time", "stop_time"]):
            nwbfile.add_trial_column(name, name)
        for row in trials.to_dict("records"):
            nwbfile.add_trial(**row)
        with pynwb.NWBHDF5IO(out / f"{path.stem}.nwb", "w") as io:
            io.write(nwbfile)


def read_trials(source: Path, _: Path) -> pd.DataFrame:
    frames = []
    for path in sorted(source.glob("*.nwb")):
        with pynwb.NWBHDF5IO(path) as io:
            frames.append(io.read().trials.to_dataframe())
    return pd.concat(frames)


def inspector(source: Path, _: Path) -> None:
    """On one core, as it cannot send a config to workers."""
    from nwbinspector import inspect_all, load_config

    list(inspect_all(source, config=load_config("dandi"), progress_bar=False))


def binned(source: Path, _: Path, bin_size: float = 0.01) -> np.ndarray:
    import pynapple as nap

    with pynwb.NWBHDF5IO(source / "m.nwb") as io:
        nwbfile = io.read()
        starts = nwbfile.trials["stimulus_time"][:] - 0.5
        trains = nap.TsGroup(dict(enumerate(map(nap.Ts, nwbfile.units["spike_times"][:]))))
    return nap.build_tensor(trains, nap.IntervalSet(starts, starts + 2), bin_size)


def psth(source: Path, out: Path) -> None:
    rates = binned(source, out)
    rates.mean(axis=1), rates.std(axis=1)


def rates_of(source: Path) -> tuple[np.ndarray, np.ndarray]:
    with pynwb.NWBHDF5IO(source / "m.nwb") as io:
        nwbfile = io.read()
        return nwbfile.acquisition["rates"].data[:].reshape(-1, 200, 128), nwbfile.trials["trial_type"][:]


def pca(source: Path, _: Path) -> None:
    from sklearn.decomposition import PCA

    PCA().fit(rates_of(source)[0].reshape(-1, 128))


def decode_time(source: Path, _: Path) -> None:
    from population import sklearn_loop

    sklearn_loop(*rates_of(source))


def decode(source: Path, out: Path) -> None:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import cross_val_score

    rates, labels = binned(source, out, 0.1), read_trials(source, out)["trial_type"]
    for index in range(rates.shape[2]):
        cross_val_score(LinearDiscriminantAnalysis("lsqr", 0.5), rates[:, :, index].T, labels)


def psychofit(source: Path, out: Path) -> None:
    """Without the 200 resamples that trialwise adds."""
    from psychofit import mle_fit_psycho

    for _, own in read_trials(source, out).groupby("prior"):
        points = (
            (own["choice"] == "right").groupby(100 * own["stimulus"]).agg(["count", "mean"]).reset_index()
        )
        mle_fit_psycho(points.to_numpy().T, "erf_psycho_2gammas")


PEERS = {
    "NeuroConv": neuroconv,
    "add_trial": add_trial,
    "pynwb": read_trials,
    "nwbinspector": inspector,
    "pynapple": binned,
    "pynapple and NumPy": psth,
    "PCA": pca,
    "LDA by fold": decode_time,
    "LDA by bin": decode,
    "psychofit": psychofit,
}
