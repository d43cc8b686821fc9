import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import trialwise as tw
from support import DATA, RIGS, needs_data, poisson_trains, spiking_file
from trialwise import analyses, converters, simulation
from trialwise.analyses.kernels import geometry, lda, rates

SHARED = {"bin_size": 0.5, "smooth": 0.5, "normalize": "unit"}


def session_of(folder, activity, types, name="net", **columns):
    trials = {"trial_type": types} | columns
    return converters.convert_arrays(activity, trials, folder / f"{name}.nwb", bin_size=0.1)


def bumps(rng, n_trials, n_units, noise, n_bins=20):
    peaks = np.linspace(0, n_bins - 1, n_units)
    return np.exp(-((np.arange(n_bins)[:, None] - peaks) ** 2) / 8) + rng.normal(
        0, noise, (n_trials, n_bins, n_units)
    )


@pytest.fixture(scope="module")
def twins(network, tmp_path_factory):
    """A network's file, and five files of Poisson spikes from its 24 most active units."""
    folder = tmp_path_factory.mktemp("twins")
    with tw.open(simulation.record(network, folder / "net.nwb", trials=40)) as session:
        values, trials = (
            session.series("rates").data,
            session.trials[["start_time", "stop_time", "trial_type", "outcome"]],
        )
    units = np.sort(values.std(axis=0).argsort()[-24:])
    hertz = 300 * (values[:, units] - values[:, units].min(axis=0))
    files = [
        spiking_file(
            folder / f"m{n}.nwb", trials, poisson_trains(hertz, 0.1, np.random.default_rng(n)), f"m{n}"
        )
        for n in range(2)
    ]
    return folder / "net.nwb", units.tolist(), files


@pytest.mark.parametrize(
    ("name", "column", "options", "tolerance"),
    [
        ("dimensionality", "participation_ratio", {"average": True}, 0.02),
        ("dimensionality", "variance_top3", {}, 0.02),
        ("tangling", "tangling", {"average": True, "components": 4}, 0.1),
        ("tuning", "reliability", {}, 0.05),
        ("tuning", "peak", {}, 0.1),
        ("decode_time", "error", {"shrinkage": 0.2, "circular": True}, 1.5),
        ("decode", "accuracy", {"shrinkage": 0.9}, 0.2),
        ("pseudo_population", "variance_top3", {}, 0.02),
        ("compare", "value", {"shuffles": 0}, 0.03),
    ],
)
def test_spikes_drawn_from_a_network_agree_with_it(twins, name, column, options, tolerance, tmp_path):
    path, units, files = twins
    with tw.open(path) as session:
        activity = session.activity(window=(0, 20), bin_size=0.1, units=units).data
        own = [session_of(tmp_path, activity, session.trials.trial_type, name) for name in "ab"]
    results = [getattr(analyses, name)(sessions, **SHARED, **options) for sessions in (own, files)]
    ours, spiking = (result.table[column].to_numpy() for result in results)
    assert np.quantile(np.abs(ours - spiking), 0.9) < tolerance
    assert results[1].plot().axes


@pytest.mark.parametrize(
    ("n_trials", "n_units"), [(30, 12), (8, 150)], ids=["usual", "more units than samples"]
)
def test_time_decoding_equals_scikit_learn(n_trials, n_units, tmp_path):
    activity, types = (
        bumps(np.random.default_rng(0), n_trials, n_units, 1).astype("f4"),
        np.resize(["a", "b"], n_trials),
    )
    activity[..., 0], activity[..., 1] = 0, activity[..., 2]
    result = analyses.decode_time(
        session_of(tmp_path, activity, types), bin_size=0.1, resolution=0.2, folds=4
    )
    labels, expected = np.arange(20) // 2, np.zeros((3, n_trials, 20))
    for train, test in KFold(4).split(types):
        for index, kinds in enumerate((["a"], ["b"], ["a", "b"])):
            own = activity[train[np.isin(types[train], kinds)]].astype(float)
            model = LinearDiscriminantAnalysis().fit(own.reshape(-1, n_units), np.tile(labels, len(own)))
            expected[index, test] = model.predict(activity[test].reshape(-1, n_units)).reshape(-1, 20)
    np.testing.assert_allclose(result.arrays["predicted"], 0.2 * expected + 0.1)
    error = np.mean((0.2 * (expected[0, types == "b"] - labels)) ** 2)
    assert result.table.set_index(["train", "test"]).error["a", "b"] == pytest.approx(error)


def test_a_networks_error_is_circular_and_equals_scikit_learns(network_nwb):
    with tw.open(network_nwb) as session:
        states, own = (
            session.activity(window=(0, 20), bin_size=0.1).data.astype(float),
            session.trials.trial_type.to_numpy(),
        )
    labels, lags = np.arange(200) // 10, []
    for train, test in KFold(10).split(own):
        fitted = states[train[own[train] == "LS"]]
        model = LinearDiscriminantAnalysis().fit(fitted.reshape(-1, 128), np.tile(labels, len(fitted)))
        lags += [np.abs(model.predict(states[trial]) - labels) for trial in test if own[trial] == "SS"]
    errors = analyses.decode_time(network_nwb).table.set_index(["train", "test"]).error
    assert errors["LS", "SS"] == pytest.approx(np.mean(np.minimum(lags, 20 - np.array(lags)) ** 2))


