"""A subject's sessions as an observer meets them, and the fit of observers to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.cohort import by_subject, in_turn
from trialwise.errors import TrialwiseError, warn
from trialwise.psychometric import negative_log_likelihood
from trialwise.session import Session
from trialwise.work import in_threads

from .choices import sides_of
from .conditions import identity, one_of

if TYPE_CHECKING:
    from trialwise.simulation.agents.observer import Observer, Stimuli

#: A session with more priors than this follows the rig's procedure against biases, and has no blocks.
_MAX_PRIORS = 3
#: A single session is cross-validated in alternate runs of this many trials.
_RUN = 50
_SCREENED = 8


def sided_trials(session: Session) -> pd.DataFrame:
    """`stimulus`, `prior`, and `side` and `choice` as 1 for left, 0 for right and -1 for unknown."""
    stimulus, (left, right), trials = session.column("stimulus"), sides_of(session), session.trials
    if not pd.api.types.is_numeric_dtype(stimulus) or not stimulus.min() < 0 < stimulus.max():
        raise TrialwiseError(
            f"{session.path}: stimulus must be a signed strength, with both signs and right positive."
        )
    kinds = (
        {name: kind.correct_choice for name, kind in session.task.trial_types.items()} if session.task else {}
    )
    choice = trials["choice"].map({left: 1, right: 0})
    side = (
        trials["trial_type"].map(lambda name: kinds.get(name, name)).map({left: 1, right: 0})
        if "trial_type" in trials
        else choice * np.nan
    )
    side = side.fillna((stimulus < 0).astype(float).where(stimulus.abs() > 0))
    if "rewarded" in trials:
        side = side.fillna(choice.where(trials["rewarded"].astype(bool), 1 - choice))
    prior = (
        trials["prior"].astype(float).round(6).fillna(0.5)
        if "prior" in trials
        else pd.Series(0.5, trials.index)
    )
    columns = {"stimulus": stimulus.astype(float), "prior": prior if prior.nunique() <= _MAX_PRIORS else 0.5}
    return pd.DataFrame(
        columns | {"side": side.fillna(-1).astype(int), "choice": choice.fillna(-1).astype(int)}
    )


@dataclass
class Sample:
    """The sessions that are fitted together. In `trials`, `session` is each trial's place in `sessions`."""

    labels: dict[str, Any]
    sessions: list[Session]
    trials: pd.DataFrame

    def stimuli(self) -> "Stimuli":
        from trialwise.simulation.agents.observer import History, Stimuli

        own = {name: values.to_numpy(copy=True) for name, values in self.trials.items()}
        history = History(own["side"], own["choice"], own["prior"], np.diff(own["session"], prepend=-1) > 0)
        try:
            return Stimuli.of(history, own["stimulus"])
        except TrialwiseError as error:
            raise TrialwiseError(f"{self.sessions[0].path}: {error}") from None


def samples(sessions: list[Session], per: str, biased_only: bool) -> list[Sample]:
    """With `biased_only`, sessions without blocks are left out for a subject who has any with."""
    per, found, skipped, problems = one_of("per", per, ("subject", "session")), [], 0, []
    for subject, own in by_subject(sessions).items():
        tables = {}
        for session in in_turn(own):
            try:
                tables[session] = sided_trials(session)
            except TrialwiseError as error:
                problems.append(error)
        biased = {session: table for session, table in tables.items() if (table["prior"] != 0.5).any()}
        if biased_only and biased and per == "subject":
            skipped, tables = skipped + len(tables) - len(biased), biased
        for part in ([session] for session in tables) if per == "session" else [list(tables)] * bool(tables):
            trials = pd.concat(
                [tables[session].assign(session=index) for index, session in enumerate(part)],
                ignore_index=True,
            )
            found.append(
                Sample(identity(part[0]) if per == "session" else {"subject": subject}, part, trials)
            )
    if not found:
        raise problems[0]
    if problems:
        warn(f"{len(problems)} sessions are left out. The first is {problems[0]}")
    if skipped:
        warn(f"{skipped} sessions without biased blocks are left out.")
    return found


