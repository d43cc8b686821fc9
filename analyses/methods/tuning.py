"""Each unit's time course, and how alike two populations are."""

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError, listing
from trialwise.session import Session

from ..conditions import identity, one_of
from ..groups import null_summary
from ..kernels.rates import dealt, reliability
from ..preparation import Population, Preparation
from ..registry import analysis
from ..result import Result, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEASURES = ("cka", "procrustes", "rsa")
MAX_COMPARED_STATES = 4000
_HALVINGS = 10


def peak_times(own: Population, means: np.ndarray, condition: str | None) -> np.ndarray:
    """When each unit is most active in one condition, by default the first."""
    index = own.conditions.index(one_of("sort_by", condition, own.conditions)) if condition else 0
    return own.times[means[index].argmax(axis=0)]


@analysis("Tuning in time", per_session=True)
def tuning(sessions: list[Session], *, prepare: Preparation, sort_by: str | None = None) -> Result:
    """Each unit's peak time and its reliability, the mean correlation between trials in its best condition.

    The maps are sorted on one half of the trials and show the other, so that noise draws no sequence.

    Parameters
    ----------
    sort_by
        The condition whose peaks order the units; by default the first.
    """
    prepare, tables, arrays = prepare.settled(sessions, 100), [], []
    for session in in_turn(sessions):
        own = prepare.load(session)
        means, first = own.means(), dealt(own.codes, 2, np.random.default_rng(0)) == 0
        values = {
            "unit": own.units,
            "peak_time": peak_times(own, means, sort_by),
            "peak": means.max(axis=(0, 1)),
        }
        values |= {
            "mean": own.rates.mean(axis=(0, 1), dtype=float),
            "reliability": reliability(own.rates, own.codes),
        }
        tables.append(pd.DataFrame(identity(session) | values))
        order, shown = (
            np.argsort(peak_times(own, own.means(first), sort_by), kind="stable"),
            own.means(~first),
        )
        low, high = np.nanmin(shown, axis=(0, 1)), np.nanmax(shown, axis=(0, 1))
        scaled = (shown - low) / np.where(high > low, high - low, 1)
        axes = {"condition": own.conditions, "time": own.times}
        maps = labelled(scaled[..., order], **axes, place=np.arange(len(order)))
        arrays.append(
            {
                "rate": labelled(means, **axes, unit=own.units),
                "map": maps,
                "order": labelled(own.units[order], place=maps["place"].data),
            }
        )
    return Result(pd.concat(tables, ignore_index=True), _draw_maps, arrays, dict(vars(prepare)))


def _draw_maps(result: Result, figure: "Figure") -> None:
    from ..figures import draw_image, panels

    maps = [(label, one) for label, own in result.examples().items() for one in own[0]["map"][:6]]
    for index, (axes, (label, one)) in enumerate(zip(panels(figure, len(maps)), maps, strict=True)):
        last = index % 3 == 2 or index == len(maps) - 1
        draw_image(axes, one.T, "Share of the unit's range" * last, vmin=0, vmax=1)
        axes.set(xlabel=f"Time from {result.parameters['align']} (s)", ylabel="Unit, by peak time")
        axes.set_title(f"{label}: {one['condition'].item()}")


def _means_and_halves(own: Population, seed: int) -> dict[str, np.ndarray]:
    """Per condition with two trials or more: its mean, then those of each random half, as (set, time, unit)."""
    rng = np.random.default_rng(seed)
    halves = [dealt(own.codes, 2, rng) for _ in range(_HALVINGS)]
    means = np.stack([own.means(), *(own.means(half == side) for half in halves for side in (0, 1))], axis=1)
    return {name: sets for name, sets in zip(own.conditions, means, strict=True) if np.isfinite(sets).all()}


