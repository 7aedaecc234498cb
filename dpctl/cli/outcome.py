"""How a command ends."""

from collections.abc import Sequence
from enum import IntEnum

import typer

from dpctl.errors import DpctlError
from dpctl.render.output import complain


class Exit(IntEnum):
    DONE = 0
    BAD_NEWS = 1
    USAGE = 2
    UNANSWERED = 3
    INTERRUPTED = 130


def end_if_unanswered(failures: Sequence[DpctlError]) -> None:
    complain_of(failures)
    if failures:
        raise typer.Exit(Exit.UNANSWERED)


def complain_of(failures: Sequence[DpctlError]) -> None:
    """Advice that several failures share is given once, after the last of them."""
    for failure, following in zip(failures, [*failures[1:], None], strict=False):
        repeats = following is not None and following.next_step == failure.next_step
        complain(DpctlError(failure.cause) if repeats else failure)
