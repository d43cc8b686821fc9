import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime, brentq
from sklearn.ensemble import RandomForestClassifier

import trialwise as tw
from support import ROOT
from trialwise import analyses, converters, simulation
from trialwise.analyses.kernels import dynamics, forest


def session_with(folder, w_rec, odor=0.0):
    n_units = len(w_rec)
    weights = {
        "w_in": np.outer([0, odor], np.ones(n_units)),
        "w_rec": np.array(w_rec),
        "bias": np.full(n_units, 1e-4),
    }
    weights |= {"w_out": np.ones((n_units, 1)), "b_out": np.zeros(1)}
    network = simulation.Network("known", tw.load_task("tdnms"), simulation.Settings(units=n_units), weights)
    return simulation.record(network, folder / "known.nwb", trials=8)


@given(st.integers(1, 3), st.floats(1.3, 3))
def test_bistable_units_have_three_to_the_n_fixed_points(n_units, gain):
    system, outer = (
        dynamics.System(gain * np.eye(n_units), np.zeros(n_units), 0.2),
        brentq(lambda h: np.tanh(gain * h) - h, 0.1, 2),
    )
    points = dynamics.fixed_points(
        system, np.random.default_rng(0).normal(0, 0.6, (3000, n_units)), 1e-12, 0.1
    )
    assert len(points) == 3**n_units
    assert np.abs(points[..., None] - [-outer, 0, outer]).min(axis=2).max() < 1e-9


def test_the_jacobian_equals_finite_differences():
    rng = np.random.default_rng(0)
    system, state = dynamics.System(rng.normal(size=(5, 5)), rng.normal(size=5), 0.3), rng.normal(size=5)
    np.testing.assert_allclose(
        system.jacobian(state), approx_fprime(state, lambda h: h + system.step(h)), atol=1e-6
    )


def test_an_input_turns_a_switch_into_one_attractor(tmp_path):
    table = analyses.fixed_points(session_with(tmp_path, [[2.0]], odor=3)).table
    assert table.groupby("input").stable.agg(sorted).to_dict() == {
        "none": [False, True, True],
        "odor": [True],
    }
    assert table.max_modulus.max() == pytest.approx(0.8 + 0.2 * 2, abs=1e-5)


def test_an_unstable_spiral_is_ringed_by_a_cycle(tmp_path):
    result = analyses.fixed_points(session_with(tmp_path, [[1.1, 0.3], [-0.3, 1.1]]), inputs=["none"])
    state, angles = np.array([0.3, 0]), []
    for _ in range(20_000):
        state = 0.8 * state + 0.2 * np.tanh(state @ [[1.1, 0.3], [-0.3, 1.1]] + 1e-4)
        angles.append(np.arctan2(*state))
    assert result.table.kind.tolist() == ["fixed", "cycle"]
    assert result.table.n_unstable[0] == 2
    assert result.table.period[1] == pytest.approx(
        0.1 * 2 * np.pi / abs(np.diff(np.unwrap(angles[2000:])).mean()), rel=1e-3
    )
    assert result.plot().axes


def test_only_a_true_cycle_meets_the_criterion():
    times = np.arange(0, 300, 0.05)
    path = solve_ivp(
        lambda _, y: [y[1], (1 - y[0] ** 2) * y[1] - y[0]], (0, 300), [1, 0], t_eval=times, rtol=1e-9
    ).y.T
    kind, period = dynamics.fate(path)
    assert (kind, 0.05 * period) == ("cycle", pytest.approx(6.66329, abs=1e-3))  # van der Pol's oscillator
    circle = np.c_[np.cos(times), np.sin(times)]
    assert dynamics.fate(circle * np.exp(-times / 10)[:, None])[0] == "fixed point"
    assert dynamics.fate(circle * np.exp(-times / 2000)[:, None])[0] == "unsettled"
    assert dynamics.fate(np.c_[circle, np.sin(times * 2**0.5)])[0] == "unsettled"


def test_a_trained_networks_points_are_fixed(network, network_nwb):
    result = analyses.fixed_points(network_nwb)
    rows = result.table[result.table.kind != "cycle"]
    for point, row in zip(result.arrays["points"].data, rows.itertuples(), strict=True):
        moved = network.run([[0, row.input == "odor"]], start=point, unit_noise=0)[0][0]
        assert np.sum((moved - point) ** 2) / 2 < (1e-12 if row.kind == "fixed" else 1.01e-6)
    assert rows.query("input == 'odor'").stable.any()
    result.save()


def test_the_spectrum_and_sorted_weights_are_the_networks(network, network_nwb, rig_nwb):
    table, weights = analyses.eigenspectrum(network_nwb).table, network.weights["w_rec"]
    assert table.real.is_monotonic_decreasing
    assert table.real.sum() == pytest.approx(np.trace(weights), abs=1e-4)
    result = analyses.connectivity(network_nwb)
    order = result.arrays["order"].data
    assert np.array_equal(result.arrays["weights"], weights[np.ix_(order, order)])
    by_lag = result.table.set_index("lag").weight
    assert by_lag.loc[1:8].mean() > 0 > by_lag.loc[50:70].mean()
    with pytest.raises(tw.TrialwiseError, match="not a network"):
        analyses.eigenspectrum(rig_nwb)


def test_the_forest_votes_as_scikit_learns():
    rng, labels = np.random.default_rng(0), np.resize([0, 1, 2], 40)
    features = rng.normal(size=(8, 40)) + labels * rng.random((8, 1))
    expected = (
        RandomForestClassifier(1500, max_depth=4, random_state=0)
        .fit(features.T[:30], labels[:30])
        .predict_proba(features.T[30:])
    )
    votes = [
        forest.forest_votes(features, features.argsort(), labels, np.arange(30), row, 20_000, 4, rng)
        for row in range(30, 40)
    ]
    np.testing.assert_allclose(votes, expected, atol=0.05)


def test_history_is_read_from_weights_only_where_it_differs(tmp_path):
    for seed in range(12):
        network = simulation.load_network(ROOT / "simulation/demo_network.npz")
        network.weights["w_rec"] = simulation.impose_eigenvalues(
            network.weights["w_rec"], [1.3 + 0.01j * seed + 0.1j + 0.3j * (seed % 2)]
        )
        network.name = f"n{seed}"
        simulation.record(network, tmp_path / f"n{seed}.nwb", trials=4)
    subjects = {f"n{seed}": {"kind": str(seed % 2), "coin": str(seed // 2 % 2)} for seed in range(12)}
    converters.amend(tmp_path, config={"subjects": subjects})
    real, unrelated = (
        analyses.classify_history(tmp_path, group=name, eigenvalues=1, shuffles=200).summary
        for name in ("kind", "coin")
    )
    assert real.accuracy.item() == 1
    assert real.p.item() < 0.02 < unrelated.p.item()
