"""Judges each granted device file in its running container."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.errors import LeftOut
from dpctl.model.access import (
    FILES_UNSEEN,
    NO_LIBRARIES,
    SWAPPED,
    Access,
    ContainerState,
    DeviceAccess,
    FileAccess,
    GrantedFile,
    Refuser,
)
from dpctl.model.api import ApiKind
from dpctl.model.devices import Device, Resource
from dpctl.model.hardware import Hardware, Kind
from dpctl.model.processes import MEMORY_DEVICES, ContainerFile, DeviceNumber, RunningContainer, RunningContainers
from dpctl.node.holders import PodIndex
from dpctl.node.host_index import HostIndex
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.containers.device_rules import cgroup_allows, mode_allows, only_systemd_refuses, systemd_knows
from dpctl.subjects.containers.grants import grants_with_files, main_files
from dpctl.subjects.containers.sources import RUNNING_CONTAINERS

# The host has such a file for as long as it has the device. NVIDIA's are made on demand.
_MADE_BY_THE_KERNEL = ("/dev/dri/", "/dev/accel/", "/dev/vfio/", "/dev/infiniband/")
_WORST_FIRST = list(Access)
# In bytes. The usual defaults are 64 KiB, 8 MiB and 64 MiB, and a job's buffers are far larger.
_TOO_LITTLE_TO_LOCK = 64 << 20


def container_states(
    capture: Capture, resources: Sequence[Resource], hardware: Hardware, pods: PodIndex
) -> Iterator[ContainerState]:
    seen = capture[RUNNING_CONTAINERS].value or RunningContainers()
    running = {(each.pod_uid, each.name): each for each in seen.containers}
    held = {(each.resource, each.id): each for resource in resources for each in resource.devices if each.holders}
    # By container, its devices of each resource, and the files that those mean.
    grants: dict[tuple[str, str], list[tuple[list[Device], list[GrantedFile]]]] = defaultdict(list)
    for grant, files in grants_with_files(capture):
        devices = [held[grant.resource, each] for each in grant.device_ids if (grant.resource, each) in held]
        looked_for = [each for each in files if seen.has_common_files or not each.is_common]
        grants[grant.pod_uid, grant.container].append((devices, looked_for))
    host = _Host(capture, seen, hardware)
    for key in {**grants, **running}:
        container, accesses = running.get(key), []
        strangers = host.ungranted_gpus(container, grants.get(key, ())) if container else ()
        for devices, files in grants.get(key, ()):
            if container is None or container.opaque_because:
                why = container.opaque_because if container else _why_not_running(capture, key[1])
                accesses += [DeviceAccess(device, Access.UNKNOWN, why or "") for device in devices]
            else:
                accesses += _Grant(host, container, devices, strangers).judge(files)
        yield ContainerState(
            pods.holder(*key) if key[1] else pods.whole_pod(key[0]), container, tuple(accesses), strangers
        )


def _why_not_running(capture: Capture, container: str) -> str:
    if not container:
        return (
            "only --api tells which container gets it"
            if api_objects(capture).why_not(ApiKind.PODS)
            else "no container uses it"
        )
    if error := capture[RUNNING_CONTAINERS].error:
        return error.cause if isinstance(error, LeftOut) else f"its processes were not read: {error.cause}"
    return "no process of it can be seen: it is not running, or runs in a sandbox"


class _Host:
    """Which physical device each file, and each number, is on the host now."""

    def __init__(self, capture: Capture, seen: RunningContainers, hardware: Hardware) -> None:
        self.hardware, self.files = hardware, seen.host_files
        self.by_path = {path: device.id for path, device in HostIndex(capture).by_file.items()}
        self.by_number = {number: self.by_path[path] for path, number in self.files.items() if path in self.by_path}
        self.by_number.pop(None, None)
        gpus = (each for each in hardware.host_devices if each.kind is Kind.GPU and not each.is_ordinary)
        self._gpus = {path: each.id for each in gpus for path in main_files(each)}

    def ungranted_gpus(
        self, container: RunningContainer, grants: Iterable[tuple[Sequence[Device], Sequence[GrantedFile]]]
    ) -> tuple[str, ...]:
        """The names of those whose files it has all the same. A toolkit rewrites the variables that would tell."""
        if container.is_privileged:
            return ()
        granted = set()
        for devices, files in grants:
            backings = list(filter(None, map(self.hardware.backing, devices)))
            if any(each.is_part and each.parent is None for each in backings):
                return ()  # nothing tells which GPU that instance is on
            granted |= {*(each.physical for each in backings), *(self._gpus.get(each.host_path, "") for each in files)}
            granted |= {self._gpus.get(each.path, "") for each in files}
        return tuple(
            name for path, name in self._gpus.items() if path in (container.files or ()) and name not in granted
        )


class _Grant:
    """One container's devices of one resource."""

    def __init__(
        self, host: _Host, container: RunningContainer, devices: Sequence[Device], strangers: Sequence[str]
    ) -> None:
        self._host, self._container, self._devices, self._strangers = host, container, devices, strangers
        physicals = [host.hardware.physical(device) for device in devices]
        self._names = [host.hardware.name_of(device) for device in devices]
        # Only if the host shows each, or shows it to be absent, can a file be told to be another's.
        self._are_placed = all(each and (each.absence or (each.host and each.host.device_nodes)) for each in physicals)

    def judge(self, files: Sequence[GrantedFile]) -> Iterator[DeviceAccess]:
        judged = [self._judge_file(file) for file in files if not self._says_nothing(file)]
        reached = {name for each in judged for name in each.devices}
        unreached = [name for name in self._names if name not in reached]
        # A file that leads elsewhere counts against the devices that no other file leads to.
        judged = [each if each.devices else replace(each, devices=self._stands_for(each, unreached)) for each in judged]
        for device, name in zip(self._devices, self._names, strict=True):
            own = [each for each in judged if name in each.devices]
            if not own:
                yield DeviceAccess(device, Access.UNKNOWN, "its grant names no device file")
                continue
            worst = min(own, key=lambda each: _WORST_FIRST.index(each.access))
            reason = f"{worst.file.path} {worst.reason}" if worst.reason else ""
            lack = (
                self._why_unusable(own)
                if _WORST_FIRST.index(worst.access) > _WORST_FIRST.index(Access.UNUSABLE)
                else None
            )
            yield DeviceAccess(device, Access.UNUSABLE if lack else worst.access, lack or reason, tuple(own))

    def _why_unusable(self, files: Sequence[FileAccess]) -> str | None:
        container, paths = self._container, [each.file.host_path for each in files]
        if container.has_libraries is False and any(path.startswith("/dev/nvidia") for path in paths):
            return NO_LIBRARIES
        is_limited = container.lockable is not None and container.lockable <= _TOO_LITTLE_TO_LOCK
        if is_limited and any(path.startswith("/dev/infiniband/uverbs") for path in paths):
            return (
                f"its limit on locked memory is {(container.lockable or 0) / (1 << 20):.2g} MiB, and RDMA locks "
                "every buffer"
            )
        return None

    def _stands_for(self, file: FileAccess, unreached: Sequence[str]) -> tuple[str, ...]:
        is_astray = file.access is Access.WRONG and unreached
        return tuple(dict.fromkeys(unreached if is_astray else self._names))

    def _says_nothing(self, file: GrantedFile) -> bool:
        """True of /dev/null, of a named pipe, and of a folder in which no device is known."""
        inside = (self._container.files or {}).get(file.path)
        number = self._host.files.get(file.host_path) or (inside.number if inside else None)
        if number:
            return number.kind == "c" and number.major == MEMORY_DEVICES
        return inside is not None

    def _judge_file(self, file: GrantedFile) -> FileAccess:
        files = self._container.files
        inside = files.get(file.path) if files is not None else None
        number = inside.number if inside else self._host.files.get(file.host_path)
        owner = self._host.by_number.get(number) if inside else self._host.by_path.get(file.host_path)
        result = FileAccess(file, Access.OK, devices=(owner,) if owner in self._names else (), number=number)
        if files is not None and number is None and inside:
            return replace(result, access=Access.MISSING, reason="is no device file")
        if files is not None and inside is None and result.devices and self._strangers:
            reason = f"{SWAPPED} {self._host.hardware.physicals[self._strangers[0]].label}"
            return replace(result, access=Access.WRONG, reason=reason, leads_to=self._strangers[0])
        if files is not None and inside is None:
            return replace(result, access=Access.MISSING, reason="is not in the container")
        if number is None:
            return replace(result, access=Access.UNKNOWN, reason=f"is unknown: {FILES_UNSEEN}", was_unread=True)
        if inside and (why := self._why_wrong(file, number, owner)):
            return replace(result, access=Access.WRONG, reason=why, leads_to=owner)
        return self._judge_permission(result, number, inside)

    def _why_wrong(self, file: GrantedFile, number: DeviceNumber, owner: str | None) -> str | None:
        if owner in self._names:
            return None
        if owner and self._are_placed:
            return f"now leads to {self._host.hardware.physicals[owner].label}"
        hosts = self._host.files.get(file.host_path)
        if hosts and hosts != number:
            return f"is device {number}, and the host's is now {hosts}"
        if file.host_path not in self._host.files and file.host_path.startswith(_MADE_BY_THE_KERNEL):
            return f"is device {number}, which the host no longer has"
        return None

    def _judge_permission(self, result: FileAccess, number: DeviceNumber, inside: ContainerFile | None) -> FileAccess:
        container, file = self._container, result.file
        rules, scope, user = container.rules, container.scope, container.credentials
        is_allowed = cgroup_allows(rules, number, file.permissions)
        if is_allowed is False:
            refuser, remedy = _cgroups_refusal(container, number, file.permissions)
            reason = "is refused by the container's cgroup"
            return replace(result, access=Access.DENIED, reason=reason, remedy=remedy, refused_by=refuser)
        if inside and not mode_allows(inside, user, file.permissions):
            reason = f"has mode {inside.mode:04o} and owner {inside.uid}:{inside.gid}, which refuse user {user.uid}"
            own_copy = shlex.quote(f"/proc/{container.pid}/root{file.path}")
            remedy = None if inside.is_hosts else f"chmod a+{file.permissions} {own_copy}"
            return replace(result, access=Access.DENIED, reason=reason, remedy=remedy, refused_by=Refuser.MODE)
        is_listed = scope is None or systemd_knows(scope, number, file.host_path, file.permissions)
        if scope and not is_listed and not container.is_privileged:
            remedy = _tell_systemd(scope.name, number, file.permissions)
            return replace(result, access=Access.AT_RISK, reason="is not in systemd's list for it", remedy=remedy)
        unread = FILES_UNSEEN if inside is None else rules.unread_because or (scope and scope.unread_because)
        if unread:
            return replace(result, access=Access.UNKNOWN, reason=f"is unknown: {unread}", was_unread=True)
        if is_allowed is None:
            return replace(result, access=Access.UNKNOWN, reason="is under device rules that dpctl cannot follow")
        return result


def _cgroups_refusal(container: RunningContainer, number: DeviceNumber, permissions: str) -> tuple[Refuser, str | None]:
    """Whose doing it is, and the remedy."""
    rules, scope = container.rules, container.scope
    is_unlisted = scope is not None and not systemd_knows(scope, number, "", permissions)
    if scope and is_unlisted and only_systemd_refuses(rules, number, permissions):
        return Refuser.SYSTEMD, _tell_systemd(scope.name, number, permissions)
    if rules.lines is None:
        return Refuser.CGROUP, None
    file = shlex.quote(f"{rules.folder}/devices.allow")
    return Refuser.CGROUP, f"echo '{number.kind} {number} {permissions}' > {file}"


def _tell_systemd(scope: str, number: DeviceNumber, permissions: str) -> str:
    setting = f"DeviceAllow={number.systemd_path} {permissions}"
    return shlex.join(["systemctl", "set-property", "--runtime", scope, setting])
