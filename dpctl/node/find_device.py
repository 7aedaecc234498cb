"""Finds a physical device by any name that an operator has for it."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from dpctl.errors import InvalidRequest, NotFound
from dpctl.model.hardware import Physical
from dpctl.model.node import NodeState
from dpctl.model.wording import some

# As sysfs, lspci, nvidia-smi and an Xid each write one.
_ADDRESS = re.compile(r"(?:pci:)?(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?")
_NUMBER = re.compile(r"(?:gpu ?)?([0-9]{1,4})")


def find_device(state: NodeState, name: str) -> Physical:
    """Raises unless just one fits. A device whose ID tells nothing of its hardware stands for itself."""
    name = name.strip()
    if not name:
        raise InvalidRequest("no device is named", "Give an ID, a GPU's number or a PCI address from `dpctl list`.")
    for found in _candidates(state, name):
        if len(found) == 1:
            return found[0]
        if found:
            labels = some(each.label for each in found)
            raise InvalidRequest(f"{name} fits {len(found)} devices: {labels}", "Give a PCI address, or RESOURCE/ID.")
    if error := state.error("host-devices"):
        raise error
    next_step = "`dpctl list -o wide` shows the IDs, numbers, PCI addresses, device files and interfaces."
    raise NotFound(f"this node has no device {name}", next_step)


def _candidates(state: NodeState, name: str) -> Iterator[Sequence[Physical]]:
    """The surest way of naming first."""
    physicals = list(state.hardware.physicals.values())
    opaque = [
        Physical(state.hardware.name_of(device), entries=(device,), holders=device.holders or ())
        for device in state.devices
        if state.hardware.backing(device) is None
    ]
    numbered = _by_number(physicals, name.lower())
    exact = [each for each in physicals if name in _names(each)]
    yield _distinct([*exact, *numbered]) if name.isdecimal() else exact
    # A pool's IDs 0 to 999 must not hide GPU 3, but the ID gpu3 is that ID.
    yield [each for each in opaque if name in _names(each)]
    yield numbered
    yield _by_address(physicals, name.lower())
    if not _NUMBER.fullmatch(name.lower()):  # GPU 9 must never mean the UUID that starts with 9
        # A narrow terminal shortens an ID with one of these.
        start = re.split("[…~]", name)[0].lower()
        yield [each for each in (*physicals, *opaque) if any(_starts_with(own.lower(), start) for own in _ids(each))]


def _starts_with(device_id: str, start: str) -> bool:
    """nic1 is not the start of nic10."""
    is_in_its_number = start[-1:].isdecimal() and device_id[len(start) :].isdecimal()
    return device_id.startswith(start) and not is_in_its_number


def _ids(physical: Physical) -> Iterator[str]:
    yield physical.name
    yield physical.name.removeprefix("GPU-")
    for entry in physical.entries:
        yield entry.id
        yield f"{entry.resource}/{entry.id}"
        yield entry.id.rpartition("/")[2]  # a DRA device, without its pool


def _names(physical: Physical) -> set[str]:
    names = set(_ids(physical))
    if host := physical.host:
        paths = [*host.device_nodes, *(path for each in host.partitions for path in each.device_nodes)]
        names.update(paths, host.interfaces, (each.name for each in host.partitions))
        names.update(name for name in map(posixpath.basename, paths) if not name.isdecimal())
    return names


def _by_number(physicals: Sequence[Physical], name: str) -> list[Physical]:
    """Each vendor's GPUs count from 0, so one that is advertised comes before an integrated one."""
    if not (match := _NUMBER.fullmatch(name)):
        return []
    found = [each for each in physicals if each.host and each.host.index == int(match[1])]
    return [each for each in found if each.entries or (each.host and not each.host.is_ordinary)] or found


def _by_address(physicals: Sequence[Physical], name: str) -> list[Physical]:
    if not (match := _ADDRESS.fullmatch(name)):
        return []
    domain, slot, function = match.groups()

    def fits(address: str) -> bool:
        own_domain, _, rest = address.partition(":")
        return rest.startswith(slot + (function or ".")) and (
            not domain or own_domain.lstrip("0") == domain.lstrip("0")
        )

    found = [each for each in physicals if each.address and fits(each.address)]
    # Virtual functions can share their port's slot.
    return [each for each in found if not (each.host and each.host.parent)] or found


def _distinct(physicals: Sequence[Physical]) -> list[Physical]:
    return list({each.name: each for each in physicals}.values())
