"""A session's two files, written together or not at all."""

from collections.abc import Mapping
from pathlib import Path

from pynwb import NWBFile

from trialwise.safe_write import staged, write_nwb
from trialwise.session import raw_sibling

from ..metadata import Metadata
from ..timing.timeline import Timeline
from . import behavior, context
from .electrodes import add_electrodes
from .raw import add_series
from .traces import fill_traces
from .units import add_units


def _write_raw(
    path: Path, timeline: Timeline, metadata: Metadata, locations: Mapping[str, str], jobs: int | None
) -> str:
    assert timeline.recording
    nwbfile = context.new_file(metadata, f"The raw traces of session {metadata.session_id}.")
    sites = add_electrodes(nwbfile, timeline.recording, [], locations)
    files = add_series(nwbfile, timeline.recording, timeline.clocks, sites)
    sources = [(segment.path, "SpikeGLX") for segment in timeline.recording.segments]
    nwbfile.add_lab_meta_data(
        context.provenance(metadata, sources, timeline.clocks, timeline.recording.remarks)
    )
    write_nwb(path, nwbfile)
    fill_traces(path, files, jobs)
    return nwbfile.identifier


def build_session(
    timeline: Timeline,
    metadata: Metadata,
    sources: list[tuple[Path, str]],
    locations: Mapping[str, str],
    raw_identifier: str | None = None,
) -> NWBFile:
    """Everything but the raw traces, as a pynwb object."""
    log, task = timeline.log, metadata.task
    nwbfile = context.new_file(metadata, f"Session {metadata.session_id} of {metadata.subject.id}.")
    if log:
        if len(log.trials):
            behavior.add_trials(nwbfile, log, task)
        if len(log.states):
            behavior.add_states(nwbfile, log)
        if log.settings:
            behavior.add_settings(nwbfile, log.settings)
        behavior.add_logged_events(nwbfile, log)
    for name, pulses in timeline.pulses.items():
        behavior.add_pulses(nwbfile, name, pulses)
    if timeline.recording or timeline.sortings:
        sites = add_electrodes(nwbfile, timeline.recording, timeline.sortings, locations)
        if timeline.sortings:
            add_units(nwbfile, timeline.sortings, timeline.recording, sites)
    if task:
        nwbfile.add_lab_meta_data(context.task_definition(task))
    if metadata.place:
        nwbfile.add_lab_meta_data(context.curriculum(metadata.place, task))
    ordinal = bool(log and log.ordinal)
    nwbfile.add_lab_meta_data(
        context.provenance(
            metadata,
            sources,
            timeline.clocks,
            timeline.remarks,
            ordinal=ordinal,
            raw_identifier=raw_identifier,
        )
    )
    return nwbfile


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
) -> None:
    """Write `path` and, for a recording if `raw`, its raw sibling. The session's own file appears last."""
    paths = [raw_sibling(path), path] if raw and timeline.recording else [path]
    with staged(*paths, overwrite=overwrite) as partials:
        raw_identifier = (
            _write_raw(partials[0], timeline, metadata, locations, jobs) if len(paths) > 1 else None
        )
        write_nwb(partials[-1], build_session(timeline, metadata, sources, locations, raw_identifier))
