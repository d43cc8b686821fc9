"""The report: one HTML file with every analysis that fits the sessions."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from importlib.resources import files
from pathlib import Path

import pandas as pd

import trialwise
from trialwise.cohort import SessionsLike, in_turn, open_all
from trialwise.errors import TrialwiseError, TrialwiseWarning
from trialwise.safe_write import file_stem, refuse_existing, write_text
from trialwise.session import Session
from trialwise.work import progress

from .conditions import one_of, subject_fields
from .registry import Analysis, registered
from .result import Result
from .storing import load_result, saved_names

_SESSIONS_IN_DETAIL = 6
#: Analyses of units take seconds for each session, so a larger cohort's are run and saved beforehand.
_SESSIONS_WITH_UNITS = 24
_ROWS_SHOWN = 30
#: The modules of analyses, from behaviour through units to networks. Any others follow.
_ORDER = (
    "performance", "training", "responses", "psychometric", "priors", "history", "reinforcement", "pupils",
    "sorting", "psth", "tuning", "state_space", "decoding", "demixed", "additive", "coding",
    "robustness", "attractors", "weights",
)  # fmt: skip


@dataclass
class _Section:
    title: str
    summary: str
    picture: str
    tables: dict[str, pd.DataFrame]
    saved_as: str = ""


@dataclass
class _Writer:
    """Why an analysis does not fit a session is counted in `left_out`."""

    group: str | None
    figures: Path | None
    kind: str
    overwrite: bool
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)

    def section(self, analysis: Analysis, result: Result, title: str, saved_as: str = "") -> _Section:
        if self.figures:
            name = file_stem(f"{title} {saved_as}".strip().replace(" ", "_"))
            result.to_figure(self.figures / f"{name}.{self.kind}", overwrite=self.overwrite)
        tables = {"Table": result.table} | ({} if result.summary is None else {"Summary": result.summary})
        return _Section(title, analysis.summary, result._picture(), tables, saved_as)

    def note(self, analysis: Analysis, reason: object, count: int = 1) -> None:
        """Without the file's name and its list of columns, so that one cause is given once."""
        self.left_out[analysis.title, str(reason).split(".nwb: ", 1)[-1].partition(" They have: ")[0]] += (
            count
        )

    def saved(
        self, analysis: Analysis, sessions: list[Session], names: list[list[str]]
    ) -> Iterator[tuple[_Section, list[Session]]]:
        for name in dict.fromkeys(name for own in names for name in own):
            having = [session for session, own in zip(sessions, names, strict=True) if name in own]
            for part in [[own] for own in having[:_SESSIONS_IN_DETAIL]] if analysis.per_session else [having]:
                try:
                    result = load_result(part, name)
                    result.parameters["group"] = self.group or result.parameters.get("group")
                    result.table = result.with_fields(
                        result.table, *filter(None, [result.parameters["group"]])
                    )
                    yield self.section(analysis, result, _titled(analysis, part, sessions), name), part
                except TrialwiseError as error:
                    self.note(analysis, error, len(part))

    def fresh(
        self, analysis: Analysis, sessions: list[Session], everyone: list[Session]
    ) -> Iterator[_Section]:
        """On as many of the sessions as it fits. An error names the session that it is about, which is then dropped."""
        remaining, shown = list(sessions), 0
        while remaining and shown < _SESSIONS_IN_DETAIL:
            part = remaining[:1] if analysis.per_session else remaining
            try:
                result = analysis.function(part, group=self.group, **analysis.in_brief)
            except TrialwiseError as error:
                faulty = [own for own in part if str(error).startswith(f"{own.path}: ")] or part
                self.note(analysis, error, len(faulty))
                # Sessions of one layout fail alike, and trying each of thousands would take the square of that.
                if len(everyone) > _SESSIONS_WITH_UNITS:
                    layout = _layout(faulty[0])
                    alike = [
                        own for own in in_turn(remaining) if own not in faulty and _layout(own) == layout
                    ]
                    self.note(analysis, error, len(alike))
                    faulty += alike
                dropped = set(faulty)
                remaining = [own for own in remaining if own not in dropped]
                continue
            yield self.section(analysis, result, _titled(analysis, part, everyone))
            if analysis.in_brief:
                options = "; ".join(f"{name} {value}" for name, value in analysis.in_brief.items())
                self.note(
                    analysis,
                    f"to be quick, it ran only with {options}. A saved result is shown whole.",
                    len(part),
                )
            remaining, shown = remaining[len(part) :], shown + 1
        if remaining:
            self.note(analysis, f"only the first {_SESSIONS_IN_DETAIL} sessions are drawn.", len(remaining))

    def sections(
        self, name: str, analysis: Analysis, sessions: list[Session], saved: list[dict[str, list[str]]]
    ) -> Iterator[_Section]:
        covered = set()
        for section, part in self.saved(analysis, sessions, [own.get(name, []) for own in saved]):
            covered |= set(part)
            yield section
        due = [session for session in sessions if session not in covered]
        if due and not analysis.in_report:
            self.note(
                analysis,
                f"it takes long, so it is shown once saved: trialwise analyze {name.replace('_', '-')} --save",
                len(due),
            )
        elif due:
            if any(option.name == "select" for option in analysis.options):
                due, count = [session for session in in_turn(due) if len(session.units)], len(due)
                self.note(analysis, "the file has no units.", count - len(due))
                self.note(
                    analysis,
                    f"only the first {_SESSIONS_WITH_UNITS} sessions are analysed, unless it is saved.",
                    len(due[_SESSIONS_WITH_UNITS:]),
                )
                due = due[:_SESSIONS_WITH_UNITS]
            yield from self.fresh(analysis, due, sessions)


