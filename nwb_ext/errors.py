"""The errors and warnings that users are meant to read."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TrialwiseError(Exception):
    """A problem that the user can fix. The message names the file, the cause and the fix."""


class AlignmentError(TrialwiseError):
    """Two clocks could not be matched with confidence."""


class TrialwiseWarning(UserWarning):
    """Something irregular in the input that did not stop the work."""


def warn(message: str) -> None:
    warnings.warn(message, TrialwiseWarning, stacklevel=3)


def listing(names: Iterable[object], limit: int = 30) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return (", ".join(texts[:limit]) or "none") + rest


def bullets(heading: str, problems: Iterable[str]) -> str:
    return "\n  - ".join([heading, *problems])


@contextmanager
def reading(path: object, what: str) -> Iterator[None]:
    """Report whatever a parser raises on a damaged file as a fault of that file."""
    try:
        yield
    except TrialwiseError:
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise TrialwiseError(
            f"{path}: cannot be read as {what} ({cause}). Check that the file is whole and of that kind."
        ) from error
