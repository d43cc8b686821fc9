"""Which trials count as correct."""

import numpy as np
import pandas as pd

from .task import OUTCOMES

_CORRECT = {name: float(correct) for name, (correct, _) in OUTCOMES.items()} | {
    "incorrect": 0.0,
    "wrong": 0.0,
    "success": 1.0,
    "failure": 0.0,
    "true": 1.0,
    "false": 0.0,
}
_SCORED_COLUMNS = (
    "outcome",
    "correct",
    "is_correct",
    "trial_correct",
    "success",
    "response",
    "result",
    "rewarded",
)


def scores(values: pd.Series) -> np.ndarray | None:
    """1 for correct, 0 for wrong and NaN for unscored trials; None if the values do not say which is which."""
    if values.dtype.kind in "biuf":
        numbers = values.to_numpy(dtype=float)
        known = set(np.unique(numbers[~np.isnan(numbers)]))
        return (
            np.where(np.isnan(numbers), np.nan, numbers > 0)
            if known and (known <= {0, 1} or known <= {-1, 1})
            else None
        )
    codes, labels = pd.factorize(values.astype(str))
    meanings = np.array(
        [_CORRECT.get(label.lower().replace(" ", "_"), np.nan) for label in labels] + [np.nan]
    )
    return None if np.isnan(meanings).all() else meanings[codes]


def scored_column(trials: pd.DataFrame) -> str | None:
    """The column that best says whether each trial was correct."""
    for name in (name for name in _SCORED_COLUMNS if name in trials):
        # A response of 0 or 1 is more likely a side than a verdict.
        if (
            not (name == "response" and trials[name].dtype.kind in "biuf")
            and scores(trials[name]) is not None
        ):
            return name
    return None
