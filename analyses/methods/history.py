"""Learning within a session, and what the last trials do to it."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError
from trialwise.session import Session

from ..choices import Coded, as_table, on_choices, originals
from ..groups import against_zero, contrast, describe, per_subject
from ..kernels import history
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_TERMS = (
    "subject",
    "session",
    "set_size",
    "regression",
    "n_trials",
    "aic",
    "aic_own_rows",
    "flag",
    "duplicate_of",
)


def curve_rows(trials: np.ndarray, size: int = 25, limit: int = 200) -> list[dict[str, Any]]:
    shares = history.by_presentation(trials, size, limit)
    return [
        {"presentation": min((index + 1) * size, limit), "rewarded": share}
        for index, share in enumerate(shares)
    ]


def _curves(sessions: list[Coded], size: int, limit: int) -> list[Any]:
    found = []
    for _, trials in sessions:
        same, row = (
            history.repeated(trials),
            {"rewarded": np.nanmean(history.by_presentation(trials, 1, limit))},
        )
        after = (
            (trials[:, 1] >= 0) & np.r_[False, trials[:-1, 1] >= 0] & (history.presentation(trials) < limit)
        )
        for name, kept in (("repeat", after & same), ("non_repeat", after & ~same)):
            row[name] = trials[kept, 2].mean() if kept.any() else np.nan
        found.append(
            (curve_rows(trials, size, limit), [row | {"repeat_gain": row["repeat"] - row["non_repeat"]}])
        )
    return found


@analysis("Learning per stimulus")
def stimulus_learning(
    sessions: list[Session],
    *,
    bin_trials: int = 25,
    presentations: int = 200,
    stimulus: str | None = None,
    jobs: int | None = None,
) -> Result:
    """The share of rewarded trials by how often their stimulus has been presented, averaged over stimuli.

    No response counts as unrewarded. The table `sessions` has each one's mean, and its answered trials split by
    whether the stimulus repeats. The summary describes those by set size, and `set_size` tests its effect.

    Parameters
    ----------
    bin_trials
        Presentations per point.
    presentations
        How many of each stimulus to follow.
    stimulus
        The trial column that tells stimuli apart. The default is stimulus, else trial_type.
    """
    if not 1 <= bin_trials <= presentations <= 100_000:
        raise TrialwiseError(
            "bin_trials must be 1 or more, and presentations at least that and at most 100,000."
        )
    found = on_choices(partial(_curves, size=bin_trials, limit=presentations), sessions, stimulus, jobs)
    table, whole = (as_table((labels, own and own[part]) for labels, own in found) for part in (0, 1))
    measures, distinct = ("rewarded", "repeat", "non_repeat", "repeat_gain"), originals(whole)
    summary = pd.concat(
        {name: describe(distinct, name, ["set_size"]) for name in measures}, names=["measure", None]
    )
    tables = {"sessions": whole, "summary": summary.reset_index(0).reset_index(drop=True)}
    if distinct["set_size"].nunique() > 1:
        long = distinct.melt(["subject", "session", "set_size"], list(measures), "measure")
        tables["set_size"] = contrast(long, "value", "set_size", within=["measure"])
    return Result(table, _draw_curves, tables=tables, within=["set_size", "presentation"])


def _draw_curves(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_means, draw_points, panels, shared_legend

    def with_labels(name: str | None) -> pd.DataFrame:
        rows, group = originals(result.named(name)).dropna(subset="set_size"), result.parameters["group"]
        label = "set size " + rows["set_size"].astype(int).astype(str)
        return rows.assign(
            label=result.with_fields(rows, group)[group].astype(str) + ", " + label if group else label
        )

    table, whole, (curves, points) = with_labels(None), with_labels("sessions"), panels(figure, 2, width=4)
    palette = colours(sorted(table["label"].unique()))
    for label, rows in table.groupby("label"):
        draw_means(curves, rows, "presentation", "rewarded", palette[label])
    curves.set(
        xlabel="Presentations of the stimulus", ylabel="Share rewarded", title="Mean ± s.e.m. over subjects"
    )
    draw_points(
        points,
        whole.melt(["subject", "session", "label"], ["repeat", "non_repeat"]),
        "variable",
        "value",
        palette,
    )
    points.set(ylabel="Share rewarded", title="By the previous stimulus")
    shared_legend(figure, palette, None)


def _regress(sessions: list[Coded], wanted: list[int]) -> list[Any]:
    return [history.regressions(trials, wanted) for _, trials in sessions]


def terms_of(table: pd.DataFrame, others: list[str]) -> pd.DataFrame:
    """A row per session, regression and term."""
    terms = [name for name in table.select_dtypes("number") if name not in (*_NOT_TERMS, *others)]
    return table.melt(["subject", "session", "regression", *others], terms, "term", "coefficient").dropna(
        subset="coefficient"
    )


@analysis("History regressions")
def regression(
    sessions: list[Session],
    *,
    number: list[int] | None = None,
    stimulus: str | None = None,
    jobs: int | None = None,
) -> Result:
    """The six logistic regressions of Chase et al., of reward on the stimulus's history and on the last trials.

    `aic` is on the trials that all six can use, and counts only the terms that can be told apart; `aic_own_rows` is
    the authors'. `flag` reports separation and rank deficiency, and coefficients that they leave open are missing.
    The summary tests each term against zero over subjects, and the table `comparison` has the mean AICs.

    Parameters
    ----------
    number
        Which of 1 to 6; all by default.
    stimulus
        The trial column that tells stimuli apart. The default is stimulus, else trial_type.
    """
    if not set(number or ()) <= set(range(1, 7)):
        raise TrialwiseError("The regressions are numbered 1 to 6.")
    table = as_table(
        on_choices(partial(_regress, wanted=number or list(range(1, 7))), sessions, stimulus, jobs)
    )
    table = table.reindex(columns=list(dict.fromkeys([*_NOT_TERMS[:-2], *table])))
    means = per_subject(terms_of(originals(table), []), "coefficient", ["regression", "term"])
    tests = [
        {"regression": int(which), "term": term, "n": len(own)} | against_zero(own)
        for (which, term), own in means.groupby(["regression", "term"])["coefficient"]
    ]
    comparison = originals(table).groupby("regression")[["aic", "aic_own_rows"]].mean().reset_index()
    return Result(
        table,
        _draw_terms,
        tables={"summary": pd.DataFrame(tests), "comparison": comparison},
        within=["regression"],
    )


def _draw_terms(result: Result, figure: "Figure") -> None:
    from ..figures import draw_points, panels, shared_legend

    table, palette, title = result.grouped()
    terms, means = terms_of(originals(table), ["label"]), result.tables["comparison"]
    parts = [part for part in terms.groupby("regression") if part[0] in (1, 3) or len(means) < 3]
    *shown, scores = panels(figure, len(parts) + 1)
    for axes, (number, rows) in zip(shown, parts, strict=True):
        draw_points(axes, rows, "term", "coefficient", palette)
        axes.axhline(0, color="grey", linewidth=0.7)
        axes.set(title=f"Regression {number:g}", ylabel="Coefficient (log odds)")
    scores.bar(means["regression"].astype(int).astype(str), means["aic"] - means["aic"].min())
    scores.set(xlabel="Regression", ylabel="Mean AIC above the best", title="On the same trials")
    shared_legend(figure, palette, title)
