"""--from a kernel log or a bug report, as people save and paste them; and the node's own logs of earlier boots."""

import gzip
import os
import re
import shutil
import subprocess
import textwrap
import time
from datetime import UTC, datetime

import pytest

import dpctl
from tests.harness.captures import BuiltNode
from tests.harness.kernel_log import add_to_log, write_log, xid
from tests.harness.machine import gpu_uuid, write_gpu, write_pci
from tests.harness.running import Dpctl

GPU = "0000:18:00.0"
THEN = datetime(2025, 3, 2, 4, 46, 4, tzinfo=UTC)
LINES = [
    "cni0: port 3(veth12) entered forwarding state",
    xid(79, rest="pid=7, name=python3, GPU has fallen off the bus."),
]
# With whether it tells the date.
PREFIXES = {
    "dmesg": ("[  812.004211] ", False),
    "dmesg with the caller": ("[  812.004211] [  T812] ", False),
    "dmesg -t": ("", False),
    "dmesg -r": ("<4>[  812.004211] ", False),
    "dmesg -x": ("kern  :warn  : [  812.004211] ", False),
    "dmesg -H": ("[  +0.000123] ", False),
    "dmesg -T": ("[Sun Mar  2 04:46:04 2025] ", True),
    "dmesg -T in German": ("[So Mär  2 04:46:04 2025] ", True),
    "dmesg in ISO": ("2025-03-02T05:46:04,000000+01:00 ", True),
    "kmsg": ("4,99,812004211,-;", False),
    "journalctl": ("Mar 02 04:46:04 gpu7 kernel: ", True),
    "journalctl in French": ("mars 02 04:46:04 gpu7 kernel: ", True),
    "journalctl in ISO": ("2025-03-02T04:46:04+0000 gpu7 kernel: ", True),
    "journalctl in full": ("Sun 2025-03-02 04:46:04 UTC gpu7 kernel: ", True),
    "journalctl since the boot": ("[  812.004211] gpu7 kernel: ", False),
    "journalctl in seconds": ("1740890764.000000 gpu7 kernel: ", True),
    "kern.log": ("Mar  2 04:46:04 gpu7.example.com kernel: [  812.004211] ", True),
    "new kern.log": ("2025-03-02T04:46:04.000000+00:00 gpu7 kernel: [  812.004211] ", True),
    "grep": ("/var/log/kern.log:812:Mar  2 04:46:04 gpu7 kernel: [  812.004211] ", True),
    "pdsh": ("gpu7: [  812.004211] ", False),
    "Talos": ("10.0.0.7: kern: warning: [2025-03-02T04:46:04.000000Z]: ", True),
}
SAVINGS = {
    "as it is": str.encode,
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.encode("utf-16"),
    "a web page": lambda text: text.replace(" ", "\xa0").encode(),
    "a terminal": lambda text: f"root@gpu7:~# dmesg | tail\n\x1b[32m{text}\x1b[0mroot@gpu7:~# ".encode(),
    "a fence": lambda text: f"It died:\n```\n{text}```\n".encode(),
    "a mail": lambda text: textwrap.indent(text, "> ").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "rsyslog's repeats": lambda text: re.sub(
        "(?<=kernel: )(NVRM.*)", r"message repeated 3 times: [ \1]", text
    ).encode(),
    "twice": lambda text: (text * 2).encode(),
}


def log_of(prefix: str, lines=LINES) -> str:
    return "".join(f"{prefix}{line}\n" for line in lines)


async def diagnosed(data: bytes):
    return (await dpctl.diagnose_node(dpctl.Settings(snapshot=data)))[1]


async def found(text: str) -> list[tuple]:
    return [(each.code, each.severity) for each in (await diagnosed(text.encode())).findings]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", PREFIXES)
async def test_every_kind_of_log_saved_in_every_way_has_its_one_fault(kind, saving):
    prefix, is_dated = PREFIXES[kind]
    data = SAVINGS[saving](log_of(prefix))
    [finding] = (await diagnosed(data)).findings
    assert (finding.code, finding.subject, finding.severity) == ("device-fault", GPU, "error")
    [event] = [each for each in (await dpctl.read_history(dpctl.Settings(snapshot=data))).events if each.fault]
    assert (event.time and event.time.replace(year=THEN.year)) == (THEN if is_dated else None)


