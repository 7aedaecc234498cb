"""Gets the lines that the kernel no longer has from the journal, from syslog's files and from pstore."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, tzinfo
from io import BytesIO

from dpctl.errors import MAX_BYTES, DpctlError, LeftOut, Unreadable, Unresponsive, file_error
from dpctl.files import names_if_readable
from dpctl.model.faults import EarlierLogs, KernelLog, LoggedFault, has_dates
from dpctl.model.ordering import natural
from dpctl.model.wording import shortened
from dpctl.reading.host import Host
from dpctl.reading.programs import journalctl_for
from dpctl.subjects.kernel_log.boots import boot_of, boots_in, lines_by_boot, merged
from dpctl.subjects.kernel_log.stamps import Calendar
from dpctl.text.decoding import unpacked

_JOURNALS = ("/var/log/journal", "/run/log/journal")
_MOST_FROM_THE_JOURNAL = 200_000
# The first kind that the node has is read. The later ones have other programs' lines too.
_SYSLOG_NAMES = ("kern.log", "messages", "syslog")
_MOST_FROM_FILES = 16 << 20
_PSTORES = ("/sys/fs/pstore", "/var/lib/systemd/pstore")
# In seconds: by how much two clocks may differ on the time of a boot, and the parts of one crash on theirs.
_SLACK = 60
_DRIFT = 600


def read_earlier_logs(host: Host, current: KernelLog, span: float, timeout: float) -> EarlierLogs:
    """Of the last `span` seconds."""
    since = current.read_at - span
    if current.begins <= since:
        return EarlierLogs()
    # Where the kernel has lost lines, those that it still has can end a fault among them.
    until = current.booted if current.is_whole else current.read_at
    origin, boots = "the journal", _from_the_journal(host, since, until, timeout)
    if not boots or boots[0].begins >= current.booted - _SLACK > since:  # a journal need not outlast a boot
        name, saved = _from_syslog(host, since, current.read_at)
        origin, boots = (name, saved) if saved else (origin, boots)
    if not boots and _has_a_journal(host) and not journalctl_for(host):
        raise LeftOut("only the journal has older lines, and there is no journalctl here to read it")
    origins, begins = [origin] if boots else [], boots[0].begins if boots else None
    own = [each for each in boots if each.booted >= current.booted - _SLACK or each.read_at > current.booted + _SLACK]
    # Whatever its times say, as when its zone is not the host's.
    if boots and not own and _has_the_same_faults(boots[-1], current):
        own = boots[-1:]
    earlier = [each for each in boots if each not in own]
    for crash in _from_pstore(host, since):
        earlier = _with_crash(earlier, crash)
        origins.append("pstore")
    lost = (fault for each in own for fault in each.faults if _is_lost(fault, current))
    return EarlierLogs(
        tuple(each for each in earlier if each.read_at >= since), tuple(lost), tuple(dict.fromkeys(origins)), begins
    )


def _has_the_same_faults(log: KernelLog, current: KernelLog) -> bool:
    """No two boots have one fault at the same second of their uptime."""
    return any(
        one.lines == other.lines and abs((one.time - log.booted) - (other.time - current.booted)) < 2
        for one in log.faults[-3:]
        for other in current.faults
    )


def _is_lost(fault: LoggedFault, current: KernelLog) -> bool:
    """Over months, the kernel's clock drifts from the one that dates the saved lines."""
    alike = (each for each in current.faults if (each.address, each.reason) == (fault.address, fault.reason))
    if current.is_whole or any(each.time - _DRIFT < fault.last_time for each in alike):
        return False
    return fault.last_time < current.begins + _DRIFT


def _has_a_journal(host: Host) -> bool:
    return any(names_if_readable(host, each) for each in _JOURNALS)


