"""`amend`: correcting a session's metadata, and adding sources to it."""

from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

import h5py

from trialwise.cohort import PathsLike, as_paths, local_paths
from trialwise.documents import validate
from trialwise.errors import TrialwiseError, listing, warn
from trialwise.safe_write import appending, editing, refuse_existing, staged
from trialwise.session import PROVENANCE, Session, raw_sibling
from trialwise.task import load_task
from trialwise.work import run_all

from .channels import read_channels, set_regions
from .config import Config, ConfigLike, load_config
from .conversion import Conversion, ConversionError, find_sessions
from .grouping import Group
from .mapping import apply_mapping
from .metadata import general_fields, with_age, zoned
from .records import Log, Sources
from .sorting.curation import MARKER, import_curation
from .sorting.storing import mark_stale, set_inclusion
from .stored import stored_entry, stored_sources, stored_timeline
from .subjects import Subject
from .timing.timeline import LOG, Timeline, align
from .training import Entry, place_sessions, stated_stage


def _corrected(session: Session, config: Config, recorded: datetime | None) -> Entry:
    if not session.provenance:
        raise TrialwiseError(f"{session.path}: only files that trialwise wrote can be amended.")
    entry = stored_entry(session)
    own = entry.metadata
    dated = own.start.date() if own.precision == "date" else own.start
    born = own.subject.date_of_birth
    derived_age = (
        born
        and with_age(own.subject.model_copy(update={"age": None}), own.start, own.precision, session.path).age
    )
    if moment := config.start_time or recorded or (config.timezone and own.precision != "unknown" and dated):
        if moment is dated and isinstance(dated, datetime):
            moment = dated.replace(tzinfo=None)
        start, precision = zoned(moment, config.timezone)
        if (
            start is None
            and own.precision != "unknown"
            and isinstance(moment, datetime)
            and moment.date() == own.start.date()
        ):
            start = moment.replace(tzinfo=own.start.tzinfo)
        if start is None:
            raise TrialwiseError(
                f"{session.path}: the new start time needs its zone: --timezone Europe/London."
            )
        own.start, own.precision = start, precision

    name = config.stated.id or own.subject.id
    listed = config.subjects[name].facts if name in config.subjects else {}
    new = listed | config.stated.facts | {"id": name}
    # The config's general values only fill gaps, as they do on conversion.
    facts = config.subject.facts | own.subject.facts | new
    if "age" not in new and ("date_of_birth" in new or own.subject.age == derived_age):
        facts.pop("age", None)
    own.subject = with_age(validate(Subject, facts, session.path), own.start, own.precision, session.path)
    own.general |= general_fields(config)
    if config.task:
        own.task, own.place = load_task(config.task), None
    entry.stated = stated_stage(own, config) or entry.stated
    return entry


def _stored_log(session: Session) -> Log | None:
    if session.trials.empty and session.states.empty:
        return None
    log = Log(
        "NWB",
        [session.path],
        session.session_id,
        session.trials.reset_index(drop=True),
        ordinal=session.ordinal_times,
    )
    return replace(log, states=session.states) if len(session.states) else log


def _retime(file: h5py.File, log: Log, timeline: Timeline) -> None:
    """Move a stored log from the rig's clock to the recording's."""
    clock = timeline.clocks[LOG]
    columns = [f"intervals/trials/{name}" for name in ("start_time", "stop_time", *log.clock_columns)]
    columns += [f"intervals/states/{name}" for name in ("start_time", "stop_time")]
    for dataset in filter(
        None, map(file.get, [*columns, *(f"events/{name}/timestamp" for name in file.get("events", ()))])
    ):
        if dataset.dtype.kind != "f":
            raise TrialwiseError(
                f"{log.paths[0]}: {dataset.name} holds whole numbers. Convert all the sources together."
            )
        dataset[...] = clock(dataset[()])


def _refuse_clashes(session: Session, group: Group, stored: Timeline, log: Log | None) -> None:
    others = [*session.file["acquisition"], *set(session.file.get("intervals", ())) - {"trials", "states"}]
    clashes = {
        "a behaviour log": group.log and log,
        "trials or units": group.log and group.log.rates and (log or len(session.units)),
        "a recording": group.recording and stored.recording,
        "units": (group.sortings or group.recording or (group.log and group.log.spike_folders))
        and "units" in session.file
        and (group.sortings or not stored.recording),
        f"{listing(others)}, on the rig's clock": group.recording and others,
    }
    if held := [what for what, clash in clashes.items() if clash]:
        raise TrialwiseError(
            f"{session.path}: it already holds {held[0]}. Convert all the sources together, with --overwrite."
        )


