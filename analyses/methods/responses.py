"""When the subject licks, and how often it responds to each trial type."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.cohort import by_subject, in_turn
from trialwise.errors import TrialwiseError, listing
from trialwise.session import Session
from trialwise.task import NO_CHOICE

from ..conditions import default_split, identity, split
from ..peri_event import default_bin_size, default_window, draw_raster, moments
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SESSIONS_DRAWN = 6


def _event_times(session: Session, event: str) -> np.ndarray:
    if event not in session.events:
        raise TrialwiseError(
            f"{session.path}: there are no events named '{event}'. Name them in the config, or choose "
            f"with --event from: {listing(session.events)}."
        )
    return np.sort(session.events[event]["timestamp"].to_numpy(dtype=float))


@analysis("Licking", per_session=True)
def lick_raster(
    sessions: list[Session],
    *,
    event: str = "lick",
    align: str = "start_time",
    window: tuple[float, float] | None = None,
    bin_size: float | None = None,
    by: str | None = None,
) -> Result:
    """The rate of licks around an event of each trial, per condition, with a raster of every lick.

    Parameters
    ----------
    event
        The name of the events to show.
    align
        The time column of the trials to align to.
    window
        Start and end in seconds from the event. The default runs to the typical trial's end.
    bin_size
        Seconds. The default gives about 100 bins.
    by
        A trial column to split by, or 'none'. The default is trial_type.
    """
    from trialwise.binning import bin_offsets, bin_spikes

    by = default_split(sessions, by)
    window = window or default_window(sessions[0], align)
    bin_size = default_bin_size(window) if bin_size is None else bin_size
    tables = []
    for session in in_turn(sessions):
        starts = session.times(align)
        offsets = bin_offsets(window, bin_size, len(starts))
        rates = bin_spikes([_event_times(session, event)], starts + window[0], bin_size, len(offsets) - 1)
        for label, rows in split(session, by).items():
            mean, sem, count = moments(rates[0, rows, :, None])[:, 0]
            values = {
                "time": np.round(offsets[:-1] + bin_size / 2, 9),
                "rate": mean,
                "sem": sem,
                "n_trials": count.astype(int),
            }
            tables.append(pd.DataFrame(identity(session) | {by or "condition": label} | values))
    return Result(
        pd.concat(tables, ignore_index=True),
        _draw_licks,
        parameters={"window": window, "bin_size": bin_size, "by": by},
    )


def _draw_licks(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_band, shared_legend, stacked_panels

    event, align, window, by = (result.parameters[name] for name in ("event", "align", "window", "by"))
    table, shown = result.table, result.sessions[:_SESSIONS_DRAWN]
    palette = colours(table[by or "condition"].astype(str))
    for session, (top, bottom) in zip(in_turn(shown), stacked_panels(figure, len(shown)), strict=True):
        draw_raster(
            top, _event_times(session, event), session.times(align), split(session, by), window, palette
        )
        own = table[(table["subject"] == session.subject) & (table["session"] == session.session_id)]
        for label, rows in own.groupby(by or "condition"):
            draw_band(bottom, rows["time"], rows["rate"], rows["sem"], palette[str(label)])
        top.set_title(f"{session.subject}, {session.session_id}")
        bottom.set(xlabel=f"Time from {align} (s)", ylabel=f"{event} rate (Hz)")
    shared_legend(figure, palette, by)


def _has_probes(session: Session) -> bool:
    kinds = session.task.trial_types if session.task else {}
    return any(name in kinds and kinds[name].probe for name in session.column("trial_type").unique())


@analysis("Responses to probes")
def probe_responses(sessions: list[Session], *, shuffles: int = 1000, seed: int = 0) -> Result:
    """How often each subject responds to each trial type in its probe sessions, against shuffled trial types.

    Types are shuffled within each session, which keeps that day's overall tendency to respond. `p` is two-sided.

    Parameters
    ----------
    shuffles
        The number of shuffles.
    seed
        The seed of the shuffles.
    """
    if not 1 <= shuffles <= 1_000_000:
        raise TrialwiseError("shuffles must lie between 1 and 1,000,000.")
    rows = []
    for subject, own in by_subject(sessions).items():
        rng, probes = np.random.default_rng(seed), set()
        totals: dict[str, np.ndarray] = {}
        for session in filter(_has_probes, in_turn(own)):
            choices = session.column("choice").to_numpy()
            conditions = {
                name: choices[trials][choices[trials] != ""]
                for name, trials in split(session, "trial_type").items()
            }
            sizes, responses = np.array(
                [(len(own), np.sum(own != NO_CHOICE)) for own in conditions.values()]
            ).T
            shuffled = rng.multivariate_hypergeometric(sizes, responses.sum(), shuffles)
            for name, counts in zip(conditions, np.vstack([sizes, responses, shuffled]).T, strict=True):
                totals[name] = totals.get(name, 0) + counts
            probes |= (
                {name for name, kind in session.task.trial_types.items() if kind.probe}
                if session.task
                else set()
            )
        for name, (size, responded, *null) in (
            (name, counts) for name, counts in totals.items() if counts[0]
        ):
            low, high = np.quantile(null, [0.025, 0.975]) / size
            extreme = min(np.sum(np.array(null) >= responded), np.sum(np.array(null) <= responded))
            rows.append(
                {
                    "subject": subject,
                    "trial_type": name,
                    "probe": name in probes,
                    "n_trials": size,
                    "fraction_responded": responded / size,
                }
                | {
                    "null_mean": np.mean(null) / size,
                    "null_low": low,
                    "null_high": high,
                    "p": min(1, 2 * (extreme + 1) / (shuffles + 1)),
                }
            )
    if not rows:
        raise TrialwiseError(
            f"{sessions[0].path}: no session has trials of a type that its task marks as a probe."
        )
    return Result(pd.DataFrame(rows), _draw_probes)


def _draw_probes(result: Result, figure: "Figure") -> None:
    from ..figures import PALETTE

    axes, groups = figure.subplots(), list(result.table.groupby(["probe", "trial_type"]))
    for x, ((probe, _), rows) in enumerate(groups):
        places = x + np.linspace(-0.35, 0.35, len(rows) + 2)[1:-1]
        axes.bar(
            places,
            rows["null_high"] - rows["null_low"],
            0.6 / (len(rows) + 1),
            rows["null_low"],
            color="0.85",
        )
        axes.plot(places, rows["fraction_responded"], "o", color=PALETTE[int(probe)], ms=4)
    axes.set_xticks(
        range(len(groups)), [f"{name}\n(probe)" if probe else name for (probe, name), _ in groups]
    )
    axes.set(
        ylabel="Fraction responded", ylim=(-0.03, 1.03), title="Each subject; grey holds 95% of shuffles"
    )
