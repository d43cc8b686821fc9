"""What holds across all commands and public functions."""

import inspect

import typer
from cases import CASES

import trialwise as tw
from trialwise import analyses, converters, simulation
from trialwise.analyses.registry import registered
from trialwise.cli.app import app

COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = {
    name: getattr(module, name)
    for module in (tw, converters, simulation, analyses)
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
}
OPTIONS = {name: set(inspect.signature(own).parameters) for name, own in FUNCTIONS.items()}
OPTIONS |= {name: {option.name for option in own.options} for name, own in registered().items()}


def test_no_argument_has_two_spellings():
    names = set().union(*OPTIONS.values(), simulation.Settings.model_fields)
    # Without the prefix, these two are a table and a switch.
    assert {name for name in names if f"n_{name}" in names} == {"channels", "pairs"}
    assert not names & {"rate", "noise", "n_jobs", "workers", "random_state", "out", "dt", "force", "created"}


def test_a_command_names_its_options_as_its_function_does():
    for name in ("convert", "amend", "check", "upload", "train", "report", "phy", "sort"):
        known = OPTIONS["export_phy" if name == "phy" else name] | set(simulation.Settings.model_fields)
        flags = {own.name for own in COMMANDS[name].params if own.param_type_name == "option"}
        # One only prints more, and the other is given once for each of `parameters`.
        assert flags - known <= {"suggestions", "parameter"}, name


def test_the_benchmark_covers_every_command_and_function():
    timed = {*CASES, *(name for case in CASES.values() for name in case.covers.split())}
    assert OPTIONS.keys() - timed == {"analysis"}  # a decorator
    assert set(COMMANDS) <= {case.command.partition(" ")[0] for case in CASES.values()}
