"""Single processes, and the containers that they are in."""

import contextlib
import os
import re
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.deadlines import Watched
from dpctl.errors import LeftOut, PermissionDenied
from dpctl.model.access import SEEING_PROCESSES
from dpctl.reading.host import Host

# The kernel gives its first PID namespace this number.
_HOSTS_NAMESPACE = "pid:[4026531836]"
# The kubelet mounts a termination log from here into every container.
_OWN_MOUNT = re.compile(r"/pods/([0-9a-f-]{32,36})/containers/([a-z0-9-]+)/")
# With either driver, and containerd, CRI-O or Docker. CRI-O's monitor has a scope of its own beside the container's.
_CGROUP = re.compile(
    r".*pod(?P<uid>[0-9a-f_-]{32,36})(?:\.slice)?"
    r"(?:/(?P<unit>(?:cri-containerd-|crio-|docker-)?(?P<id>[0-9a-f]{64})(?:\.scope)?)(?P<below>/.*)?$)?",
)


class Cgroup(NamedTuple):
    pod_uid: str
    # The container's ID, the name of its folder, and the rest of the path, as for crun's /container.
    id: str | None
    unit: str | None
    below: str


class Mounts(NamedTuple):
    """What a container's mounts tell of it."""

    pod_uid: str
    container: str
    pod_is_removed: bool
    # False for a process that only serves files to a sandbox.
    has_own_dev: bool
    # Only a privileged container may write to sysfs.
    is_privileged: bool
    mounts_plugin_dir: bool


def processes_unseen() -> PermissionDenied:
    return PermissionDenied(
        "containers cannot be seen without the host's PID namespace and CAP_SYS_PTRACE", SEEING_PROCESSES
    )


def require_processes(host: Host, capture: Capture) -> None:
    """Raises unless dpctl's /proc has the node's processes."""
    if not host.is_this_machine:
        raise LeftOut(f"the tree under {host.root} has no processes", "Run dpctl on the node.")
    if capture.paths.pid is not None and os.path.exists(f"/proc/{capture.paths.pid}"):
        return
    if link(os.getpid(), "ns/pid") != _HOSTS_NAMESPACE or not os.path.exists("/proc/1"):
        raise processes_unseen()


def process_ids() -> list[int]:
    try:
        with Watched("/proc"):
            return [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    except OSError:
        return []


def read_bytes(pid: int, name: str, limit: int = -1) -> bytes:
    path = f"/proc/{pid}/{name}"
    with Watched(path), open(path, "rb", buffering=0) as file:
        return file.read(limit)


def read_text(pid: int, name: str) -> str:
    """Empty once the process has ended."""
    try:
        return read_bytes(pid, name).decode(errors="replace")
    except OSError:
        return ""


def link(pid: int, name: str) -> str | None:
    with contextlib.suppress(OSError), Watched(f"/proc/{pid}/{name}"):
        return os.readlink(f"/proc/{pid}/{name}")
    return None


def name_of(pid: int) -> str:
    return read_text(pid, "comm").removesuffix("\n")


def start_of(pid: int) -> int | None:
    """In clock ticks since the boot. None for a process that has ended, even if nobody has collected it."""
    fields = read_text(pid, "stat").rpartition(") ")[2].split()
    return int(fields[19]) if len(fields) > 19 and fields[0] != "Z" else None


def cgroup_of(pid: int) -> Cgroup | None:
    return parse_cgroup(read_text(pid, "cgroup"))


def parse_cgroup(text: str) -> Cgroup | None:
    """None outside any pod. Seen from a pod the paths are relative, so only their ends count."""
    lines = text.splitlines()
    devices = [line for line in lines if ":devices:" in line]
    # The last pod of a path counts, as a node that is itself a pod has that one further up.
    for match in filter(None, map(_CGROUP.match, devices or lines)):
        return Cgroup(match["uid"].replace("_", "-"), match["id"], match["unit"], match["below"] or "")
    return None


def mounts_of(pid: int) -> Mounts | None:
    return parse_mounts(read_text(pid, "mountinfo"))


def parse_mounts(text: str) -> Mounts | None:
    """None outside any container."""
    owners, options, mounts_plugin_dir = {}, {}, False
    for columns in (row.split(" ") for row in text.split("\n")):
        if len(columns) < 6:
            continue
        source, place = columns[3:5]
        options[place] = columns[5]
        # A plugin must make its socket there. dpctl's own pod only reads.
        mounts_plugin_dir |= source.endswith("/device-plugins") and columns[5].startswith("rw")
        # A container that sees the whole host has other containers' logs too, under their own paths.
        if "/pods/" not in place and (match := _OWN_MOUNT.search(source)):
            owners[match[1], match[2]] = source.endswith("//deleted")
    if len(owners) != 1:
        return None
    [((uid, container), is_removed)] = owners.items()
    is_privileged = options.get("/sys", "").startswith("rw")
    return Mounts(uid, container, is_removed, "/dev" in options, is_privileged, mounts_plugin_dir)
