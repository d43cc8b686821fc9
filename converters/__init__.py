"""Rig logs, SpikeGLX recordings, sorted spikes and networks into NWB, and NWB out to DANDI."""

from typing import TYPE_CHECKING

from trialwise.lazy import on_first_use

if TYPE_CHECKING:
    from .amending import amend as amend
    from .archive.uploading import Uploaded as Uploaded
    from .archive.uploading import upload as upload
    from .checking import Finding as Finding
    from .checking import check as check
    from .conversion import Conversion as Conversion
    from .conversion import ConversionError as ConversionError
    from .conversion import convert as convert
    from .discovery import Reader as Reader
    from .drafting import draft_config as draft_config
    from .from_python import convert_arrays as convert_arrays
    from .from_python import convert_spikes as convert_spikes
    from .records import Log as Log
    from .sorting.curation import export_phy as export_phy
    from .sorting.pipeline import sort as sort

__all__, __getattr__ = on_first_use(
    __name__,
    {
        "amending": "amend",
        "archive.uploading": "Uploaded upload",
        "checking": "Finding check",
        "conversion": "Conversion ConversionError convert",
        "discovery": "Reader",
        "drafting": "draft_config",
        "from_python": "convert_arrays convert_spikes",
        "records": "Log",
        "sorting.curation": "export_phy",
        "sorting.pipeline": "sort",
    },
)
