import numpy as np
import pandas as pd
import pynwb
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from plain_models import learner_nll
from scipy.optimize import approx_fprime, lsq_linear

import trialwise as tw
from support import DATA, MOUSE, grave_findings, needs_data
from trialwise import analyses, converters, simulation
from trialwise.analyses import mixed, selection
from trialwise.analyses.choices import coded
from trialwise.analyses.kernels import history, optimize
from trialwise.analyses.methods.reinforcement import fit_learners
from trialwise.converters.readers import chase, matlab
from trialwise.simulation.agents import learner

CHASE = DATA / "odor_2afc"
TRUE = {"alpha_pos": 0.02, "beta": 4, "s1": -0.15, "s2": 0.2, "s3": 0.1}
EIGHT = list(learner.MODELS)[:8]


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    for number in range(6):
        simulation.play("odor_2afc", folder, parameters=TRUE, subject=f"a{number}", sessions=2, trials=1500)
    return folder


@pytest.fixture(scope="module")
def real():
    """Every session's trials by its id, straight from the reader."""
    logs = [
        log
        for path in sorted(CHASE.glob("*.mat"))
        for log in chase.read_chase(path, path.stem, matlab.read_mat(path)[path.stem])
    ]
    codes = {"left": 0, "right": 1, "none": -1}
    return {
        log.session_id: np.column_stack(
            [log.trials.stimulus - 1, log.trials.choice.map(codes), log.trials.rewarded]
        ).astype(int)
        for log in logs
    }


def authors(name):
    table = pd.read_csv(CHASE / f"authors_{name}.csv")
    table["session"] = (
        "data_" + table.cohort + "_ns" + table.set_size.astype(str) + "_" + table.session.astype(str)
    )
    return table[table.session != "data_gdx_ns4_40"]  # two of its trials were changed after they fitted it


@given(st.integers(1, 80), st.integers(0, 999))
def test_the_likelihood_and_its_gradient_equal_plain_python(n_trials, seed):
    rng = np.random.default_rng(seed)
    trials = rng.integers([0, -1, 0], [3, 2, 2], (n_trials, 3))
    values = rng.uniform([0, 0, 0, -1, -1, -1, -1, 0], [1, 1, 20, 1, 1, 1, 1, 1], (5, 8))
    for own, found in zip(values, learner.likelihood(trials, values.T.copy(), True).T, strict=True):
        assert found[-1] == pytest.approx(learner_nll(trials.tolist(), *own), abs=1e-8)
        assert found[-1] == pytest.approx(
            -np.nansum(np.log(learner.Choices(trials).trace(own)[:, 4])), rel=1e-3, abs=1e-8
        )
        np.testing.assert_allclose(
            found[:-1], approx_fprime(own, lambda x: learner_nll(trials.tolist(), *x)), rtol=1e-3, atol=1e-3
        )


@given(st.integers(1, 8), st.integers(0, 999))
def test_the_optimiser_equals_bounded_least_squares(n, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(n + 3, n)), rng.normal(0, 3, n + 3)

    def cost(x, _):
        return np.c_[(x @ a.T - b) @ a, np.square(x @ a.T - b).sum(axis=1) / 2]

    costs = optimize.minimize(cost, rng.uniform(-1, 1, (3, n)), np.tile([[-1.0], [1]], (3, 1, n)))[1]
    np.testing.assert_allclose(costs, lsq_linear(a, b, (-1, 1), "bvls").cost, atol=1e-5)


