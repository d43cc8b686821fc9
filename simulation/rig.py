"""A synthetic rig: a mouse doing the tDNMS task, recorded by three devices whose clocks disagree."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.safe_write import refuse_existing, staged_folder
from trialwise.task import NO_CHOICE, Task, load_task

from .rig_files import spike_shape, write_bpod, write_imec, write_nidq, write_phy

PROBE_RATE, NIDQ_RATE = 30000.0, 25000.0
_BPOD_TICK = 1e-4
_PULSE_SECONDS = 0.01
_BLOCK = 300_000
_RUN, _LOG = Path("demo_g0"), "demo_tDNMS_20260302_140500.mat"
_BINARY, _PHY = _RUN / "demo_g0_imec0/demo_g0_t0.imec0.ap.bin", _RUN / "demo_g0_imec0/kilosort4"
_CONFIG = """\
timezone: America/Denver
task: tdnms
stage: full_task
subject: {id: demo, species: Mus musculus, sex: U, age: P90D, description: A simulated mouse.}
behavior:
  columns:
    trial_type: {column: TrialTypes, values: {1: SS, 2: SL, 3: LS}}
    choice: {events: {Port1In: lick}, during: Response, default: none}
    rewarded: {states: [Reward]}
    odor1_time: {states: [Odor1]}
    odor2_time: {states: [Odor2]}
    response_time: {events: [Port1In], during: Response}
  events: {Port1In: lick}
ephys:
  lines: {line0: sync_wave, line1: trial_pulse, line2: lick_sensor}
  locations: {imec0: ENTm}
"""


@dataclass
class Rig:
    """The files that `synthetic_rig` wrote, and the truth, in seconds from the probe's first sample."""

    folder: Path
    spikeglx: Path
    phy: Path
    log: Path
    config: Path
    trials: pd.DataFrame
    lick_times: np.ndarray
    spike_times: list[np.ndarray]
    preferred_times: np.ndarray  # when in the trial each unit fires most
    peak_channels: np.ndarray


def _play_trial(
    task: Task, name: str, rng: np.random.Generator
) -> tuple[dict[str, Any], np.ndarray, dict[str, Any]]:
    """One trial's states and licks in seconds from its start, and its row of the truth."""
    kind = task.trial_types[name]
    _, first, second = kind.stimuli
    opens, closes = kind.response_window or (0, 0)
    go = kind.correct_choice != NO_CHOICE
    responds = rng.random() < (0.85 if go else 0.25)
    licks = np.round(opens + rng.uniform(0.2, 1.2) + 0.14 * np.arange(rng.integers(4, 12) * responds), 4)
    answered = licks[0] if responds else closes
    resumes = answered + 0.05 * (go and responds)
    states = {
        "TrialStart": [0, _PULSE_SECONDS],
        "Light": [_PULSE_SECONDS, first.start],
        "Odor1": [first.start, first.start + first.duration],
        "Gap": [first.start + first.duration, second.start],
        "Odor2": [second.start, opens],
        "Response": [opens, answered],
        "Reward": [answered, resumes] if go and responds else [np.nan, np.nan],
        "ITI": [resumes, task.trial_duration],
    }
    choice = task.choices[0] if responds else NO_CHOICE
    truth = {
        "trial_type": name,
        "choice": choice,
        "outcome": task.outcome(name, choice),
        "rewarded": go and responds,
    }
    return {state: np.array(span, dtype=float) for state, span in states.items()}, licks, truth


def _fire(
    trials: pd.DataFrame, preferred: float, kind: str, duration: float, rng: np.random.Generator
) -> np.ndarray:
    """Poisson spikes at 2 Hz, plus a field around one moment of the trial that is strongest on one trial type."""
    counts = rng.poisson(np.where(trials["trial_type"] == kind, 40, 15))
    in_field = np.repeat(trials["start_time"].to_numpy(), counts) + rng.normal(preferred, 0.7, counts.sum())
    times = np.concatenate([rng.uniform(0, duration, rng.poisson(2 * duration)), in_field])
    return np.unique((times[(times > 0.01) & (times < duration - 0.01)] * PROBE_RATE).astype(np.int64))


def _pulsing(times: np.ndarray, rises: np.ndarray, width: float) -> np.ndarray:
    level = np.zeros(len(times), dtype=np.int16)
    for rise in rises[(rises > times[0] - width) & (rises <= times[-1])]:
        level[slice(*np.searchsorted(times, [rise, rise + width]))] = 1
    return level


def _sync_wave(times: np.ndarray) -> np.ndarray:
    return ((2 * (times + 0.7)).astype(np.int64) & 1).astype(np.int16)


