"""Logged times matched to recorded pulses by the pattern of their intervals."""

import math
from dataclasses import dataclass

import numpy as np

from .clock import Clock, fit_clock

TOLERANCE = 1.5e-3
MAX_DRIFT = 1e-3
MIN_MATCHED = 4
MIN_SHARE = 0.7
_SEED_LENGTH = 6
_SEEDS_GROWN = 6
_LONGEST_MISS = 8


@dataclass
class Match:
    """A map from logged times to pulses. `problem` says why it is not to be trusted, if it is not."""

    clock: Clock
    anchors: np.ndarray  # indices of the logged times that matched
    pulses: np.ndarray  # and of their pulses
    expected: int  # logged times that fall within the recording
    problem: str = ""


def nearest(pulses: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each time, the index of the closest pulse and the distance to it."""
    index = np.searchsorted((pulses[1:] + pulses[:-1]) / 2, times)
    return index, np.abs(pulses[index] - times)


def _seeds(anchors: np.ndarray, pulses: np.ndarray, tolerance: float) -> list[tuple[int, int]]:
    """Pairs (anchor, pulse) after which the next few intervals agree, best first."""
    length = min(_SEED_LENGTH, len(anchors) - 1)
    wanted = 12 + int(4 * np.ptp(anchors) / np.ptp(pulses))
    seeds = []
    for first in np.unique(np.linspace(0, len(anchors) - 1 - length, min(wanted, len(anchors))).astype(int)):
        lags = anchors[first + 1 : first + 1 + length] - anchors[first]
        distances = nearest(pulses, pulses + lags[:, None])[1]
        slack = (tolerance + MAX_DRIFT * lags)[:, None]
        hits = np.count_nonzero(distances < slack, axis=0)
        scores = np.maximum(1 - distances / slack, 0).sum(axis=0) + hits
        best = np.argsort(-scores, kind="stable")[:3]
        seeds += [(-scores[pulse], first, pulse) for pulse in best if hits[pulse] >= (length + 1) // 2]
    return [(int(first), int(pulse)) for _, first, pulse in sorted(seeds)]


def _grow(anchors: np.ndarray, pulses: np.ndarray, seed: tuple[int, int], tolerance: float) -> Match | None:
    """Extend a seed over twice as many anchors at a time, fitting offset and drift anew at each step."""
    first, reach = seed[0], _SEED_LENGTH
    clock = Clock(pulses[seed[1]] - anchors[first])
    slack: np.ndarray | float = tolerance + MAX_DRIFT * np.abs(anchors - anchors[first])
    count = 0
    while True:
        index, distance = nearest(pulses, clock(anchors))
        matched = np.flatnonzero((distance < slack) & (np.abs(np.arange(len(anchors)) - first) <= reach))
        if len(matched) < 3:
            return None
        clock = fit_clock(anchors[matched], pulses[index[matched]])
        if abs(clock.scale - 1) > MAX_DRIFT:
            return None
        if reach > 2 * len(anchors) and len(matched) <= count:
            return Match(clock, matched, index[matched], len(anchors))
        count, reach, slack = len(matched), 2 * reach, tolerance


def _judge(
    match: Match, anchors: np.ndarray, pulses: np.ndarray, recorded: np.ndarray, tolerance: float
) -> str:
    times = match.clock(anchors)
    inside = ((times[:, None] >= recorded[:, 0]) & (times[:, None] <= recorded[:, 1])).any(axis=1)
    inside[match.anchors] = True
    found, match.expected = len(match.anchors), int(inside.sum())
    if found < max(MIN_MATCHED, MIN_SHARE * match.expected):
        return f"only {found} of the {match.expected} times within the recording have a pulse"

    # Any pair may seed a match and two pulses fix its line; the others must be more than luck.
    luck = max(
        np.mean(nearest(pulses, times[inside] + shift * tolerance)[1] < tolerance) for shift in (7.3, -19.1)
    )
    luck = np.clip(luck, 2 * tolerance * len(pulses) / np.ptp(pulses), 1)
    ways = math.lgamma(match.expected + 1) - math.lgamma(found + 1) - math.lgamma(match.expected - found + 1)
    if ways + (found - 2) * math.log(luck) + math.log(len(anchors) * len(pulses)) > math.log(1e-3):
        return f"{found} matches among {len(pulses)} pulses could be chance"

    bounds = np.r_[-1, match.anchors, len(anchors)]
    for gap in np.flatnonzero(np.diff(bounds) > _LONGEST_MISS):
        missed = np.arange(bounds[gap] + 1, bounds[gap + 1])
        missed = missed[inside[missed]]
        if len(missed) >= _LONGEST_MISS:
            strays = np.diff(np.searchsorted(pulses, times[missed[[0, -1]]]))[0]
            if strays >= len(missed) / 2:
                return f"the pulses lose step with the log for {len(missed)} times in a row, as after a clock jump"
    return ""


def match_pulses(
    anchors: np.ndarray, pulses: np.ndarray, recorded: np.ndarray, resolution: float
) -> Match | None:
    """The best map from `anchors` to `pulses`, both ascending; None if their intervals have nothing in common.

    `recorded` (n, 2) holds the spans in which pulses could be seen, and `resolution` their sampling step.
    """
    if min(len(anchors), len(pulses)) < MIN_MATCHED or not np.ptp(anchors):
        return None
    tolerance = TOLERANCE + resolution
    matches: list[Match] = []
    tried = 0
    for seed in _seeds(anchors, pulses, tolerance):
        if all(abs(match.clock(anchors[seed[0]]) - pulses[seed[1]]) > 2 * tolerance for match in matches):
            matches += filter(None, [_grow(anchors, pulses, seed, tolerance)])
            if (tried := tried + 1) == _SEEDS_GROWN:
                break
    if not matches:
        return None
    best = max(matches, key=lambda match: len(match.anchors))
    best.problem = _judge(best, anchors, pulses, recorded, tolerance)
    if not best.problem:
        # With regular intervals, the pairing shifted by a few pulses fits about as well.
        middle = len(best.anchors) // 2
        shifts = (best.pulses[middle] + shift for shift in (-4, -3, -2, -1, 1, 2, 3, 4))
        seeds = [(best.anchors[middle], pulse) for pulse in shifts if 0 <= pulse < len(pulses)]
        at = anchors[best.anchors[middle]]
        for rival in [*matches, *(_grow(anchors, pulses, seed, tolerance) for seed in seeds)]:
            distinct = rival and abs(rival.clock(at) - best.clock(at)) > 4 * tolerance
            if rival and distinct and len(rival.anchors) >= MIN_SHARE * len(best.anchors):
                best.problem = (
                    "the match is ambiguous: another pairing of pulses and times fits about as well"
                )
    return best
