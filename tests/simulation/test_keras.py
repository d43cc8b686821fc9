import json
import shutil
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest

import trialwise as tw
from support import TINY, grave_findings
from trialwise import converters, simulation
from trialwise.simulation.rnn import fast, loop
from trialwise.simulation.rnn.settings import settings_for
from trialwise.simulation.trials import timed_task


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"units": 50, "batch_size": 3, "activity_penalty": 0.1, "leak": 0.5},
        {"units": 70, "loss": "cross_entropy"},
    ],
    ids=str,
)
def test_gradients_match_tensorflows(options):
    settings, task = settings_for(tw.load_task("tdnms"), **options), timed_task("tdnms")
    weights = loop.initial_weights(task, settings.units, 1)
    weights["bias"] += np.random.default_rng(0).normal(0, 0.1, settings.units)
    lesson = loop.draw_lesson(task, task.stage(), settings, 0, 0)
    ours, theirs = (
        kind(settings, weights, 200).gradient(weights, lesson)
        for kind in (fast.FastTrainer, simulation.KerasTrainer)
    )
    for name, expected in theirs.items():
        assert np.linalg.norm(ours[name] - expected) < 1e-5 * np.linalg.norm(expected), name


def test_both_trainers_reach_the_same_weights(tmp_path):
    ours, theirs = (
        simulation.load_network(
            simulation.train("tdnms", tmp_path / name, trainer=name, weights_only=True, **TINY)[0]
        )
        for name in ("fast", "keras")
    )
    assert np.abs(ours.weights["w_rec"] - loop.initial_weights(ours.task, 12, 0)["w_rec"]).max() > 0.02
    for name, values in ours.weights.items():
        np.testing.assert_allclose(values, theirs.weights[name], atol=2e-5)


def test_the_authors_layout_converts_without_tensorflow(network, tmp_path):
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        places = [f"leaky_rnn/cell/vars/{n}" for n in range(3)] + ["dense/vars/0", "dense/vars/1"]
        for place, values in zip(places, network.weights.values(), strict=True):
            file[f"layers/{place}"] = values
        file["optimizer/vars/0"] = 300_000
    layers = [
        {"class_name": "InputLayer", "config": {}},
        {"class_name": "LeakyRNN", "config": {"units": 128, "gamma": 0.2, "noise_std": 0.3}},
        {"class_name": "Dense", "config": {"activation": "linear"}},
    ]  # fmt: skip
    (folder := tmp_path / "model.20").mkdir()
    with zipfile.ZipFile(folder / "model.20.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({"config": {"layers": layers}}))
        archive.write(tmp_path / "weights.h5", "model.weights.h5")
    with h5py.File(folder / "model.20.keras.dat.h5", "w") as file:
        file["history/block0_items"] = np.array([b"loss", b"val_mean_squared_error"])
        file["history/block0_values"] = [[1, 0.04], [1, 0.015]]
    script = (
        "import sys, trialwise.converters as c; c.convert(*sys.argv[1:]); assert 'keras' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, folder, tmp_path / "out.nwb"], check=True)
    with tw.open(tmp_path / "out.nwb") as session:
        assert session.trials.outcome.isin(["hit", "correct_rejection"]).mean() > 0.95
        assert np.array_equal(session.weights["w_rec"], network.weights["w_rec"])
        assert simulation.load_network(session).history.mse.tolist() == [0.04, 0.015]


def test_a_network_goes_to_keras_and_back(network, tmp_path):
    model = simulation.keras_model(network)
    model.save(tmp_path / "net.keras")
    back = simulation.load_network(tmp_path / "net.keras")
    assert all(np.array_equal(back.weights[name], values) for name, values in network.weights.items())
    assert keras.models.load_model(tmp_path / "net.keras").layers[1].noise_std == 0.3
    with tw.open(simulation.convert_keras(model, tmp_path / "live.nwb", task="tdnms", trials=20)) as session:
        assert session.trials.outcome.isin(["hit", "correct_rejection"]).mean() >= 0.95


@pytest.mark.parametrize(("layer", "length"), [("GRU", None), ("LSTM", 200), ("SimpleRNN", None)])
def test_a_live_model_becomes_a_session(layer, length, tmp_path):
    recurrent = getattr(keras.layers, layer)(7, return_sequences=True)
    model = keras.Sequential([keras.Input((length, 2)), recurrent, keras.layers.Dense(1)])
    with tw.open(simulation.convert_keras(model, tmp_path / "live.nwb", task="tdnms", trials=4)) as session:
        expected = recurrent(session.series("inputs").data[None, :200].astype("f4"))[0]
        np.testing.assert_allclose(session.activity(window=(0, 20), bin_size=0.1)[0], expected, atol=1e-5)
        assert ("w_rec" in session.weights) == (layer == "SimpleRNN")
    assert grave_findings(tmp_path / "live.nwb") == {}
    model.save(tmp_path / "other.keras")
    with pytest.raises(tw.TrialwiseError, match="convert_keras"):
        converters.convert(shutil.copy(tmp_path / "other.keras", tmp_path / "b.keras"), tmp_path / "b.nwb")


def test_a_model_of_other_inputs_is_refused(tmp_path):
    model = keras.Sequential(
        [keras.Input((None, 3)), keras.layers.GRU(4, return_sequences=True), keras.layers.Dense(1)]
    )
    with pytest.raises(tw.TrialwiseError, match=r"inputs \(200, 2\)"):
        simulation.convert_keras(model, tmp_path / "live.nwb", task="tdnms")
