"""What a node tells of a job's pod. It is small, as the node's snapshot is not kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.jobs.job import Member
from dpctl.jobs.traits import node_traits
from dpctl.judge.concerning import concerning_pod
from dpctl.model.advice import aimed
from dpctl.model.api import at, label_of
from dpctl.model.coverage import Coverage
from dpctl.model.events import Event
from dpctl.model.faults import EarlierLogs, LoggedFault
from dpctl.model.findings import Diagnosis, Finding
from dpctl.model.hardware import Physical
from dpctl.model.node import NodeState
from dpctl.model.runtime import ContainerLog
from dpctl.node.describe_pod import FoundPod
from dpctl.node.pod_history import faults_in_its_life, held_devices
from dpctl.subjects.kernel_log.devices import is_for_pods
from dpctl.subjects.kernel_log.sources import EARLIER_LOGS, KERNEL_LOG


class Hit(NamedTuple):
    """A fault on a device of the pod, in its life."""

    fault: LoggedFault
    # Such as "GPU 5".
    device: str
    # False if the kubelet has forgotten which devices the pod had.
    is_sure: bool


class Account(NamedTuple):
    # Those that concern it, each with the node's name.
    findings: Sequence[Finding]
    coverage: Coverage
    hits: Sequence[Hit]
    # From when on the node has the kernel's lines. None if they were not read.
    log_begins: float | None
    traits: Mapping[str, float | str]
    # By container. Only one pod's on each node are read.
    logs: Mapping[str, ContainerLog] = {}


def account_of(
    member: Member, capture: Capture, state: NodeState, diagnosis: Diagnosis, *, spans_nodes: bool
) -> Account:
    item, physicals = member.item, state.hardware.physicals
    pod = FoundPod(at(item, "metadata.namespace", ""), member.name, at(item, "metadata.uid"), item=item)
    own = [physicals[name] for name in sorted(held_devices(capture, state, pod)) if name in physicals]
    adapters = [each for each in own if each.host and each.host.is_rdma] if spans_nodes else []
    # A shared plugin's IDs name no port, and a pod in the host's network needs no plugin.
    if spans_nodes and not adapters and member.computes and (member.rdma_devices or at(item, "spec.hostNetwork")):
        adapters = [each for each in physicals.values() if each.ports and is_for_pods(each)]
    faults = faults_in_its_life(capture, state, pod, {each.name for each in adapters})
    log, earlier = capture[KERNEL_LOG].value, capture[EARLIER_LOGS].value or EarlierLogs()
    concerning = concerning_pod(diagnosis, state, label_of(item), also={each.name for each in (*own, *adapters)})
    lacks_gpudirect = [each for each in diagnosis.findings if each.code == "gpudirect-missing" and adapters]
    return Account(
        [_on_node(each, state.name) for each in (*concerning.findings, *lacks_gpudirect)],
        diagnosis.coverage,
        list(_hits(faults.events or (), physicals, is_sure=not faults.is_grant_forgotten)),
        min(log.begins, earlier.begins or log.begins) if log else None,
        node_traits(capture, state, pod.label, own, adapters, has_gpudirect=not lacks_gpudirect),
    )


def _hits(events: Sequence[Event], physicals: Mapping[str, Physical], *, is_sure: bool) -> Iterator[Hit]:
    for event in events:
        if event.fault and event.fault.is_graded:
            physical = physicals.get(event.physical or "")
            yield Hit(
                event.fault,
                physical.label.partition(" (")[0] if physical else event.fault.address or "devices",
                is_sure,
            )


def _on_node(finding: Finding, node: str) -> Finding:
    return replace(
        finding,
        subject=f"{node}/{finding.subject}",
        message=f"on {node}, {finding.message}",
        fix=aimed(finding.fix, node),
        evidence=tuple(aimed(each, node) for each in finding.evidence),
        caused_by=finding.caused_by and (finding.caused_by[0], f"{node}/{finding.caused_by[1]}"),
    )
