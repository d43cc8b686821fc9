"""What every reader of behaviour logs must do, and what is particular to each."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from samples import (
    FORMATS,
    STARTS,
    alf_arrays,
    alf_table,
    bpod_mat,
    iblrig,
    pybpod_text,
)
from support import DATA, MOUSE, RIGS, converted, fact, grave_findings, ibl_trials, needs_data, verified
from trialwise import TrialwiseError, converters
from trialwise.converters.config import load_config
from trialwise.converters.discovery import discover
from trialwise.converters.readers.pybpod import _parse

CONFIG = {"behavior": {"trial_start": "go"}}


def assert_sound(log):
    trials = log.trials
    assert trials.start_time.is_monotonic_increasing
    assert (trials.stop_time >= trials.start_time).all()
    assert list(trials)[:2] == ["start_time", "stop_time"]
    assert trials.index.equals(pd.RangeIndex(len(trials)))
    assert all(part.trial.between(-1, len(trials) - 1).all() for part in (log.states, log.events))
    if log.task:
        assert set(trials.choice) <= {"left", "right", "none"}
        assert set(trials.trial_type) <= {"", *tw.load_task(log.task).trial_types}
        assert (trials.rewarded == (trials.outcome == "correct")).all()


def read(path):
    (file,) = discover([path], []).logs
    return file.read(load_config())


@pytest.mark.parametrize("write", FORMATS)
def test_contract_a_log_converts_to_the_same_sound_trials(write, tmp_path):
    path = write(tmp_path)
    before = path.read_bytes()
    assert_sound(*read(path))
    with converted(tmp_path, tmp_path / "out", config=CONFIG) as session:
        assert session.trials.start_time.tolist() == STARTS
        assert len(session.nwb.trials) == 3
    assert not grave_findings(session.path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("write", FORMATS)
def test_contract_a_damaged_log_is_read_in_part_or_refused_by_name(write, tmp_path):
    path = write(tmp_path)
    content, outcomes = path.read_bytes(), []
    for length in np.linspace(0, len(content) - 1, 25).astype(int):
        path.write_bytes(content[:length])
        try:
            outcomes += [
                len(log.trials) <= 3 for file in discover([path], []).logs for log in file.read(load_config())
            ]
        except TrialwiseError as error:
            outcomes.append(path.name in str(error))
    assert outcomes
    assert all(outcomes)


@needs_data
@pytest.mark.parametrize(("path", "facts"), verified(r"bpod/(ibl.*|.*\.jsonl|pybpod_msw/.*csv)"))
def test_real_python_bpod_logs_have_their_verified_counts(path, facts, tmp_path):
    assert_sound(*read(path))
    with converted(path, tmp_path) as session:
        if "rows INFO" in facts:
            counts = (
                fact(r" TRIAL (\d+)", facts),
                fact(r" STATE (\d+)", facts) - fact(r"(\d+) STATE rows", facts),
                fact(r"EVENT (\d+)", facts),
            )
        else:
            counts = (
                fact(r"(\d+) trials", facts),
                fact(r"(\d+) state visits", facts),
                fact(r"(\d+) events", facts),
            )
        assert (len(session.trials), len(session.states), sum(map(len, session.events.values()))) == counts
        expected = np.array(re.search(r"start ([\d.]+)/([\d.]+)", facts).groups(), float)
        np.testing.assert_allclose(session.trials.start_time.iloc[[0, -1]], expected, atol=1e-4)
        assert (session.task is not None) == ("ibl" in path.as_posix().partition("bpod/")[2])
    assert not grave_findings(session.path)


@needs_data
def test_a_real_log_without_trials_is_refused(tmp_path):
    with pytest.raises(TrialwiseError, match="no trials"):
        converted(RIGS / "bpod/pybpod_header_only", tmp_path)


@needs_data
def test_a_real_pycontrol_log_converts_whole(tmp_path):
    with converted(RIGS / "bpod/pycontrol", tmp_path, subject=None) as session:
        counts = {name: len(table) for name, table in session.events.items()}
        assert (counts.pop("print"), session.subject) == (289, "fp12")
        counts.pop("variable")
        assert len(session.states) + sum(counts.values()) == 11_934
        assert session.states.stop_time.max() == pytest.approx(6787.399)
    assert not grave_findings(session.path)


@needs_data
@pytest.mark.parametrize(
    ("pattern", "n_sessions", "n_trials"),
    [
        ("odor_2afc/*.mat", 557, 516_712),
        ("ibl/ibl_mice/*[0-9].csv", 408, 276_685),
        ("ibl/ibl_mice/KS014_endtrain.csv", 3, 2025),
        ("ibl/ibl_alf/training*", 11, 7844),
        ("ibl/ibl_alf/trials_df*", 1, 500),
        ("ibl/ibl_alf/*.pqt", 1, 617),
        ("ibl/ibl_curriculum/*", 30, 2 * 10_310),
    ],
)
def test_real_tables_have_their_documented_counts(pattern, n_sessions, n_trials):
    logs = [log for path in DATA.glob(pattern) for log in read(path)]
    assert (len(logs), sum(len(log.trials) for log in logs)) == (n_sessions, n_trials)
    for log in logs:
        assert_sound(log)


def test_iblrig_times_follow_the_photodiode_and_the_tone(tmp_path):
    with converted(iblrig(tmp_path), tmp_path) as session:
        times = session.trials[["stimulus_time", "go_cue_time", "response_time", "feedback_time"]]
        np.testing.assert_allclose(times, np.add.outer(STARTS, [0.15, 0.21, 0.7, 0.7]))
        assert session.trials.choice.tolist() == ["left", "right", "right"]


def test_an_alf_session_brings_its_spikes_subject_and_date_and_wins_over_the_raw_log(tmp_path):
    home = tmp_path / "in" / "KS9" / "2026-03-02" / "002"
    for folder in ("alf/probe00/pykilosort", "alf/#2026-05-01#", "raw_behavior_data"):
        (home / folder).mkdir(parents=True)
    ibl_trials([1], [1]).to_parquet(home / "alf/_ibl_trials.table.pqt")
    alf_table(home / "alf/#2026-05-01#")
    iblrig(home / "raw_behavior_data")
    arrays = {
        "spikes.times": [0.5, 2.25, 7.25, 14],
        "spikes.clusters": [2, 0, 2, 0],
        "clusters.depths": [10.0, 20, 30],
    }
    for name, values in arrays.items():
        np.save(home / f"alf/probe00/pykilosort/{name}.npy", values)
    (path,) = converters.convert(tmp_path / "in", tmp_path / "out", **MOUSE | {"subject": None}).written
    with tw.open(path) as session:
        assert (session.subject, session.session_id, len(session.trials)) == ("KS9", "2026-03-02_002", 3)
        assert session.units.depth.to_dict() == {0: 10, 2: 30}
        assert session.activity(window=(0, 1), bin_size=1).data[:, 0].tolist() == [[1, 0], [0, 1], [0, 0]]
    assert not grave_findings(path)


def test_alf_attributes_of_unequal_length_are_refused(tmp_path):
    path = alf_arrays(tmp_path)
    np.save(tmp_path / "_ibl_trials.rewardVolume.npy", [1.0])
    with pytest.raises(TrialwiseError, match="differ in length"):
        read(path)


def test_a_log_without_a_clock_is_flagged_and_refused_where_times_matter(tmp_path):
    (tmp_path / "log.csv").write_text("trial,choice\n1,left\n2,right\n")
    with converted(tmp_path / "log.csv", tmp_path) as session:
        assert (session.ordinal_times, session.start_time) == (True, None)
        with pytest.raises(TrialwiseError, match="no clock times"):
            session.times("start_time")


def test_a_copy_of_a_log_is_reported_and_does_not_replace_it(tmp_path):
    for name in "ab":
        (tmp_path / "in" / name).mkdir(parents=True)
    shutil.copy(bpod_mat(tmp_path / "in/a"), tmp_path / "in/b")
    with pytest.raises(converters.ConversionError, match="also holds session"):
        converters.convert(tmp_path / "in", tmp_path / "out", **MOUSE)


@given(
    st.lists(st.floats(0, 1e4), max_size=5),
    st.sampled_from([";", "\t", "|"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_pybpod_rows_survive_any_separator_and_line_ending(starts, separator, ending):
    trials, _ = _parse(pybpod_text(starts).replace(";", separator).replace("\n", ending))
    assert [trial.span[0] for trial in trials] == starts
    assert all(trial.events == {"Port1In": [0.5]} for trial in trials)
