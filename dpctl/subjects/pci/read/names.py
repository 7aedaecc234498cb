"""Models' names, from the host's pci.ids."""

import contextlib
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import TypeAlias

from dpctl.errors import DpctlError
from dpctl.files import Files

_PLACES = ("/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids", "/usr/share/pci.ids")
_NEXT_VENDOR = re.compile(rb"\n[0-9a-f]{4}  ")
# A vendor's ID and a device's.
Model: TypeAlias = tuple[str, str]


def model_names(files: Files, wanted: Collection[Model]) -> dict[Model, str]:
    if wanted:
        for path in _PLACES:
            with contextlib.suppress(DpctlError):
                return dict(_names(files.excerpt(path, partial(_only, wanted)), wanted))
    return {}


def _only(wanted: Collection[Model], table: bytes) -> bytes:
    """In the file's own format. The whole has over a megabyte, which no snapshot should carry."""
    names, lines = dict(_names(table, wanted)), []
    for vendor in sorted({vendor for vendor, _ in names}):
        lines.append(f"{vendor}  -")
        lines += [f"\t{device}  {name}" for (own, device), name in sorted(names.items()) if own == vendor]
    return "".join(f"{line}\n" for line in lines).encode()


def _names(table: bytes, wanted: Collection[Model]) -> Iterator[tuple[Model, str]]:
    table = b"\n" + table + b"\n"
    for vendor in {vendor for vendor, _ in wanted}:
        if (start := table.find(f"\n{vendor}  ".encode())) < 0:
            continue
        following = _NEXT_VENDOR.search(table, start + 1)
        section = table[start : following.start() if following else None]
        for device in (device for own, device in wanted if own == vendor):
            _, found, rest = section.partition(f"\n\t{device}  ".encode())
            if found:
                yield (vendor, device), rest.partition(b"\n")[0].decode(errors="replace").strip()
