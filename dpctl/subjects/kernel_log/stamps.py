"""Splits a line of a saved log into its times, its priority and the kernel's text, whichever program printed it."""

import re
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}"
_ISO = rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[T ]{_CLOCK}(?:[.,][0-9]{{1,9}})?(?:Z|[+-][0-9]{{2}}:?[0-9]{{2}})?"
_LEVELS = ("emerg", "alert", "crit", "err", "warn", "notice", "info", "debug")
# Each part may be absent.
_HEAD = re.compile(
    r"[\s>|]*"  # an indent, or a quote in a mail
    r"(?P<syslog>(?:.{0,100}?\s)??(?:(?P<host>[A-Za-z0-9][\w.-]*) )?kernel: ?)?"
    r"(?:(?P<record>[0-9]{1,4}),[0-9]+,(?P<microseconds>[0-9]{1,15}),[^;]*;)?"
    rf"(?:(?:\S+: )?(?P<facility>[a-z0-9]+) *: *(?P<level>{'|'.join(_LEVELS)})(?:ing)? *: )?"  # dmesg -x, and Talos
    r"(?:<(?P<priority>[0-9]{1,4})>)?"
    rf"(?:{_ISO} )?"
    r"(?:\[[^\]]{0,40}[0-9][:.][0-9]{2}[^\]]{0,20}\](?: ?\[ *[TC][0-9]+\])?:? ?){0,2}"
)
# A tag with a process ID, or a host and a tag.
_OF_A_PROGRAM = re.compile(
    rf".{{0,60}}?(?:{_CLOCK}\S*|\]) (?:[\w.-]+ )?[\w./@()-]+\[[0-9]+\]: |.{{0,20}} {_CLOCK} [\w.-]+ [\w./-]+: "
)
_REPEATED = re.compile(r"message repeated [0-9]+ times: \[ ?(?:\[ *[0-9.]+\] )?(.*)\]")  # rsyslog's
UPTIME = re.compile(r"\[ *([0-9]{1,9}\.[0-9]{6})\]")
_ISO_DATE = re.compile(_ISO)
_EPOCH = re.compile(r"\b1[0-9]{9}\.[0-9]{6}\b")
_WORDY_DATE = re.compile(
    rf"(?P<month>[^\W\d]{{3,9}}|[0-9]{{1,2}}[月월])\.? +(?P<day>[0-9]{{1,2}}) "
    rf"(?P<clock>{_CLOCK})\S*(?: (?P<year>[0-9]{{4}})\b)?"
)
# How each begins in English, German, French, Spanish, Portuguese, Italian, Dutch and Russian.
_MONTHS = (
    "jan|ene|gen|янв",
    "feb|fév|fev|фев",
    "mar|mär|mrz|mrt|мар",
    "apr|avr|abr|апр",
    "ma[yig]|mei|ма[йя]",
    "jun|juin|giu|июн",
    "jul|juil|lug|июл",
    "aug|aoû|ago|авг",
    "se[pt]|сен",
    "o[ck]t|out|ott|окт",
    "nov|ноя",
    "d[eéi][cz]|дек",
)
_FROM_USER_SPACE = 8


class Calendar(NamedTuple):
    """For the dates that lack a zone or a year."""

    zone: tzinfo
    # In seconds since 1970. No line is much later.
    now: float


class Line(NamedTuple):
    text: str
    # All that stands before it.
    head: str
    # In seconds, since 1970 and since the boot.
    date: float | None
    uptime: float | None
    priority: int | None
    host: str | None

    @property
    def is_stamped(self) -> bool:
        return bool(self.head.strip(" \t>|"))


def split_line(row: str, calendar: Calendar) -> Line | None:
    """None for a line that a program wrote."""
    match = _HEAD.match(row)
    assert match is not None
    head, priority = match[0], _priority(match)
    other = _OF_A_PROGRAM.match(row)
    if (priority or 0) >= _FROM_USER_SPACE or (other and not other[0].endswith(" kernel: ")):
        return None
    stated = UPTIME.search(head)
    uptime = float(stated[1]) if stated else int(match["microseconds"]) / 1e6 if match["microseconds"] else None
    date = date_in(UPTIME.sub("", head), calendar)
    repeated = _REPEATED.fullmatch(text := row[len(head) :].strip())
    return Line(repeated[1] if repeated else text, head, date, uptime, priority, match["host"])


def _priority(match: re.Match[str]) -> int | None:
    if match["level"]:
        return _LEVELS.index(match["level"]) + (0 if match["facility"] == "kern" else _FROM_USER_SPACE)
    number = match["record"] or match["priority"]
    return int(number) if number else None


@lru_cache(maxsize=64)
def date_in(text: str, calendar: Calendar) -> float | None:
    try:
        if iso := _ISO_DATE.search(text):
            date = datetime.fromisoformat(iso[0])
            return date.replace(tzinfo=date.tzinfo or calendar.zone).timestamp()
        if (wordy := _WORDY_DATE.search(text)) and (month := _month(wordy["month"])):
            return _wordy_date(wordy, month, calendar)
    except (ValueError, OverflowError):
        return None
    epoch = _EPOCH.search(text)
    return float(epoch[0]) if epoch else None


def _month(word: str) -> int | None:
    if word[0].isdecimal():
        return int(word[:-1])
    return next((number for number, starts in enumerate(_MONTHS, 1) if re.match(starts, word.lower())), None)


def _wordy_date(match: re.Match[str], month: int, calendar: Calendar) -> float:
    """Without a year, the latest that is not in the future."""
    latest = datetime.fromtimestamp(calendar.now, calendar.zone) + timedelta(days=1)
    day, (hour, minute, second) = int(match["day"]), map(int, match["clock"].split(":"))
    year = int(match["year"] or latest.year - ((month, day) > (latest.month, latest.day)))
    if not match["year"] and (month, day) == (2, 29):
        year -= year % 4
    return datetime(year, month, day, hour, minute, second, tzinfo=calendar.zone).timestamp()
