"""One session's sources on one clock, whose zero is the first sample of the first probe."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trialwise.errors import AlignmentError, TrialwiseError, listing

from ..config import Config, Ephys
from ..records import Line, Log, Pulses, Recording, Segment, Sorting, Sources
from .clock import Clock
from .edges import find_pulses, sample_sync_wave
from .log_sync import align_log
from .pulse_match import match_pulses
from .spikes import place_sorting
from .sync_wave import match_waves, number_cycles

LOG = "log"
UNKNOWN = "unknown offset"


@dataclass
class Timeline:
    """What a session's files hold, with every time on the session's clock."""

    log: Log | None
    recording: Recording | None
    sortings: list[Sorting] = field(default_factory=list)
    clocks: dict[str, Clock] = field(default_factory=dict)
    pulses: dict[str, Pulses] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def _spans(segments: list[Segment]) -> np.ndarray:
    return np.array([(segment.start, segment.stop) for segment in segments])


def _with_measured_rates(recording: Recording, rates: dict[str, float]) -> Recording:
    devices = recording.devices
    if unknown := set(rates) - set(devices):
        raise TrialwiseError(
            f"ephys.rates names {listing(unknown)}, but the recording has {listing(devices)}."
        )
    factors = {device: rate / devices[device][0].rate for device, rate in rates.items()}
    return replace(
        recording, segments=[replace(s, rate=s.rate * factors.get(s.device, 1)) for s in recording.segments]
    )


def _match_irregular(own: list[Segment], reference: list[Segment]) -> Clock | None:
    """Some rigs feed the sync inputs with irregular pulses instead of a wave."""
    found = [find_pulses(files, [files[0].sync]) if files[0].sync else {} for files in (own, reference)]
    if not all(found):
        return None
    source, target = (next(iter(pulses.values())) for pulses in found)
    rises = [pulses.rises - pulses.resolution / 2 for pulses in (source, target)]
    match = match_pulses(rises[0], rises[1], _spans(reference), source.resolution + target.resolution)
    return replace(match.clock, method="sync pulses") if match and not match.problem else None


def _device_clocks(recording: Recording, remarks: list[str]) -> dict[str, Clock]:
    (name, reference), *others = recording.devices.items()
    period, clocks = reference[0].sync_period, {name: Clock()}
    wave = number_cycles(sample_sync_wave(reference), period) if others else None
    for device, files in others:
        placed = files[0].first_sample is not None and reference[0].first_sample is not None
        # SpikeGLX opens the files of a trigger together, which places a file that lacks firstSample.
        lead = None if placed else reference[0].start - files[0].start
        own = number_cycles(sample_sync_wave(files), period) if wave else None
        try:
            clock = (
                match_waves(own, wave, period, lead) if own and wave else _match_irregular(files, reference)
            )
        except AlignmentError as error:
            raise AlignmentError(
                f"{files[0].path}: cannot align {device} to {name}: {error}. Convert them separately."
            ) from None
        if clock is None:
            clock = Clock(lead or 0.0, method="firstSample" if placed else UNKNOWN)
            basis = "firstSample places it, with any drift uncorrected" if placed else "its offset is unknown"
            remarks.append(f"{device} shares no sync signal with {name}; {basis}.")
        clocks[device] = clock
    return {device: clock.shifted(-reference[0].start) for device, clock in clocks.items()}


def _line_keys(device: str, line: str) -> tuple[str, str]:
    return f"{device}_{line}".lower(), line.lower()


def _lookup(mapping: dict[str, Any], device: str, line: Line, default: Any) -> Any:
    lowered = {name.lower(): value for name, value in mapping.items()}
    return next((lowered[key] for key in _line_keys(device, line.name) if key in lowered), default)


def _session_pulses(
    recording: Recording, clocks: dict[str, Clock], ephys: Ephys, probes: bool
) -> dict[str, Pulses]:
    """Pulses by name on the session's clock, of the auxiliary devices or else of the probes' own inputs."""
    found: dict[str, Pulses] = {}
    for device, files in recording.devices.items():
        if (files[0].probe is not None) != probes or not files[0].lines:
            continue
        lines = [
            replace(ln, threshold=_lookup(ephys.thresholds, device, ln, ln.threshold))
            for ln in files[0].lines
        ]
        pulses, clock = find_pulses(files, lines), clocks[device]
        for line in (line for line in lines if line.name in pulses):
            own = pulses[line.name]
            name = _lookup(ephys.lines, device, line, f"{device}_{line.name}")
            name = f"{device}_{name}" if name in found else name
            found[name] = replace(own, rises=clock(own.rises), falls=clock(own.falls))
    return found


def _check_line_names(recording: Recording, ephys: Ephys) -> None:
    known = {key for s in recording.segments for line in s.lines for key in _line_keys(s.device, line.name)}
    if unknown := [name for name in [*ephys.lines, *ephys.thresholds] if name.lower() not in known]:
        names = dict.fromkeys(line.name for segment in recording.segments for line in segment.lines)
        raise TrialwiseError(
            f"The config names the lines {listing(unknown)}, but there are: {listing(names)}."
        )


def _log_clock(log: Log, recording: Recording, timeline: Timeline, config: Config) -> Clock:
    if log.ordinal:
        raise AlignmentError("the log has no clock times. Convert it on its own")
    wanted = config.sync.line.lower() if config.sync.line else None
    recorded = {device: timeline.clocks[device](_spans(files)) for device, files in recording.devices.items()}

    def attempt(pulses: dict[str, Pulses]) -> Clock:
        usable = {name: p for name, p in pulses.items() if timeline.clocks[p.device].method != UNKNOWN}
        lines = {
            name: p
            for name, p in usable.items()
            if wanted in (None, name.lower(), *_line_keys(p.device, p.line))
        }
        if wanted and not lines:
            raise AlignmentError(
                f"sync.line is '{config.sync.line}', but the lines with pulses are: {listing(usable)}"
            )
        return align_log(log, lines, recorded, config.sync.state, wanted is not None)

    if timeline.pulses:
        try:
            return attempt(timeline.pulses)
        except AlignmentError:
            if not (wanted and wanted.startswith(("imec", "sync"))):
                raise
    # A probe's own input costs a pass over all its traces, so it is the last resort.
    timeline.pulses |= _session_pulses(recording, timeline.clocks, config.ephys, probes=True)
    return attempt(timeline.pulses)


def align(sources: Sources, config: Config, stored: Timeline | None = None) -> Timeline:
    """Put the sources on one clock, which is that of `stored` if it has a recording, or raise `AlignmentError`."""
    log, recording = sources.log, sources.recording
    timeline = stored or Timeline(None, None)
    timeline.log = log
    timeline.remarks += log.remarks if log else []
    if recording:
        timeline.recording = recording = _with_measured_rates(recording, config.ephys.rates)
        _check_line_names(recording, config.ephys)
        timeline.remarks += recording.remarks
        timeline.clocks = _device_clocks(recording, timeline.remarks)
        timeline.pulses = _session_pulses(recording, timeline.clocks, config.ephys, probes=False)
    recording = timeline.recording
    if log and recording:
        try:
            timeline.clocks[LOG] = _log_clock(log, recording, timeline, config)
        except AlignmentError as error:
            raise AlignmentError(f"{log.paths[0]}: cannot be aligned to the recording: {error}.") from None
        timeline.log = log.retimed(timeline.clocks[LOG])
    for sorting in sources.sortings:
        if log and sorting.path in [*log.spike_folders, *(own.path for own in log.sortings)]:
            clock = timeline.clocks.get(LOG, Clock())
            timeline.sortings.append(
                replace(sorting, spikes=clock(sorting.spikes), observed=clock(sorting.observed))
            )
            continue
        if log and not recording:
            raise AlignmentError(
                f"{sorting.path}: the spikes and the log have different clocks, and only the recording ties "
                "them together. Add its SpikeGLX folder (--no-raw leaves out the traces)."
            )
        timeline.sortings.append(place_sorting(sorting, recording, timeline.clocks, config.ephys))
        timeline.remarks += timeline.sortings[-1].remarks
    return timeline
