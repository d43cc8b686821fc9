"""A SpikeGLX .meta file and the size of its binary, as a `Segment`."""

import math
import re
from datetime import datetime
from pathlib import Path, PureWindowsPath

import numpy as np

from trialwise.errors import TrialwiseError, reading

from ..records import Channels, Line, Segment
from . import neuropixels
from .neuropixels import Meta

MAX_META_BYTES = 4_000_000
MAX_CHANNELS = 65_536
SYNC_BIT = 6
_RANGES = {
    "syncSourcePeriod": (0, 3600),
    "firstSample": (0, 2**53),
    "fileSizeBytes": (0, 2**53),
}

_FILE_NAME = re.compile(
    r"(?P<run>.*?)(?:_(?P<part>g\d+_t(?:\d+|cat)))?(?:\.exported)?"
    r"(?:\.(?P<device>imec\d*|nidq|obx\d*))?(?:\.(?:ap|lf|obx))?(?:\.bin)?"
)


def parse_meta(text: str) -> Meta:
    """Keys without the `~` of tables. Values may contain `=`."""
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip().lstrip("~"): value.strip() for key, equals, value in pairs if equals}


def parse_channel_list(text: str, total: int) -> np.ndarray:
    """A list such as `0:35,72,384`, whose ranges include both ends."""
    if total > MAX_CHANNELS:
        raise ValueError(f"it claims over {MAX_CHANNELS} channels")
    chosen = np.full(total, text in ("all", "*"))
    for piece in re.findall(r"\d+(?:[:-]\d+)?", text):
        ends = [int(end) for end in re.split("[:-]", piece)]
        if max(ends) >= total:
            raise ValueError(f"channel {max(ends)} is saved, but only {total} were acquired")
        chosen[min(ends) : max(ends) + 1] = True
    return np.flatnonzero(chosen)


def _channel_groups(meta: Meta, suffix: str, kinds: tuple[str, ...]) -> list[Channels]:
    """Split the saved columns by kind, keeping each one's number among the acquired channels of its kind."""
    saved = [int(count) for count in meta[f"sns{suffix}"].split(",")]
    acquired = [int(count) for count in meta.get(f"acq{suffix}", meta[f"sns{suffix}"]).split(",")]
    numbers = parse_channel_list(meta.get("snsSaveChanSubset", "all"), sum(acquired))
    if sum(saved) != int(meta["nSavedChans"]) or not sum(saved):
        raise ValueError(f"sns{suffix} does not add up to nSavedChans")
    groups, column, base = [], 0, 0
    for kind, count, n_acquired in zip(kinds, saved, acquired, strict=True):
        own = numbers[(numbers >= base) & (numbers < base + n_acquired)] - base
        if count and len(own) != count:
            if kind in ("ap", "lf", "xa", "ma", "mn"):
                raise ValueError(f"snsSaveChanSubset lists {len(own)} {kind} channels, sns{suffix} {count}")
            own = np.arange(count)
        if count:
            groups.append(Channels(kind, range(column, column + count), own))
        column, base = column + count, base + n_acquired
    return groups


def _lines(groups: list[Channels], kind: str) -> list[Line]:
    lines = []
    for group in (group for group in groups if group.kind == kind):
        for index, (column, number) in enumerate(zip(group.columns, group.numbers, strict=True)):
            if group.volts is not None:
                lines.append(Line(f"{kind.upper()}{number}", column, volts=group.volts[index]))
            else:
                prefix = "line" if kind == "digital" else "sync"
                lines += [Line(f"{prefix}{16 * number + bit}", column, bit) for bit in range(16)]
    return lines


def _imec(meta: Meta) -> tuple[list[Channels], list[Line], Line | None]:
    groups = _channel_groups(meta, "ApLfSy", ("ap", "lf", "sync"))
    for group in groups:
        if group.kind != "sync":
            group.volts = neuropixels.volts_per_bit(meta, group.kind, group.numbers)
    lines = _lines(groups, "sync")[:16]
    # Phase 3A has 16 inputs and names the one for the wave. Later probes have one, among status bits.
    if "imProbeOpt" not in meta:
        lines = lines[SYNC_BIT : SYNC_BIT + 1]
        return groups, lines, next(iter(lines), None)
    return groups, lines, next((line for line in lines if str(line.bit) == meta.get("syncImChan")), None)


