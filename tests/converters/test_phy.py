import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import RIGS, converted, edit_meta, fact, grave_findings, needs_data, verified
from trialwise import TrialwiseError
from trialwise.converters.readers.phy import parse_params
from trialwise.simulation import write_bpod, write_imec, write_phy

TRAINS = [np.array([100, 2000, 2900]), np.array([50, 1500]), np.array([700, 800, 900, 1000])]


def sorted_folder(folder, trains=TRAINS, **options):
    return write_phy(
        folder / "kilosort", trains, peak_channels=[0, 3, 5][: len(trains)], n_channels=8, **options
    )


def recording(folder, name="run_g0_t0.imec0.ap.bin", n_samples=3000, **options):
    return write_imec(folder / name, [np.zeros((n_samples, 9))], n_channels=8, **options)


@needs_data
@pytest.mark.parametrize(("folder", "facts"), verified(r"phy/(?!cluster_info_only).*"))
def test_real_folders_have_their_verified_counts(folder, facts, tmp_path):
    if "no params.py" in facts:
        with pytest.raises(TrialwiseError, match="no sample rate"):
            converted(folder, tmp_path)
    rate = 30_000 if "no params.py" in facts else fact(r"sample_rate=(\d+)", facts)
    samples, clusters = (np.load(folder / f"spike_{name}.npy").ravel() for name in ("times", "clusters"))
    with converted(folder, tmp_path, sample_rate=rate if "no params.py" in facts else None) as session:
        units = session.units
        assert (len(units), units.n_spikes.sum()) == (
            fact(r"(\d+) clusters", facts),
            fact(r"(\d+) spikes,", facts),
        )
        assert units.index.tolist() == np.unique(clusters).tolist()
        for unit in units.index[::7]:
            np.testing.assert_array_equal(
                session.spike_times(unit), np.sort(samples[clusters == unit]) / rate
            )
        if "no cluster_group.tsv" in facts:
            assert set(units.label) == {"unsorted"}
        else:
            assert (units.label == "good").sum() == fact(r"good: (\d+)", facts)
            assert set(units.label_source) == {"kilosort" if "column KSLabel" in facts else "phy"}
    assert not grave_findings(session.path)


@needs_data
def test_real_peak_channels_come_from_unwhitened_templates(tmp_path):
    folder = RIGS / "phy/bombcell_toy"
    templates, unwhiten, channel_map, positions = (
        np.load(folder / f"{name}.npy")
        for name in ("templates", "whitening_mat_inv", "channel_map", "channel_positions")
    )
    peaks = np.ptp(templates @ unwhiten, axis=1).argmax(axis=1)
    with converted(folder, tmp_path, sample_rate=30_000) as session:
        assert session.units.peak_channel.tolist() == channel_map.ravel()[peaks].tolist()
        assert session.units.depth.tolist() == positions[peaks, 1].tolist()
        assert session.file["units/waveform_mean"].shape == (15, 82)


@needs_data
def test_tables_without_spikes_are_refused(tmp_path):
    with pytest.raises(TrialwiseError, match="no spikes"):
        converted(RIGS / "phy/cluster_info_only", tmp_path)


def test_curated_units_take_their_commonest_template_and_keep_each_labels_origin(tmp_path):
    folder = sorted_folder(tmp_path)
    templates = np.load(folder / "spike_templates.npy")
    np.save(folder / "spike_clusters.npy", np.where(templates == 0, 0, 70_000))
    np.save(folder / "spike_times.npy", np.load(folder / "spike_times.npy").astype("u8")[:, None])
    (folder / "cluster_group.tsv").write_text("cluster_id\tgroup\n70000\tnoise\n")
    (folder / "cluster_info.tsv").write_text("id\tgroup\tamp\tn_spikes\n0\t\t1.5\t99\n70000\tgood\t2.5\t99\n")
    with converted(folder, tmp_path) as session:
        columns = ["label", "label_source", "peak_channel", "amp", "n_spikes"]
        assert session.units[columns].to_numpy().tolist() == [
            ["good", "kilosort", 0, 1.5, 3],
            ["noise", "phy", 5, 2.5, 6],
        ]
        assert session.units.index.tolist() == [0, 70_000]


def test_peak_channels_pass_through_the_channel_map(tmp_path):
    folder = sorted_folder(tmp_path)
    np.save(folder / "channel_map.npy", np.array([[0, 1, 4, 5, 6, 9, 10, 11]]))
    with converted(folder, tmp_path) as session:
        assert session.units.peak_channel.tolist() == [0, 5, 9]
        assert session.units.depth.tolist() == [0, 20, 40]


def test_the_recordings_rate_wins_and_spikes_past_its_end_are_reported(tmp_path):
    recording(tmp_path, sample_rate=30000.39, first_sample=12345, n_samples=2500)
    sorted_folder(tmp_path)
    with converted(tmp_path, tmp_path / "out") as session:
        np.testing.assert_allclose(session.spike_times(0), np.array([100, 2000]) / 30000.39, atol=1e-12)
        assert "dropped 1 spikes" in session.remarks[0]


