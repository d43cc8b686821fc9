import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from support import converted, edit_meta, level, wave
from trialwise import AlignmentError, converters
from trialwise.converters.timing.pulse_match import match_pulses
from trialwise.simulation import synthetic_rig, write_bpod, write_imec, write_nidq

RATE = 5000.0


def trial_starts(n_trials=60, seed=0):
    return 2 + np.cumsum(np.random.default_rng(seed).uniform(1.2, 2.5, n_trials))


def session_with(folder, starts, lines, widths=None):
    """A log 500 s ahead of a nidq, whose lines 1, 2... carry the given rises."""
    states = {"Start": [0, 0.02], "Delay": [0.02, 0.5], "Cue": [0.5, 0.6], "Rest": [0.6, 1.1]}
    write_bpod(folder / "in" / "log.mat", starts + 500, [states] * len(starts))
    n_samples = int((starts[-1] + 3) * RATE)
    widths = widths or [0.005] * len(lines)
    bits = [level(n_samples, RATE, rises, width) for rises, width in zip(lines, widths, strict=True)]
    word = wave(np.arange(n_samples) / RATE) + sum(line << bit for bit, line in enumerate(bits, 1))
    write_nidq(folder / "in" / "run_g0_t0.nidq.bin", [word[:, None]], sample_rate=RATE)
    return folder / "in"


def assert_aligned(sources, folder, starts, **options):
    with converted(sources, folder, raw=False, **options) as session:
        assert np.abs(session.trials.start_time - starts).max() < 2e-4
        return session.clocks.set_index("device")


@pytest.mark.parametrize(("seed", "drift"), [(1, 100), (2, -100), (3, 100)])
def test_drift_and_lost_pulses_leave_trials_within_a_fifth_of_a_millisecond(seed, drift, tmp_path):
    rig = synthetic_rig(tmp_path / "rig", seed=seed, trials=20, units=1, n_channels=1, drift_ppm=drift)
    converters.convert(rig.folder, tmp_path / "out.nwb", config=rig.config, raw=False)
    with tw.open(tmp_path / "out.nwb") as session:
        assert np.abs(session.trials.start_time - rig.trials.start_time).max() < 2e-4
        for name in ("lick", "lick_sensor"):
            assert np.abs(session.events[name].timestamp - rig.lick_times).max() < 2e-4
        clocks = session.clocks.set_index("device")
        np.testing.assert_allclose(clocks.drift_ppm[["nidq", "log"]], [drift, -drift], atol=0.5)
        assert 0 < clocks.residual["log"] < 5e-5


def test_the_line_is_found_among_decoys_despite_a_missed_first_pulse_and_valve_pulses(tmp_path):
    starts = trial_starts()
    lines = [
        trial_starts(seed=9),
        np.arange(0, 100, 1 / 60),
        np.r_[starts[1:], starts[::2] + 0.9 + starts[::2] % 0.2],
        [],
    ]
    clocks = assert_aligned(session_with(tmp_path, starts, lines), tmp_path, starts)
    assert clocks.method["log"] == "trial start to nidq_line3"


def test_a_pulse_as_long_as_a_later_state_is_tied_to_that_state(tmp_path):
    starts = trial_starts()
    clocks = assert_aligned(session_with(tmp_path, starts, [starts + 0.5], [0.1]), tmp_path, starts)
    assert clocks.method["log"] == "Cue to nidq_line1"


def test_a_second_line_that_a_state_explains_is_no_ambiguity(tmp_path):
    starts = trial_starts()
    assert_aligned(session_with(tmp_path, starts, [starts + 0.5, starts]), tmp_path, starts)


def test_two_lines_that_fit_at_different_offsets_are_refused_until_the_config_names_one(tmp_path):
    starts = trial_starts()
    sources = session_with(tmp_path, starts, [starts + 0.33, starts + 0.6])
    with pytest.raises(AlignmentError, match="ambiguous"):
        converted(sources, tmp_path)
    assert_aligned(sources, tmp_path, starts, config={"sync": {"line": "line2", "state": "Rest"}})


@pytest.mark.parametrize(
    ("starts", "pulses"),
    [
        pytest.param(trial_starts(), trial_starts(seed=1), id="another session"),
        pytest.param(trial_starts(), [], id="empty line"),
        pytest.param(
            trial_starts(), trial_starts() + np.random.default_rng(0).normal(0, 0.01, 60), id="jitter"
        ),
        pytest.param(np.arange(2, 90, 1.7), np.arange(2, 90, 1.7)[1:], id="regular trials"),
        pytest.param(trial_starts(), trial_starts() - 0.3 * (np.arange(60) > 48), id="clock jump"),
    ],
)
def test_a_poor_or_ambiguous_match_is_refused_and_writes_nothing(starts, pulses, tmp_path):
    with pytest.raises(AlignmentError, match=r"log\.mat: cannot be aligned"):
        converted(session_with(tmp_path, starts, [np.array(pulses)]), tmp_path)
    assert not list(tmp_path.glob("*.nwb"))


