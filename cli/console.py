"""What the commands print besides their results: progress, warnings and errors."""

import io
import math
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from trialwise.errors import TrialwiseError, TrialwiseWarning, listing
from trialwise.work import Advance, showing


def say(message: object) -> None:
    print(message, file=sys.stderr)


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:.4g}"


def show(table: Any) -> None:
    """On a terminal, only as many of the columns as fit in a line."""
    style = {"index": False, "max_rows": 40, "float_format": _number, "na_rep": ""}
    width, count = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf, table.shape[1]
    while len((text := table.iloc[:, :count].to_string(**style)).partition("\n")[0]) > width and count > 4:
        count = max(min(count - 1, int(width) // 4), 4)
    print(text)
    if count < table.shape[1]:
        print(f"Also, with -o TABLE.csv: {listing(table.columns[count:])}")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def _bars() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress

    bars = Progress(console=Console(stderr=True), transient=True)

    @contextmanager
    def display(description: str, total: float) -> Iterator[Advance]:
        task = bars.add_task(description, total=total)
        bars.start()
        try:
            yield lambda amount: bars.advance(task, amount)
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()

    with showing(display):
        yield


@contextmanager
def for_people() -> Iterator[None]:
    """Show progress on a terminal, warnings as plain lines, and a user's mistake without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *details: Any, **more: Any) -> None:
            if issubclass(category, TrialwiseWarning):
                say(f"Warning: {message}")
            else:
                usual(message, category, *details, **more)

        warnings.showwarning = show
        warnings.simplefilter("always", TrialwiseWarning)
        if sys.stderr.isatty():
            stack.enter_context(_bars())
        try:
            yield
        except (TrialwiseError, OSError) as error:
            say(f"Error: {error}")
            raise SystemExit(1) from None
