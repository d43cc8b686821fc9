"""The list of analyses, from which the command line, the report and the reference derive."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

import pandas as pd

from trialwise.cohort import SessionsLike, in_turn, open_all
from trialwise.errors import TrialwiseError, listing
from trialwise.session import Session

from .conditions import identity
from .result import Result

_GROUP_HELP = "A subject field, such as genotype, to add to the table and to compare in the figure."
_ANALYSES: dict[str, "Analysis"] = {}


@dataclass(frozen=True)
class Analysis:
    function: Callable[..., Result]
    title: str
    per_session: bool

    @property
    def summary(self) -> str:
        """The docstring up to its first section."""
        return re.split(r"\n\n\w+\n-+\n", inspect.getdoc(self.function) or "")[0]

    @property
    def options(self) -> list[inspect.Parameter]:
        own = list(inspect.signature(self.function, eval_str=True).parameters.values())[1:]
        return [
            *own,
            inspect.Parameter("group", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=str | None),
        ]

    @property
    def help(self) -> dict[str, str]:
        """Each option's text in the docstring."""
        entries = re.findall(r"^(\w+)\n((?:    .*\n?)+)", inspect.getdoc(self.function) or "", re.M)
        return {name: " ".join(text.split()) for name, text in entries} | {"group": _GROUP_HELP}


def _subject_fields(sessions: list[Session], name: str) -> pd.DataFrame:
    rows = [
        identity(session) | {"value": session.subject_info.get(name, "")} for session in in_turn(sessions)
    ]
    if not any(name in session.subject_info for session in sessions):
        known = listing(dict.fromkeys(field for session in sessions for field in session.subject_info))
        raise TrialwiseError(f"No subject has a field '{name}'. They have: {known}.")
    return pd.DataFrame(rows)


def analysis(
    title: str, *, per_session: bool = False
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Register a function of a list of `Session`s and keyword options that returns a `Result`.

    The decorated function also takes one session, paths or folders, and the option `group`.
    The report calls it with its defaults,
    on each session in turn if `per_session`, and leaves it out where it raises `TrialwiseError`.
    """

    def register(function: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(function)
        def run(sessions: SessionsLike, *, group: str | None = None, **options: Any) -> Result:
            with open_all(sessions) as opened:
                fields = _subject_fields(opened, group) if group else None
                result = function(opened, **options)
                if fields is not None and group not in result.table:
                    keys = [key for key in ("subject", "session") if key in result.table]
                    values = result.table[keys].merge(fields.drop_duplicates(keys), how="left")["value"]
                    result.table.insert(len(keys), group, values.to_numpy())
                result.name, result.sessions = function.__name__, opened
                result.parameters = (
                    (function.__kwdefaults__ or {}) | options | {"group": group} | result.parameters
                )
                return result

        _ANALYSES[function.__name__] = Analysis(run, title, per_session)
        return run

    return register


@cache
def _load() -> None:
    methods = import_module(".methods", __package__)
    for module in pkgutil.iter_modules(methods.__path__):
        import_module(f"{methods.__name__}.{module.name}")
    for entry in entry_points(group="trialwise.analyses"):
        entry.load()


def registered() -> dict[str, Analysis]:
    _load()
    return _ANALYSES