def test_a_recording_may_cover_only_part_of_the_log(tmp_path):
    starts = trial_starts()
    sources = session_with(tmp_path, starts, [starts])
    binary = sources / "run_g0_t0.nidq.bin"
    np.fromfile(binary, "i2")[int(40 * RATE) : int(75 * RATE)].tofile(binary)
    with converted(sources, tmp_path) as session:
        assert np.abs(session.trials.start_time - (starts - 40)).max() < 5e-4


def test_without_a_nidq_the_probes_own_input_ties_the_log(tmp_path):
    starts = trial_starts(20)
    sources = session_with(tmp_path, starts, [])
    for path in sources.glob("*.nidq.*"):
        path.unlink()
    word = level(int((starts[-1] + 2) * 30_000), 30_000, starts, 0.01) << 6
    write_imec(sources / "run_g0_t0.imec0.ap.bin", [np.stack([0 * word, word], 1)], n_channels=1)
    assert assert_aligned(sources, tmp_path, starts).method["log"] == "trial start to imec0_sync6"


def two_devices(folder, signal, *, begun=0.0, analog=False):
    """A probe, and a nidq 100 ppm fast with a pulse 20 s into the files, `begun` seconds into acquisition."""
    times = begun + np.arange(40 * 30_000) / 30_000
    samples = np.stack([0 * times, signal(times) << 6], 1)
    write_imec(folder / "run_g0_t0.imec0.ap.bin", [samples], n_channels=1, first_sample=round(begun * 30_000))
    rate = 25_000 * (1 + 1e-4)
    times = begun + np.arange(int(40 * rate)) / rate
    pulse = (times > begun + 20).astype("i2") << 1
    samples = np.stack([signal(times) * 20_000 * analog, pulse | signal(times) * (not analog)], 1)
    binary = write_nidq(
        folder / "run_g0_t0.nidq.bin", [samples], n_analog=1, first_sample=round(begun * rate)
    )
    edit_meta(binary, syncNiChanType=int(analog))
    return binary


def irregular(times):
    return (np.searchsorted(np.cumsum(np.random.default_rng(0).uniform(0.1, 0.9, 200)), times) % 2).astype(
        "i2"
    )


@pytest.mark.parametrize(
    ("signal", "options"),
    [(wave, {}), (wave, {"begun": 9000.2}), (wave, {"analog": True}), (irregular, {})],
    ids=["wave", "drifted most of a period", "analog", "irregular pulses"],
)
def test_devices_meet_through_the_sync_signal(signal, options, tmp_path):
    two_devices(tmp_path / "in", signal, **options)
    with converted(tmp_path / "in", tmp_path) as session:
        assert session.events["nidq_line1"].timestamp[0] == pytest.approx(20, abs=1e-4)
    with tw.open(tmp_path / "out_raw.nwb") as raw:
        assert raw.file["acquisition/nidq_xa/starting_time"].attrs["rate"] == pytest.approx(
            25_002.5, abs=0.05
        )


def test_samples_lost_from_one_device_are_refused(tmp_path):
    binary = two_devices(tmp_path / "in", wave)
    np.delete(np.fromfile(binary, "i2").reshape(-1, 2), np.s_[500_000:501_000], axis=0).tofile(binary)
    with pytest.raises(AlignmentError, match="do not keep step"):
        converted(tmp_path / "in", tmp_path)


@given(
    st.integers(0, 10**6), st.integers(20, 800), st.floats(-2e-4, 2e-4), st.floats(0, 0.15), st.floats(0, 1)
)
def test_matching_recovers_a_planted_clock(seed, n_trials, drift, lost, spurious):
    rng = np.random.default_rng(seed)
    logged = np.cumsum(rng.uniform(3, 9, n_trials)).round(4)
    true = rng.uniform(-1000, 1000) + logged * (1 + drift)
    kept = rng.permutation(true)[int(lost * n_trials) :]
    pulses = np.sort(np.r_[kept, rng.uniform(true[0], true[-1], int(spurious * n_trials))])
    match = match_pulses(logged, np.round(pulses * 25_000) / 25_000, np.array([[true[0], true[-1]]]), 4e-5)
    assert not match.problem
    assert np.abs(match.clock(logged) - true).max() < 2e-4


@given(st.integers(0, 10**6), st.integers(4, 300), st.sampled_from([1, 5, 40]))
def test_unrelated_pulses_never_match(seed, n_trials, density):
    rng = np.random.default_rng(seed)
    logged = np.cumsum(rng.uniform(3, 9, n_trials))
    pulses = np.sort(rng.uniform(0, logged[-1], density * n_trials))
    match = match_pulses(logged, pulses, np.array([[0, logged[-1]]]), 4e-5)
    assert match is None or match.problem


def test_a_wandering_clock_is_followed():
    logged = np.cumsum(np.random.default_rng(0).uniform(3, 9, 1000))
    true = 7 + logged * (1 + 5e-5) + 0.003 * np.sin(logged / 900)
    match = match_pulses(logged, np.round(true * 25_000) / 25_000, np.array([[0, 1e4]]), 4e-5)
    assert not match.problem
    assert np.abs(match.clock(logged) - true).max() < 2e-4