def _likeness(a: np.ndarray, b: np.ndarray, shuffles: int, rng: np.random.Generator) -> pd.DataFrame:
    """Of two arrays (condition, set, time, unit)."""
    from ..kernels.geometry import Shape

    (n_conditions, n_sets, n_bins), halves = a.shape[:3], np.arange(1, a.shape[1])
    first, second = (
        [Shape(own[:, index].reshape(n_conditions * n_bins, -1)) for index in range(n_sets)] for own in (a, b)
    )
    value = first[0].likeness(second[0])
    # Opposite halves, so that two sessions of the same trials share no noise.
    across = np.mean(
        [
            first[i].likeness(second[j])
            for i, j in zip(halves, halves.reshape(-1, 2)[:, ::-1].ravel(), strict=True)
        ],
        axis=0,
    )
    alone = [
        np.mean([own[i].likeness(own[i + 1]) for i in halves[::2]], axis=0).clip(0) for own in (first, second)
    ]
    ceiling = np.sqrt(alone[0] * alone[1])
    shifts = rng.integers(n_bins, size=(shuffles, n_conditions, 1))
    orders = (np.arange(n_bins) + shifts) % n_bins + n_bins * np.arange(n_conditions)[:, None]
    null = (
        null_summary(value, np.array([first[0].likeness(second[0], order.ravel()) for order in orders]))
        if shuffles
        else {}
    )
    corrected = np.divide(across, ceiling, out=np.full(3, np.nan), where=ceiling > 0).clip(-1, 1)
    table = pd.DataFrame(
        {"value": value, "halves": across, "ceiling": ceiling, "corrected": corrected} | null, MEASURES
    )
    angles = table.columns.drop("p", errors="ignore")
    table.loc["procrustes", angles] = np.arccos(table.loc["procrustes", angles].clip(-1, 1))
    return table.rename_axis("measure").reset_index()


@analysis("Likeness of populations")
def compare(
    sessions: list[Session], *, prepare: Preparation, pairs: bool = False, shuffles: int = 100, seed: int = 0
) -> Result:
    """How alike each population is to the first, in the mean time courses of the conditions that they share.

    `cka` (linear) and `rsa` (the correlation of Euclidean distances) are 1 for the same geometry, and `procrustes`
    is an angle in radians that is 0. `halves` is the measure between halves of the two sessions' trials, and `ceiling`
    that between halves of the same session, which is the best that their noise allows. `corrected` is the one over
    the other, and sets `rank`, where 1 is the most alike.

    Parameters
    ----------
    pairs
        Compare every two sessions.
    shuffles
        Each turns every condition's time course round by a random amount, for `null` and `p`.
    seed
        For the halves and shuffles.
    """
    if len(sessions) < 2:
        raise TrialwiseError(f"{sessions[0].path}: a comparison needs two sessions or more.")
    prepare, rows = prepare.settled(sessions, 40), []
    means = [_means_and_halves(prepare.load(session), seed) for session in in_turn(sessions)]
    names = [identity(session) for session in in_turn(sessions)]
    for a, b in combinations(range(len(sessions)), 2) if pairs else ((0, b) for b in range(1, len(sessions))):
        if not (shared := sorted(means[a].keys() & means[b].keys())):
            raise TrialwiseError(
                f"{sessions[b].path}: it shares no condition of two trials with {sessions[a].path}. They have "
                f"{listing(means[b])}, and {listing(means[a])}. Choose another column with --by, or none."
            )
        first, second = (np.array([means[index][name] for name in shared]) for index in (a, b))
        if first[:, 0, :, 0].size > MAX_COMPARED_STATES:
            raise TrialwiseError(
                f"Conditions times bins may be {MAX_COMPARED_STATES:,} at most. Give a larger --bin-size."
            )
        labels = names[b] | {"reference": names[a]["subject"], "reference_session": names[a]["session"]}
        found = _likeness(first, second, max(shuffles, 0), np.random.default_rng(seed))
        rows.append(pd.DataFrame(labels | dict(found.items()) | {"n_conditions": len(shared)}))
    table = pd.concat(rows, ignore_index=True)
    signed = table[["corrected", "value"]].mul(np.where(table["measure"] == "procrustes", 1, -1), axis=0)
    ordered = table.loc[signed.sort_values(["corrected", "value"]).index]
    table["rank"] = ordered.groupby(["reference", "reference_session", "measure"]).cumcount() + 1
    return Result(table, _draw_likeness, parameters=dict(vars(prepare)), within=["measure"])


def _draw_likeness(result: Result, figure: "Figure") -> None:
    from ..figures import draw_points, panels

    table, palette, title = result.grouped()
    labels = ("Linear CKA", "Procrustes angle (rad)", "RSA (r)")
    for axes, measure, label in zip(panels(figure, 3), MEASURES, labels, strict=True):
        rows = table[table["measure"] == measure]
        draw_points(axes, rows, "label", "halves", palette)
        for name, style in (("ceiling", "--"), ("null", ":")):
            if name in rows:
                levels = rows.groupby("label")[name].mean()
                axes.hlines(
                    levels,
                    np.arange(len(levels)) - 0.4,
                    np.arange(len(levels)) + 0.4,
                    color="grey",
                    ls=style,
                    label=name,
                )
        axes.set(xlabel=title, ylabel=label)
    axes.legend()
    figure.suptitle(
        "Between halves of the trials, against " + listing(table["reference"].unique(), 3), fontsize="medium"
    )
