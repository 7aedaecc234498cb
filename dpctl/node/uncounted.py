"""Hardware that the kubelet does not count: without a stream, the only way to see a dead idle GPU."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from dpctl.model.devices import Resource
from dpctl.model.hardware import Hardware, HostDevice, Kind, Uncounted
from dpctl.model.plugins import Plugin
from dpctl.node.backings import Matching
from dpctl.vendors.known import vendor_of

NO_PLUGIN = "the kubelet knows no plugin for"
_GPU_NAME = r"(?i)(?!.*intel).*(?:gpu|nvidia|mig-).*"
_ACCELERATOR_NAME = r"(?i).*(?:gpu|npu|tpu|xpu|fpga|accel).*"
_RDMA_NAME = r"(?i).*(?:rdma|hca|roce|infiniband).*"
_POOL_NAME = re.compile(r"sriov|vf|nic|net|dpdk|mlx|mellanox|^intel\.com/|^openshift\.io/", re.IGNORECASE)


def uncounted(
    devices: Sequence[HostDevice], matching: Matching, resources: Sequence[Resource], plugins: Sequence[Plugin]
) -> list[Uncounted]:
    """Those of the host's devices that stand behind no ID, less the ordinary ones that no plugin would serve."""
    if not devices:
        return []
    count = _Count(devices, matching, resources, plugins)
    found = [count.judge(device) for device in devices if device.parent is None and not count.covers(device)]
    functions = [device for device in devices if device.parent]
    return [*filter(None, found), *_functions(functions, count.counted, resources)]


class _Count:
    def __init__(
        self,
        devices: Sequence[HostDevice],
        matching: Matching,
        resources: Sequence[Resource],
        plugins: Sequence[Plugin],
    ) -> None:
        self._matching, self._resources, self._plugins = matching, resources, plugins
        self._devices = [device for device in devices if device.parent is None]
        # By the host's ID for a device, its resource.
        self.counted: dict[str, str] = {}
        self._has_unplaced_instances = False
        for resource in resources:
            self.counted |= dict.fromkeys(matching.vacated[resource.name], resource.label)
            for backing in matching.backings[resource.name].values():
                if backing.host:
                    self.counted[backing.physical] = resource.label
                elif backing.physical == backing.unit and backing.is_part:
                    self._has_unplaced_instances = True
        self._groups = {device.iommu_group for device in devices if device.id in self.counted} - {None}

    def covers(self, device: HostDevice) -> bool:
        if device.id in self.counted or device.id in self._matching.spoken_for or device.iommu_group in self._groups:
            return True
        return bool(device.instances) and self._has_unplaced_instances

    def judge(self, device: HostDevice) -> Uncounted | None:
        like = [other for other in self._devices if other.id in self.counted and _is_like(device, other)]
        vendor = vendor_of(device.vendor)
        is_main_gpu = device.kind is Kind.GPU and vendor.compute_driver
        if is_main_gpu and (like or not device.is_ordinary):
            return self._main_gpu(device)
        if like and not device.is_ordinary:
            return self._beside(device, self._usual(like))
        if device.adapter:
            return self._by_resource_name(device, device.adapter.resource)
        if device.is_rdma:
            empty = [each.label for each in self._named(_RDMA_NAME) if not each.devices and each.connected]
            has_better = device.is_ordinary and any(each.is_rdma and not each.is_ordinary for each in self._devices)
            return Uncounted(device, empty[0]) if empty and not has_better else None
        is_compute_gpu = device.kind is Kind.GPU and (vendor.resources or device.pci.is_3d_controller)
        if (is_compute_gpu or device.kind is Kind.ACCELERATOR) and not device.is_ordinary:
            return self._by_resource_name(device, vendor.resources or _ACCELERATOR_NAME)
        return None

    def _by_resource_name(self, device: HostDevice, pattern: str) -> Uncounted:
        """For a device of which no like one is known to be counted."""
        serving = self._named(pattern)
        if opaque := [each.label for each in serving if each.label in self._matching.opaque]:
            return self._beside(device, opaque[0])
        if empty := [each.label for each in serving if not (each.devices or each.dra)]:
            return Uncounted(device, empty[0])
        return Uncounted(device, None, device.excluded_because, is_unserved=True)

    def _beside(self, device: HostDevice, resource: str | None) -> Uncounted:
        if resource in self._matching.opaque:
            return Uncounted(device, resource, doubt=_opaque(resource), doubt_is_usual=True)
        return Uncounted(device, resource)

    def _main_gpu(self, gpu: HostDevice) -> Uncounted:
        vendor = vendor_of(gpu.vendor)
        gpus = [each for each in self._devices if each.kind is Kind.GPU and each.pci.vendor == gpu.pci.vendor]
        siblings = [each for each in gpus if each.id in self.counted]
        usual = [each.label for each in self._named(vendor.resources or _GPU_NAME)]
        peers = [each for each in siblings if bool(each.instances) == bool(gpu.instances)]
        resource = self._usual([each for each in peers if _is_like(gpu, each)] or peers) or _commonest(usual)
        opaque = [each.label for each in self._named(_GPU_NAME) if each.label in self._matching.opaque]
        excluded_because = self._why_excluded(gpu, gpus, siblings, resource)
        if self._has_unplaced_instances and gpu.instances is None and vendor.driver_list:
            doubt = "MIG devices do not name their GPU, and the driver's list of instances cannot be seen"
            return Uncounted(gpu, resource, excluded_because, doubt)
        if opaque and (not siblings or resource in opaque):
            return Uncounted(gpu, resource, excluded_because, _opaque(opaque[0]), doubt_is_usual=True)
        return Uncounted(gpu, resource, excluded_because)

    def _why_excluded(
        self, gpu: HostDevice, gpus: Sequence[HostDevice], siblings: Sequence[HostDevice], resource: str | None
    ) -> str | None:
        def make(each: HostDevice) -> tuple[str | None, ...]:
            return each.pci.device, each.pci.model, each.pci.driver

        if gpu.pci.passed_through and make(gpu) in map(make, siblings):
            return None  # a plugin advertises its twins for passthrough
        drivers = [plugin.driver for plugin in self._plugins if "gpu" in (plugin.driver or "")]
        if gpu.excluded_because:
            return gpu.excluded_because
        if drivers and not siblings:
            return f"the DRA driver {drivers[0]} may serve it"
        if resource is None and (vendor := vendor_of(gpu.vendor)).is_plugin_optional:
            return f"{NO_PLUGIN} {vendor.name} GPUs"
        if siblings and gpu.pci.is_vga and list(map(make, gpus)).count(make(gpu)) == 1 and gpu.uuid:
            return "it is the only graphics card of its model, like one for a screen"
        return None

    def _named(self, pattern: str) -> list[Resource]:
        return [resource for resource in self._resources if re.fullmatch(pattern, resource.label)]

    def _usual(self, devices: Sequence[HostDevice]) -> str | None:
        return _commonest([self.counted[device.id] for device in devices])


