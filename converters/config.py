"""A lab's config file: its time zone, its subjects, and what its states, lines and columns mean."""

import os
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import PositiveFloat, field_validator, model_validator

from trialwise.documents import Model, read_yaml, validate
from trialwise.errors import TrialwiseError

from .dates import parse_dates
from .subjects import Subject, read_subjects


class Rule(Model):
    """Where a trial column comes from: another column, the trial's states or events, or a constant."""

    column: str | None = None
    values: dict[str, str] = {}
    states: dict[str, str] = {}
    events: dict[str, str] = {}
    during: str | None = None
    value: str | None = None
    default: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str) else value

    @field_validator("states", "events", mode="before")
    @classmethod
    def _names_alone(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value
        return {str(name): name for name in names} if isinstance(names, list) else names

    @field_validator("values", mode="before")
    @classmethod
    def _text_keys(cls, value: Any) -> Any:
        return {str(key): str(item) for key, item in value.items()} if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(map(bool, (self.column, self.states, self.events, self.value))) != 1:
            raise ValueError("give exactly one of column, states, events and value")
        return self


class Behavior(Model):
    columns: dict[str, Rule] = {}
    events: dict[str, str] = {}
    from_first_trial: list[str] = []
    trial_start: str | None = None


class Table(Model):
    """The columns of a trial table that tell its sessions apart, and the unit of its times."""

    subject: str | None = None
    session: str | None = None
    date: str | None = None
    time_unit: Literal["s", "ms"] = "s"


class Activity(Model):
    """How to read a file of activity arrays."""

    array: str | None = None
    axes: str | None = None
    bin_size: PositiveFloat | None = None


class Sync(Model):
    line: str | None = None
    state: str | None = None


class Ephys(Model):
    lines: dict[str, str] = {}
    thresholds: dict[str, float] = {}
    rates: dict[str, PositiveFloat] = {}
    locations: dict[str, str] = {}
    sample_rate: PositiveFloat | None = None
    sorted_from: dict[str, str] = {}
    sorted_offset: dict[str, float] = {}


class Config(Model):
    """The contents of a config file, with any flags applied. docs/config.md describes each key."""

    timezone: str | None = None
    start_time: datetime | date | None = None
    task: str | None = None
    curriculum: str | None = None
    stage: str | None = None
    stages: dict[str, dict[str, str]] = {}
    description: str | None = None
    lab: str | None = None
    institution: str | None = None
    experimenter: list[str] = []
    keywords: list[str] = []
    subject: Subject = Subject()
    subjects: dict[str, Subject] = {}
    behavior: Behavior = Behavior()
    table: Table = Table()
    activity: Activity = Activity()
    sync: Sync = Sync()
    ephys: Ephys = Ephys()
    #: The subject flags, which win over every other statement about the subject.
    stated: Subject = Subject()

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            if name.lower() != "localtime":
                return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            pass
        spellings = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
        if (zone := spellings.get(name.strip().lower().replace(" ", "_"))) is None:
            raise ValueError(f"'{name}' is not a time zone; write it like Europe/London or America/Denver")
        return zone

    @field_validator("start_time", mode="plain")
    @classmethod
    def _any_spelling(cls, value: object) -> datetime | date:
        return parse_dates([value])[0]

    @field_validator("experimenter", "keywords", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


ConfigLike = str | Path | Mapping[str, Any] | None
_SECTION_OF = {"sample_rate": "ephys", "bin_size": "activity", "axes": "activity"}
_SUBJECT_FLAGS = {"subject": "id", "species": "species", "sex": "sex", "age": "age"}


def load_config(config: ConfigLike = None, **flags: Any) -> Config:
    """A config from a YAML file or a mapping, overridden by the flags that are not None."""
    path = Path(config) if isinstance(config, str | Path) else None
    content = read_yaml(path) if path else config or {}
    if not isinstance(content, Mapping):
        raise TrialwiseError(f"{path}: a config holds 'key: value' lines. Draft one with 'trialwise init'.")
    content = {str(key).lower(): value for key, value in content.items()}
    if path and os.path.isfile(path.parent / str(content.get("task"))):  # noqa: PTH113 - Path's raises on a long name
        content["task"] = str(path.parent / content["task"])
    given = {name: value for name, value in flags.items() if value is not None}
    content["stated"] = {field: given.pop(flag) for flag, field in _SUBJECT_FLAGS.items() if flag in given}
    nested = {flag: given.pop(flag) for flag in _SECTION_OF if flag in given}
    content |= {name: str(value) if isinstance(value, Path) else value for name, value in given.items()}
    if isinstance(table := content.get("subjects"), str):
        content["subjects"] = read_subjects(
            path.parent / table if path and "subjects" not in given else Path(table)
        )
    try:
        loaded = validate(Config, content, path or "Options")
    except TrialwiseError as error:
        raise TrialwiseError(str(error).replace("stated.id", "--subject").replace("stated.", "--")) from None
    for flag, value in nested.items():
        section = getattr(loaded, _SECTION_OF[flag])
        setattr(
            loaded,
            _SECTION_OF[flag],
            validate(type(section), section.model_dump() | {flag: value}, "Options"),
        )
    return loaded
