"""Feeds damaged input to each parser: python tests/fuzzing.py [--minutes 10] [--first SEED] [PARSER...]

A case passes if it is refused with a TrialwiseError, or gives a session that reads back with sound times. A case that
takes over 20 s or 2 GB fails. Each kind of failure is printed once, with its seed.
"""

import argparse
import faulthandler
import json
import random
import shutil
import signal
import tempfile
import time
import traceback
import warnings
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import scipy.io
import yaml

import samples
import trialwise as tw
from damage import in_bytes, in_text, in_tree
from support import MOUSE, ROOT, ibl_trials, tdnms_day
from trialwise import converters, simulation
from trialwise.analyses.conditions import meeting
from trialwise.analyses.encoding.terms import declared
from trialwise.arrays import read_npz
from trialwise.converters.channels import read_channels
from trialwise.converters.config import load_config
from trialwise.converters.readers.matlab import read_mat
from trialwise.simulation.agents import learner
from trialwise.simulation.rnn.eigenvalues import with_conjugates

PARSERS = {}
TABLES = [
    tdnms_day("m1", 2, ["SL", "LS", "SS"], [1, 0, 1]).to_csv(index=False),
    ibl_trials([1, -1, 1], [1, 1, 0]).to_csv(index=False),
    "Title\n\ntrial;start time;end time;stimulus;rewarded;block;cue_time\n1;0,5;1;-0,25;yes;a;0,7\n2;2;3;1;no;b;2,5\n",
    "session,start_time,prior,choice\n1,2026-03-02 14:05:00,0.2,left\n1,2026-03-02 14:05:09,0.8,right\n",
]
CONFIG = """timezone: Europe/London
task: tdnms
experimenter: [A]
subject: {id: m1, species: mouse, sex: F, date_of_birth: 2025-12-01, group: a}
stages: {m1: {2026-02-01: shaping_1}}
behavior:
  columns:
    trial_type: {column: Kind, values: {1: SS, 2: SL}}
    choice: {events: {Poke: lick}, during: wait, default: none}
    rewarded: {states: [wait]}
    cue_time: {events: [Poke]}
    note: {value: a}
  events: {Poke: lick}
  from_first_trial: [Short]
"""


def parser(function):
    PARSERS[function.__name__] = function
    return function


def written(path, text):
    path.write_text(text, "utf-8")
    return path


def convert(source, folder, **options):
    for path in converters.convert(source, folder / ".out", jobs=1, **options).files:
        try:
            with tw.open(path) as session:
                json.dumps(session.summary(), default=str)
                for spans in (own for own in (session.trials, session.states) if len(own)):
                    assert np.isfinite(spans.start_time).all()
                    assert not (spans.stop_time < spans.start_time).any()
                assert all(np.isfinite(own.timestamp).all() for own in session.events.values())
                if len(session.units):
                    session.activity(align=[0.0], window=(0, 1), bin_size=0.5)
                _ = session.settings, session.task
        except tw.TrialwiseError as error:
            raise AssertionError("what was written does not read back") from error


def damaged(rng, node):
    for _ in range(rng.choice([1, 1, 2, 3])):
        node = in_tree(rng, node)
    return node


def as_cells(node):
    if isinstance(node, list):
        return np.fromiter(map(as_cells, node), object, len(node))
    return {key: as_cells(item) for key, item in node.items()} if isinstance(node, dict) else node


def as_mat(variables):
    """Empty where MATLAB itself could not hold them."""
    with suppress(Exception):
        scipy.io.savemat(image := BytesIO(), as_cells(variables), long_field_names=True)
        return image.getvalue()
    return b""


def bpod_variables():
    trial = {
        "States": {"wait": np.array([0.0, 1]), "skip": np.full(2, np.nan)},
        "Events": {"Poke": np.array([0.3, 0.4])},
    }
    session = {
        "Info": {"SessionDate": "02-Mar-2026", "SessionStartTime_UTC": "14:05:00"},
        "RawEvents": {"Trial": [trial] * 3},
        "TrialStartTimestamp": np.array(samples.STARTS),
        "TrialEndTimestamp": np.add(samples.STARTS, 1),
        "Kind": np.array([1.0, 2, 1]),
        "Short": np.ones(2),
        "TrialSettings": [{"GUI": {"Amount": 5.0, "Name": "a", "List": np.ones(2)}}] * 3,
    }
    return {"SessionData": session}


@parser
def task(rng, folder):
    text = rng.choice(sorted((ROOT / "spec/tasks").glob("*.yaml"))).read_text("utf-8")
    text = in_text(rng, text) if rng.random() < 0.4 else yaml.safe_dump(damaged(rng, yaml.safe_load(text)))
    loaded = tw.load_task(written(folder / "task.yaml", text))
    with suppress(tw.TrialwiseError):
        assert len(simulation.generate_trials(loaded, 5).table) == 5
    kinds, choices = list(loaded.trial_types), loaded.choices
    trials = tdnms_day("m1", 1, ["SL"] * 6, [1] * 6).assign(
        trial_type=rng.choices(kinds, k=6), choice=rng.choices(choices, k=6)
    )
    convert(
        written(folder / "log.csv", trials.to_csv(index=False)), folder, task=folder / "task.yaml", **MOUSE
    )


