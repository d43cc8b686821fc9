"""The plain records that readers return and writers take."""

from dataclasses import dataclass, field, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError
from trialwise.hdf import MAX_SECONDS
from trialwise.task import Task


class NotALog(TrialwiseError):
    """A file of a known kind that holds no session. Inside a folder it is passed over, with a remark."""


def _no_states() -> pd.DataFrame:
    return pd.DataFrame({"state": [], "start_time": [], "stop_time": [], "trial": []})


def ordinal_times(n_trials: int) -> tuple[np.ndarray, np.ndarray]:
    """Starts and stops for trials that have no clock."""
    return np.arange(n_trials, dtype=float), np.arange(n_trials) + 0.5


def _no_events() -> pd.DataFrame:
    return pd.DataFrame({"event": [], "timestamp": [], "trial": []})


@dataclass
class Rates:
    """The activity of units as samples (sample, unit), each of which holds from its time for `duration` seconds.

    `scale` turns the values into `unit`. `signals` are other series on the same times, each with its description.
    """

    values: np.ndarray
    times: np.ndarray
    duration: float
    units: pd.DataFrame
    unit: str = "a.u."
    scale: float = 1.0
    signals: dict[str, tuple[np.ndarray, str]] = field(default_factory=dict)


@dataclass
class Simulated:
    """What is known of a subject that is a network or another model. Each weight comes with its axes' names."""

    architecture: str
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, tuple[np.ndarray, str]] = field(default_factory=dict)
    seed: int | None = None
    history: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass
class Log:
    """One session of behaviour, with times in seconds on the rig's clock.

    Attributes
    ----------
    trials
        `start_time`, `stop_time`, the shared columns that the source gives, and the lab's own.
    states, events
        One row per state visit and per event. `trial` is a row of `trials`, or -1.
    state_names
        Every state that the rig defined, visited or not.
    settings
        Fields that do not have one value per trial.
    started
        When the rig's clock read zero: a local or zoned time, a date, or None.
    sequence
        Orders a subject's sessions where dates and ages do not.
    spike_folders
        ALF folders of spikes that are already on this log's clock.
    ordinal
        True if the source has no clock, so that trial times only give the order.
    subject
        What the source says about its subject: `id`, `sex`, `age` and so on.
    sortings, series
        Spikes, and the times and values of behavioural series by name, on this log's clock.
    arrays
        The contents of a file of activity, until they are joined to their trials and become `rates`.
    """

    format: str
    paths: list[Path]
    session_id: str
    trials: pd.DataFrame
    states: pd.DataFrame = field(default_factory=_no_states)
    events: pd.DataFrame = field(default_factory=_no_events)
    state_names: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    started: datetime | date | None = None
    sequence: float = 0
    spike_folders: list[Path] = field(default_factory=list)
    ordinal: bool = False
    task: str | Task | None = None
    subject: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    sortings: list["Sorting"] = field(default_factory=list)
    series: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    rates: Rates | None = None
    simulated: Simulated | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def clock_columns(self) -> list[str]:
        """The `*_time` columns, besides start and stop, that lie by their trials, and so are not durations."""
        if self.ordinal or self.trials.empty:
            return []
        starts, stops = self.trials["start_time"], self.trials["stop_time"]
        slack = 2 * (stops - starts).median() + 1
        return [
            name
            for name, times in self.trials.iloc[:, 2:].items()
            if name.lower().removesuffix("_source").endswith(("_time", "_times"))
            and name != "reaction_time"
            and times.dtype.kind in "iuf"
            and times.between(starts - slack, stops + slack).sum() > 0.9 * times.count()
        ]

    def verify(self) -> None:
        """Refuse times that no session can have."""
        for what, table in (("trial", self.trials), ("state visit", self.states), ("event", self.events)):
            names = ("timestamp",) * 2 if what == "event" else ("start_time", "stop_time")
            starts, stops = (table[name].to_numpy() for name in names)
            if len(table) and not {starts.dtype.kind, stops.dtype.kind} <= set("iuf"):
                raise TrialwiseError(
                    f"{self.paths[0]}: the times of its {what}s are not numbers. Correct them."
                )
            wrong = ~(np.abs(starts) <= MAX_SECONDS) | (stops < starts) | (stops > MAX_SECONDS)
            if wrong.any():
                row = wrong.argmax()
                raise TrialwiseError(
                    f"{self.paths[0]}: {what} {row + 1} runs from {starts[row]:g} to {stops[row]:g} s. Times "
                    "must rise, "
                    "in seconds within a year of the session's start. Correct it, or the unit of the times."
                )

    def retimed(self, clock: Any) -> "Log":
        """A copy with every time passed through the function `clock`."""

        def moved(frame: pd.DataFrame, *names: str) -> pd.DataFrame:
            return frame.assign(**{name: clock(frame[name].to_numpy(dtype=float)) for name in names})

        return replace(
            self,
            trials=moved(self.trials, "start_time", "stop_time", *self.clock_columns),
            states=moved(self.states, "start_time", "stop_time"),
            events=moved(self.events, "timestamp"),
            series={name: (clock(times), values) for name, (times, values) in self.series.items()},
            rates=self.rates and replace(self.rates, times=clock(self.rates.times)),
        )


