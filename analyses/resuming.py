"""Long runs that go on where they were cut off."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import trialwise
from trialwise.folders import cache_folder
from trialwise.work import run_all


def run_resumably(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    description: str,
    jobs: int | None,
    per_worker: int = 1,
) -> list[Any]:
    """`run_all` for results that JSON holds. Each goes to a journal at once, which a run of the same items takes up."""
    digest = hashlib.sha256(f"{function.__name__} {trialwise.__version__}".encode())
    for item in items:
        digest.update(repr(item).encode())
    journal, done = cache_folder("journals") / f"{digest.hexdigest()[:32]}.jsonl", {}
    with journal.open("a+", encoding="utf-8") as file:
        file.seek(0)
        for line in file:
            # A kill may have cut a line short.
            with suppress(ValueError):
                index, value = json.loads(line)
                done[index] = value
        due = [index for index in range(len(items)) if index not in done]

        def keep(place: int, value: Any) -> None:
            done[due[place]] = value
            file.write("\n" + json.dumps([due[place], value]))
            file.flush()

        run_all(
            function, [items[index] for index in due], description, jobs, per_worker=per_worker, keep=keep
        )
    journal.unlink(missing_ok=True)
    return [done[index] for index in range(len(items))]
