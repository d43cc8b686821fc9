import os
import shutil
import subprocess
import sys
from pathlib import Path

import ground_truth
import pytest

from support import FLAGS, tdnms_day

COMMANDS = [
    ["init", "log.csv", "-o", "lab.yaml", "--overwrite"],
    ["convert", "log.csv", "-o", "cohort", *FLAGS],
    ["amend", "m.nwb", "--stage", "shaping_2"],
    ["train", "--task", "tdnms", "--units", "8", "--blocks", "6", "--trials", "4", "-o", "nets"],
    ["analyze", "performance", "m.nwb", "--save", "-o", "t.csv", "--figure", "f.png", "--overwrite"],
    ["report", "log.nwb", "-o", "r.html", "--overwrite"],
    ["demo", "--overwrite"],
    ["sort", "m.nwb", "--sorter", "simple", "--no-motion", "--overwrite", "--jobs", "1"],
    ["phy", "m.nwb", "-o", "curation", "--jobs", "1"],
]


@pytest.mark.skipif(sys.platform != "linux", reason="the faults are made with Linux's own calls")
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_no_fault_loses_anything_and_a_rerun_succeeds(command, rig_nwb, cli, tmp_path):
    (start := tmp_path / "start").mkdir()
    tdnms_day("m1", 1, ["SL", "LS"] * 5, [1, 0] * 5).to_csv(start / "log.csv")
    assert cli("convert", start / "log.csv", "-o", start / "log.nwb", *FLAGS)[0] == 0
    if command[0] in ("sort", "phy"):
        ground_truth.write_session(tmp_path / "rig", 4, n_live=1, n_shanks=2)
        assert cli("convert", tmp_path / "rig/run_g0", "-o", start / "m.nwb", *FLAGS)[0] == 0
    else:
        assert cli("analyze", "psth", shutil.copy(rig_nwb, start / "m.nwb"), "--save")[0] == 0
    script, alone = (
        Path(__file__).with_name("faults.py"),
        os.environ
        | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "NUMBA_THREADING_LAYER": "workqueue"},
    )
    done = subprocess.run(
        [sys.executable, script, tmp_path, *command], capture_output=True, text=True, env=alone
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert "Traceback" not in done.stderr
