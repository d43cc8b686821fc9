"""`gam`: what each unit encodes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError
from trialwise.labels import as_text
from trialwise.session import Session

from ..conditions import chosen, chosen_units, identity, one_of, split
from ..preparation import Preparation, task_timing
from ..regions import regions_of
from ..registry import analysis
from ..result import Result
from ..resuming import run_resumably

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = [
    "term",
    "kind",
    "edf",
    "p",
    "significant",
    "test",
    "p_plain",
    "mi",
    "pseudo_r2",
    "pseudo_r2_reduced",
    "rate",
    "flag",
]


def _parts(
    session: Session, where: list[str] | None, by: str | None
) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    kept = chosen(session, where)
    for label, rows in split(session, by).items():
        if kept[rows].any() and not (by == "prior" and label == 0.5):
            yield ({"condition": as_text(pd.Series([label]))[0]} if by else {}), rows[kept[rows]]


def _curves(labels: dict[str, Any], curves: list[dict[str, Any]]) -> pd.DataFrame:
    sizes = [len(own["x"]) for own in curves]
    x, value, error = (
        np.array([item for own in curves for item in own[name]], dtype=object)
        for name in ("x", "value", "se")
    )
    named, value, half = (
        np.array([isinstance(item, str) for item in x], dtype=bool),
        value.astype(float),
        1.959964 * error.astype(float),
    )
    columns = {
        "term": np.repeat([own["term"] for own in curves], sizes),
        "x": np.where(named, np.nan, x).astype(float),
    }
    return pd.DataFrame(
        labels
        | columns
        | {"level": np.where(named, x, ""), "value": value, "low": value - half, "high": value + half}
    )


@analysis("Encoding", in_report=False)
def gam(
    sessions: list[Session],
    *,
    terms: list[str] | None = None,
    align: str | None = None,
    window: tuple[float, float] | None = None,
    bin_size: float | None = None,
    by: str | None = None,
    where: list[str] | None = None,
    select: list[str] | None = None,
    units: list[int] | None = None,
    holdout: float = 0.2,
    alpha: float = 0.001,
    null: str = "drift",
    shuffles: int = 1999,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """A generalised additive model of each unit: Poisson for spikes, Gaussian for rates. An interrupted run resumes.

    A row per unit and term has its degrees of freedom, `p`, and mutual information in bits per second. `pseudo_r2` is
    on held-out trials, and the reduced model has the significant terms alone. The table `curves` has each term's shape,
    in log rate for spikes, with its 95% band.

    Parameters
    ----------
    terms
        Each like kernel(feedback_time, by=outcome, window=-0.25:0.5), smooth(prior_exp_bias), factor(previous_choice),
        pcs(pose, count=10), history or coupling. The default is the design of Noel et al. for biased_blocks, and else a
        time course per trial type with history.
    align, window
        The time column, and the seconds around it that are modelled. The default is the whole trial, or -0.5 to 1.5
        around the stimulus for biased_blocks.
    bin_size
        Seconds. The default gives about 400 bins, of at least 5 ms and at least one sample.
    by
        A trial column for each of whose values a model is fitted, such as prior.
    where, select
        Conditions on the trials, and on the units. Coupling is among the selected units of a region.
    units
        The ids of the units to fit; all that are selected by default.
    holdout
        The share of trials, evenly spaced, that are scored and not fitted.
    alpha
        The p at or below which a term is significant.
    null
        For slow covariates: 'drift' tests against pseudo-sessions, or shifts where the task gives none. 'plain' is
        the test of Noel et al., which slow changes of rate can fool.
    shuffles
        The number of pseudo-sessions.
    """
    from ..encoding.terms import declared, preset
    from ..encoding.units import Job, fit_unit, region_of

    n_null = shuffles * (one_of("null", null, ("drift", "plain")) == "drift")
    if not (0 <= holdout <= 0.5 and 0 < alpha < 1 and 1 <= shuffles <= 100_000):
        raise TrialwiseError("holdout must be 0 to 0.5, alpha between 0 and 1, and shuffles 1 to 100,000.")
    if n_null and alpha * (n_null + 1) < 1 - 1e-9:
        raise TrialwiseError(f"With {shuffles} shuffles no p can reach {alpha:g}. Raise shuffles or alpha.")
    timing = task_timing(Preparation(align, window, bin_size), sessions).settled(
        sessions, 400, shortest=0.005
    )
    assert timing.align and timing.window and timing.bin_size
    tasks, labels = [], []
    for session in in_turn(sessions):
        model = tuple(map(declared, terms or preset(session, timing.align, timing.window)))
        pool, regions = (
            list(dict.fromkeys([*chosen_units(session, select), *(units or ())])),
            regions_of(session),
        )
        session.activity(align=np.zeros(0), window=timing.window, bin_size=timing.bin_size, units=pool)
        coupled = any(own.kind == "coupling" for own in model)
        for condition, rows in _parts(session, where, by):
            for region, members in regions[pool].groupby(regions[pool]):
                wanted = [unit for unit in members.index.tolist() if not units or unit in units]
                shared = (
                    tuple(rows.tolist()),
                    model,
                    timing.align,
                    (timing.window[0], timing.window[1]),
                    timing.bin_size,
                    holdout,
                    alpha,
                    n_null,
                    seed,
                )
                job = Job(
                    session.path,
                    session.version,
                    tuple(members.index.tolist() if coupled else wanted),
                    *shared,
                )
                tasks += [(job, unit) for unit in wanted]
                labels += [
                    identity(session) | condition | {"unit": unit, "region": region} for unit in wanted
                ]
    if not tasks:
        raise TrialwiseError(f"{sessions[0].path}: no trial meets the conditions.")
    try:
        found = list(
            zip(labels, run_resumably(fit_unit, tasks, "Fitting units", jobs, per_worker=3), strict=True)
        )
    finally:
        region_of.cache_clear()
    table = pd.DataFrame([own | row for own, rows in found for row in rows["terms"]]).reindex(
        columns=[*labels[0], *_COLUMNS]
    )
    table["significant"] = table["significant"].eq(True)
    table[["term", "kind", "test"]] = table[["term", "kind", "test"]].astype(object).fillna("")
    curves = pd.concat([_curves(own, rows["curves"]) for own, rows in found], ignore_index=True)
    fitted = table[table["p"].notna()].assign(
        term=table["term"].where(table["kind"] != "coupling", "coupling")
    )
    summary = fitted.groupby(["subject", "session", "term"], sort=False).agg(
        n=("p", "size"), fraction_significant=("significant", "mean"), mean_mi=("mi", "mean")
    )
    settled = {name: getattr(timing, name) for name in ("align", "window", "bin_size")}
    return Result(
        table,
        _draw,
        parameters=settled,
        tables={"summary": summary.reset_index(), "curves": curves},
        within=["condition", "term"],
    )


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import colours, panels

    table = result.table
    summary = result.tables.get("summary", pd.DataFrame(columns=["term", "fraction_significant"]))
    summary = summary.groupby("term", sort=False)["fraction_significant"].mean().reset_index()
    keys = [key for key in ("subject", "session", "condition", "unit") if key in table]
    best = table.sort_values("pseudo_r2", ascending=False)[keys].iloc[:1]
    terms = table.merge(best).query("kind != 'coupling' and kind != ''")
    curves = result.tables["curves"].merge(terms[[*keys, "term", "kind", "significant"]])
    parts = list(curves.groupby(curves["term"].str.partition("[")[0], sort=False)) if len(curves) else []
    parts = sorted(parts, key=lambda part: not part[1]["significant"].any())[:7]
    shares, scores, *shown = panels(figure, 2 + len(parts), height=3, width=3.6)
    shares.barh(
        summary["term"][:30].str.replace(r".*\[(.*)\]", r"\1", regex=True),
        summary["fraction_significant"][:30],
    )
    shares.set(xlabel="Share of units significant", xlim=(0, 1))
    shares.invert_yaxis()
    shares.tick_params(axis="y", labelsize=5 if len(summary) > 16 else 7)
    scores.hist(table.drop_duplicates(keys)["pseudo_r2"].dropna().clip(lower=-0.1), bins=20)
    scores.set(xlabel="Held-out pseudo-R²", ylabel="Units")
    for axes, (name, rows) in zip(shown, parts, strict=True):
        palette, kind = colours(rows["term"]), rows["kind"].iloc[0]
        for term, own in rows.groupby("term", sort=False):
            if kind == "factor":
                axes.errorbar(own["level"], own["value"], own["high"] - own["value"], fmt="o")
                axes.margins(x=0.3)
            else:
                axes.fill_between(
                    own["x"], own["low"], own["high"], color=palette[term], alpha=0.2, linewidth=0
                )
                axes.plot(
                    own["x"],
                    own["value"],
                    color=palette[term],
                    linewidth=1,
                    label=term.partition("=")[2][:-1],
                )
        axes.set(
            xlabel=name if kind in ("smooth", "factor") else "Lag (s)",
            ylabel="Effect, with 95% band",
            title=f"Unit {best['unit'].item()}: {name}",
        )
        if len(palette) > 1:
            axes.legend(fontsize=6, ncols=2)
