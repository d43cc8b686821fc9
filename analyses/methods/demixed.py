"""`dpca`: population activity split by what it depends on."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError, listing, warn
from trialwise.labels import as_text
from trialwise.session import Session
from trialwise.task import NO_CHOICE

from ..conditions import identity
from ..kernels import demixing
from ..preparation import Population, Preparation, task_timing
from ..regions import macro_area, regions_of
from ..registry import analysis
from ..result import Result, labelled
from ..slow import Courses, courses, is_slow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_UNITS, _MAX_CELLS = 10, 500


def _levels(values: pd.Series, quantiles: int) -> tuple[np.ndarray, list[str]]:
    """Numbers of over twice `quantiles` values are cut into that many equal parts. No response is left out."""
    if values.dtype.kind in "iuf" and values.nunique() > 2 * quantiles:
        parts = (values.rank(method="first") - 1) * quantiles // values.count()
        return parts.fillna(-1).to_numpy(int), [f"Q{index + 1}" for index in range(quantiles)]
    codes, labels = pd.factorize(
        values.mask(values.isin(["", NO_CHOICE]) & (values.nunique() > 2) | (values == "")), sort=True
    )
    return codes, list(as_text(labels))


def _null(
    own: Population,
    products: np.ndarray,
    name: str,
    axis: int,
    levels: np.ndarray,
    shape: tuple[int, ...],
    shuffles: int,
    seed: int,
) -> tuple[np.ndarray, Courses]:
    """The parts' sums of squares (draw, part) with one factor redrawn, of which the first draw is the real one."""
    column, rng = own.session.trials[name], np.random.default_rng(seed)
    if is_slow(column):
        found = courses(
            own.session, name, column, own.session.trials.index.get_indexer(own.trials.index), shuffles, seed
        )
        draws = [
            _levels(pd.Series(values), shape[axis])[0].clip(max=shape[axis] - 1) for values in found.values
        ]
    else:
        found, draws = Courses(np.empty(0), slice(None), False), [levels[axis]]
        strata = (
            np.ravel_multi_index(tuple(np.delete(levels, axis, 0) + 1), np.delete(shape, axis) + 1)
            if len(shape) > 1
            else 0 * levels[0]
        )
        for _ in range(shuffles):
            draws.append(np.empty_like(levels[axis]))
            draws[-1][np.argsort(strata, kind="stable")] = levels[axis][
                np.lexsort((rng.random(len(strata)), strata))
            ]
    parts, others, inner = (
        np.array(list(demixing.projectors(shape).values())),
        np.delete(levels, axis, 0)[:, found.kept],
        products[found.kept, found.kept],
    )
    return demixing.part_squares(
        inner, [np.insert(others, axis, draw, 0) for draw in draws], shape, parts
    ), found


