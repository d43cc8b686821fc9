import json
from datetime import datetime

import hdf5storage
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

from support import MOUSE, RIGS, converted, fact, grave_findings, needs_data, verified
from trialwise import TrialwiseError, converters
from trialwise.converters.readers.fields import split_fields
from trialwise.converters.readers.state_machine import state_tables
from trialwise.simulation import write_bpod

NAN = [np.nan, np.nan]
STARTS = np.array([865.0, 870.5, 990.25])
STATES = [
    {"Wait": [[0, 1], [2, 3]], "Poke": [1, 2], "Reward": [3, 3.5], "Punish": NAN},
    {"Wait": [0, 2], "Poke": NAN, "Reward": NAN, "Punish": [2, 4]},
    {"Wait": [0, 5], "Poke": NAN, "Reward": NAN, "Punish": NAN},
]
EVENTS = [{"Port1In": [1.0, 3.0], "Port3In": 1.5}, {"Port3In": 2.0}, {}]


def log(folder, **fields):
    return write_bpod(folder / "log.mat", STARTS, STATES, EVENTS, **fields)


@needs_data
@pytest.mark.parametrize(("path", "facts"), verified(r"bpod/.*(?<!_Alg)\.mat"))
def test_real_sessions_have_their_verified_counts(path, facts, tmp_path):
    with converted(path, tmp_path) as session:
        assert len(session.trials) == fact(r"(\d+) trials;", facts)
        assert len(session.states) == fact(r"(\d+) state visits", facts)
        assert len(session.file["processing/behavior/state_types/id"]) == fact(r"(\d+) state names", facts)
        assert sum(map(len, session.events.values())) == fact(r"(\d+) events;", facts)
        expected = [fact(r"start ([\d.]+)/", facts), fact(r"start [\d.]+/([\d.]+)", facts)]
        np.testing.assert_allclose(session.trials.start_time.iloc[[0, -1]], expected, atol=1e-4)
        assert ("length differs" in facts) <= any("differs" in remark for remark in session.remarks)
    assert not grave_findings(session.path)


@needs_data
def test_an_analog_side_file_is_refused_alone_and_passed_over_in_a_folder(tmp_path):
    (side_file,) = (RIGS / "bpod/najafi").glob("*_Alg.mat")
    with pytest.raises(TrialwiseError, match="no SessionData"):
        converted(side_file, tmp_path)
    assert len(converters.convert(side_file.parent, tmp_path / "all", **MOUSE).written) == 2


@needs_data
def test_a_session_in_two_files_is_joined(tmp_path):
    with converted(RIGS / "bpod/w2t", tmp_path) as session:
        np.testing.assert_allclose(session.trials.start_time, [0.1438, 11.3443, 22.0374])
        assert session.states.trial.value_counts()[2] == 3
        assert session.trials.TrialTypes.notna().all()


@needs_data
@pytest.mark.parametrize(
    ("pattern", "start"),
    [
        ("najafi/VM4*", "2023-09-08T14:40:52+01:00"),  # Info says 14:55:33, the end of trial 1
        ("w2t/*01.mat", "2025-08-17T19:40:01+01:00"),
        ("sanworks_2016/*Light2AFC*", "2016-05-19T00:00:00+01:00"),
        ("beadl/*", "2022-06-01T13:43:54+01:00"),
    ],
)
def test_real_start_times_are_local_and_at_clock_zero(pattern, start, tmp_path):
    with converted(next((RIGS / "bpod").glob(pattern)), tmp_path) as session:
        assert session.start_time.isoformat() == start


def test_every_visit_and_event_is_on_the_session_clock(tmp_path):
    with converted(log(tmp_path), tmp_path) as session:
        assert session.states.state.tolist() == ["Wait", "Poke", "Wait", "Reward", "Wait", "Punish", "Wait"]
        assert session.states.start_time.tolist() == [865, 866, 867, 868, 870.5, 872.5, 990.25]
        assert session.events["Port3In"].to_numpy().tolist() == [[866.5, 0], [872.5, 1]]


def test_version_7_3_gives_the_same_as_version_5(tmp_path):
    trials = np.empty(3, dtype=object)
    for index, parts in enumerate(zip(STATES, EVENTS, strict=True)):
        states, events = ({name: np.array(value, float) for name, value in part.items()} for part in parts)
        trials[index] = {"States": states, "Events": events}
    data = {
        "RawEvents": {"Trial": trials},
        "TrialStartTimestamp": STARTS,
        "TrialTypes": np.array([1.0, 2, 1]),
        "TrialSettings": np.array(
            [({"Size": 1.5},), ({"Size": 2.5},), ({"Size": 3.5},)], dtype=[("GUI", object)]
        ),
        "Info": {"SessionDate": "02-Mar-2026", "SessionStartTime_UTC": "14:05:00"},
    }
    savemat(tmp_path / "old.mat", {"SessionData": data})
    hdf5storage.savemat(
        str(tmp_path / "new.mat"), {"SessionData": data}, format="7.3", store_python_metadata=False
    )
    with (
        converted(tmp_path / "old.mat", tmp_path, "a.nwb") as old,
        converted(tmp_path / "new.mat", tmp_path) as new,
    ):
        assert new.trials["TrialSettings.GUI.Size"].tolist() == [1.5, 2.5, 3.5]
        assert old.trials.equals(new.trials[old.trials.columns])
        assert old.states.equals(new.states)
        assert old.start_time == new.start_time == datetime.fromisoformat("2026-03-02T14:05Z")


