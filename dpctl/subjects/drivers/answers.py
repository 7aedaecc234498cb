"""How a vendor's plugin answers, which decides what the runtime must do."""

from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.model.allocation import ContainerResponse, cdi_names
from dpctl.model.node import NodeState
from dpctl.subjects.drivers.vendor_devices import VendorDevices
from dpctl.subjects.kubelet.sources import POD_FOLDERS, POD_LOGS, checkpoint_entries


class Answer(NamedTuple):
    pod_uid: str
    response: ContainerResponse


def latest_answer(capture: Capture, state: NodeState, devices: VendorDevices) -> Answer | None:
    """Of the saved ones, the one that the next is likeliest to resemble.

    One for a pod that has ended counts only if the plugin has not started anew since.
    """
    logs, folders = capture[POD_LOGS].value or {}, capture[POD_FOLDERS].value or {}
    started = max((each.created or 0 for each in state.plugins if each.resource in devices.resources), default=0)

    def given_at(uid: str) -> float:
        return logs[uid].modified if uid in logs else folders.get(uid, 0)

    answers = [
        Answer(each.pod_uid, each.response)
        for each in checkpoint_entries(capture)
        if each.response and each.resource in devices.resources
        if state.pods[each.pod_uid].active is not False or given_at(each.pod_uid) > started
    ]
    return max(answers, key=lambda each: given_at(each.pod_uid), default=None)


def needs_vendors_runtime(response: ContainerResponse, devices: VendorDevices) -> bool:
    """Whether only that runtime can bring the driver's libraries."""
    return devices.stack.variable in dict(response.envs) and not cdi_names(response)
