"""The leaky network's forward pass, backward pass and Adam step, compiled.

All parameters lie in one matrix, whose rows are `Layout` and whose columns are the units, padded. A row of `states`
holds, under the same indices, what multiplies them at one step: the inputs, a 1, and the previous state. Rows of
`states` run over time, then over the batch, which is padded to an even size.
"""

from typing import NamedTuple

import numba
import numpy as np

from trialwise.simd import WIDTH, load, store, tanh, tile

_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")
#: Rows of the batch's gradient that are multiplied at a time, so that they stay in the first cache.
_CHUNK = 64


class Layout(NamedTuple):
    """The first row of each part of the parameters, and the end. The output weights are transposed."""

    w_in: int
    bias: int
    w_rec: int
    rec_end: int
    w_out: int
    b_out: int


class Rates(NamedTuple):
    """The scalars of `Settings`."""

    leak: float
    unit_noise: float
    output_penalty: float
    activity_penalty: float
    weight_penalty: float
    learning_rate: float
    logistic: bool


class Scratch(NamedTuple):
    states: np.ndarray
    squashed: np.ndarray  # the tanh at each step
    errors: np.ndarray  # the loss's slope at the outputs, then at the next step's summed inputs
    carried: np.ndarray  # its slope at the next state
    reversed: np.ndarray  # the output and recurrent weights, transposed
    noise: np.ndarray
    gradient: np.ndarray


