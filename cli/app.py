"""The commands."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import trialwise

from .console import count, for_people, say
from .options import (
    Age,
    ConfigFile,
    CurriculumName,
    Files,
    Jobs,
    LocalFiles,
    Overwrite,
    Raw,
    SampleRate,
    Scheduler,
    Sex,
    Sources,
    Species,
    StageName,
    StartTime,
    SubjectId,
    SubjectsTable,
    TaskName,
    Timezone,
)
from .recordings import phy, sort, upload
from .train import train

_SESSIONS_IN_FULL = 3

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"trialwise {trialwise.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Rig logs, Neuropixels recordings and networks in NWB, for labs that study learning."""


@app.command()
def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where the files go.")] = Path("trialwise-demo"),
    seed: Annotated[int, Option(help="The synthetic rig's seed.", min=0)] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Run a synthetic rig and a trained network, convert and check both, and write a report."""
    from importlib.resources import files

    from trialwise import analyses, converters, simulation
    from trialwise.safe_write import refuse_existing

    sessions = [folder / "demo.nwb", folder / "network.nwb"]
    if not overwrite:
        refuse_existing(folder / "rig", *sessions, folder / "report.html")
    rig = simulation.synthetic_rig(folder / "rig", seed=seed, overwrite=True)
    print(f"Recorded {len(rig.trials)} trials and {len(rig.spike_times)} units in {rig.folder}")
    converters.convert(rig.folder, sessions[0], config=rig.config, overwrite=True)
    info(str(sessions[0]))
    network = simulation.load_network(str(files("trialwise.simulation") / "demo_network.npz"))
    print(
        f"Recorded network {network.name} in {simulation.record(network, sessions[1], seed=seed, overwrite=True)}"
    )
    check(list(map(str, sessions)))
    print(f"Wrote {analyses.report(sessions, folder / 'report.html', overwrite=True)}")


@app.command()
def init(
    sources: Sources,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The file to write; else it is printed.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draft a config from what the sources contain."""
    from trialwise.converters import draft_config
    from trialwise.safe_write import write_text

    text = draft_config(sources)
    if output:
        write_text(output, text, overwrite=overwrite)
    print(f"Wrote {output}. Fill it in, then pass it to convert with --config." if output else text.rstrip())


