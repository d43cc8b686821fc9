"""Task files: trial types, blocks and curricula as data."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .documents import Model, read_yaml, validate
from .errors import TrialwiseError, listing

NO_CHOICE = "none"
MAX_BLOCK_TRIALS = 100_000

#: The outcomes that every task shares: whether each counts as correct, and its meaning.
OUTCOMES = {
    "correct": (True, "The subject made the correct choice."),
    "error": (False, "The subject made a wrong choice."),
    "no_response": (False, "The subject made no choice where one was due."),
    "hit": (True, "The subject responded on a go trial."),
    "miss": (False, "The subject did not respond properly on a go trial."),
    "false_alarm": (False, "The subject responded on a no-go trial."),
    "correct_rejection": (True, "The subject withheld its response on a no-go trial."),
}


class Stimulus(Model):
    """A stimulus that is on for a fixed span, in seconds from the trial's start.

    Its input to a network is `level`, times the trial's value of the variable `scaled_by`.
    """

    name: str
    channel: str
    start: float = Field(ge=0)
    duration: float = Field(gt=0)
    level: float = 1
    scaled_by: str | None = None


class TrialType(Model):
    """`target` is the part of the response window in which a network is taught to respond; all by default."""

    description: str = ""
    correct_choice: str | None = None
    stimuli: list[Stimulus] = []
    response_window: tuple[float, float] | None = None
    target: tuple[float, float] | None = None
    probe: bool = False


class Block(Model):
    """How trial types follow one another.

    `shuffled` repeats `trials` in a new order each time, and `random` draws from them independently.
    `biased` draws the first of two `trials` with a probability that switches between `priors`.
    """

    kind: Literal["shuffled", "random", "biased"] = "shuffled"
    trials: list[str] = Field(min_length=1)
    priors: list[Annotated[float, Field(ge=0, le=1)]] = []
    unbiased_trials: int = Field(0, ge=0, le=MAX_BLOCK_TRIALS)
    length_scale: float | None = Field(None, gt=0)
    length_range: tuple[int, int] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        described = len(self.trials) == 2 and self.priors and self.length_scale and self.length_range
        if self.kind == "biased" and not described:
            raise ValueError("a biased block needs two trials, priors, length_scale and length_range")
        if self.length_range and not 1 <= self.length_range[0] <= self.length_range[1] <= MAX_BLOCK_TRIALS:
            raise ValueError(f"length_range must rise from 1 or more to at most {MAX_BLOCK_TRIALS:,}")
        return self


class Criterion(Model):
    """One condition of an advancement rule: a measure of some trials, against a bound."""

    measure: Literal[
        "trials", "correct", "rewarded", "responded", "streak", "reaction_time",
        "bias", "threshold", "lapse", "bias_shift",
    ]  # fmt: skip
    where: dict[str, list[str]] = {}
    per: str | None = None
    last_trials: int | None = Field(None, gt=0)
    sessions: int = Field(1, gt=0)
    pooled: bool = False
    above: float | None = None
    at_least: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _one_bound(self) -> Self:
        if [self.above, self.at_least, self.below].count(None) != 2:
            raise ValueError("give exactly one of above, at_least and below")
        return self

    def holds(self, value: float) -> bool:
        if self.below is not None:
            return value < self.below
        return value > self.above if self.above is not None else value >= (self.at_least or 0)

    def __str__(self) -> str:
        bounds = {">": self.above, ">=": self.at_least, "<": self.below}
        words = [f"{self.measure} {sign} {bound:g}" for sign, bound in bounds.items() if bound is not None]
        words += [f"where {column} is {' or '.join(values)}" for column, values in self.where.items()]
        if self.per:
            words.append(f"for each {self.per}")
        if self.last_trials:
            words.append(f"over the last {self.last_trials} trials")
        if self.sessions > 1:
            words.append(f"{'over' if self.pooled else 'in each of'} the last {self.sessions} sessions")
        return " ".join(words)


class Stage(Model):
    """A stage of training. The subject leaves it once every criterion of `advance` holds.

    A session can be of this stage if its trial columns hold only the `values` listed (by default, the trial
    types of the block), and at least one of the `marks` if there are any. A network spends a `share` of its
    training here, relative to the other stages.
    """

    name: str
    description: str = ""
    block: Block | None = None
    values: dict[str, list[str]] = {}
    marks: dict[str, list[str]] = {}
    advance: list[Criterion] = []
    ends_within_session: bool = False
    share: float = Field(1, ge=0)


class Milestone(Model):
    """A standard of performance, reached in the first session after which every criterion holds."""

    name: str
    description: str = ""
    criteria: list[Criterion] = Field(min_length=1)


class ForNetworks(Model):
    """What differs when a network does the task: the trials' timing, and the defaults of its training."""

    trial_duration: float | None = Field(None, gt=0)
    trial_types: dict[str, TrialType] = {}
    settings: dict[str, str] = {}
    recorded_trials: int = Field(100, gt=0)


