"""Small pieces of English that messages share."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

_MOST_NAMED = 8
# A table shows this many findings or notes of one kind, and folds any more.
MOST_ALIKE = 3


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def some(names: Iterable[str]) -> str:
    """The first few, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMED} more" if len(distinct) > _MOST_NAMED else ""
    return ", ".join(distinct[:_MOST_NAMED]) + more


def clock_time(seconds: float) -> str:
    """In UTC, as the logs of the kubelet and of pods are."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def length_of_time(seconds: float) -> str:
    """In the largest unit of which there are two or more, rounded down."""
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return plural(int(seconds // size), unit)
    return plural(max(int(seconds), 0), "second")


def shortened(text: str, most: int) -> str:
    """It keeps the end too, where an error that was wrapped many times has its cause."""
    head = most // 4
    return text if len(text) <= most else f"{text[:head].rstrip()} ... {text[head + 5 - most :].lstrip()}"
