"""`train`: networks for several curricula and seeds, each written as sessions."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trialwise.documents import read_yaml, validate
from trialwise.errors import TrialwiseError, listing
from trialwise.safe_write import file_stem
from trialwise.task import Task, load_task
from trialwise.work import cluster, progress, run_all, showing

from ..trials import generate_trials
from .eigenvalues import impose_eigenvalues, with_conjugates
from .fast import FastTrainer
from .loop import Diverged, TrainerKind, initial_weights, schedule, train_stages
from .network import Network, load_network
from .settings import settings_for


def _with_curriculum(task: Task, curriculum: str | Path | None) -> tuple[Task, str | None]:
    """A curriculum is one of the task's, or a YAML file that lists stages."""
    if curriculum is None:
        return task, next(iter(task.curricula), None)
    if name := {name.lower(): name for name in task.curricula}.get(str(curriculum).lower()):
        return task, name
    path = Path(curriculum)
    if path.is_file():
        name, stages = path.stem, read_yaml(path)
    elif str(curriculum).lower() == "none":
        name, stages = "none", [task.stage().model_dump() | {"share": 1}]
    else:
        choices = listing(dict.fromkeys([*task.curricula, "none"]))
        raise TrialwiseError(
            f"Task {task.name} has no curriculum '{curriculum}'. Name a file, or one of {choices}."
        )
    content = task.model_dump(exclude_defaults=True)
    content["curricula"] = content.get("curricula", {}) | {name: stages}
    return validate(Task, content, curriculum), name


def _files(blank: Network, folder: Path, suffix: str) -> dict[str, Path]:
    stages = schedule(blank.task, blank.curriculum, blank.settings.blocks)
    return {stage.name: folder / f"{file_stem(f'{blank.name}_{stage.name}')}{suffix}" for stage, _ in stages}


def _checkpoint(blank: Network, folder: Path) -> Path:
    return folder / f".{file_stem(blank.name)}.checkpoint.npz"


def _recipe(network: Network) -> tuple[object, ...]:
    return network.task.model_dump(exclude={"network": {"settings"}}), network.hyperparameters, network.seed


def _is_due(blank: Network, folder: Path, suffix: str, overwrite: bool) -> bool:
    """Whether anything is left to train. What another run left is refused unless it may be overwritten."""
    files, checkpoint = list(_files(blank, folder, suffix).values()), _checkpoint(blank, folder)
    for path in (path for path in [*files, checkpoint] if path.exists() and not overwrite):
        try:
            same = _recipe(load_network(path)) == _recipe(blank)
        except TrialwiseError:
            same = False
        if not same:
            raise TrialwiseError(
                f"{path} exists and is not from this task with these settings. Choose another folder, or replace "
                "it with --overwrite."
            )
    return overwrite or not all(path.exists() for path in files)


def _train_one(
    blank: Network, folder: Path, suffix: str, n_trials: int, kind: TrainerKind, overwrite: bool
) -> TrialwiseError | None:
    files, checkpoint = _files(blank, folder, suffix), _checkpoint(blank, folder)
    try:
        for network in train_stages(blank, kind, checkpoint):
            path = files[str(network.stage)]
            if overwrite or not path.exists():
                if suffix == ".npz":
                    network.save(path, overwrite=True)
                else:
                    from .recording import record

                    record(network, path, trials=n_trials, overwrite=True)
    except TrialwiseError as error:
        if isinstance(error, Diverged):
            checkpoint.unlink(missing_ok=True)
        return error
    checkpoint.unlink(missing_ok=True)
    return None


@contextmanager
def _watching(checkpoints: list[Path], n_blocks: int) -> Iterator[None]:
    """Show the blocks trained, as the checkpoints tell them, since the workers may be on other machines."""
    done, stop = dict.fromkeys(checkpoints, 0), threading.Event()

    def watch() -> None:
        while not stop.wait(1):
            for path, before in done.items():
                with suppress(Exception), np.load(path) as arrays:
                    done[path] = len(arrays["history_mse"])
                advance(done[path] - before)

    with progress("Training", n_blocks * len(checkpoints)) as advance, showing(None):
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()


