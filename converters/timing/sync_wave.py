"""Two devices matched through the square wave that both recorded."""

import numpy as np

from trialwise.errors import AlignmentError

from .clock import Clock, fit_clock

MAX_RESIDUAL = 1e-3
_MAX_RATE_ERROR = 2e-3


def number_cycles(edges: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray] | None:
    """The edges that belong to a wave of about this period, with each one's cycle; None if few do."""
    if len(edges) < 2:
        return (edges, np.zeros(1)) if len(edges) else None

    def whole(steps: np.ndarray, length: float, slack: np.ndarray | float) -> np.ndarray:
        cycles = np.round(steps / length)
        return (cycles > 0) & (np.abs(steps - cycles * length) < slack)

    steps = np.diff(edges)
    near = whole(steps, period, np.minimum(2e-3 + _MAX_RATE_ERROR * steps, 0.1 * period))
    if near.mean() < 0.6:
        return None
    measured = float(np.median(steps[near] / np.round(steps[near] / period)))
    regular = whole(steps, measured, 2e-3 + 4e-4 * steps)
    edges = edges[np.r_[regular, False] | np.r_[False, regular]]
    if len(edges) < 2:
        return None
    return edges, np.r_[0, np.cumsum(np.round(np.diff(edges) / measured))]


def match_waves(
    source: tuple[np.ndarray, np.ndarray],
    target: tuple[np.ndarray, np.ndarray],
    period: float,
    lead: float | None,
) -> Clock:
    """Map the source device's clock to the target's, given the `number_cycles` of each.

    One cycle looks like the next, so the clocks must already agree to within half a period: both count from
    the start of acquisition, or the target's is ahead by about `lead` seconds.
    """
    (times, cycles), (target_times, target_cycles) = source, target
    own, theirs = (fit_clock(c * period, t) for t, c in (source, target))
    scale = theirs.scale / own.scale if min(len(times), len(target_times)) > 1 else 1.0
    expected = scale * times[0] if lead is None else times[0] + lead
    nearest = np.argmin(np.abs(target_times - expected))
    position = target_cycles[nearest] + (expected - target_times[nearest]) / (period * theirs.scale)
    if abs(position - round(position)) > 0.45:
        raise AlignmentError(
            "the sync waves are half a period apart, so it is ambiguous which edges belong together"
        )
    clock = fit_clock(times, theirs((cycles + round(position)) * period), "sync wave")
    if clock.residual > MAX_RESIDUAL or clock.n_matched < 0.9 * len(times) - 1:
        raise AlignmentError(
            "the sync waves do not keep step, so samples were lost or gaps were cut unevenly "
            f"({clock.n_matched} of {len(times)} edges fit, to {1e3 * clock.residual:.2f} ms)"
        )
    return clock
