"""What the analyses of time around an event share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from trialwise.session import Session

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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


def moments(rates: np.ndarray) -> np.ndarray:
    """Mean, standard error and count (3, unit, time) over the observed trials of `rates` (trial, time, unit)."""
    rates = rates.transpose(2, 0, 1)
    seen = ~np.isnan(rates)
    count = seen.sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = rates.sum(axis=1, dtype=float, where=seen) / count
        squares = np.square(rates - mean[:, None].astype(np.float32)).sum(axis=1, dtype=float, where=seen)
        return np.stack([mean, np.sqrt(squares / (count - 1) / count), count])


def draw_raster(
    axes: "Axes",
    times: np.ndarray,
    events: np.ndarray,
    conditions: dict[Any, np.ndarray],
    window: tuple[float, float],
    palette: dict[str, Any],
) -> None:
    """A row of ticks per trial, condition by condition, marking the ascending `times` around its event."""
    height, top = float(np.clip(90 / len(events), 0.8, 4)), 0
    for label, trials in conditions.items():
        firsts, lasts = (np.searchsorted(times, events[trials] + edge) for edge in window)
        offsets = np.concatenate(
            [times[a:b] - event for a, b, event in zip(firsts, lasts, events[trials], strict=True)]
        )
        rows = top + np.repeat(np.arange(len(trials)), lasts - firsts)
        axes.plot(offsets, rows, "|", color=palette[str(label)], ms=height, mew=0.6, rasterized=True)
        top += len(trials)
    axes.set(ylim=(top - 0.5, -0.5), xlim=window, ylabel="Trial")
