"""Reinforcement learners fitted to each session, and checks of the fits by simulation."""

from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError
from trialwise.session import Session

from ..choices import Coded, as_table, on_choices, originals
from ..conditions import one_of, subject_fields
from ..groups import describe
from ..kernels import history
from ..recovery import draw_recovery, recovered_rows, recovery_result
from ..registry import analysis
from ..result import Result
from ..selection import compare_models, draw_comparison
from .history import curve_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trialwise.simulation.agents.variants import Variant

#: With fewer responses for each free parameter, a fit is flagged.
_RESPONSES_PER_PARAMETER = 10


def _variants(models: list[str] | None, starts: int) -> list["Variant"]:
    from trialwise.simulation.agents import learner

    if not 1 <= starts <= 1000:
        raise TrialwiseError("starts must be 1 to 1,000.")
    texts = [
        part for text in models or learner.MODELS for part in ([text] if ":" in text else text.split(","))
    ]
    variants = list(map(learner.variant, dict.fromkeys(texts)))
    if len({own.name for own in variants}) < len(variants):
        raise TrialwiseError("Two models have the same name. Rename one.")
    return variants


def fit_learners(
    sessions: list[np.ndarray], variants: list["Variant"], starts: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Values (session, variant, parameter) and negative log likelihoods."""
    from trialwise.simulation.agents.learner import FORGET, likelihood

    from ..kernels.optimize import fit_variants

    forgets = np.array([bool(own.sign[FORGET] or own.offset[FORGET]) for own in variants])

    def cost(values: np.ndarray, sets: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        keys, out = 2 * sets + forgets[kinds], np.empty((len(values), values.shape[1] + 1))
        edges = np.r_[0, np.flatnonzero(np.diff(keys)) + 1, len(keys)].tolist()
        for first, end in pairwise(edges):
            # Whole vectors of lanes are faster than a remainder.
            lanes = np.minimum(np.arange(first, end + (first - end) % 8), end - 1)
            found = likelihood(sessions[sets[first]], values[lanes].T.copy(), bool(keys[first] % 2))
            out[first:end] = found.T[: end - first]
        return out

    return (
        fit_variants(cost, variants, len(sessions), starts, seed) if sessions else (np.empty(0), np.empty(0))
    )


def _fits(sessions: list[Coded], variants: list["Variant"], starts: int, seed: int) -> list[Any]:
    from ..kernels.optimize import at_bounds

    found, names = [], [own.name for own in variants[0].parameters]
    for (_, trials), values, costs in zip(
        sessions, *fit_learners([own for _, own in sessions], variants, starts, seed), strict=True
    ):
        answered, rows = int((trials[:, 1] >= 0).sum()), []
        for variant, own, nll in zip(variants, values, costs.tolist(), strict=True):
            k = int(variant.free.sum())
            row: dict[str, Any] = {"model": variant.name, "n_trials": len(trials), "n_params": k}
            problems = {
                "few responses": answered < _RESPONSES_PER_PARAMETER * k,
                "one stimulus": not trials[:, 0].any(),
            }
            scores = {"nll": nll, "aic": 2 * (k + nll), "bic": k * np.log(len(trials)) + 2 * nll}
            scores |= dict(zip(names, own.tolist(), strict=True))
            flag = (
                ", ".join(name for name, holds in problems.items() if holds) if answered else "no responses"
            )
            fit = (
                scores | {"at_bound": at_bounds(variant, own)}
                if answered
                else dict.fromkeys(scores, np.nan) | {"at_bound": ""}
            )
            rows.append(row | fit | {"flag": flag})
        found.append((rows, trials, values if answered else values * np.nan))
    return found


@analysis("Reinforcement learning")
def rl_fit(
    sessions: list[Session],
    *,
    model: list[str] | None = None,
    evidence: str = "bic",
    sample: str = "subject",
    copies: bool = False,
    stimulus: str | None = None,
    starts: int = 10,
    group: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Learners with one-back biases, fitted to each session by maximum likelihood and compared over the group.

    `at_bound` names the parameters that ended at a bound. The summary gives each model's expected `frequency` and its
    protected exceedance probability `pxp`. Saving stores values, prediction errors and choice probabilities, which
    become trial columns such as a0bs1232_prediction_error.

    Parameters
    ----------
    model
        Any of a0b, a0bs, a0bs24, a0bs124, a0bs234, a0bs1234, a0bs1232, aabs1232, aab and a0bf; all by default. Or your
        own, like 'mine: s1 s4=s2 forget=0.01', where s1 is free, s4 and s2 are one value, and forget is fixed.
    evidence
        bic for -BIC/2, aic for -AIC/2, or authors for the -AIC of Chase et al.
    sample
        What counts once in the comparison: the subject, or each session as in Chase et al.
    copies
        Keep duplicated sessions in the comparison.
    stimulus
        The trial column that tells stimuli apart. The default is stimulus, else trial_type.
    starts
        Of the optimiser, for each fit.
    seed
        For the starts.
    """
    from trialwise.simulation.agents.learner import TRACES, Choices

    variants, evidence = _variants(model, starts), one_of("evidence", evidence, ("bic", "aic", "authors"))
    keys = ["subject"] + ["session"] * (one_of("sample", sample, ("subject", "session")) == "session")
    found = on_choices(partial(_fits, variants=variants, starts=starts, seed=seed), sessions, stimulus, jobs)
    table = as_table((labels, own and own[0]) for labels, own in found)
    compared = (table if copies else originals(table)).dropna(subset="model")
    compared = compared.merge(subject_fields(sessions, [group])) if group else compared

    def trial_columns(index: int) -> dict[str, Any]:
        if (own := found[index][1]) is None:
            return {}
        traces = (zip(TRACES, Choices(own[1]).trace(values).T, strict=True) for values in own[2])
        return {
            f"{variant.name}_{name}": column
            for variant, pairs in zip(variants, traces, strict=True)
            for name, column in pairs
        }

    summary = compare_models(compared, evidence, keys, group)
    return Result(
        table, _draw_fits, tables={"summary": summary}, within=["model"], trial_columns=trial_columns
    )


def _draw_fits(result: Result, figure: "Figure") -> None:
    from ..figures import draw_points, panels, shared_legend

    (table, palette, title), summary = result.grouped(), result.tables["summary"]
    behind, shares, biases, *rates = panels(figure, 5, height=2.8)
    draw_comparison(behind, shares, summary, result.parameters["group"])
    best = summary.loc[summary["frequency"].idxmax(), "model"] if len(summary) else ""
    rows = originals(table[table["model"] == best])
    draw_points(
        biases,
        rows.melt(["subject", "session", "label"], ["s1", "s2", "s3", "s4"]),
        "variable",
        "value",
        palette,
    )
    biases.set(ylabel="Bias to stay", title=best)
    for axes, name in zip(rates, ("alpha_pos", "beta"), strict=True):
        draw_points(axes, rows, "label", name, palette)
        axes.set(xlabel=title, ylabel=name, title=best)
    shared_legend(figure, palette, title)


def _stream(labels: dict[str, Any], seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, *f"{labels['subject']}/{labels['session']}".encode()])