def test_a_log_without_ends_or_date_uses_the_last_exit_and_a_flagged_placeholder(tmp_path):
    data = loadmat(log(tmp_path), simplify_cells=True)["SessionData"]
    del data["Info"], data["TrialEndTimestamp"]
    savemat(tmp_path / "log.mat", {"Wrapper": {"SessionData": data}})
    with converted(tmp_path / "log.mat", tmp_path, timezone=None) as session:
        assert session.trials.stop_time.tolist() == [868.5, 874.5, 995.25]
        assert session.start_time is None


def test_a_field_of_the_wrong_length_is_kept_whole_and_used_only_on_request(tmp_path):
    path = log(tmp_path, TrialTypes=np.array([2.0, 1, 2, 1, 1]))
    config = {"behavior": {"columns": {"trial_type": "TrialTypes"}}}
    with converted(path, tmp_path) as session:
        assert "TrialTypes" not in session.trials
        assert session.settings["TrialTypes"] == [2, 1, 2, 1, 1]
        assert "TrialTypes (5)" in session.remarks[0]
    with pytest.raises(TrialwiseError, match="from_first_trial"):
        converted(path, tmp_path, "b.nwb", config=config)
    config["behavior"]["from_first_trial"] = ["TrialTypes"]
    with converted(path, tmp_path, "b.nwb", config=config) as session:
        assert session.trials.trial_type.tolist() == ["2", "1", "2"]


def test_awkward_custom_fields_stay_readable_everywhere(tmp_path):
    import pynapple

    custom = {
        "lick_times": [[1.0, 2.0], [], [3.0]],
        "name": ["a", "b", ""],
        "empty": [[], [], []],
        "choice": [1, 2, 2],
    }
    cells = {name: np.fromiter(values, dtype=object) for name, values in custom.items()}
    with converted(log(tmp_path, **cells), tmp_path) as session:
        assert [list(row) for row in session.trials.lick_times_value] == custom["lick_times"]
        assert session.trials.name_value.tolist() == custom["name"]
        assert session.trials["empty"].isna().all()
        assert session.trials.choice.tolist() == ["1", "2", "2"]
    assert not grave_findings(session.path)
    assert len(pynapple.load_file(str(session.path))["trials"]) == 3


def test_the_config_maps_states_and_events_to_shared_columns(tmp_path):
    columns = {
        "trial_type": {"column": "TrialTypes", "values": {1: "left", 2: "right"}},
        "choice": {"events": {"Port1In": "left", "Port3In": "right"}, "during": "Wait", "default": "none"},
        "outcome": {"states": {"Reward": "correct", "Punish": "error"}, "default": "no_response"},
        "rewarded": {"states": "Reward"},
        "reward_time": {"states": ["Reward"]},
    }
    config = {"behavior": {"columns": columns, "events": {"Port1In": "left_poke"}}}
    with converted(log(tmp_path, TrialTypes=np.array([1.0, 1, 2])), tmp_path, config=config) as session:
        trials = session.trials
        assert trials.trial_type.tolist() == ["left", "left", "right"]
        assert trials.choice.tolist() == ["left", "right", "none"]
        assert trials.outcome.tolist() == ["correct", "error", "no_response"]
        assert trials.rewarded.tolist() == [True, False, False]
        np.testing.assert_array_equal(trials.reward_time, [868, np.nan, np.nan])
        assert set(session.events) == {"left_poke", "Port3In"}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"states": ["Rewrad"]}, "no state Rewrad. It has: Wait"),
        ("Missing", "no column 'Missing'"),
        ({"column": "TrialTypes", "values": {1: "a"}}, "also holds 2"),
    ],
)
def test_a_wrong_rule_is_refused(rule, message, tmp_path):
    path = log(tmp_path, TrialTypes=np.array([1.0, 1, 2]))
    with pytest.raises(TrialwiseError, match=message):
        converted(path, tmp_path, config={"behavior": {"columns": {"outcome": rule}}})


@pytest.mark.parametrize("length", [0, 100, 300])
def test_a_damaged_file_is_named(length, tmp_path):
    path = log(tmp_path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(TrialwiseError, match=r"log\.mat"):
        converted(path, tmp_path)


spans = st.lists(st.tuples(st.floats(0, 5), st.floats(0, 5)).map(sorted), max_size=3)


@given(st.lists(st.dictionaries(st.sampled_from("abc"), spans), min_size=1, max_size=5))
def test_state_tables_hold_each_visit_once(trials):
    starts = 10.0 * np.arange(len(trials))
    stops, visits, _ = state_tables(starts, None, [{k: v or NAN for k, v in t.items()} for t in trials], [])
    expected = [
        (k, a + 10 * i, b + 10 * i, i) for i, t in enumerate(trials) for k, v in t.items() for a, b in v
    ]
    assert sorted(visits.itertuples(index=False, name=None)) == sorted(expected)
    assert (visits.stop_time <= stops[visits.trial]).all()


values = st.recursive(
    st.none() | st.integers(-9, 9) | st.floats(-9, 9) | st.text("ab", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xy"), inner, min_size=1),
)


@given(st.dictionaries(st.sampled_from("pqr"), values), st.integers(1, 3))
def test_every_field_becomes_a_full_column_or_a_setting(fields, n_trials):
    columns, settings = split_fields(fields, n_trials)
    assert {name[0] for name in [*columns, *settings]} == set(fields)
    assert all(len(column) == n_trials for column in columns.values())
    assert json.loads(json.dumps(settings)) == settings
