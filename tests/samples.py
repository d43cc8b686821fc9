"""Three trials in every format of behaviour log."""

import json

import numpy as np
import pandas as pd

from support import ibl_trials
from trialwise.simulation import write_bpod

STARTS, SIDES = [2.0, 7.0, 12.5], [-1, 1, 1]


def bpod_mat(folder):
    return write_bpod(folder / "log.mat", np.array(STARTS), [{"wait": [0, 1]}] * 3)


def pybpod_text(starts):
    lines = ["__SOFTWARE__;PyBpod API v1.8.2", "TYPE;PC-TIME;BPOD-INITIAL-TIME;BPOD-FINAL-TIME;MSG;+INFO"]
    for start in starts:
        rows = [
            "TRIAL;{};;;New trial;",
            "EVENT;{};0.5;;68;Port1In",
            "STATE;{};0;1;wait;1",
            "STATE;{};nan;nan;never;nan",
        ]
        rows += ["VAL;{};;;choice;Left", f"INFO;{{}};{start};{start + 1};TRIAL-BPOD-TIME;1"]
        lines += [row.format("2026-03-02 14:05:00.5") for row in rows]
    return "\n".join(lines) + "\n"


def pybpod(folder):
    (folder / "log.csv").write_text(pybpod_text(STARTS))
    return folder / "log.csv"


def iblrig(folder):
    lines = []
    for start, side in zip(STARTS, SIDES, strict=True):
        states = {
            "stim_on": [[0.1, 0.2]],
            "closed_loop": [[0.2, 0.7]],
            "reward": [[0.7, 1]],
            "no_go": [[np.nan] * 2],
        }
        machine = {
            "Trial start timestamp": start,
            "Trial end timestamp": start + 1,
            "States timestamps": states,
        }
        machine["Events timestamps"] = {"BNC1High": [0.05, 0.15], "BNC2High": [0.21]}
        lines.append(
            json.dumps(
                {"position": 35 * side, "contrast": 0.25, "trial_correct": True, "behavior_data": machine}
            )
        )
    (folder / "_iblrig_taskData.raw.jsonable").write_text("\n".join(lines) + "\n")
    return folder / "_iblrig_taskData.raw.jsonable"


def alf_table(folder):
    ibl_trials(SIDES, SIDES, starts=STARTS).to_parquet(folder / "_ibl_trials.table.pqt")
    return folder / "_ibl_trials.table.pqt"


def alf_arrays(folder):
    trials = ibl_trials(SIDES, SIDES, starts=STARTS)
    np.save(
        folder / "_ibl_trials.intervals.npy",
        np.stack([trials.pop("intervals_0"), trials.pop("intervals_1")], 1),
    )
    for name, values in trials.items():
        np.save(folder / f"_ibl_trials.{name}.npy", values)
    return folder / "_ibl_trials.choice.npy"


def pycontrol_1(folder):
    rows = "".join(f"D {1000 * s:.0f} 1\nD {1000 * s + 5:.0f} 3\nD {1000 * s + 1000:.0f} 2\n" for s in STARTS)
    head = "I Experiment name  : e\nI Start date : 2026/03/02 14:05:00\n\nS {'go': 1, 'rest': 2}\nE {'poke': 3}\n"
    (folder / "log.txt").write_text(head + rows)
    return folder / "log.txt"


def pycontrol_2(folder):
    rows = "".join(
        f'{s}\tstate\t\tgo\n{s}\tvariable\tprint\t{{"n": 1}}\n{s + 1}\tstate\t\trest\n' for s in STARTS
    )
    (folder / "log.tsv").write_text(
        "time\ttype\tsubtype\tcontent\n0.000\tinfo\tstart_time\t2026-03-02T14:05:00\n" + rows
    )
    return folder / "log.tsv"


def table_as(suffix):
    def write(folder):
        frame, path = (
            pd.DataFrame({"Start time": STARTS, "End time": np.add(STARTS, 1), "Choice": "Left"}),
            folder / f"log{suffix}",
        )
        if suffix in (".csv", ".tsv"):
            frame.to_csv(path, sep="\t" if suffix == ".tsv" else ",", index=False)
        else:
            frame.to_excel(path, index=False, startrow=2) if suffix == ".xlsx" else frame.to_parquet(path)
        return path

    write.__name__ = suffix
    return write


FORMATS = [bpod_mat, pybpod, iblrig, alf_table, alf_arrays, pycontrol_1, pycontrol_2]
FORMATS += map(table_as, (".csv", ".tsv", ".xlsx", ".parquet"))
