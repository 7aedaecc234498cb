"""A kernel log or NVIDIA's bug report, as people save and paste them, in the place of a node."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC
from typing import Any, NamedTuple, TypeVar

from dpctl.capture import Capture, KubeletPaths, Reading
from dpctl.errors import Damaged, LeftOut, Unreadable
from dpctl.model.api import ApiObjects
from dpctl.model.coverage import Omission
from dpctl.model.faults import EarlierLogs, KernelLog, has_dates
from dpctl.model.hardware import HostDevice, Kind
from dpctl.model.host import Inventory
from dpctl.model.log_signs import ADDRESS, FaultLine, address_in
from dpctl.model.machine import PciFunction
from dpctl.model.ordering import natural
from dpctl.model.wording import some
from dpctl.reading.host import Host
from dpctl.reading.source import Look, Node, Source
from dpctl.settings import DEFAULT_PLUGIN_DIR, Settings
from dpctl.subjects.api.sources import API_OBJECTS
from dpctl.subjects.kernel_log.boots import BETWEEN_BOOTS, boots_in, boots_of, lines_by_boot, merged
from dpctl.subjects.kernel_log.lines import sign_of
from dpctl.subjects.kernel_log.sources import EARLIER_LOGS, KERNEL_LOG
from dpctl.subjects.kernel_log.stamps import Calendar, Line, split_line
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.smi.readings import report_of
from dpctl.subjects.smi.sources import SMI
from dpctl.subjects.smi.values import SmiReport
from dpctl.subjects.versions import VERSIONS
from dpctl.text.decoding import decode_text
from dpctl.vendors.known import VENDORS, reporter_named, vendor_reporting_as
from dpctl.vendors.nvidia import NVIDIA, with_information
from dpctl.vendors.vendor import Vendor

_T = TypeVar("_T")

_BUG_REPORT = "Start of NVIDIA bug report log file"
_END_OF_REPORT = "End of NVIDIA bug report"
_BETWEEN_SECTIONS = re.compile(r"^_{20,}\s*$", re.MULTILINE)
# Within its section on the kernel's lines: one heading for each boot of the journal, or for each file.
_SCANNED = re.compile(r"^ *(journalctl -b -[0-9]+|/var/log/\S+):\s*$", re.MULTILINE)
_INFORMATION = re.compile(rf"\*\*\* /proc/driver/nvidia/(?:\./)?gpus/{ADDRESS}/information")
# Other programs' logs have times like those of `dmesg -T`, and none of these.
_LIKE_A_KERNEL = re.compile(
    rf"{ADDRESS}|Linux version|audit|veth|EXT4-fs|XFS|IPv[46]|systemd\[1\]|usb |link (?:is|becomes)|NVRM"
)
_LARGEST_PASTE, _NARROWEST_TERMINAL = 1 << 20, 60


class SavedLog(NamedTuple):
    host: str | None
    # The oldest first.
    boots: Sequence[KernelLog]
    has_priorities: bool = False
    gpus: Sequence[HostDevice] = ()
    versions: Mapping[str, str] = {}
    smi: SmiReport | None = None
    is_cut_short: bool = False


def read_log(data: bytes, name: str, now: float) -> SavedLog | None:
    """None if it is no log."""
    text, calendar = decode_text(data), Calendar(UTC, now)
    if _BUG_REPORT in text[:8192]:
        return _bug_report(text, name, calendar)
    data = (_unwrapped(text, calendar) if len(text) < _LARGEST_PASTE else text).encode()
    by_boot = list(lines_by_boot(data, calendar))
    lines = [line for boot in by_boot for line in boot]
    if not any(map(_is_surely_the_kernels, lines)):
        return None
    boots = boots_of(by_boot)
    hosts = {each.host for each in lines if each.host and isinstance(sign_of(each.text), FaultLine)}
    if len(hosts := {each.partition(".")[0] for each in hosts} - {"localhost"}) > 1:
        raise Unreadable(f"{name} has the faults of several hosts: {some(sorted(hosts))}", "Pick one out with grep.")
    versions = dict(_versions("\n".join(each.text for each in lines)))
    host = next(iter(hosts), None) or lines[-1].host
    return SavedLog(host, boots, any(each.priority is not None for each in lines), versions=versions)


def _is_surely_the_kernels(line: Line) -> bool:
    if "kernel:" in line.head or sign_of(line.text):
        return True
    return line.uptime is not None or bool(_LIKE_A_KERNEL.search(line.text))


def _unwrapped(text: str, calendar: Calendar) -> str:
    """Joins what a terminal has broken at its right edge."""
    rows, joined = text.split("\n"), [""]
    width = max(len(row) for row in rows)
    for above, row in zip(["", *rows], rows, strict=False):
        line = split_line(row, calendar) if len(above) >= max(width - 1, _NARROWEST_TERMINAL) else None
        if line and not (line.is_stamped or sign_of(line.text) or BETWEEN_BOOTS.match(row)):
            joined[-1] += " " * (width - len(above)) + row  # a space in the last column is lost
        else:
            joined.append(row)
    return "\n".join(joined)


def _versions(text: str) -> Iterator[tuple[str, str]]:
    patterns = {
        "kernel": r"(?:^|\] )(?:Linux version|uname: Linux \S+) (\S{3,100})",
        "driver nvidia": r"NVRM(?: version)?: .*Kernel Module.*?\s([0-9]{3}\.[0-9.]+)\s",
    }
    for name, pattern in patterns.items():
        if found := re.findall(pattern, text, re.MULTILINE):
            yield name, found[-1]


def _bug_report(text: str, name: str, calendar: Calendar) -> SavedLog:
    """It has the same lines up to three times: from dmesg, from the journal and from syslog's files."""
    logs: dict[str, list[KernelLog]] = {}
    gpus, smi, about_versions = [], None, text[:8192]
    for section in map(str.strip, _BETWEEN_SECTIONS.split(text)):
        title, _, body = section.partition("\n")
        if re.fullmatch(r"(?:\S*/)?dmesg:?", title.strip()):
            logs["dmesg"] = boots_in(body.encode(), calendar)
        elif title.startswith("Scanning kernel log"):
            _, *parts = _SCANNED.split(body)
            logs |= {each: boots_in(own.encode(), calendar) for each, own in zip(parts[::2], parts[1::2], strict=True)}
        elif match := _INFORMATION.match(title):
            gpus.append(with_information(_device(address_in(match), NVIDIA, Kind.GPU), body))
        elif re.fullmatch(r"\*\*\* /proc/driver/nvidia/(?:\./)?version", title):
            about_versions += body
        elif re.search(r"nvidia-smi (?:--query|-q)$", title.strip()):
            smi = report_of(body)
    if not (boots := _boots_of_a_report(logs)):
        raise Unreadable(
            f"the bug report {name} has no line of the kernel's", "Make it again as root, and copy it whole."
        )
    host = re.search(r"^uname: Linux (\S+)", text[:8192], re.MULTILINE)
    versions = dict(_versions(about_versions))
    return SavedLog(
        host[1] if host else None,
        boots,
        gpus=gpus,
        versions=versions,
        smi=smi,
        is_cut_short=_END_OF_REPORT not in text[-8192:],
    )


