import hashlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pynwb
import pytest

import trialwise as tw
from support import FLAGS, MOUSE, converted, grave_findings
from trialwise import TrialwiseError, converters
from trialwise.converters.config import load_config
from trialwise.simulation import write_imec


def digests(folder):
    return {path: hashlib.sha1(path.read_bytes()).hexdigest() for path in folder.rglob("*") if path.is_file()}


def test_the_session_holds_the_rigs_truth(rig, rig_nwb):
    with tw.open(rig_nwb) as session:
        for name in ("trial_type", "choice", "outcome", "rewarded"):
            assert session.trials[name].tolist() == rig.trials[name].tolist()
        for unit, times in enumerate(rig.spike_times):
            np.testing.assert_allclose(session.spike_times(unit), times, atol=1e-9)
        assert session.units.peak_channel.tolist() == rig.peak_channels.tolist()
        assert (session.task, session.stage) == (tw.load_task("tdnms"), "full_task")
    assert not grave_findings(rig_nwb)
    assert str(rig.folder).encode() not in rig_nwb.read_bytes()


def test_other_tools_open_the_files_without_trialwise(rig, rig_nwb):
    script = """
import sys, pynwb, pynapple, numpy as np
from spikeinterface.extractors import read_nwb_recording, read_nwb_sorting
path, raw = sys.argv[1:]
nwb = pynwb.read_nwb(path)
data = pynapple.load_file(path)
recording = read_nwb_recording(raw, electrical_series_path="acquisition/imec0_ap")
sorting = read_nwb_sorting(path, sampling_frequency=30000.0, t_start=0.0)
trough = recording.get_traces(end_frame=3_000_000, return_in_uV=True)[sorting.get_unit_spike_train(0)[:100]].mean(0)
assert trough.min() < -80 and "trialwise" not in sys.modules and not pynwb.validate(path=raw)
print(len(nwb.trials.to_dataframe()), len(nwb.units.to_dataframe()))
print(len(data["trials"]), len(data["units"]), trough.argmin())
"""
    command = [sys.executable, "-c", script, rig_nwb, rig_nwb.with_name("session_raw.nwb")]
    printed = subprocess.run(command, capture_output=True, text=True)
    assert printed.stdout.split() == ["16", "6", "16", "6", str(rig.peak_channels[0])], printed.stderr


