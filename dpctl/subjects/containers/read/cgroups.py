"""A container's cgroup: its device rules, systemd's copy of those, and its CPUs and memory nodes."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from dpctl.deadlines import Watched
from dpctl.errors import DpctlError
from dpctl.files import names_if_any, text_if_readable
from dpctl.model.processes import DeviceRules, Scope
from dpctl.reading.host import Host
from dpctl.subjects.containers.read.proc import Cgroup
from dpctl.subjects.machine.sources import CGROUPS

# From the top to kubepods, as under kind's kubelet.slice; and from there to a container.
_LEVELS_ABOVE, _LEVELS_BELOW = 3, 3


_UNITS = "/run/systemd/transient"
_SETTING = re.compile(r"^(DevicePolicy|DeviceAllow)=(.*)$", re.MULTILINE)
_NAMED_CLASS = re.compile(r"(char|block)-(?![0-9]+$|\*$)(.+)")


class Cgroups:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._is_version_2 = host.stat(f"{CGROUPS}/cgroup.controllers") is not None

    def rules(self, cgroup: Cgroup) -> DeviceRules:
        folder = self._folder(cgroup, "devices")
        if folder is None:
            return DeviceRules(unread_because=f"the container's cgroup cannot be seen in {CGROUPS}")
        try:
            if not self._is_version_2:
                lines = self._host.read(f"{folder}/devices.list").decode(errors="replace").splitlines()
                return DeviceRules(folder, lines=tuple(lines))
            from dpctl.subjects.containers.read.bpf import device_programs

            with Watched(folder, self._host.root):
                programs = device_programs(self._host.local(folder))
            return DeviceRules(folder, programs=programs, is_big_endian=sys.byteorder == "big")
        except PermissionError:
            why = "a cgroup's device rules cannot be read without CAP_NET_ADMIN and CAP_SYS_ADMIN"
        except OSError as error:
            why = f"a cgroup's device rules cannot be read: {(error.strerror or '').lower()}"
        except DpctlError as error:
            why = error.cause
        return DeviceRules(folder, unread_because=why)

    def cpuset(self, cgroup: Cgroup, name: str) -> str | None:
        """`name` is cpus or mems."""
        folder = self._folder(cgroup._replace(below=""), "cpuset")
        file = f"cpuset.{name}.effective" if self._is_version_2 else f"cpuset.effective_{name}"
        return text_if_readable(self._host, f"{folder}/{file}") if folder else None

    def _folder(self, cgroup: Cgroup, controller: str) -> str | None:
        path = self._paths.get(cgroup.unit or "")
        return f"{self._top(controller)}{path}{cgroup.below}" if path else None

    def _top(self, controller: str) -> str:
        return CGROUPS if self._is_version_2 else f"{CGROUPS}/{controller}"

    @cached_property
    def _paths(self) -> dict[str, str]:
        """By its name, the path of each folder below kubepods. It is the same in every hierarchy."""
        level = [""]
        for _ in range(_LEVELS_ABOVE):
            level = list(self._below(level))
            if pods := [path for path in level if "kubepods" in os.path.basename(path)]:
                break
        paths: dict[str, str] = {}
        for _ in range(_LEVELS_BELOW):
            pods = list(self._below(pods))
            paths |= {os.path.basename(path): path for path in pods}
        return paths

    def _below(self, paths: list[str]) -> Iterator[str]:
        top = self._top("devices")
        for path in paths:
            try:
                with Watched(top + path, self._host.root), os.scandir(self._host.local(top + path)) as entries:
                    names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            except OSError:
                continue
            yield from (f"{path}/{name}" for name in names)


def read_scope(host: Host, name: str) -> Scope:
    try:
        drop_ins = [each for each in names_if_any(host, f"{_UNITS}/{name}.d") if each.endswith(".conf")]
        texts = [host.read(path) for path in (f"{_UNITS}/{name}", *(f"{_UNITS}/{name}.d/{each}" for each in drop_ins))]
    except DpctlError as error:
        return Scope(name, unread_because=f"systemd's units cannot be read: {error.cause.replace(name, 'UNIT')}")
    allowed = allowed_devices(b"\n".join(texts).decode(errors="replace"))
    return Scope(
        name, None if allowed is None else tuple(with_numbered_classes(allowed, Host().text("/proc/devices") or ""))
    )


def allowed_devices(unit: str) -> list[str] | None:
    """None if the unit restricts nothing."""
    policy, allowed = "auto", []
    for key, value in _SETTING.findall(unit):
        if key == "DevicePolicy":
            policy = value.strip()
        elif value.strip():
            allowed.append(value.strip())
        else:
            allowed.clear()
    return None if policy == "auto" and not allowed else allowed


def with_numbered_classes(entries: Iterable[str], proc_devices: str) -> Iterator[str]:
    """`char-pts rw` as `char-136 rw`."""
    characters, _, blocks = proc_devices.partition("Block devices:")
    for entry in entries:
        device, _, permissions = entry.partition(" ")
        if not (match := _NAMED_CLASS.fullmatch(device)):
            yield entry
            continue
        for major, name in re.findall(r"^ *([0-9]+) (.+)$", characters if match[1] == "char" else blocks, re.MULTILINE):
            if fnmatchcase(name, match[2]):
                yield f"{match[1]}-{major} {permissions}"
