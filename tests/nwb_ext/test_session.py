from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pynapple as nap
import pynwb
import pytest
from hdmf.common import DynamicTableRegion
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from support import RIGS, fact, needs_data, verified
from trialwise import TrialwiseError, analyses, schema
from trialwise.binning import bin_samples, bin_spikes, unobserved
from trialwise.columns import to_table


def blank():
    return pynwb.NWBFile(
        session_description="test", identifier="x", session_start_time=datetime(2026, 1, 1, tzinfo=UTC)
    )


def saved(nwbfile, folder):
    with pynwb.NWBHDF5IO(folder / "own.nwb", "w") as io:
        io.write(nwbfile)
    return tw.open(folder / "own.nwb")


@needs_data
@pytest.mark.parametrize(("path", "facts"), verified(r"nwb/.*"))
def test_other_labs_files_read_as_in_pynwb(path, facts):
    with tw.open(path) as session:
        assert len(session.trials) == (0 if "no trials" in facts else fact(r"(\d+) trials", facts))
        assert len(session.units) == (0 if "no units" in facts else fact(r"(\d+) units", facts))
        assert session.summary()["n_spikes"] == (0 if "no units" in facts else fact(r"(\d+) spikes", facts))
        if len(session.trials):
            pd.testing.assert_frame_equal(
                session.trials, session.nwb.trials.to_dataframe(), check_index_type=False
            )
        if len(session.trials) and len(session.units):
            result = analyses.psth(session)
            assert result.table.rate.max() > 0
            assert result.plot().axes
        else:
            with pytest.raises(TrialwiseError, match=r"has no (trials|units)"):
                analyses.psth(session)


@needs_data
def test_a_trial_relative_column_is_not_mistaken_for_session_time():
    with (
        tw.open(RIGS / "nwb/sub-anm369962_ses-20170309.nwb") as session,
        pytest.raises(TrialwiseError, match="clock"),
    ):
        session.activity(align="cue_start_time", window=(0, 1), bin_size=0.1)


def test_activity_equals_pynapples_counts(rig_nwb):
    with tw.open(rig_nwb) as session:
        rates = session.activity(align="odor1_time", window=(-1, 9), bin_size=0.25)
        events = session.trials.odor1_time.to_numpy()
    counts = nap.build_tensor(
        nap.load_file(str(rig_nwb))["units"], nap.IntervalSet(events - 1, events + 9), 0.25
    )
    assert (rates.dims, rates.time[0]) == (("trial", "time", "unit"), -0.875)
    np.testing.assert_array_equal(rates * 0.25, counts.transpose(1, 2, 0))


def test_time_without_observation_is_missing_not_zero(tmp_path):
    nwbfile = blank()
    nwbfile.add_unit(spike_times=[2.5, 0.5], obs_intervals=[[0.0, 1.5], [1.5, 3.0]])
    nwbfile.add_unit(spike_times=[], obs_intervals=[[1.0, 5.0]])
    nwbfile.add_invalid_time_interval(4.2, 4.3)
    with saved(nwbfile, tmp_path) as session:
        rates = session.activity(align=[0.0, np.nan], window=(0, 5), bin_size=1)
    np.testing.assert_array_equal(rates[0].T, [[1, 0, 1, np.nan, np.nan], [np.nan, 0, 0, 0, np.nan]])
    assert rates[1].isnull().all()


