"""The words that bound an all-clear."""

import time
from collections import Counter
from collections.abc import Sequence

from dpctl.model.coverage import Coverage, Omission
from dpctl.model.wording import length_of_time, listed, plural

_OMISSIONS = {
    Omission.KERNEL_LOG: "the kernel log",
    Omission.CONTAINERS: "inside containers (--deep)",
    Omission.KUBELET_FILES: "what a --minimal pod cannot see",
    Omission.HOST_PATHS: "plugins' other host paths (--mount)",
    Omission.API: "DRA's slices and claims (--api)",
    Omission.RUNTIME: "the container runtime",
    Omission.SMI: "ECC and slowdowns (--smi)",
    Omission.EARLIER_BOOTS: "earlier boots (no journalctl)",
    Omission.ALL_BUT_THE_LOG: "pods, plugins, ports and drivers' files, of which a log tells nothing",
    Omission.EARLIER_LINES: "what came before its first line",
    Omission.UNKNOWN_LINES: "unknown errors, for want of the priorities that `dmesg -r` on the node prints",
    Omission.REDACTED: "what --redact removed",
    Omission.TOO_OLD: "what the snapshot is too old to hold",
}


def looked_at(coverage: Coverage) -> str:
    """Follows "no error or warning"."""
    return f" in {listed([plural(count, noun) for noun, count in coverage.counts])}" if coverage.counts else ""


def limits(coverage: Coverage) -> list[str]:
    """Sentences."""
    sentences = []
    if coverage.omissions:
        sentences.append(f"Not checked: {'; '.join(_OMISSIONS[each] for each in coverage.omissions)}.")
    if coverage.driver_errors:
        sentences.append(f"`dpctl events` shows {plural(coverage.driver_errors, 'driver error')} of unknown weight.")
    if coverage.log_reach == 0:
        sentences.append("The kernel log is empty, as it has been cleared.")
    elif coverage.log_reach is not None:
        sentences.append(f"The kernel log reaches back only {length_of_time(coverage.log_reach)}.")
    if coverage.saved_at:
        sentences.append(f"The snapshot is {length_of_time(time.time() - coverage.saved_at)} old.")
    elif coverage.saved_at is not None:
        sentences.append("The snapshot does not tell its age.")
    return sentences


def together(coverages: Sequence[Coverage]) -> Coverage:
    """Of several nodes: the sums, what any of them left out, and the shortest log."""
    counts = Counter[str]()
    for each in coverages:
        counts.update(dict(each.counts))
    others, pods = counts.pop("device", 0) + counts.pop("other device", 0), counts.pop("pod", 0)
    if others or not counts:
        counts["other device" if counts else "device"] = others
    return Coverage(
        counts=(*counts.items(), *([("pod", pods)] if pods else [])),
        omissions=tuple(each for each in Omission if any(each in own.omissions for own in coverages)),
        driver_errors=sum(each.driver_errors for each in coverages),
        log_reach=min((each.log_reach for each in coverages if each.log_reach is not None), default=None),
    )
