"""All vendors, and what is looked up across them. A new vendor takes one place in VENDORS."""

import re
from collections.abc import Iterable

from dpctl.model.coverage import REDACTED
from dpctl.model.hardware import HostDevice, Kind
from dpctl.model.log_signs import Reporter
from dpctl.vendors.amd import AMD, XILINX
from dpctl.vendors.generic import GENERIC
from dpctl.vendors.generic_log import PCIE
from dpctl.vendors.mellanox import MELLANOX
from dpctl.vendors.nvidia import NVIDIA
from dpctl.vendors.others import AMAZON, CAMBRICON, GOOGLE, HABANA, HUAWEI, INTEL
from dpctl.vendors.vendor import KnownError, PluginName, Stack, Vendor

VENDORS = (NVIDIA, AMD, XILINX, MELLANOX, INTEL, AMAZON, HABANA, HUAWEI, GOOGLE, CAMBRICON, GENERIC)
_BY_PCI_ID = {vendor.pci_id: vendor for vendor in VENDORS}

FAMILIES = tuple(family for vendor in VENDORS for family in vendor.families)
# The first that fits counts.
ID_SHAPES = tuple(shape for vendor in VENDORS for shape in vendor.id_shapes)
REPORTERS = tuple(each for vendor in VENDORS for each in vendor.reporters)
LOG_RULES = tuple(rule for vendor in VENDORS for rule in vendor.log_rules)
# The first that fits counts.
_KNOWN_ERRORS = tuple(error for vendor in VENDORS for error in vendor.known_errors)
DRIVER_FILES = tuple(path for vendor in VENDORS for path in vendor.driver_files)

_OWN_NAMES = [name for vendor in VENDORS if vendor is not GENERIC for name in vendor.plugin_names]
# The first that fits counts. A vendor's name is in the pods of its RDMA and SR-IOV plugins too, so those come first.
_PLUGIN_NAMES = (
    *(each for each in _OWN_NAMES if each.vendor is None),
    *GENERIC.plugin_names,
    *(each for each in _OWN_NAMES if each.vendor),
    PluginName("unknown", r"device-?plugin(?!s)", ""),
)
PLUGINS_BY_NAME = {each.name: each for each in _PLUGIN_NAMES}
# Init containers and sidecars of those pods.
_HELPERS = r"init|validat|config-manager|monitor|exporter|operator|scheduler|labell?er|proxy"
_SANDBOXES = r"exe|runsc.*|gvisor.*|qemu.*|cloud-hyperviso|firecracker|virtiofsd|containerd-shim"


def vendor_of(pci_id: str | None) -> Vendor:
    return _BY_PCI_ID.get(pci_id, GENERIC)


def stacks_of(devices: Iterable[HostDevice], *, ordinary_too: bool = True) -> dict[str, Stack]:
    """By vendor, the software of those that are GPUs or accelerators."""
    own = (
        each for each in devices if each.kind in (Kind.GPU, Kind.ACCELERATOR) and (ordinary_too or not each.is_ordinary)
    )
    return {vendor.name: vendor.stack for vendor in (vendor_of(each.vendor) for each in own) if vendor.stack}


def reporter_named(name: str) -> Reporter:
    """A later release may have saved one that this does not know."""
    return next((each for each in REPORTERS if each.name == name), PCIE._replace(name=name))


def vendor_reporting_as(name: str) -> Vendor:
    return next((vendor for vendor in VENDORS if any(each.name == name for each in vendor.reporters)), GENERIC)


def known_plugin(pod: str, container: str) -> PluginName | None:
    if re.search(_HELPERS, container):
        return None
    return next((each for each in _PLUGIN_NAMES if re.search(each.pod, f"{pod}/{container}")), None)


def vendor_served_by(pod: str) -> str | None:
    """The vendor's name, for the pod of a plugin, a driver or an operator."""
    for vendor in VENDORS:
        if vendor.stack and vendor.stack.pods and re.search(vendor.stack.pods, pod):
            return vendor.name
    # Patterns go on to a container's name, and any of the pod's will do.
    plugin = known_plugin(pod, "gpus") or known_plugin(pod, "virt-handler")
    return plugin and next((each for each in VENDORS if plugin in each.plugin_names), GENERIC).name


def known_error(text: str) -> KnownError | None:
    return next((each for each in _KNOWN_ERRORS if re.search(each.pattern, text)), None)


def public_words(text: str) -> str:
    """For a redacted snapshot: the part of an error by which its cause is known."""
    matches = (re.search(each.pattern, text) for each in _KNOWN_ERRORS)
    return next((f"{REDACTED}: {match[0]}" for match in matches if match), REDACTED)


def is_for_a_scheduler(resource: str) -> bool:
    """Whether no plugin serves this name, although it looks like a family's."""
    return any(re.fullmatch(vendor.scheduler_resources, resource) for vendor in VENDORS if vendor.scheduler_resources)


def is_service(process: str) -> bool:
    """Whether it rightly has a device open without a grant. Any program can take a name: this is no security check."""
    return any(re.fullmatch(vendor.services, process) for vendor in VENDORS if vendor.services)


def is_sandbox(process: str) -> bool:
    """Whether it is gVisor or a hypervisor, which opens devices on behalf of a pod."""
    return re.fullmatch(_SANDBOXES, process) is not None


def is_plugin(process: str) -> bool:
    return any(re.fullmatch(family.process, process) for family in FAMILIES if family.process)


def public_name(process: str) -> str:
    """For a redacted snapshot. The names that dpctl knows are those of public programs, and findings rest on them."""
    return process if is_service(process) or is_sandbox(process) or is_plugin(process) else REDACTED
