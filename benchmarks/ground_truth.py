"""A generated multi-shank session with known spikes, and the sorting pipeline written directly in SpikeInterface."""

from pathlib import Path

import numpy as np
import pandas as pd
import spikeinterface.core as si
import spikeinterface.preprocessing as steps
from spikeinterface.extractors import read_spikeglx
from spikeinterface.sorters import run_sorter

from trialwise import simulation

RATE, PER_SHANK, MICROVOLTS = 30_000, 24, 0.62 / 2048 / 100 * 1e6
#: Each shank's first unit fires this long after each trial's start.
LATENCY = 0.2


def write_session(folder: Path, seconds: int, n_live: int = 2, n_shanks: int = 3, n_units: int = 6):
    """Write SpikeGLX files and a trial table, and return the live shanks' true sortings. The others hold noise."""
    rng, truths, parts = np.random.default_rng(0), [], []
    starts = np.cumsum(rng.uniform(0.5, 0.8, 2 * seconds)) + 0.5
    starts = starts[starts < seconds - 1]
    places = np.c_[32 * (np.arange(PER_SHANK) % 2), 15 * (np.arange(PER_SHANK) // 2)]
    for shank in range(n_shanks):
        trains = {unit: np.cumsum(0.004 + rng.exponential(0.06, 30 * seconds)) for unit in range(n_units)}
        trains[0] = np.r_[trains[0], (starts[:, None] + LATENCY + [0.005, 0.015, 0.025]).ravel()]
        truth = si.NumpySorting.from_unit_dict(
            {unit: np.sort(own[own < seconds - 0.1] * RATE).astype(int) for unit, own in trains.items()}, RATE
        )
        positions = np.c_[
            rng.uniform(0, 32, n_units), np.linspace(15, 150, n_units), rng.uniform(8, 15, n_units)
        ]
        templates = si.generate_templates(
            places, positions, RATE, 1, 3, seed=shank, unit_params={"alpha": (250.0, 400.0)}
        )
        parts.append(
            si.InjectTemplatesRecording(truth, templates * (shank < n_live), 30, num_samples=seconds * RATE)
        )
        truths.append(truth)

    def blocks():
        for first in range(0, seconds * RATE, RATE):
            traces = np.hstack([part.get_traces(0, first, first + RATE) for part in parts])
            pulses = np.searchsorted(starts, times := (first + np.arange(RATE)) / RATE) > np.searchsorted(
                starts + 0.02, times
            )
            yield np.c_[
                np.round((traces + 8 * rng.standard_normal(traces.shape, np.float32)) / MICROVOLTS),
                64 * pulses,
            ]

    simulation.write_imec(
        folder / "run_g0/run_g0_t0.imec0.ap.bin", blocks(), n_channels=PER_SHANK * n_shanks, n_shanks=n_shanks
    )
    pd.DataFrame({"start_time": starts + 100, "stop_time": starts + 100.45}).to_csv(
        folder / "trials.csv", index=False
    )
    return truths[:n_live]


def sort_directly(folder: Path, work: Path, shanks: list[int], n_jobs: int = 1):
    """Each shank's sorting, from the binary."""
    si.set_global_job_kwargs(n_jobs=n_jobs, pool_engine="thread", chunk_duration="3s", progress_bar=False)
    found = []
    for shank in shanks:
        own = read_spikeglx(folder / "run_g0", stream_id="imec0.ap").split_by("group")[shank]
        own = steps.phase_shift(steps.highpass_filter(own, freq_min=400, dtype="float32"))
        bad, _ = steps.detect_bad_channels(
            own, num_random_chunks=min(int(own.get_total_duration()) + 1, 100), seed=0
        )
        own = steps.astype(steps.common_reference(own.remove_channels(bad)), "int16", round=True).save(
            folder=work / f"clean{shank}"
        )
        si.get_noise_levels(own, return_in_uV=False, random_slices_kwargs={"seed": 0})
        own = steps.correct_motion(
            steps.astype(own, "float32"), preset="kilosort_like", estimate_motion_kwargs={"rigid": True}
        )
        own = steps.astype(own, "int16", round=True).save(folder=work / f"corrected{shank}")
        sorting = run_sorter("kilosort4", own, work / f"sorter{shank}", do_correction=False, do_CAR=False)
        analyzer = si.create_sorting_analyzer(sorting, own)
        analyzer.compute(["random_spikes", "noise_levels", "templates", "spike_amplitudes"])
        analyzer.compute(
            "quality_metrics", metric_names=["presence_ratio", "isi_violation", "amplitude_cutoff", "snr"]
        )
        found.append(sorting)
    return found