@pytest.mark.parametrize("width", range(60, 130, 7))
async def test_lines_that_a_terminal_has_broken(width):
    lines = log_of("Mar  2 04:46:04 gpu7.example.com kernel: [  812.004211] ").splitlines()
    rows = (line[start : start + width].rstrip() for line in lines for start in range(0, len(line), width))
    assert await found("\n".join(rows)) == [("device-fault", "error")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("hello\n", "not a dpctl snapshot, nor a kernel log"),
        ("[Sun Mar 02 04:46:04 2025] [error] File does not exist\n", "nor a kernel log"),
        ("Mar 02 04:46:04 gpu7 kubelet[7]: kernel: " + xid(79), "nor a kernel log"),
        ("[    12.345] (II) NVIDIA(0): Setting mode\n", "nor a kernel log"),
        ("Mar 02 04:46:04 gpu7 kernel: NVRM: Xid (PCI:0000:18:00): >", "cut off before its number"),
        (
            log_of("Mar 02 04:46:04 gpu7 kernel: ") + log_of("Mar 02 04:46:05 gpu8 kernel: "),
            "several hosts: gpu7, gpu8",
        ),
    ],
)
async def test_what_is_no_log_or_is_ambiguous_is_never_a_clean_one(text, words):
    with pytest.raises(dpctl.Unreadable, match=words):
        await diagnosed(text.encode())


async def test_another_programs_line_is_not_the_kernels():
    text = log_of("Mar 02 04:46:04 gpu7 kernel: ", LINES[:1]) + log_of("Mar 02 04:46:05 gpu7 monitor[7]: ")
    assert await found(text + log_of("Mar 02 04:46:05 gpu7 root: ")) == []


def boot(day: int, *lines: str, first="Linux version 6.8.0") -> str:
    head = f"2025-03-0{day}T04:00:00+00:00 gpu7 kernel: [    0.000000] {first}\n" if first else ""
    return head + log_of(f"2025-03-0{day}T05:00:00+00:00 gpu7 kernel: [ 360{day}.000000] ", lines)


def named(number: int) -> str:
    return f"NVRM: GPU at PCI:0000:18:00: {gpu_uuid(number)}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (boot(1, xid(79)) + boot(2), [("earlier-fault", "info")]),
        (boot(1, xid(79)) + "-- Reboot --\n" + boot(2, LINES[0], first=""), [("earlier-fault", "info")]),
        (boot(1, xid(79)) + boot(2, xid(79)) + boot(3), [("earlier-fault", "warning")]),
        (boot(1, xid(79)) + boot(2, xid(79)), [("device-fault", "error"), ("earlier-fault", "warning")]),
        (boot(1, xid(79)) + boot(2, xid(48)) + boot(3), [("earlier-fault", "info")]),
        (boot(1, xid(13)) + boot(2, xid(13)), []),
        (boot(1, named(0), xid(79)) + boot(2, named(1), xid(79)), [("device-fault", "error")]),
    ],
)
async def test_boots(text, expected):
    assert await found(text) == expected


@pytest.mark.parametrize(
    "stamps", [("[ 5000.123456] ", "[    0.000000] "), ("[Sun Mar  2 04:46:04 2025] ", "[Sun Mar  2 01:00:00 2025] ")]
)
async def test_the_parts_of_one_log_in_any_order_are_one_boot(stamps):
    fault, start = log_of(stamps[0], [xid(79)]), log_of(stamps[1], ["Linux version 6", "NVRM: loading NVIDIA UNIX"])
    for text in (fault + start, fault + start + fault):
        assert await found(text) == [("device-fault", "error")]


