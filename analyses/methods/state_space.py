"""The shape of a population's trajectories: their dimensions and their tangling."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError
from trialwise.session import Session

from ..conditions import identity, subject_fields
from ..kernels.rates import Components, dealt, principal_components, z_scored
from ..preparation import Population, Preparation
from ..registry import analysis
from ..result import Result, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TANGLED_STATES = 1_000_000


def _dimensions(found: Components) -> dict[str, Any]:
    return {
        "participation_ratio": found.participation_ratio,
        "variance_top3": found.shares[:3].sum(),
        "n_for_90": int(np.searchsorted(np.cumsum(found.shares), 0.9)) + 1,
    }


def _spectrum(labels: dict[str, Any], found: Components, count: int) -> pd.DataFrame:
    shares = found.shares[:count]
    columns = {
        "component": np.arange(len(shares)) + 1,
        "variance_explained": shares,
        "cumulative": np.cumsum(shares),
    }
    return pd.DataFrame(labels | columns)


def _trajectories(
    means: np.ndarray, space: Components, conditions: list[str], times: np.ndarray, count: int
) -> Any:
    scores = space.project(means, max(min(count, space.axes.shape[1]), 3))
    return labelled(scores, condition=conditions, time=times, component=np.arange(scores.shape[2]) + 1)


@analysis("Dimensionality")
def dimensionality(
    sessions: list[Session],
    *,
    prepare: Preparation,
    components: int = 10,
    average: bool = False,
    space: Path | None = None,
) -> Result:
    """The principal components of a population's states, and each condition's mean trajectory through them.

    The table has the participation ratio, the share of variance in the top three components, and the number that
    hold 90%. The table `components` has each one's share.

    Parameters
    ----------
    components
        How many to report.
    average
        Use the conditions' means, which leaves out most of the noise, in place of single trials.
    space
        Another session of the same subject and units, into whose components the trajectories are projected.
        `variance_in_space` is the share that its top three hold.
    """
    prepare, other = prepare.settled(sessions), None

    def states(own: Population) -> np.ndarray:
        return own.means() if average else own.rates

    if space is not None:
        with Session(getattr(space, "path", space)) as home:
            other, owner = prepare.load(home), home.subject
        shared = principal_components(states(other))
    rows, spectra, arrays = [], [], []
    for session in in_turn(sessions):
        if other and (session.subject != owner or not np.isin(other.units, session.units.index).all()):
            raise TrialwiseError(
                f"{session.path}: its units are not those of {other.session.path}. Use compare instead."
            )
        own = (replace(prepare, units=other.units.tolist(), reliability=None) if other else prepare).load(
            session
        )
        found = principal_components(states(own))
        row, used = own.labels | _dimensions(found), shared if other else found
        if other:
            if len(own.units) < len(other.units):
                raise TrialwiseError(
                    f"{session.path}: some units of {other.session.path} were not observed in it."
                )
            row["variance_in_space"] = (
                np.square(found.axes.T @ used.axes[:, :3]).sum(axis=1) * found.shares
            ).sum()
        rows.append(row)
        spectra.append(_spectrum(identity(session), found, components))
        axes = used.axes[:, :components]
        arrays.append(
            {
                "trajectories": _trajectories(own.means(), used, own.conditions, own.times, components),
                "loadings": labelled(axes, unit=own.units, axis=np.arange(axes.shape[1]) + 1),
            }
        )
    tables = {"components": pd.concat(spectra, ignore_index=True)}
    return Result(pd.DataFrame(rows), _draw_dimensions, arrays, dict(vars(prepare)), tables)


def _draw_dimensions(result: Result, figure: "Figure") -> None:
    from ..figures import draw_means, draw_points, draw_trajectories, panel_rows

    (table, palette, title), spectra = result.grouped(), result.grouped("components")[0]
    examples = {
        label: own[0]["trajectories"] for label, own in result.examples().items()
    } or result.shared_arrays
    grid = panel_rows(figure, 3, max(len(examples), 3))
    for index, (upper, lower) in enumerate(zip(grid[0], grid[1], strict=True)):
        for axes, component in ((upper, 2), (lower, 3)):
            if index < len(examples):
                draw_trajectories(axes, list(examples.values())[index], component, legend=axes is grid[0][0])
                upper.set_title(list(examples)[index])
            else:
                axes.remove()
    for label, rows in spectra.groupby("label"):
        draw_means(grid[2][0], rows, "component", "cumulative", palette[label])
    grid[2][0].set(xlabel="Components", ylabel="Share of variance", ylim=(0, 1.03))
    for axes, value, label in zip(
        grid[2][1:],
        ("variance_top3", "participation_ratio"),
        ("Variance in the top three", "Participation ratio"),
        strict=False,
    ):
        draw_points(axes, table, "label", value, palette)
        axes.set(xlabel=title, ylabel=label)
    for spare in grid[2][3:]:
        spare.remove()


@analysis("Pseudo-population")
def pseudo_population(
    sessions: list[Session], *, prepare: Preparation, splits: int = 4, group: str | None = None, seed: int = 0
) -> Result:
    """The units of several sessions as one population per group, with the dimensions of its condition means.

    Each unit is z-scored, and each session's trials are dealt into `splits` sets, which give a row each. Groups are
    thinned to the same number of units. The sets share their units, so they show the noise of trials, not of animals.
    `arrays` holds each group's rates and trajectories.

    Parameters
    ----------
    splits
        Only conditions with this many trials in every session are used.
    seed
        For the splits and the thinning.
    """
    if len(sessions) < 2 or splits < 1:
        raise TrialwiseError(
            f"{sessions[0].path}: a pseudo-population needs two sessions or more, and a split or more."
        )
    prepare, rng = prepare.settled(sessions, 40), np.random.default_rng(seed)
    names = subject_fields(sessions, [group])[group].astype(str) if group else ["pooled"] * len(sessions)
    parts: dict[str, list[dict[str, np.ndarray]]] = {}
    simulated: dict[str, bool] = {}
    for name, session in zip(names, in_turn(sessions), strict=True):
        if simulated.setdefault(name, bool(session.weights)) != bool(session.weights):
            raise TrialwiseError(
                "A network and a recording make no one population. Give them apart, or a --group that tells them apart."
            )
        own = prepare.load(session)
        own.rates, sets = z_scored(own.rates, (0, 1)), dealt(own.codes, splits, rng)
        means = np.stack([own.means(sets == index) for index in range(splits)], axis=1)
        parts.setdefault(name, []).append(
            {c: m for c, m in zip(own.conditions, means, strict=True) if np.isfinite(m).all()}
        )
    shared = sorted(set.intersection(*(set(part) for members in parts.values() for part in members)))
    if not shared:
        raise TrialwiseError(
            f"No condition has {splits} trials in every session. Lower splits, or choose another 'by'."
        )
    joined = {
        name: np.concatenate([[p[c] for c in shared] for p in members], axis=3)
        for name, members in parts.items()
    }
    count = min(rates.shape[3] for rates in joined.values())
    rows, spectra, arrays, rates_of = [], [], {}, {}
    for name, rates in joined.items():
        rates = rates[..., np.sort(rng.choice(rates.shape[3], count, replace=False))]
        for index in range(splits):
            found, labels = (
                principal_components(rates[:, index]),
                {"subject": name, "session": f"split {index + 1}"},
            )
            labels |= {group: name} if group else {}
            rows.append(labels | {"n_units": count} | _dimensions(found))
            spectra.append(_spectrum(labels, found, 10))
        arrays[f"{name}/trajectories"] = _trajectories(
            rates.mean(axis=1), principal_components(rates), shared, own.times, 3
        )
        rates_of[f"{name}/rates"] = labelled(
            rates, condition=shared, split=range(splits), time=own.times, unit=range(count)
        )
    tables = {"components": pd.concat(spectra, ignore_index=True)}

    def draw(result: Result, figure: "Figure") -> None:
        shown = {name.rpartition("/")[0]: array for name, array in arrays.items()}
        _draw_dimensions(replace(result, shared_arrays=shown, parameters={"group": "subject"}), figure)

    return Result(pd.DataFrame(rows), draw, [], dict(vars(prepare)), tables, shared_arrays=arrays | rates_of)


@analysis("Tangling", in_brief={"trials": 100})
def tangling(
    sessions: list[Session],
    *,
    prepare: Preparation,
    components: int | None = None,
    average: bool = False,
    trials: int | None = None,
    epsilon: float = 0.1,
) -> Result:
    """How far similar states lead in different directions: the mean of Q(t) of Russo et al., in 1/s².

    Q(t) is the largest squared difference in velocity from any other state, over their squared distance plus ε. It
    grows with the number of trials and with noise, so compare sessions at equal `trials` and smoothing.

    Parameters
    ----------
    components
        Use this many principal components, or 0 for all units. The default is 8 for smoothed activity, else 0.
    average
        Use the conditions' means in place of single trials.
    trials
        Use only this many, from the first.
    epsilon
        ε, as a share of the mean squared norm of the states.
    """
    from ..kernels import geometry

    prepare = prepare.settled(sessions)
    components = 8 * bool(prepare.smooth) if components is None else components
    if epsilon <= 0 or components < 0 or (trials is not None and trials < 1):
        raise TrialwiseError("epsilon must be above 0, components 0 or more, and trials 1 or more.")
    rows, by_trial, arrays = [], [], []
    for session in in_turn(sessions):
        own = prepare.load(session)
        present = np.unique(own.codes[:trials])
        states = own.means(slice(trials))[present] if average else own.rates[:trials]
        if states[..., 0].size > MAX_TANGLED_STATES:
            raise TrialwiseError(
                f"{session.path}: there are over {MAX_TANGLED_STATES:,} states. Give --trials, --average or "
                "longer bins."
            )
        states = principal_components(states).project(states, components) if components else states
        unbroken = not (average or prepare.smooth or prepare.normalize == "trial")
        known = np.ones(states.shape[:2], dtype=bool)
        known[:, 0] = own.continues(prepare.span)[:trials] if unbroken else False
        flat, later = states.reshape(-1, states.shape[2]), np.flatnonzero(known)
        scale = epsilon * np.einsum("ij,ij->i", flat, flat).mean(dtype=float)
        q = np.full(known.shape, np.nan)
        flat = np.subtract(flat, flat.mean(axis=0, dtype=float), out=np.empty(flat.shape, np.float32))
        velocities, flat = (flat[later] - flat[later - 1]) / prepare.bin_size, flat[later]
        q[known] = geometry.tangling(flat, velocities, scale)
        rows.append(
            own.labels
            | {
                "n_trials": len(own.codes[:trials]),
                "tangling": np.nanmean(q),
                "percentile_90": np.nanquantile(q, 0.9),
            }
        )
        names = np.array(own.conditions)[present if average else own.codes[:trials]]
        index: dict[str, Any] = {"condition": names} if average else {"trial": own.trials.index[:trials]}
        by_trial.append(
            pd.DataFrame(identity(session) | index | {"condition": names, "tangling": np.nanmean(q, axis=1)})
        )
        arrays.append({"q": labelled(q, **index, time=own.times)})
    chosen = vars(prepare) | {"components": components}
    return Result(
        pd.DataFrame(rows), _draw_tangling, arrays, chosen, {"trials": pd.concat(by_trial, ignore_index=True)}
    )


def _draw_tangling(result: Result, figure: "Figure") -> None:
    from ..figures import draw_points, panels, shared_legend

    (table, palette, title), (course, means) = result.grouped(), panels(figure, 2)
    for label, own in result.examples(len(palette)).items():
        q = np.concatenate([arrays["q"].data for arrays in own])[:, 1:]
        course.plot(own[0]["q"]["time"][1:], q.mean(axis=0), color=palette[label], linewidth=1)
    course.set(xlabel=f"Time from {result.parameters['align']} (s)", ylabel="Mean Q (1/s²)", ylim=(0, None))
    draw_points(means, table, "label", "tangling", palette)
    means.set(xlabel=title, ylabel="Tangling (1/s²)", ylim=(0, None))
    shared_legend(figure, palette, title)
