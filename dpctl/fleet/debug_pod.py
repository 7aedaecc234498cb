"""The pod of --debug-pod as an object: what is asked for, and what its status says. docs/fleet.md explains it."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from datetime import datetime
from typing import Any

from dpctl.errors import DpctlError, NotFound, PermissionDenied
from dpctl.fleet import loader
from dpctl.fleet.daemonset import HOST, NAME, NAME_LABEL, literal
from dpctl.model.api import ApiObject, at, has_ended, name_of, seconds_between
from dpctl.model.frozen import frozen
from dpctl.model.wording import shortened
from dpctl.subjects.api.refusals import advice_on

DEFAULT_IMAGE = "python:3.13-slim"
# Not the DaemonSet's name, or that would adopt the pod.
DEBUG_NAME = "dpctl-debug"
FOLDER = "/dpctl"
OVER_SSH = "Run `dpctl doctor` on the node itself: dpctl.pyz needs only Python there."
WITH_PYTHON = f"Give --image one with Python 3.11 or later, such as {DEFAULT_IMAGE}."
# In seconds: how long the pod waits for its next command, and by when a run has read why its pod ended.
_IDLE, _READ_BY = 30, 15
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_START_ERRORS = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError", "StartError")


@frozen
class DebugPod:
    _: KW_ONLY
    image: str
    namespace: str
    # In seconds, after which the kubelet ends it whatever it does.
    lifetime: int
    # By their names, variables for dpctl.
    env: Mapping[str, str] = field(default_factory=dict)

    def manifest(self, name: str, node: str) -> dict[str, Any]:
        # Or else NVIDIA's runtime, where it is the default, would try to give it GPUs.
        env = {"NVIDIA_VISIBLE_DEVICES": "void", "DPCTL_HOST_ROOT": HOST, "DPCTL_NODE_NAME": node, **self.env}
        container = {
            "name": NAME,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["python3", "-Ic", inspect.getsource(loader), "wait", FOLDER, str(_IDLE)],
            "env": [{"name": key, "value": literal(value)} for key, value in env.items()],
            # Zero is stated, as a LimitRange would fill in a request that a full node refuses.
            "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "1", "memory": "512Mi"}},
            "securityContext": {"privileged": True, "runAsUser": 0},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                # Without propagation, this pod would keep other pods' volumes mounted after they have gone.
                {"name": "host", "mountPath": HOST, "readOnly": True, "mountPropagation": "HostToContainer"},
                {"name": "program", "mountPath": FOLDER},
            ],
        }
        spec = {
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": self.lifetime,
            "terminationGracePeriodSeconds": 0,
            "hostPID": True,
            "hostNetwork": True,  # so that it needs no CNI
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
            "volumes": [
                {"name": "host", "hostPath": {"path": "/"}},
                {"name": "program", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}},  # the disk may be full
            ],
        }
        metadata = {"name": name, "namespace": self.namespace, "labels": {NAME_LABEL: DEBUG_NAME}}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def refusal(self, cause: str) -> DpctlError:
        """From kubectl's words. Without the pod's name, so that nodes which fail alike share a line."""
        if level := re.search(r'violates PodSecurity "(\w+)', cause):
            return PermissionDenied(
                f"Pod Security enforces {level[1]} in the namespace {self.namespace}, and the pod is privileged",
                "Give --daemonset-namespace a namespace that allows privileged pods, as kube-system mostly does.",
            )
        reason = re.sub(rf'^.*?error when creating "STDIN": |pods "{DEBUG_NAME}-\w+" is forbidden: ', "", cause)
        return DpctlError(
            f"cannot create a pod in the namespace {self.namespace}: {reason}",
            advice_on(cause) or "Give --daemonset-namespace a namespace that allows privileged pods.",
        )

    def failure(self, pod: ApiObject) -> DpctlError | None:
        """Why it will never run."""
        state = _state(pod)
        said = state.get("waiting") or state.get("terminated") or {}
        reason, message = said.get("reason"), shortened(" ".join(said.get("message", "").split()), 300)
        if reason in _PULL_ERRORS:
            return NotFound(
                f"it cannot pull the image {self.image}: {message or reason}",
                "Give --image, or DPCTL_IMAGE, any image with Python 3.11 or later that the node has or can pull.",
            )
        if "executable file not found" in message:
            return NotFound(f"the image {self.image} has no python3", WITH_PYTHON)
        if refused := at(pod, "status.reason"):
            cause = f"its kubelet refused the pod ({refused}): {shortened(at(pod, 'status.message', ''), 300)}"
            return DpctlError(cause.rstrip(". "), f"Only a pod that can preempt others would get in. {OVER_SSH}")
        if reason in _START_ERRORS:
            return DpctlError(f"its runtime cannot start the pod: {message or reason}", OVER_SSH)
        if "terminated" in state or has_ended(pod):
            return DpctlError(f"python3 ended at once in the image {self.image}: {message or reason}", WITH_PYTHON)
        return None


def is_running(pod: ApiObject) -> bool:
    return "running" in _state(pod)


def is_taken_up(pod: ApiObject) -> bool:
    """By its kubelet."""
    return bool(at(pod, "status.containerStatuses"))


def is_abandoned(pod: ApiObject, servers_time: str) -> bool:
    """Whether no run can be using it. With its kubelet down, a pod outlasts its deadline without ending."""
    age = seconds_between(at(pod, "metadata.creationTimestamp"), datetime.fromisoformat(servers_time).timestamp()) or 0
    is_overdue = age > at(pod, "spec.activeDeadlineSeconds", age) + _READ_BY
    return name_of(pod).startswith(f"{DEBUG_NAME}-") and (is_overdue or (has_ended(pod) and age > _READ_BY))


def _state(pod: ApiObject) -> ApiObject:
    return next((each.get("state", {}) for each in at(pod, "status.containerStatuses", ())), {})