@pytest.mark.parametrize(
    "lines",
    [
        [f"NVRM: The NVIDIA GPU {GPU} (PCI ID: 10de:2901)\n  NVRM: installed in this system requires use of the open"],
        ["NVRM: The NVIDIA probe routine was not called for 8 device(s)."],
        ["NVRM: RmFetchGspRmImages: No firmware image found"],
        [f"nvidia: probe of {GPU} failed with error -1"],
    ],
)
async def test_a_driver_that_did_not_load_is_a_finding_of_a_log_and_only_evidence_on_a_node(lines, folder):
    assert await found(log_of("[    9.000000] ", lines)) == [("device-fault", "warning")]
    assert await found(log_of("[    9.000000] ", lines) + "[  900.000000] NVRM: loading NVIDIA UNIX\n") == []
    node = BuiltNode(folder)
    write_pci(folder / "sys/bus/pci/devices", GPU, "0x10de", "0x030200", None)
    write_log(folder, *((9, each.replace("\n  ", r"\x0a")) for each in lines))
    report = node.doctor()
    assert report["grave"][0] == "driver-not-loaded" and "the kernel logged" in report["findings"][0]["evidence"][-1]


async def test_a_log_with_the_newest_line_first():
    lines = log_of("Mar 02 04:46:04 gpu7 kernel: ", ["NVRM: loading NVIDIA UNIX", xid(79)])
    assert await found(lines + log_of("Mar 02 04:00:00 gpu7 kernel: ", LINES[:1])) == []


async def test_an_unknown_error_counts_where_the_log_has_priorities():
    line = f"amdgpu {GPU}: amdgpu: the moon is full"
    plain, raw = [await diagnosed(log_of(each, [line]).encode()) for each in ("[  812.004211] ", "<3>[  812.004211] ")]
    assert (plain.coverage.driver_errors, "unknown-lines" in plain.coverage.omissions) == (0, True)
    assert (raw.coverage.driver_errors, "unknown-lines" in raw.coverage.omissions, raw.findings) == (1, False, ())


RULE = "\n" + "_" * 44 + "\n\n"
REPORT = [
    "Start of NVIDIA bug report log file.  Please include this file\n\nuname: Linux gpu7 6.8.0-2 #1 SMP x86_64",
    "*** /proc/driver/nvidia/./version\n*** ls: x\nNVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15  Thu",
    *(
        f"*** /proc/driver/nvidia/./gpus/0000:{0x18 + each:02x}:00.0/information\n*** ls: x\nModel: \t NVIDIA H100\n"
        f"GPU UUID: \t {gpu_uuid(each)}\nVideo BIOS: \t 96.00.74.00.01"
        for each in range(2)
    ),
    "Scanning kernel log files for NVIDIA kernel messages:\n\n  /var/log/kern.log:\n"
    + boot(1, xid(48, 1), first="")
    + "journalctl -b -0:\n"
    + log_of("Mar 02 04:46:04 gpu7 kernel: ", LINES[1:])
    + "journalctl -b -1:\n"
    + log_of("Mar 01 04:46:04 gpu7 kernel: ", [xid(48, 1)]),
    "dmesg:\n\n" + log_of("[  812.004211] "),
    "/usr/bin/nvidia-smi --query\n\nGPU 00000000:19:00.0\n    Serial Number      : 1650000000001\n    Remapped Rows\n"
    "        Pending           : No\n        Remapping Failure Occurred : Yes\n    ECC Mode\n        Pending : Yes",
    "End of NVIDIA bug report log file.",
]


def test_a_bug_report_whose_parts_were_packed_one_by_one(tmp_path):
    path = tmp_path / "nvidia-bug-report.log.gz"
    path.write_bytes(b"".join(gzip.compress((RULE + each).encode()) for each in REPORT))
    saved = Dpctl(options=["--from", path])
    report = saved.doctor()
    assert [(each["code"], each["subject"]) for each in report["findings"]] == [
        ("device-fault", gpu_uuid(0)),
        ("gpu-reports-fault", gpu_uuid(1)),
        ("earlier-fault", gpu_uuid(1)),
    ]
    assert [each["count"] for each in saved.json("events")["events"] if each["type"] == "fault"] == [1, 1]
    ticket = saved.json("describe", "device", "1", exits=1)
    assert [ticket[key] for key in ("node", "serial", "vbios", "driverVersion", "kernel")] == [
        "gpu7",
        "1650000000001",
        "96.00.74.00.01",
        "570.86.15",
        "6.8.0-2",
    ]
    assert LINES[1] in saved("describe", "device", "0", "-o", "wide", exits=1).stdout
    assert "is a kernel log" in saved.fails("list") and "is a kernel log" in saved.fails("snapshot", "-")


