"""Inspect a Kubernetes node's devices from Python, under the same safety rules as the commands."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dpctl.checkpoint.claims import DraState
    from dpctl.checkpoint.cpus import CpuState
    from dpctl.checkpoint.devices import DeviceCheckpoint, DeviceEntry
    from dpctl.checkpoint.files import StateFile, read_state_files
    from dpctl.checkpoint.memory import MemoryState
    from dpctl.doctor.diagnose import diagnose_node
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
    from dpctl.model.allocation import Allocation, ContainerResponse, DeviceNode, Finding, Mount
    from dpctl.model.devices import Device, Health, Holder, ListedDevice, Resource
    from dpctl.model.diagnosis import Diagnosis
    from dpctl.model.events import Event, EventType
    from dpctl.model.fit import Fit, PodFit, Verdict
    from dpctl.model.kubelet import Version
    from dpctl.model.machine import Machine
    from dpctl.model.node import NodeState
    from dpctl.model.plugins import Plugin, PluginState
    from dpctl.model.podspec import PodSpec
    from dpctl.node.fit import predict_fit
    from dpctl.node.read import read_node
    from dpctl.node.settings import Settings
    from dpctl.node.snapshot.taking import Snapshot, take_snapshot
    from dpctl.node.trial import Trial, try_allocate
    from dpctl.node.watch import Update, watch_node
    from dpctl.rpc.kubelet import KubeletClient
    from dpctl.rpc.plugin import CallContext, PluginClient
    from dpctl.sim.plugin import DevicePlugin
    from dpctl.workload.pods import read_pods

# Loaded on first use, so that each command imports only what it needs.
_MODULES = (
    "errors",
    "model.allocation",
    "model.devices",
    "model.diagnosis",
    "model.events",
    "model.fit",
    "model.kubelet",
    "model.machine",
    "model.node",
    "model.plugins",
    "model.podspec",
    "node.settings",
    "workload.pods",
    "checkpoint.devices",
    "checkpoint.files",
    "rpc.plugin",
    "rpc.kubelet",
    "sim.plugin",
    "node.read",
    "node.trial",
    "node.watch",
    "node.fit",
    "node.snapshot.taking",
    "doctor.diagnose",
)

__all__ = [
    "Allocation", "CallContext", "CallFailed", "ConnectionLost", "ContainerResponse", "CpuState", "Damaged", "Device",
    "DeviceCheckpoint", "DeviceEntry", "DeviceNode", "DevicePlugin", "Diagnosis", "DpctlError", "DraState", "Event",
    "EventType", "Finding", "Fit", "Health", "Holder", "InvalidRequest", "KubeletClient", "LimitExceeded",
    "ListedDevice", "Machine", "MemoryState", "Mount", "NodeState", "NotFound", "NotListening", "PermissionDenied",
    "Plugin", "PluginClient", "PluginState", "PodFit", "PodSpec", "ProtocolViolation", "Refused", "Resource",
    "Settings", "Snapshot", "StateFile", "Trial", "Unreadable", "Unresponsive", "Update", "Verdict", "Version",
    "diagnose_node", "predict_fit", "read_node", "read_pods", "read_state_files", "take_snapshot", "try_allocate",
    "watch_node",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module in _MODULES if name in __all__ else ():
            if value := getattr(import_module(f"dpctl.{module}"), name, None):
                return value
        raise AttributeError(f"module 'dpctl' has no attribute {name!r}")
