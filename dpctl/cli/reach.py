"""From the options to the nodes that they mean, and to the way in which those are reached."""

import functools
import sys
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dpctl.cli.options import Invocation, Remote
from dpctl.cli.running import until_signalled
from dpctl.errors import InvalidRequest, NotFound, require_linux
from dpctl.fleet.cluster import Cluster
from dpctl.fleet.daemonset import DEFAULT_NAMESPACE
from dpctl.fleet.debug_pod import DEFAULT_IMAGE, DebugPod
from dpctl.fleet.debug_pods import START_TIME
from dpctl.fleet.gather import Fleet, NodeOutcome, gather
from dpctl.model.advice import aim_at_files, aiming_at
from dpctl.model.api import ApiObject, name_of
from dpctl.model.wording import plural, some
from dpctl.render.output import note, show_progress, write_text
from dpctl.render.text import escaped
from dpctl.rpc.connection import DEFAULT_TIMEOUT
from dpctl.settings import Settings
from dpctl.subjects.api.read.kubectl import Kubectl
from dpctl.subjects.smi.sources import SMI

_T = TypeVar("_T")

CONCURRENCY = 32
_BAR = 20


def cluster_of(invocation: Invocation) -> Cluster:
    remote, settings = invocation.remote or Remote(), invocation.settings
    if invocation.scenario:
        require_linux("the demo")
        from dpctl.fleet.demo_jobs import demo_jobs

        return Cluster(demo_jobs().kubectl, _pass_on)
    # On a node where everything hangs, a snapshot waits out a few calls in a row.
    timeout = remote.node_timeout or 10 + 4 * (settings.timeout or DEFAULT_TIMEOUT) + (
        SMI.timeout if settings.smi else 0
    )
    return Cluster(Kubectl(timeout=timeout, context=remote.context, kubeconfig=remote.kubeconfig), _pass_on)


def _pass_on(text: str) -> None:
    write_text(sys.stderr, "\n".join(map(escaped, text.split("\n"))))


@functools.cache
def fleet_of(invocation: Invocation) -> Fleet:
    remote = invocation.remote
    assert remote is not None
    if invocation.scenario:
        require_linux("the demo")
        from dpctl.fleet.demo import demo_fleet

        if remote.selector:
            raise InvalidRequest("the demo's nodes have no labels", "Leave out -l.")
        return demo_fleet(remote.nodes, invocation.settings)
    if remote.saved:
        from dpctl.fleet.saved import find_saved

        saved = until_signalled(find_saved(remote.saved))
        aim_at_files({node: file for node, file in saved.files.items() if isinstance(file, str)})
        return saved.as_fleet(remote.nodes)
    return until_signalled(_real_fleet(cluster_of(invocation), remote))


async def _real_fleet(cluster: Cluster, remote: Remote) -> Fleet:
    listed = await cluster.nodes(remote.nodes, remote.selector)
    if remote.with_pod and (own := await cluster.nodes_of_pod(*remote.with_pod)):
        listed = [each for each in listed if name_of(each) in own]
        if not listed:
            cause = f"{remote.with_pod[0]} is on the node {own[0]}, which is not among those chosen"
            raise NotFound(cause, f"Ask with --node {own[0]}.")
    return await reach(cluster, remote, listed, are_named=bool(remote.nodes))


async def reach(cluster: Cluster, remote: Remote, nodes: Sequence[ApiObject], *, are_named: bool) -> Fleet:
    namespace = remote.daemonset_namespace or DEFAULT_NAMESPACE
    if not remote.debug_pod:
        return await cluster.with_daemon_set(nodes, namespace, are_named=are_named)
    # Its start, two tries at sending dpctl, and the command.
    lifetime = int(START_TIME + 3 * cluster.kubectl.timeout + remote.runs_for)
    env = {f"DPCTL_{name.upper()}": path for name, path in remote.places}
    pod = DebugPod(image=remote.image or DEFAULT_IMAGE, namespace=namespace, lifetime=lifetime, env=env)
    fleet = cluster.with_debug_pods(nodes, pod)

    async def prepare() -> None:
        assert fleet.prepare is not None
        await fleet.prepare()
        where = fleet.nodes[0].name if len(fleet.nodes) == 1 else f"each of {len(fleet.nodes)} nodes"
        note(f"starting a privileged pod on {where}, from {pod.image}, in the namespace {namespace}.")

    return replace(fleet, prepare=prepare)


def ask_each(
    invocation: Invocation,
    fleet: Fleet,
    ask: Callable[[Settings], Coroutine[Any, Any, _T]],
    resources: Sequence[str] | None,
) -> list[NodeOutcome[_T]]:
    """With None for `resources`, no plugin is asked for its list."""
    settings = invocation.settings if resources is not None else replace(invocation.settings, direct=False, socket=None)
    concurrency = (invocation.remote or Remote()).concurrency or CONCURRENCY

    def on_progress(done: int, asking: Sequence[str]) -> None:
        total = len(fleet.nodes)
        bar = f"[{'#' * (_BAR * done // total):<{_BAR}}] " if total > 1 else ""
        show_progress(f"{bar}{done} of {plural(total, 'node')}; waiting for {some(asking)}" if asking else "")

    async def ask_aimed(own: Settings) -> _T:
        with aiming_at(own.node_name):
            return await ask(own)

    async def ask_all() -> list[NodeOutcome[_T]]:
        if fleet.prepare:
            await fleet.prepare()
        return await gather(
            fleet, ask_aimed, settings, resources=resources or (), concurrency=concurrency, on_progress=on_progress
        )

    try:
        return until_signalled(ask_all())
    finally:
        show_progress("")
