"""`convert`: from sources to NWB files."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cache, partial
from pathlib import Path

from trialwise.errors import TrialwiseError, bullets, listing, warn
from trialwise.safe_write import refuse_existing
from trialwise.session import raw_sibling
from trialwise.task import load_task
from trialwise.work import run_all

from .config import Config, ConfigLike, load_config
from .discovery import LogFile, NotALog, discover
from .grouping import Group, group_sessions
from .mapping import apply_mapping
from .metadata import Metadata, gather
from .readers.bpod_mat import join_parts
from .readers.phy import read_phy
from .readers.spikeglx import read_spikeglx
from .records import Log, Sources
from .timing.timeline import align

PathsLike = str | Path | Iterable[str | Path]


@dataclass
class Conversion:
    """What `convert` did: the session files that it wrote, and what it found irregular or could not convert."""

    written: list[Path] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    failures: list[TrialwiseError] = field(default_factory=list)


class ConversionError(TrialwiseError):
    """Some sessions failed. `conversion` says which, and what became of the others."""

    def __init__(self, conversion: Conversion) -> None:
        super().__init__("\n".join(dict.fromkeys(map(str, conversion.failures))))
        self.conversion = conversion


@dataclass
class _Job:
    group: Group
    metadata: Metadata
    output: Path


def as_paths(paths: PathsLike) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]


def _read(file: LogFile, config: Config) -> list[Log] | TrialwiseError:
    try:
        return file.read(config)
    except TrialwiseError as error:
        return error


def find_sessions(
    sources: PathsLike, config: Config, done: Conversion, *, one: bool, jobs: int | None
) -> list[Group]:
    found = discover(as_paths(sources), done.failures)
    logs: list[Log] = []
    passed_over = []
    results = run_all(partial(_read, config=config), found.logs, "Reading logs", jobs, per_worker=40)
    for file, result in zip(found.logs, results, strict=True):
        if isinstance(result, list):
            logs += result
        elif isinstance(result, NotALog) and not file.named:
            passed_over.append(result)
        else:
            done.failures.append(result)
    recordings = read_spikeglx(found.metas, done.failures)
    groups = group_sessions(join_parts(logs), recordings, found.sortings, done.failures, one=one)
    if not groups:
        done.failures += passed_over
    return groups


def _file_name(metadata: Metadata) -> str:
    """Subject, start and session, in characters that every file system takes."""
    when = {"time": "%Y%m%d-%H%M%S", "date": "%Y%m%d", "unknown": ""}[metadata.precision]
    name = "_".join(filter(None, [metadata.subject.id, metadata.start.strftime(when), metadata.session_id]))
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:120]
    unique = safe == name and not name.endswith("_raw")
    return f"{safe}.nwb" if unique else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}.nwb"


def _plan(groups: list[Group], output: Path, config: Config, done: Conversion, *, one: bool) -> list[_Job]:
    task_named = cache(load_task)
    if config.task:
        task_named(config.task)
    jobs: dict[str, _Job] = {}
    for group in groups:
        try:
            name = config.task or (group.log and group.log.task)
            task = task_named(name) if name else None
            metadata = gather(group.path, group.log, group.recording, config, task, alone=len(groups) == 1)
            if group.log:
                group.log = apply_mapping(group.log, config.behavior, task)
            job = _Job(group, metadata, output if one else output / _file_name(metadata))
            twin = jobs.setdefault(job.output.name.lower(), job)
            if twin is not job:
                raise TrialwiseError(
                    f"{group.path}: {twin.group.path} also holds session {metadata.session_id} of "
                    f"{metadata.subject.id}. Remove the copy, or rename one of them."
                )
        except TrialwiseError as error:
            done.failures.append(error)
    return list(jobs.values())


def _run(
    job: _Job, config: Config, raw: bool, overwrite: bool, jobs: int | None
) -> list[str] | TrialwiseError:
    from .writing.session import write_session

    try:
        if not overwrite:
            refuse_existing(job.output, *[raw_sibling(job.output)] * bool(raw and job.group.recording))
        sources = Sources(
            job.group.log, job.group.recording, [read_phy(folder) for folder in job.group.sortings]
        )
        timeline, files = align(sources, config), sources.files
        del sources
        write_session(
            job.output,
            timeline,
            job.metadata,
            files,
            locations=config.ephys.locations,
            raw=raw,
            overwrite=overwrite,
            jobs=jobs,
        )
    except TrialwiseError as error:
        return error
    return timeline.remarks


def convert(
    sources: PathsLike,
    output: str | Path,
    *,
    config: ConfigLike = None,
    task: str | Path | None = None,
    curriculum: str | None = None,
    stage: str | None = None,
    subject: str | None = None,
    species: str | None = None,
    sex: str | None = None,
    age: str | None = None,
    timezone: str | None = None,
    start_time: str | datetime | date | None = None,
    sample_rate: float | None = None,
    raw: bool = True,
    overwrite: bool = False,
    jobs: int | None = None,
) -> Conversion:
    """Convert recordings, sorted spikes and behaviour logs to NWB.

    Parameters
    ----------
    sources
        Files and folders. Formats are recognised by content, and nothing in them is changed.
    output
        A `.nwb` file for one session, or a folder for any number.
    config
        A YAML file or a mapping. The options from `task` to `sample_rate` override it.
    raw
        Whether to write the traces, which go to `NAME_raw.nwb`.
    overwrite
        Whether existing files may be replaced.
    jobs
        The number of cores to use; all by default.

    Raises
    ------
    ConversionError
        After the other sessions are written, if any could not be.
    """
    settings = load_config(
        config, task=task, curriculum=curriculum, stage=stage, subject=subject, species=species, sex=sex, age=age,
        timezone=timezone, start_time=start_time, sample_rate=sample_rate,
    )  # fmt: skip
    output, done = Path(output), Conversion()
    one = output.suffix.lower() == ".nwb"
    groups = find_sessions(sources, settings, done, one=one, jobs=jobs)
    if one and len(groups) > 1:
        paths = listing(dict.fromkeys(group.path.name for group in groups), 5)
        raise TrialwiseError(
            f"The sources hold {len(groups)} sessions ({paths}). Give a folder for -o, not a .nwb file."
        )
    if len(groups) > 1 and settings.start_time:
        raise TrialwiseError(
            bullets("One start time cannot serve several sessions.", ["Convert each on its own."])
        )
    planned = _plan(groups, output, settings, done, one=one)
    if not (one and done.failures):
        run = partial(_run, config=settings, raw=raw, overwrite=overwrite, jobs=jobs)
        for job, result in zip(
            planned, run_all(run, planned, "Converting", jobs, per_worker=10), strict=True
        ):
            if isinstance(result, TrialwiseError):
                done.failures.append(result)
            else:
                done.written.append(job.output)
                done.remarks += result
    for remark in dict.fromkeys(done.remarks):
        warn(remark)
    if done.failures:
        raise done.failures[0] if one and len(done.failures) == 1 else ConversionError(done)
    return done
