"""`trialwise train`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from trialwise.errors import TrialwiseError

from .console import count, show
from .options import Jobs, Overwrite, Scheduler


def train(
    output: Annotated[Path, Option("--output", "-o", help="The folder for the sessions.")],
    task: Annotated[str, Option(help="A built-in task, or a task file.")],
    curriculum: Annotated[
        list[str] | None,
        Option(help="One of the task's, none, or a file of stages. Give several to rank them."),
    ] = None,
    seeds: Annotated[int, Option(help="Networks per curriculum.")] = 1,
    first_seed: Annotated[
        int, Option("--first-seed", "--seed", help="The first of their consecutive seeds.")
    ] = 0,
    blocks: Annotated[int | None, Option(help="Blocks of training; 200.")] = None,
    units: Annotated[int | None, Option(help="The network's size; 128.")] = None,
    leak: Annotated[float | None, Option(help="The share of the state renewed in each bin; 0.2.")] = None,
    unit_noise: Annotated[float | None, Option(help="Its s.d.; 0.3.")] = None,
    input_noise: Annotated[float | None, Option(help="Its s.d.; 0.15.")] = None,
    bin_size: Annotated[float | None, Option(help="Seconds per step; 0.1.")] = None,
    loss: Annotated[str | None, Option(help="mse or cross_entropy.")] = None,
    output_penalty: Annotated[float | None, Option(help="On the mean squared output; 0.4.")] = None,
    activity_penalty: Annotated[float | None, Option(help="On the mean squared state; 0.")] = None,
    weight_penalty: Annotated[float | None, Option(help="On the summed squared weights; 0.00001.")] = None,
    learning_rate: Annotated[float | None, Option(help="Adam's; 0.0003.")] = None,
    batch_size: Annotated[int | None, Option(help="Windows per step; 2.")] = None,
    window_trials: Annotated[int | None, Option(help="The length of a window in trials; 3.")] = None,
    steps_per_block: Annotated[int | None, Option(help="Adam steps; 300.")] = None,
    eigenvalues: Annotated[
        str, Option(help="To impose early in training, such as 1.26+0.23j,1.04+0.42j.", show_default=False)
    ] = "",
    trials: Annotated[int | None, Option(help="The trials that each session records; 100.")] = None,
    weights_only: Annotated[
        bool, Option("--weights-only", help="Write small .npz files, not sessions.")
    ] = False,
    trainer: Annotated[str, Option(help="fast, or keras (needs the extra tensorflow).")] = "fast",
    overwrite: Overwrite = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Train networks, and write each as a session at the end of every stage. A second run resumes.

    A task file may set defaults other than those below: tdnms has those of Bowler et al.
    """
    options = dict(locals())
    from trialwise import analyses, simulation

    names = [name for own in curriculum or [] for name in ([own] if Path(own).is_file() else own.split(","))]
    options |= {"curriculum": names, "eigenvalues": eigenvalues.split(",") if eigenvalues else []}
    files = simulation.train(**options)
    print(f"Wrote {files[0] if len(files) == 1 else count(len(files), 'network') + f' to {output}'}")
    if len(names) > 1 and not weights_only:
        show(analyses.rank_curricula(files).summary)
    elif not weights_only:
        with suppress(TrialwiseError):  # a task need not score its trials
            show(analyses.performance(files, by="none").table[["subject", "n_scored", "fraction_correct"]])
