"""Learners and observers that play a task file, written as sessions."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.converters import convert
from trialwise.converters.records import Log, Simulated, ordinal_times
from trialwise.errors import TrialwiseError
from trialwise.task import Task, load_task

from ..sequences import draw_sequence
from . import learner
from .observer import History, Observer, Stimuli
from .variants import Variant

#: Gives each trial's choice, as an index of the task's choices, and any further columns.
Policy = Callable[[pd.DataFrame, np.ndarray, np.random.Generator], tuple[np.ndarray, dict[str, np.ndarray]]]


def _two_choices(task: str | Path | Task) -> Task:
    task = load_task(task)
    if len(task.choices) != 2:
        raise TrialwiseError(f"Task {task.name} must have two choices for an agent to play it.")
    return task


def played_trials(
    task: Task, stage: str | None, count: int, policy: Policy, rng: np.random.Generator
) -> pd.DataFrame:
    trials = draw_sequence(task, task.stage(stage), count, rng)
    due = np.array([task.trial_types[name].correct_choice for name in trials["trial_type"]])
    picks, columns = policy(trials, due[:, None] == np.array(task.choices), rng)
    choices = np.array(task.choices, dtype=object)[picks]
    outcomes = list(map(task.outcome, trials["trial_type"], choices))
    return trials.assign(choice=choices, outcome=outcomes, rewarded=choices == due, **columns)


def _write(
    task: Task, output: str | Path, kind: str, model: Variant, values: np.ndarray, policy: Policy, *,
    subject: str = "agent", fields: Mapping[str, Any] | None = None, sessions: int = 1, trials: int = 800,
    stage: str | None = None, seed: int = 0, overwrite: bool = False,
) -> list[Path]:  # fmt: skip
    stated = {"model": model.name} | {
        own.name: value for own, value in zip(model.parameters, values.tolist(), strict=True)
    }
    logs = []
    for number in range(1, sessions + 1):
        table = played_trials(
            task, stage, trials, policy, np.random.default_rng([seed, number, *subject.encode()])
        )
        times = pd.DataFrame(dict(zip(("start_time", "stop_time"), ordinal_times(trials), strict=True)))
        log = Log(
            f"a simulated {kind}",
            [Path(subject)],
            f"session{number}",
            times.join(table),
            ordinal=True,
            task=task,
        )
        log.sequence, log.subject, log.simulated = (
            number,
            {"id": subject, **(fields or {})},
            Simulated(kind, stated, seed=seed),
        )
        logs.append(log)
    return convert(logs, output, overwrite=overwrite).files


def play(
    task: str | Path | Task,
    output: str | Path,
    *,
    model: str = "a0bs1232",
    parameters: Mapping[str, float] | None = None,
    **options: Any,
) -> list[Path]:
    """Let a reinforcement learner play a task of two choices, starting afresh in each session, and write the sessions.

    Parameters
    ----------
    model, parameters
        As `rl_fit` names them.
    options
        `subject`, its `fields` such as a genotype, the number of `sessions` (1) and of `trials` in each (800), the
        `stage` (the last), `seed` and `overwrite`. Each subject's name gives it random numbers of its own.
    """
    own = learner.variant(model)
    values = own.values(parameters or {})

    def policy(
        trials: pd.DataFrame, pays: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        stimuli = pd.factorize(trials.get("stimulus", trials["trial_type"]))[0]
        blank = learner.Choices(np.column_stack([stimuli, 0 * stimuli, 0 * stimuli]))
        return blank.played(values, rng, pays.astype(float)).trials[:, 1], {}

    return _write(_two_choices(task), output, "reinforcement learner", own, values, policy, **options)


def observer_policy(observer: Observer, values: np.ndarray) -> Policy:
    def policy(
        trials: pd.DataFrame, pays: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if "stimulus" not in trials:
            raise TrialwiseError(
                "An observer needs a task with one variable, such as contrast, under variables."
            )
        imposed = trials["prior"].to_numpy() if "prior" in trials else np.full(len(trials), 0.5)
        history = History(
            pays[:, 0].astype(int), np.zeros(len(trials), int), imposed, np.arange(len(trials)) == 0
        )
        own = observer.played(Stimuli.of(history, trials["stimulus"].to_numpy()), values, rng)
        return 1 - own.choice, {"subjective_prior": observer.priors(own, values)}

    return policy


def observe(
    task: str | Path | Task,
    output: str | Path,
    *,
    model: str = "exp_bias",
    parameters: Mapping[str, float] | None = None,
    **options: Any,
) -> list[Path]:
    """Let an observer of `prior_fit` play a task. The options are those of `play`; `subjective_prior` is the truth."""
    own = Observer.named(model)
    values = own.variant.values(parameters or {})
    return _write(
        _two_choices(task), output, "observer", own.variant, values, observer_policy(own, values), **options
    )
