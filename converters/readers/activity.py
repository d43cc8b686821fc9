"""Arrays of activity (npz, HDF5, MAT), and the trials that go with them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.arrays import read_hdf5, read_npz
from trialwise.errors import TrialwiseError, listing
from trialwise.labels import bare, with_columns

from ..config import Config
from ..dates import parse_dates
from ..records import Log, NotALog, Rates, Simulated, ordinal_times
from .trial_table import GENERAL

FORMAT = "arrays of activity"
Arrays = dict[str, np.ndarray]
#: The names that need no mapping, without case or punctuation.
_NAMES = {
    "activity": ("activity", "rates", "rate", "firingrates", "spks", "spikes", "counts", "spikecounts", "hidden",
                 "hiddenstates", "states", "activations", "h", "r"),
    "inputs": ("inputs", "input"),
    "outputs": ("outputs", "output"),
    "targets": ("targets", "target"),
    "time": ("time", "times", "t", "timestamps"),
    "bin_size": ("binsize", "dt"),
    "region": ("region", "brainarea", "area"),
    "mouse": ("mousename", "mouse"),
    "subject": ("subject", "subjectid"),
    "date": ("date", "dateexp"),
}  # fmt: skip
_ROLE_OF = {name: role for role, names in _NAMES.items() for name in names}
_AXES = ("trial", "time", "unit")


def _role(name: str) -> str | None:
    return None if name.startswith(("trials/", "weights/")) else _ROLE_OF.get(bare(name.rpartition("/")[2]))


def is_arrays(path: Path, head: bytes) -> bool:
    suffix = path.suffix.lower()
    return (head.startswith(b"PK") and suffix == ".npz") or (head.startswith(b"\x89HDF") and suffix != ".nwb")


def matlab_arrays(variables: dict[str, Any], prefix: str = "") -> Arrays:
    """The variables that are arrays or lists of plain values, with a struct's fields as STRUCT/FIELD."""
    arrays: Arrays = {}
    for name, value in variables.items():
        if isinstance(value, dict):
            arrays |= {} if prefix else matlab_arrays(value, f"{name}/")
        elif all(map(np.isscalar, value)) if isinstance(value, list) else np.asarray(value).dtype != object:
            arrays[prefix + name] = np.asarray(value)
    return arrays


def candidates(arrays: Arrays, config: Config, named: bool) -> list[str]:
    """The arrays that could be the activity. In a file that was only found in a folder, the name must say so."""
    numeric = [
        name for name, values in arrays.items() if values.ndim in (2, 3) and values.dtype.kind in "biuf"
    ]
    if config.activity.array:
        return [name for name in numeric if name == config.activity.array]
    telling = [name for name in numeric if _role(name) == "activity"]
    return telling or [name for name in numeric if named and not _role(name) and arrays[name].ndim == 3]


def log_of_arrays(path: Path, arrays: Arrays, config: Config, named: bool) -> Log:
    names = candidates(arrays, config, named)
    if len(names) != 1:
        shapes = listing(f"{name} {values.shape}" for name, values in arrays.items())
        raise (TrialwiseError if names else NotALog)(
            f"{path}: cannot tell which array is the activity of units. Call it 'activity', or name it under "
            f"activity.array in the config. It has: {shapes}."
        )
    rest = {name: values for name, values in arrays.items() if name != names[0]}
    return Log(FORMAT, [path], path.stem, pd.DataFrame(), arrays=rest | {"activity": arrays[names[0]]})


def read_arrays(path: Path, config: Config, named: bool) -> list[Log]:
    arrays = read_npz(path) if path.suffix.lower() == ".npz" else read_hdf5(path)
    return [log_of_arrays(path, arrays, config, named)]


def _take(arrays: Arrays, role: str) -> np.ndarray | None:
    name = next((name for name in arrays if _role(name) == role), None)
    if name is not None and arrays[name].dtype.kind not in "biuf":
        raise ValueError(f"'{name}' must hold real numbers, not {arrays[name].dtype}")
    return None if name is None else arrays.pop(name)


def _order(shape: tuple[int, ...], stated: str | None, times: np.ndarray | None) -> list[int]:
    """Where the trial (if any), time and unit axes are: as stated, else as the times tell, else in that order."""
    wanted = _AXES[-len(shape) :]
    if stated:
        axes = [name.strip().lower().removesuffix("s") for name in stated.split(",")]
        if sorted(axes) != sorted(wanted):
            raise ValueError(f"for activity of shape {shape}, the axes are {listing(wanted)} in some order")
        return [axes.index(name) for name in wanted]
    order = list(range(len(shape)))
    if times is not None and times.ndim and times.shape[-1] == shape[-1] != shape[-2]:
        order[-2:] = order[:-3:-1]
    return order


