"""Statistics across subjects, on any column of a result."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, listing


def require_columns(table: pd.DataFrame, value: str, others: Sequence[str]) -> None:
    if missing := [name for name in (value, *others) if name not in table]:
        raise TrialwiseError(f"The result has no column {listing(missing)}. It has: {listing(table, 60)}.")
    if not pd.api.types.is_numeric_dtype(table[value]):
        raise TrialwiseError(f"The column '{value}' holds no numbers. Name one that does.")


def per_subject(table: pd.DataFrame, value: str, keys: Sequence[str]) -> pd.DataFrame:
    """Each subject's mean of its sessions' means, for each value of `keys`."""
    levels = list(dict.fromkeys([*keys, "subject"]))
    sessions = table.groupby(levels + ["session"] * ("session" in table), dropna=False, sort=False)[
        value
    ].mean()
    return sessions.groupby(levels, dropna=False, sort=False).mean().dropna().reset_index()


def describe(table: pd.DataFrame, value: str, keys: Sequence[str]) -> pd.DataFrame:
    """For each value of `keys`: the number of subjects, and their mean with its 95% t interval, spread and range."""
    from scipy.special import stdtrit

    values = (
        per_subject(table, value, keys)
        .assign(everyone=0)
        .groupby(list(keys) or "everyone", dropna=False, sort=False)
    )
    rows = values[value].agg(n="count", mean="mean", sd="std", min="min", max="max")
    half = stdtrit(rows["n"] - 1, 0.975) * rows["sd"] / np.sqrt(rows["n"])
    rows.insert(2, "ci_low", rows["mean"] - half)
    rows.insert(3, "ci_high", rows["mean"] + half)
    return rows.reset_index(drop=not keys)


def holm(p: Any) -> np.ndarray:
    """P values adjusted for their number by Holm's method. NaN stays, and does not count."""
    p = np.asarray(p, dtype=float)
    order, adjusted = np.argsort(p)[: np.isfinite(p).sum()], np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def _tests(samples: dict[Any, np.ndarray], pooled: bool) -> Iterator[dict[str, Any]]:
    from scipy import stats

    for (first, a), (second, b) in combinations(samples.items(), 2):
        row = {"first": first, "second": second, "n_first": len(a), "n_second": len(b)}
        row |= {"difference": a.mean() - b.mean(), "test": "Student's t" if pooled else "Welch's t"}
        if min(len(a), len(b)) < 2 or not (np.ptp(a) or np.ptp(b)):
            yield row | {"test": "none: a group has one value, or neither varies", "p": np.nan}
            continue
        with np.errstate(all="ignore"):
            test = stats.ttest_ind_from_stats(
                a.mean(), a.std(ddof=1), len(a), b.mean(), b.std(ddof=1), len(b), pooled
            )
        shares = np.array([a.var(ddof=1) / len(a), b.var(ddof=1) / len(b)])
        df = (
            len(a) + len(b) - 2
            if pooled
            else shares.sum() ** 2 / (shares**2 / [len(a) - 1, len(b) - 1]).sum()
        )
        error = np.sqrt(
            (a.var() * len(a) + b.var() * len(b)) / df * (1 / len(a) + 1 / len(b)) if pooled else shares.sum()
        )
        half = stats.t.ppf(0.975, df) * error
        interval = {"ci_low": row["difference"] - half, "ci_high": row["difference"] + half}
        yield row | interval | {"statistic": test.statistic, "df": df, "p": test.pvalue}
    if len(samples) > 2 and all(len(values) > 1 and np.ptp(values) for values in samples.values()):
        test = stats.f_oneway(*samples.values(), equal_var=pooled)
        name = "ANOVA" if pooled else "Welch's ANOVA"
        yield {"first": "all", "second": "", "test": name, "statistic": test.statistic, "p": test.pvalue}


def contrast(
    table: pd.DataFrame, value: str, by: str, *, within: Sequence[str] = (), pooled: bool = False
) -> pd.DataFrame:
    """Compare a column between each two groups, and among all, with the subject as the unit of analysis.

    Parameters
    ----------
    by
        The column that holds the groups. If subjects are in several, the differences are taken within subjects.
    within
        Columns for each of whose values the groups are compared separately.
    pooled
        Take every row as an independent sample, with equal variances, as Bowler et al. do. Rows of one subject
        are not independent, so this overstates the evidence.
    """
    require_columns(table, value, [by, *within])
    table = table[table[by].notna() & (table[by] != "")]
    units = table.dropna(subset=value) if pooled else per_subject(table, value, [*within, by])
    if units[by].nunique() < 2:
        raise TrialwiseError(
            f"A contrast needs two values of '{by}' or more, but there are: {listing(units[by].unique())}."
        )
    rows = []
    for labels, own in units.groupby(list(within), dropna=False, sort=False) if within else [((), units)]:
        samples = {name: part[value].to_numpy(float) for name, part in own.groupby(by)}
        paired = not pooled and own["subject"].duplicated().any()
        tests = (
            _paired_tests(own.pivot(index="subject", columns=by, values=value))
            if paired
            else _tests(samples, pooled)
        )
        rows += [dict(zip(within, labels, strict=True)) | row for row in tests]
    result = pd.DataFrame(rows)
    return result.assign(p_holm=holm(result["p"].where(result["first"] != "all"))) if rows else result


def _paired_tests(wide: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for first, second in combinations(wide, 2):
        differences = (wide[first] - wide[second]).dropna()
        counts = {"n_first": len(differences), "n_second": len(differences)}
        yield (
            {"first": first, "second": second}
            | counts
            | against_zero(differences, "difference")
            | {"test": "paired t"}
        )


def against_zero(values: Any, name: str = "mean") -> dict[str, float]:
    """The mean of independent values, with its 95% interval and t test."""
    from scipy.special import stdtr, stdtrit

    values = pd.Series(values, dtype=float).dropna()
    mean, error, df = values.mean(), values.sem() or np.nan, len(values) - 1
    half, t = stdtrit(df, 0.975) * error, mean / error
    return {
        name: mean,
        "ci_low": mean - half,
        "ci_high": mean + half,
        "statistic": t,
        "df": df,
        "p": 2 * stdtr(df, -abs(t)),
    }


def null_summary(value: Any, null: np.ndarray, *, lower: bool = False) -> dict[str, Any]:
    """The mean of draws (draw, ...) from a null, and the one-sided p of `value`, which counts itself as a draw."""
    beyond = (null <= value) if lower else (null >= value)
    return {
        "null": null.mean(axis=0),
        "p": np.where(np.isnan(value), np.nan, (1 + beyond.sum(axis=0)) / (1 + len(null)))[()],
    }
