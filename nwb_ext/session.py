"""One NWB file, read lazily."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import h5py
import numpy as np
import pandas as pd

from . import hdf, ibl
from .errors import TrialwiseError, listing, reading, warn
from .labels import with_columns
from .population import RateUnits, SpikingUnits, find_units
from .remote import RangeFile, Remote, is_remote, remote_files

if TYPE_CHECKING:
    import xarray as xr
    from pynwb import NWBFile

    from .task import Task

NAMESPACE, SCHEMA_VERSION = "ndx-curriculum", "0.1.0"
PROVENANCE = "general/provenance"
NETWORK = "general/network"
SORTING = "processing/ecephys"
RESULTS = "processing/results"
#: The table of a saved result that has a row per trial.
PER_TRIAL = "per_trial"


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", version)))


class Session:
    """An NWB file, written by trialwise or by anyone else. Make one with `trialwise.open`."""

    def __init__(self, path: str | Path | Remote) -> None:
        if is_remote(path):
            path, *others = remote_files(str(path))
            if others:
                raise TrialwiseError(
                    f"The reference holds {len(others) + 1} sessions. Name one, such as {path}."
                )
        self.path: Any = path if isinstance(path, Remote) else Path(path)
        self._handles = ExitStack()
        if isinstance(self.path, Path) and not self.path.is_file():
            raise TrialwiseError(f"{path}: no such file. Give the path of a .nwb file.")

    @cached_property
    def _source(self) -> Path | RangeFile:
        return (
            self._handles.enter_context(RangeFile(self.path)) if isinstance(self.path, Remote) else self.path
        )

    @cached_property
    def file(self) -> h5py.File:
        """The file in h5py, read-only."""
        with reading(self.path, "NWB"):
            file = self._handles.enter_context(h5py.File(self._source, "r"))
        if "nwb_version" not in file.attrs:
            self.close()
            raise TrialwiseError(
                f"{self.path}: this HDF5 file is not NWB 2. Convert it with 'trialwise convert'."
            )
        if newer := [
            v for v in file.get(f"specifications/{NAMESPACE}", ()) if _numbers(v) > _numbers(SCHEMA_VERSION)
        ]:
            self.close()
            raise TrialwiseError(
                f"{self.path}: it follows {NAMESPACE} {newer[0]}, and this trialwise knows {SCHEMA_VERSION}. "
                "Upgrade trialwise."
            )
        return file

    @cached_property
    def nwb(self) -> "NWBFile":
        """The file in pynwb, read-only."""
        from . import schema  # noqa: F401  (registers the classes)
        from .type_maps import nwb_io

        with reading(self.path, "NWB"):
            return self._handles.enter_context(nwb_io(self.file, "r")).read()

    def close(self) -> None:
        """Release the file. Reading something new opens it again."""
        self._handles.close()
        for name in ("file", "nwb", "_population", "_source"):
            self.__dict__.pop(name, None)

    def forget(self) -> None:
        """Close the file and drop all that was read from it, because it has changed."""
        self.close()
        self.__dict__ = {"path": self.path, "_handles": self._handles}

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get the path, and read for themselves."""
        return Session, (self.path,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Session({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """For a notebook."""
        facts = {name: str(value)[:300] for name, value in self.summary().items() if value}
        return pd.Series(facts).to_frame().to_html(header=False)

    @cached_property
    def subject(self) -> str:
        """The subject's id, or the file's name where it has none."""
        return hdf.scalar(self.file, "general/subject/subject_id", self.path.stem)

    @cached_property
    def subject_info(self) -> dict[str, Any]:
        """Everything recorded about the subject: species, sex, age, genotype, and the lab's own fields."""
        subject = self.file.get("general/subject", {})
        own = json.loads(hdf.scalar(self.file, f"{PROVENANCE}/subject_fields", "{}"))
        return {name: hdf.scalar(subject, name) for name in subject} | own

    @cached_property
    def session_id(self) -> str:
        return hdf.scalar(self.file, "general/session_id", self.path.stem)

    @cached_property
    def start_time(self) -> datetime | None:
        """When the session began, or None where the file holds a placeholder."""
        if self.provenance.get("start_time_precision") == "unknown":
            return None
        return datetime.fromisoformat(hdf.scalar(self.file, "session_start_time"))

    @cached_property
    def ordinal_times(self) -> bool:
        """True if the source had no clock, so that trial times only give the order."""
        return self.provenance.get("ordinal_times", False)

    @cached_property
    def task(self) -> "Task | None":
        from .task import Task, load_task

        definition = hdf.scalar(self.file, "general/task_definition/definition")
        if definition:
            return Task.model_validate_json(definition)
        return load_task(ibl.TASK) if PROVENANCE not in self.file and ibl.is_ibl(self.trials) else None

    @cached_property
    def stage(self) -> str | None:
        """The stage of training in which the session ended."""
        return self.curriculum.get("stage")

    @cached_property
    def curriculum(self) -> dict[str, Any]:
        """The session's place in training: curriculum_name, stage, stage_source, status and session_number."""
        return hdf.attributes(self.file.get("general/curriculum"))

    @cached_property
    def history(self) -> pd.DataFrame:
        """The subject's sessions up to this one, as they were known when it was converted."""
        return self._table("general/curriculum/history")

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The attributes of the file's `Provenance`; empty for a file that trialwise did not write."""
        return hdf.attributes(self.file.get(PROVENANCE))

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per trial; empty if the file has none.

        The IBL's own layouts gain the shared columns. Saved priors, and what other results hold per trial, follow.
        """
        trials = self._table("intervals/trials")
        if saved := self._saved_columns():
            trials = trials.assign(**{name: values for name, values in saved.items() if name not in trials})
        if PROVENANCE in self.file or not ibl.is_ibl(trials):
            return trials
        with reading(self.path, "a session of the International Brain Laboratory"):
            columns, remarks = ibl.shared_columns(trials)
        for remark in remarks:
            warn(f"{self.path}: {remark}")
        return with_columns(trials, columns)

    def _saved_columns(self) -> dict[str, np.ndarray]:
        if RESULTS not in self.file:
            return {}
        columns = {
            own.name.rpartition("/")[2]: own["prior"][()] for own in hdf.find_type(self.file, "PriorEstimate")
        }
        for name, result in self.file[RESULTS].items():
            prefix = "" if name == hdf.plain(result.attrs.get("analysis")) else f"{name}_"
            columns |= {
                prefix + label: own.to_numpy() for label, own in hdf.table(result.get(PER_TRIAL)).items()
            }
        return columns

    @cached_property
    def units(self) -> pd.DataFrame:
        """One row per unit, spiking or simulated, indexed by unit id; empty if the file has none."""
        with reading(self.path, "NWB"):
            return self._population.table() if self._population else pd.DataFrame()

    @cached_property
    def events(self) -> dict[str, pd.DataFrame]:
        """A table with a `timestamp` column for each kind of event, by name."""
        return {name: self._table(f"events/{name}") for name in self.file.get("events", ())}

    @cached_property
    def states(self) -> pd.DataFrame:
        """One row per visit to a state of the rig: `state`, `start_time`, `stop_time` and `trial`."""
        states = self._table("intervals/states")
        if "state_type" in states:
            names = self.file[self.file["intervals/states/state_type"].attrs["table"]]["state_name"]
            states.insert(0, "state", hdf.values(names)[states.pop("state_type")])
        return states

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The log's fields that do not have one value per trial."""
        table = self._table("processing/behavior/task_arguments")
        return {row.argument_name: json.loads(row.expression) for row in table.itertuples()}

    @cached_property
    def clocks(self) -> pd.DataFrame:
        """How each device's clock was mapped to the session's: offset, drift and residual."""
        return self._table(f"{PROVENANCE}/clocks")

    @cached_property
    def remarks(self) -> list[str]:
        """What the conversion found irregular in the sources."""
        remarks = self.file.get(f"{PROVENANCE}/remarks")
        return [] if remarks is None else list(hdf.values(remarks))

    @property
    def raw(self) -> "Session | None":
        """The sibling with the raw traces. It is known by its identifier, so it is found after both were renamed."""
        if not (wanted := self.provenance.get("raw_identifier")):
            return None
        if isinstance(self.path, Remote):
            candidates: Any = filter(None, [self.path.raw])
        else:
            others = sorted(
                self.path.parent.glob("*.nwb"),
                key=lambda own: own.name.split("_")[:2] != self.path.stem.split("_")[:2],
            )
            candidates = [raw_sibling(self.path), *others]
        for path in candidates:
            with suppress(TrialwiseError), Session(path) as other:
                if hdf.scalar(other.file, "identifier") == wanted:
                    return other
        return None

    @cached_property
    def weights(self) -> dict[str, np.ndarray]:
        """A network's weights by name; empty for any other subject."""
        members = self.file.get(NETWORK, {}).items()
        return {name: member[()] for name, member in members if isinstance(member, h5py.Dataset)}

    def series(self, name: str) -> "xr.DataArray":
        """A time series, such as a network's `inputs` or a pupil's diameter, as (time, channel) in its unit."""
        import xarray as xr

        found = hdf.time_series(self.file)
        group = found.get(name) or next((g for path, g in found.items() if path.endswith(f"/{name}")), None)
        if group is None:
            known = listing(path.rpartition("/")[2] for path in found)
            raise TrialwiseError(f"{self.path}: there is no series '{name}'. It has: {known}.")
        data = group["data"]
        values = data[()].reshape(len(data), -1) * data.attrs.get("conversion", 1) + data.attrs.get(
            "offset", 0
        )
        unit = hdf.attribute(group, "data", "unit", "")
        return xr.DataArray(
            values, {"time": hdf.sample_times(group)}, ("time", "channel"), name, {"units": unit}
        )

    @cached_property
    def _population(self) -> SpikingUnits | RateUnits | None:
        return find_units(self.file)

    def _table(self, path: str) -> pd.DataFrame:
        with reading(self.path, "NWB"):
            return hdf.table(self.file.get(path))

    def column(self, name: str) -> pd.Series:
        """A column of the trials, or an error that lists those there are."""
        if self.trials.empty:
            raise TrialwiseError(f"{self.path}: the file has no trials. Convert it with its behaviour log.")
        if name not in self.trials:
            raise TrialwiseError(
                f"{self.path}: the trials have no column '{name}'. They have: {listing(self.trials)}."
            )
        return self.trials[name]

    def times(self, name: str) -> np.ndarray:
        """A column of the trials as seconds on the session's clock."""
        column = self.column(name)
        if self.ordinal_times:
            raise TrialwiseError(
                f"{self.path}: the source recorded no clock times, and this analysis needs real ones."
            )
        if not pd.api.types.is_numeric_dtype(column):
            raise TrialwiseError(f"{self.path}: '{name}' holds no times. Name a column such as start_time.")
        times, starts = column.to_numpy(dtype=float), self.trials["start_time"].to_numpy()
        known = np.isfinite(times)
        longest = np.diff(starts).max(initial=0)
        if known.any() and np.mean((starts - times)[known] > 2 * longest) > 0.5 and longest:
            raise TrialwiseError(
                f"{self.path}: most values of '{name}' lie long before their trials, so they are not on the "
                "session's clock. If they count from each trial's start, align to trials.start_time + "
                f"trials['{name}'] from Python."
            )
        return times

    def _select(self, units: Sequence[int] | None) -> tuple[SpikingUnits | RateUnits, np.ndarray]:
        population = self._population
        if population is None:
            raise TrialwiseError(f"{self.path}: the file has no units. Convert it with its sorted spikes.")
        if units is None:
            return population, np.arange(len(population.ids))
        row_of = {unit: row for row, unit in enumerate(population.ids.tolist())}
        if unknown := [unit for unit in units if unit not in row_of]:
            raise TrialwiseError(f"{self.path}: no unit {listing(unknown)}. It has: {listing(row_of)}.")
        return population, np.array([row_of[unit] for unit in units], dtype=int)

    @property
    def activity_unit(self) -> str:
        """The unit of `activity`: Hz for spikes and their counts."""
        return self._select([])[0].unit

    @property
    def sample_duration(self) -> float:
        """The seconds that one sample of rates covers; 0 for spike times."""
        return self._select([])[0].sample_duration

    @property
    def version(self) -> str:
        """Changes whenever the file does."""
        if isinstance(self._source, RangeFile):
            return self._source.version
        status = self.path.stat()
        return f"{hdf.scalar(self.file, 'identifier')} {status.st_size} {status.st_mtime_ns}"

    def spike_times(self, unit: int) -> np.ndarray | None:
        """The spike times of one unit in seconds, or None for a unit that has rates only."""
        population, rows = self._select([unit])
        return population.trains(rows)[0] if isinstance(population, SpikingUnits) else None

    def activity(
        self,
        *,
        align: str | np.ndarray | pd.Series = "start_time",
        window: tuple[float, float],
        bin_size: float,
        units: Sequence[int] | None = None,
    ) -> "xr.DataArray":
        """The activity of units around an event of each trial.

        Parameters
        ----------
        align
            A time column of the trials, or times in seconds.
        window
            Start and end in seconds from the event. A last bin that does not fit is left out.
        bin_size
            Seconds. Bins include their start and exclude their end.
        units
            Unit ids; all by default.

        Returns
        -------
        float32 array (trial, time, unit), with `time` at bin centres. Spikes come as Hz, and rates as their
        mean over the bin. A bin is NaN if its trial lacks the event or its unit was not observed throughout.
        """
        import xarray as xr

        from .binning import bin_offsets

        population, rows = self._select(units)
        events = self.times(align) if isinstance(align, str) else np.asarray(align, dtype=float).ravel()
        offsets = bin_offsets(window, bin_size, len(events) * max(len(rows), 8))
        edges = events[:, None] + offsets
        rates = population.binned(rows, edges, float(bin_size))
        invalid = self._table("intervals/invalid_times")
        for span in invalid.itertuples():
            rates[(edges[:, :-1] < span.stop_time) & (edges[:, 1:] > span.start_time)] = np.nan
        coords = {
            "trial": self.trials.index.to_numpy() if isinstance(align, str) else np.arange(len(events)),
            "time": np.round(offsets[:-1] + bin_size / 2, 9),
            "unit": population.ids[rows],
        }
        return xr.DataArray(rates, coords, tuple(coords), name="rate", attrs={"units": population.unit})

    def summary(self) -> dict[str, Any]:
        """What the file holds, as values that JSON can store."""
        acquisition, results = self.file.get("acquisition", {}), self.file.get(RESULTS, {})
        return {
            "file": self.path.name,
            "subject": self.subject,
            "subject_info": self.subject_info,
            "session": self.session_id,
            "start_time": self.start_time.isoformat() if self.start_time else None,
            "ordinal_times": self.ordinal_times,
            "task": hdf.attribute(self.file, "general/task_definition", "task_name"),
            "stage": self.stage,
            "stage_source": self.curriculum.get("stage_source"),
            "status": self.curriculum.get("status"),
            "session_number": self.curriculum.get("session_number"),
            "duplicate_of": self.provenance.get("duplicate_of"),
            "n_trials": len(self.trials),
            "trial_columns": list(self.trials),
            "n_units": len(self._population.ids) if self._population else 0,
            "n_included": int(self.file["units/included"][()].sum())
            if "units/included" in self.file
            else None,
            "n_spikes": len(self.file.get("units/spike_times", ())),
            "n_state_visits": len(self.file.get("intervals/states/id", ())),
            "events": {name: len(table["id"]) for name, table in self.file.get("events", {}).items()},
            "series": {name: item["data"].shape for name, item in acquisition.items() if "data" in item},
            "clocks": json.loads(self.clocks.iloc[:, :7].to_json(orient="records", double_precision=15)),
            "results": [name for name, own in results.items() if not own.attrs.get("stale")],
            "stale_results": [name for name, own in results.items() if own.attrs.get("stale")],
            "remarks": self.remarks,
        }


def open(path: str | Path) -> Session:
    """Open an NWB file by its path, URL or DANDI reference. Use it in a `with` block, or close it."""
    session = Session(path)
    session.file  # noqa: B018  (a file that is not NWB fails here, not at its first use)
    return session


def raw_sibling(path: Path) -> Path:
    """Where the raw traces of the session at `path` go."""
    return path.with_name(f"{path.stem}_raw.nwb")
