"""The options of a network and of its training."""

from typing import Any, Literal

from pydantic import Field

from trialwise.documents import Model, validate
from trialwise.task import Task

#: The member of an .npz file that marks it as a network.
MARK = "trialwise_network"


class Settings(Model):
    """docs/networks.md describes each. A task file can set its own defaults, as tdnms does for the paper's protocol."""

    units: int = Field(128, ge=1, le=4096)
    leak: float = Field(0.2, gt=0, le=1)
    unit_noise: float = Field(0.3, ge=0)
    input_noise: float = Field(0.15, ge=0)
    bin_size: float = Field(0.1, gt=0)
    loss: Literal["mse", "cross_entropy"] = "mse"
    output_penalty: float = Field(0.4, ge=0)
    activity_penalty: float = Field(0, ge=0)
    weight_penalty: float = Field(1e-5, ge=0)
    learning_rate: float = Field(3e-4, gt=0)
    batch_size: int = Field(2, ge=1, le=1024)
    window_trials: int = Field(3, ge=1, le=1000)
    steps_per_block: int = Field(300, ge=1, le=100_000)
    blocks: int = Field(200, ge=1, le=1_000_000)


def settings_for(task: Task, **given: Any) -> Settings:
    """The task file's settings, overridden by those given that are not None."""
    own = validate(Settings, task.network.settings, f"Task {task.name}, network.settings")
    stated = {name: value for name, value in given.items() if value is not None}
    return validate(Settings, own.model_dump() | stated, "Options")
