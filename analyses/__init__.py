"""One set of analyses for mice and networks.

Each takes one or many sessions, paths or folders, and returns a `Result`. A module of this package, or one that
the entry-point group `trialwise.analyses` names, adds an analysis by decorating a function with `analysis`.
"""

from typing import Any

from .registry import analysis, registered
from .reporting import report
from .result import Result
from .storing import load_result

__all__ = ["Result", "analysis", "load_result", "report"]


def __getattr__(name: str) -> Any:
    if name.startswith("_") or name not in registered():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return registered()[name].function


def __dir__() -> list[str]:
    return [*__all__, *registered()]
