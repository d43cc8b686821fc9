from dataclasses import replace

import numpy as np
import pandas as pd
import psychofit
import pynwb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_models import change_point_priors, exponential_priors, left_chances
from scipy.special import expit, logit

import trialwise as tw
from support import DATA, grave_findings, needs_data
from trialwise import analyses, converters, simulation
from trialwise.analyses import observing
from trialwise.simulation.agents import observer, trackers
from trialwise.simulation.agents.observer import History, Observer, Stimuli

NOISE = {"sigma_left": 0.12, "sigma_right": 0.09, "epsilon_left": 0.08, "epsilon_right": 0.04}
TRUE = NOISE | {"tau": 8, "alpha": 3, "beta": 3}
CONTRASTS = np.array([0, 0.0625, 0.125, 0.25, 1])
NESTED = [
    ("cp", "cp_free_sym"),
    ("cp_free_sym", "cp_free"),
    ("cp_free_sym", "cp_free_sym_run"),
    ("cp_free", "cp_free_run"),
    ("cp_free_sym_run", "cp_free_run"),
    ("exp", "exp_bias"),
]


def drawn(n_trials, seed, first=()):
    rng = np.random.default_rng(seed)
    side, choice = rng.integers(2, size=(2, n_trials))
    history = History(
        side, choice, np.full(n_trials, rng.choice([0.5, 0.8])), np.isin(np.arange(n_trials), [0, *first])
    )
    return Stimuli.of(history, (1 - 2 * side) * np.resize(CONTRASTS[::-1], n_trials))


def plausible(model, seed):
    variant, rng = model.variant, np.random.default_rng(seed)
    return variant.complete(np.array([rng.uniform(*own.plausible) for own in variant.parameters]))


@pytest.fixture(scope="module")
def observers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("observers")
    simulation.observe("biased_blocks", folder, parameters=TRUE, sessions=6, trials=1000)
    return folder


def test_the_check_values_hold():
    stimuli, fixed = np.r_[-0.0625, 0, 0.125, CONTRASTS], Observer.named("fixed")
    trials = Stimuli.of(History(*np.zeros((2, 8), int), np.zeros(8), np.zeros(8, bool)), stimuli)
    for prior, expected in ((0.5, [0.721, 0.5, 0.125]), (0.8, [0.957, 0.888, 0.516])):
        np.testing.assert_allclose(
            fixed.chances(trials, np.array([0.1, 0.1, 0.05, 0.05, prior]))[:3], expected, atol=0.005
        )
    priors = trackers.change_point(
        History(np.ones(45, int), np.ones(45, int), np.full(45, 0.5), np.arange(45) == 0), 0.2, 0.8, 60, 20
    )
    np.testing.assert_allclose(
        priors[[*range(21), 21, 29, 44]], [0.5] * 21 + [0.50402, 0.71106, 0.78391], atol=1e-5
    )


@given(st.integers(1, 400), st.integers(0, 999))
def test_trackers_equal_plain_numpy_and_restart_with_each_session(n_trials, seed):
    trials = drawn(2 * n_trials, seed, [n_trials])
    cp, exp = Observer.named("cp_free_run"), Observer.named("exp_bias")
    for part in (slice(n_trials), slice(n_trials, None)):
        values = plausible(cp, seed)
        np.testing.assert_allclose(
            cp.priors(trials, values)[part],
            change_point_priors(trials.side[part], trials.imposed[0] == 0.5, *values[4:]),
            atol=1e-10,
        )
        values = plausible(exp, seed)
        np.testing.assert_allclose(
            exp.priors(trials, values)[part], exponential_priors(trials.side[part], *values[4:]), atol=1e-10
        )