def _boots_of_a_report(logs: Mapping[str, list[KernelLog]]) -> list[KernelLog]:
    """Only dmesg has the lines of other drivers, so it comes first for the present boot."""
    journal = sorted((each for each in logs if each.startswith("journalctl") and logs[each]), key=natural, reverse=True)
    files = [logs[each] for each in logs if each.startswith("/") and logs[each]]
    boots = [logs[each][-1] for each in journal] or max(files, key=len, default=[])
    has_the_present = not journal or journal[-1].endswith("-0")
    if not logs.get("dmesg"):
        return boots
    present = logs["dmesg"][-1]
    return [*boots[:-1], merged(present, boots[-1])] if boots and has_the_present else [*boots, present]


def _device(address: str, vendor: Vendor, kind: Kind) -> HostDevice:
    return HostDevice(
        address,
        PciFunction(vendor.pci_id, None, None, vendor.compute_driver or vendor.reporters[0].name, address),
        None,
        kind,
    )


def _devices(log: SavedLog) -> tuple[HostDevice, ...]:
    """Those that its lines name. Only a bug report has them all, and so tells their numbers."""
    found: dict[str, HostDevice] = {}
    for boot in log.boots:
        for fault in boot.faults:
            if (kind := reporter_named(fault.reporter).kind) is not Kind.OTHER and fault.address:
                found.setdefault(fault.address, _device(fault.address, vendor_reporting_as(fault.reporter), kind))
            elif fault.address and not reporter_named(fault.reporter).noun and (vendor := _vendor_in(fault.lines)):
                found.setdefault(fault.address, _device(fault.address, *vendor))
        found = {address: each for address, each in found.items() if each.id not in boot.gpu_addresses}
        found |= {at: replace(_device(at, NVIDIA, Kind.GPU), id=uuid) for uuid, at in boot.gpu_addresses.items()}
    for index, gpu in enumerate(sorted(log.gpus, key=lambda each: each.pci.address)):
        found[gpu.pci.address] = replace(gpu, index=index, id=gpu.uuid or found.get(gpu.pci.address, gpu).id)
    return tuple(found[address] for address in sorted(found))


