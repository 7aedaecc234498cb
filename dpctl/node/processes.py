"""What /proc shows of other processes: containers' device variables, and a kubelet that hides its socket."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator

from dpctl.node.sources import ContainerVariable
from dpctl.rpc.dial import describe_process

# The kubelet mounts a termination log from here into every container.
_OWN_MOUNT = re.compile(r"/pods/([0-9a-f-]{32,36})/containers/([a-z0-9-]+)/")
# No other variable is read out of a container.
DEVICE_VARIABLE = re.compile(r"[A-Z0-9_]+_VISIBLE_DEVICES")


def container_variables(pod_uids: Collection[str], kubelet: int) -> tuple[ContainerVariable, ...] | None:
    """From the oldest process of each container, which started with what the runtime gave it.

    None without the right to look into other processes, as in the DaemonSet.
    """
    if pod_uids and not _may_inspect(kubelet):
        return None
    first: dict[str, tuple[int, int]] = {}
    for pid in _pids() if pod_uids else ():
        with contextlib.suppress(OSError, ValueError, IndexError), open(f"/proc/{pid}/stat", "rb") as status:
            namespace, started = os.readlink(f"/proc/{pid}/ns/mnt"), int(status.read().rpartition(b") ")[2].split()[19])
            first[namespace] = min(first.get(namespace, (started, pid)), (started, pid))
    found = []
    for _, pid in first.values():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/mountinfo", errors="replace") as mounts:
            # The fourth column is the mount's source; a container that sees the whole host has others' in the fifth.
            own = {
                m.groups()
                for row in mounts
                if "/pods/" not in row.split(" ")[4] and (m := _OWN_MOUNT.search(row.split(" ")[3]))
            }
            if len(own) == 1 and (owner := own.pop())[0] in pod_uids:
                found += [ContainerVariable(owner[0], owner[1], *pair) for pair in _device_variables(pid)]
    return tuple(sorted(found, key=lambda each: (each.pod_uid, each.container, each.name)))


def kubelet_with_own_socket(socket: str) -> int | None:
    """A kubelet process in whose mount namespace the socket exists. Nothing is dialled."""
    for pid in _pids():
        if describe_process(pid).name == "kubelet" and os.path.exists(f"/proc/{pid}/root{socket}"):
            with contextlib.suppress(OSError):
                if os.path.samefile(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid"):
                    return pid
    return None


def _may_inspect(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/ns/mnt")


def _device_variables(pid: int) -> Iterator[tuple[str, str]]:
    with open(f"/proc/{pid}/environ", "rb") as environment:
        entries = environment.read(1 << 20).decode(errors="replace").split("\0")
    for name, _, value in (entry.partition("=") for entry in entries):
        if DEVICE_VARIABLE.fullmatch(name):
            yield name, value


def _pids() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    except OSError:
        return []
