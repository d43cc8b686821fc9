"""Gains and site geometry of Neuropixels probes, from the fields of a SpikeGLX .meta file."""

import re
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ..records import Probe

Meta = dict[str, str]

# Probes whose imro table gives each channel's gains. Old metas have no type, and are of type 0.
_GAINS_IN_TABLE = {0, 1020, 1030, 1100, 1120, 1121, 1122, 1123, 1200, 1300}
_GAINS_IN_HEADER = 1110
# (largest integer, gain) of the probes that have one fixed gain, for metas that omit them.
_FIXED = {21: (8192, 80), 24: (8192, 80), 2003: (2048, 100), 2013: (2048, 100), 2020: (2048, 100)}
_MORE_THAN_ANY_PROBE = 16_384
_USUAL_PART = {0: "NP1000", 21: "NP2000", 24: "NP2010"}


def _probe_type(meta: Meta) -> int:
    return int(meta.get("imDatPrb_type", 0))


def _table(text: str) -> list[list[str]]:
    """The rows of a table such as `(0,384)(0 0 0 500 250 1)...`, header first."""
    return [re.split(r"[ ,:]+", row.strip()) for row in re.findall(r"\(([^()]*)\)", text)]


def volts_per_bit(meta: Meta, band: str, numbers: np.ndarray) -> np.ndarray:
    """The scale of each saved channel of the `ap` or `lf` band, given its number at acquisition."""
    kind, position = _probe_type(meta), 3 if band == "ap" else 4
    stated_gain = meta.get(f"imChan0{band}Gain")
    gains: np.ndarray | float
    if kind in _GAINS_IN_TABLE:
        largest, gains = 512, np.array([float(row[position]) for row in _table(meta["imroTbl"])[1:]])[numbers]
    elif kind == _GAINS_IN_HEADER:
        largest, gains = 512, float(_table(meta["imroTbl"])[0][position])
    elif kind in _FIXED:
        largest, gains = _FIXED[kind][0], float(stated_gain or _FIXED[kind][1])
    elif stated_gain and "imMaxInt" in meta:
        largest, gains = int(meta["imMaxInt"]), float(stated_gain)
    else:
        raise ValueError(f"probe type {kind} is unknown, and imMaxInt or imChan0{band}Gain is absent")
    return np.full(len(numbers), float(meta["imAiRangeMax"]) / int(meta.get("imMaxInt", largest))) / gains


@lru_cache(maxsize=16)
def _catalogue_sites(part: str, imro: str, option: str | None) -> pd.DataFrame:
    """The site of every acquired channel, by probeinterface's catalogue.

    Its reader takes only a path, and fails on the channel numbers of LF files and on old metas without a
    part number, so it gets a file that holds just the probe's description.
    """
    import probeinterface

    text = f"imDatPrb_pn={part}\n~imroTbl={imro}\nsnsSaveChanSubset=all\nnSavedChans={_MORE_THAN_ANY_PROBE}\n"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "probe.meta"
        path.write_text(text + (f"imProbeOpt={option}\n" if option else ""))
        probe = probeinterface.read_spikeglx(path)
    x, y = probe.contact_positions.T
    shank = probe.shank_ids if probe.get_shank_count() > 1 or probe.contact_ids[0][0] == "s" else 0
    sites = pd.DataFrame({"x": x, "y": y, "shank": shank}).astype({"shank": int})
    if "adc_sample_order" in probe.contact_annotations:
        notes = probe.annotations
        # An ADC serves its channels in turn, with one more turn for LF where the probe has that band.
        turns = notes["num_channels_per_adc"] + (notes["lf_sample_frequency_hz"] > 0)
        sites["inter_sample_shift"] = probe.contact_annotations["adc_sample_order"] / turns
    return sites


def _mapped_sites(meta: Meta, numbers: np.ndarray) -> pd.DataFrame:
    """Sites from snsGeomMap, which lists the saved channels only."""
    header, *rows = _table(meta["snsGeomMap"])
    shank, x, y = np.array(rows, dtype=float)[:, :3].T
    sites = pd.DataFrame({"x": x - x.min() + shank * float(header[2]), "y": y, "shank": shank.astype(int)})
    return sites.set_axis(numbers)


def read_probe(meta: Meta, numbers: np.ndarray) -> Probe:
    """The probe and the sites of the saved channels, in µm from its lowest, leftmost site."""
    kind = _probe_type(meta)
    part = meta.get("imDatPrb_pn") or _USUAL_PART.get(kind, f"NP{kind}")
    try:
        sites = _catalogue_sites(part, meta["imroTbl"], meta.get("imProbeOpt")).iloc[numbers]
    except (KeyError, ValueError):
        if "snsGeomMap" not in meta:
            raise ValueError(
                f"probe {part} is not in probeinterface's catalogue, and snsGeomMap is absent"
            ) from None
        sites = _mapped_sites(meta, numbers)
    model = f"Phase 3A option {meta['imProbeOpt']}" if "imProbeOpt" in meta else part
    return Probe(model, meta.get("imDatPrb_sn") or meta.get("imProbeSN", ""), sites)