def _columns(arrays: Arrays, kind: str, count: int, other: int) -> pd.DataFrame:
    """The arrays with a value per trial or per unit, which are taken out of `arrays`."""
    columns = {}
    for name, values in list(arrays.items()):
        folder, _, label = name.rpartition("/")
        if folder == kind and values.shape != (count,):
            raise ValueError(f"the activity has {count} {kind}, but '{label}' has the shape {values.shape}")
        # With as many units as trials, only the name can tell the two apart.
        meant = count != other or (_role(name) == "region") == (kind == "units")
        if folder == kind or (
            values.shape == (count,) and meant and folder not in ("trials", "units", "weights")
        ):
            columns["region" if _role(name) == "region" else label] = arrays.pop(name)
    return pd.DataFrame(columns, index=range(count))


def _bin_size(stated: float | None, own: np.ndarray | None, times: np.ndarray | None) -> float:
    if stated is None and own is not None and own.size == 1:
        stated = float(own.item())
    if stated is None and times is not None and times.ndim and times.shape[-1] > 1:
        stated = float(f"{np.nanmedian(np.diff(times.astype(float))):.6g}")
    if stated is None or not 0 < stated < np.inf:
        raise ValueError("the seconds per sample are not recorded; give them as --bin-size 0.1")
    return stated


def _place(log: Log, shape: tuple[int, ...], bin_size: float, times: np.ndarray | None) -> np.ndarray:
    """The time of each sample. Trials without a clock get one."""
    trials, n_samples = log.trials, shape[-2]
    if times is not None and times.shape not in (shape[:-1], (n_samples,)):
        raise ValueError(f"the times {times.shape} do not fit the activity {shape}; check --axes")
    offsets = np.arange(n_samples) * bin_size if times is None else times.astype(float)
    if len(shape) == 2:
        if len(trials) and (log.ordinal or trials["start_time"].max() >= offsets[-1] + bin_size):
            raise ValueError(
                f"activity (time, unit) lasts until {offsets[-1] + bin_size:g} s, and needs trials whose start_time "
                "lies within it; check the trials, --bin-size and --axes"
            )
        return offsets
    running = offsets.ndim == 2 and (np.diff(offsets[:, 0]) > 0).all()
    first = offsets.reshape(-1, n_samples)[:, 0]
    span = np.nanmax(offsets - first[:, None]) + bin_size
    if log.ordinal:
        # Far enough apart that a window beyond a trial's end finds nothing, rather than the next trial.
        zeros = (
            np.zeros(shape[0])
            if running
            else np.arange(shape[0]) * 10 ** np.ceil(np.log10(10 * span)) - first[0]
        )
        own = [name for name in trials.iloc[:, 2:].select_dtypes("number") if name.endswith("_time")]
        moved = {name: trials[name] + zeros for name in own if name != "reaction_time"}
        log.trials = trials.assign(start_time=zeros + first, stop_time=zeros + first + span, **moved)
        log.ordinal = False
        if not running:
            log.remarks.append(
                f"{log.paths[0].name} has no clock across trials, so they are laid out with gaps."
            )
        return zeros[:, None] + offsets
    starts = trials["start_time"].to_numpy()
    log.trials = trials.assign(stop_time=trials["stop_time"].fillna(trials["start_time"] + span))
    return offsets if running else starts[:, None] + offsets


