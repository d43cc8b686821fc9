"""`trialwise analyze`, whose commands and options derive from the analysis functions."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from trialwise.analyses.registry import Analysis, registered
from trialwise.analyses.result import write_csv
from trialwise.safe_write import refuse_existing

from .console import show
from .options import Files, Overwrite


def _shared(
    files: Files,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the table as CSV.")] = None,
    figure: Annotated[Path | None, Option(help="Write the figure as PNG, SVG or PDF.")] = None,
    save: Annotated[bool, Option("--save", help="Store the result in each NWB file.")] = False,
    save_as: Annotated[str | None, Option(metavar="NAME", help="Store it under this name.")] = None,
    table: Annotated[str | None, Option(help="Give another of the result's tables, such as summary.")] = None,
    contrast: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Give the contrasts of this column between the --group's values."),
    ] = None,
    pooled: Annotated[
        bool, Option("--pooled", help="In contrasts, take rows as independent, not subjects.")
    ] = False,
    mixed: Annotated[str | None, Option(metavar="COLUMN", help="Give a mixed model of this column.")] = None,
    effect: Annotated[
        list[str] | None, Option(help="Its terms, such as age, experience, sex or age:sex.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Only its parameters matter: they are those of every analysis."""


def _command(analysis: Analysis) -> Callable[..., None]:
    def run(
        files: list[str],
        output: Path | None,
        figure: Path | None,
        save: bool,
        table: str | None,
        contrast: str | None,
        pooled: bool,
        mixed: str | None,
        effect: list[str] | None,
        save_as: str | None,
        overwrite: bool,
        **options: Any,
    ) -> None:
        if not overwrite:
            refuse_existing(*filter(None, [output, figure]))
        result = analysis.function(files, **options)
        chosen = result.contrast(contrast, table=table, pooled=pooled) if contrast else result.named(table)
        chosen = result.mixed_model(mixed, effect or [], table=table) if mixed else chosen
        if figure:
            result.to_figure(figure, overwrite=overwrite)
        if output:
            write_csv(chosen, output, overwrite=overwrite)
        else:
            show(chosen)
        if chosen is result.table and result.summary is not None:
            print()
            show(result.summary)
        if save or save_as:
            result.save(save_as)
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
    for name, analysis in sorted(registered().items()):
        app.command(name.replace("_", "-"), help=analysis.summary, short_help=analysis.title)(
            _command(analysis)
        )
    app(arguments, prog_name="trialwise analyze")
