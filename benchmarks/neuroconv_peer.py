"""NeuroConv at its defaults: python neuroconv_peer.py spikeglx|phy SOURCE OUT.nwb"""

import sys
from datetime import UTC, datetime

kind, source, output = sys.argv[1:]
if kind == "spikeglx":
    from neuroconv.converters import SpikeGLXConverterPipe as Converter
else:
    from neuroconv.datainterfaces import PhySortingInterface as Converter

converter = Converter(folder_path=source)
metadata = converter.get_metadata()
metadata["NWBFile"]["session_start_time"] = datetime(2026, 3, 2, tzinfo=UTC)
metadata["Subject"] = {"subject_id": "m1", "species": "Mus musculus", "sex": "F", "age": "P90D"}
converter.run_conversion(nwbfile_path=output, metadata=metadata, overwrite=True)