def own_trials(columns: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    ordinal = "start_time" not in columns
    starts, stops = (
        ordinal_times(len(columns)) if ordinal else (columns["start_time"], columns.get("stop_time"))
    )
    times = {"start_time": starts, "stop_time": np.full(len(columns), np.nan) if stops is None else stops}
    rest = columns.drop(columns=list(times), errors="ignore")
    return with_columns(
        rest, {name: np.asarray(values, dtype=float) for name, values in times.items()}
    ), ordinal


def _describe_subject(log: Log, arrays: Arrays, config: Config) -> None:
    facts = {_role(name): str(values.item()) for name, values in arrays.items() if values.size == 1}
    if "date" in facts and not log.started:
        log.started = parse_dates([facts["date"]])[0]
    logged = {"id": facts["subject"]} if "subject" in facts else {}
    log.subject = (
        logged | ({"id": facts["mouse"], "species": "mouse"} if "mouse" in facts else {}) | log.subject
    )
    subjects = (config.stated, config.subject, *config.subjects.values())
    if "species" not in log.subject and not any(subject.species for subject in subjects):
        matrices = {name: a for name, a in arrays.items() if a.dtype.kind == "f" and 0 < a.ndim <= 4}
        weights = {
            name.removeprefix("weights/"): (a, ",".join("abcd"[: a.ndim])) for name, a in matrices.items()
        }
        log.simulated, log.subject = (
            Simulated("unknown", weights=weights),
            {"id": log.session_id} | log.subject,
        )
        log.remarks.append(
            f"{log.paths[0].name} is taken to come from a network. For an animal, give --species."
        )


def _joined(own: Log, table: Log | None, config: Config) -> Log:
    arrays = dict(own.arrays)
    activity, times = arrays.pop("activity"), _take(arrays, "time")
    order = _order(activity.shape, config.activity.axes, times)
    values = activity.transpose(order)
    bin_size = _bin_size(config.activity.bin_size, _take(arrays, "bin_size"), times)
    if not values.size or np.isinf(values).any():
        raise ValueError(f"the activity {activity.shape} is empty or holds infinite values")
    signals = {
        role: signal
        for role in ("inputs", "outputs", "targets")
        if (signal := _take(arrays, role)) is not None
    }
    listed = [len(a) for name, a in arrays.items() if a.ndim == 1 and (name.startswith("trials/") or bare(name) in (
        "starttime", "trialtype"))]  # fmt: skip
    n_trials = len(table.trials) if table else listed[0] if listed else len(values) * (values.ndim == 3)
    if values.ndim == 3 and len(values) != n_trials:
        raise ValueError(
            f"the activity has the shape {activity.shape}, which as {','.join(np.take(_AXES, np.argsort(order)))} "
            f"gives {len(values)} trials, but there are {n_trials}; check the trials, or give the order as --axes"
        )
    columns = _columns(arrays, "trials", n_trials, values.shape[-1])
    units = _columns(arrays, "units", values.shape[-1], n_trials)
    log = replace(table or own, paths=own.paths + (table.paths if table else []), arrays={}, format=FORMAT)
    log.session_id, log.remarks = own.session_id, list(log.remarks)
    if table:
        log.trials = with_columns(columns, dict(table.trials.items()))
    else:
        log.trials, log.ordinal = own_trials(columns)
    stamps = _place(log, values.shape, bin_size, times).ravel()
    flat = values.reshape(-1, values.shape[-1])
    # Trials of unequal lengths are padded with NaN.
    kept = ~np.isnan(flat).all(axis=1) & np.isfinite(stamps)
    if not kept.any() or (np.diff(stamps[kept]) < bin_size / 2).any():
        raise ValueError(
            f"{values.shape[-2]} samples of {bin_size:g} s hold nothing, or run into the next trial; check "
            "--bin-size and --axes"
        )
    rows = slice(None) if kept.all() else kept
    log.rates = Rates(
        flat[rows].astype(np.uint8) if flat.dtype == bool else flat[rows], stamps[rows], bin_size, units
    )
    if flat.dtype.kind != "f":
        log.rates.unit, log.rates.scale = "Hz", 1 / bin_size
    for role, signal in signals.items():
        full = np.expand_dims(signal, order[-1]) if signal.ndim == values.ndim - 1 else signal
        if full.ndim != values.ndim or full.transpose(order).shape[:-1] != values.shape[:-1]:
            raise ValueError(f"the {role} {signal.shape} do not fit the activity {activity.shape}")
        log.rates.signals[role] = full.transpose(order).reshape(len(flat), -1)[rows], f"The network's {role}."
    _describe_subject(log, arrays, config)
    return log


def _table_for(own: Log, tables: list[Log], files: list[Log]) -> Log | None:
    """The only table for the only file, in all or in its folder; else the one whose name starts with the file's."""
    if len(files) == len(tables) == 1:
        return tables[0]
    path = own.paths[0].absolute()
    near = [table for table in tables if table.paths[0].absolute().parent == path.parent]
    stem = path.stem.lower().removesuffix("activity").removesuffix("rates").rstrip("_-.")
    alike = [table for table in near if bare(table.paths[0].stem).removesuffix("trials") == bare(stem)]
    alone = sum(file.paths[0].absolute().parent == path.parent for file in files) == 1
    fitting = alike or (near if alone else [])
    if len(fitting) > 1 or (near and not fitting):
        raise ValueError(
            f"its trials could be any of {listing(table.session_id for table in near)}; convert it in a call of its "
            f"own, with a table of one session, or name that {stem}_trials.csv"
        )
    return next(iter(fitting), None)


def join_activity(logs: list[Log], config: Config, failures: list[TrialwiseError]) -> list[Log]:
    """The logs, with each file of activity and its trial table made one."""
    files, others = [log for log in logs if log.arrays], [log for log in logs if not log.arrays]
    tables = [log for log in others if log.format == GENERAL or (len(logs) == 2 and not log.rates)]
    joined, used = [], set()
    for own in files:
        try:
            used.add(id(table := _table_for(own, tables, files)))
            joined.append(_joined(own, table, config))
        except ValueError as error:
            failures.append(TrialwiseError(f"{own.paths[0]}: {error}."))
    return [*(log for log in others if id(log) not in used), *joined]
