"""The parts of JSON documents that several commands share. Scripts depend on every key."""

from typing import Any, TypeAlias

from dpctl.errors import DpctlError
from dpctl.model.allocation import ContainerResponse
from dpctl.model.devices import Holder
from dpctl.model.findings import Finding
from dpctl.model.node import NodeState
from dpctl.model.pods import Claim

Json: TypeAlias = dict[str, Any]


def document(kind: str, state: NodeState | None, **body: Any) -> Json:
    about = {"node": state.name, "sources": sources(state)} if state else {}
    return {"apiVersion": "dpctl/v1", "kind": kind, **about, **body}


def sources(state: NodeState) -> list[Json]:
    return [{"name": s.name, "ok": s.ok, "error": s.error.cause if s.error else None} for s in state.sources]


def holder(value: Holder) -> Json:
    container = value.container or None
    return {"namespace": value.namespace, "pod": value.pod, "podUID": value.pod_uid, "container": container}


def holders(values: tuple[Holder, ...] | None) -> list[Json] | None:
    return None if values is None else [holder(value) for value in values]


def claim(value: Claim) -> Json:
    devices = [
        {"driver": d.driver, "pool": d.pool, "device": d.device, "shareID": d.share_id, "cdiDevices": d.cdi_devices}
        for d in value.devices
    ]
    return {"namespace": value.namespace, "name": value.name, "className": value.class_name, "devices": devices}


def response(value: ContainerResponse | None) -> Json | None:
    if value is None:
        return None
    return {
        "envs": dict(value.envs),
        "mounts": [
            {"containerPath": m.container_path, "hostPath": m.host_path, "readOnly": m.read_only} for m in value.mounts
        ],
        "devices": [
            {"containerPath": d.container_path, "hostPath": d.host_path, "permissions": d.permissions}
            for d in value.devices
        ],
        "annotations": dict(value.annotations),
        "cdiDevices": value.cdi_devices,
    }


def finding(value: Finding) -> Json:
    return {
        "code": value.code,
        "severity": value.severity,
        "subject": value.subject,
        "message": value.message,
        "evidence": value.evidence,
        "fix": value.whole_fix or None,
        "commands": value.commands,
        "causedBy": value.caused_by and value.caused_by[0],
        "causedBySubject": value.caused_by and value.caused_by[1],
    }


def unanswered(node: str, error: DpctlError) -> Json:
    return {"node": node, "error": error.cause, "fix": error.next_step or None}