@_compiled
def fill_noise(noise: np.ndarray, quantiles: np.ndarray, key: np.uint64) -> None:
    """Independent draws from 65,536 `quantiles`, indexed by the SplitMix64 sequence that starts at `key`."""
    flat, bits = noise.reshape(-1), np.empty(noise.size // 4, np.uint64)
    for index in range(len(bits)):
        z = key + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits[index] = z ^ (z >> np.uint64(31))
    picks = bits.view(np.uint16)
    for index in range(len(flat)):
        flat[index] = quantiles[picks[index]]


@_compiled
def forward(
    weights: np.ndarray, at: Layout, rates: Rates, states: np.ndarray, squashed: np.ndarray, noise: np.ndarray
) -> None:
    """Fill in the states after the first, given the inputs. The whole batch shares a step's row of `noise`."""
    batch, n_panels = len(squashed) // len(noise), weights.shape[1] // WIDTH
    leak, kept = np.float32(rates.leak), np.float32(1 - rates.leak)
    for step in range(len(noise)):
        for panel in range(n_panels):
            # Going back and forth starts each step on the weights that the last one left in the cache.
            column = WIDTH * (n_panels - 1 - panel if step % 2 else panel)
            own = at.w_rec + column
            for row in range(step * batch, (step + 1) * batch, 2):
                drive = rates.unit_noise * load(noise, step, column)
                upper, lower = tile(states, row, weights, column, range(at.w_in, at.rec_end), drive, drive)
                upper, lower = tanh(upper), tanh(lower)
                store(squashed, row, column, upper)
                store(squashed, row + 1, column, lower)
                store(states, row + batch, own, kept * load(states, row, own) + leak * upper)
                store(states, row + batch + 1, own, kept * load(states, row + 1, own) + leak * lower)


@_compiled
def _read_out(
    weights: np.ndarray, at: Layout, rates: Rates, s: Scratch, targets: np.ndarray, starts: np.ndarray
) -> None:
    """The loss's slope at each output, and the gradient of the output weights."""
    batch, n_outputs = len(s.carried), at.b_out - at.w_out
    scale = 1 / (len(s.noise) * len(starts) * n_outputs)
    for output in range(n_outputs):
        own, slopes, total = weights[at.w_out + output], s.gradient[at.w_out + output], 0.0
        for step in range(len(s.noise)):
            for item in range(len(starts)):
                row = step * batch + item
                state = s.states[row + batch, at.w_rec :]
                y = weights[at.b_out, output]
                for unit in range(len(own)):
                    y += state[unit] * own[unit]
                target = targets[starts[item] + step, output]
                if rates.logistic:
                    p = 1 / (1 + np.exp(-y))
                    slope = np.float32(scale * (p - target + 2 * rates.output_penalty * p * p * (1 - p)))
                else:
                    slope = np.float32(2 * scale * (y - target + rates.output_penalty * y))
                s.errors[row, s.errors.shape[1] - len(own) - n_outputs + output] = slope
                total += float(slope)
                for unit in range(at.rec_end - at.w_rec):
                    slopes[unit] += slope * state[unit]
        s.gradient[at.b_out, output] = total


@_compiled
def _backward(weights: np.ndarray, at: Layout, rates: Rates, s: Scratch, n_items: int) -> None:
    """Row i of `errors` gains the slope at the summed inputs of row i, one batch earlier than the outputs'."""
    batch, n_panels, n_units = len(s.carried), weights.shape[1] // WIDTH, at.rec_end - at.w_rec
    first = s.errors.shape[1] - weights.shape[1]
    span = range(first - (at.b_out - at.w_out), first + n_units)
    for output in range(at.b_out - at.w_out):
        for unit in range(n_units):
            s.reversed[span.start + output, unit] = weights[at.w_out + output, unit]
    for source in range(n_units):
        for unit in range(n_units):
            s.reversed[first + unit, source] = weights[at.w_rec + source, unit]
    leak, kept = np.float32(rates.leak), np.float32(1 - rates.leak)
    penalty = np.float32(2 * rates.activity_penalty / (len(s.noise) * n_items * n_units))
    s.carried[:] = 0
    for step in range(len(s.noise) - 1, -1, -1):
        for panel in range(n_panels):
            column = WIDTH * (n_panels - 1 - panel if step % 2 else panel)
            for item in range(0, batch, 2):
                row = step * batch + item
                upper, lower = kept * load(s.carried, item, column), kept * load(s.carried, item + 1, column)
                if penalty:
                    upper = upper + penalty * load(s.states, row + batch, at.w_rec + column)
                    if item + 1 < n_items:
                        lower = lower + penalty * load(s.states, row + batch + 1, at.w_rec + column)
                upper, lower = tile(s.errors, row, s.reversed, column, span, upper, lower)
                store(s.carried, item, column, upper)
                store(s.carried, item + 1, column, lower)
                a, b = load(s.squashed, row, column), load(s.squashed, row + 1, column)
                upper, lower = leak * upper * (1.0 - a * a), leak * lower * (1.0 - b * b)
                store(s.squashed, row, column, upper)
                store(s.squashed, row + 1, column, lower)
                if step:
                    store(s.errors, row - batch, first + column, upper)
                    store(s.errors, row - batch + 1, first + column, lower)


@_compiled
def gradient(
    weights: np.ndarray,
    at: Layout,
    rates: Rates,
    s: Scratch,
    inputs: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Set `s.gradient` for the windows of `inputs` and `targets` that begin at `starts`, under `s.noise`."""
    batch, n_units = len(s.carried), at.rec_end - at.w_rec
    for step in range(len(s.noise)):
        for item in range(len(starts)):
            for channel in range(at.bias - at.w_in):
                s.states[step * batch + item, at.w_in + channel] = inputs[starts[item] + step, channel]
    forward(weights, at, rates, s.states, s.squashed, s.noise)
    s.gradient[:] = 0
    _read_out(weights, at, rates, s, targets, starts)
    _backward(weights, at, rates, s, len(starts))
    sources = s.states.T
    for begin in range(0, len(s.squashed), _CHUNK):
        span = range(begin, min(begin + _CHUNK, len(s.squashed)))
        for column in range(0, weights.shape[1], WIDTH):
            for row in range(at.w_in - at.w_in % 2, at.rec_end, 2):
                upper, lower = load(s.gradient, row, column), load(s.gradient, row + 1, column)
                upper, lower = tile(sources, row, s.squashed, column, span, upper, lower)
                store(s.gradient, row, column, upper)
                store(s.gradient, row + 1, column, lower)
    decay = np.float32(2 * rates.weight_penalty)
    for row in range(at.w_in, at.b_out):
        slopes, own = s.gradient[row], weights[row]
        slopes[0 if at.rec_end <= row < at.w_out else n_units :] = 0
        if row != at.bias:
            for unit in range(n_units):
                slopes[unit] += decay * own[unit]


@_compiled
def _adam(
    weights: np.ndarray, slopes: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: np.float32
) -> None:
    for i in range(len(weights)):
        mean[i] += np.float32(0.1) * (slopes[i] - mean[i])
        square[i] += np.float32(0.001) * (slopes[i] * slopes[i] - square[i])
        weights[i] -= rate * mean[i] / (np.sqrt(square[i]) + np.float32(1e-7))


@_compiled
def descend(
    weights: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    n_steps: int,
    at: Layout,
    rates: Rates,
    s: Scratch,
    inputs: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    keys: np.ndarray,
    quantiles: np.ndarray,
) -> None:
    """One Adam step for each row of `starts`, after the `n_steps` already taken."""
    for index in range(len(starts)):
        fill_noise(s.noise, quantiles, keys[index])
        gradient(weights, at, rates, s, inputs, targets, starts[index])
        count = np.float64(n_steps + index + 1)
        rate = np.float32(rates.learning_rate * np.sqrt(1 - 0.999**count) / (1 - 0.9**count))
        _adam(weights.reshape(-1), s.gradient.reshape(-1), mean.reshape(-1), square.reshape(-1), rate)
