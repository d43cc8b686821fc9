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

from trialwise.session import SessionsLike, open_all

from .result import Result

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
        return list(inspect.signature(self.function, eval_str=True).parameters.values())[1:]

    @property
    def help(self) -> dict[str, str]:
        """Each option's text in the docstring."""
        entries = re.findall(r"^(\w+)\n((?:    .*\n?)+)", inspect.getdoc(self.function) or "", re.M)
        return {name: " ".join(text.split()) for name, text in entries}


def analysis(
    title: str, *, per_session: bool = False
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Register a function of a list of `Session`s and keyword options that returns a `Result`.

    The decorated function also takes one session, paths or folders. The report calls it with its defaults,
    on each session in turn if `per_session`, and leaves it out where it raises `TrialwiseError`.
    """

    def register(function: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(function)
        def run(sessions: SessionsLike, **options: Any) -> Result:
            with open_all(sessions) as opened:
                result = function(opened, **options)
                result.name, result.sessions = function.__name__, opened
                result.parameters = (function.__kwdefaults__ or {}) | options | result.parameters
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
