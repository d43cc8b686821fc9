"""The metadata that DANDI's client extracts from a file when it uploads it."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ..subjects import SIMULATED

# Without a handler, Python would print the client's log beside our own messages.
logging.getLogger("dandi").addHandler(logging.NullHandler())


def asset_of(path: Path, name: str) -> Any:
    """The file under its name in a dandiset. It stays where it is."""
    from dandi.files import NWBAsset

    return NWBAsset(filepath=path.absolute(), path=name, dandiset_path=None)


def extracted(asset: Any, io: Any, digest: Any = None) -> dict[str, Any]:
    """From the file as `io` has it open, which the client would otherwise parse again.

    Without a digest this is a check, which stays offline. The species of simulated subjects is never looked up.
    """
    from dandi import pynwb_utils
    from dandi.metadata import util
    from dandi.misctypes import DUMMY_DANDI_ETAG
    from dandischema.models import BareAsset

    online = util.parse_purlobourl

    def look_up(url: str, **options: Any) -> Any:
        known = {"rdfs:label": "Synthetic construct"} if url == SIMULATED["species"] else None
        return known or (online(url, **options) if digest else None)

    with (
        patch.object(util, "parse_purlobourl", look_up),
        patch.object(pynwb_utils, "NWBHDF5IO", lambda **_: nullcontext(io)),
    ):
        metadata = asset.get_metadata(digest or DUMMY_DANDI_ETAG, ignore_errors=False).model_dump(
            mode="json", exclude_none=True
        )
    BareAsset.model_validate(metadata)
    return metadata
