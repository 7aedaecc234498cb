"""Each running container: its first process, and what that has."""

import contextlib
import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.deadlines import Watched
from dpctl.model.access import GrantedFile
from dpctl.model.drivers import Drivers
from dpctl.model.host import DEVICE_VARIABLE, REQUIREMENT_VARIABLE, ContainerVariable
from dpctl.model.ordering import parse_ranges
from dpctl.model.processes import ContainerFile, Credentials, RunningContainer, RunningContainers
from dpctl.node.host_index import HostIndex
from dpctl.reading.host import Host, number_of, resolved_within
from dpctl.subjects.containers.grants import grants_with_files, main_files
from dpctl.subjects.containers.read import proc
from dpctl.subjects.containers.read.cgroups import Cgroups, read_scope
from dpctl.subjects.containers.read.numbers import host_numbers
from dpctl.subjects.containers.read.proc import processes_unseen, read_bytes
from dpctl.subjects.containers.read.usable import with_what_use_takes
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.vendors.known import is_sandbox

_CAP_DAC_OVERRIDE = 1
# A runtime's own process, which is still setting the container up.
_STARTING = re.compile(r"runc:\[.*|crun")


_MOST_BYTES = 1 << 20


class _Found(NamedTuple):
    pid: int
    mounts: proc.Mounts
    cgroup: proc.Cgroup | None


def read_running(host: Host, capture: Capture) -> RunningContainers:
    proc.require_processes(host, capture)
    granted: dict[tuple[str, str], list[GrantedFile]] = defaultdict(list)
    for grant, files in grants_with_files(capture):
        granted[grant.pod_uid, grant.container] += files
    gpus = [path for each in HostIndex(capture).devices if each.index is not None for path in main_files(each)]
    libraries = {
        posixpath.basename(path)
        for each in (capture[DRIVERS].value or Drivers()).by_vendor.values()
        for path in each.libraries
    }
    cgroups, containers = Cgroups(host), []
    for key, found in sorted(_first_processes().items()):
        container = _described(found, cgroups)
        if container.opaque_because is None and found.cgroup and found.cgroup.unit:
            paths = [*(file.path for file in granted[key]), *gpus]
            container = replace(container, files=_files_of(host, found.pid, paths))
            if granted[key]:
                scope = read_scope(host, found.cgroup.unit) if found.cgroup.unit.endswith(".scope") else None
                container = replace(container, rules=cgroups.rules(found.cgroup), scope=scope)
                container = with_what_use_takes(container, granted[key], libraries)
        # One that ended meanwhile would seem to lack all that it was given.
        if proc.start_of(found.pid) is not None:
            containers.append(container)
    host_paths = (file.host_path for files in granted.values() for file in files)
    return RunningContainers(tuple(containers), host_numbers(host, capture, host_paths), has_common_files=True)


def files_by_container(host: Host, capture: Capture, paths: Collection[str]) -> dict[tuple[str, str], list[str]]:
    """By pod UID and container, those of the paths that it has."""
    proc.require_processes(host, capture)
    return {key: list(_files_of(host, found.pid, paths) or ()) for key, found in _first_processes().items()}


def _first_processes() -> dict[tuple[str, str], _Found]:
    """By pod UID and container. Processes belong together by their cgroup, or for want of one by their mounts."""
    groups: dict[object, list[int]] = defaultdict(list)
    for pid in proc.process_ids():
        cgroup = proc.cgroup_of(pid)
        groups[cgroup._replace(below="") if cgroup and cgroup.id else proc.link(pid, "ns/mnt")].append(pid)
    hidden = groups.pop(None, [])
    # Without CAP_SYS_PTRACE a namespace cannot be seen. Each one's mounts can, but are slow to read.
    if not any(isinstance(key, proc.Cgroup) for key in groups):
        for pid in hidden:
            if mounts := proc.mounts_of(pid):
                groups[mounts].append(pid)
    found = list(filter(None, map(_first_of, groups.values())))
    # A process that has left its container's cgroup does not stand for that container.
    found.sort(key=lambda each: bool(each.cgroup and each.cgroup.id))
    return {(each.mounts.pod_uid, each.mounts.container): each for each in found}


