"""Reads the counters that matter only as they grow."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.files import names_if_readable, number_after, text_if_readable
from dpctl.model.counters import PCIE_CORRECTED, PCIE_NONFATAL, Counters
from dpctl.model.hardware import PCI_DEVICES
from dpctl.reading.host import Host
from dpctl.subjects.health.keys import PORTS
from dpctl.subjects.health.read.errors import pcie_ends
from dpctl.subjects.health.read.ports import rdma_folder
from dpctl.subjects.health.wanted import held_addresses

# By folder. A port's are read only while a pod holds it: on some systems each read puts a line in the kernel's log.
_OF_A_PORT = {
    "counters": (
        "link_downed",
        "link_error_recovery",
        "symbol_error",
        "port_rcv_errors",
        "local_link_integrity_errors",
        "excessive_buffer_overrun_errors",
    ),
    "hw_counters": ("rnr_nak_retry_err", "unresponsive_remote_events", "impaired_remote_conn_events"),
}
# One that is below this after all the time since the boot does not grow by the second.
_WORTH_A_SECOND_LOOK = 100


class _Counter(NamedTuple):
    address: str
    name: str
    path: str
    label: str = ""


def read_counters(host: Host, capture: Capture) -> Counters:
    def read(counter: _Counter) -> int | None:
        return number_after(counter.label, text_if_readable(host, counter.path))

    first = {each: count for each in _counters(host, capture) if (count := read(each)) is not None}
    growth = {}
    if large := [each for each, count in first.items() if count >= _WORTH_A_SECOND_LOOK]:
        time.sleep(1)
        growth = {each: more for each in large if (more := (read(each) or 0) - first[each]) > 0}
    return Counters(_by_address(first), _by_address(growth))


def _counters(host: Host, capture: Capture) -> Iterator[_Counter]:
    for address in pcie_ends(capture):
        yield _Counter(address, PCIE_CORRECTED, f"{PCI_DEVICES}/{address}/aer_dev_correctable", "TOTAL_ERR_COR")
        yield _Counter(address, PCIE_NONFATAL, f"{PCI_DEVICES}/{address}/aer_dev_nonfatal", "TOTAL_ERR_NONFATAL")
    ports = capture[PORTS].value or {}
    for address in sorted(held_addresses(capture) & ports.keys()) if ports else ():
        for port in ports[address]:
            for kind, names in _OF_A_PORT.items():
                folder = f"{rdma_folder(address, port.device)}/ports/{port.number}/{kind}"
                present = names_if_readable(host, folder) or ()
                yield from (_Counter(address, each, f"{folder}/{each}") for each in names if each in present)


def _by_address(counts: Mapping[_Counter, int]) -> dict[str, dict[str, int]]:
    """The ports of one function count together."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for counter, count in counts.items():
        found[counter.address][counter.name] = found[counter.address].get(counter.name, 0) + count
    return dict(found)
