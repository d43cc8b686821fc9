"""`convert`: from sources to NWB files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial
from pathlib import Path

from trialwise.errors import TrialwiseError, listing, warn
from trialwise.safe_write import refuse_existing
from trialwise.session import raw_sibling
from trialwise.work import cluster, run_all

from .config import Config, ConfigLike, load_config
from .discovery import LogFile, discover
from .grouping import Group, group_sessions
from .planning import Job, plan
from .readers.activity import join_activity
from .readers.bpod_mat import join_parts
from .readers.spikeglx import read_spikeglx
from .records import Log, NotALog
from .reruns import Action, decide, refuse_loss
from .subjects import read_subjects
from .timing.timeline import align

SourcesLike = str | Path | Log | Iterable[str | Path | Log]


@dataclass
class Conversion:
    """What `convert` did: the session files that it wrote or left as they were, and what it found irregular.

    `duplicates` maps the id of each session that repeats another to that one's id.
    """

    written: list[Path] = field(default_factory=list)
    unchanged: list[Path] = field(default_factory=list)
    duplicates: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    failures: list[TrialwiseError] = field(default_factory=list)

    @property
    def files(self) -> list[Path]:
        return [*self.written, *self.unchanged]


class ConversionError(TrialwiseError):
    """Some sessions failed. `conversion` says which, and what became of the others."""

    def __init__(self, conversion: Conversion) -> None:
        by_cause: dict[str, dict[str, None]] = {}
        for failure in conversion.failures:
            source, colon, cause = str(failure).partition(": ")
            by_cause.setdefault(colon + cause, {})[source] = None
        super().__init__("\n".join(listing(sources) + cause for cause, sources in by_cause.items()))
        self.conversion = conversion


def _read(file: LogFile, config: Config) -> list[Log] | TrialwiseError:
    try:
        return file.read(config)
    except TrialwiseError as error:
        return error


def find_sessions(
    sources: SourcesLike, config: Config, done: Conversion, *, one: bool, jobs: int | None
) -> list[Group]:
    given = [sources] if isinstance(sources, str | Path | Log) else list(sources)
    logs, paths = (
        [own for own in given if isinstance(own, Log)],
        [own for own in given if not isinstance(own, Log)],
    )
    found = discover(paths, done.failures)
    if not config.subjects:
        config.subjects = {
            name: facts for path in found.subject_tables for name, facts in read_subjects(path).items()
        }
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
    logs = join_activity(join_parts(logs), config, done.failures)
    groups = group_sessions(logs, recordings, found.sortings, done.failures, one=one)
    if groups:
        done.remarks += [f"Passed over {error}" for error in passed_over]
    else:
        done.failures += passed_over
    if not groups and not done.failures:
        done.failures.append(TrialwiseError(f"{listing(paths)}: no session was found. Check the path."))
    return groups


def _run(
    job: Job, config: Config, raw: bool, overwrite: bool, jobs: int | None
) -> list[str] | TrialwiseError:
    from .writing.session import write_session
    from .writing.update import update_metadata

    metadata, replacing = job.entry.metadata, job.action is Action.REPLACE
    try:
        if job.action is Action.UPDATE_METADATA:
            update_metadata(job.output, metadata, job.entry.trials, amended=False)
            return []
        if not (overwrite or replacing):
            # A worker may have died between writing the file and saying so.
            if (
                job.fresh
                and job.output.exists()
                and decide(job.output, str(metadata.fingerprint)) is Action.KEEP
            ):
                return []
            refuse_existing(job.output, *[raw_sibling(job.output)] * bool(raw and job.group.recording))
        sources = job.group.read()
        if sources.log:
            sources.log.trials = job.entry.trials
        timeline, files = align(sources, config), sources.files
        del sources
        write_session(
            job.output,
            timeline,
            metadata,
            files,
            locations=config.ephys.locations,
            raw=raw,
            overwrite=overwrite or replacing,
            jobs=jobs,
            veto=refuse_loss if replacing else None,
        )
    except TrialwiseError as error:
        return error
    return timeline.remarks


def convert(
    sources: SourcesLike,
    output: str | Path,
    *,
    config: ConfigLike = None,
    subjects: str | Path | None = None,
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
    bin_size: float | None = None,
    axes: str | None = None,
    raw: bool = True,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Conversion:
    """Convert recordings, sorted spikes, behaviour logs and networks to NWB.

    Parameters
    ----------
    sources
        Files and folders, or `Log`s. Formats are recognised by content, and nothing in them is changed.
    output
        A `.nwb` file for one session, or a folder for any number. Converting into the same folder again does
        only what is new or changed.
    config
        A YAML file or a mapping. The options from `subjects` to `axes` override it.
    subjects
        A table with a row per subject. By default, one named `subjects` among the sources.
    bin_size, axes
        For arrays of activity: the seconds per sample, and the order of the axes, such as 'time,trial,unit'.
    raw
        Whether to write the traces, which go to `NAME_raw.nwb`.
    overwrite
        Whether existing files may be replaced.
    jobs
        The number of cores to use; all by default.
    scheduler
        The address of a Dask scheduler whose workers see the same files.

    Raises
    ------
    ConversionError
        After the other sessions are written, if any could not be.
    """
    settings = load_config(
        config, subjects=subjects, task=task, curriculum=curriculum, stage=stage, subject=subject, species=species,
        sex=sex, age=age, timezone=timezone, start_time=start_time, sample_rate=sample_rate, bin_size=bin_size,
        axes=axes,
    )  # fmt: skip
    with cluster(scheduler):
        return _convert(sources, Path(output), settings, raw, overwrite, jobs)


def _convert(
    sources: SourcesLike, output: Path, settings: Config, raw: bool, overwrite: bool, jobs: int | None
) -> Conversion:
    one, done = output.suffix.lower() == ".nwb", Conversion()
    groups = find_sessions(sources, settings, done, one=one, jobs=jobs)
    planned = plan(groups, output, settings, done.failures, one=one, raw=raw, overwrite=overwrite)
    done.unchanged = [job.output for job in planned if job.action is Action.KEEP]
    for own in (job.entry.metadata for job in planned):
        if own.duplicate_of:
            done.duplicates[own.session_id] = own.duplicate_of
            done.remarks.append(
                f"{own.subject.id}: session {own.session_id} is a duplicate of {own.duplicate_of}."
            )
    if not (one and done.failures):
        due = [job for job in planned if job.action is not Action.KEEP]
        run = partial(
            _run, config=settings.model_copy(update={"subjects": {}}), raw=raw, overwrite=overwrite, jobs=jobs
        )
        for job, result in zip(due, run_all(run, due, "Converting", jobs, per_worker=10), strict=True):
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
