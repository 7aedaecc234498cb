"""Every code that `doctor` can give, with its usual severity. A code is never renamed or reused."""

from collections.abc import Iterable
from typing import TypeAlias

from dpctl.model.allocation import Finding, Severity
from dpctl.model.diagnosis import SkippedCheck

Outcome: TypeAlias = Finding | SkippedCheck
_ERROR, _WARNING, _INFO = Severity

# Among equally grave findings, the earlier code comes first.
CODES = {
    "state-file-invalid": _ERROR,
    "kubelet-down": _ERROR,
    "kubelet-unresponsive": _ERROR,
    "registration-unreachable": _ERROR,
    "plugin-unresponsive": _ERROR,
    "plugin-wrong-directory": _ERROR,
    "plugin-broken": _ERROR,
    "list-too-large": _ERROR,
    "health-misspelled": _ERROR,
    "plugin-unregistered": _ERROR,
    "resource-lost": _ERROR,
    "device-held-twice": _ERROR,
    "held-device-unhealthy": _ERROR,
    "allocation-broken": _ERROR,
    "kubelet-view-stale": _ERROR,
    "pod-resources-down": _WARNING,
    "plugin-duplicate": _WARNING,
    "resource-empty": _WARNING,
    "device-unhealthy": _WARNING,
    "device-not-advertised": _WARNING,
    "device-id-duplicate": _WARNING,
    "topology-invalid": _WARNING,
    "allocation-bypassed": _WARNING,
    "socket-stale": _INFO,
    "numa-fragmented": _INFO,
    "device-left-out": _INFO,
    "device-access-at-risk": _INFO,
    "plugin-late": _INFO,
    "kubelet-known-bug": _INFO,
}
NEED_LISTS = ("list-too-large", "health-misspelled", "device-id-duplicate", "kubelet-view-stale", "device-unhealthy")


def found(
    code: str,
    subject: str,
    message: str,
    evidence: Iterable[str],
    fix: str,
    *,
    severity: Severity | None = None,
    caused_by: tuple[str, str] | None = None,
) -> Finding:
    """A `caused_by` that turns out not to have been found is dropped."""
    return Finding(code, severity or CODES[code], subject, message, fix, tuple(evidence), caused_by)


def skipped(why: str, *codes: str) -> list[SkippedCheck]:
    return [SkippedCheck(code, why) for code in codes]
