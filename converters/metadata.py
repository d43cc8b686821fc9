"""What a session's files say about it, gathered from the flags, the config and the sources."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from trialwise.documents import validate
from trialwise.errors import TrialwiseError, bullets
from trialwise.task import Task

from .config import Config
from .records import Log, Recording
from .subjects import SIMULATED, UNKNOWN_AGE, Subject

PLACEHOLDER_START = datetime(1970, 1, 1, tzinfo=UTC)
_ZONE_NEEDED = "the time zone in which it was recorded: --timezone Europe/London"
_SUBJECT_NEEDS = {
    "id": "the subject's id: --subject ID",
    "species": "the species: --species 'Mus musculus'",
    "sex": "the sex: --sex M, F or U (unknown)",
    "age": "the age: --age P90D or --age unknown, or a date_of_birth in the config",
}


@dataclass
class Place:
    """A session's place in its curriculum."""

    curriculum: str
    stage: str | None = None
    source: str = "unknown"
    status: str | None = None
    number: int | None = None
    history: list[tuple[Any, ...]] = field(default_factory=list)


@dataclass
class Metadata:
    session_id: str
    start: datetime
    precision: str  # time, date or unknown
    subject: Subject
    task: Task | None
    place: Place | None = None
    general: dict[str, Any] = field(default_factory=dict)  # arguments of NWBFile, such as lab
    sequence: float = 0
    duplicate_of: str | None = None
    fingerprint: str | None = None


def zoned(moment: datetime | date | None, timezone: str | None) -> tuple[datetime | None, str]:
    """The start with its zone and how precise it is; no start if the zone is needed and absent."""
    if moment is None:
        return PLACEHOLDER_START, "unknown"
    precision = "time" if isinstance(moment, datetime) else "date"
    start = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    if start.tzinfo is None:
        return start.replace(tzinfo=ZoneInfo(timezone)) if timezone else None, precision
    return start, precision


def _listed_subject(path: Path, config: Config) -> str | None:
    """The subject of the config that the nearest part of `path` names; of two, the longer id."""
    for part in reversed(path.absolute().parts):
        named = [
            name
            for name in config.subjects
            if name.lower() in part.lower()
            and re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", part, re.I)
        ]
        if named:
            return max(named, key=len)
    return None


def _subject(path: Path, log: Log | None, config: Config, alone: bool) -> Subject:
    logged = validate(Subject, log.subject if log else {}, path).facts
    name = config.stated.id or config.subject.id or logged.get("id") or _listed_subject(path, config)
    if name is None and alone and len(config.subjects) == 1:
        (name,) = config.subjects
    spelled = {listed.lower(): listed for listed in config.subjects}
    name = name if name is None or name in config.subjects else spelled.get(name.lower(), name)
    listed = config.subjects[name].facts if name in config.subjects else {}
    facts = config.subject.facts | logged | listed | config.stated.facts | {"id": name}
    if "date_of_birth" in listed and "age" not in logged | listed | config.stated.facts:
        facts.pop("age", None)
    if log and log.simulated:
        facts = {name: value for name, value in facts.items() if name != "date_of_birth"} | SIMULATED
    return validate(Subject, facts, path)


def with_age(subject: Subject, start: datetime, precision: str, origin: object) -> Subject:
    """The subject with its age worked out from its birth date, unless it is stated."""
    if subject.date_of_birth is None:
        return subject
    days = (start.date() - subject.date_of_birth).days
    if precision != "unknown" and days < 0:
        raise TrialwiseError(
            f"{origin}: the session ({start.date()}) is earlier than the birth of {subject.id} "
            f"({subject.date_of_birth}). Correct the date of birth or the start time."
        )
    age = UNKNOWN_AGE if precision == "unknown" else f"P{days}D"
    return subject if subject.age else subject.model_copy(update={"age": age})


def general_fields(config: Config) -> dict[str, Any]:
    fields = config.model_dump(include={"lab", "institution", "experimenter", "keywords", "description"})
    fields["session_description"] = fields.pop("description")
    return {name: value for name, value in fields.items() if value}


def gather(
    path: Path,
    log: Log | None,
    recording: Recording | None,
    config: Config,
    task: Task | None,
    *,
    alone: bool,
) -> Metadata:
    """The metadata of the session whose main source is `path`, or an error that lists all that is missing."""
    recorded = recording.first.created if recording else log.started if log else None
    if recorded is None and log and log.started:
        recorded = log.started.date() if isinstance(log.started, datetime) else log.started
    start, precision = zoned(config.start_time or recorded, config.timezone)
    subject = _subject(path, log, config, alone)
    known = subject.facts.keys() | ({"age"} if subject.date_of_birth else set())
    missing = [need for name, need in _SUBJECT_NEEDS.items() if name not in known]
    if start is None or missing:
        needs = [_ZONE_NEEDED] * (start is None) + missing
        raise TrialwiseError(bullets(f"{path}: give the following, as flags or in the config.", needs))
    session_id = log.session_id if log else recording.first.run if recording else path.resolve().name
    return Metadata(
        session_id=re.sub(r"[/\\]", "-", session_id) or "session",
        start=start,
        precision=precision,
        subject=with_age(subject, start, precision, path),
        task=task,
        sequence=log.sequence if log else 0,
        general=general_fields(config),
    )
