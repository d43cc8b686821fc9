"""The leaky RNN in Keras, its trainer, and any recurrent Keras model as a session. Needs the extra `tensorflow`."""

from pathlib import Path
from typing import Any

import numpy as np

from trialwise.converters import convert
from trialwise.converters.records import Simulated
from trialwise.errors import TrialwiseError, listing
from trialwise.task import Task, load_task

from ..trials import Trials, generate_trials
from .fast import Lesson, Progress, Weights, unit_noise
from .network import WEIGHT_AXES, Network
from .recording import run_as_log
from .settings import Settings

try:
    import keras
    import tensorflow as tf
except ImportError:
    raise TrialwiseError(
        "This needs TensorFlow. Install it with: pip install 'trialwise[tensorflow]'"
    ) from None


@keras.saving.register_keras_serializable("trialwise")
class LeakyCell(keras.layers.Layer):
    """One step. Its input ends with a value of noise for each unit."""

    def __init__(self, units: int, gamma: float, **options: Any) -> None:
        super().__init__(**options)
        self.state_size, self.gamma = units, gamma

    def build(self, shape: tuple[int, ...]) -> None:
        units = self.state_size
        self.w_in = self.add_weight(
            shape=(shape[-1] - units, units), initializer="glorot_uniform", name="w_in"
        )
        self.w_rec = self.add_weight(shape=(units, units), initializer="orthogonal", name="w_rec")
        self.offset = self.add_weight(shape=(units,), initializer="zeros", name="bias")

    def call(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        ops, (state,), units = keras.ops, states, self.state_size
        drive = ops.matmul(inputs[:, :-units], self.w_in) + ops.matmul(state, self.w_rec) + self.offset
        state = (1 - self.gamma) * state + self.gamma * ops.tanh(drive + inputs[:, -units:])
        return state, [state]


@keras.saving.register_keras_serializable("trialwise")
class LeakyRNN(keras.layers.Layer):
    """h ← (1 - gamma) h + gamma tanh(x w_in + h w_rec + bias + noise), giving the states (batch, bin, unit).

    `gamma` and `noise_std` are `leak` and `unit_noise`, under the names in the saved models of Bowler et al.
    The noise is on outside training too, and the same for a whole batch. A subclass can set another `cell_class`.
    """

    cell_class = LeakyCell

    def __init__(
        self,
        units: int = 128,
        gamma: float = 0.2,
        noise_std: float = 0.3,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units, self.gamma, self.noise_std, self.seed = units, gamma, noise_std, seed
        self.rnn = keras.layers.RNN(self.cell_class(units, gamma), return_sequences=True)
        self.generator = keras.random.SeedGenerator(seed)

    def build(self, shape: tuple[int, ...]) -> None:
        self.rnn.build((*shape[:-1], shape[-1] + self.units))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], self.units)

    def call(self, inputs: Any, noise: Any = None) -> Any:
        """`noise` is standard normal (bin, unit), and is drawn if it is not given."""
        ops = keras.ops
        if noise is None:
            noise = keras.random.normal((ops.shape(inputs)[1], self.units), seed=self.generator)
        return self.rnn(
            ops.concatenate([inputs, ops.zeros_like(inputs[..., :1]) + self.noise_std * noise], axis=-1)
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            name: getattr(self, name) for name in ("units", "gamma", "noise_std", "seed")
        }


def _model(settings: Settings, weights: Weights) -> Any:
    inputs = keras.Input((None, len(weights["w_in"])))
    states = LeakyRNN(settings.units, settings.leak, settings.unit_noise)(inputs)
    activation = "sigmoid" if settings.loss == "cross_entropy" else None
    model = keras.Model(inputs, keras.layers.Dense(len(weights["b_out"]), activation)(states))
    for variable, name in zip(model.trainable_variables, WEIGHT_AXES, strict=True):
        variable.assign(weights[name])
    return model


def keras_model(network: Network) -> Any:
    """A network as a Keras model from inputs (batch, bin, channel) to outputs (batch, bin, choice)."""
    return _model(network.settings, network.weights)


