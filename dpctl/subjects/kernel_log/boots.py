"""Reads a log in text, as dmesg, journalctl and syslog write it, into one KernelLog for each boot."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from dpctl.errors import Unreadable
from dpctl.model.faults import KernelLog, has_dates
from dpctl.model.log_signs import ADDRESS
from dpctl.model.wording import shortened
from dpctl.subjects.kernel_log.incidents import Incidents
from dpctl.subjects.kernel_log.lines import DRIVERS_NAMES, blocks_about_devices, sign_of
from dpctl.subjects.kernel_log.stamps import UPTIME, Calendar, Line, date_in, split_line

_FIRST_LINE, _PANIC = "Linux version ", "Kernel panic - not syncing: "
BETWEEN_BOOTS = re.compile(r"[\s>|]*-- (?:Boot [0-9a-f]+|Reboot) --")
_SPEAKER = re.compile(rf"NVRM: |nvidia-nvswitch[0-9]*: |\S+ {ADDRESS}[: ]")
_CUT_XID = re.compile(r"(?:NVRM: |nvidia-nvswitch[0-9]*: S)Xid \(PCI:")
# Of a line that does not tell its own.
_USUAL_PRIORITY = 4
# So many bytes at each end of a boot are parsed whatever they say, for their times.
_EDGE = 2 << 10
# In seconds. By that much, two lines of one boot can disagree on when it was.
_DRIFT = 300


def boots_in(data: bytes, calendar: Calendar) -> list[KernelLog]:
    """The oldest first. Empty if no line is the kernel's."""
    return boots_of(list(lines_by_boot(data, calendar)))


def boots_of(lines_of_each: Sequence[Sequence[Line]]) -> list[KernelLog]:
    boots = [boot for lines in _once_each(lines_of_each) if (boot := boot_of(lines))]
    # `journalctl -r` has the newest first.
    return sorted(boots, key=lambda each: each.begins) if all(map(has_dates, boots)) else boots


def lines_by_boot(data: bytes, calendar: Calendar) -> Iterator[list[Line]]:
    """Only the first few and the last few of each boot, and those that may be about a device."""
    marks = (b"-- Boot ", b"-- Reboot --", _FIRST_LINE.encode())
    starts = {data.rfind(b"\n", 0, each.start()) + 1 for mark in marks for each in re.finditer(re.escape(mark), data)}
    boot: list[Line] = []
    for start, end in pairwise(sorted({0, *starts, len(data)})):
        for row in _telling_rows(data[start:end]):
            line = _kernels_line(row, calendar)
            if boot and (BETWEEN_BOOTS.match(row) or (line and _is_of_another_boot(line, boot[-1]))):
                yield boot
                boot = []
            if line and boot and not line.is_stamped:  # it goes on with the one above
                line = line._replace(date=boot[-1].date, uptime=boot[-1].uptime)
            if line:
                boot.append(line)
    if boot:
        yield boot


def _telling_rows(data: bytes) -> Iterator[str]:
    first = data.find(b"\n", _EDGE) + 1 or len(data)
    last = max(data.rfind(b"\n", 0, -_EDGE) + 1, first)
    for block in (
        data[:first],
        *blocks_about_devices(data[first:last], *DRIVERS_NAMES, b"Kernel panic", b"Neuron"),
        data[last:],
    ):
        yield from filter(None, block.decode(errors="replace").replace("\xa0", " ").replace("\0", "").split("\n"))


def _kernels_line(row: str, calendar: Calendar) -> Line | None:
    if (line := split_line(row, calendar)) is None or sign_of(line.text):
        return line
    # Behind a prefix that is not known, such as grep's or another tool's.
    if not line.is_stamped and (speaker := _SPEAKER.search(row)) and sign_of(row[speaker.start() :]):
        head = row[: speaker.start()]
        uptime = UPTIME.search(head)
        return Line(
            row[speaker.start() :], head, date_in(head, calendar), float(uptime[1]) if uptime else None, None, None
        )
    if _CUT_XID.match(line.text) and not re.search(r"\): [0-9]+,", line.text):
        cause = f"a line tells of an Xid, and is cut off before its number: {shortened(row.strip(), 120)}"
        raise Unreadable(cause, "Save the log with `> FILE`, and not from a pager.")
    return line if line.is_stamped else None


def _is_of_another_boot(line: Line, last: Line) -> bool:
    """Only dates prove that. People paste the parts of one log in any order, and a fault must not pass for history."""
    if line.date is None or last.date is None or line.date <= last.date:
        return False
    if line.text.startswith(_FIRST_LINE):
        return last.uptime != 0 and not last.text.startswith("Booting Linux")  # on arm64 it is the second line
    return line.uptime is not None and last.uptime is not None and line.uptime < last.uptime - _DRIFT


def _once_each(boots: Sequence[Sequence[Line]]) -> list[list[Line]]:
    """A line that was pasted twice counts in its last place."""
    places = {(each.date, each.uptime, each.text): each for lines in boots for each in lines}
    return [
        [each for each in lines if not each.uptime or places[each.date, each.uptime, each.text] is each]
        for lines in boots
    ]


def boot_of(lines: Sequence[Line]) -> KernelLog | None:
    if not lines:
        return None
    dated = [each for each in lines if each.date is not None]
    # Some lines of `dmesg -H` have a date, and the others only their distance from it.
    is_dated = bool(dated) and all(each.date is not None for each in lines if sign_of(each.text))
    timed = [(time, each) for each in lines if (time := each.date if is_dated else each.uptime) is not None]
    if not is_dated:
        timed = [(0.0, each) for each in lines] if len(timed) < len(lines) else timed
    if timed[0][0] > timed[-1][0] and all(one[0] >= other[0] for one, other in pairwise(timed)):
        timed.reverse()  # so that the lines of one second keep their order
    timed.sort(key=lambda each: (each[0], each[1].uptime or 0))
    (begins, first), (ends, _) = timed[0], timed[-1]
    is_whole = any(each.text.startswith(_FIRST_LINE) for _, each in timed[:5]) or first.uptime == 0
    if is_dated:
        booted = begins if is_whole else begins - max(first.uptime or 0, 1)
    else:
        booted, begins = 0, 0 if is_whole else max(begins, 1)
    panic = next((each.text.removeprefix(_PANIC)[:120] for each in lines if each.text.startswith(_PANIC)), None)
    is_boot_dated = is_dated and (is_whole or first.uptime is not None)
    incidents = Incidents()
    incidents.read(
        (time - booted, _USUAL_PRIORITY if each.priority is None else each.priority, each.text.encode())
        for time, each in timed
    )
    log = incidents.added_to(KernelLog(max(ends, begins), booted, begins, is_boot_dated=is_boot_dated, panic=panic))
    return log if is_dated else replace(log, faults=tuple(replace(each, is_dated=False) for each in log.faults))


def merged(log: KernelLog, other: KernelLog) -> KernelLog:
    """Two accounts of one boot. The second adds the faults that the first lacks."""
    known = {(each.address, each.reason) for each in log.faults}
    more = [each for each in other.faults if (each.address, each.reason) not in known]
    return replace(
        log,
        faults=tuple(sorted((*log.faults, *more), key=lambda each: each.time)),
        gpu_addresses={**other.gpu_addresses, **log.gpu_addresses},
        serials={**other.serials, **log.serials},
        panic=log.panic or other.panic,
    )
