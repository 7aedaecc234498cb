"""What dpctl has to say about a node, a pod or a trial."""

from collections.abc import Sequence
from dataclasses import field
from enum import StrEnum
from typing import NamedTuple

from dpctl.model.coverage import Coverage
from dpctl.model.frozen import frozen

DEVICE_IN_TROUBLE = "device-in-trouble"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


@frozen
class Finding:
    code: str
    severity: Severity
    subject: str
    message: str
    fix: str = ""
    evidence: tuple[str, ...] = ()
    # The code and subject of the finding that this one follows from.
    caused_by: tuple[str, str] | None = None
    # The names of the physical devices that it is about, and the labels of the pods.
    devices: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()
    # What `fix` says to run on the node.
    commands: tuple[str, ...] = ()
    # Tells it from an earlier or a later fault of the same code and subject.
    occurrence: str | None = None
    # Where it was found, for the commands of its steps.
    node: str | None = field(default=None, compare=False)

    @property
    def whole_fix(self) -> str:
        return f"{self.fix} {'; '.join(self.commands)}" if self.commands else self.fix


class Explanation(NamedTuple):
    """What `doctor --explain` and the manual say of a code."""

    code: str
    # The usual one.
    severity: Severity
    means: str
    remedy: str
    must_last: int = 0


class SkippedCheck(NamedTuple):
    code: str
    why: str


@frozen
class Diagnosis:
    # The gravest root cause first, each followed by its consequences.
    findings: tuple[Finding, ...]
    skipped: tuple[SkippedCheck, ...]
    # Those of `skipped` that were left out by choice, or do not apply here. The others were denied, or failed.
    expected_skips: frozenset[SkippedCheck] = frozenset()
    coverage: Coverage = field(default=Coverage(), compare=False)

    @property
    def is_grave(self) -> bool:
        """Whether it has a warning or an error."""
        return any(finding.severity is not Severity.INFO for finding in self.findings)


def families_of(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Each root cause with its consequences."""
    families: list[list[Finding]] = []
    for finding in findings:
        if finding.caused_by and families:
            families[-1].append(finding)
        else:
            families.append([finding])
    return families
