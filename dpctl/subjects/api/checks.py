"""Where the Node object, which the scheduler goes by, says less of the node than the node does."""

from collections.abc import Iterator

from dpctl.judge import needs
from dpctl.judge.case import KUBELET, Case
from dpctl.judge.entry import ERROR, Fault, Skipped, code, need
from dpctl.model.api import ApiKind, ready_condition
from dpctl.node.accounts import accounts
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kubelet.sources import kubelet_status

# In seconds. The kubelet reports a change within 10, and tries again if the API server is slow.
_USUAL_LAG = 30


@need()
def _node_object(case: Case) -> Iterator[Skipped]:
    api = api_objects(case.capture)
    if case.capture.node_object is None:
        why = api.why_not(ApiKind.NODES) or "the API server has no such Node"
        yield Skipped(why, expected=True)  # a list that failed is said by itself


@code(
    "node-not-ready",
    ERROR,
    means="The Node is NotReady, so no pod is scheduled onto it and its pods will be evicted. Only `--api` or `--node`"
    " shows this.",
    remedy="Mend what the finding quotes from the Node's conditions.",
    rank=35,
    needs=[_node_object],
    causes=["kubelet-down", "kubelet-unresponsive"],
)
def node_not_ready(case: Case) -> Iterator[Fault]:
    node = case.capture.node_object
    if node is None or node.ready:
        return
    conditions = map(ready_condition, api_objects(case.capture).of(ApiKind.NODES) or ())
    said = (each.get("message") or each.get("reason") for each in conditions)
    evidence = [f"its condition says: {each}" for each in said if each]
    message = "the Node is NotReady, so no pod is scheduled onto it"
    yield Fault(KUBELET, message, evidence, f"See `kubectl describe node {node.name}`, and `journalctl -u kubelet`.")


@code(
    "node-offers-fewer",
    ERROR,
    means="For over 30 s, the Node has offered the scheduler fewer devices than the kubelet counts as healthy. Only "
    "`--api` or `--node` shows this.",
    remedy="See in the kubelet's log why it cannot update the Node's status, and whether a webhook or a controller "
    "rewrites that.",
    rank=185,
    needs=[_node_object, needs.kubelets_answers],
    uses=[needs.sockets],
    causes=["node-not-ready", "kubelet-down", "kubelet-unresponsive"],
)
def node_offers_fewer(case: Case) -> Iterator[Fault | Skipped]:
    capture, status = case.capture, kubelet_status(case.capture)
    if (node := capture.node_object) is None or not node.allocatable:
        return
    listed_at = capture.taken - case.settings.node_object_age
    for resource in case.kubelets_resources():
        counted = len(accounts(capture)[resource.label].healthy) if resource.direct else resource.allocatable or 0
        if not resource.connected or (offered := node.allocatable.get(resource.label, 0)) >= counted:
            continue
        # The kubelet writes its checkpoint at every change of a plugin's list.
        changes = [
            status.started,
            status.checkpoint_written,
            *(each.created for each in case.plugins_of(resource.name)),
        ]
        message = f"the Node offers {offered} {resource.label}, although the kubelet counts {counted} as healthy"
        if listed_at - max(filter(None, changes), default=0) < _USUAL_LAG:
            yield Skipped(f"{message}, which is normal for {_USUAL_LAG} s after a change", expected=True)
            continue
        fix = "See `journalctl -u kubelet` for why it cannot update the Node, or what else rewrites its status."
        evidence = ["the scheduler goes by the Node, so it leaves the other devices idle"]
        yield Fault(resource.label, message, evidence, fix, about=[KUBELET])
