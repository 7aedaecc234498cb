"""What the kubelet will find at its next start: its version, its configuration and the machine."""

from dataclasses import replace

from dpctl.admission.cpu_pick import CpuLayout
from dpctl.admission.cpus import MODELLED_OPTIONS, reserved_cpus
from dpctl.checkpoint.problems import Target
from dpctl.errors import NotFound, NotListening, Unreadable
from dpctl.model.kubelet import KubeletConfig
from dpctl.model.machine import Machine
from dpctl.node.hardware import read_cpus, read_machine
from dpctl.node.host import Host
from dpctl.node.locate import POD_RESOURCES_SOCKET, listener
from dpctl.node.settings import DEFAULT_PLUGIN_DIR
from dpctl.node.site import Site
from dpctl.node.sources import attempt, settle
from dpctl.node.version import installed_version


async def next_start(site: Site) -> Target:
    host, layout = site.host, site.layout
    if site.settings.kubelet_config and layout.config.error:
        raise layout.config.error
    sockets = [layout.registration_socket, *filter(None, [layout.in_root(POD_RESOURCES_SOCKET)])]
    # A folder that was copied from another node has no sockets, and this machine says nothing about it.
    on_node = any(map(host.is_socket, sockets)) or host.stat(DEFAULT_PLUGIN_DIR) is not None
    version = site.settings.kubelet_version
    if version is None and on_node:
        version = (await settle(installed_version(host, layout.pid, site.timeout))).value
    machine = attempt(lambda: read_machine(host)).value if on_node else None
    config = layout.config.value
    reserved = _reserved_cpus(host, config, machine) if config else None
    running = any(is_served(host, socket) for socket in sockets)
    target = Target(
        version, config, machine, reserved, running, not (layout.flags_seen or site.settings.kubelet_config)
    )
    error = layout.config.error
    return replace(target, why_no_config=f"{error.cause}. {error.next_step.rstrip('.')}") if error else target


def is_served(host: Host, socket: str) -> bool:
    """Errs towards yes: a socket that may not be opened, or whose owner is frozen, counts."""
    return not isinstance(attempt(lambda: listener(host, socket)).error, NotFound | NotListening | Unreadable)


def _reserved_cpus(host: Host, config: KubeletConfig, machine: Machine | None) -> frozenset[int] | None:
    if config.reserved_cpus or config.cpu_policy != "static":
        return frozenset(config.reserved_cpus)
    cpus = read_cpus(host, machine) if machine and set(config.cpu_options) <= MODELLED_OPTIONS else None
    return (reserved_cpus(CpuLayout(cpus), config) or None) if cpus else None
