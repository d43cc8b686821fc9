"""Many sessions at once."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .curriculum import INFERRED, STATED, session_order
from .errors import TrialwiseError
from .remote import Remote, is_remote, remote_files
from .session import Session, raw_sibling

PathsLike = str | Path | Iterable[str | Path]


def as_paths(paths: PathsLike) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]


def _raw_among(files: list[Path]) -> set[Path]:
    """By their names or, where DANDI has told two files apart by a digest, by their identifiers."""
    found = {raw_sibling(file) for file in files} | {file for file in files if "_desc-raw" in file.name}
    for file in (file for file in files if "_obj-" in file.name):
        with suppress(TrialwiseError), Session(file) as session:
            found |= {raw.path for raw in filter(None, [session.raw])}
    return found


def local_paths(paths: Iterable[str | Path], *, raw: bool = False) -> list[Path]:
    """Paths with each folder replaced by the NWB files below it, leaving out raw siblings unless `raw`."""
    found = []
    for path in map(Path, paths):
        inside = sorted(file for file in path.rglob("*.nwb") if not file.name.startswith("."))
        if path.is_dir() and not inside:
            raise TrialwiseError(f"{path}: the folder holds no .nwb file. Run 'trialwise convert' first.")
        siblings = set() if raw else _raw_among(inside)
        found += [file for file in inside if file not in siblings] or inside or [path]
    return list(dict.fromkeys(found))


def nwb_paths(paths: Iterable[str | Path], *, raw: bool = False) -> list[Path | Remote]:
    """`local_paths`, and the files that URLs and dandisets stand for."""
    parts = (remote_files(str(path)) if is_remote(path) else local_paths([path], raw=raw) for path in paths)
    return list(dict.fromkeys(path for part in parts for path in part))


SessionsLike = str | Path | Session | Iterable[str | Path | Session]


@contextmanager
def open_all(sessions: SessionsLike) -> Iterator[list[Session]]:
    """Sessions from sessions, paths and folders. Those opened here are closed when the block ends."""
    items = [sessions] if isinstance(sessions, str | Path | Session) else list(sessions)
    if not items:
        raise TrialwiseError("No sessions were given.")
    opened: dict[Path | Remote, Session] = {}
    with ExitStack() as stack:
        for item in items:
            if isinstance(item, Session):
                opened.setdefault(item.path.resolve(), item)
            else:
                for path in nwb_paths([item]):
                    opened.setdefault(path.resolve(), stack.enter_context(Session(path)))
        yield list(opened.values())


def in_turn(sessions: Iterable[Session]) -> Iterator[Session]:
    """Each session, closed again after its turn if it was not open, so that thousands need one file handle."""
    for session in sessions:
        was_open = "file" in vars(session)
        try:
            yield session
        finally:
            if not was_open:
                session.close()


def order_of(session: Session) -> tuple[object, ...]:
    sequence = session.provenance.get("sequence", 0)
    return session_order(session.start_time, session.subject_info.get("age"), sequence, session.session_id)


def by_subject(sessions: Iterable[Session], *, copies: bool = False) -> dict[str, list[Session]]:
    """Each subject's sessions in order; with `copies`, even those that duplicate another one given."""
    subjects: dict[str, list[Session]] = {}
    for _, session in sorted(
        ((order_of(s), s.subject, index), s) for index, s in enumerate(in_turn(sessions))
    ):
        subjects.setdefault(session.subject, []).append(session)
    ids = {subject: {session.session_id for session in own} for subject, own in subjects.items()}
    return {
        subject: [
            session for session in own if copies or session.provenance.get("duplicate_of") not in ids[subject]
        ]
        for subject, own in sorted(subjects.items())
    }


def tracking_input(session: Session) -> tuple[pd.DataFrame, str | None]:
    """The session as `curriculum.track` takes it. An inferred stage is left to be inferred afresh."""
    source = session.curriculum.get("stage_source")
    trials = (
        session.trials.drop(columns="stage", errors="ignore")
        if source in (INFERRED, STATED)
        else session.trials
    )
    return trials, session.stage if source == STATED else None


def load_trials(sessions: SessionsLike) -> pd.DataFrame:
    """The trials of all sessions as one table.

    It starts with `subject`, `session` and `trial`, and ends with the subjects' fields (sex, age, genotype,
    group and so on). A column that a session lacks is missing in its rows.
    """
    frames: list[pd.DataFrame] = []
    labels: list[dict[str, Any]] = []
    with open_all(sessions) as opened:
        for session in in_turn(opened):
            frames.append(session.trials)
            labels.append({"subject": session.subject, "session": session.session_id} | session.subject_info)
    trials = pd.concat(frames).rename_axis("trial")
    trials = trials.rename(
        columns={name: f"{name}_source" for name in ("subject", "session", "trial")}
    ).reset_index()
    fields = pd.DataFrame(labels).drop(columns="subject_id", errors="ignore")
    fields = fields.rename(columns={name: f"subject_{name}" for name in trials})
    fields = fields.take(np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])).reset_index(
        drop=True
    )
    return pd.concat([fields.iloc[:, :2], trials, fields.iloc[:, 2:]], axis=1)
