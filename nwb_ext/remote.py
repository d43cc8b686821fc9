"""Files on a web server or in a dandiset, read by ranges and kept in a cache on disk.

remfile would do the reading, but its cache cannot tell that a file has changed, and it fetches far ahead.
"""

import hashlib
import io
import os
import re
import sqlite3
import time
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from .errors import TrialwiseError
from .folders import cache_folder

BLOCK = 16_384
MAX_CACHE_BYTES = 10_000_000_000
_BLOCKS_AT_ONCE = 2048


def is_remote(path: object) -> bool:
    return isinstance(path, str) and bool(re.match(r"(?i)https?://|dandi:", path))


@dataclass(frozen=True)
class Remote:
    """A file's address, with the little of a path that a session needs.

    `label` names it in messages. `key_variable` is the environment variable with a key for it, if it needs one.
    """

    url: str
    label: str = ""
    key_variable: str = ""
    raw: "Remote | None" = None

    def __str__(self) -> str:
        """Without a password or a query, which may hold a signature."""
        parts = urlsplit(self.url)
        return self.label or f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def name(self) -> str:
        return PurePosixPath(unquote(str(self))).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def resolve(self) -> Self:
        return self


def remote_files(reference: str) -> list[Remote]:
    """The NWB files that an address or a DANDI reference stands for, each with its raw sibling if one is named so."""
    if not re.search(r"(?i)^dandi:|/dandisets?/\d{6}", reference) or re.search(
        r"/download/?(\?.*)?$", reference
    ):
        return [Remote(reference, raw=Remote(re.sub(r"\.nwb$", "_raw.nwb", reference)))]
    from dandi.dandiarchive import parse_dandi_url

    try:
        parsed = parse_dandi_url(reference)
        with parsed.get_client() as client:
            if key := os.environ.get(variable := client.api_key_env_var, "").strip():
                client.session.headers["Authorization"] = f"token {key}"
            assets = sorted(parsed.get_assets(client, strict=True), key=lambda asset: asset.path)
            found = [
                Remote(a.base_download_url, f"{parsed.dandiset_id}/{a.path}", variable)
                for a in assets
                if a.path.endswith(".nwb")
            ]
    except Exception as error:
        raise TrialwiseError(
            f"{reference}: cannot be listed ({type(error).__name__}). Check the reference, and the key of an "
            "embargoed dandiset."
        ) from None
    stems = {own: re.sub(r"(_ses-[^_.]*).*|(_desc-raw.*)?\.nwb$", r"\1", own.label) for own in found}
    raws = {stems[own]: own for own in found if "_desc-raw" in own.label}
    sessions = [replace(own, raw=raws.get(stems[own])) for own in found if "_desc-raw" not in own.label]
    if not found:
        raise TrialwiseError(f"{reference}: it holds no .nwb file.")
    return sessions or found


class RangeFile(io.RawIOBase):
    """A read-only file over HTTP. Blocks are cached under its size and validators, so a changed file starts afresh."""

    def __init__(self, remote: Remote) -> None:
        import requests
        from urllib3.util import Retry

        self.remote, self.position, self.url, self.version = remote, 0, remote.url, ""
        self.web = requests.Session()
        retries = Retry(5, connect=1, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
        for scheme in ("http://", "https://"):
            self.web.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retries))
        self._get(0, 1)
        self.size = int(self.version.split()[0])
        self.cache = self._open_cache()

    def _open_cache(self) -> sqlite3.Connection:
        folder, name = (
            cache_folder("remote"),
            hashlib.sha256(f"{self.remote.url} {self.version}".encode()).hexdigest()[:32],
        )
        files = sorted((own.stat().st_mtime, own.stat().st_size, own) for own in folder.glob("*.sqlite"))
        excess = sum(size for _, size, _ in files) - MAX_CACHE_BYTES
        for modified, size, path in files:
            if excess > 0 and modified < time.time() - 3600:
                path.unlink(missing_ok=True)
                excess -= size
        # Without a validator nothing would show that the file has changed.
        validated = self.version != f"{self.size} None None"
        cache = sqlite3.connect(
            folder / f"{name}.sqlite" if validated else ":memory:", timeout=60, check_same_thread=False
        )
        cache.executescript(
            "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS blocks (number INTEGER PRIMARY KEY, data BLOB)"
        )
        return cache

    def _get(self, start: int, stop: int) -> bytes:
        import requests

        headers, key = (
            {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"},
            os.environ.get(self.remote.key_variable, "").strip(),
        )
        headers |= {"Authorization": f"token {key}"} if key and self.url == self.remote.url else {}
        try:
            with self.web.get(self.url, headers=headers, stream=True, timeout=(15, 60)) as reply:
                if reply.status_code == 403 and self.url != self.remote.url:
                    # The signed address that a redirect gave has expired.
                    self.url = self.remote.url
                    return self._get(start, stop)
                if not reply.ok:
                    raise TrialwiseError(
                        f"{self.remote}: the server answered {reply.status_code} {reply.reason}. Check the address."
                    )
                span = re.fullmatch(
                    rf"bytes {start}-{stop - 1}/(\d+)", reply.headers.get("Content-Range", "")
                )
                if reply.status_code != 206 or not span:
                    raise TrialwiseError(
                        f"{self.remote}: the server ignores range requests, so the file cannot be read in "
                        "part. Download it first."
                    )
                version = f"{span[1]} {reply.headers.get('ETag')} {reply.headers.get('Last-Modified')}"
                if self.version not in ("", version):
                    raise TrialwiseError(
                        f"{self.remote}: the file changed on the server while it was being read. Try again."
                    )
                self.url, self.version, content = reply.url, version, bytearray()
                for part in reply.iter_content(1 << 20):
                    content += part
                    if len(content) > stop - start:
                        break
        except requests.RequestException as error:
            raise TrialwiseError(
                f"{self.remote}: cannot be fetched ({type(error).__name__}). Check the address and the network."
            ) from None
        if len(content) != stop - start:
            raise TrialwiseError(
                f"{self.remote}: the server sent {len(content)} bytes of {stop - start}. Try again."
            )
        return bytes(content)

    def _fill(self, first: int, last: int) -> dict[int, bytes]:
        held = dict(
            self.cache.execute("SELECT number, data FROM blocks WHERE number BETWEEN ? AND ?", (first, last))
        )
        for _, run in groupby(
            enumerate(n for n in range(first, last + 1) if n not in held), lambda pair: pair[1] - pair[0]
        ):
            numbers = [number for _, number in run]
            content = self._get(numbers[0] * BLOCK, min((numbers[-1] + 1) * BLOCK, self.size))
            fresh = {
                number: content[index * BLOCK : (index + 1) * BLOCK] for index, number in enumerate(numbers)
            }
            with self.cache:
                self.cache.executemany("INSERT OR REPLACE INTO blocks VALUES (?, ?)", fresh.items())
            held |= fresh
        return held

    def readinto(self, buffer: Any) -> int:
        view, done = memoryview(buffer).cast("B"), 0
        count = max(min(len(view), self.size - self.position), 0)
        while done < count:
            first = self.position // BLOCK
            last = min((self.position + count - done - 1) // BLOCK, first + _BLOCKS_AT_ONCE - 1)
            held = self._fill(first, last)
            part = b"".join(held[number] for number in range(first, last + 1))[self.position % BLOCK :][
                : count - done
            ]
            view[done : done + len(part)] = part
            done, self.position = done + len(part), self.position + len(part)
        return count

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self.web.close()
        if hasattr(self, "cache"):
            self.cache.close()
        super().close()
