"""Rates of units, the signals beside them, and the model of a simulated subject."""

import json
from typing import Any

import numpy as np
import pandas as pd
from hdmf.common import DynamicTableRegion
from pynwb import NWBFile, TimeSeries

from trialwise.columns import nwb_name, to_table
from trialwise.schema import NamedArray, NetworkModel, RateSeries

from ..records import Rates, Simulated
from .behavior import timing_of
from .context import processing_module

_UNITS = {"region": "The brain region.", "layer": "The layer of the network."}
_HISTORY = {
    "block": "The blocks trained so far.",
    "stage": "The stage of this block.",
    "mse": "The mean squared error after it, on validation trials of that stage.",
}


def _units(name: str, rates: Rates | None) -> Any:
    return to_table(name, "One row per unit.", rates.units if rates else pd.DataFrame(), _UNITS)


def add_simulated(nwbfile: NWBFile, model: Simulated, rates: Rates | None) -> Any:
    """Returns the table of the model's units, if it has any."""
    units = _units("model_units", rates) if rates else None
    curve = model.history
    weights = [
        NamedArray(
            name=nwb_name(name, ("model_units", "training_history")), data=np.atleast_1d(values), axes=axes
        )
        for name, (values, axes) in model.weights.items()
    ]
    nwbfile.add_lab_meta_data(
        NetworkModel(
            architecture=model.architecture,
            hyperparameters=json.dumps(model.hyperparameters, default=str),
            seed=model.seed,
            named_arrays=weights or None,
            model_units=units,
            training_history=to_table("training_history", "The learning curve.", curve, _HISTORY)
            if len(curve)
            else None,
        )
    )
    return units


def add_rates(nwbfile: NWBFile, rates: Rates, units: Any) -> None:
    """`units` is the table that describes them, where the file has one already."""
    if units is None:
        units = _units("rate_units", rates)
        processing_module(nwbfile, "ecephys", "The units of the rate series.").add(units)
    timing = timing_of(rates.times, rates.duration)
    rows = DynamicTableRegion(
        name="units", description="Its columns.", data=np.arange(len(units)), table=units
    )
    series = RateSeries(
        name="rates",
        description="The activity of every unit.",
        data=rates.values,
        unit=rates.unit,
        conversion=rates.scale,
        sample_duration=float(rates.duration),
        units=rows,
        **timing,
    )
    nwbfile.add_acquisition(series)
    for name, (values, description) in rates.signals.items():
        signal = TimeSeries(
            name=name,
            description=description,
            data=values,
            unit="a.u.",
            **(timing if "rate" in timing else {"timestamps": series}),
        )
        (nwbfile.add_acquisition if name == "outputs" else nwbfile.add_stimulus)(signal)
