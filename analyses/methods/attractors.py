"""A network's fixed points, limit cycles and flow under constant inputs."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError
from trialwise.session import Session
from trialwise.work import run_all

from ..conditions import identity, one_of
from ..kernels.rates import Components, condition_means, principal_components
from ..registry import analysis
from ..result import Result, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trialwise.simulation import Network, Trials

    from ..kernels.dynamics import System

_FREE_RUNS = 8
_MAX_JACOBIAN_VALUES = 20_000_000


def _inputs(trials: "Trials", stated: list[str] | None) -> dict[str, np.ndarray]:
    from trialwise.simulation.trials import cues_of

    channels = trials.channels
    cues = dict.fromkeys(cue.channel for kind in trials.task.trial_types.values() for cue in cues_of(kind))
    inputs = {name: np.zeros(len(channels)) for name in stated or ["none", *cues]}
    for name, values in inputs.items():
        for channel, _, level in (part.partition("=") for part in name.split(",") if part.lower() != "none"):
            if not np.isfinite(number := pd.to_numeric(level or "1", errors="coerce")):
                raise TrialwiseError(f"'{name}' is not an input. Write it like {channels[-1]}=0.5.")
            values[channels.index(one_of("inputs", channel, channels))] = number
    return inputs


def _cycles(
    network: "Network", level: np.ndarray, starts: np.ndarray, n_bins: int
) -> tuple[list[tuple[float, np.ndarray]], int]:
    """Each distinct cycle's period in bins and one lap, and the number of free runs that did not settle."""
    from ..kernels.dynamics import fate

    inputs = np.broadcast_to(level, (len(starts), n_bins, len(level)))
    found: list[tuple[float, np.ndarray]] = []
    unsettled = 0
    for run in network.run(inputs, start=starts, unit_noise=0)[0]:
        kind, period = fate(run)
        unsettled += kind == "unsettled"
        if kind == "cycle":
            lap = run[-round(period) - 1 :]
            reach = np.linalg.norm(np.diff(lap, axis=0), axis=1).max()
            if not any(np.linalg.norm(other - lap[-1], axis=1).min() < reach for _, other in found):
                found.append((period, lap))
    return found, unsettled


def _place(network: "Network", space: Components, states: np.ndarray) -> dict[str, float]:
    mean = states.reshape(-1, states.shape[-1]).mean(axis=0)
    output = (mean @ network.weights["w_out"] + network.weights["b_out"]).max()
    return dict(zip(("pc1", "pc2", "pc3"), space.project(mean), strict=True)) | {"output": output}


def _points(system: "System", points: np.ndarray) -> Iterator[dict[str, Any]]:
    from ..kernels.dynamics import EXACT

    for point, q in zip(points, system.q(points), strict=True):
        moduli = np.abs(np.linalg.eigvals(system.jacobian(point)))
        row = {"kind": "fixed" if q < EXACT else "slow", "q": q, "stable": moduli.max() < 1}
        yield row | {"n_unstable": int((moduli > 1).sum()), "max_modulus": moduli.max(), "period": np.nan}


