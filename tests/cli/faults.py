"""Runs one writing command under each fault: python faults.py FOLDER COMMAND...

FOLDER/start holds what the command reads. Every run is a fork of this process, which has the imports behind it.
"""

import ctypes
import os
import random
import resource
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

import h5py
import numpy as np

from trialwise import converters
from trialwise.analyses.registry import registered
from trialwise.cli import main

HOME, COMMAND = Path(sys.argv[1]), sys.argv[2:]


def threshold_sorter(_, recording, *arguments, **settings):
    """One unit per half of the shank. It stands in for the sorter, which would take minutes over all these runs."""
    from spikeinterface.core import NumpySorting

    traces = recording.get_traces()
    samples, channels = np.nonzero(
        (traces[1:-1] < -6 * traces.std()) & (np.diff(np.sign(np.diff(traces, axis=0)), axis=0) > 0)
    )
    return NumpySorting.from_samples_and_labels([samples + 1], [2 * channels // traces.shape[1]], 30_000)


if COMMAND[0] in ("sort", "phy"):
    import spikeinterface.sorters

    spikeinterface.sorters.run_sorter = threshold_sorter
if COMMAND[0] == "phy":
    converters.sort(HOME / "start/m.nwb", sorter="simple", motion=False, jobs=1)
if COMMAND[0] == "demo":
    # The report has a test of its own, so here one analysis is enough.
    for name in registered().keys() - {"performance"}:
        del registered()[name]


def fresh(name):
    os.chdir(shutil.copytree(HOME / "start", HOME / name))


def start(prepare=lambda: None):
    if pid := os.fork():
        return pid
    status = 70
    try:
        prepare()
        main(COMMAND)
    except SystemExit as stop:
        status = stop.code or 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def finish(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def content(path):
    """What two whole runs have in common: the names and shapes in an NWB file, and that any other is not empty."""
    if path.suffix != ".nwb":
        return path.stat().st_size > 0
    with h5py.File(path) as file:
        found = []
        file.visititems(
            lambda name, node: (
                found.append((name, getattr(node, "shape", None))) if "specifications" not in name else None
            )
        )
        return found


def visible():
    return {
        path: path.read_bytes()
        for path in Path().rglob("*")
        if path.is_file() and not any(part.startswith(".") for part in path.parts)
    }


def verify(name, before, whole):
    """Every file is as it was or whole, and another run completes the work."""
    after = visible()
    assert after.keys() >= before.keys(), name
    assert all(data == before.get(path) or content(path) == whole[path] for path, data in after.items()), name
    # An export is never replaced, so one that was finished is refused.
    assert finish(start()) == (COMMAND[0] == "phy" and after.keys() == whole.keys()), name
    assert {path: content(path) for path in visible()} == whole, name


def full_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))


def without_privileges():
    """Root ignores permissions until it gives up its capabilities."""
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0


fresh("warm")
before = visible()
try:
    main(COMMAND)
except SystemExit as stop:
    assert not stop.code
whole = {path: content(path) for path in visible()}
assert visible() != before

fresh("timed")
began = time.monotonic()
assert finish(start()) == 0
seconds, rng = time.monotonic() - began, random.Random(0)
for number in range(3):
    fresh(f"killed{number}")
    pid = start()
    time.sleep(seconds * rng.uniform(0.3, 1))
    os.kill(pid, signal.SIGKILL)
    finish(pid)
    verify("a kill", before, whole)

fresh("full")
assert finish(start(full_disk)) == 1
assert visible() == before
verify("a full disk", before, whole)

fresh("read-only")
folders = [Path(), *filter(Path.is_dir, Path().rglob("*"))]
for folder in folders:
    folder.chmod(0o555)
assert finish(start(without_privileges)) == 1
for folder in folders:
    folder.chmod(0o755)
assert visible() == before
verify("a read-only folder", before, whole)

fresh("twice")
assert sorted(map(finish, [start(), start()])) in ([0, 0], [0, 1])
verify("two writers", before, whole)
