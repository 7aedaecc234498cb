"""The JSON of `fit`."""

from dpctl.model.fit import ChangePolicy, ContainerFit, FinishPods, Fit, Merge, PodFit, Remedy
from dpctl.model.node import NodeState
from dpctl.render import documents
from dpctl.render.claim_fit import request_document
from dpctl.render.documents import Json
from dpctl.render.fit import remedy_text


def fit_document(state: NodeState, fit: Fit) -> Json:
    return documents.document(
        "FitList",
        state,
        kubeletVersion=str(fit.version),
        policy=fit.config.topology_policy,
        scope=fit.config.topology_scope,
        cpuPolicy=fit.config.cpu_policy,
        memoryPolicy=fit.config.memory_policy,
        pods=[pod_fit_document(pod) for pod in fit.pods],
        findings=[documents.finding(finding) for finding in fit.findings],
    )


def pod_fit_document(fit: PodFit) -> Json:
    return {
        "name": fit.pod.name,
        "namespace": fit.pod.namespace,
        "kind": fit.pod.kind,
        "qos": fit.qos,
        "verdict": fit.verdict,
        "reason": fit.reason,
        "message": fit.message,
        "cause": fit.cause,
        "obstacles": fit.obstacles,
        "wouldRun": fit.would_run,
        "copies": fit.copies,
        "preempts": [each.pod_label for each in fit.preempts],
        "refusedBy": fit.refused_by,
        "scheduler": None if fit.scheduler is None else [each._asdict() for each in fit.scheduler],
        "claims": [request_document(each) for each in fit.claims],
        "containers": [_container(container) for container in fit.containers],
        "needs": [
            {
                "resource": need.resource,
                "amount": need.amount,
                "free": need.free,
                "numaNodes": [{"id": node, "free": free} for node, free in need.free_by_node.items()],
            }
            for need in fit.needs
        ],
        "remedies": [_remedy(remedy, several=len(fit.containers) > 1) for remedy in fit.remedies],
        "merges": [_merge(merge) for merge in fit.merges],
        "findings": [documents.finding(finding) for finding in fit.findings],
    }


def _container(fit: ContainerFit) -> Json:
    devices = []
    for picks in zip(*(grant.devices for grant in fit.grants), strict=True):
        first = picks[0]
        devices.append(
            {
                "resource": first.resource,
                "count": len(first.ids),
                "numa": sorted({node for pick in picks for node in pick.numa}) if fit.exhaustive else None,
                "forced": fit.exhaustive and all(pick.forced and pick.numa == first.numa for pick in picks),
                "deviceIDs": first.ids
                if fit.exhaustive and {*picks} == {first} and first.chosen_by != "arbitrary"
                else None,
            }
        )
    return {
        "name": fit.name,
        "role": fit.role,
        "numa": fit.certain(lambda grant: grant.numa),
        "possibleNUMA": sorted({grant.numa for grant in fit.grants if grant.numa}),
        "preferred": fit.certain(lambda grant: grant.preferred if grant.numa else None),
        "cpus": fit.certain(lambda grant: grant.cpus),
        "memoryNUMA": fit.certain(lambda grant: grant.memory_numa),
        "devices": devices,
    }


def _remedy(remedy: Remedy, *, several: bool) -> Json:
    text = {"message": remedy_text(remedy, several=several)}
    if isinstance(remedy, ChangePolicy):
        return {"type": "change-policy", **text, "policy": remedy.policy, "scope": remedy.scope}
    if isinstance(remedy, FinishPods):
        pods = [{"namespace": pod.namespace, "pod": pod.pod, "podUID": pod.pod_uid} for pod in remedy.pods]
        return {"type": "finish-pods", **text, "pods": pods, "fewest": remedy.fewest}
    return {"type": "request-less", **text, "limits": dict(remedy.limits)}


def _merge(merge: Merge) -> Json:
    hints = [{"resource": each.resource, "preferred": each.preferred, "others": each.others} for each in merge.hints]
    return {"container": merge.container, "hints": hints, "numa": merge.numa, "preferred": merge.preferred}
