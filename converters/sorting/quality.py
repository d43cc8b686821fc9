"""Each unit's waveform and metrics, and the rules that include it."""

from typing import Any

import numpy as np
import pandas as pd

from trialwise.errors import TrialwiseError, listing

#: For each preset, the columns that it needs and its rule. An amplitude cutoff is unknown below 500 spikes.
INCLUSION = {
    "bowler": (
        ("presence_ratio", "isi_violations_ratio", "amplitude_cutoff"),
        lambda u: (
            (u["presence_ratio"] >= 0.9) & (u["isi_violations_ratio"] < 0.1) & ~(u["amplitude_cutoff"] >= 0.1)
        ),
    ),
    "noel": (
        ("firing_rate", "kilosort_label", "presence_ratio"),
        lambda u: (u["firing_rate"] > 0.5) & (u["kilosort_label"] == "good") & (u["presence_ratio"] > 0.9),
    ),
    "all": ((), lambda u: pd.Series(True, u.index)),
}


def preset_named(name: str) -> str:
    if name.lower() not in INCLUSION:
        raise TrialwiseError(f"There is no inclusion rule '{name}'. Use one of: {listing(INCLUSION)}.")
    return name.lower()


def included(units: pd.DataFrame, preset: str) -> np.ndarray:
    """A unit that a curator called noise never is."""
    needed, rule = INCLUSION[preset_named(preset)]
    if missing := [name for name in needed if name not in units]:
        raise TrialwiseError(
            f"The rule {preset} needs the units' {listing(missing)}. Use another, or 'trialwise sort'."
        )
    return (rule(units) & (units.get("label", "") != "noise")).to_numpy(bool)


def analyzer_of(samples: np.ndarray, clusters: np.ndarray, recording: Any) -> Any:
    from spikeinterface.core import NumpySorting, create_sorting_analyzer

    sorting = NumpySorting.from_samples_and_labels([samples], [clusters], recording.sampling_frequency)
    analyzer = create_sorting_analyzer(sorting, recording, sparse=True, seed=0)
    analyzer.compute({"random_spikes": {"seed": 0}, "noise_levels": {"random_slices_kwargs": {"seed": 0}}})
    return analyzer


def measured(samples: np.ndarray, clusters: np.ndarray, recording: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """Metrics by cluster id, and the mean waveforms on the peak channels in volts, from SpikeInterface.

    Presence is in bins of a minute, or of a tenth of a recording that is shorter than ten.
    """
    analyzer = analyzer_of(samples, clusters, recording)
    analyzer.compute(["templates", "spike_amplitudes"])
    names = ["presence_ratio", "isi_violation", "amplitude_cutoff", "amplitude_median", "snr"]
    options = {"presence_ratio": {"bin_duration_s": min(60, recording.get_total_duration() / 10)}}
    metrics = (
        analyzer.compute("quality_metrics", metric_names=names, metric_params=options)
        .get_data()
        .astype(float)
    )
    templates = analyzer.get_extension("templates").get_data()
    peaks = np.ptp(templates, axis=1).argmax(axis=1)
    table = metrics.assign(peak_channel=recording.channel_ids[peaks].astype(int))
    return table.set_axis(analyzer.unit_ids.astype(int)), 1e-6 * templates[np.arange(len(peaks)), :, peaks]
