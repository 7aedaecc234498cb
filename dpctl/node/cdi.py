"""The device names that the host's CDI specs define."""

from dataclasses import dataclass

from dpctl.errors import DpctlError, NotFound
from dpctl.node.files import Files
from dpctl.node.structured import load_mapping

SPEC_FOLDERS = ("/etc/cdi", "/var/run/cdi")


@dataclass(frozen=True)
class CdiSpecs:
    names: frozenset[str]
    # A runtime skips a broken spec too.
    broken: tuple[str, ...]
    # Why other names may be defined all the same.
    unseen: tuple[str, ...]


def read_cdi_specs(host: Files) -> CdiSpecs:
    names: set[str] = set()
    broken, unseen, paths = [], [], []
    for folder in SPEC_FOLDERS:
        try:
            paths += [f"{folder}/{name}" for name in host.names_in(folder) if name.endswith((".json", ".yaml"))]
        except NotFound:
            continue
        except DpctlError as error:
            unseen.append(error.cause)
    for path in paths:
        try:
            data = host.read(path)
        except DpctlError as error:
            unseen.append(error.cause)
            continue
        try:
            spec = load_mapping(data, path)
        except DpctlError as error:
            broken.append(error.cause)
            continue
        kind, devices = spec.get("kind"), spec.get("devices")
        for device in devices if isinstance(kind, str) and isinstance(devices, list) else ():
            if isinstance(device, dict) and isinstance(device.get("name"), str):
                names.add(f"{kind}={device['name']}")
    return CdiSpecs(frozenset(names), tuple(broken), tuple(unseen))