@needs_data
def test_every_fit_is_as_good_as_the_authors_and_selects_their_model(real):
    costs = fit_learners(list(real.values()), list(map(learner.variant, EIGHT)), 10, 0)[1]
    ours, theirs = (
        pd.DataFrame(costs, list(real), EIGHT),
        authors("fits").pivot(index="session", columns="model", values="nll"),
    )
    assert (ours - theirs)[EIGHT[:7]].max().max() < 0.01
    aic = 2 * (theirs.dropna()[EIGHT] + [2, 3, 4, 5, 5, 6, 5, 6])
    found = selection.select_models(-aic.to_numpy())
    assert (*found["frequency"][[6, 5]], found["pxp"][6]) == pytest.approx((0.3974, 0.2611, 0.991), abs=6e-4)
    assert selection.select_models(-aic.to_numpy() / 2)["pxp"][5] == pytest.approx(0.69, abs=0.01)


@needs_data
def test_regressions_and_curves_equal_the_authors(real):
    stored = authors("regressions").set_index("session")
    for name, row in stored.iterrows():
        for fit in history.regressions(real[name], [1, 2, 3, 4, 5, 6] if row.notna().r1_aic else [1, 2, 3]):
            own = row.filter(like=f"r{fit['regression']}_").rename(lambda label: label[3:]).astype(float)
            if "separated" not in fit["flag"]:
                assert {term: fit[term] for term in own.index.drop("aic")} == pytest.approx(
                    dict(own.drop("aic")), abs=2e-5
                )
            assert np.isnan(own["aic"]) or fit["aic_own_rows"] == pytest.approx(own["aic"], abs=0.004)
        if not name.startswith("data_gdx_ns4"):
            assert np.nanmean(history.by_presentation(real[name], 1, 200)) == pytest.approx(
                row.perf, abs=1e-6
            )
    flags = [fit["flag"] for fit in history.regressions(real["data_male_ns4_107"], [1, 2, 6])]
    assert flags == ["", "separated", "separated, rank deficient"]


def test_planted_parameters_and_model_are_recovered(agents):
    result = analyses.rl_fit(agents)
    assert result.summary.loc[result.summary.pxp.idxmax(), "model"] == "a0bs1232"
    found = result.table.query("model == 'a0bs1232'")[list(TRUE)].median()
    assert dict(found) == pytest.approx(TRUE, rel=0.3)
    nll = result.table.pivot(index=["subject", "session"], columns="model", values="nll")
    for inner, outer in [
        ("a0b", "a0bs"),
        ("a0bs", "a0bs1232"),
        ("a0bs1232", "a0bs1234"),
        ("a0bs1232", "aabs1232"),
        ("a0b", "a0bf"),
    ]:
        assert (nll[outer] <= nll[inner] + 1e-9).all()
    assert result.plot().axes


def test_a_fit_does_not_depend_on_its_company_or_on_jobs(agents):
    files = sorted(agents.iterdir())
    assert analyses.rl_fit(files[:1]).table.equals(analyses.rl_fit(files, jobs=2).table[:10])


def test_a_variant_is_stated_in_a_line(agents, cli, tmp_path):
    path = min(agents.iterdir())
    assert (
        cli(
            "analyze",
            "rl-fit",
            path,
            "--model",
            "mine: s1=s3 s2=0.2 beta=3",
            "--model",
            "a0b",
            "-o",
            tmp_path / "t.csv",
        )[0]
        == 0
    )
    row = pd.read_csv(tmp_path / "t.csv").iloc[0]
    assert (row.model, row.n_params, row.s1, row.s2, row.s4, row.beta) == ("mine", 2, row.s3, 0.2, 0, 3)
    assert "no parameter s9" in cli("analyze", "rl-fit", path, "--model", "mine: s9")[1]


def test_saving_gives_trial_columns(tmp_path):
    (path,) = simulation.play("odor_2afc", tmp_path / "a.nwb", trials=300)
    result = analyses.rl_fit(path, model="a0bs1232")
    result.save()
    with tw.open(path) as session:
        trials = session.trials
        assert -np.log(trials.a0bs1232_p_choice).sum() == pytest.approx(result.table.nll.item())
        np.testing.assert_allclose(
            trials.a0bs1232_prediction_error, trials.rewarded - trials.a0bs1232_value_chosen
        )
    with pynwb.NWBHDF5IO(path) as io:
        assert (
            io.read().processing["results"]["rl_fit"].table.to_dataframe().nll.item()
            == result.table.nll.item()
        )
    assert grave_findings(path) == {}