@given(st.integers(0, 999))
def test_the_chance_of_left_equals_a_fine_grid(seed):
    trials, model = drawn(300, seed), Observer.named("exp_bias")
    values = plausible(model, seed)
    odds, chances = logit(model.priors(trials, values)), model.chances(trials, values)
    low, exact, high = (
        left_chances(trials.levels[trials.level_of], expit(odds + shift), *values[:4], 20_001)
        for shift in (-0.06, 0, 0.06)
    )
    assert np.median(np.abs(chances - exact)) < 5e-4
    # Where the likelihood ratio is flat the exact chance jumps. The model's smoothing reaches 0.06 in log odds.
    assert ((low - 3e-3 < chances) & (chances < high + 3e-3)).all()


@given(st.sampled_from(list(observer.MODELS)), st.integers(0, 999))
def test_the_gradient_equals_finite_differences(name, seed):
    trials, model = drawn(200, seed), Observer.named(name)
    values = plausible(model, seed)
    slopes = model.cost(trials, values)
    for index in np.flatnonzero(model.variant.free):
        # A long step can straddle a kink, and a short one drowns in rounding where a choice is all but impossible.
        differences = [
            sum(
                sign
                * model.cost(
                    trials, model.variant.complete(values + sign * step * np.eye(len(values))[index])
                )[-1]
                for sign in (1, -1)
            )
            / (2 * step)
            for step in (1e-6, 1e-8)
        ]
        assert pytest.approx(slopes[index], rel=0.01, abs=0.02) in differences


@given(st.sampled_from(list(observer.MODELS)), st.integers(0, 149), st.integers(0, 999))
def test_a_prior_depends_on_earlier_trials_only(name, trial, seed):
    trials, model, flip = drawn(150, seed), Observer.named(name), np.arange(150) == trial
    changed, values = (
        replace(trials, side=trials.side ^ flip, choice=trials.choice ^ flip),
        plausible(model, seed),
    )
    assert np.array_equal(*(model.priors(own, values)[: trial + 1] for own in (trials, changed)))


def test_the_authors_variant_sees_the_current_trial():
    trials, causal, seeing = (
        drawn(50, 0),
        Observer.named("exp_bias"),
        Observer.named("exp_bias", current=True),
    )
    values = plausible(causal, 0)
    np.testing.assert_allclose(seeing.priors(trials, values)[:-1], causal.priors(trials, values)[1:])


def test_a_planted_observer_is_recovered_and_nested_models_never_win(observers):
    result = analyses.prior_fit(observers, starts=3)
    table = result.table.set_index("model")
    assert len(table) == 11
    assert table.cv_nll.idxmin() == table.bic.idxmin() == "exp_bias"
    assert dict(table.loc["exp_bias", list(TRUE)]) == pytest.approx(TRUE, rel=0.4)
    assert all(table.nll[outer] <= table.nll[inner] + 1e-9 for inner, outer in NESTED)
    assert (table.cv_nll > table.nll).all()
    assert result.plot().axes


def test_a_fold_is_fitted_without_its_test_sessions(observers):
    files = sorted(observers.iterdir())
    alone = [analyses.prior_fit(files[half::2], model="exp_bias", starts=3).table.iloc[0] for half in (0, 1)]
    tests = [
        observing.samples(list(map(tw.open, files[half::2])), "subject", True)[0].stimuli() for half in (1, 0)
    ]
    expected = sum(
        Observer.named("exp_bias").cost(test, row[list(TRUE)].to_numpy(float))[-1]
        for row, test in zip(alone, tests, strict=True)
    )
    assert analyses.prior_fit(files, model="exp_bias", starts=3).table.cv_nll.item() == pytest.approx(
        expected, abs=1e-6
    )