def _is_like(device: HostDevice, other: HostDevice) -> bool:
    """The same model with the same driver. One that has lost its driver is like them all."""
    ours, theirs = device.pci, other.pci
    is_same_model = (ours.vendor, ours.device, ours.device_class) == (theirs.vendor, theirs.device, theirs.device_class)
    return is_same_model and ours.driver in (None, theirs.driver)


def _opaque(resource: str | None) -> str:
    return f"the IDs of {resource} do not name their hardware"


def _functions(
    functions: Sequence[HostDevice], counted: Mapping[str, str], resources: Sequence[Resource]
) -> Iterator[Uncounted]:
    """A pool takes the functions of some ports that have some driver, so only like siblings are expected in it."""
    empty = [r.label for r in resources if not (r.devices or r.dra) and _POOL_NAME.search(r.label)]
    by_parent: dict[str | None, list[HostDevice]] = {}
    for function in functions:
        by_parent.setdefault(function.parent, []).append(function)
    for family in by_parent.values():
        pooled = [function for function in family if function.id in counted]
        # By driver, the resource of the like siblings. A function without a driver is like them all.
        usual: dict[str | None, str | None] = {None: _commonest([counted[other.id] for other in pooled])} | {
            driver: _commonest([counted[other.id] for other in pooled if other.pci.driver == driver])
            for driver in {other.pci.driver for other in pooled}
            if driver
        }
        for function in family:
            if function.id in counted:
                continue
            if resource := usual.get(function.pci.driver):
                yield Uncounted(function, resource)
            elif pooled:
                yield Uncounted(function, None, f"it is bound to {function.pci.driver}, unlike those that are counted")
            elif empty and function.pci.driver and function.kind is not Kind.GPU:
                yield Uncounted(function, empty[0] if len(empty) == 1 else None)
            else:
                yield Uncounted(function, None, "no resource has a function of its port")


def _commonest(names: Sequence[str]) -> str | None:
    return Counter(names).most_common(1)[0][0] if names else None


def idle_hardware(hardware: Hardware) -> list[HostDevice]:
    """The devices that a plugin could hand out, and that none does."""
    devices = [each.device for each in hardware.uncounted if each.missing or each.is_unserved]
    used = {each.host.iommu_group or each.name for each in hardware.physicals.values() if each.host and each.entries}
    for device in hardware.host_devices:
        if device.pci.passed_through and not device.parent and (device.iommu_group or device.id) not in used:
            devices.append(device)
    return list(dict.fromkeys(devices))


def with_their_hardware(resources: Iterable[str], idle: Collection[HostDevice]) -> dict[str, list[HostDevice]]:
    """Those of the resources whose name fits some of the idle devices."""
    fitting = {name: [device for device in idle if _fits(name, device)] for name in resources}
    return {name: devices for name, devices in fitting.items() if devices}


def _fits(resource: str, device: HostDevice) -> bool:
    if device.adapter:
        return re.fullmatch(device.adapter.resource, resource) is not None
    vendor = vendor_of(device.vendor)
    is_usual = vendor.resources is not None and re.fullmatch(vendor.resources, resource) is not None
    if device.pci.passed_through:
        return not is_usual and resource.partition("/")[0] == vendor.domain
    return is_usual and not device.parent
