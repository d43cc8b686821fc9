import os

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from support import ROOT
from trialwise import converters, simulation
from trialwise.cli import main

os.environ["DANDI_NO_ET"] = os.environ["NO_ET"] = "1"
# The tests run side by side, one to a core.
threadpool_limits(1)
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["TRIALWISE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    return simulation.synthetic_rig(
        tmp_path_factory.mktemp("synthetic") / "rig", trials=16, units=6, n_channels=4
    )


@pytest.fixture(scope="session")
def rig_nwb(rig):
    """The rig's session, converted. Tests that change it work on a copy."""
    return converters.convert(rig.folder, rig.folder.parent / "session.nwb", config=rig.config).written[0]


@pytest.fixture(scope="session")
def network():
    return simulation.load_network(ROOT / "simulation/demo_network.npz")


@pytest.fixture(scope="session")
def network_nwb(network, tmp_path_factory):
    return simulation.record(network, tmp_path_factory.mktemp("network") / "network.nwb")


@pytest.fixture
def cli(capsys):
    """Runs a command line, and gives its exit status and all that it printed."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return stop.value.code or 0, printed.out + printed.err

    return run


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("Nothing may be skipped in CI.")
        session.exitstatus = 1
