"""The report: one HTML file with every analysis that fits the sessions."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import pandas as pd

import trialwise
from trialwise.cohort import SessionsLike, in_turn, open_all
from trialwise.errors import TrialwiseError
from trialwise.safe_write import refuse_existing, write_text
from trialwise.session import Session
from trialwise.work import progress

from .registry import Analysis, registered

_SESSIONS_IN_DETAIL = 6
_ROWS_SHOWN = 30


@dataclass
class _Section:
    title: str
    summary: str
    picture: str
    table: pd.DataFrame


def _section(analysis: Analysis, sessions: list[Session], title: str) -> _Section:
    result, image = analysis.function(sessions), BytesIO()
    result.plot().savefig(image, format="png")
    return _Section(title, analysis.summary, base64.b64encode(image.getvalue()).decode(), result.table)


def _sections(
    analysis: Analysis, sessions: list[Session], left_out: dict[tuple[str, str], int]
) -> Iterator[_Section]:
    """The analysis on the sessions that it fits. Why it does not fit the others is counted in `left_out`."""

    def note(reason: str) -> None:
        left_out[analysis.title, reason] = left_out.get((analysis.title, reason), 0) + 1

    if not analysis.per_session and len(sessions) > 1:
        try:
            yield _section(analysis, sessions, analysis.title)
            return
        except TrialwiseError:
            pass
    fitting: list[Session] = []
    for session in in_turn(sessions):
        try:
            if not analysis.per_session and len(sessions) > 1:
                analysis.function(session)
            elif len(fitting) < _SESSIONS_IN_DETAIL:
                named = f": {session.subject}, {session.session_id}" if len(sessions) > 1 else ""
                yield _section(analysis, [session], analysis.title + named)
            else:
                note(f"only the first {_SESSIONS_IN_DETAIL} sessions are drawn.")
            fitting.append(session)
        except TrialwiseError as error:
            note(str(error).removeprefix(f"{session.path}: "))
    if not analysis.per_session and len(sessions) > 1 and fitting:
        try:
            yield _section(analysis, fitting, analysis.title)
        except TrialwiseError as error:
            note(str(error).rpartition(".nwb: ")[2])


def report(sessions: SessionsLike, output: str | Path, *, overwrite: bool = False) -> Path:
    """Write one HTML file, which needs no network, with every analysis that fits the sessions."""
    from jinja2 import Environment

    output = Path(output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise TrialwiseError(f"{output}: a report's name must end in .html.")
    if not overwrite:
        refuse_existing(output)
    left_out: dict[tuple[str, str], int] = {}
    sections: list[_Section] = []
    with open_all(sessions) as opened, progress("Analysing", len(registered())) as advance:
        summaries = [session.summary() for session in in_turn(opened)]
        for analysis in registered().values():
            sections += _sections(analysis, opened, left_out) if analysis.in_report else []
            advance(1)
    template = Environment(autoescape=True).from_string(
        files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    )
    page = template.render(
        summaries=summaries,
        sections=sections,
        left_out=left_out,
        rows_shown=_ROWS_SHOWN,
        version=trialwise.__version__,
    )
    write_text(output, page, overwrite=overwrite)
    return output
