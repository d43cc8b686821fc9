import os
import re
import shutil
import subprocess

import pytest

import trialwise as tw
from trialwise import analyses, converters, simulation
from trialwise.analyses.encoding import units
from trialwise.analyses.registry import registered

NASTY = '=1+1<script>document.title="taken"</b>'
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def reported(network, tmp_path_factory):
    """A recording with saved results and a name full of markup, beside a network."""
    folder = tmp_path_factory.mktemp("report")
    path = simulation.synthetic_session(folder / "nwb/m.nwb", [{"stimulus": 1.5}, {"prior": 0.3}], trials=150)
    simulation.record(network, folder / "nwb/n.nwb", trials=12)
    analyses.prior_fit(path, model="exp_bias", starts=1).save()
    analyses.gam(path, terms=["kernel(stimulus_time)", "smooth(prior_exp_bias)"], jobs=1).save()
    converters.amend(path, subject=NASTY.replace("/", ""))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(units, "region_of", None)
        analyses.report(folder / "nwb", folder / "report.html", figures=folder / "figures")
    return folder


@pytest.mark.xdist_group("report")
def test_every_analysis_is_shown_or_explained(reported):
    page = (reported / "report.html").read_text()
    shown, _, left_out = page.partition("<h2>Left out</h2>")
    assert all(f">{own.title}" in page for own in registered().values())
    assert "From the saved result gam." in shown
    assert all(f'">{title}' in shown for title in ("Fixed points", "Psychometric", "Tangling", "Demixed"))
    assert "not a network" in left_out
    assert str(reported) not in page
    figures = list((reported / "figures").iterdir())
    assert len(figures) == shown.count("<img")
    assert all("<text" in path.read_text() for path in figures)


@pytest.mark.xdist_group("report")
@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_the_page_renders_offline_and_names_stay_text(reported, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    command = [
        BROWSER,
        *flags.split(),
        f"--user-data-dir={tmp_path}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    page = subprocess.run(
        [*command, "--dump-dom", (reported / "report.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert "<title>2 sessions</title>" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert all(own.startswith(("data:", "#")) for own in re.findall(r'(?:src|href)="([^"]*)', page))


@pytest.mark.xdist_group("report")
def test_a_saved_result_comes_back_and_both_show_in_a_notebook(reported):
    with tw.open(reported / "nwb/m.nwb") as session:
        saved, fresh = (
            analyses.load_result(session, "gam"),
            analyses.gam(session, terms=["kernel(stimulus_time)", "smooth(prior_exp_bias)"], jobs=1),
        )
        assert saved.table.astype(object).equals(fresh.table.astype(object))
        for html in (session._repr_html_(), saved._repr_html_()):
            assert "&lt;script&gt;" in html
            assert "<script" not in html
