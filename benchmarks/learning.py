"""557 sessions by 8 models through the command line, against plain Python under SciPy on a sample of the fits.

python benchmarks/learning.py FOLDER_OF_THE_SIX_MAT_FILES
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import process, trialwise
from plain_models import learner_nll
from scipy.optimize import minimize

import trialwise as tw
from trialwise.analyses.choices import coded
from trialwise.simulation.agents import learner

MODELS, STARTS, SAMPLE = list(learner.MODELS)[:8], 10, 8


def plain_fit(trials: list, name: str, rng: np.random.Generator) -> float:
    """From uniform starts, as the authors did."""
    variant = learner.variant(name)
    bounds = np.array([(own.low, own.high) for own in variant.parameters])[variant.free]

    def cost(free: np.ndarray) -> float:
        values = np.zeros(len(variant.free))
        values[variant.free] = free
        return learner_nll(trials, *variant.complete(values).tolist())

    return min(minimize(cost, rng.uniform(*bounds.T), bounds=bounds).fun for _ in range(STARTS))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder, rng = Path(temporary), np.random.default_rng(0)
        process(trialwise("convert", sys.argv[1], "-o", folder / "nwb"))
        files = sorted((folder / "nwb").iterdir())
        options = ["--model", ",".join(MODELS), "--starts", STARTS, "-o", folder / "fits.csv", "--overwrite"]
        process(trialwise("analyze", "rl-fit", files[0], *options))
        seconds, memory = process(trialwise("analyze", "rl-fit", folder / "nwb", *options), 3)
        ours, gaps, start = (
            pd.read_csv(folder / "fits.csv").set_index(["session", "model"]).nll,
            [],
            time.perf_counter(),
        )
        for session in map(tw.open, rng.choice(files, SAMPLE, replace=False)):
            trials = list(map(tuple, coded(session, None).tolist()))
            gaps += [plain_fit(trials, name, rng) - ours[session.session_id, name] for name in MODELS]
        peer = (time.perf_counter() - start) * len(files) / SAMPLE
        print(f"rl-fit {seconds:.1f} s, {memory:.0f} MB; plain Python {peer:.0f} s, {peer / seconds:.0f}x")
        print(f"Its NLL less ours, in {len(gaps)} fits: {min(gaps):.4f} to {max(gaps):.2f}")
