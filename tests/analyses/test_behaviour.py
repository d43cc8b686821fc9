import numpy as np
import pandas as pd
import pytest
from scipy import stats

from support import tdnms_day
from trialwise import TrialwiseError, analyses, converters
from trialwise.analyses.registry import registered

FULL = ["SS", "SS", "SL", "LS"] * 10


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Mouse a gets 20, 26, 32 and 38 of 40 right on four days; b stays at 20. Then a meets probes."""
    folder = tmp_path_factory.mktemp("cohort")
    days = [
        tdnms_day(name, 2 * day + 1, FULL, np.arange(40) < 20 + gain * day)
        for name, gain in (("a", 6), ("b", 0))
        for day in range(4)
    ]
    days.append(tdnms_day("a", 20, FULL + ["LL"] * 10, np.arange(50) < 48))
    pd.concat(days[::-1]).to_csv(folder / "all.csv", index=False)
    subjects = {"a": {"genotype": "wt"}, "b": {"genotype": "ko"}}
    config = {
        "task": "tdnms",
        "timezone": "UTC",
        "subject": {"species": "mouse", "sex": "F", "age": "P90D"},
        "subjects": subjects,
    }
    converters.convert(folder / "all.csv", folder / "out", config=config)
    return folder / "out"


def test_performance_by_day_stage_and_subject_field(cohort):
    table = analyses.performance(cohort, by="stage").table
    assert table[table.subject == "a"][["day", "n_correct"]].to_numpy().tolist() == [
        [1, 20],
        [2, 26],
        [3, 32],
        [4, 38],
        [5, 40],
    ]
    assert (set(table.stage), table.n_trials.max(), table.n_scored.max()) == ({"full_task"}, 50, 40)
    assert set(analyses.performance(cohort, by="genotype").table.genotype) == {"wt", "ko"}
    assert set(analyses.performance(cohort, by="none", where=["trial_type=sl,LS"]).table.n_trials) == {20}
    with pytest.raises(TrialwiseError, match="No subject has a field 'diet'"):
        analyses.performance(cohort, group="diet")


def test_learning_curves_are_smoothed_around_each_day(cohort):
    table = analyses.learning_curve(cohort).table
    np.testing.assert_allclose(table[table.subject == "a"].smoothed * 40, [23, 26, 32, 110 / 3, 39])
    assert (
        analyses.learning_curve(cohort, bin_trials=20).table.query("subject == 'b'").fraction_correct.tolist()
        == [1, 0] * 4
    )


def test_training_time_marks_a_subject_that_never_got_there(cohort):
    table = analyses.training_time(cohort).table.query("goal == 'proficient'")
    assert table[["subject", "reached", "n_sessions", "n_trials", "n_days"]].to_numpy().tolist() == [
        ["a", True, 3, 120, 4],
        ["b", False, 4, 160, 6],
    ]


def test_the_probe_shuffle_follows_the_hypergeometric_law(cohort):
    row = analyses.probe_responses(cohort, shuffles=20_000).table.set_index("trial_type").loc["LL"]
    law = stats.hypergeom(50, 28, 10)
    assert (row.probe, row.fraction_responded, row.null_low, row.null_high) == (
        True,
        0.8,
        *(law.ppf([0.025, 0.975]) / 10),
    )
    assert row.p == pytest.approx(2 * law.sf(7), abs=0.01)


def test_lick_rates_add_up_to_the_licks(rig, rig_nwb):
    result = analyses.lick_raster(rig_nwb, window=(0, 20), bin_size=0.5)
    assert (result.table.rate * result.table.n_trials).sum() * 0.5 == pytest.approx(len(rig.lick_times))
    assert result.plot().axes


@pytest.mark.parametrize(
    "name", ["performance", "learning_curve", "probe_responses", "curriculum", "training_time", "criteria"]
)
def test_each_cohort_analysis_draws_and_can_be_grouped(name, cohort, cli, tmp_path):
    status, printed = cli(
        "analyze",
        name.replace("_", "-"),
        cohort,
        "--group",
        "genotype",
        "-o",
        tmp_path / "t.csv",
        "--figure",
        tmp_path / "f.svg",
    )
    assert status == 0, printed
    assert pd.read_csv(tmp_path / "t.csv").groupby("subject").genotype.first()["a"] == "wt"
    assert {option.name for option in registered()[name].options} <= registered()[name].help.keys()