def test_saved_priors_are_found_by_name(cli, tmp_path):
    files = simulation.observe("biased_blocks", tmp_path, parameters=TRUE, sessions=2, trials=1500)
    for model in ("cp", "exp_bias", "exp_bias"):
        assert cli("analyze", "prior-fit", tmp_path, "--model", model, "--starts", 2, "--save")[0] == 0
    with tw.open(files[1]) as session:
        assert session.trials[["prior_exp_bias", "subjective_prior"]].corr().iloc[0, 1] > 0.97
        assert session.trials.prior_cp[0] == 0.5
    with pynwb.NWBHDF5IO(files[1]) as io:
        nwbfile = io.read()
        assert nwbfile.processing["behavior"]["prior_cp"]["trial"].table is nwbfile.trials
    assert grave_findings(files[1]) == {}


def test_a_tracker_of_ones_own_is_played_and_fitted(tmp_path, monkeypatch):
    def last_side(history, pull):
        return 0.5 + pull * np.where(history.first, 0, np.roll(history.side, 1) - 0.5)

    monkeypatch.setitem(observer.MODELS, "last", None)
    simulation.add_tracker(
        "last", simulation.Tracker(last_side, [simulation.Parameter("pull", 0, 0.9, (0.1, 0.6))])
    )
    simulation.observe("biased_blocks", tmp_path, model="last", parameters=NOISE | {"pull": 0.4}, trials=5000)
    assert analyses.prior_fit(tmp_path, model="last").table.pull.item() == pytest.approx(0.4, abs=0.05)


def test_observers_of_stimuli_and_of_actions_are_told_apart(observers):
    result = analyses.prior_recovery(observers, model=["exp_bias", "exp_action"], starts=2)
    assert np.diag(result.tables["confusion"].set_index("model")).tolist() == [1, 1]


def test_blocks_shift_choices_only_where_a_prior_is_tracked(observers, tmp_path):
    simulation.observe("biased_blocks", tmp_path, model="fixed", parameters=NOISE, trials=6000)
    tracking, blind = analyses.psychometric(observers), analyses.psychometric(tmp_path)
    assert tracking.summary.bias_shift_low.item() > 0
    assert blind.summary.bias_shift_low.item() < 0 < blind.summary.bias_shift_high.item()
    towards = tracking.tables["switches"].set_index("lag").towards
    assert towards.loc[:-1].mean() < towards.loc[10:].mean() - 0.05
    updates = tracking.tables["updates"].query("previous_outcome == 'correct' and abs(stimulus) < 10")
    assert np.average(updates["update"] * np.sign(updates.previous_stimulus), weights=updates.n_trials) > 0
    assert tracking.plot().axes


@needs_data
def test_a_real_mouse_agrees_with_psychofit(tmp_path):
    source = DATA / "ibl/ibl_mice/IBL_001.csv"
    converters.convert(source, tmp_path, sex="U", age="unknown")
    table, trials = analyses.psychometric(tmp_path, no_response="left").table, pd.read_csv(source)
    for row in table.itertuples():
        own = trials[trials.stim_probability_left.round(2) == row.prior]
        points = (
            (own.response_choice == 1)
            .groupby(100 * own.contrast * np.sign(own.position))
            .agg(["count", "mean"])
            .reset_index()
        )
        limits = {"parmin": np.array([-100.0, 0, 0, 0]), "parmax": np.array([100.0, 100, 1, 1])}
        expected, _ = psychofit.mle_fit_psycho(
            points.to_numpy().T, "erf_psycho_2gammas", np.array([0, 20, 0.05, 0.05]), nfits=1, **limits
        )
        assert (row.bias, row.threshold, row.lapse_low, row.lapse_high) == pytest.approx(
            expected, rel=0.01, abs=0.002
        )
        assert row.bias_low < row.bias < row.bias_high


def test_a_network_learns_to_use_the_blocks(tmp_path):
    (path,) = simulation.train("biased_blocks", tmp_path, curriculum="none")
    assert analyses.psychometric(path).summary.choice_shift_low.item() > 0.1
    table = analyses.prior_fit(path, model=["fixed", "exp_bias"], starts=2).table.set_index("model")
    assert table.cv_nll["exp_bias"] < table.cv_nll["fixed"] - 20
