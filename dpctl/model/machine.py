"""The hardware, as sysfs describes it."""

from dpctl.model.frozen import frozen


@frozen
class HugePages:
    type: str  # the Kubernetes name, such as hugepages-2Mi
    total_bytes: int
    free_bytes: int


@frozen
class NumaNode:
    id: int
    cpus: tuple[int, ...]
    memory_bytes: int | None
    free_memory_bytes: int | None
    huge_pages: tuple[HugePages, ...]
    # To every node, in order of ID.
    distances: tuple[int, ...]


@frozen
class Machine:
    nodes: tuple[NumaNode, ...]

    @property
    def cpus(self) -> frozenset[int]:
        """Those that are online."""
        return frozenset(cpu for node in self.nodes for cpu in node.cpus)

    @property
    def distances(self) -> dict[int, dict[int, int]]:
        ids = [node.id for node in self.nodes]
        return {node.id: dict(zip(ids, node.distances, strict=False)) for node in self.nodes}


@frozen
class Cpu:
    id: int
    # The lowest CPU of its core.
    core: int
    socket: int
    node: int
    # Its last-level cache; the socket stands in where that is unknown, or covers just its node.
    cache: int


@frozen
class PciFunction:
    """IDs are hexadecimal, as lspci -n prints them."""

    vendor: str | None
    device: str | None
    device_class: str | None
    driver: str | None
    address: str
    # As its driver or the host's pci.ids names it.
    model: str | None = None

    @property
    def is_vga(self) -> bool:
        """Data centre GPUs mostly call themselves 3D controllers instead."""
        return (self.device_class or "").startswith("0300")

    @property
    def is_3d_controller(self) -> bool:
        return (self.device_class or "").startswith("0302")

    @property
    def passed_through(self) -> bool:
        return "vfio" in (self.driver or "") or self.driver == "pci-stub"


PCI_ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]"


def pci_address(device_id: str) -> str:
    """The ID as sysfs would name it, were it an address: lspci leaves out the domain, and some plugins follow it."""
    return f"0000:{device_id.lower()}" if len(device_id) == len("3b:02.0") else device_id.lower()
