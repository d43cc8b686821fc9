"""The manual's examples run, and its references are complete."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from support import ROOT
from trialwise.analyses.registry import registered
from trialwise.cli import main
from trialwise.converters.config import Config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.M | re.S)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "trialwise-demo"
    with pytest.raises(SystemExit, match="0"):
        main(["demo", str(folder)])
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if re.search("```(sh|python)", p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, demo, cli, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / demo.name)
    monkeypatch.chdir(tmp_path)
    script = ""
    for language, name, text in BLOCK.findall(page.read_text()):
        if name:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        elif language == "python":
            script += text
        elif language == "sh":
            for line in text.splitlines():
                status, printed = cli(*shlex.split(line)[1:])
                assert status == 0, f"{line}\n{printed}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    targets = [
        page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert targets
    assert [target for target in targets if not target.exists()] == []


def test_every_type_analysis_and_config_key_is_documented():
    schema = yaml.safe_load((ROOT / "spec/ndx-curriculum.extensions.yaml").read_text())
    keys = []
    for name, field in Config.model_fields.items():
        nested = name in ("behavior", "table", "activity", "sync", "ephys")
        keys += (
            [f"{name}.{inner}" for inner in field.annotation.model_fields]
            if nested
            else [name] * (name != "stated")
        )
    expected = {
        "standard.md": [item["neurodata_type_def"] for items in schema.values() for item in items],
        "*": [name.replace("_", "-") for name in registered()],
        "config.md": keys,
    }
    for page, names in expected.items():
        text = "".join(
            path.read_text() for path in PAGES if path.name != "reference.md" and page in (path.name, "*")
        )
        assert [name for name in names if f"`{name}`" not in text] == []


def test_the_reference_is_current():
    assert runpy.run_path(ROOT / "docs/reference.py")["page"]() == (ROOT / "docs/reference.md").read_text(
        "utf-8"
    )
