"""Which logs, recordings and sortings belong to one session."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from trialwise.errors import TrialwiseError, listing

from .readers.alf import read_alf_spikes
from .readers.phy import read_phy
from .records import Log, Recording, Sources

_CLOCK_SLACK = timedelta(minutes=10)


@dataclass
class Group:
    log: Log | None = None
    recording: Recording | None = None
    sortings: list[Path] = field(default_factory=list)

    @property
    def path(self) -> Path:
        """The source by which messages name the session."""
        return (
            self.log.paths[0]
            if self.log
            else self.recording.first.path
            if self.recording
            else self.sortings[0]
        )

    def read(self) -> Sources:
        """With the spikes, which are too large to load before they are needed."""
        spikes = map(read_alf_spikes, self.log.spike_folders if self.log else [])
        return Sources(
            self.log,
            self.recording,
            [*map(read_phy, self.sortings), *spikes, *(self.log.sortings if self.log else [])],
        )


def _closest(path: Path, homes: Sequence[Path]) -> list[int]:
    """The indices of the homes that share the most folders with `path`."""
    own = {path.absolute(), *path.absolute().parents}
    shared = [len(own.intersection(home.absolute().parents)) for home in homes]
    most = max(shared, default=0)
    return [index for index, count in enumerate(shared) if count == most]


def _simultaneous(log: Log, recording: Recording) -> bool | None:
    """Whether the two overlap by the computers' clocks; None if either has no date."""
    began = recording.first.created
    if began is None or log.started is None:
        return None
    if not isinstance(log.started, datetime):
        return log.started == began.date()
    ended = began + timedelta(
        seconds=max(segment.stop for segment in recording.segments) - recording.first.start
    )
    started = log.started.replace(tzinfo=None)
    lasted = timedelta(seconds=log.trials["stop_time"].max() if len(log.trials) else 0)
    return started < ended + _CLOCK_SLACK and started + lasted > began - _CLOCK_SLACK


def _log_for(recording: Recording, logs: list[Log]) -> Log | None:
    verdicts = [_simultaneous(log, recording) for log in logs]
    homes = [log.paths[0] for log in logs]
    # Rigs run side by side, so the time alone does not identify a log; the folder alone does not give the day.
    nearest = _closest(recording.first.path, homes)
    fitting = [index for index in nearest if verdicts[index]] or [
        index for index in nearest if verdicts[index] is None
    ]
    if len(fitting) > 1:
        raise TrialwiseError(
            f"{recording.first.path}: its log could be any of {listing(homes[index] for index in fitting)}. "
            "Convert it in a call of its own, naming the log."
        )
    return logs[fitting[0]] if fitting else None


def group_sessions(
    logs: list[Log],
    recordings: list[Recording],
    sortings: list[Path],
    failures: list[TrialwiseError],
    *,
    one: bool,
) -> list[Group]:
    """Sessions, in the order of their logs. With `one`, the user has said that there is a single session."""
    if len(logs) <= 1 and len(recordings) <= 1 and (one or recordings or logs):
        return (
            [Group(next(iter(logs), None), next(iter(recordings), None), sortings)]
            if logs or recordings or sortings
            else []
        )
    groups = {id(log): Group(log) for log in logs}
    recorded = []
    for recording in recordings:
        group = Group(recording=recording)
        recorded.append(group)
        try:
            log = _log_for(recording, logs)
            if log and (other := groups[id(log)].recording):
                raise TrialwiseError(
                    f"{log.paths[0]}: it fits both {other.first.path} and {recording.first.path}. "
                    "Convert it in a call of its own, naming the recording."
                )
        except TrialwiseError as error:
            failures.append(error)
            continue
        group.log = log
        groups[id(log or recording)] = group
    homes = [(group, s.path) for group in recorded if group.recording for s in group.recording.segments]
    for folder in sortings:
        owners = {
            id(homes[index][0]): homes[index][0] for index in _closest(folder, [path for _, path in homes])
        }
        if len(owners) > 1:
            cause = "cannot tell which recording was sorted. Move it into that recording's folder"
            failures.append(TrialwiseError(f"{folder}: {cause}, or convert the two in a call of their own."))
        elif owners:
            next(iter(owners.values())).sortings.append(folder)
        else:
            groups[id(folder)] = Group(sortings=[folder])
    return list(groups.values())
