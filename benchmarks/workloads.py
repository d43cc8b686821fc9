"""The inputs of everything.py, each in a small size and at about ten times the usual one."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise import analyses, converters, simulation

NETWORKS = Path(__file__).parents[1] / "examples/networks"
MOUSE = {"species": "mouse", "sex": "F", "age": "P90D", "timezone": "UTC"}
OBSERVER = {"sigma_left": 0.1, "sigma_right": 0.1, "tau": 8, "alpha": 2, "beta": 2}
#: By name: the function that writes it, its two sizes, and their unit.
INPUTS = {}


def workload(small: int, large: int, unit: str):
    def add(write):
        INPUTS[write.__name__] = write, {"small": small, "large": large}, unit

    return add


def made(name: str, folder: Path) -> Path:
    """The input in `folder`, which is named small or large. It is written on first use."""
    path, done = folder / name, folder / f".{name}.done"
    if not done.exists():
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        INPUTS[name][0](path, INPUTS[name][1][folder.name])
        done.touch()
    return path


@workload(1, 10, "times the work")
def nothing(path, count):
    pass


@workload(5, 250, "blocks")
def blocks(path, count):
    pass


@workload(5, 500, "sessions of 500 trials")
def logs(path, count):
    from trialwise import load_task
    from trialwise.simulation.agents import observer, playing

    own, task, rng = observer.Observer.named("exp_bias"), load_task("biased_blocks"), np.random.default_rng(0)
    policy = playing.observer_policy(own, own.variant.values(OBSERVER))
    for number in range(count):
        trials = playing.played_trials(task, None, 500, policy, rng).drop(columns="stage")
        labels = {"subject": f"m{number // 100}", "session": number, "start_time": 4.0 * trials.index}
        trials.assign(**labels, stop_time=4.0 * trials.index + 3).to_csv(
            path / f"day{number}.csv", index=False
        )


@workload(5, 500, "sessions of 500 trials")
def cohort(path, _):
    converters.convert(made("logs", path.parent), path, task="biased_blocks", **MOUSE)


@workload(2, 100, "sessions of 500 trials, one mouse")
def mouse(path, count):
    for file in sorted(made("cohort", path.parent).glob("m0_*.nwb"))[:count]:
        shutil.copy(file, path)


@workload(100, 5000, "trials")
def bpod(path, count):
    rng = np.random.default_rng(0)
    states = [{f"state{index}": [index / 2, index / 2 + 0.5] for index in range(8)}] * count
    licks = [{"lick": np.sort(rng.uniform(0, 4, 20))} for _ in range(count)]
    simulation.write_bpod(
        path / "log.mat", 5.0 * np.arange(count), states, licks, TrialTypes=rng.integers(2, size=count)
    )


@workload(100, 5000, "trials")
def licks(path, _):
    converters.convert(made("bpod", path.parent), path / "m.nwb", subject="m", **MOUSE)


@workload(3, 120, "s of 384 channels")
def traces(path, seconds):
    import traces as generated

    simulation.write_imec(
        path / "run_g0_imec0/run_g0_t0.imec0.ap.bin",
        generated.blocks(seconds, *generated.NOISE["NP1"]),
        n_channels=384,
    )


@workload(100_000, 50_000_000, "spikes")
def phy(path, count):
    rng, n_units = np.random.default_rng(0), 20 + count // 25_000
    trains = [np.sort(rng.integers(30_000 * 4000, size=count // n_units)) for _ in range(n_units)]
    simulation.write_phy(path, trains, peak_channels=rng.integers(384, size=n_units), n_channels=384)


@workload(100_000, 50_000_000, "spikes")
def units(path, _):
    converters.convert(made("phy", path.parent), path / "m.nwb", subject="m", **MOUSE)


@workload(10, 100, "s of a shank")
def unsorted(path, seconds):
    import ground_truth

    ground_truth.write_session(path / ".rig", seconds, n_live=1, n_shanks=2)
    converters.convert(path / ".rig", path / "m.nwb", subject="m", **MOUSE)
    shutil.rmtree(path / ".rig")


@workload(10, 100, "s of a shank")
def sorted_units(path, _):
    shutil.copytree(made("unsorted", path.parent), path, dirs_exist_ok=True)
    converters.sort(path / "m.nwb")


@workload(200, 4000, "trials of 100 units")
def spikes(path, count):
    rng = np.random.default_rng(0)
    tuning = {name: rng.normal(0, 0.5, 100) for name in ("stimulus", "choice")}
    simulation.synthetic_session(
        path / "m.nwb", tuning | {"region": [f"R{n // 20}" for n in range(100)]}, trials=count
    )


@workload(20, 1000, "trials of 128 units")
def network(path, count):
    own = simulation.load_network(NETWORKS / "standard-0_full_task.npz")
    simulation.record(own, path / "m.nwb", trials=count, probes=["XL"])


@workload(4, 40, "networks")
def networks(path, count):
    files = sorted(NETWORKS.glob("*_full_task.npz"))
    for file in [*files[: count // 2], *files[-count // 2 :]]:
        simulation.record(simulation.load_network(file), path / f"{file.stem}.nwb", trials=40)


@workload(20, 1000, "trials of 128 units")
def arrays(path, count):
    activity = np.random.default_rng(0).standard_normal((count, 200, 128), np.float32)
    np.savez(path / "run.npz", activity=activity, dt=0.1, trial_type=np.resize(["SS", "SL", "LS"], count))


@workload(4, 120, "sessions with saved models")
def modelled(path, count):
    """The large cohort repeats the small one under other names."""
    if count > 4:
        import h5py

        for number, file in enumerate(
            sorted(made("modelled", path.parent.with_name("small")).iterdir()) * (count // 4)
        ):
            with h5py.File(shutil.copy(file, path / f"{number}.nwb"), "r+") as copy:
                copy["general/subject/subject_id"][()] = f"m{number}"
        return
    shapes = pd.DataFrame([{"prior": 0.3}, {"prior": -0.3}, {"deviation": 0.3}] * 4).assign(
        stimulus=1, rate=20, movement=0.7
    )
    for seed in range(count):
        simulation.synthetic_session(path / f"m{seed}.nwb", shapes, parameters=OBSERVER, seed=seed)
    analyses.prior_fit(path, model="exp_bias").save()
    terms = ["kernel(stimulus_time, by=stimulus)", "smooth(prior_exp_bias)", "coupling"]
    analyses.gam(path, terms=terms, bin_size=0.05, null="plain").save()
    analyses.gam(path, terms=terms, bin_size=0.05, null="plain", by="prior").save("gam_blocks")
