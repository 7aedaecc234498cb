"""The processes that have a device open or mapped."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.deadlines import Watched
from dpctl.errors import Unreadable
from dpctl.model.processes import MEMORY_DEVICES, DeviceNumber, DeviceUse, OpenDevices
from dpctl.node.live_grants import live_grants
from dpctl.reading.host import Host, number_of, resolved_within
from dpctl.subjects.containers.read import proc
from dpctl.subjects.containers.read.numbers import host_numbers
from dpctl.vendors.known import DRIVER_FILES

# Most open files below /dev are these.
_COMMON = ("/dev/null", "/dev/pts/", "/dev/shm/", "/dev/zero", "/dev/urandom", "/dev/hugepages/")
_MAPPED = re.compile(rb" (/dev/.*?)(?: \(deleted\))?\n")


def read_device_use(host: Host, capture: Capture) -> DeviceUse:
    proc.require_processes(host, capture)
    nodes = [node for grant in live_grants(capture) for node in grant.response.devices]
    numbers = host_numbers(host, capture, [*(node.host_path for node in nodes), *DRIVER_FILES])
    if unseen := [path for path, number in numbers.items() if number is None and path not in DRIVER_FILES]:
        raise Unreadable(f"{unseen[0]} cannot be seen from here", "Mount the host's /dev under --host-root.")
    # The first path of a number counts, which is the device's own rather than a link to it.
    paths = {each: path for path, each in reversed(numbers.items()) if each and each.major != MEMORY_DEVICES}
    if not paths:
        return DeviceUse()
    elsewhere = {node.container_path for node in nodes if not node.container_path.startswith("/dev/")}
    processes, hidden = [], 0
    for pid in proc.process_ids():
        try:
            found = {*_open_numbers(pid, elsewhere), *_mapped_numbers(pid, numbers)}
        except PermissionError:
            hidden += proc.start_of(pid) is not None
        except OSError:
            continue  # it has ended
        else:
            if files := sorted(paths[each] for each in found if each in paths):
                processes.append(_described(pid, files))
    return DeviceUse(tuple(processes), hidden)


def _open_numbers(pid: int, elsewhere: Collection[str]) -> list[DeviceNumber | None]:
    """A link's text only chooses what is worth a stat, which could hang on a network mount."""
    path, numbers = f"/proc/{pid}/fd", []
    with Watched(path):
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(folder):
                try:
                    target = os.readlink(name, dir_fd=folder)
                    if ("/dev/" in target and not target.startswith(_COMMON)) or target in elsewhere:
                        numbers.append(number_of(os.stat(name, dir_fd=folder)))
                except FileNotFoundError:
                    continue  # it was closed meanwhile
        finally:
            os.close(folder)
    return numbers


def _mapped_numbers(pid: int, numbers: Mapping[str, DeviceNumber | None]) -> Iterator[DeviceNumber | None]:
    """A mapping outlasts its descriptor, and shows only the path that the process has for the file."""
    for path in map(os.fsdecode, set(_MAPPED.findall(proc.read_bytes(pid, "maps")))):
        if path.startswith(_COMMON):
            continue
        number = numbers.get(path)
        with contextlib.suppress(OSError), Watched(f"/proc/{pid}/root{path}"):
            number = number_of(os.lstat(resolved_within(f"/proc/{pid}/root", path)))
        yield number


def _described(pid: int, files: list[str]) -> OpenDevices:
    mounts, cgroup, ticks = proc.mounts_of(pid), proc.cgroup_of(pid), proc.start_of(pid)
    started = None if ticks is None else ticks / os.sysconf("SC_CLK_TCK")
    process = OpenDevices(pid, proc.name_of(pid), tuple(files), cgroup.pod_uid if cgroup else None, started=started)
    if mounts:
        return replace(
            process, pod_uid=mounts.pod_uid, container=mounts.container, pod_is_removed=mounts.pod_is_removed
        )
    return process
