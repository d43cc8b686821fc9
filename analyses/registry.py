"""The list of analyses, from which the command line, the report and the reference derive."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, wraps
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, get_args, get_origin

from trialwise.cohort import SessionsLike, in_turn, open_all
from trialwise.errors import listing
from trialwise.session import Session
from trialwise.work import cluster, one_blas_thread

from .conditions import one_of, subject_fields
from .result import Result

_SHARED_OPTIONS = {
    "group": "A subject field, such as genotype, to add to the table and to compare in the figure.",
    "stage": "Use only the sessions that ended in this stage.",
}
_USUAL_HELP = {
    "jobs": "Cores to use; all by default.",
    "scheduler": "The address of a Dask scheduler whose workers see the same files.",
    "seed": "For everything random.",
    "starts": "Of the optimiser, for each fit.",
    "model": "As in the analysis that fits them.",
    "per": "Fit each subject's sessions together, or each session.",
    "stimulus": "The trial column that tells stimuli apart. The default is stimulus, else trial_type.",
    "saved": "The name under which the gam was saved.",
    "repeats": "How many times to simulate each session.",
}
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_ANALYSES: dict[str, "Analysis"] = {}


@dataclass(frozen=True)
class Analysis:
    function: Callable[..., Result]
    title: str
    per_session: bool
    in_report: bool
    in_brief: dict[str, Any]

    @property
    def summary(self) -> str:
        """The docstring up to its first section."""
        return re.split(r"\n\n\w+\n-+\n", inspect.getdoc(self.function) or "")[0]

    @property
    def options(self) -> list[inspect.Parameter]:
        """Its own options, then those of its bundles, then those of every analysis."""
        own = list(inspect.signature(self.function, eval_str=True).parameters.values())[1:]
        bundles = _bundles(self.function)
        bundled = [
            option for kind in bundles.values() for option in inspect.signature(kind).parameters.values()
        ]
        shared = [
            inspect.Parameter(name, _KEYWORD, default=None, annotation=str | None)
            for name in [*_SHARED_OPTIONS, *["scheduler"] * any(option.name == "jobs" for option in own)]
        ]
        kept = [option for option in own if option.name not in (*bundles, *_SHARED_OPTIONS)]
        return [option.replace(kind=_KEYWORD) for option in (*kept, *bundled, *shared)]

    @property
    def help(self) -> dict[str, str]:
        """Each option's text in the docstrings."""
        texts = "\n".join(
            inspect.getdoc(own) or "" for own in (*_bundles(self.function).values(), self.function)
        )
        entries = re.findall(r"^(\w+(?:, \w+)*)\n((?:    .*\n?)+)", texts, re.M)
        return (
            _SHARED_OPTIONS
            | _USUAL_HELP
            | {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}
        )


def _bundles(function: Callable[..., Result]) -> dict[str, Any]:
    """The parameters that are dataclasses. Callers give their fields as options of their own."""
    return {
        name: kind
        for name, kind in function.__annotations__.items()
        if name != "return" and is_dataclass(kind)
    }


def _listed(option: inspect.Parameter, value: Any) -> Any:
    """One value, an array or an index, where the option takes a list."""
    takes_list = any(get_origin(kind) is list for kind in (option.annotation, *get_args(option.annotation)))
    if not takes_list or value is None or isinstance(value, list):
        return value
    return (
        value.tolist()
        if getattr(value, "ndim", 0)
        else list(value)
        if isinstance(value, tuple | range)
        else [value]
    )


def _of_stage(sessions: list[Session], stage: str | None) -> list[Session]:
    if stage is None:
        return sessions
    stages = [session.stage or "" for session in in_turn(sessions)]
    wanted = one_of("stage", stage, list(dict.fromkeys(filter(None, stages))))
    return [session for session, own in zip(sessions, stages, strict=True) if own == wanted]


def analysis(
    title: str, *, per_session: bool = False, in_report: bool = True, in_brief: dict[str, Any] | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Register a function of a list of `Session`s and keyword options that returns a `Result`.

    The decorated function also takes one session, paths or folders, and the options `group` and `stage`.
    The report calls it with the options `in_brief`, on each session in turn if `per_session`, and leaves it out where
    it raises `TrialwiseError`. Without `in_report`, only a saved result is shown.
    """

    def register(function: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(function)
        def run(sessions: SessionsLike, **given: Any) -> Result:
            known = {option.name: option for option in entry.options}
            if unknown := given.keys() - known.keys():
                raise TypeError(
                    f"{function.__name__} has no option {listing(sorted(unknown))}. It has: {listing(known)}."
                )
            options = {
                name: _listed(option, given.get(name, option.default)) for name, option in known.items()
            }
            arguments = {name: options[name] for name in function.__kwdefaults__ or ()}
            for name, kind in _bundles(function).items():
                arguments[name] = kind(**{own.name: options[own.name] for own in fields(kind)})
            with open_all(sessions) as opened, one_blas_thread(), cluster(options.get("scheduler")):
                opened, group = _of_stage(opened, options["stage"]), options["group"]
                if group:
                    subject_fields(opened, [group])
                result = function(opened, **arguments)
                result.name, result.sessions = function.__name__, result.sessions or opened
                result.table = result.with_fields(result.table, *filter(None, [group]))
                result.parameters = options | result.parameters
                return result

        entry = _ANALYSES[function.__name__] = Analysis(run, title, per_session, in_report, in_brief or {})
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
