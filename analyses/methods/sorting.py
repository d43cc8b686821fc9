"""How good a session's sorted units are, and where they lie."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise import hdf
from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError
from trialwise.session import SORTING, Session

from ..conditions import chosen_units, identity
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METRICS = {
    "firing_rate": "Firing rate (Hz)",
    "presence_ratio": "Presence ratio",
    "isi_violations_ratio": "ISI violations ratio",
    "amplitude_cutoff": "Amplitude cutoff",
    "snr": "Signal to noise",
}


@analysis("Unit quality", per_session=True)
def unit_quality(sessions: list[Session], *, select: list[str] | None = None) -> Result:
    """Every sorted unit's place and metrics, and whether analyses use it. The figure adds any drift map.

    Parameters
    ----------
    select
        Conditions on the units, which set `used`. The default leaves out noise and what is not included.
    """
    tables = []
    for session in in_turn(sessions):
        if not {"firing_rate", "depth"} & set(session.units):
            raise TrialwiseError(f"{session.path}: the file has no sorted units with rates or depths.")
        units = session.units.filter(["probe", "shank", "depth", "region", "label", *_METRICS])
        used = units.index.isin(chosen_units(session, select, empty=True))
        tables.append(
            pd.DataFrame(identity(session) | {"unit": units.index, "used": used} | dict(units.items()))
        )
    table = pd.concat(tables, ignore_index=True)
    summary = table.groupby(["subject", "session"])["used"].agg(n_units="size", n_used="sum").reset_index()
    return Result(table, _draw, tables={"summary": summary})


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import PALETTE, colours, panels, shared_legend

    table, palette = result.table, colours(["used", "left out"])
    with Session(result.sessions[0].path) as first:
        peaks, motion = (hdf.table(first.file.get(f"{SORTING}/{name}")) for name in ("peaks", "motion"))
    maps = list(peaks.groupby(["probe", "shank"]))[:8] if len(peaks) else []
    metrics, parts = (
        [name for name in _METRICS if name in table and table[name].count()],
        [table[table["used"]], table[~table["used"]]],
    )
    shown = iter(panels(figure, len(maps) + ("depth" in table) + len(metrics)))
    for ((probe, shank), rows), axes in zip(maps, shown, strict=False):
        axes.scatter(
            rows["time"],
            rows["depth"],
            2,
            -rows["amplitude"],
            cmap="Greys",
            vmin=0,
            linewidths=0,
            rasterized=True,
        )
        if len(motion):
            own = motion[(motion["probe"] == probe) & (motion["shank"] == shank)]
            axes.plot(
                own["time"],
                rows["depth"].median() + own["displacement"],
                color=PALETTE[2],
                linewidth=1,
            )
        axes.set(xlabel="Time (s)", ylabel="Depth (µm)", title=f"Peaks and drift, {probe} shank {shank}")
    if "depth" in table:
        axes = next(shown)
        tracks = table.get("probe", pd.Series("", table.index)).astype(str) + table.get(
            "shank", pd.Series(0, table.index)
        ).map(" shank {:g}".format)
        codes, names = pd.factorize(tracks, sort=True)
        across = pd.Series(codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes)))
        for rows, colour in zip(parts, palette.values(), strict=True):
            axes.plot(across[rows.index], rows["depth"], "o", color=colour, ms=3, alpha=0.7)
        axes.set_xticks(range(len(names)), names, rotation=30 * (len(names) > 2))
        axes.set(ylabel="Depth (µm)", title="Units along the probe", xlim=(-0.6, len(names) - 0.4))
    for name, axes in zip(metrics, shown, strict=True):
        values = [rows[name].dropna().clip(upper=table[name].quantile(0.99)) for rows in parts]
        axes.hist(values, 20, stacked=True, color=list(palette.values()))
        axes.set(xlabel=_METRICS[name], ylabel="Units")
        axes.locator_params("y", integer=True)
    shared_legend(figure, palette, None)
