"""`sort` from NWB against the same pipeline run directly on the binary, and the memory of preprocessing."""

import sys
import tempfile
from pathlib import Path

import ground_truth
from measure import SUBJECT, process, trialwise

DIRECT = (
    "import sys, pathlib, ground_truth as g; g.sort_directly(*map(pathlib.Path, sys.argv[1:]), [0, 1], 2)"
)
CLEAN = """
import sys, trialwise
from trialwise.converters.sorting import traces
with traces.working(2):
    traces.cleaned(traces.streams_of(trialwise.open(sys.argv[1]))["imec0"].shanks()[0]).save(folder=sys.argv[2])
"""

if __name__ == "__main__":
    for seconds in (30, 300):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            ground_truth.write_session(folder / "rig", seconds, n_shanks=2)
            process(trialwise("convert", folder / "rig", "-o", folder / "m.nwb", *SUBJECT))
            print(
                f"{seconds} s: preprocessing peaks at "
                f"{process([sys.executable, '-c', CLEAN, folder / 'm.nwb', folder / 'clean'])[1]:.0f} MB"
            )
            if seconds == 30:
                ours = process(trialwise("sort", folder / "m.nwb", "--jobs", 2))[0]
                direct = process(
                    [
                        sys.executable,
                        "-c",
                        f"import sys; sys.path[0] = {sys.path[0]!r}; {DIRECT}",
                        folder / "rig",
                        folder / "work",
                    ]
                )[0]
                print(f"  sort {ours:.1f} s; directly {direct:.1f} s: {ours / direct:.2f} times as long")
