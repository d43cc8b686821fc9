"""The commands for spike sorting and for DANDI."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .console import count
from .options import Jobs, LocalFiles, Overwrite

OneFile = Annotated[Path, Argument(metavar="FILE", help="A session, with its raw sibling beside it.")]


def sort(
    file: OneFile,
    sorter: Annotated[str, Option(help="One of SpikeInterface's.")] = "kilosort4",
    parameter: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="For the sorter.")] = None,
    inclusion: Annotated[str, Option(help="The rule for included units: bowler, noel or all.")] = "bowler",
    motion: Annotated[bool, Option(help="Correct for drift.")] = True,
    scratch: Annotated[Path | None, Option(help="A folder for the work; by default the session's.")] = None,
    overwrite: Overwrite = False,
    jobs: Jobs = None,
) -> None:
    """Sort a session's raw traces, shank by shank. A second run resumes."""
    options = dict(locals())
    import yaml

    from trialwise import converters
    from trialwise.errors import reading

    with reading("--parameter", "NAME=VALUE"):
        given = {
            name: yaml.safe_load(value)
            for name, value in (own.split("=", 1) for own in options.pop("parameter") or [])
        }
    units = converters.sort(**options, parameters=given)
    print(f"Stored {count(len(units), 'unit')} in {file}, of which {units['included'].sum()} are included.")


def phy(
    file: OneFile, output: Annotated[Path, Option("--output", "-o", help="A new folder.")], jobs: Jobs = None
) -> None:
    """Export a session's units for curation in Phy. 'trialwise amend FILE FOLDER' brings it back."""
    from trialwise import converters

    for folder in converters.export_phy(file, output, jobs=jobs):
        print(f"Wrote {folder}. Open it with: phy template-gui {folder / 'params.py'}")


def upload(
    files: LocalFiles,
    dandiset: Annotated[str, Option(help="Its six digits.")],
    instance: Annotated[str, Option(help="Such as dandi-sandbox or dandi, or the address of an API.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only check and name the files, offline.")] = False,
    jobs: Jobs = None,
) -> None:
    """Check sessions and send them, with their raw siblings, to a dandiset. A second run sends only what changed."""
    options = dict(locals())
    from trialwise import converters

    done = converters.upload(**options)
    for item in done:
        print(f"{item.status:9} {item.file} -> {item.path} {item.url}".rstrip())
    sent = sum(item.status in ("new", "replaced") for item in done)
    print(
        "Nothing was sent."
        if dry_run
        else f"Sent {count(sent, 'file')} of {len(done)} to dandiset {dandiset} on {instance}."
    )
