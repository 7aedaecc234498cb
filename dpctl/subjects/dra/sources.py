"""dra_health_state: what DRA drivers last told the kubelet of their devices, idle ones too."""

from collections.abc import Mapping
from typing import Any

from dpctl.capture import Capture
from dpctl.errors import NotFound
from dpctl.files import Files
from dpctl.model.devices import Health
from dpctl.reading.source import from_files, public
from dpctl.text.mapping import load_mapping


def read_dra_health(files: Files, capture: Capture) -> dict[str, dict[str, Health]]:
    """There is no such file unless the gate ResourceHealthStatus is on."""
    if (path := capture.paths.in_root("dra_health_state")) is None:
        return {}
    try:
        drivers = load_mapping(files.read(path), path)
    except NotFound:
        return {}
    return {
        driver: {name: _health(device) for name, device in _members(_members(own).get("Devices")).items()}
        for driver, own in drivers.items()
    }


def _health(device: Any) -> Health:
    word = _members(device).get("Health")
    return Health(word) if word in (Health.HEALTHY, Health.UNHEALTHY) else Health.UNKNOWN


def _members(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


# By driver and POOL/DEVICE.
DRA_HEALTH = from_files("dra-health", read_dra_health, redact=public)
