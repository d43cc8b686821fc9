import numpy as np
from neo.rawio import SpikeGLXRawIO
from spikeinterface.extractors import read_kilosort

from trialwise.simulation import synthetic_rig


def test_other_readers_accept_the_rigs_files(rig):
    reader = SpikeGLXRawIO(str(rig.spikeglx))
    reader.parse_header()
    assert {"imec0.ap", "nidq"} <= set(reader.header["signal_streams"]["name"])
    np.testing.assert_allclose(read_kilosort(rig.phy).get_unit_spike_train(2) / 30_000, rig.spike_times[2])


def test_a_seed_fixes_the_session(tmp_path):
    rigs = [
        synthetic_rig(tmp_path / name, seed=seed, trials=2, n_channels=1)
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    ]
    traces = [next(rig.spikeglx.rglob("*.ap.bin")).read_bytes() for rig in rigs]
    assert traces[0] == traces[1] != traces[2]
