import re
import shutil
import zlib
from datetime import datetime

import h5py
import numpy as np
import probeinterface
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import trialwise as tw
from support import MOUSE, RIGS, converted, edit_meta, fact, grave_findings, level, needs_data, verified
from trialwise import TrialwiseError, converters
from trialwise.converters.readers.spikeglx_meta import parse_channel_list, parse_meta, read_segment
from trialwise.converters.writing.traces import encode_chunk
from trialwise.simulation import write_imec, write_nidq

SPIKEGLX = RIGS / "spikeglx"


def noise(*shape):
    return np.random.default_rng(0).integers(-(2**15), 2**15, shape, dtype="i2")


def probe(folder, name="run_g0_t0.imec0.ap.bin", n_samples=600, **options):
    return write_imec(folder / name, [noise(n_samples, 5)], n_channels=4, **options)


def raw_series(folder):
    return h5py.File(folder / "out_raw.nwb")["acquisition"]


def stored_columns(acquisition, binary):
    """Everything that was stored from one binary, side by side in the binary's order."""
    own = [s for s in acquisition.values() if f" of {binary.name}," in s.attrs["description"]]
    return np.hstack([s["data"][()] for s in sorted(own, key=lambda s: s["data"].attrs["unit"] == "bits")])


@needs_data
@pytest.mark.parametrize(("path", "facts"), verified(r"spikeglx/meta_.*"))
def test_real_metas_give_their_verified_gains_and_rates(path, facts, tmp_path):
    n_columns = int(fact(r"(\d+) ch ", facts))
    samples, binary = noise(1600, n_columns), tmp_path / path.with_suffix(".bin").name
    samples.tofile(binary)
    shutil.copy(path, tmp_path)
    converted(binary, tmp_path).close()
    acquisition = raw_series(tmp_path)
    np.testing.assert_array_equal(stored_columns(acquisition, binary), samples)
    (series,) = (series for series in acquisition.values() if series["data"].attrs["unit"] == "volts")
    assert series["starting_time"].attrs["rate"] == fact(r"([\d.]+) Hz", facts)
    if "nidq" in facts:
        assert series["data"].attrs["conversion"] == fact(r"range (\d+) V", facts) / 32768
    else:
        assert series["data"].attrs["conversion"] * 1e6 == pytest.approx(
            fact(r"([\d.]+) uV/bit", facts), abs=6e-5
        )
        assert len(series["electrodes"]) == n_columns - fact(r"SY=\d+,\d+,(\d)", facts)
    assert not grave_findings(tmp_path / "out.nwb")


@needs_data
@pytest.mark.parametrize(("path", "facts"), verified(r"spikeglx/meta_(?!.*(nidq|lf)\.meta).*"))
def test_geometry_agrees_with_the_metas_own_map(path, facts):
    sites, meta = read_segment(path).probe.sites, parse_meta(path.read_text())
    table = meta.get("snsGeomMap") or meta["snsShankMap"]
    shank, across, along = np.array(re.findall(r"\((\d+):([\d.]+):([\d.]+):\d\)", table), float).T
    np.testing.assert_array_equal(sites.shank, shank)
    if "geom map" in facts:
        np.testing.assert_array_equal(sites.y, along)
        assert np.ptp(sites.x - 250 * shank - across) == 0
    else:
        assert np.ptp(sites.y[along > 0] / along[along > 0]) == 0
    from spikeinterface.extractors.neuropixels_utils import get_neuropixels_sample_shifts_from_probe as shifts

    np.testing.assert_allclose(sites.inter_sample_shift, shifts(probeinterface.read_spikeglx(path)))


@needs_data
@pytest.mark.parametrize(("folder", "facts"), verified(r"spikeglx/.*/"))
def test_real_recordings_are_bit_exact(folder, facts, tmp_path):
    converted(folder, tmp_path).close()
    acquisition = raw_series(tmp_path)
    stored = [s["data"][()] for s in acquisition.values() if s["data"].attrs["unit"] == "volts"]
    for binary in folder.rglob("*.bin"):
        n_columns = int(parse_meta(binary.with_suffix(".meta").read_text())["nSavedChans"])
        samples = np.fromfile(binary, "<i2").reshape(-1, n_columns)
        if n_columns > 1:
            assert any(np.array_equal(data, samples[:, : data.shape[1]]) for data in stored)
    assert sum(s["data"].nbytes for s in acquisition.values()) == sum(
        p.stat().st_size for p in folder.rglob("*.bin")
    )
    gains = {
        round(s["data"].attrs["conversion"] * 1e6, 4) for name, s in acquisition.items() if "_ap" in name
    } - {1e6}
    assert gains == {float(gain) for gain in re.findall(r"([\d.]+) uV/bit", facts)[:1]}
    # Files cut to fewer samples than channels look transposed to the inspector.
    assert set(grave_findings(tmp_path / "out.nwb")) <= {"check_data_orientation"}


