"""Gets the kernel log from the running kernel, or from the file that stands for it in a copied or simulated tree."""

import errno
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from dpctl.deadlines import Watched
from dpctl.errors import MAX_BYTES, DpctlError, LeftOut, LimitExceeded, PermissionDenied, Unreadable, shortage_behind
from dpctl.files import text_if_readable
from dpctl.model.faults import KernelLog
from dpctl.model.hardware import PCI_DEVICES
from dpctl.reading.host import Host
from dpctl.reading.programs import has_capability
from dpctl.subjects.kernel_log.lines import marked_lines
from dpctl.vendors.generic_log import PCIE

KMSG = "/dev/kmsg"
# Of the actions of klogctl(2), these two change nothing.
_READ_ALL, _SIZE_BUFFER = 3, 10
_CAP_SYSLOG = 34
_ENDS_OF_BUSES = ("secondary", "subordinate")


# Each gives the priority, the time since the boot to the microsecond, and the text.
# klogctl: <3>[  812.004211] TEXT, on some kernels with the caller, such as [ T812], after the time.
_SYSLOG_RECORD = re.compile(rb"<([0-9]{1,4})>\[ *([0-9]{1,9}\.[0-9]{6})\](?:\[ *[TC][0-9]+\])? ?(.*)")
# /dev/kmsg: 3,1056,812004211,-;TEXT. The lines that begin with a space belong to the record above.
_KMSG_RECORD = re.compile(rb"([0-9]{1,4}),[0-9]+,([0-9]{1,15}),[^;\n]*;(.*)")
# The kernel gives whatever a program writes to the log a facility, and so a priority of at least this.
_FROM_USER_SPACE = 8


class Clock(NamedTuple):
    """In seconds since 1970."""

    booted: float
    now: float


def read_kernel_log(host: Host, *, is_left_out: bool = False) -> KernelLog:
    is_ours = host.is_this_machine
    if has_stand_in(host):
        return _parsed(_stand_in(host), _KMSG_RECORD, _own_clock() if is_ours else _clock_in_files(host))
    if not is_ours:
        cause = f"the tree under {host.root} has no kernel log"
        raise LeftOut(cause, f"Run dpctl on the node, or save the node's {KMSG} there as a file.")
    try:
        data = kernel_buffer()
    except OSError as error:
        raise _explain(error, is_left_out) from error
    return _parsed(data, _SYSLOG_RECORD, _own_clock())


def has_stand_in(host: Host) -> bool:
    status = host.stat(KMSG)
    return status is not None and stat.S_ISREG(status.st_mode)


def kernel_buffer(size: int | None = None) -> bytes:
    """The newest lines that fit in `size`, or all. Unlike /dev/kmsg, this call is open to a pod with CAP_SYSLOG."""
    import ctypes
    import mmap

    klogctl = ctypes.CDLL(None, use_errno=True).klogctl

    def call(action: int, buffer: object, length: int) -> int:
        result: int = klogctl(action, buffer, length)
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    with Watched(KMSG):
        # Each line gains a prefix as it is read. The pages of a mapping cost nothing until they are written.
        size = size or min(3 * call(_SIZE_BUFFER, None, 0), MAX_BYTES)
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        return memory[: call(_READ_ALL, (ctypes.c_char * size).from_buffer(memory), size)]


def _parsed(data: bytes, shape: re.Pattern[bytes], clock: Clock) -> KernelLog:
    if not data:
        # A real log is empty only after `dmesg --clear`.
        return KernelLog(clock.now, clock.booted, begins=clock.now)
    begins = clock.booted + _time_of_first(data, shape)
    lines = marked_lines(data)
    if (first := next(lines, None)) is None:
        return KernelLog(clock.now, clock.booted, begins)
    # Most logs have no fault, and so spare `list` this import.
    from dpctl.subjects.kernel_log.incidents import Incidents

    incidents = Incidents()
    incidents.read(_kernels_records(chain([first], lines), shape))
    return incidents.added_to(KernelLog(clock.now, clock.booted, begins))


