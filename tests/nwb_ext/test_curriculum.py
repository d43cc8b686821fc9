import numpy as np
import pandas as pd
import psychofit
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from support import DATA, MOUSE, needs_data
from trialwise import analyses, converters
from trialwise.criteria import measure
from trialwise.curriculum import track
from trialwise.psychometric import fit_psychometric
from trialwise.task import Criterion


def session(types, correct, **columns):
    return pd.DataFrame(
        {"start_time": np.arange(len(types)), "trial_type": types, "rewarded": correct, "choice": "lick"}
        | columns
    )


def followed(task, *sessions):
    return track(tw.load_task(task), None, [(trials, None) for trials in sessions])


def test_look_alike_shaping_phases_advance_by_their_rules():
    def shaping(streak):
        return session(["SL", "LS"] * 20, np.arange(40) < streak)

    full = session(["SS", "SL", "LL", "LS"] * 10, np.arange(40) < 29)
    standings = followed("tdnms", *map(shaping, (0, 20, 21, 21, 20, 21, 21)), full)
    assert [s.stage[-1] for s in standings] == list("1223333k")
    assert [s.rule_met for s in standings] == [True, False, True, False, False, False, True, False]
    assert [s.status for s in standings] == [""] * 7 + ["proficient"]


def test_a_contrast_phase_can_change_within_a_session():
    def contrasts(values):
        return session(["left"] * len(values), True, contrast=values, stimulus=values)

    standings = followed("biased_blocks", contrasts([1, 0.5]), contrasts([1, 0.5, 0.25, 1, 0.125, 1]))
    assert [name[-1] for name in standings[1].trial_stages] == list("112233")


def test_a_readiness_check_precedes_the_novel_odors():
    (standing,) = followed("odor_2afc", session(["A", "B", "left_1", "right_1"], True))
    assert standing.trial_stages.tolist() == ["readiness_check"] * 2 + ["set_size_2"] * 2
    assert standing.status == "ready"


def test_trials_that_fit_no_stage_leave_it_unknown():
    assert followed("tdnms", session(["other"], True))[0].source == "unknown"


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30), st.integers(1, 4))
def test_a_running_share_equals_a_plain_loop(rows, length):
    side, correct = np.array(rows, dtype=float).T
    criterion = Criterion(measure="correct", per="side", last_trials=length, above=0.5)
    shares = []
    for end in range(1, len(rows) + 1):
        tails = [correct[:end][side[:end] == value][-length:] for value in set(side)]
        shares += [min(tail.mean() for tail in tails)] if all(len(tail) == length for tail in tails) else []
    value = measure(criterion, [{"start_time": side, "side": side, "correct": correct}])
    assert value == pytest.approx(max(shares, default=np.nan), nan_ok=True)


@pytest.mark.parametrize("truth", [(5, 12, 0.03, 0.08), (-15, 30, 0.2, 0.1)])
def test_the_psychometric_fit_equals_psychofits(truth):
    levels = np.array([-100, -25, -12.5, -6.25, 0, 6.25, 12.5, 25, 100])
    percent = np.repeat(levels, 300)
    right = np.random.default_rng(0).random(len(percent)) < psychofit.erf_psycho_2gammas(truth, percent)
    data = np.stack([levels, np.full(9, 300), right.reshape(9, -1).mean(1)])
    bounds = {"parmin": np.array([-100.0, 0, 0, 0]), "parmax": np.array([100.0, 100, 1, 1])}
    expected, _ = psychofit.mle_fit_psycho(
        data, "erf_psycho_2gammas", np.array([0, 20, 0.05, 0.05]), nfits=1, **bounds
    )
    np.testing.assert_allclose(fit_psychometric(percent, right), expected, rtol=0.005)


@needs_data
def test_the_ibl_fixture_reaches_the_statuses_that_ibllib_gives(tmp_path):
    converters.convert(DATA / "ibl/ibl_alf/training_to_biased_11_sessions.csv", tmp_path, **MOUSE)
    # On each three consecutive sessions ibllib's get_training_status gives these, but trained_1b again for the
    # last three: it looks at that window alone, whereas a milestone stays reached.
    expected = [""] * 3 + ["trained_1a"] + ["trained_1b"] * 3 + ["ready_for_ephys_rig"] * 4
    assert analyses.curriculum(tmp_path).table.status.tolist() == expected
    with tw.open(max(tmp_path.iterdir())) as last:
        assert last.history.status.tolist() == expected
    days = [(tw.open(path).trials, None) for path in sorted(tmp_path.iterdir())]
    windows = [track(tw.load_task("biased_blocks"), None, days[end - 3 : end])[-1] for end in range(8, 12)]
    assert [window.status == "ready_for_ephys_rig" for window in windows] == [True, False, False, False]
    times = analyses.training_time(tmp_path).table.set_index("goal")
    assert times.loc["trained_1a", ["n_sessions", "n_days"]].tolist() == [4, 5]
    criteria = analyses.criteria(tmp_path).table
    assert criteria[criteria.goal == "ready_for_ephys_rig"].day.max() == 8


@needs_data
def test_the_end_of_training_comes_before_the_biased_sessions(tmp_path):
    converters.convert(list(DATA.glob("ibl/ibl_mice/KS014*")), tmp_path, sex="U", age="unknown", jobs=1)
    table = analyses.curriculum(tmp_path).table
    assert (set(table.subject), table.stage.tolist()) == (
        {"KS014"},
        ["phase_5", "phase_6", "phase_6"] + ["biased"] * 13,
    )
