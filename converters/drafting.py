"""`init`: a config drafted from what the sources contain."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator

import pandas as pd

from trialwise.cohort import PathsLike
from trialwise.labels import as_text, bare

from .config import load_config
from .conversion import Conversion, ConversionError, find_sessions
from .grouping import Group
from .readers.trial_table import GENERAL
from .records import Log
from .timing.edges import find_pulses

_MAX_CODES = 12
_HEADINGS = {
    "trial_type": ("trialtype", "type", "condition"),
    "stimulus": ("stimulus", "stim", "odor", "odour", "cue", "contrast", "tone"),
    "choice": ("choice", "response", "side", "action", "decision"),
    "outcome": ("outcome", "result"),
    "rewarded": ("rewarded", "reward", "feedbacktype"),
    "block": ("block", "blocknum", "blocknumber"),
    "prior": ("prior", "probabilityleft", "pleft"),
    "stage": ("stage", "phase"),
}
_MEANINGS = {
    "l": "left",
    "r": "right",
    "h": "hit",
    "m": "miss",
    "fa": "false_alarm",
    "cr": "correct_rejection",
}


def _quoted(text: object) -> str:
    """Text that YAML reads back unchanged."""
    plain = re.fullmatch(r"[\w][\w.+-]*", str(text), re.ASCII) and str(text).lower() != "null"
    return str(text) if plain else json.dumps(str(text))


def _comment(label: str, names: Iterable[object]) -> Iterator[str]:
    if text := ", ".join(map(_quoted, dict.fromkeys(names))):
        yield from textwrap.wrap(f"{label}: {text}", 100, initial_indent="  # ", subsequent_indent="  #   ")


def _codes(column: str, logs: list[Log]) -> str:
    codes = sorted(
        set(as_text(pd.concat([log.trials[column] for log in logs if column in log.trials]))) - {""}
    )
    return (
        ", ".join(f"{_quoted(code)}: {_quoted(_MEANINGS.get(code.lower(), code))}" for code in codes)
        if len(codes) <= _MAX_CODES
        else ""
    )


def _guesses(logs: list[Log]) -> dict[str, str]:
    """For the general tables, the column whose heading suggests each shared one."""
    tables = [log.trials for log in logs if log.format == GENERAL]
    columns = {
        bare(name): name for name in (tables[0] if tables else ()) if all(name in table for table in tables)
    }
    found = {
        name: [columns[key] for key in headings if key in columns] for name, headings in _HEADINGS.items()
    }
    return {name: matches[0] for name, matches in found.items() if matches}


def _behavior(logs: list[Log]) -> Iterator[str]:
    states = list(dict.fromkeys(name for log in logs for name in log.state_names))
    events = sorted({name for log in logs for name in log.events["event"].unique()})
    columns = list(dict.fromkeys(name for log in logs for name in log.trials))
    yield "\nbehavior:"
    yield from _comment("Columns", columns)
    yield from _comment("States", states)
    yield from _comment("Events", events)
    yield "  columns:"
    if all("TrialTypes" in log.trials for log in logs):
        yield f"    trial_type: {{column: TrialTypes, values: {{{_codes('TrialTypes', logs)}}}}}  # name each code"
    for name, column in _guesses(logs).items():
        codes = _codes(column, logs) if name in ("choice", "outcome", "trial_type") else ""
        rule = (
            f"{{column: {_quoted(column)}, values: {{{codes}}}}}  # check the meanings"
            if codes
            else _quoted(column)
        )
        yield f"    {name}: {rule}"
    if states:
        reward = _quoted(next((name for name in states if "reward" in name.lower()), "STATE"))
        yield "    # A state's name can mislead, so check each of these against the protocol before using it."
        yield f"    # rewarded: {{states: [{reward}]}}"
        yield f"    # outcome: {{states: {{{reward}: correct, STATE: error}}, default: no_response}}"
        yield "    # choice: {events: {EVENT: left, OTHER_EVENT: right}, during: STATE, default: none}"
        yield "    # stimulus_time: {states: [STATE]}"
    if events:
        yield "  events:\n    # EVENT: lick"


def _ephys(groups: list[Group]) -> Iterator[str]:
    recording = next((group.recording for group in groups if group.recording), None)
    yield "\nephys:"
    if recording is None:
        yield "  sample_rate:  # in Hz; needed only if the sorter's params.py is missing"
        return
    yield "  locations:  # for mice, a term of the Allen atlas"
    yield from (f"    # {device}: REGION" for device, files in recording.devices.items() if files[0].probe)
    yield "  lines:  # give each line a name"
    for device, files in recording.devices.items():
        for name, pulses in ({} if files[0].probe else find_pulses(files, files[0].lines)).items():
            yield f"    # {device}_{name}: NAME  # {len(pulses.rises)} pulses"
    yield "\nsync:  # found from the pulses unless you name them\n  line:\n  state:"


def draft_config(sources: PathsLike) -> str:
    """The text of a config for these sources, with what they contain listed and the rest left to fill in."""
    done = Conversion()
    groups = find_sessions(sources, load_config(), done, one=False, jobs=None)
    if not groups:
        raise ConversionError(done)
    logs = [group.log for group in groups if group.log]
    lines = [
        f"# Drafted from {len(groups)} session(s). Fill in the empty values; flags override any of them.",
        "timezone:  # where the sessions were recorded, such as Europe/London",
        "task:  # a built-in task or a task file; optional",
        "lab:\ninstitution:\nexperimenter:  # Surname, Given name",
        "\nsubject:  # what holds for every subject",
        "  id:  # only if all sessions are of one subject",
        "  species:  # such as Mus musculus",
        "  sex:  # M, F or U",
        "  age:  # such as P90D; or give date_of_birth",
    ]
    if names := sorted({str(log.subject["id"]) for log in logs if "id" in log.subject}):
        lines += ["\nsubjects:", *(f"  {_quoted(name)}: {{sex: , date_of_birth: }}" for name in names)]
    if any(log.format == GENERAL for log in logs):
        lines += [
            "\ntable:  # the columns that tell sessions apart, unless they have these very names",
            "  subject:\n  session:\n  date:\n  time_unit: s  # or ms",
        ]
    if logs:
        lines += _behavior(logs)
    if any(log.format == GENERAL and log.ordinal for log in logs):
        lines += [
            "    # start_time: COLUMN  # without it, trials have an order but no times",
            "    # stop_time: COLUMN",
        ]
    if any(log.trials.empty for log in logs):
        lines.append("  trial_start:  # the state or event that begins each trial")
    if any(group.recording or group.sortings for group in groups):
        lines += _ephys(groups)
    return "\n".join(lines) + "\n"
