"""The numbers of the host's device files. A container's file is a copy, so only its number tells what it is."""

from collections.abc import Iterable

from dpctl.capture import Capture
from dpctl.model.processes import DeviceNumber
from dpctl.node.host_index import HostIndex
from dpctl.reading.host import Host, number_of


def host_numbers(host: Host, capture: Capture, more: Iterable[str]) -> dict[str, DeviceNumber | None]:
    """By path, for the files of the host's devices and then for `more`. None for one that cannot be seen."""
    index = HostIndex(capture)
    # Some files are made on demand, and perhaps only under the root of the driver's container.
    numbers: dict[str, DeviceNumber | None] = {gpu.device_nodes[0]: gpu.number for gpu in index.devices if gpu.number}
    for path in dict.fromkeys([*index.by_file, *more]):
        status = host.stat(path)
        if status and (number := number_of(status)):
            numbers[path] = number
        elif status is None and host.is_missing(path) is None:
            numbers.setdefault(path, None)
    return numbers
