"""Rig logs, SpikeGLX recordings and sorted spikes into NWB."""

from typing import TYPE_CHECKING

from trialwise.lazy import on_first_use

if TYPE_CHECKING:
    from .amending import amend
    from .checking import Finding, check
    from .conversion import Conversion, ConversionError, convert
    from .discovery import Reader
    from .drafting import draft_config
    from .from_python import convert_arrays, convert_spikes
    from .records import Log

__all__ = [
    "Conversion",
    "ConversionError",
    "Finding",
    "Log",
    "Reader",
    "amend",
    "check",
    "convert",
    "convert_arrays",
    "convert_spikes",
    "draft_config",
]
__getattr__ = on_first_use(
    __name__,
    {
        "Conversion": "conversion",
        "ConversionError": "conversion",
        "Finding": "checking",
        "Log": "records",
        "Reader": "discovery",
        "amend": "amending",
        "check": "checking",
        "convert": "conversion",
        "convert_arrays": "from_python",
        "convert_spikes": "from_python",
        "draft_config": "drafting",
    },
)
