"""trialwise: rig logs, recordings and networks in NWB, for labs that study learning."""

from typing import TYPE_CHECKING

from .errors import AlignmentError, TrialwiseError, TrialwiseWarning
from .lazy import on_first_use

if TYPE_CHECKING:
    from .cohort import load_trials
    from .session import Session, open
    from .task import Task, load_task

__version__ = "0.1.0"
__all__ = [
    "AlignmentError",
    "Session",
    "Task",
    "TrialwiseError",
    "TrialwiseWarning",
    "load_task",
    "load_trials",
    "open",
]
_, __getattr__ = on_first_use(
    __name__, {"session": "Session open", "task": "Task load_task", "cohort": "load_trials"}
)
