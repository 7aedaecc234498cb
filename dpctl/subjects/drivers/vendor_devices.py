"""Each vendor's GPUs or accelerators that are meant for pods, with all that depends on their driver."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dpctl.model.hardware import FOR_A_SCREEN, HostDevice, Kind, Physical
from dpctl.model.node import NodeState
from dpctl.model.wording import plural
from dpctl.subjects.plugins.pods import pods_for_hardware
from dpctl.vendors.known import VENDORS, vendor_of, vendor_served_by
from dpctl.vendors.vendor import Stack, Vendor


class VendorDevices(NamedTuple):
    vendor: Vendor
    stack: Stack
    physicals: Sequence[Physical]
    # The labels of the resources and DRA drivers that offer them, or once did.
    resources: Sequence[str]
    # Whether a plugin or a DRA driver offers any of them now.
    is_served: bool

    @property
    def hosts(self) -> list[HostDevice]:
        return [each.host for each in self.physicals if each.host]

    @property
    def bound(self) -> list[HostDevice]:
        """Those that the vendor's driver has."""
        names = (*self.stack.modules, *self.stack.drivers)
        return [each for each in self.hosts if each.pci.driver in names or each.listed_by]

    @property
    def rival(self) -> str | None:
        """A driver that has taken them first."""
        return next((each.pci.driver for each in self.hosts if each.pci.driver in self.stack.rivals), None)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.physicals]

    @property
    def what(self) -> str:
        return plural(len(self.physicals), self.hosts[0].noun)

    @property
    def topics(self) -> list[str]:
        """What a broken link below all of them explains."""
        return [self.vendor.name, *self.resources, *self.names]


def vendor_devices(state: NodeState, pod_names: Collection[str]) -> Iterator[VendorDevices]:
    """Hardware that nothing shows to be meant for pods needs no driver."""
    uncounted = {each.device.id: each for each in state.hardware.uncounted}

    def is_meant(physical: Physical, host: HostDevice, has_a_dra_driver: bool) -> bool:
        if physical.entries:
            return True
        own = uncounted.get(physical.name)
        if host.is_ordinary or host.excluded_because:
            return False
        # Nobody runs a node with such an accelerator, and no driver for it, on purpose.
        if host.kind is Kind.ACCELERATOR and host.is_unbound and vendor_of(host.vendor).other_classes:
            return True
        # One that is counted under an ID which does not name it is not among the uncounted.
        return bool(own is None or own.missing or own.doubt or has_a_dra_driver or pods_for_hardware(state, host))

    for vendor in VENDORS:
        own = [
            each
            for each in state.hardware.physicals.values()
            if each.host and each.host.vendor == vendor.pci_id and each.host.kind in (Kind.GPU, Kind.ACCELERATOR)
            if not (each.host.pci.passed_through or each.host.parent)
        ]
        resources = [each for each in state.resources if _offers(vendor, each.label, own)]
        has_a_dra_driver = any(each.dra for each in resources)
        meant = [each for each in own if each.host and is_meant(each, each.host, has_a_dra_driver)]
        if own and not meant and vendor.name in map(vendor_served_by, pod_names):
            # The vendor's pods are here for something, so the only GPU is not just for a screen.
            hosts = ((each, each.host) for each in own if each.host)
            meant = [each for each, host in hosts if host.excluded_because == FOR_A_SCREEN and not host.is_ordinary]
        if vendor.stack and meant:
            answering = {each.driver for each in state.plugins if each.answers}
            is_served = any(
                each.label in answering if each.dra else each.connected is not False and bool(each.devices)
                for each in resources
            )
            yield VendorDevices(vendor, vendor.stack, meant, [each.label for each in resources], is_served)


def _offers(vendor: Vendor, resource: str, physicals: Sequence[Physical]) -> bool:
    if resource in vendor.dra_names or any(resource in each.resources for each in physicals):
        return True
    # The first of its families is its own plugin's.
    patterns = (vendor.resources, vendor.families[0].resource if vendor.compute_driver else None)
    return any(re.fullmatch(each, resource) for each in patterns if each)
