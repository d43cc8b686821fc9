"""What an earlier conversion stored, read back as the records that made it."""

from pathlib import Path

import numpy as np
import pandas as pd

from trialwise import hdf
from trialwise.cohort import tracking_input
from trialwise.documents import validate
from trialwise.session import PROVENANCE, Session

from .metadata import Metadata, Place
from .records import Probe, Pulses, Recording, Segment
from .subjects import Subject
from .timing.clock import Clock
from .timing.timeline import Timeline
from .training import Entry


def stored_entry(session: Session) -> Entry:
    facts = {name: value for name, value in session.subject_info.items() if value is not None}
    subject = validate(Subject, facts, session.path)
    general = {name: hdf.scalar(session.file, f"general/{name}") for name in ("lab", "institution")}
    metadata = Metadata(
        session_id=session.session_id,
        start=pd.Timestamp(hdf.scalar(session.file, "session_start_time")).to_pydatetime(),
        precision=session.provenance.get("start_time_precision", "time"),
        subject=subject,
        task=session.task,
        place=Place(session.curriculum.get("curriculum_name", "").replace("unnamed", "")),
        general={name: value for name, value in general.items() if value},
        sequence=session.provenance.get("sequence", 0),
        fingerprint=session.provenance.get("fingerprint"),
    )
    return Entry(metadata, *tracking_input(session))


def stored_sources(session: Session) -> list[tuple[Path, str]]:
    table = hdf.table(session.file.get(f"{PROVENANCE}/sources"))
    return [(Path(name), kind) for name, kind in table.itertuples(index=False)]


def _recording(session: Session) -> Recording | None:
    """The layout of the recorded files, which is all that placing spikes and logs needs."""
    streams = hdf.table(session.file.get(f"{PROVENANCE}/streams"))
    sites = hdf.table(session.file.get("general/extracellular_ephys/electrodes"), skip=["group"])
    segments = []
    for row in streams.itertuples():
        probe = None
        if row.band != "aux":
            own = (
                sites.iloc[row.electrodes.astype(int)]
                .set_index("channel")
                .rename(columns={"rel_x": "x", "rel_y": "y"})
            )
            probe = Probe("", "", own)
        first_sample = None if row.first_sample < 0 else row.first_sample
        segments.append(
            Segment(
                Path(row.file),
                row.device,
                row.band,
                row.rate,
                row.n_samples,
                row.n_claimed,
                first_sample,
                probe=probe,
            )
        )
    return Recording(segments) if segments else None


def stored_timeline(session: Session) -> Timeline:
    """The recording, clocks and pulses of a session, without its log and units."""
    timeline = Timeline(None, _recording(session), remarks=list(session.remarks))
    for row in session.clocks.itertuples():
        wander = (
            np.stack([row.wander_at, row.wander])
            if isinstance(getattr(row, "wander", None), np.ndarray)
            else np.empty((2, 0))
        )
        scale = 1 + row.drift_ppm / 1e6
        timeline.clocks[row.device] = Clock(
            row.offset, scale, row.method, row.n_matched, row.residual, row.max_residual, wander
        )
    for name, group in session.file.get("events", {}).items():
        device, _, line = hdf.plain(group.attrs.get("source_description", "")).partition(" ")
        if device in timeline.clocks and "duration" in group:
            rises, resolution = group["timestamp"][()], group["timestamp"].attrs["resolution"]
            timeline.pulses[name] = Pulses(device, rises, rises + group["duration"][()], resolution, line)
    return timeline
