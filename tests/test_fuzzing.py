"""A few cases of the fuzzer for each parser, and what its long runs found."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fuzzing
import samples
import trialwise as tw
from support import MOUSE, converted, edit_meta
from trialwise import converters, simulation
from trialwise.converters.readers.matlab import read_mat


@pytest.mark.parametrize("name", fuzzing.PARSERS)
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 10**6))
def test_damaged_input_is_refused_or_gives_a_sound_session(name, seed, tmp_path):
    assert fuzzing.run_case(name, seed, tmp_path / "case") in (True, False)


def refusal(source, **options):
    with pytest.raises(tw.TrialwiseError) as error:
        converters.convert(source, source.parent / "out.nwb", **MOUSE | options)
    assert not list(source.parent.glob("*out.nwb*"))
    return str(error.value)


@pytest.mark.parametrize(
    ("offset", "byte"), [(48, 14), (48, 99), (26, 2), (17, 8)], ids=["matrix", "type", "shape", "complex"]
)
def test_a_wrong_tag_in_a_mat_file_does_not_crash_the_interpreter(offset, byte, tmp_path):
    data = bytearray(fuzzing.as_mat({"a": "some text" if offset == 26 else np.ones(2), "b": np.ones(2)}))
    data[128 + offset] = byte
    (tmp_path / "a.mat").write_bytes(data)
    with pytest.raises(tw.TrialwiseError, match="cannot be read as a MATLAB file"):
        read_mat(tmp_path / "a.mat")


@pytest.mark.parametrize(("unit", "scale"), [("s", 1), ("ms", 1000)])
def test_unix_times_count_from_the_first_trial_and_give_the_start(unit, scale, tmp_path):
    starts = pd.Timestamp("2026-07-02T13:05:00Z").timestamp() + np.array([0, 5.5])
    table = pd.DataFrame({"start_time": starts, "cue_time": starts + 1, "reaction_time": 0.25}) * scale
    table.to_csv(tmp_path / "log.csv", index=False)
    if unit == "ms":
        assert "set table.time_unit to ms" in refusal(tmp_path / "log.csv")
    with converted(tmp_path / "log.csv", tmp_path, config={"table": {"time_unit": unit}}) as session:
        assert session.start_time.isoformat() == "2026-07-02T14:05:00+01:00"
        assert session.trials[list(table)].to_numpy().tolist() == [[0, 1, 0.25], [5.5, 6.5, 0.25]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (";7.0;8.0;", ";7.0;4294967296;", "trial 2 runs from 7 to 4.29497e+09 s"),
        (";0;1;wait", ";1;0;wait", "state visit 1 runs from 3 to 2 s"),
        (";0.5;;68", ";inf;;68", "event 1 runs from inf"),
        ("14:05:00.5", "14:05:00+25:00", "is not a date"),
        ("14:05:00.5", "9" * 30 + ":05:00", "is not a date"),
        ("choice", "cho\0ice", "holds a NUL"),
    ],
)
def test_impossible_times_and_text_are_refused(old, new, message, tmp_path):
    (tmp_path / "log.csv").write_text(samples.pybpod_text(samples.STARTS).replace(old, new))
    assert message in refusal(tmp_path / "log.csv")


@pytest.mark.parametrize("dtype", [">f4", "f2"])
def test_arrays_of_another_byte_order_or_half_precision_convert(dtype, tmp_path):
    folder = simulation.write_phy(tmp_path / "phy", [np.array([5, 9])], peak_channels=[1], n_channels=2)
    for name in ("channel_map", "channel_positions"):
        np.save(folder / name, np.load(folder / f"{name}.npy").astype(dtype))
    with converted(folder, tmp_path) as session:
        assert session.units.peak_channel.tolist() == [1]


def test_a_channel_that_is_mapped_twice_is_refused(tmp_path):
    folder = simulation.write_phy(tmp_path / "phy", [np.array([5, 9])], peak_channels=[1], n_channels=2)
    np.save(folder / "channel_map", [0, 0])
    assert "each channel once" in refusal(folder)


def test_a_depth_that_is_no_number_is_refused(tmp_path):
    folder = simulation.write_phy(tmp_path / "phy", [np.array([5, 9])], peak_channels=[1], n_channels=2)
    (folder / "cluster_info.tsv").write_text("cluster_id\tdepth\n0\tdeep\n")
    assert "depth must be numbers" in refusal(folder)


@pytest.mark.parametrize("name", ["templates", "whitening_mat_inv"])
def test_templates_of_another_shape_are_refused(name, tmp_path):
    folder = simulation.write_phy(tmp_path / "phy", [np.array([5, 9])], peak_channels=[1], n_channels=2)
    np.save(folder / name, np.load(folder / f"{name}.npy")[..., None])
    assert "must be (template, sample, channel)" in refusal(folder)


@pytest.mark.parametrize(
    ("key", "value"), [("syncSourcePeriod", "nan"), ("syncSourcePeriod", "1e308"), ("niSampRate", "9" * 30)]
)
def test_an_impossible_number_in_a_meta_file_is_refused(key, value, tmp_path):
    edit_meta(
        binary := simulation.write_nidq(tmp_path / "r_g0_t0.nidq.bin", [np.zeros((9, 1))]), **{key: value}
    )
    assert f"its {key} is {value}" in refusal(binary)


@pytest.mark.parametrize("name", ["dt", "inputs"])
def test_complex_numbers_beside_activity_are_refused(name, tmp_path):
    arrays = {"activity": np.ones((2, 3, 4)), "inputs": np.ones((2, 3, 1)), "dt": np.array(0.1)}
    np.savez(tmp_path / "run.npz", **arrays | {name: arrays[name] + 0j})
    assert f"'{name}' must hold real numbers" in refusal(tmp_path / "run.npz")


def test_a_saved_network_with_a_wrong_seed_is_refused(network, tmp_path):
    network.save(tmp_path / "n.npz")
    arrays = dict(np.load(tmp_path / "n.npz"))
    arrays["trialwise_network"] = json.dumps(json.loads(str(arrays["trialwise_network"])) | {"seed": [0]})
    np.savez(tmp_path / "n.npz", **arrays)
    assert "valid integer" in refusal(tmp_path / "n.npz")


def test_a_name_too_long_for_a_file_is_no_task(tmp_path):
    (tmp_path / "lab.yaml").write_text(f"task: {'x' * 300}")
    assert "no such task" in refusal(samples.pybpod(tmp_path), config=tmp_path / "lab.yaml")


def test_a_row_longer_than_the_csv_modules_longest_field_is_read(tmp_path):
    notes = {f"note{index}": ["x" * 50_000] * 2 for index in range(4)}
    pd.DataFrame({"trial": [1, 2]} | notes).to_csv(tmp_path / "log.csv", index=False)
    with converted(tmp_path / "log.csv", tmp_path) as session:
        assert session.trials.note3.tolist() == notes["note3"]
