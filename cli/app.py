"""The commands."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import trialwise

from .console import count, for_people, say

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

Sources = Annotated[list[Path], Argument(metavar="SOURCE...", help="Files or folders.")]
Files = Annotated[list[Path], Argument(metavar="FILE...", help="NWB files, or folders of them.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing files.")]
Jobs = Annotated[int | None, Option(help="Cores to use; all by default.", min=1)]
ConfigFile = Annotated[Path | None, Option(help="The lab's config file. Flags override it.")]
Raw = Annotated[bool, Option(help="Write the traces, to NAME_raw.nwb.")]
SubjectsTable = Annotated[Path | None, Option(help="A table of subjects: id, sex, date of birth and so on.")]
TaskName = Annotated[str | None, Option(help="A built-in task, or a task file.")]
CurriculumName = Annotated[str | None, Option(help="One of the task's curricula; its first by default.")]
StageName = Annotated[str | None, Option(help="The stage of training.")]
SubjectId = Annotated[str | None, Option(help="The subject's id.")]
Species = Annotated[str | None, Option(help="A Latin name, such as 'Mus musculus'.")]
Sex = Annotated[str | None, Option(help="M, F, U (unknown) or O.")]
Age = Annotated[str | None, Option(help="Such as P90D, or unknown.")]
Timezone = Annotated[str | None, Option(help="Where it was recorded, such as Europe/London.")]
StartTime = Annotated[
    str | None, Option(help="When the session's clock read zero, such as 2026-03-02T14:05.")
]
SampleRate = Annotated[float | None, Option(help="In Hz, for a sorting without params.py or its recording.")]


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
    """Run a synthetic rig, convert its files, check them and write a report."""
    from trialwise import analyses, converters, simulation
    from trialwise.safe_write import refuse_existing

    if not overwrite:
        refuse_existing(folder / "rig", folder / "demo.nwb", folder / "report.html")
    rig = simulation.synthetic_rig(folder / "rig", seed=seed, overwrite=True)
    print(f"Recorded {len(rig.trials)} trials and {len(rig.spike_times)} units in {rig.folder}")
    converters.convert(rig.folder, folder / "demo.nwb", config=rig.config, overwrite=True)
    info(folder / "demo.nwb")
    check([folder / "demo.nwb"])
    print(f"Wrote {analyses.report(folder / 'demo.nwb', folder / 'report.html', overwrite=True)}")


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
    raw: Raw = True,
    overwrite: Overwrite = False,
    jobs: Jobs = None,
) -> None:
    """Convert recordings, sorted spikes and behaviour logs to NWB."""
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
    files: Files,
    add: Annotated[
        list[Path] | None, Option(metavar="SOURCE", help="A source to add to the session.")
    ] = None,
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
    file: Annotated[Path, Argument(metavar="FILE", help="An NWB file, or a folder of them.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say what an NWB file holds."""
    from trialwise.cohort import nwb_paths

    summaries = []
    for path in nwb_paths([file]):
        with trialwise.open(path) as session:
            summaries.append(session.summary())
    if as_json:
        print(json.dumps(summaries if file.is_dir() else summaries[0], indent=2, default=str))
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
) -> None:
    """Check the schema, DANDI readiness and consistency. Exits with 1 on a blocking finding."""
    from trialwise import converters

    blocked = False
    for path, findings in converters.check(files, jobs=jobs).items():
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
    overwrite: Overwrite = False,
) -> None:
    """Write one self-contained HTML page about the sessions."""
    from trialwise import analyses

    print(f"Wrote {analyses.report(files, output, overwrite=overwrite)}")


def main(arguments: Sequence[str] | None = None) -> None:
    with for_people():
        app(arguments, prog_name="trialwise")
