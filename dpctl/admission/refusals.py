"""The kubelet's refusals, in its own words."""

from dpctl.model.frozen import frozen

TOPOLOGY, UNEXPECTED, SMT = "TopologyAffinityError", "UnexpectedAdmissionError", "SMTAlignmentError"


@frozen
class Refusal:
    reason: str
    message: str
    # The resource at fault; None if the merge is.
    resource: str | None = None
    # The cause in an operator's words, where the counts alone do not tell it.
    cause: str | None = None


NO_ALIGNMENT = Refusal(TOPOLOGY, "Resources cannot be allocated with Topology locality")


def allocation_failed(resource: str, error: str, cause: str | None = None) -> Refusal:
    return Refusal(UNEXPECTED, f"Allocate failed due to {error}, which is unexpected", resource, cause)
