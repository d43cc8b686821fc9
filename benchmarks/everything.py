"""Times every command and public function on a small and a large input, and prints a Markdown table.

python benchmarks/everything.py [CASE...] [--keep FOLDER] [--sizes small large] [--papers DATA]

`--papers` goes on to the other scripts here, which hold the slow peers. DATA has the folders odor_2afc and ibl.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from cases import CASES
from measure import process, trialwise
from workloads import INPUTS, made

HERE = Path(__file__).parent
#: A command that takes longer than this is not run again from Python, where it could save only its start-up.
REPEATED_BELOW = 15


def scratch_for(name: str, folder: Path) -> Path:
    shutil.rmtree(out := folder / "scratch", ignore_errors=True)
    if CASES[name].copied:
        return shutil.copytree(folder / CASES[name].input, out)
    out.mkdir()
    return out


def in_child(name: str, folder: Path, peer: bool) -> None:
    """A call on the small input loads what is needed. Then one is timed."""
    case = CASES[name]
    for own in (folder.with_name("small"), folder):
        arguments = [own / case.input, scratch_for(name, own), INPUTS[case.input][1][own.name]]
        start = time.perf_counter()
        if peer:
            import peers

            peers.PEERS[case.peer](*arguments[:2])
        else:
            case.call(*arguments)
    (folder / "seconds").write_text(str(time.perf_counter() - start))


def in_python(name: str, folder: Path, *more: str) -> tuple[float, float]:
    memory = process([sys.executable, __file__, name, "--child", folder, *more])[1]
    return float((folder / "seconds").read_text()), memory


def as_command(name: str, folder: Path, cold: bool = False) -> tuple[float, float]:
    case, size = CASES[name], INPUTS[CASES[name].input][1][folder.name]
    words = [
        word.format(i=folder / case.input, o=folder / "scratch", n=size) for word in case.command.split()
    ]
    with tempfile.TemporaryDirectory() as empty:
        first = ["env", f"NUMBA_CACHE_DIR={empty}"] * cold
        return process([*first, *trialwise(*words)], before=lambda: scratch_for(name, folder))


def measured(name: str, folder: Path) -> list[str]:
    """The input's size, the command's time, the function's, the peak memory, and the peer's time and ratio."""
    case = CASES[name]
    for own in (folder.with_name("small"), folder):
        made(case.input, own)
    command = as_command(name, folder) if case.command else None
    call = in_python(name, folder) if case.call and not (command and command[0] > REPEATED_BELOW) else None
    cold = as_command(name, folder, cold=True)[0] if case.compiles and folder.name == "small" else None
    peer = in_python(name, folder, "--peer")[0] if case.peer else None
    return [
        f"{INPUTS[case.input][1][folder.name]:,}",
        (f"{command[0]:.3g}" if command else "") + (f" ({cold:.3g})" if cold else ""),
        f"{call[0]:.2g}" if call else "",
        f"{(command or call)[1]:.0f}",
        f"{peer:.3g} s, {peer / (call or command)[0]:.1f}x" if peer else "",
    ]


def row(name: str, sizes: list[list[str]]) -> str:
    case = CASES[name]
    size, command, call, memory, peer = (
        " / ".join(own or "-" for own in cells) * any(cells) for cells in zip(*sizes, strict=True)
    )
    size = f"{size} {INPUTS[case.input][2]}" * (case.input != "nothing" or not case.command)
    return f"| {name} | {size} | {command} | {call} | {memory} | {f'{case.peer}: {peer}' * bool(peer)} |"


def papers(data: Path) -> None:
    given = {
        "cohort": data / "odor_2afc",
        "learning": data / "odor_2afc",
        "priors": data / "ibl/ibl_mice/IBL_001.csv",
    }
    for name in (
        "traces",
        "spikes",
        "cohort",
        "training",
        "population",
        "learning",
        "priors",
        "encoding",
        "sorting",
        "cluster",
    ):
        print(f"\n{name}.py", flush=True)
        subprocess.run([sys.executable, HERE / f"{name}.py", *filter(None, [given.get(name)])], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--keep", type=Path, help="a folder in which the inputs stay for later runs")
    parser.add_argument("--sizes", nargs="+", default=["small", "large"], choices=["small", "large"])
    parser.add_argument("--papers", type=Path, metavar="DATA")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ |= {"DANDI_NO_ET": "1", "NO_ET": "1", "DANDI_CACHE": "ignore"}
    warnings.simplefilter("ignore")
    if options.child:
        sys.exit(in_child(options.cases[0], options.child, options.peer))
    print(
        "| Case | Input | Command, s (first ever) | Python, s | Peak MB | Peer |\n|---|---|---|---|---|---|"
    )
    failed = False
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        for name in options.cases:
            one_size = CASES[name].input == "nothing" and CASES[name].command
            try:
                print(
                    row(
                        name,
                        [
                            measured(name, folder / size)
                            for size in (["small"] if one_size else options.sizes)
                        ],
                    ),
                    flush=True,
                )
            except RuntimeError as error:
                failed = True
                print(f"{name}: {str(error)[-600:]}", file=sys.stderr, flush=True)
    if options.papers:
        papers(options.papers)
    sys.exit(failed)
