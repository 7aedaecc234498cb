"""Checks an Allocate response against the host. The kubelet checks none of this; the container fails later."""

import re
from collections.abc import Iterator, Sequence

from dpctl.model.allocation import ContainerResponse, DeviceNode, Finding, Mount, Severity
from dpctl.model.kubelet import Version
from dpctl.node.cdi import SPEC_FOLDERS, read_cdi_specs
from dpctl.node.files import Files, Kind

_CDI_NAME = re.compile(r"[A-Za-z][\w.-]*/[A-Za-z0-9][\w.-]*=[A-Za-z0-9][\w.:-]*", re.ASCII)
_CDI_ANNOTATION = "cdi.k8s.io/"
_FIX_PLUGIN = "This is a fault in the plugin or its configuration."


def check_response(host: Files, response: ContainerResponse, version: Version | None) -> list[Finding]:
    findings = [
        *(finding for mount in response.mounts for finding in _check_mount(host, mount)),
        *(finding for device in response.devices for finding in _check_device(host, device)),
        *_check_clashes(response.mounts),
        *_check_clashes(response.devices),
        *_check_cdi(host, response, version),
    ]
    return sorted(dict.fromkeys(findings), key=lambda finding: list(Severity).index(finding.severity))


def _check_mount(host: Files, mount: Mount) -> Iterator[Finding]:
    consequence = "the runtime would mount an empty directory in its place, or fail"
    yield from _check_exists(host, mount.host_path, Severity.WARNING, consequence)


def _check_device(host: Files, device: DeviceNode) -> Iterator[Finding]:
    path = device.host_path
    yield from _check_exists(host, path, Severity.ERROR, "the container would fail to start")
    if path.startswith("/") and host.kind(path) in (Kind.DIRECTORY, Kind.FILE):
        kind = "a directory without devices" if host.kind(path) is Kind.DIRECTORY else "not a device node"
        fix = "Remove it and reload the driver, or have the plugin pass it as a mount."
        yield Finding("not-a-device", Severity.ERROR, path, f"{path} is {kind}; the container would fail to start", fix)
    if not re.fullmatch(r"[rwm]+", device.permissions):
        message = f"{path} has the permissions {device.permissions!r}; a runtime takes letters from rwm"
        yield Finding("bad-permissions", Severity.ERROR, path, message, _FIX_PLUGIN)


def _check_exists(host: Files, path: str, severity: Severity, consequence: str) -> Iterator[Finding]:
    kind = host.kind(path) if path.startswith("/") else Kind.MISSING
    if kind is Kind.UNSEEN:
        fix = "Run as root, with the host's whole / mounted at --host-root."
        yield Finding("not-checked", Severity.INFO, path, f"{path} cannot be seen from here", fix)
    elif kind is Kind.MISSING:
        message = f"{path or 'an empty path'} does not exist on the host; {consequence}"
        fix = "Check that the driver is installed where the plugin expects it."
        yield Finding("host-path-missing", severity, path, message, fix)


def _check_clashes(items: Sequence[Mount | DeviceNode]) -> Iterator[Finding]:
    first: dict[str, str] = {}
    for item in items:
        if (kept := first.setdefault(item.container_path, item.host_path)) != item.host_path:
            message = f"{item.container_path} is given twice; the kubelet keeps {kept} and drops {item.host_path}"
            yield Finding("container-path-clash", Severity.WARNING, item.container_path, message, _FIX_PLUGIN)


def _check_cdi(host: Files, response: ContainerResponse, version: Version | None) -> Iterator[Finding]:
    if response.cdi_devices and version and version.before(1, 29):
        message = f"kubelet {version} does not pass CDI names on to the runtime by default"
        yield Finding(
            "cdi-unsupported", Severity.WARNING, "cdiDevices", message, "Have the plugin use CDI annotations."
        )
    annotated = (value.split(",") for key, value in response.annotations if key.startswith(_CDI_ANNOTATION))
    names = [*response.cdi_devices, *(name for names in annotated for name in names)]
    yield from _check_cdi_names(host, names)


def check_cdi_names_in_env(host: Files, response: ContainerResponse) -> list[Finding]:
    """NVIDIA's runtime also takes them from its variable."""
    named = dict(response.envs).get("NVIDIA_VISIBLE_DEVICES", "").split(",")
    return list(_check_cdi_names(host, [name for name in named if _CDI_NAME.fullmatch(name)]))


def _check_cdi_names(host: Files, names: Sequence[str]) -> Iterator[Finding]:
    if not names:
        return
    specs = read_cdi_specs(host)
    for name in names:
        if not _CDI_NAME.fullmatch(name):
            yield Finding(
                "cdi-unresolved", Severity.ERROR, name, f"{name!r} is not of the form vendor/class=name", _FIX_PLUGIN
            )
        elif name in specs.names:
            continue
        elif specs.unseen:
            yield Finding("not-checked", Severity.INFO, name, f"{name} could not be looked up: {specs.unseen[0]}")
        else:
            message = f"no spec in {' or '.join(SPEC_FOLDERS)} defines {name}; the container would fail to start"
            fix = f"{specs.broken[0]}." if specs.broken else "Generate the vendor's CDI spec again."
            yield Finding("cdi-unresolved", Severity.ERROR, name, message, fix)
