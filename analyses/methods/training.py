"""Where each subject stands in its curriculum, and how long it took to get there."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.cohort import by_subject, in_turn, tracking_input
from trialwise.curriculum import Standing, age_in_days, track
from trialwise.errors import TrialwiseError
from trialwise.session import Session
from trialwise.task import Task, load_task

from ..conditions import identity
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _courses(
    sessions: list[Session], task: str | None, thorough: bool = False
) -> Iterator[tuple[Task, str | None, list[Session], list[Standing]]]:
    """Each subject's sessions of each task, tracked afresh so that the result fits the sessions given."""
    stated = load_task(task) if task else None
    for own in by_subject(sessions).values():
        courses: dict[str, list[Session]] = {}
        inputs = {}
        for session in in_turn(own):
            if not (rules := stated or session.task) or not (rules.curricula or rules.milestones):
                raise TrialwiseError(
                    f"{session.path}: it has no task with a curriculum. Give one with --task."
                )
            courses.setdefault(rules.name, []).append(session)
            inputs[session] = tracking_input(session)
        for course in courses.values():
            rules = stated or course[-1].task
            assert rules
            name = course[-1].curriculum.get("curriculum_name")
            name = name if name in rules.curricula else None
            yield rules, name, course, track(rules, name, map(inputs.__getitem__, course), thorough=thorough)


def _goals(task: Task, curriculum: str | None) -> tuple[list[str], list[str]]:
    stages = task.curriculum(curriculum)[1] if task.curricula else []
    return [stage.name for stage in stages], [milestone.name for milestone in task.milestones]


@analysis("Curriculum")
def curriculum(sessions: list[Session], *, task: str | None = None) -> Result:
    """Each subject's stage and status after every session, as a timeline.

    `rule_met` says whether the stage's advancement rule held. `status` is the last milestone reached.

    Parameters
    ----------
    task
        A task to use in place of the one in the files.
    """
    rows = []
    order: dict[str, None] = {}
    for rules, name, course, standings in _courses(sessions, task):
        order |= dict.fromkeys(_goals(rules, name)[0])
        for day, (session, s) in enumerate(zip(course, standings, strict=True), 1):
            date = session.start_time.date().isoformat() if session.start_time else ""
            rows.append(
                identity(session)
                | {
                    "day": day,
                    "date": date,
                    "stage": s.stage,
                    "stage_source": s.source,
                    "rule_met": s.rule_met,
                }
                | {"status": s.status, "n_trials": s.n_trials, "fraction_correct": s.fraction_correct}
            )
    return Result(pd.DataFrame(rows), _draw_timeline, parameters={"stages": list(order)})


def _draw_timeline(result: Result, figure: "Figure") -> None:
    from ..figures import colours, shared_legend

    table, axes = result.table, figure.subplots()
    stages = table["stage"].replace("", "unknown")
    palette = colours(name for name in [*result.parameters["stages"], *stages] if name in set(stages))
    rows, subjects = pd.factorize(table["subject"])
    figure.set_size_inches(8, float(np.clip(1.3 + 0.22 * len(subjects), 2.4, 20)))
    axes.barh(rows, 0.9, 0.75, table["day"] - 0.45, color=[palette[stage] for stage in stages])
    reached = (table["status"] != "") & (table["status"] != table.groupby("subject")["status"].shift())
    for marker, (status, own) in zip(
        "o*^sDv" * 9, table[reached].groupby("status", sort=False), strict=False
    ):
        axes.plot(own["day"], rows[own.index], marker, mfc="white", mec="black", mew=0.6, label=status)
    if reached.any():
        figure.legend(loc="outside right lower", title="reached")
    axes.set_yticks(range(len(subjects)), subjects)
    axes.set(xlabel="Day", ylim=(len(subjects) - 0.4, -0.6))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    shared_legend(figure, palette, "stage", least=1)


def _days_between(first: Session, last: Session) -> float:
    if first.start_time and last.start_time:
        return (last.start_time.date() - first.start_time.date()).days
    ages = [age_in_days(session.subject_info.get("age")) for session in (first, last)]
    return ages[1] - ages[0] if ages[1] > ages[0] or first is last else np.nan


