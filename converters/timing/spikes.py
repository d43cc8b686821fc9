"""A sorter's sample numbers as session times."""

import math
import re
from dataclasses import replace

import numpy as np

from trialwise.errors import TrialwiseError, listing

from ..config import Ephys
from ..records import Recording, Segment, Sorting
from .clock import Clock

#: Longer than any sorter's padding, and than any pause in a population's firing.
_SLACK_SECONDS = 5.0


def _sorted_files(
    sorting: Sorting, recording: Recording, stated: str | None
) -> tuple[list[Segment], float | None]:
    """The files that were sorted, and how many seconds of each gap between them were kept, if that is known."""
    probes = {device: files for device, files in recording.devices.items() if files[0].band == "ap"}
    name, folder = stated or sorting.sorted_file, sorting.path.resolve()
    files = [file for files in probes.values() for file in files] + recording.joined_copies
    named = [file for file in files if name in (file.path.name, file.device)]
    homes = {file.device: file.path.resolve().parent for file in files}
    nearby = next(
        filter(None, ([d for d, home in homes.items() if home == up] for up in (folder, *folder.parents))), []
    )
    hints = re.findall(r"imec\d+", f"{'/'.join(folder.parts[-3:])} {name}")[-1:]
    choices = (
        [{file.device for file in named}]
        if stated
        else [{file.device for file in named}, nearby, hints, probes]
    )
    device = next((next(iter(devices)) for devices in choices if len(devices) == 1), None)
    if device not in probes:
        raise TrialwiseError(
            f"{sorting.path}: cannot tell which recorded AP stream was sorted (there are: {listing(probes)}). "
            f"Say so in the config, as in 'ephys: {{sorted_from: {{{sorting.path.name}: imec0}}}}'."
        )
    exact = [file for file in named if file.device == device and file.path.name == name]
    if not exact:
        return probes[device], None
    if exact[0].gap_fill is None or any(exact[0] is file for file in probes[device]):
        return exact[:1], None
    return [file for file in probes[device] if file.stop > exact[0].start], exact[0].gap_fill


def _positions(files: list[Segment], gap_fill: float) -> np.ndarray:
    """Where each file's first sample lies in the joined file. Overlaps were joined once."""
    firsts = np.array([file.first_sample or 0 for file in files])
    lengths = np.array([file.n_claimed or file.n_samples for file in files])
    gaps = np.minimum(firsts[1:] - firsts[:-1] - lengths[:-1], gap_fill * files[0].rate)
    return np.r_[0, np.cumsum(lengths[:-1] + np.round(gaps))].astype(np.int64)


def _layout(sorting: Sorting, files: list[Segment], gap_fill: float | None, stated: bool) -> np.ndarray:
    if len(files) == 1 or gap_fill is not None:
        return _positions(files, gap_fill or 0)
    packed, filled = _positions(files, 0), _positions(files, math.inf)
    last = sorting.spikes.max()
    if last < max(file.n_samples for file in files) and not stated:
        raise TrialwiseError(
            f"{sorting.path}: the spikes fit within any one of {listing(file.path.name for file in files)}. "
            "Name the sorted file under ephys.sorted_from in the config."
        )
    # Gaps that were filled hold no spikes, and push the last spike beyond the samples that were recorded.
    ends = filled + [file.n_samples for file in files]
    in_gaps = np.mean(sorting.spikes >= ends[np.searchsorted(filled, sorting.spikes, side="right") - 1])
    by_chance = 1 - sum(file.n_samples for file in files) / ends[-1]
    return filled if last >= packed[-1] + files[-1].n_samples and in_gaps <= by_chance / 2 else packed


def _without(sorting: Sorting, dropped: np.ndarray) -> Sorting:
    ends = np.cumsum(sorting.units["n_spikes"].to_numpy())
    lost = np.bincount(np.searchsorted(ends, np.flatnonzero(dropped), side="right"), minlength=len(ends))
    remark = f"{sorting.path.name}: dropped {lost.sum()} spikes that lie outside the recording."
    units = sorting.units.assign(n_spikes=sorting.units["n_spikes"] - lost)
    return replace(sorting, units=units, spikes=sorting.spikes[~dropped], remarks=[*sorting.remarks, remark])