def with_buses_below(host: Host, log: KernelLog) -> KernelLog:
    """A device that has gone has no place in sysfs any more, and only its bus ties it to its port."""
    buses = {}
    for port in {each.address for each in log.faults if each.reporter == PCIE.name}:
        first, last = (text_if_readable(host, f"{PCI_DEVICES}/{port}/{end}_bus_number") for end in _ENDS_OF_BUSES)
        if first and last and re.fullmatch("[0-9]{2,6}", first + last):
            buses[port] = int(first), int(last)
    return replace(log, buses_below=buses)


def _stand_in(host: Host) -> bytes:
    try:
        data = host.read(KMSG)
    except DpctlError as error:
        error.cause = f"cannot read the kernel log: {error.cause}"
        raise
    if len(data) > MAX_BYTES:
        raise LimitExceeded(f"the kernel log in {KMSG} is over the limit of {MAX_BYTES >> 20} MiB", "Keep its end.")
    return data.replace(b"\r", b"\n")  # the kernel escapes its own, so these are an editor's line ends


def _own_clock() -> Clock:
    """Rounded, so that two readings give a fault the same time."""
    now = time.time()
    return Clock(booted=round(now - time.monotonic(), 2), now=now)


def _clock_in_files(host: Host) -> Clock:
    boot = re.search(rb"^btime ([0-9]{1,10})\b", host.read("/proc/stat") if host.stat("/proc/stat") else b"", re.M)
    uptime = re.match(r"[0-9]{1,9}(?:\.[0-9]+)?\b", text_if_readable(host, "/proc/uptime") or "")
    if boot and uptime:
        return Clock(int(boot[1]), int(boot[1]) + float(uptime[0]))
    now = time.time()
    if boot:
        return Clock(int(boot[1]), now)
    if uptime:
        return Clock(now - float(uptime[0]), now)
    cause = "the times in the kernel log count from the boot, and nothing tells when that was"
    raise Unreadable(cause, f"Copy /proc/stat and /proc/uptime along with {KMSG}.")


def _explain(error: OSError, is_left_out: bool) -> DpctlError:
    if shortage := shortage_behind(error):
        return shortage
    if error.errno not in (errno.EPERM, errno.EACCES):
        return Unreadable(f"cannot read the kernel log: {(error.strerror or '').lower()}", "See if `dmesg` can.")
    cause = "permission denied on the kernel log"
    if has_capability(_CAP_SYSLOG):
        return PermissionDenied(cause, "dpctl has CAP_SYSLOG, so look at SELinux, AppArmor or a user namespace.")
    if is_left_out:
        cause = "dpctl's pod may not read the kernel log, as its DaemonSet was made without that right"
        return LeftOut(cause, "Apply the output of `dpctl manifest` again, with --kernel-log.")
    return PermissionDenied(cause, "Run dpctl as root. A container needs CAP_SYSLOG, which `dpctl manifest` gives.")


def _time_of_first(data: bytes, shape: re.Pattern[bytes]) -> float:
    """In seconds since the boot."""
    if not (match := shape.match(data)):
        raise _no_record(shape, "the first line")
    return float(match[2]) / _ticks_per_second(shape)


def _kernels_records(lines: Iterable[bytes], shape: re.Pattern[bytes]) -> Iterator[tuple[float, int, bytes]]:
    """The seconds since the boot, the priority and the text of each line, less those that a program wrote."""
    ticks = _ticks_per_second(shape)
    for match in map(shape.match, lines):
        if match is None:  # to pass over it would be to call a log with a fault clean
            raise _no_record(shape, "a line about a device")
        priority, time, text = match.groups()
        if int(priority) < _FROM_USER_SPACE:
            yield float(time) / ticks, int(priority), text


def _ticks_per_second(shape: re.Pattern[bytes]) -> float:
    return 1e6 if shape is _KMSG_RECORD else 1


def _no_record(shape: re.Pattern[bytes], which: str) -> Unreadable:
    if shape is _SYSLOG_RECORD:
        return Unreadable("the kernel log has no times", "Write Y to /sys/module/printk/parameters/time.")
    cause = f"{which} in the file /dev/kmsg is no record of the kernel log, such as 4,812,9004211,-;TEXT"
    return Unreadable(cause, "Copy it from /dev/kmsg itself, unchanged, and not from the output of `dmesg`.")