@dataclass
class Channels:
    """Adjacent columns of a binary file that are stored as one series."""

    kind: str  # ap, lf, sync, digital, or an analog group: xa, ma, mn
    columns: range
    numbers: np.ndarray  # each column's channel number at acquisition
    volts: np.ndarray | None = None  # per bit


@dataclass(frozen=True)
class Line:
    """An input that carries pulses: a bit of a digital word, or an analog channel."""

    name: str
    column: int
    bit: int | None = None
    volts: float = 1.0
    threshold: float | None = None


@dataclass
class Probe:
    model: str
    serial: str
    sites: pd.DataFrame  # by channel number: x, y, shank, contact, inter_sample_shift


@dataclass
class Segment:
    """One binary file of int16 samples."""

    path: Path
    device: str
    band: str  # ap, lf or aux
    rate: float
    n_samples: int
    n_claimed: int
    first_sample: int | None
    run: str = ""
    part: str = ""  # such as g0_t1
    n_columns: int = 0
    created: datetime | None = None
    channels: list[Channels] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    sync: Line | None = None
    sync_period: float = 1.0
    probe: Probe | None = None
    gap_fill: float | None = None  # only for joined files: the seconds of each gap that were kept
    remarks: list[str] = field(default_factory=list)

    @property
    def start(self) -> float:
        """Seconds on the device's clock."""
        return (self.first_sample or 0) / self.rate

    @property
    def stop(self) -> float:
        return self.start + self.n_samples / self.rate


@dataclass
class Recording:
    """The files of one acquisition run."""

    segments: list[Segment]
    joined_copies: list[Segment] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def devices(self) -> dict[str, list[Segment]]:
        """Each device's files in its fastest band, in time order. Probes come first."""
        devices: dict[str, list[Segment]] = {}
        for segment in sorted(
            self.segments, key=lambda s: (not s.probe, len(s.device), s.device, s.band, s.start)
        ):
            files = devices.setdefault(segment.device, [])
            if not files or files[0].band == segment.band:
                files.append(segment)
        return devices

    @property
    def first(self) -> Segment:
        """The file whose first sample is the session's zero."""
        return next(iter(self.devices.values()))[0]


@dataclass
class Sorting:
    """Sorted units. `spikes` holds every unit's spikes in turn, `units.n_spikes` of each.

    A reader gives `spikes` in samples; placing the sorting on the session's clock turns them into seconds.
    """

    path: Path
    units: pd.DataFrame
    spikes: np.ndarray
    rate: float | None
    format: str = "Kilosort/Phy"
    sorted_file: str = ""
    sites: pd.DataFrame | None = None  # by column of the sorted file: x, y, shank
    waveforms: np.ndarray | None = None  # (unit, sample)
    waveform_unit: str = "a.u."
    device: str = ""
    observed: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, values in self.units.filter(["depth", "shank", "peak_channel"]).items():
            if pd.to_numeric(values, errors="coerce").count() < values.count():
                raise TrialwiseError(f"{self.path}: the units' {name} must be numbers. Correct their table.")


@dataclass
class Pulses:
    """The pulses on one line. A pulse that outlasts its file has a NaN fall."""

    device: str
    rises: np.ndarray
    falls: np.ndarray
    resolution: float
    line: str


@dataclass
class Sources:
    """Everything that goes into one session."""

    log: Log | None = None
    recording: Recording | None = None
    sortings: list[Sorting] = field(default_factory=list)

    @property
    def files(self) -> list[tuple[Path, str]]:
        """Each source with its format."""
        files = [(path, self.log.format) for path in self.log.paths] if self.log else []
        files += [
            (segment.path, "SpikeGLX") for segment in (self.recording.segments if self.recording else [])
        ]
        return files + [(sorting.path, sorting.format) for sorting in self.sortings]
