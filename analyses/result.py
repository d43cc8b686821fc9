"""What every analysis returns."""

import base64
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.cohort import in_turn
from trialwise.curriculum import age_in_days
from trialwise.errors import TrialwiseError, listing
from trialwise.safe_write import staged, write_text
from trialwise.session import Session
from trialwise.work import run_all

from .choices import originals
from .conditions import subject_fields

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


def write_csv(table: pd.DataFrame, path: str | Path, *, overwrite: bool = False) -> None:
    if Path(path).suffix.lower() == ".nwb":
        raise TrialwiseError(f"{path}: the table is written as CSV. To store it in the NWB file, use --save.")
    table = table.rename(columns=_defused)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].astype("category").map(_defused)
    write_text(Path(path), table.to_csv(index=False, lineterminator="\n"), overwrite=overwrite)


def labelled(values: Any, /, **axes: Any) -> "xr.DataArray":
    """An array with the names and values of its axes, in order."""
    import xarray as xr

    return xr.DataArray(
        np.asarray(values), {name: np.asarray(own) for name, own in axes.items()}, tuple(axes)
    )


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
    tables
        Further tables by name, such as `summary`, which is over all subjects.
    within
        The columns of `table` that name conditions, which contrasts keep apart.
    shared_arrays
        Arrays that belong to no one session.
    trial_columns
        Gives, for a place in `sessions`, the values per trial that saving stores.
    """

    table: pd.DataFrame
    draw: Callable[["Result", "Figure"], None] = field(repr=False)
    session_arrays: list[dict[str, "xr.DataArray"]] = field(default_factory=list, repr=False)
    parameters: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)
    within: list[str] = field(default_factory=list, repr=False)
    shared_arrays: dict[str, "xr.DataArray"] = field(default_factory=dict, repr=False)
    trial_columns: Callable[[int], dict[str, Any]] | None = field(default=None, repr=False)
    name: str = ""
    sessions: list[Session] = field(default_factory=list, repr=False)

    @property
    def arrays(self) -> dict[str, "xr.DataArray"]:
        """Arrays by name; with several sessions, by `subject/session/name`."""
        if len(self.session_arrays) == 1:
            return self.shared_arrays | self.session_arrays[0]
        return self.shared_arrays | {
            f"{session.subject}/{session.session_id}/{name}": array
            for session, arrays in zip(self.sessions, self.session_arrays, strict=False)
            for name, array in arrays.items()
        }

    @property
    def summary(self) -> pd.DataFrame | None:
        return self.tables.get("summary")

    def named(self, table: str | None) -> pd.DataFrame:
        """One of `tables`, or the main one for None."""
        if table is not None and table not in self.tables:
            raise TrialwiseError(
                f"{self.name} has no table '{table}'. Besides the main one: {listing(self.tables)}."
            )
        return self.table if table is None else self.tables[table]

    def with_fields(self, table: pd.DataFrame, *names: str) -> pd.DataFrame:
        """A table with the subject fields among `names` that it lacks, after `subject` and `session`."""
        keys = [key for key in ("subject", "session") if key in table]
        if not (missing := [name for name in names if name not in table]) or "subject" not in keys:
            return table
        fields = subject_fields(self.sessions, missing).drop_duplicates(keys)
        values = table[keys].merge(fields, how="left")[missing].set_axis(table.index)
        return pd.concat([table[keys], values, table.drop(columns=keys)], axis=1)

    def grouped(self, table: str | None = None) -> tuple[pd.DataFrame, dict[str, Any], str]:
        """For figures: a table with a `label` per row, a colour per label, and what the labels are.

        They are the `group` that was asked for, else the subjects' own groups, else the subjects if they are few.
        """
        from .figures import colours

        rows, name = self.named(table), self.parameters.get("group")
        if (
            name is None
            and rows["subject"].nunique() > 2
            and all("group" in s.subject_info for s in in_turn(self.sessions))
        ):
            name = "group"
        name = name or ("subject" if rows["subject"].nunique() <= 6 else None)
        labels = self.with_fields(rows, name)[name].astype(str) if name else pd.Series("all", rows.index)
        if (
            name
            and "session" in rows
            and 1 < rows["session"].nunique() <= 3
            and rows.groupby("subject")["session"].nunique().max() > 1
        ):
            labels = labels + ", " + rows["session"]
        return rows.assign(label=labels), colours(sorted(labels.unique())), name or ""

    def members(self, most: int = 4) -> dict[str, list[int]]:
        """For figures: the places in `sessions` of those with each of the first labels of `grouped`."""
        rows, members = self.grouped()[0], {}
        keys = [key for key in ("subject", "session") if key in rows]
        labels = rows.drop_duplicates(keys).set_index(keys)["label"]
        for index, session in enumerate(in_turn(self.sessions[: len(self.session_arrays)])):
            key = (session.subject, session.session_id) if len(keys) == 2 else session.subject
            members[index] = labels.get(key)
        names = sorted(set(members.values()) - {None})[:most]
        return {name: [index for index, own in members.items() if own == name] for name in names}

    def examples(self, most: int = 4) -> dict[str, list[dict[str, "xr.DataArray"]]]:
        """The arrays of `members`."""
        return {
            label: [self.session_arrays[index] for index in own] for label, own in self.members(most).items()
        }

    def contrast(
        self,
        value: str,
        by: str | None = None,
        *,
        within: list[str] | None = None,
        table: str | None = None,
        pooled: bool = False,
    ) -> pd.DataFrame:
        """Tests of a column between the values of `by`: a column or a subject field, and by default the `group`.

        Each subject counts once, unless `pooled`. The result's conditions are kept apart, unless `within` names others.
        """
        from .groups import contrast

        if not (by := by or self.parameters.get("group")):
            raise TrialwiseError("A contrast needs groups. Name a subject field, such as --group genotype.")
        rows = self.with_fields(originals(self.named(table)), by)
        return contrast(rows, value, by, within=self._apart(rows, [by], within), pooled=pooled)

    def _repr_html_(self) -> str:
        """For a notebook: the figure, the table and the summary."""
        tables = (
            rows.to_html(max_rows=12, index=False) for rows in (self.table, self.summary) if rows is not None
        )
        return f'<img alt="figure" src="data:image/png;base64,{self._picture()}">' + "".join(tables)

    def _picture(self) -> str:
        """The figure as a PNG in base 64."""
        return base64.b64encode(self.plot()._repr_png_()).decode()  # type: ignore[attr-defined]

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
        write_csv(self.table, path, overwrite=overwrite)

    def mixed_model(
        self,
        value: str,
        terms: Sequence[str],
        *,
        slope: str | None = None,
        within: list[str] | None = None,
        table: str | None = None,
    ) -> pd.DataFrame:
        """A linear mixed model of a column, or of log(COLUMN), with a random intercept for each subject.

        `terms` are columns, subject fields such as sex or group, `age` in days, `experience` (the session's place
        among its subject's), or products written A:B. `slope` names a term whose effect also varies by subject.
        """
        from .mixed import mixed_model

        terms = [terms] if isinstance(terms, str) else terms
        names = dict.fromkeys(part for term in [*terms, *filter(None, [slope])] for part in term.split(":"))
        rows = self.with_fields(originals(self.named(table)), *names)
        if "age" in rows and rows["age"].dtype.kind not in "iuf":
            rows = rows.assign(
                age=rows["age"].map(lambda age: age_in_days(age) if age and not age.endswith("/") else np.nan)
            )
        return mixed_model(rows, value, terms, within=self._apart(rows, names, within), slope=slope)

    def _apart(self, rows: pd.DataFrame, compared: Collection[str], within: list[str] | None) -> list[str]:
        return (
            [name for name in self.within if name not in compared and name in rows]
            if within is None
            else within
        )

    def save(self, name: str | None = None) -> None:
        """Store each session's rows, arrays and trial columns in its file, replacing any result of the same name."""
        from trialwise.columns import nwb_name

        from .storing import Stored, cohort_digest, store

        name, tables = nwb_name(name or self.name), {"table": self.table} | self.tables
        keyed = {
            label: [key for key in ("subject", "session") if key in rows] for label, rows in tables.items()
        }
        places = {
            label: tables[label].groupby(keys, observed=True).indices for label, keys in keyed.items() if keys
        }
        layout = {"figure": self.draw.__name__, "within": self.within, "shared": list(self.shared_arrays)}
        layout["cohort"] = (
            cohort_digest(self.sessions) if len(places) < len(tables) or self.shared_arrays else ""
        )
        parts = []
        for index, session in enumerate(in_turn(self.sessions)):
            keys = {
                label: (session.subject, session.session_id) if len(keyed[label]) == 2 else session.subject
                for label in places
            }
            own = {
                label: tables[label].iloc[rows[keys[label]]]
                for label, rows in places.items()
                if keys[label] in rows
            }
            if "table" in own:
                own |= {label: rows for label, rows in tables.items() if label not in places}
                arrays = self.shared_arrays | (self.session_arrays[index] if self.session_arrays else {})
                columns = self.trial_columns(index) if self.trial_columns else {}
                parts.append(
                    Stored(session.path, name, self.name, self.parameters, own, arrays, columns, layout)
                )
        if not parts:
            raise TrialwiseError(
                f"The result of {self.name} belongs to no one session. Write its table with -o."
            )
        for session in self.sessions:
            session.forget()
        run_all(store, parts, "Saving", self.parameters.get("jobs") if len(parts) > 100 else 1)
