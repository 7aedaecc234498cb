"""RDMA ports, in a table and in JSON."""

from collections.abc import Sequence

from dpctl.model.hardware import Hardware, Physical
from dpctl.model.ports import Port
from dpctl.render.documents import Json
from dpctl.render.table import Column, Table
from dpctl.render.text import BAD, UNKNOWN, span


def port_entry(port: Port) -> Json:
    return {
        "device": port.device,
        "port": port.number,
        "state": port.state,
        "physicalState": port.physical_state,
        "gigabits": port.gigabits,
        "linkLayer": port.link_layer,
    }


def port_entries(hardware: Hardware) -> list[Json]:
    return [port_entry(port) | {"address": each.address, "trouble": each.trouble} for each, port in hardware.ports]


def port_table(ports: Sequence[tuple[Physical, Port]]) -> Table:
    rows = []
    for physical, port in ports:
        state = span(port.state or UNKNOWN, BAD if physical.trouble and not port.is_active else "")
        rate = f"{port.gigabits:g}Gb/s" if port.gigabits else "-"
        rest = (port.physical_state or "-", rate, port.link_layer or "-")
        rows.append([span(port.name), span(physical.address), state, *map(span, rest)])
    return Table([Column(title) for title in ("PORT", "ADDRESS", "STATE", "PHYSICAL", "RATE", "LINK-LAYER")], rows)