@analysis("Training time")
def training_time(sessions: list[Session], *, task: str | None = None) -> Result:
    """The sessions, trials and days that each subject took to enter each stage and to reach each milestone.

    A task's first milestone is proficiency. Where `reached` is false the figures are those so far, a lower bound.

    Parameters
    ----------
    task
        A task to use in place of the one in the files.
    """
    rows = []
    for rules, name, course, standings in _courses(sessions, task):
        stages, milestones = _goals(rules, name)
        entered = [{s.stage, *(() if s.trial_stages is None else s.trial_stages)} for s in standings]
        for kind, goal in [
            *(("stage", stage) for stage in stages),
            *(("milestone", own) for own in milestones),
        ]:
            held = [
                goal in (seen if kind == "stage" else s.milestones)
                for seen, s in zip(entered, standings, strict=True)
            ]
            count = held.index(True) + 1 if any(held) else len(course)
            rows.append(
                {
                    "subject": course[0].subject,
                    "goal": goal,
                    "kind": kind,
                    "reached": any(held),
                    "n_sessions": count,
                }
                | {
                    "n_trials": sum(s.n_trials for s in standings[:count]),
                    "n_days": _days_between(course[0], course[count - 1]),
                }
            )
    table = pd.DataFrame(rows)
    if not table["reached"].any() or max(table["n_sessions"]) < 2:
        raise TrialwiseError(
            f"{sessions[0].path}: it takes several sessions of a subject, and a stage or milestone reached."
        )
    return Result(table, _draw_time)


def _draw_time(result: Result, figure: "Figure") -> None:
    from ..figures import colours, shared_legend

    table, axes, group = result.table[result.table["reached"]], figure.subplots(), result.parameters["group"]
    labels = table[group].astype(str) if group else pd.Series("all", index=table.index)
    palette, goals = (
        colours(labels),
        [goal for goal in result.table["goal"].unique() if goal in set(table["goal"])],
    )
    for y, goal in enumerate(goals):
        own = labels[table["goal"] == goal].sort_values()
        places = y + np.linspace(-0.35, 0.35, len(own) + 2)[1:-1]
        axes.scatter(table["n_sessions"][own.index], places, s=14, c=[palette[label] for label in own])
    axes.set_yticks(range(len(goals)), goals)
    axes.set(
        xlabel="Sessions until reached",
        xlim=(0, None),
        ylim=(len(goals) - 0.5, -0.5),
        title="One point per subject",
    )
    shared_legend(figure, palette, group)


@analysis("Criteria")
def criteria(sessions: list[Session], *, task: str | None = None) -> Result:
    """When each subject first met each criterion of its stages' rules and of the milestones.

    `value` is the measure on that day or, if it was never met, on the last day that it was tested.

    Parameters
    ----------
    task
        A task to use in place of the one in the files.
    """
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for _, _, course, standings in _courses(sessions, task, thorough=True):
        for day, (session, standing) in enumerate(zip(course, standings, strict=True), 1):
            for goal, criterion, value in standing.checks:
                key = (session.subject, goal, str(criterion))
                if not rows.get(key, {}).get("met"):
                    row = {
                        "goal": goal,
                        "criterion": key[2],
                        "met": criterion.holds(value),
                        "day": day,
                        "value": value,
                    }
                    rows[key] = identity(session) | row
    table = pd.DataFrame(rows.values())
    if table.empty or table["day"].max() < 2:
        raise TrialwiseError(
            f"{sessions[0].path}: it takes several sessions of a subject in a stage that has a rule."
        )
    return Result(table, _draw_criteria)


def _draw_criteria(result: Result, figure: "Figure") -> None:
    from ..figures import PALETTE

    table, axes = result.table, figure.subplots()
    table = table.iloc[np.argsort(pd.factorize(table["goal"])[0], kind="stable")]
    rows, names = pd.factorize(table["goal"] + ": " + table["criterion"])
    figure.set_size_inches(10, 1.2 + 0.2 * len(names))
    for met, marker, label in ((True, "o", "first met"), (False, "x", "last tested, not met")):
        own = (table["met"] == met).to_numpy()
        axes.plot(table["day"][own], rows[own], marker, color=PALETTE[not met], alpha=0.6, ms=4, label=label)
    axes.set_yticks(range(len(names)), names, fontsize=7)
    axes.set(xlabel="Day", xlim=(0, None), ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=2)
