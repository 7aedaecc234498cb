"""Each request beside the devices that it could have, before any is picked."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from dpctl.admission.claims.capacity import consumption
from dpctl.admission.claims.selectors import Selectors
from dpctl.admission.claims.supply import Supply
from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.node_choice import tolerates
from dpctl.model.claim_spec import ClaimSpec, Constraint, DeviceClass, DeviceRequest
from dpctl.model.cluster import Taint
from dpctl.model.published import CounterKey, DeviceKey, Published

# An attribute's type and value, which must both agree.
Attribute = tuple[str, object]


class Candidate(NamedTuple):
    device: Published
    # Set if a selector fails on it. It is otherwise a match.
    error: str | None
    untolerated: tuple[Taint, ...]
    # None if it could never give the capacity that is requested.
    consumes: Mapping[str, Fraction] | None
    counters: tuple[tuple[CounterKey, Fraction], ...]
    # For each constraint that covers the request, by its index in the claim. None if it lacks the attribute.
    values: Mapping[int, Attribute | None]

    @property
    def is_shareable(self) -> bool:
        return bool(self.device.entry.get("allowMultipleAllocations"))


class Option(NamedTuple):
    """A request, or one of its alternatives."""

    # The claim's place among those of the pod.
    claim: int
    request: DeviceRequest
    constraints: tuple[Constraint, ...]
    of_class: int
    candidates: Mapping[DeviceKey, Candidate]


def options_of(
    claim: int, spec: ClaimSpec, supply: Supply, classes: Mapping[str, DeviceClass], selectors: Selectors
) -> list[list[Option]]:
    """For each of the claim's requests. Raises Undecided."""

    def option(request: DeviceRequest) -> Option:
        of_class, candidates = 0, {}
        for device in supply.devices:
            match = selectors.match(classes[request.device_class].selectors, device)
            if match.matches:
                of_class += 1
                match = selectors.match(request.selectors, device)
            if match.matches or match.error:
                candidates[device.key] = candidate(request, device, match.error)
        return Option(claim, request, spec.constraints, of_class, candidates)

    def candidate(request: DeviceRequest, device: Published, error: str | None) -> Candidate:
        taints = supply.taints_of(device, classes, selectors)
        covering = {index: each for index, each in enumerate(spec.constraints) if each.covers(request)}
        return Candidate(
            device,
            error,
            tuple(taint for taint in taints if not any(tolerates(each, taint) for each in request.tolerations)),
            consumption(device, request.capacity),
            tuple(device.counters()),
            {index: _attribute(device, each.attribute) for index, each in covering.items()},
        )

    return [[option(request) for request in alternatives] for alternatives in spec.requests]


def _attribute(device: Published, qualified: str) -> Attribute | None:
    attributes = device.entry.get("attributes", {})
    domain, _, name = qualified.partition("/")
    typed = attributes.get(qualified, attributes.get(name) if domain == device.key[0] else None)
    if typed is None:
        return None
    if not typed:
        raise Undecided(f"the attribute {qualified} is of a type that dpctl does not know")
    found: Attribute = next(iter(typed.items()))
    return found
