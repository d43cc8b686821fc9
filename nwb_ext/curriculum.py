"""Following one subject through a task's curriculum, session by session."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pandas as pd

from .criteria import Trials, measure
from .labels import is_among
from .scoring import scored_column, scores
from .task import Criterion, Stage, Task

STATED, LOGGED, INFERRED, UNKNOWN = "stated", "logged", "inferred", "unknown"
_DAYS = {"Y": 365.25, "M": 30.44, "W": 7, "D": 1}


@dataclass
class Standing:
    """Where a subject stood at the end of one session.

    `checks` holds each criterion that was evaluated, with the stage or milestone it belongs to and its value.
    """

    stage: str = ""
    source: str = UNKNOWN
    trial_stages: np.ndarray | None = None
    n_trials: int = 0
    fraction_correct: float = np.nan
    rule_met: bool = False
    milestones: tuple[str, ...] = ()
    checks: list[tuple[str, Criterion, float]] = field(default_factory=list)

    @property
    def status(self) -> str:
        return self.milestones[-1] if self.milestones else ""


def age_in_days(age: str | None) -> float:
    """The lower bound of an ISO 8601 age."""
    return sum(
        float(n) * _DAYS[unit] for n, unit in re.findall(r"([\d.]+)([YMWD])", re.split("[/T]", age or "")[0])
    )


def session_order(start: datetime | None, age: str | None, sequence: float, name: str) -> tuple[object, ...]:
    """Sorts a subject's sessions: by date, else by age, else as the source numbers or names them."""
    natural = [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name))]
    return (start.timestamp() if start else -np.inf, age_in_days(age), sequence, natural)


def _columns(trials: pd.DataFrame, task: Task | None) -> dict[str, np.ndarray]:
    """The columns that the task's rules and stages can refer to."""
    names = {"start_time", "trial_type", "stimulus", "choice", "rewarded", "prior", "reaction_time", "stage"}
    if task:
        stages = [stage for stages in task.curricula.values() for stage in stages]
        criteria = [c for stage in stages for c in stage.advance] + [
            c for m in task.milestones for c in m.criteria
        ]
        names |= {name for c in criteria for name in (*c.where, c.per or "")}
        names |= {name for stage in stages for name in (*stage.values, *stage.marks)}
    columns = {"start_time": np.empty(0)} | {
        name: trials[name].to_numpy() for name in names if name in trials
    }
    scored = scored_column(trials)
    correct = scores(trials[scored]) if scored else None
    return columns if correct is None else columns | {"correct": correct}


def _allowed(stage: Stage, task: Task) -> dict[str, list[str]]:
    block = stage.block or task.block
    return stage.values or ({"trial_type": list(dict.fromkeys(block.trials))} if block else {})


def _fits(stage: Stage, task: Task, trials: Trials) -> np.ndarray:
    """Which trials could be of this stage. Probes and trials whose value is unknown could be of any."""
    allowed, probes = _allowed(stage, task), [name for name, kind in task.trial_types.items() if kind.probe]
    fits = np.full(len(trials["start_time"]), bool(allowed) and all(name in trials for name in allowed))
    for name in allowed.keys() & trials.keys():
        fits &= is_among(trials[name], [*allowed[name], "", *probes]) | pd.isna(trials[name])
    return fits


def _infer(
    stages: list[Stage], task: Task, trials: Trials, last: int | None, rule_met: bool
) -> np.ndarray | None:
    """Each trial's stage, as an index: from the trials' values, and from the rules where stages look alike."""
    fits = np.array([_fits(stage, task, trials) for stage in stages])
    for index, stage in enumerate(stages):
        fits[index] &= all(
            name in trials and is_among(trials[name], marks).any() for name, marks in stage.marks.items()
        )
    looseness = [(not stage.marks, sum(map(len, _allowed(stage, task).values()))) for stage in stages]
    expected = (last or 0) + rule_met
    # The last stretch that one stage explains decides; what comes before it may be of another stage.
    reach = np.where(fits.all(axis=1), fits.shape[1], np.argmin(fits[:, ::-1], axis=1))
    if not reach.max():
        return None
    final = min(
        np.flatnonzero(reach == reach.max()), key=lambda i: (looseness[i], i < expected, abs(i - expected))
    )
    passing = [i for i in range(final) if stages[i].ends_within_session]
    indices = np.full(fits.shape[1], final)
    if opening := fits.shape[1] - reach.max():
        earlier = [i for i in passing if fits[i, :opening].all()]
        if not earlier:
            return None
        indices[:opening] = earlier[-1]
    elif last in passing:
        # A stage lasts until the first trial that it does not allow.
        for index in reversed([i for i in passing if i >= last]):
            indices[: np.argmin(fits[index])] = index
    return indices


def _holds(
    owner: str, criteria: list[Criterion], sessions: Sequence[Trials], standing: Standing, thorough: bool
) -> bool:
    met = bool(criteria)
    for criterion in criteria:
        if met or thorough:
            standing.checks.append((owner, criterion, value := measure(criterion, sessions)))
            met &= criterion.holds(value)
    return met


def track(
    task: Task | None,
    curriculum: str | None,
    sessions: Iterable[tuple[pd.DataFrame, str | None]],
    *,
    thorough: bool = False,
) -> list[Standing]:
    """The standing after each of a subject's sessions, given in order as (trials, stated stage).

    A stated stage wins over a `stage` column of the trials, and that over inference. Unless `thorough`,
    criteria are evaluated only as far as the verdict needs.
    """
    stages = task.curriculum(curriculum)[1] if task and task.curricula else []
    index_of = {stage.name: index for index, stage in enumerate(stages)}
    standings: list[Standing] = []
    history: list[Trials] = []
    by_stage: dict[str, list[Trials]] = {}
    known = Standing()
    for frame, stated in sessions:
        trials, standing = _columns(frame, task), Standing(n_trials=len(frame))
        if stated:
            standing.source, standing.stage, trials["stage"] = (
                STATED,
                stated,
                np.full(len(frame), stated, dtype=object),
            )
        elif "stage" in trials and (named := [name for name in trials["stage"] if name]):
            standing.source, standing.stage = LOGGED, named[-1]
        elif task and stages and len(frame):
            indices = _infer(stages, task, trials, index_of.get(known.stage), known.rule_met)
            if indices is not None:
                trials["stage"] = np.array(list(index_of), dtype=object)[indices]
                standing.source, standing.stage = INFERRED, trials["stage"][-1]
        standing.trial_stages = trials.get("stage")
        if "correct" in trials:
            standing.fraction_correct = float(np.nanmean(trials["correct"]))

        for name in (name for name in pd.unique(trials.get("stage", np.empty(0))) if name in index_of):
            rows = trials["stage"] == name
            by_stage.setdefault(name, []).append({column: values[rows] for column, values in trials.items()})
            met = _holds(name, stages[index_of[name]].advance, by_stage[name], standing, thorough)
            standing.rule_met = met if name == standing.stage else standing.rule_met
        history.append(trials)
        reached = standings[-1].milestones if standings else ()
        standing.milestones = tuple(
            milestone.name
            for milestone in (task.milestones if task else [])
            if milestone.name in reached
            or _holds(milestone.name, milestone.criteria, history, standing, thorough)
        )
        standings.append(standing)
        known = standing if standing.stage else known
    return standings