def _trainer_kind(trainer: str | TrainerKind) -> TrainerKind:
    if trainer == "keras":
        from .keras_model import KerasTrainer

        return KerasTrainer
    if isinstance(trainer, str) and trainer != "fast":
        raise TrialwiseError(f"The trainer is fast or keras, not '{trainer}'.")
    return FastTrainer if isinstance(trainer, str) else trainer


def train(
    task: str | Path | Task,
    output: str | Path,
    *,
    curriculum: str | Path | Sequence[str | Path] | None = None,
    seeds: int = 1,
    first_seed: int = 0,
    eigenvalues: Sequence[complex] | Sequence[str] = (),
    trials: int | None = None,
    weights_only: bool = False,
    trainer: str | TrainerKind = "fast",
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> list[Path]:
    """Train networks, and write each as a session at the end of every stage. Returns the last file of each.

    Running it again finishes what was interrupted, with the same result, and leaves finished networks as they are.

    Parameters
    ----------
    output
        A folder. A file is named CURRICULUM-SEED_STAGE.nwb.
    curriculum
        One or several: names from the task file, `none`, or YAML files that list stages. By default the task's first.
    seeds, first_seed
        How many networks to train per curriculum, and the first of their consecutive seeds.
    eigenvalues
        Imposed on the recurrent weights at the start and after 10, 20 and 30% of training. Conjugates are implied.
    trials
        The trials that each session records; 100 unless the task file says.
    weights_only
        Write small .npz files, which `load_network` and `convert` take, in place of sessions.
    trainer
        `fast`, or `keras`, which needs the extra `tensorflow`.
    scheduler
        The address of a Dask scheduler whose workers see the same folder.
    settings
        Any field of `Settings`, such as `units`, `blocks` or `learning_rate`.
    """
    task, folder, suffix = load_task(task), Path(output), ".npz" if weights_only else ".nwb"
    options, kind = settings_for(task, **settings), _trainer_kind(trainer)
    trials = task.network.recorded_trials if trials is None else trials
    if seeds < 1 or first_seed < 0 or trials < 1:
        raise TrialwiseError("seeds and trials must be 1 or more, and first_seed 0 or more.")
    if folder.is_file() or folder.suffix.lower() == ".nwb":
        raise TrialwiseError(f"{folder}: each stage gives a file, so name a folder for them.")
    generate_trials(task, trials, bin_size=options.bin_size)
    imposed = tuple(with_conjugates(eigenvalues).tolist())
    blanks: dict[str, Network] = {}
    for one in [curriculum] if isinstance(curriculum, str | Path) or not curriculum else curriculum:
        own, name = _with_curriculum(task, one or None)  # type: ignore[arg-type]
        for seed in range(first_seed, first_seed + seeds):
            label = f"{name or task.name}{'_seeded' if imposed else ''}-{seed}"
            weights = initial_weights(own, options.units, seed)
            blank = Network(label, own, options, weights, name, seed, eigenvalues=imposed)
            if _recipe(blanks.setdefault(label, blank)) != _recipe(blank):
                raise TrialwiseError(f"Two curricula are named {name}. Rename one of their files.")
            if imposed:
                impose_eigenvalues(weights["w_rec"], imposed)
    due = [blank for blank in blanks.values() if _is_due(blank, folder, suffix, overwrite)]
    for blank in due:
        _discard_stale(blank, folder, suffix, overwrite)
    work = partial(
        _train_one, folder=folder.absolute(), suffix=suffix, n_trials=trials, kind=kind, overwrite=overwrite
    )
    with cluster(scheduler), _watching([_checkpoint(blank, folder) for blank in due], options.blocks):
        failures = [str(error) for error in run_all(work, due, "Training", jobs) if error]
    if failures:
        raise TrialwiseError("\n".join(failures))
    return [list(_files(blank, folder, suffix).values())[-1] for blank in blanks.values()]


def _discard_stale(blank: Network, folder: Path, suffix: str, overwrite: bool) -> None:
    """Remove a checkpoint that may be overwritten, or that is past the end of a stage whose file is missing."""
    checkpoint, files = _checkpoint(blank, folder), _files(blank, folder, suffix)
    if checkpoint.exists():
        reached = np.inf if overwrite else len(load_network(checkpoint).history)
        stages = schedule(blank.task, blank.curriculum, blank.settings.blocks)
        if overwrite or any(end < reached and not files[stage.name].exists() for stage, end in stages):
            checkpoint.unlink()
