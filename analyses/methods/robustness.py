"""How networks cope with trials that they were not trained on, and which curriculum serves them best."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.cohort import by_subject, in_turn
from trialwise.errors import TrialwiseError, listing
from trialwise.session import Session
from trialwise.work import run_all

from ..conditions import identity, one_of
from ..groups import contrast, describe
from ..registry import analysis
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trialwise.simulation import Network, Trials
    from trialwise.simulation.rnn.scoring import Peaks
    from trialwise.task import Stimulus

Rows = Iterator[dict[str, Any]]
_TEST, _HELD_OUT = 5, 6
_LEVELS = {"noise": np.arange(11) * 0.15, "jitter": np.arange(9) * 0.25}
_AXES = {
    "noise": ("Input noise (s.d.)", "accuracy"),
    "jitter": ("Jitter (s)", "accuracy"),
    "probes": ("Trial type", "response"),
    "morph": ("Duration of the cue (s)", "peak"),
    "ambiguous": ("Onset of the short cue (s)", "response"),
}
_LABELS = {"accuracy": "Share of windows right", "response": "Share of responses", "peak": "Peak output"}


@dataclass
class _Bench:
    """A network on its last stage. The seed alone sets the trials, so that every network meets the same ones."""

    network: "Network"
    n_trials: int
    seed: int
    held_out: bool

    def draw(self, stream: int, trials: Any = None, **options: Any) -> "Trials":
        return self.network.trials(trials or self.n_trials, seed=[stream, self.seed], **options)

    def run(self, sets: list["Trials"], stream: int, **options: Any) -> list[tuple["Peaks", float]]:
        """The peaks and the mean squared error on each of several sets of one length."""
        from trialwise.simulation.rnn.scoring import peaks_of

        inputs, seed = np.stack([own.inputs for own in sets]), [stream, self.seed, self.network.seed or 0]
        outputs = self.network.run(inputs, seed=seed, keep_states=False, **options)[1]
        return [
            (peaks_of(own, y), float(np.mean((y - own.targets) ** 2)))
            for own, y in zip(sets, outputs, strict=True)
        ]

    def threshold(self) -> float:
        stream = _HELD_OUT if self.held_out else _TEST
        return self.run([self.draw(stream)], stream)[0][0].threshold()

    def cues(self) -> dict[str, list["Stimulus"]]:
        from trialwise.simulation.trials import cues_of, timed_task

        kinds = timed_task(self.network.task).trial_types
        return {name: cues_of(kind) for name, kind in kinds.items() if not kind.probe and kind.stimuli}


def _sweep(bench: _Bench, test: str, levels: Any) -> Rows:
    from trialwise.simulation.rnn.scoring import is_forced, responses

    cases = [{"input_noise" if test == "noise" else test: level} for level in levels]
    sets = [bench.draw(_TEST, **case) for case in cases]
    tested, forced = bench.run(sets, _TEST), is_forced(sets[0])
    fitting = bench.held_out and not forced
    fitted = bench.run([bench.draw(_HELD_OUT, **case) for case in cases], _HELD_OUT) if fitting else tested
    for level, trials, (peaks, mse), (other, _) in zip(levels, sets, tested, fitted, strict=True):
        threshold = np.nan if forced else other.threshold()
        accuracy = (
            responses(trials, peaks, threshold)["rewarded"][peaks.go].mean()
            if forced
            else peaks.accuracy(threshold)
        )
        yield {"level": round(level, 9), "accuracy": accuracy, "mse": mse, "threshold": threshold}


def _probes(bench: _Bench) -> Rows:
    """Each trial type among the usual ones, and the usual ones without their first cue."""
    threshold, kinds = bench.threshold(), bench.network.task.trial_types
    usual = bench.draw(_TEST).columns["trial_type"]
    cases: dict[str, tuple[str, list[str]]] = {name: (name, []) for name in kinds}
    cases |= {
        f"{name}, no {cues[0].name}": (name, [cues[0].name])
        for name, cues in bench.cues().items()
        if cues[1:]
    }
    tested, sets = np.arange(len(usual)) % 5 == min(4, len(usual) - 1), []
    for name, omit in cases.values():
        types = np.where(tested, name, usual).tolist()
        trials = bench.draw(_TEST, types)
        trials.by_trial(trials.inputs)[tested] = trials.by_trial(bench.draw(_TEST, types, omit=omit).inputs)[
            tested
        ]
        sets.append(trials)
    for label, (peaks, _) in zip(cases, bench.run(sets, _TEST), strict=True):
        inside = peaks.inside[tested]
        yield {
            "condition": label,
            "response": np.mean(inside > threshold),
            "peak": inside.mean(),
            "threshold": threshold,
        }


def _morph(bench: _Bench) -> Rows:
    """Each cue of the first trial type grows to 3.5 times its length, without noise or the signal of the start."""
    network, threshold, types = bench.network, bench.threshold(), bench.cues()
    name, cues = next(iter(types.items()))
    warm_up = bench.draw(_TEST, list(types), input_noise=0)
    start, kind = network.run(warm_up, unit_noise=0)[0][-1], warm_up.task.trial_types[name]
    omit = [own.name for own in kind.stimuli if own not in cues]
    room = (warm_up.task.trial_duration or 0) - (kind.response_window or kind.target or (0, 0))[1]
    for cue in cues:
        lengths = np.linspace(cue.duration, cue.duration + min(2.5 * cue.duration, room), 40)
        lengths = np.unique(np.round(lengths / warm_up.bin_size)) * warm_up.bin_size
        sets = [
            bench.draw(_TEST, [name], input_noise=0, omit=omit, durations={cue.name: length})
            for length in lengths
        ]
        for length, (peaks, _) in zip(
            lengths, bench.run(sets, _TEST, start=start, unit_noise=0), strict=True
        ):
            peak = (peaks.inside if cue is cues[-1] else peaks.whole)[0]
            row = {
                "condition": cue.name,
                "level": round(length, 9),
                "response": float(peak > threshold),
                "peak": peak,
            }
            yield row | {"threshold": threshold}


def _ambiguous(bench: _Bench) -> Rows:
    """After the longest first cue, the last one comes at half its length, at seven times in the gap."""
    paired = {name: cues for name, cues in bench.cues().items() if len(cues) > 1}
    if not paired:
        return
    name, threshold = max(paired, key=lambda name: paired[name][0].duration), bench.threshold()
    *_, before, last = paired[name]
    onsets, types = (
        np.linspace(before.start + before.duration, last.start, 7),
        [name] * max(bench.n_trials // 10, 1),
    )
    sets = [
        bench.draw(_TEST, types, durations={last.name: last.duration / 2}, onsets={last.name: t})
        for t in onsets
    ]
    for onset, (peaks, _) in zip(onsets, bench.run(sets, _TEST), strict=True):
        row = {
            "level": round(onset, 9),
            "response": np.mean(peaks.whole > threshold),
            "peak": peaks.whole.mean(),
        }
        yield row | {"threshold": threshold}


_TESTS: dict[str, Callable[[_Bench], Rows]] = {"probes": _probes, "morph": _morph, "ambiguous": _ambiguous}


def _bench(session: Session, trials: int, seed: int, threshold: str) -> _Bench:
    from trialwise.simulation import load_network

    held_out = one_of("threshold", threshold, ("held-out", "test")) == "held-out"
    return _Bench(load_network(session), trials, seed, held_out)


def _tested(
    session: Session,
    tests: list[str] | None,
    levels: list[float] | None,
    trials: int,
    seed: int,
    threshold: str,
) -> list[dict[str, Any]]:
    from trialwise.simulation.rnn.scoring import is_forced

    with Session(session.path) as own:
        bench, labels = _bench(own, trials, seed, threshold), identity(own)
    fitting, rows = list(_LEVELS if is_forced(bench.draw(_TEST, 1)) else _AXES), []
    for test in [one_of("test", name, fitting) for name in tests or fitting]:
        found = _sweep(bench, test, levels or _LEVELS[test]) if test in _LEVELS else _TESTS[test](bench)
        blank = {"test": test, "condition": ""} | dict.fromkeys(
            ("level", "accuracy", "mse", "response", "peak"), np.nan
        )
        rows += [labels | blank | row for row in found]
    return rows


@analysis("Robustness")
def robustness(
    sessions: list[Session],
    *,
    tests: list[str] | None = None,
    levels: list[float] | None = None,
    threshold: str = "held-out",
    trials: int = 100,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """A network's behaviour under input noise, jittered cues, probes, cues of other lengths and an ambiguous cue.

    `accuracy` is the share of response and no-response windows that a threshold on the output sorts rightly, or of
    correct trials where the task forces a choice. `response` is the share of trials whose `peak` is above it.

    Parameters
    ----------
    tests
        Any of noise, jitter, probes, morph and ambiguous; all that fit the task by default.
    levels
        For noise (its s.d.) and jitter (seconds). The defaults are 0 to 1.5, and 0 to 2.
    threshold
        Where the threshold is fitted: on 'held-out' trials of the same level, or on the 'test' trials themselves as
        Bowler et al. do, which overstates accuracy.
    trials
        Trials per level.
    seed
        Sets the trials, which are the same for every network.
    """
    work = partial(_tested, tests=tests, levels=levels, trials=trials, seed=seed, threshold=threshold)
    rows = [row for own in run_all(work, sessions, "Testing", jobs, per_worker=4) for row in own]
    if not rows:
        raise TrialwiseError(
            f"{sessions[0].path}: the test {listing(tests or ())} needs trials with two cues."
        )
    return Result(pd.DataFrame(rows), _draw_robustness, within=["test", "condition", "level"])


def _draw_robustness(result: Result, figure: "Figure") -> None:
    from ..figures import draw_means, draw_points, panels, shared_legend

    table, palette, title = result.grouped()
    parts = list(table.groupby(["test", table["condition"].where(table["test"] == "morph", "")], sort=False))
    for axes, ((test, cue), rows) in zip(panels(figure, len(parts)), parts, strict=True):
        label, value = _AXES[test]
        if test == "probes":
            draw_points(axes, rows, "condition", value, palette)
        else:
            for name, own in rows.groupby("label"):
                draw_means(axes, own, "level", value, palette[name])
        axes.set(xlabel=label, ylabel=_LABELS[value], title=f"{test.capitalize()} {cue}")
    shared_legend(figure, palette, title)


@analysis("Curricula ranked")
def rank_curricula(
    sessions: list[Session], *, by: str = "mse", input_noise: float = 0.6, seed: int = 0
) -> Result:
    """Each network at the end of its training, and its curriculum's rank with the 95% interval over seeds.

    `mse` is the last error on validation trials, and `accuracy` that of `robustness` under more noise. In the
    summary, `p` is from Welch's test against the best curriculum, corrected by Holm's method.

    Parameters
    ----------
    by
        mse or accuracy.
    input_noise
        The s.d. of the input noise at which accuracy is measured.
    seed
        Sets the trials for accuracy.
    """
    rows, curves, ends = [], [], set()
    by = one_of("by", by, ("mse", "accuracy"))
    for session in in_turn(own[-1] for own in by_subject(sessions).values()):
        bench = _bench(session, 100, seed, "held-out")
        network, (tested,) = bench.network, _sweep(bench, "noise", [input_noise])
        if network.history.empty:
            raise TrialwiseError(
                f"{session.path}: the network has no learning curve. Use robustness instead."
            )
        labels = identity(session) | {
            "curriculum": session.subject_info.get("group", network.curriculum or "none")
        }
        rows.append(
            labels
            | {"seed": network.seed, "mse": network.history["mse"].iloc[-1], "accuracy": tested["accuracy"]}
        )
        curves.append(pd.DataFrame(labels | dict(network.history.items())))
        block = network.task.stage(network.stage, network.curriculum).block
        ends.add((network.task.name, block and (block.kind, *sorted(block.trials))))
    if len(ends) > 1:
        raise TrialwiseError(
            "The networks end on different trials, so their errors cannot be ranked. Give those of one task, and end "
            "every curriculum with the same stage."
        )
    table = pd.DataFrame(rows)
    ranking = describe(table, by, ["curriculum"]).sort_values(
        "mean", ascending=by == "mse", ignore_index=True
    )
    ranking.insert(0, "rank", ranking.index + 1)
    if len(ranking) > 1:
        tests = contrast(table, by, "curriculum").set_index(["first", "second"])["p_holm"]
        best = ranking["curriculum"].iloc[0]
        ranking["p"] = [
            tests.get((best, name), tests.get((name, best), np.nan)) for name in ranking["curriculum"]
        ]
    return Result(
        table, _draw_ranking, tables={"summary": ranking, "curves": pd.concat(curves, ignore_index=True)}
    )


def _draw_ranking(result: Result, figure: "Figure") -> None:
    from ..figures import colours, draw_means, draw_points, panels, shared_legend

    palette, (curves, *rest) = colours(result.tables["summary"]["curriculum"]), panels(figure, 3)
    for name, own in result.tables["curves"].groupby("curriculum"):
        draw_means(curves, own, "block", "mse", palette[name])
    curves.set(xlabel="Blocks trained", ylabel="Validation MSE", yscale="log")
    curves.yaxis.set_major_formatter("{x:g}")
    curves.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    table = result.table.assign(label=result.table["curriculum"])
    labels = {"mse": "Final MSE", "accuracy": "Accuracy under noise"}
    for axes, (value, label) in zip(rest, labels.items(), strict=True):
        draw_points(axes, table, "curriculum", value, palette)
        axes.set(ylabel=label, title="Mean with 95% interval")
    shared_legend(figure, palette, "Curriculum")