def _recoveries(sessions: list[Coded], variants: list["Variant"], starts: int, seed: int) -> list[Any]:
    from trialwise.simulation.agents.learner import Choices

    found, sizes = [], np.array([own.free.sum() for own in variants])
    for (labels, trials), values in zip(
        sessions, fit_learners([own for _, own in sessions], variants, starts, seed)[0], strict=True
    ):
        rng, rows = _stream(labels, seed), []
        again, costs = fit_learners(
            [Choices(trials).played(own, rng).trials for own in values], variants, starts, seed
        )
        for index, best in enumerate((2 * costs + sizes * np.log(len(trials))).argmin(axis=1)):
            rows += recovered_rows(variants[index], values[index], again[index, index], variants[best].name)
        found.append(rows if (trials[:, 1] >= 0).any() else [{"true": np.nan, "flag": "no responses"}])
    return found


@analysis("Recovery of learners", in_report=False)
def rl_recovery(
    sessions: list[Session],
    *,
    model: list[str] | None = None,
    stimulus: str | None = None,
    starts: int = 10,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Parameter and model recovery: each fitted learner plays its session's stimuli, and all are refitted.

    The summary correlates true and recovered parameters. The table `confusion` has the share of each model's sessions
    that each model wins by BIC. The options are those of `rl_fit`.
    """
    work = partial(_recoveries, variants=_variants(model, starts), starts=starts, seed=seed)
    return recovery_result(as_table(on_choices(work, sessions, stimulus, jobs, size=3)), draw_recovery)


def _measures(trials: np.ndarray) -> pd.Series:
    curve = {("curve", str(row["presentation"])): row["rewarded"] for row in curve_rows(trials)}
    (fit,) = history.regressions(trials, [3])
    terms = ("intercept", "history", "reward", "reward_repeat", "noreward_repeat")
    return pd.Series(curve | {("regression", term): fit.get(term, np.nan) for term in terms})


def _checks(sessions: list[Coded], variants: list["Variant"], repeats: int, seed: int) -> list[Any]:
    from trialwise.simulation.agents.learner import Choices

    found = []
    for (labels, trials), values in zip(
        sessions, fit_learners([own for _, own in sessions], variants, 10, seed)[0], strict=True
    ):
        rng, observed = _stream(labels, seed), _measures(trials)
        played = pd.DataFrame(
            [_measures(Choices(trials).played(values[0], rng).trials) for _ in range(repeats)]
        )
        columns = {
            "observed": observed,
            "simulated": played.mean(),
            "low": played.quantile(0.025),
            "high": played.quantile(0.975),
        }
        found.append(pd.DataFrame(columns).rename_axis(["measure", "term"]).reset_index().to_dict("records"))
    return found


@analysis("Predictive check of a learner", in_report=False)
def rl_check(
    sessions: list[Session],
    *,
    model: str = "a0bs1232",
    repeats: int = 40,
    stimulus: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """The learning curve and regression 3 of each session, beside those of its fitted model on the same stimuli.

    `low` and `high` hold 95% of the `repeats` plays. The other options are those of `rl_fit`.
    """
    work = partial(_checks, variants=_variants([model], 10)[:1], repeats=max(repeats, 1), seed=seed)
    table = as_table(on_choices(work, sessions, stimulus, jobs, size=6))
    means = {
        name: describe(originals(table), name, ["measure", "term"]).set_index(["measure", "term"])["mean"]
        for name in ("observed", "simulated")
    }
    return Result(
        table, _draw_check, tables={"summary": pd.DataFrame(means).reset_index()}, within=["measure", "term"]
    )


def _draw_check(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_means, draw_points, panels, shared_legend

    long = originals(result.table).melt(
        ["subject", "session", "measure", "term"], ["observed", "simulated"], "label"
    )
    palette, (curves, terms) = colours(["observed", "simulated"]), panels(figure, 2, width=4)
    for label, rows in long[long["measure"] == "curve"].groupby("label"):
        draw_means(curves, rows.assign(term=rows["term"].astype(int)), "term", "value", palette[label])
    curves.set(xlabel="Presentations of the stimulus", ylabel="Share rewarded")
    draw_points(terms, long[long["measure"] == "regression"], "term", "value", palette)
    terms.set(ylabel="Coefficient (log odds)", title="Regression 3")
    shared_legend(figure, palette, result.parameters["model"])