def _vendor_in(lines: Sequence[str]) -> tuple[Vendor, Kind] | None:
    """A PCIe error begins with the name of the device's driver."""
    for vendor in VENDORS:
        for reporter in vendor.reporters:
            if reporter.names and any(line.startswith(reporter.names) for line in lines):
                return vendor, reporter.kind
    return None


class LogNode(Node):
    """Gives the few sources that a log can stand for."""

    def __init__(self, settings: Settings, log: SavedLog, name: str, *, is_cut_short: bool) -> None:
        *earlier, present = log.boots
        cut = Damaged(
            f"{name} is cut short, so its last lines are missing",
            "Copy it again whole. If the script that made it hung, NVIDIA's driver is likely stuck.",
        )
        begins = earlier[0].begins if earlier and has_dates(earlier[0]) else None
        self._readings: dict[Source[Any], Reading[Any]] = {
            KERNEL_LOG: Reading(present, cut if is_cut_short or log.is_cut_short else None),
            EARLIER_LOGS: Reading(EarlierLogs(tuple(earlier), begins=begins)),
            HOST_DEVICES: Reading(Inventory(_devices(log))),
            VERSIONS: Reading(log.versions),
            API_OBJECTS: Reading(ApiObjects()),
            **({SMI: Reading(log.smi)} if log.smi else {}),
        }
        lacks = {
            Omission.ALL_BUT_THE_LOG: True,
            Omission.EARLIER_LINES: not (present.is_whole or earlier),
            Omission.UNKNOWN_LINES: not log.has_priorities,
        }
        self.refusal = LeftOut(
            f"{name} is a kernel log, which tells nothing of the kubelet",
            "`doctor`, `events` and `describe device` read it. For more, take a snapshot with `dpctl snapshot FILE` "
            "on the node.",
        )
        paths = KubeletPaths(log.host or posixpath.basename(name), DEFAULT_PLUGIN_DIR, Reading(error=self.refusal))
        left_out = frozenset(each for each, is_lacking in lacks.items() if is_lacking)
        super().__init__(settings, Host(), Capture(paths, taken=present.read_at, is_a_log=True, left_out=left_out))

    async def read_one(self, source: Source[_T], look: Look) -> Reading[_T]:
        return self._readings.get(source, Reading(error=self.refusal))
