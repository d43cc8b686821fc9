"""Files of every schema version open whole."""

import lzma
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

import trialwise as tw
from support import ROOT
from trialwise import analyses, hdf, simulation
from trialwise.session import SCHEMA_VERSION

VERSIONS = sorted(path for path in Path(__file__).parent.iterdir() if path.name[0].isdigit())


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path):
    for path in request.param.iterdir():
        (tmp_path / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    return tmp_path


def test_every_type_is_there_and_reads_in_pynwb(stored):
    found = set()
    for path in stored.iterdir():
        with tw.open(path) as session:
            for item in session.nwb.objects.values():
                found.add(getattr(item, "neurodata_type", None))
                assert not hasattr(item, "colnames") or len(item.to_dataframe(index=True)) == len(item)
            assert list(session.trials)[: len(session.nwb.trials.colnames)] == list(
                session.nwb.trials.colnames
            )
            assert session.summary()["n_trials"] == len(session.nwb.trials)
    schema = yaml.safe_load((ROOT / "spec/ndx-curriculum.extensions.yaml").read_text())
    assert {item["neurodata_type_def"] for items in schema.values() for item in items} <= found


def test_their_contents_still_mean_the_same(stored):
    with tw.open(stored / "counts.nwb") as counts:
        assert np.array_equal(
            counts.activity(window=(0, 2), bin_size=0.5), 2 * np.arange(24).reshape(2, 4, 3)
        )
    saved = analyses.load_result(stored / "recording.nwb", "psth")
    np.testing.assert_allclose(
        saved.arrays["rate"],
        analyses.psth(stored / "recording.nwb", window=(0, 4), bin_size=1).arrays["rate"],
    )
    with tw.open(stored / "network.nwb") as session:
        weights = simulation.load_network(session).weights
        np.testing.assert_allclose(
            session.series("rates").data @ weights["w_out"] + weights["b_out"],
            session.series("outputs"),
            atol=1e-6,
        )
        assert (session.task.name, session.stage) == ("tdnms", "full_task")
    with tw.open(stored / "observer.nwb") as session:
        assert session.trials.prior_exp[0] == 0.5
        assert hdf.attributes(session.file["processing/behavior/prior_exp"])["model"] == "exp"


def test_a_newer_schema_is_named(stored):
    assert (
        yaml.safe_load((ROOT / "spec/ndx-curriculum.namespace.yaml").read_text())["namespaces"][0]["version"]
        == SCHEMA_VERSION
        == VERSIONS[-1].name
    )
    with h5py.File(stored / "counts.nwb", "r+") as file:
        file.require_group("specifications/ndx-curriculum/99.0.0")
    with pytest.raises(tw.TrialwiseError, match=r"99\.0\.0.*Upgrade trialwise"):
        tw.open(stored / "counts.nwb")
