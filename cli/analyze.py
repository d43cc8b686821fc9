"""`trialwise analyze`, whose commands and options derive from the analysis functions."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from trialwise.analyses.registry import Analysis, registered
from trialwise.safe_write import refuse_existing

from .app import Files, Overwrite

_ROWS_SHOWN = 40


def _shared(
    files: Files,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the table as CSV.")] = None,
    figure: Annotated[Path | None, Option(help="Write the figure as PNG, SVG or PDF.")] = None,
    save: Annotated[bool, Option("--save", help="Store the result in each NWB file.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Only its parameters matter: they are those of every analysis."""


def _command(analysis: Analysis) -> Callable[..., None]:
    def run(
        files: list[Path],
        output: Path | None,
        figure: Path | None,
        save: bool,
        overwrite: bool,
        **options: Any,
    ) -> None:
        if not overwrite:
            refuse_existing(*filter(None, [output, figure]))
        result = analysis.function(files, **options)
        if figure:
            result.to_figure(figure, overwrite=overwrite)
        if output:
            result.to_csv(output, overwrite=overwrite)
        else:
            print(result.table.to_string(index=False, max_rows=_ROWS_SHOWN, float_format="{:.4g}".format))
        if save:
            result.save()
        for path in filter(None, [output, figure]):
            print(f"Wrote {path}")

    own = [
        option.replace(annotation=Annotated[option.annotation, Option(help=analysis.help.get(option.name))])
        for option in analysis.options
    ]
    parameters = [*inspect.signature(_shared).parameters.values(), *own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def run_analysis(arguments: list[str]) -> None:
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback(help="Run an analysis on NWB files.")(lambda: None)
    for name, analysis in registered().items():
        app.command(name.replace("_", "-"), help=analysis.summary)(_command(analysis))
    app(arguments, prog_name="trialwise analyze")
