import json
import subprocess
import sys

import pandas as pd
import pytest

from support import FLAGS, tdnms_day
from trialwise.cli.console import show


@pytest.mark.parametrize("arguments", [["--help"], ["convert", "--help"]])
def test_help_imports_no_numerical_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "trialwise", *arguments]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in printed.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "pandas", "h5py", "pynwb", "numba", "matplotlib", "xarray"}


def test_the_demo_runs_and_does_not_replace_its_files_unasked(cli, tmp_path):
    status, printed = cli("demo", tmp_path)
    assert (status, printed.count("ready for DANDI (0 warnings")) == (0, 3), printed
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    assert cli("demo", tmp_path)[0] == 1


def test_flags_override_the_config(cli, rig, tmp_path):
    output = tmp_path / "new" / "a.nwb"
    arguments = [
        "--config",
        rig.config,
        "--subject",
        "m9",
        "--stage",
        "shaping_2",
        "--start-time",
        "2 March 2026 9:30",
    ]
    assert cli("convert", rig.folder, "-o", output, "--no-raw", *arguments)[0] == 0
    summary = json.loads(cli("info", output, "--json")[1])
    assert (summary["subject"], summary["stage"], summary["n_units"]) == ("m9", "shaping_2", 6)
    assert summary["start_time"] == "2026-03-02T09:30:00-07:00"
    assert list(output.parent.iterdir()) == [output]


def test_analysis_options_derive_from_the_function(cli, rig_nwb, tmp_path):
    assert "--bin-size" in cli("analyze", "psth", "--help")[1]
    options = ["--window", "-1", "2", "--bin-size", "0.5", "--units", "1", "--units", "3"]
    status, printed = cli(
        "analyze", "psth", rig_nwb, *options, "-o", tmp_path / "t.csv", "--figure", tmp_path / "f.png"
    )
    assert status == 0, printed
    assert pd.read_csv(tmp_path / "t.csv").groupby("unit").size().to_dict() == {1: 18, 3: 18}
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "absent.nwb"], "no such file"),
        (["info", "notes.txt"], "cannot be read as NWB"),
        (["convert", "notes.txt", "-o", "a.nwb", *FLAGS], "known format"),
        (["convert", "absent", "-o", "a.nwb", *FLAGS], "no such file"),
        (["convert", ".", "-o", "a.nwb", "--config", "absent.yaml"], "absent.yaml"),
        (["report", ".", "-o", "a.html"], "no .nwb file"),
        (["analyze", "nonsense", "a.nwb"], "nonsense"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("Mouse was calm today.")
    status, printed = cli(*arguments)
    assert status != 0
    assert message in printed


def test_a_cohort_gets_one_error_per_cause_and_one_line_per_session(cli, tmp_path):
    (tmp_path / "logs").mkdir()
    for day in range(1, 5):
        tdnms_day("m1", day, ["SL", "LS"], [1, 0]).to_csv(tmp_path / f"logs/day{day}.csv", index=False)
    status, printed = cli("convert", tmp_path / "logs", "-o", tmp_path / "nwb")
    assert (status, printed.count("--sex"), printed.count(".csv")) == (1, 1, 4)
    assert cli("convert", tmp_path / "logs", "-o", tmp_path / "nwb", *FLAGS)[0] == 0
    assert [line.split()[-2] for line in cli("info", tmp_path / "nwb")[1].splitlines()] == [
        "n_trials",
        *"2222",
    ]


def test_a_terminal_gets_the_columns_that_fit(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show(pd.DataFrame({f"column{index}": [16470.2] for index in range(9)}))
    header, row, rest = capsys.readouterr().out.splitlines()
    assert (len(header) <= 40, row.split()) == (True, ["16470"] * 4)
    assert rest.endswith("column4, column5, column6, column7, column8")