def _on_recording(sorting: Sorting, recording: Recording, clocks: dict[str, Clock], ephys: Ephys) -> Sorting:
    stated = ephys.sorted_from.get(sorting.path.resolve().name)
    files, gap_fill = _sorted_files(sorting, recording, stated)
    device, rate = files[0].device, files[0].rate
    if sorting.rate and abs(sorting.rate / rate - 1) > 0.01:
        raise TrialwiseError(
            f"{sorting.path}: sorted at {sorting.rate:g} Hz, but {files[0].path.name} runs at {rate:g} Hz. "
            "Give the recording that was sorted."
        )
    if shift := round(ephys.sorted_offset.get(sorting.path.resolve().name, 0) * rate):
        sorting = replace(sorting, spikes=sorting.spikes + shift)
    positions = _layout(sorting, files, gap_fill, stated is not None)
    lengths = np.array([max(file.n_samples, file.n_claimed) for file in files])

    def file_of(samples: np.ndarray) -> np.ndarray | int:
        return np.searchsorted(positions[1:], samples, side="right") if len(files) > 1 else 0

    outside = (sorting.spikes < 0) | (sorting.spikes >= (positions + lengths)[file_of(sorting.spikes)])
    overrun = (sorting.spikes.max() - positions[-1] - lengths[-1]) / rate
    if outside.all() or (overrun > _SLACK_SECONDS and outside.mean() > 0.1):
        raise TrialwiseError(
            f"{sorting.path}: {outside.sum()} of {len(outside)} spikes lie past the end of "
            f"{files[-1].path.name}, by up to {overrun:.1f} s. Give the recording that was sorted."
        )
    if outside.any():
        sorting = _without(sorting, outside)
    starts = np.array([file.start for file in files])
    times = sorting.spikes / rate
    times += (starts - positions / rate)[file_of(sorting.spikes)]
    spans = np.stack([starts, starts + lengths / rate], axis=1)
    observed, remarks = _sorted_window(sorting, times, spans)
    clock = clocks[device]
    return replace(
        sorting,
        spikes=clock(times),
        observed=clock(observed),
        rate=rate / clock.scale,
        device=device,
        remarks=remarks,
    )


def _sorted_window(sorting: Sorting, times: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Where every unit falls silent for long at either end, only a window of the recording was sorted."""
    first, last = times.min(), times.max()
    slack = max(_SLACK_SECONDS, 50 * (last - first) / len(times) if len(times) > 100 else math.inf)
    window = (
        first if first - spans[0, 0] > slack else -math.inf,
        last if spans[-1, 1] - last > slack else math.inf,
    )
    if np.isinf(window).all():
        return spans, sorting.remarks
    remark = (
        f"{sorting.path.name}: spikes cover only {first - spans[0, 0]:.1f} to {last - spans[0, 0]:.1f} s of the "
        "recording; the rest counts as unobserved. If the sorter counted from the start of a window, give that "
        "start under ephys.sorted_offset in the config."
    )
    spans = np.clip(spans, window[0], window[1] + 1e-6)
    return spans[spans[:, 1] > spans[:, 0]], [*sorting.remarks, remark]


def place_sorting(
    sorting: Sorting, recording: Recording | None, clocks: dict[str, Clock], ephys: Ephys
) -> Sorting:
    """The sorting with its spikes in seconds on the session's clock, and the spans in which it could see them."""
    if recording:
        return _on_recording(sorting, recording, clocks, ephys)
    rate = ephys.sample_rate or sorting.rate
    if not rate:
        raise TrialwiseError(
            f"{sorting.path}: no sample rate is recorded, as params.py is missing or lacks it. "
            "Add the SpikeGLX folder, or give --sample-rate."
        )
    if sorting.spikes.min() < 0:
        sorting = _without(sorting, sorting.spikes < 0)
    observed = np.array([[0, (sorting.spikes.max(initial=0) + 1) / rate]])
    return replace(
        sorting,
        spikes=sorting.spikes / rate,
        rate=rate,
        observed=observed,
        device=sorting.path.resolve().name,
    )
