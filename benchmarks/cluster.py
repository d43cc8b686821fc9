"""Per-unit GAMs and training on a Dask cluster of one worker and of two."""

import tempfile
import time
from pathlib import Path

from distributed import LocalCluster
from encoding import session

from trialwise import analyses, simulation

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder, seconds = Path(temporary), {}
        path = session(folder, 30, 661)
        for count in (1, 2):
            with LocalCluster(
                n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster:
                far = {"scheduler": cluster.scheduler_address}
                # A cluster's workers outlive a job, so their imports are not timed.
                analyses.gam(path, terms="history", bin_size=0.1, **far)
                simulation.train("tdnms", folder / f"warm{count}", seeds=4, blocks=2, **far)
                start = time.perf_counter()
                analyses.gam(path, **far)
                middle = time.perf_counter()
                simulation.train("tdnms", folder / str(count), seeds=2, blocks=150, **far)
                seconds[count] = middle - start, time.perf_counter() - middle
        for name, one, two in zip(("gam, 30 units", "train, 2 networks"), *seconds.values(), strict=True):
            print(f"{name}: one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f}x")
