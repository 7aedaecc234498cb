"""Reads what the drivers have installed and loaded. No file here makes a driver do anything."""

import contextlib
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.errors import DpctlError
from dpctl.files import link_name, names_if_readable, text_if_readable
from dpctl.model.drivers import Driver, Drivers
from dpctl.model.hardware import PCI_DEVICES
from dpctl.model.host import Inventory
from dpctl.reading.host import Host
from dpctl.vendors.known import stacks_of
from dpctl.vendors.vendor import Stack

_MODULES = "/sys/module"
LIBRARY_FOLDERS = ("usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "lib64", "usr/lib")
_MOST_LINKS = 8
# The kernel lets a group be used while its other functions have one of these, or none.
_HARMLESS_IN_A_GROUP = re.compile(r".*vfio.*|pci-stub|pcieport")


def read_drivers(host: Host, inventory: Inventory) -> Drivers:
    # A pod has the kernel's own files without any mount.
    kernel = Host() if host.is_this_machine else host
    by_vendor = {name: _read_driver(host, kernel, stack) for name, stack in stacks_of(inventory.devices).items()}
    uptime = re.match(r"[0-9]{1,10}", text_if_readable(kernel, "/proc/uptime") or "")
    return Drivers(
        by_vendor,
        text_if_readable(kernel, "/proc/sys/kernel/osrelease"),
        float(uptime[0]) if uptime else None,
        _why_only_signed(host) if by_vendor else None,
        _group_sharers(host, inventory),
    )


def _read_driver(host: Host, kernel: Host, stack: Stack) -> Driver:
    present = names_if_readable(host, _MODULES)
    loaded = {name: name in present if present else None for name in (*stack.modules, *stack.more_modules)}
    version = text_if_readable(host, f"{_MODULES}/{stack.modules[0]}/version") or stack.version(host)
    driver = Driver(loaded, version and version[:50])
    for root in (*stack.roots(host), "/") if stack.libraries else ():
        if libraries := libraries_in(host, root, stack.libraries):
            driver = replace(driver, root=root, libraries=libraries)
            break
    if not (version or any(loaded[name] for name in stack.modules)):
        built_for = _built_for(host, stack.modules)
        return replace(driver, built_for=built_for, blacklisted_in=_blacklisted_in(host, kernel, stack.modules))
    return replace(
        driver,
        absent_files=tuple(path for path in stack.device_files if host.is_missing(path)),
        stale_files=dict(_stale_files(host, kernel, stack)),
        absent_firmware=_absent_firmware(host, stack.firmware(host, version) if version else None, driver.root),
        computing=stack.count_computing(host),
    )


def libraries_in(host: Host, root: str, names: Sequence[str]) -> dict[str, str]:
    """By path, the version of the file that each leads to."""
    root, found = root.rstrip("/"), {}
    for path in (f"{root}/{folder}/{name}" for folder in LIBRARY_FOLDERS for name in names):
        target = _followed(host, root, path)
        if (version := re.search(r"\.so\.([0-9]+\.[0-9.]+)$", target)) and host.stat(target):
            found[path] = version[1]
    return found


def _followed(host: Host, root: str, path: str) -> str:
    """Debian's links go by way of /etc/alternatives, and those in a driver's container stay inside it."""
    for _ in range(_MOST_LINKS):
        if not (host.is_link(path) and (target := host.link_target(path))):
            break
        path = root + target if target.startswith("/") else posixpath.join(posixpath.dirname(path), target)
    return path


def _built_for(host: Host, modules: Sequence[str]) -> tuple[str, ...] | None:
    """Debian calls its module nvidia-current, and the like."""
    pattern = re.compile(rf"/(?:{'|'.join(modules)})(?:-current|-open|-tesla[\w-]*)?(?:-open)?\.ko[.\w]*:".encode())
    for folder in ("/usr/lib/modules", "/lib/modules"):
        lists = {}
        for release in names_if_readable(host, folder) or ():
            with contextlib.suppress(DpctlError):
                lists[release] = pattern.search(host.read(f"{folder}/{release}/modules.dep")) is not None
        if lists:
            return tuple(release for release, has_it in lists.items() if has_it)
    return None


def _blacklisted_in(host: Host, kernel: Host, modules: Sequence[str]) -> str | None:
    names = "|".join(modules)
    if re.search(rf"blacklist=(?:\S*,)?(?:{names})(?:[,\s]|$)", text_if_readable(kernel, "/proc/cmdline") or ""):
        return "the kernel's command line"
    for folder in ("/etc/modprobe.d", "/usr/lib/modprobe.d"):
        for path in (f"{folder}/{name}" for name in names_if_readable(host, folder) or () if name.endswith(".conf")):
            if re.search(rf"^\s*blacklist\s+(?:{names})\s*$", text_if_readable(host, path) or "", re.MULTILINE):
                return path
    return None


def _why_only_signed(host: Host) -> str | None:
    """Secure Boot brings one of these about, and its own variable is a call to the firmware."""
    if text_if_readable(host, f"{_MODULES}/module/parameters/sig_enforce") == "Y":
        return "sig_enforce is on"
    is_locked = re.search(
        r"\[(?:integrity|confidentiality)\]", text_if_readable(host, "/sys/kernel/security/lockdown") or ""
    )
    return "it is locked down, as under Secure Boot" if is_locked else None


def _stale_files(host: Host, kernel: Host, stack: Stack) -> Iterator[tuple[str, tuple[int, int]]]:
    for path, name in stack.changing_majors.items():
        listed = re.search(rf"^ *([0-9]+) {name}$", text_if_readable(kernel, "/proc/devices") or "", re.MULTILINE)
        status = host.stat(path)
        if listed and status and stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) != int(listed[1]):
            yield path, (os.major(status.st_rdev), int(listed[1]))


def _absent_firmware(host: Host, name: str | None, root: str | None) -> str | None:
    """The kernel looks in several folders. A driver's container adds one of its own, in any way."""
    if name is None or root != "/" or text_if_readable(host, f"{_MODULES}/firmware_class/parameters/path"):
        return None
    # Where /lib is a link, a pod has only its target.
    tops = ["/usr/lib/firmware", *(["/lib/firmware"] if host.stat("/lib") else [])]
    if not any(names_if_readable(host, top) for top in tops):
        return None
    places = [f"{top}/{below}{name}" for top in tops for below in ("", "updates/")]
    return f"/lib/firmware/{name}" if all(names_if_readable(host, each) == [] for each in places) else None


def _group_sharers(host: Host, inventory: Inventory) -> dict[str, dict[str, str]]:
    passed = {each.pci.address: each.iommu_group for each in inventory.devices if each.pci.passed_through}
    by_group: dict[str | None, dict[str, str]] = {}
    for address in sorted((inventory.bus or frozenset()) - passed.keys()) if passed else ():
        group = link_name(host, f"{PCI_DEVICES}/{address}/iommu_group")
        driver = link_name(host, f"{PCI_DEVICES}/{address}/driver") if group and group in passed.values() else None
        if driver and not _HARMLESS_IN_A_GROUP.fullmatch(driver):
            by_group.setdefault(group, {})[address] = driver
    return {address: by_group[group] for address, group in passed.items() if group in by_group}
