"""The ways in which judging a claim is cut short."""


class Undecided(Exception):
    """dpctl cannot tell what the scheduler would do, so the verdict is `depends`."""

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(cause)
        self.cause, self.next_step = cause, next_step


class SelectorError(Exception):
    """The selector fails on this device, and would in the scheduler too."""
