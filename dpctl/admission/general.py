"""The general fit: a pod's requests against the node's allocatable, less those of the other pods.

Only the API server knows the others' requests, so this finds just the pods that fail whatever they are.
"""

import math
from fractions import Fraction

from dpctl.admission.demand import effective
from dpctl.admission.refusals import UNEXPECTED, Refusal
from dpctl.admission.stock import Stock
from dpctl.model.podspec import PodSpec, is_built_in, is_extended, is_memory
from dpctl.model.quantity import format_bytes

_PREEMPTION = (
    "Unexpected error while attempting to recover from admission failure: preemption: error finding a set of pods to "
    "preempt: no set of running pods found to reclaim resources: "
)


def general_requests(pod: PodSpec) -> dict[str, int]:
    """In millicores, bytes and devices, and in the kubelet's order of checking."""
    totals = effective([(container.role, container.requests) for container in pod.containers])
    totals |= {name: amount for name, amount in pod.own_requests.items() if amount}
    names = sorted({*totals, *pod.overhead}, key=lambda name: (name != "cpu", name != "memory", name))
    sums = {name: totals.get(name, Fraction()) + pod.overhead.get(name, 0) for name in names}
    return {name: math.ceil(total * (1000 if name == "cpu" else 1)) for name, total in sums.items() if total}


def general_refusal(pod: PodSpec, stock: Stock) -> Refusal | None:
    for name, requested in general_requests(pod).items():
        # The kubelet ignores an extended resource that the Node lacks. Of any other that it lacks, none is left.
        known = (
            name in stock.allocatable or "kubernetes.io/" in name or (is_memory(name) and "memory" in stock.allocatable)
        )
        if not known:
            continue
        allocatable, used = stock.allocatable.get(name, 0), 0 if pod.critical else stock.requested[name]
        if requested <= allocatable - used:
            continue
        asked, whole = amount_text(name, requested), amount_text(name, allocatable)
        cause = f"the pod requests {asked}, and the node has {whole} for all its pods"
        cause += f", of which others hold at least {amount_text(name, used)}" if used else ""
        if not is_built_in(name):
            cause = f"the pod asks for {requested} {name}, and " + (
                "its plugin is down; restart the plugin" if is_extended(name) else "the node has none"
            )
        if pod.critical:
            return Refusal(UNEXPECTED, f"{_PREEMPTION}[(res: {name}, q: {requested - allocatable}), ]", name, cause)
        figures = f"{name}, requested: {requested}, used: {used}, capacity: {allocatable}"
        return Refusal(f"OutOf{name}", f"Node didn't have enough resource: {figures}", name, cause)
    return None


def amount_text(name: str, amount: int) -> str:
    if name == "cpu":
        return f"{amount / 1000:.15g} CPU{'' if amount == 1000 else 's'}"
    return f"{format_bytes(amount)} of {name}"
