"""The terms of a prediction: the kubelet that will read a file, and what it will hold against it."""

import shlex
from collections.abc import Iterable
from enum import StrEnum
from typing import TypeAlias

from dpctl.model.findings import SkippedCheck
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletConfig, Version
from dpctl.model.machine import Machine


@frozen
class Target:
    """The kubelet at its next start. What is None is not known, and the checks that need it are skipped."""

    version: Version | None = None
    config: KubeletConfig | None = None
    machine: Machine | None = None
    reserved_cpus: frozenset[int] | None = None
    running: bool = False
    # The kubelet's command line cannot be seen, and the user has not vouched for the configuration.
    flags_unseen: bool = False
    why_no_config: str = "the kubelet's configuration is unknown; give --kubelet-config"

    def may_be_mistaken(self, problem: "FileFinding") -> bool:
        """Whether the problem rests on a setting that a flag, or a file that was not read, may well override."""
        if self.config is None or problem.setting is None:
            return False
        return bool(self.config.gaps) or (self.flags_unseen and problem.setting not in self.config.stated)

    def before(self, minor: int) -> bool:
        return self.version is not None and self.version.before(1, minor)

    def since(self, minor: int) -> bool:
        return self.version is not None and not self.before(minor)


class Effect(StrEnum):
    EXIT = "exit"
    FORGET = "forget"  # it starts with no record of any device allocation
    FORGET_ENTRY = "forget-entry"
    NONE = "none"


@frozen
class FileFinding:
    code: str
    effect: Effect
    message: str
    fix: str
    # The file contradicts itself, so nothing can tell which part is right.
    inconsistent: bool = False
    # This kubelet does not read the file at all.
    moot: bool = False
    # The key of the configuration on which it rests.
    setting: str | None = None


FindingOrSkip: TypeAlias = FileFinding | SkippedCheck

NO_VERSION = SkippedCheck("format", "the kubelet's version is unknown; give --kubelet-version")
NO_MACHINE = SkippedCheck("machine", "the node's CPUs and memory cannot be seen from here")


def drop_advice(uids: Iterable[str]) -> str:
    options = " ".join(f"--drop-pod {shlex.quote(uid)}" for uid in sorted(set(uids) - {""}))
    return (
        f"stop those pods and free all that they hold, devices too, with `dpctl checkpoint repair {options}`"
        if options
        else "drain the node and remove the file"
    )


def policy_problem(manager: str, stored: str, configured: str, uids: Iterable[str]) -> FileFinding:
    message = f"its policy is {stored or 'empty'}, but the kubelet's {manager} policy is {configured}"
    holders = list(uids)
    otherwise = drop_advice(holders) if holders else "remove the file"
    fix = f"Set the policy back to {stored or 'what it was'}, or {otherwise}."
    return FileFinding("policy-mismatch", Effect.EXIT, message, fix, setting=f"{manager.lower()}ManagerPolicy")