@parser
def config(rng, folder):
    (folder / "log.mat").write_bytes(as_mat(bpod_variables()))
    text = (
        in_text(rng, CONFIG) if rng.random() < 0.5 else yaml.safe_dump(damaged(rng, yaml.safe_load(CONFIG)))
    )
    convert(folder / "log.mat", folder, config=written(folder / "lab.yaml", text))


@parser
def trial_table(rng, folder):
    convert(written(folder / "log.csv", in_text(rng, rng.choice(TABLES))), folder, **MOUSE)


@parser
def side_tables(rng, folder):
    with suppress(tw.TrialwiseError):
        table = read_channels(
            written(folder / "c.csv", in_text(rng, "probe,channel,region\nimec0,0,CA1\nimec0,1,VISp\n"))
        )
        assert table.channel.dtype.kind == "i"
    text = (
        "subject,species,sex,date_of_birth,age,group\nm1,mouse,F,2025-12-01,,a\nm2,rat,M,13/01/2026,P9W,b\n"
    )
    subjects = written(folder / "s.csv", in_text(rng, text))
    convert(written(folder / "log.csv", TABLES[0]), folder, subjects=subjects, timezone="UTC")


@parser
def matlab_tags(rng, folder):
    (folder / "log.mat").write_bytes(in_bytes(rng, as_mat(bpod_variables()), 124))
    read_mat(folder / "log.mat")


@parser
def bpod(rng, folder):
    (folder / "log.mat").write_bytes(as_mat(damaged(rng, bpod_variables())))
    convert(folder / "log.mat", folder, **MOUSE)


@parser
def chase(rng, folder):
    row = {"s": [1, 2, 1], "a": [1, 2, 0], "r": [1, 1, 0], "t": [1, 2], "rt": [0.1, 0.2, 0.3]}
    struct = {name: [np.array(values, float)] * 2 for name, values in row.items()}
    struct |= {"animal": ["m1", "m2"], "age": [30.0, 31.0], "condition": [10.0, 11.0]}
    (folder / "male.mat").write_bytes(as_mat(damaged(rng, {"data_male": struct})))
    convert(folder / "male.mat", folder)


@parser
def jsonable(rng, folder):
    text = (path := samples.iblrig(folder)).read_text()
    records = damaged(rng, list(map(json.loads, text.splitlines())))
    text = (
        "\n".join(map(json.dumps, records))
        if isinstance(records, list) and rng.random() < 0.6
        else in_text(rng, text)
    )
    settings = {
        "SUBJECT_NAME": "m1",
        "SESSION_START_TIME": "2026-03-02T14:05:00",
        "SESSION_DATE": "a",
        "SESSION_NUMBER": 1,
    }
    written(
        folder / "_iblrig_taskSettings.raw.json",
        json.dumps(damaged(rng, settings) if rng.random() < 0.2 else settings),
    )
    convert(written(path, text), folder, **MOUSE)


@parser
def pybpod(rng, folder):
    convert(written(folder / "log.csv", in_text(rng, samples.pybpod_text(samples.STARTS))), folder, **MOUSE)


@parser
def pycontrol(rng, folder):
    path = rng.choice([samples.pycontrol_1, samples.pycontrol_2])(folder)
    settings = rng.choice([None, {"behavior": {"trial_start": "go"}}])
    convert(written(path, in_text(rng, path.read_text())), folder, config=settings, **MOUSE)


@parser
def spikeglx(rng, folder):
    blocks = [np.arange(1500).reshape(-1, 5) % 200]
    binaries = [
        simulation.write_imec(
            folder / "r_g0_t0.imec0.ap.bin", blocks, n_channels=4, n_shanks=rng.choice([1, 2])
        ),
        simulation.write_nidq(folder / "r_g0_t0.nidq.bin", blocks, n_analog=4),
    ]
    meta = rng.choice(binaries).with_suffix(".meta")
    # The probe's tables are long, and would otherwise take nearly every edit.
    parts = list(meta.read_text().partition("~"))
    index = rng.choice([0, 0, 0, 2])
    parts[index] = in_text(rng, parts[index])
    written(meta, "".join(parts))
    convert(folder, folder, **MOUSE)


def damage_files(rng, folder):
    for path in rng.sample(sorted(own for own in folder.rglob("*") if own.is_file()), rng.choice([1, 1, 2])):
        if rng.random() < 0.1:
            path.unlink()
        elif path.suffix != ".npy":
            written(path, in_text(rng, path.read_text()))
        else:
            np.save(path, np.array(damaged(rng, np.load(path)), None if rng.random() < 0.99 else object))


