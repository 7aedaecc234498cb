"""Whether a kubelet is there, and whether plugins can reach it."""

import contextlib
import os

from dpctl.capture import KubeletPaths, try_read
from dpctl.deadlines import Watched
from dpctl.errors import NotFound, NotListening, Unreadable
from dpctl.model.kubelet import Registration
from dpctl.reading.host import Host
from dpctl.rpc.dial import process_status
from dpctl.settings import DEFAULT_PLUGIN_DIR
from dpctl.subjects.containers.read.proc import process_ids
from dpctl.subjects.kubelet.read.locate import listener


def is_served(host: Host, socket: str) -> bool:
    """Errs towards yes: a socket that may not be opened, or whose owner is frozen, counts."""
    return not isinstance(try_read(lambda: listener(host, socket)).error, NotFound | NotListening | Unreadable)


def kubelet_sockets(paths: KubeletPaths) -> list[str]:
    return [socket for socket in (paths.registration_socket, paths.pod_resources_socket) if socket]


def is_on_a_node(host: Host, paths: KubeletPaths) -> bool:
    """A folder that was copied from another node has no sockets, and this machine says nothing about it."""
    return any(map(host.is_socket, kubelet_sockets(paths))) or host.stat(DEFAULT_PLUGIN_DIR) is not None


def read_registration(host: Host, paths: KubeletPaths) -> Registration:
    refusal = try_read(lambda: listener(host, paths.registration_socket)).error
    if isinstance(refusal, NotFound) and paths.plugin_dir == DEFAULT_PLUGIN_DIR and host.root == "/":
        return Registration(refusal, _kubelet_with_own_socket(paths.registration_socket))
    return Registration(refusal)


def _kubelet_with_own_socket(socket: str) -> int | None:
    """A kubelet process in whose mount namespace the socket exists. Nothing is dialled."""
    for pid in process_ids():
        with contextlib.suppress(OSError), Watched(f"/proc/{pid}"):
            if (
                process_status(pid).name == "kubelet"
                and os.path.exists(f"/proc/{pid}/root{socket}")
                and os.path.samefile(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid")
            ):
                return pid
    return None
