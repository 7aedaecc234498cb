"""RDMA ports, error counters, and the versions of firmware."""

from collections.abc import Mapping

from dpctl.capture import Capture
from dpctl.model.counters import Counters
from dpctl.model.hardware import SERIAL
from dpctl.model.ports import Port
from dpctl.node.live_grants import FOR_GRANTS
from dpctl.reading.aliases import Aliases
from dpctl.reading.host import Host
from dpctl.reading.source import Source, from_files, from_host, public
from dpctl.subjects.health import keys
from dpctl.subjects.health.read.errors import read_damage
from dpctl.subjects.health.read.ports import read_ports
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_TREE
from dpctl.subjects.plugins.sources import DEVICE_LISTS

_FOR_WANTED = (*FOR_GRANTS, HOST_DEVICES, DEVICE_LISTS)

PORTS: Source[Mapping[str, tuple[Port, ...]]] = from_files(
    keys.PORTS.name, read_ports, after=[*_FOR_WANTED, KERNEL_LOG], rest=30, redact=public
)
DAMAGE = from_files("damage", read_damage, after=[*_FOR_WANTED, PCI_TREE], steady=True, rest=60, redact=public)


def _read_counters(host: Host, capture: Capture) -> Counters:
    from dpctl.subjects.health.read.counters import read_counters

    return read_counters(host, capture)


def _read_firmware(host: Host, capture: Capture) -> Mapping[str, Mapping[str, str]]:
    from dpctl.subjects.health.read.firmware import read_firmware

    return read_firmware(host, capture)


def _without_serials(found: Mapping[str, Mapping[str, str]], _: Aliases) -> Mapping[str, Mapping[str, str]]:
    return {address: {name: text for name, text in own.items() if name != SERIAL} for address, own in found.items()}


COUNTERS = from_host(
    "counters", _read_counters, Counters, after=[PORTS, PCI_TREE], steady=True, rest=300, redact=public
)
# By address, and then by names such as VBIOS.
IDENTITIES = from_host(
    "identities",
    _read_firmware,
    Mapping[str, Mapping[str, str]],
    after=[HOST_DEVICES],
    steady=True,
    redact=_without_serials,
)
