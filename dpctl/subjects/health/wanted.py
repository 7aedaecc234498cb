"""Which devices may be asked, as many of their files are a call to the firmware."""

from collections.abc import Iterable, Iterator

from dpctl.capture import Capture
from dpctl.checkpoint.devices import DeviceEntry
from dpctl.model.hardware import HostDevice
from dpctl.model.host import Inventory
from dpctl.model.log_signs import LINK_WENT_DOWN
from dpctl.node.live_grants import LiveGrant, live_grants
from dpctl.subjects.api.requests import has_dra
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.sources import checkpoint_entries
from dpctl.subjects.pci.sources import HOST_DEVICES, device_ids


def named_addresses(capture: Capture) -> set[str]:
    """The addresses of the physical functions that an ID or a saved response names, or whose virtual ones it does."""
    return _addresses(capture, set(device_ids(capture)), given_files(checkpoint_entries(capture)))


def held_addresses(capture: Capture) -> set[str]:
    """The same for those that pods have now."""
    grants = live_grants(capture)
    return _addresses(capture, {name for each in grants for name in each.device_ids}, given_files(grants))


def _addresses(capture: Capture, ids: set[str], files: set[str]) -> set[str]:
    return {
        each.parent or each.pci.address
        for each in _devices(capture)
        if not ids.isdisjoint((each.id, each.pci.address, *each.interfaces)) or not files.isdisjoint(each.device_nodes)
    }


def given_files(grants: Iterable[DeviceEntry | LiveGrant]) -> set[str]:
    return {node.host_path for each in grants if each.response for node in each.response.devices}


def adapters_for_pods(capture: Capture) -> Iterator[HostDevice]:
    """Most RDMA plugins name no adapter in their IDs, so all count but those that are known not to be for pods."""
    adapters = [each for each in _devices(capture) if each.is_rdma and each.pci.driver and not each.parent]
    if not adapters:
        return
    named, log = named_addresses(capture), capture[KERNEL_LOG].value
    went_down = {each.address for each in log.faults if each.reason == LINK_WENT_DOWN} if log else set()
    are_named = any(each.pci.address in named for each in adapters)
    for each in adapters:
        may_be_offered = has_dra(capture) or not (are_named or each.is_ordinary)
        if each.pci.address in named | went_down or may_be_offered:
            yield each


def _devices(capture: Capture) -> tuple[HostDevice, ...]:
    return (capture[HOST_DEVICES].value or Inventory()).devices
