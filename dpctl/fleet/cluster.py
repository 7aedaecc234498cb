"""A real cluster: its nodes, and the DaemonSet's pod on each."""

import contextlib
import re
from collections.abc import Callable, Sequence

from dpctl.errors import DpctlError, NotFound, Unresponsive
from dpctl.fleet.daemonset import DEFAULT_NAMESPACE, NAME, NAME_LABEL, check_namespace
from dpctl.fleet.gather import Fleet
from dpctl.fleet.objects import read_agents, read_messages, read_nodes
from dpctl.fleet.pods import Pods
from dpctl.model.cluster import NodeObject
from dpctl.model.wording import some
from dpctl.subjects.api.read.kubectl import Kubectl, KubectlFailed
from dpctl.subjects.api.read.server import MAX_LIST_BYTES, KubectlServer
from dpctl.subjects.api.refusals import advice_on
from dpctl.subjects.api.requests import node_object

_OURS = f"--selector={NAME_LABEL}={NAME}"
_FAILED_TO_CREATE = f"--field-selector=involvedObject.kind=DaemonSet,involvedObject.name={NAME},reason=FailedCreate"


async def find_fleet(
    kubectl: Kubectl, names: Sequence[str], selector: str | None, namespace: str, prompt: Callable[[str], None]
) -> Fleet:
    """The named nodes, or without names all that `selector` selects."""
    check_namespace(namespace)

    async def get(what: str, *words: str) -> bytes:
        try:
            return (await kubectl.run("get", what, "-o", "json", *words, limit=MAX_LIST_BYTES, prompt=prompt)).data
        except (KubectlFailed, Unresponsive) as error:
            raise DpctlError(
                f"cannot list {what}: {error.cause}",
                advice_on(error.cause) or f"Get `kubectl get {what}` to work first.",
            ) from None

    # One after the other, so that a login plugin asks only once.
    which = [f"--selector={selector}"] if selector else []
    if names:
        which = ["--ignore-not-found", "--", *names]
    listed = read_nodes(await get("nodes", *which))
    nodes = [node for node in map(node_object, listed) if not names or node.name in names]
    if missing := [name for name in names if all(node.name != name for node in nodes)]:
        raise NotFound(f"the cluster has no node {some(missing)}", "`kubectl get nodes` lists those that it has.")
    if not nodes:
        raise NotFound(
            f"no node matches {selector}" if selector else "the cluster has no nodes", "See `kubectl get nodes`."
        )
    agents = read_agents(await get("pods", "--namespace", namespace, _OURS))
    refusals: list[str] = []
    if not agents:
        with contextlib.suppress(DpctlError):
            refusals = read_messages(await get("events", "--namespace", namespace, _FAILED_TO_CREATE))
        if refusals:
            raise _pods_refused(namespace, refusals[-1])
        # Pods elsewhere are never used unasked: anyone who can make a pod can give it this label.
        with contextlib.suppress(DpctlError):
            agents = read_agents(await get("pods", "--all-namespaces", _OURS))
        raise _not_rolled_out(namespace, sorted({agent.namespace for agent in agents}))
    by_node = {agent.node: agent for agent in sorted(agents, key=lambda each: (not each.trouble, not each.leaving))}
    selectors = {frozenset(agent.node_selector.items()) for agent in agents}

    def is_meant(node: NodeObject) -> bool:
        return bool(names) or node.name in by_node or any(each <= node.labels.items() for each in selectors)

    if not (meant := list(filter(is_meant, nodes))):
        raise NotFound("the DaemonSet is on none of these nodes", "Widen its -l in `dpctl manifest`.")
    left_out = [node.name for node in nodes if not is_meant(node)]
    server = KubectlServer(kubectl, meant[0].name if len(meant) == 1 else None, listed)
    pods = Pods(kubectl, namespace, by_node)
    return Fleet(meant, pods.snapshot, left_out, server, pods.run)


def _pods_refused(namespace: str, event: str) -> NotFound:
    cause = f"the DaemonSet in {namespace} cannot make its pods"
    if level := re.search(r'violates PodSecurity "([^"]+)"', event):
        label = f"kubectl label --overwrite namespace {namespace} pod-security.kubernetes.io/enforce=privileged"
        return NotFound(
            f"{cause}: Pod Security enforces {level[1]} there",
            f"Roll it out in a namespace that allows host paths, or allow them in this one with `{label}`.",
        )
    return NotFound(f"{cause}: {event[-300:]}", f"See `kubectl -n {namespace} describe daemonset {NAME}`.")


def _not_rolled_out(namespace: str, others: Sequence[str]) -> NotFound:
    own = "" if namespace == DEFAULT_NAMESPACE else f" -n {namespace}"
    return NotFound(
        f"there is no dpctl pod in the namespace {namespace}",
        f"There are some in {some(others)}; if they are yours, give that with --daemonset-namespace."
        if others
        else f"Roll it out with `dpctl manifest --image IMAGE{own} | kubectl apply -f -`.",
    )
