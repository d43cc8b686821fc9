"""Activity averaged around an event of each trial."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError
from trialwise.session import Session, in_turn

from ..conditions import default_split, identity, split
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_UNITS_DRAWN = 6
_VALUES_AT_ONCE = 20_000_000


def default_window(session: Session, align: str) -> tuple[float, float]:
    """From a tenth of its length before the event to the typical trial's end, at most 30 s later."""
    starts, stops = session.times("start_time"), session.times("stop_time")
    remaining = np.where(np.isnan(stops), np.r_[starts[1:], np.nan], stops) - session.times(align)
    remaining = remaining[np.isfinite(remaining)]
    end = float(f"{np.clip(np.median(remaining), 0.5, 30):.2g}") if len(remaining) else 2.0
    return -float(f"{end / 10:.1g}"), end


def default_bin_size(window: tuple[float, float]) -> float:
    """A round size that gives about a hundred bins."""
    sizes = np.outer(10.0 ** np.arange(-3, 3), [1, 2, 5]).ravel().round(3)
    return float(sizes[np.argmin(np.abs(np.log(sizes / max(abs(window[1] - window[0]) / 100, 1e-9))))])


def _moments(rates: np.ndarray) -> np.ndarray:
    """Mean, standard error and count (3, unit, time) over the observed trials of `rates` (trial, time, unit)."""
    rates = rates.transpose(2, 0, 1)
    seen = ~np.isnan(rates)
    count = seen.sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = rates.sum(axis=1, dtype=float, where=seen) / count
        squares = np.square(rates - mean[:, None].astype(np.float32)).sum(axis=1, dtype=float, where=seen)
        return np.stack([mean, np.sqrt(squares / (count - 1) / count), count])


@analysis("Peri-event activity", per_session=True)
def psth(
    sessions: list[Session],
    *,
    align: str = "start_time",
    window: tuple[float, float] | None = None,
    bin_size: float | None = None,
    by: str | None = None,
    units: list[int] | None = None,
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
        Unit ids; all by default.
    """
    import xarray as xr

    by = default_split(sessions, by)
    window = window or default_window(sessions[0], align)
    bin_size = default_bin_size(window) if bin_size is None else bin_size
    tables, arrays = [], []
    for session in in_turn(sessions):
        conditions, ids = split(session, by), list(units or session.units.index)
        first = session.activity(align=align, window=window, bin_size=bin_size, units=ids[:1])
        step, parts = max(_VALUES_AT_ONCE // max(first.size, 1), 1), []
        for start in range(0, len(ids), step):
            rates = session.activity(
                align=align, window=window, bin_size=bin_size, units=ids[start : start + step]
            ).data
            parts.append(np.stack([_moments(rates[rows]) for rows in conditions.values()], axis=2))
        if not parts or not (moments := np.concatenate(parts, axis=1))[2].any():
            raise TrialwiseError(
                f"{session.path}: no unit was observed in the window {window} around {align}."
            )
        coords = {"unit": ids, "condition": list(conditions), "time": first["time"].data}
        mean, sem, count = (
            xr.DataArray(values, coords, tuple(coords), attrs=first.attrs) for values in moments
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


def draw_raster(
    axes: "Axes", times: np.ndarray, events: np.ndarray, window: tuple[float, float], colours: list[Any]
) -> None:
    """A row of ticks for each of the `events`, in its colour, marking the ascending `times` around it."""
    firsts, lasts = (np.searchsorted(times, events + edge) for edge in window)
    rows = np.repeat(np.arange(len(events)), lasts - firsts)
    offsets = np.concatenate([times[a:b] - event for a, b, event in zip(firsts, lasts, events, strict=True)])
    height = float(np.clip(90 / len(events), 0.8, 4))
    for colour in dict.fromkeys(colours):
        own = np.array([other == colour for other in colours])[rows]
        axes.plot(offsets[own], rows[own], "|", color=colour, ms=height, mew=0.6, rasterized=True)
    axes.set(ylim=(len(events) - 0.5, -0.5), xlim=window, ylabel="Trial")


def _modulation(rate: np.ndarray, sem: np.ndarray) -> np.ndarray:
    """Per unit, the variance of its mean rates over the variance that noise alone would give them."""
    rate, sem = (np.ma.masked_invalid(values.reshape(len(values), -1)) for values in (rate, sem))
    return (rate.var(axis=1) / (np.ma.filled((sem**2).mean(axis=1), 1) + 1e-12)).filled(0)


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import colours, shared_legend

    align, window, by = (result.parameters[name] for name in ("align", "window", "by"))
    ranked = sorted(
        (-score, index, row)
        for index, arrays in enumerate(result.session_arrays)
        for row, score in enumerate(_modulation(arrays["rate"].data, arrays["sem"].data))
    )[:_UNITS_DRAWN]
    palette = colours(
        str(label) for arrays in result.session_arrays for label in arrays["rate"]["condition"].data
    )
    n_columns, n_rows = min(len(ranked), 3), (len(ranked) + 2) // 3
    figure.set_size_inches(max(3.2 * n_columns, 6), 3.6 * n_rows)
    grid = figure.add_gridspec(2 * n_rows, n_columns)
    shown = in_turn(result.sessions[index] for _, index, _ in ranked)
    for place, (session, (_, index, row)) in enumerate(zip(shown, ranked, strict=True)):
        rate, sem = (result.session_arrays[index][name][row] for name in ("rate", "sem"))
        top = figure.add_subplot(grid[2 * (place // 3), place % 3])
        bottom = figure.add_subplot(grid[2 * (place // 3) + 1, place % 3], sharex=top)
        unit, conditions = int(rate["unit"]), split(session, by)
        events = session.times(align)[np.concatenate(list(conditions.values()))]
        if (spikes := session.spike_times(unit)) is not None:
            shades = [palette[str(label)] for label, rows in conditions.items() for _ in rows]
            draw_raster(top, spikes, events, window, shades)
        else:
            trials = session.activity(
                align=events, window=window, bin_size=result.parameters["bin_size"], units=[unit]
            )
            top.imshow(trials.data[:, :, 0], aspect="auto", cmap="Greys", extent=(*window, len(events), 0))
            top.set_ylabel("Trial")
        top.set_title(f"Unit {unit}" + (f" of {session.session_id}" if len(result.sessions) > 1 else ""))
        top.tick_params(labelbottom=False)
        for label, mean, error in zip(conditions, rate.data, sem.data, strict=True):
            colour = palette[str(label)]
            bottom.fill_between(
                rate["time"], mean - error, mean + error, color=colour, alpha=0.25, linewidth=0
            )
            bottom.plot(rate["time"], mean, color=colour, linewidth=1)
        bottom.set(xlabel=f"Time from {align} (s)", ylabel=f"Rate ({rate.attrs['units']})")
    shared_legend(figure, palette, by)
