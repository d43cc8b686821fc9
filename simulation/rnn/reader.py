"""Saved networks as sources of `convert`: trialwise's .npz files, and the .keras files of Bowler et al."""

import json
import re
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.arrays import open_zip, read_hdf5, read_npz
from trialwise.converters.config import Config
from trialwise.converters.discovery import Reader
from trialwise.converters.records import Log
from trialwise.documents import validate
from trialwise.errors import TrialwiseError, listing
from trialwise.task import load_task

from .settings import MARK, Settings

if TYPE_CHECKING:
    from .network import Network

_STORED_AS = {
    "w_in": r"layers/.+/cell/vars/0",
    "w_rec": r"layers/.+/cell/vars/1",
    "bias": r"layers/.+/cell/vars/2",
    "w_out": r"layers/dense(_\d+)?/vars/0",
    "b_out": r"layers/dense(_\d+)?/vars/1",
}
_MAX_CONFIG_BYTES = 10_000_000


def _learning_curve(path: Path) -> pd.DataFrame:
    """From the pandas store that the authors keep beside a model."""
    arrays = read_hdf5(path) if path.is_file() else {}
    for name, labels in arrays.items():
        if re.fullmatch(r"history/block\d+_items", name) and "val_mean_squared_error" in labels:
            errors = arrays[name.replace("items", "values")][:, list(labels).index("val_mean_squared_error")]
            return pd.DataFrame({"block": np.arange(1, len(errors) + 1), "mse": errors})
    return pd.DataFrame()


def read_keras(path: Path, task: str | None = None, curriculum: str | None = None) -> "Network":
    """A model of one leaky recurrent layer and one dense one. Its task is tdnms unless another is named."""
    from .network import Network

    with open_zip(path) as archive:
        with archive.open("config.json") as member:
            layers = json.loads(member.read(_MAX_CONFIG_BYTES))["config"]["layers"]
        layers = [
            layer for layer in layers if layer["class_name"] not in ("InputLayer", "ActivityRegularization")
        ]
        kinds = [layer["class_name"] for layer in layers]
        activation = layers[-1]["config"].get("activation") or "linear"
        if kinds != ["LeakyRNN", "Dense"] or activation not in ("linear", "sigmoid"):
            raise TrialwiseError(
                f"{path}: its layers are {listing(kinds)}, and only a LeakyRNN with a linear or sigmoid Dense output "
                "can be run without TensorFlow. Load it in Keras, and give it to trialwise.simulation.convert_keras."
            )
        arrays = read_hdf5(BytesIO(archive.read("model.weights.h5")))
    weights = {
        own: a
        for own, pattern in _STORED_AS.items()
        for name, a in arrays.items()
        if re.fullmatch(pattern, name)
    }
    own = layers[0]["config"]
    stated = {"units": own["units"], "leak": own["gamma"], "unit_noise": own["noise_std"]}
    settings = validate(
        Settings, stated | ({"loss": "cross_entropy"} if activation == "sigmoid" else {}), path
    )
    history = _learning_curve(path.with_name(f"{path.name}.dat.h5"))
    return Network(path.stem, load_task(task or "tdnms"), settings, weights, curriculum, history=history)


def _is_network(path: Path, head: bytes) -> bool:
    return head.startswith(b"PK") and (
        path.suffix.lower() == ".keras" or f"{MARK}.npy".encode() in head[:100]
    )


def _read(path: Path, config: Config, _: bool) -> list[Log]:
    from .network import from_arrays
    from .recording import network_log

    keras = path.suffix.lower() == ".keras"
    network = read_keras(path, config.task, config.curriculum) if keras else from_arrays(read_npz(path))
    log = network_log(network, stage=config.stage or network.stage)
    log.paths, log.format = [path], "a Keras model" if keras else "a saved network"
    return [log]


NETWORKS = Reader("network", _is_network, _read)