def _first_of(pids: list[int]) -> _Found | None:
    if proc.cgroup_of(pids[0]) is None and proc.mounts_of(pids[0]) is None:
        return None  # the host's own, which may be thousands
    starts = [(start, pid) for pid in pids if (start := proc.start_of(pid)) is not None]
    if not starts:
        return None
    _, pid = min(starts)
    mounts = proc.mounts_of(pid)
    if mounts is None or mounts.pod_is_removed or _STARTING.fullmatch(proc.name_of(pid)):
        return None
    cgroup = proc.cgroup_of(pid)
    return _Found(pid, mounts, cgroup if cgroup and cgroup.pod_uid == mounts.pod_uid else None)


def _described(found: _Found, cgroups: Cgroups) -> RunningContainer:
    pid, mounts, cgroup = found
    container = RunningContainer(
        mounts.pod_uid, mounts.container, pid, cgroup.id if cgroup else None, mounts.mounts_plugin_dir
    )
    if cgroup is None or cgroup.id is None:
        return replace(container, opaque_because="it has no cgroup of its own")
    if not mounts.has_own_dev or is_sandbox(proc.name_of(pid)):
        return replace(container, opaque_because="it runs in a sandbox or a virtual machine")
    status = dict(re.findall(r"^(\w+):[ \t]*(.*)$", proc.read_text(pid, "status"), re.MULTILINE))
    return replace(
        container,
        is_privileged=mounts.is_privileged,
        credentials=_credentials(status),
        # A process may keep itself to fewer, so its own lists are the second choice.
        cpus=_numbers(cgroups.cpuset(cgroup, "cpus") or status.get("Cpus_allowed_list")),
        memory_nodes=_numbers(cgroups.cpuset(cgroup, "mems") or status.get("Mems_allowed_list")),
    )


def _credentials(status: dict[str, str]) -> Credentials:
    if "CapEff" not in status:
        return Credentials()  # it has ended
    # The last of the four IDs is the one for files.
    gids = (status["Gid"].split()[-1], *status.get("Groups", "").split())
    ignores_modes = bool(int(status["CapEff"], 16) >> _CAP_DAC_OVERRIDE & 1)
    return Credentials(int(status["Uid"].split()[-1]), tuple(map(int, gids)), ignores_modes)


def _numbers(text: str | None) -> tuple[int, ...] | None:
    with contextlib.suppress(ValueError):
        return parse_ranges(text or "") or None
    return None


def _files_of(host: Host, pid: int, paths: Iterable[str]) -> dict[str, ContainerFile] | None:
    try:
        return dict(_existing(host, f"/proc/{pid}/root", dict.fromkeys(paths)))
    except PermissionError:
        return None


def _existing(host: Host, root: str, paths: Iterable[str]) -> Iterator[tuple[str, ContainerFile]]:
    for path in paths:
        try:
            with Watched(root + path):
                local = resolved_within(root, path)
                status = os.lstat(local)
        except PermissionError:
            raise
        except (OSError, ValueError):
            continue
        hosts = host.stat(path)
        is_hosts = local != root + path or (hosts is not None and hosts.st_dev == status.st_dev)
        yield (
            path,
            ContainerFile(number_of(status), stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, is_hosts),
        )


def read_container_variables(running: RunningContainers) -> tuple[ContainerVariable, ...]:
    return tuple(each for container in running.containers for each in _variables(container))


def _variables(container: RunningContainer) -> Iterator[ContainerVariable]:
    try:
        environment = read_bytes(container.pid, "environ", _MOST_BYTES).decode(errors="replace")
    except PermissionError:
        raise processes_unseen() from None
    except OSError:
        return  # it has ended
    for name, _, value in sorted(entry.partition("=") for entry in environment.split("\0")):
        if DEVICE_VARIABLE.fullmatch(name) or REQUIREMENT_VARIABLE.fullmatch(name):
            yield ContainerVariable(container.pod_uid, container.name, name, value)
