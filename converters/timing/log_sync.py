"""Finding the line and the state that tie a behaviour log to a recording."""

from dataclasses import dataclass, replace

import numpy as np

from trialwise.errors import AlignmentError, listing

from ..records import Log, Pulses
from .clock import Clock
from .pulse_match import TOLERANCE, Match, match_pulses

TRIAL_START = "trial start"
#: A line with this many times more pulses than there are logged times (a camera, say) is tried only if named.
_TOO_DENSE = 50


@dataclass
class _Candidate:
    line: str
    anchor: str
    match: Match
    times: np.ndarray
    widths_agree: bool


def _anchors(log: Log, state: str | None) -> dict[str, np.ndarray]:
    """Start and stop (2, n) of everything in the log that could have driven a line."""
    spans = {TRIAL_START: log.trials, **dict(list(log.states.groupby("state", sort=False)))}
    anchors = {name: frame[["start_time", "stop_time"]].to_numpy().T for name, frame in spans.items()}
    if state is None:
        return anchors
    for name, frame in log.events.groupby("event"):
        anchors.setdefault(name, np.stack([frame["timestamp"]] * 2))
    for name in log.clock_columns:
        anchors.setdefault(name, np.stack([log.trials[name].dropna().sort_values()] * 2))
    if state not in anchors:
        raise AlignmentError(f"sync.state is '{state}', but the log has only: {listing(anchors)}")
    return {state: anchors[state]}


def _candidates(
    anchors: dict[str, np.ndarray], lines: dict[str, Pulses], recorded: dict[str, np.ndarray], named: bool
) -> list[_Candidate]:
    candidates = []
    for line, pulses in lines.items():
        # A level is first seen, on average, half a sample after it changed.
        rises = pulses.rises - pulses.resolution / 2
        for anchor, (starts, stops) in anchors.items():
            if not named and len(rises) > _TOO_DENSE * max(len(starts), 20):
                continue
            if match := match_pulses(starts, rises, recorded[pulses.device], pulses.resolution):
                errors = (pulses.falls - pulses.rises)[match.pulses] - (stops - starts)[match.anchors]
                agree = np.mean(np.abs(errors) < TOLERANCE / 3 + pulses.resolution) > 0.7
                candidates.append(_Candidate(line, anchor, match, starts[match.anchors], bool(agree)))
    return candidates


def _agree(a: _Candidate, b: _Candidate) -> bool:
    return bool(np.median(np.abs(a.match.clock(b.times) - b.match.clock(b.times))) < TOLERANCE)


def _choose(good: list[_Candidate]) -> _Candidate:
    """States a fixed time apart match a line equally well, so other evidence must pick among them.

    In order: how many trials match, how many lines one map explains, whether the pulses last as long as the
    state, and whether they mark the trial's start.
    """
    starts = [candidate for candidate in good if candidate.anchor == TRIAL_START]
    most = max(len(candidate.times) for candidate in starts or good)

    def evidence(candidate: _Candidate) -> tuple[bool, int, bool, bool]:
        allies = [other for other in good if _agree(candidate, other)]
        return (
            len(candidate.times) >= 0.8 * most,
            len({ally.line for ally in allies}),
            any(ally.widths_agree for ally in allies),
            any(ally.anchor == TRIAL_START for ally in allies),
        )

    scores = [evidence(candidate) for candidate in good]
    leaders = [candidate for candidate, score in zip(good, scores, strict=True) if score == max(scores)]
    best = max(leaders, key=lambda candidate: len(candidate.times))
    if rival := next((candidate for candidate in leaders if not _agree(best, candidate)), None):
        raise AlignmentError(
            f"the match is ambiguous: {best.line} fits '{best.anchor}' and {rival.line} fits '{rival.anchor}', "
            "at different offsets. Name the line and the state under 'sync:' in the config"
        )
    return best


def align_log(
    log: Log, lines: dict[str, Pulses], recorded: dict[str, np.ndarray], state: str | None, line_named: bool
) -> Clock:
    """Map the log's clock to that of `lines`. `recorded` holds each device's spans of recording."""
    anchors = _anchors(log, state)
    candidates = _candidates(anchors, lines, recorded, line_named)
    if good := [candidate for candidate in candidates if not candidate.match.problem]:
        best = _choose(good)
        return replace(best.match.clock, method=f"{best.anchor} to {best.line}")
    if candidates:
        best = max(candidates, key=lambda candidate: len(candidate.times))
        cause = f"the best fit is '{best.anchor}' to {best.line}, but {best.match.problem}"
    else:
        counts = listing(f"{name} ({len(pulses.rises)})" for name, pulses in lines.items())
        cause = f"no line's pulses match the intervals of its {len(log.trials)} trials. Lines with pulses: {counts}"
    raise AlignmentError(
        f"{cause}. Check that log and recording are of one session, or name the line and the state under "
        "'sync:' in the config"
    )
