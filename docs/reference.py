"""Writes reference.md from the commands and the public functions: python docs/reference.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import trialwise
from trialwise import analyses, converters, simulation
from trialwise.analyses.preparation import Preparation
from trialwise.analyses.registry import registered
from trialwise.cli.app import app


def _table(rows: list[tuple[str, Any, str]]) -> str:
    cells = (
        f"| `{name}` | {'' if default in (None, '') else f'`{default}`'} | {text or ''} |"
        for name, default, text in rows
    )
    return "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *cells]) if rows else ""


def _prose(text: str | None) -> str:
    """A docstring with its sections as lists."""
    text = re.sub(r"\n(Parameters|Attributes|Returns|Raises)\n-+\n", r"\n\1:\n\n", text or "")
    return re.sub(
        r"^(\S.*)\n((?:    .*\n?)+)", lambda m: f"- `{m[1]}`: {' '.join(m[2].split())}\n", text, flags=re.M
    )


def _python(owner: str, name: str, item: Any) -> Iterator[str]:
    shown = ""
    if inspect.isfunction(item):
        own = [
            p.replace(annotation=p.empty)
            for p in inspect.signature(item).parameters.values()
            if p.name != "self"
        ]
        shown = f"`{name}{inspect.Signature(own)}`\n\n"
    yield f"### {owner}.{name}\n\n{shown}{_prose(inspect.cleandoc(item.__doc__ or ''))}"
    if item in (trialwise.Session, analyses.Result, simulation.Network):
        for member, value in vars(item).items():
            if inspect.isfunction(value) and value.__doc__ and not member.startswith("_"):
                yield from _python(name, member, value)


def sections() -> Iterator[str]:
    yield "# Reference\n\n`python docs/reference.py` writes this page from the code.\n\n## Commands"
    for name, command in typer.main.get_command(app).commands.items():
        rows = [(", ".join(p.opts), p.default, getattr(p, "help", "")) for p in command.params]
        yield f"### trialwise {name}\n\n{command.help}\n\n{_table(rows)}"
    bundled = set(inspect.signature(Preparation).parameters)
    yield "## Analyses\n\nIn Python each is `analyses.NAME(sessions, **options)`, with underscores for hyphens."
    yield f"### Population options\n\n{_prose(inspect.getdoc(Preparation))}"
    for name, own in registered().items():
        prepared = bundled <= {option.name for option in own.options}
        hidden = {"group", "stage", *(bundled if prepared else ())}
        rows = [(o.name, o.default, own.help.get(o.name, "")) for o in own.options if o.name not in hidden]
        more = " It also takes the [population options](#population-options)." * prepared
        yield f"### {name.replace('_', '-')}\n\n{own.summary}{more}\n\n{_table(rows)}"
    yield "## Python"
    for module in (trialwise, converters, simulation, analyses):
        for name in module.__all__:
            yield from _python(module.__name__.rpartition(".")[2], name, getattr(module, name))


def page() -> str:
    return "\n\n".join(section.strip() for section in sections()) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
