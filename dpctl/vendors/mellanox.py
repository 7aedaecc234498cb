"""Mellanox: its adapters. Their plugins serve any vendor's."""

import re

from dpctl.model.faults import Gravity
from dpctl.model.hardware import Kind
from dpctl.model.log_signs import (
    RELOADED,
    LinkChanged,
    LogRule,
    Reporter,
    about_a_device,
    address_in,
    cure_rule,
    failed_probe_rules,
    fault_rule,
)
from dpctl.vendors.vendor import Vendor

_DRIVER = Reporter(
    "mlx5", "See `devlink health`, and reload the adapter's driver or reboot.", names=("mlx5",), kind=Kind.NIC
)
_HEALTH = "health"
# The driver logs the firmware's version before it has started it, and one of these once it has.
_STARTED = ("Rate limit", "E-Switch: Total vports", "MLX5E: StrdRq")


def _line(text: str) -> str:
    return about_a_device(f".*?(?:{text})", "mlx5_core")


def _rule(mark: str, topic: str, gravity: Gravity, reason: str, text: str = "") -> LogRule:
    return fault_rule(mark, _line(text or re.escape(mark)), _DRIVER, topic, gravity, f"mlx5: {reason}")


def _link(match: re.Match[str]) -> LinkChanged:
    return LinkChanged(address_in(match), _DRIVER.name, is_up=match["state"] in ("up", "ACTIVE"))


MELLANOX = Vendor(
    "Mellanox",
    "15b3",
    domain="mellanox.com",
    reporters=(_DRIVER,),
    log_rules=(
        _rule("device's health compromised", _HEALTH, Gravity.SUSPECT, "the firmware missed its health checks"),
        _rule(
            "Health issue observed",
            _HEALTH,
            Gravity.SUSPECT,
            "the firmware reports a fault ({kind})",
            r"Health issue observed, (?P<kind>[\w ]{1,60}), severity\([0-3]\)",
        ),
        _rule("leak of a command resource", _HEALTH, Gravity.SUSPECT, "the firmware did not answer a command"),
        _rule(
            "): Fatal error ",
            _HEALTH,
            Gravity.HARDWARE,
            "fatal error {number}",
            "Fatal error (?P<number>[0-9]{1,3}) detected",
        ),
        _rule(
            "health recovery f",
            _HEALTH,
            Gravity.HARDWARE,
            "the adapter did not recover",
            "health recovery (?:failed|flow aborted)",
        ),
        _rule("reset reload flow aborted", _HEALTH, Gravity.HARDWARE, "the adapter did not recover"),
        _rule(
            "_one failed with error",
            "start",
            Gravity.SUSPECT,
            "the driver could not start the adapter",
            "mlx5_(?:init|load)_one failed",
        ),
        # An adapter that gets hotter still stops, and then misses its health checks.
        _rule("High temperature on sensors", "heat", Gravity.NOTICE, "the adapter or its cable is too hot"),
        # That matters only on a port in use, which is then down.
        _rule(
            "Cable error", "cable", Gravity.NOTICE, "cable error ({kind})", r"Cable error, (?P<kind>[\w ()/-]{1,120})"
        ),
        LogRule(
            " Link ", about_a_device(r"(?:Port: [0-9]+ )?Link (?P<state>up|down|ACTIVE|DOWN)\s*$", "mlx5_core"), _link
        ),
        LogRule("Cable unplugged", _line("Cable (?P<state>unplugged)"), _link),
        *failed_probe_rules("mlx5_core", _DRIVER),
        cure_rule("health recovery succeeded", _line("health recovery succeeded"), "the driver recovered"),
        *(cure_rule(mark, about_a_device(mark, "mlx5_core"), RELOADED) for mark in _STARTED),
    ),
)
