import importlib.util
import json
import shutil
from collections import namedtuple

import ground_truth
import numpy as np
import pandas as pd
import pytest
from spikeinterface.comparison import compare_sorter_to_ground_truth
from spikeinterface.core import NumpySorting
from spikeinterface.extractors import read_spikeglx

import trialwise as tw
from support import MOUSE, grave_findings
from trialwise import analyses, converters
from trialwise.converters.sorting import pipeline, quality, traces

pytestmark = pytest.mark.xdist_group("sorting")
needs_kilosort = pytest.mark.skipif(
    not importlib.util.find_spec("kilosort"), reason="the extra kilosort is not installed"
)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorting")
    truths = ground_truth.write_session(folder / "rig", 20)
    converters.convert(folder / "rig", folder / "unsorted/m.nwb", **MOUSE)
    return folder, truths


@pytest.fixture(scope="module")
def sorted_folder(recorded):
    """Sorted by a run that is interrupted in its second shank, and then by another."""
    folder, calls, original = (
        shutil.copytree(recorded[0] / "unsorted", recorded[0] / "sorted"),
        [],
        pipeline.sort_shank,
    )
    before = (folder / "m.nwb").read_bytes()

    def sort_shank(shank, *arguments):
        calls.append(int(shank.get_channel_groups()[0]))
        if calls == [0, 1]:
            raise KeyboardInterrupt
        return original(shank, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "sort_shank", sort_shank)
        with pytest.raises(KeyboardInterrupt):
            converters.sort(folder / "m.nwb", jobs=1)
        assert (folder / "m.nwb").read_bytes() == before
        with pytest.warns(tw.TrialwiseWarning, match="shank 2 of imec0 has no spikes"):
            converters.sort(folder / "m.nwb", jobs=1)
    assert calls == [0, 1, 1, 2]
    assert sorted(path.name for path in folder.iterdir()) == ["m.nwb", "m_raw.nwb"]
    return folder


def matched(truth, session, shank):
    units = session.units.index[session.units.shank == shank]
    trains = {unit: np.round(session.spike_times(unit) * 30_000).astype(int) for unit in units}
    return compare_sorter_to_ground_truth(truth, NumpySorting.from_unit_dict(trains, 30_000))


def test_the_raw_file_gives_spikeinterface_what_the_binary_does(recorded):
    ours = traces.streams_of(tw.open(recorded[0] / "unsorted/m.nwb"))["imec0"].recording
    theirs = read_spikeglx(recorded[0] / "rig/run_g0", stream_id="imec0.ap")
    assert np.array_equal(ours.get_traces(0, 29_000, 31_000), theirs.get_traces(0, 29_000, 31_000))
    for name in ("inter_sample_shift", "gain_to_uV", "group"):
        np.testing.assert_allclose(ours.get_property(name), theirs.get_property(name), rtol=1e-6)
    assert not np.ptp(ours.get_channel_locations() - theirs.get_channel_locations(), axis=0).any()


@needs_kilosort
def test_accuracy_equals_a_direct_run_and_the_response_is_on_time(recorded, sorted_folder, tmp_path):
    folder, truths = recorded
    (direct,) = ground_truth.sort_directly(folder / "rig", tmp_path, [1])
    with tw.open(sorted_folder / "m.nwb") as session:
        found = [matched(truth, session, shank) for shank, truth in enumerate(truths)]
        expected = compare_sorter_to_ground_truth(truths[1], direct).get_performance().accuracy
        np.testing.assert_allclose(
            found[1].get_performance().accuracy.astype(float), expected.astype(float), atol=0.01
        )
        assert min(own.get_performance().accuracy.median() for own in found) > 0.8
        table = analyses.psth(
            session, window=(0, 0.4), bin_size=0.04, units=[int(found[0].best_match_12[0])]
        ).table
        assert table.time[table.rate.idxmax()] == pytest.approx(ground_truth.LATENCY + 0.02)
        assert 0 < session.units.included.sum() == analyses.psth(session).table.unit.nunique()
        assert 30e-6 < np.median(np.abs(session.file["units/waveform_mean"]).max(axis=1)) < 1e-3
        steps = (
            session.nwb.processing["ecephys"]["pipeline"]
            .to_dataframe()
            .query("shank == 0")
            .set_index("parameter")
            .value
        )
        assert steps[["high_pass", "kilosort4.do_correction"]].map(json.loads).tolist() == [400, False]
        assert len(analyses.unit_quality(session).plot().axes) >= 7
    assert grave_findings(sorted_folder / "m.nwb") == {}


