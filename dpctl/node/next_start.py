"""What the kubelet will find at its next start: its version, its configuration and the machine."""

from dataclasses import replace

from dpctl.admission.cpu_pick import CpuLayout
from dpctl.admission.cpus import MODELLED_OPTIONS, reserved_cpus
from dpctl.checkpoint.problems import Target
from dpctl.errors import NotFound, NotListening, Unreadable
from dpctl.model.kubelet import KubeletConfig
from dpctl.model.machine import Machine
from dpctl.node.files import Files
from dpctl.node.hardware import read_cpus, read_machine
from dpctl.node.host import Host
from dpctl.node.locate import POD_RESOURCES_SOCKET, listener
from dpctl.node.settings import DEFAULT_PLUGIN_DIR, Settings
from dpctl.node.site import Site
from dpctl.node.sources import Layout, StartFacts, attempt, settle
from dpctl.node.version import installed_version


async def start_facts(site: Site) -> StartFacts:
    host, layout = site.host, site.layout
    sockets = [layout.registration_socket, *filter(None, [layout.in_root(POD_RESOURCES_SOCKET)])]
    # A folder that was copied from another node has no sockets, and this machine says nothing about it.
    on_node = any(map(host.is_socket, sockets)) or host.stat(DEFAULT_PLUGIN_DIR) is not None
    version = site.settings.kubelet_version
    if version is None and on_node:
        version = (await settle(installed_version(host, layout.pid, site.timeout))).value
    return StartFacts(on_node, any(is_served(host, socket) for socket in sockets), version)


def next_start(facts: StartFacts, layout: Layout, files: Files, settings: Settings) -> Target:
    if settings.kubelet_config and layout.config.error:
        raise layout.config.error
    machine = attempt(lambda: read_machine(files)).value if facts.on_node else None
    config, error = layout.config.value, layout.config.error
    reserved = _reserved_cpus(files, config, machine) if config else None
    flags_unseen = not (layout.flags_seen or settings.kubelet_config)
    target = Target(settings.kubelet_version or facts.version, config, machine, reserved, facts.running, flags_unseen)
    return replace(target, why_no_config=f"{error.cause}. {error.next_step.rstrip('.')}") if error else target


def is_served(host: Host, socket: str) -> bool:
    """Errs towards yes: a socket that may not be opened, or whose owner is frozen, counts."""
    return not isinstance(attempt(lambda: listener(host, socket)).error, NotFound | NotListening | Unreadable)


def _reserved_cpus(files: Files, config: KubeletConfig, machine: Machine | None) -> frozenset[int] | None:
    if config.reserved_cpus or config.cpu_policy != "static":
        return frozenset(config.reserved_cpus)
    cpus = read_cpus(files, machine) if machine and set(config.cpu_options) <= MODELLED_OPTIONS else None
    return (reserved_cpus(CpuLayout(cpus), config) or None) if cpus else None
