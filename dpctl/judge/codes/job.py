"""The codes of `describe job`."""

from dpctl.judge.entry import ERROR, INFO, WARNING
from dpctl.model.findings import Explanation

CODES = (
    Explanation(
        "job-pending",
        WARNING,
        "Some of the job's pods have no node. It is only info in a job's first seconds, if there is room.",
        "The table says why each node takes none, and the finding whose end would make room.",
    ),
    Explanation(
        "job-held",
        WARNING,
        "A quota, Kueue, Volcano, a scheduling gate or a suspension holds the job back, or its scheduler is silent.",
        "Go by the words that are quoted.",
    ),
    Explanation(
        "job-half-started",
        WARNING,
        "Some of its pods hold devices while the others have no node.",
        "Unless its pods work alone, start it through a gang scheduler.",
    ),
    Explanation(
        "job-failed",
        ERROR,
        "The pod that failed first, with any fault on the job's devices before that. It is only info if the job has "
        "got over it.",
        "Follow the finding. The pods that failed later mostly only timed out.",
    ),
    Explanation(
        "evidence-gone",
        INFO,
        "Pods were deleted or started again, or a kernel log has lost that time, so the first failure may be hidden.",
        "`dpctl events --all-nodes` shows the faults that the nodes remember.",
    ),
    Explanation(
        "pod-differs",
        WARNING,
        "A running pod has less than the job's others, or something else. It is only info for a Deployment or a "
        "StatefulSet, and for a zone, an NVLink domain or an image.",
        "Keep the job off that node, or make the node like the others.",
    ),
)