@pytest.mark.parametrize(
    ("printed", "status"),
    [
        ("GPU 00000000:18:00.0\n\nGPU 00000000:19:00.0", 0),
        ("Unable to determine the device handle for GPU0000:19:00.0: Unknown Error", 1),
        ("Failed to initialize NVML: Driver/library version mismatch", 1),
        ("Failed to initialize NVML: Insufficient Permissions", 3),
        (None, 3),
    ],
)
def test_a_bug_report_whose_nvidia_smi_failed_or_hung(printed, status):
    ending = [f"/usr/bin/nvidia-smi --query\n\n{printed}", REPORT[-1]] if printed else []
    text = RULE.join([*REPORT[:4], "dmesg:\n[  812.004211] eth0: up", *ending])
    assert Dpctl().run("doctor", "--from", "-", input=text).returncode == status


def test_a_clean_log_says_what_it_cannot_tell_and_one_that_is_cut_or_too_large_is_no_all_clear(tmp_path):
    path, text = tmp_path / "log", "".join(f"[{each:5}.000000] veth{each}: up\n" for each in range(9, 5000))
    saved = Dpctl(options=["--from", path])
    path.write_text(text)
    assert "Not checked: pods, plugins" in saved("doctor").stdout
    assert "has no dates" in saved.fails("events", "--since", "1h", exits=2)
    path.write_bytes(gzip.compress(text.encode())[:-2000])
    assert "cut short" in saved("doctor", exits=3).stderr and "cut short" in saved("events", exits=3).stderr
    path.write_bytes(gzip.compress(bytes(1 << 20)) * 5000)
    assert "over the limit of 128 MiB" in saved.fails("doctor")


NOW = int(time.time())
HOUR = 3600


@pytest.fixture
def rebooted(node):
    """An hour ago."""
    write_gpu(node.root / "proc/driver", node.root / "sys/bus/pci/devices", 0)
    node.add_plugin("nvidia.com/gpu", {gpu_uuid(0): [0]})
    write_log(node.root, booted=NOW - HOUR, uptime=HOUR)
    return node


