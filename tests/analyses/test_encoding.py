import shutil

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from dPCA.dPCA import dPCA
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import trialwise as tw
from support import DATA, RIGS, grave_findings, needs_data
from trialwise import analyses, converters, simulation
from trialwise.analyses.encoding import design, fit, units
from trialwise.analyses.kernels import demixing
from trialwise.analyses.regions import _without_layer, macro_area

OBSERVER = {
    "sigma_left": 0.1,
    "sigma_right": 0.1,
    "epsilon_left": 0.05,
    "epsilon_right": 0.05,
    "tau": 8,
    "alpha": 2,
    "beta": 2,
}
LAGS = np.arange(-10, 21)


def small_design(rng, n_trials=150, n_bins=60):
    """Two kernels, two smooth terms and a factor."""
    places, x = rng.integers(-5, n_bins, (2, n_trials)), rng.random((2, n_trials * n_bins))
    terms = [
        design.kernel_term(f"k{i}", "kernel", LAGS, 0.01, 8, np.arange(n_trials), own, np.ones(n_trials))
        for i, own in enumerate(places)
    ]
    terms += [design.smooth_term(f"s{i}", own, 8) for i, own in enumerate(x)]
    terms.append(design.factor_term("f", rng.integers(3, size=n_trials), np.array(list("abc"))))
    return design.Design(terms, n_trials, n_bins), places, x


def dense(own):
    return np.concatenate(
        [own.rows(trial, np.empty((own.shape[1], own.size))) for trial in range(own.shape[0])]
    )


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    planted = [{"stimulus": 1.5}, {"choice": 1.5}, {"prior": 0.3}, {"movement": 0.6}, {}, {"rate": 0.0}]
    path = simulation.synthetic_session(
        tmp_path_factory.mktemp("gam") / "m.nwb", planted, parameters=OBSERVER, trials=400
    )
    analyses.prior_fit(path, model="exp_bias", starts=2).save()
    return path


@given(st.integers(3, 12), st.integers(3, 50), st.integers(0, 99))
def test_products_with_the_design_equal_its_dense_rows(n_trials, n_bins, seed):
    rng = np.random.default_rng(seed)
    own, places, _ = small_design(rng, n_trials, n_bins)
    x, beta, weights = dense(own), rng.normal(size=own.size), rng.random(own.shape)
    np.testing.assert_allclose(own.times(beta).ravel(), x @ beta, atol=1e-5)
    np.testing.assert_allclose(own.transposed(weights), weights.ravel() @ x, atol=1e-3)
    np.testing.assert_allclose(own.gram(weights), (x.T * weights.ravel()) @ x, atol=1e-3)
    lags = np.arange(n_bins) - places[0][:, None]
    expected = np.where(
        np.isin(lags, LAGS), (own.terms[0].shape @ beta[own.slices[0]])[(lags + 10).clip(0, 30)], 0
    )
    np.testing.assert_allclose(x[:, own.slices[0]] @ beta[own.slices[0]], expected.ravel(), atol=1e-5)


def test_the_fit_maximises_the_penalised_likelihood_of_statsmodels():
    rng = np.random.default_rng(0)
    own, _, x = small_design(rng)
    counts = rng.poisson(np.exp(np.sin(5 * x[0]) - 1)).reshape(own.shape)
    found = fit.fit_poisson(own, counts, np.ones(150, bool))
    model = sm.GLM(counts.ravel(), dense(own), sm.families.Poisson())
    slope = model.score(found.beta) - found.penalty * found.beta
    assert found.converged
    assert slope @ found.covariance @ slope < 0.01
    assert fit.pseudo_r2(counts, found.predictor, True) == pytest.approx(
        1
        - model.family.deviance(counts, np.exp(found.predictor))
        / model.family.deviance(counts, np.full(own.shape, counts.mean()))
    )


@pytest.mark.parametrize("poisson", [True, False], ids=["Poisson", "Gaussian"])
def test_bands_cover_and_absent_terms_are_rejected_at_the_nominal_rate(poisson):
    rng, covered, absent, used = np.random.default_rng(1), [], [], np.ones(150, bool)
    kernel = np.sin(np.pi * np.linspace(0, 1, len(LAGS))) ** 2
    for _ in range(150):
        own, places, x = small_design(rng)
        lags, wave = np.arange(60) - places[0][:, None], 0.4 * np.sin(5 * x[0])
        eta = (
            np.where(np.isin(lags, LAGS), kernel[(lags + 10).clip(0, 30)], 0) + wave.reshape(own.shape) - 1.5
        )
        found = (
            fit.fit_poisson(own, rng.poisson(np.exp(eta)), used)
            if poisson
            else fit.fit_gaussian(own, rng.normal(eta, 2), used, own.gram(eta * 0 + 1))
        )
        for index, truth in ((0, kernel), (2, 0.4 * np.sin(5 * own.terms[2].x) - wave.mean())):
            shape, part = own.terms[index].shape, own.slices[index]
            errors = np.sqrt(np.diag(shape @ found.covariance[part, part] @ shape.T))
            covered.append(np.mean(np.abs(shape @ found.beta[part] - truth) <= 1.96 * errors + 1e-9))
        p = fit.term_tests(found)[1]
        assert p[[0, 2]].max() < 1e-6
        absent += p[[1, 3, 4]].tolist()
    assert 0.92 < np.mean(covered) < 0.985
    assert 0.02 < np.mean(np.less(absent, 0.05)) < 0.08