class Task(Model):
    """A task file. See `load_task`."""

    name: str
    description: str = ""
    reference: str = ""
    choices: list[str] = Field(min_length=1)
    trial_duration: float | None = Field(None, gt=0)
    trial_types: dict[str, TrialType] = Field(min_length=1)
    variables: dict[str, list[float]] = {}
    block: Block | None = None
    curricula: dict[str, list[Stage]] = {}
    milestones: list[Milestone] = []
    network: ForNetworks = ForNetworks()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, kind in self.trial_types.items():
            if kind.correct_choice not in (None, NO_CHOICE, *self.choices):
                raise ValueError(f"trial type {name}: '{kind.correct_choice}' is not among the choices")
            if kind.response_window and kind.response_window[0] >= kind.response_window[1]:
                raise ValueError(f"trial type {name}: the response window must end after it starts")
        for name, kind in [*self.trial_types.items(), *self.network.trial_types.items()]:
            if name not in self.trial_types:
                raise ValueError(f"network.trial_types has {name}, which trial_types does not define")
            if kind.target and kind.target[0] >= kind.target[1]:
                raise ValueError(f"trial type {name}: the target must end after it starts")
            if unknown := {
                s.scaled_by for s in kind.stimuli if s.scaled_by and not self.variables.get(s.scaled_by)
            }:
                raise ValueError(f"trial type {name}: list the values of {listing(unknown)} under variables")
        blocks = [self.block]
        for name, stages in self.curricula.items():
            if not stages or len({stage.name for stage in stages}) < len(stages):
                raise ValueError(f"curriculum {name}: give one or more stages, each with a name of its own")
            blocks += [stage.block for stage in stages]
        unknown = {name for block in blocks if block for name in block.trials} - set(self.trial_types)
        if unknown:
            raise ValueError(f"a block uses {listing(sorted(unknown))}, which trial_types does not define")
        return self

    def curriculum(self, name: str | None = None) -> tuple[str, list[Stage]]:
        """The name and stages of a curriculum; by default the first in the file."""
        name = name or next(iter(self.curricula), "")
        if name not in self.curricula:
            raise TrialwiseError(
                f"Task {self.name} has no curriculum '{name}'. It has: {listing(self.curricula)}."
            )
        return name, self.curricula[name]

    def stage(self, name: str | None = None, curriculum: str | None = None) -> Stage:
        """A stage with its block filled in; by default the last. A task without curricula has the one stage 'task'."""
        stages = self.curriculum(curriculum)[1] if self.curricula else [Stage(name="task")]
        named = {stage.name: stage for stage in stages}
        if name and name not in named:
            raise TrialwiseError(f"Task {self.name} has no stage '{name}'. It has: {listing(named)}.")
        stage = named[name] if name else stages[-1]
        usual = [name for name, kind in self.trial_types.items() if not kind.probe] or list(self.trial_types)
        return stage.model_copy(update={"block": stage.block or self.block or Block(trials=usual)})

    def outcome(self, trial_type: str, choice: str) -> str:
        """The outcome of a choice on a trial type, or '' where no choice is the correct one."""
        correct = self.trial_types[trial_type].correct_choice if trial_type in self.trial_types else None
        if correct is None or choice not in (NO_CHOICE, *self.choices):
            return ""
        if correct == NO_CHOICE:
            return "correct_rejection" if choice == NO_CHOICE else "false_alarm"
        if len(self.choices) == 1:
            return "hit" if choice == correct else "miss"
        return "correct" if choice == correct else "no_response" if choice == NO_CHOICE else "error"


def load_task(task: str | Path | Task) -> Task:
    """Load a task by its built-in name or from a YAML file."""
    if isinstance(task, Task):
        return task
    built_in = {path.stem: path for path in Path(str(files("trialwise.spec.tasks"))).glob("*.yaml")}
    path = built_in.get(str(task).lower(), Path(task))
    if not os.path.isfile(path):  # noqa: PTH113 - Path's raises on a long name
        raise TrialwiseError(
            f"{task}: no such task. Name a task file, or one of {listing(sorted(built_in))}."
        )
    return validate(Task, read_yaml(path), path)
