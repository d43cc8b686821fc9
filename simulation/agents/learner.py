"""The reinforcement learner of Chase et al., with one-back biases: its likelihood, and its play.

The kernels run many parameter sets side by side, along the last axis of every array, so that they vectorise.
"""

from dataclasses import dataclass

import numba
import numpy as np

from trialwise.errors import TrialwiseError, listing

from .variants import Parameter, Variant, parse_variant

PARAMETERS = (
    Parameter("alpha_pos", 0, 1, (3e-4, 0.8), log_offset=1e-4),
    Parameter("alpha_neg", 0, 1, (1e-4, 0.3), log_offset=1e-3),
    Parameter("beta", 0, 20, (1, 9), log_offset=0.1),
    *(Parameter(f"s{kind}", -1, 1, (-0.2, 0.2)) for kind in (1, 2, 3, 4)),
    Parameter("forget", 0, 1, (1e-3, 1), log_offset=1e-3),
)
MODELS = {
    "a0b": "",
    "a0bs": "s1=s2=s3=s4",
    "a0bs24": "s2 s4",
    "a0bs124": "s1 s2 s4",
    "a0bs234": "s2 s3 s4",
    "a0bs1234": "s1 s2 s3 s4",
    "a0bs1232": "s1 s4=s2 s3",
    "aabs1232": "alpha_neg s1 s4=s2 s3",
    "aab": "alpha_neg",
    "a0bf": "forget",
}
#: What `Choices.trace` gives for each trial. A difference is the second choice's value less the first's.
TRACES = ("value_difference", "p_second", "value_chosen", "prediction_error", "p_choice")
BETA, FORGET = 2, 7
_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")


def variant(model: str) -> Variant:
    """One of `MODELS`, or 'NAME: TERMS'. Unless the terms differ, alpha_pos and beta are free and the rest 0."""
    name, colon, terms = (part.strip() for part in model.partition(":"))
    if not colon and name.lower() not in MODELS:
        raise TrialwiseError(
            f"There is no model '{model}'. Use {listing(MODELS)}, or state one like 'mine: s1 s4=s2 forget=0.01'."
        )
    return parse_variant(
        name if colon else name.lower(),
        f"alpha_pos beta {terms if colon else MODELS[name.lower()]}",
        PARAMETERS,
    )


@numba.njit(inline="always", fastmath={"contract"})
def _exp(x: float) -> float:
    """To 1e-12 for |x| <= 40, in a form that vectorises."""
    y = 1.0
    for order in range(9, 0, -1):
        y = 1 + y * x * (1 / (256 * order))
    for _ in range(8):
        y *= y
    return y


@numba.njit(inline="always")
def _bias(trials: np.ndarray, t: int, choice: int) -> tuple[int, float]:
    """The parameter that biases trial t, and 1 if `choice` stays, -1 if it shifts, 0 after no response."""
    if t == 0 or trials[t - 1, 1] < 0:
        return 3, 0.0
    return 3 + 2 * (trials[t, 0] == trials[t - 1, 0]) + trials[t - 1, 2], 1.0 if choice == trials[
        t - 1, 1
    ] else -1.0


@_compiled
def _learn(q: np.ndarray, entry: int, reward: int, values: np.ndarray, forgets: bool) -> None:
    """`q` is (entry, 4, lane): each value, and its slopes by alpha_pos, alpha_neg and forget."""
    rate, own = 1 - reward, q[entry]
    for lane in range(values.shape[1]):
        alpha, error = values[rate, lane], reward - own[0, lane]
        own[0, lane] += alpha * error
        own[1, lane] = own[1, lane] * (1 - alpha) + reward * error
        own[2, lane] = own[2, lane] * (1 - alpha) + rate * error
        own[3, lane] *= 1 - alpha
    for other in range(len(q) * forgets):
        if other != entry:
            own = q[other]
            for lane in range(values.shape[1]):
                kept, pull = 1 - values[FORGET, lane], 0.5 - own[0, lane]
                own[0, lane] = 0.5 - kept * pull
                own[1, lane] *= kept
                own[2, lane] *= kept
                own[3, lane] = own[3, lane] * kept + pull


@_compiled
def _blank(trials: np.ndarray, n_lanes: int) -> np.ndarray:
    q = np.zeros((2 * trials[:, 0].max() + 2, 4, n_lanes))
    q[:, 0] = 0.5
    return q


