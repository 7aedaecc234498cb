"""The GPU Operator's pods on a node."""

import re

from dpctl.capture import Capture
from dpctl.model.runtime import RuntimePod
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.vendors.nvidia import NVIDIA

DRIVER_CONTAINERS = ("k8s-driver-manager", "nvidia-driver-ctr")
DRIVER_POD, TOOLKIT_POD = r"nvidia-(?:gpu-)?driver-(?!installer)", "nvidia-container-toolkit-"
TOOLKIT_CONTAINER = "nvidia-container-toolkit-ctr"
# A redacted snapshot has only these names, and a pod whose image cannot be pulled only its own.
_CONTAINERS = (*DRIVER_CONTAINERS, TOOLKIT_CONTAINER, "driver-validation", "nvidia-operator-validator")
_PODS = re.compile(f"{DRIVER_POD}|{TOOLKIT_POD}|nvidia-operator-validator-")


def operator_pods(capture: Capture) -> list[RuntimePod]:
    return [
        pod
        for pod in capture[RUNTIME_PODS].value or ()
        if pod.is_ready and pod.serves == NVIDIA.name
        if _PODS.match(pod.name) or any(each.name in _CONTAINERS for each in pod.containers)
    ]
