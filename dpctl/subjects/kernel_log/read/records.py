"""The two forms in which the kernel gives its log."""

import re
from collections.abc import Iterable, Iterator

from dpctl.errors import Unreadable

# Each gives the priority, the time since the boot to the microsecond, and the text.
# klogctl: <3>[  812.004211] TEXT, on some kernels with the caller, such as [ T812], after the time.
SYSLOG_RECORD = re.compile(rb"<([0-9]{1,4})>\[ *([0-9]{1,9}\.[0-9]{6})\](?:\[ *[TC][0-9]+\])? ?(.*)")
# /dev/kmsg: 3,1056,812004211,-;TEXT. The lines that begin with a space belong to the record above.
KMSG_RECORD = re.compile(rb"([0-9]{1,4}),[0-9]+,([0-9]{1,15}),[^;\n]*;(.*)")
# The kernel gives whatever a program writes to the log a facility, and so a priority of at least this.
_FROM_USER_SPACE = 8


def time_of_first(data: bytes, shape: re.Pattern[bytes]) -> float:
    """In seconds since the boot."""
    if not (match := shape.match(data)):
        raise _no_record(shape, "the first line")
    return float(match[2]) / _ticks_per_second(shape)


def kernels_records(lines: Iterable[bytes], shape: re.Pattern[bytes]) -> Iterator[tuple[float, bytes]]:
    """The seconds since the boot and the text of each line, less those that a program wrote."""
    ticks = _ticks_per_second(shape)
    for match in map(shape.match, lines):
        if match is None:  # to pass over it would be to call a log with a fault clean
            raise _no_record(shape, "a line about a device")
        priority, time, text = match.groups()
        if int(priority) < _FROM_USER_SPACE:
            yield float(time) / ticks, text


def _ticks_per_second(shape: re.Pattern[bytes]) -> float:
    return 1e6 if shape is KMSG_RECORD else 1


def _no_record(shape: re.Pattern[bytes], which: str) -> Unreadable:
    if shape is SYSLOG_RECORD:
        return Unreadable("the kernel log has no times", "Write Y to /sys/module/printk/parameters/time.")
    cause = f"{which} in the file /dev/kmsg is no record of the kernel log, such as 4,812,9004211,-;TEXT"
    return Unreadable(cause, "Copy it from /dev/kmsg itself, unchanged, and not from the output of `dmesg`.")
