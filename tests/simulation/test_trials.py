import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from trialwise.simulation import generate_trials

ODOR = {
    "SS": [(30, 50), (80, 100)], "SL": [(30, 50), (80, 130)], "LS": [(30, 80), (110, 130)],
    "LL": [(30, 80), (110, 160)], "MM": [(30, 65), (95, 130)], "XL": [(30, 130)],
}  # fmt: skip


def spans(values):
    return [tuple(pair) for pair in np.flatnonzero(np.diff(np.r_[0, values, 0])).reshape(-1, 2)]


@pytest.mark.parametrize("name", ODOR)
def test_bins_are_those_of_the_authors(name):
    trials = generate_trials("tdnms", [name], input_noise=0)
    assert trials.channels == ["light", "odor"]
    assert trials.inputs.shape == (200, 2)
    assert [spans(channel) for channel in trials.inputs.T] == [[(0, 3)], ODOR[name]]
    assert spans(trials.targets[:, 0]) == [(131, 150)] * (name in ("SL", "LS"))


@pytest.mark.parametrize(
    ("options", "block"),
    [
        ({}, "LS SL SS SS"),
        ({"stage": "shaping_3"}, "LS LS SL SL"),
        ({"stage": "shaping_3", "curriculum": "sl_only"}, "SL SL SL SL"),
        ({"probes": ["MM"]}, "LS MM SL SS SS"),
    ],
)
def test_every_block_holds_its_trial_types(options, block):
    table = generate_trials("tdnms", 100, **options).table
    assert set(table.groupby("block").trial_type.agg(lambda own: " ".join(sorted(own)))) == {block}


def test_noise_has_the_stated_spread_and_follows_the_seed():
    clean, noisy, again = (
        generate_trials("tdnms", ["SL"] * 50, input_noise=sd, seed=3) for sd in (0, 0.15, 0.15)
    )
    assert (noisy.inputs - clean.inputs).std(axis=0) == pytest.approx(0.15, rel=0.03)
    assert np.array_equal(noisy.inputs, again.inputs)


@given(st.floats(0.05, 2), st.integers(0, 99))
def test_jitter_moves_each_edge_within_its_range_and_the_window_follows(jitter, seed):
    trials = generate_trials("tdnms", ["SL"] * 5, input_noise=0, jitter=jitter, seed=seed)
    for odor, (_, opens, end, closes) in zip(
        trials.by_trial(trials.inputs)[..., 1], trials.windows, strict=True
    ):
        on = np.flatnonzero(odor)
        assert 30 - 5 * jitter - 1 <= on[0] <= 30 + 15 * jitter
        assert 130 - 5 * jitter - 4 <= on[-1] + 1 <= 130 + 15 * jitter + 12
        assert (opens, end, closes) == (on[-1] + 1, opens + 20, opens + 30)


def test_a_longer_cue_delays_the_next_and_an_omitted_one_does_not():
    longer = generate_trials("tdnms", ["SS"], input_noise=0, durations={"odor1": 4})
    omitted = generate_trials("tdnms", ["LS"], input_noise=0, omit=["odor1"])
    assert spans(longer.inputs[:, 1]) == [(30, 70), (100, 120)]
    assert spans(omitted.inputs[:, 1]) == [(110, 130)]


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("odor_2afc", {}, "timed stimuli"),
        ("tdnms", {"probes": ["ZZ"]}, "no trial type ZZ"),
        ("tdnms", {"trials": 10**7}, "at most"),
        ("tdnms", {"input_noise": -1}, "negative"),
    ],
)
def test_mistakes_are_named(task, options, cause):
    with pytest.raises(tw.TrialwiseError, match=cause):
        generate_trials(task, **options)
