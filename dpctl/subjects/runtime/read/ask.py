"""Finds the runtime's socket, and asks it."""

import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.errors import CallFailed, DpctlError, LeftOut, NotFound, NotServed, Unreadable
from dpctl.files import names_if_readable
from dpctl.model.distributions import DISTRIBUTIONS, RUNTIME_SOCKETS
from dpctl.model.runtime import CRI_O, Runtime, RuntimeContainer, RuntimePod
from dpctl.reading.host import Host
from dpctl.reading.source import Look
from dpctl.rpc.runtime import RuntimeClient
from dpctl.subjects.kubelet.sources import KUBELET_CONFIG
from dpctl.subjects.runtime.in_force import with_told_settings
from dpctl.vendors.known import vendor_served_by

_MOUNT_IT = (
    "Make dpctl's DaemonSet again with `dpctl manifest`, and give --mount that socket's folder if it is unusual."
)
# In seconds. The kubelet tries a refused container again at least this often.
_LONGEST_PAUSE = 360


async def read_runtime(look: Look) -> Runtime:
    socket, started = await look.in_thread(lambda: _find_socket(look.host, look.capture))
    async with _client(look, socket) as client:
        name, version, settings = await client.version_and_settings()
        runtime = Runtime(name[:100], version[:100], socket, client.process.pid if client.process else None, started)
    runtime = with_told_settings(runtime, settings)
    if runtime.name == CRI_O and runtime.handlers is None:
        from dpctl.subjects.runtime.read.files import with_crio_files

        return await look.in_thread(lambda: with_crio_files(look.host, runtime))
    return runtime


async def read_runtime_pods(look: Look, runtime: Runtime) -> tuple[RuntimePod, ...]:
    async with _client(look, runtime.socket) as client:
        pods = [replace(each, serves=vendor_served_by(each.name)) for each in await client.pods()]
    return await look.in_thread(lambda: tuple(_with_refusals(look.host, look.capture, each) for each in pods))


@contextlib.asynccontextmanager
async def _client(look: Look, socket: str) -> AsyncIterator[RuntimeClient]:
    path = await look.in_thread(lambda: look.host.socket(socket))
    try:
        async with RuntimeClient(path, timeout=look.timeout, shown_as=socket) as client:
            yield client
    except CallFailed as error:
        if error.status != "UNIMPLEMENTED":
            raise
        raise NotServed(f"the runtime behind {socket} does not speak version 1 of the kubelet's API for it") from None


def _find_socket(host: Host, capture: Capture) -> tuple[str, float]:
    """With the time at which it was made."""
    candidates = _candidates(capture)
    for path in candidates:
        if host.is_socket(path) and (status := host.stat(path)):
            return path, status.st_mtime
    if not host.is_this_machine:
        raise LeftOut(f"the tree under {host.root} has no container runtime", "Run dpctl on the node.")
    place = f"at {candidates[0]}" if len(candidates) == 1 else "in any usual place"
    if host.root != "/":
        raise Unreadable(f"no socket of the container runtime can be seen {place}", _MOUNT_IT)
    if any(host.is_missing(path) is None for path in candidates):
        raise Unreadable("the container runtime's socket cannot be seen", "Run dpctl as root.")
    raise NotFound(f"the container runtime has no socket {place}", "See whether it runs.")


def _candidates(capture: Capture) -> Sequence[str]:
    config = capture[KUBELET_CONFIG].value
    named = re.sub("^unix:/*", "/", config.runtime_endpoint) if config else ""
    if named.startswith("/") and "$" not in named:
        # /var/run is a link, which a pod lacks.
        return [re.sub("^/var/run/", "/run/", named)]
    return [*dict.fromkeys(each.runtime_socket for each in DISTRIBUTIONS if each.runtime_socket), *RUNTIME_SOCKETS]


def _with_refusals(host: Host, capture: Capture, pod: RuntimePod) -> RuntimePod:
    """The runtime keeps no trace of a container that it refuses to create.

    The kubelet does: once it has the image and the variables, it makes a termination log for each try.
    """
    folder = capture.paths.in_root(f"pods/{pod.uid}/containers")
    containers = {each.name: each for each in pod.containers}
    for name in (names_if_readable(host, folder) or ()) if folder and pod.is_ready else ():
        container = containers.get(name, RuntimeContainer(name))
        if container.is_running:
            continue
        with contextlib.suppress(DpctlError):
            # A container may write its own log until it ends.
            since = max(container.created or 0, container.last_exit.finished if container.last_exit else 0)
            tries = [time for time in host.modified_in(f"{folder}/{name}").values() if time > since]
            if tries and capture.taken - max(tries) < _LONGEST_PAUSE:
                containers[name] = replace(container, refusals=len(tries))
    return replace(pod, containers=tuple(containers.values()))