def test_a_sorting_of_another_recording_is_refused(tmp_path):
    recording(tmp_path)
    sorted_folder(tmp_path, [train * 1000 for train in TRAINS])
    with pytest.raises(TrialwiseError, match="past the end"):
        converted(tmp_path, tmp_path / "out")


def test_a_sorted_window_leaves_the_rest_unobserved_and_can_be_shifted(tmp_path):
    recording(tmp_path, n_samples=600_000)
    sorted_folder(tmp_path, [np.arange(0, 120_000, 300)])
    config = {"ephys": {"sorted_offset": {"kilosort": 10}}}
    with converted(tmp_path, tmp_path / "out", config=config) as session:
        rates = session.activity(align=[0.0], window=(0, 20), bin_size=1).data.ravel()
        assert np.flatnonzero(~np.isnan(rates)).tolist() == [10, 11, 12]
        assert "sorted_offset" in session.remarks[0]


@pytest.mark.parametrize(
    ("second", "command"), [(3500, None), (9500, None), (4100, "<CatGT -zerofillmax=20>")]
)
def test_spikes_of_joined_files_return_to_their_own_triggers(second, command, tmp_path):
    recording(tmp_path, first_sample=1000)
    recording(tmp_path, "run_g0_t1.imec0.ap.bin", first_sample=10_000)
    if command:
        edit_meta(recording(tmp_path, "run_g0_tcat.imec0.ap.bin", first_sample=1000), catGTCmdline0=command)
    sorted_folder(tmp_path, [np.array([100, second])], sorted_file="run_g0_tcat.imec0.ap.bin")
    with converted(tmp_path, tmp_path / "out") as session:
        np.testing.assert_allclose(session.spike_times(0) * 30_000, [100, 9500])
        rates = session.activity(align=[0.0], window=(0, 0.4), bin_size=0.1).data.ravel()
        np.testing.assert_array_equal(rates, [10, np.nan, np.nan, 10])


def test_each_sorting_finds_its_probe_and_ids_stay_unique(tmp_path):
    for index in (0, 1):
        folder = tmp_path / "in" / f"probe{index}"
        recording(folder, f"run_g0_t0.imec{index}.ap.bin", serial=index, first_sample=300 * index)
        sorted_folder(folder)
    with converted(tmp_path / "in", tmp_path, config={"ephys": {"locations": {"imec1": "CA1"}}}) as session:
        assert session.units.index.tolist() == [0, 1, 2, 10_000, 10_001, 10_002]
        assert session.units.region.tolist() == ["root"] * 3 + ["CA1"] * 3
        np.testing.assert_allclose(session.spike_times(10_001) - session.spike_times(1), 0.01)
    elsewhere = sorted_folder(tmp_path / "elsewhere")
    with pytest.raises(TrialwiseError, match="sorted_from"):
        converted([tmp_path / "in", elsewhere], tmp_path, "b.nwb")


def test_a_sorted_subset_of_channels_is_matched_by_position(tmp_path):
    write_imec(tmp_path / "run_g0_t0.imec0.ap.bin", [np.zeros((3000, 25))], n_channels=24)
    folder = sorted_folder(tmp_path)
    np.save(folder / "channel_positions.npy", np.load(folder / "channel_positions.npy") + np.array([0, 160]))
    with converted(tmp_path, tmp_path / "out") as session:
        assert np.concatenate(session.units.electrodes.tolist()).tolist() == [16, 19, 21]


def test_spikes_and_a_log_are_not_joined_without_the_recording(tmp_path):
    sorted_folder(tmp_path)
    write_bpod(tmp_path / "log.mat", np.array([1.0]), [{"Wait": [0, 1]}])
    with pytest.raises(TrialwiseError, match="different clocks"):
        converted(tmp_path, tmp_path / "out")


def test_inputs_are_neither_executed_nor_unpickled(tmp_path):
    folder = sorted_folder(tmp_path)
    (folder / "params.py").write_text("raise SystemExit\nsample_rate = 1_000.\n")
    with converted(folder, tmp_path) as session:
        assert session.spike_times(1).tolist() == [0.05, 1.5]
    np.save(folder / "spike_times.npy", pd.Series([1, "a"]).to_numpy(), allow_pickle=True)
    with pytest.raises(TrialwiseError, match=r"spike_times\.npy"):
        converted(folder, tmp_path, "b.nwb")


@given(st.floats(1, 1e6), st.sampled_from(["r'C:\\data\\x.bin'", '"/a/x.bin"', "['/a/x.bin']"]))
def test_params_are_read_as_text(rate, path):
    assert parse_params(f"# sample_rate = 5\ndat_path = {path}\nsample_rate={rate!r}") == (rate, "x.bin")


def test_params_may_be_aligned_with_tabs():
    assert parse_params("dat_path\t= 'a.bin'\nsample_rate\t=\t25000.\n") == (25_000, "a.bin")
