"""The codes of `describe pod`."""

from dpctl.judge.entry import INFO, WARNING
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
        "Follow the finding about its container, or else the kubelet's words.",
    ),
    Explanation(
        "container-failed",
        WARNING,
        "A container could not start or has ended with an error, for a reason that need not be the node's.",
        "The finding names any fault of its devices before that, and any line of its log whose cause is known.",
    ),
    Explanation(
        "known-error-logged",
        INFO,
        "The end of a container's log has an error whose cause dpctl knows.",
        "Follow the finding's next step, unless the program has got over it.",
    ),
    Explanation(
        "image-needs-newer-driver",
        WARNING,
        "The image asks for a newer major version of CUDA than the node's driver has. It is only info if the image can"
        " bridge that itself.",
        "Use an older image, or a node with a newer driver.",
    ),
    Explanation(
        "shared-memory-small",
        INFO,
        "A container with several GPUs has only the usual 64 MiB in /dev/shm.",
        "If its job ends with a bus error, mount an emptyDir with the medium Memory there.",
    ),
)