@needs_data
def test_lf_has_its_own_gain_and_shares_the_electrodes(tmp_path):
    converted(SPIKEGLX / "np_ultra_stub", tmp_path).close()
    ap, lf = (raw_series(tmp_path)[f"imec0_{band}"] for band in ("ap", "lf"))
    assert lf["data"].attrs["conversion"] == pytest.approx(2 * ap["data"].attrs["conversion"])
    np.testing.assert_array_equal(ap["electrodes"], lf["electrodes"])


@needs_data
def test_gates_and_triggers_are_placed_by_first_sample(tmp_path):
    converted(SPIKEGLX / "multi_gate_CI2", tmp_path).close()
    starts = {name: series["starting_time"][()] for name, series in raw_series(tmp_path).items()}
    zero = 429059 / 30000.061088
    assert starts["imec0_ap_g0_t0"] == 0
    assert starts["imec0_ap_g1_t1"] == pytest.approx(722052 / 30000.061088 - zero, abs=1e-9)
    assert starts["imec1_ap_g1_t0"] == pytest.approx(691745 / 29999.762343096234 - zero, abs=1e-9)


@needs_data
def test_catgt_output_keeps_the_recording_time_and_says_that_gaps_are_gone(tmp_path):
    with converted(SPIKEGLX / "catgt_of_CI2", tmp_path) as session:
        assert session.start_time.isoformat() == "2022-05-19T17:40:47+01:00"
        assert any("shortened the gaps" in remark for remark in session.remarks)
    with converted([SPIKEGLX / "catgt_of_CI2", SPIKEGLX / "multi_gate_CI2"], tmp_path, "both.nwb") as session:
        assert any("originals were used" in remark for remark in session.remarks)


@needs_data
def test_real_digital_lines_become_events(tmp_path):
    with converted(SPIKEGLX / "DigitalChannelTest_g0", tmp_path) as session:
        assert {name: len(table) for name, table in session.events.items()} == {"nidq_line0": 163}


def test_a_subset_takes_gains_and_sites_by_original_channel_number(tmp_path):
    binary = probe(tmp_path)
    imro = "(0,384)" + "".join(f"({n} 0 0 {1000 if n == 101 else 500} 250 1)" for n in range(384))
    edit_meta(binary, snsSaveChanSubset="2,100:101,383,768", **{"~imroTbl": imro})
    converted(binary, tmp_path).close()
    series = raw_series(tmp_path)["imec0_ap"]
    volts = series["data"].attrs["conversion"] * series["channel_conversion"][()]
    np.testing.assert_allclose(volts, 0.6 / 512 / np.array([500, 500, 1000, 500]))
    heights = series.file["general/extracellular_ephys/electrodes/rel_y"][()]
    assert heights[series["electrodes"][()]].tolist() == [20, 1000, 1000, 3820]


def test_an_unknown_probe_needs_its_gain_and_geometry_in_the_meta(tmp_path):
    binary = probe(tmp_path)
    edit_meta(binary, imDatPrb_type=9999, imDatPrb_pn="NP9999")
    with pytest.raises(TrialwiseError, match="probe type 9999 is unknown"):
        converted(binary, tmp_path)
    edit_meta(binary, imChan0apGain=50)
    segment = read_segment(binary.with_suffix(".meta"))
    assert segment.channels[0].volts[0] == 0.6 / 512 / 50
    assert segment.probe.sites.x.tolist() == [16, 48, 0, 32]


def test_a_truncated_binary_converts_its_whole_samples_and_says_so(tmp_path):
    binary = probe(tmp_path)
    binary.write_bytes(binary.read_bytes()[:1003])
    with pytest.warns(tw.TrialwiseWarning, match="truncated"), converted(binary, tmp_path) as session:
        assert "100 samples where the .meta file claims 600" in session.remarks[0]
    np.testing.assert_array_equal(stored_columns(raw_series(tmp_path), binary), noise(600, 5)[:100])


def test_many_chunks_use_only_standard_filters_whatever_the_thread_count(tmp_path):
    samples = noise(40_000, 385)
    binary = write_imec(tmp_path / "run_g0_t0.imec0.ap.bin", [samples], n_channels=384)
    for jobs in (1, 3):
        converted(binary, tmp_path, jobs=jobs, overwrite=True).close()
        acquisition = raw_series(tmp_path)
        np.testing.assert_array_equal(stored_columns(acquisition, binary), samples)
        data = acquisition["imec0_ap/data"]
        plist = data.id.get_create_plist()
        filters = [plist.get_filter(index)[0] for index in range(plist.get_nfilters())]
        assert filters == [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]
        assert data.chunks[1] >= 16
        acquisition.file.close()


