"""Spike times and sampled rates on a grid of trials by time bins. Arrays in, arrays out."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from .errors import TrialwiseError
from .work import n_workers

#: A time this close below an edge counts as on it, so that rounding cannot move a spike between bins.
EDGE_TOLERANCE = 1e-9
MAX_VALUES = 4_000_000_000


def bin_offsets(window: tuple[float, float], bin_size: float, n_rows: int) -> np.ndarray:
    """The edges of the whole bins that fit in the window, of which there will be `n_rows` sets."""
    n_bins = (window[1] - window[0]) / bin_size + 1e-6 if bin_size > 0 else 0
    if not 1 <= n_bins <= MAX_VALUES / max(n_rows, 8):
        raise TrialwiseError(
            f"Window {window} with bins of {bin_size} s must give at least one bin, and at most "
            f"{MAX_VALUES:,} values over all trials and units. Change the window or the bin size."
        )
    return window[0] + np.arange(int(n_bins) + 1) * bin_size


@numba.njit(cache=True, nogil=True)
def _bin_train(spikes: np.ndarray, starts: np.ndarray, bin_size: float, out: np.ndarray) -> None:
    n_bins = out.shape[1]
    per_second = 1.0 / bin_size
    for trial in range(len(starts)):
        start = starts[trial] - EDGE_TOLERANCE
        if not np.isfinite(start):
            out[trial] = np.nan
            continue
        for spike in range(np.searchsorted(spikes, start), len(spikes)):
            position = (spikes[spike] - start) * per_second
            if not position < n_bins:
                break
            out[trial, int(position)] += per_second


def unobserved(intervals: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Which bins are not wholly inside the union of `intervals` (n, 2), for `edges` (trial, bin + 1)."""
    if not len(intervals):
        return np.ones_like(edges[:, 1:], dtype=bool)
    intervals = intervals[np.argsort(intervals[:, 0])]
    reach = np.fmax.accumulate(intervals[:, 1])
    opens = np.r_[True, intervals[1:, 0] > reach[:-1] + EDGE_TOLERANCE]
    starts, stops = intervals[opens, 0], reach[np.r_[opens[1:], True]]
    latest = np.searchsorted(starts, edges[:, :-1] + EDGE_TOLERANCE, side="right") - 1
    return (latest < 0) | (edges[:, 1:] - EDGE_TOLERANCE > stops[latest])


def bin_spikes(trains: list[np.ndarray], starts: np.ndarray, bin_size: float, n_bins: int) -> np.ndarray:
    """Rates in Hz, shaped (unit, trial, bin), from sorted spike trains. A NaN start gives a NaN trial."""
    out = np.zeros((len(trains), len(starts), n_bins), dtype=np.float32)

    def fill(units: np.ndarray) -> None:
        for unit in units:
            _bin_train(trains[unit], starts, bin_size, out[unit])

    n_threads = min(n_workers(None), 8)
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(fill, np.array_split(np.arange(len(trains)), n_threads)))
    return out


@numba.njit(cache=True, nogil=True)
def bin_samples(rates: np.ndarray, times: np.ndarray, duration: float, edges: np.ndarray) -> np.ndarray:
    """Time-weighted means of `rates` (sample, unit), shaped (trial, bin, unit).

    A sample holds from its time for `duration`, or until the next one. A bin that the samples do not
    cover is NaN.
    """
    n_trials, n_bins, n_units = edges.shape[0], edges.shape[1] - 1, rates.shape[1]
    out = np.full((n_trials, n_bins, n_units), np.nan, dtype=np.float32)
    total = np.empty(n_units)
    for trial in range(n_trials):
        for index in range(n_bins):
            start, stop = edges[trial, index], edges[trial, index + 1]
            sample = max(np.searchsorted(times, start, side="right") - 1, 0)
            covered = 0.0
            total[:] = 0.0
            while sample < len(times) and times[sample] < stop:
                end = times[sample] + duration
                if sample + 1 < len(times) and times[sample + 1] < end + 0.5 * duration:
                    end = times[sample + 1]
                overlap = min(end, stop) - max(times[sample], start)
                if overlap > EDGE_TOLERANCE:
                    covered += overlap
                    for unit in range(n_units):
                        total[unit] += overlap * rates[sample, unit]
                sample += 1
            if covered > 0.999 * (stop - start):
                for unit in range(n_units):
                    out[trial, index, unit] = total[unit] / covered
    return out
