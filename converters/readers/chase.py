"""The MATLAB files of Chase et al. 2024 (doi:10.1371/journal.pcbi.1012667), one row per session."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trialwise.task import NO_CHOICE

from ..records import Log, ordinal_times
from .fields import trial_table

_FIELDS = {"s", "a", "r", "t", "animal", "age"}
_CHOICES = np.array([NO_CHOICE, "left", "right"], dtype=object)
_SEX = {"male": "M", "female": "F", "gdx": "M"}
_CONDITIONS = {10: "sham", 11: "gonadectomy"}


def find_cohort(variables: Mapping[str, Any]) -> str | None:
    return next(
        (name for name, value in variables.items() if isinstance(value, Mapping) and value.keys() >= _FIELDS),
        None,
    )


def _session(path: Path, row: int, own: Mapping[str, Any], cohort: str) -> Log:
    odor, action, reward, sides = (np.ravel(own[name]).astype(int) for name in "sart")
    if not len(odor) == len(action) == len(reward) or odor.min() < 1 or action.min() < 0:
        raise ValueError(f"in row {row}, s, a and r differ in length or hold invalid codes")
    kinds = np.array(
        [f"{_CHOICES[side]}_{np.sum(sides[: i + 1] == side)}" for i, side in enumerate(sides)], dtype=object
    )
    columns: dict[str, Any] = {
        "trial_type": kinds[odor - 1],
        "stimulus": odor,
        "choice": _CHOICES[action],
        "outcome": np.select([action == 0, action == sides[odor - 1]], ["no_response", "correct"], "error"),
        "rewarded": reward > 0,
        "stage": f"set_size_{len(sides)}",
        "set_size": len(sides),
        "correct_side": _CHOICES[sides[odor - 1]],
    }
    columns |= {"correction": int(own["correction"])} if "correction" in own else {}
    settings = {}
    if "rt" in own:
        # The authors cut sessions at 1,000 trials but left rt whole. It is not a reaction time.
        rt = np.ravel(own["rt"]).astype(float)
        if len(rt) == len(odor) or len(rt) > len(odor) == 1000:
            columns["rt"] = rt[: len(odor)]
        if len(rt) != len(odor):
            settings["rt"] = rt.tolist()
    subject = {
        "id": str(own["animal"]),
        "species": "Mus musculus",
        "age": f"P{int(own['age'])}D",
        "sex": _SEX.get(cohort),
    }
    return Log(
        format="Chase et al. MATLAB",
        paths=[path],
        session_id=f"{path.stem}_{row}",
        trials=trial_table(*ordinal_times(len(odor)), columns),
        settings=settings,
        sequence=row,
        ordinal=True,
        task="odor_2afc",
        subject=subject | {"cohort": cohort or None, "group": _CONDITIONS.get(own.get("condition", 0))},
    )


def read_chase(path: Path, name: str, struct: Mapping[str, Any]) -> list[Log]:
    """One log per row. The sex is known only from the name of the struct or the file."""
    cohort = re.search(r"female|male|gdx", f"{name} {path.stem}".lower())
    if isinstance(struct["animal"], str):
        struct = {field: [value] for field, value in struct.items()}
    rows = (dict(zip(struct, values, strict=True)) for values in zip(*struct.values(), strict=True))
    return [_session(path, number, own, cohort[0] if cohort else "") for number, own in enumerate(rows, 1)]
