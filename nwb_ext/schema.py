"""The pynwb classes of ndx-curriculum, generated from the YAML in `trialwise.spec`."""

from importlib.resources import files

import ndx_structured_behavior  # noqa: F401 - loads the namespace that ours includes
from pynwb import get_class, load_namespaces

from .session import NAMESPACE

load_namespaces(str(files("trialwise.spec") / f"{NAMESPACE}.namespace.yaml"))

NamedArray = get_class("NamedArray", NAMESPACE)
TaskDefinition = get_class("TaskDefinition", NAMESPACE)
TaskTrials = get_class("TaskTrials", NAMESPACE)
Curriculum = get_class("Curriculum", NAMESPACE)
PriorEstimate = get_class("PriorEstimate", NAMESPACE)
NetworkModel = get_class("NetworkModel", NAMESPACE)
RateSeries = get_class("RateSeries", NAMESPACE)
AnalysisResult = get_class("AnalysisResult", NAMESPACE)
Provenance = get_class("Provenance", NAMESPACE)
