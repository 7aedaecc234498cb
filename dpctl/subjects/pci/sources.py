"""The host's devices, and their places in the PCIe tree."""

from collections.abc import Iterator, Mapping

from dpctl.capture import Capture
from dpctl.files import Files
from dpctl.model.hardware import HostDevice
from dpctl.model.host import Inventory
from dpctl.model.pcie import PciTree
from dpctl.reading.host import Host
from dpctl.reading.source import from_files, from_host, public
from dpctl.subjects.kubelet.sources import ALLOCATABLE, CHECKPOINT, POD_RESOURCES, checkpoint_entries, registered_ids
from dpctl.subjects.pci.read.devices import read_host_devices, read_named_functions, try_drivers_in_child
from dpctl.subjects.pci.read.tree import read_pci_tree
from dpctl.subjects.plugins.sources import DEVICE_LISTS, plugin_lists


def _read_named_functions(files: Files, capture: Capture) -> tuple[HostDevice, ...]:
    return read_named_functions(files, capture[HOST_DEVICES].value or Inventory(), device_ids(capture))


def device_ids(capture: Capture) -> Iterator[str]:
    for ids in registered_ids(capture).values():
        yield from ids
    for entry in checkpoint_entries(capture):
        yield from entry.device_ids
    if allocatable := capture[ALLOCATABLE].value:
        yield from (device.id for device in allocatable.devices)
    for pod in capture[POD_RESOURCES].value or ():
        yield from (device.id for container in pod.containers for device in container.devices)
    for listing in plugin_lists(capture).values():
        yield from (device.id for device in listing.value or ())


def _read_tree(files: Files, capture: Capture) -> PciTree:
    return read_pci_tree(files, capture[HOST_DEVICES].required(), capture[PCI_FUNCTIONS].required())


HOST_DEVICES = from_files(
    "host-devices", lambda files, _: read_host_devices(files), prepare=try_drivers_in_child, redact=public
)
# Those that IDs name, beyond the kinds in HOST_DEVICES.
PCI_FUNCTIONS = from_files(
    "pci-functions",
    _read_named_functions,
    after=[HOST_DEVICES, CHECKPOINT, ALLOCATABLE, POD_RESOURCES, DEVICE_LISTS],
    redact=public,
)
PCI_TREE = from_files("pci-tree", _read_tree, after=[PCI_FUNCTIONS], steady=True, redact=public)


def _read_past_resources(host: Host, capture: Capture) -> tuple[str, ...]:
    from dpctl.subjects.kubelet.read.log import read_past_resources

    return read_past_resources(host, capture.paths.pid, capture[HOST_DEVICES].value)


# From the kubelet's log, the resources that may have served devices which are bound for passthrough.
PAST_RESOURCES = from_host("kubelet-log", _read_past_resources, tuple[str, ...], after=[HOST_DEVICES], redact=public)


def _read_redirects(host: Host, capture: Capture) -> Mapping[str, bool | None]:
    from dpctl.subjects.pci.read.acs import read_redirects

    return read_redirects(host, capture[HOST_DEVICES].value or Inventory(), capture[PCI_TREE].value or {})


# By switch port, whether its ACS sends traffic between a GPU and an RDMA adapter up to the CPU.
ACS = from_host(
    "acs", _read_redirects, Mapping[str, bool | None], after=[PCI_TREE], steady=True, rest=600, redact=public
)
