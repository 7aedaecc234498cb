"""The tables of `list`."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby, repeat
from typing import NamedTuple, TypeAlias

from dpctl.model.access import Use, User
from dpctl.model.devices import Device, Health, Holder, Numa, Resource
from dpctl.model.dra import DraDevice
from dpctl.model.hardware import Backing, Hardware, HostDevice, Kind
from dpctl.model.node import HeldClaim
from dpctl.render.folding import Fold, fold_devices
from dpctl.render.output import Output
from dpctl.render.table import Column, Overflow, Table
from dpctl.render.text import (
    BAD,
    NONE,
    Span,
    abbreviated,
    claimed_text,
    count_cell,
    health_cell,
    holder_text,
    holders_text,
    numa_text,
    span,
)

# By the title of its column in -o wide.
_FACTS: dict[str, Callable[[Backing, HostDevice], str | None]] = {
    "VENDOR": lambda _, host: host.pci.vendor,
    "DEVICE": lambda _, host: host.pci.device,
    "CLASS": lambda _, host: host.pci.device_class,
    "DRIVER": lambda _, host: host.pci.driver,
    "ADDRESS": lambda _, host: host.pci.address,
    "MODEL": lambda _, host: host.pci.model,
    "PARENT": lambda backing, _: backing.parent,
    "PORT": lambda _, host: host.parent,
    "FILES": lambda backing, _: ",".join(backing.device_nodes),
    "INTERFACES": lambda _, host: ",".join(host.interfaces),
}
# Scripts rely on the order of a pipe's columns, so a new one goes after all but the trouble.
_FACTS_BEFORE_GPU = ("VENDOR", "DEVICE", "CLASS", "DRIVER", "ADDRESS", "MODEL")
_FACTS_AFTER_GPU = ("PARENT", "FILES", "INTERFACES")
_TERMINAL_FACTS = ("FILES", "INTERFACES", "PORT", "MODEL", "DRIVER")
_ROOM_FOR_WHOLE_IDS = 120
# For a resource whose IDs tell nothing of its hardware.
_ACCELERATOR = re.compile(r"gpu|/mig-|neuron|gaudi|[tn]pu", re.IGNORECASE)
# By the title of each column.
_Cells: TypeAlias = dict[str, list[Span]]


class _Row(NamedTuple):
    resource: Span
    fold: Fold
    backing: Backing | None
    gpu: int | None
    trouble: str | None
    dra: DraDevice | None = None


def device_table(resources: Sequence[Resource], hardware: Hardware, output: Output, use: Use | None = None) -> Table:
    """GPUs are in PCI order. A terminal leads with their numbers, and a pipe has them further right."""
    resources = accelerators_first(resources, hardware)
    rows = [row for resource in resources for row in _rows(resource, hardware, use, wide=output.wide)]
    cells = {"RESOURCE": [row.resource for row in rows], "ID": [span(row.fold.label) for row in rows]}
    cells |= _state_cells(rows)
    users = {"OPEN-IN": _user_cells(rows, hardware, use, once=output.width is not None)} if use else {}
    if output.width is None:
        cells |= _piped_cells(rows, users, wide=output.wide)
    else:
        cells = _for_a_terminal(cells, rows, output) | users
    shortens_ids = not output.wide or "UUID" in cells
    return Table(
        [_column(title, shortens_ids=shortens_ids) for title in cells], list(zip(*cells.values(), strict=True))
    )


def accelerators_first(resources: Sequence[Resource], hardware: Hardware) -> list[Resource]:
    """Then the other hardware, and last the pools that stand for none."""

    def rank(resource: Resource) -> int:
        hosts = [each.host for each in map(hardware.backing, resource.devices[:1]) if each and each.host]
        if any(each.kind in (Kind.GPU, Kind.ACCELERATOR) for each in hosts) or _ACCELERATOR.search(resource.label):
            return 0
        return 1 if hosts else 2

    return sorted(resources, key=rank)


def _piped_cells(rows: Sequence[_Row], users: _Cells, *, wide: bool) -> _Cells:
    """Always the same columns, each one word, but for the trouble at the end."""
    gpus = {"GPU": [span("-" if row.gpu is None else row.gpu) for row in rows]}
    if wide:
        cells = _fact_cells(rows, _FACTS_BEFORE_GPU) | gpus | _fact_cells(rows, _FACTS_AFTER_GPU)
    else:
        cells = gpus | {"COUNT": _counts(rows)}
    cells |= _dra_cells(rows, wide=wide) | users
    for title in cells.keys() & {"MODEL", "ATTRIBUTES"}:
        cells[title] = [each._replace(text=each.text.replace(" ", "_")) for each in cells[title]]
    return cells | {"TROUBLE": [span(row.trouble or "-") for row in rows]}


def _counts(rows: Sequence[_Row]) -> list[Span]:
    return [span(len(row.fold.devices)) for row in rows]


def _for_a_terminal(common: _Cells, rows: Sequence[_Row], output: Output) -> _Cells:
    """A GPU's replicas and instances stand under its number, and what is true of them all follows the last."""
    cells = {"RESOURCE": common["RESOURCE"]}
    if any(row.gpu is not None for row in rows):
        cells["GPU"] = _numbers_once(rows)
    cells["ID"] = common["ID"]
    if any(len(row.fold.devices) > 1 for row in rows):
        cells["COUNT"] = _counts(rows)
    cells |= {title: common[title] for title in ("HEALTH", "NUMA")}
    of_dra = {
        title: own for title, own in _dra_cells(rows, wide=output.wide).items() if any(each.text != "-" for each in own)
    }
    if "FREE" in of_dra:  # a holder's name can be long, so it comes after all that is short
        cells["FREE"] = of_dra["FREE"]
    if output.wide and any(row.backing and row.backing.host for row in rows):
        cells |= _fact_cells(rows, ["ADDRESS"])
    cells["HOLDER"] = common["HOLDER"]
    last_rows = _all_in_the_last(rows)
    if output.wide:
        units = [row.backing.unit if row.backing else row.fold.label for row in rows]
        if (output.width or 0) < _ROOM_FOR_WHOLE_IDS and any(abbreviated(unit) != unit for unit in units):
            # A replica's is that of the row below, and a short ID is whole as it is.
            pairs = zip(units, [*units[1:], None], strict=True)
            cells["UUID"] = [span("" if unit in (below, abbreviated(unit)) else unit) for unit, below in pairs]
        cells |= _fact_cells(last_rows, _TERMINAL_FACTS)
    if any(row.trouble for row in rows):
        cells["TROUBLE"] = [span(row.trouble or "", BAD) for row in last_rows]
    return cells | of_dra


