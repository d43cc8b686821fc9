"""A synthetic session of biased_blocks: an observer's choices, with units, pose and pupil of known tuning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.converters import convert_spikes
from trialwise.errors import TrialwiseError, listing
from trialwise.task import load_task

from .agents.observer import Observer
from .agents.playing import observer_policy, played_trials

#: What a unit can be given, with the defaults. All but the first two are gains on its log rate.
TUNING = {
    "region": "VISp",
    "rate": 10.0,
    "stimulus": 0.0,
    "choice": 0.0,
    "prior": 0.0,
    "deviation": 0.0,
    "surprise": 0.0,
    "movement": 0.0,
    "drift": 0.0,
}
_STEP = 0.005


def _bumps(times: np.ndarray, centres: np.ndarray, heights: Any, width: float) -> np.ndarray:
    from scipy.ndimage import gaussian_filter1d

    impulses = np.bincount((centres / _STEP).astype(int), np.broadcast_to(heights, centres.shape), len(times))
    return gaussian_filter1d(impulses, width / _STEP) * np.sqrt(2 * np.pi) * width / _STEP


def synthetic_session(
    output: str | Path,
    units: Any,
    *,
    parameters: Mapping[str, float] | None = None,
    trials: int = 600,
    pupil_surprise: float = 0,
    seed: int = 0,
    **options: Any,
) -> Path:
    """Write a session in which an exp_bias observer with `parameters` plays, while Poisson `units` fire.

    `units` is a table with any of these columns. `rate` is in Hz. `stimulus` scales a bump of s.d. 40 ms at 100 ms by
    the contrast, and `surprise` adds to that on the side that the block disfavours. `choice` is a bump at a rightward
    movement. `prior` multiplies the z-scored subjective prior, and `deviation` its square less 1. `movement` follows
    the pose, and `drift` is the s.d. of a random walk over trials. `options` are those of `convert`.
    """
    from scipy.ndimage import gaussian_filter1d

    described, rng, observer = pd.DataFrame(units), np.random.default_rng(seed), Observer.named("exp_bias")
    if unknown := set(described) - set(TUNING):
        raise TrialwiseError(f"Units have no {listing(unknown)}. They have: {listing(TUNING)}.")
    described = described.reindex(columns=list(TUNING)).astype({"region": object}).fillna(TUNING)
    policy = observer_policy(observer, observer.variant.values(parameters or {}))
    table = played_trials(load_task("biased_blocks"), None, trials, policy, rng)
    edges = np.round(np.cumsum(np.r_[1, rng.uniform(3, 3.5, trials)]) / _STEP) * _STEP
    onsets, times = edges[:-1] + 0.7, np.arange(0, edges[-1] + 1, _STEP)
    moves = onsets + rng.uniform(0.1, 0.6, trials)
    events = {
        "stimulus_time": onsets,
        "movement_time": moves,
        "feedback_time": moves + rng.uniform(0.1, 0.5, trials),
    }
    table = pd.DataFrame({"start_time": edges[:-1], "stop_time": edges[1:]}).join(table).assign(**events)
    unexpected = table["contrast"].to_numpy() * (table["stimulus"] * (table["prior"] - 0.5) > 0).to_numpy()
    z, trial_of = np.asarray(table["subjective_prior"]), np.searchsorted(edges[1:-1], times)
    z, latent = (z - z.mean()) / z.std(), gaussian_filter1d(rng.standard_normal((len(times), 3)), 40, axis=0)
    latent /= latent.std(axis=0)
    signals = {
        "stimulus": _bumps(times, onsets + 0.1, np.sqrt(table["contrast"].to_numpy()), 0.04),
        "surprise": _bumps(times, onsets + 0.1, np.sqrt(unexpected), 0.04),
        "choice": _bumps(times, moves, (table["choice"] == "right").to_numpy(), 0.06),
        "prior": z[trial_of],
        "deviation": (z**2 - 1)[trial_of],
        "movement": np.tanh(latent[:, 0]),
    }
    trains = []
    for unit in described.to_dict("records"):
        walk = np.cumsum(rng.standard_normal(trials))
        log_rate = (
            sum(unit[name] * signal for name, signal in signals.items())
            + unit["drift"] * ((walk - walk.mean()) / walk.std())[trial_of]
        )
        spikes = np.repeat(times, rng.poisson(unit["rate"] * _STEP * np.exp(log_rate)))
        trains.append(spikes + _STEP * rng.random(len(spikes)))
    pose = latent[::4] * [3, 2, 1] @ rng.standard_normal((3, 22)) + 0.3 * rng.standard_normal(
        (len(times[::4]), 22)
    )
    pupil = _bumps(times, onsets + 1.4, 0.5 + pupil_surprise * unexpected, 0.3) + 0.5 * latent[:, 2]
    series = {"pose": (times[::4], pose.astype(np.float32)), "pupil": (times[::4], pupil[::4])}
    planted = described.rename(columns=lambda name: name if name == "region" else f"true_{name}")
    return convert_spikes(
        trains,
        table,
        output,
        units=planted,
        series=series,
        simulated="synthetic recording",
        task="biased_blocks",
        **options,
    )
