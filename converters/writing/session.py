"""A session's two files, written together or not at all."""

from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
from pynwb import NWBFile

from trialwise.safe_write import staged, write_nwb
from trialwise.session import raw_sibling
from trialwise.task import Task

from ..metadata import Metadata
from ..timing.timeline import Timeline
from . import behavior, context
from .electrodes import add_electrodes
from .provenance import provenance
from .rates import add_rates, add_simulated
from .raw import add_series
from .traces import fill_traces
from .units import add_units


def write_raw(
    path: Path, timeline: Timeline, metadata: Metadata, locations: Mapping[str, str], jobs: int | None
) -> str:
    """Write the raw file to a temporary name, and return its identifier."""
    assert timeline.recording
    nwbfile = context.new_file(metadata, f"The raw traces of session {metadata.session_id}.")
    sites = add_electrodes(nwbfile, timeline.recording, [], locations)
    files = add_series(nwbfile, timeline.recording, timeline.clocks, sites)
    sources = [(segment.path, "SpikeGLX") for segment in timeline.recording.segments]
    nwbfile.add_lab_meta_data(provenance(metadata, sources, timeline, sites))
    write_nwb(path, nwbfile)
    fill_traces(path, files, jobs)
    return nwbfile.identifier


def fill_session(
    nwbfile: NWBFile, timeline: Timeline, task: Task | None, locations: Mapping[str, str]
) -> pd.DataFrame | None:
    """Add the timeline's behaviour, pulses, electrodes and units. Returns the rows of the electrodes table."""
    if log := timeline.log:
        if len(log.trials):
            behavior.add_trials(nwbfile, log, task)
        if len(log.states):
            behavior.add_states(nwbfile, log)
        if log.settings:
            behavior.add_settings(nwbfile, log.settings)
        behavior.add_logged_events(nwbfile, log)
        behavior.add_series(nwbfile, log.series)
        described = add_simulated(nwbfile, log.simulated, log.rates) if log.simulated else None
        if log.rates:
            add_rates(nwbfile, log.rates, described)
    for name, pulses in timeline.pulses.items():
        behavior.add_pulses(nwbfile, name, pulses)
    if not (timeline.recording or timeline.sortings):
        return None
    sites = add_electrodes(nwbfile, timeline.recording, timeline.sortings, locations)
    if timeline.sortings:
        add_units(nwbfile, timeline.sortings, timeline.recording, sites)
    return sites


def write_session(
    path: Path,
    timeline: Timeline,
    metadata: Metadata,
    sources: list[tuple[Path, str]],
    *,
    locations: Mapping[str, str],
    raw: bool,
    overwrite: bool,
    jobs: int | None,
    veto: Callable[[Path, Path], None] | None = None,
) -> None:
    """Write `path` and, for a recording if `raw`, its raw sibling. The session's own file appears last.

    `veto` sees the old file and its replacement, and may raise to keep the old one.
    """
    paths = [raw_sibling(path), path] if raw and timeline.recording else [path]
    with staged(*paths, overwrite=overwrite) as partials:
        raw_identifier = (
            write_raw(partials[0], timeline, metadata, locations, jobs) if len(paths) > 1 else None
        )
        nwbfile = context.new_file(metadata, f"Session {metadata.session_id} of {metadata.subject.id}.")
        sites = fill_session(nwbfile, timeline, metadata.task, locations)
        context.add_training(nwbfile, metadata)
        ordinal = bool(timeline.log and timeline.log.ordinal)
        nwbfile.add_lab_meta_data(
            provenance(metadata, sources, timeline, sites, ordinal=ordinal, raw_identifier=raw_identifier)
        )
        write_nwb(partials[-1], nwbfile)
        if veto:
            veto(path, partials[-1])
