"""The codes of `describe pod`."""

from dpctl.judge.entry import WARNING
from dpctl.model.findings import Explanation

CODES = (
    Explanation(
        "pod-unscheduled",
        WARNING,
        "The pod has no node: the scheduler finds none, or a scheduling gate holds it back.",
        "`dpctl describe pod NAME --all-nodes` answers for each node.",
    ),
    Explanation(
        "pod-rejected",
        WARNING,
        "The kubelet rejected the pod, and never tries it again. From `allocate`, it would or may reject it.",
        "Remove the cause, which `dpctl fit` names, before a new pod is sent to the same node.",
    ),
    Explanation(
        "pod-stuck",
        WARNING,
        "The pod has a node but does not start, or is still terminating well after its grace period.",
        "Follow the finding's evidence. Run `dpctl doctor` before you force its deletion, as its devices would count"
        " as free while still in use.",
    ),
    Explanation(
        "pod-failed",
        WARNING,
        "The pod has ended in failure.",
        "See its containers' logs.",
    ),
)