@given(st.integers(2, 60), st.floats(0.05, 1), st.integers(0, 99))
def test_label_decoding_equals_scikit_learn(n_units, shrinkage, seed):
    rng = np.random.default_rng(seed)
    labels, tested = rng.permutation(np.resize([0, 0, 1, 2], 40)), np.arange(40) < 8
    values = rng.normal(size=(40, n_units)) * rng.uniform(1, 9, n_units) + labels[:, None]
    model = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis("lsqr", shrinkage)).fit(
        values[~tested], labels[~tested]
    )
    assert np.array_equal(
        lda.predict_labels(values, labels[None], tested, shrinkage)[0], model.predict(values[tested])
    )


def test_noise_decodes_at_chance_even_after_unit_selection(tmp_path):
    rng, types = np.random.default_rng(1), np.resize(["a", "b"], 40)
    path = session_of(tmp_path, rng.normal(size=(40, 20, 400)), types)
    table = analyses.decode_time(path, bin_size=0.1, by="none", reliability=0.012).table
    assert table.error.item() == pytest.approx(table.chance.item(), rel=0.1)
    table = analyses.decode(path, bin_size=0.1, shuffles=19).table
    assert table.accuracy.mean() == pytest.approx(0.5, abs=0.05)
    assert 0.35 < table.p.mean() < 0.7


def test_the_null_of_time_decoding_is_calibrated(tmp_path):
    rng = np.random.default_rng(0)
    activity = ndimage.gaussian_filter1d(rng.normal(size=(12, 10, 160)), 1, axis=1, mode="wrap")
    with tw.open(session_of(tmp_path, activity, ["a"] * 12)) as session:
        options = {"bin_size": 0.1, "by": "none", "folds": 3, "shuffles": 39}
        p = [
            analyses.decode_time(session, units=[n, n + 1], seed=n, **options).table.p.item()
            for n in range(0, 160, 2)
        ]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_planted_codes_are_found_when_they_are_there(tmp_path):
    activity, types = bumps(np.random.default_rng(2), 40, 10, 0.3), np.resize(["a", "b"], 40)
    activity[types == "b", 10:] += 1
    path = session_of(tmp_path, activity, types)
    assert (
        analyses.decode_time(path, bin_size=0.1, shuffles=19).table.query("context == 'within'").p == 0.05
    ).all()
    accuracy = analyses.decode(path, bin_size=0.1).table.accuracy
    assert accuracy[10:].min() > 0.95
    assert accuracy[:10].mean() < 0.6


def test_thin_data_get_a_right_answer_or_a_message(tmp_path):
    activity = bumps(np.random.default_rng(0), 11, 5, 0.3)
    with pytest.warns(tw.TrialwiseWarning, match="no decoder is trained on rare"):
        table = analyses.decode_time(
            session_of(tmp_path, activity, ["usual"] * 10 + ["rare"]), bin_size=0.1
        ).table
    assert (set(table.train), set(table.test), table.error.notna().all()) == (
        {"usual", "all"},
        {"usual", "rare"},
        True,
    )
    for name in ("decode_time", "dimensionality", "tangling"):
        with pytest.raises(tw.TrialwiseError, match="varies"):
            getattr(analyses, name)(session_of(tmp_path, 0 * activity, ["a"] * 11, name))
    with pytest.raises(tw.TrialwiseError, match="observed throughout"):
        analyses.tangling(tmp_path / "net.nwb", window=(0, 5))


@given(st.integers(2, 700), st.integers(1, 20), st.integers(0, 99))
def test_tangling_equals_cdist(n_states, n_units, seed):
    states, velocities = np.random.default_rng(seed).normal(3, 1, size=(2, n_states, n_units))
    expected = (
        cdist(velocities, velocities, "sqeuclidean") / (cdist(states, states, "sqeuclidean") + 0.5)
    ).max(axis=1)
    np.testing.assert_allclose(geometry.tangling(states, velocities, 0.5), expected, rtol=1e-3, atol=1e-5)


def test_tangling_of_a_circle_is_its_closed_form(tmp_path):
    angles = 2 * np.pi * np.arange(40) / 40
    path = session_of(tmp_path, np.tile(np.c_[np.cos(angles), np.sin(angles)], (3, 1, 1)), ["a"] * 3)
    speed = 2 * np.sin(np.pi / 40) / 0.1
    assert analyses.tangling(path, bin_size=0.1).table.tangling.item() == pytest.approx(
        4 * speed**2 / 4.1, rel=1e-3
    )


@given(st.integers(2, 600), st.floats(0.3, 30))
def test_smoothing_equals_scipy_with_renormalised_edges(n_bins, sigma):
    values = np.random.default_rng(n_bins).normal(size=(2, n_bins, 3))
    filtered = [
        ndimage.gaussian_filter1d(own, sigma, 1, mode="constant", radius=int(4 * sigma + 1e-9))
        for own in (values, values * 0 + 1)
    ]
    np.testing.assert_allclose(rates.smoothed(values, sigma), filtered[0] / filtered[1], atol=1e-12)


