"""What stands on the host behind a response: its paths, and its CDI devices as a runtime resolves them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dpctl.errors import DpctlError, NotFound
from dpctl.files import Files, link_name, names_if_any
from dpctl.model.allocation import ContainerResponse, cdi_names
from dpctl.model.hardware import PCI_DEVICES
from dpctl.model.host import CdiDevice, CdiSpecs, HostPaths, Resolver, SpecFile
from dpctl.model.machine import PCI_ADDRESS, pci_address
from dpctl.subjects.cdi.responses import cdi_names_in_env

_ADDRESS = re.compile(PCI_ADDRESS)


def read_cdi(files: Files, responses: Iterable[ContainerResponse], resolver: Resolver) -> CdiSpecs:
    """Specs are slow to parse, so they are read only if a response names a CDI device, or a new pod will."""
    wanted = {name for response in responses for name in (*cdi_names(response), *cdi_names_in_env(response))}
    plugins_own = set(_plugins_specs(files, resolver))
    if not (wanted or plugins_own or resolver.toolkits_kinds):
        return CdiSpecs(unseen=("the CDI specs were not read",), resolver=resolver)
    registry = _Registry(files, resolver)
    for folder in resolver.folders:
        registry.add_folder(folder)
    specs = []
    for spec in registry.files:
        is_toolkits = any(name.partition("=")[0] in resolver.toolkits_kinds for name in spec.names)
        specs.append(replace(spec, is_for_new_pods=is_toolkits or spec.path in plugins_own))
    wanted |= {name for spec in specs if spec.is_for_new_pods for name in spec.names}
    devices = [registry.devices[name] for name in wanted & registry.devices.keys()]
    needed = sorted({path for each in devices for path in each.needs})
    nodes = sorted({node.host_path for each in devices for node in (*each.nodes, *each.common_nodes)})
    statuses = {path: status for path in nodes if path.startswith("/") and (status := files.status(path))}
    paths = HostPaths({path: files.kind(path) for path in needed}, statuses=statuses)
    broken, unseen = tuple(registry.broken), tuple(registry.unseen)
    return CdiSpecs(registry.devices, registry.dropped, paths, broken, unseen, tuple(specs), resolver)


def _plugins_specs(files: Files, resolver: Resolver) -> Iterator[str]:
    """An older one is left from a time when the plugin was set up otherwise."""
    for name, earliest in resolver.plugins_specs.items():
        for path in (f"{folder}/{name}" for folder in resolver.folders):
            if (status := files.status(path)) and status.modified >= earliest:
                yield path


class _Registry:
    """A name is in `devices` if a runtime would find it. Otherwise `dropped` says why, if any spec has it."""

    def __init__(self, files: Files, resolver: Resolver) -> None:
        self._files, self._resolver = files, resolver
        self.files: list[SpecFile] = []
        self.devices: dict[str, CdiDevice] = {}
        self.dropped: dict[str, str] = {}
        self.broken: list[str] = []
        self.unseen: list[str] = []

    def add_folder(self, folder: str) -> None:
        try:
            names = [name for name in self._files.names_in(folder) if name.endswith((".json", ".yaml"))]
        except DpctlError as error:
            if not isinstance(error, NotFound):
                self.unseen.append(error.cause)
            return
        # By name, the spec of this folder that defined it first.
        first: dict[str, str] = {}
        for path in (f"{folder}/{name}" for name in names):
            for name, device in self._devices_in(path).items():
                if first.setdefault(name, path) == path:
                    self.devices[name] = device
                else:
                    self.devices.pop(name, None)
                    self.dropped[name] = f"both {first[name]} and {path} define it"

    def _devices_in(self, path: str) -> dict[str, CdiDevice]:
        from dpctl.subjects.cdi.spec import parse_spec

        try:
            data = self._files.read(path)
        except DpctlError as error:
            self.unseen.append(error.cause)
            return {}
        try:
            spec = parse_spec(data, path, self._resolver)
        except DpctlError as error:
            self.broken.append(error.cause)
            return {}
        self.files.append(SpecFile(path, tuple(spec.devices), spec.flaw))
        if spec.flaw:
            self.dropped |= dict.fromkeys(spec.devices, f"its spec {path} {spec.flaw}")
            return {}
        return spec.devices


def read_host_paths(files: Files, responses: Iterable[ContainerResponse], device_ids: Iterable[str] = ()) -> HostPaths:
    paths: set[str] = set()
    for response in responses:
        paths.update(mount.host_path for mount in response.mounts)
        paths.update(device.host_path for device in response.devices)
    kinds = {path: files.kind(path) for path in sorted(paths) if path.startswith("/")}
    groups, iommufd_names = {}, {}
    for device_id in device_ids:
        folder = f"{PCI_DEVICES}/{pci_address(device_id)}"
        if _ADDRESS.fullmatch(pci_address(device_id)) and (group := link_name(files, f"{folder}/iommu_group")):
            groups[device_id] = group
            if names := names_if_any(files, f"{folder}/vfio-dev"):
                iommufd_names[device_id] = names[0]
    return HostPaths(kinds, groups, iommufd_names)