def test_events_analog_traces_and_measured_rates_share_the_probes_zero(tmp_path):
    probe(tmp_path, first_sample=300_000)
    ttl = level(50_000, 25_000, np.array([0.5, 1.2]), 0.1)
    slow = np.linspace(0, 30_000, 50_000).astype("i2")
    samples = np.stack([ttl * 30_000, slow, ttl << 15 | 1], axis=1)
    write_nidq(tmp_path / "run_g0_t0.nidq.bin", [samples], n_analog=2, first_sample=275_000)
    config = {"ephys": {"lines": {"line15": "valve"}}}
    with converted(tmp_path, tmp_path / "a", config=config) as session:
        assert set(session.events) == {"valve", "nidq_XA0"}
        for events in session.events.values():
            np.testing.assert_allclose(events, [[1.5, 0.1], [2.2, 0.1]], atol=5e-5)
    analog = raw_series(tmp_path / "a")["nidq_xa"]
    assert (analog["starting_time"][()], analog.attrs["neurodata_type"]) == (1, "TimeSeries")

    config = {"ephys": {"thresholds": {"XA1": 2.0}, "rates": {"nidq": 25_002.5}}}
    with converted(tmp_path, tmp_path / "b", config=config) as session:
        crossing = (275_000 + np.argmax(slow * (5 / 32768) > 2)) / 25_002.5 - 10
        assert session.events["nidq_XA1"].timestamp.tolist() == [pytest.approx(crossing)]


def test_overlapping_triggers_give_each_pulse_once(tmp_path):
    word = level(75_000, 25_000, np.array([0.5, 1.5, 2.5]), 0.1)[:, None] << 2
    write_nidq(tmp_path / "run_g3_t0.nidq.bin", [word[:50_000]])
    write_nidq(tmp_path / "run_g3_t1.nidq.bin", [word[25_000:]], first_sample=25_000)
    with converted(tmp_path, tmp_path / "out") as session:
        np.testing.assert_allclose(session.events["nidq_line2"].timestamp, [0.5, 1.5, 2.5])


def test_an_absent_first_sample_is_never_invented(tmp_path):
    edit_meta(probe(tmp_path), firstSample=None, fileSizeBytes=None)
    write_nidq(tmp_path / "run_g0_t0.nidq.bin", [noise(500, 1)], first_sample=5000)
    with converted(tmp_path, tmp_path / "out") as session:
        assert session.clocks.method.tolist() == ["reference", "unknown offset"]
    probe(tmp_path, "run_g0_t1.imec0.ap.bin")
    with pytest.raises(TrialwiseError, match="lacks firstSample"):
        converted(tmp_path, tmp_path / "again")


def test_runs_of_one_name_on_two_days_are_two_sessions(tmp_path):
    for day in (2, 3):
        probe(tmp_path / "in" / f"day{day}", start_time=datetime(2026, 3, day, 9))
    with pytest.raises(TrialwiseError, match="2 sessions"):
        converted(tmp_path / "in", tmp_path)
    assert len(converters.convert(tmp_path / "in", tmp_path / "out", **MOUSE).written) == 2


@pytest.mark.parametrize("suffix", [".bin", ".meta"])
def test_half_of_a_pair_is_refused(suffix, tmp_path):
    probe(tmp_path).with_suffix(suffix).unlink()
    with pytest.raises(TrialwiseError, match="is missing"):
        converted(tmp_path, tmp_path / "out")


@given(st.dictionaries(st.from_regex(r"[a-z]+", fullmatch=True), st.from_regex(r"[a-z=()]*", fullmatch=True)))
def test_meta_values_may_hold_equals_signs(meta):
    assert parse_meta("".join(f"~{key}={value}\r\n" for key, value in meta.items())) == meta


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9)), min_size=1))
def test_channel_ranges_include_both_ends(ranges):
    text = ",".join(f"{first}:{first + extra}" if extra else str(first) for first, extra in ranges)
    assert parse_channel_list(text, 50).tolist() == sorted(
        {n for a, b in ranges for n in range(a, a + b + 1)}
    )


@given(arrays("<i2", st.tuples(st.integers(1, 6), st.integers(1, 4))))
def test_a_chunk_is_what_hdf5s_own_filters_store(samples):
    with h5py.File("chunk", "w", driver="core", backing_store=False) as file:
        data = file.create_dataset(
            "d", data=samples, maxshape=(6, 4), chunks=(6, 4), shuffle=True, compression="gzip"
        )
        assert zlib.decompress(encode_chunk(samples, (6, 4))) == zlib.decompress(
            data.id.read_direct_chunk((0, 0))[1]
        )