def _demix(
    own: Population,
    names: list[str],
    quantiles: int,
    count: int,
    regulariser: float | None,
    shuffles: int,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    codes, labels = zip(
        *(_levels(own.session.column(name).loc[own.trials.index], quantiles) for name in names), strict=True
    )
    levels, shape = np.array(codes), tuple(map(len, labels))
    n_empty = int(np.prod(shape)) - len(np.unique(levels[:, (levels >= 0).all(axis=0)], axis=1).T)
    if min(shape) < 2 or np.prod(shape) > _MAX_CELLS or 4 * n_empty > np.prod(shape):
        raise TrialwiseError(
            f"{own.session.path}: {listing(names)} have {listing(shape)} levels, with {n_empty} empty cells. "
            "Each needs "
            f"two, and of at most {_MAX_CELLS} cells a quarter may be empty."
        )
    if regulariser is None:
        regulariser = demixing.choose_regulariser(
            own.rates, levels, shape, count, np.random.default_rng(seed)
        )
    found, subsets = (
        demixing.demix(own.rates, levels, shape, regulariser, count),
        list(demixing.projectors(shape)),
    )
    flat = (own.rates - own.rates.mean(axis=0)).reshape(len(own.rates), -1)
    products, titles = (
        (flat @ flat.T).astype(float),
        [" x ".join(names[axis] for axis in subset) or "time" for subset in subsets],
    )
    nulls = (
        [_null(own, products, name, axis, levels, shape, shuffles, seed) for axis, name in enumerate(names)]
        if shuffles
        else []
    )
    rows = []
    for index, subset in enumerate(subsets):
        row = {"part": titles[index], "variance": found["shares"][index], "null": np.nan, "p": np.nan}
        if subset and nulls:
            squares, test = nulls[subset[0]][0][:, index], nulls[subset[0]][1]
            row |= {"null": row["variance"] * squares[1:].mean() / squares[0], "p": float(test.p(squares))}
        row["of_top_components"] = found["variance"][found["part"] == index].sum() / found["pca_share"]
        rows.append(row | {"regulariser": regulariser, "n_empty_cells": n_empty, "n_units": len(own.units)})
    numbers = np.arange(len(found["part"])) + 1
    components = {
        "component": numbers,
        "part": np.take(titles, found["part"]),
        "variance": found["variance"],
        "cumulative": found["cumulative"],
    }
    cells = [", ".join(cell) for cell in pd.MultiIndex.from_product(labels)]
    arrays = {
        name: labelled(found[name], unit=own.units, component=numbers) for name in ("encoders", "decoders")
    }
    arrays["scores"] = labelled(
        found["scores"].reshape(len(cells), len(own.times), -1),
        condition=cells,
        time=own.times,
        component=numbers,
    )
    return pd.DataFrame(rows), pd.DataFrame(components), arrays


@analysis("Demixed components", per_session=True)
def dpca(
    sessions: list[Session],
    *,
    prepare: Preparation,
    factors: list[str] | None = None,
    quantiles: int = 5,
    components: int = 10,
    regulariser: float | None = None,
    per_region: bool = False,
    shuffles: int = 200,
    seed: int = 0,
) -> Result:
    """Demixed principal components, and the share of the condition means' variance in time and in each factor.

    `null` is the share with the factor redrawn, by pseudo-sessions if it is slow and else by shuffling within the other
    factors' levels. `of_top_components` is the part's share of the leading components, over that of as many ordinary
    ones. An empty cell gets the sum of the main effects.

    Parameters
    ----------
    factors
        Trial columns. The default is the saved prior, else the imposed one, and choice for biased_blocks, and else
        `by`.
    quantiles
        The number of equal parts into which a continuous column is cut.
    components
        How many to keep.
    regulariser
        λ of Kobak et al.; by default it is cross-validated.
    per_region
        Demix each region of ten units or more on its own.
    shuffles
        Draws of the null.
    """
    from ..encoding.terms import is_biased_blocks, subjective_prior

    if quantiles < 2 or components < 1 or shuffles < 0 or (regulariser or 0) < 0:
        raise TrialwiseError("quantiles must be 2 or more, components 1 or more, and the others 0 or more.")
    prepare, arrays = task_timing(prepare, sessions).settled(sessions, 100), []
    tables: tuple[list[pd.DataFrame], ...] = [], []
    for session in in_turn(sessions):
        usual = (
            [subjective_prior(session) or "prior", "choice"]
            if is_biased_blocks(session)
            else [prepare.by or "none"]
        )
        names = list(dict.fromkeys(name for text in factors or usual for name in text.split(",")))
        own = replace(prepare, by="none").load(session)
        found: dict[str, Any] = {}
        regions = regions_of(session)[own.units].to_numpy() if per_region else np.full(len(own.units), "")
        for region in (
            name for name in np.unique(regions) if not per_region or (regions == name).sum() >= _LEAST_UNITS
        ):
            part = replace(own, rates=own.rates[..., regions == region], units=own.units[regions == region])
            *both, more = _demix(
                part,
                ["choice"] if names == ["none"] else names,
                quantiles,
                components,
                regulariser,
                shuffles,
                seed,
            )
            labels = identity(session) | (
                {"region": region, "area": macro_area(region)} if per_region else {}
            )
            for kept, rows in zip(tables, both, strict=True):
                kept.append(pd.DataFrame(labels | dict(rows.items())))
            found |= {f"{region} {name}".strip(): array for name, array in more.items()}
        if not found:
            warn(f"{session.path}: no region has {_LEAST_UNITS} units.")
        arrays.append(found)
    if not tables[0]:
        raise TrialwiseError(f"{sessions[0].path}: no region has {_LEAST_UNITS} units.")
    table, leading = (pd.concat(own, ignore_index=True) for own in tables)
    return Result(table, _draw, arrays, dict(vars(prepare)), {"components": leading}, within=["area", "part"])


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_points, panels, shared_legend

    (table, palette, title), leading = result.grouped(), result.tables["components"]
    scores = next(
        array for arrays in result.session_arrays for name, array in arrays.items() if name.endswith("scores")
    )
    firsts = leading[: scores.sizes["component"]].drop_duplicates("part")[:4]
    shares, *shown = panels(figure, 1 + ("area" in table) + len(firsts))
    draw_points(shares, table, "part", "variance", palette)
    shares.plot(table.groupby("part", sort=False)["null"].mean().to_numpy(), "_", color="grey", ms=24)
    shares.set(ylabel="Share of variance", title="The null is grey", ylim=(0, None))
    if "area" in table:
        draw_points(
            axes := shown.pop(0), table[table["part"] == table["part"].iloc[1]], "area", "variance", palette
        )
        axes.set(ylabel="Share of variance", title=table["part"].iloc[1])
    cells = [name.partition(", ") for name in scores["condition"].data]
    hues, styles = colours(cell[0] for cell in cells), list(dict.fromkeys(cell[2] for cell in cells))
    for axes, row in zip(shown, firsts.itertuples(), strict=True):
        for cell, values in zip(cells, scores.data[..., row.component - 1], strict=True):
            axes.plot(
                scores["time"],
                values,
                ["-", "--", ":", "-."][styles.index(cell[2]) % 4],
                color=hues[cell[0]],
                linewidth=1,
                label="".join(cell),
            )
        axes.set(
            xlabel=f"Time from {result.parameters['align']} (s)",
            ylabel=f"Component {row.component}",
            title=f"{row.part}, {row.variance:.0%}",
        )
    if len(cells) <= 12:
        shown[0].legend(fontsize=6, ncols=2)
    shared_legend(figure, palette, title)
