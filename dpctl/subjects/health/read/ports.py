"""Reads the state of RDMA ports."""

import re
from collections.abc import Iterator

from dpctl.capture import Capture
from dpctl.files import Files, names_if_any, text_if_readable
from dpctl.model.hardware import PCI_DEVICES
from dpctl.model.ports import Port
from dpctl.subjects.health.wanted import adapters_for_pods


def read_ports(files: Files, capture: Capture) -> dict[str, tuple[Port, ...]]:
    found = {each.pci.address: tuple(_ports_of(files, each.pci.address)) for each in adapters_for_pods(capture)}
    return {address: ports for address, ports in found.items() if ports}


def rdma_folder(address: str, device: str) -> str:
    return f"{PCI_DEVICES}/{address}/infiniband/{device}"


def _ports_of(files: Files, address: str) -> Iterator[Port]:
    for device in names_if_any(files, f"{PCI_DEVICES}/{address}/infiniband"):
        folder = rdma_folder(address, device)
        for number in sorted(
            int(each) for each in names_if_any(files, f"{folder}/ports") if re.fullmatch("[0-9]{1,4}", each)
        ):
            # A driver fails some of these for a port that is down.
            state, physical, rate, layer = (
                _word(text_if_readable(files, f"{folder}/ports/{number}/{name}"))
                for name in ("state", "phys_state", "rate", "link_layer")
            )
            yield Port(
                device, number, state, physical, rate, layer, _word(text_if_readable(files, f"{folder}/board_id"))
            )


def _word(text: str | None) -> str | None:
    """Without the number in "4: ACTIVE"."""
    return re.sub(r"^[0-9]+: ", "", text or "")[:60] or None
