"""Activity averaged around an event of each trial."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError
from trialwise.session import Session

from ..conditions import chosen_units, default_split, identity, split
from ..peri_event import default_bin_size, default_window, draw_raster, moments
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNITS_DRAWN = 6
_VALUES_AT_ONCE = 20_000_000


@analysis("Peri-event activity", per_session=True)
def psth(
    sessions: list[Session],
    *,
    align: str = "start_time",
    window: tuple[float, float] | None = None,
    bin_size: float | None = None,
    by: str | None = None,
    units: list[int] | None = None,
    select: list[str] | None = None,
) -> Result:
    """Each unit's mean rate around an event, per condition, with its standard error over trials.

    Only the trials in which a unit was observed count. The figure shows rasters of the most modulated units.

    Parameters
    ----------
    align
        The time column of the trials to align to.
    window
        Start and end in seconds from the event. The default runs to the typical trial's end.
    bin_size
        Seconds. The default gives about 100 bins.
    by
        A trial column to split by, or 'none'. The default is trial_type.
    units
        Unit ids. The default is those that `select` keeps.
    select
        Conditions on the units, such as region=VISp. The default leaves out noise and what is not included.
    """
    import xarray as xr

    by = default_split(sessions, by)
    window = window or default_window(sessions[0], align)
    bin_size = default_bin_size(window) if bin_size is None else bin_size
    tables, arrays = [], []
    for session in in_turn(sessions):
        conditions, ids = split(session, by), chosen_units(session, select, units)
        first = session.activity(align=align, window=window, bin_size=bin_size, units=ids[:1])
        step, parts = max(_VALUES_AT_ONCE // max(first.size, 1), 1), []
        for start in range(0, len(ids), step):
            rates = session.activity(
                align=align, window=window, bin_size=bin_size, units=ids[start : start + step]
            ).data
            parts.append(np.stack([moments(rates[rows]) for rows in conditions.values()], axis=2))
        if not parts or not (stacked := np.concatenate(parts, axis=1))[2].any():
            raise TrialwiseError(
                f"{session.path}: no unit was observed in the window {window} around {align}."
            )
        coords = {"unit": ids, "condition": list(conditions), "time": first["time"].data}
        mean, sem, count = (
            xr.DataArray(values, coords, tuple(coords), attrs=first.attrs) for values in stacked
        )
        arrays.append({"rate": mean, "sem": sem})
        index = pd.MultiIndex.from_product(coords.values(), names=["unit", by or "condition", "time"])
        values = {
            "rate": mean.data.ravel(),
            "sem": sem.data.ravel(),
            "n_trials": count.data.ravel().astype(int),
        }
        tables.append(pd.DataFrame(identity(session) | dict(index.to_frame(index=False).items()) | values))
    chosen = {"window": window, "bin_size": bin_size, "by": by}
    return Result(pd.concat(tables, ignore_index=True), _draw, arrays, chosen)


def _modulation(rate: np.ndarray, sem: np.ndarray) -> np.ndarray:
    """Per unit, the variance of its mean rates over the variance that noise alone would give them."""
    rate, sem = (np.ma.masked_invalid(values.reshape(len(values), -1)) for values in (rate, sem))
    return (rate.var(axis=1) / (np.ma.filled((sem**2).mean(axis=1), 1) + 1e-12)).filled(0)


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_band, shared_legend, stacked_panels

    align, window, by = (result.parameters[name] for name in ("align", "window", "by"))
    ranked = sorted(
        (-score, index, row)
        for index, arrays in enumerate(result.session_arrays)
        for row, score in enumerate(_modulation(arrays["rate"].data, arrays["sem"].data))
    )[:_UNITS_DRAWN]
    palette = colours(
        str(label) for arrays in result.session_arrays for label in arrays["rate"]["condition"].data
    )
    shown = in_turn(result.sessions[index] for _, index, _ in ranked)
    for session, (_, index, row), (top, bottom) in zip(
        shown, ranked, stacked_panels(figure, len(ranked)), strict=True
    ):
        rate, sem = (result.session_arrays[index][name][row] for name in ("rate", "sem"))
        unit, conditions, events = int(rate["unit"]), split(session, by), session.times(align)
        if (spikes := session.spike_times(unit)) is not None:
            draw_raster(top, spikes, events, conditions, window, palette)
        else:
            events = events[np.concatenate(list(conditions.values()))]
            trials = session.activity(
                align=events, window=window, bin_size=result.parameters["bin_size"], units=[unit]
            )
            top.imshow(
                trials.data[:, :, 0],
                aspect="auto",
                cmap="Greys",
                extent=(window[0], window[1], len(events), 0),
            )
            top.set_ylabel("Trial")
        top.set_title(f"Unit {unit}" + (f" of {session.session_id}" if len(result.sessions) > 1 else ""))
        for label, mean, error in zip(conditions, rate.data, sem.data, strict=True):
            draw_band(bottom, rate["time"], mean, error, palette[str(label)])
        bottom.set(xlabel=f"Time from {align} (s)", ylabel=f"Rate ({rate.attrs['units']})")
    shared_legend(figure, palette, by)
