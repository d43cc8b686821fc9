"""A network with its task and its history, which runs on new trials."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, TypeAdapter

from trialwise import hdf
from trialwise.arrays import read_npz
from trialwise.documents import validate
from trialwise.errors import TrialwiseError, reading
from trialwise.safe_write import staged
from trialwise.session import NETWORK, Session
from trialwise.task import Task

from ..trials import Seed, Trials, channels_of, generate_trials, timed_task
from . import fast
from .fast import Weights
from .settings import MARK, Settings

ARCHITECTURE = "leaky tanh RNN"
WEIGHT_AXES = {
    "w_in": "input,unit",
    "w_rec": "from,to",
    "bias": "unit",
    "w_out": "unit,output",
    "b_out": "output",
}
_LABELS = TypeAdapter(tuple[str, str | None, Annotated[int, Field(ge=0, lt=2**63)] | None])


def weight_shapes(task: Task, n_units: int) -> dict[str, tuple[int, ...]]:
    sizes = {"input": len(channels_of(timed_task(task))), "output": len(task.choices)}
    return {
        name: tuple(sizes.get(axis, n_units) for axis in axes.split(","))
        for name, axes in WEIGHT_AXES.items()
    }


@dataclass
class Network:
    """h ← (1 - leak) h + leak tanh(x w_in + h w_rec + bias + noise), and y = h w_out + b_out.

    Attributes
    ----------
    history
        One row per block trained: `block`, `stage`, and the `mse` on that stage's validation trials.
    eigenvalues
        Those imposed on `w_rec` early in training, if any.
    """

    name: str
    task: Task = field(repr=False)
    settings: Settings
    weights: Weights = field(repr=False)
    curriculum: str | None = None
    seed: int | None = None
    history: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    eigenvalues: Sequence[complex] = ()

    def __post_init__(self) -> None:
        for name, shape in weight_shapes(self.task, self.settings.units).items():
            if name not in self.weights or self.weights[name].shape != shape:
                raise TrialwiseError(
                    f"Network {self.name}: for task {self.task.name} and {self.settings.units} units, {name} must "
                    f"be {shape} ({WEIGHT_AXES[name]}), not {np.shape(self.weights.get(name, ()))}. Check the task."
                )
        self.weights = {name: np.array(self.weights[name], dtype=np.float32) for name in WEIGHT_AXES}

    @property
    def stage(self) -> str | None:
        """The stage in which its training ended, if that is known."""
        return self.history["stage"].iloc[-1] if "stage" in self.history else None

    @property
    def hyperparameters(self) -> dict[str, Any]:
        stated = self.settings.model_dump(exclude_unset=True)
        return stated | {
            "curriculum": self.curriculum,
            "eigenvalues": [str(complex(v)) for v in self.eigenvalues],
        }

    def trials(self, trials: int | Sequence[str] = 100, **options: Any) -> Trials:
        """`generate_trials`, by default of the network's last stage and with the input noise that it trained on."""
        own: dict[str, Any] = {
            "stage": self.stage,
            "curriculum": self.curriculum,
            "input_noise": self.settings.input_noise,
        }
        return generate_trials(self.task, trials, bin_size=self.settings.bin_size, **own | options)

    def run(
        self,
        inputs: Trials | np.ndarray,
        *,
        start: np.ndarray | None = None,
        unit_noise: float | None = None,
        seed: Seed = 0,
        keep_states: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The states (bin, unit) and outputs (bin, choice), running on from `start`, which is zero by default.

        `inputs` is (bin, channel), or (sequence, bin, channel) for sequences that run side by side under the same
        unit noise. Without `keep_states`, the states have no bins.
        """
        values = np.asarray(inputs.inputs if isinstance(inputs, Trials) else inputs, dtype=np.float32)
        if values.ndim not in (2, 3) or values.shape[-1] != len(self.weights["w_in"]) or not values.size:
            raise TrialwiseError(
                f"Network {self.name} takes inputs (bin, {len(self.weights['w_in'])}), not {values.shape}."
            )
        settings = self.settings.model_copy(update={} if unit_noise is None else {"unit_noise": unit_noise})
        batch = values.reshape(-1, *values.shape[-2:])
        rng = np.random.default_rng(seed)
        states, outputs = fast.run(settings, self.weights, batch, start, rng, keep_states=keep_states)
        return (states, outputs) if values.ndim == 3 else (states[0], outputs[0])

    def save(
        self, path: str | Path, *, overwrite: bool = False, extra: Mapping[str, Any] | None = None
    ) -> None:
        """Write the weights, settings and learning curve as a small .npz file."""
        described = {
            "name": self.name,
            "seed": self.seed,
            "task": self.task.model_dump(mode="json", exclude_defaults=True),
            "hyperparameters": self.hyperparameters,
        }
        curve = {f"history_{name}": np.array(values.tolist()) for name, values in self.history.items()}
        arrays: dict[str, Any] = {MARK: json.dumps(described), **self.weights, **curve, **(extra or {})}
        with staged(Path(path), overwrite=overwrite) as (partial,), partial.open("wb") as file:
            np.savez_compressed(file, **arrays)


def _restored(
    name: str, task: Task, stored: dict[str, Any], weights: Weights, seed: int | None, history: pd.DataFrame
) -> Network:
    curriculum, eigenvalues = stored.pop("curriculum"), tuple(map(complex, stored.pop("eigenvalues")))
    name, curriculum, seed = _LABELS.validate_python((name, curriculum, seed))
    return Network(
        name, task, validate(Settings, stored, name), weights, curriculum, seed, history, eigenvalues
    )


def from_arrays(arrays: dict[str, np.ndarray]) -> Network:
    described = json.loads(str(arrays[MARK]))
    history = pd.DataFrame(
        {name[8:]: values for name, values in arrays.items() if name.startswith("history_")}
    )
    task = Task.model_validate(described["task"])
    return _restored(
        described["name"], task, described["hyperparameters"], arrays, described["seed"], history
    )


def load_network(source: str | Path | Session) -> Network:
    """A network from its NWB session, from the .npz file that `Network.save` wrote, or from a .keras file."""
    if not isinstance(source, Session):
        if Path(source).suffix.lower() == ".keras":
            from .reader import read_keras

            with reading(source, "a Keras model"):
                return read_keras(Path(source))
        if Path(source).suffix.lower() == ".npz":
            with reading(source, "a saved network"):
                return from_arrays(read_npz(Path(source)))
        with Session(source) as session:
            return load_network(session)
    group = source.file.get(NETWORK)
    if group is None:
        raise TrialwiseError(f"{source.path}: the subject is not a network. Make one with 'trialwise train'.")
    stored = hdf.attributes(group)
    if stored["architecture"] != ARCHITECTURE or source.task is None:
        raise TrialwiseError(
            f"{source.path}: only the activity of this model was converted, so it cannot be run on new trials."
        )
    with reading(source.path, "a network"):
        history = hdf.table(group.get("training_history")).reset_index(drop=True)
        settings = json.loads(stored["hyperparameters"])
        return _restored(source.subject, source.task, settings, source.weights, stored.get("seed"), history)
