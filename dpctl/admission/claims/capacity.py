"""What a request consumes of a device's capacity, once the device's policy has rounded it up."""

import math
from collections.abc import Mapping
from fractions import Fraction

from dpctl.admission.claims.undecided import Undecided
from dpctl.model.api import ApiObject
from dpctl.model.published import Published
from dpctl.model.quantity import parse_quantity


def amount(text: str) -> Fraction:
    try:
        return parse_quantity(text)
    except ValueError as error:
        raise Undecided(f"in a slice or a claim, {error}") from None


def capacity_of(device: Published) -> dict[str, Fraction]:
    return {name: amount(each.get("value", "")) for name, each in device.entry.get("capacity", {}).items()}


def consumption(device: Published, requested: Mapping[str, Fraction]) -> dict[str, Fraction] | None:
    """Of each of its capacities, named in the request or not. None if even the idle device could not give that."""
    capacities = device.entry.get("capacity", {})
    if not requested.keys() <= capacities.keys():
        return None
    consumed = {}
    for name, whole in capacity_of(device).items():
        policy = capacities[name].get("requestPolicy", {})
        if name in requested:
            share = _rounded_up(requested[name], policy)
        else:
            share = amount(policy["default"]) if "default" in policy else whole
        if share is None or share > whole:
            return None
        consumed[name] = share
    return consumed


def _rounded_up(wanted: Fraction, policy: ApiObject) -> Fraction | None:
    if values := policy.get("validValues"):
        return min((each for each in map(amount, values) if each >= wanted), default=None)
    limits = {name: amount(text) for name, text in policy.get("validRange", {}).items()}
    least = limits.get("min", Fraction())
    share = max(wanted, least)
    if step := limits.get("step"):
        share = least + math.ceil((share - least) / step) * step
    return share if share <= limits.get("max", share) else None