def test_mutual_information_equals_the_entropies_of_two_rates():
    codes = np.arange(400) % 2
    own = design.Design([design.factor_term("f", codes, np.array(["a", "b"]))], 400, 500)
    counts = np.random.default_rng(0).poisson(np.where(codes, 0.3, 0.1)[:, None], own.shape)
    bits = fit.mutual_information(fit.fit_poisson(own, counts, codes > -1), True, np.random.default_rng(0))
    assert bits.item() == pytest.approx(
        (stats.poisson(0.2).entropy() - stats.poisson([0.1, 0.3]).entropy().mean()) / np.log(2), rel=0.05
    )


def test_the_preset_finds_what_was_planted_and_flags_a_silent_unit(recording, tmp_path):
    result = analyses.gam(shutil.copy(recording, tmp_path), jobs=1)
    table = result.table
    found = table[table.significant].groupby("unit").term.agg(set)
    assert {"stimulus_time[stimulus=1]", "stimulus_time[stimulus=-1]"} <= found[0]
    assert (found[1], found[3]) == ({"movement_time[choice=right]"}, found[3] | {"pose_pc1"})
    assert "prior_exp_bias" in found[2]
    assert 4 not in found
    assert table.flag[table.unit == 5].str.startswith("silent").all()
    assert set(table.test[table.term.isin(["prior", "prior_exp_bias"])]) == {"pseudo-sessions"}
    assert table.groupby("unit").pseudo_r2_reduced.first()[[0, 1, 2, 3]].min() > 0
    peak = (
        result.tables["curves"]
        .query("unit == 0 and term == 'stimulus_time[stimulus=1]'")
        .nlargest(1, "value")
    )
    assert (peak.x.item(), peak.value.item()) == (pytest.approx(0.1, abs=0.02), pytest.approx(1.5, abs=0.35))
    assert result.plot().axes
    result.save()
    assert grave_findings(tmp_path / "m.nwb") == {}


def test_drift_does_not_pass_for_prior_coding(tmp_path):
    rejected = []
    for seed in range(4):
        path = simulation.synthetic_session(
            tmp_path / f"{seed}.nwb", [{"drift": 0.3}] * 30, parameters=OBSERVER, trials=400, seed=seed
        )
        analyses.prior_fit(path, model="exp_bias", starts=1).save()
        terms = ["smooth(prior_exp_bias)", "factor(prior)", "smooth(subjective_prior)"]
        tables = [
            analyses.gam(path, terms=own, bin_size=0.5, alpha=0.05, shuffles=199, jobs=1).table
            for own in terms
        ]
        rejected.append(pd.concat(tables).groupby("term")[["p", "p_plain"]].agg(lambda p: np.mean(p <= 0.05)))
    rates = sum(rejected) / 4
    assert rates.p.max() <= 0.1
    assert rates.p_plain.min() > 0.4


def test_trouble_gives_flagged_rows(recording, monkeypatch):
    options = {"terms": ["factor(stage)", "kernel(stimulus_time)"], "units": [0], "jobs": 1}
    assert analyses.gam(recording, **options).table.set_index("term").flag.to_dict() == {
        "stimulus_time": "",
        "stage": "constant or absent covariate",
    }
    monkeypatch.setattr(fit, "_MAX_ROUNDS", 1)
    assert analyses.gam(recording, **options).table.flag[0] == "not converged"
    for term, cause in (
        ("spline(x)", "not a term"),
        ("smooth(nothing)", "no series 'nothing'"),
        ("smooth(choice)", "factor"),
    ):
        with pytest.raises(tw.TrialwiseError, match=cause):
            analyses.gam(recording, terms=term, jobs=1)


