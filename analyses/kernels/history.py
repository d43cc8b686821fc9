"""What earlier trials say about the next: learning curves and the six regressions of Chase et al.

`trials` is (trial, 3) throughout: the stimulus from 0, the choice or -1 for none, and the reward.
"""

from typing import Any

import numpy as np


def _earlier(values: np.ndarray, stimuli: np.ndarray) -> np.ndarray:
    """The sum of `values` over the earlier trials of each trial's stimulus."""
    order = np.argsort(stimuli, kind="stable")
    before, out = np.cumsum(values[order]) - values[order], np.empty(len(values), values.dtype)
    out[order] = before - before[np.searchsorted(stimuli[order], stimuli[order])]
    return out


def presentation(trials: np.ndarray) -> np.ndarray:
    """How often each trial's stimulus has come before."""
    return _earlier(np.ones(len(trials), int), trials[:, 0])


def by_presentation(trials: np.ndarray, size: int, limit: int) -> np.ndarray:
    """The share rewarded in each run of `size` presentations of a stimulus, averaged over the stimuli that have it."""
    number, n_bins = presentation(trials), -(-limit // size)
    cells, count = (trials[:, 0] * n_bins + number // size)[number < limit], (trials[:, 0].max() + 1) * n_bins
    rewards, seen = (
        np.bincount(cells, own, count).reshape(-1, n_bins) for own in (trials[number < limit, 2], None)
    )
    with np.errstate(invalid="ignore"):
        return (rewards / np.maximum(seen, 1)).sum(axis=0) / (seen > 0).sum(axis=0)


def repeated(trials: np.ndarray, lag: int = 1) -> np.ndarray:
    """Whether the trial `lag` back had the same stimulus and a response."""
    return (
        (np.arange(len(trials)) >= lag)
        & (np.roll(trials[:, 1], lag) >= 0)
        & (np.roll(trials[:, 0], lag) == trials[:, 0])
    )


def designs(trials: np.ndarray) -> dict[int, tuple[np.ndarray, dict[str, np.ndarray]]]:
    """For each regression, the trials that it uses and its predictors on those."""
    stimulus, choice, reward = trials.T
    index, answered = np.arange(len(trials)), choice >= 0
    after = (index >= 1) & np.roll(answered, 1)
    r, w = repeated(trials).astype(float), np.roll(reward, 1) * after

    def build(
        rows: np.ndarray, ignored: int, standard: dict[str, Any], plain: dict[str, Any]
    ) -> tuple[np.ndarray, dict[str, Any]]:
        def z(values: np.ndarray) -> np.ndarray:
            own = values[rows] - values[rows].mean() if rows.any() else values[rows]
            return own / (np.sqrt(own @ own / max(len(own) - 1, 1)) or 1)

        history = np.log1p(_earlier(reward * (index >= ignored), stimulus))
        columns = {"intercept": np.ones(rows.sum())} | {name: z(values) for name, values in standard.items()}
        return rows, columns | {name: values[rows] for name, values in plain.items()} | {
            "history": z(history)
        }

    by_repeat = {"repeat_reward": r * (2 * w - 1), "norepeat_reward": (1 - r) * (2 * w - 1)}
    cells = {
        "repeat_reward": r * w,
        "repeat_noreward": r * (1 - w),
        "norepeat_reward": (1 - r) * w,
        "norepeat_noreward": (1 - r) * (1 - w) * after,
    }
    found = {
        1: build(answered & (index >= 2), 2, {"back1": r, "back2": repeated(trials, 2).astype(float)}, {}),
        2: build(answered & after, 0, {"repeat": r}, by_repeat),
        3: build(
            answered & after,
            0,
            {"reward": w},
            {"reward_repeat": w * (2 * r - 1), "noreward_repeat": (1 - w) * (2 * r - 1)},
        ),
        4: build(answered & (index >= 1), 1, cells, {}),
        5: build(answered & (index >= 1), 1, {"repeat": r, "reward": w}, {}),
        6: build(answered & after, 0, {"reward": w}, {"repeat": r} | by_repeat),
    }
    found[5][1]["reward_repeat"] = found[5][1]["repeat"] * found[5][1]["reward"]
    return found


def logistic(
    design: np.ndarray, y: np.ndarray, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, float, int, bool]:
    """Coefficients, which of them the data determine, the negative log likelihood, rank, and separation."""
    values, vectors = np.linalg.eigh(design.T @ design)
    basis = vectors[:, values > 1e-10 * values[-1]]
    x, signs = design @ basis, 2.0 * y - 1
    weights = np.zeros(basis.shape[1]) if start is None else start @ basis
    for _ in range(40):
        wrong = 1 / (1 + np.exp((signs * (x @ weights)).clip(-30, 30)))
        information, slope = (x.T * (wrong * (1 - wrong))) @ x, (signs * wrong) @ x
        step = np.linalg.solve(information + 1e-12 * np.eye(len(weights)), slope)
        weights += step / max(np.abs(step).max() / 4, 1)
        if slope @ step < 1e-9:
            break
    # Where the outcomes are separated, the information along some direction has gone to nothing.
    values, vectors = np.linalg.eigh(information)
    determined = np.square(basis @ vectors[:, values > 1e-6]).sum(axis=1) > 1 - 1e-6
    return (
        basis @ weights,
        determined,
        float(np.logaddexp(0, -signs * (x @ weights)).sum()),
        len(weights),
        bool(values[0] <= 1e-6),
    )


def regressions(trials: np.ndarray, wanted: list[int]) -> list[dict[str, Any]]:
    """Coefficients on each regression's own trials, and `aic` on the trials that all six share."""
    found, rows = designs(trials), []
    shared = np.all([kept for kept, _ in found.values()], axis=0)
    for number in wanted:
        kept, columns = found[number]
        row: dict[str, Any] = {"regression": number, "n_trials": int(kept.sum())}
        if shared.sum() < 2 * len(columns):
            rows.append(row | {"flag": "too few responses"})
            continue
        design, y = np.column_stack(list(columns.values())), trials[kept, 2]
        weights, determined, nll, rank, separated = logistic(design, y)
        _, _, shared_nll, shared_rank, _ = logistic(
            design[shared[kept]], y[shared[kept]], None if separated else weights
        )
        flags = ["separated"] * separated + ["rank deficient"] * (rank < len(columns))
        row |= {
            "flag": ", ".join(flags),
            "aic": 2 * (shared_nll + shared_rank),
            "aic_own_rows": 2 * (nll + len(columns)),
        }
        rows.append(row | dict(zip(columns, np.where(determined, weights, np.nan).tolist(), strict=True)))
    return rows
