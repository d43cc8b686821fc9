"""The names and values of trial columns, as users and other labs spell them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd


def as_text(values: Any) -> np.ndarray:
    """Values as text, with 1.0 as '1' and what is missing as ''."""
    codes, distinct = pd.factorize(values)
    texts = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in distinct]
    return np.array([*texts, ""], dtype=object)[codes]


def comparable(value: object) -> str:
    """One spelling for what means the same: '0.50' and 0.5, 'Left' and 'left', 'true' and 1."""
    text = str(value).strip().lower()
    try:
        number = float(text)
    except ValueError:
        return {"true": "1", "false": "0"}.get(text, text)
    # Six digits for fractions, so that 1 - 0.8 is 0.2 even in single precision.
    return f"{number + 0:.0f}" if number.is_integer() else f"{number:.6g}"


def is_among(values: Any, wanted: Iterable[object]) -> np.ndarray:
    codes, distinct = pd.factorize(values)
    spelled = set(map(comparable, wanted))
    return np.array([comparable(value) in spelled for value in distinct] + [False])[codes]


def bare(name: object) -> str:
    """A column's name without case, spaces or punctuation, for comparing."""
    return re.sub(r"[\W_]+", "", str(name)).lower()


def with_columns(trials: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """`columns`, then those of `trials`. One that has the same name and other values gains the ending `_source`."""
    merged = {
        name: trials[name] for name in ("start_time", "stop_time") if name in trials and name not in columns
    }
    merged |= {name: pd.Series(np.asarray(values), trials.index) for name, values in columns.items()}
    for name, values in trials.items():
        while name in merged and not merged[name].equals(values):
            name = f"{name}_source"
        merged[name] = values
    return pd.DataFrame(merged, copy=False)
