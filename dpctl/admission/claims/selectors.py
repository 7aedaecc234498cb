"""Puts CEL selectors to devices. The library that evaluates them is loaded for the first one."""

from collections.abc import Iterable
from typing import NamedTuple

from dpctl.admission.claims.undecided import SelectorError, Undecided
from dpctl.admission.masks import Effort
from dpctl.model.published import DeviceKey, Published

INSTALL = "Install it with `pip install '.[dra]'` in a clone of dpctl."


class SelectorResult(NamedTuple):
    matches: bool
    # The scheduler gives up on the pod when it meets such a device.
    error: str | None = None


class Selectors:
    """Evaluates each expression once for each device."""

    def __init__(self, effort: Effort) -> None:
        self._effort = effort
        self._known: dict[tuple[str, DeviceKey], SelectorResult] = {}

    def match(self, expressions: Iterable[str], device: Published) -> SelectorResult:
        """The first result that is not a match, as the later selectors are then never run. Raises Undecided."""
        self._effort.spend(2, "every request on every device")
        for expression in expressions:
            if (expression, device.key) not in self._known:
                self._known[expression, device.key] = self._evaluate(expression, device)
            if not (result := self._known[expression, device.key]).matches:
                return result
        return SelectorResult(True)

    def _evaluate(self, expression: str, device: Published) -> SelectorResult:
        try:
            from dpctl.admission.claims.cel import compiled
        except ImportError as error:
            raise Undecided("selectors need the library cel-python, which cannot be imported", INSTALL) from error
        try:
            selector = compiled(expression)
            self._effort.spend(selector.cost, "every selector on every device")
            return SelectorResult(selector.matches(device))
        except SelectorError as error:
            return SelectorResult(False, str(error))
        except Undecided as doubt:
            shown = " ".join(expression.split())
            shown = shown if len(shown) <= 100 else f"{shown[:97]}..."
            cause = f"dpctl cannot evaluate `{shown}` as the scheduler would: {doubt.cause}"
            raise Undecided(cause, "Only the scheduler can judge this selector.") from None
