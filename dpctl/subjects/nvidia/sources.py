"""NVIDIA's own software. Nothing is read on a host without its GPUs."""

from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.drivers import Drivers
from dpctl.reading.aliases import Aliases
from dpctl.reading.host import Host
from dpctl.reading.source import from_host, public
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.nvidia.values import Daemon, NvidiaHost
from dpctl.subjects.runtime.sources import RUNTIME
from dpctl.vendors.nvidia import NVIDIA


def _read_host(host: Host, capture: Capture) -> NvidiaHost:
    if (driver := (capture[DRIVERS].value or Drivers()).by_vendor.get(NVIDIA.name)) is None:
        return NvidiaHost()
    from dpctl.subjects.nvidia.read import read_nvidia_host

    return read_nvidia_host(host, driver, capture[RUNTIME].value)


def _read_daemons(host: Host, capture: Capture) -> tuple[Daemon, ...]:
    if NVIDIA.name not in (capture[DRIVERS].value or Drivers()).by_vendor:
        return ()
    from dpctl.subjects.nvidia.read import read_daemons

    return read_daemons(host, capture)


def _without_log_lines(host: NvidiaHost, _: Aliases) -> NvidiaHost:
    return replace(host, fabric_log=host.fabric_log and ())


NVIDIA_HOST = from_host("nvidia", _read_host, NvidiaHost, after=[DRIVERS, RUNTIME], redact=_without_log_lines)
NVIDIA_DAEMONS = from_host("nvidia-daemons", _read_daemons, tuple[Daemon, ...], after=[DRIVERS], redact=public)
