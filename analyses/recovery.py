"""What the recovery of learners and of observers share: tables and a figure, from fits to simulated choices."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .result import Result, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trialwise.simulation.agents.variants import Variant


def recovered_rows(
    variant: "Variant", true: np.ndarray, found: np.ndarray, best: str
) -> list[dict[str, Any]]:
    return [
        {
            "model": variant.name,
            "best_model": best,
            "parameter": own.name,
            "true": true[index],
            "recovered": found[index],
        }
        for index, own in enumerate(variant.parameters)
        if variant.free[index]
    ]


def recovery_result(table: pd.DataFrame, draw: Any) -> Result:
    rows, keys = table.dropna(subset="true"), [key for key in ("subject", "session", "model") if key in table]
    summary = [
        {
            "model": model,
            "parameter": name,
            "n": len(own),
            "median_error": (own["recovered"] - own["true"]).abs().median(),
        }
        | {
            "spearman": own["true"].corr(own["recovered"], "spearman")
            if min(own["true"].nunique(), own["recovered"].nunique()) > 1
            else np.nan
        }
        for (model, name), own in rows.groupby(["model", "parameter"], sort=False)
    ]
    fits, models = rows.drop_duplicates(keys), rows["model"].unique()
    confusion = pd.crosstab(fits["model"], fits["best_model"], normalize="index").reindex(
        models, columns=models, fill_value=0
    )
    tables = {
        "summary": pd.DataFrame(summary),
        "confusion": confusion.rename_axis(index="model", columns=None).reset_index(),
    }
    return Result(table, draw, tables=tables, within=["model", "parameter"])


def draw_recovery(result: Result, figure: "Figure") -> None:
    from .figures import draw_image, panels

    confusion = result.tables["confusion"].set_index("model")
    richest = result.table.groupby("model")["parameter"].nunique().idxmax()
    parts, places = (
        list(result.table[result.table["model"] == richest].groupby("parameter", sort=False)),
        range(len(confusion)),
    )
    matrix, *rest = panels(figure, len(parts) + 1, height=2.8)
    draw_image(matrix, labelled(confusion, played=places, best=places), "Share", vmin=0, vmax=1)
    matrix.set_xticks(places, confusion.index, rotation=90)
    matrix.set_yticks(places, confusion.index)
    matrix.set(xlabel="Best by BIC", ylabel="Played by")
    for axes, (name, own) in zip(rest, parts, strict=True):
        axes.plot(own["true"], own["recovered"], ".", ms=4, alpha=0.6)
        axes.axline((own["true"].mean(),) * 2, slope=1, color="grey", linewidth=0.7)
        axes.set(xlabel="True", ylabel="Recovered", title=f"{richest}: {name}")
