"""Each session's place in its subject's training."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.curriculum import STATED, session_order, track
from trialwise.errors import TrialwiseError, listing
from trialwise.labels import as_text, with_columns
from trialwise.task import Task

from .config import Config
from .dates import day_of, parse_dates
from .metadata import Metadata, Place

MAX_HISTORY = 500
#: Fewer trials than this could agree by chance.
_TRIALS_TO_COMPARE = 50


@dataclass
class Entry:
    """A session as tracking sees it. Tracking fills in `metadata.place` and the `stage` column of `trials`."""

    metadata: Metadata
    trials: pd.DataFrame
    stated: str | None = None

    @property
    def order(self) -> tuple[object, ...]:
        own = self.metadata
        return session_order(
            None if own.precision == "unknown" else own.start, own.subject.age, own.sequence, own.session_id
        )


def curriculum_of(metadata: Metadata, config: Config) -> str | None:
    """The curriculum that the subject's entry names, else the config's, else the task's first."""
    name = (
        metadata.subject.facts.get("curriculum")
        or config.curriculum
        or (metadata.place and metadata.place.curriculum)
    )
    task = metadata.task
    return task.curriculum(name or None)[0] if task and task.curricula else name or None


def stated_stage(metadata: Metadata, config: Config) -> str | None:
    """The stage that the user gives for this session, checked against its curriculum.

    Under `stages`, a key is a session's id, or the date from which the stage holds.
    """
    listed = dict(config.stages.get(metadata.subject.id or "", {}))
    stage = config.stage or listed.get(metadata.session_id)
    if not stage and metadata.precision != "unknown":
        since = {}
        for key, name in listed.items():
            try:
                since[day_of(parse_dates([key])[0])] = name
            except ValueError:
                continue
        stage = since.get(max((day for day in since if day <= metadata.start.date()), default=None))  # type: ignore[arg-type]
    curriculum = curriculum_of(metadata, config)
    if not (stage and metadata.task and metadata.task.curricula):
        return stage
    spelled = {known.name.lower(): known.name for known in metadata.task.curriculum(curriculum)[1]}
    if stage.lower() not in spelled:
        raise TrialwiseError(
            f"Curriculum '{curriculum}' of {metadata.task.name} has no stage '{stage}'. "
            f"It has: {listing(spelled.values())}."
        )
    return spelled[stage.lower()]


def _behaviour_digest(entry: Entry) -> bytes | None:
    """Equal for two sessions on one day, or of unknown days, whose stimuli and responses are the same."""
    names = [name for name in ("trial_type", "stimulus", "choice", "outcome") if name in entry.trials]
    if len(names) < 2 or len(entry.trials) < _TRIALS_TO_COMPARE or entry.trials[names[-1]].nunique() < 2:
        return None
    texts = [str(entry.metadata.start.date()), *("\t".join(as_text(entry.trials[name])) for name in names)]
    return hashlib.sha256("\n".join(texts).encode()).digest()


def _follow(entries: list[Entry], task: Task | None, curriculum: str | None, with_history: bool) -> None:
    originals: dict[object, Entry] = {}
    copies = []
    for entry in sorted(entries, key=lambda entry: entry.order):
        original = originals.setdefault(_behaviour_digest(entry) or id(entry), entry)
        entry.metadata.duplicate_of = None if original is entry else original.metadata.session_id
        copies.append((entry, original))
    tracked = list(originals.values())
    standings = track(task, curriculum, ((entry.trials, entry.stated) for entry in tracked))
    rows = [
        (
            own.session_id,
            {"time": own.start.isoformat(), "date": own.start.date().isoformat(), "unknown": ""}[
                own.precision
            ],
            *(s.stage, s.source, s.status, s.n_trials, s.fraction_correct, s.rule_met),
        )
        for own, s in zip((entry.metadata for entry in tracked), standings, strict=True)
    ]
    number_of = {id(entry): number for number, entry in enumerate(tracked, 1)}
    for entry, original in copies:
        number = number_of[id(original)]
        standing = standings[number - 1]
        place = Place(curriculum or "", standing.stage or None, standing.source, standing.status or None)
        if with_history:
            place.number, place.history = number, rows[max(number - MAX_HISTORY, 0) : number]
        entry.metadata.place = place if with_history or curriculum or standing.stage else None
        if (
            standing.trial_stages is not None
            and len(entry.trials)
            and (standing.source == STATED or "stage" not in entry.trials)
        ):
            entry.trials = _with_stage(entry.trials, standing.trial_stages)


def _with_stage(trials: pd.DataFrame, stages: np.ndarray) -> pd.DataFrame:
    order = list(trials)
    changed = with_columns(trials, {"stage": stages})
    return changed[[*order, *(name for name in changed if name not in order)]]


def place_sessions(entries: Iterable[Entry], config: Config, *, with_history: bool) -> None:
    """Order each subject's sessions of each task, find the copies, and evaluate stages and rules."""
    courses: dict[tuple[str | None, ...], list[Entry]] = {}
    for entry in entries:
        own = entry.metadata
        courses.setdefault(
            (own.subject.id, own.task.name if own.task else None, curriculum_of(own, config)), []
        ).append(entry)
    for (_, _, curriculum), course in courses.items():
        _follow(course, course[0].metadata.task, curriculum, with_history)
