import h5py
import hdf5storage
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import trialwise as tw
from support import DATA, MOUSE, grave_findings, needs_data
from trialwise import converters

RATES = np.random.default_rng(0).normal(size=(6, 30, 4))
TRIALS = pd.DataFrame({"trial": range(6), "trial_type": ["SS", "SL", "LS"] * 2, "cue_time": 0.5})


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


WRITERS = {
    "net.npz": lambda path, arrays: np.savez(path, **arrays),
    "net.h5": save_hdf5,
    "net.mat": savemat,
    "net73.mat": lambda path, arrays: hdf5storage.savemat(str(path), arrays, store_python_metadata=False),
}


def stored(path, n_bins=30, bin_size=0.1, **options):
    with tw.open(path) as session:
        return session.activity(window=(0, n_bins * bin_size), bin_size=bin_size, **options).data


@pytest.mark.parametrize("name", WRITERS)
def test_arrays_and_a_table_give_a_session(name, cli, tmp_path):
    (folder := tmp_path / "run").mkdir()
    WRITERS[name](folder / name, {"hidden": RATES, "outputs": RATES[..., 0], "w_rec": np.eye(4)})
    TRIALS.to_csv(folder / "trials.csv", index=False)
    assert cli("convert", folder, "-o", tmp_path / "out.nwb", "--bin-size", 0.1, "--task", "tdnms")[0] == 0
    np.testing.assert_allclose(stored(tmp_path / "out.nwb"), RATES, atol=1e-6)
    np.testing.assert_allclose(stored(tmp_path / "out.nwb", 25, align="cue_time"), RATES[:, 5:], atol=1e-6)
    assert np.isnan(stored(tmp_path / "out.nwb", 60)[:, 30:]).all()
    with tw.open(tmp_path / "out.nwb") as session:
        assert session.trials.trial_type.tolist() == TRIALS.trial_type.tolist()
        assert "NCBITaxon_32630" in session.subject_info["species"]
        assert np.array_equal(session.weights["w_rec"], np.eye(4))
        assert np.array_equal(session.series("outputs").data.ravel(), RATES[..., 0].ravel())
    assert grave_findings(tmp_path / "out.nwb") == {}


@given(st.permutations(["trial", "time", "unit"]), st.sampled_from([0.01, 0.1, 1 / 3]))
def test_any_order_of_axes_reads_the_same(tmp_path_factory, axes, bin_size):
    activity = RATES.transpose([["trial", "time", "unit"].index(name) for name in axes])
    path = tmp_path_factory.mktemp("axes") / "net.nwb"
    converters.convert_arrays(activity, TRIALS, path, bin_size=bin_size, axes=",".join(axes))
    np.testing.assert_allclose(stored(path, bin_size=bin_size), RATES, atol=1e-5)


def test_a_continuous_run_is_cut_by_the_trials_own_times(tmp_path):
    trials = TRIALS.assign(start_time=3.0 * TRIALS.trial)
    converters.convert_arrays(
        RATES.reshape(-1, 4), trials, tmp_path / "net.nwb", bin_size=0.1, units={"layer": [1, 1, 2, 2]}
    )
    np.testing.assert_allclose(stored(tmp_path / "net.nwb"), RATES, atol=1e-6)
    assert tw.open(tmp_path / "net.nwb").units.layer.tolist() == [1, 1, 2, 2]


def test_padding_is_missing_and_counts_become_hertz(tmp_path):
    padded = np.where(np.arange(30)[:, None] < 20 + np.arange(6)[:, None, None], RATES, np.nan)
    np.testing.assert_allclose(
        stored(converters.convert_arrays(padded, TRIALS, tmp_path / "a.nwb", bin_size=0.1)), padded, atol=1e-6
    )
    counts = (RATES > 0).astype(int)
    path = converters.convert_arrays(counts, TRIALS, tmp_path / "b.nwb", bin_size=0.1, **MOUSE)
    np.testing.assert_allclose(stored(path), counts * 10, atol=1e-5)
    assert "general/network" not in tw.open(path).file


@pytest.mark.parametrize(
    ("activity", "trials", "options", "cause"),
    [
        (RATES[:5], TRIALS, {}, "5 trials, but there are 6"),
        (RATES.swapaxes(0, 1), TRIALS, {}, "--axes"),
        (RATES, TRIALS.assign(start_time=2.0 * TRIALS.trial), {}, "run into the next trial"),
        (RATES.reshape(-1, 4), TRIALS, {}, "start_time"),
        (RATES.reshape(-1, 4), TRIALS.assign(start_time=9.0 * TRIALS.trial), {}, "lies within"),
        (RATES, TRIALS, {"bin_size": None}, "--bin-size"),
        (RATES, TRIALS, {"inputs": RATES[:, :9]}, "inputs"),
        (RATES, TRIALS, {"units": {"layer": [1, 2]}}, "4 units"),
    ],
)
def test_activity_that_does_not_fit_is_refused(activity, trials, options, cause, tmp_path):
    with pytest.raises(tw.TrialwiseError, match=cause):
        converters.convert_arrays(activity, trials, tmp_path / "net.nwb", **{"bin_size": 0.1} | options)
    assert not any(tmp_path.iterdir())


def test_each_file_of_a_folder_finds_its_own_table(tmp_path):
    for count in (4, 6):
        np.savez(tmp_path / f"net{count}.npz", rates=RATES[:count], dt=0.1)
        TRIALS[:count].to_csv(tmp_path / f"net{count}_trials.csv", index=False)
    assert [len(tw.open(path).trials) for path in converters.convert(tmp_path, tmp_path / "out").written] == [
        4,
        6,
    ]
    np.savez(tmp_path / "net4.npz", rates=RATES[:4] + 1, dt=0.1)
    assert len(converters.convert(tmp_path, tmp_path / "out").written) == 1


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "net.npz", rates=RATES, extra=np.array([{}]))
    with pytest.raises(tw.TrialwiseError, match="pickled"):
        converters.convert(tmp_path / "net.npz", tmp_path / "out.nwb", bin_size=0.1)


@needs_data
def test_steinmetz_counts_keep_their_values_regions_and_times(tmp_path):
    source = DATA / "ibl/steinmetz/session1.npz"
    converters.convert(source, tmp_path / "s.nwb", sex="U", age="unknown", timezone="Europe/London")
    with np.load(source) as own, tw.open(tmp_path / "s.nwb") as session:
        np.testing.assert_allclose(
            stored(session.path, 40, 0.01), own["spks"].swapaxes(1, 2) * 100.0, atol=0.01
        )
        assert session.units.region.tolist() == own["brain_area"].tolist()
        assert np.array_equal(session.trials.start_time, own["time"][:, 0])
        assert (session.subject, session.subject_info["species"]) == ("Cori", "Mus musculus")
