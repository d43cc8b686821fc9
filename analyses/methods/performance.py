"""The share of correct trials, by condition and over training."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.cohort import by_subject, in_turn
from trialwise.errors import TrialwiseError
from trialwise.session import Session

from ..conditions import chosen, correctness, default_split, identity, split, wilson_interval
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _counts(scored: np.ndarray) -> dict[str, int]:
    return {
        "n_trials": len(scored),
        "n_scored": int(np.isfinite(scored).sum()),
        "n_correct": int(np.nansum(scored)),
    }


def _with_fractions(rows: list[dict[str, object]]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    table["fraction_correct"] = table["n_correct"] / table["n_scored"]
    table["ci_low"], table["ci_high"] = wilson_interval(table["n_correct"], table["n_scored"])
    return table


@analysis("Performance")
def performance(
    sessions: list[Session],
    *,
    by: str | None = None,
    where: list[str] | None = None,
    correct: str | None = None,
) -> Result:
    """The fraction of correct trials per session and condition, with its 95% Wilson interval.

    A trial without a due response counts as wrong. Probes, and outcomes that are neither right nor wrong,
    are in `n_trials` but not in `n_scored`. `day` counts each subject's sessions from 1.

    Parameters
    ----------
    by
        A trial column (such as stage) or subject field to split by, or 'none'. The default is trial_type.
    where
        Conditions on the trials, such as contrast=0.5,1.
    correct
        The column that says which trials were correct. The default is outcome, else rewarded.
    """
    by = None if by == "day" else default_split(sessions, by)
    rows = []
    for own in by_subject(sessions, copies=True).values():
        days: dict[str, int] = {}
        for session in in_turn(own):
            day = days.setdefault(session.provenance.get("duplicate_of", session.session_id), len(days) + 1)
            scored, kept = correctness(session, correct), chosen(session, where)
            for label, trials in split(session, by).items():
                labels = identity(session) | ({by: label} if by else {}) | {"day": day}
                rows.append(labels | _counts(scored[trials[kept[trials]]]))
    return Result(_with_fractions(rows), _draw_performance, parameters={"by": by}, within=[by] if by else [])


def _draw_performance(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_means, panels, shared_legend

    table, by, group = result.table, result.parameters["by"], result.parameters["group"]
    labels = table[by].astype(str) if by else pd.Series("all", index=table.index)
    palette, days = colours(labels), table["day"].max() > 1
    owners, by_owner, owner = result.grouped()
    groups = list(table.groupby(group, dropna=False)) if group else [("", table)]
    for axes, (name, rows) in zip(panels(figure, len(groups), sharey=True), groups, strict=True):
        for x, (label, colour) in enumerate(palette.items()):
            own = rows[labels[rows.index] == label]
            if days:
                draw_means(axes, own, "day", "fraction_correct", colour)
            else:
                places = x + np.linspace(-0.3, 0.3, len(own) + 2)[1:-1]
                shades = [by_owner[name] for name in owners["label"][own.index]]
                axes.vlines(places, own["ci_low"], own["ci_high"], color=shades, linewidth=1)
                axes.scatter(places, own["fraction_correct"], 16, shades)
        if not days:
            axes.set_xticks(range(len(palette)), list(palette), rotation=45 if len(palette) > 8 else 0)
            axes.set_xlim(-0.6, len(palette) - 0.4)
        title = str(name) or (
            "Mean ± s.e.m. over subjects" if days else "Each session, with its 95% interval"
        )
        axes.set(xlabel="Day" if days else by, ylabel="Fraction correct", ylim=(0, 1.03), title=title)
    shared_legend(figure, *((palette, by) if days else (by_owner, owner)))


@analysis("Learning curves")
def learning_curve(
    sessions: list[Session],
    *,
    bin_trials: int | None = None,
    smooth: int = 3,
    where: list[str] | None = None,
    correct: str | None = None,
) -> Result:
    """Each subject's fraction correct over its sessions, or over runs of trials within them.

    `step` counts the subject's points from 1. `smoothed` is their centred moving mean.

    Parameters
    ----------
    bin_trials
        Trials per point. The default is one point per session, or 50 trials where no subject has two sessions.
    smooth
        The number of points in the moving mean.
    where
        Conditions on the trials, such as contrast=0.5,1.
    correct
        The column that says which trials were correct. The default is outcome, else rewarded.
    """
    subjects = by_subject(sessions)
    if bin_trials is None and max(map(len, subjects.values())) == 1:
        bin_trials = 50
    if smooth < 1 or (bin_trials is not None and bin_trials < 1):
        raise TrialwiseError("smooth and bin_trials must be 1 or more.")
    rows = []
    for own in subjects.values():
        for day, session in enumerate(in_turn(own), 1):
            scored = correctness(session, correct)[chosen(session, where)]
            for part in np.split(scored, range(bin_trials, len(scored), bin_trials) if bin_trials else []):
                rows.append(identity(session) | {"day": day, "stage": session.stage or ""} | _counts(part))
    table = _with_fractions(rows)
    curves = table.groupby("subject")["fraction_correct"]
    table.insert(3, "step", curves.cumcount() + 1)
    if table["step"].max() < 2:
        raise TrialwiseError(
            f"{sessions[0].path}: there are too few trials for a curve. Give a smaller bin_trials."
        )
    table["smoothed"] = curves.transform(
        lambda curve: curve.rolling(smooth, center=True, min_periods=1).mean()
    )
    return Result(table, _draw_curves, parameters={"bin_trials": bin_trials})


def _draw_curves(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_means, shared_legend

    table, axes, size, group = (
        result.table,
        figure.subplots(),
        result.parameters["bin_trials"],
        result.parameters["group"],
    )
    labels = table[group].astype(str) if group else pd.Series("all", index=table.index)
    palette = colours(labels)
    for label, rows in table.groupby(labels):
        for _, curve in rows.groupby("subject"):
            axes.plot(curve["step"], curve["smoothed"], color=palette[label], alpha=0.25, linewidth=0.7)
        draw_means(axes, rows, "step", "smoothed", palette[label])
    axes.set(xlabel=f"Run of {size} trials" if size else "Day", ylabel="Fraction correct", ylim=(0, 1.03))
    axes.set_title("Each subject, and mean ± s.e.m.")
    shared_legend(figure, palette, group)