def _auxiliary(meta: Meta, prefix: str) -> tuple[list[Channels], list[Line], Line | None]:
    if prefix == "ni":
        groups = _channel_groups(meta, "MnMaXaDw", ("mn", "ma", "xa", "digital"))
    else:
        groups = _channel_groups(meta, "XaDwSy", ("xa", "digital", "sync"))
    for group in groups:
        if group.kind in ("mn", "ma", "xa"):
            gain = float(meta.get(f"ni{group.kind.upper()}Gain", 1))
            volts = float(meta[f"{prefix}AiRangeMax"]) / int(meta.get(f"{prefix}MaxInt", 32768)) / gain
            group.volts = np.full(len(group.columns), volts)
    lines = [
        *_lines(groups, "digital"),
        *_lines(groups, "xa"),
        *_lines(groups, "sync")[SYNC_BIT : SYNC_BIT + 1],
    ]
    number = int(meta.get("syncNiChan", 0))
    if prefix == "ob":
        name = f"sync{SYNC_BIT}"
    elif meta.get("syncNiChanType") == "1":
        multiplexed = sum(int(count) for count in meta.get("acqMnMaXaDw", "0,0").split(",")[:2])
        name = f"XA{number - multiplexed}"
        threshold = float(meta.get("syncNiThresh", 1.1))
        lines = [Line(name, ln.column, None, ln.volts, threshold) if ln.name == name else ln for ln in lines]
    else:
        name = f"line{number}"
    return groups, lines, next((line for line in lines if line.name == name), None)


def _gap_fill(meta: Meta, part: str) -> float | None:
    """CatGT fills each gap with up to `zerofillmax` ms, and wholly by default."""
    command = " ".join(value for key, value in meta.items() if key.startswith("catGTCmdline"))
    if not command and not part.endswith("cat"):
        return None
    limit = re.search(r"-zerofillmax=(\d+)", command)
    return int(limit[1]) / 1000 if limit else math.inf


def read_segment(path: Path) -> Segment:
    """Describe the binary beside the .meta file at `path`. A missing binary has no samples."""
    with reading(path, "a SpikeGLX .meta file"):
        if path.stat().st_size > MAX_META_BYTES:
            raise ValueError(f"it is larger than {MAX_META_BYTES:,} bytes")
        meta = parse_meta(path.read_text(encoding="utf-8-sig", errors="replace"))
        kind = meta["typeThis"]
        prefix = {"imec": "im", "nidq": "ni", "obx": "ob"}.get(kind)
        if prefix is None:
            raise TrialwiseError(f"{path}: streams of type '{kind}' are not supported. Leave this file out.")
        groups, lines, sync = _imec(meta) if kind == "imec" else _auxiliary(meta, prefix)
        for key, (low, high) in (_RANGES | {f"{prefix}SampRate": (1, 1e8)}).items():
            if meta.get(key) and not low <= float(meta[key]) <= high:
                raise ValueError(f"its {key} is {meta[key]}")

        # Files get renamed; the name at acquisition fills in what the present one lacks.
        now, then = (
            _FILE_NAME.fullmatch(name).groupdict("")  # type: ignore[union-attr]
            for name in (path.stem, PureWindowsPath(meta.get("fileName", "")).name)
        )
        device = max(now["device"], then["device"], kind, key=len)
        part = now["part"] or then["part"]
        gap_fill = _gap_fill(meta, part)
        created = meta.get("fileCreateTime_original") or (gap_fill is None and meta.get("fileCreateTime"))

        binary, n_columns = path.with_suffix(".bin"), int(meta["nSavedChans"])
        size = binary.stat().st_size if binary.is_file() else 0
        segment = Segment(
            path=binary,
            device=device,
            band=groups[0].kind if kind == "imec" else "aux",
            run=then["run"] or now["run"],
            part=part,
            rate=float(meta[f"{prefix}SampRate"]),
            n_columns=n_columns,
            n_samples=size // (2 * n_columns),
            n_claimed=int(meta.get("fileSizeBytes") or 0) // (2 * n_columns),
            first_sample=int(meta["firstSample"]) if meta.get("firstSample") else None,
            created=datetime.fromisoformat(created) if created else None,
            channels=groups,
            lines=lines,
            sync=sync,
            sync_period=float(meta.get("syncSourcePeriod", 1)),
            probe=neuropixels.read_probe(meta, groups[0].numbers) if groups[0].kind in ("ap", "lf") else None,
            gap_fill=gap_fill,
        )
    segment.remarks = [f"{binary.name}: {remark}" for remark in _irregularities(segment, meta, size)]
    return segment


def _irregularities(segment: Segment, meta: Meta, size: int) -> list[str]:
    found, remarks = segment.n_samples, []
    if not meta.get("fileSizeBytes"):
        remarks.append(f"the recording was not closed; the {found} whole samples in the file were converted.")
    elif found != segment.n_claimed:
        state = "truncated" if found < segment.n_claimed else "longer than its .meta file says"
        remarks.append(f"{state}; converted {found} samples where the .meta file claims {segment.n_claimed}.")
    if leftover := size % (2 * segment.n_columns):
        remarks.append(f"truncated within a sample; its last {leftover} bytes were left out.")
    if segment.first_sample is None:
        remarks.append("firstSample is absent, so its offset from the start of acquisition is unknown.")
    if segment.gap_fill not in (None, math.inf) and meta.get("catNFiles") != "1":
        remarks.append("CatGT shortened the gaps between the joined files, so times run on across them.")
    return remarks
