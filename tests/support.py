"""Helpers that the tests share."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pynwb
import pytest
from hdmf.common import VectorData, VectorIndex

import trialwise as tw
from trialwise import converters

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TRIALWISE_TEST_DATA", ROOT.parent / "shared" / "data"))
RIGS = DATA / "rigs"
MOUSE = {"subject": "m1", "species": "Mus musculus", "sex": "F", "age": "P90D", "timezone": "Europe/London"}
FLAGS = [text for name, value in MOUSE.items() for text in (f"--{name}", value)]

#: Settings that train in a fraction of a second.
TINY = {"units": 12, "blocks": 10, "steps_per_block": 8, "learning_rate": 1e-3}

needs_data = pytest.mark.skipif(
    not DATA.is_dir(),
    reason="other labs' files cannot be redistributed; TRIALWISE_TEST_DATA names their folder",
)


def verified(pattern):
    """The real files whose names match, each with the facts that its SOURCES.md verifies."""
    text = (RIGS / "SOURCES.md").read_text() if RIGS.is_dir() else ""
    rows = [
        [cell.strip(" `") for cell in line.split(" | ")]
        for line in text.splitlines()
        if line.startswith("| `")
    ]
    rows = [(row[0].strip("| `"), row[-1]) for row in rows]
    return [pytest.param(RIGS / name, facts, id=name) for name, facts in rows if re.fullmatch(pattern, name)]


def fact(pattern, facts):
    return float(re.search(pattern, facts)[1])


def converted(sources, folder, name="out.nwb", **options):
    """The open session that the sources give, for a mouse."""
    converters.convert(sources, folder / name, **(MOUSE | options))
    return tw.open(folder / name)


def grave_findings(path):
    """The checks of `check` that find more than a suggestion in a session and its raw sibling."""
    findings = [finding for own in converters.check(path, jobs=1).values() for finding in own]
    return {finding.check: finding.message for finding in findings if finding.level != "suggestion"}


def level(n_samples, rate, rises, width, start=0.0):
    """A line that is high for `width` seconds after each rise."""
    times = start + np.arange(n_samples) / rate
    rises = np.sort(rises)
    return (np.searchsorted(rises, times, "right") > np.searchsorted(rises + width, times, "right")).astype(
        "i2"
    )


def wave(times):
    return (np.floor(2 * np.asarray(times)) % 2).astype("i2")


def edit_meta(binary, **changes):
    """Set keys of a .meta file; None removes one."""
    path = binary.with_suffix(".meta")
    meta = dict(line.split("=", 1) for line in path.read_text().splitlines()) | changes
    path.write_text("".join(f"{key}={value}\n" for key, value in meta.items() if value is not None))


def spiking_file(path, trials, trains, subject="m1", **unit_columns):
    """A session as another lab would write it, with plain pynwb."""
    nwbfile = pynwb.NWBFile(
        "-", subject, datetime(2026, 1, 1, tzinfo=UTC), subject=pynwb.file.Subject(subject_id=subject)
    )
    nwbfile.trials = pynwb.epoch.TimeIntervals.from_dataframe(trials, name="trials")
    times = VectorData(name="spike_times", description="-", data=np.concatenate(trains))
    index = VectorIndex(name="spike_times_index", data=np.cumsum(list(map(len, trains))), target=times)
    columns = [VectorData(name=name, description=name, data=values) for name, values in unit_columns.items()]
    nwbfile.units = pynwb.misc.Units(
        name="units", id=np.arange(len(trains)), columns=[times, index, *columns]
    )
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(nwbfile)
    return path


def poisson_trains(rates, bin_size, rng):
    """Spike times for rates (bin, unit) in Hz."""
    bins = (np.repeat(np.arange(len(own)), own) for own in rng.poisson(rates.T * bin_size))
    return [np.sort(own + rng.random(len(own))) * bin_size for own in bins]


def ibl_trials(sides, reported, starts=None, contrast=0.25):
    """An ALF table for stimuli and reports that are -1 for left and 1 for right."""
    sides, reported = np.array(sides), np.array(reported)
    starts = 5.0 * np.arange(len(sides)) if starts is None else np.array(starts)
    return pd.DataFrame(
        {
            "intervals_0": starts,
            "intervals_1": starts + 1,
            "stimOn_times": starts + 0.2,
            "response_times": starts + 0.7,
            "contrastLeft": np.where(sides < 0, contrast, np.nan),
            "contrastRight": np.where(sides > 0, contrast, np.nan),
            "choice": -reported,
            "feedbackType": np.where(sides == reported, 1, -1),
            "probabilityLeft": 0.5,
        }
    )


def tdnms_day(subject, day, types, correct):
    """A day's rows of a trial table. `correct` says which trials get the right response."""
    licked = (np.array(types) != "SS") == np.array(correct)
    columns = {"trial": range(len(types)), "trial_type": types, "choice": np.where(licked, "lick", "none")}
    return pd.DataFrame({"subject": subject, "date": f"2026-03-{day:02}"} | columns)
