"""What Noel et al. build on saved models of units: maps of coding, tuning shapes, prediction errors and coupling."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, listing
from trialwise.session import Session

from ..conditions import one_of, subject_fields
from ..groups import describe
from ..kernels.rates import z_scored
from ..regions import macro_area
from ..registry import analysis
from ..result import Result, labelled
from ..storing import saved_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNIT = ["subject", "session", "unit"]
_BY_BLOCK = "--by prior --save-as"


@dataclass(frozen=True)
class Areas:
    """Which of the fitted units count, and how they are pooled.

    Parameters
    ----------
    level
        Pool the units by macro-area (area), or keep each region.
    min_r2
        The held-out pseudo-R² that a unit needs.
    min_units
        The number of such units that an area needs in every group.
    """

    level: str = "area"
    min_r2: float = 0.01
    min_units: int = 40


def _per_area(group: str | None) -> list[str]:
    return ["subject", *filter(None, [group]), "area"]


def fitted_units(
    sessions: list[Session], saved: str, areas: Areas, group: str | None, flags: str = "--save-as"
) -> pd.DataFrame:
    """The saved rows of the units that are fitted well enough, in areas where every group has `min_units` of them."""
    table = saved_table(sessions, saved, f"gam FILE... {flags} {saved}")
    if ("condition" in table) != (flags == _BY_BLOCK):
        raise TrialwiseError(
            f"{sessions[0].path}: '{saved}' is not from: trialwise analyze gam FILE... {flags} {saved}"
        )
    pooled, min_r2, min_units = (
        one_of("level", areas.level, ("area", "region")) == "area",
        areas.min_r2,
        areas.min_units,
    )
    names = table["region"].map(macro_area) if pooled else table["region"]
    table = table.assign(area=names.replace("", "unknown"))
    table = table[table["p"].notna() & (table.groupby(UNIT)["pseudo_r2"].transform("mean") >= min_r2)]
    table = table.merge(subject_fields(sessions, [group])) if group else table
    units = table.drop_duplicates(UNIT)
    counts = (
        pd.crosstab(units["area"], units[group] if group else "all").min(axis=1)
        if len(units)
        else pd.Series()
    )
    if not (counts >= min_units).any():
        raise TrialwiseError(
            f"{sessions[0].path}: no area has {min_units} units with a pseudo-R² of {min_r2:g} in every "
            "group; the most "
            f"is {max(counts, default=0)}. Lower --min-units or --min-r2."
        )
    return table[table["area"].map(counts) >= min_units]


def _of_term(table: pd.DataFrame, term: str | None) -> pd.DataFrame:
    known = table.loc[table["kind"] != "coupling", "term"].unique()
    usual = next(
        (name for name in known if name.startswith("prior_")), "prior" if "prior" in known else known[0]
    )
    return table[table["term"] == one_of("term", term or usual, known)]


def _by_area(table: pd.DataFrame, values: list[str], keys: list[str], group: str | None) -> pd.DataFrame:
    shared = [*filter(None, [group]), *keys]
    return (
        pd.concat({name: describe(table, name, shared) for name in values}, names=["measure", None])
        .reset_index(0)
        .reset_index(drop=True)
    )


@analysis("Coding by area")
def coding(
    sessions: list[Session],
    *,
    areas: Areas,
    term: str | None = None,
    saved: str = "gam",
    group: str | None = None,
) -> Result:
    """Each subject's share of units that are tuned to a term, and their mutual information, by brain area.

    `mi` is the mean over all fitted units in bits per second, and `mi_tuned` over the tuned ones.

    Parameters
    ----------
    term
        A term of the saved `gam`; by default the subjective prior.
    """
    rows = _of_term(fitted_units(sessions, saved, areas, group), term)
    parts = rows.assign(mi_tuned=rows["mi"].where(rows["significant"])).groupby(_per_area(group))
    table = parts.agg(
        n_units=("p", "size"),
        fraction_tuned=("significant", "mean"),
        mi=("mi", "mean"),
        mi_tuned=("mi_tuned", "mean"),
    ).reset_index()
    summary = _by_area(table, ["fraction_tuned", "mi"], ["area"], group)
    return Result(
        table,
        _draw_areas,
        parameters={"term": rows["term"].iloc[0]},
        tables={"summary": summary},
        within=["area"],
    )


def _draw_areas(result: Result, figure: "Figure") -> None:
    from ..figures import draw_points, panels, shared_legend

    table, palette, title = result.grouped()
    labels = {
        "fraction_tuned": "Share of units tuned",
        "mi": "Mutual information (bits/s)",
        "correlation": "Correlation of coupling between blocks",
    }
    shown = [name for name in labels if name in table]
    for axes, name in zip(panels(figure, len(shown), width=4), shown, strict=True):
        draw_points(axes, table, "area", name, palette)
        axes.set(xlabel="Area", ylabel=labels[name], title=result.parameters.get("term", ""))
    shared_legend(figure, palette, title)


def _shape_name(mean: np.ndarray) -> str:
    _, slope, bend = np.polynomial.legendre.legfit(np.linspace(-1, 1, len(mean)), mean, 2) * [
        0,
        3**-0.5,
        5**-0.5,
    ]
    return (
        ("rising" if slope > 0 else "falling") if abs(slope) > abs(bend) else "trough" if bend > 0 else "peak"
    )


@analysis("Shapes of tuning")
def tuning_shapes(
    sessions: list[Session],
    *,
    areas: Areas,
    term: str | None = None,
    clusters: int | None = None,
    saved: str = "gam",
    group: str | None = None,
    seed: int = 0,
) -> Result:
    """The z-scored curves of the units that are tuned to a smooth term, clustered by k-means and laid out by t-SNE.

    `shape` says whether a cluster's mean is rising, falling, a trough or a peak. The table `silhouettes` scores each
    number of clusters, and `shares` has each subject's share of each shape by area.

    Parameters
    ----------
    term
        A smooth term of the saved `gam`; by default the subjective prior.
    clusters
        By default the number from 2 to 10 with the best silhouette.
    """
    rows = _of_term(fitted_units(sessions, saved, areas, None), term).query(
        "significant and kind == 'smooth'"
    )
    if len(rows) < max(12, clusters or 0) or (clusters or 2) < 2:
        raise TrialwiseError(
            f"{sessions[0].path}: clustering needs 12 units that are tuned to a smooth term, not {len(rows)}, "
            "and two clusters."
        )
    from sklearn.cluster import KMeans
    from sklearn.manifold import TSNE
    from sklearn.metrics import silhouette_score

    curves = rows[[*UNIT, "term"]].merge(saved_table(sessions, saved, "gam", "curves"))
    shapes = z_scored(curves["value"].to_numpy().reshape(len(rows), -1), 1)
    fits = {
        k: KMeans(k, n_init=10, random_state=seed).fit_predict(shapes)
        for k in sorted({*range(2, 11), clusters or 2})
    }
    scores = pd.Series(
        {k: silhouette_score(shapes, own, sample_size=5000, random_state=seed) for k, own in fits.items()}
    )
    labels = fits[clusters or scores.idxmax()]
    means = pd.DataFrame(shapes).groupby(labels).mean().to_numpy()
    places = TSNE(perplexity=min(30, len(rows) / 3), random_state=seed).fit_transform(shapes)
    table = rows[[*UNIT, "area"]].assign(
        cluster=labels + 1,
        shape=np.array(list(map(_shape_name, means)))[labels],
        tsne_1=places[:, 0],
        tsne_2=places[:, 1],
    )
    shares = (
        pd.crosstab([table["subject"], table["area"]], table["shape"], normalize="index")
        .stack()
        .rename("share")
        .reset_index()
    )
    shares = (
        shares.merge(subject_fields(sessions, [group]).drop(columns="session").drop_duplicates("subject"))
        if group
        else shares
    )
    tables = {
        "summary": _by_area(shares, ["share"], ["shape"], group),
        "shares": shares,
        "silhouettes": scores.rename_axis("clusters").reset_index(name="silhouette"),
    }
    arrays = {
        "means": labelled(means, cluster=np.arange(len(means)) + 1, x=np.linspace(0, 1, shapes.shape[1]))
    }
    chosen = {"term": rows["term"].iloc[0], "clusters": len(means)}
    return Result(table.reset_index(drop=True), _draw_shapes, [], chosen, tables, ["area", "shape"], arrays)


def _draw_shapes(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_points, panel_rows, shared_legend

    (layout, scores), (curves, shares) = panel_rows(figure, 2, 2)
    means, (rows, palette, title) = result.arrays["means"], result.grouped("shares")
    for (cluster, colour), mean in zip(colours(means["cluster"].data).items(), means.data, strict=True):
        own = result.table[result.table["cluster"] == cluster]
        layout.plot(own["tsne_1"], own["tsne_2"], ".", color=colour, ms=3)
        curves.plot(means["x"], mean, color=colour)
    layout.set(xlabel="t-SNE 1", ylabel="t-SNE 2", title="Units, by cluster")
    curves.set(
        xlabel=f"{result.parameters['term']}, over its range",
        ylabel="Effect (z)",
        title="Each cluster's mean",
    )
    scores.plot(*result.tables["silhouettes"].to_numpy().T, "k.-")
    scores.set(xlabel="Clusters", ylabel="Silhouette")
    draw_points(shares, rows, "shape", "share", palette)
    shares.set(ylabel="Share of tuned units")
    shared_legend(figure, palette, title)


@analysis("Prediction errors")
def prediction_errors(
    sessions: list[Session],
    *,
    areas: Areas,
    saved: str = "gam_blocks",
    group: str | None = None,
) -> Result:
    """The mutual information of each stimulus's kernel in each block, from a `gam` that was fitted by prior.

    The table `surprise` has each subject's mean, over the stimuli, of what a stimulus gains in the block that
    disfavours its side. A rarer stimulus has a noisier kernel, which adds a little to that.
    """
    rows = fitted_units(sessions, saved, areas, group, _BY_BLOCK)
    stimulus = pd.to_numeric(rows["term"].str.extract(r"\[stimulus=(.*)\]")[0], errors="coerce")
    rows = rows.assign(stimulus=stimulus, prior=pd.to_numeric(rows["condition"], errors="coerce")).dropna(
        subset=["stimulus", "prior"]
    )
    if rows.empty:
        raise TrialwiseError(
            f"{sessions[0].path}: '{saved}' needs a kernel by stimulus, and a fit for each prior."
        )
    keys = _per_area(group)
    table = rows.groupby([*keys, "prior", "stimulus"])["mi"].mean().reset_index()
    sided = rows[rows["stimulus"] != 0].assign(unexpected=rows["stimulus"] * (rows["prior"] - 0.5) > 0)
    pairs = sided.pivot_table("mi", [*keys, "session", "unit", "stimulus"], "unexpected").reindex(
        columns=[False, True]
    )
    surprise = pairs.diff(axis=1).iloc[:, 1].groupby(keys).mean().reset_index(name="surprise")
    tables = {"summary": _by_area(surprise, ["surprise"], ["area"], group), "surprise": surprise}
    return Result(table, _draw_errors, tables=tables, within=["area", "prior", "stimulus"])


def _draw_errors(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_means, panel_rows, shared_legend

    table, group = result.table, result.parameters["group"]
    table = table.assign(
        label=table[group] if group else "", place=table["stimulus"].rank(method="dense").astype(int)
    )
    labels, areas, palette = (
        table["label"].unique()[:4],
        table["area"].unique()[:4],
        colours(sorted(table["prior"].unique())),
    )
    for label, row in zip(labels, panel_rows(figure, len(labels), len(areas)), strict=True):
        for area, axes in zip(areas, row, strict=True):
            for prior, own in table[(table["label"] == label) & (table["area"] == area)].groupby("prior"):
                draw_means(axes, own, "place", "mi", palette[prior])
            axes.set_xticks(
                sorted(table["place"].unique()),
                [f"{100 * value:.3g}" for value in sorted(table["stimulus"].unique())],
                rotation=90,
            )
            axes.set(xlabel="Stimulus (%)", ylabel="Mutual information (bits/s)", title=f"{area} {label}")
            axes.sharey(figure.axes[0])
    shared_legend(figure, palette, "P(left)")


@analysis("Stability of coupling")
def coupling_stability(
    sessions: list[Session],
    *,
    areas: Areas,
    saved: str = "gam_blocks",
    group: str | None = None,
) -> Result:
    """The correlation of each pair of units' coupling kernel between two blocks, from a `gam` that was fitted by prior.

    A pair counts if its kernel has a degree of freedom in both, since one that is shrunk to nothing has no shape.
    """
    rows, pair = fitted_units(sessions, saved, areas, group, _BY_BLOCK), [*UNIT, "term"]
    rows = rows[(rows["kind"] == "coupling") & (rows["edf"] >= 1)]
    rows = rows[rows.groupby(pair)["edf"].transform("size") == 2]
    if rows.empty:
        raise TrialwiseError(f"{sessions[0].path}: in '{saved}' no pair of units is coupled in both blocks.")
    keys = list(dict.fromkeys([*pair, "area", *filter(None, [group])]))
    curves = rows[[*keys, "condition"]].merge(saved_table(sessions, saved, "gam", "curves"))
    wide = curves.pivot_table("value", [*keys, "x"], "condition")
    centred = wide - wide.groupby(keys).transform("mean")
    squares = (centred**2).groupby(keys).sum().prod(axis=1)
    pairs = (centred.prod(axis=1).groupby(keys).sum() / np.sqrt(squares)).reset_index(name="correlation")
    table = (
        pairs.groupby(_per_area(group))["correlation"].agg(n_pairs="size", correlation="mean").reset_index()
    )
    return Result(
        table,
        _draw_areas,
        tables={"summary": _by_area(table, ["correlation"], ["area"], group), "pairs": pairs},
        within=["area"],
    )


@analysis("Hyper-prior and neural coding")
def prior_regression(
    sessions: list[Session],
    *,
    areas: Areas,
    features: list[str] | None = None,
    model: str = "exp_bias",
) -> Result:
    """The regression over subjects of α + β on z-scored neural features, from saved results.

    The features of each area are `fraction_tuned` and `mi` from gam, `surprise` from gam_blocks, and `variance` of the
    prior's part from a dpca per region, as far as they are saved. The summary has the coefficients, with Holm's
    correction, and the table `correlations` relates the features to each other.

    Parameters
    ----------
    features
        Such as FC_surprise; by default all that every subject has.
    model
        The saved prior_fit model whose α + β is explained.
    """
    from statsmodels.regression.linear_model import OLS

    from ..groups import holm

    fits = saved_table(sessions, "prior_fit", "prior-fit FILE... --save")
    if "alpha_plus_beta" not in fits or not (fits["model"] == model).any():
        raise TrialwiseError(f"{sessions[0].path}: the saved prior_fit has no α + β of a model {model}.")
    table = fits[fits["model"] == model].groupby("subject")[["alpha_plus_beta"]].mean()
    rules, names = vars(areas), set(sessions[0].summary()["results"])
    parts = [coding(sessions, **rules).table[["subject", "area", "fraction_tuned", "mi"]]]
    parts += [prediction_errors(sessions, **rules).tables["surprise"]] if "gam_blocks" in names else []
    if "dpca" in names and "area" in (
        demixed := saved_table(sessions, "dpca", "dpca FILE... --per-region --save")
    ):
        parts.append(demixed.loc[demixed["part"].str.fullmatch(r"prior\w*"), ["subject", "area", "variance"]])
    wide = pd.concat([part.pivot_table(index="subject", columns="area") for part in parts], axis=1)
    wide.columns = [f"{area}_{name}" for name, area in wide.columns]
    wanted = (
        [one_of("features", name, wide) for name in features]
        if features
        else [name for name in wide.dropna(axis=1) if wide[name].nunique() > 1]
    )
    table = table.join(wide[wanted]).dropna()
    if len(table) < len(wanted) + 2:
        raise TrialwiseError(
            f"{len(table)} subjects are too few for {len(wanted)} features. Choose among {listing(wide)} with "
            "--features."
        )
    scaled = (table[wanted] - table[wanted].mean()) / table[wanted].std()
    fit = OLS(table["alpha_plus_beta"], scaled.fillna(0).assign(intercept=1)).fit()
    columns: dict[str, Any] = {
        "estimate": fit.params,
        "ci_low": fit.conf_int()[0],
        "ci_high": fit.conf_int()[1],
        "p": fit.pvalues,
    }
    summary = pd.DataFrame(columns).loc[wanted].rename_axis("feature").reset_index()
    summary = summary.assign(p_holm=holm(summary["p"]), r2=fit.rsquared, p_model=fit.f_pvalue)
    return Result(
        table.reset_index(),
        _draw_regression,
        tables={"summary": summary, "correlations": scaled.corr().rename_axis("feature").reset_index()},
    )


def _draw_regression(result: Result, figure: "Figure") -> None:
    from ..figures import draw_image, panels

    summary, (weights, matrix) = result.tables["summary"], panels(figure, 2, width=4.6, height=3.8)
    places = range(len(summary))
    weights.errorbar(summary["estimate"], places, xerr=summary["ci_high"] - summary["estimate"], fmt="o")
    weights.axvline(0, color="grey", linewidth=0.7)
    weights.set(xlabel="Change in α + β per s.d., with 95% interval", ylim=(len(summary) - 0.5, -0.5))
    draw_image(
        matrix,
        labelled(result.tables["correlations"].iloc[:, 1:], a=places, b=places),
        "Correlation",
        cmap="RdBu_r",
        vmin=-1,
        vmax=1,
    )
    matrix.set_xticks(places, summary["feature"], rotation=90)
    for axes in (weights, matrix):
        axes.set_yticks(places, summary["feature"])
