"""From raw traces to curated units, with SpikeInterface."""