@needs_kilosort
def test_merges_splits_and_labels_come_back_from_phy(sorted_folder, cli, tmp_path):
    path = shutil.copytree(sorted_folder, tmp_path / "s") / "m.nwb"
    analyses.psth(path).save()
    with tw.open(path) as session:
        before = {unit: session.spike_times(unit) for unit in session.units.index}
    assert cli("phy", path, "-o", tmp_path / "phy", "--jobs", 1)[0] == 0
    alike = np.load(tmp_path / "phy/similar_templates.npy")
    shanks = tw.open(path).units.shank.to_numpy()
    np.testing.assert_allclose(alike.diagonal(), 1, atol=1e-5)
    assert not alike[shanks[:, None] != shanks].any()
    clusters, count = np.load(tmp_path / "phy/spike_clusters.npy").ravel(), len(before)
    clusters[clusters <= 1] = count
    clusters[clusters == 2] = count + 1 + np.arange((clusters == 2).sum()) % 2
    np.save(tmp_path / "phy/spike_clusters.npy", clusters)
    (tmp_path / "phy/cluster_group.tsv").write_text(f"cluster_id\tgroup\n3\tnoise\n{count}\tmua\n")
    assert cli("amend", path, tmp_path / "phy", "--jobs", 1)[0] == 0
    with tw.open(path) as session:
        units = session.units
        assert units.index.tolist() == list(range(3, count + 3))
        np.testing.assert_allclose(session.spike_times(count), np.sort(np.r_[before[0], before[1]]))
        np.testing.assert_allclose(session.spike_times(count + 2), before[2][1::2])
        assert (units.label[3], units.label[count], units.included[3], units.included[count]) == (
            "noise",
            "mua",
            False,
            False,
        )
        assert units.snr.notna().all()
        assert session.summary()["stale_results"] == ["psth"]
    assert "may hold a curation" in cli("phy", path, "-o", tmp_path / "phy")[1]
    assert cli("amend", path, "--inclusion", "all")[0] == 0
    assert tw.open(path).units.included.sum() == len(units) - 1
    np.save(tmp_path / "phy/spike_times.npy", np.load(tmp_path / "phy/spike_times.npy") + 1)
    assert "not this session's" in cli("amend", path, tmp_path / "phy")[1]


def test_the_inclusion_rules_are_the_papers():
    good = {
        "presence_ratio": 1,
        "isi_violations_ratio": 0,
        "amplitude_cutoff": np.nan,
        "firing_rate": 5,
        "kilosort_label": "good",
        "label": "good",
    }
    changes = [
        {},
        {"presence_ratio": 0.8},
        {"isi_violations_ratio": 0.2},
        {"amplitude_cutoff": 0.2},
        {"firing_rate": 0.4},
        {"kilosort_label": "mua"},
        {"label": "noise"},
    ]
    units = pd.DataFrame([good | change for change in changes])
    assert quality.included(units, "bowler").tolist() == [1, 0, 0, 0, 1, 1, 0]
    assert quality.included(units, "Noel").tolist() == [1, 0, 1, 1, 0, 0, 0]


def test_what_is_missing_is_said_before_any_work(recorded, rig_nwb, cli, monkeypatch, tmp_path):
    from spikeinterface.sorters import Kilosort4Sorter

    path = recorded[0] / "unsorted/m.nwb"
    monkeypatch.setattr(pipeline, "sort_shank", None)
    assert "--overwrite" in cli("sort", rig_nwb)[1]
    assert "no sorter 'best'" in cli("sort", path, "--sorter", "best")[1]
    assert "raw traces were not found" in cli("sort", shutil.copy(path, tmp_path), "--sorter", "simple")[1]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert "scratch space" in cli("sort", path, "--sorter", "simple")[1]
    monkeypatch.setattr(Kilosort4Sorter, "is_installed", lambda: False)
    assert "trialwise[kilosort]" in cli("sort", path)[1]
