"""Where trialwise keeps what it can make again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(name: str) -> Path:
    """A folder that only its owner can read, below TRIALWISE_CACHE or the user's usual cache."""
    folder = Path(os.environ.get("TRIALWISE_CACHE") or user_cache_path("trialwise")) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