def _probe_blocks(
    n_samples: int, trains: list[np.ndarray], peaks: np.ndarray, n_channels: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    noise = rng.normal(0, 5, (min(_BLOCK, n_samples), n_channels + 1)).astype(np.int16)
    shape = (50 * spike_shape()).astype(np.int16)
    for start in range(0, n_samples, _BLOCK):
        block = np.roll(noise, rng.integers(len(noise)), axis=0)[: n_samples - start]
        for train, channel in zip(trains, peaks, strict=True):
            own = train[(train >= start + 20) & (train < start + len(block) - 41)] - start
            block[own[:, None] + np.arange(-20, 41), channel] += shape
        block[:, -1] = _sync_wave((start + np.arange(len(block))) / PROBE_RATE) << 6
        yield block


def synthetic_rig(
    folder: str | Path,
    *,
    seed: int = 0,
    trials: int = 24,
    units: int = 12,
    n_channels: int = 8,
    drift_ppm: float = 100.0,
    lost_pulses: float = 0.05,
    spurious_pulses: int = 2,
    overwrite: bool = False,
) -> Rig:
    """Write a SpikeGLX run, its Kilosort output, a Bpod log and a config for them.

    Parameters
    ----------
    folder
        Where the files go. It must not exist, unless `overwrite`.
    drift_ppm
        How much faster than the probe's the Bpod's clock runs. The nidq's runs as much slower.
    lost_pulses
        The share of trial-start pulses that never reach the nidq, rounded up to whole pulses.
    spurious_pulses
        The number of extra pulses on the same line.
    """
    folder, rng, task = Path(folder), np.random.default_rng(seed), load_task("tdnms")
    if not overwrite:
        refuse_existing(folder)
    assert task.block and task.trial_duration
    names = np.concatenate([rng.permutation(task.block.trials) for _ in range(trials // 4 + 1)])[:trials]
    states, licks, rows = zip(*(_play_trial(task, str(name), rng) for name in names), strict=True)
    steps = task.trial_duration + rng.uniform(0.05, 0.8, trials)
    logged = np.round((rng.uniform(30, 900) + np.cumsum(steps)) / _BPOD_TICK) * _BPOD_TICK

    def true_time(bpod_time: np.ndarray) -> np.ndarray:
        return 2.5 + (bpod_time - logged[0]) / (1 + drift_ppm * 1e-6)

    truth = pd.DataFrame(rows).assign(
        start_time=true_time(logged), stop_time=true_time(logged + task.trial_duration)
    )
    lick_times = true_time(np.concatenate([start + own for start, own in zip(logged, licks, strict=True)]))
    duration = truth["stop_time"].iloc[-1] + 2
    preferred = np.linspace(1, 16, units)
    trains = [
        _fire(truth, moment, ("SS", "SL", "LS")[unit % 3], duration, rng)
        for unit, moment in enumerate(preferred)
    ]
    peaks = rng.integers(n_channels, size=units)

    probe_first = int(rng.integers(10**5, 10**6))
    kept = rng.permutation(trials)[int(np.ceil(lost_pulses * trials)) :]
    pulses = np.r_[truth["start_time"].to_numpy()[kept], rng.uniform(0, duration, spurious_pulses)]
    true_rate = NIDQ_RATE * (1 - drift_ppm * 1e-6)
    # The nidq began to acquire 3 ms after the probe, and its file opens 1 ms after the probe's.
    nidq_first = round((probe_first / PROBE_RATE - 0.002) * true_rate)

    def nidq_blocks() -> Iterator[np.ndarray]:
        n_samples = int(duration * true_rate)
        for start in range(0, n_samples, _BLOCK):
            times = 0.001 + np.arange(start, min(start + _BLOCK, n_samples)) / true_rate
            word = (
                _sync_wave(times)
                | _pulsing(times, pulses, _PULSE_SECONDS) << 1
                | _pulsing(times, lick_times, 0.04) << 2
            )
            yield word[:, None]

    with staged_folder(folder, overwrite=overwrite) as partial:
        blocks = _probe_blocks(int(duration * PROBE_RATE), trains, peaks, n_channels, rng)
        write_imec(partial / _BINARY, blocks, n_channels=n_channels, first_sample=probe_first)
        write_phy(
            partial / _PHY, trains, peak_channels=peaks, n_channels=n_channels, sorted_file=_BINARY.name
        )
        write_nidq(partial / _RUN / "demo_g0_t0.nidq.bin", nidq_blocks(), first_sample=nidq_first)
        write_bpod(
            partial / _LOG,
            logged,
            states,
            [{"Port1In": own} if len(own) else {} for own in licks],
            TrialTypes=np.array([("SS", "SL", "LS").index(name) + 1.0 for name in names]),
            TrialSettings=[{"GUI": {"RewardAmount": 5.0}}] * trials,
        )
        (partial / "config.yaml").write_text(_CONFIG)
    files = folder / _RUN, folder / _PHY, folder / _LOG, folder / "config.yaml"
    return Rig(folder, *files, truth, lick_times, [train / PROBE_RATE for train in trains], preferred, peaks)