def _rows(resource: Resource, hardware: Hardware, use: Use | None, *, wide: bool) -> list[_Row]:
    devices, label = resource.devices, span(resource.label)
    if wide or resource.dra:
        folds = [Fold(device.id or '""', (device,)) for device in devices]
    elif use:
        folds = fold_devices(devices, [_state_with_users(each, hardware, use) for each in devices])
    elif backings := hardware.backings.get(resource.name):
        numbers = (_gpu_number(backings.get(each.id)) for each in devices)
        troubles = map(hardware.trouble, devices) if hardware.troubles else repeat(None)
        folds = fold_devices(devices, list(zip((each[2:] for each in devices), numbers, troubles, strict=False)))
    else:
        folds = fold_devices(devices, [each[2:] for each in devices])
    rows = []
    for fold in folds:
        backing = hardware.backing(fold.devices[0])
        dra = resource.dra.about(fold.devices[0].id) if resource.dra else None
        rows.append(_Row(label, fold, backing, _gpu_number(backing), hardware.trouble(fold.devices[0]), dra))
    return sorted(rows, key=lambda row: (row.gpu is None, row.gpu or 0))


def _dra_cells(rows: Sequence[_Row], *, wide: bool) -> _Cells:
    def texts(device: DraDevice) -> dict[str, Span]:
        own = {
            "CLAIM": ",".join(device.claims),
            "FREE": {None: "", True: "yes", False: "no"}[device.is_free],
            "TAINTS": ",".join(device.taints or ()),
        }
        if wide:
            own["ATTRIBUTES"] = ",".join(f"{name}={value}" for name, value in (device.attributes or {}).items())
        return {title: span(text or "-") for title, text in own.items()}

    none = texts(DraDevice())
    known = [texts(row.dra) if row.dra else none for row in rows]
    return {title: [each[title] for each in known] for title in none}


def _state_with_users(device: Device, hardware: Hardware, use: Use) -> tuple[object, ...]:
    users = use.users.get(hardware.name_of(device))
    return *device[2:], _gpu_number(hardware.backing(device)), hardware.trouble(device), users


