"""A task's trials as the inputs and targets of a network."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, bullets, listing
from trialwise.task import Stimulus, Task, TrialType, load_task

from .sequences import draw_columns, with_variables

MAX_BINS = 50_000_000
Seed = int | Sequence[int] | np.random.Generator


def timed_task(task: str | Path | Task) -> Task:
    """The task as a network meets it, or an error that lists what it lacks for that."""
    task = load_task(task)
    kinds = dict(task.trial_types)
    for name, own in task.network.trial_types.items():
        kinds[name] = kinds[name].model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
    duration = task.network.trial_duration or task.trial_duration
    problems = [] if duration else ["give the task a trial_duration"]
    if not any(kind.stimuli for kind in kinds.values()):
        problems.append("give its trial types timed stimuli")
    for name, kind in kinds.items():
        spans = [span for span in (kind.response_window, kind.target) if span]
        ends = [s.start + s.duration for s in kind.stimuli] + [span[1] for span in spans]
        if not spans and kind.correct_choice in task.choices:
            problems.append(f"give trial type {name} a response_window")
        if duration and (max(ends, default=0) > duration + 1e-9 or any(span[0] < 0 for span in spans)):
            problems.append(f"keep the stimuli and windows of {name} within the trial's {duration:g} s")
    if problems:
        raise TrialwiseError(bullets(f"A network cannot do task {task.name} yet. In its file:", problems))
    return task.model_copy(update={"trial_types": kinds, "trial_duration": duration})


def channels_of(task: Task) -> list[str]:
    """The names of a network's inputs, in the order in which the task file first uses them."""
    return list(dict.fromkeys(s.channel for kind in task.trial_types.values() for s in kind.stimuli))


def cues_of(kind: TrialType) -> list[Stimulus]:
    """The stimuli that inform the response: not one that marks the trial's start, nor one that follows."""
    opens = (kind.response_window or kind.target or (np.inf,))[0]
    before = sorted((s for s in kind.stimuli if s.start <= opens), key=lambda s: s.start)
    return [s for s in before if s.start > 0] or before


@dataclass
class Trials:
    """Trials back to back.

    Attributes
    ----------
    columns
        Per trial: its type, the task's variables and each stimulus's onset as `NAME_time`.
    inputs, targets
        float32 (bin, channel) and (bin, choice).
    windows
        (trial, 4), in bins from each trial's start: the last cue's onset, the opening of the response window,
        the end of the target, and the closing of the window.
    """

    task: Task
    bin_size: float
    columns: dict[str, Any]
    inputs: np.ndarray
    targets: np.ndarray
    windows: np.ndarray

    @property
    def channels(self) -> list[str]:
        return channels_of(self.task)

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns)

    def by_trial(self, values: np.ndarray) -> np.ndarray:
        """An array (bin, ...) as (trial, bin, ...)."""
        return values.reshape(len(self.windows), -1, *values.shape[1:])


def _spans(
    kind: TrialType, bin_size: float, durations: Mapping[str, float], onsets: Mapping[str, float]
) -> dict[int, tuple[int, int]]:
    """Each stimulus's bins, by its place in the list. A cue that is longer or later delays those after it."""
    spans, delay, cues = {}, 0.0, cues_of(kind)
    for index, own in sorted(enumerate(kind.stimuli), key=lambda pair: pair[1].start):
        start, duration = onsets.get(own.name, own.start + delay), durations.get(own.name, own.duration)
        if own in cues:
            delay = start + duration - own.start - own.duration
        first = round(start / bin_size)
        spans[index] = first, max(round((start + duration) / bin_size), first + 1)
    return spans


def _jittered(
    spans: dict[int, tuple[int, int]], cues: list[int], width: float, rng: np.random.Generator
) -> dict[int, tuple[int, int]]:
    """Each edge of the cues moves by a uniform [-width / 2, 3 width / 2] bins; lengths are then cut to whole bins."""
    edges = np.array([spans[cue] for cue in cues]).ravel()
    order = np.argsort(edges, kind="stable")
    lengths = np.diff(edges[order] + rng.uniform(-width / 2, 1.5 * width, len(edges)), prepend=0).astype(int)
    edges[order] = np.cumsum(np.maximum(lengths, order % 2))
    return spans | {cue: (int(a), int(b)) for cue, (a, b) in zip(cues, edges.reshape(-1, 2), strict=True)}


