"""Checks an Allocate response against the host. The kubelet checks none of this; the container fails later."""

import re
from collections.abc import Iterator, Sequence

from dpctl.model.allocation import ContainerResponse, DeviceNode, Mount, cdi_names
from dpctl.model.findings import Finding, Severity
from dpctl.model.frozen import frozen
from dpctl.model.host import DEVICE_VARIABLE, CdiDevice, CdiSpecs, HostPaths, PathKind
from dpctl.model.kubelet import Version
from dpctl.vendors.nvidia_stack import NVIDIA_VARIABLE

NOT_CHECKED = "not-checked"
GENERATE_AGAIN = "Generate the vendor's CDI spec again, as after every upgrade or reload of the driver."
_CDI_NAME = re.compile(r"[A-Za-z][\w.-]*/[A-Za-z0-9][\w.-]*=[A-Za-z0-9][\w.:-]*", re.ASCII)
_FIX_PLUGIN = "This is a fault in the plugin or its configuration."
_FAILS = "the container would fail to start"


@frozen
class ResponseFault:
    code: str
    severity: Severity
    subject: str
    # What is wrong, and what a new container would suffer from it.
    fact: str
    consequence: str = ""
    fix: str = ""
    # Whether it is a CDI name that no spec defines, which a spec that does not parse may explain.
    lacks_spec: bool = False

    def as_finding(self) -> Finding:
        message = f"{self.fact}; {self.consequence}" if self.consequence else self.fact
        return Finding(self.code, self.severity, self.subject, message, self.fix)


def check_response(
    response: ContainerResponse, paths: HostPaths, specs: CdiSpecs, version: Version | None = None
) -> list[ResponseFault]:
    """The gravest first."""
    faults = [
        *(fault for mount in response.mounts for fault in _check_mount(mount, paths)),
        *(fault for device in response.devices for fault in _check_device(device, paths)),
        *_check_clashes(response.mounts),
        *_check_clashes(response.devices),
    ]
    if response.cdi_devices and version and version.before(1, 29):
        fact = f"kubelet {version} does not pass CDI names on to the runtime by default"
        fix = "Have the plugin use CDI annotations."
        faults.append(ResponseFault("cdi-unsupported", Severity.WARNING, "cdiDevices", fact, fix=fix))
    faults += check_cdi_names(cdi_names(response), specs)
    return sorted(dict.fromkeys(faults), key=lambda fault: list(Severity).index(fault.severity))


def cdi_names_in_env(response: ContainerResponse) -> list[str]:
    """NVIDIA's runtime also takes them from its variable."""
    return [name for name in dict(response.envs).get(NVIDIA_VARIABLE, "").split(",") if _CDI_NAME.fullmatch(name)]


def device_variables(response: ContainerResponse) -> dict[str, str]:
    return {name: value for name, value in response.envs if DEVICE_VARIABLE.fullmatch(name)}


def check_cdi_names(names: Sequence[str], specs: CdiSpecs) -> Iterator[ResponseFault]:
    for name in names:
        if not _CDI_NAME.fullmatch(name):
            fact = f"{name!r} is not of the form vendor/class=name"
            yield ResponseFault("cdi-unresolved", Severity.ERROR, name, fact, fix=_FIX_PLUGIN)
        elif name in specs.devices:
            yield from check_cdi_device(specs.devices[name], specs.paths)
        elif specs.unseen:
            yield ResponseFault(NOT_CHECKED, Severity.INFO, name, f"{name} could not be looked up: {specs.unseen[0]}")
        elif name in specs.dropped:
            fact = f"the runtime ignores {name}: {specs.dropped[name]}"
            fix = "Remove the outdated spec, or generate it again."
            yield ResponseFault("cdi-unresolved", Severity.ERROR, name, fact, _FAILS, fix)
        else:
            fact = f"no spec in {' or '.join(specs.resolver.folders)} defines {name}"
            fix = f"{specs.broken[0]}." if specs.broken else "Generate the vendor's CDI spec again."
            yield ResponseFault("cdi-unresolved", Severity.ERROR, name, fact, _FAILS, fix, lacks_spec=True)