def test_networks_and_priors_round_trip_and_rates_come_in_the_form_of_spikes(tmp_path):
    nwbfile, rates = blank(), np.random.default_rng(0).random((40, 3))
    frame = pd.DataFrame({"start_time": [0.0, 2.0], "stop_time": [1.9, 3.9], "stage": ["a", "b"]})
    nwbfile.trials = to_table("trials", "Trials.", frame, {}, kind=schema.TaskTrials)
    units = to_table("model_units", "Units.", pd.DataFrame({"layer": ["x", "y", "z"]}), {}, ids=[7, 8, 9])
    weights = schema.NamedArray(name="recurrent", data=np.eye(3), axes="from,to")
    nwbfile.add_lab_meta_data(
        schema.NetworkModel(
            architecture="RNN", hyperparameters="{}", seed=4, model_units=units, named_arrays=[weights]
        )
    )
    region = DynamicTableRegion(name="units", description="All.", data=[0, 1, 2], table=units)
    nwbfile.add_acquisition(schema.RateSeries(name="rates", data=rates, unit="a.u.", rate=10.0, units=region))
    rows = DynamicTableRegion(name="trial", description="All.", data=[0, 1], table=nwbfile.trials)
    prior = to_table(
        "exp",
        "A prior.",
        pd.DataFrame({"prior": [0.5, 0.6]}),
        {},
        kind=schema.PriorEstimate,
        extra=[rows],
        model="exp",
        parameters="{}",
    )
    nwbfile.create_processing_module("behavior", "Behaviour.").add(prior)
    with saved(nwbfile, tmp_path) as session:
        assert not pynwb.validate(path=session.path)
        activity = session.activity(window=(0, 2.5), bin_size=0.5)
        assert (activity.dims, activity.unit.data.tolist()) == (("trial", "time", "unit"), [7, 8, 9])
        np.testing.assert_allclose(activity[:, :4], rates.reshape(2, 4, 5, 3).mean(axis=2), rtol=1e-6)
        assert activity[1, 4].isnull().all()
        assert session.units.layer.tolist() == ["x", "y", "z"]
        np.testing.assert_array_equal(
            session.nwb.lab_meta_data["network"].named_arrays["recurrent"].data, np.eye(3)
        )
        assert session.nwb.processing["behavior"]["exp"]["prior"][1] == 0.6
        assert analyses.psth(session).plot().axes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"align": "go"}, "no column 'go'"),
        ({"align": "choice"}, "holds no times"),
        ({"units": [99]}, "no unit 99"),
        ({"bin_size": 0}, "at least one bin"),
        ({"bin_size": 1e-12}, "at most"),
        ({"window": (1, 0)}, "at least one bin"),
    ],
)
def test_a_wrong_request_says_what_is_possible(options, message, rig_nwb):
    with tw.open(rig_nwb) as session, pytest.raises(TrialwiseError, match=message):
        session.activity(**{"window": (0, 1), "bin_size": 0.1} | options)


@given(st.lists(st.integers(0, 3000)), st.integers(-100, 2000), st.integers(1, 90))
def test_spikes_on_bin_edges_fall_as_in_exact_arithmetic(samples, start, width):
    train = np.sort(np.array(samples, dtype=int)) + 10**8
    rates = bin_spikes([train / 30_000], np.array([(start + 10**8) / 30_000]), width / 30_000, 20)
    bins = (train - start - 10**8) // width
    expected = np.bincount(bins[(bins >= 0) & (bins < 20)], minlength=20)
    np.testing.assert_array_equal(np.round(rates[0, 0] * width / 30_000), expected)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 6))))
def test_a_bin_is_observed_if_the_intervals_cover_it(spans):
    covered = np.zeros(30, dtype=bool)
    for start, length in spans:
        covered[start : start + length] = True
    intervals = np.array([(start, start + length) for start, length in spans], dtype=float).reshape(-1, 2)
    np.testing.assert_array_equal(
        ~unobserved(intervals, np.arange(0.0, 31, 2)[None])[0], covered.reshape(-1, 2).all(1)
    )


@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 5))
def test_rates_are_averaged_by_time(step, width, start):
    rates = np.random.default_rng(0).random((50, 2), dtype=np.float32)
    binned = bin_samples(rates, np.arange(50.0) * step, step, start + width * np.arange(6.0)[None])
    fine = np.repeat(rates, step, axis=0)[start : start + 5 * width]
    np.testing.assert_allclose(binned[0], fine.reshape(5, width, 2).mean(axis=1), rtol=1e-5)
