"""What a file says about its session: subject, task, curriculum and provenance."""

import uuid
from datetime import datetime, time
from typing import Any

import numpy as np
import pandas as pd
from pynwb import NWBFile, ProcessingModule
from pynwb.file import Subject

import trialwise
from trialwise.columns import to_table
from trialwise.schema import Curriculum, TaskDefinition
from trialwise.task import Task

from ..metadata import Metadata, Place

_NWB_SUBJECT_FIELDS = ("species", "sex", "age", "genotype", "strain", "description")
_TRIAL_TYPES = {
    "trial_type": "The trial type's name.",
    "summary": "What happens on such a trial.",
    "correct_choice": "The choice that is correct; 'none' to withhold; empty if no choice is.",
    "response_start": "When the response window opens, in seconds from the trial's start.",
    "response_stop": "When it closes.",
    "probe": "Whether these are probe trials.",
}
_STIMULI = {
    "trial_type": "The trial type.",
    "stimulus": "The stimulus's name.",
    "channel": "The input that carries it.",
    "start": "Its onset, in seconds from the trial's start.",
    "duration": "Its length in seconds.",
}
_STAGES = {
    "stage": "The stage's name.",
    "summary": "What the stage asks of the subject.",
    "trial_types": "The trial types of one block, separated by commas.",
    "rule": "What the subject must do to leave the stage.",
}
_HISTORY = {
    "session": "The session's id.",
    "date": "Its start, in ISO 8601; empty if unknown.",
    "stage": "The stage in which it ended.",
    "stage_source": "stated, logged, inferred or unknown.",
    "status": "The last milestone reached by then.",
    "n_trials": "Its number of trials.",
    "fraction_correct": "Its share of correct trials.",
    "rule_met": "Whether the stage's rule held at its end.",
}


def subject_fields(metadata: Metadata) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of NWB's Subject, and the facts that it has no place for."""
    rest = metadata.subject.facts
    fields = {name: rest.pop(name) for name in _NWB_SUBJECT_FIELDS if name in rest} | {
        "subject_id": rest.pop("id")
    }
    # DANDI takes the age from the birth date if it can, which a placeholder start would falsify.
    if "date_of_birth" in rest and metadata.precision != "unknown":
        fields["date_of_birth"] = datetime.combine(rest.pop("date_of_birth"), time(), metadata.start.tzinfo)
    return fields, rest


def new_file(metadata: Metadata, description: str) -> NWBFile:
    fields = {"session_description": description} | metadata.general
    if metadata.task and metadata.task.description:
        fields["experiment_description"] = metadata.task.description
    return NWBFile(
        identifier=str(uuid.uuid4()),
        session_id=metadata.session_id,
        session_start_time=metadata.start,
        file_create_date=datetime.now(metadata.start.tzinfo),
        subject=Subject(**subject_fields(metadata)[0]),
        was_generated_by=[["trialwise", trialwise.__version__]],
        **fields,
    )


def processing_module(nwbfile: NWBFile, name: str, description: str) -> ProcessingModule:
    # An empty module is falsy, so `get(...) or` would not do.
    if name in nwbfile.processing:
        return nwbfile.processing[name]
    return nwbfile.create_processing_module(name, description)


def task_definition(task: Task) -> Any:
    kinds = [
        (
            name,
            kind.description,
            kind.correct_choice or "",
            *(kind.response_window or (np.nan,) * 2),
            kind.probe,
        )
        for name, kind in task.trial_types.items()
    ]
    timed = [
        (name, stimulus.name, stimulus.channel, stimulus.start, stimulus.duration)
        for name, kind in task.trial_types.items()
        for stimulus in kind.stimuli
    ]
    return TaskDefinition(
        task_name=task.name,
        definition=task.model_dump_json(exclude_defaults=True),
        trial_types=rows_table("trial_types", "The task's trial types.", kinds, _TRIAL_TYPES),
        stimuli=rows_table("stimuli", "The timed stimuli of each trial type.", timed, _STIMULI),
    )


def rows_table(name: str, description: str, rows: Any, columns: dict[str, str]) -> Any:
    return (
        to_table(name, description, pd.DataFrame(rows, columns=list(columns)), columns) if len(rows) else None
    )


def _curriculum(place: Place, task: Task | None) -> Any:
    stages = [
        (
            stage.name,
            stage.description,
            ", ".join(block.trials if block else []),
            "; ".join(map(str, stage.advance)),
        )
        for stage in (task.curricula.get(place.curriculum, []) if task else [])
        for block in [stage.block or (task and task.block)]
    ]
    return Curriculum(
        curriculum_name=place.curriculum or "unnamed",
        stage=place.stage,
        stage_source=place.source,
        status=place.status,
        session_number=place.number,
        stages=rows_table("stages", "The stages of training, in order.", stages, _STAGES),
        history=rows_table("history", "The subject's sessions up to this one.", place.history, _HISTORY),
    )


def add_training(nwbfile: NWBFile, metadata: Metadata) -> None:
    if metadata.task:
        nwbfile.add_lab_meta_data(task_definition(metadata.task))
    if metadata.place:
        nwbfile.add_lab_meta_data(_curriculum(metadata.place, metadata.task))
