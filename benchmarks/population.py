"""Decoding, tangling and fixed points against the usual scripts, at 100 and 1,000 trials of 200 bins and 128 units."""

import tempfile
import time
from pathlib import Path

import numpy as np
from measure import call, once, process, trialwise
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import KFold

import trialwise as tw
from trialwise import analyses, simulation
from trialwise.analyses.kernels import dynamics

NETWORKS = Path(__file__).parents[1] / "examples/networks"
#: The peers that would take many minutes are timed on this many rows, and scaled up.
SAMPLE = 1000


def sklearn_loop(states: np.ndarray, types: np.ndarray) -> None:
    for train, test in KFold(10).split(types):
        for rows in [*(train[types[train] == name] for name in set(types)), train]:
            labels = np.tile(np.arange(200) // 10, len(rows))
            LinearDiscriminantAnalysis().fit(states[rows].reshape(-1, 128), labels).predict(
                states[test].reshape(-1, 128)
            )


def chunked_cdist(states: np.ndarray, count: int) -> None:
    x, v = states[1:], np.diff(states, axis=0) / 0.1
    epsilon = 0.1 * np.square(states).sum(axis=1).mean()
    for rows in (slice(first, first + 250) for first in range(0, count, 250)):
        (cdist(v[rows], v, "sqeuclidean") / (cdist(x[rows], x, "sqeuclidean") + epsilon)).max(axis=1)


def adam(system: dynamics.System, starts: np.ndarray, tolerance: float) -> tuple[float, np.ndarray]:
    """Adam under XLA: the seconds until 95% of the starts that get under tolerance have, and where it ends.

    With the step size and epsilon of Bowler et al., few starts get there within their 40,000 steps. These are tuned.
    """
    import tensorflow as tf

    weights, drive = (tf.constant(values, tf.float32) for values in (system.weights, system.drive))

    @tf.function(jit_compile=True)
    def steps(h, mean, square, first):
        for n in tf.range(first, first + 50.0):
            with tf.GradientTape() as tape:
                tape.watch(h)
                loss = tf.reduce_sum(tf.square(tf.tanh(h @ weights + drive) - h))
            slope = tape.gradient(loss, h)
            mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
            h -= 0.3 * 0.999**n * mean / (1 - 0.9**n) / (tf.sqrt(square / (1 - 0.999**n)) + 1e-8)
        return h, mean, square

    state = tf.constant(starts, tf.float32), tf.zeros(starts.shape), tf.zeros(starts.shape)
    steps(*state, tf.constant(1.0))
    seconds, counts = [0.0], [0]
    for first in range(1, 2000, 50):
        start = time.perf_counter()
        state = steps(*state, tf.constant(float(first)))
        seconds.append(seconds[-1] + time.perf_counter() - start)
        counts.append(np.sum(system.q(state[0].numpy()) < tolerance))
    return seconds[np.argmax(np.array(counts) >= 0.95 * counts[-1])], state[0].numpy()


def fixed_points(network: simulation.Network, level: float, tolerance: float, n_starts: int) -> None:
    rng, weights = np.random.default_rng(0), network.weights
    states = network.run(network.trials(40, input_noise=0), unit_noise=0)[0]
    starts = states[rng.integers(len(states), size=n_starts)] + rng.normal(0, 10**0.5, (n_starts, 128))
    system = dynamics.System(
        weights["w_rec"].astype(float), level * weights["w_in"][1] + weights["bias"], 0.2
    )
    found = dynamics.fixed_points(system, starts[:SAMPLE], tolerance, 1)
    ours = once(dynamics.fixed_points, system, starts, tolerance, 1)
    seconds, ends = adam(system, starts[:SAMPLE], tolerance)
    theirs, peer = ends[system.q(ends) < tolerance], seconds * n_starts / SAMPLE
    gaps = cdist(theirs, found).min(axis=1)
    print(
        f"fixed points of {network.name}, odor {level}, q < {tolerance:g}, {n_starts} starts: {ours:.2f} s; Adam "
        f"{peer:.0f} s, {peer / ours:.0f}x. {len(found)} points; {(gaps > 1).sum()} of Adam's {len(theirs)} are missed "
        f"(furthest {gaps.max(initial=0):.2f})"
    )


if __name__ == "__main__":
    network = simulation.load_network(NETWORKS / "standard-0_full_task.npz")
    with tempfile.TemporaryDirectory() as folder:
        for n_trials in (100, 1000):
            path = simulation.record(network, Path(folder) / f"{n_trials}.nwb", trials=n_trials)
            with tw.open(path) as session:
                states, types = (
                    session.activity(window=(0, 20), bin_size=0.1).data,
                    session.trials.trial_type.to_numpy(),
                )
            ours, peer = (
                call(lambda path=path: analyses.decode_time(path), 3),
                once(sklearn_loop, states, types),
            )
            print(
                f"{n_trials} trials: decode_time from the file {ours:.3f} s; scikit-learn {peer:.1f} s, "
                f"{peer / ours:.1f}x"
            )
            ours, memory = process(trialwise("analyze", "tangling", path))
            peer = once(chunked_cdist, states.reshape(-1, 128), SAMPLE // 2) * 400 * n_trials / SAMPLE
            print(
                f"  tangling, whole process {ours:.1f} s, {memory:.0f} MB; cdist {peer:.0f} s, {peer / ours:.1f}x"
            )
    fixed_points(network, 0, 1e-6, 32_000)
    fixed_points(network, 1, 6.4e-5, 320_000)
    fixed_points(simulation.load_network(NETWORKS / "none-12_full_task.npz"), 0, 6.4e-5, 32_000)
