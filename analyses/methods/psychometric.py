"""Choices by stimulus strength and block, and how they follow block switches and the last trial."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError
from trialwise.psychometric import Psychometric, curve
from trialwise.session import Session

from ..conditions import one_of
from ..observing import Sample, fit_curves, samples, tallies
from ..registry import analysis
from ..result import Result, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AROUND_SWITCH = np.arange(-10, 20)
#: The largest contrast that counts as low.
LOW_CONTRAST = 0.125


def _interval(name: str, draws: np.ndarray) -> dict[str, Any]:
    """From the estimate and then its resamples."""
    low, high = np.quantile(draws[1:], [0.025, 0.975], axis=0) if len(draws) > 1 else (np.nan, np.nan)
    return {name: draws[0], f"{name}_low": low, f"{name}_high": high}


def _fits(trials: pd.DataFrame, resamples: int, seed: int) -> dict[str, pd.DataFrame]:
    priors, levels, counts = tallies(*(trials[name].to_numpy() for name in ("stimulus", "prior", "choice")))
    totals, shares = counts[:, 0], counts[:, 1] / np.maximum(counts[:, 0], 1)
    drawn = np.random.default_rng(seed).binomial(totals.astype(int), shares, (resamples, *totals.shape))
    values, nll = fit_curves(levels, counts, 100, seed)
    again = np.stack([np.broadcast_to(totals, drawn.shape), drawn], axis=2).reshape(-1, *counts.shape[1:])
    refitted = (
        fit_curves(levels, again, 100, seed, np.tile(values, (resamples, 1)))[0] if resamples else values[:0]
    )
    draws, enough = np.r_[values, refitted].reshape(-1, *values.shape), (totals > 0).sum(axis=1) >= 4
    draws[:, ~enough] = np.nan
    table: dict[str, Any] = {"prior": priors, "n_trials": totals.sum(axis=1).astype(int)}
    for index, name in enumerate(Psychometric._fields):
        table |= _interval(name, draws[..., index])
    table |= {"nll": np.where(enough, nll, np.nan), "flag": np.where(enough, "", "under four strengths")}
    grid = pd.MultiIndex.from_product([priors, levels], names=["prior", "stimulus"]).to_frame(index=False)
    found = {
        "table": pd.DataFrame(table),
        "points": grid.assign(n_trials=totals.ravel().astype(int), right=shares.ravel()).query(
            "n_trials > 0"
        ),
    }
    if len(priors) > 1:
        both = (totals[[0, -1]] > 0).all(axis=0)
        low = both & (np.abs(levels) <= max(100 * LOW_CONTRAST, np.abs(levels[both]).min(initial=np.inf)))
        rights = np.r_[counts[None, :, 1], drawn][..., low] / np.maximum(totals[:, low], 1)
        shifts = _interval("choice_shift", (rights[:, 0] - rights[:, -1]).sum(axis=1) / (low.sum() or np.nan))
        found["summary"] = pd.DataFrame([_interval("bias_shift", draws[:, -1, 0] - draws[:, 0, 0]) | shifts])
    return found


def around_switches(trials: pd.DataFrame, left: np.ndarray) -> pd.DataFrame:
    """The mean of `left`, turned towards the newly favoured side, by trial from each switch between biased blocks."""
    prior, session = trials["prior"].to_numpy(), trials["session"].to_numpy()
    switches = (
        np.flatnonzero(((prior[1:] - 0.5) * (prior[:-1] - 0.5) < 0) & (session[1:] == session[:-1])) + 1
    )
    wanted, block = (
        switches[:, None] + _AROUND_SWITCH,
        np.cumsum((np.diff(prior, prepend=0) != 0) | (np.diff(session, prepend=-1) != 0)),
    )
    rows = wanted.clip(0, len(prior) - 1)
    valid = (rows == wanted) & (block[rows] - block[switches, None] == -1 * (_AROUND_SWITCH < 0))
    towards = np.where(prior[switches, None] > 0.5, left[rows], 1 - left[rows])
    values = pd.DataFrame(np.where(valid, towards, np.nan), columns=_AROUND_SWITCH)
    return pd.DataFrame(
        {
            "lag": _AROUND_SWITCH,
            "towards": values.mean().to_numpy(float),
            "n_trials": values.count().to_numpy(),
        }
    )


def _updates(trials: pd.DataFrame) -> pd.DataFrame:
    """The share of right choices after each stimulus and outcome, less the usual one for that stimulus and block."""
    answered, before = trials["choice"] >= 0, trials.groupby("session").shift()
    right = (
        (trials["choice"] == 0)
        .astype(float)
        .where(answered & (before["choice"] >= 0) & (before["side"] >= 0))
    )
    rows = {
        "previous_outcome": np.where(before["choice"] == before["side"], "correct", "error"),
        "previous_stimulus": 100 * before["stimulus"] + 0.0,
        "stimulus": 100 * trials["stimulus"] + 0.0,
        "update": right - right.groupby([trials["stimulus"], trials["prior"]]).transform("mean"),
    }
    return (
        pd.DataFrame(rows)
        .dropna()
        .groupby(list(rows)[:3])["update"]
        .agg(update="mean", n_trials="count")
        .reset_index()
    )


def _tables(own: Sample, no_response: str, resamples: int, seed: int) -> dict[str, pd.DataFrame]:
    trials = own.trials.assign(stimulus=own.trials["stimulus"] / max(own.trials["stimulus"].abs().max(), 1))
    if not (trials["choice"] >= 0).any():
        return {"table": pd.DataFrame({"prior": [np.nan], "flag": "no responses"})}
    if trials["stimulus"].nunique() > 200:
        trials["stimulus"] = trials.groupby(
            pd.qcut(trials["stimulus"], 50, duplicates="drop"), observed=True
        )["stimulus"].transform("mean")
    found = _fits(
        trials.assign(choice=trials["choice"].abs()) if no_response == "left" else trials, resamples, seed
    )
    low = (trials["stimulus"].abs() <= LOW_CONTRAST) & (trials["choice"] >= 0)
    return found | {
        "switches": around_switches(trials, trials["choice"].where(low).to_numpy(float)),
        "updates": _updates(trials),
    }


@analysis("Psychometric functions")
def psychometric(
    sessions: list[Session],
    *,
    per: str = "subject",
    no_response: str = "omit",
    resamples: int = 200,
    seed: int = 0,
) -> Result:
    """P(right) = lapse_low + (1 - lapse_low - lapse_high) (1 + erf((c - bias) / threshold)) / 2, for each prior.

    c is the stimulus in percent, and `_low` and `_high` bound 95% intervals. The summary has the shift between the
    two biased blocks, in the bias and in the share of right choices at contrasts up to 12.5%. Further tables are
    `points`, `switches` (choices at those contrasts around a block switch) and `updates` (by the previous trial).

    Parameters
    ----------
    per
        Fit each subject's sessions together, or each session.
    no_response
        omit such trials, or count them as left, as the IBL does.
    resamples
        Of the trials, for the intervals.
    seed
        For the resamples.
    """
    no_response, parts = one_of("no_response", no_response, ("omit", "left")), []
    if not 0 <= resamples <= 100_000:
        raise TrialwiseError("resamples must be 0 to 100,000.")
    for own in samples(sessions, per, biased_only=False):
        found = _tables(own, no_response, resamples, seed)
        parts += [(name, pd.DataFrame(own.labels | dict(rows.items()))) for name, rows in found.items()]
    tables = {
        name: pd.concat([rows for own, rows in parts if own == name], ignore_index=True)
        for name in dict(parts)
    }
    if "points" not in tables:
        raise TrialwiseError(f"{sessions[0].path}: no trial has a response.")
    return Result(tables.pop("table"), _draw, tables=tables, within=["prior"])


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_image, draw_means, draw_points, panels, shared_legend

    table, palette, title = result.grouped()
    shifted, updates = result.summary is not None, result.tables["updates"]
    matrices = list(updates.groupby("previous_outcome"))
    curves, *rest = panels(figure, 1 + 2 * shifted + len(matrices), height=2.8)
    grid, points = np.linspace(-100, 100, 401), result.tables["points"]
    for prior, colour in colours(sorted(points["prior"].unique())).items():
        fits = table.loc[table["prior"] == prior, list(Psychometric._fields)].dropna()
        curves.plot(grid, pd.DataFrame(curve(fits.to_numpy(), grid)).mean(), color=colour, label=f"{prior:g}")
        curves.plot(
            points[points["prior"] == prior].groupby("stimulus")["right"].mean(), "o", color=colour, ms=3
        )
    curves.set(xlabel="Stimulus (%)", ylabel="Share of right choices", ylim=(-0.02, 1.02))
    curves.legend(title="P(left)")
    if shifted:
        draw_points(rest[0], result.grouped("summary")[0], "label", "choice_shift", palette)
        rest[0].axhline(0, color="grey", linewidth=0.7)
        rest[0].set(xlabel=title, ylabel="Shift in choices", title="Between blocks, at low contrast")
        for label, rows in result.grouped("switches")[0].groupby("label"):
            draw_means(rest[1], rows, "lag", "towards", palette[label])
        rest[1].set(
            xlabel="Trials from the switch", ylabel="Choices of the new side", title="At low contrast"
        )
    for axes, (outcome, rows) in zip(rest[2 * shifted :], matrices, strict=True):
        sums = (
            rows.assign(update=rows["update"] * rows["n_trials"])
            .groupby(["stimulus", "previous_stimulus"])[["update", "n_trials"]]
            .sum()
        )
        matrix = (sums["update"] / sums["n_trials"]).unstack()
        image = labelled(matrix, now=range(len(matrix)), before=range(matrix.shape[1]))
        draw_image(axes, image, "Change in right choices", "lower", cmap="RdBu_r", vmin=-0.25, vmax=0.25)
        axes.set_xticks(
            range(matrix.shape[1]), [f"{value:.3g}" for value in matrix.columns], rotation=90, fontsize=7
        )
        axes.set_yticks(range(len(matrix)), [f"{value:.3g}" for value in matrix.index], fontsize=7)
        axes.set(
            xlabel="Previous stimulus (%)",
            ylabel="Stimulus (%)",
            title=f"After a trial that was {'correct' if outcome == 'correct' else 'wrong'}",
        )
    shared_legend(figure, palette, title)
