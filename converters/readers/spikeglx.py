"""SpikeGLX files grouped into acquisition runs."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

from trialwise.errors import TrialwiseError

from ..records import Recording, Segment
from .spikeglx_meta import read_segment

#: Files of one run agree on when acquisition began, but for the PC's clock and uncalibrated rates.
_SAME_RUN = timedelta(seconds=30)


def is_meta(path: Path, head: bytes) -> bool:
    return path.suffix.lower() == ".meta" and b"=" in head and b"\0" not in head


def _same_run(a: Segment, b: Segment) -> bool:
    if a.run != b.run:
        return False
    if a.created and b.created and a.first_sample is not None and b.first_sample is not None:
        return abs(a.created - b.created - timedelta(seconds=a.start - b.start)) < _SAME_RUN
    # Without an offset or a date, only the folder tells one day's run from another's.
    return bool(set(a.path.parents[:2]) & set(b.path.parents[:2]))


def _name_probes(segments: list[Segment]) -> None:
    """Number the probes whose file names do not tell them apart."""
    probes = list(dict.fromkeys((s.device, s.probe.serial) for s in segments if s.probe))
    clash = len({device for device, _ in probes}) < len(probes)
    for segment in segments:
        if segment.probe and (clash or segment.device == "imec"):
            segment.device = f"imec{probes.index((segment.device, segment.probe.serial))}"


def _recording(segments: list[Segment]) -> Recording:
    _name_probes(segments)
    present = [segment for segment in segments if segment.n_samples]
    if not present:
        path = segments[0].path
        state = "holds no whole sample" if path.exists() else "is missing"
        raise TrialwiseError(f"{path} {state}. Put the binary beside its .meta file, under the same name.")
    remarks = [f"{s.path.name} is missing or empty, and was left out." for s in segments if not s.n_samples]
    originals = {(s.device, s.band) for s in present if s.gap_fill is None}
    copies = [s for s in present if s.gap_fill is not None and (s.device, s.band) in originals]
    kept = [s for s in present if s.gap_fill is None or (s.device, s.band) not in originals]
    remarks += [
        f"{s.path.name} is CatGT's copy of files that are here; the originals were used." for s in copies
    ]

    files_per_stream = Counter((s.device, s.band) for s in kept)
    seen: dict[tuple[object, ...], Path] = {}
    for segment in kept:
        if segment.first_sample is None and files_per_stream[segment.device, segment.band] > 1:
            raise TrialwiseError(
                f"{segment.path}: its .meta file lacks firstSample, so it cannot be placed among the other "
                "files of its stream. Convert it on its own."
            )
        twin = seen.setdefault((segment.device, segment.band, segment.first_sample), segment.path)
        if twin != segment.path:
            raise TrialwiseError(f"{twin} and {segment.path} cover the same samples. Give only one of them.")
        remarks += segment.remarks
    return Recording(kept, copies, remarks)


def group_runs(segments: Iterable[Segment]) -> list[list[Segment]]:
    runs: list[list[Segment]] = []
    for segment in segments:
        run = next((run for run in runs if _same_run(run[0], segment)), None)
        if run is None:
            runs.append([segment])
        else:
            run.append(segment)
    return runs


def read_spikeglx(metas: Iterable[Path], failures: list[TrialwiseError]) -> list[Recording]:
    """The runs that the .meta files describe. Problems go to `failures`, so that other runs still convert."""
    segments, recordings, spoiled = [], [], set()
    for path in metas:
        try:
            segments.append(read_segment(path))
        except TrialwiseError as error:
            failures.append(error)
            spoiled.add(path.parent)
    for run in group_runs(segments):
        try:
            if not any(segment.path.parent in spoiled for segment in run):
                recordings.append(_recording(run))
        except TrialwiseError as error:
            failures.append(error)
    return recordings
