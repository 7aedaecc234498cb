"""The devices that systemd knows a container to have. It takes any other away when it next applies its list."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from dpctl.errors import DpctlError
from dpctl.files import names_if_any
from dpctl.model.processes import Scope
from dpctl.reading.host import Host

UNITS = "/run/systemd/transient"
_SETTING = re.compile(r"^(DevicePolicy|DeviceAllow)=(.*)$", re.MULTILINE)
_NAMED_CLASS = re.compile(r"(char|block)-(?![0-9]+$|\*$)(.+)")


def read_scope(host: Host, name: str) -> Scope:
    try:
        drop_ins = [each for each in names_if_any(host, f"{UNITS}/{name}.d") if each.endswith(".conf")]
        texts = [host.read(path) for path in (f"{UNITS}/{name}", *(f"{UNITS}/{name}.d/{each}" for each in drop_ins))]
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