def syslog(hours_ago: int, *lines: str, offset=0) -> str:
    """A boot, with lines half an hour into it."""
    rows = [(0, "Linux version 6.8.0"), *((HOUR // 2, each) for each in lines)]
    stamp = "{:%b %e %H:%M:%S} node1 kernel: [{:5}.000000] {}\n".format
    return "".join(
        stamp(datetime.fromtimestamp(NOW - hours_ago * HOUR + at + offset, UTC), at, text) for at, text in rows
    )


def history(node, *options) -> list[tuple]:
    events = (each for each in node.dpctl.json("events", *options)["events"] if not each["type"].endswith("started"))
    return [
        (each["type"], round((NOW - datetime.fromisoformat(each["time"]).timestamp()) / HOUR, 1)) for each in events
    ]


def test_kern_log_in_local_time_with_its_rotated_copies(rebooted, tmp_path):
    shutil.copy("/usr/share/zoneinfo/Asia/Tokyo", rebooted.write("etc/localtime", ""))
    old = rebooted.write("var/log/kern.log.2.gz", gzip.compress(syslog(300, xid(79), offset=9 * HOUR).encode()))
    os.utime(old, (NOW - 299 * HOUR,) * 2)
    rebooted.write("var/log/kern.log", syslog(9, xid(79), offset=9 * HOUR) + syslog(1, offset=9 * HOUR))
    assert history(rebooted) == [("boot", 9), ("fault", 8.5), ("boot", 1)]
    assert history(rebooted, "--since", "2h") == [("boot", 1)]
    assert history(rebooted, "--since", "20d")[:2] == [("boot", 300), ("fault", 299.5)]
    assert rebooted.dpctl.doctor()["earlier-fault"]["severity"] == "info"
    add_to_log(rebooted.root, (5, xid(79)))
    rebooted.dpctl("snapshot", tmp_path / "saved.json", "--redact")
    assert "in 2 boots" in Dpctl().doctor("--from", tmp_path / "saved.json")["earlier-fault"]["message"]


def test_this_boot_is_no_earlier_one_even_in_another_zone(rebooted):
    add_to_log(rebooted.root, (HOUR // 2, xid(79)))
    rebooted.write("var/log/messages", syslog(1, xid(79), offset=-8 * HOUR))
    assert rebooted.dpctl.doctor()["grave"] == ["device-fault"]


def test_a_journal_that_cannot_be_read_here_is_named(rebooted):
    rebooted.write("var/log/journal/1/system.journal", "")
    assert "earlier boots (no journalctl)" in rebooted.dpctl("doctor", env={"PATH": "/none"}).stdout
    assert "no journalctl here" in rebooted.dpctl("events", env={"PATH": "/none"}).stderr


def test_a_crash_in_pstore_completes_its_boot_and_is_no_second_one(rebooted):
    rebooted.write("var/log/kern.log", syslog(9, xid(79)))
    parts = [
        "Panic#1 Part1\n<0>[28000.000000] Kernel panic - not syncing: Fatal exception\n",
        f"Panic#1 Part2\n<4>[ 1800.000000] {xid(79)}\n<4>[27999.000000] {xid(48)}\n",
    ]
    for number, text in enumerate(parts):
        os.utime(rebooted.write(f"var/lib/systemd/pstore/700/dmesg-erst-70{number}", text), (NOW - HOUR,) * 2)
    events = [each for each in rebooted.dpctl.json("events")["events"] if not each["type"].endswith("started")]
    assert [(each["reason"] or "")[:6] for each in events] == ["", "Xid 79", "Xid 48", "after "]
    assert events[-1]["reason"] == "after a kernel panic: Fatal exception" and rebooted.dpctl.doctor()["grave"] == []


def test_a_fault_that_the_kernel_has_overwritten_stands_until_a_line_ends_it(rebooted):
    write_log(rebooted.root, booted=NOW - HOUR, uptime=HOUR, first=3000)
    rebooted.write("var/log/kern.log", syslog(1, xid(48)))
    assert rebooted.dpctl.doctor()["grave"] == ["earlier-fault"]
    rebooted.write("var/log/kern.log", syslog(1, xid(48), "NVRM: loading NVIDIA UNIX"))
    assert rebooted.dpctl.doctor()["grave"] == []


@pytest.mark.skipif(not os.path.exists(REMOTE := "/lib/systemd/systemd-journal-remote"), reason="it writes the journal")
def test_a_real_journal(rebooted):
    def entry(hours_ago, at, text, transport="kernel") -> str:
        fields = {
            "__REALTIME_TIMESTAMP": (NOW - hours_ago * HOUR + at) * 10**6,
            "__MONOTONIC_TIMESTAMP": at * 10**6 + 1,
        }
        fields |= {
            "_BOOT_ID": f"{hours_ago:032x}",
            "_TRANSPORT": transport,
            "SYSLOG_IDENTIFIER": "kernel",
            "MESSAGE": text,
        }
        return "".join(f"{name}={value}\n" for name, value in fields.items()) + "\n"

    entries = [entry(20, 0, "Linux version 6"), entry(20, 1800, xid(79)), entry(20, 1801, xid(48), "syslog")]
    entries += [entry(9, 0, "Linux version 6"), entry(9, 1800, xid(79)), entry(1, 1, "Linux version 6")]
    folder = rebooted.write(f"var/log/journal/{'1' * 32}/x", "").parent
    subprocess.run([REMOTE, "-o", folder / "system.journal", "-"], input="".join(entries).encode(), check=True)
    assert history(rebooted) == [("boot", 20), ("fault", 19.5), ("boot", 9), ("fault", 8.5), ("boot", 1)]
    assert rebooted.dpctl.doctor()["grave"] == ["earlier-fault"]
    assert "were read in the journal" in rebooted.dpctl("events").stderr
