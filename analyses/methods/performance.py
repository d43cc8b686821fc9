"""The share of correct trials."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.session import Session, in_turn

from ..conditions import correctness, default_split, identity, split, wilson_interval
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@analysis("Performance")
def performance(sessions: list[Session], *, by: str | None = None, correct: str | None = None) -> Result:
    """The fraction of correct trials per session and condition, with its 95% Wilson interval.

    A trial without a due response counts as wrong. Probes, and outcomes that are neither right nor wrong,
    are in `n_trials` but not in `n_scored`.

    Parameters
    ----------
    by
        A trial column or subject field to split by, or 'none'. The default is trial_type.
    correct
        The column that says which trials were correct. The default is outcome, else rewarded.
    """
    by = default_split(sessions, by)
    rows = []
    for session in in_turn(sessions):
        scored = correctness(session, correct)
        for label, trials in split(session, by).items():
            own = scored[trials]
            counts = {
                "n_trials": len(own),
                "n_scored": int(np.isfinite(own).sum()),
                "n_correct": int(np.nansum(own)),
            }
            rows.append(identity(session) | ({by: label} if by else {}) | counts)
    table = pd.DataFrame(rows)
    table["fraction_correct"] = table["n_correct"] / table["n_scored"]
    table["ci_low"], table["ci_high"] = wilson_interval(table["n_correct"], table["n_scored"])
    return Result(table, _draw, parameters={"by": by})


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import colours

    table, by, axes = result.table, result.parameters["by"], figure.subplots()
    labels = table[by].astype(str) if by else pd.Series("all", index=table.index)
    palette = colours(labels)
    for x, (label, colour) in enumerate(palette.items()):
        rows = table[labels == label]
        if len(result.sessions) == 1:
            axes.vlines(x, rows["ci_low"], rows["ci_high"], color=colour)
            axes.plot(x, rows["fraction_correct"], "o", color=colour)
        else:
            means = rows.groupby("subject")["fraction_correct"].mean()
            axes.plot(
                x + np.linspace(-0.2, 0.2, len(means) + 2)[1:-1], means, "o", color=colour, alpha=0.6, ms=4
            )
            axes.hlines(means.mean(), x - 0.3, x + 0.3, color=colour)
    axes.set_xticks(range(len(palette)), list(palette), rotation=45 if len(palette) > 8 else 0)
    axes.set(xlabel=by, ylabel="Fraction correct", ylim=(0, 1.03), xlim=(-0.6, len(palette) - 0.4))
    axes.set_title("95% intervals" if len(result.sessions) == 1 else "One point per subject, and their mean")
