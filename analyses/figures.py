"""The one style of all figures."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

from .groups import against_zero, per_subject

#: Okabe and Ito's colours, which stay distinct with every common colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # labels hold users' text
}


class _Figure(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Text stays text in SVG, and is TrueType in PDF, as journals ask."""
        with mpl.rc_context(_STYLE | {"svg.fonttype": "none", "pdf.fonttype": 42}):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """The picture, which also lets a notebook show the figure without pyplot."""
        image = BytesIO()
        # savefig would draw everything twice, once to learn the layout.
        with mpl.rc_context(_STYLE):
            FigureCanvasAgg(self).print_png(image)
        return image.getvalue()


@contextmanager
def styled_figure() -> Iterator[Figure]:
    with mpl.rc_context(_STYLE):
        yield _Figure(figsize=(6, 3.2), dpi=130, layout="constrained")


def colours(labels: Iterable[Any]) -> dict[Any, Any]:
    """A colour for each distinct label: the palette's, or steps of viridis where there are too many."""
    distinct = list(dict.fromkeys(labels))
    if len(distinct) <= len(PALETTE):
        return dict(zip(distinct, PALETTE, strict=False))
    return {label: mpl.colormaps["viridis"](index / len(distinct)) for index, label in enumerate(distinct)}


def panels(
    figure: Figure, count: int, *, width: float = 3.2, height: float = 2.4, **options: Any
) -> list[Axes]:
    """`count` axes in rows of up to three, with the figure sized to fit."""
    n_columns = min(count, 3)
    n_rows = math.ceil(count / n_columns)
    figure.set_size_inches(max(width * n_columns, 6), max(height * n_rows, 3.2))
    axes = list(figure.subplots(n_rows, n_columns, squeeze=False, **options).ravel())
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def stacked_panels(figure: Figure, count: int) -> list[tuple[Axes, Axes]]:
    """`count` pairs of axes, one above the other on a shared time axis, in rows of up to three."""
    n_columns, n_rows = min(count, 3), math.ceil(count / 3)
    figure.set_size_inches(max(3.2 * n_columns, 6), 3.6 * n_rows)
    grid, pairs = figure.add_gridspec(2 * n_rows, n_columns), []
    for row, column in (divmod(place, 3) for place in range(count)):
        top = figure.add_subplot(grid[2 * row, column])
        top.tick_params(labelbottom=False)
        pairs.append((top, figure.add_subplot(grid[2 * row + 1, column], sharex=top)))
    return pairs


def draw_band(axes: Axes, x: Any, mean: Any, error: Any, colour: Any, **line: Any) -> None:
    axes.fill_between(x, mean - error, mean + error, color=colour, alpha=0.25, linewidth=0)
    axes.plot(x, mean, color=colour, linewidth=1, **line)


def draw_means(axes: Axes, table: Any, x: str, y: str, colour: Any) -> None:
    """The mean of `y` over subjects at each `x`, with its standard error."""
    values = table.groupby([x, "subject"])[y].mean().groupby(x)
    draw_band(
        axes, values.mean().index, values.mean(), values.sem(), colour, marker="." * (values.ngroups < 50)
    )
    if table[x].dtype.kind in "iu":
        axes.locator_params("x", integer=True)


def draw_points(axes: Axes, table: Any, x: str, y: str, palette: dict[Any, Any]) -> None:
    """Each subject's `y` in each category `x`, coloured by `label`, with the mean and its 95% interval."""
    points = per_subject(table, y, list(dict.fromkeys([x, "label"])))
    places = (
        [name for name in palette if name in set(points[x])]
        if set(points[x]) <= set(palette)
        else points[x].unique()
    )
    for place, category in enumerate(places):
        parts = list(points[points[x] == category].groupby("label"))
        for offset, (label, own) in zip(np.linspace(-0.5, 0.5, len(parts) + 2)[1:-1], parts, strict=True):
            spread = np.linspace(-0.25, 0.25, len(own) + 2)[1:-1] / len(parts)
            axes.plot(
                place + offset + spread,
                own[y],
                "o",
                color=palette[label],
                ms=3.5 if len(own) > 2 else 6,
                alpha=0.8,
                mew=0,
            )
            if len(own) > 2:
                mean = against_zero(own[y])
                axes.errorbar(
                    place + offset, mean["mean"], mean["ci_high"] - mean["mean"], fmt="_", color="k", lw=1
                )
    slanted: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        if len("".join(map(str, places))) > 24
        else {}
    )
    axes.set_xticks(range(len(places)), list(map(str, places)), **slanted)
    axes.set_xlim(-0.6, len(places) - 0.4)


def shared_legend(figure: Figure, palette: dict[Any, Any], title: str | None, least: int = 2) -> None:
    handles = [Line2D([], [], color=colour, linewidth=3) for colour in palette.values()]
    if least <= len(handles) <= 24:
        figure.legend(handles, list(map(str, palette)), title=title, loc="outside right upper")


def panel_rows(figure: Figure, n_rows: int, n_columns: int = 3, height: float = 2.5) -> list[list[Axes]]:
    figure.set_size_inches(3.3 * n_columns, height * n_rows)
    return figure.subplots(n_rows, n_columns, squeeze=False).tolist()


def draw_image(axes: Axes, array: Any, label: str, origin: Any = "upper", **options: Any) -> None:
    """A two-dimensional xarray on its own coordinates, with a colour bar if it has a `label`."""
    extent: Any = []
    for values in (array[name].data for name in array.dims[::-1]):
        half = (values[1] - values[0]) / 2 if len(values) > 1 else 0.5
        extent += [values[0] - half, values[-1] + half]
    extent[2:] = extent[2:] if origin == "lower" else extent[:1:-1]
    image = axes.imshow(array.data, extent=extent, origin=origin, aspect="auto", **options)
    if label:
        axes.figure.colorbar(image, ax=axes, label=label)


def draw_trajectories(axes: Axes, scores: Any, component: int, legend: bool) -> None:
    """Each condition of an xarray (condition, time, component), from a dot, with one component against the first."""
    for (name, colour), own in zip(colours(scores["condition"].data).items(), scores.data, strict=True):
        axes.plot(
            own[:, 0],
            own[:, component - 1],
            color=colour,
            linewidth=1.2,
            marker="o",
            markevery=[0],
            ms=4,
            label=name,
        )
    axes.set(xlabel="PC 1", ylabel=f"PC {component}")
    if legend and 1 < len(scores) <= 8:
        axes.legend(fontsize="small")
