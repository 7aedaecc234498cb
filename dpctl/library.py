"""The names that `import dpctl` offers."""

from dpctl.actions.allocate.trial import Trial, try_allocate
from dpctl.actions.describe import describe_device, describe_pod
from dpctl.actions.diagnose import diagnose_node
from dpctl.actions.fit import predict_fit
from dpctl.actions.history import History, read_history
from dpctl.actions.read import read_node
from dpctl.actions.snapshot import Snapshot, take_snapshot
from dpctl.actions.watch.watch import watch_node
from dpctl.checkpoint.claims import DraState
from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.devices import DeviceCheckpoint, DeviceEntry
from dpctl.checkpoint.files import StateFile, read_state_files
from dpctl.checkpoint.memory import MemoryState
from dpctl.errors import (
    CallFailed,
    ConnectionLost,
    Damaged,
    DpctlError,
    InvalidRequest,
    LimitExceeded,
    NotFound,
    NotListening,
    PermissionDenied,
    ProtocolViolation,
    Refused,
    Unreadable,
    Unresponsive,
)
from dpctl.model.allocation import Allocation, ContainerResponse, DeviceNode, Mount
from dpctl.model.devices import Device, Health, Holder, ListedDevice, Resource
from dpctl.model.events import Event, EventType, Update
from dpctl.model.findings import Diagnosis, Finding
from dpctl.model.fit import Fit, PodFit, Verdict
from dpctl.model.kubelet import Version
from dpctl.model.machine import Machine
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin, PluginState
from dpctl.model.podspec import PodSpec
from dpctl.rpc.kubelet import KubeletClient
from dpctl.rpc.plugin import PluginClient
from dpctl.safety.rules import CallContext
from dpctl.settings import Settings
from dpctl.sim.plugin import DevicePlugin
from dpctl.workload.pods import read_pods

__all__ = [
    "Allocation", "CallContext", "CallFailed", "ConnectionLost", "ContainerResponse", "CpuState", "Damaged", "Device",
    "DeviceCheckpoint", "DeviceEntry", "DeviceNode", "DevicePlugin", "Diagnosis", "DpctlError", "DraState", "Event",
    "EventType", "Finding", "Fit", "Health", "History", "Holder", "InvalidRequest", "KubeletClient", "LimitExceeded",
    "ListedDevice", "Machine", "MemoryState", "Mount", "NodeState", "NotFound", "NotListening", "PermissionDenied",
    "Plugin", "PluginClient", "PluginState", "PodFit", "PodSpec", "ProtocolViolation", "Refused", "Resource",
    "Settings", "Snapshot", "StateFile", "Trial", "Unreadable", "Unresponsive", "Update", "Verdict", "Version",
    "describe_device", "describe_pod",
    "diagnose_node", "predict_fit", "read_history", "read_node", "read_pods", "read_state_files",
    "take_snapshot", "try_allocate", "watch_node",
]  # fmt: skip
