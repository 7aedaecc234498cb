"""Which device files a saved response means."""

import re
from collections.abc import Iterator
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.access import GrantedFile, Route
from dpctl.model.allocation import ContainerResponse, DeviceNode, cdi_names
from dpctl.model.hardware import HostDevice
from dpctl.model.host import CdiSpecs
from dpctl.node.host_index import HostIndex
from dpctl.node.live_grants import LiveGrant, live_grants
from dpctl.subjects.cdi.responses import cdi_names_in_env, device_variables
from dpctl.subjects.cdi.sources import CDI_SPECS
from dpctl.vendors.nvidia_stack import NVIDIA_VARIABLE

# Files that a workload does without, and that are often root's alone.
_OPTIONAL = re.compile(
    r"/dev/(?:infiniband/(?:issm|umad|ucm)\d+|dri/(?:controlD\d+|by-path/.*)|nvidia-modeset|nvidia-uvm-tools)"
)
_DRM_CARD, _RENDER_NODE = "/dev/dri/card", "/dev/dri/renderD"
_CONTROL_FILE = "/dev/nvidiactl"


def grants_with_files(capture: Capture) -> list[tuple[LiveGrant, list[GrantedFile]]]:
    host, specs = HostIndex(capture), capture[CDI_SPECS].value or CdiSpecs()
    return [(grant, granted_files(grant.response, host, specs)) for grant in live_grants(capture)]


def granted_files(response: ContainerResponse, host: HostIndex, specs: CdiSpecs) -> list[GrantedFile]:
    """Those that a workload needs. Of several routes for one file, the one that asks least of the runtime counts."""
    files: dict[str, GrantedFile] = {}
    for file in (*_by_spec(response, host), *_by_cdi(response, specs), *_by_variable(response, host)):
        if file.host_path not in files or (files[file.host_path].is_common and not file.is_common):
            files[file.host_path] = file
    has_render_node = any(path.startswith(_RENDER_NODE) for path in files)
    return [
        file
        for path, file in files.items()
        if not (_OPTIONAL.fullmatch(path) or (has_render_node and path.startswith(_DRM_CARD)))
    ]


def main_files(device: HostDevice) -> list[str]:
    """The one file without which a container cannot use it, or none."""
    for start in ("/dev/nvidia", _RENDER_NODE, "/dev/accel/", "/dev/infiniband/uverbs"):
        if found := [path for path in device.device_nodes if path.startswith(start)]:
            return found[:1]
    return []


def _by_spec(response: ContainerResponse, host: HostIndex) -> Iterator[GrantedFile]:
    for node in response.devices:
        # A folder gives all the devices below it.
        below = [path for path in host.by_file if path.startswith(node.host_path.rstrip("/") + "/")]
        for path in below or [node.host_path]:
            inside = node.container_path.rstrip("/") + path.removeprefix(node.host_path.rstrip("/"))
            yield _file(DeviceNode(inside, path, node.permissions), Route.DEVICE_SPEC)


def _by_cdi(response: ContainerResponse, specs: CdiSpecs) -> Iterator[GrantedFile]:
    for name in (*cdi_names(response), *cdi_names_in_env(response)):
        if device := specs.devices.get(name):
            yield from (_file(node, Route.CDI, name) for node in device.nodes)
            yield from (replace(_file(node, Route.CDI, name), is_common=True) for node in device.common_nodes)


def _by_variable(response: ContainerResponse, host: HostIndex) -> Iterator[GrantedFile]:
    for variable, value in device_variables(response).items():
        for item in map(str.strip, value.split(",")):
            if item.startswith("/dev/"):
                yield GrantedFile(item, item, Route.VARIABLE, named_by=variable)
            elif (device := host.by_name.get(item)) and not response.devices:
                yield from (GrantedFile(path, path, Route.VARIABLE, named_by=variable) for path in main_files(device))
    # NVIDIA's hook takes numbers and mounts too, and a CDI name tells its GPU even where no spec does.
    names = cdi_names(response)
    route, named_by = (Route.CDI, names[0]) if names else (Route.VARIABLE, NVIDIA_VARIABLE)
    for name in host.named_by(response):
        if (gpu := host.by_name.get(name)) and gpu.number:
            yield from (GrantedFile(path, path, route, named_by=named_by) for path in main_files(gpu))
    # A MIG instance's UUID names no GPU, and none can be used without this file.
    if "MIG-" in dict(response.envs).get(NVIDIA_VARIABLE, ""):
        yield GrantedFile(_CONTROL_FILE, _CONTROL_FILE, route, named_by=named_by, is_common=True)


def _file(node: DeviceNode, route: Route, named_by: str | None = None) -> GrantedFile:
    permissions = "".join(letter for letter in "rw" if letter in node.permissions)
    return GrantedFile(node.container_path, node.host_path, route, permissions, named_by)
