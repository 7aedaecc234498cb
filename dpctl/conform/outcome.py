"""What one check says of one resource."""

from typing import NamedTuple

from dpctl.model.conformance import Status


class Outcome(NamedTuple):
    status: Status
    message: str
    effect: str | None = None
    fix: str | None = None


def passed(message: str) -> Outcome:
    return Outcome(Status.PASS, message)


def skipped(why: str) -> Outcome:
    return Outcome(Status.SKIP, why)


def failed(seen: str, effect: str, fix: str) -> Outcome:
    return Outcome(Status.FAIL, seen, effect, fix)


def warned(seen: str, effect: str, fix: str) -> Outcome:
    return Outcome(Status.WARN, seen, effect, fix)


GONE = skipped("the plugin does not stay up, or cannot be reached")
NO_LIST = skipped("it sent no device list")
LOST = "All its devices become unhealthy, and new pods are rejected, until it registers again."
