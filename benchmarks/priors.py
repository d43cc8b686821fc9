"""Two observers on 5,000 real trials against PyBADS, on a NumPy likelihood and on trialwise's compiled one.

python benchmarks/priors.py IBL_001.csv
"""

import sys
import tempfile
import time

import numpy as np
from measure import call
from plain_models import change_point_priors, exponential_priors, left_chances
from pybads import BADS

import trialwise as tw
from trialwise import analyses, converters
from trialwise.analyses import observing
from trialwise.simulation.agents.observer import Observer, Stimuli

STARTS, SAMPLE = 6, 2


def numpy_nll(name: str, trials: Stimuli, values: np.ndarray) -> float:
    cuts = np.flatnonzero(trials.first)[1:]
    parts = zip(np.split(trials.side, cuts), trials.imposed[trials.first] == 0.5, strict=True)
    tracked = [
        exponential_priors(s, *values[4:])
        if name == "exp_bias"
        else change_point_priors(s, even, *values[4:])
        for s, even in parts
    ]
    left = left_chances(trials.levels[trials.level_of], np.concatenate(tracked), *values[:4])
    return -np.log(np.where(trials.choice == 1, left, 1 - left))[trials.counted].sum()


def bads(cost, model: Observer) -> tuple[float, np.ndarray]:
    """The seconds for `STARTS` runs, from `SAMPLE` of them, and the best point. The scales are the authors'."""
    parameters, rng = model.variant.parameters, np.random.default_rng(0)
    logged = np.array([own.log_offset == 0 for own in parameters])
    rooted = np.array([own.name in ("alpha", "beta") for own in parameters])
    limits = np.array([(own.low, own.high, *own.plausible) for own in parameters]).T
    limits = np.where(logged, np.log(limits.clip(1e-9)), np.where(rooted, np.sqrt(limits), limits))
    margin = (limits[1] - limits[0]) / 500
    limits[2:] = limits[2:].clip(limits[0] + margin, limits[1] - margin)

    def values(x: np.ndarray) -> np.ndarray:
        return np.where(logged, np.exp(x), np.where(rooted, x**2, x))

    start, runs = time.perf_counter(), []
    for seed in range(SAMPLE):
        options = {
            "display": "off",
            "max_fun_evals": 2000,
            "random_seed": seed,
            "uncertainty_handling": False,
        }
        runs.append(
            BADS(
                lambda x: cost(values(np.ravel(x))), rng.uniform(*limits[2:]), *limits, options=options
            ).optimize()
        )
    return (time.perf_counter() - start) * STARTS / SAMPLE, values(
        np.ravel(min(runs, key=lambda run: run["fval"])["x"])
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files = converters.convert(sys.argv[1], folder, sex="U", age="unknown").written
        trials = observing.samples(list(map(tw.open, files)), "subject", True)[0].stimuli()
        longer = trials.rows(np.tile(np.arange(len(trials.side)), 10))
        for name in ("cp_free_run", "exp_bias"):
            model = Observer.named(name)
            fit = lambda own, model=model: observing.fit_observers([own], [model], STARTS, 0)  # noqa: E731
            ours, tenfold = call(lambda fit=fit: fit(trials), 3), call(lambda fit=fit: fit(longer), 1)
            whole = call(lambda name=name: analyses.prior_fit(files, model=name), 1)
            print(
                f"{name}, {len(trials.side)} trials: {ours:.2f} s, NLL {fit(trials)[name][1][0]:.2f}. Ten "
                f"times as many: {tenfold:.2f} s"
            )
            print(f"  prior_fit from the files, with both folds: {whole:.2f} s")
            likelihoods = {
                "NumPy": lambda v, name=name: numpy_nll(name, trials, v),
                "compiled": lambda v, model=model: model.nll(trials, v),
            }
            for label, cost in likelihoods.items():
                seconds, best = bads(cost, model)
                print(
                    f"  PyBADS, {label}: {seconds:.0f} s, {seconds / ours:.0f}x; its NLL {cost(best):.2f}, by "
                    f"ours {model.nll(trials, best):.2f}"
                )
