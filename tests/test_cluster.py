"""The same results from a real Dask scheduler with two worker processes, of which one is killed."""

import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import trialwise as tw
from support import MOUSE, TINY, tdnms_day
from trialwise import analyses, converters, simulation

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as own:
        yield own


def with_a_kill(client, work):
    """Run `work` on the cluster, and kill a worker as soon as it is busy."""
    client.wait_for_workers(2)
    workers, killed, done = client.run(os.getpid), [], threading.Event()

    def kill():
        while not (killed or done.wait(0.02)):
            if busy := [name for name, tasks in client.processing().items() if tasks]:
                time.sleep(0.05)
                os.kill(workers[busy[0]], signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
                killed.append(busy[0])

    (killer := threading.Thread(target=kill)).start()
    try:
        result = work(client.scheduler.address)
    finally:
        done.set()
        killer.join()
    assert killed
    return result


def test_conversion(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.concat([tdnms_day("m1", day, ["SL", "LS"] * 5, [day % 2, 1] * 5) for day in range(1, 13)]).to_csv(
        "m1.csv"
    )
    with_a_kill(
        client, lambda address: converters.convert("m1.csv", "far", task="tdnms", scheduler=address, **MOUSE)
    )
    converters.convert("m1.csv", "near", task="tdnms", jobs=1, **MOUSE)
    assert tw.load_trials("far").equals(tw.load_trials("near"))


def test_training(client, tmp_path):
    options = TINY | {"blocks": 150, "seeds": 3, "weights_only": True}
    far = with_a_kill(
        client, lambda address: simulation.train("tdnms", tmp_path / "far", scheduler=address, **options)
    )
    for pair in zip(far, simulation.train("tdnms", tmp_path / "near", jobs=1, **options), strict=True):
        assert np.array_equal(*(simulation.load_network(path).weights["w_rec"] for path in pair))


def test_fits(client, tmp_path):
    for seed in range(2):
        simulation.synthetic_session(tmp_path / f"m{seed}.nwb", [{"stimulus": 1}] * 3, trials=200, seed=seed)
    options = {"terms": ["kernel(stimulus_time)", "factor(prior)", "history", "coupling"]}
    far = with_a_kill(client, lambda address: analyses.gam(tmp_path, scheduler=address, **options))
    assert far.table.equals(analyses.gam(tmp_path, jobs=1, **options).table)
    for fit, model in ((analyses.prior_fit, "exp_bias"), (analyses.rl_fit, "a0bs")):
        assert fit(tmp_path, model=model, scheduler=client.scheduler.address).table.equals(
            fit(tmp_path, model=model, jobs=1).table
        )
