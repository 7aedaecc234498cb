"""Mellanox: its adapters. Their plugins serve any vendor's."""

import re

from dpctl.model.faults import Gravity
from dpctl.model.log_signs import RELOADED, FaultLine, LogRule, Reporter, about_a_device, address_in, cure_rule
from dpctl.vendors.vendor import Vendor

_DRIVER = Reporter("mlx5", "See `devlink health`, and reload the adapter's driver or reboot.")


def _line(text: str) -> str:
    return about_a_device(f".*?(?:{text})", "mlx5_core")


def _fault(match: re.Match[str], gravity: Gravity, reason: str) -> FaultLine:
    return FaultLine(address_in(match), _DRIVER.name, "health", gravity, f"mlx5: {reason}")


MELLANOX = Vendor(
    "Mellanox",
    "15b3",
    domain="mellanox.com",
    reporters=(_DRIVER,),
    log_rules=(
        LogRule(
            "device's health compromised",
            _line("device's health compromised"),
            lambda match: _fault(match, Gravity.SUSPECT, "the firmware missed its health checks"),
        ),
        LogRule(
            "): Fatal error ",
            _line("Fatal error (?P<number>[0-9]{1,3}) detected"),
            lambda match: _fault(match, Gravity.HARDWARE, f"fatal error {match['number']}"),
        ),
        LogRule(
            "health recovery ",
            _line("health recovery (?:failed|flow aborted)"),
            lambda match: _fault(match, Gravity.HARDWARE, "the adapter did not recover"),
            is_outcome=True,
        ),
        cure_rule("health recovery ", _line("health recovery succeeded"), "the driver recovered"),
        cure_rule(": firmware version: ", about_a_device("firmware version: ", "mlx5_core"), RELOADED),
    ),
)
