"""Simulated experiments with known truth: a rig, and networks that learn tasks."""

from typing import TYPE_CHECKING

from trialwise.lazy import on_first_use

if TYPE_CHECKING:
    from .agents.observer import add_tracker as add_tracker
    from .agents.playing import observe as observe
    from .agents.playing import play as play
    from .agents.trackers import Tracker as Tracker
    from .agents.variants import Parameter as Parameter
    from .recordings import synthetic_session as synthetic_session
    from .rig import Rig as Rig
    from .rig import synthetic_rig as synthetic_rig
    from .rig_files import write_bpod as write_bpod
    from .rig_files import write_imec as write_imec
    from .rig_files import write_nidq as write_nidq
    from .rig_files import write_phy as write_phy
    from .rnn.eigenvalues import impose_eigenvalues as impose_eigenvalues
    from .rnn.eigenvalues import mean_leading_eigenvalues as mean_leading_eigenvalues
    from .rnn.keras_model import KerasTrainer as KerasTrainer
    from .rnn.keras_model import LeakyRNN as LeakyRNN
    from .rnn.keras_model import convert_keras as convert_keras
    from .rnn.keras_model import keras_model as keras_model
    from .rnn.network import Network as Network
    from .rnn.network import load_network as load_network
    from .rnn.recording import record as record
    from .rnn.settings import Settings as Settings
    from .rnn.training import train as train
    from .trials import Trials as Trials
    from .trials import generate_trials as generate_trials

_HOMES = {
    "agents.observer": "add_tracker",
    "agents.playing": "observe play",
    "agents.trackers": "Tracker",
    "agents.variants": "Parameter",
    "recordings": "synthetic_session",
    "rig": "Rig synthetic_rig",
    "rig_files": "write_bpod write_imec write_nidq write_phy",
    "rnn.eigenvalues": "impose_eigenvalues mean_leading_eigenvalues",
    "rnn.network": "Network load_network",
    "rnn.keras_model": "KerasTrainer LeakyRNN convert_keras keras_model",
    "rnn.recording": "record",
    "rnn.settings": "Settings",
    "rnn.training": "train",
    "trials": "Trials generate_trials",
}
__all__, __getattr__ = on_first_use(__name__, _HOMES)
