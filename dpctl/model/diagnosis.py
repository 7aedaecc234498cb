"""What `doctor` found."""

from dataclasses import dataclass
from typing import NamedTuple

from dpctl.model.allocation import Finding


class SkippedCheck(NamedTuple):
    code: str
    why: str


@dataclass(frozen=True)
class Diagnosis:
    # The gravest root cause first, each followed by its consequences.
    findings: tuple[Finding, ...]
    skipped: tuple[SkippedCheck, ...]