def test_components_reliability_and_projection(tmp_path):
    activity = bumps(np.random.default_rng(0), 12, 9, 0.2).astype("f4")
    path, expected = (
        session_of(tmp_path, activity, ["a"] * 12),
        PCA().fit(activity.reshape(-1, 9).astype(float)),
    )
    result = analyses.dimensionality(path, bin_size=0.1, space=path)
    shares = expected.explained_variance_ratio_
    np.testing.assert_allclose(result.tables["components"].variance_explained, shares, rtol=1e-5)
    np.testing.assert_allclose(
        result.arrays["trajectories"][0], expected.transform(activity.mean(axis=0)), atol=1e-5
    )
    assert tuple(result.table.loc[0, ["participation_ratio", "variance_in_space"]]) == pytest.approx(
        (1 / (shares**2).sum(), shares[:3].sum())
    )
    pairs = [np.corrcoef(unit)[np.triu_indices(12, 1)].mean() for unit in activity.transpose(2, 0, 1)]
    np.testing.assert_allclose(analyses.tuning(path, bin_size=0.1).table.reliability, pairs, atol=1e-5)
    with pytest.raises(tw.TrialwiseError, match="not those of"):
        analyses.dimensionality(session_of(tmp_path, activity, ["a"] * 12, "other"), space=path)


def test_units_are_selected_by_quality_and_region(tmp_path):
    trains = poisson_trains(np.full((400, 4), 20.0), 0.1, np.random.default_rng(0))
    trials = pd.DataFrame({"start_time": 4.0 * np.arange(10), "stop_time": 4.0 * np.arange(1, 11)})
    path = spiking_file(
        tmp_path / "m.nwb",
        trials,
        trains,
        label=["good", "mua", "noise", "good"],
        region=["A", "A", "A", "B"],
        snr=[1.0, 2, 3, 4],
    )
    for select, expected in (
        (None, [0, 1, 3]),
        ("all", [0, 1, 2, 3]),
        (["label=good", "region=a"], [0]),
        ("snr>=2", [1, 3]),
    ):
        assert analyses.tuning(path, select=select).table.unit.tolist() == expected


@given(st.integers(1, 40), st.integers(2, 40), st.integers(0, 99))
def test_likeness_equals_the_textbook_formulas(n_a, n_b, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(25, n_a)), rng.normal(size=(25, n_b))
    cka, cosine, rsa = geometry.Shape(a).likeness(geometry.Shape(b))
    centring = np.eye(25) - 1 / 25
    k, m = (centring @ own @ own.T @ centring for own in (a, b))
    assert cka == pytest.approx(np.trace(k @ m) / np.sqrt(np.trace(k @ k) * np.trace(m @ m)))
    assert 1 - cosine**2 == pytest.approx(
        procrustes(*(np.pad(own, ((0, 0), (0, 40 - own.shape[1]))) for own in (a, b)))[2], abs=1e-6
    )
    assert rsa == pytest.approx(stats.pearsonr(pdist(a), pdist(b)).statistic, abs=1e-6)


def test_compare_finds_the_network_behind_the_spikes(twins, tmp_path):
    path, _, (mouse, _) = twins
    rng = np.random.default_rng(0)
    other = session_of(tmp_path, bumps(rng, 12, 30, 0.1, 200), np.resize(["SS", "SL", "LS"], 12), "other")
    table = analyses.compare([mouse, other, path]).table
    best = table[table["rank"] == 1].set_index("measure")
    assert set(best.subject) == {"standard-0"}
    assert (best.p < 0.02).all()
    assert best.corrected["cka"] > 0.95
    with pytest.raises(tw.TrialwiseError, match="shares no condition"):
        analyses.compare([mouse, session_of(tmp_path, bumps(rng, 4, 3, 1, 200), ["x"] * 4, "x")])


@needs_data
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (RIGS / "nwb/sub-anm369962_ses-20170309.nwb", {"by": "type"}),
        (RIGS / "nwb/sub-Jenkins_ses-small_desc-test_ecephys.nwb", {}),
        (DATA / "ibl/steinmetz/session1.npz", {"by": "feedback_type", "select": "region=VISp"}),
    ],
    ids=lambda value: getattr(value, "stem", ""),
)
def test_real_units(source, options, tmp_path):
    if source.suffix == ".npz":
        source = converters.convert(
            source, tmp_path / "s.nwb", sex="U", age="unknown", timezone="UTC"
        ).written[0]
    table = analyses.decode_time(source, shrinkage=0.1, **options).table
    assert table.error.iloc[-1] < table.chance.iloc[-1]
    assert analyses.dimensionality(source, **options).table.participation_ratio.item() >= 1
    assert analyses.tangling(source, trials=25, **options).table.tangling.item() > 0
    assert analyses.tuning(source, **options).table.reliability.max() > 0


def test_a_network_is_not_pooled_with_a_recording(rig_nwb, network_nwb):
    with pytest.raises(tw.TrialwiseError, match="no one population"):
        analyses.pseudo_population([rig_nwb, network_nwb])
