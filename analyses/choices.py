"""A session's stimuli, choices and rewards as whole numbers, and work on many sessions."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError, listing
from trialwise.session import Session
from trialwise.task import NO_CHOICE
from trialwise.work import one_blas_thread, run_all

from .conditions import correctness, identity

MAX_STIMULI = 200
#: A session's labels, and its trials as `coded` gives them.
Coded = tuple[dict[str, Any], np.ndarray]


def sides_of(session: Session) -> list[str]:
    """The two choices: left and right, else the task's, else those made."""
    made = sorted(set(map(str, session.column("choice").unique())) - {"", NO_CHOICE, "nan"})
    if made and set(made) <= {"left", "right"}:
        return ["left", "right"]
    sides = session.task.choices if session.task else made or ["left", "right"]
    if len(sides) != 2:
        raise TrialwiseError(f"{session.path}: this needs a task of two choices, not of {listing(sides)}.")
    return sides


def coded(session: Session, stimulus: str | None) -> np.ndarray:
    """(trial, 3): the stimulus from 0; the choice, 0 or 1, or -1 for none; and the reward."""
    sides, trials = sides_of(session), session.trials
    name = stimulus or ("stimulus" if "stimulus" in trials else "trial_type")
    stimuli, labels = pd.factorize(session.column(name), use_na_sentinel=False)
    if len(labels) > MAX_STIMULI:
        raise TrialwiseError(
            f"{session.path}: '{name}' has over {MAX_STIMULI} values. Name a column of categories with --stimulus."
        )
    codes, made = pd.factorize(trials["choice"], use_na_sentinel=False)
    choices = np.array([sides.index(str(own)) if str(own) in sides else -1 for own in made])[codes]
    rewards = trials["rewarded"].to_numpy() > 0 if "rewarded" in trials else correctness(session) > 0
    return np.column_stack([stimuli, choices, rewards & (choices >= 0)]).astype(np.int64)


def _on_chunk(
    sessions: list[Session], work: Callable[[list[Coded]], list[Any]], stimulus: str | None
) -> list[Any]:
    found: list[Any] = []
    for session in in_turn(sessions):
        labels: dict[str, Any] = identity(session)
        try:
            trials = coded(session, stimulus)
            labels |= {
                "set_size": int(trials[:, 0].max()) + 1,
                "duplicate_of": session.provenance.get("duplicate_of", ""),
            }
            found.append((labels, trials))
        except TrialwiseError as error:
            found.append((labels, error))
    with one_blas_thread():
        done = iter(work([own for own in found if isinstance(own[1], np.ndarray)]))
    return [(labels, own if isinstance(own, TrialwiseError) else next(done)) for labels, own in found]


def on_choices(
    work: Callable[[list[Coded]], list[Any]],
    sessions: list[Session],
    stimulus: str | None,
    jobs: int | None,
    size: int = 35,
) -> list[tuple[dict[str, Any], Any]]:
    """Each session's labels, and what `work` makes of it, which gets `size` at a time.

    A session that lacks the columns gets None and a `flag`. If all do, that is an error.
    """
    chunks = [sessions[first : first + size] for first in range(0, len(sessions), size)]
    run = partial(_on_chunk, work=work, stimulus=stimulus)
    found = [own for part in run_all(run, chunks, "Analysing", jobs, per_worker=3) for own in part]
    if all(isinstance(own, TrialwiseError) for _, own in found):
        raise found[0][1]
    return [
        (labels | {"flag": str(own).removeprefix(f"{session.path}: ")}, None)
        if isinstance(own, TrialwiseError)
        else (labels, own)
        for session, (labels, own) in zip(sessions, found, strict=True)
    ]


def as_table(found: Iterable[tuple[dict[str, Any], list[dict[str, Any]] | None]]) -> pd.DataFrame:
    """The rows of every session, with `flag` and `duplicate_of` last."""
    table = pd.DataFrame([labels | row for labels, rows in found for row in rows or [{}]])
    notes = table.reindex(columns=["flag", "duplicate_of"]).astype(object).fillna("")
    return table.drop(columns=notes.columns, errors="ignore").join(notes)


def originals(table: pd.DataFrame) -> pd.DataFrame:
    """Without the rows of sessions that repeat another one in the table."""
    if "duplicate_of" not in table:
        return table
    present = pd.MultiIndex.from_frame(table[["subject", "session"]])
    return table[~pd.MultiIndex.from_frame(table[["subject", "duplicate_of"]]).isin(present)]
