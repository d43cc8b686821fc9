"""The default trainer, and running a network: plain weights in and out of the kernels' layout."""

from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from trialwise.errors import TrialwiseError
from trialwise.simd import aligned_zeros, padded

from . import kernels
from .settings import Settings

#: `w_in` (input, unit), `w_rec` (from, to), `bias` (unit), `w_out` (unit, output) and `b_out` (output).
Weights = dict[str, np.ndarray]
MAX_BATCH_VALUES = 500_000_000
_RUN_STEPS = 500


@dataclass
class Lesson:
    """One block of training: a run of trials, and for each step the first bins of its windows and its noise's key."""

    inputs: np.ndarray
    targets: np.ndarray
    starts: np.ndarray
    keys: np.ndarray


@dataclass
class Progress:
    """All that training changes: the weights, Adam's two moments of them, and its count of steps."""

    weights: Weights
    mean: Weights
    square: Weights
    steps: int = 0


class Trainer(Protocol):
    """Made from `Settings`, the weights that give the shapes, and the bins in a window."""

    def teach(self, progress: Progress, lesson: Lesson) -> Progress: ...


@cache
def _quantiles() -> np.ndarray:
    from scipy.special import ndtri

    values = ndtri((np.arange(65_536) + 0.5) / 65_536)
    return (values / values.std()).astype(np.float32)


def unit_noise(key: int, n_steps: int, n_units: int) -> np.ndarray:
    """The standard normal values (step, unit) that a key stands for."""
    noise = np.empty((n_steps, padded(n_units, 64)), np.float32)
    kernels.fill_noise(noise, _quantiles(), np.uint64(key))
    return noise[:, :n_units]


class Packed:
    """The kernels' buffers for a network of one shape."""

    def __init__(self, settings: Settings, weights: Weights, n_steps: int, batch_size: int) -> None:
        (n_inputs, n_units), n_outputs = weights["w_in"].shape, len(weights["b_out"])
        # The state starts on a cache line, and a spare row lets the rows before the output go in pairs.
        first, self.width = padded(n_inputs + 1, 16), padded(max(n_units, n_outputs), 64)
        w_out = padded(first + n_units, 2)
        self.at = kernels.Layout(
            first - n_inputs - 1, first - 1, first, first + n_units, w_out, w_out + n_outputs
        )
        numbers = (float(getattr(settings, name)) for name in kernels.Rates._fields[:-1])
        self.rates = kernels.Rates(*numbers, settings.loss == "cross_entropy")  # type: ignore[call-arg, arg-type]
        batch, lead = padded(batch_size, 2), padded(n_outputs, 16)
        if n_steps * batch * self.width > MAX_BATCH_VALUES:
            raise TrialwiseError(
                f"A batch would hold over {MAX_BATCH_VALUES:,} states. Lower batch_size, window_trials or units."
            )
        self.scratch = kernels.Scratch(
            states=aligned_zeros((n_steps + 1) * batch, first + self.width),
            squashed=aligned_zeros(n_steps * batch, self.width),
            errors=aligned_zeros(n_steps * batch, lead + self.width),
            carried=aligned_zeros(batch, self.width),
            reversed=aligned_zeros(lead + n_units, self.width),
            noise=aligned_zeros(n_steps, self.width),
            gradient=aligned_zeros(self.at.b_out + 1, self.width),
        )
        self.scratch.states[:, self.at.bias] = 1

    def unpack(self, matrix: np.ndarray) -> Weights:
        """Views of each part."""
        at = self.at
        rows = matrix[:, : at.rec_end - at.w_rec]
        return {
            "w_in": rows[at.w_in : at.bias],
            "w_rec": rows[at.w_rec : at.rec_end],
            "bias": rows[at.bias],
            "w_out": rows[at.w_out : at.b_out].T,
            "b_out": matrix[at.b_out, : at.b_out - at.w_out],
        }

    def pack(self, weights: Weights) -> np.ndarray:
        matrix = aligned_zeros(*self.scratch.gradient.shape)
        for name, part in self.unpack(matrix).items():
            part[...] = weights[name]
        return matrix


class FastTrainer(Packed):
    def __init__(self, settings: Settings, weights: Weights, n_steps: int) -> None:
        super().__init__(settings, weights, n_steps, settings.batch_size)

    def gradient(self, weights: Weights, lesson: Lesson) -> Weights:
        """The gradient of the lesson's first step."""
        s = self.scratch
        kernels.fill_noise(s.noise, _quantiles(), lesson.keys[0])
        kernels.gradient(
            self.pack(weights), self.at, self.rates, s, lesson.inputs, lesson.targets, lesson.starts[0]
        )
        return self.unpack(s.gradient.copy())

    def teach(self, progress: Progress, lesson: Lesson) -> Progress:
        weights, mean, square = map(self.pack, (progress.weights, progress.mean, progress.square))
        kernels.descend(
            weights, mean, square, progress.steps, self.at, self.rates, self.scratch,
            lesson.inputs, lesson.targets, lesson.starts, lesson.keys, _quantiles(),
        )  # fmt: skip
        steps = progress.steps + len(lesson.starts)
        return Progress(self.unpack(weights), self.unpack(mean), self.unpack(square), steps)


def run(
    settings: Settings,
    weights: Weights,
    inputs: np.ndarray,
    start: np.ndarray | None,
    rng: np.random.Generator,
    *,
    keep_states: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """The states (sequence, bin, unit) and outputs (sequence, bin, output) for `inputs` (sequence, bin, input)."""
    n_items, n_bins, _ = inputs.shape
    chunk = max(min(n_bins, 2 * _RUN_STEPS // n_items), 1)
    packed = Packed(settings, weights, chunk, n_items)
    at, s, matrix = packed.at, packed.scratch, packed.pack(weights)
    rows = s.states.reshape(chunk + 1, len(s.carried), -1)[:, :n_items].swapaxes(0, 1)
    hidden = rows[..., at.w_rec : at.rec_end]
    hidden[:, 0] = 0 if start is None else start
    states = np.empty((n_items, n_bins * keep_states, hidden.shape[2]), np.float32)
    outputs = np.empty((n_items, n_bins, len(weights["b_out"])), np.float32)
    for first in range(0, n_bins, chunk):
        count = min(chunk, n_bins - first)
        rows[:, :count, at.w_in : at.bias] = inputs[:, first : first + count]
        if settings.unit_noise:
            kernels.fill_noise(s.noise, _quantiles(), rng.integers(2**64, dtype=np.uint64))
        kernels.forward(
            matrix, at, packed.rates, s.states, s.squashed[: count * len(s.carried)], s.noise[:count]
        )
        fresh = hidden[:, 1 : count + 1]
        outputs[:, first : first + count] = (
            np.einsum("ibu,uo->ibo", fresh, weights["w_out"]) + weights["b_out"]
        )
        if keep_states:
            states[:, first : first + count] = fresh
        hidden[:, 0] = fresh[:, -1]
    return states, (1 + np.tanh(outputs / 2)) / 2 if packed.rates.logistic else outputs
