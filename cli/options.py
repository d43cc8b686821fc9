"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Sources = Annotated[list[Path], Argument(metavar="SOURCE...", help="Files or folders.")]
Files = Annotated[list[str], Argument(metavar="FILE...", help="NWB files, folders, URLs or dandisets.")]
LocalFiles = Annotated[list[Path], Argument(metavar="FILE...", help="NWB files, or folders of them.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to do the work.")]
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
