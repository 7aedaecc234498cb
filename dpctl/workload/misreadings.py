"""Finds what kubectl accepts in a manifest, but reads otherwise than its author may have meant."""

from collections.abc import Iterator

from dpctl.model.podspec import ManifestNote
from dpctl.text.tree import Map, Numeral
from dpctl.workload.cursor import Cursor
from dpctl.workload.strays import lost_a_device


def misreadings_in(at: Cursor, *, is_judged: bool) -> Iterator[ManifestNote]:
    """In an object that gives no pod, only those that may be why it gives none."""
    for key, child in at.children():
        if isinstance(at.value, Map) and key in at.value.replaced and (is_judged or lost_a_device(at, key)):
            message = f"{child.where} is given more than once, and only the last counts, as with kubectl"
            yield ManifestNote("key-repeated", child.where, message, "Remove the others.")
        if key in ("requests", "limits"):
            yield from _in_amounts(child, is_judged=is_judged)
        if key != "status" and isinstance(child.value, Map | list):
            yield from misreadings_in(child, is_judged=is_judged)


def _in_amounts(at: Cursor, *, is_judged: bool) -> Iterator[ManifestNote]:
    for name, amount in at.children():
        if amount.value is None and (is_judged or "/" in name):
            message = f"{amount.where} has no value, so it counts as 0"
            yield ManifestNote("amount-empty", amount.where, message, "Give it an amount, or remove it.")
        elif is_judged and isinstance(amount.value, Numeral) and _has_another_base(amount):
            message = f"{amount.where} is {amount.value}, which kubectl reads as {amount.number_text()}"
            yield ManifestNote("amount-not-decimal", amount.where, message, "Write it in decimal, without a leading 0.")


def _has_another_base(amount: Cursor) -> bool:
    return amount.number_text().lstrip("+0") != amount.text().replace("_", "").lstrip("+0")
