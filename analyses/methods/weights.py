"""What a network's recurrent weights say about it."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.cohort import by_subject, in_turn
from trialwise.errors import TrialwiseError
from trialwise.session import Session

from ..conditions import identity, subject_fields
from ..groups import null_summary
from ..kernels.rates import dealt
from ..preparation import Preparation
from ..registry import analysis
from ..result import Result, labelled
from .tuning import peak_times

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _recurrent(session: Session) -> np.ndarray:
    weights = session.weights.get("w_rec", np.empty(0))
    if weights.shape != (len(session.units),) * 2:
        raise TrialwiseError(
            f"{session.path}: the subject is not a network with recurrent weights w_rec (unit, unit)."
        )
    return weights


def _eigenvalues(session: Session) -> np.ndarray:
    from trialwise.simulation.rnn.eigenvalues import ranked_eigenvalues

    return ranked_eigenvalues(_recurrent(session))


@analysis("Eigenspectrum")
def eigenspectrum(sessions: list[Session]) -> Result:
    """The eigenvalues of a network's recurrent weights, ranked by their real and then their imaginary parts."""
    tables = []
    for session in in_turn(sessions):
        values = _eigenvalues(session)
        parts = {
            "rank": np.arange(len(values)) + 1,
            "real": values.real,
            "imag": values.imag,
            "modulus": np.abs(values),
        }
        tables.append(pd.DataFrame(identity(session) | parts))
    return Result(pd.concat(tables, ignore_index=True), _draw_spectrum, within=["rank"])


def _draw_spectrum(result: Result, figure: "Figure") -> None:
    from ..figures import panels

    (table, palette, _), circle = result.grouped(), np.exp(2j * np.pi * np.linspace(0, 1, 200))
    parts = list(table.groupby("label"))[:12]
    for axes, (label, rows) in zip(
        panels(figure, len(parts), height=2.8, sharex=True, sharey=True), parts, strict=True
    ):
        axes.plot(circle.real, circle.imag, "--", color="grey", linewidth=0.7)
        axes.plot(rows["real"], rows["imag"], ".", color=palette[label], ms=4, alpha=0.7)
        axes.set(xlabel="Real part", ylabel="Imaginary part", title=label, aspect="equal")


@analysis("Connectivity by peak time")
def connectivity(sessions: list[Session], *, prepare: Preparation, sort_by: str | None = None) -> Result:
    """A network's recurrent weights with its units in the order of their peaks, and the mean weight at each lag.

    `lag` is the receiving unit's place in that order less the sending unit's.

    Parameters
    ----------
    sort_by
        The condition whose peaks order the units; by default the first.
    """
    tables, arrays = [], []
    for session in in_turn(sessions):
        _recurrent(session)
    prepare = prepare.settled(sessions)
    for session in in_turn(sessions):
        own = prepare.load(session)
        order = np.argsort(peak_times(own, own.means(), sort_by), kind="stable")
        rows, places = session.units.index.get_indexer(own.units[order]), np.arange(len(order))
        weights, lags = _recurrent(session)[np.ix_(rows, rows)], np.arange(1 - len(order), len(order))
        tables.append(
            pd.DataFrame(
                identity(session) | {"lag": lags, "weight": [weights.diagonal(lag).mean() for lag in lags]}
            )
        )
        arrays.append(
            {
                "weights": labelled(weights, sender=places, receiver=places),
                "order": labelled(own.units[order], sender=places),
            }
        )
    return Result(
        pd.concat(tables, ignore_index=True), _draw_weights, arrays, dict(vars(prepare)), within=["lag"]
    )


