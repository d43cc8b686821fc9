"""The International Brain Laboratory's trial tables, in each of their layouts, as the shared columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from .labels import as_text, bare
from .task import NO_CHOICE

TASK = "biased_blocks"

# Each quantity by its names in ALF, in the two NWB layouts on DANDI, and in the rig's and the modellers' tables.
_NAMES = {
    "left": ("contrastLeft",),
    "right": ("contrastRight",),
    "percent": ("gabor_stimulus_contrast",),
    "contrast": ("contrast",),
    "side": ("gabor_stimulus_side", "position"),
    "wheel": ("mouse_wheel_choice", "choice", "response_side"),
    "reported": ("response_choice",),
    "reward": ("feedbackType", "is_mouse_rewarded", "trial_correct"),
    "prior": ("probabilityLeft", "stim_probability_left"),
    "stimulus_time": ("stimOn_times", "stim_on_time", "gabor_stimulus_onset_time"),
    "go_cue_time": ("goCue_times", "go_cue_time", "auditory_cue_time"),
    "movement_time": ("firstMovement_times", "first_movement_time", "wheel_movement_onset_time"),
    "response_time": ("response_times", "choice_registration_time", "response_time"),
    "feedback_time": ("feedback_times", "feedback_time"),
}
# +1 is the right. A clockwise turn of the wheel moves the stimulus to the right, and so reports the left.
_DIRECTIONS = {
    "left": -1,
    "right": 1,
    "clockwise": -1,
    "counter_clockwise": 1,
    "none": 0,
    "no_go": 0,
    "": np.nan,
}


def _columns_of(names: Iterable[Any]) -> dict[str, Any]:
    present = {bare(name): name for name in names}
    found = {
        role: [present[bare(n)] for n in spellings if bare(n) in present]
        for role, spellings in _NAMES.items()
    }
    return {role: columns[0] for role, columns in found.items() if columns}


def is_ibl(names: Iterable[Any]) -> bool:
    roles = _columns_of(names).keys()
    stimulus = (
        {"left", "right"} <= roles or {"percent", "side"} <= roles or {"contrast", "side", "prior"} <= roles
    )
    return stimulus and "reward" in roles and not roles.isdisjoint({"wheel", "reported"})


def _direction(values: pd.Series, sign: int) -> np.ndarray:
    if values.dtype.kind in "iuf":
        return sign * np.sign(values.to_numpy(dtype=float))
    texts = pd.Series(as_text(values)).str.lower().str.replace(r"[- ]|(?<=counter)(?=c)", "_", regex=True)
    if unknown := set(texts) - set(_DIRECTIONS):
        raise ValueError(f"its column '{values.name}' holds '{min(unknown)}', which is not a side")
    return texts.map(_DIRECTIONS).to_numpy(dtype=float)


def _stimulus(own: dict[str, pd.Series]) -> tuple[np.ndarray, np.ndarray]:
    """The side (-1, +1, or 0 if unknown) and contrast. A trial of zero contrast still has a side."""
    if "left" in own and "right" in own:
        left, right = (own[side].to_numpy(dtype=float) for side in ("left", "right"))
        return np.sign(np.nan_to_num(right, nan=-1) - np.nan_to_num(left, nan=-1)), np.fmax(left, right)
    contrast = own["percent"] / 100 if "percent" in own else own["contrast"]
    return np.nan_to_num(_direction(own["side"], 1)), np.abs(contrast.to_numpy(dtype=float))


def _sides(directions: np.ndarray, zero: str) -> np.ndarray:
    return np.array(["left", zero, "right", ""], dtype=object)[
        np.nan_to_num(directions, nan=2).astype(int) + 1
    ]


def shared_columns(trials: pd.DataFrame) -> tuple[dict[str, np.ndarray], list[str]]:
    """The shared columns of one session, and remarks. Raises ValueError if choices and rewards disagree.

    The layouts differ in the sign of the choice, and some files contradict their own layout. So the sign is
    verified: a choice of the stimulus's side must be the one that is rewarded.
    """
    own = {role: trials[name] for role, name in _columns_of(trials).items()}
    side, contrast = _stimulus(own)
    choice = _direction(own["reported"], 1) if "reported" in own else _direction(own["wheel"], -1)
    feedback, remarks = own["reward"].to_numpy(dtype=float), []
    rewarded = feedback > 0
    # Where errors are -1, a 0 means that feedback was withheld.
    telling = (np.abs(choice * side) == 1) & np.isfinite(feedback) & ((feedback != 0) | ~(feedback < 0).any())
    agreement = np.mean((choice == side)[telling] == rewarded[telling]) if telling.any() else 1.0
    if agreement < 0.1:
        choice = -choice
        remarks.append(
            "its choices have the opposite sign to its layout's, as the rewards show; they were turned round."
        )
    elif agreement < 0.9:
        best = max(agreement, 1 - agreement)
        raise ValueError(
            f"under either sign, its choices agree with the rewards on at most {best:.0%} of trials"
        )
    correct = np.where(side == 0, rewarded, choice == side)
    columns = {
        "trial_type": _sides(side, ""),
        "stimulus": side * contrast + 0.0,
        "choice": _sides(choice, NO_CHOICE),
        "outcome": np.select(
            [np.isnan(choice), choice == 0, correct], ["", "no_response", "correct"], "error"
        ).astype(object),
        "rewarded": rewarded,
        "contrast": contrast,
    }
    if "prior" in own:
        prior = columns["prior"] = own["prior"].to_numpy(dtype=float)
        columns["block"] = np.cumsum(np.diff(np.nan_to_num(prior), prepend=np.nan_to_num(prior[:1])) != 0)
    # Tables without an onset time use `response_time` for a duration.
    if "stimulus_time" in own or "go_cue_time" in own:
        columns |= {
            role: values.to_numpy(dtype=float) for role, values in own.items() if role.endswith("_time")
        }
    if {"response_time", "stimulus_time"} <= columns.keys():
        columns["reaction_time"] = columns["response_time"] - columns["stimulus_time"]
    return columns, remarks