def _user_cells(rows: Sequence[_Row], hardware: Hardware, use: Use, *, once: bool) -> list[Span]:
    """With `once`, only the last row of each physical device has them."""
    names = [hardware.name_of(row.fold.devices[0]) for row in rows]
    cells = []
    for name, below in zip(names, [*names[1:], None], strict=False):
        users = () if once and name == below else use.users.get(name, ())
        cells.append(span(",".join(map(_user_text, users)) or NONE))
    return cells


def _user_text(user: User) -> str:
    """One word, for a pipe's sake."""
    return f"{user.process}[{user.pid}]@{user.holder.pod_label if user.holder else 'host'}".replace(" ", "_")


def _gpu_number(backing: Backing | None) -> int | None:
    return backing.host.index if backing and backing.host else None


def _state_cells(rows: Sequence[_Row]) -> _Cells:
    @cache
    def cells(health: Health, numa: Numa, holders: tuple[Holder, ...] | None, in_trouble: bool) -> tuple[Span, ...]:
        return health_cell(health, in_trouble=in_trouble), span(numa_text(numa)), span(holders_text(holders))

    own = [cells(*row.fold.devices[0][2:], bool(row.trouble)) for row in rows]
    return {title: [each[place] for each in own] for place, title in enumerate(("HEALTH", "NUMA", "HOLDER"))}


def _fact_cells(rows: Sequence[_Row], titles: Sequence[str]) -> _Cells:
    none = span(NONE)

    def cell(title: str, backing: Backing | None) -> Span:
        text = _FACTS[title](backing, backing.host) if backing and backing.host else None
        return span(text) if text else none

    return {title: [cell(title, row.backing) for row in rows] for title in titles}


def _numbers_once(rows: Sequence[_Row]) -> list[Span]:
    cells, above = [], None
    for row in rows:
        is_first = row.gpu is not None and (row.resource, row.gpu) != above
        cells.append(span(row.gpu if is_first else ""))
        above = row.resource, row.gpu
    return cells


def _all_in_the_last(rows: Sequence[_Row]) -> list[_Row]:
    """Of the rows of one physical device, only the last keeps a backing, and it gets their trouble."""
    changed = []
    for _, group in groupby(rows, lambda row: (row.resource, row.backing.physical if row.backing else row.fold.label)):
        *earlier, last = alike = list(group)
        changed += [row._replace(backing=None, trouble=None) for row in earlier]
        changed.append(last._replace(trouble="; ".join(dict.fromkeys(row.trouble for row in alike if row.trouble))))
    return changed


def _column(title: str, *, shortens_ids: bool) -> Column:
    if title == "RESOURCE":
        return Column(title, Overflow.GROUP)
    if title == "ID":
        return Column(title, Overflow.ABBREVIATE if shortens_ids else Overflow.KEEP)
    if title in (*_TERMINAL_FACTS, "UUID", "TROUBLE", "OPEN-IN", "CLAIM", "TAINTS", "ATTRIBUTES"):
        return Column(title, Overflow.BELOW)
    return Column(title, default="1" if title == "COUNT" else "-")


def summary_table(resources: Sequence[Resource], hardware: Hardware, *, with_unhealthy: bool = False) -> Table:
    """The kubelet's own counts, for a pipe."""
    resources = accelerators_first(resources, hardware)
    counts = ["capacity", "allocatable", "allocated", "available"]
    if with_unhealthy:
        counts.append("unhealthy")
    columns = [Column(title.upper(), default="0" if title == "unhealthy" else "-") for title in ("resource", *counts)]
    rows = [[span(r.label), *(count_cell(getattr(r, count)) for count in counts)] for r in resources]
    for row, resource in zip(rows, resources, strict=True):
        row.append(span(hardware.on_host.get(resource.name, "-")))
    return Table([*columns, Column("ON-HOST")], rows)


def claim_table(claims: Sequence[HeldClaim]) -> Table:
    rows = []
    for held in claims:
        name, holder = span(f"{held.claim.namespace}/{held.claim.name}"), span(holder_text(held.holder))
        for device in held.claim.devices:
            rows.append(
                [name, span(device.driver or held.claim.class_name or NONE), span(claimed_text(device)), holder]
            )
        if not held.claim.devices:
            rows.append([name, span(held.claim.class_name or NONE), span(NONE), holder])
    return Table(
        [Column("CLAIM", Overflow.GROUP), Column("DRIVER"), Column("DEVICE", Overflow.ABBREVIATE), Column("HOLDER")],
        rows,
    )
