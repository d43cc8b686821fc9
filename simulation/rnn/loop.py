"""One network's way through its curriculum, whichever trainer takes the steps."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.arrays import read_npz
from trialwise.errors import TrialwiseError, reading
from trialwise.task import Stage, Task

from ..sequences import draw_columns
from ..trials import Trials, render, timed_task
from . import fast
from .eigenvalues import impose_eigenvalues
from .fast import Lesson, Progress, Trainer, Weights
from .network import Network, from_arrays, weight_shapes
from .settings import Settings

TrainerKind = Callable[[Settings, Weights, int], Trainer]
#: When eigenvalues are imposed, as fractions of training.
SEEDING_TIMES = (0, 0.1, 0.2, 0.3)
#: Targets are 0 or 1, and an untrained network's error is below 2.
DIVERGED_MSE = 10
_VALIDATION_BINS = 8000
_CHECKPOINT_SECONDS = 3
# Independent streams of random numbers.
_INITIAL, _LESSON, _VALIDATION = range(3)


class Diverged(TrialwiseError):
    """Training made the error explode."""


def initial_weights(task: Task, n_units: int, seed: int) -> Weights:
    """Glorot-uniform input and output weights, Haar-random orthogonal recurrent ones, and no biases."""
    rng, shapes = np.random.default_rng([_INITIAL, seed]), weight_shapes(task, n_units)
    q, r = np.linalg.qr(rng.standard_normal(shapes["w_rec"]))
    uniform = {
        name: rng.uniform(-1, 1, shapes[name]) * np.sqrt(6 / sum(shapes[name])) for name in ("w_in", "w_out")
    }
    return (
        {name: np.zeros(shape) for name, shape in shapes.items()}
        | uniform
        | {"w_rec": q * np.sign(np.diag(r))}
    )


def schedule(task: Task, curriculum: str | None, n_blocks: int) -> list[tuple[Stage, int]]:
    """The stages that get any blocks, each with the number of blocks trained by its end."""
    stages = task.curriculum(curriculum)[1] if task.curricula else [task.stage()]
    shares = np.cumsum([stage.share for stage in stages])
    if not shares[-1]:
        raise TrialwiseError(f"Curriculum {curriculum}: give at least one stage a share above 0.")
    ends = np.round(n_blocks * shares / shares[-1]).astype(int)
    return [
        (task.stage(stage.name, curriculum), int(end))
        for stage, end, count in zip(stages, ends, np.diff(ends, prepend=0), strict=True)
        if count
    ]


def window_bins(task: Task, settings: Settings) -> int:
    return settings.window_trials * round((task.trial_duration or 0) / settings.bin_size)


def _draw(task: Task, stage: Stage, settings: Settings, n_bins: int, rng: np.random.Generator) -> Trials:
    """Whole blocks that last `n_bins` or more. Biased ones are met at a random point after the unbiased start."""
    block = stage.block
    assert block
    size = len(block.trials) if block.kind == "shuffled" else 1
    count = size * -(-n_bins * settings.window_trials // (size * window_bins(task, settings)))
    lead = block.unbiased_trials + int(rng.integers(2 * block.length_range[1])) if block.length_range else 0
    columns = {name: values[lead:] for name, values in draw_columns(task, stage, lead + count, rng).items()}
    return render(task, columns, rng, bin_size=settings.bin_size, input_noise=settings.input_noise)


def draw_lesson(task: Task, stage: Stage, settings: Settings, seed: int, block: int) -> Lesson:
    """Fresh trials. Batch k is the windows that start at the next `batch_size` bins, and each batch comes once."""
    rng, n_windows = (
        np.random.default_rng([_LESSON, seed, block]),
        settings.steps_per_block * settings.batch_size,
    )
    trials = _draw(task, stage, settings, n_windows + window_bins(task, settings), rng)
    starts = rng.permutation(np.arange(n_windows).reshape(-1, settings.batch_size))
    return Lesson(
        trials.inputs, trials.targets, starts, rng.integers(2**64, size=len(starts), dtype=np.uint64)
    )


def _resumed(blank: Network, checkpoint: Path | None) -> tuple[Progress, list[float]]:
    if checkpoint is None or not checkpoint.exists():
        zeros = {name: np.zeros_like(values) for name, values in blank.weights.items()}
        return Progress(blank.weights, zeros, zeros), []
    with reading(checkpoint, "a checkpoint"):
        arrays = read_npz(checkpoint)
        network = from_arrays(arrays)
        mean, square = (
            {name: arrays[f"{kind}_{name}"] for name in blank.weights} for kind in ("mean", "square")
        )
        return Progress(network.weights, mean, square, int(arrays["steps"])), network.history["mse"].tolist()


def _save(network: Network, progress: Progress, checkpoint: Path) -> None:
    moments = {
        f"{kind}_{name}": a for kind in ("mean", "square") for name, a in getattr(progress, kind).items()
    }
    network.save(checkpoint, overwrite=True, extra=moments | {"steps": progress.steps})


def train_stages(
    blank: Network, kind: TrainerKind = fast.FastTrainer, checkpoint: Path | None = None
) -> Iterator[Network]:
    """Train an untrained network, yielding it as it stands at the end of each stage.

    Every block draws from a stream of its own, so a run that resumes from `checkpoint` ends as an unbroken one does.
    It yields again the stage on whose last block the checkpoint fell.
    """
    task, settings, seed = timed_task(blank.task), blank.settings, blank.seed or 0
    stages = schedule(task, blank.curriculum, settings.blocks)
    names = np.repeat([stage.name for stage, _ in stages], np.diff([0, *(end for _, end in stages)]))
    seeding = {round(part * settings.blocks) for part in SEEDING_TIMES} if len(blank.eigenvalues) else set()
    trainer = kind(settings, blank.weights, window_bins(task, settings))
    (progress, errors), saved = _resumed(blank, checkpoint), time.monotonic()

    def current() -> Network:
        history = {"block": np.arange(1, len(errors) + 1), "stage": names[: len(errors)], "mse": errors}
        return replace(blank, weights=progress.weights, history=pd.DataFrame(history))

    for stage, end in stages:
        # The same for every network, so that their errors can be compared.
        validation = _draw(task, stage, settings, _VALIDATION_BINS, np.random.default_rng(_VALIDATION))
        for block in range(len(errors), end):
            if block in seeding:
                seeded = impose_eigenvalues(progress.weights["w_rec"], blank.eigenvalues)
                progress.weights = progress.weights | {"w_rec": seeded.astype(np.float32)}
            progress = trainer.teach(progress, draw_lesson(task, stage, settings, seed, block))
            rng = np.random.default_rng([_VALIDATION, seed, block])
            with np.errstate(all="ignore"):
                outputs = fast.run(
                    settings, progress.weights, validation.inputs[None], None, rng, keep_states=False
                )[1]
                errors.append(float(np.mean(np.square(outputs[0] - validation.targets, dtype=float))))
            if not errors[-1] < DIVERGED_MSE:
                raise Diverged(
                    f"Network {blank.name} diverged in block {block + 1}: its mean squared error is "
                    f"{errors[-1]:.3g}. Lower the learning rate from {settings.learning_rate:g}."
                )
            if checkpoint and (block + 1 == end or time.monotonic() > saved + _CHECKPOINT_SECONDS):
                _save(current(), progress, checkpoint)
                saved = time.monotonic()
        if len(errors) == end:
            yield current()