def _place(analysis: Analysis) -> int:
    module = analysis.function.__module__.rpartition(".")[2]
    return _ORDER.index(module) if module in _ORDER else len(_ORDER)


def _layout(session: Session) -> tuple[object, ...]:
    return (
        tuple(session.trials),
        session.ordinal_times,
        session.stage,
        len(session.units),
        len(session.trials) > 50,
    )


def _titled(analysis: Analysis, part: list[Session], everyone: list[Session]) -> str:
    alone = len(part) == 1 < len(everyone)
    return analysis.title + (f": {part[0].subject}, {part[0].session_id}" if alone else "")


def report(
    sessions: SessionsLike,
    output: str | Path,
    *,
    group: str | None = None,
    figures: str | Path | None = None,
    figure_format: str = "svg",
    overwrite: bool = False,
) -> Path:
    """Write one HTML file, which needs no network, with the saved results and every other analysis that fits.

    Parameters
    ----------
    group
        A subject field to compare.
    figures, figure_format
        A folder for a copy of each figure, as svg, pdf or png.
    """
    from jinja2 import Environment

    output = Path(output)
    sections: list[_Section] = []
    if output.suffix.lower() not in (".html", ".htm"):
        raise TrialwiseError(f"{output}: a report's name must end in .html.")
    if not overwrite:
        refuse_existing(output)
    writer = _Writer(
        group,
        Path(figures) if figures else None,
        one_of("figure_format", figure_format, ("svg", "pdf", "png")),
        overwrite,
    )
    with (
        open_all(sessions) as opened,
        progress("Analysing", len(registered())) as advance,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", TrialwiseWarning)
        subject_fields(opened, list(filter(None, [group])))
        summaries, saved = zip(
            *((session.summary(), saved_names(session)) for session in in_turn(opened)), strict=True
        )
        for name, analysis in sorted(registered().items(), key=lambda pair: _place(pair[1])):
            sections += writer.sections(name, analysis, opened, list(saved))
            advance(1)
        folders = {str(session.path).removesuffix(session.path.name) for session in opened} - {""}

    def private(text: object) -> str:
        """A report gets passed on, and a path would give away the lab's folders."""
        return reduce(
            lambda own, folder: own.replace(folder, ""), sorted(folders, key=len, reverse=True), str(text)
        )

    notes = dict.fromkeys(private(own.message) for own in caught if own.category is TrialwiseWarning)
    template = Environment(autoescape=True).from_string(
        files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    )
    page = template.render(
        summaries=summaries,
        sections=sections,
        left_out={(name, private(reason)): count for (name, reason), count in (+writer.left_out).items()},
        notes=list(notes),
        rows_shown=_ROWS_SHOWN,
        version=trialwise.__version__,
    )
    write_text(output, page, overwrite=overwrite)
    return output