def _draw_weights(result: Result, figure: "Figure") -> None:
    from ..figures import draw_image, draw_means, panels, shared_legend

    (table, palette, title), examples = result.grouped(), result.examples(5)
    *images, profile = panels(figure, len(examples) + 1, width=3.5, height=2.8)
    for axes, (label, own) in zip(images, examples.items(), strict=True):
        alike = [arrays["weights"] for arrays in own if arrays["weights"].shape == own[0]["weights"].shape]
        mean = sum(alike) / len(alike)
        limit = np.quantile(np.abs(mean), 0.99)
        draw_image(axes, mean, "Mean weight", cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(xlabel="To unit, by peak time", ylabel="From unit", title=label)
    for label, rows in table.groupby("label"):
        draw_means(profile, rows, "lag", "weight", palette[label])
    profile.set(xlabel="Lag (places)", ylabel="Mean weight")
    shared_legend(figure, palette, title)


@analysis("Training history from weights")
def classify_history(
    sessions: list[Session],
    *,
    group: str | None = None,
    eigenvalues: int = 4,
    shuffles: int = 1000,
    seed: int = 0,
) -> Result:
    """Each network's group, guessed from its leading eigenvalues by a random forest that was fitted without it.

    The forest has 100 trees of depth 4, and a fold holds out about one network of each group. Only a network's last
    session counts. The summary sets the accuracy, with every group weighing the same, against shuffled groups.

    Parameters
    ----------
    eigenvalues
        How many give their real and imaginary parts as features.
    shuffles
        Refits with the groups shuffled.
    seed
        For the folds, trees and shuffles.
    """
    from ..kernels.forest import forest_votes

    last, group, rng = (
        [own[-1] for own in by_subject(sessions).values()],
        group or "group",
        np.random.default_rng(seed),
    )
    spectra = [_eigenvalues(session) for session in in_turn(last)]
    count = min(max(eigenvalues, 1), *map(len, spectra))
    leading, table = np.array([values[:count] for values in spectra]).T, subject_fields(last, [group])
    codes, names = pd.factorize(table[group], sort=True)
    if len(names) < 2 or np.bincount(codes).min() < 2:
        raise TrialwiseError(
            f"{last[0].path}: the classifier needs two values of '{group}' with two networks or more each."
        )
    features = np.ascontiguousarray(np.r_[leading.real, leading.imag])
    orders, sizes = features.argsort(axis=1), np.bincount(codes)

    def guesses(labels: np.ndarray) -> np.ndarray:
        folds = dealt(labels, sizes.min(), rng)
        trained = [np.flatnonzero(folds != fold) for fold in folds]
        return np.array(
            [
                forest_votes(features, orders, labels, own, row, 100, 4, rng).argmax()
                for row, own in enumerate(trained)
            ]
        )

    def accuracy(labels: np.ndarray, guessed: np.ndarray) -> float:
        return float(np.round(((guessed == labels) / sizes[labels]).sum() / len(sizes), 12))

    guessed, shuffled = guesses(codes), (rng.permutation(codes) for _ in range(max(shuffles, 1)))
    null, score = (
        np.array([accuracy(labels, guesses(labels)) for labels in shuffled]),
        accuracy(codes, guessed),
    )
    table = table.assign(
        predicted=names[guessed], correct=guessed == codes, real_1=leading[0].real, imag_1=leading[0].imag
    )
    summary = pd.DataFrame([{"n": len(last), "accuracy": score} | null_summary(score, null)])
    arrays = {"null": labelled(null, shuffle=range(len(null)))}
    return Result(
        table, _draw_classes, parameters={"group": group}, tables={"summary": summary}, shared_arrays=arrays
    )


def _draw_classes(result: Result, figure: "Figure") -> None:
    from ..figures import panels, shared_legend

    (table, palette, title), (points, null) = result.grouped(), panels(figure, 2)
    for (label, right), rows in table.groupby(["label", "correct"]):
        points.plot(rows["real_1"], rows["imag_1"], "o" if right else "x", color=palette[label], ms=4)
    points.set(xlabel="Real part", ylabel="Imaginary part", title="First eigenvalue; crosses are errors")
    null.hist(result.arrays["null"], bins=25, range=(-0.02, 1.02), color="grey")
    null.axvline(result.tables["summary"]["accuracy"].item(), color="k")
    null.set(xlabel="Accuracy", ylabel="Shuffles", title=f"p = {result.tables['summary']['p'].item():.2g}")
    shared_legend(figure, palette, title)