def test_everything_missing_is_listed_at_once(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Paris")
    with pytest.raises(TrialwiseError) as error:
        converters.convert(rig.folder, tmp_path / "out.nwb")
    assert all(f"--{flag}" in str(error.value) for flag in MOUSE)
    assert not list(tmp_path.iterdir())


def test_every_bad_value_is_listed_at_once(rig, tmp_path):
    with pytest.raises(TrialwiseError) as error:
        converted(rig.log, tmp_path, subject="a/b", species="RNN", sex="?", age="90", timezone="Mars")
    assert str(error.value).count("\n  - ") == 5


@pytest.mark.parametrize("existing", ["out.nwb", "out_raw.nwb"])
def test_nothing_is_overwritten_unasked(existing, rig, tmp_path):
    (tmp_path / existing).write_text("precious")
    with pytest.raises(TrialwiseError, match="--overwrite"):
        converted(rig.spikeglx, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.fixture
def earlier(tmp_path):
    """A recording, an earlier conversion of it, and the command that would replace that."""
    block = np.random.default_rng(0).integers(-500, 500, (100_000, 65), dtype="i2")
    write_imec(tmp_path / "in" / "run_g0_t0.imec0.ap.bin", [block] * 12, n_channels=64)
    converted(tmp_path / "in", tmp_path).close()
    return [
        "convert",
        str(tmp_path / "in"),
        "-o",
        str(tmp_path / "out.nwb"),
        "--overwrite",
        "--jobs",
        "1",
        *FLAGS,
    ]


def test_a_killed_conversion_harms_nothing_and_a_rerun_tidies_up(earlier, tmp_path, cli):
    before, partial = digests(tmp_path), tmp_path / ".out_raw.nwb.partial"
    process = subprocess.Popen([sys.executable, "-m", "trialwise", *earlier])
    while process.poll() is None and not (partial.exists() and partial.stat().st_size > 2e6):
        time.sleep(0.001)
    process.kill()
    assert process.wait() != 0
    assert {path: digest for path, digest in digests(tmp_path).items() if path.name[0] != "."} == before
    assert cli(*earlier)[0] == 0
    assert digests(tmp_path).keys() == before.keys()


@pytest.mark.skipif(sys.platform == "win32", reason="a full disk is imitated with a POSIX limit on file size")
@pytest.mark.parametrize("room", [20_000, 30_000_000])
def test_a_full_disk_harms_nothing(room, earlier, tmp_path):
    before = digests(tmp_path)
    script = (
        f"import resource as r, trialwise.cli as c; r.setrlimit(r.RLIMIT_FSIZE, ({room}, {room})); c.main()"
    )
    printed = subprocess.run([sys.executable, "-B", "-c", script, *earlier], capture_output=True, text=True)
    assert (printed.returncode, printed.stderr.count("\n")) == (1, 1), printed.stderr
    assert "Free some space" in printed.stderr
    assert digests(tmp_path) == before


def test_check_finds_a_foreign_sibling_and_missing_metadata(rig_nwb, tmp_path, cli):
    shutil.copy(rig_nwb, tmp_path / "a.nwb")
    assert set(grave_findings(tmp_path / "a.nwb")) == {"raw_sibling"}
    shutil.copy(rig_nwb, tmp_path / "a_raw.nwb")
    with h5py.File(tmp_path / "a.nwb", "r+") as file:
        del file["general/subject/species"]
    (tmp_path / "b.nwb").write_text("not HDF5")
    status, printed = cli("check", tmp_path)
    assert status == 1
    assert all(text in printed for text in ("another conversion", "species", "b.nwb: NOT ready"))


def test_a_drafted_config_lists_the_contents_and_works_once_filled_in(rig, tmp_path):
    draft = converters.draft_config(rig.folder)
    assert all(name in draft for name in ("Odor2", "Port1In", "TrialTypes", "nidq_line1"))
    (tmp_path / "lab.yaml").write_text(draft)
    with converted(rig.folder, tmp_path, config=tmp_path / "lab.yaml", raw=False) as session:
        assert set(session.trials.trial_type) == {"1", "2", "3"}


def test_a_config_is_read_as_people_type_it(tmp_path):
    text = (
        "TimeZone: europe/london\nSubjects:\n  010: {Species: mouse, Sex: female, Birth date: 3 Feb 2025, "
        "Group: no}\n"
    )
    (tmp_path / "lab.yaml").write_text(text, encoding="utf-16")
    config = load_config(tmp_path / "lab.yaml")
    assert config.timezone == "Europe/London"
    facts = {name: str(value) for name, value in config.subjects["010"].facts.items()}
    assert facts == {"species": "Mus musculus", "sex": "F", "date_of_birth": "2025-02-03", "group": "no"}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timzone: UTC", "did you mean 'timezone'"),
        ("lab: a\nlab: b", "twice, on line 2"),
        ("subject: {dob: 01/02/2024}", "day or the month first"),
        ("lab: !!python/object/apply:os.getcwd []", "cannot be read as YAML"),
        ("lab: " + "[" * 5000, "nests deeper"),
        pytest.param(LAUGHS, "holds over", id="aliases"),
    ],
)
def test_a_bad_config_names_its_fault(text, message, tmp_path):
    (tmp_path / "lab.yaml").write_text(text)
    with pytest.raises(TrialwiseError, match=message):
        load_config(tmp_path / "lab.yaml")


@pytest.mark.parametrize("fault", ["missing", "type", "shape"])
def test_check_finds_in_the_schema_what_pynwb_does(fault, rig_nwb, tmp_path):
    assert "blocking" not in [own.level for own in converters.check(rig_nwb, jobs=1)[rig_nwb]]
    with h5py.File(path := Path(shutil.copy(rig_nwb, tmp_path)), "r+") as file:
        if fault == "missing":
            del file["general/task_definition"].attrs["task_name"]
        elif fault == "type":
            file["general/notes"] = 5
        else:
            file["general/keywords"] = [["a", "b"], ["c", "d"]]
    expected = [error.reason for error in pynwb.validate(path=path)]
    found = [own.message for own in converters.check(path, jobs=1)[path] if own.level == "blocking"]
    assert expected
    assert all(any(reason in message for message in found) for reason in expected)
