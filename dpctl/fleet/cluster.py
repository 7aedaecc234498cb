"""A real cluster: its nodes, and how dpctl comes to run on each."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from dpctl.errors import DpctlError, NotFound, Unresponsive
from dpctl.fleet.daemonset import DEFAULT_NAMESPACE, NAME, NAME_LABEL, check_image, check_namespace
from dpctl.fleet.debug_pod import DebugPod
from dpctl.fleet.debug_pods import DebugPods
from dpctl.fleet.gather import Fleet
from dpctl.fleet.objects import Agent, read_agent, read_node
from dpctl.fleet.pods import Pods, agent_on
from dpctl.model.api import ApiKind, ApiObject, at, name_of
from dpctl.model.cluster import NodeObject
from dpctl.model.wording import some
from dpctl.subjects.api.read.kubectl import Kubectl, KubectlFailed
from dpctl.subjects.api.read.lists import get_items
from dpctl.subjects.api.read.server import KubectlServer
from dpctl.subjects.api.refusals import advice_on
from dpctl.subjects.api.requests import node_object
from dpctl.text.api_objects import trimmed

_T = TypeVar("_T")

# The labels of nodes that have no machine behind them.
_VIRTUAL = {"type": "virtual-kubelet", "eks.amazonaws.com/compute-type": "fargate"}
_OURS = f"--selector={NAME_LABEL}={NAME}"
_FAILED_TO_CREATE = f"--field-selector=involvedObject.kind=DaemonSet,involvedObject.name={NAME},reason=FailedCreate"


class Cluster:
    """Its lists come one after the other, so that a login plugin asks only once. `prompt` shows what that says."""

    def __init__(self, kubectl: Kubectl, prompt: Callable[[str], None]) -> None:
        self.kubectl, self._prompt = kubectl, prompt

    async def get(self, what: str, keep: Callable[[Any], _T], *words: str) -> list[_T]:
        try:
            return await get_items(self.kubectl, what, keep, *words, prompt=self._prompt)
        except (KubectlFailed, Unresponsive) as error:
            raise DpctlError(
                f"cannot list {what}: {error.cause}",
                advice_on(error.cause) or f"Get `kubectl get {what}` to work first.",
            ) from None

    async def nodes(self, names: Sequence[str], selector: str | None) -> list[ApiObject]:
        """The named ones, or without names all that `selector` selects."""
        which = [f"--selector={selector}"] if selector else []
        if names:
            which = ["--ignore-not-found", "--", *names]
        nodes = [each for each in await self.get("nodes", read_node, *which) if not names or name_of(each) in names]
        if missing := [name for name in names if name not in map(name_of, nodes)]:
            raise NotFound(f"the cluster has no node {some(missing)}", "`kubectl get nodes` lists those that it has.")
        if not nodes:
            raise NotFound(
                f"no node matches {selector}" if selector else "the cluster has no nodes", "See `kubectl get nodes`."
            )
        return nodes

    async def nodes_of_pod(self, name: str, namespace: str | None) -> list[str]:
        """Empty unless the API server knows such pods, and each has a node."""
        own_namespace, _, name = name.strip().removeprefix("pod/").removeprefix("pods/").rpartition("/")
        where = f"--namespace={own_namespace or namespace}" if own_namespace or namespace else "--all-namespaces"
        with contextlib.suppress(DpctlError):
            pods = await self.get(
                "pods", partial(trimmed, ApiKind.PODS), where, f"--field-selector=metadata.name={name}"
            )
            nodes = [at(each, "spec.nodeName") for each in pods if name_of(each) == name]
            return nodes if all(nodes) else []
        return []

    async def with_daemon_set(self, listed: Sequence[ApiObject], namespace: str, *, are_named: bool) -> Fleet:
        check_namespace(namespace)
        agents = await self._agents(namespace)
        by_node = {each.node: each for each in sorted(agents, key=lambda each: (not each.trouble, not each.leaving))}
        selectors = {frozenset(agent.node_selector.items()) for agent in agents}

        def is_meant(node: NodeObject) -> bool:
            return are_named or node.name in by_node or any(each <= node.labels.items() for each in selectors)

        pods = Pods(self.kubectl, partial(agent_on, by_node, namespace))
        fleet = self._fleet(listed, pods, is_meant, "the DaemonSet does not select them")
        if not fleet.nodes:
            raise NotFound(
                "the DaemonSet is on none of these nodes", "Add --debug-pod, or widen its -l in `dpctl manifest`."
            )
        return fleet

    def with_debug_pods(self, listed: Sequence[ApiObject], pod: DebugPod) -> Fleet:
        check_namespace(pod.namespace)
        check_image(pod.image)
        debug_pods = DebugPods(self.kubectl, pod)
        fleet = self._fleet(listed, Pods(self.kubectl, debug_pods.place_on), _runs_linux, "they are no Linux machines")
        if not fleet.nodes:
            raise NotFound(f"{some(fleet.left_out)}: no Linux machine, so dpctl cannot run there", "Give another node.")
        return replace(fleet, prepare=partial(debug_pods.prepare, fleet.nodes[0]))

    def _fleet(
        self, listed: Sequence[ApiObject], pods: Pods, is_meant: Callable[[NodeObject], bool], why: str
    ) -> Fleet:
        nodes = list(map(node_object, listed))
        meant, left_out = list(filter(is_meant, nodes)), [node.name for node in nodes if not is_meant(node)]
        server = KubectlServer(self.kubectl, meant[0].name if len(meant) == 1 else None, listed)
        return Fleet(meant, pods.snapshot, left_out, why, server, pods.run)

    async def _agents(self, namespace: str) -> list[Agent]:
        if agents := await self.get("pods", read_agent, "--namespace", namespace, _OURS):
            return agents
        refusals: list[str] = []
        with contextlib.suppress(DpctlError):
            refusals = await self.get(
                "events", lambda event: str(event["message"]), "--namespace", namespace, _FAILED_TO_CREATE
            )
        if refusals:
            raise _pods_refused(namespace, refusals[-1])
        # Pods elsewhere are never used unasked: anyone who can make a pod can give it this label.
        with contextlib.suppress(DpctlError):
            agents = await self.get("pods", read_agent, "--all-namespaces", _OURS)
        raise _not_rolled_out(namespace, sorted({agent.namespace for agent in agents}))


def _runs_linux(node: NodeObject) -> bool:
    is_virtual = any(node.labels.get(key) == value for key, value in _VIRTUAL.items())
    return node.labels.get("kubernetes.io/os", "linux") == "linux" and not is_virtual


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
    lasting = f"Or roll out the DaemonSet with `dpctl manifest --image IMAGE{own} | kubectl apply -f -`."
    if others:
        lasting = f"There are some in {some(others)}; if they are yours, give that with --daemonset-namespace."
    return NotFound(
        f"there is no dpctl pod in the namespace {namespace}",
        f"Add --debug-pod, which starts a privileged pod for this one question. {lasting}",
    )
