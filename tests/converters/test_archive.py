import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest
from archive import DANDISET, KEY, Archive
from dandi.download import download
from dandi.organize import FileOperationMode, organize
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from support import MOUSE
from trialwise import analyses, converters, simulation
from trialwise.remote import BLOCK, RangeFile, Remote


@pytest.fixture
def archive(monkeypatch):
    monkeypatch.setenv("DANDI_API_KEY", KEY)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    with Archive() as server:
        yield server
        server.shutdown()


@pytest.fixture
def folder(rig_nwb, network, tmp_path):
    (own := tmp_path / "files").mkdir()
    for path in rig_nwb.parent.glob("session*.nwb"):
        shutil.copy(path, own)
    simulation.record(network, own / "net.nwb", trials=8)
    return own


def upload(cli, archive, *arguments):
    return cli("upload", *arguments, "--dandiset", DANDISET, "--instance", archive.api, "--jobs", 1)


def test_upload_download_and_rerun(archive, folder, cli, tmp_path):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, printed = upload(cli, archive, folder)
    assert status == 0, printed
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert sorted(archive.contents().values()) == sorted(before.values())
    species = {own["metadata"]["wasAttributedTo"][0]["species"]["name"] for own in archive.assets.values()}
    assert species == {"Synthetic construct", "Mus musculus - House mouse"}

    reference = f"{archive.api}/dandisets/{DANDISET}/versions/draft"
    download(reference, tmp_path, get_metadata=False)
    fetched = {
        path.relative_to(tmp_path / DANDISET).as_posix(): path.read_bytes()
        for path in (tmp_path / DANDISET).rglob("*.nwb")
    }
    assert fetched == archive.contents()
    assert "sub-standard-0/sub-standard-0_ses-full-task.nwb" in fetched
    (renamed,) = (path for path in (tmp_path / DANDISET).glob("sub-demo/*.nwb") if "raw" not in path.name)
    assert tw.open(renamed).raw.path.name.endswith("_desc-raw_ecephys.nwb")

    assert analyses.performance(reference).table.equals(analyses.performance(folder).table)
    assert "imec0_ap" in tw.open(f"{reference}/assets/?path=sub-demo/").raw.summary()["series"]

    archive.received = 0
    assert "Sent 0 files of 3" in upload(cli, archive, folder)[1]
    analyses.performance(folder / "session.nwb").save()
    assert "Sent 1 file of 3" in upload(cli, archive, folder)[1]
    assert (archive.received, len(archive.assets)) == ((folder / "session.nwb").stat().st_size, 3)


