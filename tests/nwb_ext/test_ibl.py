from datetime import UTC, datetime

import numpy as np
import pynwb
import pytest

import trialwise as tw
from support import ibl_trials
from trialwise import TrialwiseError, analyses

SIDES = np.array([-1, 1, 1, -1, 1, -1])
REPORTED = np.array([-1, 1, -1, 0, 1, 1])
ALF = ibl_trials(SIDES, REPORTED, contrast=np.array([1, 0.25, 0, 0, 0.125, 1]))
EARLIER = {
    "contrast_left": ALF.contrastLeft,
    "contrast_right": ALF.contrastRight,
    "probability_left": ALF.probabilityLeft,
    "feedback_type": ALF.feedbackType,
    "stim_on_time": ALF.stimOn_times,
    "choice": ALF.choice,
}
CURRENT = {
    "gabor_stimulus_contrast": 100 * np.fmax(ALF.contrastLeft, ALF.contrastRight),
    "gabor_stimulus_side": np.where(SIDES < 0, "left", "right"),
    "mouse_wheel_choice": ALF.choice.map({1: "clockwise", -1: "counter_clockwise", 0: "none"}),
    "is_mouse_rewarded": ALF.feedbackType > 0,
    "probability_left": ALF.probabilityLeft,
    "gabor_stimulus_onset_time": ALF.stimOn_times,
}


def opened(columns, folder):
    nwbfile = pynwb.NWBFile(
        session_description="IBL", identifier="x", session_start_time=datetime(2020, 1, 1, tzinfo=UTC)
    )
    for start in ALF.intervals_0:
        nwbfile.add_trial(start, start + 1)
    for name, values in columns.items():
        nwbfile.add_trial_column(name, name, data=values.tolist())
    with pynwb.NWBHDF5IO(folder / "ibl.nwb", "w") as io:
        io.write(nwbfile)
    return tw.open(folder / "ibl.nwb")


@pytest.mark.parametrize(
    "columns",
    [
        CURRENT,
        EARLIER,
        EARLIER | {"choice": ALF.choice.map({-1: "left", 1: "right", 0: "no_go"})},
        EARLIER | {"choice": -ALF.choice},
    ],
    ids=["current", "earlier", "sides named the wrong way round", "opposite sign"],
)
def test_every_layout_gives_the_side_that_was_reported(columns, tmp_path):
    with opened(columns, tmp_path) as session:
        assert session.trials.choice.tolist() == ["left", "right", "left", "none", "right", "right"]
        assert session.trials.trial_type.tolist() == ["left", "right", "right", "left", "right", "left"]
        assert session.trials.stimulus.tolist() == [-1, 0.25, 0, 0, 0.125, -1]
        np.testing.assert_array_equal(session.times("stimulus_time"), ALF.stimOn_times)
        assert session.task.name == "biased_blocks"
        assert analyses.performance(session, by="none").table.n_correct[0] == 3


def test_choices_that_no_sign_reconciles_with_reward_are_refused(tmp_path):
    with (
        opened(EARLIER | {"choice": ALF.choice.abs()}, tmp_path) as session,
        pytest.raises(TrialwiseError, match="either sign"),
    ):
        len(session.trials)
