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

from trialwise.cohort import SessionsLike, in_turn, open_all
from trialwise.session import Session

from .conditions import one_of, subject_fields
from .result import Result

_SHARED_OPTIONS = {
    "group": "A subject field, such as genotype, to add to the table and to compare in the figure.",
    "stage": "Use only the sessions that ended in this stage.",
}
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
        return [option for option in own if option.name not in _SHARED_OPTIONS] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=str | None)
            for name in _SHARED_OPTIONS
        ]

    @property
    def help(self) -> dict[str, str]:
        """Each option's text in the docstring."""
        entries = re.findall(r"^(\w+)\n((?:    .*\n?)+)", inspect.getdoc(self.function) or "", re.M)
        return {name: " ".join(text.split()) for name, text in entries} | _SHARED_OPTIONS


def _of_stage(sessions: list[Session], stage: str | None) -> list[Session]:
    if stage is None:
        return sessions
    stages = [session.stage or "" for session in in_turn(sessions)]
    wanted = one_of("stage", stage, list(dict.fromkeys(filter(None, stages))))
    return [session for session, own in zip(sessions, stages, strict=True) if own == wanted]


def analysis(
    title: str, *, per_session: bool = False
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Register a function of a list of `Session`s and keyword options that returns a `Result`.

    The decorated function also takes one session, paths or folders, and the options `group` and `stage`.
    The report calls it with its defaults, on each session in turn if `per_session`, and leaves it out where it
    raises `TrialwiseError`.
    """

    def register(function: Callable[..., Result]) -> Callable[..., Result]:
        defaults = function.__kwdefaults__ or {}

        @wraps(function)
        def run(
            sessions: SessionsLike, *, group: str | None = None, stage: str | None = None, **options: Any
        ) -> Result:
            with open_all(sessions) as given:
                opened = _of_stage(given, stage)
                if group:
                    subject_fields(opened, [group])
                result = function(opened, **options | ({"group": group} if "group" in defaults else {}))
                result.name, result.sessions = function.__name__, result.sessions or opened
                result.table = result.with_fields(result.table, *filter(None, [group]))
                result.parameters = defaults | options | {"group": group, "stage": stage} | result.parameters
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