class KerasTrainer:
    """Takes the default trainer's steps, on the same trials and noise. Override `loss` to train differently."""

    def __init__(self, settings: Settings, weights: Weights, n_steps: int) -> None:
        self.settings, self.n_steps, self.model = settings, n_steps, _model(settings, weights)
        self.variables = dict(zip(WEIGHT_AXES, self.model.trainable_variables, strict=True))
        self.optimizer = keras.optimizers.Adam(settings.learning_rate, epsilon=1e-7)
        self.optimizer.build(self.model.trainable_variables)
        self._step = tf.function(
            lambda *batch: self.optimizer.apply(self._gradient(*batch), self.model.trainable_variables),
            jit_compile=True,
        )

    def loss(self, states: Any, outputs: Any, targets: Any) -> Any:
        ops, own = keras.ops, self.settings
        error = (
            keras.losses.binary_crossentropy
            if own.loss == "cross_entropy"
            else keras.losses.mean_squared_error
        )
        norms = sum(ops.sum(ops.square(self.variables[name])) for name in ("w_in", "w_rec", "w_out"))
        return (
            ops.mean(error(targets, outputs))
            + own.output_penalty * ops.mean(ops.square(outputs))
            + own.activity_penalty * ops.mean(ops.square(states))
            + own.weight_penalty * norms
        )

    def _gradient(self, inputs: Any, targets: Any, noise: Any) -> list[Any]:
        _, recurrent, readout = self.model.layers
        with tf.GradientTape() as tape:
            states = recurrent(inputs, noise=noise)
            loss = self.loss(states, readout(states), targets)
        return tape.gradient(loss, self.model.trainable_variables)

    def _batch(self, lesson: Lesson, step: int) -> list[Any]:
        bins = lesson.starts[step, :, None] + np.arange(self.n_steps)
        noise = unit_noise(lesson.keys[step], self.n_steps, self.settings.units)
        return [tf.constant(values) for values in (lesson.inputs[bins], lesson.targets[bins], noise)]

    def gradient(self, weights: Weights, lesson: Lesson) -> Weights:
        """The gradient of the lesson's first step."""
        for name, variable in self.variables.items():
            variable.assign(weights[name])
        return dict(zip(WEIGHT_AXES, map(np.asarray, self._gradient(*self._batch(lesson, 0))), strict=True))

    def teach(self, progress: Progress, lesson: Lesson) -> Progress:
        # After its count of steps and its rate, Adam holds the two moments of each weight in turn.
        moments = self.optimizer.variables[2:]
        held = [
            dict(zip(WEIGHT_AXES, own, strict=True))
            for own in (self.variables.values(), moments[::2], moments[1::2])
        ]
        for variables, values in zip(held, (progress.weights, progress.mean, progress.square), strict=True):
            for name, variable in variables.items():
                variable.assign(values[name])
        self.optimizer.iterations.assign(progress.steps)
        for step in range(len(lesson.starts)):
            self._step(*self._batch(lesson, step))
        weights, mean, square = ({name: variable.numpy() for name, variable in own.items()} for own in held)
        return Progress(weights, mean, square, progress.steps + len(lesson.starts))


def convert_keras(
    model: Any,
    output: str | Path,
    *,
    task: str | Path | Task,
    layer: str | None = None,
    trials: int = 100,
    bin_size: float = 0.1,
    input_noise: float = 0.15,
    seed: int = 0,
    **options: Any,
) -> Path:
    """Run a Keras model on trials of a task, and write the session with its weights.

    The model takes the task's channels and gives a value per choice in every bin. The units are those of `layer`,
    by default the last recurrent one. Trials run back to back, unless the model takes sequences of one trial's
    length only. `options` are those of `convert`. For other inputs, use `converters.convert_arrays`.
    """
    named = {own.name: own for own in model.layers}
    recurrent = [name for name, own in named.items() if isinstance(own, keras.layers.RNN | LeakyRNN)]
    chosen = named.get(layer or next(reversed(recurrent), ""))
    states = keras.tree.flatten(chosen.output)[0] if chosen and model.built else None
    if states is None or len(states.shape) != 3:
        raise TrialwiseError(f"Name a built layer that returns sequences. The model has: {listing(named)}.")
    probe, (_, length, *width) = (
        keras.Model(model.inputs[0], [states, model.outputs[0]]),
        model.inputs[0].shape,
    )
    stage: dict[str, Any] = {name: options.get(name) for name in ("stage", "curriculum")}

    def run(rng: np.random.Generator, held_out: bool) -> tuple[Trials, np.ndarray, np.ndarray]:
        drawn = generate_trials(
            task, 100 if held_out else trials, bin_size=bin_size, input_noise=input_noise, seed=rng, **stage
        )
        inputs, targets = drawn.by_trial(drawn.inputs), drawn.by_trial(drawn.targets)
        fits = length in (None, inputs.shape[1]) and width == [inputs.shape[2]]
        if not fits or tuple(model.outputs[0].shape[2:]) != targets.shape[2:]:
            raise TrialwiseError(
                f"A trial of {drawn.task.name} has inputs {inputs.shape[1:]} and outputs {targets.shape[1:]}, but the "
                f"model takes {model.inputs[0].shape} and gives {model.outputs[0].shape}. Check the task and bin_size."
            )
        values = probe.predict(inputs if length else drawn.inputs[None], verbose=0)
        hidden, outputs = (own.reshape(len(drawn.inputs), -1) for own in values)
        return drawn, hidden, outputs

    weights = {f"{index}_{own.path}": own.numpy() for index, own in enumerate(model.weights)}
    square = [own.numpy() for own in chosen.weights if own.name in ("recurrent_kernel", "w_rec")]  # type: ignore[union-attr]
    if square and square[0].shape == (states.shape[2],) * 2:
        weights["w_rec"] = square[0]
    stored = {
        name: (values, ",".join("abcd"[: values.ndim]))
        for name, values in weights.items()
        if 0 < values.ndim < 5
    }
    described = Simulated(f"Keras {type(chosen).__name__}", chosen.get_config(), stored)  # type: ignore[union-attr]
    log = run_as_log(Path(output).stem, run, described, seed)
    log.task = load_task(task)
    return convert(log, output, **options).files[0]
