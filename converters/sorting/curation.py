"""The round trip through Phy."""

import hashlib
import json
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, reading
from trialwise.safe_write import staged_folder
from trialwise.session import Session
from trialwise.work import n_workers

from ..readers.phy import read_phy
from ..records import Sorting
from .pipeline import require_space
from .quality import analyzer_of, measured
from .storing import as_sorting, replace_units, stored_sortings
from .traces import Stream, cleaned, streams_of, working

#: Beside Phy's own files: which session and units the folder came from.
MARKER = "trialwise.json"


def _digest(samples: np.ndarray) -> str:
    """Curation regroups spikes and changes none, so this stays the same through it."""
    return hashlib.sha256(np.sort(samples).astype("<i8").tobytes()).hexdigest()


def _export(stream: Stream, sorting: Sorting, folder: Path) -> None:
    from sklearn.metrics.pairwise import cosine_similarity
    from spikeinterface.core import aggregate_channels
    from spikeinterface.exporters import export_to_phy

    shanks = [own for own in map(cleaned, stream.shanks().values()) if own]
    units, samples = sorting.units[sorting.units["n_spikes"] > 0], stream.samples(sorting.spikes)
    recording = (aggregate_channels(shanks) if len(shanks) > 1 else shanks[0]).save(
        folder=folder.with_name("traces")
    )
    analyzer = analyzer_of(samples, np.repeat(np.arange(len(units)), units["n_spikes"]), recording)
    analyzer.compute(["waveforms", "templates"])
    # SpikeInterface's own cosines take a quarter of a minute to compile, in every process.
    templates = analyzer.get_extension("templates").get_data() * analyzer.sparsity.mask[:, None]
    cosines = cosine_similarity(templates.reshape(len(templates), -1))
    analyzer.extensions["template_similarity"] = SimpleNamespace(get_data=lambda: cosines)
    export_to_phy(analyzer, folder, use_relative_path=True, verbose=False)
    (folder / "cluster_si_unit_ids.tsv").unlink(missing_ok=True)
    shown = {"group": units["label"].where(units["label_source"] == "phy", "unsorted")}
    shown |= {
        name: units[own]
        for name, own in (("KSLabel", "kilosort_label"), ("included", "included"))
        if own in units
    }
    for name, values in shown.items():
        values.reset_index(drop=True).rename(name).rename_axis("cluster_id").to_csv(
            folder / f"cluster_{name}.tsv", sep="\t"
        )
    marks = {
        "device": stream.device,
        "spikes": _digest(samples),
        "ids": units.index.tolist(),
        "channels": recording.channel_ids.tolist(),
    }
    (folder / MARKER).write_text(json.dumps(marks))


def export_phy(file: str | Path, output: str | Path, *, jobs: int | None = None) -> list[Path]:
    """Write a folder for Phy per probe, with the cleaned traces. `amend` brings the curation back.

    A folder that exists is never replaced, since it may hold a curator's work.
    """
    with Session(file) as session:
        streams, sortings = streams_of(session), stored_sortings(session)
    if not sortings:
        raise TrialwiseError(f"{file}: it has no units. Run 'trialwise sort' first.")
    folders = {device: Path(output) / device if len(sortings) > 1 else Path(output) for device in sortings}
    if existing := [folder for folder in folders.values() if folder.exists() and any(folder.iterdir())]:
        raise TrialwiseError(f"{existing[0]} exists, and may hold a curation. Name a new folder.")
    sizes = [streams[device].recording.get_total_memory_size() for device in sortings]
    require_space(Path(output), 1.2 * (sum(sizes) + max(sizes)), "Free some, or name another folder.")
    for device, folder in folders.items():
        with staged_folder(folder) as partial, working(n_workers(jobs)), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _export(streams[device], sortings[device], partial)
    return list(folders.values())


def _curated(folder: Path, stream: Stream, old: Sorting, marks: dict) -> Sorting:
    from spikeinterface.core import read_binary

    phy, channels = read_phy(folder), stream.recording.select_channels(marks["channels"])
    if not _digest(stream.samples(old.spikes)) == _digest(phy.spikes) == marks["spikes"]:
        raise TrialwiseError(
            f"{folder}: its spikes are not this session's, or the session was sorted anew since. Export again."
        )
    traces = read_binary(
        folder / "recording.dat",
        channels.sampling_frequency,
        "int16",
        channels.get_num_channels(),
        channel_ids=marks["channels"],
    )
    channels.copy_metadata(traces)
    traces.set_dummy_probe_from_locations(channels.get_channel_locations())
    # Phy numbers the exported units from 0, and gives each merge or split the next number.
    known = np.array(marks["ids"])
    numbers = phy.units.index.to_numpy()
    ids = np.where(
        numbers < len(known), known[numbers.clip(max=len(known) - 1)], numbers - len(known) + known.max() + 1
    )
    clusters = np.repeat(ids, phy.units["n_spikes"])
    metrics, waveforms = measured(phy.spikes.astype(np.int64), clusters, traces)
    units = (
        phy.units.set_axis(ids)
        .drop(columns=["included", "channel_group", "shank", "depth", "firing_rate"], errors="ignore")
        .sort_index()
    )
    if "kilosort_label" in old.units:
        # A new unit inherits the label of the one that gave it most spikes.
        sources = pd.Series(
            np.repeat(old.units["kilosort_label"].to_numpy(), old.units["n_spikes"])[
                np.argsort(old.spikes, kind="stable")
            ]
        )
        units["kilosort_label"] = sources.groupby(clusters[np.argsort(phy.spikes, kind="stable")]).agg(
            lambda own: own.mode().iloc[0]
        )
    return as_sorting(stream, phy.spikes, clusters, units.assign(**dict(metrics.items())), waveforms)


def import_curation(file: Path, folders: list[Path], inclusion: str | None, jobs: int | None) -> None:
    """Replace the units of the probes that the folders came from. Metrics are measured again, on Phy's traces."""
    with Session(file) as session, working(n_workers(jobs)), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        streams, sortings = streams_of(session), stored_sortings(session)
        for folder in folders:
            with reading(folder, "an export for Phy"):
                marks = json.loads((folder / MARKER).read_bytes())
                if (device := marks["device"]) not in sortings:
                    raise TrialwiseError(f"{folder}: it is from {device}, of which {file} has no units.")
                sortings[device] = _curated(folder, streams[device], sortings[device], marks)
        replace_units(session, list(sortings.values()), inclusion or session.provenance.get("inclusion"), {})
