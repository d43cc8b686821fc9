"""`upload`: check, name, send and verify."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from trialwise import hdf
from trialwise.cohort import PathsLike, as_paths, local_paths
from trialwise.errors import TrialwiseError, bullets
from trialwise.session import Session
from trialwise.type_maps import nwb_io
from trialwise.work import progress

from ..checking import BLOCKING, check
from .access import check_instance, connected
from .metadata import asset_of, extracted


@dataclass
class Uploaded:
    """A file with its `path` in the dandiset. `status` is new, replaced, unchanged, or checked in a dry run."""

    file: Path
    path: str
    status: str = "checked"
    url: str = ""


@dataclass
class _Local:
    file: Path
    raw: Path | None
    subject: str
    session: str
    start: datetime

    def stem(self, dated: bool) -> str:
        subject, session = (re.sub(r"[^\w+-]|_", "-", text) for text in (self.subject, self.session))
        return f"sub-{subject}/sub-{subject}_ses-{session}" + f"-{self.start:%Y%m%dT%H%M%S}" * dated


def _sessions(files: PathsLike) -> list[_Local]:
    found = []
    for path in local_paths(as_paths(files)):
        with Session(path) as own:
            start, raw = datetime.fromisoformat(hdf.scalar(own.file, "session_start_time")), own.raw
            found.append(_Local(path, raw.path if raw else None, own.subject, own.session_id, start))
    raws = {own.raw.resolve() for own in found if own.raw}
    return list({own.file.resolve(): own for own in found if own.file.resolve() not in raws}.values())


def _is_another(own: _Local, asset: Any) -> bool:
    """Whether an asset of the same name is a session of another time, which must not be replaced."""
    starts = [
        step["startDate"]
        for step in asset.get_raw_metadata().get("wasGeneratedBy", [])
        if step.get("schemaKey") == "Session" and "startDate" in step
    ]
    return any(datetime.fromisoformat(start) != own.start for start in starts)


def _named(sessions: list[_Local], remote: Mapping[str, Any]) -> list[Uploaded]:
    """sub-SUBJECT/sub-SUBJECT_ses-SESSION.nwb, with the start added where that name is another session's."""
    counts = Counter(own.stem(False).lower() for own in sessions)
    plan: dict[str, Uploaded] = {}
    for own in sessions:
        plain = f"{own.stem(False)}.nwb"
        stem = own.stem(counts[own.stem(False).lower()] > 1 or f"{own.stem(True)}.nwb" in remote)
        if plain in remote and f"{own.stem(True)}.nwb" not in remote:
            stem = own.stem(_is_another(own, remote[plain]))
        for file, name in ((own.raw, f"{stem}_desc-raw_ecephys.nwb"), (own.file, f"{stem}.nwb")):
            if file and (twin := plan.setdefault(name.lower(), Uploaded(file, name))).file != file:
                raise TrialwiseError(
                    f"{file} and {twin.file} have the same subject, session id and start. Upload one."
                )
    return list(plan.values())


def _holds(asset: Any, digest: Any) -> bool:
    return bool(asset.get_raw_metadata().get("digest", {}).get(digest.algorithm.value) == digest.value)


def _send(dandiset: Any, item: Uploaded, existing: Any, advance: Any) -> None:
    local, asset, sent = asset_of(item.file, item.path), existing, 0
    digest, item.status = local.get_digest(), "unchanged"
    if not (existing and _holds(existing, digest)):
        with Session(item.file) as session, nwb_io(session.file, "r") as io:
            metadata = extracted(local, io, digest)
        for step in local.iter_upload(dandiset, metadata, replacing=existing):
            advance(step.get("current", sent) - sent)
            sent, asset = step.get("current", sent), step.get("asset")
        stored, item.status = dandiset.get_asset(asset.identifier), "replaced" if existing else "new"
        if not (_holds(stored, digest) and stored.size == local.size):
            raise TrialwiseError(f"{item.file}: the archive's copy does not match it. Upload it again.")
    advance(local.size - sent)
    item.url = asset.base_download_url


def upload(
    files: PathsLike, *, dandiset: str, instance: str, dry_run: bool = False, jobs: int | None = None
) -> list[Uploaded]:
    """Send sessions and their raw siblings to a dandiset's draft. A second run sends only what is missing or changed.

    Nothing is sent if any file would be rejected. The files are neither changed nor copied.

    Parameters
    ----------
    dandiset
        Its six digits. Create it on the archive's website first.
    instance
        A name such as dandi-sandbox or dandi, or the address of an API. There is no default.
    dry_run
        Only check and name the files, without the network.
    """
    check_instance(instance or "")
    if not (number := re.fullmatch(r"(?i)(?:dandi:)?(\d{6})", str(dandiset).strip())):
        raise TrialwiseError(f"'{dandiset}' is not a dandiset. Give its six digits, such as 000123.")
    sessions = _sessions(files)
    plan = _named(sessions, {})
    findings = [own for found in check([item.file for item in plan], jobs=jobs).values() for own in found]
    if problems := [f"{own.file}: {own.message}" for own in findings if own.level == BLOCKING]:
        raise TrialwiseError(bullets("Nothing was sent, as DANDI would reject the following.", problems))
    if dry_run:
        return plan
    from dandi.exceptions import NotFoundError

    with connected(instance) as client:
        draft = client.get_dandiset(number[1], "draft")
        try:
            remote = {asset.path: asset for asset in draft.get_assets()}
        except NotFoundError:
            raise TrialwiseError(
                f"{instance} has no dandiset {number[1]}. Create it on the website first."
            ) from None
        plan = _named(sessions, remote)
        with progress("Uploading", sum(item.file.stat().st_size for item in plan)) as advance:
            for item in plan:
                _send(draft, item, remote.get(item.path), advance)
    return plan
