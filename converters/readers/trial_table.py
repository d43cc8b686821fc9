"""Any table with one row per trial, holding one session or many."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from trialwise import ibl
from trialwise.errors import TrialwiseError, listing
from trialwise.hdf import MAX_SECONDS
from trialwise.labels import as_text, bare, with_columns

from ..config import Config
from ..dates import parse_dates
from ..records import Log, NotALog, ordinal_times
from . import alf
from .spreadsheets import read_sheets

GENERAL = "a trial table"
#: Start times in this range, from 2001 to 2096, count from 1970 and not from the session's start.
_UNIX_TIMES, _UNIX_ZERO = (1e9, 4e9), datetime(1970, 1, 1, tzinfo=UTC)
_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".xlsx", ".xlsm", ".xls")
#: The headings that need no mapping, without case or punctuation.
ROLES = {
    "subject": ("subject", "subjectid", "subjectname", "mouse", "mouseid", "animal", "animalid"),
    "session": ("session", "sessionid", "sessionnum", "sessionnumber", "eid"),
    "date": ("sessionstarttime", "sessiondate", "date"),
    "start_time": ("starttime", "intervals0", "trialstart", "trialstarttime"),
    "stop_time": ("stoptime", "intervals1", "endtime", "trialend", "trialendtime"),
    "trial": ("trial", "trialnum", "trialnumber", "trialindex", "trialid"),
}
_SHARED = {
    bare(name): name
    for name in ("trial_type", "stimulus", "choice", "outcome", "rewarded", "block", "prior", "stage")
}
_TELLTALES = {
    *ROLES["trial"],
    *ROLES["start_time"],
    *_SHARED,
    "correct",
    "response",
    "reward",
    "feedbacktype",
} - {"stage"}


def is_table(path: Path, head: bytes) -> bool:
    return head.startswith(b"PAR1") or path.suffix.lower() in _SUFFIXES


def _stated_columns(config: Config) -> dict[str, str | None]:
    rules = config.behavior.columns
    times = {name: rules[name].column for name in ("start_time", "stop_time") if name in rules}
    return config.table.model_dump(exclude={"time_unit"}) | times


def _roles(frame: pd.DataFrame, path: Path, config: Config) -> dict[str, str]:
    present, stated, roles = {bare(name): name for name in frame}, _stated_columns(config), {}
    for role, spellings in ROLES.items():
        if (wanted := stated.get(role)) and bare(wanted) not in present:
            raise TrialwiseError(
                f"{path}: there is no column '{wanted}' for {role}. It has: {listing(frame, 60)}."
            )
        names = [present[name] for name in ([bare(wanted)] if wanted else spellings) if name in present]
        if names and frame[names[0]].notna().any():
            roles[role] = names[0]
    return roles


def _odd_one(texts: Iterable[str]) -> str:
    """The text that looks least like a plain number."""
    return max(texts, key=lambda text: (not re.fullmatch(r"[+-]?\d*[.,]?\d+", text, re.ASCII), len(text)))


def _refuse_mistyped_numbers(values: pd.Series) -> None:
    """A column that is mostly numbers must not turn into labels because of one cell such as '(0.5)'."""
    if values.dtype.kind not in "biuf" and len(texts := values.dropna().astype(str)):
        numeric = pd.to_numeric(texts, errors="coerce").notna()
        if numeric.mean() > 0.5 and (doubtful := ~numeric & texts.str.contains(r"[\d#]")).any():
            raise ValueError(
                f"column '{values.name}' holds '{_odd_one(texts[doubtful])}' among numbers; correct it"
            )


def _seconds(values: pd.Series, unit: str) -> tuple[np.ndarray, datetime | None]:
    """Times in seconds. For dates with times and Unix times, also the moment from which they count."""
    if values.dtype.kind in "iuf":
        seconds = values.to_numpy(dtype=float) / (1000 if unit == "ms" else 1)
        if _UNIX_TIMES[0] < seconds[0] / 1000 < _UNIX_TIMES[1]:
            raise ValueError(
                f"column '{values.name}' holds Unix times in ms; set table.time_unit to ms in the config"
            )
        return seconds, _UNIX_ZERO if _UNIX_TIMES[0] < seconds[0] < _UNIX_TIMES[1] else None
    texts = values.dropna().astype(str)
    if texts.str.fullmatch(r"\d+:\d\d:\d\d(\.\d+)?").all():
        return pd.to_timedelta(texts).dt.total_seconds().reindex(values.index).to_numpy(), None
    if wrong := [text for text in texts if not re.search(r"\d:\d\d", text)]:
        example = _odd_one(wrong)
        raise ValueError(f"column '{values.name}' holds '{example}', which is not a time")
    moments = pd.Series(parse_dates(texts), texts.index, dtype=object)
    midnight = moments.iloc[0].replace(hour=0, minute=0, second=0, microsecond=0)
    return moments.map(lambda moment: (moment - midnight).total_seconds()).reindex(values.index).to_numpy(
        float
    ), midnight


def _span(
    trials: pd.DataFrame, roles: dict[str, str], unit: str
) -> tuple[np.ndarray, np.ndarray, datetime | None]:
    """Starts, stops and, where the times are dates, the moment from which they count."""
    both = pd.concat(
        [trials[roles[role]] for role in ("start_time", "stop_time") if role in roles], ignore_index=True
    )
    times, zero = _seconds(both.rename(roles["start_time"]), unit)
    if zero:
        zero, times = zero + pd.Timedelta(seconds=times[0]).to_pytimedelta(), times - times[0]
    starts, stops = times[: len(trials)], times[len(trials) :]
    if not np.isfinite(starts).all():
        raise ValueError(
            f"data row {trials.index[np.isfinite(starts).argmin()] + 1} has no number under '{roles['start_time']}'"
        )
    if (backwards := np.flatnonzero(np.diff(starts) < 0)).size:
        raise ValueError(
            f"'{roles['start_time']}' runs backwards at data row {trials.index[backwards[0] + 1] + 1}; sort the "
            "trials, or name the column that tells sessions apart under table.session in the config"
        )
    if "stop_time" not in roles:
        stops = np.r_[starts[1:], np.nan]
    elif (early := np.flatnonzero(stops < starts)).size:
        raise ValueError(f"the trial in data row {trials.index[early[0]] + 1} stops before it starts")
    return starts, stops, zero


def _sessions(frame: pd.DataFrame, roles: dict[str, str]) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    keys = {role: as_text(frame[roles[role]]) for role in ("subject", "session", "date") if role in roles}
    for role, values in keys.items():
        if (values == "").any():
            raise ValueError(
                f"data row {(values == '').argmax() + 1} has no '{roles[role]}'; fill it in or delete the row"
            )
    if "date" in keys:
        codes, texts = pd.factorize(keys["date"])
        keys["date"] = np.array([moment.isoformat() for moment in parse_dates(texts)], dtype=object)[codes]
    labels = pd.DataFrame(keys, index=frame.index)
    # A time of day that changes from trial to trial does not start a new session.
    per_trial = (
        "date" in keys and labels["date"].nunique() > max(len(frame) / 2, 1) and "T" in keys["date"][0]
    )
    parts = labels.assign(date=labels["date"].str[:10]) if per_trial else labels
    groups = parts.groupby(list(keys), sort=False).indices.values() if keys else [np.arange(len(frame))]
    for rows in sorted(groups, key=lambda rows: rows[0]):
        trials = frame.iloc[rows]
        if (
            "trial" in roles
            and trials[roles["trial"]].dtype.kind in "iuf"
            and trials[roles["trial"]].is_unique
        ):
            trials = trials.sort_values(roles["trial"])
        yield {role: values[rows[0]] for role, values in keys.items()}, trials


def _log(
    path: Path, name: str, key: dict[str, str], trials: pd.DataFrame, roles: dict[str, str], config: Config
) -> Log:
    started: datetime | date | None = parse_dates([key["date"]])[0] if "date" in key else None
    timed = "start_time" in roles
    starts, stops, zero = (
        _span(trials, roles, config.table.time_unit) if timed else (*ordinal_times(len(trials)), None)
    )
    trials = trials.drop(columns=[roles[role] for role in (*key, "start_time", "stop_time") if role in roles])
    trials = trials.reset_index(drop=True)
    if timed and config.table.time_unit == "ms":
        mapped = {
            bare(rule.column) for column, rule in config.behavior.columns.items() if column.endswith("_time")
        }
        for column in trials.select_dtypes("number"):
            if bare(column) in mapped or bare(column).endswith("time"):
                trials[column] = trials[column] / 1000
    if zero and zero.tzinfo is UTC:
        for column in trials.select_dtypes("number"):
            if (trials[column].dropna() - zero.timestamp()).abs().lt(MAX_SECONDS).all() and "time" in bare(
                column
            ):
                trials[column] = trials[column] - zero.timestamp()
        zero = zero.astimezone(ZoneInfo(config.timezone)) if config.timezone else zero
    number = re.fullmatch(r"\d+(\.0)?", key.get("session", ""))
    part = (
        number[0].removesuffix(".0")
        if number
        else key.get("session") or key.get("date", "")[:19].replace(":", "")
    )
    log = Log(
        format=GENERAL,
        paths=[path],
        session_id="_".join(filter(None, [name, part])),
        trials=with_columns(trials, {"start_time": starts, "stop_time": stops}),
        started=zero or started,
        ordinal=not timed,
        sequence=float(number[0]) if number else 0,
        subject={"id": key["subject"]} if "subject" in key else {},
    )
    if ibl.is_ibl(trials):
        return alf.as_ibl(log, part)
    log.trials = log.trials.rename(
        columns={c: _SHARED[bare(c)] for c in trials if _SHARED.get(bare(c), c) not in trials}
    )
    return log


def read_trial_table(path: Path, config: Config, named: bool) -> list[Log]:
    """One log per session of the table. A table that was not `named` must have a column that suggests trials."""
    stated = _stated_columns(config)
    labels = {
        *ROLES["subject"],
        *ROLES["session"],
        *ROLES["date"],
        *(bare(stated[r]) for r in ("subject", "session", "date")),
    }
    telltales = _TELLTALES | {bare(rule.column) for rule in config.behavior.columns.values() if rule.column}
    try:
        sheets = read_sheets(path, lambda name: bare(name) in labels)
    except TrialwiseError:
        with path.open("rb") as file:
            words = {
                bare(word) for word in re.split(r"[,;|\t\r\n]", file.read(2000).decode("ascii", "ignore"))
            }
        if named or path.suffix.lower() != ".txt" or words & telltales:
            raise
        sheets = {}
    fitting = {name: frame for name, frame in sheets.items() if telltales & set(map(bare, frame))}
    if not fitting and not (named and any(frame.shape[1] > 1 for frame in sheets.values())):
        raise NotALog(
            f"{path}: not in a known format, nor a table with a column such as trial, choice or start_time."
        )
    logs = []
    for sheet, frame in (fitting or sheets).items():
        if frame.empty:
            raise TrialwiseError(f"{path}: no trials, as the table has a header and no rows.")
        frame = alf.with_side_files(frame, path)
        roles = _roles(frame, path, config)
        # Files such as day3/trials.csv differ only in their folder.
        plain = not re.search(r"\d", path.stem) and roles.keys().isdisjoint({"session", "date"})
        name = "_".join(
            [path.absolute().parent.name] * plain + [path.stem] + [sheet] * (len(fitting or sheets) > 1)
        )
        try:
            for column in (column for column in frame if bare(column) in ("stimulus", "prior")):
                _refuse_mistyped_numbers(frame[column])
            logs += [_log(path, name, key, trials, roles, config) for key, trials in _sessions(frame, roles)]
        except ValueError as error:
            raise TrialwiseError(f"{path}: {error}.") from None
    return logs