def _add(
    session: Session, entry: Entry, group: Group, config: Config, raw: bool, jobs: int | None
) -> list[str]:
    from .writing import update
    from .writing.provenance import provenance
    from .writing.session import fill_session, write_raw

    path, stored, old_log, files = (
        session.path,
        stored_timeline(session),
        _stored_log(session),
        stored_sources(session),
    )
    _refuse_clashes(session, group, stored, old_log)
    identifier, known = session.provenance.get("raw_identifier"), len(stored.remarks)
    sources = group.read()
    if group.log:
        sources.log = replace(group.log, trials=entry.trials)
    # The stored log needs aligning only if the recording is new.
    log = sources.log or (old_log if group.recording or not stored.recording else None)
    old_pulses = set(stored.pulses)
    timeline = align(Sources(log, sources.recording, sources.sortings), config, stored)
    added = replace(
        timeline,
        log=timeline.log if group.log else None,
        pulses={name: pulses for name, pulses in timeline.pulses.items() if name not in old_pulses},
    )
    session.close()
    siblings = [raw_sibling(path)] if raw and group.recording else []
    refuse_existing(*siblings)
    with staged(*siblings, overwrite=False) as partials, editing(path) as file:
        if partials:
            identifier = write_raw(partials[0], timeline, entry.metadata, config.ephys.locations, jobs)
        if old_log and group.recording:
            _retime(file, old_log, timeline)
        del file[PROVENANCE]
        ordinal = bool((old_log or log) and (old_log or log).ordinal)  # type: ignore[union-attr]
        with appending(file) as nwbfile:
            sites = fill_session(nwbfile, added, entry.metadata.task, config.ephys.locations)
            nwbfile.add_lab_meta_data(
                provenance(
                    entry.metadata,
                    files + sources.files,
                    timeline,
                    sites,
                    ordinal=ordinal,
                    raw_identifier=identifier,
                )
            )
        update.set_metadata(file, entry.metadata, entry.trials, amended=True)
    update.update_raw_sibling(path, entry.metadata)
    return timeline.remarks[known:]


def _amend_units(
    path: Path, channels: Any, inclusion: str | None, curated: list[Path], jobs: int | None
) -> None:
    regions = read_channels(channels) if channels else None
    with Session(path) as session:
        _corrected(session, Config(), None)
        if not len(session.units) and (inclusion or curated):
            raise TrialwiseError(f"{path}: it has no units. Run 'trialwise sort' first.")
    if curated:
        import_curation(path, curated, inclusion, jobs)
    with editing(path) as file:
        if regions is not None:
            set_regions(file, regions, channels)
            mark_stale(file)
        if inclusion:
            set_inclusion(file, inclusion)
        file[PROVENANCE].attrs["amended"] = True


def _relatives(paths: list[Path], subjects: set[str | None]) -> list[Entry]:
    """The same subjects' other sessions in the same folders, which a session's history draws on."""
    entries = []
    folders = {path.parent for path in paths}
    for path in sorted({other for folder in folders for other in folder.glob("*.nwb")} - set(paths)):
        try:
            with Session(path) as session:
                if session.subject in subjects and "session_number" in session.curriculum:
                    entries.append(stored_entry(session))
        except TrialwiseError:
            continue
    return entries


def _update(change: tuple[Path, Entry]) -> None:
    from .writing.update import update_metadata

    path, entry = change
    update_metadata(path, entry.metadata, entry.trials, amended=True)


def amend(
    files: PathsLike,
    *,
    add: PathsLike = (),
    channels: str | Path | None = None,
    inclusion: str | None = None,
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
    raw: bool = True,
    jobs: int | None = None,
) -> list[Path]:
    """Correct the metadata of session files, or `add` sources to one. Everything else in them is kept.

    The options are those of `convert`. A new `timezone` keeps the time on the wall clock. `channels` is a table
    with the brain `region` of each `channel`, and `inclusion` a rule of `sort`. A folder from `export_phy` replaces
    its units. Returns the files.
    """
    settings = load_config(
        config, subjects=subjects, task=task, curriculum=curriculum, stage=stage, subject=subject, species=species,
        sex=sex, age=age, timezone=timezone, start_time=start_time, sample_rate=sample_rate,
    )  # fmt: skip
    paths, group, done = local_paths(as_paths(files)), None, Conversion()
    if len(paths) > 1 and (as_paths(add) or settings.start_time or channels):
        raise TrialwiseError("Sources, channels and a start time belong to one session. Name one file.")
    curated = [marker.parent for folder in as_paths(add) for marker in sorted(folder.glob(f"**/{MARKER}"))]
    if channels or inclusion or curated:
        if settings != Config() or (as_paths(add) and not curated):
            raise TrialwiseError(
                "Give --channels, --inclusion and folders from 'trialwise phy' apart from other changes."
            )
        for path in paths:
            _amend_units(path, channels and Path(channels), inclusion, curated, jobs)
        return paths
    if as_paths(add):
        groups = find_sessions(add, settings, done, one=True, jobs=jobs)
        if done.failures:
            raise ConversionError(done)
        if len(groups) > 1:
            raise TrialwiseError(f"The sources hold {len(groups)} sessions. Add those of one.")
        (group,) = groups
    elif settings == Config():
        raise TrialwiseError("Nothing to change. Give a flag such as --sex, a --config, or sources to --add.")

    entries, numbered, names = [], False, set()
    for path in paths:
        with Session(path) as session:
            entries.append(
                _corrected(
                    session, settings, group.recording.first.created if group and group.recording else None
                )
            )
            numbered |= "session_number" in session.curriculum
            names.add(session.subject)
    if settings.stated.id and len(names) > 1:
        raise TrialwiseError(
            f"--subject would give {listing(sorted(names))} one id. Name one subject's files."
        )
    if group and group.log:
        own = entries[0].metadata
        own.task = own.task or (load_task(group.log.task) if group.log.task else None)
        group.log = apply_mapping(group.log, settings.behavior, own.task)
        entries[0].trials = group.log.trials
    relatives = _relatives(paths, {entry.metadata.subject.id for entry in entries}) if numbered else []
    place_sessions([*entries, *relatives], settings, with_history=numbered or len(paths) > 1)

    if group:
        with Session(paths[0]) as session:
            for remark in [*done.remarks, *_add(session, entries[0], group, settings, raw, jobs)]:
                warn(remark)
        return paths
    run_all(_update, list(zip(paths, entries, strict=True)), "Amending", jobs, per_worker=30)
    return paths
