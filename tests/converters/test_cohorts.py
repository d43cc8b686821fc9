import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from support import DATA, MOUSE, converted, grave_findings, needs_data, tdnms_day
from trialwise import TrialwiseError, analyses, converters

OPTIONS = {"task": "tdnms", "species": "mouse", "timezone": "UTC"}
SUBJECTS = "id,sex,birth date,genotype,group\nm1,F,2026-01-01,wt,a\nm10,M,2026-01-11,ko,b\n"


def write_day(folder, subject, day, correct=True):
    path = folder / subject / f"day{day}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    tdnms_day(subject, day, ["SL", "LS"] * 15, correct).drop(columns="subject").to_csv(path, index=False)
    return path


@pytest.fixture
def tree(tmp_path):
    for subject, day in (("m1", 2), ("m1", 3), ("m10", 2)):
        write_day(tmp_path / "in", subject, day)
    (tmp_path / "in" / "subjects.csv").write_text(SUBJECTS)
    (tmp_path / "in" / "weights.csv").write_text("mouse,grams\nm1,21\n")
    converters.convert(tmp_path / "in", tmp_path / "out", **OPTIONS)
    return tmp_path / "in", tmp_path / "out"


def names(paths):
    return [path.name.partition("_day")[0] for path in paths]


def test_a_tree_loads_as_one_table_with_its_subjects_fields(tree):
    trials = tw.load_trials(tree[1])
    assert list(trials)[:3] == ["subject", "session", "trial"]
    sizes = trials.groupby(["subject", "sex", "age", "genotype", "group", "stage"]).size()
    assert sizes.to_dict() == {
        ("m1", "F", "P60D", "wt", "a", "shaping_1"): 30,
        ("m1", "F", "P61D", "wt", "a", "shaping_2"): 30,
        ("m10", "M", "P50D", "ko", "b", "shaping_1"): 30,
    }
    assert analyses.performance(tree[1], group="genotype", by="none").table.genotype.tolist() == [
        "wt",
        "wt",
        "ko",
    ]
    assert not grave_findings(tree[1])


def test_a_rerun_does_only_what_is_new_or_changed(tree):
    assert not converters.convert(*tree, **OPTIONS).written
    write_day(tree[0], "m1", 4)
    write_day(tree[0], "m10", 2, correct=False)
    done = converters.convert(*tree, **OPTIONS)
    assert (names(done.written), names(done.unchanged)) == (
        ["m1_20260304", "m10_20260302"],
        ["m1_20260302", "m1_20260303"],
    )
    assert set(tw.load_trials(done.written[1]).outcome) == {"miss"}


def test_a_new_day_converted_alone_continues_the_history(tree):
    done = converters.convert(
        write_day(tree[0], "m1", 4), tree[1], subjects=tree[0] / "subjects.csv", **OPTIONS
    )
    with tw.open(done.written[0]) as session:
        assert session.history.stage.tolist() == ["shaping_1", "shaping_2", "shaping_3"]


def test_a_rerun_keeps_saved_results_and_corrections(tree):
    source, output = tree
    first, second = sorted(output.glob("m1_*"))
    analyses.performance(first).save()
    converters.amend(second, stage="shaping_3")
    (source / "subjects.csv").write_text(SUBJECTS.replace("wt", "het"))
    converters.convert(*tree, **OPTIONS)
    with tw.open(first) as a, tw.open(second) as b:
        assert (a.subject_info["genotype"], a.summary()["results"], b.stage) == (
            "het",
            ["performance"],
            "shaping_3",
        )
    for day in (2, 3):
        write_day(source, "m1", day, correct=False)
    with pytest.raises(converters.ConversionError) as error:
        converters.convert(*tree, **OPTIONS)
    assert all(text in str(error.value) for text in ("processing/results", "amended"))
    assert set(tw.load_trials([first, second]).outcome) == {"hit"}


def test_another_sources_session_of_the_same_name_is_not_replaced(tree, tmp_path):
    other = write_day(tmp_path / "other", "m1", 2, correct=False)
    with pytest.raises(TrialwiseError, match="another place"):
        converters.convert(other, tree[1], subjects=tree[0] / "subjects.csv", **OPTIONS)


def test_one_bad_log_is_reported_and_the_rest_convert_alike_in_parallel(tree, tmp_path, cli):
    (tree[0] / "m1" / "broken.mat").write_bytes(b"MATLAB 5.0 MAT-file" + bytes(200))
    flags = [text for name, value in OPTIONS.items() for text in (f"--{name}", value)]
    status, printed = cli("convert", tree[0], "-o", tmp_path / "again", "--jobs", 2, *flags)
    assert status == 1
    assert all(text in printed for text in ("broken.mat", "Wrote 3 sessions", "Passed over"))
    assert tw.load_trials(tmp_path / "again").equals(tw.load_trials(tree[1]))


def test_stated_stages_hold_from_their_date_and_win(tree):
    converters.convert(*tree, config={"stages": {"m1": {"2026-03-03": "full_task"}}}, **OPTIONS)
    table = analyses.curriculum(tree[1]).table
    assert table[["stage", "stage_source"]].to_numpy().tolist() == [
        ["shaping_1", "inferred"],
        ["full_task", "stated"],
        ["shaping_1", "inferred"],
    ]
    with pytest.raises(TrialwiseError, match="no stage 'shaping_9'"):
        converters.convert(*tree, stage="shaping_9", **OPTIONS)


