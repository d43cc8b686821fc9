"""What everything.py times: every command and public function, each with an input from workloads.py."""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from workloads import MOUSE, NETWORKS, OBSERVER

import trialwise as tw
from trialwise import analyses, converters, simulation


@dataclass
class Case:
    """`call` gets the input, a scratch folder and the input's size. In `command` the folders are {i} and {o}."""

    input: str
    call: Callable | None
    command: str = ""
    peer: str = ""
    covers: str = ""  # functions that it times, besides the one that it is named after
    copied: bool = False  # whether it works on a copy of the input, in the scratch folder
    compiles: bool = False


def flags(options: dict) -> str:
    words = []
    for name, value in options.items():
        for own in value if isinstance(value, list) else [value]:
            words += [f"--{name.replace('_', '-')}", *map(str, own if isinstance(own, tuple) else [own])]
    return " ".join(words)


def analysis(name: str, source: str, peer: str = "", compiles: bool = False, **options) -> dict[str, Case]:
    command = f"analyze {name.replace('_', '-')} {{i}} -o {{o}}/t.csv {flags(options)}"
    return {
        name: Case(
            source, lambda i, *_: getattr(analyses, name)(i, **options), command, peer, compiles=compiles
        )
    }


def conversion(source: str, peer: str = "", output: str = "m.nwb", **options) -> Case:
    command = f"convert {{i}} -o {{o}}/{output} {flags(options)}"
    return Case(source, lambda i, o, _: converters.convert(i, o / output, **options), command, peer)


def opened(read: Callable) -> Callable:
    def call(source, *_):
        with tw.open(source / "m.nwb") as session:
            read(session)

    return call


def trained():
    return simulation.load_network(NETWORKS / "standard-0_full_task.npz")


def upload(source, *_):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    archive = importlib.import_module("archive")
    os.environ["DANDI_API_KEY"] = archive.KEY
    with archive.Archive() as server:
        converters.upload(source, dandiset=archive.DANDISET, instance=server.api)
        server.shutdown()


def from_memory(_, out, count):
    rng, starts = np.random.default_rng(0), {"start_time": 20.0 * np.arange(count)}
    converters.convert_arrays(rng.random((count, 200, 128), np.float32), starts, out / "a.nwb", bin_size=0.1)
    converters.convert_spikes(
        rng.uniform(0, 20 * count, (128, 100 * count)), starts, out / "s.nwb", simulated="noise"
    )


def saving(_, out, count):
    analyses.performance(out).save()
    analyses.load_result(out, "performance")


def presenting(source, out, count):
    result = analyses.performance(source)
    result.to_csv(out / "t.csv"), result.to_figure(out / "f.svg")
    result.contrast("fraction_correct", "trial_type")


def eigenvalues(_, out, times):
    matrices = np.random.default_rng(0).normal(size=(4, 50 * times, 50 * times))
    simulation.impose_eigenvalues(matrices[0], simulation.mean_leading_eigenvalues(matrices))


def own_tracker(source, *_):
    pull = simulation.Parameter("pull", 0, 0.9, plausible=(0.1, 0.6))
    simulation.add_tracker(
        "last", simulation.Tracker(lambda h, p: 0.5 + p * (np.roll(h.side, 1) - 0.5), [pull])
    )
    analyses.prior_fit(source, model="last")