def _from_the_journal(host: Host, since: float, until: float, timeout: float) -> list[KernelLog]:
    if not _has_a_journal(host) or not (program := journalctl_for(host)):
        return []
    command = [*program, "_TRANSPORT=kernel", f"--since=@{since:.0f}", f"--until=@{until:.0f}", "--utc", "--no-pager"]
    command += ["--output=short-iso-precise", f"--lines={_MOST_FROM_THE_JOURNAL}"]
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        lines, complaint = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        child.kill()  # and not waited for, since a dead disk could keep it
        cause = f"journalctl did not give the kernel's lines within {timeout:g}s"
        raise Unresponsive(cause, "Raise --timeout.") from None
    except OSError as error:
        raise file_error("journalctl", error) from error
    if child.returncode and not lines:
        words = shortened(" ".join(complaint.decode(errors="replace").split()), 200)
        raise Unreadable(f"journalctl cannot read the journal: {words}", "See `journalctl --verify`, as root.")
    return boots_in(lines, Calendar(UTC, until))


def _from_syslog(host: Host, since: float, now: float) -> tuple[str, list[KernelLog]]:
    """With the rotated copies that are new enough."""
    names = names_if_readable(host, "/var/log") or ()
    kind = next((each for each in _SYSLOG_NAMES if each in names), None)
    paths = (f"/var/log/{each}" for each in names if re.fullmatch(rf"{kind}(?:[.-][0-9]+)?(?:\.gz)?", each))
    changed = {path: status.st_mtime for path in paths if (status := host.stat(path)) and status.st_mtime >= since}
    data = b""
    for path in sorted(changed, key=lambda each: (-changed[each], natural(each))):
        if (room := _MOST_FROM_FILES - len(data)) > 0:
            own = unpacked(host.read(path), MAX_BYTES).data if path.endswith(".gz") else host.read_end(path, room)
            data = _only_the_kernels(own[-room:]) + data
    return kind or "", list(filter(has_dates, boots_in(data, Calendar(_zone(host), now)))) if data else []


def _only_the_kernels(data: bytes) -> bytes:
    starts = (data.rfind(b"\n", 0, each.start()) + 1 for each in re.finditer(b" kernel: ", data))
    return b"".join(data[start : data.find(b"\n", start) + 1] for start in starts)


def _zone(host: Host) -> tzinfo:
    """Syslog's old format has the host's local time."""
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo.from_file(BytesIO(host.read("/etc/localtime")))
    except (DpctlError, ValueError):
        return UTC


def _from_pstore(host: Host, since: float) -> Iterator[KernelLog]:
    """The last lines before each crash. They come in parts, and only the files' times date them."""
    changed = {path: status.st_mtime for top in _PSTORES for path in _records(host, top) if (status := host.stat(path))}
    crashes: dict[float, list[str]] = defaultdict(list)
    for path in sorted((each for each in changed if changed[each] >= since), key=changed.__getitem__):
        crashes[next((each for each in crashes if changed[path] - each < _SLACK), changed[path])].append(path)
    for time, paths in crashes.items():
        parts = (lines for path in paths for lines in lines_by_boot(host.read(path), Calendar(UTC, time)))
        uptimes = {line: line.uptime for lines in parts for line in lines if line.uptime is not None}
        booted = time - max(uptimes.values(), default=0)
        if crash := boot_of([line._replace(date=booted + uptime) for line, uptime in uptimes.items()]):
            yield crash


def _records(host: Host, folder: str, depth: int = 2) -> Iterator[str]:
    """systemd moves each crash to a folder of its own."""
    for name in names_if_readable(host, folder) or ():
        if name.startswith("dmesg") and not name.endswith(".z"):
            yield f"{folder}/{name}"
        elif name.isdecimal() and depth:
            yield from _records(host, f"{folder}/{name}", depth - 1)


def _with_crash(boots: list[KernelLog], crash: KernelLog) -> list[KernelLog]:
    """The journal mostly has the same boot, without its last lines. systemd dates the record at the next boot."""
    before = [each for each in boots if each.begins < crash.read_at - 2 * _SLACK]
    if not before or before[-1].read_at < crash.booted:
        return sorted([*boots, crash], key=lambda each: each.begins)
    return [merged(each, crash) if each is before[-1] else each for each in boots]
