"""Sessions from arrays that are already in memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError

from .config import Config
from .conversion import convert
from .readers.activity import log_of_arrays, own_trials
from .records import Log, Simulated, Sorting


def convert_arrays(
    activity: Any,
    trials: Any,
    output: str | Path,
    *,
    inputs: Any = None,
    outputs: Any = None,
    units: Any = None,
    weights: dict[str, Any] | None = None,
    **options: Any,
) -> Path:
    """Write activity from any framework, or binned counts, as a session.

    Parameters
    ----------
    activity
        (trial, time, unit), or (time, unit) for trials with start times. Whole numbers are counts per bin.
    trials, units
        Tables, or mappings of columns, with a row per trial and per unit.
    inputs, outputs
        With the same leading axes as `activity`.
    weights
        Arrays by name. Name the recurrent ones `w_rec`.
    options
        Those of `convert`, among which `bin_size` is needed. Without `species`, the subject is a network.
    """
    given = {"activity": activity, "inputs": inputs, "outputs": outputs}
    given |= {f"weights/{name}": values for name, values in (weights or {}).items()}
    given |= {f"units/{name}": values for name, values in pd.DataFrame(units).items()}
    given |= {f"trials/{name}": values for name, values in pd.DataFrame(trials).items()}
    # A tensor of PyTorch that tracks gradients does not convert until it is detached.
    plain = {
        name: a.detach().cpu() if hasattr(a, "detach") else a for name, a in given.items() if a is not None
    }
    log = log_of_arrays(
        Path(Path(output).stem), {name: np.asarray(a) for name, a in plain.items()}, Config(), True
    )
    return convert(log, output, **options).files[0]


def convert_spikes(
    trains: Sequence[Any],
    trials: Any,
    output: str | Path,
    *,
    units: Any = None,
    series: Mapping[str, tuple[Any, Any]] | None = None,
    simulated: str | None = None,
    **options: Any,
) -> Path:
    """Write spike times that are on the trials' clock as a session.

    Parameters
    ----------
    trains
        Each unit's spike times in seconds.
    trials, units
        Tables, or mappings of columns. The trials need `start_time`.
    series
        By name, the times and values of signals such as pose or pupil.
    simulated
        What made the spikes, if they are not from an animal.
    options
        Those of `convert`.
    """
    (table, ordinal), name = own_trials(pd.DataFrame(trials).reset_index(drop=True)), Path(output).stem
    described, spikes = (
        pd.DataFrame(units).reset_index(drop=True),
        [np.sort(np.ravel(own).astype(float)) for own in trains],
    )
    signals = {
        label: (np.asarray(times, float), np.asarray(values))
        for label, (times, values) in (series or {}).items()
    }
    fitting = all(
        len(times) == len(values) > 0 and (np.diff(times) > 0).all() for times, values in signals.values()
    )
    if (
        ordinal
        or not spikes
        or len(described) not in (0, len(spikes))
        or not fitting
        or not np.isfinite(joined := np.concatenate(spikes)).all()
    ):
        raise TrialwiseError(
            "Give trials with start_time, finite spike times for each row of units, and a value for each of "
            "a series' rising times."
        )
    edges = np.r_[
        table["start_time"], table["stop_time"].dropna(), joined.min(initial=0), joined.max(initial=0) + 1e-6
    ]
    described = described.reindex(range(len(spikes))).assign(n_spikes=list(map(len, spikes)))
    sorting = Sorting(
        Path(name),
        described,
        joined,
        1e6,
        "spike times",
        device="probe",
        observed=np.array([[edges.min(), edges.max()]]),
    )
    log = Log("a table", [Path(name)], name, table, sortings=[sorting], series=signals)
    if simulated:
        log.simulated, log.subject = Simulated(simulated), {"id": name}
    return convert(log, output, **options).files[0]
