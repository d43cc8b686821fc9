"""What a linear decoder can read from a population: the time in the trial, or any trial column."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError, listing, warn
from trialwise.session import Session

from ..conditions import ALL, identity
from ..groups import null_summary
from ..kernels.rates import dealt, reliability
from ..preparation import Population, Preparation
from ..registry import analysis
from ..result import Result, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_TRIALS = 3


def _loaded(
    session: Session, prepare: Preparation
) -> tuple[Population, Callable[[np.ndarray], np.ndarray] | None]:
    """The population with nothing fitted on it yet, and a function that selects units from training trials."""
    own = replace(prepare, reliability=None, normalize=prepare.normalize.replace("unit", "none")).load(
        session
    )
    if (least := prepare.reliability) is None:
        return own, None
    return own, lambda train: reliability(own.rates[train], own.codes[train]) > least


def _check(folds: int, shuffles: int, shrinkage: float) -> None:
    if folds < 2 or shuffles < 0 or not 0 <= shrinkage <= 1:
        raise TrialwiseError("folds must be 2 or more, shuffles 0 or more, and shrinkage between 0 and 1.")


def _decoders(own: Population) -> dict[str, Any]:
    """The conditions that each decoder is trained on."""
    counts, each = np.bincount(own.codes), np.eye(len(own.conditions), dtype=bool)
    if counts.sum() < _LEAST_TRIALS:
        raise TrialwiseError(f"{own.session.path}: decoding needs at least {_LEAST_TRIALS} trials.")
    if few := [name for name, count in zip(own.conditions, counts, strict=True) if count < _LEAST_TRIALS]:
        warn(
            f"{own.session.path}: no decoder is trained on {listing(few)}, with under {_LEAST_TRIALS} trials."
        )
    return {name: row for name, row in zip(own.conditions, each, strict=True) if name not in few} | {
        ALL: each.any(axis=0)
    }


@analysis("Decoding of time")
def decode_time(
    sessions: list[Session],
    *,
    prepare: Preparation,
    resolution: float | None = None,
    circular: bool | None = None,
    folds: int = 10,
    shrinkage: float = 0,
    shuffles: int = 0,
    seed: int = 0,
) -> Result:
    """The time in the trial, read from each bin by linear discriminant analysis, within and across trial types.

    A decoder is trained on each type, and one on all. `error` is the mean squared error in s² on held-out trials, and
    `chance` that of guessing. The summary has each session's means within and across types.

    Parameters
    ----------
    resolution
        Seconds per class, in whole bins. The default gives about 20 classes.
    circular
        Whether the window's end is next to its start. By default it is if the trials' windows touch.
    folds
        Each is a run of consecutive trials.
    shrinkage
        From 0 to 1. It helps where units outnumber samples.
    shuffles
        Refits with each trial's times turned round by a random amount, which give `null` and `p`.
    seed
        For the shuffles.
    """
    from ..kernels.lda import TimeDecoder

    _check(folds, shuffles, shrinkage)
    prepare = prepare.settled(sessions)
    assert prepare.bin_size and prepare.window
    size = max(round((resolution or prepare.span / 20) / prepare.bin_size), 1)
    step, n_classes = size * prepare.bin_size, round(prepare.span / prepare.bin_size) // size
    if not 2 <= n_classes <= 1000:
        raise TrialwiseError(
            f"A resolution of {step:g} s must give 2 to 1,000 classes in the window {prepare.window}."
        )
    if circular is None:
        gaps = [np.diff(session.times(str(prepare.align))) for session in in_turn(sessions)]
        circular = all(len(own) and np.isclose(np.median(own), n_classes * step) for own in gaps)
    lags = np.abs(np.arange(n_classes) - np.arange(n_classes)[:, None])
    # The last column is for the bins that no decoder could be fitted for.
    costs = np.c_[
        (step * (np.minimum(lags, n_classes - lags) if circular else lags)) ** 2, np.full(n_classes, np.nan)
    ]
    truth, times = (
        np.arange(n_classes * size) // size,
        prepare.window[0] + step * (np.arange(n_classes) + 0.5),
    )
    tables, by_trial, arrays = [], [], []
    for session in in_turn(sessions):
        own, reliable = _loaded(session, prepare)
        decoders, count, rng = _decoders(own), len(own.codes), np.random.default_rng(seed)
        fold_of = np.repeat(range(folds), list(map(len, np.array_split(own.codes, folds))))
        trained_on = np.array(list(decoders.values()))
        decoder = TimeDecoder(
            own.rates[:, : len(truth)], size, own.codes, fold_of, trained_on, shrinkage, reliable
        )
        predicted = decoder.predict()
        errors = [costs[truth, predicted].mean(axis=2)]
        for shifts in rng.integers(n_classes, size=(shuffles, count)):
            errors.append(costs[(truth + shifts[:, None]) % n_classes, decoder.predict(shifts)].mean(axis=2))
        cells = pd.MultiIndex.from_product([list(decoders), own.conditions], names=["train", "test"])
        means = (
            pd.DataFrame(np.concatenate(errors).T)
            .groupby(own.codes)
            .mean()
            .to_numpy()
            .T.reshape(len(errors), -1)
        )
        table = pd.DataFrame(identity(session) | dict(cells.to_frame(index=False).items()))
        table["context"] = np.where(
            table["train"] == table["test"], "within", np.where(table["train"] == ALL, ALL, "across")
        )
        counts = {"n_units": len(own.units), "n_trials": np.tile(np.bincount(own.codes), len(decoders))}
        null = null_summary(means[0], means[1:], lower=True) if shuffles else {}
        tables.append(table.assign(error=means[0], chance=costs[:, :-1].mean(), **null, **counts))
        trials = table.iloc[(np.arange(len(decoders))[:, None] * len(own.conditions) + own.codes).ravel()]
        known = {
            "trial": own.trials.index,
            "outcome": own.trials.get("outcome", pd.Series("", own.trials.index)),
        }
        by_trial.append(
            trials.assign(**{k: np.tile(v, len(decoders)) for k, v in known.items()}, error=errors[0].ravel())
        )
        confusion = _confusion(predicted, truth, own.codes, n_classes)
        axes = {"train": list(decoders), "test": own.conditions}
        arrays.append(
            {
                "confusion": labelled(confusion, **axes, actual=times, decoded=times),
                "predicted": labelled(
                    np.r_[times, np.nan][predicted],
                    train=list(decoders),
                    trial=own.trials.index,
                    time=own.times[: len(truth)],
                ),
            }
        )
    table, trials = pd.concat(tables, ignore_index=True), pd.concat(by_trial, ignore_index=True)
    keys = ["subject", "session"]
    summary = table.pivot_table("error", keys, "context", sort=False).reindex(columns=["within", "across"])
    extra = {
        "summary": summary.assign(difference=summary["across"] - summary["within"])
        .rename_axis(columns=None)
        .reset_index(),
        "trials": trials,
        "outcomes": trials.groupby([*keys, "context", "outcome"])["error"]
        .agg(error="mean", n="count")
        .reset_index(),
    }
    chosen = vars(prepare) | {"resolution": step, "circular": circular}
    return Result(table, _draw_time, arrays, chosen, extra, within=["context"])


def _confusion(predicted: np.ndarray, truth: np.ndarray, codes: np.ndarray, n_classes: int) -> np.ndarray:
    """(train, test, actual, decoded), as shares of each actual class."""
    shape = (len(predicted), codes.max() + 1, n_classes, n_classes + 1)
    cells = np.ravel_multi_index(
        (np.arange(shape[0])[:, None, None], codes[:, None], truth, predicted), shape, "wrap"
    )
    counts = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape)[..., :-1]
    return counts / np.maximum(counts.sum(axis=3, keepdims=True), 1)


def _draw_time(result: Result, figure: "Figure") -> None:
    from ..figures import draw_image, draw_points, panel_rows, shared_legend

    table, palette, title = result.grouped()
    examples = result.examples()
    grid = panel_rows(figure, len(examples) + 1)
    for row, (label, own) in zip(grid, examples.items(), strict=False):
        train = own[0]["confusion"]["train"].data[0]
        for index, axes in enumerate(row):
            if index >= own[0]["confusion"].sizes["test"]:
                axes.remove()
                continue
            cell: dict[str, Any] = {"train": train, "test": own[0]["confusion"]["test"].data[index]}
            alike: Any = [
                a["confusion"].sel(cell) for a in own if all(v in a["confusion"][k] for k, v in cell.items())
            ]
            draw_image(
                axes,
                sum(alike[1:], alike[0]).T / len(alike),
                "Share of bins" * (axes is row[-1]),
                vmin=0,
                vmax=1,
                origin="lower",
            )
            axes.set(
                xlabel="Actual time (s)",
                ylabel="Decoded time (s)",
                title=f"{label}: {train} → {cell['test']}",
            )
    outcomes = result.grouped("outcomes")[0]
    outcomes = outcomes[
        outcomes["context"] == ("across" if (table["context"] == "across").any() else "within")
    ]
    pairs = table[table["context"] != ALL].assign(pair=table["train"] + "→" + table["test"])
    titles = (
        "Within and across types",
        "By trained and tested type",
        f"By outcome, {outcomes['context'].iloc[0]} types",
    )
    for axes, rows, x, name in zip(
        grid[-1], (table, pairs, outcomes), ("context", "pair", "outcome"), titles, strict=True
    ):
        draw_points(axes, rows, x, "error", palette)
        axes.axhline(table["chance"].iloc[0], color="grey", linestyle=":", label="chance")
        axes.set(ylabel="Error (s²); chance dotted", title=name, ylim=(0, None))
    shared_legend(figure, palette, title)


@analysis("Decoding of a trial column")
def decode(
    sessions: list[Session],
    *,
    prepare: Preparation,
    column: str | None = None,
    folds: int = 5,
    shrinkage: float = 0.5,
    shuffles: int = 0,
    seed: int = 0,
) -> Result:
    """A trial column, read from each time bin by linear discriminant analysis.

    `accuracy` is on held-out trials, with every class weighing the same. Classes of under three trials are left out.

    Parameters
    ----------
    column
        The default is `by`, else choice.
    folds
        Each has an equal share of every class.
    shrinkage
        From 0 to 1, towards independent units. The units are z-scored on the training trials.
    shuffles
        Refits with the labels shuffled, which give `null` and `p`. Labels that come in long blocks, such as a prior,
        need the test of `gam` instead.
    seed
        For the folds and shuffles.
    """
    from ..kernels.lda import predict_labels

    _check(folds, shuffles, shrinkage)
    prepare = replace(prepare, smooth=prepare.smooth or 0).settled(sessions, 20)
    prepare = replace(prepare, by=column or ("choice" if prepare.by == "none" else prepare.by))
    tables = []
    for session in in_turn(sessions):
        (own, reliable), rng = _loaded(session, prepare), np.random.default_rng(seed)
        usable = (np.bincount(own.codes) >= _LEAST_TRIALS) & ~np.isin(own.conditions, ["", "nan"])
        if usable.sum() < 2:
            raise TrialwiseError(
                f"{session.path}: '{prepare.by}' needs two values with {_LEAST_TRIALS} trials or more each."
            )
        rows = np.flatnonzero(usable[own.codes])
        codes = np.unique(own.codes[rows], return_inverse=True)[1]
        fold_of = dealt(codes, folds, rng)
        labels = np.tile(codes, (shuffles + 1, 1))
        for tested in (fold_of == fold for fold in np.unique(fold_of)):
            labels[1:, tested] = rng.permuted(labels[1:, tested], axis=1)
        accuracy, weights = np.zeros((shuffles + 1, len(own.times))), 1 / np.bincount(codes) / usable.sum()
        for tested in (fold_of == fold for fold in np.unique(fold_of)):
            units = reliable(rows[~tested]) if reliable else slice(None)
            for index in range(len(own.times)):
                right = (
                    predict_labels(own.rates[rows, index][:, units], labels, tested, shrinkage)
                    == labels[:, tested]
                )
                accuracy[:, index] += (right * weights[labels[:, tested]]).sum(axis=1)
        null = null_summary(accuracy[0], accuracy[1:]) if shuffles else {}
        values = {"time": own.times, "accuracy": accuracy[0], "chance": 1 / usable.sum()} | null
        tables.append(
            pd.DataFrame(identity(session) | values | {"n_units": len(own.units), "n_trials": len(rows)})
        )
    chosen = vars(prepare) | {"column": prepare.by}
    return Result(pd.concat(tables, ignore_index=True), _draw_column, parameters=chosen, within=["time"])


def _draw_column(result: Result, figure: "Figure") -> None:
    from ..figures import draw_means, shared_legend

    (table, palette, title), axes = result.grouped(), figure.subplots()
    for label, rows in table.groupby("label"):
        draw_means(axes, rows, "time", "accuracy", palette[label])
        axes.axhline(rows["chance"].mean(), color="grey", linestyle=":")
    axes.set(
        xlabel=f"Time from {result.parameters['align']} (s)",
        ylabel="Balanced accuracy; chance dotted",
        ylim=(0, 1.03),
    )
    axes.set_title(f"Decoding {result.parameters['column']}")
    shared_legend(figure, palette, title)