def folds(trials: "Stimuli") -> Iterator[tuple["Stimuli", "Stimuli"]]:
    """Each half for training with the other for testing: alternate sessions, or alternate runs of a single one."""
    several = trials.first.sum() > 1
    odd = np.cumsum(trials.first) % 2 == 1 if several else np.arange(len(trials.first)) // _RUN % 2 == 0
    halves = [
        trials.rows(own) if several else replace(trials, counted=trials.counted & own) for own in (odd, ~odd)
    ]
    if all(half.counted.any() for half in halves):
        yield from ((halves[0], halves[1]), (halves[1], halves[0]))


def fit_observers(
    sets: list["Stimuli"],
    wanted: list["Observer"],
    starts: int,
    seed: int,
    parts: bool = False,
    threads: int = 1,
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By name, each model's values (set, parameter) and negative log likelihoods.

    The models that one contains are fitted along with it, so that it never does worse than they. If the later sets are
    `parts` of the first, their optima are further starts for it, and never the other way round.
    """
    from trialwise.simulation.agents.observer import MODELS
    from trialwise.simulation.agents.perception import PARAMETERS

    from .kernels.optimize import fit_variants

    fits: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    rng = np.random.default_rng(0)
    for tracker in {id(own.tracker): own.tracker for own in wanted}.values():
        asked = [own for own in wanted if own.tracker is tracker]
        # A worker does not know the trackers that a user has added, and they have no nested models.
        kind = MODELS.get(asked[0].variant.name, [None])[0]
        relatives = [name for name, (other, _) in MODELS.items() if other is kind]
        family = [replace(asked[0].named(name), tracker=tracker) for name in relatives] or asked
        probes = [own.variant.complete(rng.random(len(own.variant.source))) for own in family]
        family = [
            own
            for own, point in zip(family, probes, strict=True)
            if any(np.allclose(one.variant.complete(point), point) for one in asked)
        ]

        def cost(
            values: np.ndarray, rows: np.ndarray, kinds: np.ndarray, family: list["Observer"] = family
        ) -> np.ndarray:
            def of_start(place: int) -> np.ndarray:
                return family[kinds[place]].cost(sets[rows[place]], values[place])

            return np.array(in_threads(of_start, range(len(values)), threads)).reshape(len(values), -1)

        variants = [own.variant for own in family]
        values, costs = fit_variants(
            cost, variants, len(sets), starts, seed, screened=_SCREENED, redrawn=slice(len(PARAMETERS), None)
        )
        if parts:
            given = values.swapaxes(0, 1)[None]
            values[:1], costs[:1] = fit_variants(cost, variants, 1, len(sets), seed, given)
        fits |= {own.variant.name: (values[:, index], costs[:, index]) for index, own in enumerate(family)}
    return fits


def tallies(
    stimulus: np.ndarray, prior: np.ndarray, choice: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The priors, the strengths in percent, and (prior, 2, strength) the numbers of responses and of right ones."""
    kept = (choice >= 0) & np.isfinite(stimulus)
    (priors, rows), (levels, columns) = (
        np.unique(own[kept].round(6) + 0.0, return_inverse=True) for own in (prior, stimulus)
    )
    counts = np.zeros((len(priors), 2, len(levels)))
    np.add.at(counts[:, 0], (rows, columns), 1)
    np.add.at(counts[:, 1], (rows, columns), choice[kept] == 0)
    return priors, levels * 100 / max(np.abs(levels).max(initial=0), 1), counts


def fit_curves(
    levels: np.ndarray, counts: np.ndarray, widest: float, seed: int, given: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Psychometric functions (set, 4) and their negative log likelihoods, for `counts` (set, 2, strength)."""
    from trialwise.simulation.agents.variants import Parameter, parse_variant

    from .kernels.optimize import fit_variants

    parameters = [
        Parameter("bias", -100, 100, (-20, 20)),
        Parameter("threshold", 0.1, widest, (5, 50), log_offset=0),
        *(Parameter(name, 1e-6, 0.5, (0.01, 0.25), log_offset=0.02) for name in ("lapse_low", "lapse_high")),
    ]
    variant = parse_variant("psychometric", "bias threshold lapse_low lapse_high", parameters)

    def cost(values: np.ndarray, rows: np.ndarray, _: np.ndarray) -> np.ndarray:
        return negative_log_likelihood(values, levels, counts[rows, 0], counts[rows, 1])

    values, costs = fit_variants(cost, [variant], len(counts), 10 if given is None else 1, seed, given)
    return values[:, 0], costs[:, 0]
