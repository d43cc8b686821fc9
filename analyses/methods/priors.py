"""What a subject expects on each trial, inferred from its choices."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError
from trialwise.psychometric import Psychometric, negative_log_likelihood
from trialwise.session import Session
from trialwise.work import n_workers, run_all

from ..conditions import one_of, subject_fields
from ..observing import Sample, fit_curves, fit_observers, folds, samples, tallies
from ..recovery import draw_recovery, recovered_rows, recovery_result
from ..registry import analysis
from ..result import Result
from ..selection import EVIDENCE, compare_models, draw_comparison
from ..storing import Prior
from .psychometric import around_switches

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trialwise.simulation.agents.observer import Observer, Stimuli

DESCRIPTIVE = "psychometric"
#: The authors' bound on the spread of a cumulative normal, 10, as a threshold in percent.
_WIDEST = 1000 * 2**0.5
#: Spare cores share a subject's likelihoods, unless those are so short that the threads would wait for each other.
_MAX_THREADS, _TRIALS_FOR_THREADS = 4, 4000


def _observers(models: list[str] | None, current: bool, starts: int) -> tuple[list["Observer"], bool]:
    """The observers that are named, and whether the descriptive model is."""
    from trialwise.simulation.agents.observer import MODELS, Observer

    if not 1 <= starts <= 1000:
        raise TrialwiseError("starts must be 1 to 1,000.")
    known = [DESCRIPTIVE, *MODELS]
    names = dict.fromkeys(
        one_of("model", name, known) for text in models or known for name in text.split(",")
    )
    return [Observer.named(name, current) for name in names if name != DESCRIPTIVE], DESCRIPTIVE in names


def _descriptive(trials: "Stimuli", seed: int) -> dict[str, Any]:
    def counted(own: "Stimuli") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return tallies(own.levels[own.level_of], own.imposed, np.where(own.counted, own.choice, -1))

    priors, levels, counts = counted(trials)
    (values, nll), held_out = fit_curves(levels, counts, _WIDEST, seed), []
    for train, test in folds(trials):
        (known, seen, fitted), (wanted, strengths, tested) = counted(train), counted(test)
        nearest = fit_curves(seen, fitted, _WIDEST, seed)[0][np.abs(wanted[:, None] - known).argmin(axis=1)]
        held_out.append(negative_log_likelihood(nearest, strengths, tested[:, 0], tested[:, 1])[:, -1].sum())
    names = [f"{name}_{prior:g}" for prior in priors for name in Psychometric._fields]
    scores = {"n_params": values.size, "nll": nll.sum(), "cv_nll": sum(held_out) if held_out else np.nan}
    return {"model": DESCRIPTIVE} | scores | {"at_bound": ""} | dict(zip(names, values.ravel(), strict=True))


def _fit(
    sample: Sample, observers: list["Observer"], descriptive: bool, starts: int, seed: int, threads: int
) -> tuple[list[dict[str, Any]], dict[str, Prior]]:
    from ..kernels.optimize import at_bounds

    trials, priors = sample.stimuli(), {}
    if not trials.counted.any():
        return [
            {"model": name, "flag": "no responses"}
            for name in [DESCRIPTIVE] * descriptive + [own.variant.name for own in observers]
        ], {}
    threads = threads if len(trials.first) > _TRIALS_FOR_THREADS else 1
    pairs, rows = list(folds(trials)), [_descriptive(trials, seed)] if descriptive else []
    fits = fit_observers([trials, *(train for train, _ in pairs)], observers, starts, seed, True, threads)
    for own in observers:
        (values, *trained), (nll, *_) = fits[own.variant.name]
        held_out = [own.nll(test, fitted) for fitted, (_, test) in zip(trained, pairs, strict=True)]
        named = dict(
            zip((parameter.name for parameter in own.variant.parameters), values.tolist(), strict=True)
        )
        named |= (
            {"alpha_plus_beta": named["alpha"] + named["beta"]} if {"alpha", "beta"} <= named.keys() else {}
        )
        scores = {
            "n_params": int(own.variant.free.sum()),
            "nll": nll,
            "cv_nll": sum(held_out) if pairs else np.nan,
        }
        rows.append(
            {"model": own.variant.name} | scores | {"at_bound": at_bounds(own.variant, values)} | named
        )
        priors[own.variant.name] = Prior(own.variant.name, own.priors(trials, values), named, scores)
    count = int(trials.counted.sum())
    for row in rows:
        row |= {
            "aic": 2 * (row["nll"] + row["n_params"]),
            "bic": 2 * row["nll"] + row["n_params"] * np.log(count),
        }
        row |= {"n_trials": count, "flag": "few responses" * (count < 20 * row["n_params"])}
    return rows, priors


@analysis("Priors", in_brief={"model": "psychometric,omniscient,fixed,cp,exp,exp_bias,exp_action"})
def prior_fit(
    sessions: list[Session],
    *,
    model: list[str] | None = None,
    per: str = "subject",
    current: bool = False,
    evidence: str = "bic",
    starts: int = 6,
    group: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Observers that track the prior of a left stimulus, fitted to choices and compared.

    `cv_nll` sums the negative log likelihood of alternate sessions, each under a fit to the others. The summary
    compares the models over subjects. Saving stores each trial's prior, as a trial column such as prior_exp_bias.

    Parameters
    ----------
    model
        Any of psychometric, omniscient, fixed, cp, cp_free_sym, cp_free, cp_free_sym_run, cp_free_run, exp, exp_bias
        and exp_action; all by default.
    per
        Fit each subject's biased sessions together, or each session.
    current
        Let exp and exp_bias count the stimulus that is being judged, as the code of Noel et al. does. That is no
        longer a prior, and is saved with the ending _current.
    evidence
        What the summary compares: bic, aic, or cv.
    starts
        Of the optimiser, for each fit.
    seed
        For the starts.
    """
    from trialwise.simulation.agents.trackers import WITH_CURRENT

    (observers, descriptive), evidence = (
        _observers(model, current, starts),
        one_of("evidence", evidence, EVIDENCE),
    )
    found = samples(sessions, per, biased_only=True)
    threads = int(np.clip(n_workers(jobs) // len(found), 1, _MAX_THREADS))
    fits = run_all(
        partial(
            _fit, observers=observers, descriptive=descriptive, starts=starts, seed=seed, threads=threads
        ),
        found,
        "Fitting",
        jobs,
    )
    table = pd.DataFrame(
        [own.labels | row for own, (rows, _) in zip(found, fits, strict=True) for row in rows]
    )
    first = [*found[0].labels, "model", "nll", "cv_nll", "aic", "bic", "n_params", "n_trials"]
    table = table.reindex(
        columns=[
            *first,
            *table.columns.drop([*first, "at_bound", "flag"], errors="ignore"),
            "at_bound",
            "flag",
        ]
    )
    endings = {own.variant.name: "_current" * (own.tracker is WITH_CURRENT) for own in observers}
    used, columns, switches, example = [], [], [], pd.DataFrame()
    for own, (_, priors) in zip(found, fits, strict=True):
        for index, session in enumerate(own.sessions):
            rows = (own.trials["session"] == index).to_numpy()
            used.append(session)
            columns.append(
                {
                    f"prior_{name}{endings[name]}": Prior(name, p.values[rows], p.parameters, p.fit)
                    for name, p in priors.items()
                }
            )
        switches += [
            pd.DataFrame(own.labels | {"model": name} | dict(around_switches(own.trials, p.values).items()))
            for name, p in priors.items()
        ]
        if priors and example.empty:
            example = (
                own.trials.assign(**{name: p.values for name, p in priors.items()})
                .query("session == 0")
                .drop(columns="session")
            )
    compared = (
        table.merge(subject_fields(used, [group]).drop_duplicates(list(own.labels))[[*own.labels, group]])
        if group
        else table
    )
    tables = {"summary": compare_models(compared, evidence, ["subject"], group), "example": example}
    tables |= {"switches": pd.concat(switches, ignore_index=True)} if switches else {}
    return Result(
        table, _draw, tables=tables, within=["model"], sessions=used, trial_columns=columns.__getitem__
    )


def _draw(result: Result, figure: "Figure") -> None:
    from scipy import stats

    from ..figures import draw_means, panels, shared_legend

    (table, palette, title), summary, example = (
        result.grouped(),
        result.tables["summary"],
        result.tables["example"],
    )
    ranked = [
        name for name in summary.groupby("model")["delta"].mean().sort_values().index if name in example
    ]
    counting = [
        name for name in ranked if "alpha" in table and table.loc[table["model"] == name, "alpha"].max() > 0
    ]
    compared = summary["model"].nunique() > 1 or not ranked
    rest = panels(figure, 2 * (compared + bool(ranked) + bool(counting)), height=2.8)
    if compared:
        draw_comparison(rest.pop(0), rest.pop(0), summary, result.parameters["group"])
    if ranked:
        rest[0].plot(example["prior"].to_numpy(), color="k", linewidth=1, label="imposed")
        rest[0].plot(example[ranked[0]].to_numpy(), color="grey", linewidth=1, label=ranked[0])
        rest[0].set(xlabel="Trial", ylabel="P(left)", ylim=(0, 1.15), title="The first session")
        rest[0].legend(ncols=2, loc="upper center", fontsize="small")
        for label, rows in result.grouped("switches")[0].query("model == @ranked[0]").groupby("label"):
            draw_means(rest[1], rows, "lag", "towards", palette[label])
        rest[1].set(xlabel="Trials from the switch", ylabel="Prior of the new side", title=ranked[0])
    for label, rows in table[table["model"].isin(counting[:1])].groupby("label"):
        tau, alpha, beta = rows[["tau", "alpha", "beta"]].median()
        grid, lags = np.linspace(0.01, 0.99, 99), np.arange(30)
        rest[2].plot(lags + 1, np.exp(-lags / tau), color=palette[label])
        rest[3].plot(grid, stats.beta.pdf(grid, max(alpha, 0.01), max(beta, 0.01)), color=palette[label])
        rest[2].set(xlabel="Trials back", ylabel="Weight", title=f"Median memory of {counting[0]}")
        rest[3].set(xlabel="P(left)", ylabel="Density", title="Median hyper-prior")
    shared_legend(figure, palette, title)


def _recover(sample: Sample, observers: list["Observer"], starts: int, seed: int) -> list[dict[str, Any]]:
    trials, rng, rows = sample.stimuli(), np.random.default_rng([seed, *str(sample.labels).encode()]), []
    fitted = {
        name: values[0] for name, (values, _) in fit_observers([trials], observers, starts, seed).items()
    }
    again = fit_observers(
        [own.played(trials, fitted[own.variant.name], rng) for own in observers], observers, starts, seed
    )
    penalty = np.log(max(trials.counted.sum(), 1))
    for index, own in enumerate(own.variant for own in observers):
        scores = [
            2 * again[one.variant.name][1][index] + one.variant.free.sum() * penalty for one in observers
        ]
        best = observers[np.argmin(scores)].variant
        rows += [
            sample.labels | row
            for row in recovered_rows(own, fitted[own.name], again[own.name][0][index], best.name)
        ]
    return rows


@analysis("Recovery of observers", in_report=False)
def prior_recovery(
    sessions: list[Session],
    *,
    model: list[str] | None = None,
    per: str = "subject",
    starts: int = 6,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Parameter and model recovery: each fitted observer plays the subject's stimuli, and all are refitted.

    The tables are those of `rl_recovery`, and the options those of `prior_fit`.
    """
    if not (observers := _observers(model, False, starts)[0]):
        raise TrialwiseError("Name a model that has a prior.")
    found = run_all(
        partial(_recover, observers=observers, starts=starts, seed=seed),
        samples(sessions, per, True),
        "Fitting",
        jobs,
    )
    return recovery_result(pd.DataFrame([row for rows in found for row in rows]), draw_recovery)
