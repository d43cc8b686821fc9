"""Where a session came from, and how its clocks were aligned."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.schema import Provenance

from ..metadata import Metadata
from ..timing.timeline import Timeline
from .context import rows_table, subject_fields
from .electrodes import rows_of

_SOURCES = {"file": "The source's name.", "format": "Its format."}
_STREAMS = {
    "file": "The binary's name.",
    "device": "The device that recorded it.",
    "band": "ap, lf, or aux for a device that is not a probe.",
    "rate": "Samples per second of the device's clock.",
    "first_sample": "Samples acquired before the file began; -1 if unknown.",
    "n_samples": "The samples in the file.",
    "n_claimed": "The samples that its .meta file claims.",
    "electrodes": "The row of the electrodes table for each neural column.",
}
_CLOCKS = {
    "device": "The device, or 'log' for the behaviour rig.",
    "method": "What tied it to the session's clock.",
    "offset": "The session time, in seconds, at which the device's clock read zero.",
    "drift_ppm": "How much faster the session's clock runs, in parts per million.",
    "residual": "The root mean square error of the matched edges, in seconds.",
    "max_residual": "Their largest error, in seconds.",
    "n_matched": "The number of edges in the fit.",
}
_WANDER = {
    "wander_at": "Times on the device's clock, between which the wander is interpolated.",
    "wander": "Seconds added to the straight line at those times.",
}


def provenance(
    metadata: Metadata,
    files: list[tuple[Path, str]],
    timeline: Timeline,
    sites: pd.DataFrame | None = None,
    *,
    ordinal: bool = False,
    raw_identifier: str | None = None,
) -> Any:
    """`sites` holds the rows of the file's electrodes table."""
    wanders = any(clock.wander.size for clock in timeline.clocks.values())
    fits = [
        (
            name,
            c.method,
            c.offset,
            1e6 * (c.scale - 1),
            c.residual,
            c.max_residual,
            c.n_matched,
            *(c.wander if wanders else ()),
        )
        for name, c in timeline.clocks.items()
    ]
    streams = [
        (
            *(
                s.path.name,
                s.device,
                s.band,
                s.rate,
                -1 if s.first_sample is None else s.first_sample,
                s.n_samples,
                s.n_claimed,
            ),
            rows_of(sites, s.probe.sites, s.device) if s.probe else np.array([-1]),
        )
        for s in (timeline.recording.segments if timeline.recording else [])
    ]
    # Names only: a path would publish the lab's user names and folders.
    sources = [(path.absolute().name, kind) for path, kind in files]
    own_fields = subject_fields(metadata)[1]
    return Provenance(
        start_time_precision=metadata.precision,
        ordinal_times=ordinal,
        raw_identifier=raw_identifier,
        sequence=float(metadata.sequence),
        duplicate_of=metadata.duplicate_of,
        fingerprint=metadata.fingerprint,
        remarks=timeline.remarks or None,
        subject_fields=json.dumps(own_fields, default=str) if own_fields else None,
        sources=rows_table("sources", "The files that were read.", sources, _SOURCES),
        streams=rows_table("streams", "The recorded binary files.", streams, _STREAMS),
        clocks=rows_table(
            "clocks",
            "How each device's clock maps to the session's.",
            fits,
            _CLOCKS | (_WANDER if wanders else {}),
        ),
    )
