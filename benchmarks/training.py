"""Time per Adam step against Keras `fit` and XLA-compiled autodiff, on one core each; then two cores, and memory."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from measure import call, process, trialwise

from trialwise import simulation
from trialwise.simulation.rnn import fast, loop
from trialwise.simulation.rnn.settings import settings_for
from trialwise.simulation.trials import timed_task

TASK = timed_task("tdnms")


def per_step(kind, n_steps: int, **options) -> float:
    settings = settings_for(TASK, steps_per_block=n_steps, **options)
    weights = loop.initial_weights(TASK, settings.units, 0)
    zeros = {name: np.zeros_like(values) for name, values in weights.items()}
    trainer, lesson = kind(settings, weights, 200), loop.draw_lesson(TASK, TASK.stage(), settings, 0, 0)
    return 1e3 * call(lambda: trainer.teach(fast.Progress(weights, zeros, zeros), lesson)) / n_steps


class Fit:
    """The same model and loss under `fit`, with Keras's defaults."""

    def __init__(self, settings, weights, n_steps):
        import keras

        self.size, self.model = (
            settings.batch_size,
            simulation.keras_model(simulation.Network("", TASK, settings, weights)),
        )
        for variable in self.model.trainable_variables:
            variable.regularizer = (
                keras.regularizers.L2(settings.weight_penalty) if variable.ndim == 2 else None
            )
        self.model.compile(keras.optimizers.Adam(1e-5), lambda target, y: (y - target) ** 2 + 0.4 * y**2)

    def teach(self, _, lesson):
        bins = lesson.starts.reshape(-1, 1) + np.arange(200)
        self.model.fit(lesson.inputs[bins], lesson.targets[bins], batch_size=self.size, verbose=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "out"
        for seeds in (1, 2):
            command = trialwise("train", "--task", "tdnms", "--blocks", 150, "--seeds", seeds, "-o", folder)
            seconds, memory = process(command, before=lambda: shutil.rmtree(folder, ignore_errors=True))
            print(
                f"{seeds} network(s) of 150 blocks, whole process: {seconds:.1f} s, largest process {memory:.0f} MB"
            )
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for options in ({}, {"units": 64}, {"units": 100}, {"units": 256}, {"batch_size": 16}):
        count = 60 if options else 300
        ours = per_step(fast.FastTrainer, 300, **options)
        fit, xla = per_step(Fit, count, **options), per_step(simulation.KerasTrainer, count, **options)
        print(
            options,
            f"{ours:.3f} ms; fit {fit:.1f} ms, {fit / ours:.1f}x; XLA {xla:.2f} ms, {xla / ours:.1f}x",
        )
