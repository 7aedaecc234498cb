"""The versions that a vendor asks for: of the kernel, the container runtime and the devices' drivers."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping

from dpctl.capture import Capture
from dpctl.errors import Refused
from dpctl.files import text_if_readable
from dpctl.model.host import Inventory
from dpctl.reading.host import Host
from dpctl.reading.programs import printed_version
from dpctl.reading.source import from_host, public
from dpctl.subjects.containers.read.proc import cgroup_of, link, mounts_of, name_of, process_ids
from dpctl.subjects.pci.sources import HOST_DEVICES

_RUNTIMES = ("containerd", "crio", "dockerd")
_NUMBER = re.compile(r"(?<=\s)v?([0-9]+\.[0-9][\w.+~-]*)")
_MOST_CHARACTERS = 100


def read_versions(host: Host, capture: Capture) -> dict[str, str]:
    """Those that can be told. A driver that comes with the kernel mostly has none of its own."""
    release = re.search(r'^PRETTY_NAME="?([^"\n]*)', text_if_readable(host, "/etc/os-release") or "", re.M)
    versions = {
        "kernel": os.uname().release if host.is_this_machine else text_if_readable(host, "/proc/sys/kernel/osrelease"),
        "system": release[1] if release else None,
        "runtime": ", ".join(sorted(set(_runtimes(capture)))) if host.is_this_machine else None,
    }
    devices = (capture[HOST_DEVICES].value or Inventory()).devices
    for driver in sorted({each.pci.driver for each in devices if each.pci.driver}):
        versions[f"driver {driver}"] = text_if_readable(host, f"/sys/module/{driver.replace('-', '_')}/version")
    return {name: text[:_MOST_CHARACTERS] for name, text in versions.items() if text}


def _runtimes(capture: Capture) -> Iterator[str]:
    """Those beside the kubelet, and not those that pods run for themselves."""
    kubelets = link(capture.paths.pid or 1, "ns/pid")
    for pid in process_ids():
        if (name := name_of(pid)) in _RUNTIMES and kubelets and link(pid, "ns/pid") == kubelets and _is_on_host(pid):
            with contextlib.suppress(OSError, Refused):
                if number := _NUMBER.search(printed_version(name, f"/proc/{pid}/exe", f"/proc/{pid}")):
                    yield f"{name} {number[1]}"


def _is_on_host(pid: int) -> bool:
    """A pod in the host's PID namespace could give any program that name."""
    return cgroup_of(pid) is None and mounts_of(pid) is None


# Of the kernel, the runtime and the devices' drivers, by names such as "kernel" and "driver nvidia".
VERSIONS = from_host("versions", read_versions, Mapping[str, str], after=[HOST_DEVICES], steady=True, redact=public)