def _one_network(
    session: Session, stated: list[str] | None, n_starts: int, tolerance: float, n_trials: int, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    from trialwise.simulation import load_network

    from ..kernels import dynamics

    with Session(session.path) as opened:
        network, subject, rng = load_network(opened), identity(opened), np.random.default_rng(seed)
    trials, own, weights = network.trials(40, input_noise=0, seed=seed), network.settings, network.weights
    states = network.run(trials, unit_noise=0)[0].astype(float)
    space, scale = principal_components(states), np.sqrt(own.units / 128)
    grid = np.arange(-8, 8, 0.5) * scale
    plane = (
        space.mean
        + np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=-1)[..., : own.units] @ space.axes[:, :2].T
    )
    rows, summary, points, flows, arrays = [], [], [], [], {}
    jacobians: list[np.ndarray] = []
    inputs = _inputs(trials, stated)
    for index, (name, level) in enumerate(inputs.items()):
        system = dynamics.System(
            weights["w_rec"].astype(float), level @ weights["w_in"] + weights["bias"], own.leak
        )
        starts = states[rng.integers(len(states), size=n_starts)]
        starts += rng.choice([0, 0.3, np.sqrt(10)], (n_starts, 1)) * rng.standard_normal(starts.shape)
        found = dynamics.fixed_points(system, starts, tolerance, scale)
        cycles, unsettled = _cycles(network, level, starts[:_FREE_RUNS], n_trials * len(states) // 40)
        labels = subject | {"input": name}
        rows += [
            labels | row | _place(network, space, point)
            for row, point in zip(_points(system, found), found, strict=True)
        ]
        for number, (period, lap) in enumerate(cycles):
            rows.append(
                labels
                | {"kind": "cycle", "stable": True, "period": period * own.bin_size}
                | _place(network, space, lap)
            )
            arrays[f"cycle_{index}_{number}"] = labelled(
                space.project(lap), **{f"step_{index}_{number}": range(len(lap))}, component=[1, 2, 3]
            )
        points.append(found)
        jacobians += [
            system.jacobian(point) for point in found[: _MAX_JACOBIAN_VALUES // own.units**2 - len(jacobians)]
        ]
        flows.append(space.project(space.mean + system.step(plane), 2) / own.bin_size)
        heights = [
            space.project(found)[:, 2].mean() if len(found) else np.nan for found in (points[0], points[-1])
        ]
        counts = {
            "n_fixed": int((system.q(found) < dynamics.EXACT).sum()),
            "n_points": len(found),
            "n_cycles": len(cycles),
        }
        measures = {
            "directional_bias": np.linalg.norm(flows[-1].mean(axis=(0, 1))),
            "pc3_offset": abs(heights[1] - heights[0]) if index else np.nan,
        }
        period = cycles[0][0] * own.bin_size if cycles else np.nan
        summary.append(labels | counts | {"period": period, "n_unsettled": unsettled} | measures)
    codes, names = pd.factorize(trials.columns["trial_type"], sort=True)
    means, units = condition_means(trials.by_trial(states), codes, len(names)), np.arange(own.units)
    times, every = (np.arange(means.shape[1]) + 0.5) * own.bin_size, np.concatenate(points)
    arrays |= {
        "points": labelled(every, point=range(len(every)), unit=units),
        "jacobians": labelled(
            np.array(jacobians, np.float32).reshape(-1, own.units, own.units),
            at=range(len(jacobians)),
            to=units,
            unit=units,
        ),
        "flow": labelled(np.array(flows), input=list(inputs), pc1=grid, pc2=grid, along=[1, 2]),
        "trajectories": labelled(space.project(means), condition=names, time=times, component=[1, 2, 3]),
    }
    return pd.DataFrame(rows), pd.DataFrame(summary), arrays


@analysis("Fixed points and cycles", per_session=True)
def fixed_points(
    sessions: list[Session],
    *,
    inputs: list[str] | None = None,
    starts: int = 1000,
    tolerance: float = 1e-6,
    free_run: int = 60,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """A network's fixed points, slow points and limit cycles under each constant input, without noise.

    q is half the squared length of one step. A point is `stable` if all eigenvalues of its Jacobian lie within the
    unit circle. A cycle's `period` is in seconds. The summary has the mean flow in the plane of the first two
    components (`directional_bias`), and how far an input's points lie from the first input's along the third.

    Parameters
    ----------
    inputs
        Such as none, odor or odor=0.5,light. The default is none, and each channel that carries a cue.
    starts
        How many states of the task, most with noise added, the search starts from.
    tolerance
        The q below which a point is slow. The code of Bowler et al. has 6.4e-5.
    free_run
        How many trials' lengths the network runs on in the search for cycles. Periods up to an eighth of that are
        found.
    seed
        For the starts.
    """
    if not (0 < starts <= 1_000_000 and tolerance > 0 and 0 < free_run <= 10_000):
        raise TrialwiseError("starts must be 1 to 1,000,000, free_run 1 to 10,000, and tolerance above 0.")
    work = partial(
        _one_network, stated=inputs, n_starts=starts, tolerance=tolerance, n_trials=free_run, seed=seed
    )
    found = run_all(work, sessions, "Searching", jobs, per_worker=5)
    table, summary = (pd.concat([own[part] for own in found], ignore_index=True) for part in (0, 1))
    return Result(table, _draw, [own[2] for own in found], tables={"summary": summary}, within=["input"])


def _draw(result: Result, figure: "Figure") -> None:
    from ..figures import draw_trajectories, panel_rows

    table, firsts = result.grouped()[0], {label: own[0] for label, own in result.members().items()}
    n_inputs = min(result.session_arrays[0]["flow"].sizes["input"], 3)
    for (label, index), row in zip(
        firsts.items(), panel_rows(figure, len(firsts), n_inputs + 1, 3), strict=True
    ):
        arrays, own = result.session_arrays[index], identity(result.sessions[index])
        rows = table[
            (table["subject"] == own["subject"])
            & (table["session"] == own["session"])
            & (table["kind"] != "cycle")
        ]
        for number, (axes, flow) in enumerate(zip(row[:-1], arrays["flow"], strict=False)):
            axes.streamplot(
                flow["pc1"].data,
                flow["pc2"].data,
                flow.data.T[0],
                flow.data.T[1],
                color="0.8",
                density=0.8,
                linewidth=0.6,
                arrowsize=0.6,
            )
            axes.set_title(f"{label}, input {flow['input'].item()}")
            for shown, component in ((axes, 2), (row[-1], 3)):
                for name in (name for name in arrays if name.startswith(f"cycle_{number}_")):
                    shown.plot(arrays[name][:, 0], arrays[name][:, component - 1], "k--", linewidth=1.2)
                for point in rows[rows["input"] == flow["input"].item()].to_dict("records"):
                    style: dict[str, Any] = {
                        "mfc": "k" if point["stable"] else "w",
                        "ms": 6 if point["kind"] == "fixed" else 3,
                    }
                    shown.plot(
                        point["pc1"], point[f"pc{component}"], "os^"[number], color="k", zorder=5, **style
                    )
            draw_trajectories(axes, arrays["trajectories"], 2, legend=False)
        draw_trajectories(row[-1], arrays["trajectories"], 3, legend=True)
    figure.suptitle(
        "Filled points are stable, small ones slow; a shape per input; cycles are dashed", fontsize="medium"
    )
