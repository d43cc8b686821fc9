"""Linear mixed models of any result column, with a random intercept per subject."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, listing

from .groups import require_columns


def _design(table: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame:
    """Numbers as they are, labels against the first in sorted order, and A:B as a product. No formula is evaluated."""
    design = {"intercept": pd.Series(1.0, table.index)}
    for term in terms:
        columns = {"": design["intercept"]}
        for name in term.split(":"):
            own = table[name]
            coded = (
                {name: own}
                if own.dtype.kind in "biuf"
                else {f"{name}[{value}]": own == value for value in sorted(own.unique())[1:]}
            )
            if own.nunique() < 2:
                raise TrialwiseError(f"'{name}' has one value in these rows, so it can have no effect.")
            columns = {
                f"{a}:{b}".lstrip(":"): x * y.astype(float)
                for a, x in columns.items()
                for b, y in coded.items()
            }
        design |= columns
    return pd.DataFrame(design)


def mixed_model(
    table: pd.DataFrame,
    value: str,
    terms: Sequence[str],
    *,
    within: Sequence[str] = (),
    slope: str | None = None,
) -> pd.DataFrame:
    """value ~ terms + (1 + slope | subject), by REML, with Wald tests. `value` may be written log(NAME).

    `converged` is false, and `note` says why, where the fit failed. Rows with a missing value are left out.
    """
    logged = re.fullmatch(r"log\((.+)\)", value)
    name, used = (
        logged[1] if logged else value,
        list(dict.fromkeys(part for term in [*terms, *filter(None, [slope])] for part in term.split(":"))),
    )
    require_columns(table, name, [*used, *within])
    y = np.log(table[name].where(table[name] > 0)) if logged else table[name]
    table = table.assign(**{name: y})[y.notna() & (table[used].notna() & (table[used] != "")).all(axis=1)]
    if table["subject"].nunique() < 2:
        raise TrialwiseError(f"A mixed model needs {listing([value, *used])} from two subjects or more.")
    parts = table.groupby(list(within), sort=False) if within else [((), table)]
    fits = (
        pd.DataFrame(dict(zip(within, labels, strict=True)) | dict(_fit(own, name, terms, slope).items()))
        for labels, own in parts
    )
    return pd.concat(fits, ignore_index=True)


def _fit(table: pd.DataFrame, value: str, terms: Sequence[str], slope: str | None) -> pd.DataFrame:
    from statsmodels.regression.mixed_linear_model import MixedLM

    design = _design(table, terms)
    out = pd.DataFrame(
        {"term": design.columns} | dict.fromkeys(("estimate", "se", "ci_low", "ci_high", "p"), np.nan)
    )
    out = out.assign(n=len(table), n_subjects=table["subject"].nunique(), converged=False)
    if (
        np.linalg.matrix_rank(design) < design.shape[1]
        or len(design) <= design.shape[1]
        or not np.ptp(table[value])
    ):
        return out.assign(note="the value is constant, or the terms cannot be told apart")
    random = _design(table, [slope] if slope else [])
    with warnings.catch_warnings():
        # What statsmodels warns of goes into the table.
        warnings.simplefilter("ignore")
        try:
            fit = MixedLM(table[value].astype(float), design, table["subject"], random).fit(
                method=["bfgs", "powell"]
            )
        except np.linalg.LinAlgError:
            return out.assign(note="the fit is singular")
        count = design.shape[1]
        out[["estimate", "se", "ci_low", "ci_high", "p"]] = np.column_stack(
            [fit.params, fit.bse, fit.conf_int(), fit.pvalues]
        )[:count]
    converged = bool(fit.converged and out["se"].notna().all())
    boundary = "no variance between subjects" if np.linalg.eigvalsh(fit.cov_re)[0] < 1e-6 * fit.scale else ""
    return out.assign(converged=converged, note=boundary if converged else "the optimiser did not converge")
