import json
import subprocess
import sys
import time

import numba
import numpy as np
import pynwb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import trialwise as tw
from support import ROOT, TINY, grave_findings
from trialwise import simd, simulation
from trialwise.simulation.rnn import fast, loop
from trialwise.simulation.rnn.settings import settings_for
from trialwise.simulation.trials import timed_task


def same_weights(a, b):
    a, b = map(simulation.load_network, (a, b))
    return all(np.array_equal(a.weights[name], b.weights[name]) for name in a.weights) and a.history.equals(
        b.history
    )


def test_the_vector_tanh_is_within_its_stated_error():
    @numba.njit
    def apply(values):
        for row in range(len(values)):
            simd.store(values, row, 0, simd.tanh(simd.load(values, row, 0)))

    x = np.linspace(-12, 12, 20_000 * simd.WIDTH, dtype=np.float32).reshape(-1, simd.WIDTH)
    apply(y := x.copy())
    assert np.abs(y - np.tanh(x.astype(float))).max() < 4e-7


def test_unit_noise_is_independent_and_standard_normal():
    noise = fast.unit_noise(7, 2000, 100)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(noise.T) - np.eye(100)).max() < 0.11
    assert abs(np.mean(noise[1:] * noise[:-1])) < 0.01


@given(st.integers(1, 150), st.integers(1, 3), st.integers(1, 700))
def test_running_equals_the_equations_in_numpy(n_units, n_sequences, n_bins):
    task, rng = tw.load_task("tdnms"), np.random.default_rng(n_units)
    weights = loop.initial_weights(task, n_units, 0) | {
        "bias": rng.normal(0, 0.3, n_units),
        "b_out": np.ones(1),
    }
    weights["w_rec"] *= 0.8
    inputs, state = rng.normal(size=(n_sequences, n_bins, 2)), rng.normal(size=n_units)
    network = simulation.Network("n", task, simulation.Settings(units=n_units), weights)
    states, outputs = network.run(inputs, start=state, unit_noise=0)
    for step in range(n_bins):
        drive = inputs[:, step] @ weights["w_in"] + state @ weights["w_rec"] + weights["bias"]
        state = 0.8 * state + 0.2 * np.tanh(drive)
    np.testing.assert_allclose(states[:, -1], state, atol=1e-5)
    np.testing.assert_allclose(outputs[:, -1], state @ weights["w_out"] + 1, atol=3e-5)


def test_a_block_visits_the_authors_300_batches_once_each():
    task = timed_task("tdnms")
    lesson = loop.draw_lesson(task, task.stage(), settings_for(task), 0, 0)
    assert lesson.inputs.shape == (800, 2)
    assert sorted(lesson.starts.tolist()) == [[2 * k, 2 * k + 1] for k in range(300)]
    assert [(stage.name, end) for stage, end in loop.schedule(task, "standard", 1000)] == [
        ("shaping_3", 300),
        ("full_task", 1000),
    ]


def test_train_writes_a_whole_session_per_stage(cli, tmp_path):
    flags = [text for name, value in TINY.items() for text in (f"--{name.replace('_', '-')}", value)]
    flags += ["--curriculum", "standard,none", "--seeds", 2, "--jobs", 1]
    status, printed = cli("train", "--task", "tdnms", "-o", tmp_path, *flags)
    assert status == 0
    assert "rank" in printed
    assert len(list(tmp_path.iterdir())) == 6
    path = tmp_path / "standard-1_full_task.nwb"
    assert grave_findings(path) == {}
    with tw.open(path) as session, tw.open(tmp_path / "standard-1_shaping_3.nwb") as shaped:
        assert (session.stage, shaped.stage, session.curriculum["curriculum_name"]) == (
            "full_task",
            "shaping_3",
            "standard",
        )
        assert set(shaped.trials.trial_type) == {"SL", "LS"}
        assert {"choice", "outcome", "odor2_time"} <= set(session.trials)
        rates, network = session.activity(window=(0, 20), bin_size=0.1), simulation.load_network(session)
        outputs = rates.data.reshape(-1, 12) @ network.weights["w_out"] + network.weights["b_out"]
        np.testing.assert_allclose(session.series("outputs"), outputs, atol=1e-5)
        assert session.series("inputs").shape == (20_000, 2)
        assert network.history.stage.tolist() == ["shaping_3"] * 3 + ["full_task"] * 7
    with pynwb.NWBHDF5IO(path) as io:
        assert io.read().acquisition["rates"].data.shape == (20_000, 12)


def test_results_do_not_depend_on_jobs(tmp_path):
    one, two = (
        simulation.train("tdnms", tmp_path / str(n), seeds=2, jobs=n, weights_only=True, **TINY)
        for n in (1, 2)
    )
    assert all(map(same_weights, one, two))
    assert not same_weights(*one)


