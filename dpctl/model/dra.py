"""What is known of a DRA driver's devices beyond what any resource has."""

from collections.abc import Mapping
from dataclasses import field

from dpctl.model.cluster import Taint
from dpctl.model.frozen import frozen


@frozen
class DraDevice:
    # NAMESPACE/NAME of the claims that hold it.
    claims: tuple[str, ...] = ()
    # What the host may know it by, the surest first: a PCI address, a UUID or the name of a device file.
    host_names: tuple[str, ...] = ()
    # Whether it is a MIG instance, or another part of that device.
    is_part: bool = False
    # The rest is None without the API server.
    attributes: Mapping[str, object] | None = None
    taints: tuple[str, ...] | None = None
    # Whether a slice offers it, and no taint keeps claims off it.
    is_offered: bool | None = None
    is_free: bool | None = None
    # Those of `taints` that its driver has set, and no rule.
    own_taints: tuple[Taint, ...] = ()


@frozen
class DraDriver:
    # By ID, which is POOL/DEVICE.
    devices: Mapping[str, DraDevice] = field(default_factory=dict)
    # Whether the slices were read. Otherwise it may have idle devices that nothing shows.
    is_complete: bool = False
    # Whether the claims were read too.
    knows_free: bool = False

    def about(self, device_id: str) -> DraDevice:
        """Hardware that the driver should offer, and does not, has no entry."""
        return self.devices.get(device_id) or DraDevice()