def test_recovery_and_predictive_checks(agents):
    files = sorted(agents.iterdir())[:6]
    recovered = analyses.rl_recovery(files, model=["a0b", "a0bs1232"])
    assert np.diag(recovered.tables["confusion"].set_index("model")).min() > 0.8
    good, bad = (analyses.rl_check(files, model=name) for name in ("a0bs1232", "a0b"))
    assert good.table.observed.between(good.table.low, good.table.high).mean() > 0.9
    assert (
        bad.table.observed.between(bad.table.low, bad.table.high)[bad.table.term == "reward_repeat"].mean()
        < 0.5
    )
    assert recovered.plot().axes and good.plot().axes


def test_curves_and_repeats_equal_a_count_by_hand(agents):
    path = min(agents.iterdir())
    result, trials = analyses.stimulus_learning(path), tw.open(path).trials
    number = trials.groupby("trial_type").cumcount()
    expected = (
        trials[number < 200].groupby([number // 25, "trial_type"]).rewarded.mean().groupby(level=0).mean()
    )
    np.testing.assert_allclose(result.table.rewarded, expected)
    assert (
        result.tables["sessions"]["repeat"].item()
        == trials.rewarded[(trials.trial_type == trials.trial_type.shift()) & (number < 200)].mean()
    )


@pytest.mark.parametrize("name", ["rl_fit", "regression", "stimulus_learning"])
def test_poor_sessions_are_flagged_and_the_cohort_goes_on(name, agents, rig_nwb, tmp_path):
    good = tw.open(min(agents.iterdir())).trials[["trial_type", "choice", "rewarded"]]
    cases = {
        "silent": good.assign(choice="none", rewarded=False),
        "single": good.assign(trial_type="A"),
        "short": good[:10],
    }
    pd.concat(cases, names=["session", "trial"]).to_csv(tmp_path / "m1.csv")
    files = converters.convert(tmp_path / "m1.csv", tmp_path / "out", **MOUSE).written
    result = getattr(analyses, name)([*files, rig_nwb, min(agents.iterdir())])
    flags = result.table.groupby("session").flag.agg(" ".join)
    assert len(flags) == 5
    assert flags.str.contains("two choices").sum() == 1
    if name != "stimulus_learning":
        assert flags[["m1_silent", "m1_single", "m1_short"]].str.strip().str.len().min() > 0
    assert result.plot().axes
    with pytest.raises(tw.TrialwiseError, match="two choices"):
        coded(tw.open(rig_nwb), None)


def test_mixed_models_equal_statsmodels_formulas():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(20), 5)
    table = pd.DataFrame(
        {"subject": subject, "age": rng.uniform(30, 90, 100), "sex": np.array(["F", "M"])[subject % 2]}
    )
    table["y"] = np.exp(0.01 * table.age + rng.normal(0, 0.3, 20)[subject] + rng.normal(0, 0.1, 100))
    ours, theirs = (
        mixed.mixed_model(table, "log(y)", ["sex", "age", "age:sex"]),
        smf.mixedlm("np.log(y) ~ sex + age + age:sex", table, groups="subject").fit(),
    )
    np.testing.assert_allclose(ours[["estimate", "se"]], np.c_[theirs.params, theirs.bse][:4], rtol=1e-3)
    assert ours.converged.all()
    assert not mixed.mixed_model(table.assign(twice=2 * table.age), "y", ["age", "twice"]).converged.any()


def test_experience_is_a_term(agents, cli):
    status, printed = cli(
        "analyze", "rl-fit", agents, "--model", "a0bs1232", "--mixed", "s2", "--effect", "experience"
    )
    assert status == 0
    assert "experience" in printed
