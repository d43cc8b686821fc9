"""Small files that would expand past a stated limit are refused, by a process with little memory and time."""

import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pandas as pd
import pytest

import samples
from support import FLAGS
from trialwise import simulation

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1_000_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from trialwise.cli import main
main()
"""
MAT_HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + b"\x00\x01IM"
TASK = "name: t\nchoices: [a]\ntrial_types: {x: {stimuli: [{name: s, channel: c, start: 0, duration: 1}]}}\n"
CASES = []


def case(name, message, command="convert {} -o out.nwb"):
    def add(write):
        CASES.append(pytest.param(name, write, command, message, id=write.__name__))

    return add


def sparse(path, size, head=b""):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)


def mat_array(kind, shape, size):
    return struct.pack("<8I2i2I", 14, size, 6, 8, kind, 0, 5, 8, *shape, 1, 0)


def packed(data):
    return struct.pack("<II", 15, len(body := zlib.compress(data))) + body


def config_case(message):
    return case("lab.yaml", message, "convert . -o out.nwb --config {}")


@config_case("larger than 2,000,000 bytes")
def a_large_config(path):
    sparse(path, 10**10)


@config_case("over 500,000 values")
def aliases_of_aliases(path):
    path.write_text(
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
    )


@config_case("over 500,000 values")
def aliases_of_a_long_text(path):
    path.write_text(f"lab: &a {'x' * 10**6}\nkeywords: [{'*a,' * 10**5}]")


@config_case("deeper than 20 levels")
def a_deep_config(path):
    path.write_text("- " * 900_000)


@case("task.yaml", "at most 50,000,000", "train -o nets --task {}")
def an_endless_trial(path):
    path.write_text(TASK + "trial_duration: 1e12")


@case("task.yaml", "at most 100,000", "train -o nets --task {}")
def an_endless_block(path):
    path.write_text(TASK + "block: {trials: [x], length_range: [1, 10000000000]}")


@case("task.yaml", "less than or equal to 4096", "train -o nets --units 1000000 --task {}")
def a_vast_network(path):
    path.write_text(TASK + "trial_duration: 2")


@case("log.csv", "larger than 1,000,000,000 bytes")
def a_large_table(path):
    sparse(path, 10**10, b"trial,choice\n")


@case("log.csv", "over 10,000,000 rows")
def empty_rows(path):
    path.write_text("trial,choice\n" + "\n" * 3 * 10**7)


@case("log.csv", "over 2,000 columns")
def a_wide_table(path):
    path.write_text("trial" + ",c" * 10**6)


@case("log.csv", "200,000,000 cells")
def short_rows_under_a_wide_header(path):
    path.write_text(",".join(f"c{n}" for n in range(1999)) + "\n" + "1\n" * 10**6)


@case("log.parquet", "over 10,000,000 rows")
def a_constant_parquet_table(path):
    pd.DataFrame({"trial": np.zeros(11 * 10**6, bool)}).to_parquet(path)


def claim_size(path, member, size):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "")
        archive.filelist[0].file_size = size


@case("log.xlsx", "unpacks to over")
def a_workbook_that_unpacks(path):
    claim_size(path, "xl/worksheets/sheet1.xml", 2 * 10**9)


@case("run.npz", "8,000,000,000 bytes")
def arrays_that_unpack(path):
    claim_size(path, "activity.npy", 10**11)


@case("run.h5", "8,000,000,000 bytes")
def an_unwritten_dataset(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("activity", (10**4,) * 3, "f4", chunks=True)


@case("other.nwb", "8,000,000,000 bytes", "analyze performance {}")
def unwritten_trials(path):
    with h5py.File(path, "w") as file:
        file.attrs["nwb_version"], file["session_start_time"] = "2.9.0", "2026-03-02"
        file.create_dataset("intervals/trials/start_time", (10**10,), "f8", chunks=True)
        file["intervals/trials"].attrs["colnames"] = ["start_time"]


@case("log.mat", "deeper than 32 levels")
def deep_cells(path):
    path.write_bytes(MAT_HEADER + packed(mat_array(1, (1, 1), 10**7) * 10**5))


@case("log.mat", "claims the shape (40000, 40000)")
def cells_that_are_not_there(path):
    path.write_bytes(MAT_HEADER + mat_array(1, (40_000, 40_000), 40))


@case("log.mat", "cut short")
def numbers_that_are_not_there(path):
    path.write_bytes(MAT_HEADER + mat_array(6, (1, 1), 48) + struct.pack("<II", 9, 4 * 10**9))


@case("log.jsonable", "recursion")
def deep_json(path):
    path.write_text('{"a":' * 10**6)


@case("log.jsonable", "over 2,000 fields")
def a_new_field_in_every_trial(path):
    machine = {"Trial start timestamp": 0, "States timestamps": {}}
    path.write_text("\n".join(json.dumps({f"f{n}": 1} | machine) for n in range(50_000)))


@case("log.txt", "over 2,000 events")
def a_new_event_on_every_line(path):
    path.write_text(
        "time\ttype\tsubtype\tcontent\n0\tstate\t\tgo\n"
        + "".join(f"1\tevent\t\te{n}\n" for n in range(50_000))
    )


@case("log.csv", "over 2,000 values")
def a_new_value_in_every_trial(path):
    rows = samples.pybpod_text(range(30_000)).split("choice")
    path.write_text("".join(f"{row}v{n}" for n, row in enumerate(rows[:-1])) + rows[-1])


@case("r.nidq.meta", "larger than 4,000,000 bytes")
def a_large_meta_file(path):
    sparse(path, 10**10, b"a=b\n" * 10**4)


@case("r.nidq.meta", "over 65536 channels")
def countless_channels(path):
    path.write_text("typeThis=nidq\nsnsMnMaXaDw=0,0,9000000000,1")


@case("sorted", "between 0 and 10,000,000")
def a_vast_cluster_id(path):
    simulation.write_phy(path, [np.array([1])], peak_channels=[0], n_channels=2)
    np.save(path / "spike_clusters.npy", [2**31])


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize(("name", "write", "command", "message"), CASES)
def test_input_past_a_limit_is_refused_within_1_gb_and_15_s(name, write, command, message, tmp_path):
    write(tmp_path / name)
    arguments = command.format(name).split() + FLAGS * command.startswith("convert")
    alone = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *arguments], cwd=tmp_path, env=alone, capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert message in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]
