import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import trialwise as tw
from support import MOUSE, RIGS, converted, grave_findings, needs_data, tdnms_day
from trialwise import analyses, converters


def test_performance_matches_the_truth_and_scipys_interval(rig, rig_nwb):
    table = analyses.performance(rig_nwb).table
    assert list(table)[:3] == ["subject", "session", "trial_type"]
    correct = rig.trials.outcome.isin(["hit", "correct_rejection"]).groupby(rig.trials.trial_type)
    assert table.set_index("trial_type").fraction_correct.to_dict() == correct.mean().to_dict()
    for row in table.itertuples():
        interval = stats.binomtest(row.n_correct, row.n_scored).proportion_ci(method="wilson")
        assert (row.ci_low, row.ci_high) == pytest.approx(tuple(interval), abs=1e-12)


@needs_data
def test_performance_reads_another_labs_outcomes():
    with tw.open(RIGS / "nwb/sub-anm369962_ses-20170309.nwb") as session:
        table = analyses.performance(session, by="type").table
        assert table.n_correct.sum() == (session.trials.response == "correct").sum() > 0


def test_psth_equals_a_histogram_and_peaks_at_the_planted_times(rig, rig_nwb):
    result = analyses.psth(rig_nwb, window=(0, 18), bin_size=0.5, by="none")
    with tw.open(rig_nwb) as session:
        starts = session.trials.start_time
    for unit, spikes in enumerate(rig.spike_times):
        rates = np.array([np.histogram(spikes - start, np.arange(37) / 2)[0] * 2 for start in starts])
        rows = result.table[result.table.unit == unit]
        np.testing.assert_allclose(rows[["rate", "sem"]].T, [rates.mean(0), stats.sem(rates)], rtol=1e-5)
    peaks = result.arrays["rate"].idxmax("time").data.ravel()
    np.testing.assert_allclose(peaks, rig.preferred_times, atol=0.75)


def test_psth_averages_only_the_trials_that_have_the_event(rig, rig_nwb):
    table = analyses.psth(
        rig_nwb, align="response_time", window=(0, 1), bin_size=1, by="choice", units=[0]
    ).table
    assert table.set_index("choice").n_trials.to_dict() == {
        "lick": (rig.trials.choice == "lick").sum(),
        "none": 0,
    }


def test_saving_stores_the_result_with_its_parameters_and_replaces_an_older_one(rig_nwb, tmp_path):
    path = shutil.copy(rig_nwb, tmp_path)
    with tw.open(path) as session:
        for bin_size in (1, 2):
            result = analyses.psth(session, window=(0, 10), bin_size=bin_size)
            result.save()
        analyses.performance(session).save()
        assert session.summary()["results"] == ["performance", "psth"]
        stored = session.nwb.processing["results"]["psth"]
        assert json.loads(stored.parameters)["bin_size"] == 2
        assert tw.__version__ in stored.software_version
        np.testing.assert_array_equal(stored.named_arrays["rate"].data, result.arrays["rate"])
        np.testing.assert_array_equal(stored.table["rate"].data, result.table.rate)
    assert set(grave_findings(path)) == {"raw_sibling"}


def test_the_report_is_self_contained_and_says_what_it_left_out(rig, rig_nwb, tmp_path):
    converted(rig.log, tmp_path).close()
    page = analyses.report([rig_nwb, tmp_path / "out.nwb"], tmp_path / "report.html").read_text()
    assert len(re.findall(r'src="data:image/png', page)) == page.count("src=") >= 2
    assert page.count("href=") == page.count('href="#')
    assert "has no units" in page.partition("Left out")[2]


def test_users_text_stays_text(rig, tmp_path):
    name = "=1+1 <script> $\\frac$".replace("\\", "")
    with converted(rig.log, tmp_path, config=rig.config, subject=name) as session:
        analyses.performance(session, by="subject_id").to_csv(tmp_path / "table.csv")
        page = analyses.report(session, tmp_path / "report.html").read_text()
    assert pd.read_csv(tmp_path / "table.csv").subject[0] == f"'{name}"
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_path_separators_and_notes_stay_text(cli, tmp_path):
    note = "@SUM(A1)</td><img src=x>../"
    trials = tdnms_day("..", 1, ["SL", "LS"], [1, 0]).assign(session="../..\\up", note=note)
    trials.to_csv(tmp_path / "log.csv", index=False)
    facts = {"subject": {"genotype": note}}
    (path,) = converters.convert(
        tmp_path / "log.csv", tmp_path / "a/b", task="tdnms", config=facts, **MOUSE | {"subject": None}
    ).files
    assert path.parent == tmp_path / "a/b"
    assert re.fullmatch(r"\w[\w-]*\.nwb", path.name)
    analyses.performance(path, by="note", group="genotype").to_csv(tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv")[["genotype", "note"]].to_numpy().tolist() == [[f"'{note}"] * 2]
    page = analyses.report(path, tmp_path / "r.html", group="genotype", figures=tmp_path / "a/f").read_text()
    assert "&lt;/td&gt;&lt;img src=x&gt;" in page
    assert "<img src=x" not in page
    assert {own.parent for own in (tmp_path / "a").rglob("*.*")} == {tmp_path / "a/b", tmp_path / "a/f"}
    (upload,) = converters.upload(path, dandiset="000001", instance="dandi-sandbox", dry_run=True)
    assert re.fullmatch(r"sub-[\w-]+/[\w-]+\.nwb", upload.path)
