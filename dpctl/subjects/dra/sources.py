"""dra_health_state: what DRA drivers last told the kubelet of their devices, idle ones too."""

import re
from collections.abc import Mapping
from typing import Any

from dpctl.capture import Capture
from dpctl.errors import NotFound
from dpctl.files import Files
from dpctl.model.api import seconds_between
from dpctl.model.devices import Health
from dpctl.reading.source import from_files, public
from dpctl.text.mapping import load_mapping

# Of a report, in seconds.
_USUAL_LIFETIME = 30


def read_dra_health(files: Files, capture: Capture) -> dict[str, dict[str, Health]]:
    """There is no such file unless the gate ResourceHealthStatus is on."""
    if (path := capture.paths.in_root("dra_health_state")) is None:
        return {}
    try:
        drivers = load_mapping(files.read(path), path)
    except NotFound:
        return {}
    return {
        driver: {
            name: _health(_members(device), capture.taken)
            for name, device in _members(_members(own).get("Devices")).items()
        }
        for driver, own in drivers.items()
    }


def _health(device: Mapping[str, Any], now: float) -> Health:
    """A report expires, and the file does not show its renewals. A fault stands until something says otherwise."""
    if (word := device.get("Health")) != Health.HEALTHY:
        return Health.UNHEALTHY if word == Health.UNHEALTHY else Health.UNKNOWN
    nanoseconds = str(device.get("HealthCheckTimeout", ""))
    lifetime = (int(nanoseconds) / 1e9 if re.fullmatch("[0-9]{1,19}", nanoseconds) else 0) or _USUAL_LIFETIME
    age = seconds_between(str(device.get("LastUpdated")), now) or 0
    return Health.HEALTHY if age <= lifetime else Health.UNKNOWN


def _members(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


# By driver and POOL/DEVICE.
DRA_HEALTH = from_files("dra-health", read_dra_health, redact=public)
