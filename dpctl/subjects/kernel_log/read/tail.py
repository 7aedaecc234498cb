"""Tells a watch when the kernel log is worth reading again, by looking only at what is new in it."""

import contextlib
import os

from dpctl.deadlines import Watched
from dpctl.reading.host import Host, file_identity
from dpctl.subjects.kernel_log.lines import marked_lines
from dpctl.subjects.kernel_log.read.log import KMSG, has_stand_in, kernel_buffer

# /dev/kmsg gives one record for each read, and refuses a buffer that is too short for it.
_LONGEST_RECORD = 8 << 10
_MOST_RECORDS = 10_000
_TAIL = 256 << 10


class LogTail:
    """Each call of `has_news` covers the time since the call before it, and errs towards yes.

    - A file that stands for the log is followed by its size and time.
    - The kernel is followed through /dev/kmsg, where each reader has a place of its own.
    - A pod may not open that. There `_last_line` marks the place in the end of the kernel's buffer.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._file: tuple[int, ...] | None = None
        self._descriptor: int | None = None
        self._last_line = b""

    def has_news(self) -> bool:
        if self._descriptor is not None:
            return _is_worth_reading(_new_records(self._descriptor))
        if has_stand_in(self._host):
            before, self._file = self._file, file_identity(self._host.stat(KMSG))
            return self._file != before
        if not self._host.is_this_machine:
            return False
        with contextlib.suppress(OSError), Watched(KMSG):
            self._descriptor = os.open(KMSG, os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self._descriptor, 0, os.SEEK_END)
            return True
        try:
            return _is_worth_reading(self._new_lines(kernel_buffer(_TAIL)))
        except OSError:
            return False  # the whole log cannot be read either

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _new_lines(self, tail: bytes) -> bytes | None:
        """None if more has come than the tail holds."""
        place = tail.find(self._last_line) if self._last_line else -1
        new = tail[place + len(self._last_line) :] if place >= 0 else None
        self._last_line = tail[tail.rfind(b"\n", 0, -1) + 1 :]
        return new if tail else b""


def _new_records(descriptor: int) -> bytes | None:
    """None if some were overwritten before they were read, or there are too many."""
    records: list[bytes] = []
    with Watched(KMSG):
        try:
            while len(records) < _MOST_RECORDS:
                records.append(os.read(descriptor, _LONGEST_RECORD))
        except BlockingIOError:
            return b"".join(records)
        except BrokenPipeError:
            pass
        os.lseek(descriptor, 0, os.SEEK_END)
    return None


def _is_worth_reading(new: bytes | None) -> bool:
    return new is None or any(marked_lines(new, has_had_a_fault=True))