ONE_MOUSE, WINDOW = MOUSE | {"subject": "m"}, {"align": "stimulus_time", "window": (-0.5, 1.5)}
AREAS = {"min_units": 1, "min_r2": -1}
CASES = {
    "start-up": Case("nothing", lambda *_: tw.load_task("tdnms"), "--help", covers="load_task"),
    "demo": Case("nothing", None, "demo {o}", compiles=True),
    "init": Case("logs", lambda i, *_: converters.draft_config(i), "init {i}", covers="draft_config"),
    "convert": conversion("logs", "add_trial", "cohort", task="biased_blocks", **MOUSE),
    "convert Bpod": conversion("bpod", **ONE_MOUSE),
    "convert SpikeGLX": conversion("traces", "NeuroConv", **ONE_MOUSE),
    "convert Phy": conversion("phy", "NeuroConv", **ONE_MOUSE),
    "convert arrays": conversion("arrays"),
    "convert_arrays": Case("arrays", from_memory, covers="convert_spikes"),
    "amend": Case("cohort", lambda _, o, n: converters.amend(o, sex="M"), "amend {o} --sex M", copied=True),
    "info": Case("cohort", None, "info {i}", "pynwb"),
    "load_trials": Case("cohort", lambda i, *_: tw.load_trials(i), peer="pynwb"),
    "open": Case("units", opened(lambda session: session.units)),
    "activity": Case(
        "spikes", opened(lambda session: session.activity(**WINDOW, bin_size=0.01)), peer="pynapple"
    ),
    "check": Case("mouse", lambda i, *_: converters.check(i), "check {i}", "nwbinspector"),
    "upload": Case("mouse", upload, "upload {i} --dandiset 000001 --instance dandi-sandbox --dry-run"),
    "sort": Case("unsorted", None, "sort {o}/m.nwb", copied=True),
    "phy": Case(
        "sorted_units",
        lambda i, o, _: converters.export_phy(i / "m.nwb", o),
        "phy {i}/m.nwb -o {o}",
        covers="export_phy",
    ),
    "train": Case(
        "blocks",
        lambda _, o, n: simulation.train("tdnms", o, blocks=n),
        "train --task tdnms -o {o} --blocks {n}",
        compiles=True,
    ),
    "report": Case("cohort", lambda i, o, _: analyses.report(i, o / "r.html"), "report {i} -o {o}/r.html"),
    "report units": Case("spikes", None, "report {i} -o {o}/r.html"),
    "save": Case("cohort", saving, "analyze performance {o} --save", covers="load_result", copied=True),
    "Result": Case("cohort", presenting, "analyze performance {i} --figure {o}/f.svg"),
    "generate_trials": Case("network", lambda _, o, n: simulation.generate_trials("tdnms", n)),
    "record": Case("network", lambda _, o, n: simulation.record(trained(), o / "n.nwb", trials=n)),
    "load_network": Case("networks", lambda i, *_: list(map(simulation.load_network, i.iterdir()))),
    "convert_keras": Case(
        "network",
        lambda _, o, n: simulation.convert_keras(
            simulation.keras_model(trained()), o / "n.nwb", task="tdnms", trials=n
        ),
        covers="keras_model",
    ),
    "impose_eigenvalues": Case("nothing", eigenvalues, covers="mean_leading_eigenvalues"),
    "play": Case("mouse", lambda _, o, n: simulation.play("odor_2afc", o, sessions=n)),
    "observe": Case(
        "mouse", lambda _, o, n: simulation.observe("biased_blocks", o, parameters=OBSERVER, sessions=n)
    ),
    "add_tracker": Case("mouse", own_tracker),
    "synthetic_rig": Case(
        "nothing",
        lambda _, o, n: simulation.synthetic_rig(o / "rig", trials=24 * n),
        covers="write_bpod write_imec write_nidq write_phy",
    ),
    "synthetic_session": Case(
        "spikes", lambda _, o, n: simulation.synthetic_session(o / "m.nwb", {"stimulus": [1] * 20}, trials=n)
    ),
}
for name in (
    "performance",
    "learning_curve",
    "curriculum",
    "criteria",
    "training_time",
    "stimulus_learning",
    "regression",
):
    CASES |= analysis(name, "cohort")
for name in ("eigenspectrum", "connectivity", "rank_curricula", "robustness", "compare", "pseudo_population"):
    CASES |= analysis(name, "networks")
for name in ("coding", "tuning_shapes", "prediction_errors", "coupling_stability"):
    CASES |= analysis(name, "modelled", **AREAS)
CASES |= (
    analysis("prior_regression", "modelled", features=["VIS_mi"], **AREAS)
    | analysis("classify_history", "networks", compiles=True, shuffles=100)
    | analysis("fixed_points", "networks", compiles=True)
    | analysis("psychometric", "mouse", "psychofit")
    | analysis("prior_fit", "mouse", compiles=True)
    | analysis("prior_recovery", "mouse", model=["exp_bias,cp"])
    | analysis("rl_fit", "cohort", compiles=True)
    | analysis("rl_recovery", "mouse")
    | analysis("rl_check", "mouse")
    | analysis("lick_raster", "licks")
    | analysis("probe_responses", "network")
    | analysis("unit_quality", "units")
    | analysis("psth", "spikes", "pynapple and NumPy", compiles=True, bin_size=0.01, **WINDOW)
    | analysis("tuning", "spikes")
    | analysis("decode", "spikes", "LDA by bin", **WINDOW)
    | analysis("dpca", "spikes")
    | analysis("pupil", "spikes")
    | analysis("gam", "spikes", compiles=True, units=[0, 1])
    | analysis("dimensionality", "network", "PCA")
    | analysis("decode_time", "network", "LDA by fold")
    | analysis("tangling", "network", compiles=True)
)
