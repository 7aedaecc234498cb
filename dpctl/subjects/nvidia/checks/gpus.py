"""What the checks of NVIDIA's software share."""

from dpctl.judge.case import Case
from dpctl.judge.links import vendors_devices
from dpctl.subjects.drivers.vendor_devices import VendorDevices
from dpctl.subjects.nvidia.sources import NVIDIA_HOST
from dpctl.subjects.nvidia.values import NvidiaHost
from dpctl.vendors.nvidia import NVIDIA


def nvidia_gpus(case: Case) -> VendorDevices | None:
    return next((each for each in vendors_devices(case) if each.vendor is NVIDIA), None)


def nvidia_host(case: Case) -> NvidiaHost:
    return case.capture[NVIDIA_HOST].value or NvidiaHost()
