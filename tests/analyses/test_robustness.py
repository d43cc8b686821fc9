import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

import trialwise as tw
from support import ROOT
from trialwise import analyses, converters, simulation
from trialwise.analyses import groups
from trialwise.simulation.rnn.scoring import peaks_of, responses


@given(st.integers(0, 99), st.floats(0, 1))
def test_scoring_equals_the_authors_rule_written_out(seed, spread):
    trials = simulation.generate_trials("tdnms", 12, seed=seed)
    outputs = trials.targets + np.random.default_rng(seed).normal(0, spread / 2, trials.targets.shape)
    due, forbidden = [], []
    for name, y in zip(trials.columns["trial_type"], outputs.reshape(12, 200), strict=True):
        onset = {"SL": 80, "LS": 110}.get(name)
        due += [y[130:151].max()] if onset else []
        forbidden.append(max(y[: onset + 1].max(), y[160:].max()) if onset else y.max())
    best = max(
        np.sum(np.less_equal(forbidden, level)) + np.sum(np.greater(due, level)) for level in forbidden + due
    )
    peaks = peaks_of(trials, outputs)
    assert peaks.accuracy(peaks.threshold()) == pytest.approx(best / 18)


def test_an_early_response_forfeits_a_go_trial():
    trials = simulation.generate_trials("tdnms", ["LS", "LS", "SS", "SS", "MM"])
    outputs = trials.targets.copy()
    outputs[[290, 610, 940]] = 1
    columns = responses(trials, peaks_of(trials, outputs), 0.5)
    assert columns["outcome"].tolist() == ["hit", "miss", "correct_rejection", "false_alarm", ""]
    assert columns["choice"].tolist() == ["lick", "lick", "none", "lick", "lick"]


def test_a_shaped_network_behaves_as_in_the_paper(network_nwb):
    result = analyses.robustness(network_nwb)
    tests = dict(list(result.table.groupby("test")))
    for name in ("noise", "jitter"):
        assert tests[name].accuracy.iloc[0] == 1
        assert 0.6 < tests[name].accuracy.iloc[-1] < 0.9
    responded = tests["probes"].set_index("condition").response
    assert responded[["SL", "LS", "LL", "MM", "XL"]].min() > 0.9
    assert responded[["SS", "LS, no odor1"]].max() < 0.1
    second = tests["morph"].query("condition == 'odor2'")
    assert (len(second), second.level.min(), second.level.max()) == (40, 2, 7)
    assert 2.5 < second.level[second.response > 0].min() < 4.5
    assert tests["ambiguous"].level.tolist() == [8, 8.5, 9, 9.5, 10, 10.5, 11]
    assert len(result.plot().axes) == 6


def test_a_threshold_fitted_on_the_test_trials_flatters(network_nwb):
    fair, own = (
        analyses.robustness(network_nwb, tests=["noise"], threshold=t).table.accuracy
        for t in ("held-out", "test")
    )
    assert (own >= fair).all()
    assert own.mean() > fair.mean()


def test_a_mouse_is_not_a_network(rig_nwb):
    with pytest.raises(tw.TrialwiseError, match="not a network"):
        analyses.robustness(rig_nwb)


def test_curricula_are_ranked_with_intervals(tmp_path):
    names = [f"standard-{n}_{stage}" for n in range(3) for stage in ("full_task", "shaping_3")]
    names += [f"sl_only-{n}_full_task" for n in (24, 25, 26)]
    converters.convert([ROOT / f"examples/networks/{name}.npz" for name in names], tmp_path)
    result = analyses.rank_curricula(tmp_path)
    assert set(result.table.session) == {"full_task"}
    assert result.summary.curriculum.tolist() == ["standard", "sl_only"]
    best, other = (result.table.mse[result.table.curriculum == name] for name in result.summary.curriculum)
    assert tuple(result.summary.loc[0, ["ci_low", "ci_high"]]) == pytest.approx(
        stats.ttest_1samp(best, 0).confidence_interval()
    )
    assert result.summary.p[1] == pytest.approx(stats.ttest_ind(best, other, equal_var=False).pvalue)


def test_contrasts_count_each_subject_once_unless_pooled():
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(9), 20)
    table = pd.DataFrame(
        {
            "subject": subjects,
            "kind": subjects % 3,
            "y": rng.normal(size=9)[subjects] + rng.normal(0, 0.1, 180),
        }
    )
    for pooled, rows in ((False, table.groupby("subject").mean()), (True, table)):
        samples = [own.y for _, own in rows.groupby("kind")]
        found, expected = (
            groups.contrast(table, "y", "kind", pooled=pooled),
            stats.ttest_ind(*samples[:2], equal_var=pooled),
        )
        assert tuple(found.loc[0, ["p", "df", "ci_low", "ci_high"]]) == pytest.approx(
            (expected.pvalue, expected.df, *expected.confidence_interval())
        )
        assert found.p.iloc[-1] == pytest.approx(stats.f_oneway(*samples, equal_var=pooled).pvalue)
    table["half"] = np.arange(180) % 2
    halves = table.pivot_table("y", "subject", "half")
    assert groups.contrast(table, "y", "half").p[0] == pytest.approx(
        stats.ttest_rel(halves[0], halves[1]).pvalue
    )


def test_holm_equals_statsmodels():
    p = np.random.default_rng(0).random(12) ** 4
    np.testing.assert_allclose(groups.holm([*p, np.nan]), [*multipletests(p, method="holm")[1], np.nan])