@parser
def phy(rng, folder):
    simulation.write_phy(folder, [np.array([10, 500]), np.array([70])], peak_channels=[0, 3], n_channels=4)
    written(
        folder / "cluster_info.tsv",
        "cluster_id\tch\tsh\tdepth\tgroup\tAmplitude\n0\t0\t0\t20\tgood\t5.5\n1\t3\t0\t40\t\t6\n",
    )
    with suppress(ValueError):
        damage_files(rng, folder)
    convert(folder, folder, **MOUSE)


@parser
def alf(rng, folder):
    samples.alf_arrays(folder)
    (folder / "probe00").mkdir()
    arrays = {
        "spikes.times": [0.5, 2.1, 3],
        "spikes.clusters": [0, 1, 0],
        "clusters.depths": [20.0, 40],
        "clusters.channels": [0, 1],
    }
    for name, values in arrays.items():
        np.save(folder / "probe00" / name, values)
    with suppress(ValueError):
        damage_files(rng, folder)
    convert(folder, folder, **MOUSE)


@parser
def arrays(rng, folder):
    if rng.random() < 0.25:
        content = read_npz(ROOT / "simulation/demo_network.npz")
        described = json.loads(str(content.pop(mark := next(iter(content)))))
        described["task"]["network"] = {"recorded_trials": 3}
        described, content = (
            (damaged(rng, described), content) if rng.random() < 0.6 else (described, damaged(rng, content))
        )
        content = {mark: json.dumps(described)} | (content if isinstance(content, dict) else {})
    else:
        content = {
            "activity": np.arange(24.0).reshape(3, 4, 2),
            "time": np.arange(4) / 10,
            "inputs": np.ones((3, 4, 1)),
        }
        content |= {
            "trial_type": np.array(["a", "b", "a"]),
            "region": np.array(["CA1", "CP"]),
            "w_rec": np.eye(2),
        }
        content |= rng.choice(
            [
                {},
                {"start_time": np.array(samples.STARTS), "dt": np.array(0.1), "date": np.array("2026-03-02")},
            ]
        )
        content = damaged(rng, content)
    with suppress(TypeError, ValueError):
        np.savez(folder / "run.npz", **content)
    convert(folder / "run.npz", folder, timezone="UTC")


@parser
def expressions(rng, _):
    trials = tdnms_day("m1", 1, ["SL", "LS"], [1, 0])
    text, read = rng.choice(
        [
            ("kernel(cue_time, by=choice, window=-0.25:0.5, knots=8)", declared),
            ("mine: s1 s4=s2 forget=0.01 s3=1-alpha_neg", learner.variant),
            ("trial>=1\nchoice!=lick,none", lambda text: meeting(trials, text.split("\n"), "The trials")),
            ("1.26+0.23j,1.04-0.42i", lambda text: with_conjugates(text.split(","))),
            ("02 Mar 2026 14:05:00 +01:00", lambda text: load_config(start_time=text)),
            ("13/03/2026 2:05 pm", lambda text: load_config(start_time=text)),
            ("P1Y2M3DT4H/P90W", lambda text: load_config(age=text)),
            ("Europe/London", lambda text: load_config(timezone=text)),
        ]
    )
    read(in_text(rng, text))


def run_case(name, seed, folder):
    """Whether the input was accepted."""
    folder.mkdir()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            PARSERS[name](random.Random(seed), folder)
    except tw.TrialwiseError as error:
        if isinstance(error.__cause__, MemoryError):
            raise error.__cause__ from None
        return False
    finally:
        shutil.rmtree(folder)
    return True


class TooSlow(BaseException):
    pass


def fuzz(name, seed, seconds, folder):
    end, accepted, failures, first = time.process_time() + seconds, 0, {}, seed
    while time.process_time() < end:
        # This stays behind if the interpreter itself dies.
        (folder / f"{name}.seed").write_text(str(seed))
        signal.setitimer(signal.ITIMER_PROF, 20)
        try:
            accepted += run_case(name, seed, folder / "case")
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(
                (error.__cause__ or error).__traceback__
                if isinstance(error, AssertionError)
                else error.__traceback__
            )
            place = ([own for own in frames if "trialwise/" in own.filename] or frames)[-1]
            kind = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
            if failures.setdefault(kind, seed) == seed:
                print(f"{name} {seed}: {kind}: {str(error.__cause__ or error)[:150]!r}", flush=True)
        seed += 1
    print(
        f"{name}: {seed - first:,} cases, {accepted:,} accepted, {len(failures)} kinds of failure", flush=True
    )
    return len(failures)


def main():
    import resource

    def too_slow(*_):
        raise TooSlow

    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument(
        "parsers", nargs="*", default=list(PARSERS), metavar="PARSER", help=", ".join(PARSERS)
    )
    options.add_argument("--minutes", type=float, default=10, help="of processor time for each")
    options.add_argument("--first", type=int, default=0, help="the first seed")
    given = options.parse_args()
    faulthandler.enable()
    signal.signal(signal.SIGPROF, too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
    with tempfile.TemporaryDirectory(prefix="fuzzing") as folder:
        raise SystemExit(
            sum(fuzz(name, given.first, 60 * given.minutes, Path(folder)) for name in given.parsers) > 0
        )


if __name__ == "__main__":
    main()