def render(
    task: Task,
    columns: dict[str, Any],
    rng: np.random.Generator,
    *,
    bin_size: float,
    input_noise: float,
    jitter: float = 0,
    durations: Mapping[str, float] | None = None,
    onsets: Mapping[str, float] | None = None,
    omit: Collection[str] = (),
) -> Trials:
    """The trials that `columns` describes, for a task that `timed_task` gave."""
    types, channels = columns["trial_type"], channels_of(task)
    n_bins = round((task.trial_duration or 0) / bin_size)
    inputs = np.zeros((len(types), n_bins, len(channels)), np.float32)
    targets = np.zeros((len(types), n_bins, len(task.choices)), np.float32)
    windows = np.zeros((len(types), 4), int)
    starts = np.arange(len(types) + 1) * n_bins * bin_size
    times: dict[str, np.ndarray] = {}
    for name in dict.fromkeys(types):
        kind, rows = task.trial_types[name], np.flatnonzero(types == name)
        usual, planned = _spans(kind, bin_size, {}, {}), _spans(kind, bin_size, durations or {}, onsets or {})
        cues = [kind.stimuli.index(cue) for cue in cues_of(kind)]
        window = kind.response_window or kind.target or (0, n_bins * bin_size)
        for own in rows[:, None] if jitter and cues else [rows]:
            spans = _jittered(planned, cues, jitter / bin_size, rng) if jitter and cues else planned
            for index, stimulus in enumerate(kind.stimuli):
                if stimulus.name not in omit:
                    first, last = spans[index]
                    scale = columns[stimulus.scaled_by][own, None] if stimulus.scaled_by else 1
                    inputs[own, first:last, channels.index(stimulus.channel)] += stimulus.level * scale
                    onset = times.setdefault(f"{stimulus.name}_time", np.full(len(types), np.nan))
                    onset[own] = np.fmin(onset[own], starts[own] + first * bin_size)
            delay = spans[cues[-1]][1] - usual[cues[-1]][1] if cues else 0
            edges = np.round(np.array([*window, *(kind.target or window)]) / bin_size).astype(int) + delay
            opens, closes, first, last = edges.clip(0, n_bins)
            windows[own] = (
                min(spans[cues[-1]][0] if cues else 0, opens - 1),
                min(opens, n_bins - 1),
                last,
                closes,
            )
            if kind.correct_choice in task.choices:
                targets[own, first : max(last, first + 1), task.choices.index(kind.correct_choice)] = 1
    inputs += np.float32(input_noise) * rng.standard_normal(inputs.shape, np.float32)
    columns = {"start_time": starts[:-1], "stop_time": starts[1:]} | columns | times
    flat = (values.reshape(-1, values.shape[2]) for values in (inputs, targets))
    return Trials(task, bin_size, columns, next(flat), next(flat), windows)


def generate_trials(
    task: str | Path | Task,
    trials: int | Sequence[str] = 100,
    *,
    stage: str | None = None,
    curriculum: str | None = None,
    probes: Sequence[str] = (),
    bin_size: float = 0.1,
    input_noise: float = 0.15,
    jitter: float = 0,
    durations: Mapping[str, float] | None = None,
    onsets: Mapping[str, float] | None = None,
    omit: Collection[str] = (),
    seed: Seed = 0,
) -> Trials:
    """Trials of any task with timed stimuli.

    Parameters
    ----------
    trials
        How many to draw by the stage's block rule, or their types in order.
    stage, curriculum
        By default, the last stage of the task's first curriculum.
    probes
        Trial types to add to each block.
    input_noise
        The standard deviation of the Gaussian noise on every input.
    jitter
        Each edge of each cue moves by a uniform amount between -jitter / 2 and 3 jitter / 2 seconds.
    durations, onsets
        Seconds by stimulus name, in place of the task's. Later stimuli and the response window move along.
    omit
        Names of stimuli to leave out. The others stay in place.
    """
    task, rng = timed_task(task), np.random.default_rng(seed)
    own = task.stage(stage, curriculum)
    assert own.block and task.trial_duration
    named = [trials] if isinstance(trials, str) else list(trials) if np.ndim(trials) else []  # type: ignore[arg-type]
    stimuli = dict.fromkeys(s.name for kind in task.trial_types.values() for s in kind.stimuli)
    for what, given, known in (
        ("trial type", [*named, *probes], task.trial_types),
        ("stimulus", [*(durations or ()), *(onsets or ()), *omit], stimuli),
    ):
        if unknown := [name for name in given if name not in known]:
            raise TrialwiseError(
                f"Task {task.name} has no {what} {listing(unknown)}. It has: {listing(known)}."
            )
    count = len(named) if np.ndim(trials) or named else int(trials)  # type: ignore[arg-type]
    if not (0 < bin_size <= task.trial_duration / 2 and count * task.trial_duration / bin_size <= MAX_BINS):
        raise TrialwiseError(f"Trials must have two bins or more each, and at most {MAX_BINS:,} together.")
    if min(input_noise, jitter, *(durations or {}).values(), *(onsets or {}).values()) < 0:
        raise TrialwiseError("Noise, jitter, durations and onsets cannot be negative.")
    if probes and own.block.kind == "biased":
        raise TrialwiseError("Probes cannot join a biased block. List the trial types in order instead.")
    own.block = own.block.model_copy(update={"trials": [*own.block.trials, *probes]})
    columns = (
        with_variables(task, own, {"trial_type": np.array(named, dtype=object)}, rng)
        if named
        else draw_columns(task, own, count, rng)
    )
    return render(
        task, columns | {"stage": np.full(count, own.name, dtype=object)}, rng,
        bin_size=bin_size, input_noise=input_noise, jitter=jitter, durations=durations, onsets=onsets, omit=omit,
    )  # fmt: skip
