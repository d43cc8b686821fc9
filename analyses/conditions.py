"""Splitting a session's trials into conditions, and labelling the rows of a result."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from trialwise.cohort import by_subject, in_turn
from trialwise.errors import TrialwiseError, listing, warn
from trialwise.labels import is_among
from trialwise.scoring import scored_column, scores
from trialwise.session import Session

ALL = "all"
MAX_CONDITIONS = 200
_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_OPTIONAL_FIELDS = ("genotype", "strain", "group")


def default_split(sessions: list[Session], by: str | None) -> str | None:
    """The column to split by: `by`, nothing for 'none', and by default `trial_type` if the sessions have it."""
    if by is None:
        return "trial_type" if "trial_type" in sessions[0].trials else None
    return None if by.lower() == "none" else by


def split(session: Session, by: str | None) -> dict[Any, np.ndarray]:
    """The rows of the trials for each value of a trial column or subject field, in sorted order."""
    n_trials = len(session.column("start_time"))
    if by is None:
        return {ALL: np.arange(n_trials)}
    if by not in session.trials and (by in session.subject_info or by in _OPTIONAL_FIELDS):
        return {session.subject_info.get(by, ""): np.arange(n_trials)}
    values = session.column(by)
    if isinstance(values.iloc[0], np.ndarray) or values.nunique() > MAX_CONDITIONS:
        raise TrialwiseError(
            f"{session.path}: '{by}' has too many values to split by. Name a column of categories."
        )
    codes, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
    return {label: np.flatnonzero(codes == code) for code, label in enumerate(labels)}


def meeting(table: pd.DataFrame, conditions: list[str] | None, owner: str) -> np.ndarray:
    """Which rows meet every condition such as 'contrast=0.5,1', 'outcome!=miss' or 'firing_rate>1'."""
    kept = np.ones(len(table), dtype=bool)
    for condition in conditions or []:
        name, sign, values = [*re.split(r"\s*([<>!]?=|[<>])\s*", condition.strip(), maxsplit=1), "", ""][:3]
        if name not in table and sign:
            raise TrialwiseError(f"{owner} have no column '{name}'. They have: {listing(table)}.")
        try:
            if sign in ("=", "!="):
                kept &= is_among(table[name], values.split(",")) == (sign == "=")
            else:
                kept &= _ORDERS[sign](table[name].to_numpy(dtype=float), float(values))
        except (KeyError, ValueError):
            raise TrialwiseError(
                f"'{condition}' is not a condition. Write it like contrast=0.5,1 or depth>200."
            ) from None
    return kept


def chosen(session: Session, where: list[str] | None) -> np.ndarray:
    return meeting(session.trials, where, f"{session.path}: the trials")


def chosen_units(
    session: Session, select: list[str] | None = None, ids: list[int] | None = None, empty: bool = False
) -> list[int]:
    """`ids` if given, else the units that meet the conditions among those that are included and not noise.

    The condition 'all', or one on `included` or `label`, lifts that default.
    """
    if ids:
        return ids
    units, conditions = session.units, [own for own in select or [] if own.lower() != "all"]
    if not len(units):
        return []
    if len(conditions) == len(select or []) and not any(
        own.startswith(("included", "label")) for own in conditions
    ):
        conditions += [
            rule for name, rule in (("included", "included!=0"), ("label", "label!=noise")) if name in units
        ]
    kept = units.index[meeting(units, conditions, f"{session.path}: the units")].tolist()
    if not (kept or empty):
        raise TrialwiseError(
            f"{session.path}: none of the {len(units)} units meets {listing(conditions)}. Change --select."
        )
    if not select and not empty and len(kept) < len(units):
        warn(f"{session.path}: using {len(kept)} of {len(units)} units. The rest are noise or not included.")
    return kept


def correctness(session: Session, column: str | None = None) -> np.ndarray:
    """1 for each correct trial, 0 for a wrong one, NaN for one that is not scored."""
    session.column("start_time")
    name = column or scored_column(session.trials)
    scored = scores(session.column(name)) if name else None
    if scored is None:
        raise TrialwiseError(
            f"{session.path}: {f'{name!r} does not say' if name else 'no column says'} which trials were correct. "
            f"Map outcome in the config, or name a true/false column with --correct. "
            f"The trials have: {listing(session.trials)}."
        )
    return scored


def identity(session: Session) -> dict[str, str]:
    return {"subject": session.subject, "session": session.session_id}


def subject_fields(sessions: list[Session], names: list[str]) -> pd.DataFrame:
    """A row per session, with `subject`, `session` and the named fields."""
    rows = [identity(s) | {name: s.subject_info.get(name, "") for name in names} for s in in_turn(sessions)]
    known = dict.fromkeys([*(field for session in sessions for field in session.subject_info), "experience"])
    if "experience" in names:
        numbers = {session: n for own in by_subject(sessions).values() for n, session in enumerate(own, 1)}
        rows = [
            row | {"experience": numbers.get(session, np.nan)}
            for row, session in zip(rows, sessions, strict=True)
        ]
    if unknown := [name for name in names if name not in known]:
        raise TrialwiseError(f"No subject has a field '{unknown[0]}'. They have: {listing(known)}.")
    return pd.DataFrame(rows)


def one_of(option: str, value: str, allowed: Iterable[str]) -> str:
    """The allowed value that `value` spells, in any case and with hyphens or underscores."""
    spelled = {name.lower().replace("-", "_"): name for name in allowed}
    if (found := spelled.get(str(value).strip().lower().replace("-", "_"))) is None:
        raise TrialwiseError(
            f"'{value}' is not a value of {option} here. Use one of: {listing(spelled.values())}."
        )
    return found


def wilson_interval(successes: Any, total: Any) -> tuple[Any, Any]:
    """The 95% Wilson score interval of a proportion."""
    z2 = 1.959963984540054**2
    with np.errstate(invalid="ignore", divide="ignore"):
        half = np.sqrt(z2 * (successes * (total - successes) / total + z2 / 4))
    return (successes + z2 / 2 - half) / (total + z2), (successes + z2 / 2 + half) / (total + z2)