def check_cdi_device(device: CdiDevice, paths: HostPaths) -> Iterator[ResponseFault]:
    """One fault for the spec, since a driver upgrade takes dozens of its files at once."""
    if missing := [path for path in device.needs if paths.kind(path) is PathKind.MISSING]:
        fact = f"{device.spec} names the {device.needs[missing[0]]} {missing[0]}, which does not exist on the host"
        if len(missing) > 1:
            fact += f", nor do {len(missing) - 1} more" if len(missing) > 2 else f", nor does {missing[1]}"
        yield ResponseFault("host-path-missing", Severity.ERROR, missing[0], fact, _FAILS, GENERATE_AGAIN)
    elif unseen := [path for path in device.needs if paths.kind(path) is PathKind.UNSEEN]:
        yield from _check_exists(unseen[0], paths, Severity.ERROR, _FAILS)
    for path in dict.fromkeys(node.host_path for node in (*device.nodes, *device.common_nodes)):
        status, stated = paths.statuses.get(path), device.numbers.get(path)
        if status and path in device.needs and (status.is_link or status.is_folder):
            fact = f"{device.spec} names the device file {path}, which is a {'link' if status.is_link else 'folder'}"
            yield ResponseFault(
                "not-a-device", Severity.ERROR, path, fact, _FAILS, "Name the device file itself there."
            )
        elif status and status.number and stated not in (None, (status.number.major, status.number.minor)):
            fact = (
                f"{device.spec} gives {path} the number {':'.join(map(str, stated or ()))}, and the host's is "
                f"{status.number}"
            )
            consequence = "the container would get a file that leads nowhere, or to another device"
            yield ResponseFault("cdi-outdated", Severity.ERROR, path, fact, consequence, GENERATE_AGAIN)


def _check_mount(mount: Mount, paths: HostPaths) -> Iterator[ResponseFault]:
    consequence = "the runtime would mount an empty directory in its place, or fail"
    yield from _check_exists(mount.host_path, paths, Severity.WARNING, consequence)


def _check_device(device: DeviceNode, paths: HostPaths) -> Iterator[ResponseFault]:
    path = device.host_path
    yield from _check_exists(path, paths, Severity.ERROR, _FAILS)
    if paths.kind(path) in (PathKind.DIRECTORY, PathKind.FILE):
        kind = "a directory without devices" if paths.kind(path) is PathKind.DIRECTORY else "not a device node"
        fix = "Remove it and reload the driver, or have the plugin pass it as a mount."
        yield ResponseFault("not-a-device", Severity.ERROR, path, f"{path} is {kind}", _FAILS, fix)
    if not re.fullmatch(r"[rwm]+", device.permissions):
        fact = f"{path} has the permissions {device.permissions!r}"
        rule = "a runtime takes letters from rwm"
        yield ResponseFault("bad-permissions", Severity.ERROR, path, fact, rule, _FIX_PLUGIN)


def _check_exists(path: str, paths: HostPaths, severity: Severity, consequence: str) -> Iterator[ResponseFault]:
    if paths.kind(path) is PathKind.UNSEEN:
        fix = "Run as root, with the host's whole / mounted at --host-root."
        yield ResponseFault(NOT_CHECKED, Severity.INFO, path, f"{path} cannot be seen from here", fix=fix)
    elif paths.kind(path) is PathKind.MISSING:
        fact = f"{path or 'an empty path'} does not exist on the host"
        fix = "Check that the driver is installed where the plugin expects it."
        yield ResponseFault("host-path-missing", severity, path, fact, consequence, fix)


def _check_clashes(items: Sequence[Mount | DeviceNode]) -> Iterator[ResponseFault]:
    first: dict[str, str] = {}
    for item in items:
        path = item.container_path
        if (kept := first.setdefault(path, item.host_path)) != item.host_path:
            consequence = f"the kubelet keeps {kept} and drops {item.host_path}"
            fact = f"{path} is given twice"
            yield ResponseFault("container-path-clash", Severity.WARNING, path, fact, consequence, _FIX_PLUGIN)