def test_a_killed_run_resumes_to_the_same_result(tmp_path):
    settings = TINY | {"blocks": 400, "steps_per_block": 40}
    script = f"import trialwise.simulation as s; s.train('tdnms', {str(tmp_path)!r}, weights_only=True, **{settings})"
    process = subprocess.Popen([sys.executable, "-c", script])
    while not any(tmp_path.glob(".*.checkpoint.npz")) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not any(tmp_path.glob("*full_task*"))
    resumed, unbroken = (
        simulation.train("tdnms", f, weights_only=True, **settings) for f in (tmp_path, tmp_path / "b")
    )
    assert same_weights(resumed[0], unbroken[0])
    assert not any(tmp_path.glob(".*.npz"))


def test_other_settings_do_not_replace_a_network(tmp_path):
    (path,) = simulation.train("tdnms", tmp_path, weights_only=True, **TINY)
    before = path.read_bytes()
    with pytest.raises(tw.TrialwiseError, match="--overwrite"):
        simulation.train("tdnms", tmp_path, weights_only=True, **TINY | {"units": 13})
    assert path.read_bytes() == before


def test_a_diverging_run_stops_and_says_so(cli, tmp_path):
    status, printed = cli("train", "--task", "tdnms", "-o", tmp_path, "--learning-rate", 50, "--blocks", 20)
    assert status == 1
    assert "diverged in block 1" in printed
    assert not any(tmp_path.iterdir())


def test_a_curriculum_of_ones_own_is_learned(tmp_path):
    (tmp_path / "mine.yaml").write_text("- {name: easy, block: {trials: [SL]}}\n- {name: all, share: 3}\n")
    options = {"units": 32, "blocks": 80, "learning_rate": 5e-4, "weight_penalty": 1e-5}
    (path,) = simulation.train("tdnms", tmp_path, curriculum=tmp_path / "mine.yaml", **options)
    history = simulation.load_network(path).history
    assert history.stage.value_counts().to_dict() == {"all": 60, "easy": 20}
    assert history.mse.iloc[-1] < 0.03  # a silent output scores 0.0475


@given(
    st.integers(6, 40),
    st.integers(0, 99),
    st.sampled_from([[1.3 + 0.2j, 1.05 + 0.4j], [1.5, 1.2, 1.1 + 0.3j]]),
)
def test_imposed_eigenvalues_replace_the_leading_ones_only(n_units, seed, targets):
    matrix = np.random.default_rng(seed).normal(size=(n_units, n_units)) / n_units**0.5 / 2
    old, new = np.linalg.eigvals(matrix), np.linalg.eigvals(simulation.impose_eigenvalues(matrix, targets))
    wanted = np.r_[targets, np.conj(targets)]
    assert np.abs(new[:, None] - wanted).min(axis=0).max() < 1e-8
    kept = np.abs(new[:, None] - old).min(axis=0) < 1e-8
    assert kept.sum() == n_units - 4
    assert old[~kept].real.mean() > np.median(old[kept].real)


def test_seeding_shapes_the_spectrum_during_training(tmp_path):
    (path,) = simulation.train(
        "tdnms", tmp_path, curriculum="none", eigenvalues=[1.3 + 0.25j], **TINY | {"learning_rate": 1e-5}
    )
    with tw.open(path) as session:
        assert session.subject_info["group"] == "none_seeded"
        assert np.abs(np.linalg.eigvals(session.weights["w_rec"]) - (1.3 + 0.25j)).min() < 0.01


def test_the_demos_network_is_the_first_of_the_examples(network):
    assert same_weights(
        ROOT / "simulation/demo_network.npz", ROOT / "examples/networks/standard-0_full_task.npz"
    )
    assert (network.settings.model_dump(), network.seed) == (
        settings_for(tw.load_task("tdnms")).model_dump(),
        0,
    )


def test_the_default_settings_learn_a_task_that_needs_memory(cli, tmp_path):
    def kind(sample, test):
        stimuli = [
            {"name": name, "channel": channel, "start": start, "duration": 0.4}
            for name, channel, start in (("sample", sample, 0.2), ("test", test, 1.2))
        ]
        return {
            "correct_choice": "same" if sample == test else "other",
            "stimuli": stimuli,
            "response_window": [2, 2.8],
        }

    kinds = {sample + test: kind(sample, test) for sample in "AB" for test in "AB"}
    task = {"name": "match", "choices": ["same", "other"], "trial_duration": 3, "trial_types": kinds}
    (tmp_path / "task.yaml").write_text(json.dumps(task))
    status, printed = cli("train", "--task", tmp_path / "task.yaml", "-o", tmp_path / "nets")
    assert status == 0
    assert float(printed.split()[-1]) > 0.9
