"""Long work: running it in parallel, and saying how far it has come."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from .errors import TrialwiseError, TrialwiseWarning, warn

Advance = Callable[[float], None]
Display = Callable[[str, float], AbstractContextManager[Advance]]
Item = TypeVar("Item")
Value = TypeVar("Value")

_display: ContextVar[Display | None] = ContextVar("display", default=None)
_client: ContextVar[Any] = ContextVar("client", default=None)


@contextmanager
def showing(display: Display | None) -> Iterator[None]:
    """Send the progress of everything inside the block to `display`, or nowhere."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def progress(description: str, total: float) -> AbstractContextManager[Advance]:
    """A context that gives a function to call with each amount of work done."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda _: None)


def n_workers(jobs: int | None) -> int:
    """The number of workers to use: `jobs`, or by default every core that this process may run on."""
    if jobs is not None and jobs < 1:
        raise TrialwiseError(f"--jobs must be 1 or more, not {jobs}.")
    return jobs or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Send the work of `run_all` inside the block to the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise TrialwiseError(
            "A scheduler needs Dask. Install it with: pip install 'trialwise[dask]'"
        ) from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise TrialwiseError(
            f"No Dask scheduler answers at {address}. Check the address, such as tcp://node7:8786."
        ) from None
    token = _client.set(client)
    try:
        yield
    finally:
        _client.reset(token)
        client.close()


def _as_at_home(function: Callable[[Item], Value], folder: Path, item: Item) -> tuple[Value, list[str]]:
    """In a worker: with the caller's working folder, and keeping the warnings that are meant for the user."""
    with suppress(OSError):
        os.chdir(folder)
    with warnings.catch_warnings(record=True) as caught, one_blas_thread():
        warnings.simplefilter("always", TrialwiseWarning)
        return function(item), [str(own.message) for own in caught if own.category is TrialwiseWarning]


def _relayed(result: tuple[Value, list[str]]) -> Value:
    for message in result[1]:
        warn(message)
    return result[0]


def run_all(
    function: Callable[[Item], Value],
    items: Sequence[Item],
    description: str,
    jobs: int | None,
    *,
    per_worker: int = 1,
    keep: Callable[[int, Value], None] | None = None,
) -> list[Value]:
    """Apply `function` to each item, keeping their order.

    A worker takes about a second to start, so by default each must get at least `per_worker` items. `keep` gets each
    result with its place, as it arrives.
    """
    count, client = min(n_workers(jobs), len(items) // (1 if jobs else per_worker)), _client.get()
    results: Iterator[Value] = map(function, items)
    task = partial(_as_at_home, function, Path.cwd())
    if client:
        futures = [
            client.submit(task, item, pure=False, key=f"trialwise-{uuid4()}", priority=-place)
            for place, item in enumerate(items)
        ]
        results = map(_relayed, (future.result() for future in futures))
    elif count > 1:
        from joblib import Parallel, delayed

        # joblib renews a worker whose memory has grown, which loses nothing.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        results = map(
            _relayed, Parallel(count, return_as="generator", max_nbytes=None)(map(delayed(task), items))
        )
    values: list[Value] = []
    with progress(description, len(items)) if len(items) > 1 else nullcontext(lambda _: None) as advance:
        for value in results:
            if keep:
                keep(len(values), value)
            values.append(value)
            advance(1)
    return values


def in_threads(
    function: Callable[[Item], Value], items: Iterable[Item], jobs: int | None = None
) -> list[Value]:
    """Apply a function that releases the GIL on every core, or on `jobs`, with one thread of BLAS each."""
    if jobs == 1:
        return list(map(function, items))
    with one_blas_thread(), ThreadPoolExecutor(n_workers(jobs)) as pool:
        return list(pool.map(function, items))


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS's own threads slow down small products, and make sums depend on their number."""
    return _blas_libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")


@cache
def _blas_libraries(with_scipy: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