def test_an_interrupted_run_resumes(recording, monkeypatch):
    options, calls, original = (
        {"terms": ["kernel(stimulus_time)", "history"], "jobs": 1},
        [],
        units.Region.unit,
    )
    expected = analyses.gam(recording, **options).table

    def unit(self, number):
        calls.append(number)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return original(self, number)

    monkeypatch.setattr(units.Region, "unit", unit)
    with pytest.raises(KeyboardInterrupt):
        analyses.gam(recording, **options)
    assert analyses.gam(recording, **options).table.equals(expected)
    assert calls == [0, 1, 2, 3, 3, 4, 5]
    assert analyses.gam(recording, **options | {"jobs": 2}).table.equals(expected)


@pytest.mark.parametrize("regulariser", [0, 1e-3])
def test_demixing_equals_the_dpca_package(regulariser):
    rng, levels = np.random.default_rng(0), np.indices((5, 2)).reshape(2, -1)
    rates = rng.normal(size=(10, 12, 4)) * [8, 4, 2, 1] @ rng.normal(size=(4, 15)) + rng.normal(
        size=(10, 12, 15)
    )
    x = rates.reshape(5, 2, 12, 15).transpose(3, 0, 1, 2)
    x = x - x.mean(axis=(1, 2, 3), keepdims=True)
    theirs = dPCA(
        "pct", {"p": ["p", "pt"], "c": ["c", "ct"], "pc": ["pc", "pct"]}, 2, regulariser or None, n_iter=30
    ).fit(x)
    own = demixing.Demixer(
        demixing._centred(demixing.averaging(levels, (5, 2)), rates),
        list(demixing.projectors((5, 2)).values()),
    )
    for name, (encoder, decoder) in zip(("t", "p", "c", "pc"), own.axes(regulariser, 2), strict=True):
        np.testing.assert_allclose(encoder @ decoder.T, theirs.P[name] @ theirs.D[name].T, atol=1e-6)


def test_an_empty_cell_gets_the_main_effects():
    levels = np.indices((3, 2)).reshape(2, -1)[:, :-1]
    assert (demixing.averaging(levels, (3, 2)) @ (10 * levels[0] + levels[1]))[-1] == pytest.approx(21)


def test_dpca_sets_each_part_beside_its_null(recording):
    tuned, untuned = (analyses.dpca(recording, units=own) for own in ([0, 1, 2, 4], [3, 4]))
    assert tuned.table.part.tolist() == ["time", "prior_exp_bias", "choice", "prior_exp_bias x choice"]
    assert tuned.table.variance.sum() == pytest.approx(1)
    assert tuned.table.p[1:3].max() < 0.01 < untuned.table.p[1:3].min()
    assert untuned.table.variance[1] == pytest.approx(untuned.table.null[1], rel=0.5)
    assert tuned.plot().axes


def test_a_network_goes_through_the_same_calls(tmp_path):
    (path,) = simulation.train(
        "biased_blocks", tmp_path, curriculum="none", units=12, blocks=800, trials=800, learning_rate=0.003
    )
    analyses.prior_fit(path, model="exp_bias", starts=2).save()
    table = analyses.gam(path, jobs=1).table
    assert table.pseudo_r2.min() > 0.5
    assert table.significant[table.term == "stimulus_time[stimulus=1]"].mean() > 0.8
    assert analyses.dpca(path).table.p[1] < 0.01


@needs_data
def test_real_units(tmp_path):
    janelia = RIGS / "nwb/sub-anm369962_ses-20170309.nwb"
    table = analyses.gam(
        janelia, terms=["kernel(start_time, by=type, window=0:4)", "history"], window=(0, 4), jobs=1
    ).table
    assert table.pseudo_r2.min() > 0.01
    assert analyses.dpca(janelia, factors="type", window=(0, 10)).table.p[1] < 0.01
    (path,) = converters.convert(
        DATA / "ibl/steinmetz/session1.npz", tmp_path, sex="U", age="unknown", timezone="UTC"
    ).written
    curves = analyses.gam(
        path, terms=["kernel(start_time, by=contrast_left, window=0:0.4)"], select="region=VISp", jobs=1
    ).tables["curves"]
    means = curves.pivot_table("value", "unit", "term").dropna()
    source = np.load(DATA / "ibl/steinmetz/session1.npz")
    counts = source["spks"].sum(axis=2)[:, means.index]
    high, none = (counts[source["contrast_left"] == contrast].mean(axis=0) for contrast in (1, 0))
    fitted = means["start_time[contrast_left=1]"] - means["start_time[contrast_left=0]"]
    busy = np.minimum(high, none) > 1
    assert busy.sum() > 40
    assert np.corrcoef(fitted[busy], np.log(high[busy] / none[busy]))[0, 1] > 0.7
    assert analyses.dpca(path, factors="contrast_left", select="region=VISp").table.p[1] < 0.01