@app.command()
def convert(
    sources: Sources,
    output: Annotated[Path, Option("--output", "-o", help="A .nwb file, or a folder for several sessions.")],
    config: ConfigFile = None,
    subjects: SubjectsTable = None,
    task: TaskName = None,
    curriculum: CurriculumName = None,
    stage: StageName = None,
    subject: SubjectId = None,
    species: Species = None,
    sex: Sex = None,
    age: Age = None,
    timezone: Timezone = None,
    start_time: StartTime = None,
    sample_rate: SampleRate = None,
    bin_size: Annotated[float | None, Option(help="Seconds per sample, for arrays of activity.")] = None,
    axes: Annotated[str | None, Option(help="The order of their axes, such as time,trial,unit.")] = None,
    raw: Raw = True,
    overwrite: Overwrite = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Convert recordings, sorted spikes, behaviour logs and networks to NWB."""
    options = dict(locals())
    from trialwise import converters

    try:
        done = converters.convert(**options)
    except converters.ConversionError as error:
        say(
            f"Wrote {count(len(error.conversion.written), 'session')}; {len(error.conversion.failures)} failed."
        )
        raise
    written = done.written[0] if len(done.written) == 1 else count(len(done.written), "session")
    print(f"Wrote {written}" + (f"; {len(done.unchanged)} up to date" if done.unchanged else ""))


@app.command()
def amend(
    files: LocalFiles,
    add: Annotated[
        list[Path] | None, Option(metavar="SOURCE", help="A source to add to the session.")
    ] = None,
    inclusion: Annotated[str | None, Option(help="The rule for included units: bowler, noel or all.")] = None,
    channels: Annotated[Path | None, Option(help="A table with the brain region of each channel.")] = None,
    config: ConfigFile = None,
    subjects: SubjectsTable = None,
    task: TaskName = None,
    curriculum: CurriculumName = None,
    stage: StageName = None,
    subject: SubjectId = None,
    species: Species = None,
    sex: Sex = None,
    age: Age = None,
    timezone: Timezone = None,
    start_time: StartTime = None,
    sample_rate: SampleRate = None,
    raw: Raw = True,
    jobs: Jobs = None,
) -> None:
    """Correct metadata, or add sources to an existing session."""
    options = dict(locals())
    from trialwise import converters

    # In 'amend FILE SOURCE...', what follows the file and holds no NWB is a source.
    sources = [path for path in files[1:] if path.suffix != ".nwb" and not any(path.rglob("*.nwb"))]
    options |= {"files": [path for path in files if path not in sources], "add": [*sources, *(add or [])]}
    print(f"Amended {count(len(converters.amend(**options)), 'session')}")


def _as_lines(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={_as_lines(item)}" for name, item in value.items() if item is not None)
    if isinstance(value, list):
        one_each = any(isinstance(item, dict) or len(str(item)) > 60 for item in value)
        return (f"\n{'':16}" if one_each else ", ").join(map(_as_lines, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


@app.command()
def info(
    file: Annotated[str, Argument(metavar="FILE", help="An NWB file, a folder, a URL or a dandiset.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say what an NWB file holds. More than three sessions get a line each."""
    from trialwise.cohort import nwb_paths

    summaries = []
    for path in nwb_paths([file]):
        with trialwise.Session(path) as session:
            summaries.append(session.summary())
    if as_json:
        print(
            json.dumps(
                summaries if len(summaries) > 1 or Path(file).is_dir() else summaries[0],
                indent=2,
                default=str,
            )
        )
        return
    if len(summaries) > _SESSIONS_IN_FULL:
        import pandas as pd

        columns = ["file", "subject", "start_time", "task", "stage", "status", "n_trials", "n_units"]
        print(pd.DataFrame(summaries)[columns].dropna(axis=1, how="all").to_string(index=False, na_rep=""))
        return
    blocks = (
        "\n".join(f"{name:16}{_as_lines(value)}" for name, value in one.items() if value) for one in summaries
    )
    print("\n\n".join(blocks))


@app.command()
def check(
    files: Files,
    suggestions: Annotated[bool, Option("--suggestions", help="List the suggestions too.")] = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Check the schema, DANDI readiness and consistency. Exits with 1 on a blocking finding."""
    from trialwise import converters

    blocked = False
    for path, findings in converters.check(files, jobs=jobs, scheduler=scheduler).items():
        levels = [finding.level for finding in findings]
        blocked |= "blocking" in levels
        verdict = "NOT ready for DANDI" if "blocking" in levels else "ready for DANDI"
        tallies = ", ".join(count(levels.count(level), level) for level in ("warning", "suggestion"))
        print(f"{path}: {verdict} ({tallies})")
        for finding in findings:
            if suggestions or finding.level != "suggestion":
                print(f"  {finding.level}: {finding.message} [{finding.check}]")
    if blocked:
        raise typer.Exit(1)


for command in (train, sort, phy, upload):
    app.command()(command)


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
)
def analyze(context: typer.Context) -> None:
    """Run an analysis on NWB files. 'trialwise analyze --help' lists them."""
    from .analyze import run_analysis

    run_analysis(context.args)


@app.command()
def report(
    files: Files,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")],
    group: Annotated[str | None, Option(help="A subject field, such as genotype, to compare.")] = None,
    figures: Annotated[Path | None, Option(help="A folder for a copy of each figure.")] = None,
    figure_format: Annotated[str, Option(help="svg, pdf or png.")] = "svg",
    overwrite: Overwrite = False,
) -> None:
    """Write one self-contained HTML page about the sessions."""
    options = dict(locals())
    from trialwise import analyses

    print(f"Wrote {analyses.report(options.pop('files'), **options)}")


def main(arguments: Sequence[str] | None = None) -> None:
    with for_people():
        app(arguments, prog_name="trialwise")
