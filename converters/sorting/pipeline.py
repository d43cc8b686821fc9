"""`sort`: the pipeline of Bowler et al., one shank at a time."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.arrays import read_npz
from trialwise.errors import TrialwiseError, listing, warn
from trialwise.safe_write import explained, locked, staged
from trialwise.session import Session
from trialwise.work import n_workers, progress

from ..records import Sorting
from .quality import measured, preset_named
from .storing import as_sorting, replace_units
from .traces import HIGH_PASS, Stream, cleaned, streams_of, working

Arrays = dict[str, Any]
#: A shank with fewer peaks of eight times the noise has nothing to sort.
_LEAST_PEAKS = 50
_RIGID_BELOW = 600  # micrometres
_PEAKS_KEPT = 20_000
#: Drift is already corrected and the median already taken, so a sorter must do neither again.
_ALREADY_DONE = ("do_correction", "apply_motion_correction", "do_CAR", "car")


def _settings(sorter: str, given: Mapping[str, Any]) -> dict[str, Any]:
    from spikeinterface.sorters import sorter_dict

    if sorter not in sorter_dict:
        raise TrialwiseError(
            f"SpikeInterface has no sorter '{sorter}'. It has: {listing(sorted(sorter_dict))}."
        )
    if not sorter_dict[sorter].is_installed():
        fix = (
            "pip install 'trialwise[kilosort]'"
            if sorter == "kilosort4"
            else "see SpikeInterface's documentation"
        )
        raise TrialwiseError(f"The sorter {sorter} is not installed. To install it: {fix}")
    known = sorter_dict[sorter].default_params()
    if unknown := given.keys() - known.keys():
        raise TrialwiseError(f"{sorter} has no parameter {listing(unknown)}. It has: {listing(known, 100)}.")
    return {name: False for name in _ALREADY_DONE if name in known} | dict(given)


def sort_shank(shank: Any, folder: Path, sorter: str, settings: dict[str, Any], motion: bool) -> Arrays:
    """Clean, correct, sort and measure one shank's recording, working in `folder`. Without spikes, `note` says why."""
    from spikeinterface.core import get_noise_levels
    from spikeinterface.preprocessing import astype, compute_motion
    from spikeinterface.sorters import run_sorter
    from spikeinterface.sortingcomponents.motion import interpolate_motion

    if (recording := cleaned(shank)) is None:
        return {"note": "has no two good channels"}
    found: Arrays = {"bad_channels": np.setdiff1d(shank.channel_ids, recording.channel_ids)}
    recording = recording.save(folder=folder / "clean")
    if not get_noise_levels(recording, return_in_uV=False, random_slices_kwargs={"seed": 0}).any():
        return found | {"note": "is flat"}
    # A short shank has no room for several windows. Without peaks the estimate fails, which is seen below.
    options = {"rigid": bool(np.ptp(recording.get_channel_locations()[:, 1]) < _RIGID_BELOW)}
    drift, estimate = compute_motion(
        recording, "kilosort_like", estimate_motion_kwargs=options, output_motion_info=True, raise_error=False
    )
    peaks = estimate["peaks"]
    if len(peaks) < _LEAST_PEAKS:
        return found | {"note": "has no spikes"}
    sample = slice(None, None, -(-len(peaks) // _PEAKS_KEPT))
    microvolts = peaks["amplitude"][sample] * recording.get_channel_gains()[peaks["channel_index"][sample]]
    found["peaks"] = np.column_stack(
        [peaks["sample_index"][sample], estimate["peak_locations"]["y"][sample], microvolts]
    )
    if motion and drift is None:
        raise TrialwiseError("The drift of a shank could not be estimated. Sort with --no-motion.")
    if motion:
        corrected = interpolate_motion(astype(recording, "float32"), drift, border_mode="force_extrapolate")
        samples = (drift.temporal_bins_s[0] - recording.get_start_time()) * recording.sampling_frequency
        found["motion"] = np.column_stack([samples, drift.displacement[0].mean(axis=1)])
        recording = astype(corrected, "int16", round=True).save(folder=folder / "corrected")
    sorting = run_sorter(sorter, recording, folder / "sorter", **settings)
    spikes = sorting.to_spike_vector()
    spikes = spikes[(spikes["sample_index"] >= 0) & (spikes["sample_index"] < recording.get_num_samples())]
    if not len(spikes):
        return found | {"note": "has no spikes"}
    metrics, waveforms = measured(spikes["sample_index"], spikes["unit_index"], recording)
    if (labels := sorting.get_property("KSLabel")) is not None:
        found["unit/kilosort_label"] = np.array(labels, dtype=str)[metrics.index]
    found |= {f"unit/{name}": values.to_numpy() for name, values in metrics.items()}
    return found | {
        "samples": spikes["sample_index"],
        "clusters": metrics.index.get_indexer(spikes["unit_index"]),
        "waveforms": waveforms,
    }


def _finished(shank: Any, result: Path, *arguments: Any) -> Arrays:
    """A shank's result, which stays on disk until every shank is done."""
    from spikeinterface.sorters.utils import SpikeSortingError

    work = result.parent / "work"
    if not result.exists():
        shutil.rmtree(work, ignore_errors=True)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = sort_shank(shank, work, *arguments)
        except SpikeSortingError as error:
            cause = next(
                line for line in reversed(str(error).splitlines()) if "Error" in line or "error" in line
            )
            raise TrialwiseError(
                f"{result.stem}: the sorter failed ({cause.strip()}). Its log is in {work}."
            ) from None
        with staged(result, overwrite=True) as (partial,), partial.open("wb") as file:
            np.savez(file, **found)
        shutil.rmtree(work, ignore_errors=True)
    return read_npz(result)


def _joined(stream: Stream, shanks: list[Arrays]) -> Sorting:
    units = pd.concat(
        [
            pd.DataFrame({name[5:]: a for name, a in own.items() if name.startswith("unit/")})
            for own in shanks
        ],
        ignore_index=True,
    )
    judged = "kilosort_label" in units
    units.insert(0, "label", units["kilosort_label"] if judged else "unsorted")
    units.insert(1, "label_source", "kilosort" if judged else "none")
    firsts = np.cumsum([0, *(len(own["waveforms"]) for own in shanks)])
    clusters = np.concatenate([own["clusters"] + first for own, first in zip(shanks, firsts, strict=False)])
    samples, waveforms = (np.concatenate([own[name] for own in shanks]) for name in ("samples", "waveforms"))
    return as_sorting(stream, samples, clusters, units, waveforms)


def _tables(
    streams: dict[str, Stream], found: dict[tuple[str, int], Arrays], steps: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    parts: dict[str, list[pd.DataFrame]] = {"pipeline": [], "peaks": [], "motion": []}
    for (device, shank), own in found.items():
        labels, bad = {"probe": device, "shank": shank}, np.asarray(own.get("bad_channels", [])).tolist()
        row = {"bad_channels": bad, "note": str(own.get("note", ""))} | steps
        values = [json.dumps(value, default=str) for value in row.values()]
        parts["pipeline"].append(pd.DataFrame(labels | {"parameter": list(row), "value": values}))
        for name, columns in (("peaks", ["depth", "amplitude"]), ("motion", ["displacement"])):
            if name in own:
                found_at = dict(zip(columns, own[name][:, 1:].T.astype(np.float32), strict=True))
                parts[name].append(
                    pd.DataFrame(labels | {"time": streams[device].seconds(own[name][:, 0])} | found_at)
                )
    return {name: pd.concat(own, ignore_index=True) for name, own in parts.items() if own}


def require_space(folder: Path, needed: float, fix: str) -> None:
    existing = next(path for path in [folder.absolute(), *folder.absolute().parents] if path.exists())
    if (free := shutil.disk_usage(existing).free) < needed:
        raise TrialwiseError(
            f"{folder}: this needs {needed / 1e9:.2g} GB of scratch space, and {free / 1e9:.2g} are free. {fix}"
        )


def _refuse_units(session: Session, overwrite: bool) -> None:
    count = len(session.units)
    session.forget()
    if count and not overwrite:
        raise TrialwiseError(f"{session.path}: it has units already. Replace them with --overwrite.")


def sort(
    file: str | Path,
    *,
    sorter: str = "kilosort4",
    parameters: Mapping[str, Any] | None = None,
    inclusion: str = "bowler",
    motion: bool = True,
    scratch: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Sort a session's raw traces, and store every unit in it. Returns the units. A second run resumes.

    Parameters
    ----------
    sorter, parameters
        One of SpikeInterface's, and its parameters. Kilosort4 uses a GPU if there is one.
    inclusion
        The rule for the column `included`: bowler, noel or all.
    motion
        Whether to correct for drift.
    scratch
        A folder with room for two copies of the largest shank; by default the session's.
    overwrite
        Whether units that the session has may be replaced.
    """
    from spikeinterface.sorters import sorter_dict

    path, preset, sorter = Path(file), preset_named(inclusion), sorter.lower()
    with Session(path) as session:
        _refuse_units(session, overwrite)
        settings, streams = _settings(sorter, parameters or {}), streams_of(session)
        if preset == "noel" and "kilosort" not in sorter:
            raise TrialwiseError("The rule noel needs Kilosort's labels. Use another with this sorter.")
        steps = {
            "high_pass": HIGH_PASS,
            "phase_shift": True,
            "reference": "median",
            "motion": "kilosort_like" if motion else None,
        }
        steps |= {
            "sorter": sorter,
            "sorter_version": sorter_dict[sorter].get_sorter_version(),
            "spikeinterface": version("spikeinterface"),
        }
        steps |= {
            f"{sorter}.{name}": value
            for name, value in (sorter_dict[sorter].default_params() | settings).items()
        }
        key = hashlib.sha256(
            json.dumps([session.provenance["raw_identifier"], steps], default=str).encode()
        ).hexdigest()[:12]
        folder = Path(scratch or path.parent) / f".{path.stem}.sorting-{key}"
        shanks = {
            (device, number): shank
            for device, stream in streams.items()
            for number, shank in stream.shanks().items()
        }
        session.close()
        with explained(folder.parent), locked(folder):
            # The run that held the lock may have stored units meanwhile.
            _refuse_units(session, overwrite)
            shutil.rmtree(folder / "work", ignore_errors=True)
            largest = max(shank.get_total_memory_size() for shank in shanks.values())
            require_space(
                folder,
                2.2 * largest + path.stat().st_size,
                "Free some, or name another folder with --scratch.",
            )
            found = {}
            with working(n_workers(jobs)), progress("Sorting shanks", len(shanks)) as advance:
                for (device, number), shank in shanks.items():
                    own = found[device, number] = _finished(
                        shank, folder / f"{device}_shank{number}.npz", sorter, settings, motion
                    )
                    if "note" in own:
                        warn(f"{path}: shank {number} of {device} {own['note']}, and gives no units.")
                    advance(1)
            sorted_shanks = {
                device: [own for (name, _), own in found.items() if name == device and "samples" in own]
                for device in streams
            }
            if sortings := [_joined(streams[device], own) for device, own in sorted_shanks.items() if own]:
                replace_units(session, sortings, preset, _tables(streams, found, steps))
            shutil.rmtree(folder)
        if not sortings:
            raise TrialwiseError(
                f"{path}: no shank has any spikes, so the session is unchanged. Check the recording."
            )
        return session.units
