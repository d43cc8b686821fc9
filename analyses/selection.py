"""Which of several models a group of subjects uses (Stephan et al. 2009; Rigoux et al. 2014)."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: For each kind of log evidence, the column that it comes from and its factor.
EVIDENCE = {"bic": ("bic", -0.5), "aic": ("aic", -0.5), "authors": ("aic", -1.0), "cv": ("cv_nll", -1.0)}


def select_models(evidence: np.ndarray) -> dict[str, np.ndarray]:
    """From log evidences (subject, model): each model's expected frequency, and its plain and protected exceedance."""
    from scipy import special

    count = evidence.shape[1]
    weights = np.ones(count)
    for _ in range(100_000):
        shares, before = special.softmax(evidence + special.digamma(weights), axis=1), weights
        weights = 1 + shares.sum(axis=0)
        if np.linalg.norm(weights - before) <= 1e-3:
            break
    # A Dirichlet's largest component is that of independent gammas, over whose quantiles this integrates.
    points = special.gammaincinv(weights[:, None], (np.arange(2000) + 0.5) / 2000)
    below = special.gammainc(weights[:, None, None], points)
    below[np.arange(count), np.arange(count)] = 1
    exceedance = below.prod(axis=0).mean(axis=1)
    exceedance /= exceedance.sum()
    logs = special.digamma(weights) - special.digamma(weights.sum())
    differing = (shares * (evidence + logs)).sum() + special.entr(shares).sum() - (weights - 1) @ logs
    differing += special.gammaln(count) + special.gammaln(weights).sum() - special.gammaln(weights.sum())
    risk = special.expit((special.logsumexp(evidence, axis=1) - np.log(count)).sum() - differing)
    return {
        "frequency": weights / weights.sum(),
        "xp": exceedance,
        "pxp": (1 - risk) * exceedance + risk / count,
    }


def compare_models(
    table: pd.DataFrame, evidence: str, keys: list[str], group: str | None = None
) -> pd.DataFrame:
    """Each model's mean criteria over the fits, and its standing among the samples that `keys` tell apart.

    A sample's evidence is the sum over its fits. `delta` is the mean amount by which it falls short of that of the
    model that is best on average, in nats, and `wins` counts the samples that a model fits best.
    """
    column, factor = EVIDENCE[evidence]
    fits = [key for key in ("subject", "session") if key in table]
    table = table[table[column].notna().groupby([table[key] for key in fits]).transform("all")]
    parts = []
    for label, own in table.groupby(group) if group else [("", table)] * bool(len(table)):
        means = own.groupby("model", sort=False)[
            [name for name in ("nll", "cv_nll", "aic", "bic") if name in own]
        ].mean()
        wide = factor * own.pivot_table(column, keys, "model", "sum")[means.index]
        behind = wide.rsub(wide[wide.mean().idxmax()], axis=0)
        wins = wide.idxmax(axis=1).value_counts().reindex(means.index, fill_value=0)
        part = means.assign(
            n=len(wide),
            delta=behind.mean(),
            delta_sem=behind.sem(),
            wins=wins,
            **select_models(wide.to_numpy()),
        ).reset_index()
        parts.append(pd.DataFrame(({group: label} if group else {}) | dict(part.items())))
    return (
        pd.concat(parts, ignore_index=True)
        if parts
        else pd.DataFrame(columns=["model", "delta", "delta_sem", "frequency"])
    )


def draw_comparison(behind: "Axes", shares: "Axes", summary: pd.DataFrame, group: str | None) -> None:
    from .figures import colours

    parts, models = (
        list(summary.groupby(group)) if group else [("all", summary)],
        list(summary["model"].unique()),
    )
    for index, ((_, own), colour) in enumerate(zip(parts, colours(range(len(parts))).values(), strict=True)):
        style = {"height": 0.8 / len(parts), "color": colour}
        places = own["model"].map(models.index) + 0.8 * ((index + 0.5) / len(parts) - 0.5)
        behind.barh(
            places, own["delta"], xerr=own["delta_sem"].fillna(0), error_kw={"linewidth": 0.7}, **style
        )
        shares.barh(places, own["frequency"], **style)
    for axes, label in ((behind, "Log evidence below the best (nats)"), (shares, "Expected frequency")):
        axes.set_yticks(range(len(models)), models)
        axes.set(xlabel=label, ylim=(len(models) - 0.5, -0.5))