def test_regions_come_from_a_channel_table(rig_nwb, cli, tmp_path):
    path = shutil.copy(rig_nwb, tmp_path)
    (tmp_path / "c.csv").write_text("Channel;Acronym\n0;VISp5\n1;VISp5\n2;CA1\n3;CA1\n")
    assert cli("amend", path, "--channels", tmp_path / "c.csv")[0] == 0
    with tw.open(path) as session:
        assert (
            session.units.region.tolist() == np.where(session.units.peak_channel < 2, "VISp5", "CA1").tolist()
        )
    (tmp_path / "c.csv").write_text("channel,region\n1,CP\n4,CP\n")
    assert "no channel 4" in cli("amend", path, "--channels", tmp_path / "c.csv")[1]
    names = ["VISp2/3", "CA1", "ACAd6a", "MOp5", "VISC"]
    assert [macro_area(_without_layer(name)) for name in names] == ["VIS", "CA", "FC", "MOp", "VISC"]


def test_a_planted_shift_of_coding_is_recovered(tmp_path):
    for number in range(6):
        mutant, shapes = (
            number % 2,
            [{"prior": 0.35}, {"prior": -0.35}, {"deviation": 0.3}, {"deviation": -0.3}],
        )
        planted = [
            {"region": "MOs" if mutant else "VISp", "stimulus": 1, "rate": 20} | shape for shape in shapes
        ]
        planted += [
            {"region": "VISp" if mutant else "MOs", "stimulus": 1, "rate": 20, "surprise": 1.0 - mutant}
        ] * 2
        options = {
            "config": {"subject": {"genotype": ["wt", "ko"][mutant]}},
            "pupil_surprise": 1 - mutant,
            "seed": number,
        }
        simulation.synthetic_session(
            tmp_path / f"m{number}.nwb",
            planted,
            parameters=OBSERVER | {"alpha": 2 + 6 * mutant, "beta": 2 + 6 * mutant},
            **options,
        )
    analyses.prior_fit(tmp_path, model="exp_bias", starts=2, jobs=1).save()
    options = {
        "terms": ["kernel(stimulus_time, by=stimulus)", "smooth(prior_exp_bias)", "coupling"],
        "bin_size": 0.025,
        "jobs": 1,
    }
    analyses.gam(tmp_path, **options).save()
    analyses.gam(tmp_path, **options, by="prior", null="plain").save("gam_blocks")
    rules = {"min_units": 1, "min_r2": 0}
    results = {
        name: getattr(analyses, name)(tmp_path, group="genotype", **rules)
        for name in ("coding", "tuning_shapes", "prediction_errors")
    }
    tuned = results["coding"].table.groupby(["genotype", "area"]).fraction_tuned.mean()
    assert min(tuned["wt", "VIS"], tuned["ko", "FC"]) > 0.7 > 0.2 > max(tuned["wt", "FC"], tuned["ko", "VIS"])
    shapes = results["tuning_shapes"].table
    assert (shapes["shape"] == np.array(["rising", "falling", "trough", "peak"])[shapes.unit]).mean() > 0.8
    assert results["prediction_errors"].summary.set_index(["genotype", "area"])["mean"].idxmax() == (
        "wt",
        "FC",
    )
    results["regression"] = analyses.prior_regression(tmp_path, features="FC_surprise", **rules)
    assert results["regression"].summary.estimate.item() < 0
    results["pupil"] = analyses.pupil(tmp_path, group="genotype")
    difference = results["pupil"].summary.set_index(["genotype", "stimulus"]).difference
    assert difference["wt", 1] > 0.2 > abs(difference["ko", 1])
    assert all(result.plot().axes for result in results.values())
    with pytest.raises(tw.TrialwiseError, match="no area has 40 units"):
        analyses.coding(tmp_path)


def test_coupling_that_a_block_turns_over_is_unstable(recording, tmp_path):
    rng, trials = (
        np.random.default_rng(0),
        tw.open(recording).trials[["start_time", "stop_time", "stimulus_time", "prior"]],
    )
    leader = rng.uniform(1, trials.stop_time.max(), 20_000)
    late = trials.prior.to_numpy()[np.searchsorted(trials.start_time, leader) - 1] > 0.5
    followers = [
        leader + rng.normal(delay, 0.015, len(leader)) for delay in (0.05, np.where(late, 0.18, 0.05))
    ]
    for name, follower in zip("ab", followers, strict=True):
        converters.convert_spikes(
            [leader, follower], trials, tmp_path / f"{name}.nwb", simulated="a pair", task="biased_blocks"
        )
    analyses.gam(tmp_path, terms="coupling", by="prior", units=[1], bin_size=0.01, jobs=1).save("gam_blocks")
    steady, turned = analyses.coupling_stability(tmp_path, min_units=1).table.correlation
    assert steady > 0.9 > 0 > turned