def test_recordings_pair_with_the_log_of_their_folder(rig, tmp_path):
    shutil.copytree(rig.folder, tmp_path / "in" / "a", copy_function=os.link)
    write_day(tmp_path / "in", "b", 2)
    done = converters.convert(tmp_path / "in", tmp_path / "out", raw=False, **MOUSE)
    assert sorted((len(session.trials), len(session.units)) for session in map(tw.open, done.written)) == [
        (16, 6),
        (30, 0),
    ]


@needs_data
def test_the_chase_duplicates_are_those_of_the_papers_files(tmp_path):
    from trialwise.converters.config import load_config
    from trialwise.converters.conversion import find_sessions
    from trialwise.converters.planning import plan

    done, config = converters.Conversion(), load_config()
    groups = find_sessions(DATA / "odor_2afc", config, done, one=False, jobs=1)
    jobs = plan(groups, tmp_path, config, done.failures, one=False, raw=True, overwrite=False)
    copies = {
        own.session_id: own.duplicate_of for own in (job.entry.metadata for job in jobs) if own.duplicate_of
    }
    within = {copy: original for copy, original in copies.items() if "gdx" not in copy + original}
    assert (len(jobs), done.failures, len(copies) - len(within)) == (557, [], 56)
    assert within == {
        f"data_male_ns2_{copy}": f"data_male_ns2_{first}"
        for copy, first in ((92, 84), (146, 138), (147, 139))
    }


@needs_data
def test_a_chase_file_needs_no_option(tmp_path):
    done = converters.convert(DATA / "odor_2afc/data_female_ns4.mat", tmp_path, jobs=1)
    trials = tw.load_trials(tmp_path)
    assert (len(done.written), trials.subject.nunique(), set(trials.sex), set(trials.stage)) == (
        40,
        15,
        {"F"},
        {"set_size_4"},
    )
    assert not grave_findings(done.written[0])


def test_amend_corrects_both_siblings_and_keeps_everything_else(rig_nwb, tmp_path, cli):
    for name in ("session.nwb", "session_raw.nwb"):
        shutil.copy(rig_nwb.with_name(name), tmp_path)
    path = tmp_path / "session.nwb"
    status, printed = cli(
        "amend", path, "--subject", "m2", "--sex", "male", "--timezone", "Asia/Tokyo", "--stage", "shaping_1"
    )
    assert status == 0, printed
    for name in ("session.nwb", "session_raw.nwb"):
        summary = json.loads(cli("info", tmp_path / name, "--json")[1])
        assert (summary["subject"], summary["subject_info"]["sex"], summary["start_time"]) == (
            "m2",
            "M",
            "2026-03-02T14:05:00+09:00",
        )
    with tw.open(path) as new, tw.open(rig_nwb) as old:
        assert new.trials.equals(old.trials.assign(stage="shaping_1"))
        assert new.units.equals(old.units)
    assert not grave_findings(path)


def test_amend_takes_a_subjects_table_for_a_folder(tree, tmp_path):
    (tmp_path / "new.csv").write_text("id,dob,cage\nm10,2026-02-20,7\n")
    converters.amend(tree[1], subjects=tmp_path / "new.csv")
    trials = tw.load_trials(tree[1]).drop_duplicates("subject").set_index("subject")
    assert (trials.age.to_dict(), trials.cage["m10"], trials.genotype["m10"]) == (
        {"m1": "P60D", "m10": "P10D"},
        "7",
        "ko",
    )


@pytest.mark.parametrize("order", [("log", "spikeglx", "phy"), ("spikeglx", "phy", "log")])
def test_sources_added_one_by_one_give_what_converting_them_together_does(order, rig, rig_nwb, tmp_path):
    sources = {"log": rig.log, "phy": rig.phy, "spikeglx": sorted(rig.spikeglx.rglob("*.meta"))}
    path = tmp_path / "a.nwb"
    converters.convert(sources[order[0]], path, config=rig.config)
    for name in order[1:]:
        converters.amend(path, add=sources[name], config=rig.config)
    with tw.open(path) as added, tw.open(rig_nwb) as together:
        for name in ("trials", "states", "units"):
            pd.testing.assert_frame_equal(
                getattr(added, name), getattr(together, name), atol=1e-8, rtol=0, check_like=True
            )
        np.testing.assert_allclose(added.events["lick"], together.events["lick"], atol=1e-8)
        np.testing.assert_allclose(added.spike_times(3), together.spike_times(3))
    assert not grave_findings(path)
    with pytest.raises(TrialwiseError, match="already holds a behaviour log"):
        converters.amend(path, add=rig.log)


def test_a_failed_amendment_changes_nothing(rig, tmp_path):
    converted(rig.log, tmp_path).close()
    before = (tmp_path / "out.nwb").read_bytes()
    with pytest.raises(TrialwiseError, match="different clocks"):
        converters.amend(tmp_path / "out.nwb", add=rig.phy, sex="M")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
