"""The pupil's response to a stimulus, by the block in which it comes."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError
from trialwise.session import Session

from ..conditions import identity, subject_fields
from ..groups import null_summary
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Noel et al. call a difference significant if p < 0.05 in this many samples in a row.
_RUN = 10


def _longest_runs(differences: np.ndarray) -> np.ndarray:
    """For differences (draw, subject, time): the most samples in a row with p < 0.05 in a t test against zero."""
    from scipy.special import stdtrit

    count = differences.shape[1]
    below = np.abs(differences.mean(axis=1)) * np.sqrt(count) > stdtrit(count - 1, 0.975) * differences.std(
        axis=1, ddof=1
    )
    totals = below.cumsum(axis=1)
    return (totals - np.maximum.accumulate(totals * ~below, axis=1)).max(axis=1)


@analysis("Pupil by block")
def pupil(
    sessions: list[Session],
    *,
    series: str = "pupil",
    align: str = "stimulus_time",
    window: tuple[float, float] = (-0.5, 2.5),
    bin_size: float = 0.02,
    group: str | None = None,
    seed: int = 0,
) -> Result:
    """A z-scored signal around each stimulus in each biased block, less its mean before the stimulus.

    The summary compares the blocks over subjects. `longest_run` is the most samples in a row with p < 0.05, and `p`
    sets it against random swaps of each subject's blocks. `paper_rule` is a run of ten, which smooth noise often has.

    Parameters
    ----------
    series
        A series, or part of its name. Several that match are averaged.
    align, window, bin_size
        The time column, the seconds around it, and the step at which the series is sampled.
    """
    from trialwise.binning import bin_offsets

    from ..encoding.terms import sampled

    tables, lags = [], bin_offsets(window, bin_size, 100_000).round(9)
    for session in in_turn(sessions):
        keys = [session.column("prior").round(6), session.column("stimulus") + 0.0]
        values = pd.DataFrame(sampled(session, series, (session.times(align)[:, None] + lags).ravel()))
        scaled = ((values - values.mean()) / values.std()).mean(axis=1).to_numpy().reshape(-1, len(lags))
        traces = pd.DataFrame(scaled, session.trials.index, pd.Index(lags, name="time"))
        traces = traces.sub(traces.loc[:, lags <= max(lags[0], 0)].mean(axis=1), axis=0)
        means = traces[keys[0] != 0.5].groupby(keys).mean().stack().reset_index(name="response")
        tables.append(pd.DataFrame(identity(session) | dict(means.items())))
    table = pd.concat(tables, ignore_index=True)
    if table["prior"].nunique() < 2:
        raise TrialwiseError(f"{sessions[0].path}: there are no two biased blocks to compare.")
    rows, rng, keys = [], np.random.default_rng(seed), [*filter(None, [group]), "stimulus"]
    for labels, own in (table.merge(subject_fields(sessions, [group])) if group else table).groupby(keys):
        wide = own.pivot_table("response", "subject", ["prior", "time"]).dropna()
        if own["prior"].nunique() > 1 and len(wide) > 1:
            change = (wide[own["prior"].max()] - wide[own["prior"].min()]).dropna(axis=1).to_numpy()
            runs = _longest_runs(
                np.r_[np.ones((1, len(change), 1)), rng.choice([-1, 1], (1999, len(change), 1))] * change
            )
            row = {
                "n": len(change),
                "difference": change.mean(),
                "longest_run": runs[0],
                "p": null_summary(runs[0], runs[1:])["p"],
            }
            rows.append(dict(zip(keys, labels, strict=True)) | row | {"paper_rule": runs[0] >= _RUN})
    return Result(
        table,
        _draw,
        tables={"summary": pd.DataFrame(rows)} if rows else {},
        within=["prior", "stimulus", "time"],
    )


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_means, panel_rows, shared_legend

    table, group = result.table, result.parameters["group"]
    parts, palette = (
        list(table.groupby(group))[:4] if group else [("", table)],
        colours(sorted(table["prior"].unique())),
    )
    strengths = table["stimulus"].drop_duplicates().quantile([0, 0.5, 1], interpolation="nearest")
    for (label, rows), row in zip(parts, panel_rows(figure, len(parts)), strict=True):
        for stimulus, axes in zip(strengths, row, strict=True):
            for prior, own in rows[rows["stimulus"] == stimulus].groupby("prior"):
                draw_means(axes, own, "time", "response", palette[prior])
            axes.set(
                xlabel=f"Time from {result.parameters['align']} (s)",
                ylabel="Response (z)",
                title=f"{label} stimulus {stimulus:g}",
            )
            axes.sharey(figure.axes[0])
    shared_legend(figure, palette, "P(left)")
