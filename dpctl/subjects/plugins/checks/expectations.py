"""What the user says that the node should have."""

from collections.abc import Iterator

from dpctl.judge.case import KUBELET, Case
from dpctl.judge.entry import ERROR, Fault, code
from dpctl.model.devices import Health, Resource, resource_matches
from dpctl.model.wording import plural
from dpctl.node.accounts import accounts
from dpctl.node.require import unknown_resource


@code(
    "count-unexpected",
    ERROR,
    means="The kubelet counts fewer healthy devices than `--expect RESOURCE=N` asks for, or cannot be asked.",
    remedy="`dpctl list --unhealthy` shows which are missing, and `dpctl events` why.",
    rank=205,
    causes=["kubelet-down", "kubelet-unresponsive", "resource-lost", "resource-empty"],
    must_last=1,
)
def count_unexpected(case: Case) -> Iterator[Fault]:
    """It needs no source: a count that cannot be had does not meet the expectation either."""
    drivers = [each for each in case.state.resources if each.dra]
    for wanted, expected in case.expected.items():
        resources = [each for each in (*case.kubelets_resources(), *drivers) if resource_matches(each.name, wanted)]
        if not resources and expected:
            message = (
                f"{wanted} should have {plural(expected, 'healthy device')}, and the kubelet knows no such resource"
            )
            advice = unknown_resource(case.state, wanted).next_step
            yield Fault(wanted, message, [], f"See `dpctl plugins`. {advice}", about=[wanted, KUBELET])
        for resource in resources:
            count = _healthy_to_kubelet(case, resource)
            if (count or 0) < expected:
                yield _too_few(case, resource, count, expected)


def _healthy_to_kubelet(case: Case, resource: Resource) -> int | None:
    if resource.dra and resource.dra.is_complete:
        usable = (each for each in resource.devices if each.health is not Health.UNHEALTHY)
        return sum(bool(resource.dra.about(each.id).is_offered) for each in usable)
    if not resource.direct:
        return resource.allocatable
    return len(accounts(case.capture)[resource.label].healthy) if resource.connected else 0


def _too_few(case: Case, resource: Resource, count: int | None, expected: int) -> Fault:
    name = resource.label
    evidence = ["its plugin is connected" if resource.connected else "no plugin for it is known to be connected"]
    counted = "the kubelet's count cannot be had" if count is None else f"the kubelet counts {count}"
    if resource.dra:
        evidence = ["a DRA driver's count is that of its untainted devices in slices, which --api reads"]
        counted = "its count cannot be had" if count is None else f"it has {count}"
    if (on_host := case.state.hardware.on_host.get(name)) is not None:
        evidence.append(f"the host has {plural(on_host, 'physical device')} of it")
    message = f"{name} should have {plural(expected, 'healthy device')}, and {counted}"
    fix = "`dpctl list --unhealthy` shows those that can be named, and `dpctl events` what the kernel logged."
    return Fault(name, message, evidence, fix, about=[name, KUBELET])
