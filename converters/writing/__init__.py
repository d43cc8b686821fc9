"""The one writer: records on the session's clock, into NWB through pynwb."""
