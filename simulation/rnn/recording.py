"""A network's run on fresh trials, as a session."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.converters.records import Log, Rates, Simulated

from ..trials import Trials
from .network import ARCHITECTURE, WEIGHT_AXES, Network
from .scoring import is_forced, peaks_of, responses

#: Gives trials, and the states and outputs on them, for a stream of random numbers.
Runner = Callable[[np.random.Generator, bool], tuple[Trials, np.ndarray, np.ndarray]]
_RECORDED, _HELD_OUT = 3, 4


def run_as_log(name: str, run: Runner, model: Simulated, seed: int) -> Log:
    """`run` is called for the recorded trials and, with True, for the held-out ones that set the threshold."""
    trials, states, outputs = run(np.random.default_rng([_RECORDED, seed]), False)
    threshold = np.nan
    if not is_forced(trials):
        held_out, _, own = run(np.random.default_rng([_HELD_OUT, seed]), True)
        threshold = peaks_of(held_out, own).threshold()
    choices = ", ".join(trials.task.choices)
    signals = {
        "inputs": (trials.inputs, f"The network's inputs: {', '.join(trials.channels)}."),
        "targets": (trials.targets, f"The outputs that it is taught to give: {choices}."),
        "outputs": (outputs, f"Its outputs: {choices}."),
    }
    units = pd.DataFrame({"layer": ["recurrent"] * states.shape[1]})
    return Log(
        format="a network's run",
        paths=[Path(name)],
        session_id=str(trials.columns["stage"][0]),
        trials=trials.table.assign(**responses(trials, peaks_of(trials, outputs), threshold)),
        settings={} if is_forced(trials) else {"threshold": threshold},
        sequence=len(model.history),
        subject={"id": name},
        rates=Rates(
            states, np.arange(len(states)) * trials.bin_size, trials.bin_size, units, signals=signals
        ),
        simulated=model,
    )


def network_log(
    network: Network, trials: int | Sequence[str] | None = None, seed: int = 0, **options: Any
) -> Log:
    count = network.task.network.recorded_trials if trials is None else trials

    def run(rng: np.random.Generator, held_out: bool) -> tuple[Trials, np.ndarray, np.ndarray]:
        usual = {name: value for name, value in options.items() if name in ("stage", "input_noise")}
        drawn = (
            network.trials(100, seed=rng, **usual) if held_out else network.trials(count, seed=rng, **options)
        )
        # Each network has unit noise of its own, on the trials that all share.
        return drawn, *network.run(
            drawn, seed=[int(rng.integers(2**32)), network.seed or 0], keep_states=not held_out
        )

    weights = {name: (network.weights[name], axes) for name, axes in WEIGHT_AXES.items()}
    model = Simulated(ARCHITECTURE, network.hyperparameters, weights, network.seed, network.history)
    log = run_as_log(network.name, run, model, seed)
    log.task = network.task
    if network.curriculum:
        group = network.curriculum + "_seeded" * bool(len(network.eigenvalues))
        log.subject |= {"curriculum": network.curriculum, "group": group}
    return log


def record(
    network: Network,
    output: str | Path,
    *,
    trials: int | Sequence[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Run a network on fresh trials and write the session. `options` are those of `generate_trials`."""
    from trialwise.converters import convert

    return convert(network_log(network, trials, seed, **options), output, overwrite=overwrite, jobs=1).files[
        0
    ]