@_compiled
def likelihood(trials: np.ndarray, values: np.ndarray, forgets: bool) -> np.ndarray:
    """For `values` (parameter, lane): the negative log likelihood's slope by each parameter, then itself."""
    n_lanes = values.shape[1]
    q, out, work = _blank(trials, n_lanes), np.zeros((len(values) + 1, n_lanes)), np.ones((3, n_lanes))
    odds, pulls, leads, beta = work[0], work[1], work[2], values[BETA]
    for t in range(len(trials)):
        if trials[t, 1] >= 0:
            entry = 2 * trials[t, 0] + trials[t, 1]
            own, other, (bias, stays) = q[entry], q[entry ^ 1], _bias(trials, t, trials[t, 1])
            for lane in range(n_lanes):
                leads[lane] = own[0, lane] - other[0, lane] + stays * values[bias, lane]
            for lane in range(n_lanes):
                inverse = 1 + _exp(-beta[lane] * leads[lane])
                odds[lane] *= inverse
                pulls[lane] = 1 / inverse - 1
            for lane in range(n_lanes):
                out[BETA, lane] += pulls[lane] * leads[lane]
                out[bias, lane] += pulls[lane] * stays
            for slope in range(2 + forgets):
                row = FORGET if slope == 2 else slope
                for lane in range(n_lanes):
                    out[row, lane] += pulls[lane] * (own[slope + 1, lane] - other[slope + 1, lane])
            _learn(q, entry, trials[t, 2], values, forgets)
        # Sixteen trials' inverse probabilities cannot overflow, and share one logarithm.
        if t % 16 == 15 or t == len(trials) - 1:
            for lane in range(n_lanes):
                out[-1, lane] += np.log(odds[lane])
                odds[lane] = 1
    for row in range(len(values)):
        if row != BETA:
            for lane in range(n_lanes):
                out[row, lane] *= beta[lane]
    return out


@_compiled
def _walk(trials: np.ndarray, values: np.ndarray, pays: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The `TRACES`. With `draws` (trial, 2), the learner makes the choices, and `pays` (trial, choice) rewards them."""
    q, out = _blank(trials, 1), np.full((len(trials), 5), np.nan)
    for t in range(len(trials)):
        first, (bias, stays) = 2 * trials[t, 0], _bias(trials, t, 1)
        difference = q[first + 1, 0, 0] - q[first, 0, 0]
        second = 1 / (1 + np.exp(-values[BETA, 0] * (difference + stays * values[bias, 0])))
        out[t, 0], out[t, 1] = difference, second
        if trials[t, 1] >= 0:
            if len(draws):
                trials[t, 1] = draws[t, 0] < second
                trials[t, 2] = draws[t, 1] < pays[t, trials[t, 1]]
            value = q[first + trials[t, 1], 0, 0]
            out[t, 2], out[t, 3], out[t, 4] = (
                value,
                trials[t, 2] - value,
                second if trials[t, 1] else 1 - second,
            )
            _learn(q, first + trials[t, 1], trials[t, 2], values, values[FORGET, 0] > 0)
    return out


@dataclass
class Choices:
    """A session as whole numbers (trial, 3): the stimulus from 0; the choice, 0 or 1, or -1 for none; the reward."""

    trials: np.ndarray

    def trace(self, values: np.ndarray) -> np.ndarray:
        return _walk(self.trials, values[:, None].copy(), np.empty((0, 2)), np.empty((0, 2)))

    def played(
        self, values: np.ndarray, rng: np.random.Generator, pays: np.ndarray | None = None
    ) -> "Choices":
        """The learner's own choices on these stimuli, responding where the subject did.

        `pays` (trial, choice) is the chance of reward: by default what each choice earned on that stimulus, and for
        one that was never made, the opposite of the other.
        """
        if pays is None:
            stimulus, choice, reward = self.trials[self.trials[:, 1] >= 0].T
            counts = [
                np.bincount(2 * stimulus + choice, own, 2 * self.trials[:, 0].max() + 2).reshape(-1, 2)
                for own in (reward, None)
            ]
            rates = counts[0] / np.maximum(counts[1], 1)
            pays = np.where(counts[1] > 0, rates, 1 - rates[:, ::-1])[self.trials[:, 0]]
        trials = self.trials.copy()
        _walk(trials, values[:, None].copy(), pays, rng.random((len(trials), 2)))
        return Choices(trials)
