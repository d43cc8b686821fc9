"""A subject's facts, in the forms that NWB and DANDI require."""

import re
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, field_validator, model_validator

from trialwise.documents import Model, validate
from trialwise.errors import TrialwiseError, listing
from trialwise.labels import bare

from .dates import day_of, parse_dates
from .readers.spreadsheets import read_sheets

#: NWB's way to write an age of which nothing is known: from birth, with no upper bound.
UNKNOWN_AGE = "P0D/"
#: DANDI wants a species, a sex and an age of every subject. This species is NCBI's "synthetic construct".
SIMULATED = {"species": "http://purl.obolibrary.org/obo/NCBITaxon_32630", "sex": "U", "age": "P0D"}

_COMMON_NAMES = {
    "mouse": "Mus musculus",
    "rat": "Rattus norvegicus",
    "human": "Homo sapiens",
    "rhesus macaque": "Macaca mulatta",
    "zebrafish": "Danio rerio",
}
_SEXES = {"m": "M", "male": "M", "f": "F", "female": "F", "u": "U", "unknown": "U", "o": "O", "other": "O"}
_DURATION = (
    r"P(?=.*\d)(\d+(\.\d+)?Y)?(\d+(\.\d+)?M)?(\d+(\.\d+)?W)?(\d+(\.\d+)?D)?(T(?=\d)(\d+H)?(\d+M)?(\d+S)?)?"
)
_BLANKS = ("nan", "nat", "none", "na", "n/a", "-")
_SYNONYMS = {
    "id": ("subject", "subjectid", "subjectname", "mouse", "mouseid", "animal", "animalid"),
    "date_of_birth": ("dateofbirth", "birthdate", "dob", "birthday", "born"),
    "sex": ("gender",),
}


def standard_field(name: object) -> str:
    """The field that a heading such as 'Birth date' or 'Mouse ID' stands for, or the heading itself."""
    return next(
        (field for field, synonyms in _SYNONYMS.items() if bare(name) in (field, *synonyms)), str(name)
    )


class Subject(Model):
    """What is known about a subject. Fields beyond these, such as `group`, are kept too."""

    model_config = ConfigDict(extra="allow")

    id: str | None = None
    species: str | None = None
    sex: str | None = None
    age: str | None = None
    date_of_birth: date | None = None
    genotype: str | None = None
    strain: str | None = None
    description: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _synonyms(cls, value: Any) -> Any:
        return (
            {standard_field(name): item for name, item in value.items()} if isinstance(value, dict) else value
        )

    @field_validator("id")
    @classmethod
    def _no_slashes(cls, text: str) -> str:
        if not text.strip() or re.search(r"[/\\\x00]", text):
            raise ValueError(f"'{text}' is empty or has a slash, which DANDI refuses; use - instead")
        return text.strip()

    @field_validator("species")
    @classmethod
    def _latin(cls, text: str) -> str:
        if re.fullmatch(r"http://purl\.obolibrary\.org/obo/NCBITaxon_\d+", text):
            return text
        name = _COMMON_NAMES.get(text.strip().lower(), text.strip().capitalize())
        if not re.fullmatch(r"[A-Z][a-z]+ [a-z]+", name):
            raise ValueError(f"'{text}' is not a Latin name; write it like 'Mus musculus'")
        return name

    @field_validator("sex")
    @classmethod
    def _sex_code(cls, text: str) -> str:
        if text.strip().lower() not in _SEXES:
            raise ValueError(f"'{text}' is not M, F, U (unknown) or O (other)")
        return _SEXES[text.strip().lower()]

    @field_validator("age")
    @classmethod
    def _iso_duration(cls, text: str) -> str:
        age = text.strip().upper()
        if spoken := re.fullmatch(r"(\d+(?:\.\d+)?) ?(D|W|M|Y)(?:AYS?|EEKS?|ONTHS?|EARS?)?", age):
            age = f"P{spoken[1]}{spoken[2]}"
        age = {"UNKNOWN": UNKNOWN_AGE}.get(age, f"{age}D" if re.fullmatch(r"P\d+", age) else age)
        if not re.fullmatch(f"{_DURATION}(/({_DURATION})?)?", age):
            raise ValueError(f"'{text}' is not an age; write P90D for 90 days, P12W for 12 weeks, or unknown")
        return age

    @field_validator("date_of_birth", mode="before")
    @classmethod
    def _any_spelling(cls, value: object) -> date:
        return day_of(parse_dates([value])[0])

    @property
    def facts(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


def read_subjects(path: Path) -> dict[str, Subject]:
    """A table with one row per subject. Every cell is read as text, so that ids keep their zeros."""
    table = next(iter(read_sheets(path, lambda _: True).values()))
    fields = [standard_field(name) for name in table]
    if fields.count("id") != 1:
        raise TrialwiseError(f"{path}: one column must be named subject or id. It has: {listing(table)}.")
    if table.empty:
        raise TrialwiseError(f"{path}: the table has a header and no subjects.")
    table = table.set_axis(fields, axis=1).astype(object)
    if "date_of_birth" in table:
        born = table["date_of_birth"].notna()
        try:
            table.loc[born, "date_of_birth"] = parse_dates(table["date_of_birth"][born])
        except ValueError as error:
            raise TrialwiseError(f"{path}: the date of birth {error}.") from None
    subjects: dict[str, Subject] = {}
    for row in table.to_dict("records"):
        facts = {name: str(value) for name, value in row.items() if str(value).lower() not in _BLANKS}
        subject = validate(Subject, facts, f"{path}, subject {facts.get('id')}")
        if subject.id is None:
            raise TrialwiseError(f"{path}: the row with {listing(facts.values())} has no subject id.")
        if subjects.setdefault(subject.id, subject) != subject:
            raise TrialwiseError(f"{path}: subject {subject.id} has two rows that differ. Keep one.")
    return subjects
