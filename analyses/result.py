"""What every analysis returns."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import trialwise
from trialwise.cohort import in_turn
from trialwise.errors import TrialwiseError
from trialwise.safe_write import appending, editing, staged, write_text
from trialwise.session import Session

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_FIGURE_FORMATS = ("png", "svg", "pdf")


def _defused(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        try:
            float(value)
        except ValueError:
            return f"'{value}"
    return value


@dataclass
class Result:
    """The result of an analysis.

    Attributes
    ----------
    table
        A tidy table that starts with `subject` and, where it applies, `session`.
    session_arrays
        For each session in turn, its arrays by name. `arrays` gives them more conveniently.
    parameters
        Every option of the call, with the defaults that it chose.
    """

    table: pd.DataFrame
    draw: Callable[["Result", "Figure"], None] = field(repr=False)
    session_arrays: list[dict[str, "xr.DataArray"]] = field(default_factory=list, repr=False)
    parameters: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    sessions: list[Session] = field(default_factory=list, repr=False)

    @property
    def arrays(self) -> dict[str, "xr.DataArray"]:
        """Arrays by name; with several sessions, by `subject/session/name`."""
        if len(self.session_arrays) == 1:
            return self.session_arrays[0]
        return {
            f"{session.subject}/{session.session_id}/{name}": array
            for session, arrays in zip(self.sessions, self.session_arrays, strict=False)
            for name, array in arrays.items()
        }

    def plot(self) -> "Figure":
        """The result as a matplotlib figure."""
        from .figures import styled_figure

        with styled_figure() as figure:
            self.draw(self, figure)
        return figure

    def to_figure(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the figure as PNG, SVG or PDF."""
        kind = Path(path).suffix.lower().lstrip(".")
        if kind not in _FIGURE_FORMATS:
            raise TrialwiseError(f"{path}: a figure's name must end in .png, .svg or .pdf.")
        with staged(Path(path), overwrite=overwrite) as (partial,):
            self.plot().savefig(partial, format=kind)

    def to_csv(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the table, with any text that looks like a formula made harmless."""
        if Path(path).suffix.lower() == ".nwb":
            raise TrialwiseError(
                f"{path}: the table is written as CSV. To store it in the NWB file, use --save."
            )
        table = self.table.rename(columns=_defused)
        for name in table.select_dtypes(exclude=["number", "bool"]):
            table[name] = table[name].astype("category").map(_defused)
        write_text(Path(path), table.to_csv(index=False, lineterminator="\n"), overwrite=overwrite)

    def save(self, name: str | None = None) -> None:
        """Store each session's rows and arrays in its file, replacing any result of the same name."""
        from trialwise.columns import nwb_name

        name = nwb_name(name or self.name)
        keys = [key for key in ("subject", "session") if key in self.table]
        rows = self.table.groupby(keys, observed=True).indices
        for index, session in enumerate(in_turn(self.sessions)):
            key = (session.subject, session.session_id) if len(keys) == 2 else session.subject
            if key in rows:
                arrays = self.session_arrays[index] if self.session_arrays else {}
                session.close()
                self._store(session.path, name, self.table.iloc[rows[key]], arrays)

    def _store(self, path: Path, name: str, table: pd.DataFrame, arrays: dict[str, "xr.DataArray"]) -> None:
        from trialwise.columns import to_table
        from trialwise.schema import AnalysisResult, NamedArray

        stored = {label: (array.to_numpy(), array.dims) for label, array in arrays.items()}
        for array in arrays.values():
            stored |= {
                f"axis_{dim}": (array[dim].to_numpy(), (dim,))
                for dim in array.coords
                if array[dim].dtype.kind in "iuf"
            }
        result = AnalysisResult(
            name=name,
            analysis=self.name,
            parameters=json.dumps(self.parameters, default=lambda value: np.asarray(value).tolist()),
            software_version=f"trialwise {trialwise.__version__}",
            table=to_table(
                "table", f"The result of {self.name}.", table, dict.fromkeys(table, f"See {self.name}.")
            ),
            named_arrays=[
                NamedArray(name=label, data=np.ascontiguousarray(data), axes=",".join(map(str, dims)))
                for label, (data, dims) in stored.items()
            ],
        )
        with editing(path) as file:
            file.pop(f"processing/results/{name}", None)
            with appending(file) as nwbfile:
                if "results" not in nwbfile.processing:
                    nwbfile.create_processing_module("results", "Results of analyses.")
                nwbfile.processing["results"].add(result)