def test_a_sibling_is_found_after_dandis_own_renaming(folder, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/dandiset.yaml").write_text(f"identifier: '{DANDISET}'\n")
    organize(
        [str(path) for path in folder.glob("session*")],
        str(tmp_path / "set"),
        files_mode=FileOperationMode.COPY,
        jobs=1,
    )
    (path,) = tw.cohort.local_paths([tmp_path / "set"])
    assert "imec0_ap" in tw.open(path).raw.summary()["series"]


def test_drops_and_busy_servers_are_retried_and_a_failure_resumes(archive, folder, cli, caplog):
    caplog.set_level(logging.DEBUG, "dandi")
    archive.faults = [("PUT /storage", 0), ("POST /uploads/initialize", 429), ("POST .*/assets", 503)]
    assert upload(cli, archive, folder / "net.nwb")[0] == 0
    assert not archive.faults
    archive.faults = [("POST .*/assets", 400)]
    status, printed = upload(cli, archive, folder)
    assert (status, len(archive.assets)) == (1, 1)
    assert "[key]" in printed
    assert KEY not in printed + caplog.text
    archive.received = 0
    assert upload(cli, archive, folder)[0] == 0
    assert (archive.received, len(archive.assets)) == ((folder / "session.nwb").stat().st_size, 3)


@pytest.mark.parametrize(
    ("key", "cause"),
    [("wrong0secret", "refused the API key"), ("", "no usable API key"), ("two\nsecret", "no usable")],
)
def test_a_bad_key_is_named_and_not_shown(key, cause, archive, folder, cli, monkeypatch):
    monkeypatch.setenv("DANDI_API_KEY", key)
    status, printed = upload(cli, archive, folder / "net.nwb")
    assert (status, cause in printed, "secret" in printed, archive.received) == (1, True, False, 0)


def test_nothing_is_sent_if_any_file_would_be_rejected(archive, folder, cli):
    assert upload(cli, archive, folder, "--dry-run")[0] == 0
    converters.amend(folder / "net.nwb", stage="full_task")
    converters.convert_arrays(
        np.ones((2, 9, 2)),
        {"n": [1, 2]},
        folder / "odd.nwb",
        bin_size=1,
        **MOUSE | {"species": "Artificial network"},
    )
    for command in (
        upload(cli, archive, folder),
        upload(cli, archive, folder, "--dry-run"),
        cli("check", folder / "odd.nwb"),
    ):
        assert command[0] == 1
        assert "Cannot interpret species" in command[1]
    assert archive.calls == []
    assert "--instance" in cli("upload", folder, "--dandiset", DANDISET)[1]
    assert "Name the DANDI instance" in cli("upload", folder, "--dandiset", DANDISET, "--instance", "")[1]


def test_another_days_session_of_the_same_name_is_not_replaced(archive, tmp_path):
    for day in (1, 2):
        path = converters.convert_arrays(
            np.ones((2, 9, 2)),
            {"n": [1, 2]},
            tmp_path / f"{day}/run.nwb",
            bin_size=1,
            start_time=f"2026-03-0{day}",
            **MOUSE,
        )
        converters.upload(path, dandiset=DANDISET, instance=archive.api)
    assert list(archive.contents()) == [
        "sub-m1/sub-m1_ses-run.nwb",
        "sub-m1/sub-m1_ses-run-20260302T000000.nwb",
    ]
    again = converters.upload(tmp_path, dandiset=DANDISET, instance=archive.api, jobs=1)
    assert ([own.status for own in again], len(archive.assets)) == (["unchanged"] * 2, 2)


def test_a_remote_session_gives_only_what_is_asked_for(archive, cli, tmp_path):
    rng, starts = np.random.default_rng(0), np.arange(300) * 3.0
    trials = pd.DataFrame(
        {"start_time": starts, "stop_time": starts + 2, "trial_type": rng.choice(["a", "b"], 300)}
    )
    path = converters.convert_spikes(rng.uniform(0, 900, (500, 4000)), trials, tmp_path / "m.nwb", **MOUSE)
    archive.blobs["m.nwb"], url = path.read_bytes(), f"{archive.root}/blobs/m.nwb"
    assert analyses.psth(url, units=[250]).table.equals(analyses.psth(path, units=[250]).table)
    assert archive.sent < 0.05 * path.stat().st_size
    archive.sent = 0
    analyses.psth(url, units=[250])
    assert archive.sent < 10

    archive.blobs["m.nwb"], archive.faults = (
        converters.convert_spikes([[1.0]], trials, tmp_path / "n.nwb", **MOUSE).read_bytes(),
        [("GET", 503)],
    )
    assert len(tw.open(url).units) == 1
    archive.blobs["again.nwb"], archive.sent = path.read_bytes(), 0
    assert json.loads(cli("info", f"{archive.root}/blobs/again.nwb", "--json")[1])["n_units"] == 500
    assert archive.sent < 2e6
    assert cli("check", url)[1].splitlines()[1:] == cli("check", tmp_path / "n.nwb")[1].splitlines()[1:]
    assert "cannot be changed" in cli("analyze", "psth", url, "--save")[1]
    assert "404" in cli("info", f"{archive.root}/nothing.nwb")[1]
    archive.ranges = False
    assert "ignores range requests" in cli("info", url)[1]


def test_ranges_read_as_the_bytes_do(archive):
    data = archive.blobs["x"] = np.random.default_rng(0).bytes(5 * BLOCK + 7)

    @given(st.integers(0, 6 * BLOCK), st.integers(0, 3 * BLOCK))
    def compare(start, count):
        with RangeFile(Remote(f"{archive.root}/blobs/x")) as file:
            file.seek(start)
            assert file.read(count) == data[start : start + count]

    compare()
