"""Simulated experiments with known truth."""

from .rig import Rig, synthetic_rig
from .rig_files import write_bpod, write_imec, write_nidq, write_phy

__all__ = ["Rig", "synthetic_rig", "write_bpod", "write_imec", "write_nidq", "write_phy"]
