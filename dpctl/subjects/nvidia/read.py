"""Reads the toolkit's settings, the fabric's files and the operator's marks, and looks for the fabric's daemons."""

import posixpath
import re
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.errors import DpctlError, NotFound
from dpctl.files import names_if_readable
from dpctl.model.drivers import Driver
from dpctl.model.runtime import Runtime
from dpctl.model.wording import shortened
from dpctl.reading.host import Host
from dpctl.subjects.containers.read import proc
from dpctl.subjects.drivers.read import libraries_in
from dpctl.subjects.nvidia.values import FABRIC_MANAGER, IMEX, Daemon, NvidiaHost, Toolkit
from dpctl.subjects.runtime.in_force import table, texts
from dpctl.text.mapping import load_toml
from dpctl.vendors.nvidia_stack import STACK, VALIDATIONS, is_open_module

_SWITCHES = "/proc/driver/nvidia-nvswitch/devices"
_FABRIC_LOG = "var/log/fabricmanager.log"
_SETTINGS = "nvidia-container-runtime/config.toml"
_PROGRAM = re.compile(r"nvidia-container-runtime(?:\.(cdi|legacy))?")


def read_nvidia_host(host: Host, driver: Driver, runtime: Runtime | None) -> NvidiaHost:
    handlers = (runtime.handlers or {}) if runtime else {}
    toolkits = {name: toolkit for name, each in handlers.items() if (toolkit := _toolkit(host, each.program))}
    switches, validations = names_if_readable(host, _SWITCHES), names_if_readable(host, VALIDATIONS)
    return NvidiaHost(
        toolkits,
        None if switches is None else len(switches),
        _fabric_log(host, posixpath.join(driver.root or "/", _FABRIC_LOG)),
        is_open_module(host),
        None if validations is None else tuple(validations),
    )


def read_daemons(host: Host, capture: Capture) -> tuple[Daemon, ...]:
    proc.require_processes(host, capture)
    found = ((pid, name) for pid in proc.process_ids() if (name := proc.name_of(pid)) in (FABRIC_MANAGER, IMEX))
    return tuple(
        Daemon(name, bool(proc.cgroup_of(pid) or proc.mounts_of(pid)))
        for pid, name in found
        if proc.start_of(pid) is not None
    )


def _toolkit(host: Host, program: str) -> Toolkit | None:
    """None for another program, and where its settings cannot be seen."""
    folder, name = posixpath.split(program)
    if not (match := _PROGRAM.fullmatch(name)):
        return None
    # The GPU Operator's copy has its own.
    path = f"{folder}/.config/{_SETTINGS}" if folder.endswith("/toolkit") else f"/etc/{_SETTINGS}"
    try:
        data = host.read(path)
    except DpctlError as error:
        if not isinstance(error, NotFound) or folder.endswith("/toolkit"):
            return None
        data = b""
    try:
        settings = load_toml(data, path)
    except DpctlError as error:
        return Toolkit(path, error.cause)
    tool, own = table(settings, "nvidia-container-cli"), table(settings, "nvidia-container-runtime")
    cdi, usual = table(own, "modes", "cdi"), Toolkit(path)
    toolkit = Toolkit(
        path,
        mode=match[1] or str(own.get("mode") or usual.mode),
        root=posixpath.normpath(str(tool.get("root") or usual.root)),
        skips_cgroups=tool.get("no-cgroups") is True,
        takes_variable=settings.get("accept-nvidia-visible-devices-envvar-when-unprivileged") is not False,
        takes_mounts=settings.get("accept-nvidia-visible-devices-as-volume-mounts") is True,
        cdi_kind=str(cdi.get("default-kind") or usual.cdi_kind),
        cdi_folders=texts(cdi.get("spec-dirs")) or usual.cdi_folders,
    )
    if libraries_in(host, toolkit.root, STACK.libraries):
        return replace(toolkit, has_driver_in_root=True)
    is_seen = host.is_missing(posixpath.join(toolkit.root, "usr/lib")) is not None
    return replace(toolkit, has_driver_in_root=False if is_seen else None)


def _fabric_log(host: Host, path: str) -> tuple[str, ...] | None:
    try:
        lines = host.read_end(path, 16 << 10).decode(errors="replace").splitlines()
    except DpctlError:
        return None
    # Only those of its last run.
    last = [line for line in lines[-10:] if "[ERROR]" in line or "match" in line][-2:]
    return tuple(shortened(line.rpartition("] ")[2], 250) for line in last)
