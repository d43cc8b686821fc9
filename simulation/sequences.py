"""The order of trials that a task's block rule gives."""

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError
from trialwise.task import Block, Stage, Task


def block_lengths(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The lengths that a biased block can have, and the probability of each."""
    assert block.length_range and block.length_scale
    lengths = np.arange(block.length_range[0], block.length_range[1] + 1)
    weights = np.exp(-(lengths - lengths[0]) / block.length_scale)
    return lengths, weights / weights.sum()


def draw_priors(block: Block, n_trials: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's block number, and its probability of the first trial type, under a biased block rule."""
    lengths, chances = block_lengths(block)
    drawn = rng.choice(lengths, n_trials // max(lengths[0], 1) + 1, p=chances)
    priors = np.roll(block.priors, rng.integers(len(block.priors)))[np.arange(len(drawn)) % len(block.priors)]
    if block.unbiased_trials:
        drawn, priors = np.r_[block.unbiased_trials, drawn], np.r_[0.5, priors]
    numbers = np.searchsorted(np.cumsum(drawn), np.arange(n_trials), side="right")
    return numbers, priors[numbers]


def draw_columns(task: Task, stage: Stage, n_trials: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """`trial_type`, the task's variables and, where they apply, `block`, `prior` and a signed `stimulus`."""
    block = stage.block
    assert block
    if n_trials < 1:
        raise TrialwiseError(f"The number of trials must be 1 or more, not {n_trials}.")
    names, columns = np.array(block.trials, dtype=object), {}
    if block.kind == "biased":
        columns["block"], columns["prior"] = draw_priors(block, n_trials, rng)
        picks = (rng.random(n_trials) >= columns["prior"]).astype(int)
    elif block.kind == "random":
        picks = rng.integers(len(names), size=n_trials)
    else:
        picks = rng.random((-(-n_trials // len(names)), len(names))).argsort().ravel()[:n_trials]
        columns["block"] = np.arange(n_trials) // len(names)
    return with_variables(task, stage, {"trial_type": names[picks]} | columns, rng)


def with_variables(
    task: Task, stage: Stage, columns: dict[str, np.ndarray], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """With two choices and one variable, `stimulus` is that variable, positive where the second is correct."""
    types = columns["trial_type"]
    drawn = {
        name: rng.choice(np.array(stage.values.get(name, values), dtype=float), len(types))
        for name, values in task.variables.items()
    }
    if len(drawn) == 1 and len(task.choices) == 2:
        second = np.array([task.trial_types[name].correct_choice == task.choices[1] for name in types])
        drawn["stimulus"] = np.where(second, 1, -1) * next(iter(drawn.values())) + 0.0
    return columns | drawn


def draw_sequence(task: Task, stage: Stage, n_trials: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(draw_columns(task, stage, n_trials, rng)).assign(stage=stage.name)
