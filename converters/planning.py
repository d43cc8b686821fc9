"""Settling each session's metadata, file name and place in training, before anything is written."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from trialwise.errors import TrialwiseError, listing
from trialwise.safe_write import file_stem, plain_name
from trialwise.session import Session
from trialwise.task import load_task

from .config import Config
from .grouping import Group
from .mapping import apply_mapping
from .metadata import Metadata, gather
from .reruns import Action, data_digest, decide, fingerprint
from .stored import stored_entry
from .training import Entry, place_sessions, stated_stage


@dataclass
class Job:
    group: Group
    entry: Entry
    output: Path
    action: Action = Action.CREATE
    fresh: bool = False  # whether the file did not exist when this was planned


def _file_name(metadata: Metadata) -> str:
    """Subject, start and session, in characters that every file system takes."""
    when = {"time": "%Y%m%d-%H%M%S", "date": "%Y%m%d", "unknown": ""}[metadata.precision]
    name = "_".join(filter(None, [metadata.subject.id, metadata.start.strftime(when), metadata.session_id]))
    return f"{file_stem(name)}.nwb"


def _refuse_misfit_options(groups: list[Group], config: Config, one: bool) -> None:
    if one and len(groups) > 1:
        paths = listing(dict.fromkeys(group.path.name for group in groups), 5)
        raise TrialwiseError(
            f"The sources hold {len(groups)} sessions ({paths}). Give a folder for -o, not a .nwb file."
        )
    if len(groups) > 1 and config.start_time:
        raise TrialwiseError("One start time cannot serve several sessions. Convert each on its own.")
    named = {str(group.log.subject["id"]) for group in groups if group.log and "id" in group.log.subject}
    if len(named) > 1 and (name := config.stated.id or config.subject.id):
        raise TrialwiseError(
            f"The sources name several subjects ({listing(sorted(named), 5)}), so leave out the id '{name}'."
        )


def _earlier_sessions(folder: Path, jobs: list[Job], keep_amended: bool) -> list[Entry]:
    """The same subjects' sessions that the folder holds from other sources. Also applies amended stages."""
    planned = {job.output.name: job for job in jobs}
    subjects = {str(job.entry.metadata.subject.id) for job in jobs}
    prefixes = tuple(plain_name(subject)[:100] for subject in subjects)
    entries = []
    for path in sorted(folder.glob("*.nwb")):
        if path.name.startswith(prefixes) and not path.stem.endswith("_raw"):
            try:
                with Session(path) as session:
                    if path.name not in planned and session.subject in subjects and session.provenance:
                        entries.append(stored_entry(session))
                    elif keep_amended and path.name in planned and session.provenance.get("amended"):
                        planned[path.name].entry.stated = stored_entry(session).stated
            except TrialwiseError:
                continue
    return entries


def plan(
    groups: list[Group],
    output: Path,
    config: Config,
    failures: list[TrialwiseError],
    *,
    one: bool,
    raw: bool,
    overwrite: bool,
) -> list[Job]:
    """A job for each session that can be converted. Why the others cannot goes to `failures`."""
    _refuse_misfit_options(groups, config, one)
    task_named = cache(load_task)
    if config.task:
        task_named(config.task)
    jobs: dict[str, Job] = {}
    for group in groups:
        try:
            named = config.task or (group.log and group.log.task)
            task = task_named(named) if isinstance(named, str) else named or None
            metadata = gather(group.path, group.log, group.recording, config, task, alone=len(groups) == 1)
            group.log = group.log and apply_mapping(group.log, config.behavior, task)
            entry = Entry(
                metadata, group.log.trials if group.log else pd.DataFrame(), stated_stage(metadata, config)
            )
            job = Job(group, entry, output if one else output / _file_name(metadata))
            if (twin := jobs.setdefault(job.output.name.lower(), job)) is not job:
                raise TrialwiseError(
                    f"{group.path}: {twin.group.path} also holds session {metadata.session_id} of "
                    f"{metadata.subject.id}. Remove the copy, or rename one of them."
                )
        except TrialwiseError as error:
            failures.append(error)

    digests = [data_digest(job.group, config, raw) for job in jobs.values()]
    earlier = [] if one else _earlier_sessions(output, list(jobs.values()), keep_amended=not overwrite)
    place_sessions([*(job.entry for job in jobs.values()), *earlier], config, with_history=not one)
    planned = []
    for job, digest in zip(jobs.values(), digests, strict=True):
        job.entry.metadata.fingerprint = fingerprint(job.group, digest, job.entry.metadata)
        try:
            job.action = (
                Action.CREATE if one or overwrite else decide(job.output, job.entry.metadata.fingerprint)
            )
            job.fresh = not job.output.exists()
            planned.append(job)
        except TrialwiseError as error:
            failures.append(error)
    return planned
