"""Which copies of NVIDIA's toolkit start containers."""

from dpctl.capture import Capture
from dpctl.subjects.nvidia.sources import NVIDIA_HOST
from dpctl.subjects.nvidia.values import NvidiaHost, Toolkit
from dpctl.subjects.runtime.sources import RUNTIME, RUNTIME_PODS


def toolkits_in_use(capture: Capture) -> dict[str, Toolkit]:
    """By handler: the default one, and any that a pod names."""
    toolkits, runtime = (capture[NVIDIA_HOST].value or NvidiaHost()).toolkits, capture[RUNTIME].value
    names = {runtime and runtime.default_handler, *(each.handler for each in capture[RUNTIME_PODS].value or ())}
    return {name: each for name, each in toolkits.items() if name in names}


def toolkit_of(capture: Capture, pod_uid: str) -> Toolkit | None:
    runtime = capture[RUNTIME].value
    handler = next((each.handler for each in capture[RUNTIME_PODS].value or () if each.uid == pod_uid), "")
    return toolkits_in_use(capture).get(handler or (runtime and runtime.default_handler) or "")
